//! The ledger as a SQLite file with a write-ahead log.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use pramen_core::sqlite::{Format, connect};
use pramen_core::{Events, Result};
use rusqlite::{Connection, OptionalExtension, Row, Transaction, TransactionBehavior, params};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::{Answer, Entry, Key, Ledger};

const FORMAT: Format = Format {
    name: "ledger",
    settings: "",
    known_table: "answers",
    schema: SCHEMA,
    migrations: &[],
};
/// A row of `answers` has either a `value` or an `error`. `batch_keys` holds the keys that the open
/// `batches` will bring answers to.
const SCHEMA: &str = "CREATE TABLE answers (
    key BLOB PRIMARY KEY, value BLOB, error TEXT, \
    input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
    cost_usd REAL NOT NULL, function TEXT NOT NULL, model TEXT NOT NULL, \
    recorded_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE batches (id TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE batch_keys (key BLOB PRIMARY KEY, batch TEXT NOT NULL) WITHOUT ROWID";
const LOOK_UP: &str =
    "SELECT value, error, input_tokens, output_tokens, cost_usd FROM answers WHERE key = ?";
/// How many connections for reading are kept open between queries.
const MAX_IDLE_READERS: usize = 8;

/// A ledger in one file, which is made when the first answer is about to be bought.
#[derive(Debug)]
pub struct SqliteLedger {
    path: Arc<Path>,
    events: Events,
    read_only: bool,
    /// The one connection that writes. Opening it makes the file.
    writer: OnceCell<Arc<Mutex<Connection>>>,
    /// Idle connections for reading.
    readers: Arc<Mutex<Vec<Connection>>>,
}

impl SqliteLedger {
    /// The ledger at `path`. Nothing is opened yet.
    pub fn new(path: impl Into<PathBuf>, events: Events) -> Self {
        Self {
            path: path.into().into(),
            events,
            read_only: false,
            writer: OnceCell::new(),
            readers: Arc::default(),
        }
    }

    /// Reads a missing file as an empty ledger, and does not make it.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self {
            read_only: true,
            ..self
        }
    }

    async fn writer(&self) -> Result<Arc<Mutex<Connection>>> {
        let open = || async {
            let path = Arc::clone(&self.path);
            let (connection, is_new) = spawn_blocking(move || FORMAT.open(&path)).await??;
            if is_new {
                self.events.notice(format!(
                    "starting a new, empty ledger at {}",
                    self.path.display()
                ));
            }
            Ok(Arc::new(Mutex::new(connection)))
        };
        self.writer.get_or_try_init(open).await.cloned()
    }

    /// Makes `change` in one transaction.
    async fn write<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Transaction) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let writer = self.writer().await?;
        let result = spawn_blocking(move || {
            let mut connection = writer.lock();
            let transaction =
                connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let result = change(&transaction)?;
            transaction.commit().map(|()| result)
        });
        result
            .await?
            .map_err(|error| FORMAT.failure(&self.path, &error))
    }

    /// Runs `query` on a connection of its own. Returns `None` if there is no ledger to read.
    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        if self.read_only && !self.path.exists() {
            return Ok(None);
        }
        // A ledger that cannot be written must fail before anything is bought.
        self.writer().await?;
        let path = Arc::clone(&self.path);
        let readers = Arc::clone(&self.readers);
        let result = spawn_blocking(move || {
            let idle = readers.lock().pop();
            let connection = idle.map_or_else(|| connect(&path), Ok)?;
            let result = connection
                .unchecked_transaction()
                .and_then(|snapshot| query(&snapshot))?;
            let mut readers = readers.lock();
            if readers.len() < MAX_IDLE_READERS {
                readers.push(connection);
            }
            Ok(Some(result))
        });
        result
            .await?
            .map_err(|error| FORMAT.failure(&self.path, &error))
    }
}

#[async_trait]
impl Ledger for SqliteLedger {
    async fn look_up(&self, keys: Vec<Key>) -> Result<Vec<Option<Arc<Answer>>>> {
        let count = keys.len();
        let found = self.read(move |connection| {
            let mut statement = connection.prepare_cached(LOOK_UP)?;
            keys.iter()
                .map(|key| {
                    statement
                        .query_row([key], answer)
                        .optional()
                        .map(|found| found.map(Arc::new))
                })
                .collect()
        });
        Ok(found.await?.unwrap_or_else(|| vec![None; count]))
    }

    async fn record(&self, entries: Vec<Entry>) -> Result<usize> {
        self.write(move |transaction| {
            let mut insert = transaction.prepare_cached(
                "INSERT INTO answers VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
                 ON CONFLICT (key) DO UPDATE
                 SET value = ?2, error = ?3, input_tokens = ?4, output_tokens = ?5,
                     cost_usd = ?6, recorded_at = ?9
                 WHERE value IS NULL",
            )?;
            let mut taken = 0;
            for entry in &entries {
                let answer = &entry.answer;
                taken += insert.execute(params![
                    entry.key,
                    answer.value.as_ref().ok(),
                    answer.value.as_ref().err(),
                    answer.input_tokens as i64,
                    answer.output_tokens as i64,
                    answer.cost_usd,
                    entry.function,
                    entry.model,
                    entry.recorded_at,
                ])?;
            }
            Ok(taken)
        })
        .await
    }

