//! What a file format provides: a [`Descriptor`] with its names, a [`FileFormat`] that reads it
//! and, if `COPY ... TO` can write it, an [`EncoderFactory`].
//!
//! To add a format, give it a folder in `formats` and an entry in the list there. The least that it
//! needs is a descriptor, [`FileFormat::columns`] and [`FileFormat::read`]. Listing, checkpoints,
//! columns from paths and clusters then work for it as for any other. `formats/example` is a whole
//! one.

use std::fmt::Debug;
use std::io::{BufRead, BufReader};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, SchemaRef};

use super::bounds::Bounds;
use super::compression::decompress;
use super::convert::TypeStats;
use super::declaration::Declaration;
use super::digest::digest_of;
use super::file::File;
use super::kind::ColumnKind;
use super::task::{FileScanTask, SendBatch};
use crate::run::Digest;
use crate::run::scan::Pieces;
use crate::value::unify::{Rules, common_field};
use crate::{Options, Result};

/// The fixed facts of a format, and how to set it up for reading and for writing.
#[derive(Debug)]
pub(super) struct Descriptor {
    /// Its words after `STORED AS`, in upper case. Messages use the first.
    pub(super) names: &'static [&'static str],
    /// The extensions of its files, in lower case. Messages and new files use the first.
    pub(super) extensions: &'static [&'static str],
    pub(super) rows: Rows,
    pub(super) reader: NewReader,
    /// `None` if `COPY ... TO` cannot write it.
    pub(super) writer: Option<NewWriter>,
}

/// What a format's rows are made of.
///
/// The types of `Lines` and `Cells` are inferred from values. Then only a sample of the files is
/// examined, and a column that goes to a target is read as the target's type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(
    not(all(feature = "documents", feature = "workbooks")),
    allow(dead_code)
)]
pub(super) enum Rows {
    /// Records in text.
    Lines,
    /// The cells of a sheet, each with a type of its own.
    Cells,
    /// Columns whose types the file states.
    Columns,
    /// Each file is one row, whatever its name.
    Files { path_column: &'static str },
}

/// Takes the options that the format knows from those of a source; the caller refuses any that are
/// left. A cluster's worker calls it again with the same options, so a format needs no code for
/// being sent there.
pub(super) type NewReader = fn(&mut Options) -> Result<Arc<dyn FileFormat>>;

/// Takes the options that the format knows from those of `COPY ... TO path`.
pub(super) type NewWriter = fn(path: &str, &mut Options) -> Result<Arc<dyn EncoderFactory>>;

/// Reads the files of one source. A value holds the format's options, and nothing about any file.
///
/// `columns` and `read` are called on threads that may block. Errors should name the file.
pub(super) trait FileFormat: Debug + Send + Sync {
    /// The names and types of the columns in `file`, in order. The caller merges those of several
    /// files.
    ///
    /// A format that infers types need look at no more than the first `sample_bytes` of its data.
    fn columns(
        &self,
        file: &File,
        declaration: &Declaration,
        sample_bytes: usize,
    ) -> Result<Vec<(String, ColumnType)>>;

    /// The columns of every file, if they do not depend on the file. A source then has them even
    /// while it has no files.
    fn fixed_columns(&self, _declaration: &Declaration) -> Option<Vec<(String, ColumnType)>> {
        None
    }

    /// Reads all of the task's file, and sends its rows in order.
    ///
    /// Batches must have the scan's schema. `columnar::BatchAdapter` makes such a batch from any
    /// other, and [`FileScanTask::batch`] from arrays of the wanted types.
    fn read(&self, task: &FileScanTask, send: SendBatch) -> Result<()>;

    /// Cuts a large file into pieces that can be read at the same time, and that give the rows of
    /// [`read`](Self::read) when taken in order. It must not block, and the pieces report their
    /// progress by [`FileScanTask::advance`].
    ///
    /// With `None`, the default, the file is read whole.
    fn split(self: Arc<Self>, _task: &FileScanTask) -> Option<Pieces> {
        None
    }

