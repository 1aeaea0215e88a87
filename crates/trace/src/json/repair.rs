//! Mends the faults that PyTorch has shipped in strings: bytes that are not UTF-8, raw control
//! characters, and backslashes and quotes that are not escaped.

/// A best guess at what was meant. The caller checks it by parsing.
pub fn repair(damaged: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(damaged);
    let mut rest = text.as_bytes();
    let mut mended = Vec::with_capacity(rest.len() + 16);
    let mut in_string = false;
    while let [byte, after @ ..] = rest {
        let mut taken = 1;
        match byte {
            b'"' if in_string && !closes_string(after) => mended.extend(b"\\\""),
            b'"' => {
                in_string = !in_string;
                mended.push(b'"');
            }
            b'\\' if in_string => match escape_length(rest) {
                Some(length) => {
                    taken = length;
                    mended.extend(&rest[..length]);
                }
                None => mended.extend(b"\\\\"),
            },
            ..0x20 if in_string => mended.extend(format!("\\u{byte:04x}").bytes()),
            _ => mended.push(*byte),
        }
        rest = &rest[taken..];
    }
    mended
}

/// Whether what follows a quote can follow a string.
fn closes_string(after: &[u8]) -> bool {
    let next = |rest: &[u8]| rest.trim_ascii_start().first().copied();
    match after.trim_ascii_start() {
        [b':' | b',', rest @ ..] => {
            next(rest).is_some_and(|byte| b"\"{[-0123456789tfn".contains(&byte))
        }
        [b'}' | b']', rest @ ..] => next(rest).is_none_or(|byte| b",}]".contains(&byte)),
        _ => false,
    }
}

/// The length of the valid escape at the start of `text`.
fn escape_length(text: &[u8]) -> Option<usize> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, &digit| Some(unit * 16 + char::from(digit).to_digit(16)?))
    };
    match text.get(1)? {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Some(2),
        _ => match unit(0)? {
            0xd800..0xdc00 => matches!(unit(6)?, 0xdc00..0xe000).then_some(12),
            0xdc00..0xe000 => None,
            _ => Some(6),
        },
    }
}
