//! Keeping a record of the files that a write has set aside.

use pramen_core::Reject;

use crate::exec::attempt::Attempt;
use crate::plan::{ProgressPlan, WritePlan};
use crate::postgres::Transaction;
use crate::source::BadFile;
use crate::sql::Destination;
use crate::{Error, Result};

/// Adds those of `files` that no earlier run has set aside to the rejects of the table that `write`
/// is to, and to its `progress`.
pub(super) async fn record(
    attempt: &mut Attempt<'_>,
    write: &WritePlan,
    progress: Option<&ProgressPlan>,
    mut files: Vec<BadFile>,
) -> Result<()> {
    files.retain(|own| own.reason.is_some());
    if files.is_empty() {
        return Ok(());
    }
    attempt.state.stats.has_written = true;
    if let Some(progress) = progress {
        progress.record_bad_files(&files).await?;
    }
    let Destination::Table(target) = &write.target else {
        return Ok(());
    };
    let context = &attempt.state.context;
    let database = attempt.catalog.resources.database(&target.database)?;
    let table = context.existing_table(&database, &target.name).await?;
    let rejects = files.into_iter().filter_map(reject_of).map(Ok);
    let transaction = Transaction::of(&context.postgres, &database).await?;
    transaction
        .add_rejects(&table.name.plain(&database.name), rejects)
        .await
}

/// A whole file has no record of its own, and its path stands in for that.
fn reject_of(BadFile { file, reason, .. }: BadFile) -> Option<Reject> {
    let reason = reason?;
    let path = file.shown();
    let whole = Error::invalid(format!("the whole file is set aside: {}", reason.message()));
    Some(Reject {
        reason: whole.at(reason.location().unwrap_or(&path)),
        row: path,
    })
}
