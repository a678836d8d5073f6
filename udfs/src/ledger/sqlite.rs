//! The ledger as a SQLite file: write-ahead log, one writer, and one sync for each group of answers.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Row, TransactionBehavior, params};
use tokio::sync::{OnceCell, mpsc, oneshot};
use tokio::task::spawn_blocking;

use super::{Answer, Entry, Key, Ledger};
use crate::error::{Error, Fault, Result};
use crate::event::Events;

const FORMAT_VERSION: i64 = 1;
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);
const SCHEMA: &str = "CREATE TABLE answers (
    key BLOB PRIMARY KEY, value BLOB, error TEXT, input_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
    cost_usd REAL NOT NULL, function TEXT NOT NULL, model TEXT NOT NULL, recorded_at INTEGER NOT NULL
) WITHOUT ROWID";
const LOOK_UP: &str = "SELECT value, error, input_tokens, output_tokens, cost_usd FROM answers WHERE key = ?";

/// A ledger in one file, which is made when the first answer is about to be bought.
#[derive(Debug)]
pub struct SqliteLedger {
    path: Arc<Path>,
    events: Events,
    read_only: bool,
    writer: OnceCell<mpsc::UnboundedSender<Request>>,
    readers: Arc<Mutex<Vec<Connection>>>,
}

#[derive(Debug)]
enum Change {
    Record(Vec<Entry>),
    Forget(Vec<Key>),
}

type Request = (Change, oneshot::Sender<Result<Vec<Arc<Answer>>>>);

impl SqliteLedger {
    /// The ledger at `path`. Nothing is opened yet.
    pub fn new(path: impl Into<PathBuf>, events: Events) -> Self {
        Self { path: path.into().into(), events, read_only: false, writer: OnceCell::new(), readers: Arc::default() }
    }

    /// Reads a missing file as an empty ledger, and does not make it.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { read_only: true, ..self }
    }

    async fn writer(&self) -> Result<&mpsc::UnboundedSender<Request>> {
        let start = || async {
            let path = Arc::clone(&self.path);
            let (connection, is_new) = spawn_blocking(move || create(&path)).await??;
            if is_new {
                self.events.notice(format!("starting a new, empty ledger at {}", self.path.display()));
            }
            // Unbounded, because each sender waits for its reply while it holds a model's permit.
            let (sender, requests) = mpsc::unbounded_channel();
            let path = Arc::clone(&self.path);
            let thread = std::thread::Builder::new()
                .name("ledger".to_owned())
                .spawn(move || write_groups(&path, connection, requests));
            thread.map_err(|error| Error::io("cannot start the ledger's writer", &error))?;
            Ok(sender)
        };
        self.writer.get_or_try_init(start).await
    }

    async fn change(&self, change: Change) -> Result<Vec<Arc<Answer>>> {
        let stopped = || Error::external(Fault::Server, "the ledger's writer has stopped");
        let (reply, replied) = oneshot::channel();
        self.writer().await?.send((change, reply)).map_err(|_| stopped())?;
        replied.await.map_err(|_| stopped())?
    }

    /// Runs `query` on a connection of its own; nothing if there is no ledger to read.
    async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        if self.read_only && !self.path.exists() {
            return Ok(None);
        }
        // A ledger that cannot be written must fail before anything is bought.
        self.writer().await?;
        let (path, readers) = (Arc::clone(&self.path), Arc::clone(&self.readers));
        let result = spawn_blocking(move || {
            let idle = readers.lock().pop();
            let connection = idle.map_or_else(|| connect(&path), Ok)?;
            let result = connection.unchecked_transaction().and_then(|snapshot| query(&snapshot))?;
            let mut readers = readers.lock();
            if readers.len() < 8 {
                readers.push(connection);
            }
            Ok(Some(result))
        });
        result.await?.map_err(|error| failure(&self.path, &error))
    }
}

#[async_trait]
impl Ledger for SqliteLedger {
    async fn look_up(&self, keys: Vec<Key>) -> Result<Vec<Option<Arc<Answer>>>> {
        let count = keys.len();
        let found = self.read(move |connection| {
            let mut statement = connection.prepare_cached(LOOK_UP)?;
            keys.iter()
                .map(|key| statement.query_row([key], answer).optional().map(|found| found.map(Arc::new)))
                .collect()
        });
        Ok(found.await?.unwrap_or_else(|| vec![None; count]))
    }

    async fn record(&self, entries: Vec<Entry>) -> Result<Vec<Arc<Answer>>> {
        self.change(Change::Record(entries)).await
    }

    async fn forget_failures(&self, keys: Vec<Key>) -> Result<()> {
        self.change(Change::Forget(keys)).await.map(drop)
    }

    async fn page(&self, after: Option<Key>, limit: usize) -> Result<Vec<Entry>> {
        let page = self.read(move |connection| {
            let mut statement = connection.prepare_cached(
                "SELECT value, error, input_tokens, output_tokens, cost_usd, key, function, model, recorded_at FROM answers WHERE key > ? ORDER BY key LIMIT ?",
            )?;
            let entry = |row: &Row| Ok(Entry { key: row.get(5)?, function: row.get(6)?, model: row.get(7)?, recorded_at: row.get(8)?, answer: answer(row)? });
            statement.query_map(params![after.as_ref().map_or(&[][..], |key| key), limit as i64], entry)?.collect()
        });
        Ok(page.await?.unwrap_or_default())
    }
}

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

