//! The ledger in the schema `pramen`. It has connections of its own, so its answers outlive a run
//! that fails.

use std::sync::Arc;

use async_trait::async_trait;
use pramen_udfs::ledger::{Answer, Entry, Key, Ledger};
use tokio::sync::{OnceCell, Semaphore};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::connect::{COMMIT, Connection, Database, Parameters, READ_COMMITTED};
use super::store;
use crate::{Fault, Result};

const MAX_CONNECTIONS: usize = 4;
const ANSWER: &str = "value, error, input_tokens, output_tokens, cost_usd";

#[derive(Debug)]
pub(crate) struct PostgresLedger {
    /// One that cannot be attached is an error only for a statement that needs the ledger.
    database: Result<Arc<Database>>,
    /// A missing schema is then an empty ledger, and is not made.
    read_only: bool,
    exists: OnceCell<bool>,
    connections: Semaphore,
}

impl PostgresLedger {
    pub(crate) fn new(database: Result<Arc<Database>>, read_only: bool) -> Self {
        Self {
            database,
            read_only,
            exists: OnceCell::new(),
            connections: Semaphore::new(MAX_CONNECTIONS),
        }
    }

    /// Whether there is a ledger to read. One that cannot be written fails here, before anything is
    /// bought.
    async fn open(&self, database: &Database) -> Result<bool> {
        let open = database.with_connection(|connection| async move {
            if self.read_only {
                return store::exists(&connection).await;
            }
            store::ensure_committed(&connection).await?;
            let probe = "INSERT INTO pramen.answers SELECT * FROM pramen.answers WHERE false ON \
                         CONFLICT (key) DO UPDATE SET value = NULL;
                SELECT FROM pramen.answers LIMIT 1";
            if connection.run(probe).await?.pop() == Some(0) {
                database.events.notice(format!(
                    "starting a new, empty ledger in `{}`",
                    database.name
                ));
            }
            Ok(true)
        });
        self.exists.get_or_try_init(|| open).await.copied()
    }

    /// Does `work`, which is safe to repeat: a connection may have died unnoticed during a long
    /// wait.
    async fn with<T: Default, F: Future<Output = Result<T>>>(
        &self,
        work: impl Fn(Arc<Connection>) -> F,
    ) -> Result<T> {
        let database = self.database.as_ref().map_err(Clone::clone)?;
        let attempts = async {
            if !self.open(database).await? {
                return Ok(T::default());
            }
            let _permit = self.connections.acquire().await;
            match database.with_connection(&work).await {
                Err(error)
                    if matches!(
                        error.fault(),
                        Some(Fault::Transport | Fault::Server | Fault::Contention)
                    ) =>
                {
                    database.forget_idle();
                    database.with_connection(&work).await
                }
                done => done,
            }
        };
        attempts.await.map_err(|error| error.in_stage("ledger"))
    }

    async fn read<T>(
        &self,
        query: &str,
        parameters: Parameters<'_>,
        read: fn(&Row) -> Result<T, tokio_postgres::Error>,
    ) -> Result<Vec<T>> {
        self.with(|connection| async move {
            connection.check(
                connection
                    .rows(query, parameters)
                    .await?
                    .iter()
                    .map(read)
                    .collect(),
            )
        })
        .await
    }

    /// What `query` finds for each key. Its last column is the key's place among `keys`, from 1.
    async fn for_each_key<T>(
        &self,
        query: &str,
        keys: &[Key],
        read: fn(&Row) -> Result<(T, i64), tokio_postgres::Error>,
    ) -> Result<Vec<Option<T>>> {
        let mut all: Vec<Option<T>> = keys.iter().map(|_| None).collect();
        for (found, place) in self
            .read(query, &[(&slices(keys), Type::BYTEA_ARRAY)], read)
            .await?
        {
            all.get_mut(place as usize - 1)
                .into_iter()
                .zip([found])
                .for_each(|(slot, found)| *slot = Some(found));
        }
        Ok(all)
    }

