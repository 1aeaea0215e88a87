//! Puts into words why a gang waits.

mod nodes;

use foldhash::HashSet;
pub(crate) use nodes::nodes;
use sirdar_npu::Dvpp;

use crate::{
    Amount, Cause, ChipRequest, Explanation,
    amounts::ResourceNames,
    fit::{self, Miss},
    fleet::{Fleet, Node},
    gang::Wait,
    queues::Shortfall,
    shape::Shape,
};

/// A number with its noun, such as "1 pod" or "2 pods".
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(crate) fn plain(cause: Cause, summary: String, remedy: String) -> Explanation {
    Explanation { cause, summary, nodes: Vec::new(), nearest: None, place: None, remedy }
}

pub(crate) fn quota(shortfall: &Shortfall, queue: &str, names: &ResourceNames) -> Explanation {
    let amount = |amount| names.describe(shortfall.resource, amount);
    let (need, left, lacking) =
        (amount(shortfall.need), amount(shortfall.left), amount(shortfall.need - shortfall.left));
    let (summary, remedy) = match shortfall.capability {
        Some(limit) if shortfall.need > limit => (
            format!(
                "it needs {need}, and the whole capability of queue {queue} is {}",
                amount(limit)
            ),
            format!("raise that capability to {need}, or use another queue"),
        ),
        Some(limit) => (
            format!(
                "it needs {need}, and the quota of queue {queue} has {left} left of its capability of {}",
                amount(limit)
            ),
            format!("free {lacking} in queue {queue}, or raise its capability"),
        ),
        None => (
            format!(
                "it needs {need}, and only {left} are neither in use nor guaranteed to other queues"
            ),
            format!("free {lacking}, or lower those guarantees"),
        ),
    };
    plain(Cause::Quota, summary, remedy)
}

/// Rejects a shape that no node could serve, with what they could.
pub(crate) fn impossible(fleet: &Fleet, shape: &Shape) -> Wait {
    let (mut wanted, mut kinds, mut choices) = (String::new(), HashSet::default(), Vec::new());
    for (_, node) in fleet.nodes.iter() {
        let (Err(Miss::Shape(at)), Some(chips)) = (fit::admits(node, shape), &node.spec.chips)
        else {
            continue;
        };
        if kinds.insert((&chips.chip_name, chips.layout, node.chips.len())) {
            wanted = describe(&shape.ask.chips[at].amount);
            choices.push(format!(
                "{} on {}",
                valid_choices(node, &shape.ask.chips[at], shape),
                chips.chip_name
            ));
        }
    }
    choices.sort();
    choices.dedup();
    let job = if shape.usage.distributed { " of a distributed job" } else { "" };
    Wait::invalid(format!(
        "no node can give {wanted} to one pod{job}: the valid choices are {}",
        choices.join("; ")
    ))
}

fn describe(amount: &Amount) -> String {
    match amount {
        Amount::Whole(chips) => count((*chips).into(), "chip"),
        Amount::Percent { percent, .. } => format!("a hard slice of {percent} percent"),
        Amount::Cores { cores, dvpp, .. } => count((*cores).into(), "AI core") + dvpp_words(*dvpp),
        Amount::Share { percent, memory_mib: Some(mib @ 1..), .. } => {
            format!("a share of {percent} percent and {mib} MiB")
        }
        Amount::Share { percent, memory_mib: None, .. } => {
            format!("a share of {percent} percent and all its memory")
        }
        Amount::Share { percent, .. } => format!("a share of {percent} percent"),
    }
}

fn dvpp_words(dvpp: Dvpp) -> &'static str {
    match dvpp {
        Dvpp::Share => "",
        Dvpp::None => " without DVPP",
        Dvpp::All => " with all DVPP",
    }
}

/// What a node could give for a request of this kind.
fn valid_choices(node: &Node, request: &ChipRequest, shape: &Shape) -> String {
    let Some(chips) = &node.spec.chips else { return "none".to_owned() };
    let counts = || chips.layout.counts(node.chips, shape.usage);
    let choices: Vec<String> = match (&request.amount, &chips.model) {
        (Amount::Share { .. }, _) => {
            vec![format!(
                "up to {} MiB",
                chips.chips.iter().map(|chip| chip.memory_mib).max().unwrap_or(0)
            )]
        }
        (Amount::Whole(_), _) | (Amount::Percent { .. }, Some(_)) => {
            counts().map(|count| count.to_string()).collect()
        }
        (Amount::Cores { .. }, Some(model)) => {
            let mut sizes: Vec<_> = model
                .templates
                .iter()
                .map(|template| (u32::from(template.cores), template.dvpp))
                .collect();
            sizes.extend(counts().map(|count| (count * u32::from(model.cores), Dvpp::Share)));
            sizes.sort();
            sizes.dedup();
            sizes.into_iter().map(|(cores, dvpp)| format!("{cores}{}", dvpp_words(dvpp))).collect()
        }
        (_, None) => vec!["whole chips, as no templates are known".to_owned()],
    };
    if choices.is_empty() { "none".to_owned() } else { choices.join(", ") }
}
