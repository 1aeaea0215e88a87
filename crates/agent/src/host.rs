//! The host's files, wherever they are mounted.

use std::{
    fs,
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use sirdar_driver::Chip;

use crate::Config;

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;

pub struct Host {
    root: PathBuf,
    runtime_root: PathBuf,
    /// Each NUMA node with its CPUs.
    numa: Vec<(i64, Vec<CpuRange>)>,
}

type CpuRange = (u32, u32);

impl Host {
    pub fn new(config: &Config) -> Self {
        let mut host = Self {
            root: config.host_root.clone(),
            runtime_root: config.runtime_root.clone(),
            numa: Vec::new(),
        };
        let node = |path: PathBuf| {
            let id = path.file_name()?.to_str()?.strip_prefix("node")?.parse().ok()?;
            Some((id, cpu_ranges(&host.read(path.join("cpulist")).ok()?)))
        };
        host.numa = host.entries("/sys/devices/system/node").into_iter().filter_map(node).collect();
        host
    }

    /// Where the agent finds a file of the host.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        below(&self.root, path.as_ref())
    }

    /// Where the container runtime finds it.
    pub fn runtime_path(&self, path: impl AsRef<Path>) -> String {
        below(&self.runtime_root, path.as_ref()).to_string_lossy().into_owned()
    }

    /// Links are followed as on the host, where an absolute one does not lead into the agent's container.
    pub fn has(&self, path: impl AsRef<Path>) -> bool {
        let mut path = path.as_ref().to_owned();
        for _ in 0..MOST_LINKS {
            let links = path.ancestors().filter(|part| part.parent().is_some());
            let links = links.filter_map(|part| Some((part, fs::read_link(self.path(part)).ok()?)));
            let Some((link, target)) = links.last() else { return self.path(&path).exists() };
            let rest = path.components().skip(link.components().count());
            path = link.with_file_name("").join(target).components().chain(rest).collect();
        }
        false
    }

    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<String> {
        fs::read_to_string(self.path(path))
    }

    /// The host paths of what a folder holds, in order. A folder that is not there holds nothing.
    pub fn entries(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path(&folder)).into_iter().flatten().flatten();
        let mut paths: Vec<_> =
            entries.map(|entry| folder.as_ref().join(entry.file_name())).collect();
        paths.sort();
        paths
    }

    /// Replaces a file in one step, unless it says that already. Containers may write to the same folder, so a link
    /// that is in the file's place is replaced and never followed.
    pub fn write(&self, path: impl AsRef<Path>, text: &str) -> io::Result<()> {
        let path = self.path(path);
        let same_size =
            path.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() == text.len() as u64);
        if same_size && fs::read(&path).is_ok_and(|old| old == text.as_bytes()) {
            return Ok(());
        }
        let replace = || {
            let folder = path.parent().unwrap_or(&self.root);
            fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(text.as_bytes())?;
            file.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
            file.persist(&path).map(drop).map_err(|failed| failed.error)
        };
        replace().map_err(|cause| {
            io::Error::new(cause.kind(), format!("cannot write {}: {cause}", path.display()))
        })
    }

    /// The NUMA nodes that hold the CPUs nearest to a chip.
    pub fn numa_nodes(&self, chip: &Chip) -> Vec<i64> {
        let near = cpu_ranges(chip.near_cpus.as_deref().unwrap_or_default());
        let is_near =
            |cpus: &[CpuRange]| cpus.iter().any(|a| near.iter().any(|b| a.0 <= b.1 && b.0 <= a.1));
        self.numa.iter().filter(|(_, cpus)| is_near(cpus)).map(|(id, _)| *id).collect()
    }
}

fn below(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// Reads a list such as `0-23,96`.
fn cpu_ranges(list: &str) -> Vec<CpuRange> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some((first.trim().parse().ok()?, last.trim().parse().ok()?))
    };
    list.split(',').filter_map(range).collect()
}

#[cfg(test)]
mod tests {
    use sirdar_driver::{Driver, Simulated};

    use super::*;

    #[test]
    fn a_chip_is_on_the_numa_nodes_of_its_near_cpus() {
        let folder = tempfile::tempdir().unwrap();
        let config = Config::simulated("n", folder.path().to_owned());
        for (node, cpus) in [(0, "0-23,96-119\n"), (1, "24-47\n"), (2, "48-71\n")] {
            Host::new(&config)
                .write(format!("/sys/devices/system/node/node{node}/cpulist"), cpus)
                .unwrap();
        }
        let chip = Simulated::new("910b".parse().unwrap(), 0).discover().unwrap().chips.remove(0);
        for (near, want) in [
            (None, vec![]),
            (Some("100"), vec![0]),
            (Some("40-50"), vec![1, 2]),
            (Some("n/a"), vec![]),
        ] {
            let chip = Chip { near_cpus: near.map(str::to_owned), ..chip.clone() };
            assert_eq!(Host::new(&config).numa_nodes(&chip), want, "{near:?}");
        }
    }

    #[test]
    fn links_lead_where_they_do_on_the_host() {
        let folder = tempfile::tempdir().unwrap();
        let host = Host::new(&Config::simulated("n", folder.path().to_owned()));
        host.write("/opt/tools/npu-smi", "").unwrap();
        for (link, target) in [
            ("/opt/bin", "/opt/tools"),
            ("/opt/smi", "../opt/bin/npu-smi"),
            ("/ours", "/proc"),
            ("/loop", "/loop"),
        ] {
            std::os::unix::fs::symlink(target, host.path(link)).unwrap();
        }
        let found = ["/opt/bin/npu-smi", "/opt/smi", "/opt/bin/absent", "/ours", "/loop"]
            .map(|path| host.has(path));
        assert_eq!(found, [true, true, false, false, false]);
    }

    #[test]
    fn a_link_in_a_files_place_is_replaced_and_its_target_spared() {
        let folder = tempfile::tempdir().unwrap();
        let host = Host::new(&Config::simulated("n", folder.path().to_owned()));
        host.write("/other", "kept").unwrap();
        std::os::unix::fs::symlink(host.path("/other"), host.path("/file")).unwrap();
        host.write("/file", "new").unwrap();
        assert_eq!([host.read("/other").unwrap(), host.read("/file").unwrap()], ["kept", "new"]);
    }
}
