//! Why no node takes a pod: how many fail for each reason, and which comes nearest.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashSet;

use super::{count, describe, plain};
use crate::{
    Cause, ChipRequest, Explanation, Slicing,
    fit::{self, Guard, Miss, Want},
    fleet::{Fleet, Node},
    gang::{Claimant, Gang},
    job::Member,
    plan::Stuck,
    slab::Slab,
};

/// Reasons beyond the commonest few are summed up, to keep a message short.
const MOST_REASONS: usize = 10;

/// Explains a failed plan for `pods` pods. The fleet must hold those that the plan had placed.
pub(crate) fn nodes(
    fleet: &Fleet,
    gangs: &Slab<Gang>,
    claimant: Claimant,
    pods: usize,
    stuck: &Stuck,
) -> Explanation {
    let (member, placed) = match stuck {
        Stuck::Pod { member, placed } => (member, &placed[..]),
        Stuck::Block { member, .. } => (member, &[][..]),
    };
    let own: HashSet<_> = placed.iter().map(|placed| placed.seat.node).collect();
    let case = Case { fleet, gangs, member };
    let guard = Guard::new(fleet, member.pod);
    let (mut tally, mut nearest, mut free) = (BTreeMap::<_, (u32, &Node)>::new(), None, 0);
    for (id, node) in fleet.present_nodes() {
        let barred = || node.is_barred(claimant, &member.shape).then_some(Miss::Reserved);
        let replaced = || (Some(id) == member.avoid).then_some(Miss::AntiAffinity);
        let miss = fit::judge(node, &member.shape, &guard).err().or_else(barred).or_else(replaced);
        if miss.is_none_or(|miss| miss >= Miss::Chips) {
            free += u64::from((node.usable(&member.shape) - node.room.taken).len());
        }
        let taint =
            if let Some(Miss::Taint(at)) = miss { Some(&node.spec.taints[at].key) } else { None };
        tally.entry((own.contains(&id), miss, taint)).or_insert((0, node)).0 += 1;
        if let Some(miss) = miss.filter(|_| !own.contains(&id)) {
            let closeness = (miss, Reverse(case.deficit(node, miss)), Reverse(id));
            nearest = nearest.max(Some(closeness));
        }
    }
    let mut reasons = BTreeMap::<String, u32>::new();
    for ((is_own, miss, _), (nodes, node)) in tally {
        let reason = match miss {
            _ if is_own => "taken by its other pods".to_owned(),
            Some(miss) => case.reason(node, miss),
            None => "with room for one pod".to_owned(),
        };
        *reasons.entry(reason).or_default() += nodes;
    }
    let mut nodes: Vec<_> = reasons.into_iter().collect();
    nodes.sort_by_key(|(_, nodes)| Reverse(*nodes));
    if nodes.len() > MOST_REASONS {
        let others = nodes.drain(MOST_REASONS..).map(|(_, nodes)| nodes).sum();
        nodes.push(("for other reasons".to_owned(), others));
    }
    let nearest = nearest.map(|(miss, _, Reverse(id))| (&fleet.nodes[id], miss));
    let (summary, remedy) = match stuck {
        Stuck::Block { domain, .. }
            if fleet.present_nodes().all(|(_, node)| domain.of(&node.spec).is_none()) =>
        {
            let remedy = "add such nodes, or name the label of each level with --network-levels";
            (format!("no node belongs to a {}", domain.noun()), remedy.to_owned())
        }
        Stuck::Block { domain, pods, best, pinned, .. } => {
            let (noun, block, lacking) = (
                domain.noun(),
                count(*pods as u64, "pod"),
                count(pods.saturating_sub(*best).max(1) as u64, "more pod"),
            );
            let summary = match pinned {
                true => {
                    format!("the {noun} that holds the rest of its block has no room for {block}")
                }
                false if best < pods => format!(
                    "no {noun} has room for a block of {block}; the best has room for {best}"
                ),
                false => format!("no {noun} has nodes that suit all of a block of {block}"),
            };
            (
                summary,
                format!(
                    "make room for {lacking} in {} {noun}",
                    if *pinned { "that" } else { "one" }
                ),
            )
        }
        Stuck::Pod { .. } => {
            let lack = nearest
                .map(|(node, miss)| (case.summary(node, miss, free), case.remedy(node, miss)));
            let (lack, remedy) =
                lack.unwrap_or_else(|| ("no node is left".to_owned(), "add a node".to_owned()));
            let (fit, more) = (placed.len(), count((pods - placed.len()) as u64, "more pod"));
            match (pods, fit) {
                (1, _) => (lack, remedy),
                (_, 0) => (lack, format!("make room for {pods} pods; for the first, {remedy}")),
                _ => (
                    format!(
                        "there is room for {fit} of the {pods} pods that must start together, and then {lack}"
                    ),
                    format!("make room for {more}; for the next, {remedy}"),
                ),
            }
        }
    };
    let nearest = nearest.map(|(node, miss)| (node.spec.name.clone(), case.lack(node, miss)));
    Explanation { nodes, nearest, ..plain(Cause::Nodes, summary, remedy) }
}

