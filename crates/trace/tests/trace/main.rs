//! The trace library from the outside: real recordings, simulated ones, and damaged ones.

mod alignment;
mod answers;
mod damage;
mod discovery;
mod export;
mod import;
mod pick;
mod reader;
#[path = "../../../testkit/src/shared.rs"]
mod shared;
mod stragglers;
mod support;
mod transformed;
