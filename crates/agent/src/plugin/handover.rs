//! How devices get into a container: by the Ascend runtime's variables, as device nodes, or through CDI.

use std::{collections::BTreeMap, path::PathBuf};

use serde_json::{Value, json};
use sirdar_api::{
    core::EnvVar,
    kubelet::device_plugin::{CdiDevice, ContainerAllocateResponse, DeviceSpec, Mount},
};
use sirdar_driver::Inventory;
use sirdar_npu::{Family, PhysicalId};

use crate::{Handover, Mode, agent::Agent, hardware::Hardware, host::Host, view::View};

const MANAGER: &str = "/dev/davinci_manager";
const SOC: &str = "Atlas 200I SoC A1";
const NODES_OF_310B: &str =
    "svm0 ts_aisle upgrade sys vdec vpc pngd venc log_drv acodec ai ao vo hdmi";
const NODES_OF_SOC: &str = "vpc vdec sys spi_smbus user_config ts_aisle svm0 log_drv memory_bandwidth upgrade event_sched xsmem_dev";
/// The operator's list of what to mount, a path on each line.
const MOUNT_LIST: &str = "/etc/ascend-docker-runtime.d/base.list";
const DEFAULT_MOUNTS: &str = "/usr/local/Ascend/driver/lib64\n/usr/local/Ascend/driver/include\n/usr/local/dcmi\n\
                              /usr/local/bin/npu-smi\n/var/queue_schedule";
const TOPOLOGIES: &str = "/usr/local/Ascend/driver/topo";
const ROOT_INFO: &str = "/etc/hccl_rootinfo.json";
/// What a framework would otherwise be told by a job's operator, for a pod that runs alone on a slice.
const DEVICE_COUNTS: [&str; 6] = [
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "MS_WORKER_NUM",
    "MS_LOCAL_WORKER",
    "CM_WORKER_SIZE",
    "CM_LOCAL_WORKER",
];

const CDI_FOLDER: &str = "/var/run/cdi";
const CDI_KIND: &str = "ascend.com/npu";
/// The oldest version that has host paths, and names that begin with a digit.
const CDI_VERSION: &str = "0.5.0";
/// Kubelets before 1.29 pass on CDI devices only as annotations. Each device has its own, since of two resources that
/// give a container the same key the kubelet drops one.
const CDI_ANNOTATION: &str = "cdi.k8s.io/sirdar_";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Device {
    Chip(PhysicalId),
    Slice(u32),
}

/// A device node: its path on the host, and in the container.
type Node = (PathBuf, String);

impl Device {
    fn number(self) -> u32 {
        match self {
            Self::Chip(id) => id.0.into(),
            Self::Slice(id) => id,
        }
    }

    fn node(self) -> Node {
        let (prefix, number) =
            (if matches!(self, Self::Slice(_)) { "v" } else { "" }, self.number());
        (format!("/dev/{prefix}davinci{number}").into(), format!("/dev/davinci{number}"))
    }

    fn cdi_name(self) -> String {
        match self {
            Self::Chip(id) => id.to_string(),
            Self::Slice(id) => format!("v{id}"),
        }
    }
}

pub(super) fn respond(
    agent: &Agent,
    devices: &[Device],
    mounts: Vec<Mount>,
) -> Result<ContainerAllocateResponse, String> {
    let (view, host) = (agent.view(), &agent.host);
    let hardware = view.hardware();
    let mut response = ContainerAllocateResponse { mounts, ..ContainerAllocateResponse::default() };
    match method(agent, hardware) {
        Handover::Runtime => {
            response.envs = runtime_variables(agent.config.mode, hardware, devices)
        }
        Handover::Cdi => {
            write_cdi_spec(agent, &view).map_err(|cause| cause.to_string())?;
            for device in devices.iter().map(|device| device.cdi_name()) {
                let name = format!("{CDI_KIND}={device}");
                response.annotations.insert(format!("{CDI_ANNOTATION}{device}"), name.clone());
                response.cdi_devices.push(CdiDevice { name });
            }
        }
        Handover::Devices | Handover::Auto => {
            let spec = |(from, container_path)| DeviceSpec {
                container_path,
                host_path: host.runtime_path(from),
                permissions: "rw".to_owned(),
            };
            response.devices = devices
                .iter()
                .map(|device| device.node())
                .chain(shared_nodes(host, hardware))
                .map(spec)
                .collect();
            let mount = |path: String| Mount {
                host_path: host.runtime_path(&path),
                container_path: path,
                read_only: true,
            };
            response.mounts.extend(driver_files(host).into_iter().map(mount));
        }
    }
    response.envs.extend(
        topology_file(&hardware.inventory).map(|path| ("HCCL_TOPO_FILE_PATH".to_owned(), path)),
    );
    Ok(response)
}

