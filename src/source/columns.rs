//! Learning a source's columns from its files.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use futures::{StreamExt, TryStreamExt};
use pramen_core::text::ExtensionType;

use super::text::Evidence;
use super::{File, Source, columnar, text};
use crate::Result;
use crate::run::stream::{cores, off_thread};
use crate::value::name::folded;

/// Text files that are this few and this small are read whole, so that no late value surprises.
const WHOLE_BYTES: u64 = 4 << 20;
const WHOLE_FILES: usize = 256;
const SAMPLED_FILES: usize = 32;

/// How much of text files to read for their columns. Other formats state theirs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Depth {
    Sample,
    Everything,
}

/// Where a column's type comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) enum Origin {
    /// From its values. A value that would change to fit it is an error.
    Inferred,
    /// From the declaration or the target. Decimals are rounded to it.
    Given,
}

#[derive(Debug, Clone)]
pub(super) struct Column {
    pub(super) field: FieldRef,
    pub(super) origin: Origin,
}

/// Adds one file's columns to those of the files before it, matching them by name.
pub(super) fn merge<T>(
    all: &mut Vec<(String, T)>,
    file: Vec<(String, T)>,
    mut join: impl FnMut(&str, &mut T, T) -> Result<()>,
) -> Result<()> {
    let is_alike =
        all.len() == file.len() && all.iter().zip(&file).all(|(known, new)| known.0 == new.0);
    let places: Vec<Option<usize>> = if is_alike {
        (0..all.len()).map(Some).collect()
    } else {
        let exact: HashMap<&str, usize> = all
            .iter()
            .enumerate()
            .map(|(place, (name, _))| (name.as_str(), place))
            .collect();
        let own: std::collections::HashSet<&str> =
            file.iter().map(|(name, _)| name.as_str()).collect();
        let mut alike: HashMap<String, usize> = exact
            .iter()
            .filter(|(name, _)| !own.contains(*name))
            .map(|(name, place)| (folded(name), *place))
            .collect();
        file.iter()
            .map(|(name, _)| {
                exact
                    .get(name.as_str())
                    .copied()
                    .or_else(|| alike.remove(&folded(name)))
            })
            .collect()
    };
    for (place, (name, value)) in places.into_iter().zip(file) {
        match place {
            Some(place) => join(&name, &mut all[place].1, value)?,
            None => all.push((name, value)),
        }
    }
    Ok(())
}

impl Source {
    /// The columns in `files`, with types that hold all the values seen.
    pub(super) async fn infer(self: &Arc<Self>, files: &[File], depth: Depth) -> Result<Fields> {
        if !self.format.is_text() {
            let join = |name: &str, known: &mut Field, new: Field| {
                columnar::common_field(name, known, &new).map(|common| *known = common)
            };
            let read = |source: &Self, file: &File| {
                Ok(columnar::fields(source.format, file)?
                    .into_iter()
                    .map(|field| (field.name().clone(), field))
                    .collect())
            };
            return Ok(self
                .gather(files.to_vec(), read, join)
                .await?
                .into_iter()
                .map(|(name, field)| field.with_name(name))
                .collect());
        }
        let is_whole = depth == Depth::Everything
            || (files.len() <= WHOLE_FILES
                && files.iter().map(|file| file.size).sum::<u64>() <= WHOLE_BYTES);
        let filled: Vec<&File> = files.iter().filter(|file| file.size > 0).collect();
        // The newest columns are likeliest to be in the last file.
        let step = if is_whole {
            1
        } else {
            filled.len().div_ceil(SAMPLED_FILES).max(1)
        };
        let sample = filled
            .iter()
            .enumerate()
            .filter(|(index, _)| index % step == 0 || index + 1 == filled.len())
            .map(|(_, file)| (*file).clone())
            .collect();
        let most_chunks = match depth {
            Depth::Everything => usize::MAX,
            Depth::Sample if is_whole => 8,
            Depth::Sample => 1,
        };
        let join = |_: &str, known: &mut Evidence, new: Evidence| {
            known.add(new);
            Ok(())
        };
        let seen = self
            .gather(
                sample,
                move |source, file| text::survey(source, file, most_chunks),
                join,
            )
            .await?;
        Ok(seen
            .into_iter()
            .map(|(name, evidence)| evidence.field(&name))
            .collect())
    }

