//! Lifecycle policies: which event leads to which action.

use std::time::Duration;

use sirdar_api::{recovery::Scope, volcano_job::Policy};

use super::{invalid, unsupported};
use crate::job::{Action, End, Event, Invalid, Reaction};

const EVENTS: [(&str, Trigger); 7] = [
    ("*", Trigger::Any),
    ("PodFailed", Trigger::PodFailed),
    ("PodEvicted", Trigger::PodEvicted),
    ("PodPending", Trigger::PodPending),
    ("TaskCompleted", Trigger::TaskCompleted),
    ("TaskFailed", Trigger::TaskFailed),
    ("Unknown", Trigger::Unknown),
];
const ACTIONS: [(&str, Action); 6] = [
    ("RestartJob", Action::Restart(Scope::Job)),
    ("RestartTask", Action::Restart(Scope::Task)),
    ("RestartPod", Action::Restart(Scope::Pod)),
    ("CompleteJob", Action::End(End::Succeeded)),
    ("AbortJob", Action::End(End::Aborted)),
    ("TerminateJob", Action::End(End::Terminated)),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trigger {
    Any,
    PodFailed,
    PodEvicted,
    PodPending,
    TaskCompleted,
    TaskFailed,
    Unknown,
    ExitCode(i64),
}

/// The policies of a job or of one task. The first that matches counts.
pub struct Policies(Vec<(Trigger, Reaction)>);

impl Policies {
    pub fn read(owner: &str, policies: &[Policy]) -> Result<Self, Invalid> {
        let mut rules = Vec::<(Trigger, Reaction)>::new();
        for (position, policy) in policies.iter().enumerate() {
            let field = format!("{owner}.policies[{position}]");
            let after =
                policy.timeout.as_deref().map_or(Ok(Duration::ZERO), humantime::parse_duration);
            let after = after.map_err(|_| {
                invalid(format_args!("{field}.timeout"), "must be a duration such as 1m30s")
            })?;
            let reaction = Reaction {
                action: look_up(&ACTIONS, &policy.action, &format!("{field}.action"))?,
                after,
            };
            let events =
                policy.events.iter().chain([&policy.event]).filter(|event| !event.is_empty());
            let events = events.map(|event| look_up(&EVENTS, event, &format!("{field}.event")));
            let triggers = match (events.collect::<Result<Vec<_>, _>>()?, policy.exit_code) {
                (events, None) if !events.is_empty() => events,
                (events, Some(code)) if events.is_empty() && code != 0 => {
                    vec![Trigger::ExitCode(code)]
                }
                _ => return Err(invalid(field, "needs either events or an exitCode other than 0")),
            };
            if rules.iter().any(|(earlier, _)| triggers.contains(earlier)) {
                return Err(invalid(field, "repeats the event or exit code of an earlier policy"));
            }
            rules.extend(triggers.into_iter().map(|trigger| (trigger, reaction)));
        }
        Ok(Self(rules))
    }

    pub fn react(&self, event: Event) -> Option<Reaction> {
        let (named, exit_code) = match event {
            Event::PodFailed(pod) => {
                let exit = pod
                    .status
                    .container_statuses
                    .first()
                    .and_then(|first| first.state.terminated.as_ref());
                (Trigger::PodFailed, exit.map(|exit| Trigger::ExitCode(exit.exit_code.into())))
            }
            Event::PodEvicted => (Trigger::PodEvicted, None),
            Event::PodPending => (Trigger::PodPending, None),
            Event::ContainersRestarted(_) => (Trigger::TaskFailed, None),
            Event::RoleCompleted => (Trigger::TaskCompleted, None),
            Event::GangBroken => (Trigger::Unknown, None),
        };
        let (_, reaction) = self.0.iter().find(|(trigger, _)| {
            [Some(named), Some(Trigger::Any), exit_code].contains(&Some(*trigger))
        })?;
        // Every pod is pending at first, so that is an event only with a timeout.
        (named != Trigger::PodPending || !reaction.after.is_zero()).then_some(*reaction)
    }
}

fn look_up<T: Copy>(table: &[(&str, T)], name: &str, field: &str) -> Result<T, Invalid> {
    table.iter().find(|(known, _)| *known == name).map(|(_, found)| *found).ok_or_else(|| {
        let known: Vec<_> = table.iter().map(|(known, _)| *known).collect();
        unsupported(
            format_args!("{field} {name:?}"),
            format_args!("use one of {}", known.join(", ")),
        )
    })
}
