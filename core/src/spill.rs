//! Holding a whole stream, so that its producer can finish before its reader starts.
//!
//! The file does not come from DataFusion's disk manager. Its files have names, so those of a
//! process that is killed would stay on the disk, with users' rows in them.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom};
use std::sync::{Arc, Mutex, PoisonError};

use datafusion::arrow::array::{
    ArrayRef, AsArray, GenericByteViewArray, ListArray, RecordBatch, RecordBatchOptions,
    StructArray,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{ByteViewType, DataType};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::task::spawn_blocking;

use crate::error::{Error, Result};
use crate::memory::{can_spare, share_of};

/// Once this much is in memory, the remaining batches go to the file.
const MAX_IN_MEMORY_BYTES: usize = 8 << 20;
/// The same holds at one part in this many of the pool, because the file serves it as well,
/// while a join may fail for want of memory.
const POOL_SHARE_DIVISOR: usize = 16;

type FileWriter = StreamWriter<BufWriter<File>>;
type FileReader = StreamReader<BufReader<FileCursor>>;

/// Batches, of which all but the first few wait in a temporary file. It has no name, so no crash
/// leaves it behind.
#[derive(Debug, Clone)]
pub struct Spill {
    first: Vec<HeldBatch>,
    rest: Option<Arc<Mutex<File>>>,
}

/// Reads a file from a position of its own, so that other readers can be at work on it too.
struct FileCursor {
    file: Arc<Mutex<File>>,
    position: u64,
}

impl Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.seek(SeekFrom::Start(self.position))?;
        let count = file.read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

/// A batch in memory. Its memory goes back to the pool once every clone has handed it on.
#[derive(Debug, Clone)]
struct HeldBatch {
    batch: RecordBatch,
    _reservation: Arc<MemoryReservation>,
}

impl Spill {
    /// Reads `batches` to their end. What it keeps in memory is reserved from `pool`; once that
    /// refuses, the rest goes to the file.
    pub async fn of(
        batches: impl Stream<Item = Result<RecordBatch>>,
        pool: &Arc<dyn MemoryPool>,
    ) -> Result<Self> {
        let registration = MemoryConsumer::new("Spill").register(pool);
        let mut room = MAX_IN_MEMORY_BYTES.min(share_of(&**pool, POOL_SHARE_DIVISOR));
        let mut batches = std::pin::pin!(batches);
        let mut first = Vec::new();
        let mut writer = None;
        while let Some(batch) = batches.try_next().await? {
            let bytes = batch.get_array_memory_size();
            let reservation = registration.new_empty();
            // Once a batch is in the file, all later ones follow it, so that they keep their order.
            let may_stay = writer.is_none() && room > 0 && can_spare(&**pool, bytes);
            if may_stay && reservation.try_grow(bytes).is_ok() {
                room = room.saturating_sub(bytes);
                first.push(HeldBatch {
                    batch,
                    _reservation: Arc::new(reservation),
                });
            } else {
                writer = Some(
                    spawn_blocking(move || append(writer, &batch))
                        .await?
                        .map_err(failure)?,
                );
            }
        }
        let rest = writer.map(close).transpose().map_err(failure)?;
        Ok(Self { first, rest })
    }

    /// The batches again. Clones can be read at the same time.
    pub fn replay(self) -> BoxStream<'static, Result<RecordBatch>> {
        let first = futures::stream::iter(self.first).map(|held| Ok(held.batch));
        let rest = futures::stream::iter(self.rest)
            .then(|file| async { spawn_blocking(move || reopen(file)).await?.map_err(failure) });
        first.chain(rest.map_ok(read_all).try_flatten()).boxed()
    }
}

/// Writes `batch` to the file, which is made for the first one.
fn append(writer: Option<FileWriter>, batch: &RecordBatch) -> Result<FileWriter, ArrowError> {
    let mut writer = match writer {
        Some(writer) => writer,
        None => StreamWriter::try_new(BufWriter::new(tempfile::tempfile()?), batch.schema_ref())?,
    };
    writer.write(&compact(batch)?)?;
    Ok(writer)
}

fn close(writer: FileWriter) -> Result<Arc<Mutex<File>>, ArrowError> {
    let file = writer
        .into_inner()?
        .into_inner()
        .map_err(|error| error.into_error())?;
    Ok(Arc::new(Mutex::new(file)))
}

fn reopen(file: Arc<Mutex<File>>) -> Result<FileReader, ArrowError> {
    StreamReader::try_new(BufReader::new(FileCursor { file, position: 0 }), None)
}

fn read_all(reader: FileReader) -> impl Stream<Item = Result<RecordBatch>> {
    futures::stream::try_unfold(reader, |mut reader| async {
        let read = move || Ok(reader.next().transpose()?.map(|batch| (batch, reader)));
        spawn_blocking(read).await?.map_err(failure)
    })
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
                let start = offsets[0] as usize;
                let end = offsets[array.len()] as usize;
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

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::Int64Array;
    use datafusion::execution::memory_pool::GreedyMemoryPool;

    use super::*;

    /// Ten batches of about 8 kB each.
    fn batches() -> Vec<RecordBatch> {
        let batch = |number: i64| {
            let values: ArrayRef = Arc::new(Int64Array::from_value(number, 1000));
            RecordBatch::try_from_iter([("number", values)]).unwrap()
        };
        (0..10).map(batch).collect()
    }

    async fn spill_into(pool: &Arc<dyn MemoryPool>) -> Spill {
        Spill::of(futures::stream::iter(batches()).map(Ok), pool)
            .await
            .unwrap()
    }

    #[tokio::test]
    async fn it_reserves_a_small_share_of_the_pool_until_its_rows_are_read() {
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(16 * 30_000));

        let spill = spill_into(&pool).await;
        assert!(
            (30_000..40_000).contains(&pool.reserved()),
            "{}",
            pool.reserved()
        );

        let again: Vec<_> = spill.replay().try_collect().await.unwrap();
        assert_eq!(again, batches());
        assert_eq!(pool.reserved(), 0);
    }

    #[tokio::test]
    async fn with_a_full_pool_all_rows_wait_in_the_file() {
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(1 << 20));
        let join = MemoryConsumer::new("join").register(&pool);
        join.grow(1 << 20);

        let spill = spill_into(&pool).await;

        assert_eq!(pool.reserved(), 1 << 20);
        let side_by_side = spill.clone().replay().zip(spill.replay());
        let side_by_side = side_by_side.map(|(first, second)| (first.unwrap(), second.unwrap()));
        let (first, second): (Vec<_>, Vec<_>) = side_by_side.unzip().await;
        assert_eq!(first, batches());
        assert_eq!(second, batches());
    }
}
