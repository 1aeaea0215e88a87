//! Chip models, and the templates from which the driver cuts hard slices (vNPUs).

use std::borrow::Cow;

use crate::Family;

/// What one chip has to give, and the slices that it can be cut into.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ChipModel {
    /// The driver's name for the chip, such as `310P3`.
    pub name: Cow<'static, str>,
    pub cores: u16,
    pub cpus: u16,
    /// Nominal memory. The driver reports somewhat less as usable.
    pub memory_mib: u32,
    /// The most groups of cores that slices can occupy, on chips that limit them. A group has two
    /// cores or more, and two one-core slices share one in time.
    pub groups: Option<u16>,
    pub templates: Cow<'static, [Template]>,
}

/// One size of hard slice.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Template {
    /// The driver's name for it, such as `vir02_1c`.
    pub name: Cow<'static, str>,
    pub cores: u16,
    /// AI CPUs.
    pub cpus: u16,
    /// Memory, on a chip that has its model's nominal amount.
    pub memory_mib: u32,
    pub dvpp: Dvpp,
    /// The suffix of its resource when it is cut beforehand, such as `2c.1cpu`.
    pub static_type: Cow<'static, str>,
}

/// How much of the chip's media hardware a slice takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Dvpp {
    /// A part in proportion to its size.
    Share,
    None,
    /// All of it, so it shares a chip only with slices that take none.
    All,
}

/// Which of the templates with the same cores is wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum CpuLevel {
    /// The one with the fewest AI CPUs.
    #[default]
    Low,
    /// The one with the most AI CPUs that fits.
    High,
}

impl ChipModel {
    /// The built-in model of a chip. `cores` is the driver's count, where known: it tells the two
    /// kinds of A3 die apart, whose names do not.
    pub fn find(family: Family, chip_name: &str, cores: Option<u16>) -> Option<&'static Self> {
        let name = match family {
            Family::Ascend310P => "310P3",
            Family::Ascend910 => "910A",
            Family::A3 if cores == Some(20) => "A3-20",
            Family::A3 => "A3-24",
            Family::Ascend910B => chip_name,
            Family::Ascend310 | Family::Ascend310B | Family::Ascend950 => return None,
        };
        Self::named(name)
    }

    /// The built-in model with exactly this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        MODELS.iter().find(|model| model.name == name)
    }

    /// Every built-in model.
    pub fn all() -> &'static [Self] {
        &MODELS
    }

    pub fn template(&self, name: &str) -> Option<&Template> {
        self.templates.iter().find(|template| template.name == name)
    }

    /// The template whose static resource ends in `suffix`.
    pub fn static_template(&self, suffix: &str) -> Option<&Template> {
        self.templates.iter().find(|template| template.static_type == suffix)
    }

    /// The cores of the smallest template that has `percent` of the chip's; `None` if only the
    /// whole chip has.
    pub fn cores_for_percent(&self, percent: u32) -> Option<u16> {
        let enough =
            |cores: &u16| u64::from(*cores) * 100 >= u64::from(self.cores) * u64::from(percent);
        self.templates
            .iter()
            .map(|template| template.cores)
            .filter(enough)
            .min()
            .filter(|&cores| cores < self.cores)
    }

    /// The positions in `templates` of those that serve a request for exactly `cores`: the best
    /// first, then what [`CpuLevel::High`] falls back to. Without a wish for `dvpp`, templates that
    /// share the media hardware are used if there are any.
    pub fn candidates(&self, cores: u16, level: CpuLevel, dvpp: Option<Dvpp>) -> Vec<usize> {
        let sized =
            self.templates.iter().enumerate().filter(|(_, template)| template.cores == cores);
        let dvpp = dvpp.or_else(|| sized.clone().map(|(_, template)| template.dvpp).min());
        let mut found: Vec<_> = sized.filter(|(_, template)| Some(template.dvpp) == dvpp).collect();
        let sign = if level == CpuLevel::High { -1 } else { 1 };
        found.sort_by_key(|(_, template)| (sign * i32::from(template.cpus), &template.name));
        if level == CpuLevel::Low {
            found.truncate(1);
        }
        found.into_iter().map(|(position, _)| position).collect()
    }

    /// Whether one chip can hold all of these slices at once.
    pub fn holds<'a>(&self, slices: impl IntoIterator<Item = &'a Template>) -> bool {
        slices.into_iter().fold(Carved::default(), Carved::with).fits(self)
    }
}

