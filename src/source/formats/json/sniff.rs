//! Telling from the top of a JSON file how its records are arranged.

use jiter::Jiter;

use super::read::JsonLayout;
use crate::Result;
use crate::source::text::wrong_encoding;

/// The layout of a file that starts with `head`. Where there is doubt it is taken for lines, in
/// which a broken record can be set aside.
pub(super) fn sniff(head: &[u8]) -> Result<JsonLayout> {
    let mut lines = head
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii)
        .filter(|line| !line.is_empty());
    match lines.next() {
        // UTF-16 with no byte order mark has a zero in its first character.
        Some(first) if first.iter().take(2).any(|byte| *byte == 0) => {
            let start = String::from_utf8_lossy(&first[..first.len().min(12)]);
            Err(wrong_encoding(&start, false))
        }
        Some([b'[', ..]) => Ok(JsonLayout::Array),
        // An object spans lines, unless the first line is only broken and the next is whole.
        Some(first @ [b'{', ..])
            if !is_object(first)
                && (first.ends_with(b"[") || !lines.next().is_some_and(is_object)) =>
        {
            Ok(JsonLayout::Sequence)
        }
        _ => Ok(JsonLayout::Lines),
    }
}

/// Whether `line` is exactly one object.
fn is_object(line: &[u8]) -> bool {
    let mut parser = Jiter::new(line).with_allow_inf_nan();
    line.starts_with(b"{") && parser.next_skip().and_then(|()| parser.finish()).is_ok()
}
