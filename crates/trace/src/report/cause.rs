//! Why a rank is late.

use std::{fmt, sync::Arc};

use serde::Serialize;

use super::name_ranks;
use crate::time::Span;

/// Each `excess_ns` is over the whole recording, against a typical comparable rank.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Cause {
    /// The same kernels take longer here than elsewhere. Only this cause points at the chip itself.
    SlowKernels {
        excess_ns: i64,
        /// The time of its kernels over what they take elsewhere.
        ratio: f64,
        /// Whether kernels of most kinds are slow, by the same ratio in every step and against every
        /// peer. That is a slow chip; otherwise the rank may only have had larger inputs.
        steady: bool,
        /// Those that lose most, worst first.
        kernels: Vec<SlowKernel>,
    },
    /// Its pipeline stage computes more than the other stages.
    UnbalancedStage { excess_ns: i64, stage: Vec<u32> },
    /// It computes more than its peers, and its kernels are not known to be slower.
    MoreWork { excess_ns: i64 },
    /// Its device sits idle between launches.
    SlowHost { excess_ns: i64 },
    /// Its device sits idle at the start of steps.
    LateStart { excess_ns: i64 },
    /// Data moves slowly, after everyone has arrived.
    SlowLink {
        excess_ns: i64,
        /// The time of its transfers over what they take elsewhere.
        ratio: f64,
        /// The ranks that the evidence fits equally well, itself included.
        suspects: Vec<u32>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SlowKernel {
    pub name: Arc<str>,
    pub ratio: f64,
    pub excess_ns: i64,
}

impl Cause {
    /// Two or three words, with which the sentence begins.
    pub fn label(&self) -> &'static str {
        match self {
            Self::SlowKernels { .. } => "slow kernels",
            Self::UnbalancedStage { .. } => "unbalanced stage",
            Self::MoreWork { .. } => "more work",
            Self::SlowHost { .. } => "host launch gaps",
            Self::LateStart { .. } => "late start",
            Self::SlowLink { .. } => "slow link",
        }
    }

    /// Where to look next.
    pub fn advice(&self) -> &'static str {
        match self {
            Self::SlowKernels { steady: true, .. } => {
                "check the chip's clock, temperature and faults"
            }
            Self::SlowKernels { .. } => {
                "check that its inputs are no larger, and then the chip's clock, temperature and faults"
            }
            Self::UnbalancedStage { .. } => "move layers from this stage to the others",
            Self::MoreWork { .. } => "check how data and parameters are divided among the ranks",
            Self::SlowHost { .. } => {
                "check its CPU binding, other processes on its host, and garbage collection"
            }
            Self::LateStart { .. } => "check its data loader, and what it does between steps",
            Self::SlowLink { .. } => {
                "check the ports, cables and switch that it communicates through"
            }
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.label())?;
        match self {
            Self::SlowKernels { excess_ns, ratio, kernels, .. } => {
                write!(
                    f,
                    "they take {ratio:.2}x as long as on other ranks, {} more",
                    Span(*excess_ns)
                )?;
                kernels.first().map_or(Ok(()), |worst| write!(f, ", most of all {}", worst.name))
            }
            Self::UnbalancedStage { excess_ns, stage } => {
                write!(
                    f,
                    "its pipeline stage ({}) computes {} longer than the others",
                    name_ranks(stage),
                    Span(*excess_ns)
                )
            }
            Self::MoreWork { excess_ns } => {
                write!(f, "it computes {} longer than its peers", Span(*excess_ns))
            }
            Self::SlowHost { excess_ns } => write!(
                f,
                "it sits idle between launches {} longer than its peers",
                Span(*excess_ns)
            ),
            Self::LateStart { excess_ns } => write!(
                f,
                "it sits idle at the start of steps {} longer than its peers",
                Span(*excess_ns)
            ),
            Self::SlowLink { excess_ns, ratio, suspects } => {
                write!(
                    f,
                    "its transfers take {ratio:.2}x as long as others', {} more",
                    Span(*excess_ns)
                )?;
                if suspects.len() > 1 {
                    write!(f, "; the link may be that of any of {}", name_ranks(suspects))?;
                }
                Ok(())
            }
        }
    }
}
