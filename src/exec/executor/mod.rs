//! The consumer that does what a plan says.

mod bad_files;
mod mirrored;
mod server;
mod store;
pub(super) mod write;

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::physical_plan::common::collect;
use pramen_core::Rejects;

use super::attempt::Attempt;
use super::consumer::Consumer;
use super::output::{Discard, Output, output_plan, output_rows};
use super::report::Status;
use super::{explain, exports, local, reset, standing, workers};
use crate::catalog::{Access, Resources};
use crate::plan::physical::NativeStatement;
use crate::plan::{Action, Effects, Query, ResetPlan, RunContext, StatementPlan};
use crate::postgres::undo::Undoable;
use crate::postgres::{Database, Recovered, Transaction, undo};
use crate::run::Run;
use crate::{Class, Error, Result, postgres};

pub(super) struct Executor;

#[async_trait]
impl Consumer for Executor {
    fn context(&self, resources: &Resources, run: Arc<Run>) -> RunContext {
        RunContext::new(resources, run, Access::ReadWrite)
    }

    /// Finishes what crashed runs have left there, unless this run has a transaction there already.
    async fn prepare_database(
        &self,
        attempt: &Attempt<'_>,
        database: &Arc<Database>,
    ) -> Result<()> {
        if Transaction::find(&attempt.state.context.postgres, database).is_some() {
            return Ok(());
        }
        let all = attempt.catalog.resources.databases.all();
        postgres::recover(database, &all, &mut Recovered::default()).await
    }

    async fn prepare(
        &self,
        attempt: &Attempt<'_>,
        databases: &[Arc<Database>],
        effects: &[Effects],
    ) -> Result<()> {
        let context = &attempt.state.context;
        // The first database to join leads the commit, and never prepares. So one that cannot
        // prepare must be first.
        if let [lead, _, ..] = databases
            && lead.facts().await?.max_prepared_transactions == 0
        {
            Transaction::of(&context.postgres, lead).await?;
        }
        if effects.iter().any(|effects| effects.writes_files) {
            let resources = &attempt.catalog.resources;
            let published = exports::recover_exports(resources, &resources.databases.all()).await?;
            // Those files may hold the only copy of rows that the earlier run deleted.
            if effects.iter().any(|effects| effects.may_remove_rows) {
                context.exports.protect(published);
            }
        }
        Ok(())
    }

    async fn consume(
        &self,
        attempt: &mut Attempt<'_>,
        plan: &StatementPlan,
        output: &mut dyn Output,
    ) -> Result<()> {
        if plan.effects.written_database.is_some() {
            Undoable::set(
                &attempt.state.context.postgres,
                attempt.catalog.settings().rollback,
            );
        }
        if let Some(query) = plan.query() {
            attempt.expire_spools(query).await?;
        }
        match &plan.action {
            Action::Session(action) => local::execute(attempt, action, output).await,
            Action::DataFusion(statement) => native(attempt, statement, output).await,
            Action::Assert { query, message } => assert(attempt, query, message).await,
            Action::Write(write) => write::execute(attempt, write).await.map(drop),
            Action::Explain {
                write,
                analyze: false,
            } => output_plan(&explain::explain(attempt, write).await?, output).await,
            Action::Explain {
                write,
                analyze: true,
            } => {
                explain::check_can_analyze(write)?;
                let operators = write::execute(attempt, write).await?;
                output_plan(&operators.with_metrics(), output).await
            }
            Action::Server(statement) => match attempt.planner().server(statement).await? {
                Some(work) => server::execute(attempt, &work).await,
                None => Ok(()),
            },
            Action::CreateSpool(spool) => spool.create().await,
            Action::DropSpool {
                spool,
                if_exists,
                cascade,
            } => store::drop_spool(attempt, spool, *if_exists, *cascade).await,
            Action::ResetCheckpoint(reset) => reset_checkpoint(attempt, reset).await,
            Action::ResetDrainFilter(spool) => spool.forget_filter().await,
            Action::Drain { .. } => Err(Error::internal(
                "a DRAIN is executed one delivery at a time",
            )),
        }
    }

