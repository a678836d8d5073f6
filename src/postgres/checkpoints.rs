//! Checkpoints kept beside their target, in the same transaction as its rows.

use std::sync::Arc;

use async_trait::async_trait;
use futures::TryStreamExt;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::connect::{Connection, Database, Parameters};
use super::store::sources;
use super::transaction::{PostgresRun, Transaction, Undoable};
use crate::checkpoint::{
    Amendment, CheckpointStore, Claim, Content, Copied, Namesake, Namesakes, Search, SourceNote,
    Unit, Version,
};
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

/// Records units as loaded by the run `$7`. One that is there already is taken over only if its key
/// is in `$8`. A run that meets another's uncommitted row waits here to learn that run's fate.
const CLAIM: &str = "
INSERT INTO pramen.checkpoints AS old (target, checkpoint, run_id, unit, size, tag, content)
SELECT $1::regclass, $2, $7::uuid, * FROM unnest($3, $4, $5, $6)
ON CONFLICT (target, checkpoint, unit) DO UPDATE \
    SET size = excluded.size, tag = excluded.tag, content = excluded.content, \
    run_id = excluded.run_id, loaded_at = now()
WHERE old.unit IN (SELECT unnest($8))";

/// Locks those of the given records that are as they were. Its count of rows says how many are.
const LOCK: &str = "
SELECT FROM pramen.checkpoints JOIN unnest($3, $4, $5, $6) given (unit, size, tag, content) \
    USING (unit, size, tag)
WHERE target = $1::regclass AND checkpoint = $2 ORDER BY unit FOR UPDATE OF checkpoints";

/// Corrects the records that have the keys `$7`, the sizes `$8` and the tags `$9`. Each is found
/// through the index, whatever the table's statistics say.
const AMEND: &str = "
UPDATE pramen.checkpoints old SET unit = a.unit, size = a.size, tag = a.tag, content = a.content
FROM (SELECT a.*, (SELECT ctid FROM pramen.checkpoints c WHERE target = $1::regclass \
        AND checkpoint = $2 AND c.unit = old_unit AND (c.size, c.tag) = (old_size, old_tag)) AS id
    FROM unnest($3, $4, $5, $6, $7, $8, $9) \
        a (unit, size, tag, content, old_unit, old_size, old_tag)
    WHERE unit = old_unit OR (SELECT true FROM pramen.checkpoints c \
        WHERE target = $1::regclass AND checkpoint = $2 AND c.unit = a.unit) IS NULL OFFSET 0) a
WHERE old.ctid = a.id";

/// Moves the undo records of the units `$4` to the keys `$3`, so that a rollback restores a file's
/// earlier record where the file is now.
const MOVE_PRIORS: &str = "
UPDATE pramen.run_checkpoints SET prior.unit = moved.unit FROM unnest($3, $4) moved (unit, old_unit)
WHERE (prior).target = $1::regclass AND (prior).checkpoint = $2 AND (prior).unit = old_unit";

/// Records units under no run, so that no rollback forgets them.
const ADOPT: &str = "
INSERT INTO pramen.checkpoints (target, checkpoint, run_id, loaded_at, unit, size, tag, content)
SELECT $1::regclass, $2, '00000000-0000-0000-0000-000000000000', 'epoch', * \
    FROM unnest($3, $4, $5, $6)
ON CONFLICT DO NOTHING";

/// Copies the units `$4` of the checkpoint `$2` to the keys `$5` of the checkpoint `$3`, with their
/// undo records. A copy belongs to the run that its original belongs to.
const COPY: &str = "
WITH pairs AS (SELECT *, jsonb_build_object('checkpoint', $3, 'unit', new_unit) AS new_key \
    FROM unnest($4, $5) pairs (old_unit, new_unit)),
priors AS (INSERT INTO pramen.run_checkpoints SELECT run_id, jsonb_populate_record(prior, new_key)
    FROM pramen.run_checkpoints JOIN pairs ON (prior).unit = old_unit
    WHERE (prior).target = $1::regclass AND (prior).checkpoint = $2)
INSERT INTO pramen.checkpoints SELECT copy.*
FROM pramen.checkpoints c JOIN pairs ON unit = old_unit, jsonb_populate_record(c, new_key) copy
WHERE c.target = $1::regclass AND c.checkpoint = $2
ON CONFLICT DO NOTHING";

