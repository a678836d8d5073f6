//! The options of a CSV source. What they leave open is sniffed from each file.

use crate::{Options, Result};

pub(super) const BOOLEANS: [(&str, bool); 2] = [("true", true), ("false", false)];

/// The options that CSV has beyond those of every text format.
#[derive(Debug)]
pub(super) struct CsvOptions {
    pub(super) delimiter: Option<u8>,
    /// Whether the first record names the columns. Without the option it does, unless it may
    /// just as well be a row, which is an error.
    pub(super) header: Option<bool>,
    /// How many lines to drop from the top. Without the option, titles are detected.
    pub(super) skip: Option<usize>,
    /// The quote character; `None` if quoting is turned off.
    pub(super) quote: Option<u8>,
    /// Within quotes, it stands before a quote or itself. Without the option, `\` is detected.
    pub(super) escape: Option<u8>,
    /// A line that starts with it is no record.
    pub(super) comment: Option<u8>,
    /// How many lines to drop from the end, not counting blank ones.
    pub(super) skip_footer: usize,
    /// Without the option, empty rows are skipped with a notice.
    pub(super) empty_rows: Option<EmptyRows>,
    /// An unquoted field with this text is NULL, as an empty one always is.
    pub(super) null: Option<String>,
}

/// What becomes of a blank line, or of one with nothing but delimiters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum EmptyRows {
    Skip,
    /// It is a row of NULLs.
    Keep,
}

impl CsvOptions {
    /// Takes these options from those of a source.
    pub(super) fn read(options: &mut Options) -> Result<Self> {
        let delimiter = read_delimiter(options)?;
        let quote = read_quote(options, delimiter)?;
        let empty_rows = [("skip", EmptyRows::Skip), ("keep", EmptyRows::Keep)];
        let mut mark = |key| {
            let expected = "one ASCII character other than the delimiter";
            options.read(key, expected, |text| {
                parse_character(text).filter(|own| Some(*own) != delimiter)
            })
        };
        let csv_options = Self {
            escape: mark("escape")?,
            comment: mark("comment")?,
            skip_footer: options.number("skip_footer", 0)?.unwrap_or(0),
            empty_rows: options.choice("empty_rows", &empty_rows)?,
            delimiter,
            header: read_header(options)?,
            skip: options.number("skip", 0)?,
            quote,
            null: options.text("null"),
        };
        // DataFusion must be told that values may span lines. Here they always may.
        options.choice("newlines_in_values", &BOOLEANS)?;
        Ok(csv_options)
    }
}

/// Takes the option `delimiter`, of a source or of `COPY`.
pub(super) fn read_delimiter(options: &mut Options) -> Result<Option<u8>> {
    options.read("delimiter", "one ASCII character", parse_character)
}

/// Takes the option `header`, of a source or of `COPY`.
pub(super) fn read_header(options: &mut Options) -> Result<Option<bool>> {
    options.choice("header", &BOOLEANS)
}

fn read_quote(options: &mut Options, delimiter: Option<u8>) -> Result<Option<u8>> {
    let expected = "one ASCII character other than the delimiter, or ''";
    let given = options.read("quote", expected, |text| match parse_character(text) {
        _ if text.is_empty() => Some(None),
        Some(quote) if delimiter != Some(quote) => Some(Some(quote)),
        _ => None,
    })?;
    Ok(given.unwrap_or(Some(b'"')))
}

/// One ASCII character that ends no line. A tab may be written `\t` or `tab`.
fn parse_character(text: &str) -> Option<u8> {
    match text.as_bytes() {
        br"\t" | b"tab" => Some(b'\t'),
        [byte] if !matches!(byte, b'\n' | b'\r') => Some(*byte),
        _ => None,
    }
}
