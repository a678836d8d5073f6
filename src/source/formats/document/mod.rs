//! Documents: one row for each file, with its bytes and its text. A file is opened only if the
//! query uses those, and parsed only for its text.

mod docx;
mod html;
mod pdf;
mod plain;
mod read;
mod text_builder;

use std::io::{BufRead, BufReader};
use std::sync::Arc;

use encoding_rs::Encoding;

use crate::Result;
use crate::source::columnar::stated_columns;
use crate::source::declaration::Declaration;
use crate::source::file::File;
use crate::source::file_format::{ColumnType, Descriptor, FileFormat, Rows};
use crate::source::task::{FileScanTask, SendBatch};
use crate::source::text::read_encoding;

pub(super) const FORMAT: Descriptor = Descriptor {
    names: &["DOCUMENT", "DOCUMENTS"],
    extensions: &["pdf", "docx", "md", "markdown", "html", "htm"],
    rows: Rows::Files {
        path_column: read::PATH,
    },
    reader: |options| {
        Ok(Arc::new(DocumentFormat {
            encoding: read_encoding(options)?,
        }))
    },
    writer: None,
};

#[derive(Debug)]
struct DocumentFormat {
    /// That of text which states none itself.
    encoding: Option<&'static Encoding>,
}

impl FileFormat for DocumentFormat {
    fn columns(
        &self,
        _: &File,
        declaration: &Declaration,
        _: usize,
    ) -> Result<Vec<(String, ColumnType)>> {
        Ok(self.fixed_columns(declaration).unwrap_or_default())
    }

    fn fixed_columns(&self, declaration: &Declaration) -> Option<Vec<(String, ColumnType)>> {
        let mut columns = stated_columns(&read::schema());
        columns.retain(|(name, _)| Some(name) != declaration.file_column.as_ref());
        Some(columns)
    }

    fn read(&self, task: &FileScanTask, send: SendBatch) -> Result<()> {
        read::read(task, self.encoding, send)
    }

    fn content(&self, file: &File) -> Result<Box<dyn BufRead + Send>> {
        Ok(Box::new(BufReader::new(file.open()?)))
    }
}
