//! The nodes and pods that every contender is given.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::ensure;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use sirdar_api::{
    assignment::{self, Part},
    core::{Meta, Node, Pod},
    group::{self, POD_GROUP},
    node_info::{BaseDevice, NodeInfo, label},
    report::{self, ChipKind, Chips, DeviceReport},
    vnpu,
};
use sirdar_npu::{ChipModel, Family, PhysicalId};
use sirdar_testkit::{Kind, Rig, Scope};

/// The chips, or the AI cores, that the pods of a gang ask for.
const GANG: [usize; 8] = [1, 2, 1, 2, 1, 4, 1, 2];
const CHIPS: u16 = 8;
const KIND: ChipKind = ChipKind::Ascend910;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Shape {
    /// Whole chips, on nodes that only advertise their number
    Plain,
    /// No two pods of a gang may share a node
    AntiAffinity,
    /// Hard slices of 310P chips
    Slices,
    /// As plain, with the labels, addresses and reports of a node agent
    Reported,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub shape: Shape,
    pub nodes: usize,
    pub pods: usize,
}

impl Load {
    pub fn resource(self) -> &'static str {
        if self.shape == Shape::Slices { vnpu::NPU_CORE } else { KIND.resource() }
    }

    pub async fn create_nodes(self, rig: &Rig) -> anyhow::Result<()> {
        create_all(rig, Kind::NODE, "", (0..self.nodes).map(|number| self.node(number)).collect())
            .await?;
        let chips = Chips { free: (0..CHIPS).map(PhysicalId).collect(), ..Chips::default() };
        let report = |number| {
            let name = format!("{}{}", report::DEVICE_PREFIX, node_name(number));
            json!({
                "metadata": {"name": name, "labels": {report::LABEL: "true"}},
                "data": {DeviceReport::KEY: DeviceReport::new(KIND, &chips, 1).to_json()},
            })
        };
        let reports = (0..self.nodes).filter(|_| self.shape == Shape::Reported).map(report);
        create_all(rig, Kind::CONFIG_MAP, report::DEVICE_NAMESPACE, reports.collect()).await
    }

    /// With PodGroups if they are `ours`, and else for the default scheduler.
    pub async fn create_gangs(self, rig: &Rig, ours: bool) -> anyhow::Result<()> {
        self.create(rig, "gang", self.pods, ours, |_| {}).await
    }

    /// Pods that want more memory than any node has.
    pub async fn create_misfits(self, rig: &Rig, pods: usize, ours: bool) -> anyhow::Result<()> {
        let enlarge = |pod: &mut Value| {
            pod["spec"]["containers"][0]["resources"]["limits"]["memory"] = json!("2Ti")
        };
        self.create(rig, "misfit", pods, ours, enlarge).await
    }

    /// A pod in no group.
    pub fn lone_pod(self, number: usize, ours: bool) -> Value {
        self.pod("lone", number, ours)
    }

    /// The path and body of a Binding for each pod of [`Self::create_gangs`].
    pub fn bindings(self) -> Vec<(String, Vec<u8>)> {
        let binding = |number: usize| {
            let name = format!("gang-{number}");
            let chips = (0..GANG[number % GANG.len()] as u16).map(PhysicalId);
            let body = json!({
                "metadata": {"name": name, "annotations": {KIND.resource(): assignment::chip_list(KIND, chips)}},
                "target": {"name": node_name(number % self.nodes)},
            });
            (
                format!("/api/v1/namespaces/default/pods/{name}/binding"),
                body.to_string().into_bytes(),
            )
        };
        (0..self.pods).map(binding).collect()
    }

    /// Fails unless every pod has what it asked for, no chip is given twice, and anti-affinity holds.
    pub async fn check(self, rig: &Rig) -> anyhow::Result<()> {
        let model = ChipModel::named("310P3").expect("a built-in model");
        let (mut whole, mut sliced, mut neighbours) =
            (HashSet::new(), HashMap::<_, Vec<_>>::new(), HashSet::new());
        for pod in &rig.cluster().list::<Pod>(&Scope::all()).await? {
            let (name, node) = (&pod.metadata.name, pod.node().unwrap_or_default().to_owned());
            let mut given = 0;
            for held in assignment::holdings(pod)? {
                if let Part::Hard(template) = &held.part
                    && let Some(template) = model.template(template)
                {
                    given += i64::from(template.cores);
                    let slices = sliced.entry((node.clone(), held.chip)).or_default();
                    slices.push(template);
                    ensure!(model.holds(slices.iter().copied()), "{name} overfills its chip");
                } else {
                    given += 1;
                    ensure!(
                        whole.insert((node.clone(), held.chip)),
                        "{name} has a chip of another pod"
                    );
                }
            }
            ensure!(
                given == pod.spec.requests().amount(self.resource()),
                "{name} was given {given}"
            );
            let alone = neighbours.insert((node, pod.metadata.labels.clone()));
            ensure!(
                alone || self.shape != Shape::AntiAffinity,
                "{name} shares a node with its gang"
            );
        }
        Ok(())
    }

    async fn create(
        self,
        rig: &Rig,
        stem: &str,
        pods: usize,
        ours: bool,
        change: fn(&mut Value),
    ) -> anyhow::Result<()> {
        let group = |first: usize| {
            json!({
                "apiVersion": POD_GROUP.api_version(),
                "kind": POD_GROUP.kind,
                "metadata": {"name": gang_name(stem, first)},
                "spec": {"minMember": GANG.len().min(pods - first)},
            })
        };
        create_all(
            rig,
            POD_GROUP,
            "default",
            (0..pods).step_by(GANG.len()).filter(|_| ours).map(group).collect(),
        )
        .await?;
        let member = |number| {
            let mut pod = self.pod(stem, number, ours);
            pod["metadata"]["annotations"] = json!({group::GROUP_NAME: gang_name(stem, number)});
            change(&mut pod);
            pod
        };
        create_all(rig, Kind::POD, "default", (0..pods).map(member).collect()).await
    }

    fn pod(self, stem: &str, number: usize, ours: bool) -> Value {
        let (size, labels) = (GANG[number % GANG.len()], json!({"job": gang_name(stem, number)}));
        let (cpus, gib) =
            if self.shape == Shape::Slices { (size, 8 * size) } else { (8 * size, 64 * size) };
        let limits = json!({self.resource(): size, "cpu": cpus, "memory": format!("{gib}Gi")});
        let apart = json!([{"labelSelector": {"matchLabels": labels}, "topologyKey": Node::HOSTNAME_LABEL}]);
        let affinity =
            json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
        json!({
            "metadata": {"name": format!("{stem}-{number}"), "labels": labels},
            "spec": {
                "schedulerName": if ours { "sirdar" } else { "default-scheduler" },
                "automountServiceAccountToken": false,
                "affinity": (self.shape == Shape::AntiAffinity).then_some(affinity),
                "containers": [{"name": "main", "image": "none", "resources": {"limits": limits}}],
            },
        })
    }

    fn node(self, number: usize) -> Value {
        let name = node_name(number);
        let (mut labels, mut annotations) =
            (BTreeMap::from([(Node::HOSTNAME_LABEL, name.clone())]), BTreeMap::new());
        let mut units = CHIPS;
        if self.shape == Shape::Slices {
            labels.insert(label::SERVER_TYPE, "Ascend310P-8".to_owned());
            units *= 8;
        } else if self.shape == Shape::Reported {
            let device = |chip| {
                (
                    PhysicalId(chip),
                    BaseDevice { ip: format!("198.51.100.{chip}"), ..BaseDevice::default() },
                )
            };
            let info = NodeInfo {
                family: Some(Family::Ascend910B),
                chip_name: Some("910B3".to_owned()),
                cores: Some(20),
                devices: (0..CHIPS).map(device).collect(),
                ..NodeInfo::read(&Meta::default())
            };
            labels.extend(info.labels());
            annotations = info.annotations();
        }
        let resources =
            json!({self.resource(): units, "cpu": 192, "memory": "1536Gi", "pods": 110});
        json!({
            "metadata": {"name": name, "labels": labels, "annotations": annotations},
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": format!("10.0.{}.{}", number / 256 % 256, number % 256)}],
            },
        })
    }
}

fn node_name(number: usize) -> String {
    format!("node-{number:05}")
}

fn gang_name(stem: &str, pod: usize) -> String {
    format!("{stem}-{}", pod / GANG.len())
}

async fn create_all(
    rig: &Rig,
    kind: Kind,
    namespace: &str,
    objects: Vec<Value>,
) -> anyhow::Result<()> {
    let create = async |object| rig.cluster().create(kind, namespace, &object).await.map(drop);
    Ok(stream::iter(objects).map(Ok).try_for_each_concurrent(16, create).await?)
}
