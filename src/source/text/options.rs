//! The options that every text format has: its encoding, and how it writes numbers and dates.

use chrono::format::StrftimeItems;
use datafusion::arrow::array::timezone::Tz;
use encoding_rs::Encoding;

use crate::source::compression::Compression;
use crate::source::convert::{DecimalMark, ParseOptions, zone_named};
use crate::{Options, Result};

/// Each field is `None` if its option was not given.
#[derive(Debug)]
pub(in crate::source) struct TextOptions {
    date_format: Option<String>,
    timestamp_format: Option<String>,
    time_zone: Option<Tz>,
    /// The encoding of a file that has no byte order mark.
    pub(super) encoding: Option<&'static Encoding>,
    /// The decimal mark: `.` or `,`.
    decimal: Option<u8>,
}

impl TextOptions {
    /// Takes these options from those of a source.
    pub(in crate::source) fn read(options: &mut Options) -> Result<Self> {
        let text_options = Self {
            date_format: read_strftime(options, "date_format")?,
            timestamp_format: read_strftime(options, "timestamp_format")?,
            time_zone: options.read("time_zone", "a zone such as 'Europe/Prague'", zone_named)?,
            encoding: read_encoding(options)?,
            decimal: options.choice("decimal", &[(".", b'.'), (",", b',')])?,
        };
        // It is accepted and ignored, as a file's first bytes tell its compression.
        Compression::from_options(options)?;
        Ok(text_options)
    }

    /// How to read the values of a file whose own text suggests the mark `guessed`.
    pub(in crate::source) fn parse_options(&self, guessed: DecimalMark) -> ParseOptions<'_> {
        ParseOptions {
            decimal_mark: self.decimal.map_or(guessed, DecimalMark::Stated),
            date_format: self.date_format.as_deref(),
            timestamp_format: self.timestamp_format.as_deref(),
            time_zone: self.time_zone,
        }
    }
}

/// Takes the option `encoding`.
pub(in crate::source) fn read_encoding(options: &mut Options) -> Result<Option<&'static Encoding>> {
    let expected = "an encoding such as 'windows-1252' or 'utf-16le'";
    options.read("encoding", expected, |label| {
        Encoding::for_label_no_replacement(label.as_bytes())
    })
}

fn read_strftime(options: &mut Options, key: &'static str) -> Result<Option<String>> {
    options.read(key, "a strftime format such as '%d/%m/%Y'", |text| {
        let is_format = StrftimeItems::new(text).parse().is_ok() && text.contains('%');
        is_format.then(|| text.to_owned())
    })
}
