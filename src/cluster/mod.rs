//! Running a statement on workers, with datafusion-distributed.
//!
//! That crate cuts a plan into stages and moves rows between them. Ours is the rest: what a worker
//! may be told and by whom, slicing, starting over when one is lost, and a link to each worker over
//! which it asks the coordinator for what only the coordinator has.
//!
//! The coordinator is the process that runs the job. An attempt is one try at a statement, with the
//! workers that are left; losing one of them ends it.
//!
//! - On the coordinator, [`placement`] decides what goes to workers, and [`cluster_exec`] makes the
//!   attempts. For each, [`pool`] opens the links and [`stages`] cuts the plan.
//! - On a worker, [`server`] accepts a link and sets up an [`attempt`]. Its tasks run beneath a
//!   [`watch_exec`], reach the coordinator through the [`client`], and write with [`stage_exec`].
//! - Both use [`access`], [`protocol`], [`codec`] and [`relay`].

mod access;
mod attempt;
mod client;
mod cluster_exec;
mod codec;
mod placement;
mod pool;
mod protocol;
mod relay;
mod resources;
mod server;
mod stage_exec;
mod stages;
mod status;
mod watch_exec;

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;

pub(crate) use self::access::parse_workers;
pub(crate) use self::cluster_exec::{Assignment, ClusterExec};
pub(crate) use self::placement::{on_workers, spread};
pub(crate) use self::pool::WorkerHistory;
pub(crate) use self::resources::WorkerResources;
pub(crate) use self::server::serve;

type Plan = Arc<dyn ExecutionPlan>;
