//! Getting a connection to a server, and watching over it. Nothing here knows of tables or runs.
//!
//! - A [`Database`] is an address and a small pool of [`Connection`]s; [`Databases`] has a
//!   session's by name. `local` starts a private server, and `reference` names a database to a
//!   worker.
//! - `conninfo` reads the address as libpq does, and `login` reaches a server by it, with the help
//!   of `tls`, `require_auth` and `observed`.
//! - While a connection waits, `watchdog` finds out why, over the second connection of `lookout`.
//!   `lock_retry` takes strong locks in short tries.
//! - `failure` turns the driver's errors into ours.

mod connection;
mod conninfo;
mod database;
mod databases;
mod failure;
mod local;
mod lock_retry;
mod login;
mod lookout;
mod observed;
#[cfg(feature = "cluster")]
mod reference;
mod require_auth;
mod settings;
mod tls;
mod watchdog;

pub(super) use self::connection::{COMMIT, Connection, Parameters, READ_COMMITTED, SHUTDOWN_GRACE};
pub(crate) use self::database::Database;
pub(super) use self::database::database_identity;
pub(crate) use self::databases::Databases;
pub(super) use self::failure::{has_code, is_statement_error};
pub use self::local::LocalServer;
pub(super) use self::lookout::RUN_LOCK;
#[cfg(feature = "cluster")]
pub(crate) use self::reference::DatabaseReference;
pub(super) use self::settings::in_utc;
pub(super) use self::watchdog::HEARTBEAT_INTERVAL;
