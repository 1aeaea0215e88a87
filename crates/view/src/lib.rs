//! Read-only summaries of a cluster, for the command line and the web pages.
//!
//! Each view watches only what it shows, so a user needs no other rights. This crate repeats what objects say and must
//! not know how anything is decided.

mod chips;
mod jobs;
mod nodes;
mod services;

use std::sync::Arc;

pub use chips::{ChipRow, Condition, Holder};
pub use jobs::{JobRow, Jobs, Member, RestartRow};
pub use nodes::{NodeRow, Nodes};
pub use services::{RoleRow, ServiceRow, Services};
use sirdar_api::core::Object;
use sirdar_cluster::Store;

/// Called whenever a view may have changed. It must be quick.
pub type Listener = Arc<dyn Fn() + Send + Sync>;

fn notify<T: Object>(store: &Store<T>, listener: &Listener) {
    let listener = listener.clone();
    store.on_change(move |_, _| listener());
}

/// Orders `910b-2` before `910b-10`.
fn natural(name: &str) -> (&str, usize, &str) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem, name.len(), name)
}
