//! Kubernetes' ordinary constraints: selectors, affinity, taints, ports and spread.

use k8s_openapi::{
    api::core::v1::{
        self as v1, NodeSelector, NodeSelectorTerm, PodAffinityTerm, TopologySpreadConstraint,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use sirdar_api::core::{Meta, Pod, PodSpec};
use sirdar_placement::{
    Effect, HostPort, Name, NodeRules, NodeTerm, PeerRules, PodTerm, Requirement, Selector, Spread,
    Test, Toleration,
};

/// The node rules of a pod, without those of its volumes.
pub fn node_rules(pod: &PodSpec) -> NodeRules {
    let affinity = pod.affinity.as_ref().and_then(|affinity| affinity.node_affinity.as_ref());
    let required =
        affinity.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref());
    let preferred =
        affinity.and_then(|it| it.preferred_during_scheduling_ignored_during_execution.as_ref());
    NodeRules {
        selector: pod
            .node_selector
            .iter()
            .map(|(key, value)| Requirement::equals(key, value))
            .collect(),
        affinity: required.map(node_terms),
        volumes: Vec::new(),
        preferred: each(preferred)
            .map(|term| (term.weight.unsigned_abs(), node_term(&term.preference)))
            .collect(),
        tolerations: pod.tolerations.iter().filter_map(toleration).collect(),
    }
}

pub fn peer_rules(pod: &Pod) -> PeerRules {
    let affinity = pod.spec.affinity.as_deref();
    let near = affinity.and_then(|affinity| affinity.pod_affinity.as_ref());
    let apart = affinity.and_then(|affinity| affinity.pod_anti_affinity.as_ref());
    let required = |terms: Option<&Vec<PodAffinityTerm>>| each(terms).map(pod_term).collect();
    let likes =
        each(near.and_then(|it| it.preferred_during_scheduling_ignored_during_execution.as_ref()));
    let dislikes =
        each(apart.and_then(|it| it.preferred_during_scheduling_ignored_during_execution.as_ref()));
    PeerRules {
        ports: ports(&pod.spec),
        affinity: required(
            near.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref()),
        ),
        anti_affinity: required(
            apart.and_then(|it| it.required_during_scheduling_ignored_during_execution.as_ref()),
        ),
        preferred: (likes.map(|term| (term.weight, pod_term(&term.pod_affinity_term))))
            .chain(dislikes.map(|term| (-term.weight, pod_term(&term.pod_affinity_term))))
            .collect(),
        spread: pod
            .spec
            .topology_spread_constraints
            .iter()
            .map(|it| spread(it, &pod.metadata))
            .collect(),
    }
}

/// The first hard constraint of the pod that Sirdar cannot honour.
pub fn unsupported(pod: &PodSpec) -> Option<String> {
    if !pod.resource_claims.is_empty() {
        return Some(
            "spec.resourceClaims (Dynamic Resource Allocation) is not supported".to_owned(),
        );
    }
    let strange = pod.tolerations.iter().find(|it| toleration(it).is_none())?;
    Some(format!(
        "the toleration operator {} is not supported",
        strange.operator.as_deref().unwrap_or_default()
    ))
}

pub fn selector(selector: &LabelSelector) -> Selector {
    let labels = selector
        .match_labels
        .iter()
        .flatten()
        .map(|(key, value)| Requirement::equals(&**key, &**value));
    let expressions = each(selector.match_expressions.as_ref()).map(|it| Requirement {
        key: it.key.as_str().into(),
        test: test(&it.operator, it.values.as_ref()),
    });
    labels.chain(expressions).collect()
}

pub fn node_terms(selector: &NodeSelector) -> Vec<NodeTerm> {
    selector.node_selector_terms.iter().map(node_term).collect()
}

pub fn effect(effect: &str) -> Option<Effect> {
    match effect {
        "NoSchedule" => Some(Effect::NoSchedule),
        "PreferNoSchedule" => Some(Effect::PreferNoSchedule),
        "NoExecute" => Some(Effect::NoExecute),
        _ => None,
    }
}