    /// Commits `change`, and says how many rows it touched.
    async fn write(&self, change: &str, parameters: Parameters<'_>) -> Result<u64> {
        let query = &format!("WITH changed AS ({change} RETURNING 1) SELECT count(*) FROM changed");
        self.with(|connection| async move {
            begin(&connection);
            let (rows, commit) = futures::join!(
                connection.value::<i64>(query, parameters),
                connection.run(COMMIT)
            );
            rows.and_then(|rows| commit.map(|_| rows.unwrap_or(0) as u64))
        })
        .await
    }
}

/// A process that froze before its commit would otherwise hold its keys against all others for
/// ever.
fn begin(connection: &Connection) {
    connection.begin(
        READ_COMMITTED,
        "SET LOCAL idle_in_transaction_session_timeout = '10s'",
    );
}

fn slices(keys: &[Key]) -> Vec<&[u8]> {
    keys.iter().map(|key| &key[..]).collect()
}

/// Probes the index for each key, whatever the table's statistics say.
fn by_key(columns: &str, table: &str) -> String {
    format!(
        "SELECT {columns}, place FROM unnest($1) WITH ORDINALITY wanted (key, place), LATERAL \
         (SELECT * FROM pramen.{table} t WHERE t.key = wanted.key LIMIT 1) found"
    )
}

fn answer(row: &Row) -> Result<Answer, tokio_postgres::Error> {
    let value = match row.try_get(0)? {
        Some(value) => Ok(value),
        None => Err(row.try_get(1)?),
    };
    let tokens = |index| row.try_get(index).map(|count: i64| count as u64);
    Ok(Answer {
        value,
        input_tokens: tokens(2)?,
        output_tokens: tokens(3)?,
        cost_usd: row.try_get(4)?,
    })
}

#[async_trait]
impl Ledger for PostgresLedger {
    async fn look_up(&self, keys: Vec<Key>) -> Result<Vec<Option<Arc<Answer>>>> {
        self.for_each_key(&by_key(ANSWER, "answers"), &keys, |row| {
            Ok((Arc::new(answer(row)?), row.try_get(5)?))
        })
        .await
    }

