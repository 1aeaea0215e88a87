//! Folders for control planes, in memory where there is room.

use std::{
    env,
    fs::{self, File},
    path::Path,
};

use anyhow::Result;
use tempfile::TempDir;

const MEMORY: &str = "/dev/shm";
const PREFIX: &str = "sirdar-test-";
const LOCK: &str = "in-use";

/// A folder that is removed when dropped or, if we are killed, by whoever makes the next one.
pub struct Scratch {
    dir: TempDir,
    _in_use: File,
}

impl Scratch {
    pub fn new(on_disk: bool) -> Result<Self> {
        let parent = if on_disk || !has_room(MEMORY) { env::temp_dir() } else { MEMORY.into() };
        sweep(&parent);
        let dir = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        // Locked before it gets its name, so that no sweep finds it free.
        let lock = tempfile::NamedTempFile::new_in(dir.path())?;
        lock.as_file().lock()?;
        Ok(Self { _in_use: lock.persist(dir.path().join(LOCK))?, dir })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

/// Each etcd sets aside 128 MiB, and containers often get only 64 MiB of shared memory.
fn has_room(folder: &str) -> bool {
    let probe =
        || Some(tempfile::tempfile_in(folder).ok().map(|file| free_bytes(&file))? > 2 << 30);
    probe().unwrap_or(false)
}

#[allow(unsafe_code)]
fn free_bytes(file: &File) -> u64 {
    use std::os::fd::AsRawFd;
    // SAFETY: all zeroes is a valid `statvfs`, and the call writes only to it.
    let stats = unsafe {
        let mut stats: libc::statvfs = std::mem::zeroed();
        libc::fstatvfs(file.as_raw_fd(), &mut stats);
        stats
    };
    stats.f_bavail * stats.f_frsize
}

fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_abandoned = entry.file_name().to_string_lossy().starts_with(PREFIX)
            && File::open(entry.path().join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok());
        if is_abandoned {
            // Another test may be sweeping it too.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
