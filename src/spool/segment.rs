//! A batch's file: an Arrow IPC stream, which any Arrow library reads. Its checksum is in the
//! index.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::io::Write;
use std::path::Path;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::ipc::MetadataVersion;
use datafusion::arrow::ipc::reader::StreamDecoder;
use datafusion::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};

use super::batch::Batch;
use crate::run::counted;
use crate::{Error, Result};

/// A writer's id as it appears in the names of its segments and of its lock file.
pub(super) fn writer_name(writer: i64) -> String {
    format!("{writer:016x}")
}

/// The file name of the segment of `batch`.
pub(super) fn name(batch: &Batch) -> String {
    format!("{}.{}.arrows", batch.id, writer_name(batch.writer))
}

/// The [`writer_name`] within a file's `name`, or `None` if that is not a segment's.
pub(super) fn writer_of(name: &str) -> Option<&OsStr> {
    Some(name.strip_suffix(".arrows")?.split_once('.')?.1.as_ref())
}

/// What `bytes` take on a disk, which hands out whole blocks.
pub(super) fn on_disk(bytes: u64) -> u64 {
    bytes.next_multiple_of(4096)
}

/// The content of a segment with `rows`.
pub(super) fn encode(rows: &RecordBatch) -> Result<Vec<u8>> {
    let rows = pramen_core::spill::compact(rows)?;
    let options = IpcWriteOptions::try_new(16, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), rows.schema_ref(), options)?;
    writer.write(&rows)?;
    Ok(writer.into_inner()?)
}

/// Makes a segment at `path`, where no file may be yet.
pub(super) fn write(path: &Path, content: &[u8], sync: bool) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(content)?;
    if sync { file.sync_all() } else { Ok(()) }
}

/// Why a segment cannot be read.
#[derive(Debug)]
pub(super) enum ReadError {
    /// Its file is gone.
    Missing,
    /// Its file is not what was stored.
    Changed,
    /// Any other failure, which may be transient.
    Io(io::Error),
}

impl ReadError {
    /// Whether the segment itself is at fault, so that another try would fail too.
    pub(super) fn is_damage(&self) -> bool {
        !matches!(self, Self::Io(_))
    }

    /// The error to show for `batch`, whose segment is at `path`.
    pub(super) fn error(&self, path: &Path, batch: &Batch) -> Error {
        let damaged = |how: &str| {
            Error::invalid(format!(
                "a segment of {} is damaged: {how}",
                counted(batch.rows, "row")
            ))
            .with_help(
                "restore the file if you can; a drain parks this batch, and delivers the others",
            )
        };
        match self {
            Self::Missing => damaged("its file is gone"),
            Self::Changed => damaged("its checksum does not match"),
            Self::Io(error) => Error::io("cannot read a segment", error),
        }
        .at(path.display())
    }
}

/// The rows of `batch`, from its segment at `path`, which must have the batch's size and checksum.
pub(super) fn read(path: &Path, batch: &Batch) -> Result<RecordBatch, ReadError> {
    let content = std::fs::read(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => ReadError::Missing,
        _ => ReadError::Io(error),
    })?;
    if content.len() as u64 != batch.bytes || crc32fast::hash(&content) != batch.checksum {
        return Err(ReadError::Changed);
    }
    StreamDecoder::new()
        .decode(&mut Buffer::from_vec(content))
        .ok()
        .flatten()
        .ok_or(ReadError::Changed)
}
