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
/// The columns of an [`Answer`], in the order in which [`answer`] reads them.
const ANSWER_COLUMNS: &str = "value, error, input_tokens, output_tokens, cost_usd";

/// The models' answers, and the batches that providers are working on, kept in a database.
#[derive(Debug)]
pub(crate) struct PostgresLedger {
    /// The database, or why it could not be attached. That is an error only for a statement that
    /// needs the ledger.
    database: Result<Arc<Database>>,
    /// A missing schema counts as an empty ledger, and is not made.
    read_only: bool,
    /// Whether there is a ledger, once it has been opened.
    exists: OnceCell<bool>,
    /// A permit for each connection that it may use at once.
    connections: Semaphore,
}

impl PostgresLedger {
    /// It connects only when it is first used.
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
            let probe = "INSERT INTO pramen.answers SELECT * FROM pramen.answers WHERE false \
                ON CONFLICT (key) DO UPDATE SET value = NULL;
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

    /// Does `work` on a connection; with no ledger, returns the default. `work` must be safe to
    /// repeat: it gets a second try, as a pooled connection may have died unnoticed during a long
    /// wait.
    async fn with_connection<T: Default, F: Future<Output = Result<T>>>(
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

    /// The rows of `query`, each made into a value by `convert`.
    async fn query_rows<T>(
        &self,
        query: &str,
        parameters: Parameters<'_>,
        convert: fn(&Row) -> Result<T, tokio_postgres::Error>,
    ) -> Result<Vec<T>> {
        self.with_connection(|connection| async move {
            let rows = connection.rows(query, parameters).await?;
            connection.check(rows.iter().map(convert).collect())
        })
        .await
    }

    /// What `query` finds for each of `keys`, in their order. `convert` gives a row's value, and
    /// the position of its key among `keys`, from 1.
    async fn for_each_key<T>(
        &self,
        query: &str,
        keys: &[Key],
        convert: fn(&Row) -> Result<(T, i64), tokio_postgres::Error>,
    ) -> Result<Vec<Option<T>>> {
        let mut all: Vec<Option<T>> = keys.iter().map(|_| None).collect();
        let parameters: Parameters = &[(&slices(keys), Type::BYTEA_ARRAY)];
        for (found, position) in self.query_rows(query, parameters, convert).await? {
            if let Some(slot) = all.get_mut(position as usize - 1) {
                *slot = Some(found);
            }
        }
        Ok(all)
    }

    /// Commits `change`, and returns how many rows it touched.
    async fn write(&self, change: &str, parameters: Parameters<'_>) -> Result<u64> {
        let query = &format!("WITH changed AS ({change} RETURNING 1) SELECT count(*) FROM changed");
        self.with_connection(|connection| async move {
            begin(&connection);
            let (rows, commit) = futures::join!(
                connection.value::<i64>(query, parameters),
                connection.run(COMMIT)
            );
            let rows = rows?;
            commit?;
            Ok(rows.unwrap_or(0) as u64)
        })
        .await
    }
}

/// Begins a transaction that the server ends if it is left idle. A process that froze before its
/// commit would otherwise hold its keys against all others for ever.
fn begin(connection: &Connection) {
    connection.begin(
        READ_COMMITTED,
        "SET LOCAL idle_in_transaction_session_timeout = '10s'",
    );
}

fn slices(keys: &[Key]) -> Vec<&[u8]> {
    keys.iter().map(|key| &key[..]).collect()
}

/// The query for `columns` of the rows of `table` whose keys are in `$1`, and then each key's
/// position. It probes the index for each key, whatever the table's statistics say.
fn by_key(columns: &str, table: &str) -> String {
    format!(
        "SELECT {columns}, place FROM unnest($1) WITH ORDINALITY wanted (key, place), \
         LATERAL (SELECT * FROM pramen.{table} t WHERE t.key = wanted.key LIMIT 1) found"
    )
}

/// Reads a row that starts with the [`ANSWER_COLUMNS`].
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
        self.for_each_key(&by_key(ANSWER_COLUMNS, "answers"), &keys, |row| {
            Ok((Arc::new(answer(row)?), row.try_get(5)?))
        })
        .await
    }

    async fn record(&self, entries: Vec<Entry>) -> Result<usize> {
        fn each<'a, T>(entries: &'a [Entry], convert: impl Fn(&'a Entry) -> T) -> Vec<T> {
            entries.iter().map(convert).collect()
        }
        // In key order, so that two writers cannot deadlock.
        let insert = format!(
            "INSERT INTO pramen.answers (key, {ANSWER_COLUMNS}, function, model, recorded_at)
             SELECT DISTINCT ON (key) key, {ANSWER_COLUMNS}, function, model, to_timestamp(seconds)
             FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9) \
                 WITH ORDINALITY new (key, {ANSWER_COLUMNS}, function, model, seconds, place)
             ORDER BY key, value IS NULL, place
             ON CONFLICT (key) DO UPDATE SET ({ANSWER_COLUMNS}, recorded_at) = (excluded.value, \
                 excluded.error, excluded.input_tokens,
                 excluded.output_tokens, excluded.cost_usd, excluded.recorded_at) \
                     WHERE answers.value IS NULL"
        );
        let keys = each(&entries, |entry| &entry.key[..]);
        let values = each(&entries, |entry| entry.answer.value.as_deref().ok());
        let errors = each(&entries, |entry| {
            let why = entry.answer.value.as_ref().err()?;
            Some(why.replace('\0', "\\0"))
        });
        let input_tokens = each(&entries, |entry| entry.answer.input_tokens as i64);
        let output_tokens = each(&entries, |entry| entry.answer.output_tokens as i64);
        let costs = each(&entries, |entry| entry.answer.cost_usd);
        let functions = each(&entries, |entry| &entry.function);
        let models = each(&entries, |entry| &entry.model);
        let times = each(&entries, |entry| entry.recorded_at);
        let columns: Parameters = &[
            (&keys, Type::BYTEA_ARRAY),
            (&values, Type::BYTEA_ARRAY),
            (&errors, Type::TEXT_ARRAY),
            (&input_tokens, Type::INT8_ARRAY),
            (&output_tokens, Type::INT8_ARRAY),
            (&costs, Type::FLOAT8_ARRAY),
            (&functions, Type::TEXT_ARRAY),
            (&models, Type::TEXT_ARRAY),
            (&times, Type::INT8_ARRAY),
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
            "SELECT {ANSWER_COLUMNS}, key, function, model, extract(epoch FROM recorded_at)::int8 \
             FROM pramen.answers WHERE key > $1 ORDER BY key LIMIT {limit}"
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
        self.query_rows(
            &query,
            &[(&after.as_ref().map_or(&[][..], |key| key), Type::BYTEA)],
            entry,
        )
        .await
    }

    async fn prune(&self, recorded_before: Option<i64>, model: Option<String>) -> Result<u64> {
        let delete = "DELETE FROM pramen.answers \
            WHERE coalesce(extract(epoch FROM recorded_at) < $1, true) \
            AND coalesce(model = $2, true)";
        self.write(
            delete,
            &[(&recorded_before, Type::INT8), (&model, Type::TEXT)],
        )
        .await
    }

    async fn open_batch(&self, id: &str, record: String, keys: Vec<Key>) -> Result<bool> {
        let record = &record;
        let keys = &slices(&keys);
        self.with_connection(|connection| async move {
            begin(&connection);
            let claim = "WITH claimed AS (INSERT INTO pramen.batch_keys SELECT unnest($1), $2 \
                ON CONFLICT DO NOTHING RETURNING 1),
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
        self.query_rows("SELECT id, record FROM pramen.batches", &[], |row| {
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
        let delete = "DELETE FROM pramen.batches WHERE id = $1";
        Ok(self.write(delete, &[(&id, Type::TEXT)]).await? > 0)
    }
}
