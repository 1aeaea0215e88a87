//! Kubernetes objects, turned into what the placement engine is told. Nothing here keeps state.

mod chips;
pub mod group;
pub mod node;
pub mod pod;
mod policy;
pub mod queue;
mod rules;
pub mod static_slices;
#[cfg(test)]
mod tests;
pub mod volumes;

pub use chips::soft_policy;
pub use rules::selector;
use sirdar_api::core::{self, Meta, Strings};
use sirdar_placement::{Key, Labels, Resources, Time};

pub fn key(key: &core::Key) -> Key {
    Key::new(key.namespace.as_str(), key.name.as_str())
}

pub fn labels(labels: &Strings) -> Labels {
    labels.iter().collect()
}

fn resources(resources: &core::Resources) -> Resources {
    resources.iter().map(|(name, amount)| (name.into(), amount)).collect()
}

fn created(object: &Meta) -> Time {
    let seconds = object.creation_timestamp.map_or(0, |time| time.as_second());
    Time::from_secs(seconds.try_into().unwrap_or_default())
}
