//! Characters by their code points, and Unicode's normal forms.

use pramen_core::error::shown;
use unicode_normalization::UnicodeNormalization;

use crate::dialect::registry::kernel::{Bool, Int4, Text};
use crate::dialect::registry::{Registry, scalar};
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    registry
        .function("ascii", "The code point of a text's first character; or 0.")
        .add(scalar!(|text: Text| -> Int4 {
            text.chars().next().map_or(0, |first| first as i32)
        }));
    registry
        .function("chr", "The character with a code point.")
        .add(scalar!(buffer = |_| [0; 4], |code: Int4| -> Text {
            character(code)?.encode_utf8(&mut buffer)
        }));
    registry
        .function(
            "unistr",
            "A text with escapes such as `\\00e9` replaced by their characters.",
        )
        .add(scalar!(|text: Text| -> Text {
            unescape(text).ok_or_else(|| {
                Error::invalid(format!(
                    "{} has an escape that is no character",
                    shown(text)
                ))
                .with_help(r"write \XXXX, \+XXXXXX, \uXXXX or \UXXXXXXXX in hex, or \\")
            })?
        }));
    registry
        .function("normalize", "A text in one of Unicode's normal forms.")
        .add(
            scalar!(|text: Text, form: Text| -> Text { normalize(text, form)? })
                .with_defaults(&["NFC"]),
        );
    registry
        .function(
            "is_normalized",
            "Whether a text is in one of Unicode's normal forms.",
        )
        .add(
            scalar!(|text: Text, form: Text| -> Bool { normalize(text, form)? == text })
                .with_defaults(&["NFC"]),
        );
}

fn character(code: i32) -> Result<char> {
    let letter = u32::try_from(code).ok().and_then(char::from_u32);
    letter.filter(|letter| *letter != '\0').ok_or_else(|| {
        Error::invalid(format!("text cannot hold a character with the code {code}"))
            .with_help("give a Unicode code point, from 1 to 1114111")
    })
}

/// `text` with its escapes read. Two in a row may be the halves of a character in UTF-16.
fn unescape(text: &str) -> Option<String> {
    let mut units: Vec<u16> = Vec::new();
    let mut rest = text;
    while let Some((before, escape)) = rest.split_once('\\') {
        units.extend(before.encode_utf16());
        let (start, end) = match escape.bytes().next()? {
            b'\\' => {
                units.push(b'\\'.into());
                rest = &escape[1..];
                continue;
            }
            b'u' => (1, 5),
            b'+' => (1, 7),
            b'U' => (1, 9),
            _ => (0, 4),
        };
        let digits = escape
            .get(start..end)
            .filter(|digits| !digits.starts_with('+'))?;
        let code = u32::from_str_radix(digits, 16)
            .ok()
            .filter(|code| *code != 0)?;
        match u16::try_from(code) {
            Ok(unit) => units.push(unit),
            Err(_) => units.extend_from_slice(char::from_u32(code)?.encode_utf16(&mut [0; 2])),
        }
        rest = &escape[end..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16(&units).ok()
}

fn normalize(text: &str, form: &str) -> Result<String> {
    let is = |name: &str| form.eq_ignore_ascii_case(name);
    if is("NFC") {
        Ok(text.nfc().collect())
    } else if is("NFD") {
        Ok(text.nfd().collect())
    } else if is("NFKC") {
        Ok(text.nfkc().collect())
    } else if is("NFKD") {
        Ok(text.nfkd().collect())
    } else {
        Err(
            Error::invalid(format!("{} is not a normal form", shown(form)))
                .with_help("write NFC, NFD, NFKC or NFKD"),
        )
    }
}
