//! How the chips of a node are linked.

use serde::{Deserialize, Serialize};

/// How the chips of a node are linked. Groups are runs of consecutive physical ids.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    /// Every chip reaches every other equally well: a full mesh, or unlinked cards.
    #[default]
    Flat,
    /// The 910: rings 0-3 and 4-7, which cannot talk to each other.
    RingsOfFour,
    /// The 910B with 16 chips: rings 0-7 and 8-15, chip `i` linked to chip `i + 8`.
    RingsOfEight,
    /// Meshes of four, with slower links between them.
    MeshesOfFour,
    /// A3: the two dies of a package.
    Pairs,
    /// The Atlas 300I Duo.
    CardsOfTwo,
    /// The Atlas 300I.
    CardsOfFour,
}
