//! Checkpoints kept beside their target, in the same transaction as its rows.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::connect::{Connection, Database, Parameters};
use super::transaction::{PostgresRun, Transaction, Undoable};
use crate::checkpoint::{Amendment, CheckpointStore, Claim, Content, Search, Unit, Version};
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
/// from a run in `$10`. A run that meets another's uncommitted row waits here to learn that run's
/// fate.
const CLAIM: &str = "
INSERT INTO pramen.checkpoints AS old \
    (target, checkpoint, run_id, unit, size, tag, name_hash, time_hash, digest)
SELECT $1::regclass, $2, $9::uuid, * FROM unnest($3, $4, $5, $6, $7, $8)
ON CONFLICT (target, checkpoint, unit) DO UPDATE \
    SET size = excluded.size, tag = excluded.tag, run_id = excluded.run_id, loaded_at = now(), \
    name_hash = excluded.name_hash, time_hash = excluded.time_hash, digest = excluded.digest
WHERE (old.size, old.tag) <> (excluded.size, excluded.tag) AND old.run_id = ANY ($10::uuid[])";

/// Corrects the records that have the keys `$9`, the sizes `$10` and the tags `$11`. Each is found
/// through the index, whatever the table's statistics say.
const AMEND: &str = "
UPDATE pramen.checkpoints old SET unit = a.unit, size = a.size, tag = a.tag, \
    name_hash = a.name_hash, time_hash = a.time_hash, digest = a.digest
FROM (SELECT a.*, (SELECT ctid FROM pramen.checkpoints c WHERE target = $1::regclass \
        AND checkpoint = $2 AND c.unit = old_unit AND (c.size, c.tag) = (old_size, old_tag)) AS id
    FROM unnest($3, $4, $5, $6, $7, $8, $9, $10, $11) \
        a (unit, size, tag, name_hash, time_hash, digest, old_unit, old_size, old_tag)
    WHERE unit = old_unit OR (SELECT true FROM pramen.checkpoints c \
        WHERE target = $1::regclass AND checkpoint = $2 AND c.unit = a.unit) IS NULL OFFSET 0) a
WHERE old.ctid = a.id";

/// Moves the undo records of the units `$4` to the keys `$3`, so that a rollback restores a file's
/// earlier record where the file is now.
const MOVE_PRIORS: &str = "
UPDATE pramen.run_checkpoints SET prior.unit = moved.unit FROM unnest($3, $4) moved (unit, old_unit)
WHERE (prior).target = $1::regclass AND (prior).checkpoint = $2 AND (prior).unit = old_unit";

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

/// Units as an array for each column.
#[derive(Default)]
struct UnitColumns<'a> {
    keys: Vec<&'a str>,
    sizes: Vec<i64>,
    tags: Vec<&'a str>,
    name_hashes: Vec<Option<i64>>,
    time_hashes: Vec<Option<i64>>,
    digests: Vec<Option<String>>,
}

impl<'a> UnitColumns<'a> {
    fn of(units: impl IntoIterator<Item = &'a Unit>) -> Self {
        let mut columns = Self::default();
        for unit in units {
            columns.keys.push(&unit.key);
            columns.sizes.push(unit.version.size as i64);
            columns.tags.push(&unit.version.tag);
            columns.name_hashes.push(unit.name_hash());
            columns.time_hashes.push(unit.time_hash());
            columns.digests.push(unit.digest_text());
        }
        columns
    }

    /// Executes `statement`, and returns its count of rows. Its parameters are the `table`, the
    /// checkpoint's `name`, the six arrays, and then `others`.
    async fn execute(
        &self,
        connection: &Connection,
        statement: &str,
        table: &TableName,
        name: &str,
        others: Parameters<'_>,
    ) -> Result<u64> {
        let table = table.to_string();
        let own: Parameters = &[
            (&table, Type::TEXT),
            (&name, Type::TEXT),
            (&self.keys, Type::TEXT_ARRAY),
            (&self.sizes, Type::INT8_ARRAY),
            (&self.tags, Type::TEXT_ARRAY),
            (&self.name_hashes, Type::INT8_ARRAY),
            (&self.time_hashes, Type::INT8_ARRAY),
            (&self.digests, Type::TEXT_ARRAY),
        ];
        let parameters = [own, others].concat();
        let request = connection.client.execute_typed(statement, &parameters);
        connection.check(connection.request(request).await)
    }
}

/// Reads a row of `run_id`, `unit`, `size` and `tag`, and then of the content if it has that.
fn read_unit(row: &Row) -> Result<Unit, tokio_postgres::Error> {
    let version = Version {
        size: row.try_get::<_, i64>(2)? as u64,
        tag: row.try_get(3)?,
    };
    let content = || {
        Some(Content {
            name_hash: row.try_get(4).ok()?,
            time_hash: row.try_get(5).ok()?,
            digest: row.try_get::<_, &str>(6).ok()?.parse().ok()?,
        })
    };
    Ok(Unit {
        key: row.try_get(1)?,
        version,
        content: content(),
    })
}

