//! DDL that has been planned and not run, so that a dry run's later statements see its tables.

use parking_lot::Mutex;

/// In a real run this stays empty, because the run's own transaction sees its DDL.
#[derive(Debug, Default)]
pub(crate) struct PendingDdl(Mutex<Vec<Entry>>);

#[derive(Debug)]
struct Entry {
    database: String,
    /// `None` for `postgres_execute`, whose statements are never tried out.
    sql: Option<String>,
}

impl PendingDdl {
    /// Has later statements see `database` as it would be after `sql`.
    pub(crate) fn add(&self, database: &str, sql: String) {
        self.0.lock().push(Entry {
            database: database.to_owned(),
            sql: Some(sql),
        });
    }

    /// Notes that `database` would be changed in some way that cannot be known.
    pub(crate) fn add_unknown(&self, database: &str) {
        self.0.lock().push(Entry {
            database: database.to_owned(),
            sql: None,
        });
    }

    /// The statements for `database`, in order.
    pub(super) fn statements(&self, database: &str) -> Vec<String> {
        let entries = self.0.lock();
        let own = entries.iter().filter(|entry| entry.database == database);
        own.filter_map(|entry| entry.sql.clone()).collect()
    }

    pub(super) fn has_unknown(&self, database: &str) -> bool {
        self.0
            .lock()
            .iter()
            .any(|entry| entry.database == database && entry.sql.is_none())
    }
}
