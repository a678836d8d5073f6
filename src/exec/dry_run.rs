//! The dry run: it says what each statement would do, and counts the calls that it would make. It
//! writes nothing, and buys no answer.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::common::TableReference;
use parking_lot::Mutex;
use pramen_core::Rejects;
use pramen_udfs::calls_models;

use super::attempt::Attempt;
use super::consumer::Consumer;
use super::explain::Operators;
use super::output::{Discard, Output, output_plan};
use super::report::Status;
use super::{evolution, explain, local, reset, table_target, workers};
use crate::Result;
use crate::catalog::{Access, Resources};
use crate::plan::physical::{
    NativeStatement, PhysicalQuery, ServerWork, SpoolWrite, TableWrite, Work,
};
use crate::plan::{Action, PendingDdl, Query, ResetPlan, RunContext, StatementPlan, WritePlan};
use crate::run::scan::scans_of;
use crate::run::{Run, counted};
use crate::source::{File, FileScan, Source};
use crate::spool::{Spool, Writer};
use crate::sql::secrets::{redact, without_secrets};
use crate::sql::{Destination, ServerKind};
use crate::write::Progress;

/// How many of a scan's files are named.
const MAX_LISTED_FILES: usize = 100;

/// One serves all the runs of a job, so that each sees the DDL of those before it.
#[derive(Default)]
pub(super) struct DryRun {
    pending_ddl: Arc<PendingDdl>,
    /// The targets of the writes so far, which lack the rows that a real run would give them.
    unwritten: Mutex<Vec<Destination>>,
    /// The tables in memory that have NULLs in place of answers that are not bought yet.
    unanswered: Mutex<Vec<TableReference>>,
}

#[async_trait]
impl Consumer for DryRun {
    fn context(&self, resources: &Resources, run: Arc<Run>) -> RunContext {
        RunContext::new(resources, run, Access::ReadOnly)
            .with_pending_ddl(Arc::clone(&self.pending_ddl))
    }

    async fn consume(
        &self,
        attempt: &mut Attempt<'_>,
        plan: &StatementPlan,
        output: &mut dyn Output,
    ) -> Result<()> {
        match &plan.action {
            Action::Session(action) => local::execute(attempt, action, output).await,
            Action::DataFusion(statement) => match attempt.planner().native(statement).await? {
                NativeStatement::Query(query) => {
                    self.note_uncounted(attempt, statement, &query);
                    describe_query(attempt, *query).await
                }
                NativeStatement::Set { name, value } => local::set(attempt, &name, &value),
                // These rows are needed for the calls that later statements make on them.
                NativeStatement::WriteMemory(write) => {
                    self.note_uncounted(attempt, statement, &write.query);
                    workers::check(attempt, &write.query)?;
                    let name = write.name.clone();
                    let calls_before = attempt.run().ai.usage().calls;
                    let is_unanswered = self.unanswered_input(statement).is_some();
                    local::write_memory(attempt, *write).await?;
                    if is_unanswered || attempt.run().ai.usage().calls > calls_before {
                        self.unanswered.lock().push(name);
                    }
                    Ok(())
                }
            },
            Action::Assert { query, .. } => {
                let planned = attempt.planner().assertion(query).await?;
                self.note_uncounted(attempt, query, &planned);
                describe_query(attempt, planned).await
            }
            Action::Write(write) => self.write(attempt, write, &plan.text).await.map(drop),
            Action::Explain {
                write,
                analyze: false,
            } => output_plan(&explain::explain(attempt, write).await?, output).await,
            Action::Explain {
                write,
                analyze: true,
            } => {
                explain::check_can_analyze(write)?;
                let operators = self.write(attempt, write, &plan.text).await?;
                output_plan(&operators.with_metrics(), output).await
            }
            Action::Drain { spool, write } => self.drain(attempt, spool, write, &plan.text).await,
            Action::Server(statement) => {
                if let Some(work) = attempt.planner().server(statement).await? {
                    self.on_server(attempt, &work, &plan.text);
                }
                Ok(())
            }
            Action::DropSpool { spool, .. } => {
                attempt.run().events.progress(format!("would drop {spool}"));
                Ok(())
            }
            Action::ResetCheckpoint(reset) => reset_checkpoint(attempt, reset).await,
            Action::CreateSpool(_) | Action::ResetDrainFilter(_) => Ok(()),
        }
    }

