//! Fault codes.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// A fault code. The driver's are of 32 bits; those that software makes up can be wider.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Code(pub u64);

impl Code {
    /// The driver reports a major or critical alarm, and no code for it.
    pub const UNNAMED: Self = Self(0);
    /// The chip does not answer.
    pub const LOST: Self = Self(0x40F8_4E00);
    /// Not a fault: a reset has finished.
    pub const RESET_FINISHED: Self = Self(0x8C2F_A009);
    pub const LINK_DOWN: Self = Self(0x8107_8603);
    /// An uncorrectable HBM error.
    pub const HBM_ERROR: Self = Self(0x80E0_1801);
    /// What the cores report when they run into an [`Self::HBM_ERROR`].
    pub const HBM_ECHOES: [Self; 2] = [Self(0x80C9_8009), Self(0x80CB_8009)];
    /// On 950, a port of the UB fabric is down.
    pub const UB_PORT_DOWN: Self = Self(0x81B1_8603);
    /// Added to [`Self::UB_PORT_DOWN`] where only some chips of the node have it.
    pub const UB_DOWN_ON_SOME: Self = Self(0x2000_1002);
    /// Added to [`Self::UB_PORT_DOWN`] where every chip of the node has it.
    pub const UB_DOWN_ON_ALL: Self = Self(0x2000_0002);
    /// MindCluster's code for slow hardware. A chip that is marked sub-healthy is reported with it.
    pub const SLOW: Self = Self(0x1_1000_1010);

    /// Whether it is a fault of the chip's network, which leaves the chip itself usable.
    pub fn is_of_network(self) -> bool {
        matches!(self, Self::LINK_DOWN | Self(0x8107_8607 | 0x1_1000_0002 | 0x1_1000_1024))
    }
}

impl From<u32> for Code {
    fn from(code: u32) -> Self {
        Self(code.into())
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Readers compare codes as text, and know these two with a leading zero.
        let digits =
            if matches!(*self, Self::UB_DOWN_ON_SOME | Self::UB_DOWN_ON_ALL) { 9 } else { 8 };
        write!(f, "{:0digits$X}", self.0)
    }
}

impl FromStr for Code {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.trim().trim_start_matches("0x").trim_start_matches("0X");
        u64::from_str_radix(digits, 16)
            .map(Self)
            .map_err(|_| format!("{text:?} is not a fault code such as 80E01801"))
    }
}

impl From<Code> for String {
    fn from(code: Code) -> Self {
        code.to_string()
    }
}

impl TryFrom<String> for Code {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
