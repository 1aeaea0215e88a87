//! The rules of the circuit breaker. When many nodes fail together the cause is seldom in the nodes, and evicting
//! everything on them would only add to the damage.

use std::time::Duration;

use sirdar_api::{core::Timestamp, recovery::Breaker};

use crate::Options;

const WINDOW: Duration = Duration::from_secs(300);

/// Notes whether a node is faulty.
pub fn note(breaker: &mut Breaker, node: &str, faulty: bool, now: Timestamp) {
    if !faulty {
        breaker.faulty_since.remove(node);
        breaker.burst.remove(node);
    } else if !breaker.faulty_since.contains_key(node) {
        breaker.faulty_since.insert(node.to_owned(), now.as_millisecond());
    }
}

/// Opens the breaker on a burst, and closes it once enough of the burst's nodes are well. Time alone never closes it.
pub fn settle(breaker: &mut Breaker, all_nodes: usize, options: &Options, now: Timestamp) {
    let recent = breaker.faulty_since.iter().filter(|(_, since)| is_recent(**since, now));
    breaker.burst.extend(recent.map(|(node, _)| node.clone()));
    let faulty = breaker.burst.len();
    if faulty < options.breaker_nodes
        || faulty * 100 <= all_nodes * usize::from(options.breaker_percent)
    {
        breaker.burst.clear();
    }
}

/// The operator's word that the faults so far are real.
pub fn resume(breaker: &mut Breaker) {
    breaker.burst.clear();
    breaker.faulty_since.values_mut().for_each(|since| *since = 0);
}

pub fn is_recent(since_ms: i64, now: Timestamp) -> bool {
    now.as_millisecond().saturating_sub(since_ms) < WINDOW.as_millis() as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sets each of `nodes` faulty or well, `apart` seconds after each other from `start`.
    fn is_open_after(
        breaker: &mut Breaker,
        all: usize,
        nodes: std::ops::Range<i64>,
        faulty: bool,
        (start, apart): (i64, i64),
    ) -> bool {
        for node in nodes {
            let now = Timestamp::from_second(1_000_000 + start + node * apart).unwrap();
            note(breaker, &node.to_string(), faulty, now);
            settle(breaker, all, &Options::default(), now);
        }
        breaker.is_open()
    }

    #[test]
    fn it_opens_for_over_a_fifth_and_at_least_ten_within_five_minutes() {
        for (all, faulty, apart, want) in [
            (12, 9, 1, false),
            (12, 10, 1, true),
            (100, 20, 1, false),
            (100, 21, 1, true),
            (100, 21, 14, true),
            (100, 60, 15, false),
        ] {
            let open = is_open_after(&mut Breaker::default(), all, 0..faulty, true, (0, apart));
            assert_eq!(open, want, "{faulty} of {all}, {apart} s apart");
        }
    }

    #[test]
    fn it_closes_when_nodes_recover_or_the_operator_says_so_but_not_with_time() {
        let mut breaker = Breaker::default();
        assert!(is_open_after(&mut breaker, 20, 0..12, true, (0, 0)));
        assert!(is_open_after(&mut breaker, 20, 0..2, false, (9000, 0)));
        assert!(!is_open_after(&mut breaker.clone(), 20, 2..3, false, (9000, 0)));
        assert!(is_open_after(&mut breaker, 20, 12..15, true, (9000, 0)));
        resume(&mut breaker);
        assert!(!is_open_after(&mut breaker, 20, 2..16, true, (9001, 0)));
    }
}
