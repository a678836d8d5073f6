//! Cutting a plan into stages, and those into tasks: how many there are, which files each reads,
//! and which worker gets it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result as DfResult;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExt, DistributedLeafExec,
    RouteTasksEvent, RouteTasksEventResponse, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
    SessionStateBuilderExt, WorkerResolver,
};
use pramen_udfs::ModelCall;
use tonic::codegen::http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::Plan;
use super::codec::PlanEncoder;
use super::pool::WorkerPool;
use super::protocol::ATTEMPT_HEADER;
use crate::run::scan::{Scan, ScanExec, scans_of};
use crate::source::FileScan;
use crate::{Error, Result};

/// The scan of files that `plan` is, if workers can share it.
pub(super) fn divisible(plan: &Plan) -> Option<Arc<FileScan>> {
    // With one partition, the operators above it were planned to see all of its rows.
    if !plan.is::<ScanExec>() || plan.output_partitioning().partition_count() <= 1 {
        return None;
    }
    let scan = scans_of::<FileScan>(plan).pop()?;
    scan.is_divisible().then_some(scan)
}

/// Divides a scan of files into a slice for each task of its stage.
fn slices(event: ScaleUpLeafNodeEvent) -> Option<DfResult<ScaleUpLeafNodeEventResponse>> {
    let partitions = event.plan.output_partitioning().partition_count();
    let slices = divisible(event.plan)?
        .split_evenly(event.task_count)
        .into_iter()
        .map(|scan| ScanExec::in_partitions(scan, partitions));
    Some(
        DistributedLeafExec::try_new(Arc::clone(event.plan), slices)
            .map(|leaf| ScaleUpLeafNodeEventResponse::new(Arc::new(leaf))),
    )
}

/// How many tasks an operator can use: one for each file of a scan, and for a call to a model as
/// many as there are workers, however few its bytes.
fn task_count(event: DesiredTaskCountEvent<'_>) -> Option<DfResult<DesiredTaskCountEventResponse>> {
    const ALL: usize = u16::MAX as usize;
    let count = match ModelCall::of(event.plan) {
        Some(_) => ALL,
        None => divisible(event.plan)?.files.len(),
    };
    Some(Ok(DesiredTaskCountEventResponse::desired(count)))
}

/// Deals a stage's `tasks` out to the workers in turn, if there are enough for all. In every stage
/// a hash then leads to the same worker, where equal calls are shared.
fn route(urls: &[Url], tasks: usize) -> Option<DfResult<RouteTasksEventResponse>> {
    if tasks < urls.len() {
        return None;
    }
    let in_turn = urls.iter().cycle().take(tasks).cloned().collect();
    Some(Ok(RouteTasksEventResponse::new(in_turn)))
}

/// A planner that returns a plan which is made already. datafusion-distributed takes its input only
/// from a planner.
#[derive(Debug)]
struct Planned(Plan);

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> DfResult<Plan> {
        Ok(Arc::clone(&self.0))
    }
}

/// Tells datafusion-distributed which workers there are.
struct Workers(Vec<Url>);

impl WorkerResolver for Workers {
    fn get_urls(&self) -> DfResult<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// `plan` cut into stages for `pool`, and the context to execute it in.
pub(super) async fn distribute(
    plan: Plan,
    pool: &WorkerPool,
    context: &TaskContext,
) -> Result<(Plan, Arc<TaskContext>)> {
    let attempt = HeaderValue::try_from(pool.attempt.to_string()).map_err(Error::internal)?;
    let attempt_header = (HeaderName::from_static(ATTEMPT_HEADER), attempt);
    let encoder = PlanEncoder {
        relays: Arc::clone(&pool.relays),
    };
    let urls = pool.urls();
    let state = SessionStateBuilder::new()
        .with_config(context.session_config().clone())
        .with_runtime_env(context.runtime_env())
        .with_query_planner(Arc::new(Planned(plan)))
        .with_distributed_planner()
        .with_distributed_worker_resolver(Workers(pool.urls()))
        .with_distributed_channel_resolver(pool.channels.clone())
        .with_distributed_user_codec(encoder)
        .with_distributed_desired_task_count_handler(task_count)
        .with_distributed_scale_up_leaf_node_handler(slices)
        .with_distributed_route_tasks_handler(move |event: RouteTasksEvent| {
            route(&urls, event.task_count)
        })
        .with_distributed_passthrough_headers(HeaderMap::from_iter([attempt_header]))?
        .with_distributed_metrics_collection(false)?
        // A stage of one task would stay on the coordinator.
        .with_distributed_max_tasks_per_stage(pool.urls().len().max(2))?
        .build();
    let staged = state
        .query_planner()
        .create_physical_plan(&LogicalPlan::default(), &state)
        .await?;
    Ok((staged, state.task_ctx()))
}
