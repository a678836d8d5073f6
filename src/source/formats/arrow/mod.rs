//! Arrow IPC, as a file or as a stream. It has no options, and a file is always read whole.

mod read;
mod write;

use std::sync::Arc;

use self::write::ArrowEncoderFactory;
use crate::Result;
use crate::source::columnar::stated_columns;
use crate::source::declaration::Declaration;
use crate::source::file::File;
use crate::source::file_format::{ColumnType, Descriptor, FileFormat, Rows};
use crate::source::task::{FileScanTask, SendBatch};

pub(super) const FORMAT: Descriptor = Descriptor {
    names: &["ARROW", "ARROWS", "FEATHER", "IPC"],
    extensions: &["arrow", "arrows", "feather", "ipc"],
    rows: Rows::Columns,
    reader: |_| Ok(Arc::new(ArrowFormat)),
    writer: Some(|_, _| Ok(Arc::new(ArrowEncoderFactory))),
};

#[derive(Debug)]
struct ArrowFormat;

impl FileFormat for ArrowFormat {
    fn columns(&self, file: &File, _: &Declaration, _: usize) -> Result<Vec<(String, ColumnType)>> {
        Ok(stated_columns(&read::open(file)?.schema()))
    }

    fn read(&self, task: &FileScanTask, send: SendBatch) -> Result<()> {
        read::read(task, send)
    }
}
