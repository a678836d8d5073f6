//! `pramen.history`: a row for each run that kept undo records, in each database that it wrote.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Result;
use crate::postgres::connect::{Connection, Database};
use crate::postgres::store;
use crate::postgres::store::{Act, Record, Step, saved_table};
use crate::postgres::transaction::PostgresRun;
use crate::sql::quote::literal;

/// How many of the newest runs are listed, besides all those that can be undone.
const MAX_LISTED: usize = 100;

/// A run that has committed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PastRun {
    /// Its id, as in its report.
    pub run_id: Uuid,
    /// When it committed, by the server's clock.
    pub committed_at: DateTime<Utc>,
    /// The name of its job.
    pub job: Option<String>,
    /// What it wrote, in order.
    pub writes: Vec<PastWrite>,
    /// It has been undone.
    pub is_undone: bool,
    /// Why it cannot be undone. Conflicts are found only by trying.
    pub obstacles: Vec<String>,
}

/// One write of a [`PastRun`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PastWrite {
    /// As the run named it.
    pub table: String,
    /// `append`, `upsert`, `update`, `delete`, `merge`, `overwrite`, `create` or `alter`.
    pub verb: String,
    /// The rows that it inserted, updated or deleted.
    pub rows: u64,
}

/// What `pramen.runs` says of a run that has no row in the history. It is a stored format.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Summary {
    pub(super) job: Option<String>,
    pub(super) writes: Vec<PastWrite>,
}

/// What one database knows of a run.
#[derive(Debug, Deserialize)]
pub(super) struct Entry {
    run_id: Uuid,
    committed_at: DateTime<Utc>,
    job: Option<String>,
    /// How many databases the run wrote to.
    pub(super) databases: usize,
    /// `None` if it kept no undo records.
    steps: Option<Vec<Step>>,
    /// The present OID of each step's table.
    targets: Vec<u32>,
    pub(super) is_undone: bool,
    /// Its undo records have been neither used nor discarded.
    is_kept: bool,
    summary: Option<Summary>,
}

impl Entry {
    /// The entry of the run `only`, or else those of all the runs that are listed.
    pub(super) async fn read(connection: &Connection, only: Option<Uuid>) -> Result<Vec<Self>> {
        if !store::exists(connection).await? {
            return Ok(Vec::new());
        }
        let condition = only.map_or("true".to_owned(), |run_id| {
            format!("run_id = {}", literal(run_id))
        });
        let query = format!(
            "SELECT json_agg(e)::text FROM (
                SELECT run_id, coalesce(committed_at, decided_at) AS committed_at, job, \
                    coalesce(databases, 1) AS databases, steps, to_json(r) -> 'summary' AS summary,
                    coalesce(targets::oid[]::int8[], '{{}}') AS targets, \
                        undone_at IS NOT NULL AS is_undone, is_kept IS TRUE AS is_kept,
                    row_number() OVER (ORDER BY coalesce(committed_at, decided_at) DESC) AS age
                FROM pramen.history FULL JOIN (SELECT * FROM pramen.runs \
                    WHERE status = 'committed') r USING (run_id) WHERE {condition}
            ) e WHERE is_kept OR age <= {MAX_LISTED}"
        );
        Ok(connection.json(&query, &[]).await?.unwrap_or_default())
    }

    /// Its steps, each with the OID of its table.
    pub(super) fn steps(&self) -> Vec<Step> {
        self.steps
            .iter()
            .flatten()
            .zip(&self.targets)
            .map(|(step, oid)| Step {
                oid: *oid,
                ..step.clone()
            })
            .collect()
    }

    /// Why it has no undo records, if it has none and needs them.
    pub(super) fn missing_records(&self) -> Option<String> {
        match self.steps {
            None => Some("it ran with pramen.rollback off, and kept no undo records".to_owned()),
            Some(_) if self.is_kept || self.is_undone => None,
            Some(_) => Some("its undo records have expired, by rollback.keepRuns".to_owned()),
        }
    }
}

impl Step {
    /// The step as `pramen runs` lists it; `None` if it is not a write to a table.
    pub(super) fn past(&self) -> Option<PastWrite> {
        let verb = match self.act {
            Act::Append => "append",
            Act::Upsert => "upsert",
            Act::Update => "update",
            Act::Delete => "delete",
            Act::Merge => "merge",
            Act::Overwrite => "overwrite",
            Act::Create => "create",
            Act::Alter => "alter",
            Act::Other => return None,
        };
        Some(PastWrite {
            table: self.table.clone(),
            verb: verb.to_owned(),
            rows: self.rows,
        })
    }
}

/// The runs that `databases` know of, newest first.
pub(crate) async fn runs(databases: &[Arc<Database>]) -> Result<Vec<PastRun>> {
    let mut entries = Vec::new();
    for database in databases {
        entries.extend(
            database
                .with_connection(|connection| async move { Entry::read(&connection, None).await })
                .await?,
        );
    }
    entries.sort_by_key(|entry| entry.run_id);
    let mut runs: Vec<PastRun> = entries
        .chunk_by(|one, next| one.run_id == next.run_id)
        .filter_map(past_run)
        .collect();
    runs.sort_by_key(|run| std::cmp::Reverse(run.committed_at));
    Ok(runs)
}

/// One run, from the entries that its databases have for it.
fn past_run(entries: &[Entry]) -> Option<PastRun> {
    let first = entries.first()?;
    let steps: Vec<Step> = entries.iter().flat_map(Entry::steps).collect();
    let missing = entries.iter().find_map(Entry::missing_records);
    let summary = entries.iter().find_map(|entry| entry.summary.as_ref());
    let (job, writes) = match summary {
        Some(summary) => (summary.job.clone(), summary.writes.clone()),
        None => (
            first.job.clone(),
            steps.iter().filter_map(Step::past).collect(),
        ),
    };
    Some(PastRun {
        run_id: first.run_id,
        committed_at: first.committed_at,
        job,
        writes,
        is_undone: entries.iter().all(|entry| entry.is_undone),
        obstacles: missing
            .into_iter()
            .chain(steps.iter().filter_map(Step::obstacle))
            .collect(),
    })
}

/// The runs that were rolled back in `database`. Their records in a checkpoint log no longer count.
pub(crate) async fn undone_runs(run: &PostgresRun, database: &Database) -> Result<HashSet<Uuid>> {
    let read = |connection: Arc<Connection>| async move {
        let query = "SELECT json_agg(run_id)::text FROM pramen.history WHERE undone_at IS NOT NULL";
        Ok(if store::exists(&connection).await? {
            connection.json(query, &[]).await?
        } else {
            None
        })
    };
    Ok(run
        .with_connection(database, read)
        .await?
        .unwrap_or_default())
}

/// Removes a run's undo records. Its row in the history stays.
pub(super) async fn discard(connection: &Connection, run_id: Uuid) -> Result<()> {
    let own = format!("WHERE run_id = {}", literal(run_id));
    let query = format!("UPDATE pramen.history SET is_kept = false {own} RETURNING steps::text");
    let steps: Vec<Step> = connection.json(&query, &[]).await?.unwrap_or_default();
    let saved = steps
        .iter()
        .enumerate()
        .filter(|(_, step)| matches!(step.record, Record::Saved { .. }));
    let drops: String = saved
        .map(|(number, _)| format!("DROP TABLE IF EXISTS {};", saved_table(run_id, number)))
        .collect();
    connection
        .run(&format!(
            "{drops} DELETE FROM pramen.run_journal {own}; DELETE FROM pramen.run_checkpoints {own}"
        ))
        .await
        .map(drop)
}
