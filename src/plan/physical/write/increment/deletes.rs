//! An insert that follows a `DELETE` on its table must put back what that has deleted.
//!
//! - A `DELETE` that no new file drives clears a *slice*. The insert then reads all the slice's files.
//! - One that the new files drive clears their keys. An insert of groups then *reloads* those keys.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::TableReference;
use datafusion::datasource::empty::EmptyTable;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::staging::Staging;
use super::{Check, Increment, IncrementPlanner};
use crate::dialect::KeyedRows;
use crate::plan::history::Done;
use crate::plan::increment::{
    Decision, Effect, Files, Strategy, lies_within, over_files, shape_of,
};
use crate::plan::physical::PhysicalPlanner;
use crate::plan::physical::query::{QueryPlanner, Requirements};
use crate::plan::physical::write::TargetPlanner;
use crate::plan::physical::write::effect::Storage;
use crate::plan::physical::write::table::{Lookup, TablePlanner};
use crate::plan::query::{Body, Input, Query, may_be_same_table, statement_of};
use crate::plan::statement::WritePlan;
use crate::plan::tracker::Tracker;
use crate::sql::{AttachedTable, Destination, Edit, References, Verb, select_meeting};
use crate::{Error, Result};

/// The run's deletes on the target of an insert.
#[derive(Default)]
pub(super) struct Deletes {
    /// The earlier ones that no new file drives. `None` stands for one that reads a query, and so
    /// clears rows that no condition describes.
    pub(super) slices: Vec<Option<Edit>>,
    /// The latest earlier one that the insert's own input drives.
    pub(super) paired: Option<Box<WritePlan>>,
    /// The run has one that new files drive, before the insert or after it.
    pub(super) has_driven: bool,
    /// The run has had one of any kind.
    pub(super) has_any: bool,
    /// The job has one of any kind after the insert, or in another run.
    pub(super) has_later: bool,
    /// An insert has followed the latest of `slices`.
    are_slices_filled: bool,
}

impl Deletes {
    pub(super) async fn before(
        planner: &PhysicalPlanner<'_>,
        write: &WritePlan,
        staging: &Staging,
    ) -> Result<Self> {
        let mut deletes = Self::default();
        let Destination::Table(target) = &write.target else {
            return Ok(deletes);
        };
        let mut is_reset = false;
        for (table, done) in planner.context.history.all() {
            if !is_same_table(planner, &table, target).await? {
                continue;
            }
            match done {
                Done::Reset => is_reset = true,
                Done::Write(earlier) if earlier.replaces_target() => deletes = Self::default(),
                Done::Write(earlier) => deletes.add(earlier, write, staging),
                Done::Edit(edit) if edit.assignments.is_none() => deletes.add_slice(Some(edit)),
                Done::Edit(_) => {}
            }
        }
        deletes.has_any = deletes.has_driven || !deletes.slices.is_empty();
        deletes.has_later = planner.outlook.deletes_from(target);
        deletes.has_driven |= planner.outlook.deletes_later(target);
        // After a reset the job itself has said which files are due. A table that is emptied again
        // is not meant to keep anything.
        if is_reset || !write.verb.inserts() || planner.outlook.empties(target) {
            deletes.slices.clear();
        }
        Ok(deletes)
    }

    fn add(&mut self, earlier: Box<WritePlan>, insert: &WritePlan, staging: &Staging) {
        if !earlier.verb.deletes() {
            self.are_slices_filled |= earlier.verb.inserts();
            return;
        }
        if !staging.drives(&earlier.query) {
            self.add_slice(None);
            return;
        }
        self.has_driven = true;
        let shares_files = earlier.query.checkpointed_sources().any(|own| {
            let mut others = insert.query.checkpointed_sources();
            others.any(|other| own.shares_units_with(other))
        });
        if shares_files || staging.is_shared(&earlier.query, &insert.query) {
            self.paired = Some(earlier);
        }
    }

