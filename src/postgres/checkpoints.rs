//! Checkpoints kept beside their target, in the same transaction as its rows.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use tokio_postgres::types::Type;

use super::connect::{Connection, Database, Parameters};
use super::transaction::{PostgresRun, Transaction, Undoable};
use crate::checkpoint::{CheckpointStore, Claim, Loaded, Version};
use crate::sql::TableName;
use crate::sql::quote::literal;
use crate::{Error, Fault, Result};

/// The checkpoints of one table, as one run sees and changes them. They are rows of
/// `pramen.checkpoints`.
#[derive(Debug)]
pub(crate) struct TableCheckpoints {
    pub(crate) run: Arc<PostgresRun>,
    pub(crate) database: Arc<Database>,
    pub(crate) table: TableName,
}

/// Records units as loaded. One that is there already is taken over only if it has changed, and
/// from a run in `$7`. A run that meets another's uncommitted row waits here to learn that run's
/// fate.
const CLAIM: &str = "
INSERT INTO pramen.checkpoints AS old (target, checkpoint, run_id, unit, size, tag)
SELECT $1::regclass, $2, $3::uuid, * FROM unnest($4, $5, $6)
ON CONFLICT (target, checkpoint, unit) DO UPDATE \
    SET size = excluded.size, tag = excluded.tag, run_id = excluded.run_id, loaded_at = now()
WHERE (old.size, old.tag) <> (excluded.size, excluded.tag) AND old.run_id = ANY ($7::uuid[])";

/// Deletes the records of dropped tables, if the table `$1` has none yet. After a restore, a
/// dropped table's OID could be another table's.
const PRUNE: &str = "
DELETE FROM pramen.checkpoints WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM pramen.checkpoints
    WHERE NOT EXISTS (SELECT FROM pramen.checkpoints WHERE target = $1::regclass) AND NOT EXISTS \
        (SELECT FROM pg_catalog.pg_class WHERE oid = target)
    FOR UPDATE SKIP LOCKED))";

/// How long the record of a spool's batch guards against a spool that is restored from a backup.
const DELIVERY_RETENTION: chrono::Days = chrono::Days::new(30);

impl TableCheckpoints {
    /// The keys of those of `units` that are recorded.
    pub(crate) async fn recorded(&self, units: &Claim) -> Result<Vec<String>> {
        let run = &self.run;
        if !run.has_store(&self.database).await? {
            return Ok(Vec::new());
        }
        let read = |connection: Arc<Connection>| async move {
            let keys: Vec<&str> = units.units.iter().map(|unit| unit.key.as_str()).collect();
            let query = "SELECT array_agg(unit) FROM pramen.checkpoints \
                WHERE target = $1::regclass AND checkpoint = $2 AND unit = ANY ($3)";
            let table = self.table.to_string();
            connection
                .value(
                    query,
                    &[
                        (&table, Type::TEXT),
                        (&units.name, Type::TEXT),
                        (&keys, Type::TEXT_ARRAY),
                    ],
                )
                .await
        };
        Ok(run
            .with_connection(&self.database, read)
            .await?
            .unwrap_or_default())
    }

    /// Deletes the records of the spool's checkpoint `name` that are older than
    /// [`DELIVERY_RETENTION`]. Its keys are UUIDs that start with their time, so the index finds
    /// them.
    pub(crate) async fn forget_old_deliveries(&self, name: &str) -> Result<()> {
        let run = &self.run;
        let oldest = chrono::Utc::now() - DELIVERY_RETENTION;
        let key = uuid::Builder::from_unix_timestamp_millis(
            oldest.timestamp_millis().max(0) as u64,
            &[0; 10],
        )
        .into_uuid();
        let statement = format!(
            "DELETE FROM pramen.checkpoints \
             WHERE target = {}::regclass AND checkpoint = {} AND unit < '{key}' AND loaded_at < {}",
            literal(&self.table),
            literal(name),
            literal(oldest.to_rfc3339())
        );
        Transaction::of(run, &self.database)
            .await?
            .execute(&statement)
            .await
            .map(drop)
    }

    /// Keeps, for a rollback, the records that the run is about to replace or forget.
    async fn keep_priors(&self, transaction: &Transaction, units: Option<&Claim>) -> Result<()> {
        let run = &self.run;
        if Undoable::is_on(run) {
            let run_id = literal(run.id);
            let keep = format!(
                "INSERT INTO pramen.run_checkpoints SELECT {run_id}, c FROM pramen.checkpoints c \
                 WHERE run_id <> {run_id} AND"
            );
            self.on_units(transaction, &keep, units).await?;
        }
        Ok(())
    }

