//! The databases that a session has attached, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::database::Database;
use crate::{Error, Events, Result};

/// A session's databases. Two names for one address share one [`Database`], and so one transaction
/// in a run.
#[derive(Debug, Default)]
pub(crate) struct Databases {
    attached: Mutex<BTreeMap<String, Arc<Database>>>,
    /// Every database that was attached or reached, one for each address.
    known: Mutex<Vec<Arc<Database>>>,
}

impl Databases {
    /// Gives the database at `address` a `name`, unless another has that name. It does not connect.
    pub(crate) fn attach(&self, name: &str, address: &str, events: &Events) -> Result<()> {
        let mut attached = self.attached.lock();
        if attached
            .get(name)
            .is_some_and(|database| database.address != address)
        {
            return Err(Error::invalid(format!(
                "another database is attached as `{name}` already"
            )));
        }
        attached.insert(name.to_owned(), self.get_or_create(name, address, events)?);
        Ok(())
    }

    /// Attaches `database` under its own name, as a worker does with one that it has resolved.
    #[cfg(feature = "cluster")]
    pub(crate) fn add(&self, database: Arc<Database>) {
        self.attached
            .lock()
            .insert(database.name.to_string(), Arc::clone(&database));
        self.known.lock().push(database);
    }

    /// The database at `address`, with no name for SQL to know it by.
    pub(crate) fn reach(&self, address: &str, events: &Events) -> Result<Arc<Database>> {
        let number = self.known.lock().len() + 1;
        self.get_or_create(&format!("database {number}"), address, events)
    }

    /// The database at `address`. It is called `name` only if it is new.
    fn get_or_create(&self, name: &str, address: &str, events: &Events) -> Result<Arc<Database>> {
        let mut known = self.known.lock();
        if let Some(database) = known.iter().find(|database| database.address == address) {
            return Ok(Arc::clone(database));
        }
        let database = Database::try_new(name, address, events.clone())?;
        known.push(Arc::clone(&database));
        Ok(database)
    }

    /// The database that is attached as `name`.
    pub(crate) fn get(&self, name: &str) -> Option<Arc<Database>> {
        self.attached.lock().get(name).cloned()
    }

    /// The attached names, in alphabetical order.
    pub(crate) fn names(&self) -> Vec<String> {
        self.attached.lock().keys().cloned().collect()
    }

    /// Every known database, with a name or without.
    pub(crate) fn all(&self) -> Vec<Arc<Database>> {
        self.known.lock().clone()
    }

    /// Closes them all, and stops the private servers among them.
    pub(crate) async fn close(&self) {
        futures::future::join_all(self.all().iter().map(|database| database.close())).await;
    }
}