/// Describes every chip and slice to the container runtime, if it is to be told that way.
pub(super) fn write_cdi_spec(agent: &Agent, view: &View) -> std::io::Result<()> {
    let (host, hardware) = (&agent.host, view.hardware());
    if method(agent, hardware) != Handover::Cdi {
        return Ok(());
    }
    let node = |(from, path): Node| json!({"path": path, "hostPath": host.runtime_path(from), "permissions": "rw"});
    let devices = hardware
        .ids()
        .map(Device::Chip)
        .chain(view.cuts.iter().map(|cut| Device::Slice(cut.slice.id)));
    let devices = devices.map(
        |it| json!({"name": it.cdi_name(), "containerEdits": {"deviceNodes": [node(it.node())]}}),
    );
    let mount = |path: String| json!({"hostPath": host.runtime_path(&path), "containerPath": path, "options": ["rbind", "rprivate", "ro"]});
    let spec = json!({
        "cdiVersion": CDI_VERSION,
        "kind": CDI_KIND,
        "devices": Value::from_iter(devices),
        "containerEdits": {
            "deviceNodes": Value::from_iter(shared_nodes(host, hardware).into_iter().map(node)),
            "mounts": Value::from_iter(driver_files(host).into_iter().map(mount)),
        },
    });
    host.write(format!("{CDI_FOLDER}/sirdar-npu.json"), &format!("{spec:#}\n"))
}

