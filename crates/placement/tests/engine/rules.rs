//! Kubernetes' ordinary constraints.

use sirdar_placement::*;

use crate::world::*;

/// Nodes `n0` to `n3` in zones a, a, b and none.
fn zones() -> World {
    let mut world = World::of("910b", 4);
    for (node, zone, tier) in [("n0", "a", "1"), ("n1", "a", "2"), ("n2", "b", "3")] {
        world.edit_node(node, |spec| {
            spec.labels = labels(&[(HOSTNAME, node), ("zone", zone), ("tier", tier)])
        });
    }
    world
}

fn feasible(world: &mut World, edit: impl FnMut(&mut PodSpec)) -> String {
    world.add(job("probe", 1, 1).each(edit));
    let nodes = world.engine.feasible_nodes("probe-0").join(" ");
    world.remove_pod("probe-0");
    nodes
}

fn pinned(name: &str, node: &str) -> Job {
    job(name, 1, 1).each(|pod| pod.nodes.selector = vec![Requirement::equals(HOSTNAME, node)])
}

fn having(key: &str, test: Test) -> NodeTerm {
    NodeTerm { labels: vec![Requirement { key: key.into(), test }], name: Vec::new() }
}

#[test]
fn node_affinity_and_volumes() {
    let named = NodeTerm { labels: Vec::new(), name: vec![Test::In(vec!["n3".into()])] };
    for (terms, want) in [
        (vec![having("zone", Test::NotIn(vec!["a".into()]))], "n2 n3"),
        (vec![having("zone", Test::DoesNotExist)], "n3"),
        (vec![having("tier", Test::Gt(2)), having("tier", Test::Lt(2))], "n0 n2"),
        (vec![named, NodeTerm::default()], "n3"),
    ] {
        assert_eq!(feasible(&mut zones(), |pod| pod.nodes.affinity = Some(terms.clone())), want);
        assert_eq!(feasible(&mut zones(), |pod| pod.nodes.volumes = vec![terms.clone()]), want);
    }
}

#[test]
fn taints_cordons_and_resources() {
    let mut world = zones();
    let taint = |effect| vec![Taint { key: "k".into(), value: "v".into(), effect }];
    world.edit_node("n0", |node| node.taints = taint(Effect::NoExecute));
    world.edit_node("n1", |node| node.taints = taint(Effect::PreferNoSchedule));
    world.edit_node("n2", |node| node.cordoned = true);
    assert_eq!(feasible(&mut world, |_| {}), "n1 n3");
    assert_eq!(
        feasible(&mut world, |pod| pod.nodes.tolerations = vec![Toleration::default()]),
        "n0 n1 n2 n3"
    );
    assert_eq!(
        world.submit(job("a", 1, 1).each(|pod| pod.requests.push((CPU.into(), 60_000)))),
        "n3"
    );
    assert_eq!(feasible(&mut world, |pod| pod.requests.push((CPU.into(), 4001))), "n1");
    assert_eq!(feasible(&mut world, |pod| pod.requests.push(("unheard-of".into(), 1))), "");
}

#[test]
fn host_ports_clash_on_the_same_protocol_and_address() {
    let port = |ip: Option<&str>, protocol: &str| {
        vec![HostPort { ip: ip.map(Name::from), protocol: protocol.into(), port: 80 }]
    };
    let mut world = World::of("910b", 2);
    world.submit(job("a", 1, 1).each(|pod| pod.peers.ports = port(Some("192.0.2.1"), "TCP")));
    for (ip, protocol, want) in
        [(None, "TCP", "n1"), (None, "UDP", "n0 n1"), (Some("192.0.2.2"), "TCP", "n0 n1")]
    {
        assert_eq!(feasible(&mut world, |pod| pod.peers.ports = port(ip, protocol)), want);
    }
    assert_eq!(
        world.submit(job("b", 2, 1).each(|pod| pod.peers.ports = port(None, "UDP"))),
        "n0 n1"
    );
}

#[test]
fn anti_affinity_holds_in_both_directions_and_within_a_gang() {
    let mut world = zones();
    world.submit(
        pinned("a", "n0").each(|pod| pod.peers.anti_affinity = vec![term("probe", "zone")]),
    );
    assert_eq!(feasible(&mut world, |_| {}), "n2 n3");
    assert_eq!(feasible(&mut world, |pod| pod.namespace = "other".into()), "n0 n1 n2 n3");
    let apart = |name: &str, pods| {
        job(name, pods, 1).each(|pod| pod.peers.anti_affinity = vec![term(name, HOSTNAME)])
    };
    assert_eq!(world.submit(apart("five", 5)), "- - - - -");
    assert_eq!(world.submit(apart("four", 4)), "n0 n1 n2 n3");
}

#[test]
fn a_pod_waits_for_the_peer_that_it_wants() {
    let mut world = zones();
    assert_eq!(
        world.submit(
            job("follower", 1, 8).each(|pod| pod.peers.affinity = vec![term("leader", "zone")])
        ),
        "-"
    );
    world.submit(pinned("leader", "n0"));
    assert_eq!(world.places("follower"), "n1");
}

#[test]
fn a_gang_with_affinity_to_itself_takes_a_domain_that_holds_all_of_it() {
    let mut world = zones();
    world.occupy("n2", &[0]);
    assert_eq!(
        world.submit(job("a", 3, 4).each(|pod| pod.peers.affinity = vec![term("a", "zone")])),
        "n0 n0 n1"
    );
}

#[test]
fn a_namespaces_labels_decide_whom_a_term_selects() {
    let mut world = World::of("910b", 1);
    world.submit(job("a", 1, 1));
    let wary = PodTerm {
        namespace_selector: Some(vec![Requirement::equals("team", "x")]),
        ..term("a", HOSTNAME)
    };
    world.engine.set_namespace("ns", labels(&[("team", "x")]));
    assert_eq!(
        world.submit(job("b", 1, 1).each(|pod| pod.peers.anti_affinity = vec![wary.clone()])),
        "-"
    );
    world.engine.set_namespace("ns", Labels::default());
    world.settle();
    assert_eq!(world.places("b"), "n0");
}

#[test]
fn topology_spread_counts_the_gangs_own_pods() {
    let spread = |min_domains, soft| {
        let rule = Spread {
            selector: term("a", "").selector,
            topology_key: "zone".into(),
            max_skew: 1,
            min_domains,
            soft,
            ..Spread::default()
        };
        job("a", 4, 1).each(|pod| pod.peers.spread = vec![rule.clone()])
    };
    assert_eq!(zones().submit(spread(None, false)), "n0 n2 n0 n2");
    assert_eq!(zones().submit(spread(Some(3), false)), "- - - -");
    assert_eq!(zones().submit(spread(Some(3), true)), "n0 n2 n0 n2");
}

#[test]
fn preferences_steer_but_never_block() {
    let mut world = zones();
    let fond = |name| {
        job(name, 1, 8).each(|pod| pod.nodes.preferred = vec![(1, having("tier", Test::Gt(2)))])
    };
    assert_eq!([world.submit(fond("a")), world.submit(fond("b"))], ["n2", "n0"]);
    assert_eq!(
        world
            .submit(job("c", 1, 1).each(|pod| pod.peers.preferred = vec![(-1, term("b", "zone"))])),
        "n3"
    );
}
