//! From a parsed statement to its plan: what it reads, what it writes, and what it may skip.
//!
//! Planning has two steps, as in DataFusion:
//!
//! 1. The [`Binder`] resolves the statement's names, and gives a [`StatementPlan`]. That needs no
//!    file and no server, so the checks over a whole job use it before anything runs.
//! 2. The [`PhysicalPlanner`] lists files, reads tables' definitions and checkpoints as one run
//!    sees them, and gives the operators to execute.
//!
//! Neither step knows what the plan is for. Running it, a dry run, `EXPLAIN` and a drain are
//! different consumers of the same plan, and only a consumer claims files or changes a target.

mod binder;
mod branches;
mod column_types;
mod derived;
mod drain;
mod effects;
mod filters;
mod history;
mod increment;
mod lineage;
mod memo;
mod names;
mod overlap;
mod pending_ddl;
pub(crate) mod physical;
mod progress;
mod query;
mod resume;
mod resumed;
mod row_filters;
mod run_context;
mod settling;
mod statement;
mod table_log;
#[cfg(test)]
mod tests;
pub(crate) mod thread;
mod tracker;
mod used_names;

pub(crate) use self::binder::Binder;
pub(crate) use self::drain::DrainPlan;
pub(crate) use self::effects::{Effects, may_use_database};
pub(crate) use self::history::{History, Outlook};
pub(crate) use self::overlap::{Commits, refuse_overlaps};
pub(crate) use self::pending_ddl::PendingDdl;
pub(crate) use self::physical::PhysicalPlanner;
pub(crate) use self::query::Query;
pub(crate) use self::run_context::RunContext;
pub(crate) use self::settling::{SETTLING_TIME, SettlingFiles};
pub(crate) use self::statement::{Action, ResetPlan, SessionAction, StatementPlan, WritePlan};
pub(crate) use self::tracker::ProgressPlan;
