//! Statements that change nothing outside the session. Every consumer carries them out for real,
//! because its later statements depend on them.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::physical_plan::common::collect;
use pramen_core::Rejects;

use super::attempt::Attempt;
use super::output::{Output, stream_of};
use super::{show, standing};
use crate::catalog::{Change, Relation};
use crate::config::settings;
use crate::plan::SessionAction;
use crate::plan::physical::MemoryWrite;
use crate::{Error, Result};

pub(super) async fn execute(
    attempt: &mut Attempt<'_>,
    action: &SessionAction,
    output: &mut dyn Output,
) -> Result<()> {
    match action {
        SessionAction::None | SessionAction::Commit | SessionAction::Rollback => Ok(()),
        SessionAction::Begin => begin(attempt),
        SessionAction::OpenStanding { standing, query } => {
            standing::open(attempt, standing, query).await
        }
        SessionAction::CloseStanding { name } => {
            attempt.spec.iteration.outlets.close(name);
            Ok(())
        }
        SessionAction::Show(listing) => {
            output
                .rows(stream_of(show::show(attempt, listing).await?))
                .await
        }
        SessionAction::Describe(query) => {
            output
                .rows(stream_of(show::describe(attempt, query).await?))
                .await
        }
    }
}

fn begin(attempt: &mut Attempt<'_>) -> Result<()> {
    if attempt.state.stats.has_written {
        return Err(Error::invalid(
            "BEGIN comes after writes of the same run, which ROLLBACK would undo too",
        )
        .with_help("put COMMIT; before it"));
    }
    attempt.state.savepoint.begin();
    Ok(())
}

pub(super) fn set(attempt: &mut Attempt<'_>, name: &str, value: &str) -> Result<()> {
    settings::set(
        attempt.catalog.state.config_mut().options_mut(),
        name,
        value,
    )
}

/// Runs the query of `write`, and keeps its rows in the table in memory.
pub(super) async fn write_memory(attempt: &mut Attempt<'_>, write: MemoryWrite) -> Result<()> {
    let MemoryWrite {
        name,
        query,
        mut table,
        if_exists,
    } = write;
    let rejects = Arc::new(Rejects::default());
    for batch in collect(attempt.start(query, &rejects)?).await? {
        table.batches.push(RecordBatch::try_new(
            Arc::clone(&table.schema),
            batch.columns().to_vec(),
        )?);
    }
    let run = attempt.run();
    run.drop_rejects(&rejects)?;
    let rows: usize = table.batches.iter().map(RecordBatch::num_rows).sum();
    run.events
        .progress(format!("{name}: {rows} rows, in memory only"));

    let change = attempt.checked(Change::CreateRelation {
        name: name.table().to_owned(),
        relation: Relation::Memory(table),
        if_exists,
    })?;
    attempt.apply(change);
    Ok(())
}
