//! Sealing a run's undo records, as its last step before it commits.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use tokio_postgres::types::Type;
use uuid::Uuid;

use super::fingerprint::table_fingerprint;
use super::history::{Summary, discard};
use super::record::record_irreversible;
use super::rows::with_fixed_settings;
use crate::postgres::catalog::Table;
use crate::postgres::connect::Connection;
use crate::postgres::store::{Record, State, Step};
use crate::postgres::transaction::{PostgresRun, Transaction};
use crate::sql::quote::{list, literal};
use crate::{Error, Result};

/// Stores the run's steps in the history of each of its databases, and discards the undo records of
/// all but the newest `keep_runs` runs. A run that never had `pramen.rollback` on leaves only
/// a summary.
pub(crate) async fn seal(run: &PostgresRun, job: Option<&str>, keep_runs: u32) -> Result<()> {
    let transactions = Transaction::all(run);
    if !run.undo.was_on.load(Ordering::Relaxed) {
        return summarize(&transactions, job);
    }
    if let Some(first) = transactions.first() {
        let exports = run.undo.exports.lock().clone();
        for location in exports {
            record_irreversible(run, first, &format!("it wrote files to {location}"));
        }
    }
    for transaction in &transactions {
        transaction.ensure_store().await?;
        let connection = &transaction.connection;
        let mut steps = transaction.steps.lock().clone();
        fingerprint_replaced_tables(connection, &mut steps).await?;
        let insert = format!(
            "INSERT INTO pramen.history (run_id, job, databases, steps, targets) \
             VALUES ({}, $1, {}, $2::json, '{{{}}}')",
            literal(run.id),
            transactions.len(),
            list(steps.iter().map(|step| step.oid)),
        );
        let steps = serde_json::to_string(&steps).map_err(Error::internal)?;
        connection
            .rows(&insert, &[(&job, Type::TEXT), (&steps, Type::TEXT)])
            .await?;
        discard_expired(connection, keep_runs).await?;
    }
    Ok(())
}

/// Has the first of a run's `transactions`, which is the lead, commit what they all have written.
fn summarize(transactions: &[Arc<Transaction>], job: Option<&str>) -> Result<()> {
    let mut summary = Summary {
        job: job.map(str::to_owned),
        writes: Vec::new(),
    };
    for transaction in transactions {
        let steps = transaction.steps.lock();
        summary.writes.extend(steps.iter().filter_map(Step::past));
    }
    if let Some(lead) = transactions.first() {
        *lead.summary.lock() = Some(serde_json::to_string(&summary).map_err(Error::internal)?);
    }
    Ok(())
}

/// Fills in the state of each table that the run replaced or created. That must wait until the end,
/// as later writes of the run may change the table again.
async fn fingerprint_replaced_tables(connection: &Connection, steps: &mut [Step]) -> Result<()> {
    for Step { oid, record, .. } in steps {
        if let Record::Saved { state } | Record::Created { state } = record
            && let Some(table) = Table::with_oid(connection, *oid).await?
        {
            let columns = table.stored_columns();
            let measure = table_fingerprint(connection, &table, &columns);
            let fingerprint = with_fixed_settings(connection, measure).await?;
            *state = State {
                columns,
                fingerprint,
            };
        }
    }
    Ok(())
}

/// Discards the undo records of all but the newest `keep_runs` runs. Each role lets go of its own
/// records only, and never waits for a run that is doing the same.
async fn discard_expired(connection: &Connection, keep_runs: u32) -> Result<()> {
    let query = format!(
        "SELECT json_agg(run_id)::text \
             FROM (SELECT run_id FROM pramen.history WHERE is_kept AND run_id IN (
                SELECT run_id FROM pramen.history WHERE is_kept AND author = current_user \
                    ORDER BY committed_at DESC OFFSET {keep_runs}
            ) FOR UPDATE SKIP LOCKED) old"
    );
    let expired: Vec<Uuid> = connection.json(&query, &[]).await?.unwrap_or_default();
    for run_id in expired {
        discard(connection, run_id).await?;
    }
    Ok(())
}
