//! Token buckets, one for each caller, so that a busy one starves only itself.

use std::{collections::HashMap, hash::Hash, time::Instant};

use parking_lot::Mutex;

#[derive(Clone, Copy)]
pub struct Rate {
    pub per_second: f64,
    pub burst: f64,
}

pub struct Limiter<K> {
    rate: Rate,
    /// What each caller had left, and when.
    buckets: Mutex<HashMap<K, (f64, Instant)>>,
}

impl<K: Eq + Hash> Limiter<K> {
    pub fn new(rate: Rate) -> Self {
        Self { rate, buckets: Mutex::default() }
    }

    /// Takes `cost` from the caller's bucket, if it holds that much.
    pub fn take(&self, caller: K, cost: f64, now: Instant) -> bool {
        let Rate { per_second, burst } = self.rate;
        let level =
            |(left, at): &(f64, Instant)| burst.min(left + (now - *at).as_secs_f64() * per_second);
        let mut buckets = self.buckets.lock();
        // A full bucket is as good as none, so those make way before the map grows.
        if buckets.len() == buckets.capacity() {
            buckets.retain(|_, bucket| level(bucket) < burst);
        }
        let bucket = buckets.entry(caller).or_insert((burst, now));
        let left = level(bucket) - cost;
        if left >= 0.0 {
            *bucket = (left, now);
        }
        left >= 0.0
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_caller_gets_its_burst_and_then_its_rate() {
        let (limiter, start) = (Limiter::new(Rate { per_second: 2.0, burst: 5.0 }), Instant::now());
        let granted = |caller, seconds| {
            (0..99)
                .filter(|_| limiter.take(caller, 1.0, start + Duration::from_secs(seconds)))
                .count()
        };
        assert_eq!(
            [granted("a", 0), granted("b", 0), granted("a", 1), granted("a", 60)],
            [5, 5, 2, 5]
        );
    }
}