    /// Runs `statement`, which lacks its last condition, on the records of some units or of all.
    async fn on_units(
        &self,
        transaction: &Transaction,
        statement: &str,
        units: Option<&Claim>,
    ) -> Result<()> {
        let keys: Option<Vec<&str>> =
            units.map(|claim| claim.units.iter().map(|unit| unit.key.as_str()).collect());
        let statement = format!(
            "{statement} target = $1::regclass \
             AND ($2 IS NULL OR checkpoint = $2 AND unit = ANY ($3))"
        );
        let table = self.table.to_string();
        let name = units.map(|claim| &claim.name);
        transaction
            .connection
            .rows(
                &statement,
                &[
                    (&table, Type::TEXT),
                    (&name, Type::TEXT),
                    (&keys, Type::TEXT_ARRAY),
                ],
            )
            .await
            .map(drop)
    }
}

#[async_trait]
impl CheckpointStore for TableCheckpoints {
    fn is_transactional(&self) -> bool {
        true
    }

    async fn loaded(&self, name: &str) -> Result<Loaded> {
        let run = &self.run;
        if !run.has_store(&self.database).await? {
            return Ok(Loaded::new());
        }
        let read = |connection: Arc<Connection>| async move {
            let mut loaded = Loaded::new();
            let query = "SELECT unit, size, tag, run_id::text FROM pramen.checkpoints \
                WHERE target = to_regclass($1) AND checkpoint = $2";
            let parameters = [
                (self.table.to_string(), Type::TEXT),
                (name.to_owned(), Type::TEXT),
            ];
            let rows = connection
                .request(connection.client.query_typed_raw(query, parameters))
                .await;
            let mut rows = std::pin::pin!(connection.check(rows)?);
            while let Some(row) = connection.check(connection.watched(rows.try_next()).await)? {
                let version = Version {
                    size: connection.check(row.try_get::<_, i64>(1))? as u64,
                    tag: connection.check(row.try_get(2))?,
                };
                loaded.insert(connection.check(row.try_get(0))?, version);
                let run_id: &str = connection.check(row.try_get(3))?;
                let mut seen = run.seen_runs.lock();
                if !seen.contains(run_id) {
                    seen.insert(run_id.to_owned());
                }
            }
            Ok(loaded)
        };
        run.with_connection(&self.database, read).await
    }

    async fn claim(&self, claim: &Claim) -> Result<()> {
        let run = &self.run;
        let transaction = Transaction::with_store(run, &self.database).await?;
        let connection = &transaction.connection;
        let table = self.table.to_string();
        self.keep_priors(&transaction, Some(claim)).await?;
        connection.send(PRUNE.replace("$1", &literal(&table)));
        let (keys, tags): (Vec<&str>, Vec<&str>) = claim
            .units
            .iter()
            .map(|unit| (unit.key.as_str(), unit.version.tag.as_str()))
            .unzip();
        let sizes: Vec<i64> = claim
            .units
            .iter()
            .map(|unit| unit.version.size as i64)
            .collect();
        let seen: Vec<String> = run.seen_runs.lock().iter().cloned().collect();
        let parameters: Parameters = &[
            (&table, Type::TEXT),
            (&claim.name, Type::TEXT),
            (&run.id.to_string(), Type::TEXT),
            (&keys, Type::TEXT_ARRAY),
            (&sizes, Type::INT8_ARRAY),
            (&tags, Type::TEXT_ARRAY),
            (&seen, Type::TEXT_ARRAY),
        ];
        let insert = connection.client.execute_typed(CLAIM, parameters);
        let claimed = connection.check(connection.request(insert).await)?;
        if claimed < keys.len() as u64 {
            return Err(Error::external(
                Fault::Contention,
                "another run has loaded some of these files meanwhile",
            ));
        }
        Ok(())
    }

    async fn forget(&self, units: Option<&Claim>) -> Result<()> {
        let run = &self.run;
        if !run.has_store(&self.database).await? {
            return Ok(());
        }
        let transaction = Transaction::of(run, &self.database).await?;
        self.keep_priors(&transaction, units).await?;
        self.on_units(&transaction, "DELETE FROM pramen.checkpoints WHERE", units)
            .await
    }
}