    async fn record(&self, entries: Vec<Entry>) -> Result<usize> {
        fn each<'a, T>(entries: &'a [Entry], read: impl Fn(&'a Entry) -> T) -> Vec<T> {
            entries.iter().map(read).collect()
        }
        // In key order, so that two writers cannot deadlock.
        let insert = format!(
            "INSERT INTO pramen.answers (key, {ANSWER}, function, model, recorded_at)
             SELECT DISTINCT ON (key) key, {ANSWER}, function, model, to_timestamp(seconds)
             FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9) WITH ORDINALITY new (key, {ANSWER}, \
             function, model, seconds, place)
             ORDER BY key, value IS NULL, place
             ON CONFLICT (key) DO UPDATE SET ({ANSWER}, recorded_at) = (excluded.value, \
             excluded.error, excluded.input_tokens,
                 excluded.output_tokens, excluded.cost_usd, excluded.recorded_at) WHERE \
             answers.value IS NULL"
        );
        let all = &entries[..];
        let columns: Parameters = &[
            (&each(all, |entry| &entry.key[..]), Type::BYTEA_ARRAY),
            (
                &each(all, |entry| entry.answer.value.as_deref().ok()),
                Type::BYTEA_ARRAY,
            ),
            (
                &each(all, |entry| {
                    entry
                        .answer
                        .value
                        .as_ref()
                        .err()
                        .map(|why| why.replace('\0', "\\0"))
                }),
                Type::TEXT_ARRAY,
            ),
            (
                &each(all, |entry| entry.answer.input_tokens as i64),
                Type::INT8_ARRAY,
            ),
            (
                &each(all, |entry| entry.answer.output_tokens as i64),
                Type::INT8_ARRAY,
            ),
            (
                &each(all, |entry| entry.answer.cost_usd),
                Type::FLOAT8_ARRAY,
            ),
            (&each(all, |entry| &entry.function), Type::TEXT_ARRAY),
            (&each(all, |entry| &entry.model), Type::TEXT_ARRAY),
            (&each(all, |entry| entry.recorded_at), Type::INT8_ARRAY),
        ];
        Ok(self.write(&insert, columns).await? as usize)
    }

    async fn forget_failures(&self, keys: Vec<Key>) -> Result<()> {
        let delete = "DELETE FROM pramen.answers WHERE key = ANY ($1) AND value IS NULL";
        self.write(delete, &[(&slices(&keys), Type::BYTEA_ARRAY)])
            .await
            .map(drop)
    }

    async fn page(&self, after: Option<Key>, limit: usize) -> Result<Vec<Entry>> {
        let query = format!(
            "SELECT {ANSWER}, key, function, model, extract(epoch FROM recorded_at)::int8 FROM \
             pramen.answers WHERE key > $1 ORDER BY key LIMIT {limit}"
        );
        let entry = |row: &Row| {
            Ok(Entry {
                // The table's check keeps it to this length.
                key: row.try_get::<_, &[u8]>(5)?.try_into().unwrap_or_default(),
                function: row.try_get(6)?,
                model: row.try_get(7)?,
                recorded_at: row.try_get(8)?,
                answer: answer(row)?,
            })
        };
        self.read(
            &query,
            &[(&after.as_ref().map_or(&[][..], |key| key), Type::BYTEA)],
            entry,
        )
        .await
    }

    async fn prune(&self, recorded_before: Option<i64>, model: Option<String>) -> Result<u64> {
        let delete = "DELETE FROM pramen.answers WHERE coalesce(extract(epoch FROM recorded_at) < \
                      $1, true) AND coalesce(model = $2, true)";
        self.write(
            delete,
            &[(&recorded_before, Type::INT8), (&model, Type::TEXT)],
        )
        .await
    }

    async fn open_batch(&self, id: &str, record: String, keys: Vec<Key>) -> Result<bool> {
        let (record, keys) = (&record, &slices(&keys));
        self.with(|connection| async move {
            begin(&connection);
            let claim = "WITH claimed AS (INSERT INTO pramen.batch_keys SELECT unnest($1), $2 ON \
                         CONFLICT DO NOTHING RETURNING 1),
                opened AS (INSERT INTO pramen.batches VALUES ($2, $3) ON CONFLICT DO NOTHING) \
                         SELECT count(*) = cardinality($1) FROM claimed";
            let is_claimed = connection
                .value(
                    claim,
                    &[
                        (keys, Type::BYTEA_ARRAY),
                        (&id, Type::TEXT),
                        (record, Type::TEXT),
                    ],
                )
                .await?;
            // Afterwards, to see the answers of a batch that has just let go of these keys.
            let answered = format!(
                "SELECT true FROM ({}) a WHERE value IS NOT NULL LIMIT 1",
                by_key("value", "answers")
            );
            let is_open = is_claimed == Some(true)
                && connection
                    .value::<bool>(&answered, &[(keys, Type::BYTEA_ARRAY)])
                    .await?
                    .is_none();
            connection
                .run(if is_open { COMMIT } else { "ROLLBACK" })
                .await
                .map(|_| is_open)
        })
        .await
    }

    async fn awaited(&self, keys: Vec<Key>) -> Result<Vec<Option<String>>> {
        self.for_each_key(&by_key("batch", "batch_keys"), &keys, |row| {
            Ok((row.try_get(0)?, row.try_get(1)?))
        })
        .await
    }

    async fn batches(&self) -> Result<Vec<(String, String)>> {
        self.read("SELECT id, record FROM pramen.batches", &[], |row| {
            Ok((row.try_get(0)?, row.try_get(1)?))
        })
        .await
    }

    async fn update_batch(&self, id: &str, record: String) -> Result<()> {
        let update = "UPDATE pramen.batches SET record = $2 WHERE id = $1";
        self.write(update, &[(&id, Type::TEXT), (&record, Type::TEXT)])
            .await
            .map(drop)
    }

    async fn close_batch(&self, id: &str) -> Result<bool> {
        Ok(self
            .write(
                "DELETE FROM pramen.batches WHERE id = $1",
                &[(&id, Type::TEXT)],
            )
            .await?
            > 0)
    }
}
