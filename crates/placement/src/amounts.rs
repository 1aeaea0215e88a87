//! Resource amounts as short vectors, so that fitting a pod compares no names.

use std::ops::{AddAssign, SubAssign};

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::{CPU, MEMORY, Name, PODS, Resources};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Resource(usize);

impl Resource {
    pub const CPU: Self = Self(0);
    pub const MEMORY: Self = Self(1);
    pub const PODS: Self = Self(2);
}

/// Limits on some resources. One that is absent is unlimited, unlike one that is 0.
pub(crate) type Limits = Vec<(Resource, i64)>;

/// The resource names seen so far.
pub(crate) struct ResourceNames {
    ids: HashMap<Name, Resource>,
    names: Vec<Name>,
}

impl Default for ResourceNames {
    fn default() -> Self {
        let mut names = Self { ids: HashMap::default(), names: Vec::new() };
        for name in [CPU, MEMORY, PODS] {
            names.id(&name.into());
        }
        names
    }
}

impl ResourceNames {
    pub fn id(&mut self, name: &Name) -> Resource {
        self.find(name).unwrap_or_else(|| {
            let id = Resource(self.names.len());
            self.names.push(name.clone());
            self.ids.insert(name.clone(), id);
            id
        })
    }

    pub fn find(&self, name: &str) -> Option<Resource> {
        self.ids.get(name).copied()
    }

    pub fn name(&self, resource: Resource) -> &Name {
        &self.names[resource.0]
    }

    pub fn limits(&mut self, resources: &Resources) -> Limits {
        resources.iter().map(|(name, amount)| (self.id(name), *amount.max(&0))).collect()
    }

    pub fn amounts(&mut self, resources: &Resources) -> Amounts {
        self.limits(resources).into_iter().collect()
    }

    pub fn resources(&self, amounts: &Amounts) -> Resources {
        amounts.iter().map(|(resource, amount)| (self.name(resource).clone(), amount)).collect()
    }

    /// An amount as people write it, with the name of its resource.
    pub fn describe(&self, resource: Resource, amount: i64) -> String {
        const MIB: i64 = 1 << 20;
        let name = self.name(resource);
        match resource {
            Resource::CPU if amount % 1000 == 0 => format!("{} {name}", amount / 1000),
            Resource::CPU => format!("{amount}m {name}"),
            Resource::MEMORY if amount % (1024 * MIB) == 0 => {
                format!("{}Gi {name}", amount / (1024 * MIB))
            }
            Resource::MEMORY if amount >= MIB => format!("{}Mi {name}", amount / MIB),
            _ => format!("{amount} {name}"),
        }
    }
}

/// An amount of every resource. Sums wrap, so that taking back an absurd request restores them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Amounts(SmallVec<[i64; 6]>);

impl Amounts {
    pub fn get(&self, resource: Resource) -> i64 {
        self.0.get(resource.0).copied().unwrap_or(0)
    }

    pub fn set(&mut self, resource: Resource, amount: i64) {
        if amount != self.get(resource) {
            self.0.resize(self.0.len().max(resource.0 + 1), 0);
            self.0[resource.0] = amount;
        }
    }

    /// The amounts above zero.
    pub fn iter(&self) -> impl Iterator<Item = (Resource, i64)> + '_ {
        self.0
            .iter()
            .enumerate()
            .filter(|(_, amount)| **amount > 0)
            .map(|(at, amount)| (Resource(at), *amount))
    }

    pub fn is_zero(&self) -> bool {
        self.iter().next().is_none()
    }

    /// The first resource of which `wanted` has more than this.
    pub fn short_of(&self, wanted: &Self) -> Option<Resource> {
        wanted
            .iter()
            .find(|&(resource, amount)| amount > self.get(resource))
            .map(|(resource, _)| resource)
    }

    /// Raises each amount to at least that in `floor`.
    pub fn raise_to(&mut self, floor: &Self) {
        self.combine(floor, i64::max);
    }

    pub fn negated(&self) -> Self {
        Self(self.0.iter().map(|amount| amount.wrapping_neg()).collect())
    }

    fn combine(&mut self, other: &Self, operation: fn(i64, i64) -> i64) {
        if self.0.len() < other.0.len() {
            self.0.resize(other.0.len(), 0);
        }
        for (mine, theirs) in self.0.iter_mut().zip(&other.0) {
            *mine = operation(*mine, *theirs);
        }
    }
}

impl AddAssign<&Self> for Amounts {
    fn add_assign(&mut self, other: &Self) {
        self.combine(other, i64::wrapping_add);
    }
}

impl SubAssign<&Self> for Amounts {
    fn sub_assign(&mut self, other: &Self) {
        self.combine(other, i64::wrapping_sub);
    }
}

impl FromIterator<(Resource, i64)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (Resource, i64)>>(amounts: I) -> Self {
        let mut all = Self::default();
        for (resource, amount) in amounts {
            all.set(resource, all.get(resource).saturating_add(amount));
        }
        all
    }
}

impl<A: std::borrow::Borrow<Self>> std::iter::Sum<A> for Amounts {
    fn sum<I: Iterator<Item = A>>(parts: I) -> Self {
        parts.fold(Self::default(), |mut sum, part| {
            sum += part.borrow();
            sum
        })
    }
}
