//! Rows as JSON, one object on each line, for files and for standard output.

use std::fs::File;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use pramen_core::json::rows_to_json;

use crate::source::compression::Compression;
use crate::source::file_format::{EncodeError, Encoder, EncoderFactory};
use crate::source::text::write::text_encoder;
use crate::{Options, Result};

/// The rows of `batch` as objects, each followed by a line end.
pub(crate) fn ndjson(batch: &RecordBatch) -> Result<String> {
    Ok(rows_to_json(batch)?
        .iter()
        .flat_map(|row| [row.unwrap_or_default(), "\n"])
        .collect())
}

/// The options with which one `COPY` writes JSON lines.
#[derive(Debug)]
pub(super) struct JsonEncoderFactory {
    compression: Compression,
}

impl JsonEncoderFactory {
    /// Takes its options from those of `COPY ... TO path`.
    pub(super) fn try_new(path: &str, options: &mut Options) -> Result<Self> {
        let compression = Compression::for_writing(path, options)?;
        Ok(Self { compression })
    }
}

impl EncoderFactory for JsonEncoderFactory {
    fn suffix(&self) -> &'static str {
        self.compression.suffix()
    }

    fn encoder(&self, file: File, _: &SchemaRef) -> Result<Box<dyn Encoder>, EncodeError> {
        text_encoder(file, self.compression, None, ndjson)
    }
}