impl TableCheckpoints {
    /// The keys of those of `units` that are recorded.
    pub(crate) async fn recorded(&self, units: &Claim) -> Result<Vec<String>> {
        let run = &self.run;
        if run.migrated_store(&self.database).await?.is_none() {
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

    async fn find(&self, name: &str, search: Search) -> Result<Vec<Unit>> {
        let run = &self.run;
        // Only a dry run meets version 1, which has no contents.
        let contents = match (run.migrated_store(&self.database).await?, &search) {
            (None, _) | (Some(1), Search::Similar(_)) => return Ok(Vec::new()),
            (Some(1), _) => "",
            (Some(_), _) => ", name_hash, time_hash, digest",
        };
        let table = self.table.to_string();
        let mut parameters: Vec<(&(dyn ToSql + Sync), Type)> =
            vec![(&table, Type::TEXT), (&name, Type::TEXT)];
        let condition = match &search {
            Search::All => "",
            Search::Keys(keys) => {
                parameters.push((keys, Type::TEXT_ARRAY));
                "AND unit = ANY ($3)"
            }
            Search::Similar(hashes) => {
                parameters.push((hashes, Type::INT8_ARRAY));
                "AND (name_hash = ANY ($3) OR time_hash = ANY ($3))"
            }
        };
        let query = format!(
            "SELECT run_id::text, unit, size, tag{contents} FROM pramen.checkpoints \
             WHERE target = to_regclass($1) AND checkpoint = $2 {condition}"
        );
        let read = |connection: Arc<Connection>| async move {
            let mut units = Vec::new();
            let rows = connection
                .request(connection.client.query_typed_raw(&query, parameters))
                .await;
            let mut rows = std::pin::pin!(connection.check(rows)?);
            while let Some(row) = connection.check(connection.watched(rows.try_next()).await)? {
                units.push(connection.check(read_unit(&row))?);
                let run_id: &str = connection.check(row.try_get(0))?;
                let mut seen = run.seen_runs.lock();
                if !seen.contains(run_id) {
                    seen.insert(run_id.to_owned());
                }
            }
            Ok(units)
        };
        run.with_connection(&self.database, read).await
    }

    async fn claim(&self, claim: &Claim) -> Result<()> {
        let run = &self.run;
        let transaction = Transaction::with_store(run, &self.database).await?;
        run.migrated_store(&self.database).await?;
        let connection = &transaction.connection;
        self.keep_priors(&transaction, Some(claim)).await?;
        connection.send(PRUNE.replace("$1", &literal(&self.table)));
        let seen: Vec<String> = run.seen_runs.lock().iter().cloned().collect();
        let runs: Parameters = &[(&run.id.to_string(), Type::TEXT), (&seen, Type::TEXT_ARRAY)];
        let claimed = UnitColumns::of(&claim.units)
            .execute(connection, CLAIM, &self.table, &claim.name, runs)
            .await?;
        if claimed < claim.units.len() as u64 {
            return Err(Error::external(
                Fault::Contention,
                "another run has loaded some of these files meanwhile",
            ));
        }
        Ok(())
    }

    /// A run that has not written to the database opens no transaction for this, and so leaves no
    /// trace in the history.
    async fn amend(&self, name: &str, amendments: Vec<Amendment>) -> Result<()> {
        let amend = |connection: Arc<Connection>| async move {
            let units = UnitColumns::of(amendments.iter().map(|amendment| &amendment.unit));
            let mut old = UnitColumns::default();
            for Amendment { key, version, .. } in &amendments {
                old.keys.push(key);
                old.sizes.push(version.size as i64);
                old.tags.push(&version.tag);
            }
            if amendments.iter().any(Amendment::is_move) {
                let parameters: Parameters = &[
                    (&self.table.to_string(), Type::TEXT),
                    (&name, Type::TEXT),
                    (&units.keys, Type::TEXT_ARRAY),
                    (&old.keys, Type::TEXT_ARRAY),
                ];
                connection.rows(MOVE_PRIORS, parameters).await?;
            }
            let recorded: Parameters = &[
                (&old.keys, Type::TEXT_ARRAY),
                (&old.sizes, Type::INT8_ARRAY),
                (&old.tags, Type::TEXT_ARRAY),
            ];
            units
                .execute(&connection, AMEND, &self.table, name, recorded)
                .await
                .map(drop)
        };
        self.run.with_connection(&self.database, amend).await
    }

    async fn forget(&self, units: Option<&Claim>) -> Result<()> {
        let run = &self.run;
        if run.migrated_store(&self.database).await?.is_none() {
            return Ok(());
        }
        let transaction = Transaction::of(run, &self.database).await?;
        self.keep_priors(&transaction, units).await?;
        self.on_units(&transaction, "DELETE FROM pramen.checkpoints WHERE", units)
            .await
    }
}
