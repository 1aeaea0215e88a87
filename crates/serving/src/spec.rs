//! Reading a spec: its defaults, and the mistakes that its schema cannot catch.

use serde::Deserialize;
use sirdar_api::{
    core::{PodTemplate, Resources, Selector, Strings},
    serving::{
        Amount, Budget, DEFAULT_PRIORITY, MAX_INSTANCES, MAX_PRIORITY, MAX_ROLES, Role,
        ServiceSpec, Strategy, Version, WorkloadKind,
        names::{self, label},
    },
};

const LONGEST_NAME: usize = 63;
/// A StatefulSet's pods get a label made of its name, a dash and ten more characters.
const LONGEST_STATEFUL_SET_NAME: usize = LONGEST_NAME - 11;
pub const PARALLEL_PODS: &str = "Parallel";

/// A version of a role, ready to build instances from.
#[derive(Default)]
pub struct Blueprint {
    pub version: Version,
    pub revision: String,
    pub shape: Shape,
}

/// What is read from a role's workload spec.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Shape {
    replicas: Option<u32>,
    selector: Selector,
    pod_management_policy: Option<String>,
    pub template: PodTemplate,
}

/// A field, from the role down, and what is wrong with it.
pub type Mistake = (String, String);

fn mistake<T>(field: &str, why: impl Into<String>) -> Result<T, Mistake> {
    Err((field.to_owned(), why.into()))
}

impl Blueprint {
    /// `labels` are those of the role, or of an InstanceSet that stands alone.
    pub fn of(role: &Role, labels: &[&Strings]) -> Result<Self, Mistake> {
        let Some(kind) = role.workload.parse() else {
            return mistake("workload", "must be an apps/v1 StatefulSet or Deployment");
        };
        let gang = labels.iter().find_map(|labels| labels.get(label::GANG)) == Some("true");
        Self::new(Version { kind, gang, spec: role.spec.clone() })
    }

    pub fn new(version: Version) -> Result<Self, Mistake> {
        let shape = version.spec.parse().map_err(|(path, why)| (format!("spec.{path}"), why))?;
        Ok(Self { revision: version.revision(), version, shape })
    }

    pub fn pods(&self) -> u32 {
        self.shape.replicas.unwrap_or(1)
    }

    /// What this many of its pods ask for, not counting init containers.
    pub fn requests(&self, pods: u32) -> Resources {
        let mut total = Resources::default();
        for container in &self.shape.template.spec.containers {
            total.add(&container.resources.effective(), pods.into());
        }
        total
    }
}

pub fn priority(role: &Role) -> i32 {
    role.priority.unwrap_or(DEFAULT_PRIORITY)
}

/// The number of instances that a role starts with.
pub fn instances(role: &Role) -> i32 {
    role.replicas.or_else(|| autoscaling(role).min_replicas).unwrap_or(1)
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Autoscaling {
    min_replicas: Option<i32>,
    max_replicas: i32,
}

/// A malformed policy is the autoscaler's problem only, and the API server will say what is wrong with it.
fn autoscaling(role: &Role) -> Autoscaling {
    role.scaling_policy.as_ref().and_then(|policy| policy.spec.parse().ok()).unwrap_or_default()
}

/// A rollout's budget, in instances. At least one of the two is positive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub unavailable: u32,
    pub surge: u32,
}

impl Limits {
    /// Chips are scarce, so the default adds nothing; but it never takes away a role's only instance.
    pub fn of(role: &Role, service: &Budget, replicas: u32) -> Self {
        let budget = role.rollout.as_ref().unwrap_or(service);
        let unavailable = budget.max_unavailable.as_ref().and_then(|it| hundredths(it, replicas));
        let surge = budget.max_surge.as_ref().and_then(|it| hundredths(it, replicas));
        let (unavailable, surge) =
            match (unavailable.map(|it| it / 100), surge.map(|it| it.div_ceil(100))) {
                (None, None) if replicas == 1 => (0, 1),
                (Some(0), None) => (0, 1),
                (None | Some(0), None | Some(0)) => (1, 0),
                (unavailable, surge) => (unavailable.unwrap_or(0), surge.unwrap_or(0)),
            };
        Self { unavailable, surge: surge.min(replicas.max(1)) }
    }
}

