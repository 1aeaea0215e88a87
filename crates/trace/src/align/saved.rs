//! An alignment as it is applied and saved: a clock for each side of each rank.

use std::{collections::BTreeMap, path::Path};

use serde::{Deserialize, Serialize};

use super::{Alignment, Clock, clock::MOST_DRIFT_PPM};
use crate::{Error, Result, Side, export::write_file, input::read_side_file, time::LATEST};

const VERSION: u32 = 1;

/// The content of an alignment file. A rank that is not listed keeps its own clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clocks {
    version: u32,
    pub base_rank: u32,
    pub ranks: BTreeMap<u32, RankClocks>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RankClocks {
    pub host: Clock,
    pub device: Clock,
}

impl RankClocks {
    pub fn both(clock: Clock) -> Self {
        Self { host: clock, device: clock }
    }

    pub fn of(&self, side: Side) -> Clock {
        match side {
            Side::Host => self.host,
            Side::Device => self.device,
        }
    }
}

impl Clocks {
    /// Every rank on its own clock.
    pub fn raw(base_rank: u32) -> Self {
        Self { version: VERSION, base_rank, ranks: BTreeMap::new() }
    }

    pub fn of(&self, rank: u32) -> RankClocks {
        self.ranks.get(&rank).copied().unwrap_or_default()
    }

    pub fn set(&mut self, rank: u32, side: Side, clock: Clock) {
        let clocks = self.ranks.entry(rank).or_default();
        match side {
            Side::Host => clocks.host = clock,
            Side::Device => clocks.device = clock,
        }
    }

    /// Reads and checks the text of an alignment file.
    ///
    /// # Errors
    /// What is wrong with it.
    pub fn parse(text: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Versioned { version } =
            serde_json::from_slice(text).map_err(|error| error.to_string())?;
        if version != VERSION {
            return Err(format!(
                "it has version {version}, and this program reads version {VERSION}"
            ));
        }
        let clocks: Self = serde_json::from_slice(text).map_err(|error| error.to_string())?;
        for (rank, sides) in &clocks.ranks {
            for Clock { offset_ns, drift_ppm, at_ns } in [sides.host, sides.device] {
                if drift_ppm.abs() >= MOST_DRIFT_PPM || !(-LATEST..=LATEST).contains(&offset_ns) {
                    return Err(format!("the offset or drift of rank {rank} is out of range"));
                }
                if drift_ppm != 0.0 && at_ns == 0 {
                    return Err(format!(
                        "rank {rank} has a drift, but no `at_ns` to count it from"
                    ));
                }
            }
        }
        Ok(clocks)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = read_side_file(path).map_err(Error::reading(path))?;
        Self::parse(&text).map_err(|reason| Error::BadAlignment { path: path.to_owned(), reason })
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        write_file(path, |out| {
            let written = serde_json::to_writer_pretty(&mut *out, self).map_err(Into::into);
            written.and_then(|()| writeln!(out)).map_err(Error::writing(path))
        })
    }
}

/// The profiler has put a rank's device times on its host's clock, so both sides move alike.
impl From<&Alignment> for Clocks {
    fn from(alignment: &Alignment) -> Self {
        let ranks =
            alignment.ranks.iter().map(|aligned| (aligned.rank, RankClocks::both(aligned.clock)));
        Self { ranks: ranks.collect(), ..Self::raw(alignment.base_rank) }
    }
}
