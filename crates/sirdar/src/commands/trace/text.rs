//! The report as people read it: the answer first, then the tables behind it.

use std::{
    collections::BTreeMap,
    fmt::{self, Display, Formatter},
};

use sirdar_trace::{
    Breakdown, Cause, Report, Straggler,
    report::{RankReport, name_ranks},
    time::Span,
};

use crate::output::{Table, plain};

/// Longer tables are cut down, unless the user asks for all.
const MOST_ROWS: usize = 16;
const MOST_FINDINGS: usize = 8;
const BAR_WIDTH: usize = 24;
const LONGEST_NAME: usize = 72;

#[derive(clap::Args)]
pub struct Detail {
    /// How many kernels to list
    #[arg(long, default_value_t = 10, value_name = "N")]
    pub top: usize,
    /// Print every straggler, every rank, and each rank's steps
    #[arg(long)]
    all: bool,
}

pub struct Page<'a> {
    pub report: &'a Report,
    pub detail: &'a Detail,
}

impl Display for Page<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.verdict(f)?;
        self.report.notes.iter().try_for_each(|note| writeln!(f, "Note: {note}"))?;
        self.ranks(f)?;
        self.steps(f)?;
        self.kernels(f)
    }
}

impl Page<'_> {
    fn limit(&self, usual: usize) -> usize {
        if self.detail.all { usize::MAX } else { usual }
    }

    fn verdict(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Report { ranks, stragglers, matched_collectives, .. } = self.report;
        let compared = format!(
            "{} and {}",
            count(ranks.len(), "rank"),
            count(*matched_collectives, "matched collective")
        );
        match stragglers.len() {
            0 if *matched_collectives == 0 => {
                return writeln!(f, "Stragglers: unknown, with {compared}.");
            }
            0 => return writeln!(f, "No stragglers, going by {compared}."),
            found => writeln!(f, "{}, going by {compared}:", count(found, "straggler"))?,
        }
        // The ranks of a heavy stage, or the suspects for one link, are one finding.
        let mut findings: Vec<Vec<&Straggler>> = Vec::new();
        for straggler in stragglers {
            match findings
                .iter_mut()
                .find(|finding| share_a_cause(&finding[0].cause, &straggler.cause))
            {
                Some(finding) => finding.push(straggler),
                None => findings.push(vec![straggler]),
            }
        }
        let shown = findings.len().min(self.limit(MOST_FINDINGS));
        findings[..shown].iter().try_for_each(|finding| self.finding(f, finding))?;
        if shown < findings.len() {
            writeln!(f, "\n  and {} more; --all lists them", findings.len() - shown)?;
        }
        if self.report.notes.is_empty() { Ok(()) } else { writeln!(f) }
    }

    fn finding(&self, f: &mut Formatter<'_>, stragglers: &[&Straggler]) -> fmt::Result {
        let worst = stragglers[0];
        let mut ranks: Vec<_> = stragglers.iter().map(|straggler| straggler.rank).collect();
        ranks.sort_unstable();
        let alone = self.report.ranks.iter().find(|rank| ranks == [rank.rank]);
        let place: Vec<_> = alone
            .into_iter()
            .flat_map(|rank| {
                [rank.host.clone(), rank.device.map(|device| format!("device {device}"))]
            })
            .flatten()
            .collect();
        let place = if place.is_empty() {
            String::new()
        } else {
            format!(" ({})", plain(&place.join(", ")))
        };
        writeln!(f, "\n  {}{place}", name_ranks(&ranks))?;

        let cost =
            stragglers.iter().fold(0, |cost, straggler| straggler.cost_ns.saturating_add(cost));
        let (delay, percent) = (Span(worst.delay_ns), worst.share * 100.0);
        writeln!(
            f,
            "    cost   {delay} of delay, {percent:.0}% of the recorded time; {} lost over all ranks",
            Span(cost)
        )?;
        match &worst.cause {
            Cause::SlowKernels { excess_ns, ratio, steady, kernels } => {
                writeln!(
                    f,
                    "    cause  {}",
                    Cause::SlowKernels {
                        excess_ns: *excess_ns,
                        ratio: *ratio,
                        steady: *steady,
                        kernels: Vec::new()
                    }
                )?;
                for kernel in kernels {
                    let excess = format!("{:+}", Span(kernel.excess_ns));
                    writeln!(
                        f,
                        "           {:.2}x {excess:>10}  {}",
                        kernel.ratio,
                        plain(&shortened(&kernel.name))
                    )?;
                }
            }
            cause => writeln!(f, "    cause  {cause}")?,
        }
        if let Some(moment) = &worst.worst {
            let step = optional(moment.step.map(|step| format!(" in step {step}")));
            match worst.cause {
                Cause::SlowLink { .. } => writeln!(
                    f,
                    "    worst  {}{step} took {}",
                    moment.op,
                    Span(moment.end_ns - moment.start_ns)
                )?,
                _ => writeln!(
                    f,
                    "    worst  {} late for one {}{step}",
                    Span(moment.late_ns),
                    moment.op
                )?,
            }
        }
        writeln!(f, "    next   {}", worst.cause.advice())
    }

    fn ranks(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let all = &self.report.ranks;
        let longest = all.iter().map(|rank| rank.breakdown.total_ns()).max().unwrap_or(0);
        if longest == 0 {
            return Ok(());
        }
        // Of many ranks: the stragglers, and an even spread from the least waiting to the most.
        let mut shown: Vec<_> = all.iter().collect();
        if all.len() > self.limit(MOST_ROWS) {
            shown.sort_by_key(|rank| rank.waiting_ns);
            let spread: Vec<_> =
                (0..=4).map(|quarter| shown[(all.len() - 1) * quarter / 4].rank).collect();
            let worst = &self.report.stragglers[..self.report.stragglers.len().min(MOST_ROWS)];
            shown.retain(|rank| {
                spread.contains(&rank.rank)
                    || worst.iter().any(|straggler| straggler.rank == rank.rank)
            });
            shown.sort_by_key(|rank| rank.rank);
        }
        let legend = "█ computing ▒ not overlapped · free";
        let mut table = Table::new(&[
            "RANK",
            "COMPUTING",
            "COMMUNICATION",
            "NOT OVERLAPPED",
            "FREE",
            "WAITING",
            legend,
        ]);
        for RankReport { rank, breakdown, waiting_ns, .. } in &shown {
            let [computing, communication, exposed, free] = spans(breakdown);
            table.row(&[
                rank,
                &computing,
                &communication,
                &exposed,
                &free,
                &Span(*waiting_ns),
                &bar(breakdown, longest),
            ]);
        }
        write!(f, "\n{table}")?;
        if shown.len() < all.len() {
            writeln!(
                f,
                "({} of {} ranks, from the least waiting to the most; --all lists them)",
                shown.len(),
                all.len()
            )?;
        }
        Ok(())
    }

    fn steps(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut steps = BTreeMap::<u32, Vec<(u32, Breakdown)>>::new();
        for rank in &self.report.ranks {
            rank.steps.iter().for_each(|step| {
                steps.entry(step.step).or_default().push((rank.rank, step.breakdown))
            });
        }
        if steps.len() < 2 {
            return Ok(());
        }
        let rank_column = if self.detail.all { "RANK" } else { "BUSIEST RANK" };
        let mut table = Table::new(&[
            "STEP",
            rank_column,
            "LENGTH",
            "COMPUTING",
            "COMMUNICATION",
            "NOT OVERLAPPED",
            "FREE",
        ]);
        for (step, ranks) in steps.iter().take(self.limit(MOST_ROWS)) {
            // The rank that spends least time in communication alone is the one that sets the pace.
            let busiest =
                ranks.iter().max_by_key(|(_, time)| time.computing_ns.saturating_add(time.free_ns));
            for (rank, breakdown) in
                ranks.iter().filter(|&row| self.detail.all || Some(row) == busiest)
            {
                let [computing, communication, exposed, free] = spans(breakdown);
                table.row(&[
                    step,
                    rank,
                    &Span(breakdown.total_ns()),
                    &computing,
                    &communication,
                    &exposed,
                    &free,
                ]);
            }
        }
        write!(f, "\n{table}")?;
        if steps.len() > self.limit(MOST_ROWS) {
            writeln!(f, "({MOST_ROWS} of {} steps; --all lists them)", steps.len())?;
        }
        Ok(())
    }

    fn kernels(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut table = Table::new(&["TOTAL", "CALLS", "MEAN", "RANKS", "KERNEL"]);
        for kernel in &self.report.kernels {
            let mean = Span(kernel.total_ns / kernel.count as i64);
            table.row(&[
                &Span(kernel.total_ns),
                &kernel.count,
                &mean,
                &kernel.ranks,
                &shortened(&kernel.name),
            ]);
        }
        if self.report.kernels.is_empty() { Ok(()) } else { write!(f, "\n{table}") }
    }
}