    /// Their names alone, which files of any types can agree on.
    pub(super) async fn column_names(
        self: &Arc<Self>,
        files: &[File],
        depth: Depth,
    ) -> Result<Vec<String>> {
        if self.format.is_text() {
            return Ok(self
                .infer(files, depth)
                .await?
                .iter()
                .map(|field| field.name().clone())
                .collect());
        }
        let read = |source: &Self, file: &File| {
            Ok(columnar::fields(source.format, file)?
                .iter()
                .map(|field| (field.name().clone(), ()))
                .collect())
        };
        Ok(self
            .gather(files.to_vec(), read, |_, (), ()| Ok(()))
            .await?
            .into_iter()
            .map(|(name, ())| name)
            .collect())
    }

    async fn gather<T: Send + 'static>(
        self: &Arc<Self>,
        files: Vec<File>,
        read: impl Fn(&Self, &File) -> Result<Vec<(String, T)>> + Copy + Send + 'static,
        join: impl Fn(&str, &mut T, T) -> Result<()>,
    ) -> Result<Vec<(String, T)>> {
        let is_remote = files.first().is_some_and(File::is_remote);
        let groups: Vec<Vec<File>> = files
            .chunks(if is_remote {
                1
            } else {
                files.len().div_ceil(cores()).clamp(1, 256)
            })
            .map(<[File]>::to_vec)
            .collect();
        let survey = |group: Vec<File>| {
            let source = Arc::clone(self);
            off_thread(move || {
                group
                    .into_iter()
                    .map(|file| Ok((read(&source, &file)?, file)))
                    .collect::<Result<Vec<_>>>()
            })
        };
        let mut surveys = futures::stream::iter(groups)
            .map(survey)
            .buffered(if is_remote { 32 } else { cores() });
        let mut all = Vec::new();
        while let Some(group) = surveys.try_next().await? {
            for (columns, file) in group {
                merge(&mut all, columns, &join).map_err(|error| error.at(file.shown()))?;
            }
        }
        Ok(all)
    }

    /// The statement that declares `fields` for this source, as a help shows it.
    pub(super) fn declaration(&self, fields: impl IntoIterator<Item = Field>) -> String {
        let column = |field: Field| {
            let name = field.name();
            let is_plain = name.starts_with(|c: char| c.is_ascii_lowercase())
                && name
                    .chars()
                    .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
            format!(
                "{} {}",
                if is_plain {
                    name.clone()
                } else {
                    format!("\"{}\"", name.replace('"', "\"\""))
                },
                sql_type(&field)
            )
        };
        let columns: Vec<String> = fields.into_iter().map(column).collect();
        format!(
            "CREATE EXTERNAL TABLE {} ({}) STORED AS {} LOCATION '{}'",
            self.name,
            columns.join(", "),
            self.format.extensions()[0].to_uppercase(),
            self.location
        )
    }
}

fn sql_type(field: &Field) -> String {
    match field.data_type() {
        _ if ExtensionType::of(field) == Some(ExtensionType::Json) => "JSON".to_owned(),
        DataType::Boolean => "BOOLEAN".to_owned(),
        DataType::Date32 => "DATE".to_owned(),
        DataType::Time64(_) => "TIME".to_owned(),
        DataType::Timestamp(_, zone) => if zone.is_some() {
            "TIMESTAMPTZ"
        } else {
            "TIMESTAMP"
        }
        .to_owned(),
        DataType::Decimal128(precision, scale) => format!("DECIMAL({precision},{scale})"),
        DataType::List(element) => format!("{}[]", sql_type(element)),
        other if other.is_integer() => "BIGINT".to_owned(),
        other if other.is_floating() => "DOUBLE".to_owned(),
        _ => "TEXT".to_owned(),
    }
}
