//! The row for one file.

use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use bytes::Bytes;
use datafusion::arrow::array::{
    ArrayRef, BinaryViewArray, BinaryViewBuilder, Int64Array, RecordBatch, RecordBatchOptions,
    StringViewArray, TimestampMicrosecondArray,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use encoding_rs::Encoding;

use super::{docx, html, pdf, plain};
use crate::address::without_query_mark;
use crate::source::columnar::BatchAdapter;
use crate::source::digest::DigestBuilder;
use crate::source::expansion::check_fits_in_memory;
use crate::source::file::File;
use crate::source::task::{FileScanTask, SendBatch};
use crate::{Error, Result};

pub(super) const PATH: &str = "path";
const PDF: &str = "application/pdf";
const DOCX: &str = "application/vnd.openxmlformats-officedocument.wordprocessingml.document";
/// So much of the start of a file tells its type.
const HEAD_BYTES: u64 = 8 << 10;

/// The columns of every source of documents.
pub(super) fn schema() -> Schema {
    let column = |name, data_type| Field::new(name, data_type, true);
    let instant = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    Schema::new(vec![
        column(PATH, DataType::Utf8View),
        column("size", DataType::Int64),
        column("modified", instant),
        column("media_type", DataType::Utf8View),
        column("content", DataType::BinaryView),
        column("text", DataType::Utf8View),
    ])
}

/// Sends the one row of the task's file.
pub(super) fn read(
    task: &FileScanTask,
    encoding: Option<&'static Encoding>,
    send: SendBatch,
) -> Result<()> {
    let schema = schema();
    let mut adapter = BatchAdapter::try_new(task, &schema)?;
    let schema = Arc::new(schema.project(&adapter.project())?);
    let mut document = Document {
        file: &task.file,
        encoding,
        bytes: None,
    };
    let columns = schema
        .fields()
        .iter()
        .map(|field| document.column(field.name()));
    let columns = columns.collect::<Result<_>>()?;
    if let Some(bytes) = document.bytes.filter(|_| task.file.wants_digest) {
        let mut builder = DigestBuilder::default();
        builder.update(&bytes);
        task.file.note_digest(&task.run, builder.digest(None));
    }
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let batch = RecordBatch::try_new_with_options(schema, columns, &one_row)?;
    send(adapter.adapt(&batch)?)
}

/// An array of one value, which shares its `bytes`.
fn array_of(bytes: Option<Bytes>) -> Result<BinaryViewArray> {
    let mut builder = BinaryViewBuilder::with_capacity(1);
    match bytes {
        Some(bytes) => {
            let length = bytes.len() as u32;
            let block = builder.append_block(bytes.into());
            builder.try_append_view(block, 0, length)?;
        }
        None => builder.append_null(),
    }
    Ok(builder.finish())
}

struct Document<'a> {
    file: &'a File,
    encoding: Option<&'static Encoding>,
    /// Set once the file has been read.
    bytes: Option<Bytes>,
}

impl Document<'_> {
    /// Its value in the column `name`.
    fn column(&mut self, name: &str) -> Result<ArrayRef> {
        let file = self.file;
        let of_text = |text: Option<&str>| Arc::new(StringViewArray::from(vec![text]));
        Ok(match name {
            PATH => of_text(Some(&file.shown())),
            "size" => Arc::new(Int64Array::from(vec![file.size as i64])),
            "modified" => {
                let time = file.modified.duration_since(UNIX_EPOCH).ok();
                let microseconds = time.map(|time| time.as_micros() as i64);
                Arc::new(TimestampMicrosecondArray::from(vec![microseconds]).with_timezone("UTC"))
            }
            "media_type" => of_text(Some(self.media_type()?)),
            "content" => Arc::new(array_of(Some(self.bytes()?))?),
            _ => Arc::new(array_of(file.catching_panics(|| self.text())?)?.to_string_view()?),
        })
    }

    fn bytes(&mut self) -> Result<Bytes> {
        if self.bytes.is_none() {
            check_fits_in_memory(self.file.size).map_err(|error| error.at(self.file.shown()))?;
            self.bytes = Some(self.file.read_to_end()?.into());
        }
        Ok(self.bytes.clone().unwrap_or_default())
    }

    /// The type that its extension stands for, or else that which its first bytes show.
    fn media_type(&self) -> Result<&'static str> {
        let file = self.file;
        // As in `2401.00001`, the end of a name need not be an extension.
        let by_name = mime_guess::from_path(without_query_mark(&file.relative)).first_raw();
        match by_name {
            Some("text/x-markdown") => return Ok("text/markdown"),
            Some(known) => return Ok(known),
            None => {}
        }
        let head = self.head()?;
        Ok(match infer::get(&head) {
            Some(kind) => kind.mime_type(),
            None if plain::is_text(&head) => "text/plain",
            None => "application/octet-stream",
        })
    }

    fn head(&self) -> Result<Vec<u8>> {
        let mut head = Vec::new();
        let read = self.file.open()?.take(HEAD_BYTES).read_to_end(&mut head);
        read.map_err(|error| self.file.read_error(&error))?;
        Ok(head)
    }

    /// Its text as UTF-8; `None` if it has none.
    fn text(&mut self) -> Result<Option<Bytes>> {
        let media_type = self.media_type()?;
        let text = match media_type {
            PDF => pdf::text(self.bytes()?),
            DOCX => docx::text(self.file),
            "text/html" | "application/xhtml+xml" => html::text(&self.bytes()?, self.encoding),
            // The usual types for `.ts` or `.org` are not those of text, so the bytes decide.
            _ if plain::is_text_type(media_type)
                || (plain::may_be_text_type(media_type) && plain::is_text(&self.head()?)) =>
            {
                let bytes = self.bytes()?;
                return match plain::text(&bytes, self.encoding) {
                    Ok(Cow::Borrowed(text)) => Ok(Some(bytes.slice_ref(text.as_bytes()))),
                    Ok(Cow::Owned(text)) => Ok(Some(text.into())),
                    Err(error) => Err(error.at(self.file.shown())),
                };
            }
            _ => return Ok(None),
        };
        let text = text.map_err(|error: Error| error.at(self.file.shown()))?;
        Ok((!text.is_empty()).then(|| text.into()))
    }
}
