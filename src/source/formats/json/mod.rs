//! JSON: one object on each line, one array of objects, or objects one after another. Each object
//! is a row, and its keys are matched to the table's columns by name.

mod envelope;
mod keys;
mod read;
mod sniff;
mod template;
pub(in crate::source) mod write;

use std::io::BufRead;
use std::sync::Arc;

use self::envelope::Envelope;
use self::read::JsonLayout;
use self::write::JsonEncoderFactory;
use crate::Result;
use crate::run::Digest;
use crate::run::scan::Pieces;
use crate::source::declaration::Declaration;
use crate::source::digest::digest_of;
use crate::source::file::File;
use crate::source::file_format::{ColumnType, Descriptor, FileFormat, Rows};
use crate::source::task::{FileScanTask, SendBatch};
use crate::source::text;
use crate::source::text::{Head, Mask, Sniffed, TextFormat, TextOptions};

pub(super) const FORMAT: Descriptor = Descriptor {
    names: &["JSON", "JSONL", "NDJSON"],
    extensions: &["json", "jsonl", "ndjson"],
    rows: Rows::Lines,
    reader: |options| {
        let text = TextOptions::read(options)?;
        let records = options.read("records", "keys such as 'data.items'", |path| {
            (!path.is_empty()).then(|| path.split('.').map(str::to_owned).collect())
        })?;
        Ok(Arc::new(JsonFormat { text, records }))
    },
    writer: Some(|path, options| Ok(Arc::new(JsonEncoderFactory::try_new(path, options)?))),
};

#[derive(Debug)]
struct JsonFormat {
    text: TextOptions,
    /// The keys that lead from each document to the array of its rows.
    records: Option<Arc<[String]>>,
}

impl TextFormat for JsonFormat {
    type Layout = JsonLayout;

    fn text_options(&self) -> &TextOptions {
        &self.text
    }

    fn mask(&self) -> Option<Box<dyn Mask>> {
        Some(Box::new(Envelope::new(self.records.clone()?)))
    }

    fn sniff(&self, head: &Head) -> Result<Option<Sniffed<JsonLayout>>> {
        let layout = match self.records {
            Some(_) => JsonLayout::Sequence,
            None => sniff::sniff(head.bytes)?,
        };
        Ok(Some(Sniffed {
            layout,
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
