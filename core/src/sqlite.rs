//! Opening the SQLite files that pramen stores, which several processes may share.

use std::path::Path;
use std::time::{Duration, Instant};

use backon::BlockingRetryable;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use crate::error::{Error, Fault, Result};
use crate::storage::{create_private_folder, newer_format};

/// How long to wait for another process that has the file locked.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// A kind of SQLite file, such as the ledger or a spool's index.
#[derive(Debug)]
pub struct Format {
    /// What messages call it.
    pub name: &'static str,
    /// Pragmas for a connection that writes.
    pub settings: &'static str,
    /// A table that every file of this kind has. A file that lacks it belongs to something else.
    pub known_table: &'static str,
    /// The statements that set up a file of version 1.
    pub schema: &'static str,
    /// For each later version, the statements that lead to it from the one before.
    pub migrations: &'static [&'static str],
}

/// Opens the file at `path` with the settings that every connection has, and checks nothing in it.
pub fn connect(path: &Path) -> rusqlite::Result<Connection> {
    let connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    connection.execute_batch(
        "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -8192",
    )?;
    Ok(connection)
}

/// The version of the file that `connection` has open; 0 if it is new.
pub fn stored_version(connection: &Connection) -> rusqlite::Result<i64> {
    connection.pragma_query_value(None, "user_version", |row| row.get(0))
}

impl Format {
    /// The latest version. A file with a later one is refused.
    fn version(&self) -> i64 {
        self.migrations.len() as i64 + 1
    }

    /// Brings the file up to the latest version. `connection` must be in a transaction that writes.
    pub fn migrate(&self, connection: &Connection) -> rusqlite::Result<()> {
        let version = stored_version(connection)?;
        for (statements, next) in self.migrations.iter().zip(2..) {
            if next > version {
                connection.execute_batch(&format!("{statements}; PRAGMA user_version = {next}"))?;
            }
        }
        Ok(())
    }

    /// What `error` means for the user.
    pub fn failure(&self, path: &Path, error: &rusqlite::Error) -> Error {
        use ErrorCode::{CannotOpen, DatabaseCorrupt, NotADatabase, PermissionDenied, ReadOnly};
        let message = format!("cannot use the {} {}: {error}", self.name, path.display());
        match error.sqlite_error_code() {
            Some(NotADatabase | DatabaseCorrupt | CannotOpen | ReadOnly | PermissionDenied) => {
                Error::invalid(message)
            }
            _ => Error::external(Fault::Server, message),
        }
    }

    /// Opens `path` for writing, with a write-ahead log. The flag is true if the file was new. A
    /// file of an earlier version stays as it is until [`Self::migrate`].
    pub fn open(&self, path: &Path) -> Result<(Connection, bool)> {
        if let Some(folder) = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
        {
            create_private_folder(folder)?;
        }
        let started = Instant::now();
        // Turning the log on does not wait for another process that is doing the same.
        let is_busy = |error: &rusqlite::Error| {
            error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                && started.elapsed() < BUSY_TIMEOUT
        };
        let (connection, version) = (|| self.try_open(path))
            .retry(std::iter::repeat(Duration::from_millis(5)))
            .when(is_busy)
            .call()
            .map_err(|error| self.failure(path, &error))?;
        if version > self.version() {
            let what = format!("the {} {}", self.name, path.display());
            return Err(newer_format(what, version, self.version()));
        }
        Ok((connection, version == 0))
    }

    /// Opens the file, and sets it up if it is new. Also returns the version that it had, which is
    /// 0 for a new one.
    fn try_open(&self, path: &Path) -> rusqlite::Result<(Connection, i64)> {
        let mut connection = connect(path)?;
        let is_foreign = "SELECT EXISTS (SELECT 1 FROM sqlite_schema) \
                          AND NOT EXISTS (SELECT 1 FROM sqlite_schema WHERE name = ?)";
        if connection.query_row(is_foreign, [self.known_table], |row| row.get(0))? {
            let not_ours = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_NOTADB);
            return Err(rusqlite::Error::SqliteFailure(
                not_ours,
                Some("it is some other SQLite database".to_owned()),
            ));
        }
        connection.execute_batch(&format!("{}; PRAGMA journal_mode = WAL", self.settings))?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let version = stored_version(&transaction)?;
        if version == 0 {
            transaction.execute_batch(&format!("{}; PRAGMA user_version = 1", self.schema))?;
            self.migrate(&transaction)?;
        }
        transaction.commit()?;
        Ok((connection, version))
    }
}
