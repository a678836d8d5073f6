//! Binary data as text and back: `encode`, `decode`, and the conversions between character sets.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use pramen_core::error::shown;

use super::units::{Units, int4};
use crate::dialect::registry::kernel::{Bytea, Int4, Text};
use crate::dialect::registry::{Registry, scalar};
use crate::{Error, Result};

/// How many bytes make one line of Base64, which has 76 characters.
const BASE64_LINE_BYTES: usize = 57;

/// Reads Base64 with its padding or without, whatever bits are left over.
const BASE64_READER: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) fn register(registry: &mut Registry) {
    registry
        .function(
            "encode",
            "Binary data as text: in `hex`, `base64` or `escape`.",
        )
        .add(scalar!(|bytes: Bytea, format: Text| -> Text {
            encode(bytes, format)?
        }))
        .add(
            scalar!(|text: Text, format: Text| -> Text { encode(text.as_bytes(), format)? })
                .extension(),
        );
    registry
        .function(
            "decode",
            "The binary data that text in `hex`, `base64` or `escape` stands for.",
        )
        .add(scalar!(|text: Text, format: Text| -> Bytea {
            decode(text, format)?
        }))
        .add(
            scalar!(|bytes: Bytea, format: Text| -> Bytea {
                decode(&Charset::Utf8.read(bytes)?, format)?.into_owned()
            })
            .extension(),
        );
    registry
        .function(
            "convert_from",
            "The text that bytes in a character set stand for.",
        )
        .add(scalar!(|bytes: Bytea, charset: Text| -> Text {
            Charset::named(charset)?.read(bytes)?
        }));
    registry
        .function("convert_to", "Text as bytes in a character set.")
        .add(scalar!(|text: Text, charset: Text| -> Bytea {
            Charset::named(charset)?.write(text)?
        }));
    registry
        .function("length", "")
        .add(scalar!(|bytes: Bytea, charset: Text| -> Int4 {
            int4(Charset::named(charset)?.read(bytes)?.unit_count())?
        }));
}

#[derive(Clone, Copy)]
enum Format {
    Hex,
    Base64,
    /// Base64 on one line. PostgreSQL does not have it.
    Base64Pad,
    Escape,
}

impl Format {
    fn named(name: &str) -> Result<Self> {
        let formats = [
            ("hex", Self::Hex),
            ("base64", Self::Base64),
            ("base64pad", Self::Base64Pad),
            ("escape", Self::Escape),
        ];
        let found = formats
            .into_iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(name));
        found.map(|(_, format)| format).ok_or_else(|| {
            Error::invalid(format!("{} is not a format for binary data", shown(name)))
                .with_help("write 'hex', 'base64' or 'escape'")
        })
    }
}

fn encode(bytes: &[u8], format: &str) -> Result<String> {
    let mut text = String::new();
    match Format::named(format)? {
        Format::Hex => text = hex::encode(bytes),
        Format::Base64Pad => STANDARD.encode_string(bytes, &mut text),
        Format::Base64 => {
            for line in bytes.chunks(BASE64_LINE_BYTES) {
                STANDARD.encode_string(line, &mut text);
                if line.len() == BASE64_LINE_BYTES {
                    text.push('\n');
                }
            }
        }
        Format::Escape => {
            for byte in bytes {
                match byte {
                    b'\\' => text.push_str("\\\\"),
                    0 | 128.. => text.push_str(&format!("\\{byte:03o}")),
                    _ => text.push(char::from(*byte)),
                }
            }
        }
    }
    Ok(text)
}

fn decode<'a>(text: &'a str, format: &str) -> Result<Cow<'a, [u8]>> {
    match Format::named(format)? {
        Format::Hex => Ok(decode_hex(text)?.into()),
        Format::Escape => decode_escaped(text),
        Format::Base64 | Format::Base64Pad => {
            let digits: Vec<u8> = text
                .bytes()
                .filter(|byte| !byte.is_ascii_whitespace())
                .collect();
            let bytes = BASE64_READER.decode(digits).map_err(|_| {
                Error::invalid(format!("{} is not Base64", shown(text)))
                    .with_help("write letters, digits, + and /, with = only at the end")
            })?;
            Ok(bytes.into())
        }
    }
}

