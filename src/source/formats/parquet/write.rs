//! Writing Parquet, with the codec that the option `compression` names, or else Snappy.

use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::file_options::parquet_writer::parse_compression_string;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;

use super::annotations::{UUID_STORAGE, annotated, uuid_bytes};
use crate::source::columnar::without_views;
use crate::source::file_format::{EncodeError, Encoder, EncoderFactory};
use crate::{Options, Result};

/// A row group is held in memory until it is full.
const MAX_ROW_GROUP_BYTES: usize = 64 << 20;
/// The level for a codec that needs one, and is named without it.
const DEFAULT_LEVEL: u8 = 3;

/// The options with which one `COPY` writes Parquet.
#[derive(Debug)]
pub(super) struct ParquetEncoderFactory {
    codec: Compression,
}

impl ParquetEncoderFactory {
    /// Takes its options from those of `COPY`.
    pub(super) fn try_new(options: &mut Options) -> Result<Self> {
        let expected = "a codec such as 'snappy' or 'zstd(3)'";
        let codec = options.read("compression", expected, parse_codec)?;
        Ok(Self {
            codec: codec.unwrap_or(Compression::SNAPPY),
        })
    }
}

fn parse_codec(name: &str) -> Option<Compression> {
    parse_compression_string(name)
        .or_else(|_| parse_compression_string(&format!("{name}({DEFAULT_LEVEL})")))
        .ok()
}

impl EncoderFactory for ParquetEncoderFactory {
    fn encoder(&self, file: File, schema: &SchemaRef) -> Result<Box<dyn Encoder>, EncodeError> {
        let plain = without_views(schema);
        let fields = plain.fields().iter().map(|field| annotated(field));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let properties = WriterProperties::builder()
            .set_compression(self.codec)
            .set_max_row_group_bytes(Some(MAX_ROW_GROUP_BYTES))
            .build();
        let writer = ArrowWriter::try_new(file, Arc::clone(&schema), Some(properties))?;
        Ok(Box::new(ParquetEncoder { writer, schema }))
    }
}

struct ParquetEncoder {
    writer: ArrowWriter<File>,
    /// The file's schema, to which each batch is cast.
    schema: SchemaRef,
}

impl Encoder for ParquetEncoder {
    fn write(&mut self, rows: &RecordBatch) -> Result<(), EncodeError> {
        let mut columns = Vec::with_capacity(rows.num_columns());
        for (column, field) in rows.columns().iter().zip(self.schema.fields()) {
            columns.push(
                match column.data_type().is_string() && *field.data_type() == UUID_STORAGE {
                    true => uuid_bytes(column)?,
                    false => cast(column, field.data_type())?,
                },
            );
        }
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
        Ok(self.writer.write(&batch)?)
    }

    fn close(self: Box<Self>) -> Result<(), EncodeError> {
        self.writer.close()?;
        Ok(())
    }
}
