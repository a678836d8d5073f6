//! Rows as CSV and as JSON lines, for files and for standard output.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use pramen_core::json::rows_to_json;
use pramen_core::text::Printer;

use crate::Result;

/// CSV as PostgreSQL writes it: an empty string is quoted, and NULL is not.
#[derive(Debug, Clone)]
pub(crate) struct Csv {
    pub(super) delimiter: u8,
    pub(super) null: String,
}

impl Default for Csv {
    fn default() -> Self {
        Self {
            delimiter: b',',
            null: String::new(),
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
        {
            let quoted = format!("\"{}\"", value.replace('"', "\"\""));
            out.replace_range(start.., &quoted);
        }
    }

    fn end(&self, out: &mut String, is_last: bool) {
        out.push(if is_last { '\n' } else { self.delimiter.into() });
    }

    pub(crate) fn header(&self, schema: &Schema) -> String {
        let mut out = String::new();
        for (index, field) in schema.fields().iter().enumerate() {
            let start = out.len();
            out += field.name();
            self.quote(&mut out, start);
            self.end(&mut out, index + 1 == schema.fields().len());
        }
        out
    }

    pub(crate) fn rows(&self, batch: &RecordBatch) -> Result<String> {
        let (printers, mut out) = (printers(batch)?, String::new());
        for row in 0..batch.num_rows() {
            for (index, printer) in printers.iter().enumerate() {
                let start = out.len();
                if printer.is_null(row) {
                    out += &self.null;
                } else {
                    printer.write(row, &mut out)?;
                    self.quote(&mut out, start);
                }
                self.end(&mut out, index + 1 == printers.len());
            }
        }
        Ok(out)
    }
}

pub(crate) fn printers(batch: &RecordBatch) -> Result<Vec<Printer<'_>>> {
    batch
        .schema_ref()
        .fields()
        .iter()
        .zip(batch.columns())
        .map(|(field, column)| Printer::try_new(field, column))
        .collect()
}

pub(crate) fn ndjson(batch: &RecordBatch) -> Result<String> {
    Ok(rows_to_json(batch)?
        .iter()
        .flat_map(|row| [row.unwrap_or_default(), "\n"])
        .collect())
}
