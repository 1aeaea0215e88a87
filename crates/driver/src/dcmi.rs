//! The vendor's management library, `libdcmi.so`, loaded at run time.
//!
//! The library must not be called from two threads at once, and a call can block for ever. So one thread makes every
//! call, and callers give up on it after a deadline. Resets take long, and are made by a child process.

mod abi;
mod inventory;
mod library;
mod queries;
mod reset;
mod roll;
mod telemetry;
mod worker;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::{PoisonError, RwLock},
    time::Duration,
};

use library::Library;
use reset::Step;
use worker::Worker;

use crate::{
    Address, Channel, Driver, Error, Health, Inventory, Links, Process, Readings, Result, Sink,
    Slice,
};

const FILE: &str = "libdcmi.so";
/// Where the driver's installer puts it.
const FOLDERS: [&str; 3] =
    ["usr/local/Ascend/driver/lib64/driver", "usr/local/Ascend/driver/lib64", "usr/local/dcmi"];

pub struct Dcmi {
    worker: Worker,
    options: DcmiOptions,
    path: PathBuf,
    /// Whether resets may begin. Each holds this for reading.
    takes_resets: RwLock<bool>,
}

#[derive(Clone, Debug)]
pub struct DcmiOptions {
    /// The library's file. Without it, the loader's own path is searched, and then the driver's usual folders.
    pub library: Option<PathBuf>,
    /// Where the host's `/` is: those folders, `dev` and `sys`.
    pub root: PathBuf,
    /// How long one call may take before the library counts as stuck.
    pub deadline: Duration,
    /// How long a reset may take before its process is killed.
    pub reset_deadline: Duration,
    /// A program and its arguments which, given one more argument, passes that to [`Dcmi::carry_out`].
    pub helper: Vec<OsString>,
}

impl Dcmi {
    /// Loads the library. It is initialised by the first discovery, since the driver may not be up yet.
    pub fn open(options: DcmiOptions) -> Result<Self> {
        let candidates = match &options.library {
            // The loader would take a bare name for one to search for.
            Some(file) => vec![Path::new(".").join(file)],
            None => [FILE.into()]
                .into_iter()
                .chain(FOLDERS.map(|folder| options.root.join(folder).join(FILE)))
                .collect(),
        };
        let mut failures = Vec::new();
        for path in candidates {
            match Library::load(&path) {
                Ok(library) => {
                    return Ok(Self {
                        worker: Worker::start(library, options.deadline)?,
                        options,
                        path,
                        takes_resets: RwLock::new(true),
                    });
                }
                Err(_) if path == Path::new(FILE) && failures.is_empty() => {
                    failures.push("the loader's path".to_owned())
                }
                Err(_) if !path.exists() => failures.push(path.display().to_string()),
                Err(cause) => failures.push(format!("{} ({cause})", path.display())),
            }
        }
        Err(Error::Failed(format!("cannot load {FILE}: looked in {}", failures.join(", "))))
    }

    /// The child's side of a reset. It prints what the parent needs to know, and returns the same.
    pub fn carry_out(order: &str) -> Result<()> {
        reset::carry_out(order)
    }

    fn delegate(&self, chip: Address, step: Step) -> Result<()> {
        let takes_resets = self.takes_resets.read().unwrap_or_else(PoisonError::into_inner);
        if !*takes_resets {
            return Err(Error::Failed("the agent is stopping".to_owned()));
        }
        reset::perform(&self.worker, &self.options, &self.path, chip, step)
    }
}

impl Driver for Dcmi {
    fn discover(&self) -> Result<Inventory> {
        inventory::discover(&self.worker, &self.options.root)
    }

    fn subscribe(&self, sink: Sink) -> Result<()> {
        self.worker.run(|library| library.subscribe(sink))
    }

    fn health(&self, chip: Address) -> Result<Health> {
        self.worker.run(move |library| library.read_health(chip))
    }

    fn processes(&self, chip: Address) -> Result<Vec<Process>> {
        self.worker.run(move |library| library.read_processes(chip))
    }

    fn reset(&self, chip: Address, channel: Channel) -> Result<()> {
        self.delegate(chip, if channel == Channel::InBand { Step::InBand } else { Step::OutOfBand })
    }

    fn rescan(&self, chip: Address) -> Result<()> {
        self.delegate(chip, Step::Rescan)
    }

    fn finish_resets(&self) {
        *self.takes_resets.write().unwrap_or_else(PoisonError::into_inner) = false;
    }

    fn booted(&self, chip: Address) -> Result<bool> {
        self.worker.run(move |library| {
            Ok(library::out(|status| library.boot_status(chip, status))? == abi::READY)
        })
    }

    fn slices(&self, chip: Address) -> Result<Vec<Slice>> {
        self.worker.run(move |library| library.read_slices(chip))
    }

    fn create_slice(&self, chip: Address, template: &str) -> Result<Slice> {
        let template = template.to_owned();
        self.worker.run(move |library| library.cut(chip, template))
    }

    fn destroy_slice(&self, chip: Address, id: u32) -> Result<()> {
        self.worker.run(move |library| library.destroy_vdevice(chip, id))
    }

    fn readings(&self, chip: Address) -> Result<Readings> {
        self.worker.run(move |library| Ok(library.read_telemetry(chip)))
    }

    fn links(&self, chip: Address) -> Result<Links> {
        self.worker.run(move |library| Ok(library.read_links(chip)))
    }

    fn set_independent_dies(&self, independent: bool) -> Result<()> {
        self.worker.run(move |library| {
            // The call also fails if it has worked and cannot save that below /etc, as in a read-only container.
            let is_set =
                || library::out(|it| library.multi_die_policy(it)) == Ok(independent.into());
            library
                .set_multi_die_policy(independent.into())
                .or_else(|cause| is_set().then_some(()).ok_or(cause))
        })
    }
}
