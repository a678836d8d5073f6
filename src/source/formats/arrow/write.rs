//! Writing Arrow IPC, always as a file rather than a stream.

use std::fs::File;
use std::io::{BufWriter, Write};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::writer::FileWriter;

use crate::source::columnar::{cast_batch, without_views};
use crate::source::file_format::{EncodeError, Encoder, EncoderFactory};

/// Writes Arrow files, which have no options.
#[derive(Debug)]
pub(super) struct ArrowEncoderFactory;

impl EncoderFactory for ArrowEncoderFactory {
    fn encoder(&self, file: File, schema: &SchemaRef) -> Result<Box<dyn Encoder>, EncodeError> {
        let schema = without_views(schema);
        let writer = FileWriter::try_new(BufWriter::new(file), &schema)?;
        Ok(Box::new(ArrowEncoder { writer, schema }))
    }
}

struct ArrowEncoder {
    writer: FileWriter<BufWriter<File>>,
    /// The file's schema, to which each batch is cast.
    schema: SchemaRef,
}

impl Encoder for ArrowEncoder {
    fn write(&mut self, rows: &RecordBatch) -> Result<(), EncodeError> {
        Ok(self.writer.write(&cast_batch(rows, &self.schema)?)?)
    }

    fn close(self: Box<Self>) -> Result<(), EncodeError> {
        Ok(self.writer.into_inner()?.flush()?)
    }
}
