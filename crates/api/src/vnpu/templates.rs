//! The ConfigMap in which an operator lists the templates of each chip.

use std::fmt::Display;

use serde::Deserialize;
use sirdar_npu::{Catalog, ChipModel};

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

/// The models in the ConfigMap, and the built-in ones for other chips.
pub fn read(config: &ConfigMap) -> Result<Catalog, BadTemplates> {
    parse(
        config
            .data
            .get(DATA_KEY)
            .ok_or_else(|| BadTemplates("the ConfigMap has no such key".to_owned()))?,
    )
}

pub fn parse(yaml: &str) -> Result<Catalog, BadTemplates> {
    let first_line = |cause: &dyn Display| {
        BadTemplates(cause.to_string().lines().next().unwrap_or_default().to_owned())
    };
    let file: File = serde_saphyr::from_str(yaml).map_err(|cause| first_line(&cause))?;
    let mut entries = file.vnpus.iter().flat_map(|chip| &chip.templates);
    // These separate the fields of the annotations in which a template is named.
    if let Some(entry) = entries.find(|entry| entry.name.contains([',', ':', ';'])) {
        return Err(BadTemplates(format!("{:?} cannot be the name of a template", entry.name)));
    }
    let model = |chip: Chip| {
        let slices = chip.templates.into_iter().filter(|entry| entry.name != FULL);
        ChipModel::configured(
            &chip.name,
            chip.cores,
            chip.cpus,
            slices.map(|it| (it.name, it.cores, it.cpus)),
        )
    };
    file.vnpus
        .into_iter()
        .map(model)
        .collect::<Result<_, _>>()
        .and_then(Catalog::new)
        .map_err(|cause| first_line(&cause))
}

#[cfg(test)]
mod tests {
    use sirdar_npu::{Dvpp, Family};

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
        let catalog = parse(&text).unwrap();
        let model = catalog.model(Family::Ascend310P, "310P3", None).unwrap();
        let sizes: Vec<_> = model.templates.iter().map(|it| (it.cores, it.dvpp)).collect();
        assert_eq!(sizes, [(4, Dvpp::All), (3, Dvpp::Share)]);
        assert_eq!(parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), Ok(catalog));
    }

    #[test]
    fn a_broken_file_says_what_is_wrong() {
        for (text, want) in [
            (
                file("{name: a, aiCore: 1, aiCPU: 1}, {name: a, aiCore: 2, aiCPU: 1}"),
                "listed twice",
            ),
            (file("{name: a, aiCore: 0, aiCPU: 1}"), "above 0"),
            (file("{name: a, aiCore: 4, aiCPU: 8}"), "7 AI CPUs"),
            (file("{name: 'a,b', aiCore: 4, aiCPU: 1}"), "cannot be the name"),
            (file("{name: a, aiCore: 4}"), "aiCPU"),
            ("chips: []".to_owned(), "vnpus"),
        ] {
            let error = parse(&text).unwrap_err().to_string();
            assert!(error.contains(want), "{error}");
        }
    }
}
