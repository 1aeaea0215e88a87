//! Pairs the calls of one group on two ranks whose clocks and starting points are unknown.
//!
//! Names and numbers only suggest which calls are the same, since a rank may have begun recording
//! later or lost events. The evidence is the pattern of the ends, which nearly coincide. So each
//! suggested pair is a seed from which both series are walked, and the tightest walk wins.

use super::clock::{Anchor, Fit};
use crate::{Collective, Group, Op, stats::median};

/// Positions in the first and the second series.
pub type Pair = (usize, usize);

/// How far apart the ends of one collective may be for no reason, in nanoseconds.
#[derive(Clone, Copy)]
pub struct Noise {
    /// Differences below this mean nothing.
    floor: i64,
    /// A residual below this leaves no doubt.
    tight: i64,
    /// By how much one member may seem to end before another starts.
    pub slack: i64,
    /// By how much the ends of a short collective may differ.
    scatter: i64,
    /// The share of calls that may disagree with their opposite numbers.
    disagreement: f64,
}

impl Noise {
    pub fn of(group: Group) -> Self {
        match group {
            // A host thread ends when it is next scheduled.
            Group::Gloo => Self {
                floor: 300_000,
                tight: 1_000_000,
                slack: 8_000_000,
                scatter: 50_000_000,
                disagreement: 0.4,
            },
            _ => Self {
                floor: 2_000,
                tight: 20_000,
                slack: 250_000,
                scatter: 250_000,
                disagreement: 0.2,
            },
        }
    }
}

pub struct Pairing {
    /// In order.
    pub pairs: Vec<Pair>,
    pub fit: Fit,
    /// How much less likely it is by chance, as a logarithm.
    pub evidence: f64,
    /// Whether no other pairing need be tried.
    pub certain: bool,
}

/// The best consistent pairing of two series of synchronizing calls, each in order of start.
pub fn pair(a: &[Collective], b: &[Collective]) -> Option<Pairing> {
    let span = a.last()?.end - a.first()?.end;
    let noise = Noise::of(b.first()?.group);
    let series = Series { a, b, noise, gap: (span / a.len() as i64).max(10 * noise.slack) };
    let mut found = Vec::new();
    for seed in series.hints() {
        series.try_seed(seed, true, &mut found);
        if found.first().is_some_and(|first| {
            first.certain && first.pairs.len() == b.len() && series.steps_agree(first)
        }) {
            return found.into_iter().next();
        }
    }
    if !found.iter().any(|pairing| pairing.certain && series.steps_agree(pairing)) {
        let guesses = [(0, 0), (a.len() - 1, b.len() - 1)].into_iter().chain(series.search());
        guesses.for_each(|seed| series.try_seed(seed, false, &mut found));
    }

    // A job that repeats itself exactly fits as well one step off. Then the order of hints decides.
    let by_evidence = |x: &Pairing, y: &Pairing| x.evidence.total_cmp(&y.evidence);
    let best = found.iter().max_by(|x, y| by_evidence(x, y))?;
    let (residual, count) = (best.fit.residual, best.pairs.len());
    found.retain(|other| {
        other.fit.residual <= residual + residual / 2 + noise.floor
            && other.pairs.len() >= count.min(3)
    });
    let middle = found[0].pairs[found[0].pairs.len() / 2];
    let (same, rivals): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|other| other.pairs.binary_search(&middle).is_ok());
    let chosen = same.into_iter().max_by(by_evidence)?;
    let is_supported =
        series.steps_agree(&chosen) || chosen.fit.clock.offset_ns.abs() < noise.slack;
    (is_supported || rivals.is_empty()).then_some(chosen)
}

struct Series<'a> {
    a: &'a [Collective],
    b: &'a [Collective],
    noise: Noise,
    /// The mean time between calls: how far an end may fall by chance.
    gap: i64,
}

