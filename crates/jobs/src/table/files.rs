//! Rank tables as files, in a folder for each job. Pods can write to that folder, so no link in it is followed.

use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use sirdar_api::{ascend_job::delivery::VERSION, core::Key, rank_table::KEY};

/// The folder is usually on network storage, which can hang.
const PATIENCE: Duration = Duration::from_secs(10);

pub async fn write(root: &Path, job: &Key, table: Arc<str>) -> Result<()> {
    let folder = folder(root, job)?;
    let context =
        format!("cannot write to {}; mount it, or set --rank-table-dir", folder.display());
    off_thread(move || write_now(&folder, &table)).await.context(context)
}

pub async fn remove(root: &Path, job: &Key) -> Result<()> {
    let file = folder(root, job)?.join(KEY);
    let context = format!("cannot remove {}", file.display());
    off_thread(move || if file.symlink_metadata().is_ok() { fs::remove_file(file) } else { Ok(()) })
        .await
        .context(context)
}

fn folder(root: &Path, job: &Key) -> Result<PathBuf> {
    let name = format!("{}.{}", job.namespace, job.name);
    ensure!(
        Path::new(&name).file_name() == Some(name.as_ref()),
        "{name:?} cannot be the name of a folder"
    );
    Ok(root.join(name))
}

async fn off_thread(work: impl FnOnce() -> io::Result<()> + Send + 'static) -> Result<()> {
    Ok(tokio::time::timeout(PATIENCE, tokio::task::spawn_blocking(work)).await???)
}

fn write_now(folder: &Path, table: &str) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let (table_file, version_file) = (folder.join(KEY), folder.join(VERSION));
    let changed = read(&table_file, table.len()).as_deref() != Some(table);
    if changed {
        replace(&table_file, table)?;
    }
    // A version older than its table means that the last writer died in between.
    let modified = |file: &Path| file.symlink_metadata().and_then(|file| file.modified()).ok();
    if changed || modified(&version_file) < modified(&table_file) {
        replace(
            &version_file,
            &super::next_version(read(&version_file, 32).as_deref()).to_string(),
        )?;
    }
    Ok(())
}

fn read(file: &Path, most: usize) -> Option<String> {
    file.symlink_metadata().ok().filter(|found| found.is_file() && found.len() <= most as u64)?;
    fs::read_to_string(file).ok()
}

/// A reader sees the old content or the new, never a part.
fn replace(file: &Path, content: &str) -> io::Result<()> {
    let draft = file.with_extension("new");
    if draft.symlink_metadata().is_ok() {
        fs::remove_file(&draft)?;
    }
    let mut output = File::create_new(&draft)?;
    output.set_permissions(Permissions::from_mode(0o644))?;
    output.write_all(content.as_bytes())?;
    output.sync_all()?;
    fs::rename(draft, file)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    #[test]
    fn a_name_stays_inside_the_root() {
        for (namespace, name) in
            [("a", "/../../b"), ("", "."), ("../a", "b"), ("/etc/a", "b"), ("a", "b/")]
        {
            assert!(
                folder(Path::new("/root"), &Key::new(namespace, name)).is_err(),
                "{namespace} {name}"
            );
        }
        assert_eq!(
            folder(Path::new("/root"), &Key::new("a", "b.c")).unwrap(),
            Path::new("/root/a.b.c")
        );
    }

    #[test]
    fn the_version_rises_with_each_new_table_and_files_are_replaced_whole() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("default.job");
        let state = |table: &str| {
            write_now(&folder, table).unwrap();
            assert_eq!(fs::read_to_string(folder.join(KEY)).unwrap(), table);
            let version: i64 = fs::read_to_string(folder.join(VERSION)).unwrap().parse().unwrap();
            (version, fs::metadata(folder.join(KEY)).unwrap().ino())
        };
        let (first, again, second) = (state("one"), state("one"), state("two"));
        assert!(first.0 > 0 && again == first && second.0 > first.0 && second.1 != first.1);
    }

    #[test]
    fn links_in_the_folder_are_replaced_and_not_followed() {
        let root = tempfile::tempdir().unwrap();
        let other = root.path().join("other");
        fs::write(&other, "kept").unwrap();
        for name in ["hccl.json", "hccl.new", "version"] {
            symlink(&other, root.path().join(name)).unwrap();
        }
        write_now(root.path(), "table").unwrap();
        assert_eq!(fs::read_to_string(other).unwrap(), "kept");
    }
}
