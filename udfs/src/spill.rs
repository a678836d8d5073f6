//! Holding a whole stream, so that its producer can finish before its reader starts.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::task::spawn_blocking;

use crate::error::{Error, Result};

const IN_MEMORY_BYTES: usize = 8 << 20;

/// Batches, of which all but the first few wait in a temporary file. It has no name, so no crash
/// leaves it behind.
#[derive(Debug, Clone)]
pub struct Spill {
    first: Vec<RecordBatch>,
    rest: Option<Arc<File>>,
}

impl Spill {
    /// Reads `batches` to their end.
    pub async fn of(batches: impl Stream<Item = Result<RecordBatch>>) -> Result<Self> {
        let mut batches = std::pin::pin!(batches);
        let (mut first, mut bytes) = (Vec::new(), 0);
        let mut writer = None;
        while let Some(batch) = batches.try_next().await? {
            if bytes < IN_MEMORY_BYTES {
                bytes += batch.get_array_memory_size();
                first.push(batch);
                continue;
            }
            let append = move || {
                let mut writer = match writer {
                    Some(writer) => writer,
                    None => StreamWriter::try_new(BufWriter::new(tempfile::tempfile()?), batch.schema_ref())?,
                };
                writer.write(&compact(&batch)?)?;
                Ok(writer)
            };
            writer = Some(spawn_blocking(append).await?.map_err(failure)?);
        }
        let close = |writer: StreamWriter<BufWriter<File>>| {
            Ok(Arc::new(writer.into_inner()?.into_inner().map_err(|error| error.into_error())?))
        };
        Ok(Self { first, rest: writer.map(close).transpose().map_err(failure)? })
    }

    /// The batches again. Clones share one position in the file, so read them one after another.
    pub fn replay(self) -> BoxStream<'static, Result<RecordBatch>> {
        let rest = futures::stream::iter(self.rest).flat_map(|file| {
            futures::stream::try_unfold((file, None), |(mut file, reader)| async move {
                let read = move || {
                    let mut reader = match reader {
                        Some(reader) => reader,
                        None => {
                            file.rewind()?;
                            StreamReader::try_new(BufReader::new(Arc::clone(&file)), None)?
                        }
                    };
                    Ok(reader.next().transpose()?.map(|batch| (batch, (file, Some(reader)))))
                };
                spawn_blocking(read).await?.map_err(failure)
            })
        });
        futures::stream::iter(self.first).map(Ok).chain(rest).boxed()
    }
}

/// A slice of a view array would otherwise be written with all the buffers of its parent.
fn compact(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().map(|column| match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()) as ArrayRef,
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => Arc::clone(column),
    });
    RecordBatch::try_new_with_options(
        batch.schema(),
        columns.collect(),
        &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
    )
}

fn failure(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, error) => temporary_file_failure(error),
        other => other.into(),
    }
}

pub(crate) fn temporary_file_failure(error: std::io::Error) -> Error {
    Error::io(format!("cannot spill rows to {}", std::env::temp_dir().display()), &error)
        .with_help("set TMPDIR to a folder with more room")
}
