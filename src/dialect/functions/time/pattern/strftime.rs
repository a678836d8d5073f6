//! Patterns with strftime's directives, such as `%Y-%m-%d`.

use chrono::DateTime;
use chrono::format::{Item, StrftimeItems};
use pramen_core::error::shown;

use super::write::Subject;
use crate::value::time::ParsedDateTime;
use crate::{Error, Result};

/// Whether `pattern` has a directive. If it has letters outside double quotes, what is within them
/// is plain text, as in PostgreSQL.
pub(super) fn has_directive(pattern: &str) -> bool {
    let mut unquoted = pattern.split('"').step_by(2);
    if unquoted
        .clone()
        .any(|part| part.contains(char::is_alphabetic))
    {
        return unquoted.any(has_percent_before_letter);
    }
    has_percent_before_letter(pattern)
}

/// A modifier may stand between the two.
fn has_percent_before_letter(pattern: &str) -> bool {
    pattern.split('%').skip(1).any(|rest| {
        rest.starts_with('+')
            || rest
                .trim_start_matches(['-', '_', '0', '.', ':', '#', '3', '6', '9'])
                .starts_with(|c: char| c.is_ascii_alphabetic())
    })
}

pub(super) struct Strftime {
    pattern: String,
    items: Vec<Item<'static>>,
}

impl Strftime {
    pub(super) fn parse(pattern: &str) -> Result<Self> {
        let items = StrftimeItems::new(pattern).parse_to_owned().map_err(|_| {
            Error::invalid(format!(
                "the pattern {} has an unknown % directive",
                shown(pattern)
            ))
            .with_help("write either strftime's '%Y-%m-%d' or PostgreSQL's 'YYYY-MM-DD'")
        })?;
        Ok(Self {
            pattern: pattern.to_owned(),
            items,
        })
    }

    /// The instant that `text` gives. It is in UTC unless it has an offset.
    pub(super) fn read(&self, text: &str) -> Result<i64> {
        ParsedDateTime::parse_by(text, &self.pattern)
            .and_then(|parsed| parsed.timestamp(true))
            .map_err(|problem| problem.error(text))
    }

    pub(super) fn write(&self, subject: Subject, out: &mut String) -> Result<()> {
        let items = self.items.iter();
        let outcome = match subject {
            Subject::Timestamp { micros, .. } => {
                DateTime::from_timestamp_micros(micros).map(|instant| {
                    instant
                        .fixed_offset()
                        .format_with_items(items)
                        .write_to(out)
                })
            }
            Subject::Time(micros) => DateTime::from_timestamp_micros(micros)
                .map(|instant| instant.time().format_with_items(items).write_to(out)),
            Subject::Interval(_) => None,
        };
        outcome.and_then(Result::ok).ok_or_else(|| {
            Error::invalid(format!(
                "the pattern {} cannot show this value",
                shown(&self.pattern)
            ))
            .with_help("write one of PostgreSQL's patterns, such as 'HH24:MI:SS'")
        })
    }
}