/// What the hard slices on one chip add up to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Carved {
    pub cores: u16,
    pub cpus: u16,
    pub memory_mib: u32,
    one_core_slices: u16,
    dvpp_shares: u16,
    dvpp_wholes: u16,
}

impl Carved {
    /// The sum with one more slice.
    #[must_use]
    pub fn with(self, slice: &Template) -> Self {
        Self {
            cores: self.cores.saturating_add(slice.cores),
            cpus: self.cpus.saturating_add(slice.cpus),
            memory_mib: self.memory_mib.saturating_add(slice.memory_mib),
            one_core_slices: self.one_core_slices + u16::from(slice.cores == 1),
            dvpp_shares: self.dvpp_shares + u16::from(slice.dvpp == Dvpp::Share),
            dvpp_wholes: self.dvpp_wholes + u16::from(slice.dvpp == Dvpp::All),
        }
    }

    /// Whether a chip of this model has the cores, AI CPUs, memory, media hardware and groups.
    pub fn fits(self, model: &ChipModel) -> bool {
        let groups = self.cores.saturating_sub(self.one_core_slices).div_ceil(2)
            + self.one_core_slices.div_ceil(2);
        self.cores <= model.cores
            && self.cpus <= model.cpus
            && self.memory_mib <= model.memory_mib
            && (self.dvpp_wholes == 0 || self.dvpp_wholes + self.dvpp_shares == 1)
            && model.groups.is_none_or(|most| groups <= most)
    }
}

const GIB: u32 = 1024;

const fn template(
    name: &'static str,
    cores: u16,
    cpus: u16,
    mib: u32,
    dvpp: Dvpp,
    suffix: &'static str,
) -> Template {
    Template {
        name: Cow::Borrowed(name),
        cores,
        cpus,
        memory_mib: mib,
        dvpp,
        static_type: Cow::Borrowed(suffix),
    }
}

const fn model(
    name: &'static str,
    cores: u16,
    cpus: u16,
    gib: u32,
    templates: &'static [Template],
) -> ChipModel {
    let (name, templates) = (Cow::Borrowed(name), Cow::Borrowed(templates));
    ChipModel { name, cores, cpus, memory_mib: gib * GIB, groups: None, templates }
}

static OF_310P: [Template; 7] = [
    template("vir01", 1, 1, 3 * GIB, Dvpp::Share, "1c"),
    template("vir02_1c", 2, 1, 6 * GIB, Dvpp::Share, "2c.1cpu"),
    template("vir02", 2, 2, 6 * GIB, Dvpp::Share, "2c"),
    template("vir04_3c", 4, 3, 12 * GIB, Dvpp::Share, "4c.3cpu"),
    template("vir04_3c_ndvpp", 4, 3, 12 * GIB, Dvpp::None, "4c.3cpu.ndvpp"),
    template("vir04", 4, 4, 12 * GIB, Dvpp::Share, "4c"),
    template("vir04_4c_dvpp", 4, 4, 12 * GIB, Dvpp::All, "4c.4cpu.dvpp"),
];

static OF_910A: [Template; 4] = [
    template("vir02", 2, 1, 2184, Dvpp::Share, "2c"),
    template("vir04", 4, 1, 4369, Dvpp::Share, "4c"),
    template("vir08", 8, 3, 8738, Dvpp::Share, "8c"),
    template("vir16", 16, 7, 17476, Dvpp::Share, "16c"),
];

/// The first of these exists on 910B only, not on A3.
static OF_24_CORES: [Template; 3] = [
    template("vir03_1c_8g", 3, 1, 8 * GIB, Dvpp::Share, "3c.1cpu.8g"),
    template("vir06_1c_16g", 6, 1, 16 * GIB, Dvpp::Share, "6c.1cpu.16g"),
    template("vir12_3c_32g", 12, 3, 32 * GIB, Dvpp::Share, "12c.3cpu.32g"),
];

static OF_20_CORES: [Template; 2] = [
    template("vir05_1c_16g", 5, 1, 16 * GIB, Dvpp::Share, "5c.1cpu.16g"),
    template("vir10_3c_32g", 10, 3, 32 * GIB, Dvpp::Share, "10c.3cpu.32g"),
];

