//! Reading values and names from text: exactly, or not at all. The file readers and the PostgreSQL
//! encoder both use these, so a value means the same wherever it is converted.

pub(crate) mod name;
pub(crate) mod number;
pub(crate) mod time;
pub(crate) mod unify;

use pramen_core::error::shown;

use crate::Error;

/// Why a value does not fit a type. It completes a sentence that starts with the value.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Misfit {
    why: std::borrow::Cow<'static, str>,
    pub(crate) help: Option<&'static str>,
}

impl Misfit {
    pub(crate) const OUT_OF_RANGE: Self = Self::new("is out of range");

    pub(crate) const fn new(why: &'static str) -> Self {
        Self {
            why: std::borrow::Cow::Borrowed(why),
            help: None,
        }
    }

    pub(crate) fn because(why: String) -> Self {
        Self {
            why: why.into(),
            help: None,
        }
    }

    pub(crate) fn with_help(self, help: &'static str) -> Self {
        Self {
            help: Some(help),
            ..self
        }
    }

    pub(crate) fn why(&self) -> &str {
        &self.why
    }

    pub(crate) fn error(&self, value: &str) -> Error {
        let error = Error::invalid(format!("{} {}", shown(value), self.why));
        self.help.into_iter().fold(error, Error::with_help)
    }
}

/// PostgreSQL's spellings, in any letter case.
pub(crate) fn parse_bool(text: &str) -> Result<bool, Misfit> {
    let is_any = |words: [&str; 6]| {
        words
            .iter()
            .any(|word| word.eq_ignore_ascii_case(text.trim_ascii()))
    };
    if is_any(["true", "t", "yes", "y", "on", "1"]) {
        Ok(true)
    } else if is_any(["false", "f", "no", "n", "off", "0"]) {
        Ok(false)
    } else {
        Err(Misfit::new("is not a boolean"))
    }
}

pub(crate) fn parse_uuid(text: &str) -> Result<uuid::Uuid, Misfit> {
    uuid::Uuid::try_parse(text.trim_ascii()).map_err(|_| Misfit::new("is not a UUID"))
}

/// The most levels of arrays and objects in one JSON value.
pub(crate) const DEEPEST_JSON: usize = 128;

/// Checks that `text` is one JSON value.
pub(crate) fn check_json(text: &str) -> Result<(), Misfit> {
    let mut parser = jiter::Jiter::new(text.as_bytes());
    check_json_depth(text)?;
    parser
        .next_skip()
        .and_then(|()| parser.finish())
        .map_err(|error| Misfit::because(format!("is not JSON ({})", error.error_type)))
}

pub(crate) fn check_json_depth(text: &str) -> Result<(), Misfit> {
    if text.len() <= DEEPEST_JSON
        || memchr::memchr2_iter(b'[', b'{', text.as_bytes())
            .nth(DEEPEST_JSON)
            .is_none()
    {
        return Ok(());
    }
    let mut nesting = JsonNesting::default();
    for byte in text.bytes() {
        nesting.step(byte);
        if nesting.depth > DEEPEST_JSON {
            return Err(Misfit::because(format!(
                "is nested more than {DEEPEST_JSON} levels deep"
            )));
        }
    }
    Ok(())
}

/// Follows the brackets of JSON text, byte by byte, without validating it.
#[derive(Debug, Default)]
pub(crate) struct JsonNesting {
    pub(crate) depth: usize,
    in_string: bool,
    escaped: bool,
}

impl JsonNesting {
    /// Says whether `byte` closed an array or an object.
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
