//! Opening the SQLite files that pramen stores, which several processes may share.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use crate::error::{Error, Fault, Result};

const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// A kind of file.
#[derive(Debug)]
pub struct Format {
    /// For messages.
    pub name: &'static str,
    /// A newer one is refused.
    pub version: i64,
    /// Pragmas for a connection that writes.
    pub settings: &'static str,
    /// It starts with the table by which a file of this kind is known.
    pub schema: &'static str,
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

impl Format {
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

    /// Opens `path` for writing, with a write-ahead log, and says whether it had to be made.
    pub fn open(&self, path: &Path) -> Result<(Connection, bool)> {
        if let Some(folder) = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
        {
            crate::create_private_folder(folder)?;
        }
        let started = Instant::now();
        loop {
            match self.try_open(path) {
                Ok((connection, version)) if version <= self.version => {
                    return Ok((connection, version == 0));
                }
                Ok((_, version)) => {
                    return Err(crate::newer_format(
                        format!("the {} {}", self.name, path.display()),
                        version,
                        self.version,
                    ));
                }
                // Turning the log on does not wait for another process that is doing the same.
                Err(error)
                    if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                        && started.elapsed() < BUSY_TIMEOUT =>
                {
                    std::thread::sleep(Duration::from_millis(5))
                }
                Err(error) => return Err(self.failure(path, &error)),
            }
        }
    }

    /// With the version that the file had.
    fn try_open(&self, path: &Path) -> rusqlite::Result<(Connection, i64)> {
        let mut connection = connect(path)?;
        let query = "SELECT EXISTS (SELECT 1 FROM sqlite_schema) AND NOT EXISTS (SELECT 1 FROM \
                     sqlite_schema WHERE name = ?)";
        if connection.query_row(query, [self.schema.split_whitespace().nth(2)], |row| {
            row.get(0)
        })? {
            let not_ours = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_NOTADB);
            return Err(rusqlite::Error::SqliteFailure(
                not_ours,
                Some("it is some other SQLite database".to_owned()),
            ));
        }
        connection.execute_batch(&format!("{}; PRAGMA journal_mode = WAL", self.settings))?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let version: i64 =
            transaction.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version == 0 {
            transaction.execute_batch(&format!(
                "{}; PRAGMA user_version = {}",
                self.schema, self.version
            ))?;
        }
        transaction.commit()?;
        Ok((connection, version))
    }
}
