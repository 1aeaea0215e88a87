//! The names, labels and units of `npu-exporter`, and Sirdar's own.

use std::{collections::BTreeMap, fmt};

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use sirdar_api::{
    chip_state::{Code, Sight},
    core::Key,
};
use sirdar_driver::{Chip, Links, Memory, Readings};
use sirdar_npu::{FaultLevel, PhysicalId};

use super::{ByChip, Sample};
use crate::{agent::Agent, offer::Unit, view::View};

/// `npu-exporter` has a family for each of a chip's first ten codes.
const CODE_FAMILIES: usize = 10;

pub(super) type Labels = Vec<(&'static str, String)>;

/// Gauges by name, each with its help and its series.
#[derive(Debug, Default)]
pub(super) struct Families(BTreeMap<String, (&'static str, BTreeMap<Labels, f64>)>);

/// A container that has been given a chip or a slice.
#[derive(Clone, Default)]
struct User {
    pod: Key,
    container: String,
    /// The runtime's id for it.
    id: String,
    chip: Option<PhysicalId>,
    slice: Option<u32>,
}

pub(super) fn collect(agent: &Agent, samples: &ByChip<Sample>, links: &ByChip<Links>) -> Families {
    let (view, mut all) = (agent.view(), Families::default());
    let (users, nobody) = (users(agent, &view), User::default());
    let mut by_status = [0_u32; 3];
    for chip in view.hardware().chips() {
        let id = chip.address.physical;
        let sample = samples.get(&id);
        let users: Vec<_> = users.iter().filter(|user| user.chip == Some(id)).collect();
        // A chip's own series carry a pod's name only if that pod has all of it, so that each chip is counted once.
        let own = labels(
            chip,
            if let [only @ User { slice: None, .. }] = users[..] { only } else { &nobody },
        );
        let is_lost = view.chip(id).is_some_and(|it| it.faults.contains_key(&Code::LOST));
        let health = sample.and_then(|sample| sample.health.as_ref());
        let status =
            health.map(|it| it.alarm.is_none()).or(is_lost.then_some(false)).map_or(-1, i32::from);
        by_status[(status + 1).unsigned_abs() as usize] += 1;
        all.chip("health_status", "1 healthy, 0 any alarm, -1 unknown", &own, Some(status));
        all.chip(
            "network_status",
            "1 if the network port works",
            &own,
            health.and_then(|it| it.network_ok),
        );
        for (index, code) in
            health.into_iter().flat_map(|it| &it.codes).take(CODE_FAMILIES).enumerate()
        {
            let name =
                if index == 0 { "error_code".to_owned() } else { format!("error_code_{index}") };
            all.chip(&name, "An active fault code", &own, Some(*code));
        }
        all.identity(chip, &own);
        all.state(&view, id);
        if let Some(links) = links.get(&id) {
            all.links(&view.hardware().inventory, links, &own);
        }
        let Some(sample) = sample else { continue };
        all.readings(&sample.readings, &own);
        all.processes(agent, chip, sample, &users, &own);
        users.iter().for_each(|user| all.container(chip, &sample.readings, user));
    }

    let [unknown, unhealthy, healthy] = by_status;
    let cards: std::collections::BTreeSet<_> =
        view.hardware().chips().iter().map(|chip| chip.address.card).collect();
    for (name, help, count) in [
        ("npu", "Chips", unknown + unhealthy + healthy),
        ("card", "Cards", cards.len() as u32),
        ("healthy_npu", "Chips with no alarm", healthy),
        ("unhealthy_npu", "Chips with an alarm", unhealthy),
        ("unknown_npu", "Chips whose health cannot be read", unknown),
    ] {
        all.set(format!("machine_{name}_nums"), help, &Labels::new(), Some(count));
    }
    let version =
        vec![("exporterVersion", concat!("sirdar-", env!("CARGO_PKG_VERSION")).to_owned())];
    all.set("npu_exporter_version_info", "Always 1", &version, Some(1));
    let driver = view.hardware().inventory.driver_version.clone().unwrap_or_default();
    all.set("node_base_info", "Always 1", &with(&version, [("driverVersion", driver)]), Some(1));
    all
}

impl Families {
    fn set(
        &mut self,
        name: impl Into<String>,
        help: &'static str,
        labels: &Labels,
        value: Option<impl Into<f64>>,
    ) {
        if let Some(value) = value {
            self.0
                .entry(name.into())
                .or_insert((help, BTreeMap::new()))
                .1
                .insert(labels.clone(), value.into());
        }
    }

    pub(super) fn chip(
        &mut self,
        name: &str,
        help: &'static str,
        labels: &Labels,
        value: Option<impl Into<f64>>,
    ) {
        self.set(format!("npu_chip_info_{name}"), help, labels, value);
    }

    fn identity(&mut self, chip: &Chip, own: &Labels) {
        self.chip("name", "Always 1", &renamed(own, "model_name", "name"), Some(1));
        for (name, text) in [("serial_number", &chip.serial), ("product_type", &chip.product)] {
            self.chip(
                name,
                "Always 1",
                &with(own, [(name, text.clone().unwrap_or_default())]),
                text.as_ref().map(|_| 1),
            );
        }
    }

    fn readings(&mut self, it: &Readings, own: &Labels) {
        let (total, used) =
            (|memory: Memory| memory.total_mib as f64, |memory: Memory| memory.used_mib as f64);
        let (hbm, ecc) = (it.hbm, it.hbm_ecc);
        let count = |value: Option<u32>| value.map(f64::from);
        for (name, help, value) in [
            ("utilization", "Use of the AI cores, in percent", count(it.core_percent)),
            ("overall_utilization", "Use of the whole chip, in percent", count(it.overall_percent)),
            ("vector_utilization", "Use of the vector units, in percent", count(it.vector_percent)),
            ("cube_utilization", "Use of the cube units, in percent", count(it.cube_percent)),
            ("temperature", "Degrees Celsius", it.celsius.map(f64::from)),
            ("power", "Watts", it.watts),
            ("voltage", "Volts", it.volts),
            ("aicore_current_freq", "Clock of the AI cores, in MHz", count(it.core_mhz)),
            ("total_memory", "DDR, in MiB", it.ddr.map(total)),
            ("used_memory", "DDR in use, in MiB", it.ddr.map(used)),
            ("hbm_total_memory", "HBM, in MiB", hbm.map(|it| total(it.memory))),
            ("hbm_used_memory", "HBM in use, in MiB", hbm.map(|it| used(it.memory))),
            ("hbm_utilization", "HBM in use, in percent", count(hbm.and_then(|it| it.percent))),
            ("hbm_temperature", "Degrees Celsius", hbm.map(|it| it.celsius.into())),
            (
                "hbm_bandwidth_utilization",
                "Use of HBM bandwidth, in percent",
                count(hbm.map(|it| it.bandwidth_percent)),
            ),
            ("hbm_ecc_enable_flag", "1 if HBM has ECC on", ecc.map(|it| it.enabled.into())),
            ("hbm_ecc_single_bit_error_cnt", "Corrected errors", count(ecc.map(|it| it.single))),
            ("hbm_ecc_double_bit_error_cnt", "Uncorrected errors", count(ecc.map(|it| it.double))),
            (
                "hbm_ecc_total_single_bit_error_cnt",
                "Corrected errors, ever",
                count(ecc.map(|it| it.lifetime_single)),
            ),
            (
                "hbm_ecc_total_double_bit_error_cnt",
                "Uncorrected errors, ever",
                count(ecc.map(|it| it.lifetime_double)),
            ),
            (
                "hbm_ecc_single_bit_isolated_pages_cnt",
                "Retired pages",
                count(ecc.map(|it| it.pages_retired_for_single)),
            ),
            (
                "hbm_ecc_double_bit_isolated_pages_cnt",
                "Retired pages",
                count(ecc.map(|it| it.pages_retired_for_double)),
            ),
        ] {
            self.chip(name, help, own, value);
        }
    }

    fn processes(
        &mut self,
        agent: &Agent,
        chip: &Chip,
        sample: &Sample,
        users: &[&User],
        own: &Labels,
    ) {
        self.chip(
            "process_info_num",
            "Processes on the chip",
            own,
            sample.processes.as_ref().map(|all| all.len() as f64),
        );
        for process in sample.processes.iter().flatten() {
            let cgroups =
                agent.host.read(format!("/proc/{}/cgroup", process.pid)).unwrap_or_default();
            let user = users
                .iter()
                .copied()
                .find(|user| !user.id.is_empty() && cgroups.contains(&user.id));
            let user = user
                .map(|user| User { container: user.full_name(), ..user.clone() })
                .unwrap_or_default();
            let labels = with(
                &labels(chip, &user),
                [("process_id", process.pid.to_string()), ("container_id", user.id)],
            );
            let mib = process.memory_bytes as f64 / f64::from(1 << 20);
            self.chip("process_info", "A process's memory on the chip, in MiB", &labels, Some(mib));
        }
    }

    fn container(&mut self, chip: &Chip, readings: &Readings, user: &User) {
        let own = labels(chip, user);
        let info = with(
            &renamed(&own, "id", "npuID"),
            [("containerID", user.id.clone()), ("containerName", user.full_name())],
        );
        self.set("npu_container_info", "Always 1", &info, Some(1));
        let (prefix, busy, labels, percent, memory) = match user.slice {
            None => (
                "container_npu",
                "utilization",
                own,
                readings.core_percent,
                readings.hbm.map(|it| it.memory).or(readings.ddr),
            ),
            Some(id) => {
                let Some(slice) = readings.slices.iter().find(|slice| slice.id == id) else {
                    return;
                };
                let common: Labels = own
                    .into_iter()
                    .filter(|(key, _)| !["vdie_id", "pcie_bus_info"].contains(key))
                    .collect();
                let extra = [
                    ("v_dev_id", id.to_string()),
                    ("aicore_count", format!("{}.00", slice.cores)),
                    ("is_virtual", true.to_string()),
                ];
                (
                    "vnpu_pod",
                    "aicore_utilization",
                    with(&common, extra),
                    Some(slice.core_percent),
                    Some(slice.memory),
                )
            }
        };
        self.set(format!("{prefix}_{busy}"), "Use of the AI cores, in percent", &labels, percent);
        self.set(
            format!("{prefix}_total_memory"),
            "Memory",
            &labels,
            memory.map(|it| it.total_mib as f64),
        );
        self.set(
            format!("{prefix}_used_memory"),
            "Memory in use",
            &labels,
            memory.map(|it| it.used_mib as f64),
        );
    }

    /// What the agent has concluded, as against what the driver says.
    fn state(&mut self, view: &View, id: PhysicalId) {
        let Some(chip) = view.chip(id) else { return };
        let own = vec![("id", id.to_string())];
        let level = with(&own, [("level", chip.level.unwrap_or(FaultLevel::Normal).to_string())]);
        let stage = view
            .status
            .record
            .reset_state(id)
            .map(|state| with(&own, [("state", state.to_owned())]));
        self.set(
            "sirdar_chip_available",
            "1 if the chip takes new pods",
            &own,
            Some(view.obstacle(id).is_none()),
        );
        self.set(
            "sirdar_chip_health_known",
            "1 if the driver answers",
            &own,
            Some(chip.sight == Sight::Current),
        );
        self.set("sirdar_chip_fault_level", "Always 1", &level, Some(1));
        self.set(
            "sirdar_chip_resets",
            "Resets of the chip's group, ever",
            &own,
            Some(chip.reset_count),
        );
        self.set(
            "sirdar_chip_reset_state",
            "1 while on the reset ladder",
            stage.as_ref().unwrap_or(&own),
            stage.as_ref().map(|_| 1),
        );
    }
}

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, (help, series)) in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in series {
                if labels.is_empty() {
                    family.encode_gauge(value)?;
                } else {
                    family.encode_family(labels)?.encode_gauge(value)?;
                }
            }
        }
        Ok(())
    }
}

