//! MindCluster's device report, which schedulers and the job tracker read.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use serde_json::{Map, json};
use sirdar_api::{
    chip_state::{self, Cause, Chip, ISOLATED_AS_WRITTEN},
    report::{
        self, ChipKind, Chips, CodeState, DeviceReport, Escalation, EscalationKind, Escalations,
        FaultEntry, FaultKind,
    },
};
use sirdar_npu::{FaultLevel, PhysicalId};

use super::{Writer, node::describe, put};
use crate::{Mode, agent::Agent, time, view::View};

/// A change of nothing but the free list is no emergency, and every admitted pod makes one.
const BETWEEN_FREE_LISTS: Duration = Duration::from_secs(1);

pub async fn report(agent: &Agent) -> anyhow::Result<()> {
    let (target, mut writer) = (&agent.watched.report, Writer::new(agent, "the device report"));
    let mut last_write = None::<Instant>;
    loop {
        let view = writer.view();
        let (kind, stored, now) = (view.hardware().kind(), target.get(), time::now().as_second());
        let old = stored.clone().unwrap_or_default();
        let wanted = device_report(&view, agent.config.mode, now);

        let [(_, isolated), reasons] = escalations(&view).to_data(kind);
        let mut metadata = json!({"labels": {report::LABEL: "true"}});
        let mut data = BTreeMap::new();
        // A list that cannot be read is an operator's to repair.
        if report::chip_ids::<Vec<_>>(old.data.get(Escalations::ISOLATED_KEY).unwrap_or_default())
            .is_ok()
        {
            metadata["annotations"] = json!({ISOLATED_AS_WRITTEN: isolated});
            data.extend([(Escalations::ISOLATED_KEY, isolated.clone()), reasons]);
        }
        let rest_matches = old.metadata.labels.contains_key(report::LABEL)
            && data.iter().all(|(key, value)| old.data.get(key) == Some(value))
            && (data.is_empty()
                || old.metadata.annotations.get(ISOLATED_AS_WRITTEN) == Some(&isolated));

        let published =
            old.data.get(DeviceReport::KEY).and_then(|json| DeviceReport::parse(json).ok());
        let wait = published.filter(|_| rest_matches).and_then(|published| {
            let age = Duration::from_secs(now.abs_diff(published.update_time));
            let mut unchanged = DeviceReport { update_time: now, ..published };
            if unchanged == wanted {
                return agent.config.timings.heartbeat.checked_sub(age);
            }
            unchanged
                .lists
                .insert(kind.resource().to_owned(), wanted.lists.get(kind.resource())?.clone());
            BETWEEN_FREE_LISTS.checked_sub(last_write?.elapsed()).filter(|_| unchanged == wanted)
        });
        if let Some(wait) = wait.filter(|wait| !wait.is_zero()) {
            writer.rest(Some(wait)).await;
            continue;
        }

        data.insert(DeviceReport::KEY, wanted.to_json());
        let data: Map<_, _> =
            data.into_iter().map(|(key, value)| (key.to_owned(), value.into())).collect();
        // The write names the version that it replaces, so an edit that the keeper will never see cannot be undone.
        let outcome = put(target, stored.as_deref(), metadata, data).await;
        last_write = Some(Instant::now());
        writer.wrote(outcome).await;
    }
}

fn device_report(view: &View, mode: Mode, now: i64) -> DeviceReport {
    let (kind, node) = (view.hardware().kind(), describe(view, mode));
    let (super_pod_id, server_index, rack_id) =
        (node.super_pod_id, node.server_index, node.rack_id);
    DeviceReport {
        super_pod_id,
        server_index,
        rack_id,
        ..DeviceReport::new(kind, &chips(view, mode), now)
    }
}

fn chips(view: &View, mode: Mode) -> Chips {
    let mut lists = Chips::default();
    let (holders, sliced): (_, BTreeSet<_>) =
        (view.holders(), view.cuts.iter().map(|cut| cut.chip).collect());
    let has_recovering_list = matches!(view.hardware().kind(), ChipKind::Ascend910 | ChipKind::Npu);
    for (&id, chip) in &view.status.record.chips {
        let withdrawn = view.status.record.reset_of(id).is_some();
        // Readers end the pods of an unhealthy chip, so one that merely takes no new pod is listed only once it is idle.
        let shunned = view.is_pre_separated(id)
            || view.status.down.contains(&id)
            || (withdrawn && !has_recovering_list);
        let taken = match mode {
            // MindCluster's scheduler counts the shares of a listed chip by itself.
            Mode::Share | Mode::Copies(_) | Mode::Soft => false,
            _ => holders.contains_key(&id),
        };
        for (list, listed) in [
            (&mut lists.free, view.obstacle(id).is_none() && !taken && !sliced.contains(&id)),
            (&mut lists.unhealthy, view.defect(id).is_some() || (shunned && !view.is_in_use(id))),
            (
                &mut lists.network_unhealthy,
                chip.network_level > Some(FaultLevel::NotHandle) || chip.network_stowed,
            ),
            (&mut lists.recovering, withdrawn),
        ] {
            list.extend(listed.then_some(id));
        }
        lists.faults.extend(
            [FaultKind::Network, FaultKind::Chip]
                .into_iter()
                .filter_map(|kind| entry(id, chip, kind)),
        );
    }
    lists
}

fn entry(id: PhysicalId, chip: &Chip, kind: FaultKind) -> Option<FaultEntry> {
    let network = kind == FaultKind::Network;
    let level = if network { chip.network_level } else { chip.level }?;
    let faults = chip.faults.iter().map(|(code, fault)| (fault.level, Some(*code), fault.since));
    let mut all: Vec<_> =
        faults.chain(chip.escalations.iter().map(|it| (it.level, it.code, it.since))).collect();
    all.retain(|(_, code, _)| code.is_some_and(chip_state::Code::is_of_network) == network);
    // Of a code's levels, the most severe comes last and stays.
    all.sort();
    let codes = all.into_iter().map(|(level, code, since)| {
        (
            code.map_or(Escalation::AUTOFILL_CODE.to_owned(), String::from),
            CodeState::new(since.as_millisecond(), level),
        )
    });
    Some(FaultEntry { chip: id, kind, level, codes: codes.collect() })
}

fn escalations(view: &View) -> Escalations {
    let mut all = Escalations::default();
    for (&id, chip) in &view.status.record.chips {
        all.isolated.extend(chip.isolation().map(|_| id));
        for it in &chip.escalations {
            let (kind, code) = match (it.cause, it.code.map(|code| code.to_string().to_lowercase()))
            {
                (Cause::Frequency, Some(code)) => (EscalationKind::Frequency, code),
                (Cause::Duration, Some(code)) => (EscalationKind::Duration, code),
                (_, None) => (EscalationKind::Autofill, Escalation::AUTOFILL_CODE.to_owned()),
                // MindCluster has no such reason as a suspicion.
                (Cause::Operator, Some(_)) => continue,
            };
            let reason =
                Escalation { time: it.since.as_millisecond(), code, level: it.level, kind };
            all.reasons.entry(id).or_default().push(reason);
        }
    }
    all
}
