//! Soft slices: a file that tells the vendor's library in the container what quota to enforce.

use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use sirdar_api::{
    core::{Key, Pod},
    kubelet::device_plugin::Mount,
    vnpu::Quota,
};
use sirdar_driver::Chip;

use crate::{Mode, agent::Agent, host::Host};

/// Holds `<namespace>.<job>/<chip>_<slot>/` for each slice.
const ROOT: &str = "/etc/enpu";
const CONFIG: &str = "npu_info.config";
/// Names the pod of a folder that the agent made: its namespace, name and UID, a line each. It removes no others.
const OWNER: &str = "sirdar-owner.v1";
const IN_CONTAINER: &str = "/etc/enpu/vcann-rt/";
/// The enforcing library as openFuyao installs it on the host, and where a container needs each part.
const PRELOAD: [(&str, &str); 3] = [
    ("/opt/xpu", "/opt/xpu"),
    ("/opt/xpu/lib/ld.so.preload", "/etc/ld.so.preload"),
    ("/opt/xpu/bin/systemd-detect-virt", "/usr/bin/systemd-detect-virt"),
];

/// Writes a slice's files, and returns their mounts. Without a `slot` from the scheduler it takes the lowest free one.
pub fn prepare(
    agent: &Agent,
    pod: &Pod,
    chip: &Chip,
    quota: Quota,
    slot: Option<u16>,
) -> io::Result<Vec<Mount>> {
    let (host, id, meta) = (&agent.host, chip.address.physical, &pod.metadata);
    let die = chip
        .die
        .as_deref()
        .ok_or_else(|| io::Error::other(format!("the driver gives chip {id} no die id")))?;
    let folders = folders(host);
    let is_free = |slot: &u16| {
        let is_others =
            |folder: &PathBuf| owner(host, folder).is_none_or(|(_, uid)| uid != meta.uid);
        !folders.iter().any(|folder| folder.ends_with(format!("{id}_{slot}")) && is_others(folder))
    };
    let slot = slot.or_else(|| (0..=u16::MAX).find(is_free)).unwrap_or_default();

    // An owner's name is free text to the API server, unlike the pod's own.
    let job = meta
        .controller()
        .map(|owner| &owner.name)
        .filter(|name| !name.contains('/'))
        .unwrap_or(&meta.name);
    let job = &job[..job.floor_char_boundary(180)];
    let folder =
        Path::new(ROOT).join(format!("{}.{job}", meta.namespace)).join(format!("{id}_{slot}"));
    host.write(folder.join(OWNER), &format!("{}\n{}\n{}\n", meta.namespace, meta.name, meta.uid))?;
    let Quota { percent, memory_mib, policy } = quota;
    let config = format!(
        "physical-npu-id={id}\nvirtual-npu-id={slot}\naicore-quota={percent}\nmemory-quota={memory_mib}\n\
         shm-id={die}\nscheduling-policy={}\n",
        policy.code()
    );
    host.write(folder.join(CONFIG), &config)?;

    // The slices of a chip meet in this file. Any user of any container must be able to write it, and nobody on the host.
    let shared_folder = agent.config.soft_share_dir.join(id.to_string());
    fs::DirBuilder::new().recursive(true).mode(0o700).create(host.path(&shared_folder))?;
    let shared = shared_folder.join(die);
    fs::File::options()
        .create(true)
        .append(true)
        .open(host.path(&shared))?
        .set_permissions(fs::Permissions::from_mode(0o666))?;

    let mount = |from: &Path, to: &str, read_only| Mount {
        container_path: to.to_owned(),
        host_path: host.runtime_path(from),
        read_only,
    };
    let mut mounts =
        vec![mount(&folder, IN_CONTAINER, true), mount(&shared, &format!("/dev/shm/{die}"), false)];
    if agent.config.mode == Mode::Soft {
        mounts.extend(
            PRELOAD
                .iter()
                .filter(|(from, _)| host.has(from))
                .map(|(from, to)| mount(from.as_ref(), to, true)),
        );
    }
    Ok(mounts)
}

/// Removes the folders of pods that have ended. Returns whether nothing is left to do until a pod changes.
pub(super) async fn sweep(agent: &Agent) -> bool {
    let (host, mut done) = (&agent.host, true);
    for folder in folders(host) {
        let Some((pod, uid)) = owner(host, &folder) else { continue };
        if super::has_ended(agent, &pod, &uid).await {
            if let Err(cause) = fs::remove_dir_all(host.path(&folder)) {
                tracing::warn!("cannot remove {}: {cause}", folder.display());
            }
            // The job's folder goes with its last slice.
            let _ = folder.parent().map(|job| fs::remove_dir(host.path(job)));
        } else {
            done &= agent.live_pod(&pod, &uid).is_some();
        }
    }
    done
}

fn folders(host: &Host) -> Vec<PathBuf> {
    host.entries(ROOT).into_iter().flat_map(|job| host.entries(job)).collect()
}

fn owner(host: &Host, folder: &Path) -> Option<(Key, String)> {
    let text = host.read(folder.join(OWNER)).ok()?;
    let mut lines = text.lines();
    Some((Key::new(lines.next()?, lines.next()?), lines.next()?.to_owned()))
}
