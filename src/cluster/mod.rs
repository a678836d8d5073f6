//! Running a statement on workers, with datafusion-distributed.
//!
//! That crate cuts a plan into stages and moves rows between them. Ours is the rest: what a worker
//! may be told and by whom, slicing, starting over when one is lost, and a link to each worker over
//! which it asks the coordinator for what only the coordinator has.

mod access;
mod cluster_exec;
mod codec;
mod crew;
mod link;
mod plan;
mod relay;
mod server;
mod share;
mod stage_exec;
mod watch_exec;

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;

pub(crate) use self::access::parse_workers;
pub(crate) use self::cluster_exec::{Assignment, ClusterExec};
pub(crate) use self::crew::WorkerHistory;
pub(crate) use self::plan::{on_workers, spread};
pub(crate) use self::server::{Resources, serve};

type Plan = Arc<dyn ExecutionPlan>;
