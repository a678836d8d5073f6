//! Upper and lower case. As in the C library, each character becomes just one, so `ß` stays `ß`.

use super::classes::is_alphanumeric;
use crate::dialect::registry::kernel::Text;
use crate::dialect::registry::{Registry, scalar};

pub(super) fn register(registry: &mut Registry) {
    registry
        .function("lower", "Text in lower case.")
        .following_locale()
        .add(scalar!(buffer = |_| String::new(), |text: Text| -> Text {
            lower(text, &mut buffer)
        }));
    registry
        .function("upper", "Text in upper case.")
        .following_locale()
        .add(scalar!(buffer = |_| String::new(), |text: Text| -> Text {
            upper(text, &mut buffer)
        }));
    registry
        .function(
            "initcap",
            "Text with each word's first letter in upper case, and no other.",
        )
        .following_locale()
        .add(scalar!(buffer = |_| String::new(), |text: Text| -> Text {
            initcap(text, &mut buffer)
        }));
}

/// `text` in lower case, written over what `buffer` held.
pub(super) fn lower<'a>(text: &str, buffer: &'a mut String) -> &'a str {
    buffer.clear();
    if text.is_ascii() {
        buffer.push_str(text);
        buffer.make_ascii_lowercase();
    } else {
        buffer.extend(text.chars().map(to_lower));
    }
    buffer
}

fn upper<'a>(text: &str, buffer: &'a mut String) -> &'a str {
    buffer.clear();
    if text.is_ascii() {
        buffer.push_str(text);
        buffer.make_ascii_uppercase();
    } else {
        buffer.extend(text.chars().map(to_upper));
    }
    buffer
}

fn initcap<'a>(text: &str, buffer: &'a mut String) -> &'a str {
    buffer.clear();
    let mut is_in_word = false;
    for letter in text.chars() {
        buffer.push(if is_in_word {
            to_lower(letter)
        } else {
            to_upper(letter)
        });
        is_in_word = is_alphanumeric(letter);
    }
    buffer
}

pub(super) fn to_lower(letter: char) -> char {
    // Only `İ` has a longer form, which is `i` and a dot.
    letter.to_lowercase().next().unwrap_or(letter)
}

pub(super) fn to_upper(letter: char) -> char {
    let mut full = letter.to_uppercase();
    if let (Some(only), None) = (full.next(), full.next()) {
        return only;
    }
    // Of the letters whose capital is several, only Greek ones with an iota below also have one.
    let distance = match u32::from(letter) {
        0x1f80..=0x1f87 | 0x1f90..=0x1f97 | 0x1fa0..=0x1fa7 => 8,
        0x1fb3 | 0x1fc3 | 0x1ff3 => 9,
        _ => 0,
    };
    char::from_u32(u32::from(letter) + distance).unwrap_or(letter)
}
