//! One clock against another, and a robust fit of that to anchors.

use serde::{Deserialize, Serialize};

use crate::{
    stats::{median, part, upper_median},
    time::digits,
};

/// No oscillator is off by this much, so a larger slope means a wrong match.
pub(super) const MOST_DRIFT_PPM: f64 = 50_000.0;

/// A rank's clock against the base's. The default is the base's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Clock {
    /// This clock minus the base's, at `at_ns`.
    pub offset_ns: i64,
    /// Positive when this clock runs fast.
    #[serde(default)]
    pub drift_ppm: f64,
    /// The first anchor, on the base's clock.
    #[serde(default, with = "digits")]
    pub at_ns: i64,
}

impl Clock {
    pub fn constant(offset_ns: i64) -> Self {
        Self { offset_ns, ..Self::default() }
    }

    /// What the base's clock read when this one read `time`.
    pub fn to_base(&self, time: i64) -> i64 {
        let (drift, shifted) = (self.drift_ppm / 1e6, time.saturating_sub(self.offset_ns));
        shifted.saturating_sub(part(shifted.saturating_sub(self.at_ns), drift / (1.0 + drift)))
    }

    /// This clock minus the base's, when the base's read `time`.
    pub fn offset_at(&self, time: i64) -> i64 {
        self.offset_ns.saturating_add(part(time.saturating_sub(self.at_ns), self.drift_ppm / 1e6))
    }
}

/// One moment as two clocks read it.
#[derive(Clone, Copy)]
pub struct Anchor {
    pub base: i64,
    pub own: i64,
}

impl Anchor {
    /// How much later this is than `clock` predicts.
    pub fn error(&self, clock: Clock) -> i64 {
        self.own.saturating_sub(self.base).saturating_sub(clock.offset_at(self.base))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Fit {
    pub clock: Clock,
    pub residual: i64,
}

impl Fit {
    /// The median offset, with a drift only if the anchors show one beyond doubt.
    pub fn of(anchors: &mut [Anchor]) -> Self {
        anchors.sort_by_key(|anchor| anchor.base);
        let flat = Self::with_drift(anchors, 0.0);
        let sloped = slope(anchors).map(|drift| Self::with_drift(anchors, drift));
        sloped.filter(|sloped| sloped.is_supported(anchors)).unwrap_or(flat)
    }

    fn with_drift(anchors: &[Anchor], drift_ppm: f64) -> Self {
        let mut clock =
            Clock { offset_ns: 0, drift_ppm, at_ns: anchors.first().map_or(0, |first| first.base) };
        let errors = |clock: Clock| anchors.iter().map(move |anchor| anchor.error(clock));
        clock.offset_ns = median(errors(clock)).unwrap_or(0);
        Self { clock, residual: upper_median(errors(clock).map(i64::saturating_abs)).unwrap_or(0) }
    }

    /// Ends wander by tens of microseconds with the kind and size of the collective, which over a
    /// short span looks like a drift of hundreds of ppm. There, only a gross effect counts.
    fn is_supported(&self, anchors: &[Anchor]) -> bool {
        let count = anchors.len();
        let span = (anchors[count - 1].base - anchors[0].base) as f64;
        let (effect, noise) =
            (span * self.clock.drift_ppm.abs() / 1e6, self.residual.max(100) as f64);
        let gross = effect > 200e3 && effect > 12.0 * noise;
        // About five standard errors of the slope, and more than the wander itself.
        let steady =
            span >= 1e9 && count >= 8 && effect > noise * (36.0 / (count as f64).sqrt()).max(3.0);
        gross || steady
    }
}

/// The median slope between anchors about half the series apart, in ppm. Each kind of collective
/// has its own bias and the kinds come round in turn, so several distances are used.
fn slope(anchors: &[Anchor]) -> Option<f64> {
    let count = Some(anchors.len()).filter(|&count| count >= 4)?;
    let distances = (count / 2..count).take(12);
    let halves = distances
        .flat_map(|distance| anchors.iter().zip(&anchors[distance..]).step_by((count / 512) | 1));
    let per_trillion = halves.filter(|(a, b)| b.base > a.base).map(|(a, b)| {
        let elapsed = b.base - a.base;
        ((b.own - a.own).saturating_sub(elapsed) as f64 / elapsed as f64 * 1e12) as i64
    });
    Some(median(per_trillion)? as f64 / 1e6).filter(|ppm| ppm.abs() < MOST_DRIFT_PPM)
}

#[cfg(test)]
mod tests {
    use super::*;

    const EPOCH: i64 = 1_736_408_883_000_000_000;

    fn fit(count: i64, gap: i64, ppm: f64, noise: i64, seed: u64) -> Fit {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut anchor = |n: i64| {
            let outlier = if n % 9 == 4 { 40 * noise } else { 0 };
            let error = random.i64(-noise..=noise) + outlier;
            Anchor {
                base: EPOCH + n * gap,
                own: EPOCH + 5_000_000 + n * gap + part(n * gap, ppm / 1e6) + error,
            }
        };
        Fit::of(&mut (0..count).map(&mut anchor).collect::<Vec<_>>())
    }

    #[test]
    fn noise_is_not_mistaken_for_drift() {
        for seed in 0..200 {
            assert_eq!(fit(10, 33_000_000, 0.0, 88_000, seed).clock.drift_ppm, 0.0, "seed {seed}");
            assert_eq!(fit(200, 50_000_000, 0.0, 10_000, seed).clock.drift_ppm, 0.0, "seed {seed}");
        }
    }

    #[test]
    fn drift_over_a_long_span_is_found_despite_outliers() {
        let clock = fit(200, 50_000_000, -20.0, 5_000, 1).clock;
        assert!(
            (clock.drift_ppm + 20.0).abs() < 0.5 && (clock.offset_ns - 5_000_000).abs() < 3_000,
            "{clock:?}"
        );
        let later = EPOCH + 9_000_000_000;
        assert!((clock.to_base(later + clock.offset_at(later)) - later).abs() <= 1);
    }
}
