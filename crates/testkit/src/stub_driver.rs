//! A `libdcmi.so` written in C, for running the real driver binding without hardware.
//!
//! Its state is a folder of small files, so a test can change it while any number of processes
//! have the library loaded. [`StubDriver::set`] and [`StubDriver::unset`] take these names:
//!
//! | File | Holds |
//! |---|---|
//! | `hang/<symbol>` | anything: the call blocks while the file exists |
//! | `fail/<symbol>` | the code that the call returns, such as `-8255` |
//! | `api` | `1`, or `2` for the `dcmiv2_` calls; the other set answers -8255 |
//! | `chip_name`, `board`, `mainboard`, `product`, `cores`, `cpus`, `memory_mib` | the model |
//! | `super_pod` | its id, server, rack and type, such as `7 3 2 1` |
//! | `reset_group`, `outband` | chips that reset together; the out-of-band channel's state |
//! | `chips/<logic id>/physical` | its physical id |
//! | `brothers` | empty on A3, whose cards have one; `-1` if they have none |
//! | `chips/<logic id>/absent`, `late` | anything: an initialisation does not see it; lists its card as not up |
//! | `chips/<logic id>/lost` | anything: it answers -8012, and to an initialisation it is late |
//! | `chips/<logic id>/processes`, `network` | how many have it open; its network health |
//! | `chips/<logic id>/reset` | `out-of-band` if only that works, or `fails` |
//! | `chips/<logic id>/faults/<code in 8 hex digits>` | its severity; this sends no event |
//! | `chips/<logic id>/slices/<id>` | its template |
//!
//! Physical ids run opposite to logic ids, and card ids are odd, so that no two can be confused.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use sirdar_npu::{Family, Layout, Product};

use crate::{OrFail, Output};

const SOURCES: [(&str, &str); 3] = [
    ("dcmi.c", include_str!("stub_driver/dcmi.c")),
    ("dcmi.h", include_str!("stub_driver/dcmi.h")),
    ("state.h", include_str!("stub_driver/state.h")),
];

/// One build of the stub, with the healthy chips of one server.
pub struct StubDriver {
    dir: PathBuf,
    chips: u16,
}

impl StubDriver {
    /// Compiles the library into `dir` with `cc`, leaving out the symbols in `missing`.
    pub async fn build(dir: &Path, product: &str, missing: &[&str]) -> Self {
        let product: &Product = product.parse().or_fail("choosing a product");
        let stub = Self { dir: dir.to_owned(), chips: product.chips };
        stub.describe(product);

        let build = tempfile::tempdir().or_fail("making a folder");
        let hidden: String = missing.iter().map(|symbol| format!("{symbol}; ")).collect();
        let exports = format!("{{ global: dcmi*; local: {hidden}*; }};");
        for (name, text) in SOURCES.into_iter().chain([("exports", &*exports)]) {
            fs::write(build.path().join(name), text).or_fail("writing the stub's source");
        }
        let mut cc = Command::new("cc");
        cc.args([
            "-shared",
            "-fPIC",
            "-pthread",
            "-Wall",
            "-Wl,--version-script=exports",
            "dcmi.c",
            "-ldl",
            "-o",
        ]);
        cc.arg(stub.library()).current_dir(build.path());
        Output::of(cc).await.success();
        stub
    }

    pub fn library(&self) -> PathBuf {
        self.dir.join("libdcmi.so")
    }

    /// The logic id of the chip that has this physical id at first.
    pub fn logic_id(&self, physical: u16) -> u16 {
        self.chips - 1 - physical
    }

    /// Writes one file of the state in a single step.
    pub fn set(&self, name: &str, value: impl ToString) {
        let file = self.state(name);
        fs::create_dir_all(file.parent().unwrap_or(&file)).or_fail("scripting the stub");
        let draft = tempfile::NamedTempFile::new_in(self.state("")).or_fail("scripting the stub");
        fs::write(&draft, value.to_string()).or_fail("scripting the stub");
        draft.persist(file).or_fail("scripting the stub");
    }

    pub fn unset(&self, name: &str) {
        fs::remove_file(self.state(name)).or_fail("scripting the stub");
    }

    /// As [`Self::set`], for a file of the chip with this physical id.
    pub fn set_chip(&self, physical: u16, name: &str, value: impl ToString) {
        self.set(&self.chip_file(physical, name), value);
    }

