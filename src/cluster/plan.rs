//! Which plans are worth a cluster, and how they are cut into tasks.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DfResult;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::{ChildrenPropertiesMode, ReplaceChildrenOptions};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExt, DistributedLeafExec,
    RouteTasksEvent, RouteTasksEventResponse, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
    SessionStateBuilderExt, WorkerResolver,
};
use pramen_udfs::{ModelCall, spread_calls, waits_for_batches};
use tonic::codegen::http::{HeaderMap, HeaderName, HeaderValue};
use url::Url;

use super::codec::Codec;
use super::crew::Crew;
use super::link::{ATTEMPT_HEADER, garbled};
use super::relay::Kept;
use super::{Assignment, ClusterExec, Plan};
use crate::Result;
use crate::run::scan::{Scan, ScanExec, scans_of};
use crate::source::FileScan;

/// With one partition, the operators above it were planned to see all of its rows.
fn divisible(plan: &Plan) -> Option<Arc<FileScan>> {
    let is_candidate = plan.is::<ScanExec>() && plan.output_partitioning().partition_count() > 1;
    is_candidate
        .then(|| scans_of::<FileScan>(plan).pop())
        .flatten()
        .filter(|scan| scan.is_divisible())
}

/// A provider's batch is one piece of work, wherever it is sent from.
fn stays_here(plan: &Plan) -> Result<bool> {
    Ok(waits_for_batches(plan)
        || plan.exists(|step| Ok(step.is::<AnalyzeExec>() || step.is::<RecursiveQueryExec>()))?)
}

/// A plan with the rows of `plan`, in which workers do what they can.
pub(crate) fn on_workers(plan: Plan, assignment: &Assignment) -> Result<Plan> {
    if let Some(whole) = spread(&plan)? {
        return Ok(ClusterExec::plan(whole, assignment.clone()));
    } else if stays_here(&plan)? {
        return Ok(plan);
    }
    // A scalar subquery hands its value over in memory, so only the calls can leave, with their
    // rows relayed.
    let is_subquery = |expr: &Arc<dyn PhysicalExpr>| {
        expr.exists(|part| Ok(part.is::<ScalarSubqueryExpr>()))
            .unwrap_or(true)
    };
    let islands = spread_calls(plan)?.data.transform_up(|merge| {
        let ask = merge
            .downcast_ref::<CoalescePartitionsExec>()
            .map(CoalescePartitionsExec::input);
        let ask = ask.filter(|ask| {
            ModelCall::of(ask).is_some_and(|(_, expressions)| !expressions.iter().any(is_subquery))
        });
        let Some((ask, shuffle)) = ask.and_then(|ask| {
            Some((
                ask,
                ask.children().pop()?.downcast_ref::<RepartitionExec>()?,
            ))
        }) else {
            return Ok(Transformed::no(merge));
        };
        let rows = ScanExec::in_partitions(Kept(Arc::clone(shuffle.input())), 1);
        let rows = Arc::new(RepartitionExec::try_new(
            rows,
            shuffle.partitioning().clone(),
        )?);
        let ask = Arc::clone(ask).replace_children(
            vec![rows],
            ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute),
        )?;
        Ok(Transformed::yes(ClusterExec::plan(
            Arc::new(CoalescePartitionsExec::new(ask)),
            assignment.clone(),
        )))
    });
    Ok(islands?.data)
}

/// All of `plan` as workers would share it; nothing if they have nothing to share, or could not.
pub(crate) fn spread(plan: &Plan) -> Result<Option<Plan>> {
    if stays_here(plan)? || plan.exists(|step| Ok(step.is::<ScalarSubqueryExec>()))? {
        return Ok(None);
    }
    let spread = spread_calls(Arc::clone(plan))?;
    let is_worth_it = spread.transformed || plan.exists(|step| Ok(divisible(step).is_some()))?;
    Ok(is_worth_it.then_some(spread.data))
}

fn slices(event: ScaleUpLeafNodeEvent) -> Option<DfResult<ScaleUpLeafNodeEventResponse>> {
    let partitions = event.plan.output_partitioning().partition_count();
    let slices = divisible(event.plan)?
        .divided(event.task_count)
        .into_iter()
        .map(|scan| ScanExec::in_partitions(scan, partitions));
    Some(
        DistributedLeafExec::try_new(Arc::clone(event.plan), slices)
            .map(|leaf| ScaleUpLeafNodeEventResponse::new(Arc::new(leaf))),
    )
}

/// A call gets every worker, however few its bytes.
fn tasks(event: DesiredTaskCountEvent<'_>) -> Option<DfResult<DesiredTaskCountEventResponse>> {
    const ALL: usize = u16::MAX as usize;
    let count = ModelCall::of(event.plan)
        .map(|_| ALL)
        .or_else(|| Some(divisible(event.plan)?.files.len()));
    count.map(|count| Ok(DesiredTaskCountEventResponse::desired(count)))
}

/// The crate plans only from the logical plan on, so this stands in for the planner that has run.
#[derive(Debug)]
struct Planned(Plan);

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> DfResult<Plan> {
        Ok(Arc::clone(&self.0))
    }
}

struct Workers(Vec<Url>);

impl WorkerResolver for Workers {
    fn get_urls(&self) -> DfResult<Vec<Url>> {
        Ok(self.0.clone())
    }
}

/// `plan` cut into stages for `crew`, and the context to execute it in.
pub(super) async fn distribute(
    plan: Plan,
    crew: &Crew,
    context: &TaskContext,
) -> Result<(Plan, Arc<TaskContext>)> {
    let attempt = HeaderValue::try_from(crew.attempt.to_string()).map_err(garbled)?;
    let urls = crew.urls();
    let state = SessionStateBuilder::new()
        .with_config(context.session_config().clone())
        .with_runtime_env(context.runtime_env())
        .with_query_planner(Arc::new(Planned(plan)))
        .with_distributed_planner()
        .with_distributed_worker_resolver(Workers(crew.urls()))
        .with_distributed_channel_resolver(crew.channels.clone())
        .with_distributed_user_codec(Codec::Coordinator(Arc::clone(&crew.desk.relays)))
        .with_distributed_desired_task_count_handler(tasks)
        .with_distributed_scale_up_leaf_node_handler(slices)
        .with_distributed_route_tasks_handler(move |event: RouteTasksEvent| {
            // In every stage a hash then leads to the same worker, where equal calls are shared.
            let in_turn = || {
                urls.iter()
                    .cycle()
                    .take(event.task_count)
                    .cloned()
                    .collect()
            };
            (event.task_count >= urls.len()).then(|| Ok(RouteTasksEventResponse::new(in_turn())))
        })
        .with_distributed_passthrough_headers(HeaderMap::from_iter([(
            HeaderName::from_static(ATTEMPT_HEADER),
            attempt,
        )]))?
        .with_distributed_metrics_collection(false)?
        // A stage of one task would stay on the coordinator.
        .with_distributed_max_tasks_per_stage(crew.urls().len().max(2))?
        .build();
    Ok((
        state
            .query_planner()
            .create_physical_plan(&LogicalPlan::default(), &state)
            .await?,
        state.task_ctx(),
    ))
}
