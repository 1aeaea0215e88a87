//! Programs that run beside a test.

use std::{
    ffi::OsString,
    fs,
    path::PathBuf,
    process::{Command, ExitStatus},
};

use sirdar_lab::Process;

use crate::{OrFail, Usage, wait::Patience};

/// A running program, such as `sirdar control`. Dropping it kills it.
#[must_use = "dropping a daemon kills it"]
pub struct Daemon {
    process: Process,
    recipe: Recipe,
    /// How much of the log earlier runs wrote.
    log_start: usize,
}

/// What it takes to start a program again.
struct Recipe {
    command: Command,
    log: PathBuf,
}

impl Daemon {
    /// Starts `command`, with all that it prints going to the file `log`.
    pub fn start(command: Command, log: PathBuf) -> Self {
        let recipe = Recipe { command, log };
        Self { process: recipe.spawn(), recipe, log_start: 0 }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn has_ended(&self) -> bool {
        self.process.has_ended()
    }

    /// `kill -9`. Returns once it is gone.
    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// `kill -9` if it still runs, and then the same command again.
    pub fn restart(&mut self) {
        self.kill();
        self.log_start = fs::read(&self.recipe.log).unwrap_or_default().len();
        self.process = self.recipe.spawn();
    }

    /// Sends a signal, such as `libc::SIGSTOP`.
    pub fn signal(&mut self, signal: i32) {
        self.process.signal(signal).or_fail("sending a signal");
    }

    /// Sends SIGTERM, and waits for it to end.
    pub async fn stop(&mut self) -> ExitStatus {
        self.signal(libc::SIGTERM);
        self.wait().await
    }

    /// Waits for it to end.
    pub async fn wait(&mut self) -> ExitStatus {
        let mut patience = Patience::new();
        tokio::select! {
            status = self.process.wait() => status.or_fail("waiting for a process"),
            () = async { while patience.pause().await {} } => panic!("{:?} does not end", self.recipe.command),
        }
    }

    /// What it has printed since its latest start, on stdout and stderr.
    pub fn log(&self) -> String {
        let log = fs::read(&self.recipe.log).unwrap_or_default();
        String::from_utf8_lossy(&log[self.log_start..]).into_owned()
    }

    /// Waits until it prints a line that contains `text`, and returns that line.
    pub async fn wait_for_log(&mut self, text: &str) -> String {
        self.wait_for_line(text, &|line| line.contains(text)).await
    }

    pub(crate) async fn wait_for_line(
        &mut self,
        what: &str,
        is_it: &dyn Fn(&str) -> bool,
    ) -> String {
        let mut patience = Patience::new();
        let mut failure = None;
        loop {
            if let Some(line) = self.log().lines().find(|line| is_it(line)) {
                return line.to_owned();
            }
            assert!(failure.is_none(), "no line with {what:?}: {failure:?}");
            tokio::select! {
                error = self.process.failure() => failure = Some(error.to_string()),
                in_time = patience.pause() => assert!(in_time, "gave up waiting for a line with {what:?}"),
            }
        }
    }

    /// What it has used since its latest start.
    pub fn usage(&self) -> Usage {
        Usage::of(self.id())
    }
}

impl Recipe {
    fn spawn(&self) -> Process {
        let mut command = Command::new(self.command.get_program());
        command.args(self.command.get_args().map(OsString::from));
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        Process::spawn(command, &self.log).or_fail("starting a program")
    }
}