/// Deletes the records of dropped tables that have no notes, if the table `$1` has none yet.
/// After a restore, a dropped table's OID could be another table's.
const PRUNE: &str = "
DELETE FROM pramen.checkpoints WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM pramen.checkpoints
    WHERE NOT EXISTS (SELECT FROM pramen.checkpoints WHERE target = $1::regclass) AND NOT EXISTS \
        (SELECT FROM pg_catalog.pg_class WHERE oid = target)
        AND target NOT IN (SELECT target FROM pramen.sources)
    FOR UPDATE SKIP LOCKED))";

/// How long the record of a spool's batch guards against a spool that is restored from a backup.
const DELIVERY_RETENTION: chrono::Days = chrono::Days::new(30);

/// Units as an array for each column.
#[derive(Default)]
struct UnitColumns<'a> {
    keys: Vec<&'a str>,
    sizes: Vec<i64>,
    tags: Vec<&'a str>,
    contents: Vec<Option<String>>,
}

impl<'a> UnitColumns<'a> {
    fn of(units: impl IntoIterator<Item = &'a Unit>) -> Self {
        let mut columns = Self::default();
        for unit in units {
            columns.keys.push(&unit.key);
            columns.sizes.push(unit.version.size as i64);
            columns.tags.push(&unit.version.tag);
            columns.contents.push(unit.content_text());
        }
        columns
    }

    /// Executes `statement`, and returns its count of rows. Its parameters are the `table`, the
    /// checkpoint's `name`, the four arrays, and then `others`.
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
            (&self.contents, Type::TEXT_ARRAY),
        ];
        let parameters = [own, others].concat();
        let request = connection.client.execute_typed(statement, &parameters);
        connection.check(connection.request(request).await)
    }
}

