//! Unions of time intervals.

/// From a start to an end, in nanoseconds.
pub type Interval = (i64, i64);

/// Disjoint intervals in order, with running totals.
pub struct Union {
    parts: Vec<Interval>,
    /// The length of all parts before each one, and finally of all.
    totals: Vec<i64>,
}

impl Union {
    /// Merges intervals that overlap or touch.
    pub fn of(intervals: impl IntoIterator<Item = Interval>) -> Self {
        let mut parts: Vec<_> = intervals.into_iter().collect();
        // The input is a few runs in order, which the stable sort merges in linear time.
        parts.sort();
        parts.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1;
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        let mut totals = vec![0];
        for (start, end) in &parts {
            totals.push(totals[totals.len() - 1] + (end - start));
        }
        Self { parts, totals }
    }

    pub fn parts(&self) -> &[Interval] {
        &self.parts
    }

    pub fn length(&self) -> i64 {
        self.totals[self.parts.len()]
    }

    /// From the first start to the last end.
    pub fn extent(&self) -> Option<Interval> {
        Some((self.parts.first()?.0, self.parts.last()?.1))
    }

    /// The length of what lies before `time`.
    pub fn before(&self, time: i64) -> i64 {
        let whole = self.parts.partition_point(|&(_, end)| end <= time);
        self.totals[whole] + self.parts.get(whole).map_or(0, |&(start, _)| (time - start).max(0))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #[test]
        fn a_union_counts_each_covered_moment_once(spans in vec((0..60i64, 0..9i64), 0..20), time in 0..80i64) {
            let union = Union::of(spans.iter().map(|&(start, length)| (start, start + length)));
            let covered = |t: &i64| spans.iter().any(|&(start, length)| (start..start + length).contains(t));
            prop_assert_eq!(union.before(time), (0..time).filter(covered).count() as i64);
            prop_assert_eq!(union.length(), (0..80).filter(covered).count() as i64);
        }
    }
}
