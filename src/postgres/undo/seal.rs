//! Sealing a run's undo records, as its last step before it commits.

use std::sync::atomic::Ordering;

use tokio_postgres::types::Type;
use uuid::Uuid;

use super::fingerprint::table_fingerprint;
use super::history::discard;
use super::record::record_irreversible;
use super::rows::with_fixed_settings;
use crate::postgres::catalog::Table;
use crate::postgres::store::{Record, State, Step};
use crate::postgres::transaction::{PostgresRun, Transaction};
use crate::sql::quote::{list, literal};
use crate::{Error, Result};

/// The last thing before a run commits: its steps are written down, and the oldest runs' records
/// go.
pub(crate) async fn seal(run: &PostgresRun, job: Option<&str>, keep_runs: u32) -> Result<()> {
    let (undoable, transactions) = (&run.undo, Transaction::all(run));
    if !undoable.was_on.load(Ordering::Relaxed) {
        return Ok(());
    }
    if let Some(first) = transactions.first() {
        let exports = undoable.exports.lock().clone();
        exports.iter().for_each(|place| {
            record_irreversible(run, first, &format!("it wrote files to {place}"))
        });
    }
    for transaction in &transactions {
        transaction.ensure_store().await?;
        let (connection, mut steps) = (&transaction.connection, transaction.steps.lock().clone());
        for Step { oid, record, .. } in &mut steps {
            if let Record::Saved { state } | Record::Created { state } = record
                && let Some(table) = Table::with_oid(connection, *oid).await?
            {
                let columns = table.stored_columns();
                let fingerprint = with_fixed_settings(
                    connection,
                    table_fingerprint(connection, &table, &columns),
                )
                .await?;
                *state = State {
                    columns,
                    fingerprint,
                };
            }
        }
        let insert = format!(
            "INSERT INTO pramen.history (run_id, job, databases, steps, targets) VALUES ({}, $1, \
             {}, $2::json, '{{{}}}')",
            literal(run.id),
            transactions.len(),
            list(steps.iter().map(|step| step.oid)),
        );
        let steps = serde_json::to_string(&steps).map_err(Error::invalid)?;
        connection
            .rows(&insert, &[(&job, Type::TEXT), (&steps, Type::TEXT)])
            .await?;
        // Each role lets go of its own records only, and never waits for a run that is doing the
        // same.
        let expired = format!(
            "SELECT json_agg(run_id)::text FROM (SELECT run_id FROM pramen.history WHERE is_kept \
             AND run_id IN (
                SELECT run_id FROM pramen.history WHERE is_kept AND author = current_user ORDER BY \
             committed_at DESC OFFSET {keep_runs}
            ) FOR UPDATE SKIP LOCKED) old"
        );
        for run_id in connection
            .json::<Vec<Uuid>>(&expired, &[])
            .await?
            .unwrap_or_default()
        {
            discard(connection, run_id).await?;
        }
    }
    Ok(())
}