    async fn finish(&self, attempt: &Attempt<'_>) -> Result<Status> {
        if attempt.spec.ends_in_rollback() {
            return Ok(Status::Cancelled);
        }
        commit(attempt)
            .await
            .map_err(|error| error.in_stage("commit"))?;
        let stats = attempt.state.stats;
        let is_idle = stats.has_skipped && !stats.has_written && !stats.has_stored;
        Ok(if is_idle {
            Status::NothingToDo
        } else {
            Status::Committed
        })
    }

    async fn after_run(
        &self,
        attempt: &mut Attempt<'_>,
        outcome: &Result<Status>,
        output: &mut dyn Output,
    ) {
        standing::evaluate_all(attempt, matches!(outcome, Ok(Status::Committed)), output).await;
    }
}

/// Writes the run's undo records, and publishes all of its work.
async fn commit(attempt: &Attempt<'_>) -> Result<()> {
    let run = attempt.run();
    let job_name = attempt.spec.iteration.job.name.as_deref();
    let seal = undo::seal(
        &attempt.state.context.postgres,
        job_name,
        attempt.catalog.resources.config.keep_runs(),
    );
    run.cancel
        .run_until_cancelled(seal)
        .await
        .ok_or_else(Error::cancelled)??;
    run.commit().await
}

async fn native(
    attempt: &mut Attempt<'_>,
    statement: &Query,
    output: &mut dyn Output,
) -> Result<()> {
    match attempt.planner().native(statement).await? {
        NativeStatement::Query(query) => {
            let rejects = Arc::new(Rejects::default());
            let rows = attempt.start(workers::distribute(attempt, *query)?, &rejects)?;
            if attempt.is_done_already {
                // Nobody sees these rows, so the run may still start over.
                output.rows(rows).await?;
            } else if let Err(error) = output_rows(rows, output).await {
                return Err(with_row_named(attempt, statement, error).await);
            }
            attempt.run().drop_rejects(&rejects)
        }
        NativeStatement::Set { name, value } => local::set(attempt, &name, &value),
        NativeStatement::WriteMemory(mut write) => {
            write.query = workers::distribute(attempt, write.query)?;
            local::write_memory(attempt, *write).await
        }
    }
}

/// The `error` of the query `statement`, with its row named if a second look finds that. The run
/// cannot start over for it, because the output would get the first rows twice.
async fn with_row_named(attempt: &Attempt<'_>, statement: &Query, error: Error) -> Error {
    if !error.is_of_unknown_row() {
        return error;
    }
    let second_look = async {
        let query = attempt
            .planner()
            .naming_bad_rows(true)
            .query(statement)
            .await?;
        let rows = attempt.start(workers::distribute(attempt, query)?, &Arc::default())?;
        Discard.rows(rows).await
    };
    let may_help = attempt.second_look_after(&error).is_some();
    match may_help.then_some(second_look) {
        Some(work) => match work.await {
            Err(named) if named.class() == Class::InvalidData => named,
            _ => error,
        },
        None => error,
    }
    .without_restart()
}

async fn assert(attempt: &Attempt<'_>, query: &Query, message: &str) -> Result<()> {
    let query = workers::distribute(attempt, attempt.planner().assertion(query).await?)?;
    let rejects = Arc::new(Rejects::default());
    let batches = collect(attempt.start(query, &rejects)?).await?;
    let is_all_true = |batch: &RecordBatch| {
        batch
            .column(0)
            .as_boolean_opt()
            .is_some_and(|values| values.true_count() == values.len())
    };
    if !batches.iter().all(is_all_true) {
        return Err(Error::invalid(format!("assertion failed: {message}")));
    }
    attempt.run().drop_rejects(&rejects)?;
    Ok(())
}

async fn reset_checkpoint(attempt: &mut Attempt<'_>, plan: &ResetPlan) -> Result<()> {
    let reset = reset::choose_files(attempt, plan).await?;
    attempt.run().events.progress(format!(
        "{}: forgetting {} files of `{}`",
        reset.target(),
        reset.file_count(),
        plan.source.name
    ));
    if reset.forget_in_store().await? {
        attempt.state.stats.has_written = true;
    }
    reset.forget_in_run(&attempt.state.context);
    Ok(())
}
