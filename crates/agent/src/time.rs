//! Wall-clock time, which is the only kind that outlives the process.

use std::time::Duration;

use sirdar_api::core::Timestamp;

/// The time in whole milliseconds, as reports give it.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_millisecond(now.as_millisecond()).unwrap_or(now)
}

/// A time that a stored record cannot make overflow.
pub fn after(start: Timestamp, span: Duration) -> Timestamp {
    start.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// Sleeps until `deadline`, or for ever.
pub async fn sleep_until(deadline: Option<Timestamp>) {
    match deadline {
        Some(at) => {
            tokio::time::sleep(now().duration_until(at).try_into().unwrap_or_default()).await
        }
        None => std::future::pending().await,
    }
}
