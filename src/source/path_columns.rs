//! Columns that come from a file's path: one for each key of its `key=value` folders, and the
//! source's `file_column`, which holds the path itself.

use std::borrow::Cow;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field};
use percent_encoding::percent_decode_str;

use super::column::Column;
use super::convert::{ParseOptions, TypeStats, Value, convert};
use super::declaration::Declaration;
use super::file::File;
use crate::Result;
use crate::value::name::folded;

/// Hive's name for the folder of rows whose key is NULL.
pub(crate) const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

/// What a file's path columns are made from.
pub(super) trait FilePath {
    /// Its path from the source's location.
    fn relative(&self) -> &str;

    /// Its path as the user would write it.
    fn shown(&self) -> String;
}

impl FilePath for File {
    fn relative(&self) -> &str {
        &self.relative
    }

    fn shown(&self) -> String {
        self.shown()
    }
}

/// A folder called `key=value`.
struct Partition<'a> {
    key: &'a str,
    /// With its percent escapes decoded. `None` stands for NULL.
    value: Option<Cow<'a, str>>,
}

/// The `key=value` folders between the source's location and `file`, outermost first.
fn partitions(file: &impl FilePath) -> impl DoubleEndedIterator<Item = Partition<'_>> {
    let (folders, _name) = file.relative().rsplit_once('/').unwrap_or_default();
    folders
        .split('/')
        .filter_map(|folder| folder.split_once('='))
        .filter(|(key, _)| !key.is_empty())
        .map(|(key, value)| {
            let decoded = || {
                percent_decode_str(value)
                    .decode_utf8()
                    .unwrap_or(Cow::Borrowed(value))
            };
            Partition {
                key,
                value: (value != NULL_FOLDER).then(decoded),
            }
        })
}

/// The path columns of `files`, with types inferred from their values.
pub(super) fn path_fields(declaration: &Declaration, files: &[impl FilePath]) -> Vec<Field> {
    let keys = folder_keys(files).into_iter();
    let fields = keys.map(|(key, stats)| stats.field(key));
    fields.chain(file_field(declaration)).collect()
}

/// The column that holds each file's path, if the source has one.
pub(super) fn file_field(declaration: &Declaration) -> Option<Field> {
    let name = declaration.file_column.as_ref()?;
    Some(Field::new(name, DataType::Utf8View, true))
}

/// The keys of the `key=value` folders of `files`, with what their values are like.
pub(super) fn folder_keys<'a>(
    files: impl IntoIterator<Item = &'a (impl FilePath + 'a)>,
) -> Vec<(&'a str, TypeStats)> {
    let mut keys: Vec<(&str, TypeStats)> = Vec::new();
    for file in files
        .into_iter()
        .filter(|file| file.relative().contains('='))
    {
        for Partition { key, value } in partitions(file) {
            let index = keys
                .iter()
                .position(|(known, _)| known.eq_ignore_ascii_case(key))
                .unwrap_or(keys.len());
            if index == keys.len() {
                keys.push((key, TypeStats::default()));
            }
            if let Some(value) = value {
                keys[index]
                    .1
                    .observe(Value::Field(&value), &ParseOptions::PLAIN);
            }
        }
    }
    keys
}

/// The value of the path column `column` for each of `files`. If a path has the key twice, the
/// innermost folder counts.
pub(super) fn path_values(
    declaration: &Declaration,
    column: &Column,
    files: &[impl FilePath],
) -> Result<ArrayRef> {
    let name = folded(column.name());
    let is_file_column = declaration
        .file_column
        .as_ref()
        .is_some_and(|own| folded(own) == name);
    let texts: Vec<Option<Cow<str>>> = files
        .iter()
        .map(|file| {
            if is_file_column {
                Some(file.shown().into())
            } else {
                partitions(file)
                    .rfind(|folder| folded(folder.key) == name)?
                    .value
            }
        })
        .collect();
    let values = texts
        .iter()
        .map(|text| text.as_deref().map_or(Value::Null, Value::Field));
    let mut bad_values = Vec::new();
    let array = convert(column, &ParseOptions::PLAIN, values, &mut bad_values)?;
    match bad_values.first() {
        Some(bad) => Err(bad
            .reason
            .error(texts[bad.row].as_deref().unwrap_or("NULL"))
            .at(format!(
                "the path {}, column `{name}`",
                files[bad.row].shown()
            ))),
        None => Ok(array),
    }
}
