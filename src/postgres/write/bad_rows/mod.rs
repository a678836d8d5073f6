//! Finding the staged rows that the server refuses, so that each is named, or set aside.
//!
//! The bad rows are taken out of the stage, and the write then runs once over all the others. So
//! the table ends up as if the query had never had them.
//!
//! - [`screen`] finds most of them with one query for each of the table's [`constraints`].
//! - If the write fails all the same, [`trial`] has the server try the rows, a few at a time.
//! - Both work on the write's [`RowChanges`], and put what they find into [`findings`].

mod changes;
mod constraints;
mod findings;
mod screen;
mod trial;

use std::sync::Arc;

use async_trait::async_trait;

pub(super) use self::changes::{ChangeKind, RowChange, RowChanges};
use self::findings::Findings;
use self::screen::Depth;
use self::trial::Trial;
use super::stage::Stage;
use super::writer::{Copied, Search, Writer};
use crate::postgres::catalog::Table;
use crate::{Error, Result, TargetCounts};

/// The column that says where in the stage a row is, in the relations that [`RowChanges`] read.
const PLACE: &str = "_pramen_staged_at";

/// A verb that takes its rows from a stage.
#[async_trait]
pub(super) trait StagedWrite: Send + Sync {
    fn table(&self) -> &Arc<Table>;

    /// What it would do for `rows`: SQL for a relation with the stage's columns, without an alias.
    fn changes(&self, writer: &Writer, rows: &str) -> Result<RowChanges>;

    /// Writes the rows of `stage`, which are parsed.
    async fn write(&self, writer: &Writer, stage: &Stage, copied: Copied) -> Result<TargetCounts>;
}

/// Has `verb` write the filled `stage`, and then drops that.
pub(super) async fn write_stage(
    verb: &dyn StagedWrite,
    writer: &Writer,
    mut stage: Stage,
    copied: Copied,
) -> Result<TargetCounts> {
    let counts = match writer.search {
        Some(search) => write_good_rows(verb, writer, &mut stage, copied, search).await?,
        None => {
            stage.parse(writer).await?;
            verb.write(writer, &stage, copied).await?
        }
    };
    stage.remove(writer);
    Ok(counts)
}

async fn write_good_rows(
    verb: &dyn StagedWrite,
    writer: &Writer,
    stage: &mut Stage,
    copied: Copied,
    mut search: Search,
) -> Result<TargetCounts> {
    let connection = &writer.transaction.connection;
    if search.checks_deferred {
        // An earlier statement's rows may be waiting for those of this one.
        let immediate = connection.run("SET CONSTRAINTS ALL IMMEDIATE");
        search.checks_deferred = attempt(writer, immediate).await?.is_ok();
    }
    let findings = Findings::open(writer).await?;
    let mut rejected = 0;

    if let Err(error) = attempt(writer, stage.parse(writer)).await? {
        let trial = Trial::of_parsing(writer, stage);
        rejected += set_aside_after(error, trial, &findings).await?;
        stage.parse(writer).await?;
    }
    let stage = &*stage;
    let write_without = |rejected: u64| {
        let sent = copied.sent - rejected;
        verb.write(writer, stage, Copied { sent, ..copied })
    };
    rejected += screen::set_aside(verb, writer, stage, &findings, search, Depth::Quick).await?;
    let mut outcome = attempt(writer, write_without(rejected)).await?;

    if let Err(error) = outcome {
        writer.recording.start_over().await?;
        // A repeated key makes a row bad only if the first row with that key is good. So these rows
        // are rejected only once all the others are written.
        let repeats = findings.keeping_apart();
        let write_firsts = async {
            match screen::set_aside(verb, writer, stage, &repeats, search, Depth::Full).await? {
                0 => Err(error),
                found => write_without(rejected + found).await,
            }
        };
        outcome = attempt(writer, write_firsts).await?;
        if outcome.is_ok() {
            repeats.confirm()?;
        }
    }
    loop {
        match outcome {
            Ok(counts) => {
                findings.remove();
                return Ok(counts);
            }
            Err(error) => {
                let trial = Trial::of_write(verb, writer, stage)?;
                rejected += set_aside_after(error, trial, &findings).await?;
                writer.recording.start_over().await?;
                outcome = attempt(writer, write_without(rejected)).await?;
            }
        }
    }
}

/// Sets aside the rows that `trial` finds, and returns their count. If it finds none, the `error`
/// that led to it stands.
async fn set_aside_after(error: Error, trial: Trial<'_>, findings: &Findings<'_>) -> Result<u64> {
    match trial.set_aside(findings).await? {
        0 => Err(error),
        rows => Ok(rows),
    }
}

/// Does `work`. If the server refuses some row, it is undone, and that error is the inner one.
async fn attempt<T>(writer: &Writer, work: impl Future<Output = Result<T>>) -> Result<Result<T>> {
    let connection = &writer.transaction.connection;
    connection.undone_if(Error::is_of_unknown_row, work).await
}
