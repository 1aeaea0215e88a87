//! Which ranks do the same work, as far as their communication shows.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Analysis, Op};

pub struct Layout {
    /// The ranks of each group of synchronizing collectives.
    pub groups: BTreeMap<usize, BTreeSet<usize>>,
    /// For each rank, a label that it shares with all that it is connected to.
    job: Vec<usize>,
    /// For each rank, a label that it shares with the ranks of its pipeline stage.
    stage: Vec<usize>,
}

impl Layout {
    /// Sends and receives link ranks into pipelines. A group with at most one rank of each
    /// pipeline, such as a data-parallel or tensor-parallel one, lies within a stage.
    pub fn of(analysis: &Analysis) -> Self {
        let [mut job, mut pipeline, mut stage] =
            [(); 3].map(|()| Sets((0..analysis.digests.len()).collect()));
        let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
        let mut last_seen = BTreeMap::new();
        for matched in &analysis.matches {
            let ranks = || matched.members.iter().map(|member| member.index);
            if let Some(group) = matched.group {
                let previous = last_seen.insert(group, matched);
                if previous.is_some_and(|previous| {
                    previous.members.iter().map(|member| member.index).eq(ranks())
                }) {
                    continue;
                }
                groups.entry(group).or_default().extend(ranks());
            } else if matched.op == Op::SendReceive {
                pipeline.join(ranks());
            }
            job.join(ranks());
        }
        for ranks in groups.values() {
            if ranks.iter().map(|&rank| pipeline.label(rank)).collect::<BTreeSet<_>>().len()
                == ranks.len()
            {
                stage.join(ranks.iter().copied());
            }
        }
        Self { groups, job: job.labels(), stage: stage.labels() }
    }

    /// The ranks of its stage, itself included.
    pub fn stage_of(&self, rank: usize) -> impl Iterator<Item = usize> {
        (0..self.stage.len()).filter(move |&other| self.stage[other] == self.stage[rank])
    }

    /// The ranks of its job in other stages.
    pub fn outside_stage_of(&self, rank: usize) -> impl Iterator<Item = usize> {
        (0..self.stage.len()).filter(move |&other| {
            self.job[other] == self.job[rank] && self.stage[other] != self.stage[rank]
        })
    }
}

/// Disjoint sets: each element's parent.
struct Sets(Vec<usize>);

impl Sets {
    fn label(&mut self, mut element: usize) -> usize {
        while self.0[element] != element {
            self.0[element] = self.0[self.0[element]];
            element = self.0[element];
        }
        element
    }

    fn join(&mut self, mut elements: impl Iterator<Item = usize>) {
        let Some(root) = elements.next().map(|first| self.label(first)) else { return };
        for element in elements {
            let other = self.label(element);
            self.0[other] = root;
        }
    }

    fn labels(mut self) -> Vec<usize> {
        (0..self.0.len()).map(|element| self.label(element)).collect()
    }
}