    /// The bytes by which a checkpoint knows `file`. By default they are all of its own,
    /// decompressed. It blocks, and so does the reader.
    fn content(&self, file: &File) -> Result<Box<dyn BufRead + Send>> {
        decompress(BufReader::new(file.open()?)).map_err(|error| file.read_error(&error))
    }

    /// The summary at the end of `file`, if the format has one. It tells most files apart.
    fn footer(&self, _file: &File) -> Result<Option<Bytes>> {
        Ok(None)
    }

    /// Reads `file` for its digest alone. A format that notes the digest while it reads the rows
    /// saves a load this second reading.
    fn digest(&self, file: &File) -> Result<Digest> {
        digest_of(file, self.content(file)?, None)
    }

    /// Whether it can skip parts of a file by the scan's pruning predicate, which is built only
    /// then. Rows are filtered again afterwards in any case.
    fn supports_pruning(&self) -> bool {
        false
    }

    /// For each of `columns`, the bounds that `file` states for its values, if it does. It blocks.
    fn bounds(&self, _file: &File, columns: &SchemaRef) -> Result<Vec<Option<Bounds>>> {
        Ok(vec![None; columns.fields().len()])
    }

    /// Those columns of `file` that `id_from` must be given as bytes, though they are otherwise
    /// read as text. It blocks.
    fn hashed_as_bytes(&self, _file: &File) -> Result<Vec<Field>> {
        Ok(Vec::new())
    }

    /// Whether `read` fails for a file that lacks a wanted column, unless the source allows that.
    /// For other formats, planning checks that at least one file has each declared column.
    fn reports_missing_columns(&self) -> bool {
        false
    }
}

/// What a file tells of one column's type.
#[derive(Debug, Clone)]
pub(super) enum ColumnType {
    /// The file states it. `columnar::stated_columns` makes these from a schema.
    Stated(Field),
    /// The file has only values, of these kinds.
    Inferred(TypeStats),
}

impl ColumnType {
    /// A column of this type called `name`.
    pub(super) fn field(&self, name: &str) -> Field {
        match self {
            Self::Stated(field) => field.clone().with_name(name),
            Self::Inferred(stats) => stats.field(name),
        }
    }

    /// Its kind, unless nothing is known of that.
    pub(super) fn kind(&self) -> Option<ColumnKind> {
        match self {
            Self::Inferred(stats) if stats.tells_nothing() => None,
            _ => ColumnKind::of(&self.field("")),
        }
    }

    /// Widens it to hold the values of `kind` too, if any type does.
    pub(super) fn widen(&mut self, kind: &ColumnKind) {
        match self {
            Self::Inferred(stats) => stats.merge(TypeStats::of_kind(kind)),
            Self::Stated(field) if ColumnKind::of(field).as_ref() == Some(kind) => {}
            Self::Stated(field) => {
                if let Ok(common) = common_field(field, &kind.field(""), Rules::Files) {
                    *field = common;
                }
            }
        }
    }
}

/// A failure to write, from whichever library does it. The caller adds the file's name.
pub(crate) type EncodeError = Box<dyn std::error::Error + Send + Sync>;

/// A format with the options of one `COPY ... TO`, which may write several files.
pub(crate) trait EncoderFactory: Debug + Send + Sync {
    /// What follows the format's extension in the name of a new file, such as `.gz`.
    fn suffix(&self) -> &'static str {
        ""
    }

    /// Starts writing rows of `schema` to the empty `file`.
    fn encoder(
        &self,
        file: std::fs::File,
        schema: &SchemaRef,
    ) -> Result<Box<dyn Encoder>, EncodeError>;
}

/// Writes one file. Its methods block.
pub(crate) trait Encoder: Send {
    /// Adds `rows` to the file, or to a buffer.
    fn write(&mut self, rows: &RecordBatch) -> Result<(), EncodeError>;

    /// Writes whatever is buffered, and the end of the file.
    fn close(self: Box<Self>) -> Result<(), EncodeError>;
}
