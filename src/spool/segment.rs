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
use uuid::Uuid;

use super::Batch;
use crate::{Error, Result};

pub(super) fn writer_name(writer: i64) -> String {
    format!("{writer:016x}")
}

pub(super) fn name(id: Uuid, writer: i64) -> String {
    format!("{id}.{}.arrows", writer_name(writer))
}

pub(super) fn writer_of(name: &str) -> Option<&OsStr> {
    Some(name.strip_suffix(".arrows")?.split_once('.')?.1.as_ref())
}

/// What `bytes` take on a disk, which hands out whole blocks.
pub(super) fn on_disk(bytes: u64) -> u64 {
    bytes.next_multiple_of(4096)
}

pub(super) fn encode(rows: &RecordBatch) -> Result<Vec<u8>> {
    let rows = pramen_core::spill::compact(rows)?;
    let options = IpcWriteOptions::try_new(16, false, MetadataVersion::V5)?;
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), rows.schema_ref(), options)?;
    writer.write(&rows)?;
    Ok(writer.into_inner()?)
}

pub(super) fn write(path: &Path, content: &[u8], sync: bool) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(content)?;
    if sync { file.sync_all() } else { Ok(()) }
}

#[derive(Debug)]
pub(super) enum Unreadable {
    Missing,
    Changed,
    Io(io::Error),
}

impl Unreadable {
    pub(super) fn is_damage(&self) -> bool {
        !matches!(self, Self::Io(_))
    }

    pub(super) fn error(&self, path: &Path, batch: &Batch) -> Error {
        let damaged = |how: &str| {
            Error::invalid(format!(
                "a segment of {} is damaged: {how}",
                crate::run::counted(batch.rows, "row")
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

pub(super) fn read(path: &Path, batch: &Batch) -> Result<RecordBatch, Unreadable> {
    let content = std::fs::read(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => Unreadable::Missing,
        _ => Unreadable::Io(error),
    })?;
    if content.len() as u64 != batch.bytes || crc32fast::hash(&content) != batch.checksum {
        return Err(Unreadable::Changed);
    }
    StreamDecoder::new()
        .decode(&mut Buffer::from_vec(content))
        .ok()
        .flatten()
        .ok_or(Unreadable::Changed)
}
