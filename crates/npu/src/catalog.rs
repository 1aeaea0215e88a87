//! Templates that an administrator supplies in place of the built-in ones.

use std::borrow::Cow;

use crate::{ChipModel, Dvpp, Family, Template};

/// The chip models in force: those that were configured, and the built-in ones for other chips.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Catalog(Vec<ChipModel>);

/// Why a set of templates cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("chip {0:?} is listed twice")]
    DuplicateChip(String),
    #[error("chip {0:?} needs a name, and AI cores and AI CPUs above 0")]
    EmptyChip(String),
    #[error("template {template:?} of chip {chip} is listed twice")]
    Duplicate { chip: String, template: String },
    #[error("template {template:?} of chip {chip} needs a name, and AI cores and AI CPUs above 0")]
    Empty { chip: String, template: String },
    #[error(
        "template {template:?} of chip {chip} exceeds the chip's {cores} AI cores or {cpus} AI CPUs"
    )]
    Oversize { chip: String, template: String, cores: u16, cpus: u16 },
}

impl Catalog {
    pub fn new(models: Vec<ChipModel>) -> Result<Self, TemplateError> {
        for (at, model) in models.iter().enumerate() {
            if models[..at].iter().any(|earlier| earlier.name == model.name) {
                return Err(TemplateError::DuplicateChip(model.name.to_string()));
            }
        }
        Ok(Self(models))
    }

    /// The model of a chip. `cores` is the driver's count, which outranks the built-in one.
    pub fn model(&self, family: Family, chip_name: &str, cores: Option<u16>) -> Option<ChipModel> {
        self.0.iter().find(|model| model.name == chip_name).cloned().or_else(|| {
            let built_in = ChipModel::find(family, chip_name, cores)?;
            Some(ChipModel {
                cores: cores.filter(|&cores| cores > 0).unwrap_or(built_in.cores),
                ..built_in.clone()
            })
        })
    }
}

impl ChipModel {
    /// A model from an administrator's totals and templates (name, AI cores, AI CPUs). Memory,
    /// media hardware and groups come from the built-in model of the same name, where there is one.
    pub fn configured(
        name: &str,
        cores: u16,
        cpus: u16,
        templates: impl IntoIterator<Item = (String, u16, u16)>,
    ) -> Result<Self, TemplateError> {
        if name.is_empty() || cores == 0 || cpus == 0 {
            return Err(TemplateError::EmptyChip(name.to_owned()));
        }
        let built_in = Self::named(name);
        let mut checked: Vec<Template> = Vec::new();
        for (template, slice_cores, slice_cpus) in templates {
            let chip = name.to_owned();
            if template.is_empty() || slice_cores == 0 || slice_cpus == 0 {
                return Err(TemplateError::Empty { chip, template });
            } else if slice_cores > cores || slice_cpus > cpus {
                return Err(TemplateError::Oversize { chip, template, cores, cpus });
            } else if checked.iter().any(|earlier| earlier.name == template) {
                return Err(TemplateError::Duplicate { chip, template });
            }
            let known = built_in.and_then(|model| model.template(&template));
            checked.push(Template {
                name: Cow::Owned(template),
                cores: slice_cores,
                cpus: slice_cpus,
                memory_mib: known.map_or(0, |known| known.memory_mib),
                dvpp: known.map_or(Dvpp::Share, |known| known.dvpp),
                static_type: known.map(|known| known.static_type.clone()).unwrap_or_default(),
            });
        }
        Ok(Self {
            name: Cow::Owned(name.to_owned()),
            cores,
            cpus,
            memory_mib: built_in.map_or(0, |model| model.memory_mib),
            groups: built_in.filter(|model| model.cores == cores).and_then(|model| model.groups),
            templates: Cow::Owned(checked),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn configured(templates: &[(&str, u16, u16)]) -> Result<ChipModel, TemplateError> {
        ChipModel::configured(
            "310P3",
            8,
            7,
            templates.iter().map(|&(name, cores, cpus)| (name.into(), cores, cpus)),
        )
    }

    #[test]
    fn duplicates_zeros_and_oversize_templates_are_refused() {
        assert!(matches!(
            configured(&[("a", 1, 1), ("a", 2, 1)]),
            Err(TemplateError::Duplicate { .. })
        ));
        assert!(matches!(configured(&[("a", 0, 1)]), Err(TemplateError::Empty { .. })));
        assert!(matches!(configured(&[("a", 4, 8)]), Err(TemplateError::Oversize { .. })));
        let twice = vec![configured(&[]).unwrap(); 2];
        assert_eq!(Catalog::new(twice), Err(TemplateError::DuplicateChip("310P3".into())));
    }

    #[test]
    fn a_configured_chip_replaces_only_its_own_built_in_templates() {
        let catalog = Catalog::new(vec![configured(&[("vir04_4c_dvpp", 4, 4)]).unwrap()]).unwrap();
        let model = catalog.model(Family::Ascend310P, "310P3", None).unwrap();
        assert_eq!((model.templates.len(), model.templates[0].dvpp), (1, Dvpp::All));
        assert_eq!(
            catalog.model(Family::Ascend910B, "910B4", None).as_ref(),
            ChipModel::named("910B4")
        );
    }
}