    fn add_slice(&mut self, edit: Option<Edit>) {
        if std::mem::take(&mut self.are_slices_filled) {
            self.slices.clear();
        }
        self.slices.push(edit);
    }

    /// The insert's columns by which the paired delete has matched rows, if it has them all. There
    /// are none if the delete has no `IN` to tell them.
    pub(super) fn reloaded_key(&self, storage: &Storage) -> Option<Vec<usize>> {
        let keys = self.paired.as_ref()?.verb.in_keys().unwrap_or_default();
        let columns: Option<Vec<_>> = keys.iter().map(|key| key.column.as_ref()).collect();
        let columns = columns.unwrap_or_default().into_iter();
        columns.map(|name| storage.index_of(name)).collect()
    }
}

async fn is_same_table(
    planner: &PhysicalPlanner<'_>,
    one: &AttachedTable,
    other: &AttachedTable,
) -> Result<bool> {
    if one == other || !may_be_same_table(one, other) {
        return Ok(one == other);
    }
    let database = planner.catalog.resources.database(&one.database)?;
    let one = planner.context.table(&database, &one.name).await?;
    let other = planner.context.table(&database, &other.name).await?;
    Ok(one.map(|table| table.oid) == other.map(|table| table.oid))
}

/// An insert of groups, after a delete of the keys that the new files name.
pub(super) struct Reload {
    /// The keys that were deleted.
    deleted: LogicalPlan,
    /// The insert's column for each column of `deleted`.
    key: Vec<usize>,
}

impl Reload {
    /// The rows of the insert's `plan` whose keys were deleted.
    pub(super) fn only_deleted(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        self.rows(plan).among(self.deleted_keys())
    }

    /// The check that the new files add to no group but those that were deleted.
    pub(super) async fn check(
        &self,
        query: &QueryPlanner<'_>,
        plan: &LogicalPlan,
    ) -> Result<Check> {
        let touched = self.rows(over_files(plan.clone(), Files::DueAgain)?);
        let error = Error::invalid(
            "the new files have a key that the DELETE before this insert has not deleted, or that \
             is NULL, so the table could get a second row for it",
        );
        Ok(Check {
            query: query
                .physical(touched.not_among(self.deleted_keys())?)
                .await?,
            error: error
                .with_help("give both statements the same filter, or use INSERT OR REPLACE"),
        })
    }

    fn rows(&self, plan: LogicalPlan) -> KeyedRows {
        let column = |index: &usize| Expr::from(plan.schema().qualified_field(*index));
        KeyedRows {
            keys: self.key.iter().map(column).collect(),
            rows: plan,
            nulls_match: false,
        }
    }

    fn deleted_keys(&self) -> KeyedRows {
        KeyedRows {
            keys: self.deleted.schema().iter().map(Expr::from).collect(),
            rows: self.deleted.clone(),
            nulls_match: false,
        }
    }
}

