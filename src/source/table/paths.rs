//! Choosing among a table's files by the columns that come from their paths. No file is opened.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::row::{OwnedRow, RowConverter, SortField};
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::utils::conjunction;

use super::{FileTable, schema_of};
use crate::source::file::File;
use crate::source::path_columns::path_values;
use crate::source::selection::{EarlierFiles, in_order};
use crate::value::name::folded;
use crate::{Error, Result};

impl FileTable {
    /// Whether `expr` reads columns of this table that come from paths, and no others.
    pub(crate) fn is_on_paths(&self, expr: &Expr) -> bool {
        let is_from_path = |name: &str| self.path_columns().any(|column| column.name() == name);
        let used = expr.column_refs();
        !used.is_empty() && !expr.is_volatile() && used.iter().all(|own| is_from_path(own.name()))
    }

    /// Whether `expr` is the source's `file_column`.
    pub(crate) fn is_file_column(&self, expr: &Expr) -> bool {
        let names = self
            .source
            .declaration
            .file_column
            .as_ref()
            .zip(expr.try_as_col());
        names.is_some_and(|(name, column)| folded(name) == folded(column.name()))
    }

    /// The files that pass those of `filters` which use only path columns: the due ones within the
    /// quota, and the earlier ones.
    pub(super) fn files_to_read(
        &self,
        session: &dyn Session,
        filters: &[Expr],
    ) -> Result<Vec<File>> {
        let mut due = self.passing(session, filters, &self.selection.due)?;
        check_archives_are_whole(&self.selection.due, &due)?;
        if let Some(quota) = &self.selection.quota {
            due.retain(|file| quota.admits(&file.listed().relative));
        }
        let earlier = self.passing(session, filters, &self.selection.earlier.present)?;
        Ok(in_order(&earlier, due))
    }

    /// The path of the first earlier file that is gone, and that `filters` do not rule out.
    pub(super) fn first_gone_file(
        &self,
        session: &dyn Session,
        filters: &[Expr],
    ) -> Option<String> {
        let gone = &self.selection.earlier.gone;
        // The path of a file that is gone need not fit the types of today's folders.
        let passing = self.passing(session, filters, gone);
        passing.as_ref().unwrap_or(gone).first().map(File::shown)
    }

    /// Those of `earlier` that share their values of `keys` with one of the due files.
    pub(crate) fn sharing_keys(
        &self,
        session: &dyn Session,
        keys: &[Expr],
        earlier: EarlierFiles,
    ) -> EarlierFiles {
        let options = SortOptions::default();
        let Ok(touched) = self.rows_of(session, keys, options, &self.selection.due) else {
            return earlier;
        };
        let touched: HashSet<OwnedRow> = touched.into_iter().collect();
        self.keeping(session, keys, options, earlier, |row| touched.contains(row))
    }

    /// Those of `earlier` that do not come after all of the due files, in the order of `key`.
    pub(crate) fn not_outranked(
        &self,
        session: &dyn Session,
        key: &Expr,
        options: SortOptions,
        earlier: EarlierFiles,
    ) -> EarlierFiles {
        let keys = std::slice::from_ref(key);
        let due = self.rows_of(session, keys, options, &self.selection.due);
        match due.ok().and_then(|rows| rows.into_iter().max()) {
            Some(last) => self.keeping(session, keys, options, earlier, |row| *row <= last),
            None => earlier,
        }
    }

    /// Those of `earlier` whose values of `keys` pass `test`, or cannot be computed.
    fn keeping(
        &self,
        session: &dyn Session,
        keys: &[Expr],
        options: SortOptions,
        mut earlier: EarlierFiles,
        test: impl Fn(&OwnedRow) -> bool,
    ) -> EarlierFiles {
        for files in [&mut earlier.present, &mut earlier.gone] {
            if let Ok(rows) = self.rows_of(session, keys, options, files) {
                let mut rows = rows.iter();
                // The path of an archive does not tell those of its members.
                files.retain(|file| rows.next().is_none_or(&test) || file.is_archive());
            }
        }
        earlier
    }

    /// For each of `files`, its values of `keys` in a form that can be compared.
    fn rows_of(
        &self,
        session: &dyn Session,
        keys: &[Expr],
        options: SortOptions,
        files: &[File],
    ) -> Result<Vec<OwnedRow>> {
        let mut columns = Vec::new();
        let mut fields = Vec::new();
        for key in keys {
            let values = self.evaluate(session, key.clone(), files)?;
            fields.push(SortField::new_with_options(
                values.data_type().clone(),
                options,
            ));
            columns.push(values);
        }
        let rows = RowConverter::new(fields)?.convert_columns(&columns)?;
        Ok(rows.iter().map(|row| row.owned()).collect())
    }

    fn passing(
        &self,
        session: &dyn Session,
        filters: &[Expr],
        files: &[File],
    ) -> Result<Vec<File>> {
        let mut files = files.to_vec();
        let on_paths = filters.iter().filter(|filter| self.is_on_paths(filter));
        if let Some(filter) = conjunction(on_paths.cloned()) {
            let passed = self.evaluate(session, filter, &files)?;
            let mut passed = passed
                .as_boolean_opt()
                .into_iter()
                .flat_map(BooleanArray::iter);
            files.retain(|file| passed.next().flatten() == Some(true) || file.is_archive());
        }
        Ok(files)
    }

    /// The value of `expr`, which is over path columns, for each of `files`.
    fn evaluate(&self, session: &dyn Session, expr: Expr, files: &[File]) -> Result<ArrayRef> {
        let schema = schema_of(self.path_columns());
        let values = self
            .path_columns()
            .map(|column| path_values(&self.source.declaration, column, files))
            .collect::<Result<_>>()?;
        let columns = DFSchema::try_from(Arc::clone(&schema))?;
        let expr = session.create_physical_expr(unnormalize_col(expr), &columns)?;
        let paths = RecordBatch::try_new(schema, values)?;
        Ok(expr.evaluate(&paths)?.into_array(files.len())?)
    }
}

/// Fails if a checkpoint is to load an archive among `due`, and only some of its members are among
/// those that have `passed` a filter. The others would count as loaded. If none has passed, the
/// rows of an earlier version would stay.
fn check_archives_are_whole(due: &[File], passed: &[File]) -> Result<()> {
    let is_unpacked = |file: &&File| file.wants_digest && file.listed().is_archive();
    let passed = passed.iter().filter(is_unpacked);
    let members: HashSet<&str> = passed.clone().map(|file| &*file.relative).collect();
    let archives: HashSet<&str> = passed.map(|file| &*file.listed().relative).collect();
    let is_lost = |file: &&File| {
        !members.contains(&*file.relative)
            && (file.has_changed || archives.contains(&*file.listed().relative))
    };
    match due.iter().filter(is_unpacked).find(is_lost) {
        Some(file) => Err(Error::invalid(
            "a filter on paths leaves this member out, but a checkpoint loads an archive whole",
        )
        .at(file.shown())
        .with_help(
            "lead the location into the archives, as in 'in/*.zip/**/*.csv': each member is then a \
             file of its own",
        )),
        None => Ok(()),
    }
}