fn node_term(term: &NodeSelectorTerm) -> NodeTerm {
    NodeTerm {
        labels: each(term.match_expressions.as_ref())
            .map(|it| Requirement {
                key: it.key.as_str().into(),
                test: test(&it.operator, it.values.as_ref()),
            })
            .collect(),
        // The API server accepts no field but `metadata.name`.
        name: each(term.match_fields.as_ref())
            .map(|it| test(&it.operator, it.values.as_ref()))
            .collect(),
    }
}

/// What cannot be understood matches nothing, as in Kubernetes.
fn test(operator: &str, values: Option<&Vec<String>>) -> Test {
    let bound = || each(values).next()?.parse().ok();
    let nothing = Test::In(Vec::new());
    match operator {
        "In" => Test::In(names(values)),
        "NotIn" => Test::NotIn(names(values)),
        "Exists" => Test::Exists,
        "DoesNotExist" => Test::DoesNotExist,
        "Gt" => bound().map_or(nothing, Test::Gt),
        "Lt" => bound().map_or(nothing, Test::Lt),
        _ => nothing,
    }
}

fn toleration(toleration: &v1::Toleration) -> Option<Toleration> {
    let value = match toleration.operator.as_deref().unwrap_or_default() {
        "Exists" => None,
        "Equal" | "" => Some(toleration.value.as_deref().unwrap_or_default().into()),
        _ => return None,
    };
    let key = toleration.key.as_deref().filter(|key| !key.is_empty()).map(Name::from);
    Some(Toleration { key, value, effect: toleration.effect.as_deref().and_then(effect) })
}

/// With `hostNetwork`, the API server has already made each container port a host port.
fn ports(pod: &PodSpec) -> Vec<HostPort> {
    let lasting =
        pod.init_containers.iter().filter(|init| init.is_sidecar()).chain(&pod.containers);
    (lasting.flat_map(|container| &container.ports).filter(|port| port.host_port > 0))
        .map(|port| HostPort {
            ip: port.host_ip.as_deref().filter(|ip| !matches!(*ip, "" | "0.0.0.0")).map(Name::from),
            protocol: port.protocol.as_deref().unwrap_or("TCP").into(),
            port: port.host_port,
        })
        .collect()
}

/// The API server has already merged `matchLabelKeys` into the selector.
fn pod_term(term: &PodAffinityTerm) -> PodTerm {
    PodTerm {
        selector: term.label_selector.as_ref().map(selector),
        namespaces: names(term.namespaces.as_ref()),
        namespace_selector: term.namespace_selector.as_ref().map(selector),
        topology_key: term.topology_key.as_str().into(),
    }
}

fn spread(constraint: &TopologySpreadConstraint, pod: &Meta) -> Spread {
    let own_labels = each(constraint.match_label_keys.as_ref())
        .filter_map(|key| Some(Requirement::equals(key.as_str(), pod.labels.get(key)?)));
    Spread {
        selector: constraint
            .label_selector
            .as_ref()
            .map(|it| selector(it).into_iter().chain(own_labels).collect()),
        topology_key: constraint.topology_key.as_str().into(),
        max_skew: constraint.max_skew.unsigned_abs(),
        min_domains: constraint.min_domains.map(i32::unsigned_abs),
        soft: constraint.when_unsatisfiable == "ScheduleAnyway",
        ignore_node_affinity: constraint.node_affinity_policy.as_deref() == Some("Ignore"),
        honour_taints: constraint.node_taints_policy.as_deref() == Some("Honor"),
    }
}

fn names(values: Option<&Vec<String>>) -> Vec<Name> {
    each(values).map(|value| value.as_str().into()).collect()
}

fn each<T>(list: Option<&Vec<T>>) -> impl Iterator<Item = &T> {
    list.into_iter().flatten()
}
