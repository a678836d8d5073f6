//! The operator that calls a model, as DataFusion sees it: its properties, display and metrics.
//! The rows go through a [`window`], or in [`waves`] if the model works in batches.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pramen_core::Usage;

use super::evaluate::Evaluator;
use super::node::{Step, describe};
use super::{waves, window};
use crate::context::CallContext;
use crate::invoke::Invoker;
use crate::model::Model;

/// Appends the answers of one call to its input's rows, and keeps their order.
#[derive(Debug)]
pub(super) struct AskExec {
    pub(super) input: Arc<dyn ExecutionPlan>,
    pub(super) step: Step,
    pub(super) model: Arc<Model>,
    /// The guards, then the call's arguments.
    pub(super) expressions: Vec<Arc<dyn PhysicalExpr>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl AskExec {
    pub(super) fn try_new(
        input: Arc<dyn ExecutionPlan>,
        step: Step,
        model: Arc<Model>,
        expressions: Vec<Arc<dyn PhysicalExpr>>,
    ) -> DfResult<Self> {
        let below = input.schema();
        let schema = Arc::new(Schema::new_with_metadata(
            [&below.fields()[..], &[Arc::clone(&step.answer)]].concat(),
            below.metadata().clone(),
        ));
        let order = match input.output_partitioning().partition_count() {
            1 => input.output_ordering().cloned(),
            _ => None,
        };
        let equivalences = EquivalenceProperties::new_with_orderings(schema, order);
        let properties = PlanProperties::new(
            equivalences,
            Partitioning::UnknownPartitioning(1),
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Ok(Self {
            input,
            step,
            model,
            expressions,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }
}

impl DisplayAs for AskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("AskExec: ")?;
        describe(&self.step, &self.expressions, f)?;
        write!(f, ", model={}", self.model.name)?;
        if self.model.in_batches {
            f.write_str(", execution=batch")?;
        }
        Ok(())
    }
}

impl ExecutionPlan for AskExec {
    fn name(&self) -> &str {
        "AskExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    /// One partition is enough: the calls run as tasks of their own.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition])
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        self.expressions
            .iter()
            .try_fold(TreeNodeRecursion::Continue, |so_far, expr| {
                so_far.visit_sibling(|| visit(expr))
            })
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let input = children.pop().unwrap_or_else(|| Arc::clone(&self.input));
        Ok(Arc::new(Self::try_new(
            input,
            self.step.clone(),
            Arc::clone(&self.model),
            self.expressions.clone(),
        )?))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DfResult<SendableRecordBatchStream> {
        let calls = CallContext::of(context.session_config())?;
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let usage_metrics = UsageMetrics::new(&self.metrics, partition);
        let invoker = Invoker::new(
            &calls,
            Arc::clone(&self.model),
            self.step.call.on_error,
            move |usage| usage_metrics.add(usage),
        );
        let evaluator = Arc::new(Evaluator {
            invoker: Arc::new(invoker),
            step: self.step.clone(),
            expressions: self.expressions.clone(),
            schema: self.schema(),
            rejects: calls.rejects,
            elapsed_compute: baseline.elapsed_compute().clone(),
        });
        let input = self.input.execute(partition, Arc::clone(&context))?;
        // A dry run submits no batch, so it has nothing to hold rows for.
        let batches = if self.model.in_batches && !calls.ai.settings().dry_run {
            waves::answered(evaluator, input, context.memory_pool())
        } else {
            window::answered(evaluator, input, context.memory_pool())
        };
        let mut batches = batches.err_into();
        let recorded = futures::stream::poll_fn(move |task| {
            baseline.record_poll(batches.poll_next_unpin(task))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            recorded,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

/// What the operator has bought and reused, for `EXPLAIN ANALYZE`.
struct UsageMetrics {
    calls: Count,
    reused: Count,
    input_tokens: Count,
    output_tokens: Count,
    cost_micro_usd: Count,
    /// The exact cost so far. Only the sum is rounded, as one call may cost less than a millionth.
    cost_usd: Mutex<f64>,
}

impl UsageMetrics {
    fn new(metrics: &ExecutionPlanMetricsSet, partition: usize) -> Self {
        let counter = |name| {
            MetricBuilder::new(metrics)
                .with_type(MetricType::Summary)
                .counter(name, partition)
        };
        Self {
            calls: counter("calls"),
            reused: counter("reused"),
            input_tokens: counter("input_tokens"),
            output_tokens: counter("output_tokens"),
            cost_micro_usd: counter("cost_micro_usd"),
            cost_usd: Mutex::default(),
        }
    }

    fn add(&self, usage: Usage) {
        self.calls.add(usage.calls as usize);
        self.reused.add(usage.reused as usize);
        self.input_tokens.add(usage.input_tokens as usize);
        self.output_tokens.add(usage.output_tokens as usize);
        let mut cost_usd = self.cost_usd.lock();
        *cost_usd += usage.cost_usd;
        let micro_usd = (*cost_usd * 1e6).round() as usize;
        self.cost_micro_usd
            .add(micro_usd.saturating_sub(self.cost_micro_usd.value()));
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::AsArray;
    use datafusion::arrow::datatypes::Int64Type;
    use datafusion::common::tree_node::TreeNode;
    use datafusion::execution::SessionStateBuilder;
    use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryPool};
    use datafusion::execution::runtime_env::RuntimeEnvBuilder;
    use datafusion::prelude::SessionContext;
    use pramen_core::{Events, Options};

    use super::*;
    use crate::ledger::SqliteLedger;
    use crate::{Ai, AiSettings};

    const ROWS: usize = 5000;

    /// What became of a query for [`ROWS`] rows.
    struct Observed {
        /// The most that was reserved when a batch came out.
        peak_reserved: usize,
        metrics: MetricsSet,
    }

    /// Runs a call on a pool of `pool_bytes`, and checks that every row comes out, in order. It is
    /// a dry run, so nothing is sent.
    async fn run(pool_bytes: usize) -> Observed {
        let folder = tempfile::tempdir().unwrap();
        let ledger = SqliteLedger::new(folder.path().join("ledger"), Events::default()).read_only();
        let settings = AiSettings {
            dry_run: true,
            ..AiSettings::default()
        };
        let ai = Ai::new(Arc::new(ledger), Events::default()).with_settings(settings);
        let options = [
            ("provider", "openai-compat"),
            ("model", "m"),
            ("endpoint", "http://127.0.0.1:1"),
        ];
        ai.define(Model::try_new("m", Options::try_new(options).unwrap()).unwrap());
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(pool_bytes));
        let runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::clone(&pool));
        let builder = SessionStateBuilder::new_with_default_features()
            .with_runtime_env(runtime.build_arc().unwrap());
        let context = SessionContext::from(crate::install(builder, Arc::new(ai)).build());
        context
            .sql("SET datafusion.execution.target_partitions = 1")
            .await
            .unwrap();

        let query = format!("SELECT value, ai_filter(value, 'is odd') FROM range({ROWS})");
        let plan = context
            .sql(&query)
            .await
            .unwrap()
            .create_physical_plan()
            .await
            .unwrap();
        let mut batches = plan.execute(0, context.task_ctx()).unwrap();
        let mut values: Vec<i64> = Vec::new();
        let mut peak_reserved = 0;
        while let Some(batch) = batches.try_next().await.unwrap() {
            values.extend(batch.column(0).as_primitive::<Int64Type>().values());
            peak_reserved = peak_reserved.max(pool.reserved());
        }
        assert_eq!(values, Vec::from_iter(0..ROWS as i64));
        assert_eq!(pool.reserved(), 0);

        let mut metrics = None;
        plan.apply(|step| {
            if step.is::<AskExec>() {
                metrics = step.metrics();
            }
            Ok(TreeNodeRecursion::Continue)
        })
        .unwrap();
        Observed {
            peak_reserved,
            metrics: metrics.unwrap(),
        }
    }

    #[tokio::test]
    async fn it_holds_fewer_rows_in_a_smaller_pool_and_still_answers_them_all() {
        let ample = run(1 << 30).await.peak_reserved;
        let tight = run(5 << 20).await.peak_reserved;
        assert!(0 < tight && tight < ample, "{tight}, {ample}");
        assert_eq!(run(0).await.peak_reserved, 0);
    }

    #[tokio::test]
    async fn it_has_the_usual_metrics_besides_its_own() {
        let metrics = run(1 << 30).await.metrics;
        assert_eq!(metrics.output_rows(), Some(ROWS));
        assert!(metrics.elapsed_compute() > Some(0));
        assert_eq!(metrics.sum_by_name("calls").unwrap().as_usize(), ROWS);
    }
}
