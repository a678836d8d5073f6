//! Files whose bytes are their text, such as Markdown.

use std::borrow::Cow;

use encoding_rs::{Encoding, UTF_8};

use crate::Result;
use crate::source::text::wrong_encoding;

/// How many characters on each side of a wrong one its error shows.
const CONTEXT_CHARACTERS: usize = 12;

/// Whether files of this `media_type` are text as they stand.
pub(super) fn is_text_type(media_type: &str) -> bool {
    const OTHERS: [&str; 6] = ["json", "xml", "x-sql", "x-sh", "javascript", "yaml"];
    match media_type.split_once('/') {
        Some(("text", kind)) => kind != "rtf",
        Some(("application", kind)) => OTHERS.contains(&kind),
        Some(("message", "rfc822")) => true,
        _ => false,
    }
}

/// Whether a file of this `media_type` has text if its bytes are text. Those of a drawing or of RTF
/// are commands.
pub(super) fn may_be_text_type(media_type: &str) -> bool {
    !media_type.starts_with("image/")
        && !media_type.ends_with("/rtf")
        && !media_type.ends_with("/postscript")
}

/// Whether a file that starts with `head` is text in Unicode.
pub(super) fn is_text(head: &[u8]) -> bool {
    // The head may end within a character.
    let is_utf8 =
        std::str::from_utf8(head).map_or_else(|error| error.error_len().is_none(), |_| true);
    Encoding::for_bom(head).is_some() || (is_utf8 && !head.contains(&0))
}

/// The text in `bytes`, with `\n` for each `\r\n`. A byte order mark overrides `encoding`, and with
/// neither they must be UTF-8.
pub(super) fn text<'a>(
    bytes: &'a [u8],
    encoding: Option<&'static Encoding>,
) -> Result<Cow<'a, str>> {
    let (text, encoding, has_errors) = encoding.unwrap_or(UTF_8).decode(bytes);
    // UTF-16 without its mark would pass for UTF-8, but for its zeros.
    let wrong = text.find(|own| own == '\0' || (has_errors && own == char::REPLACEMENT_CHARACTER));
    if let Some(offset) = wrong {
        let start = text.floor_char_boundary(offset.saturating_sub(CONTEXT_CHARACTERS));
        let around: String = text[start..].chars().take(2 * CONTEXT_CHARACTERS).collect();
        return Err(wrong_encoding(&around, encoding != UTF_8));
    }
    Ok(match text.contains('\r') {
        true => text.replace("\r\n", "\n").into(),
        false => text,
    })
}
