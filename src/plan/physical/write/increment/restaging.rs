//! Computing the rows that earlier runs have passed through a staging table.
//!
//! A table that the job empties holds only the new files' rows. A write that needs earlier ones too
//! can do without the table, if that is sure to hold just what one insert has given it: the insert's
//! query then takes its place, over the files that the write needs.

use datafusion::arrow::datatypes::{Field, SchemaRef};
use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableScan};

use super::{IncrementPlanner, Storage};
use crate::Result;
use crate::checkpoint::Checkpoint;
use crate::dialect::{has_random, with_types};
use crate::plan::history::Done;
use crate::plan::increment::{Strategy, checkpointed_table, shape_of};
use crate::plan::physical::PhysicalPlanner;
use crate::plan::physical::query::QueryPlanner;
use crate::plan::physical::write::TargetPlanner;
use crate::plan::physical::write::table::{Lookup, TablePlanner};
use crate::plan::query::may_be_same_table;
use crate::plan::statement::WritePlan;
use crate::plan::tracker::Tracker;
use crate::postgres::{Kind, Table};
use crate::sql::quote::Ident;
use crate::sql::{AttachedTable, Destination, Verb};

/// A write, with the query that has filled its staging table in that table's place.
pub(in crate::plan::physical::write) struct Restaged {
    pub(in crate::plan::physical::write) write: WritePlan,
    /// The staging table's progress, which says what the new and the earlier files are.
    pub(in crate::plan::physical::write) tracker: Tracker,
    /// The same for the `DELETE` that the write is paired with.
    paired: Option<Box<WritePlan>>,
}

/// Notes whether the table of `tracker` is a staging table that is empty before `write` fills it.
pub(in crate::plan::physical::write) async fn note_empty_stage(
    planner: &PhysicalPlanner<'_>,
    write: &WritePlan,
    tracker: &Tracker,
) -> Result<()> {
    let context = planner.context;
    if let (Destination::Table(name), Some(target)) = (&write.target, &tracker.table)
        && let Some(table) = &target.table
        && planner.outlook.empties(name)
    {
        let database = &target.database;
        let is_real = context.is_readable(database, &table.name, table).await?;
        if !is_real || database.is_empty(&context.postgres, table).await? {
            context.progress.note_found_empty(&tracker.name);
        }
    }
    Ok(())
}

impl<'a> IncrementPlanner<'a> {
    /// The write without its staging table, if it needs earlier rows and those can be computed.
    pub(in crate::plan::physical::write) async fn restaged(
        &self,
        query: &QueryPlanner<'_>,
    ) -> Result<Option<Restaged>> {
        let Some((name, stage)) = self.staging.sole_input(self.write) else {
            return Ok(None);
        };
        let Some(fill) = self.sole_fill(stage) else {
            return Ok(None);
        };
        let plan = self.logical(query).await?;
        if !self.needs_earlier_rows(&plan)? {
            return Ok(None);
        }
        let Some((rows, tracker)) = self.staged_rows(&fill, stage, &plan, name).await? else {
            return Ok(None);
        };
        let used = used_columns(&query.optimized(plan).await?, name)?;
        if !used
            .iter()
            .all(|own| rows.schema().has_column_with_unqualified_name(own))
        {
            return Ok(None);
        }
        let without_stage = |write: &WritePlan| -> Result<WritePlan> {
            let mut write = write.clone();
            write.query.derive_table(stage, rows.clone(), &fill.query)?;
            Ok(write)
        };
        let paired = self.deletes.paired.as_deref().map(without_stage);
        Ok(Some(Restaged {
            write: without_stage(self.write)?,
            paired: paired.transpose()?.map(Box::new),
            tracker,
        }))
    }

    /// The planner for `restaged`, which is this one's write.
    pub(in crate::plan::physical::write) fn for_restaged(mut self, restaged: &'a Restaged) -> Self {
        self.write = &restaged.write;
        self.tracker = Some(&restaged.tracker);
        self.deletes.paired = restaged.paired.clone();
        self
    }

    fn needs_earlier_rows(&self, plan: &LogicalPlan) -> Result<bool> {
        if self.replaces_slice() {
            return Ok(true);
        }
        let strategy = self.decide(plan, &self.effect(plan)?)?.strategy;
        Ok(matches!(
            strategy,
            Strategy::WholeGroups | Strategy::UnseenGroups | Strategy::SeparateGroups
        ))
    }