impl Series<'_> {
    /// Pairs that steps, clocks or numbers say are the same call, the most trustworthy first.
    fn hints(&self) -> Vec<Pair> {
        let (a, b) = (self.a, self.b);
        let probes = [b.len() / 2, b.len() - 1, 0];
        let mut hints = Vec::new();
        for step in probes.iter().filter_map(|&j| b[j].step) {
            let within = |call: &Collective| call.step == Some(step);
            hints.extend(a.iter().position(within).zip(b.iter().position(within)));
            hints.extend(a.iter().rposition(within).zip(b.iter().rposition(within)));
        }
        for j in probes {
            let nearest = (0..a.len()).min_by_key(|&i| a[i].end.abs_diff(b[j].end));
            hints.extend(
                nearest.filter(|&i| (a[i].end - b[j].end).abs() < self.noise.slack).map(|i| (i, j)),
            );
        }
        for j in probes.into_iter().filter(|&j| b[j].sequence.is_some()) {
            hints.extend(a.iter().position(|call| call.sequence == b[j].sequence).map(|i| (i, j)));
        }

        hints
    }

    /// For a few calls, the partners around which the neighbouring ends fit best.
    fn search(&self) -> Vec<Pair> {
        const NEIGHBOURS: usize = 8;
        let (a, b) = (self.a, self.b);
        let mut nearby = Vec::new();
        let mut best_two = |seeds: &mut dyn Iterator<Item = Pair>| {
            let score = |seed: Pair| {
                self.walk(seed, NEIGHBOURS, &mut nearby);
                let miss = |&pair: &Pair| {
                    self.offset(pair).saturating_sub(self.offset(seed)).saturating_abs()
                };
                (nearby.iter().map(|pair| self.surprise(miss(pair))).sum::<f64>(), seed)
            };
            let mut scored: Vec<_> =
                seeds.filter(|&(i, j)| a[i].resembles(&b[j])).map(score).collect();
            scored.sort_by(|x, y| y.0.total_cmp(&x.0));
            scored.into_iter().take(2).map(|(_, seed)| seed)
        };
        let mut seeds: Vec<_> = best_two(&mut (0..b.len()).map(|j| (a.len() / 2, j))).collect();
        for j in [b.len() / 2, 1.min(b.len() - 1), b.len().saturating_sub(2)] {
            seeds.extend(best_two(&mut (0..a.len()).map(|i| (i, j))));
        }
        seeds
    }

    fn try_seed(&self, seed: Pair, hinted: bool, found: &mut Vec<Pairing>) {
        let is_new = found.iter().all(|pairing| pairing.pairs.binary_search(&seed).is_err());
        if is_new && self.a[seed.0].resembles(&self.b[seed.1]) {
            let mut pairs = Vec::new();
            self.walk(seed, usize::MAX, &mut pairs);
            found.extend(self.judge(pairs, hinted));
        }
    }

    /// Weighs a walk, unless it is inconsistent or too short to mean anything.
    fn judge(&self, pairs: Vec<Pair>, hinted: bool) -> Option<Pairing> {
        let (a, b, count) = (self.a, self.b, pairs.len());
        let mut anchors: Vec<_> =
            pairs.iter().map(|&(i, j)| Anchor { base: a[i].end, own: b[j].end }).collect();
        let fit = Fit::of(&mut anchors);
        // Of three or four errors the median says little, so four fifths must be within bounds.
        let mut errors: Vec<_> =
            anchors.iter().map(|anchor| anchor.error(fit.clock).saturating_abs()).collect();
        let spread = *errors.select_nth_unstable((count * 4).div_ceil(5) - 1).1;

        // A lost event leaves a hole on one side. Unpaired calls on both sides contradict the walk.
        let after = pairs.iter().map(|&(i, j)| (i + 1, j + 1));
        let holes = [(0, 0)]
            .into_iter()
            .chain(after)
            .zip(pairs.iter().copied().chain([(a.len(), b.len())]));
        let against: usize = holes.map(|(from, to)| (to.0 - from.0).min(to.1 - from.1)).sum();
        let agrees = against as f64 <= (count + against) as f64 * self.noise.disagreement;

        let transfer = median(pairs.iter().map(|&(i, j)| a[i].duration().min(b[j].duration())))?;
        let (shorter, tight) = (a.len().min(b.len()), spread <= self.noise.tight);
        let vouched_for = hinted || count == a.len().max(b.len());
        let convincing = match count {
            1 => vouched_for && shorter == 1,
            2 if tight => vouched_for || shorter == 2,
            _ if tight => vouched_for || count >= 6 || count * 3 >= shorter,
            _ if count * 3 < shorter => false,
            _ if vouched_for || count >= 16 => spread <= self.noise.scatter.max(transfer / 4),
            _ => count >= 6 && spread <= self.noise.slack,
        };
        let certain = tight && count >= 3 && against * 20 <= count && count * 2 >= shorter;
        let evidence = count as f64 * self.surprise(fit.residual);
        (agrees && convincing).then_some(Pairing { pairs, fit, evidence, certain })
    }

    fn steps_agree(&self, pairing: &Pairing) -> bool {
        let differ =
            |&&(i, j): &&Pair| self.a[i].step.zip(self.b[j].step).is_some_and(|(x, y)| x != y);
        pairing.pairs.iter().filter(differ).count() * 2 < pairing.pairs.len()
    }

    fn surprise(&self, miss: i64) -> f64 {
        (self.gap as f64 / miss.saturating_add(self.noise.floor) as f64).ln().max(0.01)
    }

    fn offset(&self, (i, j): Pair) -> i64 {
        self.b[j].end - self.a[i].end
    }

    /// Replaces `pairs` with those found up to `moves` calls before and after `seed`.
    fn walk(&self, seed: Pair, moves: usize, pairs: &mut Vec<Pair>) {
        pairs.clear();
        self.walk_one_way(seed, -1, moves, pairs);
        pairs.reverse();
        pairs.push(seed);
        self.walk_one_way(seed, 1, moves, pairs);
    }

    /// Goes in step along both series, following the offset as it drifts. A call is left out if
    /// it cannot overlap its opposite number, or a call further on ends far closer to that.
    fn walk_one_way(&self, seed: Pair, way: isize, moves: usize, pairs: &mut Vec<Pair>) {
        const LOOK_AHEAD: isize = 6;
        let (a, b) = (self.a, self.b);
        let (mut i, mut j) = (seed.0.wrapping_add_signed(way), seed.1.wrapping_add_signed(way));
        let mut recent = [seed; 5];
        for _ in 0..moves {
            let (Some(x), Some(y)) = (a.get(i), b.get(j)) else { return };
            let mut offsets = recent.map(|pair| self.offset(pair));
            offsets.sort_unstable();
            let on_a = |time: i64| time.saturating_sub(offsets[2]);
            let drifted = (x.end - a[recent[0].0].end).abs() / 400;
            let slack = self.noise.slack + drifted;
            let miss = |x: &Collective, y: &Collective| on_a(y.end).saturating_sub(x.end);
            let fits = |x: &Collective, y: &Collective| {
                // The members of an all-to-all may have very different amounts to move.
                let leeway = if x.op == Op::AllToAll {
                    x.duration().max(y.duration())
                } else {
                    x.duration().min(y.duration()) / 2
                };
                let overlap = on_a(y.start) <= x.end + slack && x.start - slack <= on_a(y.end);
                x.resembles(y)
                    && overlap
                    && miss(x, y).saturating_abs() <= self.noise.scatter + drifted + leeway
            };
            let off_by = miss(x, y).saturating_abs();
            let a_is_behind = miss(x, y).signum() == way as i64;
            let far_closer = |ahead: isize| {
                let further = |series: &'_ [Collective], at: usize| {
                    series.get(at.wrapping_add_signed(ahead * way)).copied()
                };
                let other = if a_is_behind {
                    further(a, i).zip(Some(*y))
                } else {
                    Some(*x).zip(further(b, j))
                };
                other.is_some_and(|(x, y)| {
                    fits(&x, &y) && miss(&x, &y).saturating_abs() < off_by / 4
                })
            };
            let doubtful = off_by > self.noise.tight * 2 + drifted;
            let paired = fits(x, y) && !(doubtful && (1..=LOOK_AHEAD).any(far_closer));
            if paired {
                pairs.push((i, j));
                recent.rotate_left(1);
                recent[4] = (i, j);
            }
            if paired || a_is_behind {
                i = i.wrapping_add_signed(way);
            }
            if paired || !a_is_behind {
                j = j.wrapping_add_signed(way);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two ranks' records of 200 calls, each marked with its true number in `slice`.
    fn two_ranks(random: &mut fastrand::Rng) -> [Vec<Collective>; 2] {
        let mut ranks = [Vec::new(), Vec::new()];
        let mut now = 0;
        for number in 0..200 {
            let gap = if number % 8 == 0 { 20_000_000 } else { 150_000 } + random.i64(0..300_000);
            let end = now + gap + 200_000;
            for rank in &mut ranks {
                let (start, end) = (now + random.i64(5_000..gap), end + random.i64(-3_000..3_000));
                let (group, slice) = (Group::Stream(0), Some(crate::SliceId(number)));
                rank.push(Collective {
                    start,
                    end,
                    op: Op::AllReduce,
                    group,
                    slice,
                    ..Collective::default()
                });
            }
            now = end;
        }
        ranks
    }

    #[test]
    fn the_same_calls_are_paired_after_a_shift_a_stretch_cuts_and_losses() {
        for seed in 0..60 {
            let mut random = fastrand::Rng::with_seed(seed);
            let [mut a, mut b] = two_ranks(&mut random);
            let (shift, ppm) = (random.i64(-9_000_000_000..9_000_000_000), random.i64(-100..100));
            for call in &mut b {
                [call.start, call.end] =
                    [call.start, call.end].map(|time| time + shift + time * ppm / 1_000_000);
            }
            a.truncate(random.usize(130..=200));
            b.drain(..random.usize(0..70));
            [&mut a, &mut b].into_iter().for_each(|calls| calls.retain(|_| random.u8(..20) > 0));

            let pairs = pair(&a, &b).unwrap_or_else(|| panic!("no pairing for seed {seed}")).pairs;
            let right = pairs.iter().filter(|&&(i, j)| a[i].slice == b[j].slice).count();
            let common = a.iter().filter(|x| b.iter().any(|y| x.slice == y.slice)).count();
            assert!(
                right + 3 >= common && right + 3 >= pairs.len(),
                "seed {seed}: {right} of {common}"
            );
        }
    }

    #[test]
    fn series_with_unrelated_rhythms_are_not_paired() {
        for seed in 0..30 {
            let mut random = fastrand::Rng::with_seed(seed);
            let [a, mut b] = two_ranks(&mut random);
            let mut delay = 0;
            for call in &mut b {
                delay += random.i64(0..5_000_000);
                (call.start, call.end) = (call.start + delay, call.end + delay);
            }
            assert!(pair(&a, &b).is_none(), "seed {seed}");
        }
    }
}