impl IncrementPlanner<'_> {
    /// Plans an insert that fills the slices which earlier statements have deleted.
    pub(super) async fn replace_slice(
        &self,
        query: &mut QueryPlanner<'_>,
        tracker: &Tracker,
    ) -> Result<Increment> {
        let is_total = |edit: &Edit| edit.condition.is_always_true();
        if self.deletes.slices.iter().flatten().any(is_total) {
            return Err(Error::invalid(
                "an earlier DELETE has emptied the table, and this insert sees only new files, so \
                 a second run would leave it empty",
            )
            .with_help(
                "reload a table with INSERT OVERWRITE; delete staged rows at the end of the job",
            ));
        }
        query.select_earlier_files(query.earlier_files(tracker).await?);
        let plan = self.logical(query).await?;
        for edit in &self.deletes.slices {
            let is_put_back = match edit {
                Some(edit) => self.is_cleared_by(edit, &plan).await?,
                None => false,
            };
            if !is_put_back {
                return Err(Error::invalid(
                    "an earlier DELETE has cleared rows of the table that this insert would not \
                     put back, since it sees only new files",
                )
                .with_help(
                    "to replace a slice, give this query's WHERE the DELETE's condition too; \
                     delete old rows after the insert",
                ));
            }
        }
        let reason = "reads all the files of a slice: it replaces what a DELETE has cleared";
        Ok(Increment {
            follows_delete: true,
            ..Increment::new(plan, Some(reason))
        })
    }

    /// Finds the keys that the paired delete has cleared, for the insert of `plan`, which has them
    /// in the columns `key`. `decision` keeps only the keys that the two statements agree on.
    pub(super) async fn reload(
        &self,
        tracker: &Tracker,
        plan: &LogicalPlan,
        key: &[usize],
        decision: &mut Decision,
    ) -> Result<Reload> {
        let unsupported = || {
            Error::invalid(
                "it is not sure that the DELETE before this insert clears just the groups that the \
                 insert computes",
            )
            .with_help(
                "write DELETE ... WHERE key IN (SELECT key FROM source), or use INSERT OR REPLACE",
            )
        };
        let delete = self.deletes.paired.as_ref().ok_or_else(unsupported)?;
        let (Destination::Table(table), Verb::Delete { edit, .. }) = (&delete.target, &delete.verb)
        else {
            return Err(unsupported());
        };
        if key.is_empty() {
            return Err(unsupported());
        }
        let Lookup::Found(target) = TablePlanner::look_up(self.planner, delete, table).await?
        else {
            return Err(unsupported());
        };
        let mut query = QueryPlanner::new(self.planner, &delete.query, Requirements::default());
        query.select_new_files(tracker);
        let deleted = query
            .logical(Some(&|plan| target.target_fields(plan)))
            .await?;
        let theirs = self.decide(&deleted, &Effect::Deletes)?;
        let clears_all = edit.condition.is_always_true() || self.is_cleared_by(edit, plan).await?;
        if theirs.strategy != Strategy::NewRows || !clears_all {
            return Err(unsupported());
        }
        let own = key
            .iter()
            .filter_map(|index| decision.shape.columns.get(*index));
        let pairs = own.zip(&theirs.shape.columns);
        let agreed = pairs.filter(|(own, other)| own.lineage == other.lineage);
        let agreed: Vec<Expr> = agreed.map(|(own, _)| own.lineage.clone()).collect();
        decision.keep_keys_within(&agreed);
        Ok(Reload {
            deleted: over_files(deleted, Files::DueAgain)?,
            key: key.to_vec(),
        })
    }

    /// Whether each row of the insert's `plan` is sure to meet the condition of `edit`.
    async fn is_cleared_by(&self, edit: &Edit, plan: &LogicalPlan) -> Result<bool> {
        let Destination::Table(table) = &self.write.target else {
            return Ok(false);
        };
        let storage = self.target.storage(plan)?;
        let mut fields = Vec::new();
        for (field, column) in plan.schema().fields().iter().zip(&storage.columns) {
            let Some(column) = column else {
                return Ok(false);
            };
            let field = field.as_ref().clone().with_nullable(true);
            // What holds of a value need not hold once it is rounded, so nothing may name that.
            let name = match column.may_round {
                true => format!("{}\0", column.name),
                false => column.name.as_str().to_owned(),
            };
            fields.push(field.with_name(name));
        }
        let name = edit.alias.as_ref().unwrap_or(&table.name.name);
        let select = statement_of(&*select_meeting(name, &edit.condition)?);
        let mut filter = Query::new(Body::Syntax(Box::new(select)), References::default());
        let rows = EmptyTable::new(Arc::new(Schema::new(fields)));
        let name = TableReference::bare(name.as_str());
        filter.inputs.insert(name, Input::Ready(Arc::new(rows)));
        let filter = QueryPlanner::new(self.planner, &filter, Requirements::default());
        // The condition may name a column that the query lacks, or a function of the server's.
        let Ok(filter) = filter.logical(None).await else {
            return Ok(false);
        };
        let rows = shape_of(plan, &|scan| self.is_input(scan));
        lies_within(&self.planner.state, &rows, &shape_of(&filter, &|_| true))
    }
}
