//! Chooses a super-pod, rack or other domain for each block of a job.

use foldhash::HashMap;

use super::{Planner, Scope, Stuck, nodes_in};
use crate::{
    fit::Guard,
    fleet::{NodeId, Room},
    job::{Domain, Goal, Level, Member},
    shape::Shape,
};

/// The nodes of one domain that the job could use.
struct Site {
    id: u64,
    nodes: Vec<NodeId>,
    /// At most this many pods fit now.
    room: usize,
    /// At most this many fit once room is made.
    reach: usize,
}

impl Planner<'_> {
    /// Seats a goal. Pods with affinity to each other, and no peer yet, choose their domain as one.
    pub(super) fn place_together(&mut self, goal: Goal, scope: Scope) -> bool {
        let first = &self.fleet.pods[goal.members[0].pod].spec.peers.affinity;
        let bound_together = goal.count > 1
            && !first.is_empty()
            && goal
                .members
                .iter()
                .all(|member| self.fleet.pods[member.pod].spec.peers.affinity == *first);
        let key = bound_together
            .then(|| Guard::new(self.fleet, goal.members[0].pod).founds_domain().cloned())
            .flatten();
        let Some(key) = key else { return self.place_job(goal, scope) };
        let level = Level::new(Domain::Label(key), u32::MAX);
        let mut sites = self.survey(&level.domain, goal.members, scope);
        self.place_block(goal, &level, &mut sites, None, 1, &mut |planner, scope| {
            planner.place_job(goal, scope)
        })
    }

    fn place_job(&mut self, goal: Goal, scope: Scope) -> bool {
        if self.job.levels.is_empty() {
            return self.place_pods(goal, scope);
        }
        let (chipless, ranked) = goal
            .members
            .split_at(goal.members.partition_point(|member| member.shape.ask.chips.is_empty()));
        (ranked.is_empty() || self.place_level(ranked, 0, scope))
            && (chipless.is_empty() || self.place_pods(Goal::all(chipless), scope))
    }

    fn place_level(&mut self, members: &[Member], depth: usize, scope: Scope) -> bool {
        let job = self.job;
        let Some(level) = job.levels.get(depth) else {
            return self.place_pods(Goal::all(members), scope);
        };
        let mut sites = self.survey(&level.domain, members, scope);
        let domain_of = |&(rank, node): &(u32, NodeId)| {
            Some((rank / level.pods, level.domain.of(&self.fleet.nodes[node].spec)?))
        };
        let pins: HashMap<_, _> = job.seated.iter().filter_map(domain_of).collect();
        let pin = |block: &[Member]| pins.get(&level.block_of(&block[0])?).copied();
        let mut blocks: Vec<_> =
            members.chunk_by(|a, b| level.block_of(a) == level.block_of(b)).collect();
        blocks.sort_by_key(|block| {
            (pin(block).is_none(), block.iter().all(|member| member.previous.is_none()))
        });
        blocks.iter().enumerate().all(|(done, block)| {
            let mut inner =
                |planner: &mut Self, scope: Scope| planner.place_level(block, depth + 1, scope);
            self.place_block(
                Goal::all(block),
                level,
                &mut sites,
                pin(block),
                blocks.len() - done,
                &mut inner,
            ) || (level.soft && self.attempt(|planner| inner(planner, scope)))
        })
    }

    /// Tries `fill` on the sites in order of merit, or only on the one where the block already lies.
    fn place_block(
        &mut self,
        block: Goal,
        level: &Level,
        sites: &mut [Site],
        pin: Option<u64>,
        blocks_left: usize,
        fill: &mut dyn FnMut(&mut Self, Scope) -> bool,
    ) -> bool {
        let allowed = |site: &Site| pin.is_none_or(|pin| site.id == pin);
        let previous =
            block.members.iter().find_map(|member| member.previous).filter(|_| self.returning);
        let home = previous.and_then(|node| level.domain.of(&self.fleet.nodes[node].spec));
        let mut order: Vec<_> =
            sites.iter_mut().filter(|site| allowed(site) && site.reach >= block.count).collect();
        order.sort_by_key(|site| {
            (
                block.count.saturating_sub(site.room),
                Some(site.id) != home,
                merit(level, site.room, block.count, blocks_left),
            )
        });
        let tried_any = !order.is_empty();
        for site in order {
            if self.attempt(|planner| fill(planner, Some(&site.nodes))) {
                site.room = site.room.saturating_sub(block.count);
                site.reach -= block.count;
                return true;
            }
        }
        if !(tried_any && matches!(self.stuck, Some(Stuck::Block { .. }))) {
            let best =
                sites.iter().filter(|site| allowed(site)).map(|site| site.room).max().unwrap_or(0);
            let (member, domain) = (block.members[0].clone(), level.domain.clone());
            self.stuck = Some(Stuck::Block {
                member,
                domain,
                pods: block.count,
                best,
                pinned: pin.is_some(),
            });
        }
        false
    }

    /// The domains within `scope` in which any of the members could go.
    fn survey(&mut self, domain: &Domain, members: &[Member], scope: Scope) -> Vec<Site> {
        let mut shapes: Vec<&Shape> = Vec::new();
        for member in members {
            if !shapes.contains(&&member.shape) {
                shapes.push(&member.shape);
            }
        }
        let fleet = &*self.fleet;
        let mut slots: Vec<_> = nodes_in(fleet, scope).map(|id| (id, 0, 0)).collect();
        for shape in shapes {
            let ranking = self.rankings.of(fleet, shape);
            for (id, now, cleared) in &mut slots {
                let node = &fleet.nodes[*id];
                let most = |room: &Room| match shape.ask.whole_chips() {
                    Some(chips) => {
                        ((node.usable(shape) - room.taken).len() / chips.max(1)) as usize
                    }
                    None => members.len(),
                };
                if ranking.key(*id).is_some() && !node.is_barred(self.claimant, shape) {
                    *now = most(&node.room).max(*now);
                }
                let vacated = self
                    .clearing
                    .as_ref()
                    .and_then(|clearing| clearing.vacated(fleet, *id, self.claimant, shape));
                *cleared = vacated.map_or(0, |room| most(&room)).max(*cleared).max(*now);
            }
        }
        let (mut sites, mut positions) = (Vec::<Site>::new(), HashMap::default());
        for (node, now, cleared) in slots.into_iter().filter(|&(_, _, cleared)| cleared > 0) {
            let Some(id) = domain.of(&fleet.nodes[node].spec) else { continue };
            let at = *positions.entry(id).or_insert(sites.len());
            if at == sites.len() {
                sites.push(Site { id, nodes: Vec::new(), room: 0, reach: 0 });
            }
            sites[at].nodes.push(node);
            sites[at].room += now;
            sites[at].reach += cleared;
        }
        sites
    }
}

/// Lower is better. First come domains whose usable blocks the job can take entirely, leaving the
/// least over; then larger ones, the smallest first; then those whose reserve must be touched.
fn merit(level: &Level, room: usize, pods: usize, blocks_left: usize) -> (u8, usize, usize) {
    let usable = room.saturating_sub(level.reserve as usize);
    match usable / pods {
        _ if level.idlest => (0, usize::MAX - room, 0),
        0 => (2, usize::MAX - room, 0),
        blocks if blocks <= blocks_left => (0, usable % pods, usize::MAX - blocks),
        _ => (1, usable, 0),
    }
}
