//! Moving and pruning the answers in a session's ledger.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use pramen_udfs::ledger::{Ledger, SqliteLedger, copy};

use crate::catalog::{Access, Catalog};
use crate::postgres::PostgresLedger;
use crate::{Error, Events, Result};

/// A session's ledger, for maintenance.
#[derive(Debug)]
pub struct LedgerTools<'a> {
    reader: Arc<dyn Ledger>,
    writer: Arc<dyn Ledger>,
    events: &'a Events,
}

impl<'a> LedgerTools<'a> {
    /// For the ledger in the database at `address`; or else for the one that the settings name.
    pub(super) fn try_new(catalog: &'a Catalog, address: Option<&str>) -> Result<Self> {
        let resources = &catalog.resources;
        let open = |access| -> Result<Arc<dyn Ledger>> {
            let Some(address) = address else {
                return Ok(resources.ledger(&catalog.settings(), access));
            };
            let database = resources.databases.reach(address, &resources.events)?;
            Ok(Arc::new(PostgresLedger::new(
                Ok(database),
                access == Access::ReadOnly,
            )))
        };
        Ok(Self {
            reader: open(Access::ReadOnly)?,
            writer: open(Access::ReadWrite)?,
            events: &resources.events,
        })
    }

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
