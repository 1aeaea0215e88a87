//! The one thread that calls the library.

use std::{
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use super::library::{Activity, Library};
use crate::{Error, Result};

type Job = Box<dyn FnOnce(&Library) + Send>;

pub struct Worker {
    jobs: mpsc::Sender<Job>,
    activity: Activity,
    deadline: Duration,
}

impl Worker {
    pub fn start(library: Library, deadline: Duration) -> Result<Self> {
        let ((jobs, queue), activity) = (mpsc::channel::<Job>(), library.activity.clone());
        let started = thread::Builder::new()
            .name("dcmi".to_owned())
            .spawn(move || queue.iter().for_each(|job| job(&library)));
        started
            .map_err(|cause| Error::Failed(format!("cannot start the driver's thread: {cause}")))?;
        Ok(Self { jobs, activity, deadline })
    }

    /// Waits for `calls` as long as no single call of the library, theirs or another's, outlasts the deadline.
    /// While one does, this fails at once, and nothing queues up behind it.
    pub fn run<T: Send + 'static>(
        &self,
        calls: impl FnOnce(&Library) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.run_within(self.deadline, calls)
    }

    /// As [`Self::run`], for calls that take long. To everyone else the library is stuck meanwhile.
    pub fn run_within<T: Send + 'static>(
        &self,
        deadline: Duration,
        calls: impl FnOnce(&Library) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut patience = self.patience(deadline)?;
        let ((reply, answer), waiter) = (mpsc::channel(), Arc::new(()));
        let is_awaited = Arc::downgrade(&waiter);
        // A caller that has given up has been told that nothing was done, so nothing may be begun later.
        let job = move |library: &Library| {
            if is_awaited.strong_count() > 0 {
                let _ = reply.send(calls(library));
            }
        };
        let ended = || Error::Failed("the driver's thread has ended".to_owned());
        self.jobs.send(Box::new(job)).map_err(|_| ended())?;
        loop {
            match answer.recv_timeout(patience) {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) => patience = self.patience(deadline)?,
                Err(RecvTimeoutError::Disconnected) => return Err(ended()),
            }
        }
    }

    /// How long until the call that is under way counts as stuck.
    fn patience(&self, deadline: Duration) -> Result<Duration> {
        let Some((symbol, since)) = *self.activity.lock() else { return Ok(deadline) };
        deadline.checked_sub(since.elapsed()).ok_or(Error::Hung(symbol))
    }
}
