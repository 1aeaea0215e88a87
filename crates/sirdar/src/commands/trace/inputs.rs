//! The traces named on the command line: loading them with a progress bar, and their warnings.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use sirdar_trace::{About, Analysis, Found, Loaded, Progress, report::name_ranks};

use crate::output::plain;

/// A load that is over by now shows no bar.
const QUIET_FOR: Duration = Duration::from_millis(400);

const MOST_WARNINGS: usize = 20;

#[derive(clap::Args)]
pub struct Paths {
    /// Trace files, or folders any number of levels above them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub struct Inputs {
    pub found: Found,
}

impl Paths {
    pub fn find(&self) -> anyhow::Result<Inputs> {
        Ok(Inputs { found: sirdar_trace::discover(&self.paths)? })
    }
}

impl Inputs {
    /// Runs one of [`Found`]'s loads with a progress bar, and prints its warnings.
    pub fn load<T: AsMut<About>>(
        &self,
        load: impl FnOnce(&Found, Progress<'_>) -> sirdar_trace::Result<Loaded<T>>,
    ) -> anyhow::Result<Loaded<T>> {
        let mut loaded =
            with_progress("Reading", self.found.bytes(), |progress| load(&self.found, progress))?;
        let mut ranks_by_warning = BTreeMap::<_, Vec<_>>::new();
        for about in loaded.ranks.iter_mut().map(T::as_mut) {
            about.warnings.iter().for_each(|warning| {
                ranks_by_warning.entry(warning.clone()).or_default().push(about.rank)
            });
        }
        let mut of_ranks: Vec<_> = ranks_by_warning.into_iter().collect();
        of_ranks.sort_by_key(|(_, ranks)| ranks[0]);
        let of_ranks =
            of_ranks.iter().map(|(warning, ranks)| format!("{}: {warning}", name_ranks(ranks)));
        warn(&loaded.warnings.iter().cloned().chain(of_ranks).collect::<Vec<_>>());
        Ok(loaded)
    }

    /// Aligns to `base`, by default the lowest rank, holding only a digest of each rank. Also
    /// returns what was passed over.
    pub fn analyse(&self, base: Option<u32>) -> anyhow::Result<(Analysis, Vec<String>)> {
        let Loaded { ranks, warnings } = self.load(Found::digests)?;
        Ok((Analysis::new(ranks, base)?, warnings))
    }

    pub fn refuse_to_overwrite(&self, path: &Path) -> anyhow::Result<()> {
        anyhow::ensure!(
            !self.found.includes(path),
            "{} is one of the inputs, which are never written to; choose another name",
            path.display()
        );
        Ok(())
    }
}

/// Shows a bar while `work` goes through `bytes`, if stderr is a terminal and it takes a while.
pub fn with_progress<T>(
    doing: &'static str,
    bytes: u64,
    work: impl FnOnce(Progress<'_>) -> T,
) -> T {
    let style =
        ProgressStyle::with_template("{msg} {wide_bar} {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::hidden()
        .with_message(doing)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.set_length(bytes);
    let shown = std::sync::Once::new();
    let result = work(&|bytes| {
        if !shown.is_completed() && bar.elapsed() > QUIET_FOR {
            shown.call_once(|| bar.set_draw_target(indicatif::ProgressDrawTarget::stderr()));
        }
        bar.inc(bytes);
    });
    bar.finish_and_clear();
    result
}

pub fn warn(warnings: &[String]) {
    warnings
        .iter()
        .take(MOST_WARNINGS)
        .for_each(|warning| eprintln!("warning: {}", plain(warning)));
    if warnings.len() > MOST_WARNINGS {
        eprintln!(
            "warning: {} more; `trace info -o json` lists them all",
            warnings.len() - MOST_WARNINGS
        );
    }
}
