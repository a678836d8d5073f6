//! Planning and running a statement that writes a query's rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::metrics::MetricType;
use pramen_core::Rejects;
use pramen_udfs::calls_models;

use super::planner::Planner;
use super::runs::Attempt;
use super::standing::Consumed;
use super::statements::{MaybeOutput, output_plan, query_statement};
use super::targets::{names, target_fields, usages};
use super::tracker::Tracker;
use super::{Session, drain_plan};
use crate::checkpoint::Sequence;
use crate::export::FileTarget;
use crate::plan::lineage;
use crate::postgres::undo::Checkpoints;
use crate::postgres::write::{Input, PostgresTarget};
use crate::postgres::{Table, TableScan, TableStore, undo};
use crate::run::scan::{SMALL_INPUT_BYTES, scans, scans_of};
use crate::run::stream::cores;
use crate::sql::{AttachedTable, Destination, IfExists, References, TableName, Verb, Write};
use crate::write::{Progress, Target};
use crate::{Error, Result, write};

/// A write that is ready to run.
struct Planned {
    query: Arc<dyn ExecutionPlan>,
    state: SessionState,
    target: Arc<dyn Target>,
    progress: Option<Progress>,
    gather: bool,
    /// The same target, if it is a table. Bad rows then have a place to go.
    table: Option<Arc<PostgresTarget>>,
    /// For a dry run: the column mapping, and any DDL with its database.
    mapping: Vec<String>,
    definition: Option<(String, Option<String>)>,
}

/// A write's query, over the files that its target needs.
struct Query {
    plan: Arc<dyn ExecutionPlan>,
    state: SessionState,
    progress: Option<Progress>,
    /// It adds up only the new rows of its input.
    has_partial_totals: bool,
}

