//! Which ledger a session uses, and moving or pruning its answers.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use pramen_udfs::ledger::{Ledger, SqliteLedger, copy};

use super::Session;
use crate::postgres::PostgresLedger;
use crate::{Error, Events, Result};

const FILE_NAME: &str = "ledger.sqlite";

/// A session's ledger, for maintenance.
#[derive(Debug)]
pub struct LedgerTools<'a> {
    reader: Arc<dyn Ledger>,
    writer: Arc<dyn Ledger>,
    events: &'a Events,
}

impl Session {
    /// The ledger in the database at `address`; or else the one that `pramen.ledger` names, or the
    /// file.
    pub fn ledger(&self, address: Option<&str>) -> Result<LedgerTools<'_>> {
        let database = address
            .map(|address| self.databases.reach(address, &self.events))
            .transpose()?;
        let [reader, writer] = [true, false].map(|read_only| match &database {
            Some(database) => Arc::new(PostgresLedger::new(Ok(Arc::clone(database)), read_only)),
            None => self.ledger_in(self.settings().ledger.as_deref(), read_only),
        });
        Ok(LedgerTools {
            reader,
            writer,
            events: &self.events,
        })
    }

    /// Without a name, the file in the state folder.
    pub(super) fn ledger_in(&self, database: Option<&str>, read_only: bool) -> Arc<dyn Ledger> {
        let name = database.unwrap_or_default();
        let mut known = self.ledgers.lock();
        let database = (!name.is_empty()).then(|| self.attached(name));
        if let Some(Err(error)) = database {
            return Arc::new(PostgresLedger::new(
                Err(error.at("pramen.ledger")),
                read_only,
            ));
        }
        let open = || -> Arc<dyn Ledger> {
            let file =
                SqliteLedger::new(self.config.state_dir().join(FILE_NAME), self.events.clone());
            match database {
                Some(database) => Arc::new(PostgresLedger::new(database, read_only)),
                None if read_only => Arc::new(file.read_only()),
                None => Arc::new(file),
            }
        };
        Arc::clone(
            known
                .entry((name.to_owned(), read_only))
                .or_insert_with(open),
        )
    }
}

impl LedgerTools<'_> {
    /// Writes every answer to a new file, which is itself a SQLite ledger. Returns their count.
    pub async fn export(&self, path: &Path) -> Result<u64> {
        let cannot =
            |error: &std::io::Error| Error::io(format!("cannot write {}", path.display()), error);
        if path.exists() {
            return Err(cannot(&std::io::ErrorKind::AlreadyExists.into()));
        }
        let folder = path
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        let draft = tempfile::Builder::new()
            .prefix(".pramen-")
            .tempfile_in(folder)
            .map_err(|error| cannot(&error))?;
        // Closing it folds its write-ahead log into the one file.
        let (count, _) = self
            .copy(
                &*self.reader,
                &SqliteLedger::new(draft.path(), Events::default()),
            )
            .await?;
        draft
            .persist_noclobber(path)
            .map_err(|error| cannot(&error.error))?;
        Ok(count)
    }

    /// Adds the answers of a SQLite ledger; a value that is here already stays. Returns how many
    /// the file has, and how many were taken.
    pub async fn import(&self, path: &Path) -> Result<(u64, u64)> {
        let size = path
            .metadata()
            .map_err(|error| Error::io(format!("cannot read {}", path.display()), &error))?
            .len();
        if size == 0 {
            return Err(Error::invalid(format!(
                "{} is empty, and so is no ledger",
                path.display()
            )));
        }
        self.copy(
            &SqliteLedger::new(path, Events::default()).read_only(),
            &*self.writer,
        )
        .await
    }

    async fn copy(&self, from: &dyn Ledger, to: &dyn Ledger) -> Result<(u64, u64)> {
        let open = from.batches().await?.len();
        if open > 0 {
            self.events.notice(format!(
                "{open} submitted batches are not collected yet, and are not copied; run their \
                 job with this ledger first, or their rows are paid for again"
            ));
        }
        copy(from, to).await
    }

    /// Removes the answers that meet every condition given, and says how many.
    pub async fn prune(&self, older_than: Option<Duration>, model: Option<&str>) -> Result<u64> {
        if self.reader.page(None, 1).await?.is_empty() {
            return Ok(0);
        }
        let before = older_than.map(|age| {
            chrono::Utc::now()
                .timestamp()
                .saturating_sub_unsigned(age.as_secs())
        });
        self.writer.prune(before, model.map(str::to_owned)).await
    }

    /// Gives up a submitted batch, so that its rows can be bought anew.
    pub async fn forget_batch(&self, id: &str) -> Result<()> {
        let open: Vec<String> = self
            .reader
            .batches()
            .await?
            .into_iter()
            .map(|(id, _)| id)
            .collect();
        if !open.iter().any(|own| own == id) {
            let error = Error::invalid(format!(
                "the ledger has no open batch {}",
                pramen_core::error::shown(id)
            ));
            return Err(if open.is_empty() {
                error
            } else {
                error.with_help(format!("it has {}", open.join(", ")))
            });
        }
        self.writer.close_batch(id).await.map(drop)
    }
}