/// The value, or nothing, which a table shows as a dash.
pub fn optional(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

fn share_a_cause(a: &Cause, b: &Cause) -> bool {
    match (a, b) {
        (Cause::UnbalancedStage { stage: a, .. }, Cause::UnbalancedStage { stage: b, .. })
        | (Cause::SlowLink { suspects: a, .. }, Cause::SlowLink { suspects: b, .. }) => a == b,
        _ => false,
    }
}

fn spans(time: &Breakdown) -> [Span; 4] {
    [time.computing_ns, time.communication_ns, time.communication_not_overlapped_ns, time.free_ns]
        .map(Span)
}

fn bar(time: &Breakdown, longest: i64) -> String {
    let cells = |ns: i64| (ns as f64 / longest as f64 * BAR_WIDTH as f64).round() as usize;
    let [computing, busy, all] =
        [time.computing_ns, time.total_ns() - time.free_ns, time.total_ns()].map(cells);
    "█".repeat(computing)
        + &"▒".repeat(busy.saturating_sub(computing))
        + &"·".repeat(all.saturating_sub(busy))
}

fn shortened(name: &str) -> String {
    match name.char_indices().nth(LONGEST_NAME) {
        Some((cut, _)) => format!("{}…", &name[..cut]),
        None => name.to_owned(),
    }
}
