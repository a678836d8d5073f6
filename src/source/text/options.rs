//! The options of CSV and JSON sources.

use encoding_rs::Encoding;

use crate::source::Format;
use crate::{Options, Result};

#[derive(Debug, Clone, Default)]
pub(crate) struct TextOptions {
    pub(super) delimiter: Option<u8>,
    pub(super) header: Option<bool>,
    /// Lines to drop from the top.
    pub(super) skip: Option<usize>,
    /// `Some(None)` turns quoting off.
    pub(super) quote: Option<Option<u8>>,
    pub(super) null: Option<String>,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) decimal: Option<u8>,
    pub(super) date_format: Option<String>,
    pub(super) timestamp_format: Option<String>,
}

pub(crate) const BOOLEANS: [(&str, bool); 2] = [("true", true), ("false", false)];

/// One ASCII character; a tab may be written `\t`.
pub(crate) fn character(text: &str) -> Option<u8> {
    match text.as_bytes() {
        br"\t" | b"tab" => Some(b'\t'),
        [byte] if !matches!(byte, b'\n' | b'\r') => Some(*byte),
        _ => None,
    }
}

impl TextOptions {
    pub(in crate::source) fn read(format: Format, options: &mut Options) -> Result<Self> {
        let mut this = Self::default();
        if format == Format::Csv {
            this.delimiter = options.read("delimiter", "one ASCII character", character)?;
            this.header = options.choice("header", &BOOLEANS)?;
            this.skip = options.number("skip", 0)?;
            this.quote = options.read(
                "quote",
                "one ASCII character other than the delimiter, or ''",
                |text| {
                    if text.is_empty() {
                        Some(None)
                    } else {
                        character(text)
                            .filter(|quote| this.delimiter != Some(*quote))
                            .map(Some)
                    }
                },
            )?;
            this.null = options.text("null");
            // DataFusion must be told this; here it is always so.
            options.choice("newlines_in_values", &BOOLEANS)?;
        }
        if format.is_text() {
            let is_format = |format: &str| {
                chrono::format::StrftimeItems::new(format).parse().is_ok() && format.contains('%')
            };
            let mut format = |key| {
                options.read(key, "a strftime format such as '%d/%m/%Y'", |text| {
                    is_format(text).then(|| text.to_owned())
                })
            };
            (this.date_format, this.timestamp_format) =
                (format("date_format")?, format("timestamp_format")?);
            this.encoding = options.read(
                "encoding",
                "an encoding such as 'windows-1252' or 'utf-16le'",
                |label| Encoding::for_label_no_replacement(label.as_bytes()),
            )?;
            this.decimal = options.choice("decimal", &[(".", b'.'), (",", b',')])?;
            // Compression is known from a file's first bytes.
            options.choice(
                "compression",
                &[("gzip", ()), ("zstd", ()), ("uncompressed", ())],
            )?;
        }
        Ok(this)
    }
}
