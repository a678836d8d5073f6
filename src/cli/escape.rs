//! Making text safe to print on a terminal.

/// `text` with control characters escaped, so that no value can drive the terminal. Line breaks
/// stay.
pub(super) fn escape_controls(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && character != '\n' {
            safe.extend(character.escape_debug())
        } else {
            safe.push(character)
        }
    }
    safe
}
