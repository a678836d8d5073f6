//! Learning a source's columns from its files: which files to examine, and merging what the format
//! finds in each.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::Source;
use super::file::File;
use super::file_format::ColumnType;
use crate::run::stream::{cores, off_thread};
use crate::value::name::merge_by_name;
use crate::value::unify::{Conflict, Rules, common_field};
use crate::{Error, Result};

/// Text files that are this small and this few are all examined, and this far into each, so that no
/// late value comes as a surprise.
const SMALL_SOURCE_BYTES: u64 = 4 << 20;
const SMALL_SOURCE_FILES: usize = 256;
/// Of a larger source, about so many files are examined, and so much of each.
const SAMPLED_FILES: usize = 32;
const SAMPLED_BYTES: usize = 512 << 10;

const REMOTE_FILES_AT_ONCE: usize = 32;
/// The most local files that one thread examines before it hands over their columns.
const MAX_FILES_PER_GROUP: usize = 256;

/// How much of text files to read for their columns. Other formats state theirs, and each of their
/// files is asked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum InferenceScope {
    /// The start of some of the files, or all of a small source.
    Sample,
    /// All of every file.
    Full,
}

type OnBadFile<'a> = &'a (dyn Fn(&File, Error) + Sync);

/// The files to examine, and how far.
struct Sample {
    files: Vec<File>,
    bytes_per_file: usize,
}

impl Sample {
    /// The sample of `files` from which to infer types.
    fn of_text(files: &[File], depth: InferenceScope) -> Self {
        let is_small = files.len() <= SMALL_SOURCE_FILES
            && files.iter().map(|file| file.size).sum::<u64>() <= SMALL_SOURCE_BYTES;
        let non_empty: Vec<&File> = files.iter().filter(|file| file.size > 0).collect();
        let (step, bytes_per_file) = match depth {
            InferenceScope::Full => (1, usize::MAX),
            InferenceScope::Sample if is_small => (1, SMALL_SOURCE_BYTES as usize),
            InferenceScope::Sample => (
                non_empty.len().div_ceil(SAMPLED_FILES).max(1),
                SAMPLED_BYTES,
            ),
        };
        // The last file is always taken, as the newest columns are likeliest to be there.
        let files = non_empty
            .iter()
            .enumerate()
            .filter(|(index, _)| index % step == 0 || index + 1 == non_empty.len())
            .map(|(_, file)| (*file).clone())
            .collect();
        Self {
            files,
            bytes_per_file,
        }
    }
}

impl Source {
    /// The columns in `files`, with types that hold all the values seen. A file that the source
    /// skips for being bad has none, and goes to `on_bad_file` with its error.
    pub(super) async fn infer(
        &self,
        files: &[File],
        depth: InferenceScope,
        on_bad_file: OnBadFile<'_>,
    ) -> Result<Vec<(String, ColumnType)>> {
        self.merged_columns(files, depth, merge_types, on_bad_file)
            .await
    }

    /// The names of the columns in `files`. Unlike [`infer`](Self::infer), it does not fail if the
    /// files' types conflict.
    pub(super) async fn column_names(
        &self,
        files: &[File],
        depth: InferenceScope,
    ) -> Result<Vec<String>> {
        let columns = self
            .merged_columns(files, depth, |_, _, _| Ok(()), &|_, _| {})
            .await?;
        Ok(columns.into_iter().map(|(name, _)| name).collect())
    }

    /// Examines files on several threads, and merges their columns in the order of the files.
    async fn merged_columns(
        &self,
        files: &[File],
        depth: InferenceScope,
        merge: fn(&str, &mut ColumnType, ColumnType) -> Result<()>,
        on_bad_file: OnBadFile<'_>,
    ) -> Result<Vec<(String, ColumnType)>> {
        if let Some(columns) = self.reader.fixed_columns(&self.declaration) {
            return Ok(columns);
        }
        let unpacked = self.unpacked(files).await?;
        for (archive, error) in unpacked.bad {
            on_bad_file(&archive, error);
        }
        let files = &unpacked.files;
        let Sample {
            files,
            bytes_per_file,
        } = if self.is_text() {
            Sample::of_text(files, depth)
        } else {
            Sample {
                files: files.to_vec(),
                bytes_per_file: usize::MAX,
            }
        };
        let is_remote = files.first().is_some_and(File::is_remote);
        let group_size = if is_remote {
            1
        } else {
            files.len().div_ceil(cores()).clamp(1, MAX_FILES_PER_GROUP)
        };
        let groups: Vec<Vec<File>> = files.chunks(group_size).map(<[File]>::to_vec).collect();
        let examine = |group: Vec<File>| {
            let reader = Arc::clone(&self.reader);
            let declaration = Arc::clone(&self.declaration);
            off_thread(move || {
                let examine = |file| (reader.columns(&file, &declaration, bytes_per_file), file);
                Ok(group.into_iter().map(examine).collect::<Vec<_>>())
            })
        };
        let mut examined =
            futures::stream::iter(groups)
                .map(examine)
                .buffered(self.width_for_planning(
                    &files,
                    if is_remote {
                        REMOTE_FILES_AT_ONCE
                    } else {
                        cores()
                    },
                ));
        let mut all = Vec::new();
        while let Some(group) = examined.try_next().await? {
            for (columns, file) in group {
                match columns {
                    Err(error) if self.skips_file_for(&error) => on_bad_file(&file, error),
                    columns => merge_by_name(&mut all, columns?, merge)
                        .map_err(|error| error.at(file.shown()))?,
                }
            }
        }
        Ok(all)
    }
}

/// Widens `known`, the type of the column `name` in earlier files, to hold `new` too.
fn merge_types(name: &str, known: &mut ColumnType, new: ColumnType) -> Result<()> {
    match (&mut *known, new) {
        (ColumnType::Inferred(stats), ColumnType::Inferred(new)) => stats.merge(new),
        (_, new) => {
            let common = common_field(&known.field(name), &new.field(name), Rules::Files);
            *known = ColumnType::Stated(common.map_err(|Conflict { first, second }| {
                Error::invalid(format!(
                    "column `{name}` is {second} here, and {first} in earlier files"
                ))
                .with_help("declare the type to read it as")
            })?);
        }
    }
    Ok(())
}
