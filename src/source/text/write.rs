//! What the writers of text formats share: printing values, and compressing the file.

use std::fs::File;

use datafusion::arrow::array::RecordBatch;
use pramen_core::text::Printer;

use crate::Result;
use crate::source::compression::{Compression, Compressor};
use crate::source::file_format::{EncodeError, Encoder};

/// A printer for each column of `batch`.
pub(crate) fn printers(batch: &RecordBatch) -> Result<Vec<Printer<'_>>> {
    let fields = batch.schema_ref().fields();
    fields
        .iter()
        .zip(batch.columns())
        .map(|(field, column)| Printer::try_new(field, column))
        .collect()
}

/// An encoder that writes `header` to `file`, and then the text that `print` makes of each batch.
pub(in crate::source) fn text_encoder(
    file: File,
    compression: Compression,
    header: Option<String>,
    print: impl Fn(&RecordBatch) -> Result<String> + Send + 'static,
) -> Result<Box<dyn Encoder>, EncodeError> {
    let mut out = compression.compress(file)?;
    if let Some(header) = header {
        out.write_all(header.as_bytes())?;
    }
    Ok(Box::new(TextEncoder { out, print }))
}

struct TextEncoder<P> {
    out: Compressor,
    print: P,
}

impl<P: Fn(&RecordBatch) -> Result<String> + Send> Encoder for TextEncoder<P> {
    fn write(&mut self, rows: &RecordBatch) -> Result<(), EncodeError> {
        let text = (self.print)(rows)?;
        Ok(self.out.write_all(text.as_bytes())?)
    }

    fn close(self: Box<Self>) -> Result<(), EncodeError> {
        Ok(self.out.finish()?)
    }
}
