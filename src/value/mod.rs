//! Reading values and names from text: exactly, or not at all. The file readers and the PostgreSQL
//! encoder both use these, so a value means the same wherever it is converted. Likewise, sources
//! and spools both ask [`unify`] which type holds two others.

mod json;
pub(crate) mod name;
pub(crate) mod number;
pub(crate) mod time;
pub(crate) mod unify;

use std::borrow::Cow;

use pramen_core::error::shown;

pub(crate) use self::json::{JsonNesting, MAX_JSON_DEPTH, check_json, check_json_depth};
use crate::{Cause, Error};

/// Why a value does not fit a type. It has neither the value nor its location, so it is cheap to
/// make and to drop; [`error`](Self::error) turns it into a full error.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct ValueError {
    /// The rest of a sentence that starts with the value, such as "is not a number".
    why: Cow<'static, str>,
    /// What the user can do about it.
    pub(crate) help: Option<&'static str>,
    /// Set if a wider column could take the value.
    cause: Option<Cause>,
}

impl ValueError {
    pub(crate) const OUT_OF_RANGE: Self = Self::new("is out of range").caused_by(Cause::TooLarge);

    /// A misfit with a fixed reason.
    pub(crate) const fn new(why: &'static str) -> Self {
        Self {
            why: Cow::Borrowed(why),
            help: None,
            cause: None,
        }
    }

    /// A misfit with a reason that was formatted for it.
    pub(crate) fn because(why: String) -> Self {
        Self {
            why: why.into(),
            help: None,
            cause: None,
        }
    }

    /// Says what a column would need to take the value.
    pub(crate) const fn caused_by(mut self, cause: Cause) -> Self {
        self.cause = Some(cause);
        self
    }

    /// Sets the help, in place of any that it had.
    pub(crate) fn with_help(self, help: &'static str) -> Self {
        Self {
            help: Some(help),
            ..self
        }
    }

    /// The reason, as the rest of a sentence that starts with the value.
    pub(crate) fn why(&self) -> &str {
        &self.why
    }

    /// The error for `value`. The caller adds the location.
    pub(crate) fn error(&self, value: &str) -> Error {
        let mut error = Error::invalid(format!("{} {}", shown(value), self.why));
        if let Some(cause) = self.cause {
            error = error.caused_by(cause);
        }
        match self.help {
            Some(help) => error.with_help(help),
            None => error,
        }
    }

    /// Like [`Self::error`], for a value of the column `name`.
    pub(crate) fn error_in(&self, name: &str, value: &str) -> Error {
        self.error(value).about(name, None::<&str>)
    }
}

/// Reads a boolean in one of PostgreSQL's full spellings, in any letter case.
pub(crate) fn parse_bool(text: &str) -> Result<bool, ValueError> {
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
        Err(ValueError::new("is not a boolean"))
    }
}

/// Reads a UUID, with hyphens or without.
pub(crate) fn parse_uuid(text: &str) -> Result<uuid::Uuid, ValueError> {
    uuid::Uuid::try_parse(text.trim_ascii()).map_err(|_| ValueError::new("is not a UUID"))
}
