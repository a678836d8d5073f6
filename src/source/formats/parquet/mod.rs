//! Parquet, a row group to a piece. A local file is read page by page, so its row groups may be of
//! any size; of a remote one, only the wanted columns of the wanted row groups are fetched.

mod annotations;
mod contents;
mod intervals;
mod quirks;
mod read;
mod statistics;
mod write;

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{Field, SchemaRef};

use self::read::ParquetFile;
use self::write::ParquetEncoderFactory;
use crate::Result;
use crate::run::Digest;
use crate::run::scan::Pieces;
use crate::source::bounds::Bounds;
use crate::source::columnar::stated_columns;
use crate::source::declaration::Declaration;
use crate::source::file::File;
use crate::source::file_format::{ColumnType, Descriptor, FileFormat, Rows};
use crate::source::task::{FileScanTask, SendBatch};

pub(super) const FORMAT: Descriptor = Descriptor {
    names: &["PARQUET", "PARQ", "PQ"],
    extensions: &["parquet", "parq", "pq"],
    rows: Rows::Columns,
    reader: |_| Ok(Arc::new(ParquetFormat)),
    writer: Some(|_, options| Ok(Arc::new(ParquetEncoderFactory::try_new(options)?))),
};

#[derive(Debug)]
struct ParquetFormat;

impl FileFormat for ParquetFormat {
    fn columns(&self, file: &File, _: &Declaration, _: usize) -> Result<Vec<(String, ColumnType)>> {
        Ok(stated_columns(ParquetFile::open(file)?.schema()))
    }

    fn read(&self, task: &FileScanTask, send: SendBatch) -> Result<()> {
        read::read(task, send)
    }

    fn split(self: Arc<Self>, task: &FileScanTask) -> Option<Pieces> {
        Some(read::pieces(task.clone()))
    }

    fn footer(&self, file: &File) -> Result<Option<Bytes>> {
        Ok(Some(ParquetFile::open(file)?.footer))
    }

    fn digest(&self, file: &File) -> Result<Digest> {
        ParquetFile::open(file)?.digest(file, false)
    }

    fn bounds(&self, file: &File, columns: &SchemaRef) -> Result<Vec<Option<Bounds>>> {
        let parquet = ParquetFile::open(file)?;
        let statistics = parquet.statistics(columns);
        let fields = columns.fields().iter();
        Ok(fields.map(|own| statistics.bounds(own.name())).collect())
    }

    fn hashed_as_bytes(&self, file: &File) -> Result<Vec<Field>> {
        Ok(ParquetFile::open(file)?.hashed_as_bytes)
    }

    fn supports_pruning(&self) -> bool {
        true
    }
}
