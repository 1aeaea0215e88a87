//! Real recordings, shifted, stretched, cut, slowed and multiplied, so that the truth is known.

use std::{fmt::Write, fs, io::Read, path::Path};

use sirdar_trace::{Analysis, Kind, discover, json, time::Micros};
use tempfile::TempDir;

use crate::support::{analyse, real, verdict};

#[derive(Clone)]
struct Event {
    kind: Kind,
    start: i64,
    end: i64,
    name: String,
    /// The other members, as JSON.
    rest: String,
}

/// The slices of each rank that the analysis looks at.
fn read(set: &Path) -> Vec<Vec<Event>> {
    let of_file = |path: &Path, events: &mut Vec<Event>| {
        let mut content = fs::read(path).unwrap();
        if path.extension().unwrap() == "gz" {
            flate2::read::GzDecoder::new(&std::mem::take(&mut content)[..])
                .read_to_end(&mut content)
                .unwrap();
        }
        let mut keep = |event: &json::Event<'_>, _| {
            if event.phase == b'X'
                && !matches!(event.kind, Kind::Other | Kind::Frame | Kind::Operator | Kind::Task)
            {
                let [name, category, pid, tid, args] =
                    [event.name, event.category, event.pid, event.tid, event.args]
                        .map(String::from_utf8_lossy);
                let rest = format!(
                    r#""cat":"{category}","pid":{pid},"tid":{tid},"args":{}"#,
                    if args.is_empty() { "{}" } else { &args }
                );
                let start = event.start.unwrap();
                events.push(Event {
                    kind: event.kind,
                    start,
                    end: start + event.duration,
                    name: name.into(),
                    rest,
                });
            }
        };
        json::read(&mut &content[..], json::Options::with_threads(1), &mut keep).unwrap();
    };
    let of_rank = |source: sirdar_trace::Source| {
        let mut events = Vec::new();
        source.files.iter().for_each(|file| of_file(file, &mut events));
        events.sort_by_key(|event| event.start);
        events
    };
    discover(&[set.to_owned()]).unwrap().sources.into_iter().map(of_rank).collect()
}

