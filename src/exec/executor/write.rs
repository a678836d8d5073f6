//! Executing a write to a table or to files.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;
use pramen_core::Rejects;

use super::mirrored::EditedTarget;
use super::{bad_files, mirrored, server, store};
use crate::exec::attempt::Attempt;
use crate::exec::explain::Operators;
use crate::exec::{dropped, evolution, table_target, workers};
use crate::plan::physical::{
    Check, FileWrite, PhysicalQuery, PhysicalWrite, TableEdits, TableWrite, Work,
};
use crate::plan::{ProgressPlan, WritePlan};
use crate::postgres::undo::Undoable;
use crate::postgres::{Transaction, undo};
use crate::sql::{Destination, Verb};
use crate::write::{Progress, Target};
use crate::{Counts, Result, write};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::physical_plan::common::collect;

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
    evolution::evolve(attempt, write).await?;
    let mut planned = attempt.planner().write(write).await?;
    explain_retry(attempt, write);
    if let Some(check) = planned.check.take() {
        run_check(attempt, check).await?;
    }
    let progress = attempt.claim_files(&planned)?;
    let PhysicalWrite {
        work,
        progress: plan,
        mut edits,
        unmatched,
        bad_files,
        ..
    } = planned;
    if let Some(plan) = &plan {
        plan.check_columns(&attempt.state.context).await?;
        plan.correct_records().await?;
    }
    let query = work.query().map(|query| Arc::clone(&query.plan));
    let reads_target = matches!(&work, Work::Table(write) if write.may_read_target());
    // Such a query must see the table after the edits, and before its own rows.
    if let Some(edits) = edits.take_if(|_| reads_target || query.is_none()) {
        mirrored::apply(&edits, &attempt.state.context.postgres).await?;
        attempt.state.stats.has_written = true;
    }
    let mut unmatched = Some(unmatched);
    let mut dropped_rows = 0;
    if let Some(queries) = unmatched.take_if(|_| reads_target) {
        dropped_rows = count_unmatched(attempt, queries).await?;
    }

    let operators = do_work(attempt, work, progress.zip(plan.as_ref()), edits).await?;

    bad_files::record(attempt, write, plan.as_ref(), bad_files).await?;
    let Some(plan) = plan else {
        return Ok(operators);
    };
    if let Some(queries) = unmatched.filter(|_| query.iter().any(dropped::may_lack_matches)) {
        dropped_rows = count_unmatched(attempt, queries).await?;
    }
    let has_dropped =
        plan.has_filter() && (dropped_rows > 0 || query.iter().any(dropped::may_have_filtered));
    plan.finish(&attempt.state.context, has_dropped).await?;
    Ok(operators)
}

/// Carries out `work`, which records `progress` as its plan says.
async fn do_work(
    attempt: &mut Attempt<'_>,
    work: Work,
    mut progress: Option<(Progress, &ProgressPlan)>,
    edits: Option<TableEdits>,
) -> Result<Operators> {
    let put_off = match (&work, &mut progress) {
        (Work::Table(_), Some((progress, _))) => progress.put_off_claims(),
        _ => Vec::new(),
    };
    let claims = progress.as_ref().map(|(progress, _)| progress.clone());
    let operators = match work {
        Work::Table(table) => to_table(attempt, *table, claims, edits).await?,
        Work::Files(files) => to_files(attempt, *files, claims).await?,
        // A spool keeps its rows whatever becomes of the run, so a retry must not store them again.
        Work::Spool(spool) if !attempt.is_done_already => {
            store::store(attempt, &spool, progress).await?;
            return Ok(Operators::None);
        }
        Work::Server(work) => {
            server::execute(attempt, &work).await?;
            return Ok(Operators::OnServer);
        }
        Work::Spool(_) | Work::Nothing | Work::UnknownTable(_) => {
            attempt.state.stats.has_skipped = true;
            return Ok(Operators::None);
        }
    };
    if let Some((progress, plan)) = progress {
        plan.record_contents(attempt.run(), &progress.claims, put_off)
            .await?;
    }
    Ok(Operators::Plan(operators))
}

