//! `sirdar chip`: an operator's hand on one chip.

use std::time::Duration;

use serde::Serialize;
use sirdar_agent::operator;
use sirdar_api::{
    chip_state::{Action, Record, Request, Stage},
    report::chip_id,
};
use sirdar_npu::{FaultLevel, PhysicalId};

use crate::{
    output::{OutputArgs, plain},
    runtime::{self, ClusterArgs},
};

const EXAMPLES: &str = "\
Examples:
  sirdar chip isolate node-7 3 --reason 'ECC errors, ticket 4711'
  sirdar chip reset node-7 3
  sirdar chip release node-7 Ascend910-3";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    /// How long to wait for the node's agent. After that the request stays queued for it
    #[arg(long, global = true, default_value = "10s", value_parser = humantime::parse_duration, value_name = "TIME")]
    timeout: Duration,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Report a chip as unhealthy until it is released
    Isolate(Target),
    /// Undo an isolation, an escalation, a sub-healthy mark, or a reset that has not begun
    Release(Target),
    /// Reset a chip, and those wired to it, once no pod and no process uses them
    Reset(Target),
}

#[derive(clap::Args)]
struct Target {
    node: String,
    /// Its physical id, or a name such as Ascend910-3
    #[arg(value_parser = parse_chip)]
    chip: PhysicalId,
    /// Why, for the chip's history
    #[arg(long, default_value = "", hide_default_value = true, value_name = "TEXT")]
    reason: String,
}

#[derive(Serialize)]
struct Outcome {
    node: String,
    chip: PhysicalId,
    action: Action,
    /// Whether the agent has recorded the request. If not, it is still queued.
    applied: bool,
    message: String,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let (action, Target { node, chip, reason }) = match args.verb {
        Verb::Isolate(target) => (Action::Isolate, target),
        Verb::Release(target) => (Action::Release, target),
        Verb::Reset(target) => (Action::Reset, target),
    };
    let request = Request { chip, action, note: reason };
    let record = runtime::block_on(async {
        operator::submit(&args.cluster.connect().await?, &node, &request, args.timeout).await
    })?;
    let message = match &record {
        Some(record) => describe(record, chip, action)
            .map_err(|why| anyhow::anyhow!("{node} chip {chip} is not reset: {}", plain(&why)))?,
        None => {
            "the node's agent has not answered; the request takes effect when it is back".to_owned()
        }
    };
    let outcome = Outcome { node, chip, action, applied: record.is_some(), message };
    args.output
        .print(&outcome, |it| format!("{} chip {}: {}\n", it.node, it.chip, plain(&it.message)))
}

/// What came of a request; or else why a reset has not begun.
fn describe(record: &Record, id: PhysicalId, action: Action) -> Result<String, String> {
    let Some(chip) = record.chips.get(&id) else {
        let gone = "the driver no longer lists it";
        return if action == Action::Reset {
            Err(gone.to_owned())
        } else {
            Ok(format!("forgotten, as {gone}"))
        };
    };
    Ok(match (action, record.reset_of(id)) {
        (Action::Isolate, _) => "isolated until `sirdar chip release`".to_owned(),
        (Action::Release, _) => match chip.level.filter(|level| *level > FaultLevel::SubHealth) {
            Some(level) => {
                format!("released, but a fault keeps it at {level}: see `sirdar get chips`")
            }
            None => "released".to_owned(),
        },
        (_, Some(reset)) => {
            let group: Vec<_> = reset.group.iter().map(ToString::to_string).collect();
            let state = match &reset.stage {
                Stage::Waiting(obstacle) if obstacle.is_empty() => {
                    "it begins once they are found idle".to_owned()
                }
                Stage::Waiting(obstacle) => format!("it waits because {obstacle}"),
                stage => format!("it is {}", stage.name()),
            };
            format!(
                "its reset takes chips {}, and {state}. `sirdar get chips` shows the outcome",
                group.join(",")
            )
        }
        (_, None) => return Err(chip.history.last().map(|it| it.text.clone()).unwrap_or_default()),
    })
}

fn parse_chip(text: &str) -> Result<PhysicalId, &'static str> {
    text.parse()
        .ok()
        .or_else(|| chip_id(text))
        .ok_or("give a physical id such as 3, or a name such as Ascend910-3")
}
