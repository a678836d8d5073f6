//! Holding a whole stream, so that its producer can finish before its reader starts.

use std::io::{BufReader, BufWriter, Seek};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures::{StreamExt, TryStreamExt};

use super::stream::{Batches, blocking, off_thread};
use crate::{Error, Result};

const IN_MEMORY_BYTES: usize = 8 << 20;

/// Reads `batches` to their end, and returns them again. All but the first few wait in a temporary
/// file that has no name, so that no crash leaves it behind.
pub(crate) async fn spill(mut batches: Batches) -> Result<Batches> {
    let (mut first, mut bytes) = (Vec::new(), 0);
    let mut writer = None;
    while let Some(batch) = batches.try_next().await? {
        if bytes < IN_MEMORY_BYTES {
            bytes += batch.get_array_memory_size();
            first.push(Ok(batch));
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
        writer = Some(off_thread(|| append().map_err(failure)).await?);
    }
    let rest = blocking(move |send| {
        let Some(writer) = writer else { return Ok(()) };
        let reopen = || {
            let mut file = writer.into_inner()?.into_inner().map_err(|error| error.into_error())?;
            file.rewind()?;
            StreamReader::try_new(BufReader::new(file), None)
        };
        reopen().map_err(failure)?.try_for_each(|batch| send(batch.map_err(failure)?))
    });
    Ok(futures::stream::iter(first).chain(rest).boxed())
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
        ArrowError::IoError(_, error) => {
            Error::io(format!("cannot spill rows to {}", std::env::temp_dir().display()), &error)
                .with_help("set TMPDIR to a folder with more room")
        }
        other => other.into(),
    }
}
