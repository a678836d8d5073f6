//! Reading an Arrow file or stream. The first bytes tell which of the two it is.

use std::error::Error as StdError;
use std::io::{Read, Seek};

use datafusion::arrow::ipc::reader::{FileReader, StreamReader};
use datafusion::arrow::record_batch::RecordBatchReader;

use crate::Result;
use crate::source::columnar::BatchAdapter;
use crate::source::file::{File, Seekable};
use crate::source::task::{FileScanTask, SendBatch};

/// How an Arrow file starts, and a stream does not.
const FILE_MAGIC: [u8; 6] = *b"ARROW1";

/// Sends all the rows of the task's file.
pub(super) fn read(task: &FileScanTask, send: SendBatch) -> Result<()> {
    let batches = open(&task.file)?;
    let mut adapter = BatchAdapter::try_new(task, &batches.schema())?;
    for batch in batches {
        let batch = batch.map_err(|error| task.file.decode_error(&error))?;
        send(adapter.adapt(&batch)?)?;
    }
    task.file.check_unchanged()
}

/// The batches of `file`, as it stores them.
pub(super) fn open(file: &File) -> Result<Box<dyn RecordBatchReader>> {
    file.catching_panics(|| try_open(file).map_err(|error| file.decode_error(error.as_ref())))
}

fn try_open(file: &File) -> Result<Box<dyn RecordBatchReader>, Box<dyn StdError>> {
    let mut handle = Seekable::new(&file.local()?);
    let mut start = [0; 8];
    handle.read_exact(&mut start)?;
    handle.rewind()?;
    if start.starts_with(&FILE_MAGIC) {
        return Ok(Box::new(FileReader::try_new(handle, None)?));
    }
    // A stream starts with the length of its schema, which the reader would allocate unseen.
    let ([0xff, 0xff, 0xff, 0xff, a, b, c, d] | [a, b, c, d, ..]) = start;
    if u64::from(u32::from_le_bytes([a, b, c, d])) > file.size {
        return Err("it does not start as Arrow does".into());
    }
    Ok(Box::new(StreamReader::try_new(handle, None)?))
}
