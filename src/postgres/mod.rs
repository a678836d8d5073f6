//! PostgreSQL: connecting, its catalog, reading, every way of writing, and what pramen keeps there.

mod catalog;
mod checkpoints;
mod connection;
mod conninfo;
mod database;
mod decode;
mod encode;
mod failure;
mod ledger;
mod local;
mod locks;
mod login;
mod lookout;
mod numeric;
mod pushdown;
mod recovery;
#[cfg(feature = "cluster")]
mod reference;
mod require_auth;
mod scan;
mod sink;
mod store;
mod tls;
mod transaction;
mod types;
pub(crate) mod undo;
mod watchdog;
mod wire;
mod witness;
pub(crate) mod write;

pub(crate) use self::catalog::{Kind, Table};
pub(crate) use self::checkpoints::TableStore;
pub(crate) use self::database::{Database, Databases};
pub(crate) use self::ledger::PostgresLedger;
pub use self::local::LocalServer;
pub use self::recovery::Recovered;
pub(crate) use self::recovery::recover;
#[cfg(feature = "cluster")]
pub(crate) use self::reference::Reference;
pub(crate) use self::scan::{PostgresTable, TableScan};
pub use self::sink::PostgresSink;
pub(crate) use self::transaction::{PostgresRun, Transaction};
pub use self::undo::{PastRun, PastWrite, Undone};
pub(crate) use self::witness::has_committed;

/// The type of the column that `CREATE TABLE AS` makes for `field`.
pub(crate) fn type_for_field(field: &datafusion::arrow::datatypes::Field) -> String {
    types::PgType::for_field(field).1
}
