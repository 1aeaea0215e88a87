//! Which chips of a node serve one request.

use sirdar_npu::{Carved, ChipModel, ChipSet, Layout, PhysicalId, Usage};

use super::{Miss, check};
use crate::{
    Amount, Chip, ChipRequest, Grant, Packing, Part,
    fleet::{Load, MOST_SLOTS, Node, Room, Share},
    mix::Mix,
    shape::Shape,
};

/// The load of a chip whose cores and memory are both all in use.
pub(super) const FULL: u64 = 2 * PARTS;
const PARTS: u64 = 10_000;

/// A request in the terms of one node's hardware.
pub(crate) enum Want {
    Whole(u32),
    /// Positions in the model's templates: the best, then those to fall back to.
    Hard(Vec<usize>),
    Soft,
}

/// What one request gets.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Take {
    Whole {
        chips: ChipSet,
        rank: u8,
    },
    Hard {
        chip: PhysicalId,
        slot: u16,
        template: usize,
        sum: Carved,
        fell_back: bool,
        opens: bool,
        strands: i32,
    },
    Soft {
        chip: PhysicalId,
        slot: u16,
        share: Share,
        sum: Share,
    },
}

impl Want {
    /// `None` if the node could never serve the request.
    pub fn of(node: &Node, request: &ChipRequest, usage: Usage) -> Option<Self> {
        let chips = node.spec.chips.as_ref()?;
        let want = Self::resolve(&request.amount, chips.model.as_ref())?;
        let possible = match (&want, &request.amount) {
            (Self::Whole(count), _) => chips.layout.choose(node.chips, *count, usage).is_some(),
            (Self::Hard(templates), _) => !templates.is_empty(),
            (_, Amount::Share { memory_mib: Some(wanted), .. }) => {
                chips.chips.iter().any(|chip| chip.memory_mib >= *wanted)
            }
            (Self::Soft, _) => true,
        };
        possible.then_some(want)
    }

    pub fn resolve(amount: &Amount, model: Option<&ChipModel>) -> Option<Self> {
        Some(match *amount {
            Amount::Whole(count) => Self::Whole(count),
            Amount::Share { .. } => Self::Soft,
            Amount::Percent { percent: 100, .. } => Self::Whole(1),
            Amount::Percent { percent, level } => match model?.cores_for_percent(percent) {
                Some(cores) => Self::Hard(model?.candidates(cores, level, None)),
                None => Self::Whole(1),
            },
            Amount::Cores { cores, .. } if cores.checked_rem(model?.cores.into())? == 0 => {
                Self::Whole(cores / u32::from(model?.cores))
            }
            Amount::Cores { cores, level, dvpp } => {
                Self::Hard(model?.candidates(cores.try_into().ok()?, level, Some(dvpp)))
            }
        })
    }
}

impl Take {
    pub fn apply(&self, room: &mut Room) {
        match *self {
            Self::Whole { chips, .. } => room.close(chips),
            Self::Hard { chip, slot, sum, .. } => room.slice(chip, Load::Hard(sum), slot),
            Self::Soft { chip, slot, sum, .. } => room.slice(chip, Load::Soft(sum), slot),
        }
    }

    pub fn fell_back(&self) -> bool {
        matches!(self, Self::Hard { fell_back: true, .. })
    }

    pub fn grants(&self, node: &Node) -> Vec<Grant> {
        match *self {
            Self::Whole { chips, .. } => {
                chips.iter().map(|chip| Grant { chip, part: Part::Whole }).collect()
            }
            Self::Hard { chip, slot, template, .. } => {
                let model = node.model().expect("a hard slice is taken from a model");
                vec![Grant {
                    chip,
                    part: Part::Hard {
                        template: model.templates[template].name.as_ref().into(),
                        slot,
                    },
                }]
            }
            Self::Soft { chip, slot, share: Share { percent, memory_mib, policy }, .. } => {
                vec![Grant { chip, part: Part::Soft { percent, memory_mib, policy, slot } }]
            }
        }
    }
}

