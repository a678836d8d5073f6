//! The columns that are found in a table's files and in their folders, as opposed to declared ones.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, FieldRef};

use super::FileTable;
use crate::Result;
use crate::source::Source;
use crate::source::column::Origin;
use crate::source::file::File;
use crate::source::file_format::ColumnType;
use crate::source::infer::InferenceScope;
use crate::source::kind::{ColumnKind, ColumnKinds};
use crate::source::path_columns::folder_keys;
use crate::source::selection::Selection;
use crate::value::name::folded;

/// The names and types of the files' columns, in their order.
pub(super) struct FoundColumns(Vec<(String, ColumnType)>);

impl FoundColumns {
    /// Examines the files. Each type also holds what its column had in the files that were loaded.
    /// With declared columns, others are looked for only at [`InferenceScope::Full`].
    pub(super) async fn of(
        source: &Source,
        selection: &Selection,
        depth: InferenceScope,
    ) -> Result<Self> {
        let bad = &|file: &File, error| {
            if selection
                .due
                .iter()
                .any(|due| due.relative == file.relative)
            {
                selection.bad_files.add(source, file, Some(error));
            }
        };
        let mut columns = match depth {
            InferenceScope::Full => source.infer(&selection.all, depth, bad).await?,
            InferenceScope::Sample if source.declares_columns() => Vec::new(),
            InferenceScope::Sample => source.infer(&selection.files_in_view(), depth, bad).await?,
        };
        // When nothing is due, the files that were loaded before still tell the columns.
        if columns.is_empty() && !source.declares_columns() {
            columns = source
                .infer(&selection.all, InferenceScope::Sample, bad)
                .await?;
        }
        if depth == InferenceScope::Full {
            // The only files that had a column may be gone.
            let names: HashSet<String> = columns.iter().map(|(name, _)| folded(name)).collect();
            for (name, kind) in selection.kinds.iter() {
                if !names.contains(name) {
                    columns.push((name.clone(), ColumnType::Stated(kind.field(name))));
                }
            }
        }
        Ok(Self::widened(columns, selection))
    }

    /// The columns of the files' `key=value` folders.
    pub(super) fn of_folders(selection: &Selection) -> Self {
        // The folders within an archive are known once it is unpacked.
        let in_view = selection.due.iter().chain(&selection.earlier.present);
        let members = in_view.filter(|file| file.member().is_some());
        let keys = folder_keys(selection.all.iter().chain(members)).into_iter();
        let columns = keys.map(|(key, stats)| (key.to_owned(), ColumnType::Inferred(stats)));
        Self::widened(columns.collect(), selection)
    }

    fn widened(mut columns: Vec<(String, ColumnType)>, selection: &Selection) -> Self {
        for (name, found) in &mut columns {
            if let Some(kind) = selection.kinds.get(&folded(name)) {
                found.widen(kind);
            }
        }
        Self(columns)
    }

    pub(super) fn fields(&self) -> Vec<FieldRef> {
        let columns = self.0.iter();
        columns
            .map(|(name, found)| Arc::new(found.field(name)))
            .collect()
    }

    /// The kinds of those columns of which anything is known.
    pub(super) fn kinds(&self) -> ColumnKinds {
        let columns = self.0.iter();
        columns
            .filter_map(|(name, found)| Some((folded(name), found.kind()?)))
            .collect()
    }
}

/// A column whose type depends on the files that were examined.
pub(crate) struct UndeclaredColumn<'a> {
    /// The column as it is read.
    pub(crate) field: &'a Field,
    /// The kind that holds its values.
    pub(crate) found: &'a ColumnKind,
    /// Its values are parsed into the kind that was found, which may lose their spelling.
    pub(crate) is_parsed_as_found: bool,
    /// A file may lack it, and then has NULLs.
    pub(crate) is_optional: bool,
}

impl FileTable {
    /// Its undeclared columns, other than those that have had only NULLs.
    pub(crate) fn undeclared_columns(&self) -> impl Iterator<Item = UndeclaredColumn<'_>> {
        self.columns
            .iter()
            .enumerate()
            .filter_map(|(index, column)| {
                let is_text = self.source.is_text() || self.from_path.contains(&index);
                Some(UndeclaredColumn {
                    field: &column.field,
                    found: self.kinds.get(&folded(column.name()))?,
                    is_parsed_as_found: is_text && column.origin == Origin::Inferred,
                    is_optional: !self.source.requires_columns(),
                })
            })
    }
}
