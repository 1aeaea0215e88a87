//! Queues and disruption budgets.

use sirdar_api::{core::Budget, group::Queue};
use sirdar_placement::{BudgetSpec, Name, NodeTerm, QueueSpec, Requirement, Test};

use super::resources;

pub fn read(queue: &Queue) -> QueueSpec {
    let spec = &queue.spec;
    let (near, apart) =
        (&spec.affinity.node_group_affinity, &spec.affinity.node_group_anti_affinity);
    // A preferred group is allowed as well, as in Volcano.
    let allowed = if near.required.is_empty() {
        Vec::new()
    } else {
        [&near.required[..], &near.preferred].concat()
    };
    let required: Vec<_> = [groups(&allowed, Test::In), groups(&apart.required, Test::NotIn)]
        .into_iter()
        .flatten()
        .collect();
    let preferred = [groups(&near.preferred, Test::In), groups(&apart.preferred, Test::NotIn)]
        .into_iter()
        .flatten();
    let term = |labels| NodeTerm { labels, name: Vec::new() };
    QueueSpec {
        name: queue.metadata.name.as_str().into(),
        parent: Some(spec.parent.as_str())
            .filter(|parent| !matches!(*parent, "" | Queue::ROOT))
            .map(Name::from),
        weight: spec.weight.unwrap_or(1).max(1),
        priority: spec.priority,
        capability: resources(&spec.capability),
        deserved: resources(&spec.deserved),
        guarantee: resources(&spec.guarantee.resource),
        reclaimable: spec.reclaimable.unwrap_or(true),
        fifo: spec.dequeue_strategy == Queue::FIFO,
        closed: !queue.is_open(),
        preempts: queue.preempts(),
        reclaims: queue.reclaims(),
        nodes: (!required.is_empty()).then(|| vec![term(required)]),
        preferred_nodes: preferred.map(|requirement| (50, term(vec![requirement]))).collect(),
    }
}

pub fn budget(budget: &Budget) -> BudgetSpec {
    BudgetSpec {
        key: super::key(&budget.metadata.key()),
        selector: budget.spec.selector.as_ref().map(super::selector),
        allowed: budget.status.disruptions_allowed.try_into().unwrap_or(0),
    }
}

fn groups(names: &[String], test: fn(Vec<Name>) -> Test) -> Option<Requirement> {
    let test = test(names.iter().map(|name| name.as_str().into()).collect());
    (!names.is_empty()).then(|| Requirement { key: Queue::NODE_GROUP.into(), test })
}
