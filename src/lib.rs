//! SQL over files, with language models, into PostgreSQL.
//!
//! A [`Session`] runs [`Job`]s, as the `pramen` command does. It prints nothing and handles no
//! signals: rows go to an [`Output`], and progress to [`Events`].
//!
//! ```
//! use pramen::{Config, Events, Job, Session, Status};
//!
//! # #[tokio::main]
//! # async fn main() -> pramen::Result<()> {
//! let mut session = Session::try_new(Config::default(), Events::default())?;
//! let job = Job::new("SELECT $order ->> 'item' AS item")
//!     .with_parameter("order", r#"{"item": "bolt"}"#);
//! let mut rows = Vec::new();
//! let reports = session.run(&job, &mut rows).await;
//!
//! assert_eq!(reports[0].status, Status::Committed);
//! assert_eq!(rows[0].num_rows(), 1);
//! session.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! [`install`] adds pramen to a `SessionContext` of your own.
//!
//! ```
//! use pramen::datafusion::prelude::SessionContext;
//! use pramen::{Config, Events, Job};
//!
//! # #[tokio::main]
//! # async fn main() -> pramen::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! # let address = format!("local:{}/pg", folder.path().display());
//! let context = SessionContext::new();
//! let config = Config::default().with_database("pg", address);
//! let pramen = pramen::install(&context, config, Events::default())?;
//!
//! // A job has all our statements.
//! let job = Job::new("CREATE TABLE pg.parts (id serial, name text)");
//! let reports = pramen.run(&job, &mut Vec::new()).await;
//! assert_eq!(reports[0].error, None);
//!
//! // The context reads and writes the database, and the server fills in `id`.
//! context.sql("INSERT INTO pg.parts (name) VALUES ('bolt')").await?.collect().await?;
//! assert_eq!(context.sql("SELECT * FROM pg.parts WHERE id = 1").await?.count().await?, 1);
//! pramen.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! [`PostgresSink`] is the PostgreSQL writer alone, for a DataFusion plan of your own, and
//! [`pramen_udfs`] has the `ai.*` functions alone.

#![warn(missing_docs)]

// Each module imports only from those below it, and `postgres`, `source` and `spool` do not know
// each other.
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;

mod address;
mod session;

mod exec;

mod plan;

mod catalog;

mod config;

#[cfg(feature = "cluster")]
mod cluster;

mod export;

mod postgres;
mod source;
mod spool;

mod dialect;

mod sql;

mod write;

mod checkpoint;

mod run;

mod value;

pub use datafusion;
use pramen_core::Options;
pub use pramen_core::{
    Activity, Cause, Class, Error, Event, Events, Fault, ModelUsage, Result, Usage, UsageByModel,
};
pub use pramen_udfs::AiPlanner;
use pramen_udfs::Model;

pub use self::config::Config;
pub use self::exec::{Job, Output, Report, Status};
pub use self::postgres::{LocalServer, PastRun, PastWrite, PostgresSink, Recovered, Undone};
pub use self::run::{Counts, FileReport, TargetCounts};
pub use self::session::{LedgerTools, Pramen, RollbackOptions, Session, install, with_defaults};