fn analysed(ranks: &[Vec<Event>]) -> Analysis {
    let folder = TempDir::new().unwrap();
    for (rank, events) in ranks.iter().enumerate() {
        let mut text =
            format!(r#"{{"distributedInfo":{{"rank":{rank}}},"traceEvents":[{{"ph":"M"}}"#);
        for Event { start, end, name, rest, .. } in events {
            write!(
                text,
                r#",{{"ph":"X","name":"{name}","ts":{},"dur":{},{rest}}}"#,
                Micros(*start),
                Micros(end - start)
            )
            .unwrap();
        }
        fs::write(folder.path().join(format!("{rank}.json")), text + "]}").unwrap();
    }
    analyse(folder.path())
}

fn retime(events: &mut [Event], time: impl Fn(i64) -> i64) {
    events
        .iter_mut()
        .for_each(|event| (event.start, event.end) = (time(event.start), time(event.end)));
}

/// One step of `text-level1`, `steps` times over, with a pause that differs from step to step.
fn repeated(steps: i64, pause: i64) -> Option<Vec<Vec<Event>>> {
    let repeat = |events: Vec<Event>| {
        let copy = |step: i64| {
            let mut copy = events.clone();
            retime(&mut copy, |time| time + step * 200_000_000 + step * step % 7 * pause);
            copy.iter_mut().for_each(|event| {
                event.name = event.name.replace("#50", &format!("#{}", 50 + step))
            });
            copy
        };
        (0..steps).flat_map(copy).collect()
    };
    Some(read(&real("ascend/text-level1")?).into_iter().map(repeat).collect())
}

#[test]
fn eight_ranks_multiplied_to_64_and_shifted_are_all_aligned() {
    let Some(set) = real("kineto/dlrm-8rank") else { return };
    let shift = |rank: usize| {
        (rank * rank % 23) as i64 * 1_700_333 * if rank % 5 == 1 { -50_000 } else { 1 }
    };
    let mut ranks: Vec<_> = read(&set).into_iter().cycle().take(64).collect();
    ranks
        .iter_mut()
        .enumerate()
        .for_each(|(rank, events)| retime(events, |time| time + shift(rank)));
    let analysis = analysed(&ranks);
    assert_eq!(analysis.alignment.ranks.len(), 63);
    for aligned in &analysis.alignment.ranks {
        assert!(
            (aligned.clock.offset_ns - shift(aligned.rank as usize)).abs() <= 2_000
                && aligned.anchors == 8,
            "{aligned:?}"
        );
    }
    assert!(
        verdict(&analysis).iter().all(|(rank, _)| [4, 5, 7].contains(&(rank % 8))),
        "{:?}",
        verdict(&analysis)
    );
}

#[test]
fn ranks_that_began_later_or_lost_a_collective_are_matched_by_pattern() {
    let Some(set) = real("kineto/dlrm-8rank") else { return };
    let mut ranks = read(&set);
    for (rank, lost) in [(1, 0..1), (2, 0..3), (3, 2..3), (4, 6..8), (5, 4..5), (6, 0..5)] {
        let mut number = 0..;
        ranks[rank].retain(|event| {
            event.kind != Kind::Collective || !lost.contains(&number.next().unwrap())
        });
        retime(&mut ranks[rank], |time| time + 123_456_000 * rank as i64);
    }
    let aligned = analysed(&ranks).alignment.ranks;
    assert_eq!(
        aligned.iter().map(|aligned| aligned.anchors).collect::<Vec<_>>(),
        [7, 5, 7, 6, 7, 3, 8]
    );
    for aligned in &aligned[..6] {
        assert!(
            (aligned.clock.offset_ns - 123_456_000 * i64::from(aligned.rank)).abs() <= 5_000,
            "{aligned:?}"
        );
    }
}

#[test]
fn a_stretched_clock_with_its_first_steps_cut_off_gives_offset_and_drift() {
    for pause in [0, 3_000_000] {
        let Some(mut ranks) = repeated(20, pause) else { return };
        let begins = ranks[1][0].start + 590_000_000;
        ranks[1].retain(|event| event.start >= begins);
        retime(&mut ranks[1], |time| time + 7_000_000_000 + (time - begins) / 20_000);
        let analysis = analysed(&ranks);
        let aligned = &analysis.alignment.ranks[0];
        let truth = 7_000_000_000 - 9_176 + (aligned.clock.at_ns - begins) / 20_000;
        assert!(
            (aligned.clock.drift_ppm - 50.0).abs() < 1.0
                && (aligned.clock.offset_ns - truth).abs() < 5_000,
            "{aligned:?}"
        );
        assert_eq!((aligned.anchors, verdict(&analysis)), (68, vec![]));
    }
}

#[test]
fn iterations_are_matched_by_pattern_when_nothing_numbers_them() {
    let Some(set) = real("ascend/msprof-2023") else { return };
    let mut ranks = read(&set);
    let third = ranks[1].iter().find(|event| event.name == "Iteration 3").unwrap().start;
    ranks[1].retain(|event| event.start >= third && event.kind != Kind::Step);
    retime(&mut ranks[1], |time| time - 33_000_000);
    let aligned = analysed(&ranks).alignment.ranks.remove(0);
    assert!(
        aligned.anchors == 8 && (aligned.clock.offset_ns + 33_000_000).abs() < 90_000,
        "{aligned:?}"
    );

    // Ranks that recorded different iterations have no collective in common.
    let sixth = ranks[0].iter().find(|event| event.name == "Iteration 6").unwrap().start;
    ranks[0].retain(|event| event.start < sixth);
    ranks[1].retain(|event| event.start >= sixth - 34_000_000);
    assert!(analysed(&ranks).alignment.unaligned[0].reason.starts_with("no consistent match"));
}

#[test]
fn ranks_of_different_runs_are_refused_even_with_the_same_names() {
    let (Some(one), Some(other)) = (real("ascend/text-level0"), real("ascend/text-level1")) else {
        return;
    };
    let mut ranks = [read(&one).remove(0), read(&other).remove(1)];
    assert!(analysed(&ranks).alignment.unaligned[0].reason.contains("shares no group"));
    ranks[1].iter_mut().for_each(|event| event.name = event.name.replace("__586_", "__868_"));
    assert_eq!(analysed(&ranks).alignment.ranks, []);
}

#[test]
fn slow_kernels_are_found_in_a_single_step_of_two_ranks() {
    let Some(mut ranks) = repeated(1, 0) else { return };
    // Rank 0's kernels before the first collective take 8 times as long, and all else moves back.
    let first = ranks[0].iter().find(|event| event.kind == Kind::Collective).unwrap().start;
    let mut added = 0;
    for event in ranks[0].iter_mut().filter(|event| event.kind != Kind::Step) {
        let more = if event.end < first { 7 * (event.end - event.start) } else { 0 };
        (event.start, event.end, added) =
            (event.start + added, event.end + added + more, added + more);
    }
    let waits = ranks[1].iter().find(|event| event.kind == Kind::Collective).unwrap().start;
    retime(&mut ranks[1], |time| if time > waits { time + added } else { time });
    assert_eq!(verdict(&analysed(&ranks)), [(0, "slow kernels")]);
}