fn failure(path: &Path, error: &rusqlite::Error) -> Error {
    let message = format!("cannot use the ledger {}: {error}", path.display());
    match error.sqlite_error_code() {
        Some(ErrorCode::NotADatabase | ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::PermissionDenied) => {
            Error::invalid(message)
        }
        _ => Error::external(Fault::Server, message),
    }
}

fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -8192")?;
    Ok(connection)
}

/// Opens the ledger for writing, and says whether it had to be made.
fn create(path: &Path) -> Result<(Connection, bool)> {
    if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
        crate::create_private_folder(folder)?;
    }
    let open = || {
        let mut connection = connect(path)?;
        connection.execute_batch("PRAGMA journal_mode = WAL")?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let version: i64 = transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version == 0 {
            transaction.execute_batch(&format!("{SCHEMA}; PRAGMA user_version = {FORMAT_VERSION}"))?;
        }
        transaction.commit()?;
        Ok::<_, rusqlite::Error>((connection, version))
    };
    let started = Instant::now();
    loop {
        match open() {
            Ok((connection, version)) if version <= FORMAT_VERSION => return Ok((connection, version == 0)),
            Ok((_, version)) => {
                return Err(crate::newer_format(format!("the ledger {}", path.display()), version, FORMAT_VERSION));
            }
            // Turning the log on does not wait for another process that is doing the same.
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && started.elapsed() < BUSY_TIMEOUT =>
            {
                std::thread::sleep(Duration::from_millis(5))
            }
            Err(error) => return Err(failure(path, &error)),
        }
    }
}

fn write_groups(path: &Path, mut connection: Connection, mut requests: mpsc::UnboundedReceiver<Request>) {
    let mut group = Vec::new();
    while requests.blocking_recv_many(&mut group, usize::MAX) > 0 {
        let (changes, replies): (Vec<_>, Vec<_>) = group.drain(..).unzip();
        let results: Vec<_> = match write(&mut connection, changes) {
            Ok(answers) => answers.into_iter().map(Ok).collect(),
            Err(error) => vec![Err(failure(path, &error)); replies.len()],
        };
        for (reply, result) in replies.into_iter().zip(results) {
            // A caller that has gone away still has its answer recorded.
            let _ = reply.send(result);
        }
    }
}

fn write(connection: &mut Connection, changes: Vec<Change>) -> rusqlite::Result<Vec<Vec<Arc<Answer>>>> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let record = |entry: Entry| {
        let mut insert = transaction.prepare_cached(
            "INSERT INTO answers VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT (key) DO UPDATE
             SET value = ?2, error = ?3, input_tokens = ?4, output_tokens = ?5, cost_usd = ?6, recorded_at = ?9 WHERE value IS NULL",
        )?;
        let Answer { value, input_tokens, output_tokens, cost_usd } = &entry.answer;
        let row = params![
            entry.key,
            value.as_ref().ok(),
            value.as_ref().err(),
            *input_tokens as i64,
            *output_tokens as i64,
            cost_usd,
            entry.function,
            entry.model,
            entry.recorded_at
        ];
        match insert.execute(row)? {
            0 => transaction.prepare_cached(LOOK_UP)?.query_row([entry.key], answer).map(Arc::new),
            _ => Ok(Arc::new(entry.answer)),
        }
    };
    let apply = |change: Change| match change {
        Change::Record(entries) => entries.into_iter().map(record).collect(),
        Change::Forget(keys) => {
            keys.iter().try_for_each(|key| {
                transaction.execute("DELETE FROM answers WHERE key = ? AND value IS NULL", [key]).map(drop)
            })?;
            Ok(Vec::new())
        }
    };
    let answers = changes.into_iter().map(apply).collect::<rusqlite::Result<_>>()?;
    transaction.commit()?;
    Ok(answers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(key: u8, value: Result<&str, &str>) -> Entry {
        let value = value.map(|value| value.as_bytes().to_vec()).map_err(str::to_owned);
        Entry {
            key: [key; 32],
            function: "f".into(),
            model: "m".into(),
            recorded_at: 1,
            answer: Answer { value, input_tokens: 2, output_tokens: 3, cost_usd: 0.5 },
        }
    }

    #[tokio::test]
    async fn the_first_value_stands_and_a_failure_gives_way() {
        let folder = tempfile::tempdir().unwrap();
        let [one, other] = [(); 2].map(|()| SqliteLedger::new(folder.path().join("ledger"), Events::default()));
        one.record(vec![entry(1, Ok("first")), entry(2, Err("refused")), entry(3, Err("refused"))]).await.unwrap();

        let standing = other.record(vec![entry(1, Ok("second")), entry(2, Ok("mended"))]).await.unwrap();
        other.forget_failures(vec![[1; 32], [3; 32]]).await.unwrap();

        assert_eq!(*standing[0], entry(1, Ok("first")).answer);
        assert_eq!(one.page(None, 10).await.unwrap(), [entry(1, Ok("first")), entry(2, Ok("mended"))]);
        assert_eq!(one.look_up(vec![[3; 32], [2; 32]]).await.unwrap(), [None, Some(Arc::clone(&standing[1]))]);
    }

    #[tokio::test]
    async fn a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ledger");
        Connection::open(&path).unwrap().execute_batch("PRAGMA user_version = 2").unwrap();
        let error = SqliteLedger::new(path, Events::default()).look_up(vec![[0; 32]]).await.unwrap_err();
        assert!(error.message().contains("format 2"), "{error}");
    }
}
