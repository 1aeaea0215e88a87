//! The folder in which a lab keeps everything.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Write},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

use crate::ControlPlane;

/// Says that the files of [`Folder::owned`] are a lab's. It is locked while one runs.
const MARKER: &str = "sirdar-lab";
const MARKER_TEXT: &str = "format 1\n";
pub const NODES: &str = "nodes";
pub const RANK_TABLES: &str = "ranktable";
pub const SOCKET: &str = "lab.sock";

/// An open folder.
pub struct Folder {
    path: PathBuf,
    handle: File,
    _lock: Option<File>,
}

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self { path: std::path::absolute(path)?, handle: File::open(path)?, _lock: None })
    }

    /// Takes a folder for a new lab, removing what an earlier one left and nothing else.
    pub fn claim(path: &Path) -> Result<Self> {
        let unusable = || format!("cannot use {} for a lab (choose another --dir)", path.display());
        fs::create_dir_all(path).with_context(unusable)?;
        let in_the_way = || Self::owned(path).filter(|file| file.symlink_metadata().is_ok());
        if let (false, Some(file)) = (path.join(MARKER).exists(), in_the_way().next()) {
            bail!(
                "{} was not made by a lab: move it away, or choose another --dir",
                file.display()
            );
        }

        let marker =
            File::options().create(true).write(true).truncate(false).open(path.join(MARKER));
        let mut marker = marker.with_context(unusable)?;
        match marker.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("a lab already runs in {}: stop it, or choose another --dir", path.display())
            }
            locked => locked.with_context(unusable)?,
        }
        marker.write_all(MARKER_TEXT.as_bytes()).with_context(unusable)?;
        for file in in_the_way() {
            let removed =
                if file.is_dir() { fs::remove_dir_all(file) } else { fs::remove_file(file) };
            removed.with_context(unusable)?;
        }
        Ok(Self { _lock: Some(marker), ..Self::open(path).with_context(unusable)? })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Another name for the folder, good in this process while it is open. The path of a socket
    /// may have only 107 bytes, and this one is short however deep the folder lies.
    pub fn short_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }

    fn owned(path: &Path) -> impl Iterator<Item = PathBuf> {
        ControlPlane::FILES
            .into_iter()
            .chain([NODES, RANK_TABLES, SOCKET])
            .map(|name| path.join(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_earlier_labs_files_are_removed() {
        let dir = tempfile::tempdir().unwrap();
        let (kubeconfig, notes) = (dir.path().join("kubeconfig"), dir.path().join("notes"));
        let refusal = || Folder::claim(dir.path()).err().unwrap().to_string();
        fs::write(&notes, "mine").unwrap();
        fs::write(&kubeconfig, "mine").unwrap();
        assert!(refusal().contains("not made by a lab") && kubeconfig.exists());

        fs::remove_file(&kubeconfig).unwrap();
        let first = Folder::claim(dir.path()).unwrap();
        fs::write(&kubeconfig, "the lab's").unwrap();
        assert!(refusal().contains("already runs") && kubeconfig.exists());

        // Closing alone would not do: a child that another test is starting shares the lock.
        first._lock.unwrap().unlock().unwrap();
        Folder::claim(dir.path()).unwrap();
        assert!(!kubeconfig.exists() && notes.exists());
    }
}