static OF_910B4: [Template; 4] = [
    template("vir05_1c_8g", 5, 1, 8 * GIB, Dvpp::Share, "5c.1cpu.8g"),
    template("vir10_3c_16g", 10, 3, 16 * GIB, Dvpp::Share, "10c.3cpu.16g"),
    template("vir10_3c_16g_nm", 10, 3, 16 * GIB, Dvpp::None, "10c.3cpu.16g.ndvpp"),
    template("vir10_4c_16g_m", 10, 4, 16 * GIB, Dvpp::All, "10c.4cpu.16g.dvpp"),
];

/// Published AI CPU counts disagree (6 or 7) on the 20-core chips. The 910B4 has 7, which its `_m`
/// and `_nm` halves need; the others are given the safe 6. A count from the driver outranks these.
static MODELS: [ChipModel; 10] = [
    ChipModel {
        name: Cow::Borrowed("310P3"),
        cores: 8,
        cpus: 7,
        memory_mib: 24 * GIB,
        groups: Some(4),
        templates: Cow::Borrowed(&OF_310P),
    },
    model("910A", 30, 14, 32, &OF_910A),
    model("910B1", 25, 6, 64, &OF_24_CORES),
    model("910B2", 24, 6, 64, &OF_24_CORES),
    model("910B2C", 24, 6, 64, &OF_24_CORES),
    model("910B3", 20, 6, 64, &OF_20_CORES),
    model("910B4-1", 20, 6, 64, &OF_20_CORES),
    model("910B4", 20, 7, 32, &OF_910B4),
    model("A3-20", 20, 6, 64, &OF_20_CORES),
    model("A3-24", 24, 6, 64, OF_24_CORES.split_at(1).1),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percent_takes_the_smallest_template_with_enough_cores() {
        for (chip, percent, level, want) in [
            ("310P3", 12, CpuLevel::High, "vir01"),
            ("310P3", 13, CpuLevel::High, "vir02 vir02_1c"),
            ("310P3", 25, CpuLevel::Low, "vir02_1c"),
            ("310P3", 26, CpuLevel::High, "vir04 vir04_3c"),
            ("310P3", 50, CpuLevel::Low, "vir04_3c"),
            ("310P3", 51, CpuLevel::Low, ""),
            ("910B4", 25, CpuLevel::High, "vir05_1c_8g"),
            ("910B4", 50, CpuLevel::High, "vir10_3c_16g"),
        ] {
            let model = ChipModel::named(chip).unwrap();
            let found =
                model.cores_for_percent(percent).map(|cores| model.candidates(cores, level, None));
            let names: Vec<_> =
                found.unwrap_or_default().iter().map(|&at| &*model.templates[at].name).collect();
            assert_eq!(names.join(" "), want, "{percent}% of {chip}");
        }
    }

    #[test]
    fn slices_combine_within_cores_cpus_and_media_hardware() {
        for (chip, slices, want) in [
            ("310P3", "vir04 vir04_3c", true),
            ("310P3", "vir02 vir02 vir02 vir02_1c", true),
            ("310P3", "vir04 vir04", false),
            ("310P3", "vir02 vir02 vir02 vir02", false),
            ("310P3", "vir01 vir01 vir01 vir01 vir01 vir01 vir01", true),
            ("310P3", "vir01 vir01 vir01 vir01 vir01 vir01 vir01 vir01", false),
            ("310P3", "vir04_4c_dvpp vir04_3c_ndvpp", true),
            ("310P3", "vir04_4c_dvpp vir01", false),
            ("910B4", "vir10_4c_16g_m vir10_3c_16g_nm", true),
            ("910B4", "vir10_4c_16g_m vir10_3c_16g", false),
            (
                "910B2",
                "vir03_1c_8g vir03_1c_8g vir03_1c_8g vir03_1c_8g vir03_1c_8g vir03_1c_8g vir03_1c_8g",
                false,
            ),
        ] {
            let model = ChipModel::named(chip).unwrap();
            assert_eq!(
                model.holds(slices.split(' ').map(|name| model.template(name).unwrap())),
                want,
                "{slices}"
            );
        }
    }
}
