//! A ceiling on the rate of writes, for API servers that must be spared.

use std::{num::NonZeroU32, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// How far writes may run ahead of their rate after a lull.
const BURST: Duration = Duration::from_secs(1);

pub(crate) struct Pace {
    gap: Duration,
    /// When the writes so far would be over, had they all kept their distance.
    booked_until: Mutex<Instant>,
}

impl Pace {
    pub fn new(per_second: NonZeroU32) -> Self {
        Self { gap: Duration::from_secs(1) / per_second.get(), booked_until: Instant::now().into() }
    }

    /// Books a write, and says how long it must wait.
    pub fn book(&self, now: Instant) -> Duration {
        let mut until = self.booked_until.lock();
        *until = now.max(*until) + self.gap;
        (*until - now).saturating_sub(BURST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seconds_worth_goes_at_once_and_the_rest_keep_their_distance() {
        let (pace, now) = (Pace::new(2.try_into().unwrap()), Instant::now());
        let waits = [0, 0, 0, 0, 60].map(|after| pace.book(now + Duration::from_secs(after)));
        assert_eq!(waits.map(|wait| wait.as_millis()), [0, 0, 500, 1000, 0]);
    }
}
