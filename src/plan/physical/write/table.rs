//! Planning a write to a table in PostgreSQL.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::Field;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, lit};
use parking_lot::Mutex;

use super::completion::{completed, with_arbiter};
use super::dropped_rows::probe_for;
use super::effect::{Storage, effect_of};
use super::evolution::missing_columns;
use super::exact_types::exact_columns;
use super::narrow_columns::{NarrowColumns, with_alteration};
use super::table_write::{TableWrite, column_uses};
use super::{TargetPlanner, Work, delivery};
use crate::plan::increment::{Decision, Effect, Strategy};
use crate::plan::physical::PhysicalPlanner;
use crate::plan::physical::query::{QueryPlanner, Requirements};
use crate::plan::statement::WritePlan;
use crate::plan::tracker::Tracker;
use crate::postgres::undo::Checkpoints;
use crate::postgres::write::Probe;
use crate::postgres::{Alteration, Database, NewType, PgType, Table};
use crate::sql::quote::Ident;
use crate::sql::{AttachedTable, ColumnUse, Conflict, IfExists, TableName, Verb};
use crate::{Error, Result};

pub(super) struct TablePlanner<'a> {
    planner: &'a PhysicalPlanner<'a>,
    write: &'a WritePlan,
    database: Arc<Database>,
    name: TableName,
    /// `None` if the write makes the table.
    table: Option<Arc<Table>>,
    /// Gets the query's columns that the table lacks, if planning fails for those.
    pub(super) missing_columns: Arc<Mutex<Vec<(Ident, NewType)>>>,
}

/// What looking for a write's table ends in.
pub(super) enum Lookup<'a> {
    Found(TablePlanner<'a>),
    /// There is no query to plan.
    NoWrite(Work),
}

impl<'a> TablePlanner<'a> {
    pub(super) async fn look_up(
        planner: &'a PhysicalPlanner<'a>,
        write: &'a WritePlan,
        named: &AttachedTable,
    ) -> Result<Lookup<'a>> {
        let context = planner.context;
        let database = planner.catalog.resources.database(&named.database)?;
        if let Verb::Create(if_exists) = write.verb {
            let name = context.name_for_new_table(&database, &named.name).await?;
            return match (context.table(&database, &name).await?, if_exists) {
                (Some(_), IfExists::Skip) => Ok(Lookup::NoWrite(Work::Nothing)),
                (Some(_), IfExists::Fail) => Err(Error::invalid(format!(
                    "{} exists already",
                    name.plain(&database.name)
                ))
                .with_help("use INSERT OVERWRITE to replace its rows, or CREATE OR REPLACE TABLE")),
                _ => Ok(Lookup::Found(Self {
                    planner,
                    write,
                    database,
                    name,
                    table: None,
                    missing_columns: Arc::default(),
                })),
            };
        }
        if context.pending_ddl.has_unknown(&database.name)
            && context.table(&database, &named.name).await?.is_none()
        {
            return Ok(Lookup::NoWrite(Work::UnknownTable(
                named.name.plain(&database.name),
            )));
        }
        let table = context.existing_table(&database, &named.name).await?;
        // In a dry run, a table that only pending DDL would make has no rows to edit.
        if write.verb.is_in_place() && !context.is_readable(&database, &named.name, &table).await? {
            return Ok(Lookup::NoWrite(Work::Nothing));
        }
        Ok(Lookup::Found(Self {
            planner,
            write,
            database,
            name: table.name.clone(),
            table: Some(table),
            missing_columns: Arc::default(),
        }))
    }

    /// Its write with what the table's definition tells of that. `None` if it lacks nothing.
    pub(super) async fn completed_write(&self) -> Result<Option<WritePlan>> {
        let Some(table) = &self.table else {
            return Ok(None);
        };
        match with_arbiter(self.planner, self.write, &self.database, table).await? {
            Some(write) => Ok(Some(write)),
            None => completed(self.write, table),
        }
    }

    /// The table's definition, unless the write makes it.
    pub(super) fn table(&self) -> Option<Arc<Table>> {
        self.table.clone()
    }

    /// A planner for the same write, if its table were `table`.
    pub(super) fn for_table(&self, table: Arc<Table>) -> Self {
        Self {
            database: Arc::clone(&self.database),
            name: self.name.clone(),
            table: Some(table),
            missing_columns: Arc::default(),
            ..*self
        }
    }

    /// `error`, which is of binding the columns of `plan`, with help if `table` lacks some of them.
    fn with_missing_columns(&self, error: Error, table: &Table, plan: &LogicalPlan) -> Error {
        let database = &self.database.name;
        let added = missing_columns(table, &self.write.verb, plan, database).unwrap_or_default();
        if added.is_empty() {
            return error;
        }
        self.missing_columns.lock().clone_from(&added);
        let alteration = Alteration {
            added,
            widened: Vec::new(),
        };
        with_alteration(error, &alteration, &table.name.plain(database))
    }

    /// The columns of its table that could be too narrow. `stored_in` is as in [`TableWrite`].
    fn narrow_columns(&self, plan: &LogicalPlan, stored_in: &[Option<Ident>]) -> NarrowColumns {
        let Some(table) = &self.table else {
            return NarrowColumns::default();
        };
        let columns = stored_in
            .iter()
            .map(|name| table.column(name.as_ref()?).ok());
        NarrowColumns::of(
            plan,
            columns.collect(),
            table.name.plain(&self.database.name),
        )
    }

    /// `plan` without the rows that the write would drop, if that saves calls, and the probe for
    /// those.
    async fn with_probe(&self, plan: LogicalPlan) -> Result<(LogicalPlan, Option<Arc<Probe>>)> {
        // A drain keeps track of the order in which keys arrive, even of those that it drops.
        let delivery = self.write.query.delivery.as_ref();
        let Some(table) = self
            .table
            .as_ref()
            .filter(|_| delivery.is_none_or(|own| own.sequence.is_none()))
        else {
            return Ok((plan, None));
        };
        let found = probe_for(&self.database.name, table, &self.write.verb, &plan)?;
        let context = self.planner.context;
        match found {
            Some((probe, keys)) if context.exists(&self.database, table).await? => {
                Ok((probe.filter(plan, &keys)?, Some(probe)))
            }
            _ => Ok((plan, None)),
        }
    }

    pub(super) fn for_write(self, write: &'a WritePlan) -> Self {
        Self { write, ..self }
    }

    /// For each column of `plan`, the type of the column that it goes into, if there is one.
    fn target_types(&self, plan: &LogicalPlan) -> Result<Vec<Option<PgType>>> {
        let Some(table) = &self.table else {
            return Ok(Vec::new());
        };
        let names = column_names(plan);
        let mut types = Vec::new();
        match &self.write.verb {
            Verb::Append(binding) | Verb::Upsert(binding, ..) | Verb::Overwrite(binding) => {
                let columns = binding.columns(table, &names);
                for column in
                    columns.map_err(|error| self.with_missing_columns(error, table, plan))?
                {
                    types.push(Some(column.pg_type.clone()));
                }
            }
            verb => {
                for usage in column_uses(verb, &names)? {
                    let staged_type = usage.unwrap_or(ColumnUse::Other).pg_type(table)?;
                    types.push(staged_type);
                }
            }
        }
        Ok(types)
    }
}

