//! The commands that run no job: `recover`, `runs`, `rollback` and `ledger`.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray, UInt64Array,
};

use super::arguments::{LedgerAction, Maintenance};
use super::console::Console;
use super::results::Results;
use crate::exec::stream_of;
use crate::run::counted;
use crate::{
    Error, Events, Output, PastRun, PastWrite, Recovered, Result, RollbackOptions, Session, Undone,
};

/// Runs `command`, and tells what it did.
pub(super) async fn run(command: Maintenance, session: &Session, console: Console) -> Result<()> {
    let events = &console.events();
    match command {
        Maintenance::Recover { on } => recover(session, &on.addresses, events).await,
        Maintenance::Runs { on, format } => {
            let mut results = Results::try_new(format, None, console)?;
            let runs = session.runs(&on.addresses).await?;
            results.rows(stream_of(runs_table(&runs)?)).await
        }
        Maintenance::Rollback {
            run_id,
            on,
            dry_run,
            force,
        } => {
            let options = RollbackOptions { dry_run, force };
            let undone = session.rollback(&run_id, &on.addresses, options).await?;
            show_rollback(&undone, &run_id, dry_run, events);
            Ok(())
        }
        Maintenance::Ledger { database, action } => {
            events.progress(ledger_action(session, database.as_deref(), action).await?);
            Ok(())
        }
    }
}

fn show_rollback(undone: &Undone, run_id: &str, dry_run: bool, events: &Events) {
    for conflict in &undone.conflicts {
        events.notice(format!("forced past a conflict: {conflict}"));
    }
    let mut message = if undone.was_undone {
        format!("run {run_id} is rolled back already")
    } else if dry_run {
        format!("would roll back run {run_id}")
    } else {
        format!("rolled back run {run_id}")
    };
    for write in &undone.writes {
        message += &format!("\n  {}", describe(write));
    }
    events.progress(message);
}

/// Carries out `action`, and returns a line that says what it did.
async fn ledger_action(
    session: &Session,
    database: Option<&str>,
    action: LedgerAction,
) -> Result<String> {
    let ledger = session.ledger(database)?;
    Ok(match action {
        LedgerAction::Export { file } => {
            let exported = ledger.export(&file).await?;
            format!("exported {exported} answers")
        }
        LedgerAction::Import { file } => {
            let (read, imported) = ledger.import(&file).await?;
            let known = read - imported;
            format!("imported {imported} answers; {known} were there already")
        }
        LedgerAction::Prune {
            batch: Some(id), ..
        } => {
            ledger.forget_batch(&id).await?;
            format!("gave up batch {id}")
        }
        LedgerAction::Prune {
            older_than,
            model,
            batch: None,
        } => {
            let pruned = ledger.prune(older_than, model.as_deref()).await?;
            format!("pruned {pruned} answers")
        }
    })
}

/// Finishes what crashed runs left. Fails if a prepared transaction is left undecided.
async fn recover(session: &Session, databases: &[String], events: &Events) -> Result<()> {
    let Recovered {
        committed,
        rolled_back,
        swept,
        undecided,
    } = session.recover(databases).await?;
    events.progress(format!(
        "recovered: {committed} prepared transactions committed, {rolled_back} rolled back, \
         {swept} private tables dropped"
    ));
    match undecided {
        0 => Ok(()),
        _ => Err(
            Error::invalid(format!("{undecided} prepared transactions are left"))
                .with_help("give every database of their runs, each with its own --database"),
        ),
    }
}

fn describe(write: &PastWrite) -> String {
    format!(
        "{} {} ({})",
        write.verb,
        write.table,
        counted(write.rows, "row")
    )
}

/// The rows of `pramen runs`.
fn runs_table(runs: &[PastRun]) -> Result<RecordBatch> {
    let text = |read: fn(&PastRun) -> Option<String>| {
        Arc::new(runs.iter().map(read).collect::<StringArray>()) as ArrayRef
    };
    let times = TimestampMicrosecondArray::from_iter_values(
        runs.iter().map(|run| run.committed_at.timestamp_micros()),
    );
    let rows = runs.iter().map(|run| {
        run.writes
            .iter()
            .map(|write| write.rows)
            .reduce(u64::saturating_add)
    });
    let can_undo = |run: &PastRun| match &run.obstacles[..] {
        _ if run.is_undone => Some("undone".to_owned()),
        [] => Some("yes".to_owned()),
        obstacles => Some(format!("no: {}", obstacles.join("; "))),
    };
    Ok(RecordBatch::try_from_iter([
        ("run_id", text(|run| Some(run.run_id.to_string()))),
        ("committed_at", Arc::new(times.with_timezone("UTC"))),
        ("job", text(|run| run.job.clone())),
        (
            "tables",
            text(|run| {
                run.writes
                    .iter()
                    .map(describe)
                    .reduce(|all, next| format!("{all}, {next}"))
            }),
        ),
        ("rows", Arc::new(rows.collect::<UInt64Array>())),
        ("can_undo", text(can_undo)),
    ])?)
}
