//! Statistics that outliers do not move.

/// The lower median: always one of the values.
pub fn median(values: impl IntoIterator<Item = i64>) -> Option<i64> {
    let mut values: Vec<_> = values.into_iter().collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(middle).1)
}

pub fn upper_median(values: impl IntoIterator<Item = i64>) -> Option<i64> {
    median(values.into_iter().map(|value| !value)).map(|value| !value)
}

/// `share` of a length of time.
pub fn part(ns: i64, share: f64) -> i64 {
    (ns as f64 * share).round() as i64
}

/// At most about `limit` of the items, evenly spaced.
pub fn spread<T>(items: &[T], limit: usize) -> impl Iterator<Item = &T> {
    items.iter().step_by(items.len().div_ceil(limit).max(1))
}