#[async_trait]
impl TargetPlanner for TablePlanner<'_> {
    fn requirements(&self) -> Requirements {
        let columns = self.table.iter().flat_map(|table| &table.columns);
        Requirements {
            target_columns: columns
                .map(|column| column.name.as_str().to_owned())
                .collect(),
            loads_table: true,
            keeps_order: self.write.query.delivery.is_some(),
            ..Requirements::default()
        }
    }

    fn tracker(&self) -> Result<Option<Tracker>> {
        let query = &self.write.query;
        if query.delivery.is_some() && query.has_checkpoints() {
            return Err(
                Error::invalid("a DRAIN cannot read a checkpointed source too")
                    .with_help("read it through a source without `checkpoint`"),
            );
        }
        // Replacing the rows resets the progress, even that of sources which this query does not
        // read.
        let replaces_target = self.write.replaces_target();
        if !replaces_target && !query.has_checkpoints() {
            return Ok(None);
        }
        let PhysicalPlanner {
            catalog, context, ..
        } = self.planner;
        let table = self.table.clone();
        let tracker = Tracker::of_table(context, catalog, &self.database, &self.name, table);
        Ok(Some(if replaces_target {
            tracker.replacing_target()
        } else {
            tracker.continuing(context)
        }))
    }

    fn target_fields(&self, plan: &LogicalPlan) -> Result<Vec<Option<Field>>> {
        let types = self.target_types(plan)?.into_iter();
        Ok(types.map(|own| Some(own?.field(""))).collect())
    }

    fn prepare(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        match self.write.verb.staged_names() {
            Some(_) => without_unused_columns(plan, &self.write.verb),
            None => Ok(plan),
        }
    }

    fn storage(&self, plan: &LogicalPlan) -> Result<Storage> {
        match &self.table {
            Some(table) => Storage::of(table, &self.write.verb, plan.schema().fields()),
            None => Ok(Storage::default()),
        }
    }

    fn effect(&self, storage: &Storage) -> Effect {
        effect_of(&self.write.verb, storage, self.write.is_ordered)
    }

    fn accept(&self, decision: Decision) -> Result<Decision> {
        let is_by_groups = !matches!(
            decision.strategy,
            Strategy::NewRows | Strategy::EachRunsPart
        );
        match &self.write.verb {
            Verb::Merge(merge) if is_by_groups && !merge.matches_by_keys => Err(Error::invalid(
                "a later file may change this query's rows, and it is not sure that MERGE would \
                 match them with those of earlier runs",
            )
            .with_help("write ON t.key = s.key; move other conditions to the WHEN clauses")),
            Verb::Upsert(_, Conflict::Partial { .. }, _) if is_by_groups => Err(Error::invalid(
                "a later file may change this query's rows, and a partial index would not match \
                 all \
                 of them with those of earlier runs",
            )
            .with_help("upsert on a key that every row has")),
            _ => Ok(decision),
        }
    }

    async fn is_read_by(&self, query: &QueryPlanner<'_>, work: &Work) -> Result<bool> {
        let context = self.planner.context;
        let Some(table) = context.table(&self.database, &self.name).await? else {
            return Ok(false);
        };
        for origin in query.origins() {
            if origin.database == *self.database.name
                && let Some(read) = context.table(&self.database, &origin.name).await?
                && read.oid == table.oid
            {
                return Ok(true);
            }
        }
        let Work::Table(write) = work else {
            return Ok(false);
        };
        for scan in write.scans_of_own_database() {
            if scan
                .reads(&context.postgres, &self.database, &table)
                .await?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn finish(&self, query: &QueryPlanner<'_>, mut plan: LogicalPlan) -> Result<Work> {
        let write = self.write;
        if let Verb::Create { .. } = write.verb {
            plan = crate::dialect::with_open_numerics(plan)?;
        }
        if write.verb.staged_names().is_some() {
            let uses = column_uses(&write.verb, &column_names(&plan))?;
            for (index, usage) in uses.into_iter().enumerate() {
                if !matches!(usage, Some(ColumnUse::Value(_))) {
                    crate::dialect::refuse_rows(&plan, index)?;
                }
            }
        }
        let stored_in = self.storage(&plan)?.destinations(&write.verb);
        let narrow_columns = self.narrow_columns(&plan, &stored_in);
        // The server has its own text for a type that it parses, such as `[1,2]` for `halfvec`.
        let mut targets = Vec::new();
        for pg_type in self.target_types(&plan)? {
            let known = pg_type.filter(|own| *own != PgType::Other);
            targets.push(known.map(|own| own.field("")));
        }
        plan = crate::dialect::with_text_for(plan, &targets)?;
        if let Some(delivery) = &write.query.delivery {
            plan = delivery::adapt(plan, write, delivery)?;
        }
        let exact = exact_columns(&plan, &self.database.name);
        let (plan, probe) = self.with_probe(plan).await?;
        let catalog = self.planner.catalog;
        let checkpoints = match catalog.resources.checkpoint_folder {
            Some(_) => Checkpoints::Log,
            None => Checkpoints::Table,
        };
        Ok(Work::Table(Box::new(TableWrite {
            exact,
            stored_in,
            narrow_columns,
            probe,
            query: query.physical_with_records(plan).await?,
            database: Arc::clone(&self.database),
            name: self.name.clone(),
            table: self.table.clone(),
            verb: write.verb.clone(),
            is_ordered: write.is_ordered,
            delivery: write.query.delivery.clone(),
            guard: None,
            builds_on_earlier_runs: false,
            reads_only_files: write.query.sources().count() == write.query.inputs.len(),
            checkpoints,
            settings: catalog.settings(),
        })))
    }
}

fn column_names(plan: &LogicalPlan) -> Vec<&str> {
    plan.schema()
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .collect()
}

/// `plan` with only the columns that `verb` mentions, so that no other is read or staged.
fn without_unused_columns(plan: LogicalPlan, verb: &Verb) -> Result<LogicalPlan> {
    let uses = column_uses(verb, &column_names(&plan))?;
    let mut used = Vec::new();
    for (column, usage) in plan.schema().iter().zip(uses) {
        if usage.is_some() {
            used.push(Expr::from(column));
        }
    }
    if used.is_empty() {
        // A stage needs a column to have rows.
        used.push(lit(true).alias("_pramen_row"));
    }
    Ok(LogicalPlanBuilder::new(plan).project(used)?.build()?)
}