fn hundredths(amount: &Amount, of: u32) -> Option<u32> {
    match amount {
        Amount::Count(count) => Some(count.saturating_mul(100)),
        Amount::Percent(text) => {
            Some(text.strip_suffix('%')?.parse::<u32>().ok()?.saturating_mul(of))
        }
    }
}

fn check_budget(budget: &Budget) -> Result<(), Mistake> {
    let mut zeros = 0;
    for (field, amount) in [
        ("rollout.maxUnavailable", &budget.max_unavailable),
        ("rollout.maxSurge", &budget.max_surge),
    ] {
        match amount.as_ref().map(|amount| hundredths(amount, 1)) {
            Some(None) => return mistake(field, "must be a number or a percentage such as 25%"),
            Some(Some(0)) => zeros += 1,
            _ => {}
        }
    }
    match zeros {
        2 => mistake("rollout", "maxUnavailable and maxSurge cannot both be 0; set paused instead"),
        _ => Ok(()),
    }
}

/// What a role is checked against.
pub struct Setting<'a> {
    pub service: &'a str,
    pub budget: &'a Budget,
    pub has_pod_groups: bool,
}

/// Checks a whole service. Returns the blueprint of each role, or else the first mistake, its field below `path`.
pub fn check_service(
    spec: &ServiceSpec,
    service: &str,
    has_pod_groups: bool,
    path: &str,
) -> Result<Vec<Blueprint>, String> {
    if !is_dns_label(service) {
        return Err(format!(
            "metadata.name: {service} must have at most {LONGEST_NAME} characters and no dots, since Services are named after it"
        ));
    }
    let setting = Setting { service, budget: &spec.rollout.budget, has_pod_groups };
    check_roles(spec, &setting).map_err(|(field, why)| format!("{path}.{field}: {why}"))
}

fn check_roles(spec: &ServiceSpec, setting: &Setting) -> Result<Vec<Blueprint>, Mistake> {
    let Some(strategy) = Strategy::parse(&spec.scheduling_strategy.kind) else {
        let kind = &spec.scheduling_strategy.kind;
        return mistake(
            "schedulingStrategy.type",
            format!("{kind:?} is neither Parallel nor Priority"),
        );
    };
    if !(1..=MAX_ROLES).contains(&spec.roles.len()) {
        return mistake("roles", format!("must list from 1 to {MAX_ROLES} roles"));
    }
    check_budget(setting.budget)?;
    let check = |position: usize, role: &Role| {
        if spec.roles[..position].iter().any(|earlier| earlier.name == role.name) {
            return mistake("name", format!("there is another role called {}", role.name));
        }
        if strategy == Strategy::Priority && !(1..=MAX_PRIORITY).contains(&priority(role)) {
            return mistake("priority", format!("must be from 1 to {MAX_PRIORITY}"));
        }
        let blueprint = Blueprint::of(role, &[&role.metadata.labels])?;
        check_role(role, &role.name, &blueprint, setting).map(|()| blueprint)
    };
    (spec.roles.iter().enumerate())
        .map(|(at, role)| {
            check(at, role).map_err(|(field, why)| (format!("roles[{at}].{field}"), why))
        })
        .collect()
}

pub fn check_role(
    role: &Role,
    name: &str,
    blueprint: &Blueprint,
    setting: &Setting,
) -> Result<(), Mistake> {
    if !is_dns_label(name) {
        return mistake("name", "must be lower-case letters, digits and inner dashes");
    }
    if !(0..=MAX_INSTANCES).contains(&instances(role)) {
        return mistake("replicas", format!("must be from 0 to {MAX_INSTANCES}"));
    }
    if autoscaling(role).max_replicas > MAX_INSTANCES {
        return mistake(
            "scalingPolicy.spec.maxReplicas",
            format!("must be at most {MAX_INSTANCES}"),
        );
    }
    role.rollout.iter().try_for_each(check_budget)?;
    check_workload(name, &blueprint.shape, setting)?;
    check_gang(role, blueprint, setting)?;
    check_names(role, name, blueprint.version.kind, setting)
}

