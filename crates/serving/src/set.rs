//! An InferServiceSet: copies of one service.

use std::sync::Arc;

use serde_json::json;
use sirdar_api::{
    core::{Condition, Timestamp},
    serving::{
        INFER_SERVICE, INFER_SERVICE_SET, InferService, InferServiceSet, MAX_SERVICES, Phase,
        Status, condition,
        names::{self, label},
        reason,
    },
};

use crate::{
    report::{self, Draft, Refusal, Report},
    spec,
    write::{Keys, Stamp, Step, Write, is_own, overwrite},
};

pub struct Set {
    pub set: Arc<InferServiceSet>,
    /// The services labelled as its own, each with whether it is being deleted.
    pub services: Vec<(Arc<InferService>, bool)>,
    pub has_pod_groups: bool,
}

impl Set {
    /// An invalid set leaves its services as they are.
    pub fn plan(&self) -> Vec<Step> {
        let Ok(replicas) = self.check() else { return Vec::new() };
        let (set, template) = (&self.set.metadata, &self.set.spec.template);
        let wanted: Vec<_> = (0..replicas).map(|index| names::service(&set.name, index)).collect();
        let mut steps = Vec::new();
        for (index, name) in wanted.iter().enumerate() {
            let stamp = Stamp {
                owner: (INFER_SERVICE_SET, set),
                labels: Keys::new(),
                annotations: Keys::new(),
            }
            .label(label::SET, &set.name)
            .label(label::SERVICE_INDEX, index.to_string());
            if let Some(service) = self.own().find(|service| service.metadata.name == *name) {
                let spec = (service.spec != *template)
                    .then(|| overwrite(&json!(service.spec), json!(template)));
                steps.push(stamp.update(INFER_SERVICE, &service.metadata, [&[], &[]], spec));
            } else if self.services.iter().all(|(service, _)| service.metadata.name != *name) {
                steps.push(vec![Write::create(
                    INFER_SERVICE,
                    name,
                    stamp.to_value(),
                    json!(template),
                )]);
            }
        }
        let surplus = self.own().map(|service| &service.metadata);
        let surplus = surplus
            .filter(|service| service.controller().is_some() && !wanted.contains(&service.name));
        steps.extend(surplus.map(|service| vec![Write::delete(INFER_SERVICE, service)]));
        steps.into_iter().filter(|writes| !writes.is_empty()).map(Step::from).collect()
    }

    /// `None` while a service has yet to answer for a new spec, as it is about to.
    pub fn report(&self, refusals: &[Refusal], now: Timestamp) -> Option<Report> {
        if self
            .own()
            .any(|service| service.status.observed_generation < service.metadata.generation)
        {
            return None;
        }
        let (set, checked) = (&self.set, self.check());
        let services: Vec<_> = self.own().collect();
        let replicas = checked.clone().unwrap_or(services.len() as u32);
        let current =
            || services.iter().filter(|it| it.spec == set.spec.template).map(|it| &it.status);
        let is_ready = |status: &&Status| {
            Condition::find(&status.conditions, condition::READY).is_some_and(Condition::is_true)
        };

        let mut health: Vec<_> =
            services.iter().map(|service| report::health(&service.status)).collect();
        health.resize(health.len().max(replicas as usize), Phase::Starting);
        let serves = health.iter().copied().any(report::is_serving);
        let worst = (services.iter().filter(|service| !service.status.message.is_empty()))
            .min_by_key(|service| report::gravity(service.status.phase));
        let message = worst
            .map(|it| format!("{}: {}", it.metadata.name, it.status.message))
            .unwrap_or_default();
        let inherited =
            worst.filter(|it| it.status.phase == Phase::Invalid).map(|_| message.clone());
        let status = Status {
            replicas,
            ready_replicas: current().filter(is_ready).count() as u32,
            updated_replicas: current()
                .filter(|status| status.updated_replicas == status.replicas)
                .count() as u32,
            phase: if replicas == 0 {
                Phase::Stopped
            } else {
                report::overall(&health, serves, &set.status)
            },
            message,
            detail: report::summary(services.iter().map(|service| &service.status.detail)),
            ..Status::default()
        };
        let trouble = (checked.err().map(|why| (reason::INVALID, why)))
            .or(refusals.first().map(Refusal::trouble))
            .or(inherited.map(|why| (reason::INVALID, why)));
        let draft = Draft {
            kind: INFER_SERVICE_SET,
            object: &set.metadata,
            previous: &set.status,
            status,
            trouble,
        };
        Some(draft.finish(now))
    }

    fn own(&self) -> impl Iterator<Item = &InferService> {
        (self.services.iter())
            .filter(|(service, is_leaving)| {
                !is_leaving && is_own(&service.metadata, &self.set.metadata)
            })
            .map(|(service, _)| &**service)
    }

    /// The number of services, if the set is valid.
    fn check(&self) -> Result<u32, String> {
        let replicas = self.set.spec.replicas.unwrap_or(1);
        if !(0..=MAX_SERVICES).contains(&replicas) {
            return Err(format!("spec.replicas: must be from 0 to {MAX_SERVICES}"));
        }
        let longest =
            names::service(&self.set.metadata.name, replicas.unsigned_abs().saturating_sub(1));
        spec::check_service(
            &self.set.spec.template,
            &longest,
            self.has_pod_groups,
            "spec.template",
        )?;
        Ok(replicas.unsigned_abs())
    }
}