/// Reads pairs of hexadecimal digits, between which there may be white space.
pub(super) fn decode_hex(text: &str) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(text.len() / 2);
    for digits in text.split_ascii_whitespace() {
        let start = bytes.len();
        bytes.resize(start + digits.len() / 2, 0);
        hex::decode_to_slice(digits, &mut bytes[start..]).map_err(|_| {
            Error::invalid(format!("{} is not hexadecimal data", shown(text)))
                .with_help("write two hexadecimal digits for each byte")
        })?;
    }
    Ok(bytes)
}

/// Reads text in which `\\` is a backslash and `\` with three octal digits is any byte.
pub(super) fn decode_escaped(text: &str) -> Result<Cow<'_, [u8]>> {
    let mut rest = text.as_bytes();
    if !rest.contains(&b'\\') {
        return Ok(rest.into());
    }
    let mut bytes = Vec::with_capacity(rest.len());
    loop {
        let (byte, length) = match *rest {
            [] => return Ok(bytes.into()),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [
                b'\\',
                high @ b'0'..=b'3',
                middle @ b'0'..=b'7',
                low @ b'0'..=b'7',
                ..,
            ] => ((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'), 4),
            [b'\\', ..] => {
                let message = format!("{} has a backslash that stands for no byte", shown(text));
                return Err(Error::invalid(message)
                    .with_help("for the bytes of the text itself, write convert_to(x, 'UTF8')"));
            }
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

/// A character set that text is converted from or to.
#[derive(Clone, Copy)]
enum Charset {
    Utf8,
    Latin1,
    /// A set of single bytes, whose codes from 128 to 159 are letters and signs or are undefined.
    Windows(&'static encoding_rs::Encoding),
}

impl Charset {
    fn named(name: &str) -> Result<Self> {
        let is = |own: &str| {
            let letters = name.bytes().filter(u8::is_ascii_alphanumeric);
            letters
                .map(|letter| letter.to_ascii_lowercase())
                .eq(own.bytes())
        };
        if is("utf8") || is("unicode") || is("sqlascii") {
            Ok(Self::Utf8)
        } else if is("latin1") || is("iso88591") {
            Ok(Self::Latin1)
        } else if is("win1250") || is("windows1250") {
            Ok(Self::Windows(encoding_rs::WINDOWS_1250))
        } else if is("win1251") || is("windows1251") {
            Ok(Self::Windows(encoding_rs::WINDOWS_1251))
        } else if is("win1252") || is("windows1252") {
            Ok(Self::Windows(encoding_rs::WINDOWS_1252))
        } else {
            let message = format!("the character set {} is not supported", shown(name));
            Err(Error::invalid(message)
                .with_help("write 'UTF8', 'LATIN1', 'WIN1250', 'WIN1251' or 'WIN1252'"))
        }
    }

    fn read(self, bytes: &[u8]) -> Result<Cow<'_, str>> {
        let text = match self {
            Self::Utf8 => str::from_utf8(bytes).ok().map(Cow::Borrowed),
            Self::Latin1 => Some(encoding_rs::mem::decode_latin1(bytes)),
            Self::Windows(encoding) => encoding
                .decode_without_bom_handling_and_without_replacement(bytes)
                .filter(|text| !has_high_controls(text)),
        };
        text.filter(|text| !text.contains('\0')).ok_or_else(|| {
            let bytes = format!("\\x{}", hex::encode(bytes));
            Error::invalid(format!(
                "{} is not text in that character set",
                shown(&bytes)
            ))
            .with_help("name the set that it is in, or write encode(x, 'escape')")
        })
    }

    fn write(self, text: &str) -> Result<Cow<'_, [u8]>> {
        let bytes = match self {
            Self::Utf8 => Some(text.as_bytes().into()),
            Self::Latin1 => text
                .chars()
                .map(|letter| u8::try_from(letter).ok())
                .collect(),
            Self::Windows(encoding) => {
                let (bytes, _, has_failed) = encoding.encode(text);
                (!has_failed && !has_high_controls(text)).then_some(bytes)
            }
        };
        bytes.ok_or_else(|| {
            Error::invalid(format!(
                "{} has a character that the set lacks",
                shown(text)
            ))
            .with_help("convert it to 'UTF8', which has them all")
        })
    }
}

/// Whether `text` has one of the control characters that `encoding_rs` puts for undefined bytes.
fn has_high_controls(text: &str) -> bool {
    text.contains(|letter| matches!(letter, '\u{80}'..='\u{9f}'))
}
