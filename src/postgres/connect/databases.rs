//! The databases that a session has attached, by name.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::database::Database;
use crate::{Error, Events, Result};

/// A session's databases, by their attached names. Operators find it among their context's
/// extensions.
#[derive(Debug, Default)]
pub(crate) struct Databases {
    attached: Mutex<BTreeMap<String, Arc<Database>>>,
    /// Every one that was ever attached, so that each address has one.
    known: Mutex<Vec<Arc<Database>>>,
}

impl Databases {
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
        attached.insert(name.to_owned(), self.known_as(name, address, events)?);
        Ok(())
    }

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
        self.known_as(&format!("database {number}"), address, events)
    }

    fn known_as(&self, name: &str, address: &str, events: &Events) -> Result<Arc<Database>> {
        let mut known = self.known.lock();
        Ok(
            match known.iter().find(|database| database.address == address) {
                Some(database) => Arc::clone(database),
                None => {
                    Arc::clone(known.push_mut(Database::try_new(name, address, events.clone())?))
                }
            },
        )
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Database>> {
        self.attached.lock().get(name).cloned()
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.attached.lock().keys().cloned().collect()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Database>> {
        self.known.lock().clone()
    }

    pub(crate) async fn close(&self) {
        futures::future::join_all(self.all().iter().map(|database| database.close())).await;
    }
}
