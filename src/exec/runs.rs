//! One run: phase one, phase two, starting over after a lost race, and the report.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;

use super::activity;
use super::attempt::{Attempt, RunSpec, RunState, RunWork};
use super::consumer::Consumer;
use super::output::{Discard, Output};
use super::report::{Report, Status};
use crate::catalog::Catalog;
use crate::plan::{Binder, Effects, StatementPlan};
use crate::postgres::Database;
use crate::run::{CALL_SETTLE_TIMEOUT, Run};
use crate::sql::Statement;
use crate::{Error, Fault, Result};

const MAX_ATTEMPTS: u32 = 8;

/// Carries out one run with `consumer`. If another writer gets in its way, it starts over from the
/// definitions that it began with. So it does for a bad row that it cannot name or set aside, since
/// being ready for every such row would slow down the runs that have none.
pub(super) async fn run(
    catalog: &mut Catalog,
    spec: RunSpec<'_>,
    consumer: &dyn Consumer,
    output: &mut dyn Output,
) -> Report {
    let cancel = &spec.iteration.job.cancel;
    let start = catalog.snapshot();
    let mut run = Run::new(catalog.resources.events.clone(), cancel.clone());
    let mut attempts = 0;
    let mut finished_statements = 0;
    let mut second_look_from = None;
    loop {
        let settling = spec
            .iteration
            .watch
            .map(|watch| Arc::clone(&watch.settling));
        let context = consumer.context(&catalog.resources, Arc::clone(&run));
        let mut state = RunState::new(context.with_settling(settling));
        let mut attempt = Attempt {
            is_retry: attempts > 0,
            second_look_from,
            ..Attempt::new(catalog, &mut state, spec)
        };
        let outcome = phase_one(&mut attempt, consumer, &mut finished_statements, output).await;
        let outcome = phase_two(&attempt, consumer, outcome).await;
        attempts += 1;
        match outcome {
            Err(error) if error.fault() == Some(Fault::Contention) && attempts < MAX_ATTEMPTS => {
                run.events
                    .notice(format!("{}; starting the run over", error.message()));
            }
            Err(error) if let Some(from) = attempt.second_look_after(&error) => {
                second_look_from = Some(from);
                run.events
                    .progress("a row is bad; starting the run over to find it");
                // Answers that are on their way must be in the ledger before the next attempt asks.
                let settled = tokio::time::timeout(CALL_SETTLE_TIMEOUT, run.ai.settle());
                cancel.run_until_cancelled(settled).await;
            }
            outcome => return conclude(&mut attempt, consumer, outcome, output).await,
        }
        // This lets go of the checkpoint logs, for the other writer to finish.
        drop(state);
        catalog.restore(&start);
        let pause = Duration::from_millis(fastrand::u64(..25 << attempts));
        cancel.run_until_cancelled(tokio::time::sleep(pause)).await;
        run = run.next_attempt();
    }
}

/// Carries out the statements, whose work stays invisible. `finished` counts those that this
/// attempt or an earlier one has finished.
pub(super) async fn phase_one(
    attempt: &mut Attempt<'_>,
    consumer: &dyn Consumer,
    finished: &mut usize,
    output: &mut dyn Output,
) -> Result<()> {
    let cancel = &attempt.spec.iteration.job.cancel;
    let run = Arc::clone(attempt.run());
    let work = AssertUnwindSafe(consume_all(attempt, consumer, finished, output)).catch_unwind();
    match cancel
        .run_until_cancelled(activity::reporting(&run, work))
        .await
    {
        None => Err(Error::cancelled()),
        Some(Ok(outcome)) => outcome,
        Some(Err(panic)) => Err(Error::from_panic(&*panic)),
    }
}

/// Publishes the run's work if `phase_one` went well, and otherwise drops it.
pub(super) async fn phase_two(
    attempt: &Attempt<'_>,
    consumer: &dyn Consumer,
    phase_one: Result<()>,
) -> Result<Status> {
    let outcome = match phase_one {
        Ok(()) => consumer.finish(attempt).await,
        Err(error) => Err(error),
    };
    // After a commit there is nothing left to abort.
    attempt.run().abort().await;
    outcome
}

/// Does what follows a run's end, and returns its report.
pub(super) async fn conclude(
    attempt: &mut Attempt<'_>,
    consumer: &dyn Consumer,
    outcome: Result<Status>,
    output: &mut dyn Output,
) -> Report {
    if outcome.is_err() || attempt.spec.ends_in_rollback() {
        std::mem::take(&mut attempt.state.savepoint).restore(&mut attempt.catalog.definitions);
    }
    consumer.after_run(attempt, &outcome, output).await;

    // Answers that are still on their way are recorded, so that they are not bought again.
    let run = attempt.run();
    let timeout = if outcome.is_ok() {
        Duration::MAX
    } else {
        CALL_SETTLE_TIMEOUT
    };
    run.cancel
        .run_until_cancelled(tokio::time::timeout(timeout, run.ai.settle()))
        .await;
    let mut report = match outcome {
        Ok(status) => Report::of(run, status),
        Err(error) => Report::of(run, Status::Failed).failed(error),
    };
    report.job.clone_from(&attempt.spec.iteration.job.name);
    report
}

