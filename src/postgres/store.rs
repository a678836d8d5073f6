//! The schema `pramen`, in which a database keeps its checkpoints, rejects, ledger, undo records
//! and runs. It is made when it is first needed: a plain insert does without it.

use std::sync::Arc;

use pramen_core::Reject;
use tokio_postgres::types::Type;
use uuid::Uuid;

use super::connection::{Connection, READ_COMMITTED};
use super::database::Database;
use crate::postgres::transaction::PostgresRun;
use crate::sql::quote::literal;
use crate::{Error, Result};

const FORMAT_VERSION: i64 = 1;

/// `regclass` follows a table through a rename, and through a dump and restore.
const DEFINITION: &str = "CREATE TABLE pramen.format (version integer PRIMARY KEY);
CREATE TABLE pramen.runs (run_id uuid PRIMARY KEY, status text NOT NULL, decided_at timestamptz \
     NOT NULL DEFAULT clock_timestamp());
CREATE TABLE pramen.checkpoints (target regclass, checkpoint text COLLATE \"C\", unit text COLLATE \
     \"C\", size bigint NOT NULL, tag text NOT NULL, run_id uuid NOT NULL, loaded_at timestamptz \
     NOT NULL DEFAULT now(), PRIMARY KEY (target, checkpoint, unit));
CREATE TABLE pramen.rejects (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, run_id uuid NOT \
     NULL, target text NOT NULL, reason text NOT NULL, location text, record text NOT NULL, \
     rejected_at timestamptz NOT NULL DEFAULT now());
CREATE TABLE pramen.answers (key bytea PRIMARY KEY CHECK (length(key) = 32), value bytea, error \
     text, input_tokens bigint NOT NULL, output_tokens bigint NOT NULL, cost_usd float8 NOT NULL, \
     function text NOT NULL, model text NOT NULL, recorded_at timestamptz NOT NULL);
CREATE TABLE pramen.batches (id text PRIMARY KEY, record text NOT NULL);
CREATE TABLE pramen.batch_keys (key bytea PRIMARY KEY, batch text NOT NULL REFERENCES \
     pramen.batches ON DELETE CASCADE);
CREATE TABLE pramen.history (run_id uuid PRIMARY KEY, committed_at timestamptz NOT NULL DEFAULT \
     clock_timestamp(), job text, author name NOT NULL DEFAULT current_user, databases integer \
     NOT NULL, steps json NOT NULL, targets regclass[] NOT NULL, is_kept boolean NOT NULL DEFAULT \
     true, undone_at timestamptz);
CREATE INDEX ON pramen.history (committed_at) WHERE is_kept;
CREATE TABLE pramen.run_journal (hash bigint, run_id uuid NOT NULL, step integer NOT NULL, target \
     regclass NOT NULL, key text NOT NULL, prior text);
CREATE INDEX ON pramen.run_journal (run_id);
CREATE TABLE pramen.run_checkpoints (run_id uuid NOT NULL, prior pramen.checkpoints NOT NULL);
ALTER TABLE pramen.run_journal REPLICA IDENTITY FULL;
ALTER TABLE pramen.run_checkpoints REPLICA IDENTITY FULL;";

/// Whether the schema is there, in a format that we know.
pub(super) async fn exists(connection: &Connection) -> Result<bool> {
    // A plain query sees a schema that was committed a moment ago, which the server's caches may
    // not.
    let query = "SELECT true FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = \
                 relnamespace WHERE nspname = 'pramen' AND relname = 'format'";
    if connection.value::<bool>(query, &[]).await?.is_none() {
        return Ok(false);
    }
    match connection
        .value::<i64>("SELECT max(version)::int8 FROM pramen.format", &[])
        .await?
    {
        Some(version) if version > FORMAT_VERSION => Err(pramen_core::newer_format(
            "the schema `pramen`",
            version,
            FORMAT_VERSION,
        )),
        _ => Ok(true),
    }
}

impl Database {
    /// Whether the schema is there for `run`. Once it is, the run does not ask again.
    pub(super) async fn has_store(&self, run: &PostgresRun) -> Result<bool> {
        let is_known = run.stores_found.lock().contains(&self.name);
        let is_there = is_known
            || self
                .within(run, |connection| async move { exists(&connection).await })
                .await?;
        run.stores_found
            .lock()
            .extend(is_there.then(|| Arc::clone(&self.name)));
        Ok(is_there)
    }
}

/// Makes the schema if it is missing. `connection` must be in a transaction.
pub(super) async fn ensure(connection: &Connection) -> Result<()> {
    if exists(connection).await? {
        return Ok(());
    }
    // `IF NOT EXISTS` alone lets two first runs collide.
    connection
        .run("SELECT pg_advisory_xact_lock(hashtextextended('pramen schema', 0))")
        .await?;
    if exists(connection).await? {
        return Ok(());
    }
    let definition = format!("{DEFINITION}\nINSERT INTO pramen.format VALUES ({FORMAT_VERSION});");
    let by_hand = format!("CREATE SCHEMA pramen;\n{definition}");
    if connection
        .value(
            "SELECT true FROM pg_catalog.pg_publication WHERE puballtables LIMIT 1",
            &[],
        )
        .await?
        .unwrap_or(false)
    {
        let error = Error::invalid(
            "the schema `pramen` is needed, but a publication FOR ALL TABLES would send its \
             tables to subscribers that lack them, and stop them",
        );
        return Err(error.with_help(format!(
            "run this on each subscriber (without the INSERT), then here, then refresh the \
             subscriptions:\n{by_hand}"
        )));
    }
    let has_schema = connection
        .value(
            "SELECT true FROM pg_catalog.pg_namespace WHERE nspname = 'pramen'",
            &[],
        )
        .await?
        .unwrap_or(false);
    let made = connection
        .run(if has_schema { &definition } else { &by_hand })
        .await;
    made.map(drop).map_err(|error| {
        error.with_help(
            "pramen keeps its records in a schema of its own; an administrator can make it with \
             CREATE SCHEMA pramen AUTHORIZATION this_role",
        )
    })
}

/// Makes the schema in a transaction of its own, so that nobody has to wait for a run's end to see
/// it.
pub(super) async fn ensure_committed(connection: &Connection) -> Result<()> {
    if !exists(connection).await? {
        connection.begin(READ_COMMITTED, "SET LOCAL lock_timeout = '10s'");
        ensure(connection).await?;
        connection.run(super::transaction::COMMIT).await?;
    }
    Ok(())
}

/// The statement by which a run decides for itself. It fails if recovery has decided first.
pub(super) fn record_commit(run_id: Uuid) -> String {
    format!(
        "INSERT INTO pramen.runs (run_id, status) VALUES ({}, 'committed')",
        literal(run_id)
    )
}

/// Whether the run committed. If it has not yet, it never will: whichever row gets in first stands.
pub(super) async fn fence(connection: &Connection, run_id: Uuid) -> Result<bool> {
    connection.begin(READ_COMMITTED, "SET LOCAL lock_timeout = '30s'");
    ensure(connection).await?;
    connection
        .run(&format!(
            "INSERT INTO pramen.runs (run_id, status) VALUES ({}, 'aborted') ON CONFLICT DO \
             NOTHING",
            literal(run_id)
        ))
        .await?;
    let committed = connection
        .value(
            &format!(
                "SELECT status <> 'aborted' FROM pramen.runs WHERE run_id = {}",
                literal(run_id)
            ),
            &[],
        )
        .await?;
    connection.run(super::transaction::COMMIT).await?;
    Ok(committed.unwrap_or(false))
}

pub(super) async fn add_rejects(
    connection: &Connection,
    run_id: Uuid,
    target: &str,
    rejects: &[Reject],
) -> Result<()> {
    let statement = "INSERT INTO pramen.rejects (run_id, target, reason, location, record) SELECT \
                     $1::uuid, $2, * FROM unnest($3, $4, $5)";
    for some in rejects.chunks(1000) {
        let texts = |read: fn(&Reject) -> Option<&str>| {
            some.iter()
                .map(|reject| read(reject).map(|text| text.replace('\0', "\\u0000")))
                .collect::<Vec<_>>()
        };
        let [reasons, locations, records] = [
            texts(|reject| Some(reject.reason.message())),
            texts(|reject| reject.reason.location()),
            texts(|reject| Some(&reject.row)),
        ];
        connection
            .rows(
                statement,
                &[
                    (&run_id.to_string(), Type::TEXT),
                    (&target, Type::TEXT),
                    (&reasons, Type::TEXT_ARRAY),
                    (&locations, Type::TEXT_ARRAY),
                    (&records, Type::TEXT_ARRAY),
                ],
            )
            .await?;
    }
    Ok(())
}
