//! Resets, made by a process of their own. A reset holds the library for as long as it lasts, and the other chips'
//! health must be watched meanwhile.
//!
//! A new process cannot name a chip that is lost, though (see [`super::roll`]). Then the reset is made here after all.

use std::{
    io::Read,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread::sleep,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use sirdar_npu::Family;

use super::{
    DcmiOptions,
    library::{Library, out},
    roll::Roll,
    worker::Worker,
};
use crate::{Address, Error, Result};

const OUT_OF_BAND: i32 = 0;
const IN_BAND: i32 = 1;
/// How long a chip is given to come back on the bus after an out-of-band reset.
const POWER_CYCLE: Duration = Duration::from_secs(3);
/// Marks our line among whatever the library prints.
const VERDICT: &str = "reset failed: ";
/// The verdict of a child that has touched nothing.
const DECLINED: &str = "a new process does not find the same chips";

#[derive(Serialize, Deserialize)]
struct Order {
    library: PathBuf,
    roll: Roll,
    chip: Address,
    step: Step,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Step {
    InBand,
    OutOfBand,
    Rescan,
}

pub fn perform(
    worker: &Worker,
    options: &DcmiOptions,
    library: &Path,
    chip: Address,
    step: Step,
) -> Result<()> {
    let (roll, family) =
        worker.run(|library| Ok((library.roll.borrow().clone(), library.family.get())))?;
    let roll = roll.filter(|roll| roll.chips.contains(&chip)).ok_or(Error::Lost)?;
    // The two chips of a 310P card reset together, and only the first takes the call.
    let chip =
        if family == Some(Family::Ascend310P) { Address { device: 0, ..chip } } else { chip };
    match delegate(options, &Order { library: library.to_owned(), roll, chip, step }) {
        Err(Error::Failed(verdict)) if verdict == DECLINED => {
            worker.run_within(options.reset_deadline, move |library| call(library, chip, step))
        }
        outcome => outcome,
    }
}

fn delegate(options: &DcmiOptions, order: &Order) -> Result<()> {
    let failed = |cause: &dyn std::fmt::Display| {
        Error::Failed(format!("cannot run the reset's process: {cause}"))
    };
    let (program, arguments) =
        options.helper.split_first().ok_or_else(|| failed(&"no program is set"))?;
    let order = serde_json::to_string(order).map_err(|cause| failed(&cause))?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .arg(order)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn().map_err(|cause| failed(&cause))?;
    let (said, heard) = std::sync::mpsc::channel();
    let mut output = child.stdout.take();
    // The pipe closes when the child ends, and it is drained meanwhile, however much the library prints.
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        let _ = output.as_mut().map(|output| output.read_to_end(&mut bytes));
        let _ = said.send(String::from_utf8_lossy(&bytes).into_owned());
    });
    let Ok(text) = heard.recv_timeout(options.reset_deadline) else {
        let _ = child.kill();
        // A process that is stuck in the kernel does not die at once.
        std::thread::spawn(move || child.wait());
        return Err(Error::Hung("a reset"));
    };
    let status = child.wait().map_err(|cause| failed(&cause))?;
    match text.rsplit_once(VERDICT) {
        _ if status.success() => Ok(()),
        Some((_, cause)) => Err(Error::Failed(cause.lines().next().unwrap_or_default().to_owned())),
        None => Err(Error::Failed(format!("the reset's process ended with {status}"))),
    }
}

pub fn carry_out(order: &str) -> Result<()> {
    let order = serde_json::from_str(order)
        .map_err(|cause| Error::Failed(format!("the order is malformed: {cause}")));
    order.and_then(|order| obey(&order)).inspect_err(|cause| println!("{VERDICT}{cause}"))
}

fn obey(order: &Order) -> Result<()> {
    let library = Library::load(&order.library).map_err(Error::Failed)?;
    if !library
        .enrol()
        .is_ok_and(|own| order.roll.chips.iter().all(|chip| own.chips.contains(chip)))
    {
        return Err(Error::Failed(DECLINED.to_owned()));
    }
    call(&library, order.chip, order.step)
}

fn call(library: &Library, chip: Address, step: Step) -> Result<()> {
    match step {
        Step::InBand => library.reset(chip, IN_BAND),
        Step::Rescan => library.rescan(chip),
        Step::OutOfBand => {
            let state = out(|state| library.out_of_band_state(chip, state))?;
            if state != 1 {
                return Err(Error::Failed(format!(
                    "the out-of-band channel is in state {state}: it needs the host's IPMI driver"
                )));
            }
            match library.pre_reset(chip) {
                Err(Error::Unsupported(_)) => library.newer_pre_reset(chip)?,
                other => other?,
            }
            // The chip is off the bus now, so it is looked for even if the reset fails.
            let reset = library.reset(chip, OUT_OF_BAND).inspect(|()| sleep(POWER_CYCLE));
            reset.and(library.rescan(chip))
        }
    }
}
