//! The names of chips and of their Kubernetes resources.

use sirdar_npu::{Family, PhysicalId};

use super::BadReport;

/// How the name of every NPU resource begins.
pub const VENDOR: &str = "huawei.com/";

/// Chips that share a resource name. Several families can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ChipKind {
    Ascend910,
    Ascend310P,
    Ascend310,
    Npu,
}

impl ChipKind {
    pub const ALL: [Self; 4] = [Self::Ascend910, Self::Ascend310P, Self::Ascend310, Self::Npu];

    pub const fn of(family: Family) -> Self {
        match family {
            Family::Ascend910 | Family::Ascend910B | Family::A3 => Self::Ascend910,
            Family::Ascend310P => Self::Ascend310P,
            Family::Ascend310 | Family::Ascend310B => Self::Ascend310,
            Family::Ascend950 => Self::Npu,
        }
    }

    pub fn from_resource(resource: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.resource() == resource)
    }

    /// The resource of whole chips.
    pub const fn resource(self) -> &'static str {
        match self {
            Self::Ascend910 => "huawei.com/Ascend910",
            Self::Ascend310P => "huawei.com/Ascend310P",
            Self::Ascend310 => "huawei.com/Ascend310",
            Self::Npu => "huawei.com/npu",
        }
    }

    /// The part of a chip's name before `-<id>`.
    pub fn prefix(self) -> &'static str {
        &self.resource()[VENDOR.len()..]
    }

    /// Such as `Ascend910-3`.
    pub fn name(self, chip: PhysicalId) -> String {
        format!("{}-{chip}", self.prefix())
    }

    /// A comma list of names, sorted as text: `Ascend910-10` comes before `Ascend910-2`.
    pub fn join(self, chips: impl IntoIterator<Item = PhysicalId>) -> String {
        let mut names: Vec<_> = chips.into_iter().map(|chip| self.name(chip)).collect();
        names.sort();
        names.join(",")
    }
}

/// The chip behind a name: `Ascend910-3`, a share of it (`Ascend310P-3-17`) or a slice of it (`Ascend310P-2c-100-3`).
pub fn chip_id(name: &str) -> Option<PhysicalId> {
    let (_, rest) = name.trim().split_once('-')?;
    let mut parts = rest.split('-');
    // A dynamic slice ends in `_<group>`.
    parts.next()?.parse().ok().or_else(|| parts.next_back()?.split('_').next()?.parse().ok())
}

/// The chips of a comma list of names, in its order.
pub fn chip_ids<C: FromIterator<PhysicalId>>(list: &str) -> Result<C, BadReport> {
    let names = list.split(',').filter(|name| !name.trim().is_empty());
    names.map(|name| chip_id(name).ok_or_else(|| BadReport::ChipName(name.to_owned()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_name_leads_to_its_chip() {
        for (name, want) in [
            ("Ascend910-3", Some(3)),
            (" npu-12\r\n", Some(12)),
            ("Ascend310P-3-17", Some(3)),
            ("Ascend310P-2c.1cpu-100-3", Some(3)),
            ("Ascend310P-2c-100-3_0", Some(3)),
            ("Ascend310P-VPro-3", Some(3)),
            ("Ascend910", None),
            ("Ascend910-", None),
            ("Ascend910-70000", None),
        ] {
            assert_eq!(chip_id(name), want.map(PhysicalId), "{name}");
        }
        assert_eq!(ChipKind::Npu.join([2, 10].map(PhysicalId)), "npu-10,npu-2");
    }
}