    pub fn unset_chip(&self, physical: u16, name: &str) {
        self.unset(&self.chip_file(physical, name));
    }

    /// Makes a chip fail until it is reset, and sends the event. Severity 3 is critical.
    pub fn raise(&self, physical: u16, code: u32, severity: u8) {
        self.set_chip(physical, &format!("faults/{code:08X}"), severity);
        self.event(physical, code, severity, 1);
    }

    /// Ends a fault, and sends the event.
    pub fn clear(&self, physical: u16, code: u32) {
        self.unset_chip(physical, &format!("faults/{code:08X}"));
        self.event(physical, code, 0, 0);
    }

    /// Sends an event and changes nothing. Assertions: 0 recovered, 1 raised, 2 one-off.
    pub fn event(&self, physical: u16, code: u32, severity: u8, assertion: u8) {
        let event = format!("{} {code:X} {severity} {assertion}\n", self.logic_id(physical));
        let log = File::options().append(true).open(self.state("events"));
        log.and_then(|mut log| log.write_all(event.as_bytes())).or_fail("scripting the stub");
    }

    /// The reset calls so far: a physical id and `in-band`, `prepare`, `out-of-band` or `rescan`;
    /// or `killed-processes` for a chip that was reset while in use.
    pub fn resets(&self) -> Vec<String> {
        fs::read_to_string(self.state("resets"))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// The templates of a chip's slices.
    pub fn slices(&self, physical: u16) -> Vec<String> {
        let files = fs::read_dir(self.state(&self.chip_file(physical, "slices")))
            .or_fail("reading the stub");
        files.flatten().filter_map(|file| fs::read_to_string(file.path()).ok()).collect()
    }

    /// Makes the driver's device nodes in `dev`, now and for each new slice. This needs root.
    ///
    /// Chip N is device 120:N and slice N is 121:N. Those majors are set aside for experiments.
    pub async fn make_device_nodes(&self, dev: &Path) {
        std::os::unix::fs::symlink(dev, self.state("dev")).or_fail("scripting the stub");
        let chips = (0..self.chips).map(|id| format!("davinci{id}"));
        let shared = ["davinci_manager", "devmm_svm", "hisi_hdc"].map(str::to_owned);
        for (minor, name) in chips.chain(shared).enumerate() {
            let mut mknod = Command::new("mknod");
            mknod.arg(dev.join(name)).args(["c", "120", &minor.to_string()]);
            Output::of(mknod).await.success();
        }
    }

    fn describe(&self, product: &Product) {
        self.set("events", "");
        self.set("chip_name", product.chip_name);
        self.set("board", product.board_id);
        self.set("cores", product.cores);
        self.set("cpus", product.model().map_or(0, |model| model.cpus));
        self.set("memory_mib", product.memory_mib);
        self.set("chips_per_card", product.chips_per_card);
        let is_duo = product.layout == Layout::CardsOfTwo;
        let particulars: &[_] = match product.family {
            Family::Ascend310P if is_duo => &[("product", "Atlas 300I Duo"), ("reset_group", "2")],
            Family::Ascend310P => &[("product", "Atlas 300I Pro")],
            Family::Ascend910 => &[("reset_group", "4")],
            Family::Ascend910B => &[("reset_group", if product.chips > 8 { "16" } else { "8" })],
            Family::A3 => &[
                ("reset_group", "4"),
                ("brothers", ""),
                ("mainboard", "0x18"),
                ("super_pod", "7 3 0 0"),
            ],
            Family::Ascend950 => &[("api", "2"), ("super_pod", "7 3 2 1")],
            Family::Ascend310 | Family::Ascend310B => &[],
        };
        particulars.iter().for_each(|(name, value)| self.set(name, value));
        for physical in 0..self.chips {
            self.set_chip(physical, "physical", physical);
            fs::create_dir_all(self.state(&self.chip_file(physical, "slices")))
                .or_fail("scripting the stub");
        }
    }

    fn chip_file(&self, physical: u16, name: &str) -> String {
        format!("chips/{}/{name}", self.logic_id(physical))
    }

    fn state(&self, name: &str) -> PathBuf {
        self.dir.join("state").join(name)
    }
}
