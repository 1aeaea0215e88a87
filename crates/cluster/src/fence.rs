//! Stops a replica's writes when its lease may have ended.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A monotonic deadline that every write checks. A new fence lets everything through.
#[derive(Clone, Debug, Default)]
pub struct Fence(Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub fn open_until(&self, deadline: Instant) {
        *self.0.lock() = Some(deadline);
    }

    pub fn close(&self) {
        self.open_until(Instant::now());
    }

    pub fn is_open(&self) -> bool {
        self.0.lock().is_none_or(|deadline| Instant::now() < deadline)
    }
}
