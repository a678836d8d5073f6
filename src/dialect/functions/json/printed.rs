//! Recognising JSON that is in `jsonb`'s printed form already, as all that comes from PostgreSQL or
//! from another function is. That is several times quicker than parsing and printing it again.

use crate::value::MAX_JSON_DEPTH;

/// Numbers with more digits are left for the printer, which knows the limits.
const MAX_DIGITS: usize = 1000;

/// Whether `json` is surely valid, and as `jsonb` prints it. Escapes are left for the printer.
pub(super) fn is_printed(json: &str) -> bool {
    skip_value(json.as_bytes(), MAX_JSON_DEPTH).is_some_and(<[u8]>::is_empty)
}

/// What follows the value that `text` starts with, in which `depth` more levels may open.
fn skip_value(text: &[u8], depth: usize) -> Option<&[u8]> {
    match text {
        [b'"', ..] => split_string(text).map(|(_, rest)| rest),
        [b'[', inner @ ..] => skip_elements(inner, depth.checked_sub(1)?),
        [b'{', inner @ ..] => skip_members(inner, depth.checked_sub(1)?),
        [b'n', ..] => text.strip_prefix(b"null"),
        [b't', ..] => text.strip_prefix(b"true"),
        [b'f', ..] => text.strip_prefix(b"false"),
        // Zero loses its sign.
        [b'-', b'0', ..] => None,
        [b'-', number @ ..] | number => skip_number(number),
    }
}

fn skip_elements(mut text: &[u8], depth: usize) -> Option<&[u8]> {
    if let [b']', rest @ ..] = text {
        return Some(rest);
    }
    loop {
        match skip_value(text, depth)? {
            [b',', b' ', rest @ ..] => text = rest,
            rest => return rest.strip_prefix(b"]"),
        }
    }
}

fn skip_members(mut text: &[u8], depth: usize) -> Option<&[u8]> {
    if let [b'}', rest @ ..] = text {
        return Some(rest);
    }
    let mut previous = None;
    loop {
        let (key, rest) = split_string(text)?;
        let place = Some((key.len(), key));
        if place <= previous {
            return None;
        }
        previous = place;
        match skip_value(rest.strip_prefix(b": ")?, depth)? {
            [b',', b' ', rest @ ..] => text = rest,
            rest => return rest.strip_prefix(b"}"),
        }
    }
}

/// The string that `text` starts with, and what follows it.
fn split_string(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.strip_prefix(b"\"")?;
    let end = text.iter().position(|byte| needs_escape(*byte))?;
    let (string, rest) = text.split_at(end);
    Some((string, rest.strip_prefix(b"\"")?))
}

/// Whether `byte` cannot stand for itself in a JSON string.
pub(super) fn needs_escape(byte: u8) -> bool {
    byte < b' ' || byte == b'"' || byte == b'\\'
}

fn skip_number(text: &[u8]) -> Option<&[u8]> {
    let rest = match text {
        [b'0', rest @ ..] => rest,
        _ => skip_digits(text)?,
    };
    rest.strip_prefix(b".").map_or(Some(rest), skip_digits)
}

fn skip_digits(text: &[u8]) -> Option<&[u8]> {
    let count = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (1..=MAX_DIGITS).contains(&count).then(|| &text[count..])
}
