//! What the cluster says to the keeper: the stored record, operators' requests and edits, and the fault tables.

use std::{collections::BTreeSet, mem, sync::Arc};

use sirdar_api::{
    chip_state::{ISOLATED_AS_WRITTEN, Record, Request, ResetLists},
    core::{ConfigMap, Node},
    node_info::{self, label},
    report::{Escalations, chip_ids},
};
use tokio::sync::mpsc;

use super::{Keeper, Running};
use crate::{
    agent::{Agent, Watched},
    offer, time,
    warden::{Notice, Reason, Warden},
};

pub(super) enum Input {
    State,
    Tables,
    Report(Option<Arc<ConfigMap>>),
    Node { old: Option<Arc<Node>>, new: Option<Arc<Node>> },
}

pub(super) fn listen(watched: &Watched) -> mpsc::UnboundedReceiver<Input> {
    let (sender, inputs) = mpsc::unbounded_channel();
    let [state, tables, report, node] = [(); 4].map(|()| sender.clone());
    watched.state.store.on_change(move |_, _| _ = state.send(Input::State));
    watched.fault_config.store.on_change(move |_, _| _ = tables.send(Input::Tables));
    watched.report.store.on_change(move |_, new| _ = report.send(Input::Report(new.cloned())));
    watched.node.store.on_change(move |old, new| {
        _ = node.send(Input::Node { old: old.cloned(), new: new.cloned() })
    });
    inputs
}

impl Keeper {
    pub(super) fn take(&mut self, agent: &Agent, input: Input, running: &mut Running) {
        self.warden.at(time::now());
        match input {
            Input::State => self.read_state(agent, running),
            Input::Tables => self.load_tables(agent),
            Input::Report(report) => self.read_report(agent, report.as_deref()),
            Input::Node { old, new } => self.read_node(agent, old.as_deref(), new.as_deref()),
        }
        // Whoever writes the object must compare it with the view again, but only after the view shows its edits.
        agent.view.send_modify(|_| ());
    }

    /// Reads everything as it stands.
    pub(super) fn catch_up(&mut self, agent: &Agent, running: &mut Running) {
        while self.inputs.try_recv().is_ok() {}
        self.load_tables(agent);
        self.read_state(agent, running);
        if self.blind {
            self.read_others(agent);
        }
    }

    fn read_others(&mut self, agent: &Agent) {
        self.read_report(agent, agent.watched.report.get().as_deref());
        self.read_node(agent, None, agent.watched.node.get().as_deref());
    }

    fn read_state(&mut self, agent: &Agent, running: &mut Running) {
        let config = agent.watched.state.get().unwrap_or_default();
        let stored = Record::read(&config);
        let complaint = stored
            .as_ref()
            .err()
            .map(|cause| format!("ConfigMap {}: {cause}", agent.watched.state.key));
        self.complain(agent, Record::KEY, complaint, true);
        match stored {
            Ok(record) if self.blind => {
                // Without a record of our own, the device report is all that remembers who is isolated.
                let has_run_blind = self.isolations_adopted;
                self.isolations_adopted = record.is_some() && !has_run_blind;
                (self.blind, self.lists_adopted) = (false, false);
                self.taken.clear();
                running.clear();
                let (policy, rules) = ((&agent.config).into(), mem::take(&mut self.warden.rules));
                self.warden = Warden::new(
                    policy,
                    rules,
                    self.found.clone(),
                    record.unwrap_or_default(),
                    time::now(),
                );
                self.read_others(agent);
            }
            Ok(record) => self.warden.saved(record.map(|record| record.resets).unwrap_or_default()),
            Err(_) => self.warden.saved(Vec::new()),
        }

        self.taken.retain(|key| config.data.contains_key(key));
        for (key, request) in
            Request::pending(&config).filter(|(key, _)| self.taken.insert((*key).to_owned()))
        {
            match request {
                Ok(request) => self.warden.request(request),
                Err(cause) => {
                    let text = format!(
                        "{cause}. It is dropped: {}",
                        config.data.get(key).unwrap_or_default()
                    );
                    agent.notify(Notice { reason: Reason::Unreadable, text });
                }
            }
        }
    }

    /// An operator's edit is whatever differs from what the agent wrote beside it, so it counts even if it was made
    /// while no agent ran. A report that is gone, or whose list is, changes nothing.
    fn read_report(&mut self, agent: &Agent, report: Option<&ConfigMap>) {
        let Some((report, list)) =
            report.and_then(|it| Some((it, it.data.get(Escalations::ISOLATED_KEY)?)))
        else {
            self.isolations_adopted = true;
            return;
        };
        let listed: Result<BTreeSet<_>, _> = chip_ids(list);
        let key = &agent.watched.report.key;
        let complaint = listed
            .as_ref()
            .err()
            .map(|cause| format!("ConfigMap {key}, {}: {cause}", Escalations::ISOLATED_KEY));
        self.complain(agent, Escalations::ISOLATED_KEY, complaint, false);
        let Ok(listed) = listed else { return };

        let written = report
            .metadata
            .annotations
            .get(ISOLATED_AS_WRITTEN)
            .and_then(|list| chip_ids(list).ok());
        let written: BTreeSet<_> = written.filter(|_| self.isolations_adopted).unwrap_or_default();
        self.isolations_adopted = true;
        for &id in listed.difference(&written) {
            let reasons = Escalations::parse(
                "",
                report.data.get(Escalations::REASONS_KEY).unwrap_or_default(),
            );
            self.warden.listed_as_isolated(
                id,
                &reasons.unwrap_or_default().reasons.remove(&id).unwrap_or_default(),
            );
        }
        written.difference(&listed).for_each(|&id| self.warden.unlisted_as_isolated(id));
    }

    fn read_node(&mut self, agent: &Agent, old: Option<&Node>, new: Option<&Node>) {
        let Some(new) = new else { return };
        let mode = offer::mode_of(new, self.default_mode, self.warden.hardware());
        self.mode_changed = mode.as_ref().is_ok_and(|mode| *mode != agent.config.mode);
        self.complain(agent, label::MODE, mode.err(), false);

        let lists =
            new.metadata.annotations.get(ResetLists::ANNOTATION).map(ResetLists::parse).transpose();
        let complaint = lists.as_ref().err().map(|cause| format!("the node's annotation {cause}"));
        self.complain(agent, ResetLists::ANNOTATION, complaint, true);
        if let (Ok(Some(lists)), false) = (&lists, self.lists_adopted) {
            self.warden.adopt_referrals(lists);
        }
        self.lists_adopted = lists.is_ok();

        for (label, network) in [(label::RECOVER, false), (label::NETWORK_RECOVER, true)] {
            let ids = |node: &Node| {
                node_info::recovered(node.metadata.labels.get(label).unwrap_or_default())
            };
            old.map(ids)
                .unwrap_or_default()
                .difference(&ids(new))
                .for_each(|&id| self.warden.unstow(id, network));
        }
    }
}