    async fn finish(&self, _: &Attempt<'_>) -> Result<Status> {
        Ok(Status::DryRun)
    }
}

impl DryRun {
    /// Describes `write`, whose statement is `text`.
    async fn write(
        &self,
        attempt: &mut Attempt<'_>,
        write: &WritePlan,
        text: &str,
    ) -> Result<Operators> {
        if let Some(change) = evolution::needed_change(attempt, write).await? {
            let statement = change.alteration.statement(&change.table.name);
            attempt
                .run()
                .events
                .progress(format!("would run: {statement}"));
            self.pending_ddl.add(&change.database.name, statement);
        }
        let planned = attempt.planner().write(write).await?;
        if let Some(query) = planned.work.query() {
            self.note_uncounted(attempt, &write.query, query);
        }
        if !matches!(planned.work, Work::Nothing) {
            self.unwritten.lock().push(write.target.clone());
        }
        let write = planned;
        let progress = attempt.claim_files(&write)?;
        if let Some(reason) = write.reason {
            attempt.run().events.progress(format!("the write {reason}"));
        }
        for edit in write.edits.iter().flat_map(|own| &own.edits) {
            let verb = if edit.assignments.is_some() {
                "update the paths of"
            } else {
                "delete"
            };
            let message = format!("would {verb} the rows where {}", edit.condition);
            attempt.run().events.progress(message);
        }
        match write.work {
            Work::Table(table) => {
                self.write_table(attempt, *table, progress).await?;
                attempt.state.stats.has_written = true;
            }
            Work::Files(files) => {
                attempt
                    .run()
                    .events
                    .progress(format!("would {}", files.target));
                describe_query(attempt, files.query).await?;
                attempt.state.stats.has_written = true;
            }
            Work::Spool(spool) => store(attempt, *spool).await?,
            Work::Server(work) => {
                self.on_server(attempt, &work, text);
                return Ok(Operators::OnServer);
            }
            Work::UnknownTable(name) => attempt.run().events.notice(format!(
                "{name} does not exist yet, and a dry run cannot tell what postgres_execute \
                 makes; this write is not counted"
            )),
            Work::Nothing => {}
        }
        Ok(Operators::None)
    }

    /// The name of a table in memory that `query` reads, and that lacks answers.
    fn unanswered_input(&self, query: &Query) -> Option<String> {
        let tables = self.unanswered.lock();
        let read = tables.iter().find(|table| query.reads(table));
        read.map(ToString::to_string)
    }

    /// Says so if `query`, which is `planned`, calls a model on rows that an earlier statement
    /// would have written.
    fn note_uncounted(&self, attempt: &Attempt<'_>, query: &Query, planned: &PhysicalQuery) {
        let unwritten = self.unwritten.lock();
        let read = unwritten
            .iter()
            .find_map(|target| name_if_read(query, target));
        let read = read.or_else(|| self.unanswered_input(query));
        if let Some(name) = read.filter(|_| calls_models(&planned.plan)) {
            attempt.run().ai.note_uncounted_calls();
            attempt.run().events.notice(format!(
                "a dry run cannot count the model calls for the rows that the job would first \
                 write to {name}"
            ));
        }
    }

    /// Shows any DDL, and which column of the table each of the query's goes into.
    async fn write_table(
        &self,
        attempt: &Attempt<'_>,
        write: TableWrite,
        progress: Option<Progress>,
    ) -> Result<()> {
        // The table still has the rows that an earlier statement would delete.
        write.settle_probe(attempt.state.stats.has_written);
        let target = table_target::target_of(attempt, &write, progress.as_ref()).await?;
        let mut lines = vec![format!("would {target}")];
        if let Some(ddl) = target.definition() {
            lines.push(ddl.clone());
            self.pending_ddl.add(&write.database.name, ddl);
        }
        lines.extend(target.mapping(&write.rows()));
        attempt.run().events.progress(lines.join("\n  "));
        describe_query(attempt, write.query).await
    }

