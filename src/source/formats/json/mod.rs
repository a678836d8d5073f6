//! JSON: one object on each line, one array of objects, or objects one after another. Each object
//! is a row, and its keys are matched to the table's columns by name.

mod keys;
mod read;
mod sniff;
mod template;
pub(in crate::source) mod write;

use std::io::BufRead;
use std::sync::Arc;

use self::read::JsonLayout;
use self::write::JsonEncoderFactory;
use crate::Result;
use crate::run::Digest;
use crate::run::scan::Pieces;
use crate::source::declaration::Declaration;
use crate::source::digest::digest_of;
use crate::source::file::File;
use crate::source::file_format::{ColumnType, Descriptor, FileFormat};
use crate::source::task::{FileScanTask, SendBatch};
use crate::source::text;
use crate::source::text::{Head, Sniffed, TextFormat, TextOptions};

pub(super) const FORMAT: Descriptor = Descriptor {
    names: &["JSON", "JSONL", "NDJSON"],
    extensions: &["json", "jsonl", "ndjson"],
    infers_types: true,
    reader: |options| {
        let text = TextOptions::read(options)?;
        Ok(Arc::new(JsonFormat { text }))
    },
    writer: Some(|path, options| Ok(Arc::new(JsonEncoderFactory::try_new(path, options)?))),
};

#[derive(Debug)]
struct JsonFormat {
    text: TextOptions,
}

impl TextFormat for JsonFormat {
    type Layout = JsonLayout;

    fn text_options(&self) -> &TextOptions {
        &self.text
    }

    fn sniff(&self, head: &Head) -> Result<Option<Sniffed<JsonLayout>>> {
        Ok(Some(Sniffed {
            layout: sniff::sniff(head.bytes)?,
            records_start: 0,
        }))
    }
}

impl FileFormat for JsonFormat {
    fn columns(
        &self,
        file: &File,
        declaration: &Declaration,
        sample_bytes: usize,
    ) -> Result<Vec<(String, ColumnType)>> {
        text::columns(self, file, declaration, sample_bytes)
    }

    fn read(&self, task: &FileScanTask, send: SendBatch) -> Result<()> {
        text::read(self, task, send)
    }

    fn content(&self, file: &File) -> Result<Box<dyn BufRead + Send>> {
        text::content(self, file)
    }

    fn digest(&self, file: &File) -> Result<Digest> {
        digest_of(file, self.content(file)?, Some(b'\n'))
    }

    fn split(self: Arc<Self>, task: &FileScanTask) -> Option<Pieces> {
        Some(text::pieces(self, task.clone()))
    }
}
