//! Checking JSON text, and following its nesting without parsing it.

use super::ValueError;

/// The most levels of arrays and objects in one JSON value.
pub(crate) const MAX_JSON_DEPTH: usize = 128;

/// Checks that `text` is exactly one JSON value, and not nested too deeply.
pub(crate) fn check_json(text: &str) -> Result<(), ValueError> {
    let mut parser = jiter::Jiter::new(text.as_bytes());
    check_json_depth(text)?;
    parser
        .next_skip()
        .and_then(|()| parser.finish())
        .map_err(|error| ValueError::because(format!("is not JSON ({})", error.error_type)))
}

/// Checks that `text` is nested no more than [`MAX_JSON_DEPTH`] levels deep, and nothing else.
pub(crate) fn check_json_depth(text: &str) -> Result<(), ValueError> {
    // Most values have too few opening brackets in all, which is quicker to see.
    if text.len() <= MAX_JSON_DEPTH
        || memchr::memchr2_iter(b'[', b'{', text.as_bytes())
            .nth(MAX_JSON_DEPTH)
            .is_none()
    {
        return Ok(());
    }
    let mut nesting = JsonNesting::default();
    for byte in text.bytes() {
        nesting.step(byte);
        if nesting.depth > MAX_JSON_DEPTH {
            return Err(ValueError::because(format!(
                "is nested more than {MAX_JSON_DEPTH} levels deep"
            )));
        }
    }
    Ok(())
}

/// Follows the brackets of JSON text, byte by byte, without validating it.
#[derive(Debug, Default)]
pub(crate) struct JsonNesting {
    /// How many arrays and objects are open.
    pub(crate) depth: usize,
    pub(crate) in_string: bool,
    /// The last byte was a backslash that starts an escape.
    escaped: bool,
}

impl JsonNesting {
    /// Takes the next byte of the text, and returns whether it closed an array or an object.
    pub(crate) fn step(&mut self, byte: u8) -> bool {
        match byte {
            _ if self.escaped => self.escaped = false,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => self.escaped = byte == b'\\',
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => {
                self.depth = self.depth.saturating_sub(1);
                return true;
            }
            _ => {}
        }
        false
    }
}
