//! How one machine tells another of a database without giving it a password.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::conninfo::pair;
use super::database::{Database, LOCAL_PREFIX};
use crate::{Error, Events, Result};

/// The parameters that are sent. None is a secret, names a file, or (as `hostaddr` does) could send
/// one host's password to another.
const SHARED: [&str; 9] = [
    "host",
    "port",
    "dbname",
    "user",
    "options",
    "sslmode",
    "sslnegotiation",
    "target_session_attrs",
    "require_auth",
];

/// Names a database to a worker, which must find its own way to log in there.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DatabaseReference {
    /// The attached name.
    name: String,
    /// The environment's variable that holds its address, if one does.
    variable: Option<String>,
    /// Those of the [`SHARED`] parameters that its address sets.
    parameters: BTreeMap<String, String>,
    /// Identifies the running database, so that the worker can tell that it has reached the same
    /// one.
    instance: String,
}

impl DatabaseReference {
    /// A reference to `database`, which SQL knows as `name`.
    pub(crate) async fn to(name: &str, database: &Database) -> Result<Self> {
        let instance = database.facts().await?.instance.clone();
        let info = database.login.get().map(|login| &login.info);
        let value = |key| match info?.get(key) {
            None if key == "host" => info?.get("hostaddr"),
            value => value,
        };
        let variable = std::env::vars_os().find(|(_, value)| *value == *database.address);
        Ok(Self {
            name: name.to_owned(),
            variable: variable.and_then(|(name, _)| name.into_string().ok()),
            parameters: SHARED
                .into_iter()
                .filter_map(|key| Some((key.to_owned(), value(key)?.to_owned())))
                .collect(),
            instance,
        })
    }

    /// The databases that may be this one, in the order to try them: by this machine's own
    /// addresses, and then by the shared parameters.
    fn candidates(
        &self,
        configured: &BTreeMap<String, String>,
        events: &Events,
    ) -> Result<Vec<Arc<Database>>> {
        let variables = self
            .variable
            .as_deref()
            .into_iter()
            .chain(["DATABASE_URL"])
            .filter_map(|name| std::env::var(name).ok());
        let own = configured
            .get(&self.name)
            .cloned()
            .into_iter()
            .chain(variables)
            .filter(|address| !address.starts_with(LOCAL_PREFIX));
        let shared: String = SHARED
            .iter()
            .filter_map(|key| Some(pair(key, self.parameters.get(*key)?)))
            .collect();
        let is_as_here = |key: &str, variable: &str, usual: &str| {
            self.parameters.get(key).map_or(usual, String::as_str)
                == std::env::var(variable).as_deref().unwrap_or(usual)
        };
        let is_own_server =
            is_as_here("host", "PGHOST", "") && is_as_here("port", "PGPORT", "5432");
        let reads_variable = |variable: &str| {
            is_own_server || ["HOME", "PGPASSFILE", "PGSSLROOTCERT"].contains(&variable)
        };
        let mut candidates: Vec<_> = own
            .filter_map(|address| Database::try_new(&self.name, &address, events.clone()).ok())
            .collect();
        candidates.push(Database::with_environment(
            &self.name,
            &shared,
            &reads_variable,
            events.clone(),
        )?);
        Ok(candidates)
    }

    /// Reaches the database from this machine: by the first of its own addresses that leads there,
    /// or else by the shared parameters, with only those passwords that are kept for that very
    /// host. `configured` has this machine's addresses by name.
    pub(crate) async fn resolve(
        &self,
        configured: &BTreeMap<String, String>,
        events: &Events,
    ) -> Result<Arc<Database>> {
        let mut failure = None;
        for database in self.candidates(configured, events)? {
            match database.facts().await {
                Ok(facts) if facts.instance == self.instance => return Ok(database),
                Ok(_) => {}
                Err(error) => {
                    failure.get_or_insert(error);
                }
            }
        }
        let name = &self.name;
        let error = failure.unwrap_or_else(|| {
            Error::invalid(format!(
                "`{name}` is another database here than for the job"
            ))
        });
        Err(error.with_help(format!(
            "give the worker its own address of it: databases.{name} in its pramen.yaml, or \
             DATABASE_URL"
        )))
    }
}
