//! Rows as CSV, for files and for standard output.

use std::fs::File;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use pramen_core::text::ExtensionType;

use super::options::{BOOLEANS, read_delimiter, read_header};
use crate::source::compression::Compression;
use crate::source::file_format::{EncodeError, Encoder, EncoderFactory};
use crate::source::text::write::{printers, text_encoder};
use crate::{Options, Result};

/// The characters that start a formula, also in their wide forms.
const FORMULA_STARTS: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

/// Prints CSV as PostgreSQL does: an empty string is quoted, and NULL is not.
#[derive(Debug, Clone)]
pub(crate) struct Csv {
    delimiter: u8,
    /// The text for NULL. A value that has the same text is quoted.
    null: String,
    /// Text that a spreadsheet would run as a formula gets a `'` before it.
    escapes_formulas: bool,
}

impl Default for Csv {
    fn default() -> Self {
        Self {
            delimiter: b',',
            null: String::new(),
            escapes_formulas: false,
        }
    }
}

impl Csv {
    /// Quotes the value at the end of `out`, from `start`, if it needs it.
    fn quote(&self, out: &mut String, start: usize) {
        let value = &out[start..];
        if value.is_empty()
            || value == self.null
            || value
                .bytes()
                .any(|byte| byte == self.delimiter || matches!(byte, b'"' | b'\n' | b'\r'))
            // A spreadsheet may split at these too, and find a formula after one.
            || (self.escapes_formulas && value.contains([',', ';', '\t']))
        {
            let quoted = format!("\"{}\"", value.replace('"', "\"\""));
            out.replace_range(start.., &quoted);
        }
    }

    /// Has a spreadsheet take the value at the end of `out`, from `start`, for text.
    fn escape_formula(&self, out: &mut String, start: usize) {
        let value = &out[start..];
        // A spreadsheet may trim a field before it looks at it.
        let is_formula =
            || value.starts_with(['\t', '\r']) || value.trim_start().starts_with(FORMULA_STARTS);
        if self.escapes_formulas && is_formula() {
            out.insert(start, '\'');
        }
    }

    /// Ends a field, and with the last one its line.
    fn end_field(&self, out: &mut String, is_last: bool) {
        out.push(if is_last { '\n' } else { self.delimiter.into() });
    }

    /// The line that names the columns of `schema`.
    pub(crate) fn header(&self, schema: &Schema) -> String {
        let mut out = String::new();
        for (index, field) in schema.fields().iter().enumerate() {
            let start = out.len();
            out += field.name();
            self.escape_formula(&mut out, start);
            self.quote(&mut out, start);
            self.end_field(&mut out, index + 1 == schema.fields().len());
        }
        out
    }

    /// A line for each row of `batch`.
    pub(crate) fn rows(&self, batch: &RecordBatch) -> Result<String> {
        let printers = printers(batch)?;
        let is_number = |field: &FieldRef| {
            field.data_type().is_numeric()
                || ExtensionType::of(field) == Some(ExtensionType::Numeric)
        };
        let are_numbers: Vec<bool> = batch.schema_ref().fields().iter().map(is_number).collect();
        let mut out = String::new();
        for row in 0..batch.num_rows() {
            for (index, printer) in printers.iter().enumerate() {
                let start = out.len();
                if printer.is_null(row) {
                    out += &self.null;
                } else {
                    printer.write(row, &mut out)?;
                    if !are_numbers[index] {
                        self.escape_formula(&mut out, start);
                    }
                    self.quote(&mut out, start);
                }
                self.end_field(&mut out, index + 1 == printers.len());
            }
        }
        Ok(out)
    }
}

/// The options with which one `COPY` writes CSV.
#[derive(Debug)]
pub(super) struct CsvEncoderFactory {
    compression: Compression,
    csv: Csv,
    has_header: bool,
}

impl CsvEncoderFactory {
    /// Takes its options from those of `COPY ... TO path`. The default delimiter is a tab if the
    /// path has the extension `.tsv`.
    pub(super) fn try_new(path: &str, options: &mut Options) -> Result<Self> {
        let is_tsv = path
            .to_lowercase()
            .split('.')
            .skip(1)
            .any(|extension| extension == "tsv");
        Ok(Self {
            compression: Compression::for_writing(path, options)?,
            csv: Csv {
                delimiter: read_delimiter(options)?.unwrap_or(if is_tsv { b'\t' } else { b',' }),
                null: options.text("null").unwrap_or_default(),
                escapes_formulas: options
                    .choice("escape_formulas", &BOOLEANS)?
                    .unwrap_or(false),
            },
            has_header: read_header(options)?.unwrap_or(true),
        })
    }
}

impl EncoderFactory for CsvEncoderFactory {
    fn suffix(&self) -> &'static str {
        self.compression.suffix()
    }

    fn encoder(&self, file: File, schema: &SchemaRef) -> Result<Box<dyn Encoder>, EncodeError> {
        let header = self.has_header.then(|| self.csv.header(schema));
        let csv = self.csv.clone();
        text_encoder(file, self.compression, header, move |rows| csv.rows(rows))
    }
}
