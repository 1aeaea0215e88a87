//! Communication calls, and what their names say about them.

use std::{fmt, hash::BuildHasher};

use serde::Serialize;

use crate::SliceId;

/// One rank's part in a collective, send or receive.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Collective {
    pub start: i64,
    pub end: i64,
    pub op: Op,
    pub group: Group,
    /// Its number within the group, if the profiler gave one.
    pub sequence: Option<u32>,
    /// Stands for the size of the message; equal on all members.
    pub size: Option<u32>,
    pub step: Option<u32>,
    /// Absent when it comes from `communication.json`.
    pub slice: Option<SliceId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Op {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Barrier,
    /// Broadcast, reduce, gather or scatter: one member is the root.
    Rooted,
    /// A send, a receive or a batch of both.
    SendReceive,
    #[default]
    Unknown,
}

/// The communicator of a call, as far as one rank's trace tells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    /// The last three digits of the group's hash, which can collide, and the hash if it is known.
    Hccl { digits: u16, hash: Option<u64> },
    /// A hash of the name and members of a PyTorch process group.
    Named(u64),
    /// Older NCCL kernels name no group, but each communicator has a stream of its own.
    Stream(u32),
    /// gloo names no group at all.
    #[default]
    Gloo,
}

impl Collective {
    pub fn duration(&self) -> i64 {
        self.end - self.start
    }

    /// Reads `hcom_<op>__<group digits>_<index>_<iteration>`, or a graph-mode name.
    pub(crate) fn hccl(name: &str) -> Self {
        let numbers = || {
            let mut fields = name.rsplit('_').skip(1);
            let sequence = fields.next()?.parse().ok()?;
            Some((fields.next()?.parse().ok()?, sequence))
        };
        let op = Op::named(name.rsplit('/').next().unwrap_or(name));
        match numbers() {
            Some((digits, sequence)) => {
                let group = Group::Hccl { digits, hash: None };
                Self { op, group, sequence: Some(sequence), ..Self::default() }
            }
            // A graph names each node once, and runs it in every iteration.
            None => {
                let size = Some(fingerprint(name.as_bytes()) as u32);
                Self { op, group: Group::Stream(0), size, ..Self::default() }
            }
        }
    }

    /// Records the size of the message, unless members may differ in it.
    pub(crate) fn sized(mut self, size: Option<&[u8]>) -> Self {
        if !matches!(self.op, Op::AllToAll | Op::SendReceive | Op::Unknown) {
            self.size = size.map(|size| fingerprint(size) as u32).or(self.size);
        }
        self
    }

    /// Whether two ranks' calls could be the same one.
    pub(crate) fn resembles(&self, other: &Self) -> bool {
        self.op == other.op && self.size.zip(other.size).is_none_or(|(a, b)| a == b)
    }
}

impl Op {
    /// Finds the operation in a kernel's, operator's or annotation's name.
    pub(crate) fn named(name: &str) -> Self {
        let letters = name.chars().take_while(|&c| c != '(').filter(char::is_ascii_alphabetic);
        let name: String = letters.map(|c| c.to_ascii_lowercase()).collect();
        let words = [
            ("allreduce", Self::AllReduce),
            ("allgather", Self::AllGather),
            ("reducescatter", Self::ReduceScatter),
            ("alltoall", Self::AllToAll),
            ("barrier", Self::Barrier),
            ("send", Self::SendReceive),
            ("recv", Self::SendReceive),
            ("receive", Self::SendReceive),
            ("broadcast", Self::Rooted),
            ("reduce", Self::Rooted),
            ("gather", Self::Rooted),
            ("scatter", Self::Rooted),
        ];
        words.iter().find(|(word, _)| name.contains(word)).map_or(Self::Unknown, |&(_, op)| op)
    }

    /// Whether no member ends before the last has started, so that the ends nearly coincide.
    pub fn synchronizes(self) -> bool {
        !matches!(self, Self::Rooted | Self::SendReceive | Self::Unknown)
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AllReduce => "all-reduce",
            Self::AllGather => "all-gather",
            Self::ReduceScatter => "reduce-scatter",
            Self::AllToAll => "all-to-all",
            Self::Barrier => "barrier",
            Self::Rooted => "rooted collective",
            Self::SendReceive => "send/receive",
            Self::Unknown => "collective",
        })
    }
}

impl Group {
    /// What is left when everything that only some ranks may know is dropped.
    pub(crate) fn family(self) -> Self {
        match self {
            Self::Hccl { digits, .. } => Self::Hccl { digits, hash: None },
            Self::Stream(_) => Self::Stream(0),
            Self::Named(_) | Self::Gloo => self,
        }
    }

    /// Whether two ranks could mean the same communicator.
    pub(crate) fn could_be(self, other: Self) -> bool {
        match (self, other) {
            (Self::Hccl { hash: Some(a), .. }, Self::Hccl { hash: Some(b), .. }) => a == b,
            _ => self.family() == other.family(),
        }
    }

    /// Adopts the one among `hashes` that ends in this group's digits, if there is just one.
    pub(crate) fn identify(&mut self, hashes: &[u64]) {
        if let Self::Hccl { digits, hash: hash @ None } = self {
            let mut fitting = hashes.iter().filter(|&&hash| hash % 1000 == u64::from(*digits));
            *hash = fitting.next().copied().filter(|first| fitting.all(|other| other == first));
        }
    }
}

/// The profiler's hash of an HCCL communicator's name. A name of digits is a hash already.
pub(crate) fn hccl_hash(name: &str) -> u64 {
    let lane = |factor: u32| {
        name.bytes().fold(0u32, |sum, byte| sum.wrapping_mul(factor).wrapping_add(byte.into()))
    };
    let is_hash = |hash: &u64| *hash > u64::from(u32::MAX);
    name.parse()
        .ok()
        .filter(is_hash)
        .unwrap_or_else(|| u64::from(lane(29)) << 32 | u64::from(lane(131)))
}

/// A hash that is the same for every rank.
pub(crate) fn fingerprint(bytes: &[u8]) -> u64 {
    foldhash::quality::FixedState::default().hash_one(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operations_are_found_in_every_spelling() {
        for (name, want) in [
            ("hcom_reduceScatter__097_4_1", Op::ReduceScatter),
            ("hcom_batchSendRecv__128_3_1", Op::SendReceive),
            ("hcom_alltoallv__128_3_1", Op::AllToAll),
            ("ncclDevKernel_Reduce_Sum_f32_RING_LL(ncclDevComm*)", Op::Rooted),
            ("_allgather_base", Op::AllGather),
            ("gloo:all_reduce", Op::AllReduce),
            ("ncclDevKernel_Generic(ncclSendArgs)", Op::Unknown),
        ] {
            assert_eq!(Op::named(name), want, "{name}");
        }
    }

    #[test]
    fn an_hccl_name_gives_the_group_and_the_number() {
        let mut call = Collective::hccl("hcom_allReduce__612_5_1");
        call.group.identify(&[hccl_hash("group_name_3"), hccl_hash("group_name_0")]);
        assert_eq!(call.group, Group::Hccl { digits: 612, hash: Some(5862276093215481612) });
        assert_eq!((call.op, call.sequence), (Op::AllReduce, Some(5)));
    }
}