/// Whether the node has chips of the kind that is asked for, in the right mode.
pub(super) fn offered(node: &Node, request: &ChipRequest) -> Result<(), Miss> {
    let chips =
        node.spec.chips.as_ref().filter(|_| !node.chips.is_empty()).ok_or(Miss::NoSuchChips)?;
    check(chips.resource == request.resource, Miss::NoSuchChips)?;
    check(
        request.families.is_empty() || request.families.contains(&chips.family),
        Miss::NoSuchChips,
    )?;
    check(chips.slicing == request.slicing, Miss::Mode)?;
    check(request.chip_name.as_ref().is_none_or(|name| *name == chips.chip_name), Miss::Pin)?;
    check(!pinned(node, request).is_empty(), Miss::Pin)
}

pub(super) fn take(
    node: &Node,
    room: &Room,
    shape: &Shape,
    request: &ChipRequest,
    mix: Option<&Mix>,
) -> Result<Take, Miss> {
    let allowed = pinned(node, request);
    let usable = node.usable(shape) & allowed;
    match Want::resolve(&request.amount, node.model()).ok_or(Miss::NoSuchChips)? {
        Want::Whole(count) => {
            check((allowed - room.taken).len() >= count, Miss::Chips)?;
            check((usable - room.taken).len() >= count, Miss::FaultyChips)?;
            whole(node, usable - room.taken, count, shape).ok_or(Miss::Topology)
        }
        Want::Hard(templates) => {
            hard(node, room, usable, &templates, request.chip_order).ok_or(Miss::Slice)
        }
        Want::Soft => soft(node, room, usable, request, mix).ok_or(Miss::Slice),
    }
}

fn pinned(node: &Node, request: &ChipRequest) -> ChipSet {
    match (&request.die, &node.spec.chips) {
        (Some(_), Some(chips)) => {
            chips.chips.iter().filter(|chip| chip.die == request.die).map(|chip| chip.id).collect()
        }
        _ => node.chips,
    }
}

fn whole(node: &Node, free: ChipSet, count: u32, shape: &Shape) -> Option<Take> {
    let layout = node.spec.chips.as_ref()?.layout;
    let hinted = shape
        .hint
        .filter(|_| layout == Layout::Flat)
        .and_then(|hint| hint.layout.choose(free, count, shape.usage));
    let own = layout.choose(free, count, shape.usage)?;
    Some(Take::Whole { chips: hinted.unwrap_or(own).chips, rank: own.rank })
}

/// The chips that have a free slot, each with its load. Of like idle chips only the first is given.
fn open_chips<'a>(
    node: &'a Node,
    room: &'a Room,
    usable: ChipSet,
) -> impl Iterator<Item = (&'a Chip, Option<Load>)> {
    let mut last_idle = None;
    (usable - room.closed).iter().filter_map(move |id| {
        let (chip, sliced) = (node.chip(id)?, room.slices_of(id));
        let has_slot = sliced.map_or(0, |sliced| sliced.count) < chip.slots.min(MOST_SLOTS);
        let repeats = has_slot
            && sliced.is_none()
            && last_idle.replace(chip.memory_mib) == Some(chip.memory_mib);
        (has_slot && !repeats).then_some((chip, sliced.map(|sliced| sliced.load)))
    })
}

fn hard(
    node: &Node,
    room: &Room,
    usable: ChipSet,
    templates: &[usize],
    order: Packing,
) -> Option<Take> {
    let model = node.model()?;
    templates.iter().enumerate().find_map(|(choice, &template)| {
        let fitting = open_chips(node, room, usable).filter_map(|(chip, load)| {
            let before = match load {
                None => Carved::default(),
                Some(Load::Hard(carved)) => carved,
                Some(Load::Soft(_)) => return None,
            };
            let sum = before.with(&model.templates[template]);
            sum.fits(model).then(|| {
                (chip.id, load.is_none(), sum, stranded(model, sum) - stranded(model, before))
            })
        });
        let (chip, opens, sum, strands) =
            fitting.min_by_key(|&(_, opens, sum, strands)| match order {
                Packing::LeastWaste => (i32::from(opens), strands, -i32::from(sum.cores)),
                Packing::Binpack => (-i32::from(sum.cores), strands, 0),
                Packing::Spread => (i32::from(sum.cores), strands, 0),
            })?;
        Some(Take::Hard {
            chip,
            slot: room.next_slot(chip),
            template,
            sum,
            fell_back: choice > 0,
            opens,
            strands,
        })
    })
}

