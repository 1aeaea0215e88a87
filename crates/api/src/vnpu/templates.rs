//! The ConfigMap in which an operator lists the templates of each chip.

use std::borrow::Cow;

use serde::Deserialize;
use sirdar_npu::{ChipModel, Dvpp, Template};

use super::fuyao::FULL;
use crate::core::{ConfigMap, Key};

pub const DATA_KEY: &str = "virtual-template-config.yaml";

/// Where openFuyao keeps the ConfigMap.
pub fn config_map() -> Key {
    Key::new("xpu", "vnpu.virtual-template.config")
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{DATA_KEY}: {0}")]
pub struct BadTemplates(String);

#[derive(Deserialize)]
struct File {
    vnpus: Vec<Chip>,
}

#[derive(Deserialize)]
struct Chip {
    #[serde(rename = "chipName")]
    name: String,
    #[serde(rename = "aiCore")]
    cores: u16,
    #[serde(rename = "aiCPU")]
    cpus: u16,
    #[serde(default)]
    templates: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    name: String,
    #[serde(rename = "aiCore")]
    cores: u16,
    #[serde(rename = "aiCPU")]
    cpus: u16,
}

/// The models in the ConfigMap.
pub fn read(config: &ConfigMap) -> Result<Vec<ChipModel>, BadTemplates> {
    parse(
        config
            .data
            .get(DATA_KEY)
            .ok_or_else(|| BadTemplates("the ConfigMap has no such key".to_owned()))?,
    )
}

/// The file gives cores and AI CPUs only. Memory, media hardware and groups come from the built-in model, if any.
pub fn parse(yaml: &str) -> Result<Vec<ChipModel>, BadTemplates> {
    let first_line = |cause: serde_saphyr::Error| {
        cause.to_string().lines().next().unwrap_or_default().to_owned()
    };
    let file: File =
        serde_saphyr::from_str(yaml).map_err(|cause| BadTemplates(first_line(cause)))?;
    if let Some(name) = repeated(file.vnpus.iter().map(|chip| &chip.name)) {
        return Err(BadTemplates(format!("chip {name} is listed twice")));
    }
    let model = |chip: &Chip| {
        chip.model().map_err(|cause| BadTemplates(format!("chip {}: {cause}", chip.name)))
    };
    file.vnpus.iter().map(model).collect()
}

impl Chip {
    fn model(&self) -> Result<ChipModel, String> {
        if self.cores == 0 || self.cpus == 0 {
            return Err("aiCore and aiCPU must be above 0".to_owned());
        }
        if let Some(name) = repeated(self.templates.iter().map(|entry| &entry.name)) {
            return Err(format!("template {name} is listed twice"));
        }
        let known = ChipModel::named(&self.name);
        let memory_mib = known.map_or(0, |model| model.memory_mib);
        let mut templates = Vec::new();
        for Entry { name, cores, cpus } in self.templates.iter().filter(|entry| entry.name != FULL)
        {
            if name.is_empty() || name.contains([',', ':', ';']) {
                return Err(format!("{name:?} cannot be the name of a template"));
            }
            if !(1..=self.cores).contains(cores) || !(1..=self.cpus).contains(cpus) {
                return Err(format!(
                    "{name} must have 1 to {} aiCore and 1 to {} aiCPU",
                    self.cores, self.cpus
                ));
            }
            let rest =
                known.and_then(|model| model.template(name)).cloned().unwrap_or_else(|| Template {
                    name: Cow::Owned(name.clone()),
                    cores: 0,
                    cpus: 0,
                    memory_mib: memory_mib / u32::from(self.cores) * u32::from(*cores),
                    dvpp: Dvpp::Share,
                    static_type: Cow::Borrowed(""),
                });
            templates.push(Template { cores: *cores, cpus: *cpus, ..rest });
        }
        Ok(ChipModel {
            name: Cow::Owned(self.name.clone()),
            cores: self.cores,
            cpus: self.cpus,
            memory_mib,
            groups: known.filter(|model| model.cores == self.cores).and_then(|model| model.groups),
            templates: Cow::Owned(templates),
        })
    }
}

fn repeated<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen = std::collections::HashSet::new();
    names.find(|name| !seen.insert(*name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(templates: &str) -> String {
        format!(
            "vnpus:\n  - chipName: 310P3\n    note: ignored\n    aiCore: 8\n    aiCPU: 7\n    templates: [{templates}]\n"
        )
    }

    #[test]
    fn the_built_in_model_fills_in_what_the_file_cannot_say() {
        let text =
            file("{name: vir04_4c_dvpp, aiCore: 4, aiCPU: 4}, {name: vir03, aiCore: 3, aiCPU: 1}");
        let models = parse(&text).unwrap();
        let sizes: Vec<_> =
            models[0].templates.iter().map(|it| (it.cores, it.memory_mib, it.dvpp)).collect();
        assert_eq!(sizes, [(4, 12288, Dvpp::All), (3, 9216, Dvpp::Share)]);
        assert_eq!(parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), Ok(models));
    }

    #[test]
    fn a_broken_file_says_what_is_wrong() {
        for (text, want) in [
            (
                file("{name: a, aiCore: 1, aiCPU: 1}, {name: a, aiCore: 2, aiCPU: 1}"),
                "template a is listed twice",
            ),
            (file("{name: a, aiCore: 0, aiCPU: 1}"), "1 to 8 aiCore"),
            (file("{name: a, aiCore: 4, aiCPU: 8}"), "1 to 7 aiCPU"),
            (file("{name: 'a,b', aiCore: 4, aiCPU: 1}"), "cannot be the name"),
            (file("{name: a, aiCore: 4}"), "aiCPU"),
            ("chips: []".to_owned(), "vnpus"),
        ] {
            let error = parse(&text).unwrap_err().to_string();
            assert!(error.contains(want), "{error}");
        }
    }
}
