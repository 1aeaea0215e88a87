//! The objects that make up a role, as they should be.

use serde_json::{Value, json};
use sirdar_api::{
    core::{Kind, Strings},
    group::{GROUP_NAME, POD_GROUP, PodGroupSpec, TASK_SPEC, steering::INFER_SERVICE_ID},
    recovery::FAULT_SCHEDULING,
    serving::{
        Applied, INSTANCE_SET, Retired, RoleService, ScalingPolicy, WorkloadKind,
        names::{self, OWN_PREFIX, env, label},
    },
};

use crate::{
    model::{Instance, Role, Service},
    snapshot::{Child, HEADLESS},
    spec::{self, Blueprint, PARALLEL_PODS},
    write::{Keys, Stamp, Write, is_own, overwrite},
};

/// A Service, PodGroup or autoscaler: a child that is updated in place.
pub struct Wanted<'a> {
    pub kind: Kind,
    pub name: String,
    stamp: Stamp<'a>,
    applied: Applied,
}

impl<'a> Wanted<'a> {
    pub fn new(kind: Kind, name: String, stamp: Stamp<'a>, spec: Value) -> Self {
        Self { kind, name, stamp, applied: Applied { spec, keys: Retired::default() } }
    }

    /// For a child whose labels and annotations are not only its role's, so that the role's ledger cannot retire them.
    pub fn remembering_keys(mut self) -> Self {
        self.applied.keys.labels = self.stamp.labels.keys().cloned().collect();
        self.applied.keys.annotations = self.stamp.annotations.keys().cloned().collect();
        self
    }

    /// The writes that bring it about, given the object that has its name.
    pub fn writes(
        self,
        service: &Service,
        retired: Option<&Retired>,
        existing: Option<&Child>,
    ) -> Vec<Write> {
        let Self { kind, name, mut stamp, applied } = self;
        let text = applied.write();
        let is_applied = existing
            .is_some_and(|it| it.metadata.annotations.get(Applied::ANNOTATION) == Some(&text));
        stamp.annotations.insert(Applied::ANNOTATION.to_owned(), text);
        let create = |spec| Write::create(kind, &name, stamp.to_value(), spec);
        // If another's object has the name, the API server's refusal says so.
        let Some(child) = existing.filter(|child| is_own(&child.metadata, stamp.owner.1)) else {
            return vec![create(applied.spec)];
        };
        let meta = &child.metadata;
        if service.snapshot.is_leaving(meta) {
            return Vec::new();
        }
        if (child.spec.cluster_ip == HEADLESS) != (applied.spec["clusterIP"] == HEADLESS)
            && !is_applied
        {
            return vec![Write::delete(kind, meta), create(applied.spec)];
        }
        let mut before = if is_applied { Applied::default() } else { Applied::read(meta) };
        if kind == Kind::SERVICE && before.spec.is_null() {
            before.spec = json!({"selector": {label::SNAPSHOT_ACTIVE: "true"}});
        }
        let lists = || retired.into_iter().chain([&before.keys]);
        let labels: Vec<_> = lists().flat_map(|keys| &keys.labels).collect();
        let annotations: Vec<_> = lists().flat_map(|keys| &keys.annotations).collect();
        let spec = (!is_applied).then(|| overwrite(&before.spec, applied.spec));
        stamp.update(kind, meta, [&labels, &annotations], spec)
    }
}

/// What a role hands down: its InstanceSet's labels and annotations, and then its own.
pub fn inherited<'a>(role: &Role<'a>) -> Stamp<'a> {
    let (set, own) = (&role.set.metadata, &role.set.spec.metadata);
    let merged = |first: &Strings, second: &Strings| -> Keys {
        (first.iter().chain(second.iter()).filter(|(key, _)| !key.starts_with(OWN_PREFIX)))
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect()
    };
    let mut labels = merged(&set.labels, &own.labels);
    for key in [label::SERVICE, label::ROLE, label::STRATEGY] {
        labels.extend(set.labels.get(key).map(|value| (key.to_owned(), value.to_owned())));
    }
    Stamp {
        owner: (INSTANCE_SET, set),
        labels,
        annotations: merged(&set.annotations, &own.annotations),
    }
}

