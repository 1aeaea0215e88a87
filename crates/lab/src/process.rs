//! Child processes that cannot outlive us, however we end.

use std::{
    fs::{self, File},
    io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc,
    thread,
};

use anyhow::{Context, Result, anyhow};
use tokio::sync::watch;

pub use self::system::allow_many_files;

/// A child that is killed when this is dropped, and by the kernel if we are killed first.
#[derive(Debug)]
pub struct Process {
    name: String,
    log: PathBuf,
    child: Child,
    ended: watch::Receiver<()>,
}

impl Process {
    /// Starts `command`, adding all that it prints to the file `log`.
    pub fn spawn(mut command: Command, log: &Path) -> Result<Self> {
        let file = File::options()
            .create(true)
            .append(true)
            .open(log)
            .with_context(|| format!("cannot write {}", log.display()))?;
        let program = PathBuf::from(command.get_program());
        // In a group of its own it misses the terminal's Ctrl-C, and we stop things in order.
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).process_group(0);
        system::die_with_this_thread(&mut command);

        // The kernel kills the child when the *thread* that started it ends, and the threads of
        // pools and tests come and go. So each child has a thread that lasts as long as it does.
        let (started, child) = mpsc::channel();
        let (running, ended) = watch::channel(());
        thread::spawn(move || {
            let child = command.spawn();
            let id = child.as_ref().map(Child::id).ok();
            if let (Ok(()), Some(id)) = (started.send(child), id) {
                system::wait_without_reaping(id);
            }
            drop(running);
        });
        let child = child.recv()?.with_context(|| format!("cannot run {}", program.display()))?;
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, log: log.to_owned(), child, ended })
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// The file that holds what it has printed.
    pub fn log(&self) -> &Path {
        &self.log
    }

    pub fn has_ended(&self) -> bool {
        self.ended.has_changed().is_err()
    }

    /// Sends it a signal, such as `libc::SIGTERM`, unless it has ended.
    pub fn signal(&mut self, signal: i32) -> io::Result<()> {
        match self.child.try_wait()? {
            None => system::signal(self.id(), signal),
            Some(_) => Ok(()),
        }
    }

    /// Ends it with SIGKILL, and returns once it is gone.
    pub fn kill(&mut self) {
        // Both fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Waits for it to end.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        while self.ended.changed().await.is_ok() {}
        self.child.wait()
    }

    /// Waits for the end of a process that should not end, and says what happened.
    pub async fn failure(&mut self) -> anyhow::Error {
        let status = self.wait().await.map_or_else(|error| error.to_string(), |s| s.to_string());
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let last = log.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("nothing");
        anyhow!(
            "{} stopped ({status}) after saying {last:.300}: see {}",
            self.name,
            self.log.display()
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

#[allow(unsafe_code)]
mod system {
    use std::{io, mem::MaybeUninit, os::unix::process::CommandExt, process::Command};

    pub fn die_with_this_thread(command: &mut Command) {
        let parent = std::process::id();
        let arm = move || {
            // SAFETY: plain system calls that take no pointers.
            let armed = unsafe {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) == 0
                    // The parent may have died before the line above.
                    && libc::getppid().cast_unsigned() == parent
            };
            if armed { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::ESRCH)) }
        };
        // SAFETY: the closure neither allocates nor locks, so it may run between fork and exec.
        unsafe { command.pre_exec(arm) };
    }

    /// Leaves the child a zombie, so that its id cannot go to another process while we hold it.
    pub fn wait_without_reaping(id: u32) {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
        let flags = libc::WEXITED | libc::WNOWAIT;
        // SAFETY: `info` is valid for the write.
        while unsafe { libc::waitid(libc::P_PID, id, info.as_mut_ptr(), flags) } != 0
            && io::Error::last_os_error().kind() == io::ErrorKind::Interrupted
        {}
    }

    /// Raises our limit of open files, and so our children's, from the usual 1,024 to the most allowed.
    pub fn allow_many_files() {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is valid for both calls.
        unsafe {
            if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
                limit.rlim_cur = limit.rlim_max;
                libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
            }
        }
    }

    pub fn signal(id: u32, signal: i32) -> io::Result<()> {
        // SAFETY: a plain system call that takes no pointers.
        match unsafe { libc::kill(id.cast_signed(), signal) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;

    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[tokio::test]
    async fn a_child_outlives_the_thread_that_asked_for_it() {
        let dir = tempfile::tempdir().unwrap();
        let log = dir.path().join("log");
        let spawn = move || Process::spawn(shell("exec sleep 600"), &log).unwrap();
        let mut process = thread::spawn(spawn).join().unwrap();
        process.signal(libc::SIGTERM).unwrap();
        assert_eq!(process.wait().await.unwrap().signal(), Some(libc::SIGTERM));
    }

    #[tokio::test]
    async fn a_failure_quotes_the_last_line_of_the_log() {
        let dir = tempfile::tempdir().unwrap();
        let command = shell("echo starting; echo no disk >&2; exit 3");
        let failure = Process::spawn(command, &dir.path().join("log")).unwrap().failure().await;
        let text = failure.to_string();
        assert!(text.starts_with("sh stopped (exit status: 3) after saying no disk"), "{text}");
    }
}
