//! Executing a write to a table or to files.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;
use pramen_core::Rejects;

use super::{server, store};
use crate::exec::attempt::Attempt;
use crate::exec::explain::Operators;
use crate::exec::{table_target, workers};
use crate::plan::WritePlan;
use crate::plan::physical::{Check, FileWrite, PhysicalQuery, TableWrite, Work};
use crate::postgres::undo;
use crate::postgres::undo::Undoable;
use crate::sql::{Destination, Verb};
use crate::write::Progress;
use crate::{Result, write};

/// Executes `write`, and returns the operators that did it.
pub(super) async fn execute(attempt: &mut Attempt<'_>, write: &WritePlan) -> Result<Operators> {
    if let Destination::Spool(name) = &write.target {
        attempt
            .catalog
            .definitions
            .spool(name)?
            .expire(attempt.run())
            .await?;
    }
    let mut write = attempt.planner().write(write).await?;
    if let Some(check) = write.check.take() {
        run_check(attempt, check).await?;
    }
    let progress = attempt.claim_files(&write)?;
    match write.work {
        Work::Table(table) => to_table(attempt, *table, progress)
            .await
            .map(Operators::Plan),
        Work::Files(files) => to_files(attempt, *files, progress)
            .await
            .map(Operators::Plan),
        // A spool keeps its rows whatever becomes of the run, so a retry must not store them again.
        Work::Spool(spool) if !attempt.is_done_already => {
            store::store(attempt, &spool, progress).await?;
            Ok(Operators::None)
        }
        Work::Server(work) => {
            server::execute(attempt, &work).await?;
            Ok(Operators::OnServer)
        }
        Work::Spool(_) | Work::Nothing | Work::UnknownTable(_) => {
            attempt.state.stats.has_skipped = true;
            Ok(Operators::None)
        }
    }
}

/// Fails if the query of `check` has a row.
async fn run_check(attempt: &Attempt<'_>, check: Check) -> Result<()> {
    let rejects = Arc::new(table_rejects(attempt));
    let mut batches = attempt.start(check.query, &rejects)?;
    while let Some(batch) = batches.try_next().await? {
        if batch.num_rows() > 0 {
            return Err(check.error);
        }
    }
    Ok(())
}

async fn to_table(
    attempt: &mut Attempt<'_>,
    mut write: TableWrite,
    progress: Option<Progress>,
) -> Result<Arc<dyn ExecutionPlan>> {
    if let (Verb::Append(_), Some(table)) = (&write.verb, &mut write.table) {
        // Under rollback, the table may gain a column for the run's id.
        *table = undo::prepare_for_stamps(
            &attempt.state.context.postgres,
            &write.database,
            Arc::clone(table),
        )
        .await?;
    }
    let target = table_target::target_of(attempt, &write, progress.as_ref()).await?;
    let mut receipts = None;
    // Workers that copy side by side would lose the order of the rows.
    if !write.is_ordered {
        receipts = workers::copy_on_workers(attempt, &write.query, &target).await?;
    }
    let plan = match receipts {
        Some(receipts) => write::commit(
            receipts,
            write.query.plan.schema(),
            Arc::clone(&target) as _,
            progress,
        ),
        None => {
            let query = workers::distribute(attempt, write.query.clone())?;
            write::plan(
                query.plan,
                Arc::clone(&target) as _,
                progress,
                write.must_gather(),
            )
        }
    };
    let rejects = table_rejects(attempt);
    let summary = run_to_end(attempt, write.query, &plan, rejects).await?;
    attempt
        .run()
        .events
        .progress(format!("{target}: {summary}"));
    Ok(plan)
}

async fn to_files(
    attempt: &mut Attempt<'_>,
    write: FileWrite,
    progress: Option<Progress>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let FileWrite { query, target } = write;
    Undoable::note_export(&attempt.state.context.postgres, target.location.url());
    let distributed = workers::distribute(attempt, query.clone())?;
    let plan = write::plan(distributed.plan, Arc::clone(&target) as _, progress, false);
    // Files have no place for bad rows.
    let summary = run_to_end(attempt, query, &plan, Rejects::default()).await?;
    attempt
        .run()
        .events
        .progress(format!("{target}: {summary}"));
    Ok(plan)
}

/// A write to a table may set aside as many bad rows as the run has left of `pramen.max_rejects`.
pub(in crate::exec) fn table_rejects(attempt: &Attempt<'_>) -> Rejects {
    let max_rejects = attempt.catalog.settings().max_rejects;
    Rejects::with_allowance(max_rejects.saturating_sub(attempt.state.stats.bad_rows))
}

/// Executes `plan`, which writes the rows of `query`. Returns the rows' counts, in words.
pub(in crate::exec) async fn run_to_end(
    attempt: &mut Attempt<'_>,
    query: PhysicalQuery,
    plan: &Arc<dyn ExecutionPlan>,
    rejects: Rejects,
) -> Result<String> {
    let rejects = Arc::new(rejects);
    let before = *attempt.run().counts.lock();
    let whole = PhysicalQuery {
        plan: Arc::clone(plan),
        state: query.state,
    };
    write::read_receipts(attempt.start(whole, &rejects)?).await?;
    attempt.state.stats.has_written = true;
    attempt.state.stats.bad_rows += rejects.bad_rows();
    attempt.state.consumed.add_written(&query.plan);
    Ok(attempt.run().counts.lock().rows_since(&before))
}
