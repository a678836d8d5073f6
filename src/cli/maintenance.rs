//! The commands that run no job.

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

pub(super) async fn run(command: Maintenance, session: &Session, console: Console) -> Result<()> {
    let events = &console.events();
    match command {
        Maintenance::Recover { on } => recover(session, &on.addresses, events).await,
        Maintenance::Runs { on, format } => {
            Results::try_new(format, None, console)?
                .rows(stream_of(table(&session.runs(&on.addresses).await?)?))
                .await
        }
        Maintenance::Rollback {
            run_id,
            on,
            dry_run,
            force,
        } => {
            let Undone {
                writes,
                conflicts,
                was_undone,
            } = session
                .rollback(&run_id, &on.addresses, RollbackOptions { dry_run, force })
                .await?;
            conflicts
                .iter()
                .for_each(|conflict| events.notice(format!("forced past a conflict: {conflict}")));
            let outcome = match (was_undone, dry_run) {
                (true, _) => format!("run {run_id} is rolled back already"),
                (_, true) => format!("would roll back run {run_id}"),
                _ => format!("rolled back run {run_id}"),
            };
            events.progress(
                [outcome]
                    .into_iter()
                    .chain(writes.iter().map(describe))
                    .collect::<Vec<_>>()
                    .join("\n  "),
            );
            Ok(())
        }
        Maintenance::Ledger { database, action } => {
            let ledger = session.ledger(database.as_deref())?;
            events.progress(match action {
                LedgerAction::Export { file } => {
                    format!("exported {} answers", ledger.export(&file).await?)
                }
                LedgerAction::Import { file } => {
                    let (read, taken) = ledger.import(&file).await?;
                    format!(
                        "imported {taken} answers; {} were there already",
                        read - taken
                    )
                }
                LedgerAction::Prune {
                    batch: Some(id), ..
                } => ledger
                    .forget_batch(&id)
                    .await
                    .map(|()| format!("gave up batch {id}"))?,
                LedgerAction::Prune {
                    older_than,
                    model,
                    batch: None,
                } => {
                    format!(
                        "pruned {} answers",
                        ledger.prune(older_than, model.as_deref()).await?
                    )
                }
            });
            Ok(())
        }
    }
}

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

fn table(runs: &[PastRun]) -> Result<RecordBatch> {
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