/// What is really done, which is never `Auto`.
fn method(agent: &Agent, hardware: &Hardware) -> Handover {
    let runtime = agent
        .watched
        .node
        .get()
        .map(|node| node.status.node_info.container_runtime_version.clone());
    let support = cdi_support(&runtime.unwrap_or_default());
    match agent.config.handover {
        Handover::Runtime if agent.config.mode != Mode::MixedCards && !is_soc(hardware) => {
            Handover::Runtime
        }
        Handover::Cdi if support >= CdiSupport::IfEnabled => Handover::Cdi,
        Handover::Auto if support == CdiSupport::ByDefault && agent.host.has(CDI_FOLDER) => {
            Handover::Cdi
        }
        _ => Handover::Devices,
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum CdiSupport {
    /// Such a runtime ignores CDI without a word, and the container starts with no chip.
    None,
    IfEnabled,
    ByDefault,
}

/// `runtime` is such as `containerd://1.7.24`.
fn cdi_support(runtime: &str) -> CdiSupport {
    let (name, version) = runtime.split_once("://").unwrap_or_default();
    let mut numbers =
        version.trim_start_matches('v').split('.').map(|part| part.parse().unwrap_or(0_u32));
    match (name, numbers.next().unwrap_or_default(), numbers.next().unwrap_or_default()) {
        ("containerd", 2.., _) | ("cri-o", 2.., _) | ("cri-o", 1, 26..) => CdiSupport::ByDefault,
        ("containerd", 1, 7..) => CdiSupport::IfEnabled,
        _ => CdiSupport::None,
    }
}

fn runtime_variables(
    mode: Mode,
    hardware: &Hardware,
    devices: &[Device],
) -> BTreeMap<String, String> {
    let number = |device: &Device| match *device {
        Device::Chip(id) if hardware.family() == Family::Ascend950 => {
            hardware.chip(id).map(|it| it.address.logical.0.into())
        }
        other => Some(other.number()),
    };
    let joined = |numbers: &mut dyn Iterator<Item = u32>| {
        numbers.map(|it| it.to_string()).collect::<Vec<_>>().join(",")
    };
    let is_virtual = devices.iter().any(|device| matches!(device, Device::Slice(_)));
    let mut variables = vec![
        (EnvVar::VISIBLE_DEVICES, joined(&mut devices.iter().filter_map(number))),
        ("ASCEND_RUNTIME_OPTIONS", if is_virtual { "VIRTUAL" } else { "" }.to_owned()),
    ];
    if hardware.family() == Family::Ascend310B {
        variables.push(("ASCEND_ALLOW_LINK", "True".to_owned()));
    }
    if mode == Mode::Dynamic {
        variables.extend(DEVICE_COUNTS.map(|name| (name, devices.len().to_string())));
        variables.push(("LOCAL_RANK", joined(&mut (0..).take(devices.len()))));
    }
    variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn is_soc(hardware: &Hardware) -> bool {
    hardware.chips().iter().any(|chip| chip.product.as_deref() == Some(SOC))
}

/// The nodes through which a container reaches the driver, whatever its chips.
fn shared_nodes(host: &Host, hardware: &Hardware) -> Vec<Node> {
    let is_310b = hardware.family() == Family::Ascend310B;
    let for_containers = format!("{MANAGER}_docker");
    let manager =
        if is_310b && host.has(&for_containers) { for_containers.into() } else { MANAGER.into() };
    let special = if is_soc(hardware) {
        NODES_OF_SOC
    } else if is_310b {
        NODES_OF_310B
    } else {
        ""
    };
    let names =
        ["hisi_hdc", "devmm_svm", "dvpp_cmdlist"].into_iter().chain(special.split_whitespace());
    let optional = names.map(|name| PathBuf::from("/dev").join(name)).filter(|path| host.has(path));
    let optional = optional
        .chain(["/dev/uburma", "/dev/ummu"].into_iter().flat_map(|folder| host.entries(folder)));
    [(manager, MANAGER.to_owned())]
        .into_iter()
        .chain(optional.map(|path| (path.clone(), path.display().to_string())))
        .collect()
}

/// The driver's libraries and tools, as far as the host has them.
fn driver_files(host: &Host) -> Vec<String> {
    let list = host.read(MOUNT_LIST).unwrap_or_else(|_| DEFAULT_MOUNTS.to_owned());
    let mut paths: Vec<_> = list
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim)
        .chain([ROOT_INFO, TOPOLOGIES])
        .collect();
    paths.sort_unstable();
    paths.dedup();
    paths
        .into_iter()
        .filter(|path| path.starts_with('/') && host.has(path))
        .map(str::to_owned)
        .collect()
}

/// On 950, the description of its fabric that the collective library needs.
fn topology_file(inventory: &Inventory) -> Option<String> {
    let name = match inventory.card_type() {
        _ if inventory.family != Family::Ascend950 => return None,
        Some(card) if card.ends_with("-4p") => "350_3",
        Some(_) => "350_1",
        None => ["850_1", "950_1", "950_2", "850_2", "850_3"]
            .get(usize::try_from(inventory.super_pod?.kind).ok()?)?,
    };
    Some(format!("{TOPOLOGIES}/950/atlas_{name}.json"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    #[test]
    fn cdi_is_never_left_to_a_runtime_that_ignores_it() {
        for (runtime, want) in [
            ("containerd://1.6.20~ds1", CdiSupport::None),
            ("containerd://1.7.24", CdiSupport::IfEnabled),
            ("containerd://v2.0.4-k3s2", CdiSupport::ByDefault),
            ("cri-o://1.30.1", CdiSupport::ByDefault),
            ("docker://27.1.1", CdiSupport::None),
            ("", CdiSupport::None),
        ] {
            assert_eq!(cdi_support(runtime), want, "{runtime}");
        }
    }

    #[test]
    fn the_operators_list_of_mounts_counts_however_it_was_saved() {
        let folder = tempfile::tempdir().unwrap();
        let host = Host::new(&Config::simulated("n", folder.path().to_owned()));
        ["/usr/local/bin/npu-smi", "/opt/a", "/opt/b"]
            .iter()
            .for_each(|path| host.write(path, "").unwrap());
        assert_eq!(driver_files(&host), ["/usr/local/bin/npu-smi"]);
        host.write(MOUNT_LIST, "\u{feff}/opt/a\r\n\r\n# a remark\r\n/opt/absent\r\n/opt/b")
            .unwrap();
        assert_eq!(driver_files(&host), ["/opt/a", "/opt/b"]);
    }
}