/// The pod that found no node.
struct Case<'a> {
    fleet: &'a Fleet,
    gangs: &'a Slab<Gang>,
    member: &'a Member,
}

impl Case<'_> {
    fn request(&self) -> Option<&ChipRequest> {
        self.member.shape.ask.chips.first()
    }

    /// The whole chips that the pod wants of a node, and those that are free there.
    fn chips(&self, node: &Node) -> (u32, u32) {
        let want = self.request().and_then(|request| Want::resolve(&request.amount, node.model()));
        let wanted = if let Some(Want::Whole(count)) = want { count } else { 1 };
        (wanted, (node.usable(&self.member.shape) - node.room.taken).len())
    }

    /// How much a node lacks of the thing that it misses by.
    fn deficit(&self, node: &Node, miss: Miss) -> i64 {
        match miss {
            Miss::Short(resource) => self
                .member
                .shape
                .ask
                .requests
                .get(resource)
                .saturating_sub(node.room.free.get(resource)),
            Miss::Chips | Miss::FaultyChips | Miss::Topology => {
                let (wanted, free) = self.chips(node);
                wanted.saturating_sub(free).into()
            }
            _ => 0,
        }
    }

    /// Completes "3 nodes are ..." and "n0 is ...".
    fn reason(&self, node: &Node, miss: Miss) -> String {
        let fixed = match miss {
            Miss::Absent => "gone",
            Miss::Selector => "not matching the node selector",
            Miss::Affinity => "not matching the node affinity",
            Miss::Volume => "out of reach of a volume",
            Miss::QueueNodes => "outside the queue's node groups",
            Miss::NoSuchChips => {
                return format!(
                    "without {} chips of that kind",
                    self.request().map_or("", |request| &request.resource)
                );
            }
            Miss::Mode => match self.request().map(|request| request.slicing) {
                Some(Slicing::Hard) => "not in hard slicing mode",
                Some(Slicing::Soft) => "not in soft sharing mode",
                Some(Slicing::None) | None => "offering slices and not whole chips",
            },
            Miss::Pin => "without the pinned chip type or die",
            Miss::Hint => "linked less well than the schedule policy asks",
            Miss::Shape(_) => "unable to serve such a request",
            Miss::Cordoned => "cordoned",
            Miss::Unhealthy => "unhealthy",
            Miss::PreSeparated => "pre-separated",
            Miss::SubHealthy => "sub-healthy",
            Miss::Taint(at) => return format!("tainted {}", node.spec.taints[at].key),
            Miss::Chips => "short of free chips",
            Miss::Slice => "without room for the slice",
            Miss::FaultyChips => "short of healthy chips",
            Miss::Topology => {
                let noun = node.spec.chips.as_ref().map_or("group", |chips| chips.layout.group().1);
                return format!("without the free chips in the right {noun}");
            }
            Miss::Short(resource) => {
                return format!("short of {}", self.fleet.resources.name(resource));
            }
            Miss::Port => "already using a host port",
            Miss::PodAffinity => "not matching the pod affinity",
            Miss::AntiAffinity => "ruled out by pod anti-affinity",
            Miss::Spread => "ruled out by topology spread",
            Miss::Reserved => "reserved for a gang ahead",
        };
        fixed.to_owned()
    }

    fn summary(&self, node: &Node, miss: Miss, free: u64) -> String {
        match (miss, &node.spec.chips, self.request()) {
            (Miss::Chips | Miss::FaultyChips | Miss::Topology, Some(chips), _) if free > 0 => {
                let lack = chips.layout.lack(self.chips(node).0, self.member.shape.usage);
                format!(
                    "{} {} free but {lack}",
                    count(free, "chip"),
                    if free == 1 { "is" } else { "are" }
                )
            }
            (Miss::Chips, ..) => "no chip is free".to_owned(),
            (Miss::FaultyChips, ..) => "no healthy chip is free".to_owned(),
            (Miss::Slice, _, Some(request)) => {
                format!("no chip has room for {}", describe(&request.amount))
            }
            _ => format!("no node fits; the nearest is {}", self.reason(node, miss)),
        }
    }

    /// Completes "n0 ...".
    fn lack(&self, node: &Node, miss: Miss) -> String {
        let (wanted, free) = self.chips(node);
        match miss {
            Miss::Chips => format!("has {free} of {} free", count(wanted.into(), "chip")),
            Miss::FaultyChips => {
                format!("has {free} of {} free and healthy", count(wanted.into(), "chip"))
            }
            Miss::Topology => {
                let ids: Vec<_> = (node.usable(&self.member.shape) - node.room.taken)
                    .iter()
                    .map(|id| id.to_string())
                    .collect();
                format!("has chips {} free", ids.join(","))
            }
            Miss::Short(resource) => format!(
                "lacks {}",
                self.fleet.resources.describe(resource, self.deficit(node, miss))
            ),
            Miss::Reserved => format!("is reserved for {}", self.holder(node)),
            _ => format!("is {}", self.reason(node, miss)),
        }
    }

    fn remedy(&self, node: &Node, miss: Miss) -> String {
        let (name, deficit) = (&node.spec.name, self.deficit(node, miss));
        match miss {
            Miss::Selector | Miss::Affinity => {
                "label a node to match, or change what the pod selects".to_owned()
            }
            Miss::Absent
            | Miss::Volume
            | Miss::QueueNodes
            | Miss::NoSuchChips
            | Miss::Pin
            | Miss::Shape(_) => "add a node that suits it, or change the request".to_owned(),
            Miss::Mode => "put a node in the mode that the pod asks for".to_owned(),
            Miss::Hint => "change or remove the schedule policy".to_owned(),
            Miss::Cordoned => format!("uncordon {name}"),
            Miss::Unhealthy | Miss::PreSeparated | Miss::SubHealthy => format!("repair {name}"),
            Miss::Taint(at) => {
                format!("tolerate the taint {}, or remove it from {name}", node.spec.taints[at].key)
            }
            Miss::Chips => format!("free {} on {name}", count(deficit as u64, "more chip")),
            Miss::FaultyChips => {
                format!("repair or free {} on {name}", count(deficit as u64, "chip"))
            }
            Miss::Slice => format!("free a chip, or a large enough slice, on {name}"),
            Miss::Topology => format!("free the chips next to those that are free on {name}"),
            Miss::Short(resource) => format!(
                "free {} on {name}, or ask for less",
                self.fleet.resources.describe(resource, deficit)
            ),
            Miss::Port => format!("stop the pod that has the host port on {name}"),
            Miss::PodAffinity => "start a pod that its affinity selects".to_owned(),
            Miss::AntiAffinity | Miss::Spread => {
                "add a node where its peers are not, or relax the rule".to_owned()
            }
            Miss::Reserved => {
                format!("wait for {} to start, or raise the job's priority", self.holder(node))
            }
        }
    }

    fn holder(&self, node: &Node) -> String {
        node.reservation
            .as_ref()
            .map(|kept| self.gangs[kept.gang].key.to_string())
            .unwrap_or_default()
    }
}
