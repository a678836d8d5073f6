//! Locking a table, and making sure that it is still what a statement was planned for.

use tokio_postgres::error::SqlState;

use super::table::{Kind, Table};
use crate::postgres::connect::{Connection, has_code};
use crate::{Error, Fault, Result};

/// SQL that has the server resolve the names in `statement` and take its locks, but not run it.
pub(crate) fn analysis_of(statement: &str) -> String {
    let name = format!("pramen_{}", uuid::Uuid::new_v4().simple());
    format!("PREPARE {name} AS {statement}; DEALLOCATE {name}")
}

/// How a statement locks its table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// `ACCESS SHARE`.
    Read,
    /// `ROW EXCLUSIVE`.
    Write,
    /// `SHARE ROW EXCLUSIVE`: readers go on, and writers wait.
    ExcludeWriters,
    /// `ACCESS EXCLUSIVE`.
    ExcludeAll,
}

impl Table {
    /// Locks it for the rest of the transaction. A lock that keeps others out is taken in short
    /// tries. A weak one is only sent, and the next request tells how that went.
    pub(crate) async fn lock(&self, connection: &Connection, access: Access) -> Result<()> {
        let name = &self.name;
        let weak = match (access, self.kind) {
            (
                Access::ExcludeWriters | Access::ExcludeAll,
                Kind::Table | Kind::Partitioned | Kind::View,
            ) => {
                let mode = if access == Access::ExcludeAll {
                    "ACCESS EXCLUSIVE"
                } else {
                    "SHARE ROW EXCLUSIVE"
                };
                let lock = format!("a lock on {}", name.plain(connection.database_name()));
                return connection
                    .run_in_short_tries(&format!("LOCK {name} IN {mode} MODE"), &lock)
                    .await;
            }
            (Access::Read, _) | (_, Kind::View | Kind::MaterializedView) => {
                format!("SELECT FROM {name}")
            }
            _ => format!("DELETE FROM {name}"),
        };
        // Unlike LOCK, this needs no privilege on the whole table, and works on foreign tables and
        // materialized views.
        connection.send(analysis_of(&weak));
        Ok(())
    }

    /// Fails, so that the run starts over, unless a write that was planned for this is right for
    /// the table as it is now. Binary `COPY` would take one type's bytes for another's. The table
    /// must be locked.
    pub(crate) async fn check_unchanged(&self, connection: &Connection) -> Result<()> {
        self.check(connection, |now| {
            *now == Self {
                pages: now.pages,
                ..self.clone()
            }
        })
        .await
    }

    /// Like [`Self::check_unchanged`], for a read, which depends on the kind and the columns alone.
    pub(crate) async fn check_readable(&self, connection: &Connection) -> Result<()> {
        self.check(connection, |now| self.reads_as(now)).await
    }

    /// Whether a read that was planned for this is right for the table `now`.
    pub(crate) fn reads_as(&self, now: &Self) -> bool {
        let types = |table: &Self| -> Vec<_> {
            let columns = table.columns.iter().take(self.columns.len());
            columns
                .map(|column| {
                    (
                        column.name.clone(),
                        column.read_type(),
                        column.collation.clone(),
                    )
                })
                .collect()
        };
        self.kind == now.kind && types(self) == types(now)
    }

    /// Describes the table again, and fails with [`Fault::Contention`] unless it `is_same`.
    async fn check(
        &self,
        connection: &Connection,
        is_same: impl FnOnce(&Self) -> bool,
    ) -> Result<()> {
        let now = match Self::try_read(connection, &self.name).await {
            // The lock that was sent before this has found that the table is gone.
            Err(error) if has_code(&error, &SqlState::UNDEFINED_TABLE) => None,
            described => Self::parse(connection, connection.check(described)?)?,
        };
        if now.as_ref().is_some_and(is_same) {
            return Ok(());
        }
        let message = format!(
            "{} was altered after the statement was planned",
            self.name.plain(connection.database_name())
        );
        Err(Error::external(Fault::Contention, message))
    }
}

/// Does `work` in the same round trip as the `check` before it. If the check fails, its error is
/// returned, as it explains any failure of the work.
pub(crate) async fn after_check<T>(
    check: impl Future<Output = Result<()>>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let (checked, done) = futures::join!(check, work);
    checked.and(done)
}