impl User {
    fn full_name(&self) -> String {
        format!("{}_{}_{}", self.pod.namespace, self.pod.name, self.container)
    }
}

fn users(agent: &Agent, view: &View) -> Vec<User> {
    let units: BTreeMap<_, _> = view
        .offers(agent.config.mode)
        .into_values()
        .flatten()
        .map(|it| (it.id.clone(), it))
        .collect();
    let mut users = Vec::new();
    for tenant in view.tenants.iter() {
        let pod = agent.watched.pods.get(&tenant.pod);
        // The pod's slices on a chip were cut, and so numbered, in the order of its containers.
        let mut cuts: Vec<_> =
            view.cuts.iter().filter(|cut| cut.owner.is_some() && cut.owner == tenant.uid).collect();
        for (container, ids) in &tenant.containers {
            let status = pod.as_ref().and_then(|pod| {
                pod.status.container_statuses.iter().find(|it| it.name == *container)
            });
            let id = status
                .and_then(|it| Some(it.container_id.as_ref()?.rsplit('/').next()?.to_owned()))
                .unwrap_or_default();
            let chips: BTreeMap<_, _> = ids
                .iter()
                .filter_map(|id| units.get(id))
                .map(|Unit { chip, slice, .. }| (*chip, *slice))
                .collect();
            for (chip, slice) in chips {
                let slice = slice.or_else(|| {
                    Some(cuts.remove(cuts.iter().position(|cut| cut.chip == chip)?).slice.id)
                });
                users.push(User {
                    pod: tenant.pod.clone(),
                    container: container.clone(),
                    id: id.clone(),
                    chip: Some(chip),
                    slice,
                });
            }
        }
    }
    users
}

fn labels(chip: &Chip, user: &User) -> Labels {
    vec![
        ("id", chip.address.physical.to_string()),
        ("model_name", chip.model.clone()),
        ("vdie_id", chip.die.clone().unwrap_or_default()),
        ("pcie_bus_info", chip.pcie.clone().unwrap_or_default()),
        ("namespace", user.pod.namespace.clone()),
        ("pod_name", user.pod.name.clone()),
        ("container_name", user.container.clone()),
    ]
}

pub(super) fn with<const N: usize>(labels: &Labels, more: [(&'static str, String); N]) -> Labels {
    labels.iter().cloned().chain(more).collect()
}

fn renamed(labels: &Labels, from: &str, to: &'static str) -> Labels {
    labels.iter().map(|(key, value)| (if *key == from { to } else { key }, value.clone())).collect()
}
