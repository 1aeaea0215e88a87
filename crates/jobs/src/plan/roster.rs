//! Which pod has which seat of a job.

use std::{collections::BTreeSet, sync::Arc};

use sirdar_api::{
    core::Pod,
    recovery::{Record, hot_switch},
};

use crate::job::{Dialect, Role};

/// One of a job's pods.
#[derive(Clone, Debug)]
pub struct Member {
    pub pod: Arc<Pod>,
    pub presence: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Live,
    /// Being deleted. How it ends then says nothing about the job.
    Leaving,
    /// It finished by itself, and was deleted before that was recorded.
    Remembered,
}

/// The place of one pod in a job: a role and an index.
pub struct Seat<'a> {
    pub role: &'a Role<'a>,
    pub index: u16,
    /// The pod that counts: never one that is leaving, or that a restart deletes.
    pub holder: Option<&'a Member>,
    /// A pod on its way out, whose name and chips are not free yet.
    pub leaver: Option<&'a Member>,
    /// The pod that takes over by hot switch.
    pub backup: Option<&'a Member>,
}

pub struct Roster<'a> {
    /// In order of rank.
    pub seats: Vec<Seat<'a>>,
    /// Live pods that have no seat, as after scaling down.
    pub surplus: Vec<&'a Member>,
}

impl<'a> Roster<'a> {
    pub fn new(dialect: &'a dyn Dialect, members: &'a [Member], record: &Record) -> Self {
        let (mut seats, mut starts, mut surplus) = (Vec::new(), Vec::new(), Vec::new());
        for role in &dialect.job().roles {
            starts.push((role, seats.len()));
            seats.extend((0..role.replicas).map(|index| Seat {
                role,
                index,
                holder: None,
                leaver: None,
                backup: None,
            }));
        }
        let sources: BTreeSet<_> = members.iter().filter_map(Member::source).collect();
        let present: BTreeSet<_> =
            members.iter().map(Member::name).filter(|name| sources.contains(name)).collect();
        for member in members {
            let position = dialect.seat_of(&member.pod).and_then(|(name, index)| {
                let (_, start) =
                    starts.iter().find(|(role, _)| role.name == name && index < role.replicas)?;
                Some(start + usize::from(index))
            });
            let stays = member.presence != Presence::Leaving && !record.dooms(&member.pod);
            let place = position.map(|position| match (&mut seats[position], member.source()) {
                (seat, _) if !stays => &mut seat.leaver,
                (seat, Some(source)) if present.contains(source) || member.is_called_off() => {
                    &mut seat.backup
                }
                (seat, _) => &mut seat.holder,
            });
            match place {
                Some(place) if place.is_none() => *place = Some(member),
                _ if stays && member.presence == Presence::Live => surplus.push(member),
                _ => {}
            }
        }
        Self { seats, surplus }
    }
}

impl<'a> Seat<'a> {
    pub fn pod(&self) -> Option<&'a Pod> {
        self.holder.map(|member| &*member.pod)
    }

    /// Whether no pod has the seat or is about to.
    pub fn is_vacant(&self) -> bool {
        self.holder.is_none() && self.backup.is_none()
    }
}

impl Member {
    pub fn name(&self) -> &str {
        &self.pod.metadata.name
    }

    pub fn mark(&self, annotation: &str) -> Option<&str> {
        self.pod.metadata.annotations.get(annotation)
    }

    /// If this pod is a backup, the name of the pod that it stands by for.
    pub fn source(&self) -> Option<&str> {
        self.mark(hot_switch::SOURCE_NAME)
            .filter(|_| self.mark(hot_switch::POD_TYPE) == Some(hot_switch::BACKUP))
    }

    pub fn is_called_off(&self) -> bool {
        self.mark(hot_switch::CONTROLLER_REQUEST) == Some(hot_switch::DELETE)
    }
}
