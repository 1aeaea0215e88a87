//! The chunked parallel reader against a naive one.

use proptest::{collection::vec, prelude::*};
use serde_json::{Value, json};
use sirdar_trace::json::{self, Ending, Options, Outcome};

/// Each event's offset, phase, start, name and arguments.
type Seen = Vec<(u64, u8, Option<i64>, Vec<u8>, Vec<u8>)>;

fn read(mut text: &[u8], threads: usize, block_size: usize) -> (Seen, Result<Outcome, String>) {
    let mut seen = Vec::new();
    let mut sink = |event: &json::Event<'_>, at| {
        seen.push((at, event.phase, event.start, event.name.to_vec(), event.args.to_vec()))
    };
    let outcome = json::read(&mut text, Options { threads, block_size }, &mut sink);
    (seen, outcome)
}

/// Text that looks like the edge between two events, and escapes of every length.
fn awkward_text() -> impl Strategy<Value = String> {
    let pieces = vec![
        r#"},{"ph":"X""#,
        "}, {",
        "}]",
        "\\",
        "\"",
        "\n",
        "\u{1}",
        "é",
        "𝄞",
        "a",
        "]",
        "\"traceEvents\":[",
    ];
    vec(proptest::sample::select(pieces), 0..5).prop_map(|pieces| pieces.concat())
}

fn arguments() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        awkward_text().prop_map(Value::from),
        any::<i32>().prop_map(Value::from),
        Just(json!(true)),
        Just(json!(-1.5e-7))
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            inner.prop_map(|value| json!([{"name": value}, {"ph": "X", "ts": 1, "name": "nested"}, {"name": 2}])),
        ]
    })
}

fn document() -> impl Strategy<Value = (Vec<Value>, String)> {
    let event = (awkward_text(), 0..1u32 << 30, arguments()).prop_map(
        |(name, ts, value)| json!({"ph": "X", "name": name, "ts": ts, "args": {"k": value}}),
    );
    (vec(event, 0..12), any::<bool>(), any::<bool>()).prop_map(|(events, enclosed, pretty)| {
        let whole = if enclosed { json!({"a": [{"x": 1}, {"y": 2}], "traceEvents": events, "z": [{"ph": "X"}, {"ph": "X"}]}) } else { json!(events) };
        (events, if pretty { format!("{whole:#}") } else { whole.to_string() })
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn blocks_of_any_size_give_what_serde_json_gives((events, text) in document(), threads in 1..4usize, size in 1..200usize) {
        let (seen, outcome) = read(text.as_bytes(), threads, size);
        let parsed = seen.iter().map(|(_, phase, start, name, args)| {
            let name: Value = serde_json::from_slice(&[b"\"", &name[..], b"\""].concat()).unwrap();
            json!({"ph": char::from(*phase), "name": name, "ts": start.unwrap() / 1000, "args": serde_json::from_slice::<Value>(args).unwrap()})
        });
        prop_assert_eq!(parsed.collect::<Vec<_>>(), events);
        let outcome = outcome.unwrap();
        prop_assert_eq!((outcome.ending, outcome.lost.count, outcome.repaired.count), (Ending::Closed, 0, 0));
    }

    #[test]
    fn damaged_text_gives_the_same_in_blocks_as_in_one_piece(
        (_, text) in document(),
        edits in vec((any::<proptest::sample::Index>(), proptest::sample::select(&b"\"\\{}[],\n\xff "[..])), 0..4),
        cut in 0..300usize,
        size in 1..200usize,
    ) {
        let mut text = text.into_bytes();
        edits.into_iter().for_each(|(at, byte)| text.insert(at.index(text.len()), byte));
        text.truncate(text.len().saturating_sub(cut.saturating_sub(150)));
        prop_assert_eq!(read(&text, 2, size), read(&text, 1, 1 << 20));
    }
}