/// The cores that stay idle when the chip is filled up with the templates thriftiest in AI CPUs.
fn stranded(model: &ChipModel, mut carved: Carved) -> i32 {
    loop {
        let fitting = model
            .templates
            .iter()
            .filter(|template| template.cores > 0 && carved.with(template).fits(model));
        match fitting.max_by_key(|template| {
            1000 * u32::from(template.cores) / u32::from(template.cpus.max(1))
        }) {
            Some(template) => carved = carved.with(template),
            None => return i32::from(model.cores) - i32::from(carved.cores),
        }
    }
}

fn soft(
    node: &Node,
    room: &Room,
    usable: ChipSet,
    request: &ChipRequest,
    mix: Option<&Mix>,
) -> Option<Take> {
    let Amount::Share { percent, memory_mib, policy } = request.amount else { return None };
    let fitting = open_chips(node, room, usable).filter_map(|(chip, load)| {
        let share = Share { percent, memory_mib: memory_mib.unwrap_or(chip.memory_mib), policy };
        let sum = match load {
            None => share,
            Some(Load::Soft(before)) => before.with(share)?,
            Some(Load::Hard(_)) => return None,
        };
        (sum.percent <= 100 && sum.memory_mib <= chip.memory_mib)
            .then_some((chip, load, share, sum))
    });
    let (chip, _, share, sum) = fitting.min_by_key(|&(chip, load, _, sum)| {
        let used = load.map_or(0, |load| chip_load(node, chip, load)) as i64;
        match (request.chip_order, mix) {
            (Packing::LeastWaste, Some(mix)) => (
                mix.chip_waste(node, chip, Some(Load::Soft(sum)))
                    - mix.chip_waste(node, chip, load),
                -used,
            ),
            (Packing::LeastWaste | Packing::Binpack, _) => (0, -used),
            (Packing::Spread, _) => (0, used),
        }
    })?;
    Some(Take::Soft { chip: chip.id, slot: room.next_slot(chip.id), share, sum })
}

/// The used share of cores plus that of memory, out of [`FULL`].
fn chip_load(node: &Node, chip: &Chip, load: Load) -> u64 {
    let share = |used: u32, of: u32| (PARTS * u64::from(used) / u64::from(of.max(1))).min(PARTS);
    match load {
        Load::Hard(carved) => {
            2 * share(carved.cores.into(), node.model().map_or(1, |model| model.cores.into()))
        }
        Load::Soft(sum) => share(sum.percent, 100) + share(sum.memory_mib, chip.memory_mib),
    }
}

/// The mean load of a node's chips, out of [`FULL`].
pub(super) fn node_load(node: &Node, room: &Room) -> u64 {
    let open = room.sliced.iter().filter(|sliced| !room.closed.contains(sliced.chip));
    let slices: u64 =
        open.filter_map(|sliced| Some(chip_load(node, node.chip(sliced.chip)?, sliced.load))).sum();
    (slices + FULL * u64::from((room.closed & node.chips).len()))
        / u64::from(node.chips.len().max(1))
}

/// The percent of a chip that is free on all healthy chips together.
pub(super) fn free_percent(node: &Node, room: &Room) -> u32 {
    let open =
        room.sliced.iter().filter(|sliced| (node.healthy - room.closed).contains(sliced.chip));
    let used = |load| match load {
        Load::Hard(carved) => {
            100 * u32::from(carved.cores)
                / node.model().map_or(1, |model| model.cores.max(1).into())
        }
        Load::Soft(sum) => sum.percent,
    };
    100 * (node.healthy - room.taken).len()
        + open.map(|sliced| 100u32.saturating_sub(used(sliced.load))).sum::<u32>()
}
