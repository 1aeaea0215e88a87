//! Resource lists, with quantities turned into integers once.

use std::{borrow::Cow, collections::BTreeMap};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// Amounts by resource name: `cpu` in millicores, all others in whole units, rounded up as Kubernetes does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources(Vec<(Box<str>, i64)>);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 8, 500m or 64Gi")]
pub struct BadQuantity(pub String);

impl Resources {
    pub const CPU: &str = "cpu";
    pub const MEMORY: &str = "memory";
    pub const PODS: &str = "pods";

    pub fn get(&self, name: &str) -> Option<i64> {
        self.position(name).ok().map(|found| self.0[found].1)
    }

    /// The amount, or zero if the resource is not listed.
    pub fn amount(&self, name: &str) -> i64 {
        self.get(name).unwrap_or(0)
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.0.iter().map(|(name, amount)| (&**name, *amount))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        match self.position(name) {
            Ok(found) => self.0[found].1 = amount,
            Err(gap) => self.0.insert(gap, (name.into(), amount)),
        }
    }

    /// Adds `other`, `times` over.
    pub fn add(&mut self, other: &Self, times: i64) {
        for (name, amount) in other.iter() {
            self.set(name, self.amount(name).saturating_add(amount.saturating_mul(times)));
        }
    }

    /// Raises each amount to that of `other`, where that is greater.
    pub fn raise_to(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            self.set(name, self.amount(name).max(amount));
        }
    }

    /// Reads a quantity of the named resource.
    pub fn parse_amount(name: &str, quantity: &str) -> Result<i64, BadQuantity> {
        scaled(quantity.trim(), if name == Self::CPU { 3 } else { 0 })
            .ok_or_else(|| BadQuantity(quantity.to_owned()))
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| (**other).cmp(name))
    }
}

/// A quantity times `10^scale`: exact, rounded up, and capped at the range of `i64`.
fn scaled(quantity: &str, scale: i32) -> Option<i64> {
    let unsigned = quantity.strip_prefix(['+', '-']).unwrap_or(quantity);
    let (number, suffix) = unsigned
        .split_at(unsigned.find(|c: char| !matches!(c, '0'..='9' | '.')).unwrap_or(unsigned.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = [whole, fraction].concat().parse().ok()?;
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|unit| *unit == suffix);
    let decimal =
        ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|unit| *unit == suffix);
    let (twos, tens) = match (binary, decimal) {
        (Some(unit), _) => (10 * (unit + 1), 0),
        (_, Some(unit)) => (0, 3 * unit as i32 - 9),
        _ => (0, i32::from(suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?)),
    };
    let tens = tens + scale - fraction.len() as i32;
    let (digits, power) =
        (digits.saturating_mul(1 << twos), 10u128.saturating_pow(tens.unsigned_abs()));
    let size = if tens < 0 { digits.div_ceil(power) } else { digits.saturating_mul(power) };
    let size = i64::try_from(size).unwrap_or(i64::MAX);
    Some(if quantity.starts_with('-') { -size } else { size })
}

impl<N: AsRef<str>> FromIterator<(N, i64)> for Resources {
    fn from_iter<I: IntoIterator<Item = (N, i64)>>(amounts: I) -> Self {
        let mut resources = Self::default();
        for (name, amount) in amounts {
            resources.set(name.as_ref(), amount);
        }
        resources
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        // Custom resources keep a quantity as the user typed it, which may be a bare number.
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a quantity such as 8, 500m or 64Gi")]
        enum Quantity<'a> {
            Text(#[serde(borrow)] Cow<'a, str>),
            Number(serde_json::Number),
        }

        let quantities =
            Option::<BTreeMap<Box<str>, Quantity>>::deserialize(input)?.unwrap_or_default();
        let mut amounts = Vec::with_capacity(quantities.len());
        for (name, quantity) in quantities {
            let text = match quantity {
                Quantity::Text(text) => text,
                Quantity::Number(number) => number.to_string().into(),
            };
            let amount = Self::parse_amount(&name, &text)
                .map_err(|bad| D::Error::custom(format!("{name}: {bad}")))?;
            amounts.push((name, amount));
        }
        Ok(Self(amounts))
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_map(self.iter().map(|(name, amount)| match name {
            Self::CPU if amount % 1000 == 0 => (name, (amount / 1000).to_string()),
            Self::CPU => (name, format!("{amount}m")),
            _ => (name, amount.to_string()),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_exact_and_round_up() {
        for (name, quantity, want) in [
            ("cpu", "0.1", Some(100)),
            ("cpu", "1500m", Some(1500)),
            ("cpu", "100u", Some(1)),
            ("cpu", ".5", Some(500)),
            ("memory", "1.5Gi", Some(3 << 29)),
            ("memory", "129e6", Some(129_000_000)),
            ("memory", "1E", Some(1_000_000_000_000_000_000)),
            ("memory", "1001m", Some(2)),
            ("memory", "99Ei", Some(i64::MAX)),
            ("memory", "-1k", Some(-1000)),
            ("memory", "8GB", None),
            ("memory", "1.2.3", None),
            ("memory", "", None),
        ] {
            assert_eq!(Resources::parse_amount(name, quantity).ok(), want, "{quantity}");
        }
    }

    #[test]
    fn bare_numbers_are_quantities_and_lists_survive_a_round_trip() {
        let resources: Resources =
            serde_json::from_str(r#"{"cpu":0.25,"huawei.com/Ascend910":8}"#).unwrap();
        let json = serde_json::to_string(&resources).unwrap();
        assert_eq!(json, r#"{"cpu":"250m","huawei.com/Ascend910":"8"}"#);
        assert_eq!(serde_json::from_str::<Resources>(&json).unwrap(), resources);
    }
}