/// Reads a row of `unit`, `size`, `tag` and `content`.
fn read_unit(row: &Row) -> Result<Unit, tokio_postgres::Error> {
    let version = Version {
        size: row.try_get::<_, i64>(1)? as u64,
        tag: row.try_get(2)?,
    };
    let content: Option<&str> = row.try_get(3)?;
    Ok(Unit {
        key: row.try_get(0)?,
        version,
        content: content.and_then(|text| text.parse().ok()),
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

    /// [`CheckpointStore::find`], for the table with the OID `other` if one is given.
    async fn find_in(&self, other: Option<u32>, name: &str, search: &Search) -> Result<Vec<Unit>> {
        let run = &self.run;
        // Only a dry run meets version 1, which has no contents.
        let content = match (run.migrated_store(&self.database).await?, search) {
            (None, _) | (Some(1), Search::Similar(_)) => return Ok(Vec::new()),
            (Some(1), _) => "NULL",
            (Some(_), _) => "content",
        };
        let table = self.table.to_string();
        let values = search.values();
        let values = values.as_deref();
        let parameters: [(&(dyn ToSql + Sync), Type); 3] = [
            (&table, Type::TEXT),
            (&name, Type::TEXT),
            (&values, Type::TEXT_ARRAY),
        ];
        let condition = match search {
            Search::All => "true".to_owned(),
            Search::Any => "true LIMIT 1".to_owned(),
            Search::Keys(_) => "unit = ANY ($3)".to_owned(),
            Search::Similar(_) => Content::sql_has_trait("SELECT unnest($3)"),
        };
        let target = other.map_or("to_regclass($1)".to_owned(), |oid| format!("{oid}::oid"));
        let query = format!(
            "SELECT unit, size, tag, {content} FROM pramen.checkpoints \
             WHERE target = {target} AND checkpoint = $2 AND {condition}"
        );
        let read = |connection: Arc<Connection>| async move {
            let mut units = Vec::new();
            let rows = connection
                .request(connection.client.query_typed_raw(&query, parameters))
                .await;
            let mut rows = std::pin::pin!(connection.check(rows)?);
            while let Some(row) = connection.check(connection.watched(rows.try_next()).await)? {
                units.push(connection.check(read_unit(&row))?);
            }
            Ok(units)
        };
        run.with_connection(&self.database, read).await
    }

    /// Whether the schema `pramen` is there, in a version that has notes.
    async fn has_notes(&self) -> Result<bool> {
        let version = self.run.migrated_store(&self.database).await?;
        Ok(version.is_some_and(|version| version > 1))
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

    async fn find(&self, name: &str, search: &Search) -> Result<Vec<Unit>> {
        self.find_in(None, name, search).await
    }

    async fn claim(&self, claim: &Claim) -> Result<()> {
        let run = &self.run;
        let transaction = Transaction::with_store(run, &self.database).await?;
        run.migrated_store(&self.database).await?;
        let connection = &transaction.connection;
        self.keep_priors(&transaction, Some(claim)).await?;
        connection.send(PRUNE.replace("$1", &literal(&self.table)));
        transaction.note_routine();
        let mut unchanged = 0;
        if !claim.replaced.is_empty() {
            unchanged = UnitColumns::of(&claim.replaced)
                .execute(connection, LOCK, &self.table, &claim.name, &[])
                .await?;
        }
        let replaced: Vec<&str> = claim.replaced.iter().map(|unit| &*unit.key).collect();
        let others: Parameters = &[
            (&run.id.to_string(), Type::TEXT),
            (&replaced, Type::TEXT_ARRAY),
        ];
        let claimed = UnitColumns::of(&claim.units)
            .execute(connection, CLAIM, &self.table, &claim.name, others)
            .await?;
        if claimed < claim.units.len() as u64 || unchanged < replaced.len() as u64 {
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

    async fn keep_through_overwrite(&self) -> Result<()> {
        if self.run.migrated_store(&self.database).await?.is_none() {
            return Ok(());
        }
        let transaction = Transaction::of(&self.run, &self.database).await?;
        self.keep_priors(&transaction, None).await
    }

    async fn adopt(&self, claim: &Claim) -> Result<()> {
        let transaction = Transaction::with_store(&self.run, &self.database).await?;
        UnitColumns::of(&claim.units)
            .execute(
                &transaction.connection,
                ADOPT,
                &self.table,
                &claim.name,
                &[],
            )
            .await
            .map(drop)
    }

    async fn copy(&self, copied: &Copied) -> Result<()> {
        let transaction = Transaction::with_store(&self.run, &self.database).await?;
        let (old_keys, new_keys): (Vec<String>, Vec<String>) = copied.keys.iter().cloned().unzip();
        let parameters: Parameters = &[
            (&self.table.to_string(), Type::TEXT),
            (&copied.from, Type::TEXT),
            (&copied.to, Type::TEXT),
            (&old_keys, Type::TEXT_ARRAY),
            (&new_keys, Type::TEXT_ARRAY),
        ];
        transaction
            .connection
            .rows(COPY, parameters)
            .await
            .map(drop)
    }

    async fn notes(&self, names: Vec<String>) -> Result<Vec<SourceNote>> {
        if !self.has_notes().await? {
            return Ok(Vec::new());
        }
        let read = |connection: Arc<Connection>| async move {
            sources::notes(&connection, &self.table, &names).await
        };
        self.run.with_connection(&self.database, read).await
    }

    /// Like an amendment, this opens no transaction. Where nothing was ever loaded there is no
    /// schema `pramen`, and no need of notes.
    async fn add_notes(&self, notes: &[SourceNote]) -> Result<()> {
        if !self.has_notes().await? {
            return Ok(());
        }
        let add = |connection: Arc<Connection>| async move {
            for note in notes {
                sources::add_note(&connection, &self.table, note).await?;
            }
            Ok(())
        };
        self.run.with_connection(&self.database, add).await
    }
}

#[async_trait]
impl Namesakes for TableCheckpoints {
    async fn noted_name(&self) -> Result<String> {
        Ok(self.table.to_string())
    }

    async fn namesakes(&self) -> Result<Vec<Namesake>> {
        let read = |connection: Arc<Connection>| async move {
            if !sources::may_read_notes(&connection).await? {
                return Ok(Vec::new());
            }
            sources::namesakes(&connection, &self.table).await
        };
        self.run.with_connection(&self.database, read).await
    }

    async fn units_of(&self, namesake: &Namesake, name: &str) -> Result<Vec<Unit>> {
        self.find_in(namesake.oid, name, &Search::All).await
    }
}
