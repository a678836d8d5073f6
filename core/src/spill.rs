//! Holding a whole stream, so that its producer can finish before its reader starts.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek};
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, GenericByteViewArray, ListArray, RecordBatch, RecordBatchOptions,
    StructArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{ByteViewType, DataType};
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
                    None => StreamWriter::try_new(
                        BufWriter::new(tempfile::tempfile()?),
                        batch.schema_ref(),
                    )?,
                };
                writer.write(&compact(&batch)?)?;
                Ok(writer)
            };
            writer = Some(spawn_blocking(append).await?.map_err(failure)?);
        }
        let close = |writer: StreamWriter<BufWriter<File>>| {
            Ok(Arc::new(
                writer
                    .into_inner()?
                    .into_inner()
                    .map_err(|error| error.into_error())?,
            ))
        };
        Ok(Self {
            first,
            rest: writer.map(close).transpose().map_err(failure)?,
        })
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
                    Ok(reader
                        .next()
                        .transpose()?
                        .map(|batch| (batch, (file, Some(reader)))))
                };
                spawn_blocking(read).await?.map_err(failure)
            })
        });
        futures::stream::iter(self.first)
            .map(Ok)
            .chain(rest)
            .boxed()
    }
}

/// `batch`, fit to be written: a part of a view array would otherwise take all the buffers of the
/// whole along.
pub fn compact(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    fn tight<T: ByteViewType>(views: &GenericByteViewArray<T>) -> ArrayRef {
        let held: usize = views.data_buffers().iter().map(|buffer| buffer.len()).sum();
        Arc::new(if held / 5 * 4 > views.total_buffer_bytes_used() {
            views.gc()
        } else {
            views.clone()
        })
    }
    fn column(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
        Ok(match array.data_type() {
            DataType::Utf8View => tight(array.as_string_view()),
            DataType::BinaryView => tight(array.as_binary_view()),
            DataType::Struct(_) => {
                let (fields, members, nulls) = array.as_struct().clone().into_parts();
                let members = members.iter().map(column).collect::<Result<_, _>>()?;
                Arc::new(StructArray::try_new_with_length(
                    fields,
                    members,
                    nulls,
                    array.len(),
                )?)
            }
            DataType::List(_) => {
                let (field, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
                let (start, end) = (offsets[0] as usize, offsets[array.len()] as usize);
                let values = column(&values.slice(start, end - start))?;
                Arc::new(ListArray::try_new(
                    field,
                    OffsetBuffer::from_lengths(offsets.lengths()),
                    values,
                    nulls,
                )?)
            }
            _ => Arc::clone(array),
        })
    }
    RecordBatch::try_new_with_options(
        batch.schema(),
        batch
            .columns()
            .iter()
            .map(column)
            .collect::<Result<_, _>>()?,
        &RecordBatchOptions::new().with_row_count(Some(batch.num_rows())),
    )
}

fn failure(error: ArrowError) -> Error {
    match error {
        ArrowError::IoError(_, error) => temporary_file_failure(error),
        other => other.into(),
    }
}

/// The error for a temporary file that cannot be made or written.
pub fn temporary_file_failure(error: std::io::Error) -> Error {
    Error::io(
        format!("cannot spill rows to {}", std::env::temp_dir().display()),
        &error,
    )
    .with_help("set TMPDIR to a folder with more room")
}