fn identity(service: &Service, role: &str, index: impl ToString) -> Keys {
    let index = index.to_string();
    [
        (label::SERVICE, service.name()),
        (label::ROLE, role),
        (label::INDEX, &index),
        (label::OPERATOR, "true"),
    ]
    .into_iter()
    .map(|(key, value)| (key.to_owned(), value.to_owned()))
    .collect()
}

/// The autoscaler and the Services that belong to the role as a whole.
pub fn role_wide<'a>(service: &Service, role: &Role<'a>) -> Vec<Wanted<'a>> {
    let spec = &role.set.spec;
    let policy = spec.scaling_policy.iter().filter(|policy| policy.kind == ScalingPolicy::HPA);
    (spec.services.iter().map(|listed| role_service(service, role, listed)))
        .chain(policy.map(|policy| autoscaler(service, role, policy)))
        .collect()
}

fn role_service<'a>(service: &Service, role: &Role<'a>, listed: &RoleService) -> Wanted<'a> {
    let mut stamp = inherited(role);
    stamp.labels.extend(
        listed.metadata.labels.to_map().into_iter().chain(identity(service, role.name, "")),
    );
    stamp.annotations.extend(listed.metadata.annotations.to_map());
    let mut spec = listed.spec.to_value();
    // Each copy in a set takes the next node port.
    let copy = service.membership().map_or(0, |(_, copy)| u64::from(copy));
    if spec["type"] == "NodePort" {
        for port in items(&mut spec, "/ports") {
            if let Some(first) = port["nodePort"].as_u64().filter(|first| *first > 0) {
                port["nodePort"] = json!(first.saturating_add(copy));
            }
        }
    }
    let name = names::role_service(&listed.name, service.name(), role.name);
    Wanted::new(Kind::SERVICE, name, stamp, spec).remembering_keys()
}

fn autoscaler<'a>(service: &Service, role: &Role<'a>, policy: &ScalingPolicy) -> Wanted<'a> {
    let target = &role.set.metadata.name;
    let mut spec = policy.spec.to_value();
    let reference = json!({"apiVersion": INSTANCE_SET.api_version(), "kind": INSTANCE_SET.kind, "name": target});
    put(&mut spec, &["scaleTargetRef"], reference);
    let set = service.membership().map(|(set, _)| (label::SET, set));
    for metric in items(&mut spec, "/metrics").filter(|metric| metric["type"] == "External") {
        for (key, value) in [(label::SERVICE, service.name()), (label::METRIC_ROLE, role.name)]
            .into_iter()
            .chain(set)
        {
            put_if_absent(metric, &["external", "metric", "selector", "matchLabels", key], value);
        }
    }
    let stamp = inherited(role).label(label::SCALING_OWNER, target).label(label::OPERATOR, "");
    Wanted::new(Kind::AUTOSCALER, names::autoscaler(service.name(), role.name), stamp, spec)
}

/// The PodGroup and the Service that an instance needs before its workload.
pub fn companions<'a>(service: &Service, role: &Role<'a>, index: u32) -> Vec<Wanted<'a>> {
    let (blueprint, instance) = (service.blueprint(role, index), role.instances.get(&index));
    let identity = identity(service, role.name, index);
    let mut companions = Vec::new();
    if blueprint.version.gang
        && !instance.map_or(role.is_gang_slot(index), Instance::is_in_service_gang)
    {
        let pods = instance.map_or(blueprint.pods(), |instance| instance.workload.spec.replicas);
        let spec = PodGroupSpec {
            min_member: pods,
            min_resources: blueprint.requests(pods),
            ..Default::default()
        };
        let mut stamp = inherited(role);
        stamp.labels.remove(INFER_SERVICE_ID);
        stamp.labels.extend(identity.clone());
        companions.push(Wanted::new(
            POD_GROUP,
            names::pod_group(service.name(), role.name, index),
            stamp,
            json!(spec),
        ));
    }
    let kind = instance.map_or(blueprint.version.kind, |instance| instance.kind);
    if spec::has_instance_services(&role.set.spec, kind) {
        let (name, port) = names::PORT;
        let mut spec = json!({"selector": identity, "ports": [{"name": name, "port": port, "targetPort": port}]});
        if kind == WorkloadKind::StatefulSet {
            spec["clusterIP"] = json!(HEADLESS);
            // Ranks must find each other before any of them can become ready.
            spec["publishNotReadyAddresses"] = json!(true);
        }
        let name = names::instance_service(service.name(), role.name, index);
        companions.push(Wanted::new(
            Kind::SERVICE,
            name,
            Stamp { labels: identity, ..inherited(role) },
            spec,
        ));
    }
    companions
}

