//! Columns that come from a file's path: `key=value` folders, and `file_column`.

use std::borrow::Cow;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Field};
use percent_encoding::percent_decode_str;

use super::columns::Column;
use super::text::{Evidence, Style, Value, convert};
use super::{File, Source};
use crate::Result;
use crate::value::name::folded;

/// Hive's name for the folder of rows whose key is NULL.
pub(crate) const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";

fn folders(file: &File) -> impl Iterator<Item = (&str, Option<Cow<'_, str>>)> {
    let pairs = file
        .relative
        .rsplit('/')
        .skip(1)
        .filter_map(|folder| folder.split_once('='))
        .filter(|(key, _)| !key.is_empty());
    pairs.map(|(key, value)| {
        (
            key,
            (value != NULL_FOLDER).then(|| {
                percent_decode_str(value)
                    .decode_utf8()
                    .unwrap_or(Cow::Borrowed(value))
            }),
        )
    })
}

impl Source {
    /// The path columns of `files`, typed by their values.
    pub(super) fn path_fields(&self, files: &[File]) -> Vec<Field> {
        let mut keys: Vec<(&str, Evidence)> = Vec::new();
        for file in files.iter().filter(|file| file.relative.contains('=')) {
            for (key, value) in folders(file).collect::<Vec<_>>().into_iter().rev() {
                let place = keys
                    .iter()
                    .position(|(known, _)| known.eq_ignore_ascii_case(key))
                    .unwrap_or(keys.len());
                if place == keys.len() {
                    keys.push((key, Evidence::default()));
                }
                value
                    .into_iter()
                    .for_each(|value| keys[place].1.see(Value::Field(&value), &Style::PLAIN));
            }
        }
        let file_column = self
            .file_column
            .iter()
            .map(|name| Field::new(name, DataType::Utf8View, true));
        keys.into_iter()
            .map(|(key, evidence)| evidence.field(key))
            .chain(file_column)
            .collect()
    }

    /// The value of a path column for each of `files`.
    pub(super) fn path_values(&self, column: &Column, files: &[File]) -> Result<ArrayRef> {
        let name = folded(column.field.name());
        let is_file_column = self
            .file_column
            .as_ref()
            .is_some_and(|own| folded(own) == name);
        let texts: Vec<Option<Cow<str>>> = files
            .iter()
            .map(|file| {
                if is_file_column {
                    Some(file.shown().into())
                } else {
                    folders(file).find(|(key, _)| folded(key) == name)?.1
                }
            })
            .collect();
        let mut misfits = Vec::new();
        let values = convert(
            column,
            &Style::PLAIN,
            texts
                .iter()
                .map(|text| text.as_deref().map_or(Value::Null, Value::Field)),
            &mut misfits,
        )?;
        match misfits.first() {
            Some((row, misfit)) => Err(misfit
                .error(texts[*row].as_deref().unwrap_or("NULL"))
                .at(format!("the path {}, column `{name}`", files[*row].shown()))),
            None => Ok(values),
        }
    }
}
