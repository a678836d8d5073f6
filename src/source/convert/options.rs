//! How a file writes its numbers and dates, and reading them accordingly.

use datafusion::arrow::array::timezone::Tz;

use super::decimal_mark::DecimalMark;
use super::value::{Value, is_code};
use super::zone::{parse_by, parse_plain};
use crate::source::column::Origin;
use crate::value::ValueError;
use crate::value::time::ParsedDateTime;

/// How to read the numbers and dates of one file.
#[derive(Debug, Clone, Copy)]
pub(crate) struct ParseOptions<'a> {
    pub(crate) decimal_mark: DecimalMark,
    /// The source's `strftime` format for dates.
    pub(crate) date_format: Option<&'a str>,
    /// The source's `strftime` format for timestamps.
    pub(crate) timestamp_format: Option<&'a str>,
    /// The zone of the times that have no offset, if it is not UTC.
    pub(crate) time_zone: Option<Tz>,
}

impl ParseOptions<'_> {
    /// For text with decimal points and dates that need no format, such as we print ourselves.
    pub(crate) const PLAIN: Self = Self {
        decimal_mark: DecimalMark::Stated(b'.'),
        date_format: None,
        timestamp_format: None,
        time_zone: None,
    };

    /// Reads `text` by the timestamp format, or else by the date format. `None` if the source has
    /// neither.
    pub(super) fn moment_by_format(
        &self,
        text: &str,
    ) -> Option<Result<ParsedDateTime, ValueError>> {
        let by = |format: Option<&str>| format.map(|format| parse_by(text, format));
        match (by(self.timestamp_format), by(self.date_format)) {
            (Some(timestamp), Some(date)) => Some(timestamp.or(date)),
            (timestamp, date) => timestamp.or(date),
        }
    }

    /// Reads a date or a timestamp, by the source's formats or in a form that needs none.
    #[inline(always)]
    pub(super) fn moment(&self, text: &str) -> Result<ParsedDateTime, ValueError> {
        if self.date_format.is_none() && self.timestamp_format.is_none() {
            return parse_plain(text);
        }
        match self.moment_by_format(text) {
            // A format for some columns leaves the others free to be ISO.
            Some(formatted) => formatted.or_else(|misfit| parse_plain(text).map_err(|_| misfit)),
            None => parse_plain(text),
        }
    }

    /// Reads a number with `parse`, which knows only decimal points. The text is first tried as it
    /// stands, and rewritten only if that fails or its point may be a thousands separator.
    #[inline(always)]
    pub(super) fn number<T>(
        &self,
        value: Value,
        origin: Origin,
        parse: impl Fn(&str) -> Result<T, ValueError>,
    ) -> Result<T, ValueError> {
        let text = value.text().unwrap_or_default();
        if origin == Origin::Inferred && is_code(text) {
            return Err(ValueError::new(
                "would lose its leading zero or sign as a number",
            ));
        }
        match parse(text) {
            Ok(number)
                if self.decimal_mark.trusts_points()
                    || matches!(value, Value::Json(_))
                    || !text.contains('.') =>
            {
                Ok(number)
            }
            _ => parse(&self.decimal_mark.normalize(text)?),
        }
    }
}