    /// The append that has filled `stage` from checkpointed sources, if the run has done nothing else
    /// to that table, nor since then to a table that the append has read.
    fn sole_fill(&self, stage: &AttachedTable) -> Option<Box<WritePlan>> {
        let history = self.planner.context.history.all().into_iter();
        let mut since = history.skip_while(|(table, _)| !may_be_same_table(table, stage));
        let (_, Done::Write(fill)) = since.next()? else {
            return None;
        };
        let is_involved = |table: &AttachedTable| {
            let mut involved = fill.query.attached_tables().chain([stage]);
            involved.any(|own| may_be_same_table(own, table))
        };
        let is_undisturbed = !since.any(|(table, _)| is_involved(&table));
        let mirrors = fill
            .query
            .checkpointed_sources()
            .any(|source| source.checkpoint.iter().any(Checkpoint::mirrors));
        let is_plain = matches!(fill.verb, Verb::Append(_))
            && fill.query.is_driven_by_checkpoints()
            && !fill.query.may_read(stage)
            && !mirrors;
        (is_plain && is_undisturbed).then_some(fill)
    }

    /// The plan of the rows that `fill` puts into `stage`, and that table's progress. It has only
    /// the columns whose values are stored as they are, in the types in which `plan` reads them as
    /// the table `name`.
    async fn staged_rows(
        &self,
        fill: &WritePlan,
        stage: &AttachedTable,
        plan: &LogicalPlan,
        name: &TableReference,
    ) -> Result<Option<(LogicalPlan, Tracker)>> {
        let PhysicalPlanner {
            catalog, context, ..
        } = self.planner;
        let Lookup::Found(target) = TablePlanner::look_up(self.planner, fill, stage).await? else {
            return Ok(None);
        };
        let Some(mut tracker) = target.tracker()? else {
            return Ok(None);
        };
        let table = tracker.table.as_ref().and_then(|own| own.table.as_deref());
        let keeps_every_row = catalog.settings().max_rejects == 0 && table.is_some_and(is_plain);
        if !keeps_every_row || !context.progress.was_found_empty(&tracker.name) {
            return Ok(None);
        }
        tracker
            .choose_files(context, catalog, fill, &self.planner.bad_files)
            .await?;
        let mut query = QueryPlanner::new(self.planner, &fill.query, target.requirements());
        query.select_new_files(&tracker);
        let targets = |plan: &LogicalPlan| target.target_fields(plan);
        let rows = query.logical(Some(&targets)).await?;
        let shape = shape_of(&rows, &|scan| checkpointed_table(scan).is_some());
        let Some(scan) = scans_of_table(plan, name)?.pop() else {
            return Ok(None);
        };
        if !shape.is_row_by_row() || has_random(&rows)? {
            return Ok(None);
        }
        let storage = target.storage(&rows)?;
        Ok(Some((
            as_stored(rows, &storage, &scan.source.schema())?,
            tracker,
        )))
    }
}

/// Whether `table` gives back just the rows that were inserted.
fn is_plain(table: &Table) -> bool {
    table.kind == Kind::Table
        && !(table.has_insert_triggers || table.has_rules || table.has_row_security)
}

/// Those columns of `rows` that a table with `storage` keeps exactly, as it is `read`.
fn as_stored(rows: LogicalPlan, storage: &Storage, read: &SchemaRef) -> Result<LogicalPlan> {
    let mut columns = Vec::new();
    let mut fields: Vec<Field> = Vec::new();
    for field in read.fields() {
        if let Some(index) = storage.exact_index_of(&Ident::new(field.name())) {
            columns.push(Expr::from(rows.schema().qualified_field(index)).alias(field.name()));
            fields.push(field.as_ref().clone());
        }
    }
    with_types(
        LogicalPlanBuilder::new(rows).project(columns)?.build()?,
        &fields,
    )
}

/// The columns of the table `name` that the optimised `plan` reads, or has the server compare.
fn used_columns(plan: &LogicalPlan, name: &TableReference) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for scan in scans_of_table(plan, name)? {
        let read = scan.projected_schema.fields().iter();
        names.extend(read.map(|field| field.name().clone()));
        let compared = scan.filters.iter().flat_map(Expr::column_refs);
        names.extend(compared.map(|column| column.name.clone()));
    }
    Ok(names)
}

fn scans_of_table(plan: &LogicalPlan, name: &TableReference) -> Result<Vec<TableScan>> {
    let mut scans = Vec::new();
    plan.apply_with_subqueries(|step| {
        if let LogicalPlan::TableScan(scan) = step
            && scan.table_name == *name
        {
            scans.push(scan.clone());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(scans)
}
