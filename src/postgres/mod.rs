//! PostgreSQL: connecting, reading, every way of writing, and what pramen keeps there.
//!
//! The modules form layers. Each imports only from the layers below it.
//!
//! | Layer | Module | Owns |
//! |---|---|---|
//! | 7 | `sink` | an append as a DataFusion `DataSink`, for other programs |
//! | 6 | `write` | each way of writing rows, behind the `Target` trait |
//! | 5 | `undo` | recording each write, and rolling back a run that has committed |
//! | 5 | `read` | scans of users' tables |
//! | 5 | `checkpoints`, `ledger` | the `CheckpointStore` and `Ledger` that live in a database |
//! | 4 | `transaction` | a run's transactions, two-phase commit, and recovery |
//! | 3 | `store` | the schema `pramen`, and the stored form of its records |
//! | 2 | `catalog` | users' tables: their descriptions, locks and indexes |
//! | 1 | `connect` | addresses, logging in, connections and their watchdog |
//! | 1 | `types` | PostgreSQL's types, and binary `COPY` to and from Arrow |

mod catalog;
mod checkpoints;
mod connect;
mod ledger;
mod read;
mod sink;
mod store;
mod transaction;
mod types;
pub(crate) mod undo;
pub(crate) mod write;

pub(crate) use self::catalog::{Alteration, Column, Kind, NewType, Table, TargetName};
pub(crate) use self::checkpoints::TableCheckpoints;
#[cfg(feature = "cluster")]
pub(crate) use self::connect::DatabaseReference;
pub use self::connect::LocalServer;
pub(crate) use self::connect::{Database, Databases};
pub(crate) use self::ledger::PostgresLedger;
pub(crate) use self::read::{PostgresTable, PushToServer, TableScan, compute_vectors_first};
pub use self::sink::PostgresSink;
pub use self::transaction::Recovered;
pub(crate) use self::transaction::{PostgresRun, Transaction, has_committed, recover};
pub(crate) use self::types::PgType;
pub(crate) use self::types::type_for_field;
pub use self::undo::{PastRun, PastWrite, Undone};
