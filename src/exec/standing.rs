//! Standing queries: each is evaluated over the files that a run has consumed, after that run's
//! commit. Whatever goes wrong with one then is a notice, and never the run's failure.

use std::sync::Arc;

use futures::TryStreamExt;
use pramen_core::Rejects;

use super::attempt::{Attempt, RunState};
use super::consumed::ConsumedFiles;
use super::output::Output;
use crate::catalog::{Access, StandingQuery};
use crate::plan::{Binder, Query, RunContext};
use crate::source::ndjson;
use crate::{Class, Result};

/// Checks the `query` of `standing`, and opens its output.
pub(super) async fn open(
    attempt: &Attempt<'_>,
    standing: &StandingQuery,
    query: &Query,
) -> Result<()> {
    let outlets = attempt.spec.iteration.outlets;
    if outlets.is_open(standing) {
        return Ok(());
    }
    // A mistake is best heard now; but an inbox that is still empty has no columns to check
    // against.
    let planner = attempt.planner();
    if planner.knows_columns(query).await {
        planner.query(query).await?;
    }
    outlets.open(standing, &attempt.run().events)
}

/// Sends the rows that the run which has just ended gives rise to, and counts in it those that are
/// dropped.
pub(super) async fn evaluate_all(
    ended: &mut Attempt<'_>,
    has_committed: bool,
    output: &mut dyn Output,
) {
    let queries: Vec<Arc<StandingQuery>> = ended
        .catalog
        .definitions
        .standing
        .values()
        .cloned()
        .collect();
    if queries.is_empty() {
        return;
    }
    let run = Arc::clone(ended.run());
    let consumed = &ended.state.consumed;
    if !has_committed {
        consumed.forget_written();
    }

    // The run's transactions are over, so these queries need a run of their own.
    let mut state = RunState::new(RunContext::new(
        &ended.catalog.resources,
        run.next_attempt(),
        Access::ReadWrite,
    ));
    let attempt = Attempt::new(ended.catalog, &mut state, ended.spec);
    for standing in &queries {
        let outcome = run
            .cancel
            .run_until_cancelled(evaluate(&attempt, standing, consumed, output))
            .await;
        if let Some(Err(error)) = outcome
            && error.class() != Class::Cancelled
        {
            run.events.notice(format!(
                "{standing} failed on this run's files: {}",
                error.message()
            ));
        }
    }

    // A watch goes on while the rows are posted.
    let iteration = ended.spec.iteration;
    if iteration.watch.is_none() {
        iteration.outlets.flush(&run.cancel).await;
    }
    run.counts.lock().rows_dropped += iteration.outlets.report_dropped();
}

async fn evaluate(
    attempt: &Attempt<'_>,
    standing: &StandingQuery,
    consumed: &ConsumedFiles,
    output: &mut dyn Output,
) -> Result<()> {
    let query = Binder::new(attempt.catalog).bind_standing(standing).await?;
    attempt.expire_spools(&query).await?;
    let Some(query) = attempt
        .planner()
        .query_over(&query, |source| consumed.of(source))
        .await?
    else {
        return Ok(());
    };
    let rejects = Arc::new(Rejects::default());
    let mut rows = attempt.start(query, &rejects)?;
    let mut sender = attempt.spec.iteration.outlets.sender(standing);
    while let Some(batch) = rows.try_next().await? {
        match &mut sender {
            Some(sender) => sender.send(&batch).await?,
            None => {
                output
                    .standing_rows(&standing.name, ndjson(&batch)?)
                    .await?
            }
        }
    }
    attempt.run().drop_rejects(&rejects)?;
    Ok(())
}
