//! Carrying plans out: the runs of a job and their retries, drains, watching, standing queries and
//! reports.
//!
//! From the outside in:
//!
//! - [`script`] cuts a job into runs, once or, under [`mod@watch`], again and again. [`Prompt`]
//!   does so for typed statements.
//! - [`runs`] takes one run through its two phases, and starts it over if it loses a race.
//! - A [`Consumer`](consumer::Consumer) is given the plan of each statement. The [`executor`] does
//!   what it says, the [`dry_run`] only describes it, and a [`drain`] delivers one batch of a spool
//!   through it.

mod activity;
mod attempt;
mod consumed;
mod consumer;
mod drain;
mod dropped;
mod dry_run;
mod evolution;
mod executor;
mod explain;
mod exports;
mod iteration;
mod job;
mod local;
mod outlet;
mod output;
#[cfg(feature = "cli")]
mod prompt;
mod report;
mod reset;
mod runs;
mod savepoint;
mod script;
mod show;
mod standing;
mod table_target;
mod watch;
#[cfg_attr(not(feature = "cluster"), path = "no_workers.rs")]
mod workers;

pub(crate) use self::exports::recover_exports;
pub use self::job::Job;
pub(crate) use self::outlet::Outlets;
pub use self::output::Output;
#[cfg(feature = "cli")]
pub(crate) use self::output::stream_of;
#[cfg(feature = "cli")]
pub(crate) use self::prompt::Block;
#[cfg(feature = "cli")]
pub(crate) use self::prompt::Prompt;
pub use self::report::{Report, Status};
pub(crate) use self::script::{run_job, run_plan};
pub(crate) use self::watch::watch;