/// The metadata that a workload keeps in step with its role.
pub fn workload_stamp<'a>(service: &Service, role: &Role<'a>, index: u32) -> Stamp<'a> {
    let mut stamp = inherited(role);
    stamp.labels.extend(identity(service, role.name, index));
    match service.blueprint(role, index).shape.template.metadata.labels.get(FAULT_SCHEDULING) {
        Some(mode) => stamp.label(FAULT_SCHEDULING, mode),
        None => stamp,
    }
}

pub fn create_workload(service: &Service, role: &Role, index: u32) -> Write {
    let (blueprint, in_service_gang) = (service.blueprint(role, index), role.is_gang_slot(index));
    let mut stamp =
        workload_stamp(service, role, index).label(label::REVISION, &blueprint.revision);
    if in_service_gang {
        stamp = stamp.label(label::SERVICE_GANG, "true");
    }
    let affinity = stamp.labels.get(INFER_SERVICE_ID).map(String::as_str);
    let spec = workload_spec(service, role.name, index, blueprint, in_service_gang, affinity);
    let name = names::workload(service.name(), role.name, index);
    Write::create(blueprint.version.kind.kind(), &name, stamp.to_value(), spec)
}

pub fn workload_spec(
    service: &Service,
    role: &str,
    index: u32,
    blueprint: &Blueprint,
    in_service_gang: bool,
    affinity: Option<&str>,
) -> Value {
    let mut spec = blueprint.version.spec.to_value();
    for (key, value) in identity(service, role, index) {
        put(&mut spec, &["template", "metadata", "labels", &key], value);
    }
    if let Some(id) = affinity {
        put_if_absent(&mut spec, &["template", "metadata", "labels", INFER_SERVICE_ID], id);
    }
    let mut annotate =
        |key, value: &str| put(&mut spec, &["template", "metadata", "annotations", key], value);
    if in_service_gang {
        annotate(GROUP_NAME, &names::service_gang(service.name()));
        annotate(TASK_SPEC, role);
    } else if blueprint.version.gang {
        annotate(GROUP_NAME, &names::pod_group(service.name(), role, index));
    }
    if blueprint.version.kind == WorkloadKind::StatefulSet {
        put(&mut spec, &["serviceName"], names::instance_service(service.name(), role, index));
        if in_service_gang || blueprint.version.gang {
            put_if_absent(&mut spec, &["podManagementPolicy"], PARALLEL_PODS);
        }
    }

    let (set, copy) = service.membership().unwrap_or((service.name(), 0));
    let variables = [
        (env::INSTANCE_INDEX, index.to_string()),
        (env::INSTANCE_ROLE, role.to_owned()),
        (env::SERVICE_INDEX, copy.to_string()),
        (env::SERVICE_NAME, set.to_owned()),
    ];
    for container in items(&mut spec, "/template/spec/containers") {
        put_if_absent(container, &["env"], json!([]));
        if let Some(Value::Array(env)) = container.get_mut("env") {
            env.extend(variables.iter().map(|(name, value)| json!({"name": name, "value": value})));
        }
    }
    spec
}

// The rest go through users' JSON. Where it has the wrong shape they do nothing, and the API server refuses it.

fn items<'v>(value: &'v mut Value, pointer: &str) -> impl Iterator<Item = &'v mut Value> + use<'v> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

fn member<'v>(value: &'v mut Value, path: &[&str]) -> Option<&'v mut Value> {
    path.iter().try_fold(value, |parent, name| {
        (parent.is_object() || parent.is_null()).then(|| &mut parent[*name])
    })
}

fn put(value: &mut Value, path: &[&str], new: impl Into<Value>) {
    if let Some(member) = member(value, path) {
        *member = new.into();
    }
}

fn put_if_absent(value: &mut Value, path: &[&str], new: impl Into<Value>) {
    if let Some(member) = member(value, path).filter(|member| member.is_null()) {
        *member = new.into();
    }
}
