//! [`Job`]: the SQL to run, and how.

use std::collections::HashMap;
use std::sync::Arc;

use pramen_udfs::Consent;
use tokio_util::sync::CancellationToken;

use crate::catalog::Catalog;
use crate::plan::{Commits, refuse_overlaps, thread};
use crate::sql::{Names, Parsed};
use crate::{Error, Result};

/// A job's text, and how to run it.
#[derive(Clone, Default)]
pub struct Job {
    pub(super) sql: String,
    pub(super) name: Option<String>,
    parameters: HashMap<String, String>,
    pub(super) dry_run: bool,
    pub(super) cancel: CancellationToken,
    /// Gives each statement someone to ask before it buys answers.
    pub(crate) consent: Option<Arc<dyn Fn() -> Arc<dyn Consent> + Send + Sync>>,
    /// It was written for a new session, so its definitions replace those of this one.
    pub(crate) may_redefine: bool,
}

impl Job {
    /// A job of one or more statements.
    pub fn new(sql: impl Into<String>) -> Self {
        Self {
            sql: sql.into(),
            ..Self::default()
        }
    }

    /// What [`Session::runs`](crate::Session::runs) calls it.
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self {
            name: Some(name.into()),
            ..self
        }
    }

    /// Gives `$name` a value. One that is not given is looked for in the environment.
    #[must_use]
    pub fn with_parameter(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.parameters.insert(name.into(), value.into());
        self
    }

    /// Only says what the job would do: nothing is written, and no model is called.
    #[must_use]
    pub fn with_dry_run(self, dry_run: bool) -> Self {
        Self { dry_run, ..self }
    }

    /// Rolls the current run back, and ends the job, when `cancel` is cancelled.
    #[must_use]
    pub fn with_cancellation(self, cancel: CancellationToken) -> Self {
        Self { cancel, ..self }
    }

    /// Parses all of its statements, and checks them against each other, before any is run.
    pub(super) async fn parse(&self, catalog: &Catalog, commits: Commits) -> Result<Vec<Parsed>> {
        let parameters = self.parameters.clone();
        let parameter = move |name: &str| {
            parameters
                .get(name)
                .cloned()
                .or_else(|| std::env::var(name).ok())
        };
        let names = Names {
            macros: catalog.definitions.macros.clone(),
            databases: catalog.resources.database_names().into_iter().collect(),
            spools: catalog
                .definitions
                .spools()
                .map(|spool| spool.name.clone())
                .collect(),
        };
        let sql = self.sql.clone();
        let parse = thread::run(async move { crate::sql::parse_job(&sql, &parameter, names) });
        let statements = self
            .cancel
            .run_until_cancelled(parse)
            .await
            .ok_or_else(Error::cancelled)???;
        refuse_overlaps(catalog, &self.sql, &statements, commits).await?;
        Ok(statements)
    }
}
