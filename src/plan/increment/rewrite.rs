//! Plans that set the groups of the new files against those of the earlier ones.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{LogicalPlan, TableScan};

use super::groups::Groups;
use crate::dialect::{KeyedRows, is_repeatable, unshared};
use crate::source::FileTable;
use crate::{Error, Result};

/// A part of the files that a plan has for its checkpointed sources.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::plan) enum Files {
    /// The new ones, which the plan loads.
    Due,
    /// The new ones, which another plan loads.
    DueAgain,
    Earlier,
}

/// The table that `scan` reads, if that is a checkpointed source.
pub(in crate::plan) fn checkpointed_table(scan: &TableScan) -> Option<FileTable> {
    let provider = source_as_provider(&scan.source).ok()?;
    let table = provider.downcast_ref::<FileTable>()?;
    table.source.checkpoint.is_some().then(|| table.clone())
}

/// The checkpointed sources that `plan` reads, each once.
pub(in crate::plan) fn files_in(plan: &LogicalPlan) -> Result<Vec<(TableReference, FileTable)>> {
    let mut tables: Vec<(TableReference, FileTable)> = Vec::new();
    plan.apply_with_subqueries(|step| {
        if let LogicalPlan::TableScan(scan) = step
            && !tables.iter().any(|(name, _)| *name == scan.table_name)
            && let Some(table) = checkpointed_table(scan)
        {
            tables.push((scan.table_name.clone(), table));
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(tables)
}

/// `plan` over only a part of its `files`.
pub(in crate::plan) fn over_files(mut plan: LogicalPlan, files: Files) -> Result<LogicalPlan> {
    if files != Files::Due {
        plan = unshared(plan)?;
    }
    let changed = plan.transform_up_with_subqueries(|mut step| {
        if let LogicalPlan::TableScan(scan) = &mut step
            && let Some(table) = checkpointed_table(scan)
        {
            let selection = match files {
                Files::Due => table.selection().without_earlier(),
                Files::DueAgain => table.selection().due_again(),
                Files::Earlier => table.selection().without_due(),
            };
            scan.source = provider_as_source(Arc::new(table.with_selection(selection)));
        }
        Ok(Transformed::yes(step))
    })?;
    Ok(changed.data)
}

impl Groups {
    /// Whether the rows that go into the groups can be told apart by their keys.
    pub(super) fn can_be_compared(&self) -> bool {
        self.first_step.is_some() && !self.keys.is_empty()
    }

    /// Whether the groups that new files touch can be told from the others, with no second call of
    /// a model.
    pub(in crate::plan) fn can_drop_untouched(&self) -> Result<bool> {
        Ok(self.can_be_compared() && is_repeatable(&self.rows(None)?.rows)?)
    }

    /// `plan`, which has these groups, for only those that a new file touches. If those cannot be
    /// told from the others, all stay, and so all must be whole.
    pub(in crate::plan) fn only_touched(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if !self.can_drop_untouched()? {
            return Ok(plan);
        }
        let touched = self.rows(Some(Files::DueAgain))?;
        self.with_rows(plan, &self.rows(None)?.among(touched)?)
    }

    /// `plan`, which has these groups, for only those that no earlier file has.
    pub(in crate::plan) fn only_unseen(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let seen = self.rows(Some(Files::Earlier))?;
        self.with_rows(plan, &self.rows(Some(Files::Due))?.not_among(seen)?)
    }

    /// A plan of the rows of earlier files whose groups a new file touches.
    pub(in crate::plan) fn touched_again(&self) -> Result<LogicalPlan> {
        let touched = self.rows(Some(Files::DueAgain))?;
        self.rows(Some(Files::Earlier))?.among(touched)
    }

    /// The rows that go into the first step: from all its files, or from some.
    fn rows(&self, files: Option<Files>) -> Result<KeyedRows> {
        let input = self.first_step.iter().flat_map(LogicalPlan::inputs).next();
        let input = input.ok_or_else(|| Error::internal("the groups have no first step"))?;
        Ok(KeyedRows {
            rows: match files {
                Some(files) => over_files(input.clone(), files)?,
                None => input.clone(),
            },
            keys: self.keys.iter().map(|key| key.expr.clone()).collect(),
            nulls_match: true,
        })
    }

    /// `plan` with `rows` as the input of the first step.
    fn with_rows(&self, plan: LogicalPlan, rows: &LogicalPlan) -> Result<LogicalPlan> {
        let changed = plan.transform_down_with_subqueries(|step| {
            if Some(&step) != self.first_step.as_ref() {
                return Ok(Transformed::no(step));
            }
            let step = step.map_children(|_| Ok(Transformed::yes(rows.clone())))?;
            Ok(Transformed::new(step.data, true, TreeNodeRecursion::Jump))
        })?;
        Ok(changed.data)
    }
}