impl Session {
    /// Returns the plan that ran, if there was anything to do.
    pub(super) async fn write(
        &self,
        write: &Write,
        references: &References,
        attempt: &mut Attempt<'_>,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        if let Destination::Spool(spool) = &write.destination {
            return self
                .store(spool, (write, references), attempt)
                .await
                .map(|()| None);
        }
        let Some(planned) = self.plan_write(write, references, attempt, true).await? else {
            attempt.tally.has_skipped = true;
            return Ok(None);
        };
        let Planned {
            query,
            state,
            target,
            progress,
            gather,
            table,
            mapping,
            definition,
        } = planned;
        if let Some(imagined) = &mut attempt.imagined {
            let ddl = definition.iter().filter_map(|(_, sql)| sql.clone());
            self.events.progress(
                [format!("would {target}")]
                    .into_iter()
                    .chain(ddl)
                    .chain(mapping)
                    .collect::<Vec<_>>()
                    .join("\n  "),
            );
            imagined.extend(definition);
            self.rehearse(self.on_workers(query, attempt)?, state, attempt)
                .await?;
            attempt.tally.has_written = true;
            return Ok(None);
        }
        let rejects = Arc::new(if table.is_some() {
            Rejects::with_allowance(
                self.settings()
                    .max_rejects
                    .saturating_sub(attempt.tally.bad_rows),
            )
        } else {
            Rejects::default()
        });
        let receipts = match table.as_ref().filter(|_| !write.is_ordered()) {
            Some(table) => self.copied_by_workers(&query, table, attempt).await?,
            None => None,
        };
        let plan = match receipts {
            Some(receipts) => {
                write::commit(receipts, query.schema(), Arc::clone(&target), progress)
            }
            None => write::plan(
                self.on_workers(Arc::clone(&query), attempt)?,
                Arc::clone(&target),
                progress,
                gather,
            ),
        };
        let before = *attempt.run.counts.lock();
        write::read_receipts(self.start(Arc::clone(&plan), state, attempt, &rejects)?).await?;
        attempt.tally.has_written = true;
        attempt.tally.bad_rows += rejects.bad_rows();
        Consumed::of(&attempt.run).add(&query, false);
        if attempt.part.sending.is_none() {
            self.events.progress(format!(
                "{target}: {}",
                attempt.run.counts.lock().rows_since(&before)
            ));
        }
        Ok(Some(plan))
    }

    pub(super) async fn explain(
        &self,
        write: &Write,
        analyze: bool,
        references: &References,
        attempt: &mut Attempt<'_>,
        output: MaybeOutput<'_, '_>,
    ) -> Result<()> {
        let plan = if let Destination::Spool(spool) = &write.destination {
            if analyze {
                return Err(
                    Error::invalid("EXPLAIN ANALYZE cannot show a write to a spool")
                        .with_help("use it on the query alone"),
                );
            }
            self.plan_store(&self.spool(spool)?, (write, references), attempt, false)
                .await?
                .map(|planned| planned.query)
        } else if analyze {
            self.write(write, references, attempt).await?
        } else {
            self.plan_write(write, references, attempt, false)
                .await?
                .map(|planned| {
                    self.on_workers(planned.query, attempt)
                        .map(|query| write::plan(query, planned.target, None, planned.gather))
                })
                .transpose()?
        };
        let text = match &plan {
            Some(plan) if analyze => DisplayableExecutionPlan::with_metrics(&**plan)
                .set_metric_types(vec![MetricType::Summary])
                .indent(false)
                .to_string(),
            Some(plan) => DisplayableExecutionPlan::new(&**plan)
                .indent(false)
                .to_string(),
            None => "nothing to do".to_owned(),
        };
        output_plan(&text, output).await
    }

    /// Nothing if the write has nothing to do. Unless it `will_run`, the run's progress is left as
    /// it is.
    async fn plan_write(
        &self,
        write: &Write,
        references: &References,
        attempt: &Attempt<'_>,
        will_run: bool,
    ) -> Result<Option<Planned>> {
        let planner = match &attempt.part.pass.job.planned {
            Some(plan) => Planner::of_plan(self, attempt, plan)?,
            None => {
                Planner::new(self, attempt, query_statement(&write.query), references)?
                    .with_hosts_sources()
                    .await
            }
        };
        match (&write.destination, &write.verb) {
            (Destination::Table(table), _) => {
                self.plan_table_write(write, table, planner.loading(), attempt, will_run)
                    .await
            }
            (
                Destination::Files(path),
                Verb::Copy {
                    format,
                    partition_by,
                    options,
                },
            ) => {
                let target = FileTarget::try_new(
                    path,
                    format.as_deref(),
                    partition_by.clone(),
                    options,
                    Arc::clone(&attempt.run.exports),
                )?;
                let mut planner = planner.for_later(!target.is_text());
                // One file is replaced whole, so it needs all the rows.
                let tracker = (target.is_folder && planner.has_checkpoints())
                    .then(|| self.folder_tracker(attempt, &target.location));
                let Some(Query {
                    plan: query,
                    state,
                    progress,
                    ..
                }) = self
                    .plan_query(&mut planner, tracker, attempt, will_run, None)
                    .await?
                else {
                    return Ok(None);
                };
                if will_run {
                    undo::Undoable::note_export(&attempt.run, target.location.url());
                }
                Ok(Some(Planned {
                    query,
                    state,
                    target: Arc::new(target.with_checkpoint(progress.is_some())),
                    progress,
                    gather: false,
                    table: None,
                    mapping: Vec::new(),
                    definition: None,
                }))
            }
            _ => Err(Error::invalid("only COPY writes files")),
        }
    }

    /// The query over the files that `tracker`'s target needs; nothing if there are none.
    async fn plan_query(
        &self,
        planner: &mut Planner<'_>,
        tracker: Option<Tracker>,
        attempt: &Attempt<'_>,
        will_run: bool,
        into: Option<(&Verb, &Table)>,
    ) -> Result<Option<Query>> {
        let is_incremental = tracker.as_ref().is_some_and(|tracker| !tracker.is_afresh());
        if let Some(tracker) = &tracker {
            planner.choose_files(tracker).await?;
        }
        let can_skip = is_incremental && planner.is_driven_by_checkpoints();
        // Before any file is opened, even to learn its columns.
        if can_skip && !planner.has_due_files() {
            return Ok(None);
        }
        let targets = |plan: &LogicalPlan| {
            into.map_or(Ok(Vec::new()), |(verb, table)| {
                target_fields(verb, table, plan)
            })
        };
        let mut logical = planner.logical(Some(&targets)).await?;
        if is_incremental {
            lineage::check_incremental(&logical, &|table| planner.is_checkpointed(table))?;
        }
        if let Some((verb @ Verb::Update { .. }, _)) = into {
            let used: Vec<Expr> = logical
                .schema()
                .iter()
                .zip(usages(verb, &names(&logical))?)
                .filter(|(_, usage)| usage.is_some())
                .map(|(column, _)| column.into())
                .collect();
            logical = LogicalPlanBuilder::new(logical).project(used)?.build()?;
        }
        if let Some((sending, (verb, _))) = attempt.part.sending.zip(into) {
            logical = drain_plan::for_delivery(logical, verb, &sending.delivery, planner)?;
        }
        let has_partial_totals =
            lineage::totals_part(&logical, &|table| planner.is_partial(table))?;
        let (plan, state) = planner.physical(logical).await?;
        match tracker
            .filter(|_| will_run)
            .map(|tracker| tracker.progress(attempt, &plan))
            .transpose()?
        {
            Some((_, false)) if can_skip => Ok(None),
            progress => Ok(Some(Query {
                plan,
                state,
                progress: progress.map(|(progress, _)| progress),
                has_partial_totals,
            })),
        }
    }

    async fn plan_table_write(
        &self,
        write: &Write,
        named: &AttachedTable,
        mut planner: Planner<'_>,
        attempt: &Attempt<'_>,
        will_run: bool,
    ) -> Result<Option<Planned>> {
        let database = self.attached(&named.database)?;
        let (name, table) = if let Verb::Create(if_exists) = write.verb {
            let schema = if named.name.schema.is_some() {
                named.name.schema.clone()
            } else {
                database.current_schema(&attempt.run).await?
            };
            let name = TableName {
                schema,
                ..named.name.clone()
            };
            match (Planner::table(attempt, &database, &name).await?, if_exists) {
                (Some(_), IfExists::Skip) => return Ok(None),
                (Some(_), IfExists::Fail) => {
                    return Err(Error::invalid(format!(
                        "{} exists already",
                        name.plain(&database.name)
                    ))
                    .with_help(
                        "use INSERT OVERWRITE to replace its rows, or CREATE OR REPLACE TABLE",
                    ));
                }
                _ => (name, None),
            }
        } else {
            let is_unknowable = attempt
                .imagined
                .iter()
                .flat_map(|imagined| imagined.iter())
                .any(|(own, sql)| **own == *database.name && sql.is_none());
            if is_unknowable
                && Planner::table(attempt, &database, &named.name)
                    .await?
                    .is_none()
            {
                self.events.notice(format!(
                    "{} does not exist yet, and a dry run cannot tell what postgres_execute \
                     makes; this write is not counted",
                    named.name.plain(&database.name)
                ));
                return Ok(None);
            }
            let table = Planner::existing_table(attempt, &database, &named.name).await?;
            (table.name.clone(), Some(table))
        };
        let tracker = || {
            self.table_tracker(
                attempt,
                &database,
                &name,
                table.as_ref().map(|table| table.oid),
            )
        };
        let tracker = match write.verb {
            _ if attempt.part.sending.is_some() && planner.has_checkpoints() => {
                return Err(
                    Error::invalid("a DRAIN cannot read a checkpointed source too")
                        .with_help("read it through a source without `checkpoint`"),
                );
            }
            Verb::Overwrite(_) | Verb::Create(_) => will_run.then(|| tracker().afresh()),
            _ => planner.has_checkpoints().then(tracker),
        };
        let into = table.as_deref().map(|table| (&write.verb, table));
        let Some(Query {
            plan: query,
            state,
            mut progress,
            has_partial_totals,
        }) = self
            .plan_query(&mut planner, tracker, attempt, will_run, into)
            .await?
        else {
            return Ok(None);
        };

        let mut read = scans_of::<TableScan>(&query);
        read.retain(|scan| scan.database == database.name);
        let may_read_target = table
            .as_ref()
            .is_some_and(|table| read.iter().any(|scan| scan.may_read(table)));
        let store = TableStore {
            run: Arc::clone(&attempt.run.postgres),
            database: Arc::clone(&database),
            table: name.clone(),
        };
        let mut columns = query.schema().fields().to_vec();
        let has_places = columns
            .pop_if(|last| attempt.part.sending.is_some() && last.name() == Sequence::PLACE)
            .is_some();
        let rows = Schema::new(columns);
        let input_bytes = scans(&query)
            .iter()
            .map(|scan| scan.bytes())
            .fold(0, u64::saturating_add);
        let target = match table {
            Some(mut table) => {
                if will_run && attempt.imagined.is_none() && matches!(write.verb, Verb::Append(_)) {
                    table = undo::prepare_for_stamps(&attempt.run, &database, table).await?;
                }
                let target = self
                    .target(write, &database, table, &rows, may_read_target, attempt)
                    .await?;
                // A log may repeat its files, whose totals are then the same.
                let may_repeat = self.checkpoint_folder.is_some() && attempt.part.sending.is_none();
                if has_partial_totals {
                    target.of_partial_totals(may_repeat)
                } else {
                    target
                }
            }
            None => {
                let is_large = input_bytes >= SMALL_INPUT_BYTES;
                // Several connections would not keep the rows in order.
                let usual = if is_large && !write.is_ordered() {
                    cores().clamp(2, 4)
                } else {
                    1
                };
                PostgresTarget::create(
                    &database.name,
                    name,
                    &rows,
                    matches!(write.verb, Verb::Create(IfExists::Replace)),
                    self.settings().connections.unwrap_or(usual),
                )?
            }
        };
        let has_claims = progress
            .as_ref()
            .is_some_and(|progress| !progress.claims.is_empty());
        let place = if self.checkpoint_folder.is_some() {
            Checkpoints::Log
        } else {
            Checkpoints::Table
        };
        let input = Input {
            bytes: Some(input_bytes).filter(|_| !target.is_spread()),
            reads_target: may_read_target,
            is_delivery: attempt.part.sending.is_some(),
            checkpoints: has_claims.then_some(place),
            sequence: attempt
                .part
                .sending
                .and_then(|sending| sending.delivery.sequence.clone()),
        };
        if let Some(sending) = attempt.part.sending {
            progress = Some(sending.begin(store));
        }
        let target = Arc::new(target.with_input(input, has_places)?);
        let (mapping, definition) = (
            target.mapping(&rows),
            target
                .definition()
                .map(|sql| (database.name.to_string(), Some(sql))),
        );
        Ok(Some(Planned {
            gather: !read.is_empty() || calls_models(&query),
            query,
            state,
            target: Arc::clone(&target) as _,
            progress,
            table: Some(target),
            mapping,
            definition,
        }))
    }
}
