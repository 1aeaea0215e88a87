//! Exact conversion between the decimal microseconds of trace files and integer nanoseconds.

use std::fmt;

/// The latest time accepted, in the year 2096. It leaves room to add or subtract any two times.
pub const LATEST: i64 = 4_000_000_000_000_000_000;

/// The earliest time accepted: 104 days before the clock's zero.
pub const EARLIEST: i64 = -(1 << 53);

/// Reads decimal microseconds, rounding to the nearest nanosecond and halves away from zero.
///
/// No digit passes through a float, which would be wrong by up to 125 ns on Unix times.
pub fn parse_micros(text: &[u8]) -> Option<i64> {
    let (negative, text) = match text {
        [b'-', rest @ ..] => (true, rest),
        _ => (false, text),
    };
    let size = plain_micros(text).or_else(|| scientific_micros(text))?;
    let size = i64::try_from(size).ok()?;
    Some(if negative { -size } else { size }).filter(|ns| (EARLIEST..=LATEST).contains(ns))
}

/// The usual spelling: up to 16 digits, then perhaps a fraction.
fn plain_micros(text: &[u8]) -> Option<u64> {
    let (mut whole, mut rest) = (0, text);
    for _ in 0..2 {
        let Some(eight) = rest.first_chunk().and_then(eight_digits) else { break };
        (whole, rest) = (whole * 100_000_000 + eight, &rest[8..]);
    }
    while let [digit @ b'0'..=b'9', tail @ ..] = rest {
        if whole >= 1_000_000_000_000_000 {
            return None;
        }
        (whole, rest) = (whole * 10 + u64::from(digit - b'0'), tail);
    }
    let fraction = match rest {
        _ if rest.len() == text.len() => return None,
        [] => rest,
        [b'.', digits @ ..] if digits.iter().all(u8::is_ascii_digit) => digits,
        _ => return None,
    };
    let digit = |place: usize| fraction.get(place).map_or(0, |digit| u64::from(digit - b'0'));
    Some(whole * 1000 + digit(0) * 100 + digit(1) * 10 + digit(2) + u64::from(digit(3) >= 5))
}

/// The value of eight ASCII digits, combined pairwise within one word.
fn eight_digits(bytes: &[u8; 8]) -> Option<u64> {
    let word = u64::from_le_bytes(*bytes);
    let digits = word.wrapping_sub(0x3030_3030_3030_3030);
    if (digits | word.wrapping_add(0x4646_4646_4646_4646)) & 0x8080_8080_8080_8080 != 0 {
        return None;
    }
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours & 0xffff) * 10_000 + (fours >> 32))
}

#[cold]
fn scientific_micros(text: &[u8]) -> Option<u64> {
    let text = str::from_utf8(text).ok()?.trim();
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let mut digits = whole.bytes().chain(fraction.bytes());
    if whole.is_empty() || !digits.clone().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let places = whole.len() as i64 + i64::from(exponent.parse::<i16>().ok()?) + 3;
    let mut next = || digits.next().map_or(0, |digit| u64::from(digit - b'0'));
    let ns = (0..places).try_fold(0u64, |ns, _| ns.checked_mul(10)?.checked_add(next()))?;
    ns.checked_add(u64::from(places >= 0 && next() >= 5))
}

/// Nanoseconds written as exact decimal microseconds, as trace files have them.
pub struct Micros(pub i64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (sign, size) = (if self.0 < 0 { "-" } else { "" }, self.0.unsigned_abs());
        write!(f, "{sign}{}.{:03}", size / 1000, size % 1000)
    }
}

/// Nanoseconds written for people, with three or four digits and a unit: `35.5 ms`.
pub struct Span(pub i64);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, per_unit) = match self.0.unsigned_abs() {
            0 => return f.write_str("0"),
            1..1_000 => ("ns", 1.0),
            1_000..1_000_000 => ("µs", 1e3),
            1_000_000..1_000_000_000 => ("ms", 1e6),
            _ => ("s", 1e9),
        };
        let value = self.0 as f64 / per_unit;
        let decimals = match value.abs() {
            _ if unit == "ns" => 0,
            ..10.0 => 2,
            _ => 1,
        };
        let sign = if f.sign_plus() && self.0 > 0 { "+" } else { "" };
        write!(f, "{sign}{value:.decimals$} {unit}")
    }
}

/// For `#[serde(with)]`: a time as a string of digits, which JavaScript does not round.
pub mod digits {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(ns: &i64, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(ns)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<i64, D::Error> {
        String::deserialize(from)?.parse().map_err(D::Error::custom)
    }

    pub fn optional<S: Serializer>(ns: &Option<i64>, to: S) -> Result<S::Ok, S::Error> {
        match ns {
            Some(ns) => to.collect_str(ns),
            None => to.serialize_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn microseconds_are_read_exactly() {
        for (text, want) in [
            ("1736408883688177.930", Some(1_736_408_883_688_177_930)),
            ("79089.52021875", Some(79_089_520)),
            ("0.0005", Some(1)),
            ("-0.0005", Some(-1)),
            ("0.00049999", Some(0)),
            ("1.73640888368817793e+15", Some(1_736_408_883_688_177_930)),
            ("5E-4", Some(1)),
            ("5e-5", Some(0)),
            ("1764246877073569.640\t", Some(1_764_246_877_073_569_640)),
            ("1736408883688177930", None),
            ("1e999", None),
            ("N/A", None),
            ("", None),
        ] {
            assert_eq!(parse_micros(text.as_bytes()), want, "{text}");
        }
    }

    proptest! {
        #[test]
        fn written_times_are_read_back(ns in EARLIEST..=LATEST, shift in 0..60u32) {
            let ns = ns >> shift;
            prop_assert_eq!(parse_micros(Micros(ns).to_string().as_bytes()), Some(ns));
            prop_assert_eq!(parse_micros(format!("{ns}e-3").as_bytes()), Some(ns));
        }
    }
}