fn check_workload(name: &str, shape: &Shape, setting: &Setting) -> Result<(), Mistake> {
    if shape.replicas.is_none() {
        return mistake("spec.replicas", "is missing; it is the number of pods in each instance");
    }
    if shape.selector.is_empty() {
        return mistake("spec.selector", "is missing or empty; give it labels of the pod template");
    }
    let own = &shape.template.metadata.labels;
    let added = [(label::SERVICE, setting.service), (label::ROLE, name), (label::OPERATOR, "true")];
    if !shape.selector.matches(own) && !shape.selector.matches(&own.iter().chain(added).collect()) {
        return mistake("spec.selector", "does not match spec.template.metadata.labels");
    }
    if shape.template.spec.containers.is_empty() {
        return mistake("spec.template.spec.containers", "must list a container");
    }
    Ok(())
}

fn check_gang(role: &Role, blueprint: &Blueprint, setting: &Setting) -> Result<(), Mistake> {
    let field = match (role.gang_instances, blueprint.version.gang) {
        (0, false) => return Ok(()),
        (0, true) => "metadata.labels",
        _ => "gangInstances",
    };
    let shape = &blueprint.shape;
    if !setting.has_pod_groups {
        return mistake(
            field,
            "a gang needs PodGroups; install `sirdar crds` and restart `sirdar control`",
        );
    }
    if blueprint.pods() > 1
        && shape.pod_management_policy.as_ref().is_some_and(|it| it != PARALLEL_PODS)
    {
        return mistake(
            "spec.podManagementPolicy",
            "must be Parallel: a gang waits for all of its pods",
        );
    }
    if role.gang_instances > 0 && shape.template.spec.scheduler_name.is_empty() {
        return mistake(
            "spec.template.spec.schedulerName",
            "must name a gang scheduler, such as volcano",
        );
    }
    Ok(())
}

/// Whether each instance has a Service, and so a host name that others may count on.
pub fn has_instance_services(role: &Role, kind: WorkloadKind) -> bool {
    kind == WorkloadKind::StatefulSet || role.services.is_empty()
}

fn check_names(
    role: &Role,
    name: &str,
    kind: WorkloadKind,
    setting: &Setting,
) -> Result<(), Mistake> {
    let service = setting.service;
    let most = instances(role).max(autoscaling(role).max_replicas).max(1).unsigned_abs();
    let last =
        most.max(role.gang_instances).saturating_add(Limits::of(role, setting.budget, most).surge)
            - 1;
    let fits = |field: &str, what: &str, child: String, longest: usize| match child.len() {
        length if length > longest => mistake(
            field,
            format!(
                "{what} {child} would have {length} characters, and {longest} is the most; shorten the service's or the role's name"
            ),
        ),
        _ => Ok(()),
    };
    if has_instance_services(role, kind) {
        fits("name", "Service", names::instance_service(service, name, last), LONGEST_NAME)?;
    }
    if kind == WorkloadKind::StatefulSet {
        fits(
            "name",
            "StatefulSet",
            names::workload(service, name, last),
            LONGEST_STATEFUL_SET_NAME,
        )?;
    }
    for (at, listed) in role.services.iter().enumerate() {
        let field = format!("services[{at}].name");
        if !is_dns_label(&listed.name)
            || listed.name.starts_with(|first: char| first.is_ascii_digit())
        {
            return mistake(
                &field,
                "must be a lower-case letter, then letters, digits and inner dashes",
            );
        }
        if role.services[..at].iter().any(|earlier| earlier.name == listed.name) {
            return mistake(&field, format!("there is another Service called {}", listed.name));
        }
        fits(&field, "Service", names::role_service(&listed.name, service, name), LONGEST_NAME)?;
    }
    Ok(())
}

fn is_dns_label(name: &str) -> bool {
    (1..=LONGEST_NAME).contains(&name.len())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && name.trim_matches('-') == name
}
