//! Where the fault tables come from: the operator's ConfigMap, else files, else nowhere.

use std::io;

use sirdar_api::chip_state::{FAULT_CODES, FAULT_RULES, Unreadable};

use super::Keeper;
use crate::{
    agent::Agent,
    warden::{CodeTable, Customisation, Rules},
};

/// Where MindCluster's image has the files.
const FOLDER: &str = "/usr/local";
/// The keys that MindCluster's ConfigMap has.
const KEYS: [&str; 4] = [FAULT_CODES, FAULT_RULES, "SwitchFaultCode.json", "PollInterval"];

/// What came of looking for one table.
struct Found<T> {
    table: Option<T>,
    /// What is wrong with the source that should have counted.
    damage: Option<String>,
}

impl Keeper {
    pub(super) fn load_tables(&mut self, agent: &Agent) {
        if let Some(table) = self.choose(agent, 0, FAULT_CODES, CodeTable::parse) {
            self.warden.rules.table = table;
        }
        if let Some(custom) = self.choose(agent, 1, FAULT_RULES, Customisation::parse) {
            self.warden.rules.custom = custom.unwrap_or_default();
        }
        let Rules { table, custom } = &self.warden.rules;
        let config = agent.watched.fault_config.get().unwrap_or_default();
        let keys = config.data.iter().chain(config.binary_data.iter()).map(|(key, _)| key);
        let strays = keys.filter(|key| !KEYS.contains(key)).map(|key| {
            format!("key {key} of ConfigMap {} is not read: tables go in {FAULT_CODES} and {FAULT_RULES}", agent.watched.fault_config.key)
        });
        let lists = table.iter().flat_map(|table| &table.unknown_lists);
        let lists =
            lists.map(|name| format!("{FAULT_CODES}: {name} is skipped: it names no level"));
        let rules = custom.skipped.iter().map(|line| format!("{FAULT_RULES}: {line}"));
        let skipped: Vec<_> = strays.chain(lists).chain(rules).collect();
        self.complain(agent, "skipped", (!skipped.is_empty()).then(|| skipped.join("; ")), false);
    }

    /// The table to use from now on, which may be none, if that is to change.
    ///
    /// A damaged source never displaces a good table. Where there has been none, the file stands in; and without that
    /// either, the operator's levels are unknown, and so is whether a reset is allowed.
    fn choose<T>(
        &mut self,
        agent: &Agent,
        slot: usize,
        name: &str,
        parse: fn(&str) -> Result<T, Unreadable>,
    ) -> Option<Option<T>> {
        let Found { table, damage } = find(agent, name, parse);
        let (had_good, is_damaged) = (self.tables_known[slot], damage.is_some());
        self.tables_known[slot] = table.is_some() || (is_damaged && had_good);
        let consequence =
            if self.tables_known[slot] { ". The last good table stays in use" } else { "" };
        self.complain(
            agent,
            name,
            damage.map(|damage| damage + consequence),
            !self.tables_known[slot],
        );
        (!is_damaged || !had_good).then_some(table)
    }
}

fn find<T>(agent: &Agent, name: &str, parse: fn(&str) -> Result<T, Unreadable>) -> Found<T> {
    let source = &agent.watched.fault_config;
    let config = source.get().unwrap_or_default();
    let binary = Unreadable { key: name.to_owned(), cause: "it is not UTF-8 text".to_owned() };
    let in_map =
        config.data.get(name).map(parse).or(config.binary_data.get(name).map(|_| Err(binary)));
    let damage = match in_map {
        Some(Ok(table)) => return Found { table: Some(table), damage: None },
        Some(Err(cause)) => Some(format!("ConfigMap {}: {cause}", source.key)),
        None => None,
    };
    let in_file = match agent.host.read(format!("{FOLDER}/{name}")) {
        Ok(json) => parse(&json).map(Some).map_err(|cause| format!("in {FOLDER}, {cause}")),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(format!("{FOLDER}/{name} cannot be read: {cause}")),
    };
    match in_file {
        Ok(table) => Found { table, damage },
        Err(cause) => Found { table: None, damage: damage.or(Some(cause)) },
    }
}
