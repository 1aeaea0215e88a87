//! Labels, and Kubernetes' ways of selecting by them.

use std::sync::Arc;

use super::Name;

/// Labels, sorted by key. Collect them from pairs of strings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Arc<[(Name, Name)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Name> {
        self.0.binary_search_by(|(have, _)| (**have).cmp(key)).ok().map(|at| &self.0[at].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Name, Name)> {
        self.0.iter()
    }
}

impl<K: Into<Name>, V: Into<Name>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<(Name, Name)> =
            pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        pairs.sort();
        Self(pairs.into())
    }
}

/// Requirements that must all hold. An empty selector matches everything.
pub type Selector = Vec<Requirement>;

/// One test of one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    pub key: Name,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    In(Vec<Name>),
    NotIn(Vec<Name>),
    Exists,
    DoesNotExist,
    Gt(i64),
    Lt(i64),
}

impl Requirement {
    /// An entry of `matchLabels` or `nodeSelector`.
    pub fn equals(key: impl Into<Name>, value: impl Into<Name>) -> Self {
        Self { key: key.into(), test: Test::In(vec![value.into()]) }
    }
}

impl Test {
    fn passes(&self, value: Option<&Name>) -> bool {
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        match self {
            Self::In(values) => value.is_some_and(|value| values.contains(value)),
            Self::NotIn(values) => value.is_none_or(|value| !values.contains(value)),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::Gt(bound) => number().is_some_and(|number| number > *bound),
            Self::Lt(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

pub(crate) fn selects(selector: &[Requirement], labels: &Labels) -> bool {
    selector.iter().all(|requirement| requirement.test.passes(labels.get(&requirement.key)))
}

/// A node selector term. One with no test at all matches no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeTerm {
    pub labels: Selector,
    /// Tests of the node's name, from `matchFields`.
    pub name: Vec<Test>,
}

impl NodeTerm {
    pub(crate) fn matches(&self, name: &Name, labels: &Labels) -> bool {
        !(self.labels.is_empty() && self.name.is_empty())
            && selects(&self.labels, labels)
            && self.name.iter().all(|test| test.passes(Some(name)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// In each field, `None` tolerates anything: an empty key, operator `Exists`, an empty effect.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Option<Name>,
    pub value: Option<Name>,
    pub effect: Option<Effect>,
}

impl Toleration {
    pub(crate) fn tolerates(&self, key: &str, value: &str, effect: Effect) -> bool {
        self.key.as_deref().is_none_or(|mine| mine == key)
            && self.value.as_deref().is_none_or(|mine| mine == value)
            && self.effect.is_none_or(|mine| mine == effect)
    }
}