    /// Describes one write of all the rows of `spool`, where a real drain has one for each
    /// delivery.
    async fn drain(
        &self,
        attempt: &mut Attempt<'_>,
        spool: &Arc<Spool>,
        write: &WritePlan,
        text: &str,
    ) -> Result<()> {
        let (waiting, parked) = spool.backlog().await?;
        let rows = waiting + parked;
        attempt
            .run()
            .events
            .progress(format!("would drain {} from {spool}", counted(rows, "row")));
        if rows > 0
            || self
                .unwritten
                .lock()
                .contains(&Destination::Spool(spool.name.clone()))
        {
            self.write(attempt, write, text).await?;
        }
        Ok(())
    }

    fn on_server(&self, attempt: &mut Attempt<'_>, work: &ServerWork, text: &str) {
        attempt.state.stats.has_written = true;
        attempt
            .run()
            .events
            .progress(format!("would run: {}", without_secrets(text)));
        if let ServerWork::Statement {
            database,
            statement,
        } = work
        {
            match statement.kind {
                ServerKind::Execute => self.pending_ddl.add_unknown(&database.name),
                _ => self
                    .pending_ddl
                    .add(&database.name, statement.sql.to_string()),
            }
        }
    }
}

/// The name of `target`, if `query` may read it.
fn name_if_read(query: &Query, target: &Destination) -> Option<String> {
    match target {
        Destination::Table(table) => query
            .may_read(table)
            .then(|| table.name.plain(&table.database)),
        Destination::Spool(name) => query
            .spools()
            .find(|spool| spool.name == *name)
            .map(ToString::to_string),
        Destination::Files(path) => {
            let is_read = |(_, source): (_, &Arc<Source>)| {
                let location = source.location.to_string();
                path.starts_with(&location) || location.starts_with(path)
            };
            query.sources().any(is_read).then(|| redact(path))
        }
    }
}

async fn store(attempt: &Attempt<'_>, write: SpoolWrite) -> Result<()> {
    let spool = &write.progress.spool;
    let is_drainer = attempt.spec.iteration.drains(&spool.name);
    // Making a writer checks the columns against those that the spool holds, and stores nothing.
    Writer::try_new(
        spool,
        attempt.run(),
        write.query.plan.schema(),
        write.has_guessed_types(),
        is_drainer,
    )
    .await?;
    attempt
        .run()
        .events
        .progress(format!("would store in {spool}"));
    list_files_and_count_calls(attempt, write.query).await
}

async fn reset_checkpoint(attempt: &Attempt<'_>, plan: &ResetPlan) -> Result<()> {
    let reset = reset::choose_files(attempt, plan).await?;
    attempt.run().events.progress(format!(
        "{}: would forget {} files of `{}`",
        reset.target(),
        reset.file_count(),
        plan.source.name
    ));
    reset.forget_in_run(&attempt.state.context);
    Ok(())
}

/// Describes a query that the workers would be given, if there are any.
async fn describe_query(attempt: &Attempt<'_>, query: PhysicalQuery) -> Result<()> {
    workers::check(attempt, &query)?;
    list_files_and_count_calls(attempt, query).await
}

/// Names the files that `query` would read. It is executed only if it calls models, whose operators
/// then count what the ledger lacks.
async fn list_files_and_count_calls(attempt: &Attempt<'_>, query: PhysicalQuery) -> Result<()> {
    for scan in scans_of::<FileScan>(&query.plan) {
        attempt.run().events.progress(describe_scan(&scan));
    }
    if !calls_models(&query.plan) {
        return Ok(());
    }
    let rejects = Arc::new(Rejects::with_allowance(
        attempt.catalog.settings().max_rejects,
    ));
    Discard.rows(attempt.start(query, &rejects)?).await
}

fn describe_scan(scan: &FileScan) -> String {
    let count = scan.files.len();
    let mut lines = vec![format!(
        "would read {count} of {} files at {}",
        scan.listed, scan.source.location
    )];
    let shown = |file: &File| match file.is_reread {
        true => format!("{} (again)", file.shown()),
        false if file.is_continued() => format!("{} (its new lines)", file.shown()),
        false => file.shown(),
    };
    lines.extend(scan.files.iter().take(MAX_LISTED_FILES).map(shown));
    if count > MAX_LISTED_FILES {
        lines.push(format!("and {} more", count - MAX_LISTED_FILES));
    }
    lines.join("\n  ")
}
