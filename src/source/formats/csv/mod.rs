//! CSV and its relatives with other delimiters. Each file is sniffed for how it is written, and its
//! columns are matched to the table's by the names in its header.

mod dialect;
mod options;
mod read;
mod sniff;
pub(in crate::source) mod write;

use std::io::BufRead;
use std::sync::Arc;

use self::options::CsvOptions;
use self::read::CsvLayout;
use self::write::CsvEncoderFactory;
use crate::Result;
use crate::run::Digest;
use crate::run::scan::Pieces;
use crate::source::declaration::Declaration;
use crate::source::digest::digest_of;
use crate::source::file::File;
use crate::source::file_format::{ColumnType, Descriptor, FileFormat, Rows};
use crate::source::task::{FileScanTask, SendBatch};
use crate::source::text;
use crate::source::text::{Head, Sniffed, TextFormat, TextOptions};

pub(super) const FORMAT: Descriptor = Descriptor {
    names: &["CSV", "TSV", "TAB", "PSV"],
    extensions: &["csv", "tsv", "tab", "psv"],
    rows: Rows::Lines,
    reader: |options| {
        Ok(Arc::new(CsvFormat {
            csv: CsvOptions::read(options)?,
            text: TextOptions::read(options)?,
        }))
    },
    writer: Some(|path, options| Ok(Arc::new(CsvEncoderFactory::try_new(path, options)?))),
};

#[derive(Debug)]
struct CsvFormat {
    csv: CsvOptions,
    text: TextOptions,
}

impl TextFormat for CsvFormat {
    type Layout = CsvLayout;

    fn text_options(&self) -> &TextOptions {
        &self.text
    }

    fn sniff(&self, head: &Head) -> Result<Option<Sniffed<CsvLayout>>> {
        sniff::sniff(head, &self.csv)
    }
}

impl FileFormat for CsvFormat {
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

    fn reports_missing_columns(&self) -> bool {
        true
    }
}
