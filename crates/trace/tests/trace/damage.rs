//! Damage costs at most the event that it touches, and a warning says so.

use std::fs;

use sirdar_trace::{
    Rank, SliceId,
    json::EVENT_LIMIT,
    synthetic::{Job, Layout},
};

use crate::support::{file_in, gzip, load, load_text, simulate, slices};

fn event(name: &[u8], number: usize) -> Vec<u8> {
    [
        br#"{"ph": "X", "name": ""#,
        name,
        format!(r#"", "pid": 1, "tid": 1, "ts": {number}, "dur": 1, "args": {{"n": {number}}}}}"#)
            .as_bytes(),
    ]
    .concat()
}

/// Three events named `a`, but for one, with the base time after them.
fn trace(place: usize, name: &[u8]) -> Vec<u8> {
    let events: Vec<_> =
        (0..3).map(|number| event(if number == place { name } else { b"a" }, number)).collect();
    [
        br#"{"traceEvents": ["#,
        &events.join(&b", "[..])[..],
        br#"], "baseTimeNanoseconds": 7000000}"#,
    ]
    .concat()
}

fn names(rank: &Rank) -> Vec<&str> {
    slices(rank).map(|slice| slice.name).collect()
}

#[test]
fn faults_that_pytorch_has_shipped_are_repaired() {
    for (written, meant) in [
        (&b"caf\xe9"[..], "caf\u{fffd}"),
        (b"tab\tand\nline\x01", "tab\tand\nline\x01"),
        (br"C:\Users\me\util.py", r"C:\Users\me\util.py"),
        (br#"say "hello" twice"#, r#"say "hello" twice"#),
        (br#"one " quote"#, r#"one " quote"#),
        (br#"<module "x">"}y"#, r#"<module "x">"}y"#),
        (br"half \ud800 pair", r"half \ud800 pair"),
    ] {
        for place in 0..3 {
            let (rank, _folder) = load_text(trace(place, written));
            assert_eq!(
                (names(&rank).len(), names(&rank)[place], rank.about.start_ns),
                (3, meant, Some(7_000_000))
            );
            assert!(
                rank.about.warnings.len() == 1
                    && rank.about.warnings[0].contains("repaired 1 event "),
                "{:?}",
                rank.about.warnings
            );
            assert_eq!(
                rank.arguments().of(SliceId(place as u32)).unwrap().unwrap(),
                format!(r#"{{"n": {place}}}"#)
            );
        }
    }
}

#[test]
fn an_event_beyond_repair_or_over_a_limit_is_lost_alone() {
    let deep = format!(r#"x", "deep": {}{}, "more": ""#, "[".repeat(300), "]".repeat(300));
    let huge = vec![b'x'; EVENT_LIMIT + (1 << 20)];
    for (name, places) in
        [(&br#"a", "b"#[..], 0..3), (br"ends in \", 0..3), (deep.as_bytes(), 0..3), (&huge, 1..2)]
    {
        for place in places {
            let (rank, _) = load_text(trace(place, name));
            assert_eq!(
                (names(&rank), rank.about.start_ns > Some(6_000_000)),
                (vec!["a", "a"], true),
                "{place}"
            );
            assert!(rank.about.warnings[0].contains("lost 1 event "), "{:?}", rank.about.warnings);
        }
    }
}

#[test]
fn a_file_cut_anywhere_keeps_every_whole_event() {
    let text = trace(0, b"a");
    let ends: Vec<_> = (0..text.len()).filter(|&at| text[..at].ends_with(b"}}")).collect();
    for cut in ends[0]..=ends[2] {
        let (rank, _) = load_text(&text[..cut]);
        assert_eq!(
            rank.slices.len(),
            ends.iter().filter(|&&end| end <= cut).count(),
            "cut at {cut}"
        );
        assert!(
            matches!(&rank.about.warnings[..], [only] if only.contains("not closed") || only.contains("cut off")),
            "cut at {cut}"
        );
    }
}

#[test]
fn a_file_cut_after_its_events_says_that_the_base_time_may_be_lost() {
    let text = trace(0, b"a");
    for cut in [3, 20] {
        let (rank, _) = load_text(&text[..text.len() - cut]);
        assert_eq!((rank.slices.len(), rank.about.start_ns), (3, Some(0)));
        assert!(rank.about.warnings[0].contains("cut off after"), "{:?}", rank.about.warnings);
    }
}

#[test]
fn a_cut_gzip_stream_keeps_what_came_before() {
    let events: Vec<_> = (0..20_000).map(|number| event(b"a", number)).collect();
    let packed = gzip(&[b"[", &events.join(&b',')[..], b"]"].concat());
    let (rank, _folder) = load_text(&packed[..packed.len() / 2]);
    let last = rank.slices.len() - 1;
    assert!(
        (9_000..11_000).contains(&last) && rank.slices.start[last] == last as i64 * 1000,
        "{last}"
    );
    assert!(
        rank.about.warnings[0].contains("could not be read to its end"),
        "{:?}",
        rank.about.warnings
    );
    assert_eq!(
        rank.arguments().of(SliceId(last as u32)).unwrap().unwrap(),
        format!(r#"{{"n": {last}}}"#)
    );
}

#[test]
fn a_byte_order_mark_line_ends_and_several_gzip_members_change_nothing() {
    let text = trace(0, b"a");
    let spaced = String::from_utf8(text.clone()).unwrap().replace(", ", ",\r\n\t");
    for variant in [
        format!("\u{feff}{spaced}\r\n").into_bytes(),
        [gzip(&text[..50]), gzip(&text[50..])].concat(),
    ] {
        let (rank, _) = load_text(variant);
        assert_eq!(
            (names(&rank), rank.about.end_ns, rank.about.warnings.len()),
            (vec!["a"; 3], Some(7_003_000), 0)
        );
    }
}

#[test]
fn a_cut_database_gives_what_is_left_and_nothing_is_created_beside_it() {
    let folder = simulate(&Job { layout: Layout::AscendDb, steps: 40, ..Job::of(1) });
    let path = file_in(folder.path(), ".db");
    let (whole, content) = (load(&path)[0].slices.len(), fs::read(&path).unwrap());
    fs::write(&path, &content[..content.len() / 2]).unwrap();
    let rank = load(&path).remove(0);
    assert!((whole / 4..whole).contains(&rank.slices.len()), "{} of {whole}", rank.slices.len());
    assert!(rank.about.warnings[0].contains("is lost"), "{:?}", rank.about.warnings);
    assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
}