async fn consume_all(
    attempt: &mut Attempt<'_>,
    consumer: &dyn Consumer,
    finished: &mut usize,
    output: &mut dyn Output,
) -> Result<()> {
    let spec = attempt.spec;
    attach_databases(attempt)?;
    let effects = spec.effects();
    let prepare_at = first_needing_databases(&effects);
    for index in 0..effects.len() {
        if index == prepare_at {
            prepare(attempt, consumer, &effects).await?;
        }
        attempt.run().begin_statement();
        attempt.index = index;
        attempt.is_done_already = index < *finished;
        let output = if attempt.is_done_already {
            &mut Discard
        } else {
            &mut *output
        };
        let outcome = consume_at(attempt, consumer, index, output).await;
        let files = &attempt.run().record_files;
        outcome.map_err(|error| spec.blame(index, files.locate(error)))?;
        *finished = (*finished).max(index + 1);
    }
    attempt.index = effects.len();
    Ok(())
}

/// Plans the run's statement at `index`, unless it is planned already, and hands it to `consumer`.
async fn consume_at(
    attempt: &mut Attempt<'_>,
    consumer: &dyn Consumer,
    index: usize,
    output: &mut dyn Output,
) -> Result<()> {
    match attempt.spec.work {
        RunWork::Planned(plan) => consume(attempt, consumer, plan, output).await,
        RunWork::Statements(statements) => {
            if let Some(later) = &mut attempt.later {
                *later = &statements[index + 1..];
            }
            let plan = Binder::new(attempt.catalog)
                .bind(&statements[index])
                .await?;
            consume(attempt, consumer, &plan, output).await
        }
    }
}

async fn consume(
    attempt: &mut Attempt<'_>,
    consumer: &dyn Consumer,
    plan: &StatementPlan,
    output: &mut dyn Output,
) -> Result<()> {
    let change = plan
        .change
        .clone()
        .map(|change| attempt.checked(change))
        .transpose()?;
    consumer.consume(attempt, plan, output).await?;
    for history in [
        &attempt.state.context.history,
        &attempt.spec.iteration.history,
    ] {
        history.add(&plan.action, &attempt.catalog.definitions);
    }
    if let Some(change) = change {
        attempt.apply(change);
    }
    Ok(())
}

/// Attaching costs nothing, and tells at once of every database that the run will write to.
fn attach_databases(attempt: &Attempt<'_>) -> Result<()> {
    let RunWork::Statements(statements) = attempt.spec.work else {
        return Ok(());
    };
    for (index, parsed) in statements.iter().enumerate() {
        if let Statement::Attach { name, address } = &parsed.statement {
            let attached = attempt.catalog.resources.attach(name, address);
            attached.map_err(|error| attempt.spec.blame(index, error))?;
        }
    }
    Ok(())
}

/// The index of the statement before which the databases are prepared. Stores that come before the
/// first write to a database go first, so that a spool takes rows even while the database is down.
fn first_needing_databases(effects: &[Effects]) -> usize {
    let first_write = effects
        .iter()
        .position(|effects| effects.written_database.is_some());
    let before_it = &effects[..first_write.unwrap_or(0)];
    before_it
        .iter()
        .rposition(|effects| effects.stores_in_spool)
        .map_or(0, |last_store| last_store + 1)
}

/// Prepares each database that the run writes to, and refuses a commit that they could not make
/// together.
async fn prepare(
    attempt: &Attempt<'_>,
    consumer: &dyn Consumer,
    effects: &[Effects],
) -> Result<()> {
    let mut databases: Vec<Arc<Database>> = Vec::new();
    for (index, effects) in effects.iter().enumerate() {
        let Some(name) = &effects.written_database else {
            continue;
        };
        let add = async {
            let database = attempt.catalog.resources.database(name)?;
            if databases.iter().any(|known| Arc::ptr_eq(known, &database)) {
                return Ok(());
            }
            // All but the first take part in a two-phase commit.
            if !databases.is_empty() {
                database.check_can_prepare().await?;
            }
            consumer.prepare_database(attempt, &database).await?;
            databases.push(database);
            Ok(())
        };
        add.await
            .map_err(|error| attempt.spec.blame(index, error))?;
    }
    consumer.prepare(attempt, &databases, effects).await
}