    async fn forget_failures(&self, keys: Vec<Key>) -> Result<()> {
        self.write(move |transaction| {
            let mut delete =
                transaction.prepare("DELETE FROM answers WHERE key = ? AND value IS NULL")?;
            for key in &keys {
                delete.execute([key])?;
            }
            Ok(())
        })
        .await
    }

    async fn page(&self, after: Option<Key>, limit: usize) -> Result<Vec<Entry>> {
        let page = self.read(move |connection| {
            let mut statement = connection.prepare_cached(
                "SELECT value, error, input_tokens, output_tokens, cost_usd,
                        key, function, model, recorded_at
                 FROM answers WHERE key > ? ORDER BY key LIMIT ?",
            )?;
            let entry = |row: &Row| {
                Ok(Entry {
                    key: row.get(5)?,
                    function: row.get(6)?,
                    model: row.get(7)?,
                    recorded_at: row.get(8)?,
                    answer: answer(row)?,
                })
            };
            statement
                .query_map(
                    params![after.as_ref().map_or(&[][..], |key| key), limit as i64],
                    entry,
                )?
                .collect()
        });
        Ok(page.await?.unwrap_or_default())
    }

    async fn prune(&self, recorded_before: Option<i64>, model: Option<String>) -> Result<u64> {
        let delete = "DELETE FROM answers
                      WHERE coalesce(recorded_at < ?, true) AND coalesce(model = ?, true)";
        let pruned = self
            .write(move |transaction| transaction.execute(delete, params![recorded_before, model]))
            .await?;
        Ok(pruned as u64)
    }

    async fn open_batch(&self, id: &str, record: String, keys: Vec<Key>) -> Result<bool> {
        let id = id.to_owned();
        self.write(move |transaction| {
            let mut is_taken = transaction.prepare(
                "SELECT 1 FROM batch_keys WHERE key = ?1
                 UNION ALL SELECT 1 FROM answers WHERE key = ?1 AND value IS NOT NULL",
            )?;
            for key in &keys {
                if is_taken.exists([key])? {
                    return Ok(false);
                }
            }
            let mut insert = transaction.prepare("INSERT INTO batch_keys VALUES (?, ?)")?;
            for key in &keys {
                insert.execute(params![key, id])?;
            }
            transaction.execute("INSERT INTO batches VALUES (?, ?)", [id, record])?;
            Ok(true)
        })
        .await
    }

    async fn awaited(&self, keys: Vec<Key>) -> Result<Vec<Option<String>>> {
        let count = keys.len();
        let found = self.read(move |connection| {
            let mut statement =
                connection.prepare_cached("SELECT batch FROM batch_keys WHERE key = ?")?;
            keys.iter()
                .map(|key| statement.query_row([key], |row| row.get(0)).optional())
                .collect()
        });
        Ok(found.await?.unwrap_or_else(|| vec![None; count]))
    }

    async fn batches(&self) -> Result<Vec<(String, String)>> {
        let all = self.read(|connection| {
            connection
                .prepare("SELECT id, record FROM batches")?
                .query_map([], |row| row.try_into())?
                .collect()
        });
        Ok(all.await?.unwrap_or_default())
    }

    async fn update_batch(&self, id: &str, record: String) -> Result<()> {
        let row = [record, id.to_owned()];
        self.write(|transaction| {
            transaction
                .execute("UPDATE batches SET record = ? WHERE id = ?", row)
                .map(drop)
        })
        .await
    }

    async fn close_batch(&self, id: &str) -> Result<bool> {
        let id = id.to_owned();
        self.write(move |transaction| {
            transaction.execute("DELETE FROM batch_keys WHERE batch = ?", [&id])?;
            Ok(transaction.execute("DELETE FROM batches WHERE id = ?", [&id])? > 0)
        })
        .await
    }
}

/// Reads the first five columns of `row`, which are those of [`LOOK_UP`].
fn answer(row: &Row) -> rusqlite::Result<Answer> {
    let value = match row.get(0)? {
        Some(value) => Ok(value),
        None => Err(row.get(1)?),
    };
    Ok(Answer {
        value,
        input_tokens: row.get::<_, i64>(2)? as u64,
        output_tokens: row.get::<_, i64>(3)? as u64,
        cost_usd: row.get(4)?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ledger");
        Connection::open(&path)
            .unwrap()
            .execute_batch("PRAGMA user_version = 2")
            .unwrap();
        let error = SqliteLedger::new(path, Events::default())
            .look_up(vec![[0; 32]])
            .await
            .unwrap_err();
        assert!(error.message().contains("format 2"), "{error}");
    }
}
