//! Choosing among a table's files by the statistics in their footers. No row is read.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::logical_expr::Expr;

use super::{FileTable, schema_of};
use crate::Result;
use crate::source::bounds::Bounds;
use crate::source::column::Column;
use crate::source::file::File;

impl FileTable {
    /// Those of `earlier` that may share their values of `keys` with one of the due files. Only a key
    /// that is a stored column tells.
    pub(crate) async fn overlapping(&self, keys: &[Expr], earlier: Vec<File>) -> Result<Vec<File>> {
        let columns = schema_of(keys.iter().filter_map(|key| self.stored_column(key)));
        if !self.source.reader.supports_pruning() || columns.fields().is_empty() {
            return Ok(earlier);
        }
        let due = self.bounds_of(&self.selection.due, &columns).await?;
        let due = due.into_iter().reduce(|one, other| {
            let pairs = one.into_iter().zip(other);
            pairs.map(|(one, other)| Some(one?.union(other?))).collect()
        });
        let Some(due) = due.filter(|bounds| bounds.iter().any(Option::is_some)) else {
            return Ok(earlier);
        };
        let may_overlap = |own: &[Option<Bounds>]| {
            own.iter().zip(&due).all(|pair| match pair {
                (Some(own), Some(due)) => own.may_overlap(due),
                _ => true,
            })
        };
        let bounds = self.bounds_of(&earlier, &columns).await?;
        let files = earlier.into_iter().zip(bounds);
        let kept = files.filter(|(_, bounds)| may_overlap(bounds));
        Ok(kept.map(|(file, _)| file).collect())
    }

    /// The column of the files that `expr` is, if it is one.
    fn stored_column(&self, expr: &Expr) -> Option<&Column> {
        let name = expr.try_as_col()?.name();
        let index = self.columns.iter().position(|own| own.name() == name)?;
        (!self.from_path.contains(&index)).then(|| &self.columns[index])
    }

    /// For each of `files`, the bounds of each of `columns`. A file that cannot be read has none:
    /// its reading will report that.
    async fn bounds_of(
        &self,
        files: &[File],
        columns: &SchemaRef,
    ) -> Result<Vec<Vec<Option<Bounds>>>> {
        let unknown = vec![None; columns.fields().len()];
        let columns = Arc::clone(columns);
        let results = self
            .source
            .for_each_file(files.to_vec(), move |format, file| {
                format.bounds(file, &columns)
            });
        let results = results.await?.into_iter();
        Ok(results
            .map(|bounds| bounds.unwrap_or_else(|_| unknown.clone()))
            .collect())
    }
}