/// Adds up the results of `queries`, which count the rows that joins drop, and reports them.
async fn count_unmatched(attempt: &Attempt<'_>, queries: Vec<PhysicalQuery>) -> Result<u64> {
    // The write itself deals with bad rows.
    let rejects = Arc::new(Rejects::with_allowance(u64::MAX));
    let mut rows = 0;
    for query in queries {
        for batch in collect(attempt.start(query, &rejects)?).await? {
            let counts = batch.column(0).as_primitive_opt::<Int64Type>();
            rows += counts
                .iter()
                .flat_map(|own| own.values())
                .sum::<i64>()
                .unsigned_abs();
        }
    }
    attempt.run().counts.lock().rows_unmatched += rows;
    Ok(rows)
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
    mut edits: Option<TableEdits>,
) -> Result<Arc<dyn ExecutionPlan>> {
    if let Some(edits) = edits.take_if(|_| !write.must_gather()) {
        mirrored::apply(&edits, &attempt.state.context.postgres).await?;
    }
    if let (Verb::Append(_), Some(table)) = (&write.verb, &mut write.table) {
        // Under rollback, the table may gain a column for the run's id.
        *table = undo::prepare_for_stamps(
            &attempt.state.context.postgres,
            &write.database,
            Arc::clone(table),
        )
        .await?;
    }
    if edits.is_some() {
        // This keeps the write on the one connection that sees the edits.
        Transaction::of(&attempt.state.context.postgres, &write.database).await?;
    }
    let target = table_target::target_of(attempt, &write, progress.as_ref()).await?;
    let whole: Arc<dyn Target> = match edits {
        Some(edits) => Arc::new(EditedTarget {
            edits: TableEdits {
                table: write.table.clone().unwrap_or(edits.table),
                ..edits
            },
            target: Arc::clone(&target) as _,
        }),
        None => Arc::clone(&target) as _,
    };
    let mut receipts = None;
    // Workers that copy side by side would lose the order of the rows.
    if !write.is_ordered {
        receipts = workers::copy_on_workers(attempt, &write.query, &target).await?;
    }
    let plan = match receipts {
        Some(receipts) => write::commit(receipts, write.query.plan.schema(), whole, progress),
        None => {
            let query = workers::distribute(attempt, write.query.clone())?;
            write::plan(query.plan, whole, progress, write.must_gather())
        }
    };
    let rejects = table_rejects(attempt);
    let before = *attempt.run().counts.lock();
    let summary = run_to_end(attempt, write.query, &plan, rejects).await;
    let summary = summary.map_err(|error| write.narrow_columns.explain(error))?;
    if let Some(table) = write.table.filter(|_| write.builds_on_earlier_runs) {
        undo::note_dependence(&attempt.state.context.postgres, &write.database, &table).await?;
    }
    show_summary(attempt, &before, format!("{target}: {summary}"));
    Ok(plan)
}

/// Shows the line of a write that began at the counts `before`. A watch says nothing of one that
/// has changed nothing.
fn show_summary(attempt: &Attempt<'_>, before: &Counts, line: String) {
    let after = *attempt.run().counts.lock();
    let is_idle =
        after.rows_written == before.rows_written && after.rows_rejected == before.rows_rejected;
    if !(is_idle && attempt.spec.iteration.watch.is_some()) {
        attempt.run().events.progress(line);
    }
}

/// Tells a user who wants failed answers asked again that a checkpoint keeps their rows away.
fn explain_retry(attempt: &Attempt<'_>, write: &WritePlan) {
    let has_skipped = attempt.run().counts.lock().files_skipped > 0;
    let is_watching = attempt.spec.iteration.watch.is_some();
    if !attempt.catalog.settings().retry_failed || !has_skipped || is_watching {
        return;
    }
    let target = match &write.target {
        Destination::Table(table) => table.name.plain(&table.database),
        Destination::Files(_) => "'the folder'".to_owned(),
        Destination::Spool(name) => name.clone(),
    };
    for source in write.query.checkpointed_sources() {
        attempt.run().events.notice(format!(
            "pramen.retry_failed does not reach the files of `{0}` that are loaded already; to ask \
             again for their rows, run RESET CHECKPOINT {0} FOR {target}, with a write that \
             replaces rows, such as ON CONFLICT ... DO UPDATE",
            source.name
        ));
    }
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
    let before = *attempt.run().counts.lock();
    // Files have no place for bad rows.
    let summary = run_to_end(attempt, query, &plan, Rejects::default()).await?;
    show_summary(attempt, &before, format!("{target}: {summary}"));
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
