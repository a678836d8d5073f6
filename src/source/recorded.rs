//! The files that a checkpoint has recorded for a source. They are known from their keys alone,
//! because they may be gone.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};

use super::Source;
use super::column::{Column, Origin};
use super::path_columns::{FilePath, path_fields, path_values};
use super::paths::{as_folder, is_hidden, split_name};
use crate::Result;
use crate::value::name::folded;

/// The column of [`Source::path_table`] that has each file's path.
const PATH_COLUMN: &str = "path";

/// A file that a checkpoint has recorded.
#[derive(Debug, Clone)]
pub(crate) struct RecordedFile {
    /// Its path from the source's location.
    pub(crate) relative: String,
    /// Its path as `file_column` has it, when the location is written as it is now.
    pub(crate) shown: String,
}

impl FilePath for RecordedFile {
    fn relative(&self) -> &str {
        &self.relative
    }

    fn shown(&self) -> String {
        self.shown.clone()
    }
}

impl Source {
    /// A function from the key of a unit under the source's checkpoint to its file. It gives `None`
    /// for a file of another source: all those with `checkpoint true` share one checkpoint.
    pub(crate) fn recorded_file(&self) -> impl Fn(&str) -> Option<RecordedFile> {
        self.file_by_key(self.is_checkpoint_named())
    }

    /// Like [`Self::recorded_file`], for the keys that the source would have if its checkpoint had
    /// no name.
    pub(crate) fn file_at_url(&self) -> impl Fn(&str) -> Option<RecordedFile> {
        self.file_by_key(false)
    }

    fn file_by_key(&self, is_named: bool) -> impl Fn(&str) -> Option<RecordedFile> {
        let location = &self.location;
        let url = location.url();
        let name = split_name(&location.base).1;
        let is_folder = location.bucket().is_none() && Path::new(&location.base).is_dir();
        let folder = location.shown(&as_folder(&location.base));
        let single_key = if is_folder || name.is_empty() {
            None
        } else if is_named {
            Some(name.to_owned())
        } else {
            Some(location.parent_url() + name)
        };
        move |key| {
            // A download that turns out to be an archive gets the extension.
            let is_single = |own: &String| {
                key == own || (location.stream.is_some() && key == format!("{own}.zip"))
            };
            if single_key.as_ref().is_some_and(is_single) {
                return Some(RecordedFile {
                    relative: name.to_owned(),
                    shown: location.shown(&location.base),
                });
            }
            let relative = if is_named {
                key
            } else {
                let relative = key.strip_prefix(&url)?.strip_prefix('/')?;
                self.would_list(relative).then_some(relative)?
            };
            Some(RecordedFile {
                relative: relative.to_owned(),
                shown: format!("{folder}{relative}"),
            })
        }
    }

    /// Whether its checkpoint has a name, and so knows files by their paths within the location.
    pub(crate) fn is_checkpoint_named(&self) -> bool {
        let checkpoint = self.checkpoint.as_ref();
        checkpoint.is_some_and(|checkpoint| !checkpoint.name.is_empty())
    }

    /// Whether a file at this path within the source's folder would be one of its files.
    fn would_list(&self, relative: &str) -> bool {
        let matches = match &self.location.glob {
            Some(glob) => glob.matches(relative),
            None => self.takes(relative),
        };
        matches && !relative.split('/').any(is_hidden)
    }

    /// A row for each of `files`: its `path`, and then the columns that the source takes
    /// from paths. A column is spelled as it is among `words`, the names that a statement mentions.
    pub(crate) fn path_table(
        &self,
        files: &[RecordedFile],
        words: &HashSet<String>,
    ) -> Result<RecordBatch> {
        let paths = StringArray::from_iter_values(files.iter().map(|file| &file.shown));
        let mut fields = vec![Field::new(PATH_COLUMN, DataType::Utf8, false)];
        let mut arrays = vec![Arc::new(paths) as _];
        for found in path_fields(&self.declaration, files) {
            let name = folded(found.name());
            if name == PATH_COLUMN {
                continue;
            }
            let mut declared = self.declaration.columns.iter();
            let column = match declared.find(|field| folded(field.name()) == name) {
                Some(field) => Column {
                    field: Arc::clone(field),
                    origin: Origin::Given,
                },
                None => Column {
                    field: Arc::new(found),
                    origin: Origin::Inferred,
                },
            };
            arrays.push(path_values(&self.declaration, &column, files)?);
            let spelling = words.iter().filter(|word| folded(word) == name).min();
            let field = column.field.as_ref().clone().with_nullable(true);
            fields.push(field.with_name(spelling.unwrap_or(&name)));
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?)
    }
}
