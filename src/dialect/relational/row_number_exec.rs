//! `row_number()` over sorted rows, a batch at a time.
//!
//! `DISTINCT ON` and a subquery's `LIMIT` number the rows of many small groups. DataFusion's window
//! operator keeps a buffer for each group, which costs several times as much as the sort.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::arrow::compute::{concat, partition};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::functions_window::row_number::RowNumber;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::window::StandardWindowExpr;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowUDFExpr};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputOrderMode, PlanProperties,
};
use futures::StreamExt;

type Plan = Arc<dyn ExecutionPlan>;
type Key = Arc<dyn PhysicalExpr>;

/// Puts a [`RowNumberExec`] wherever one will do. It must come after the rules that need to know
/// which order an operator requires.
#[derive(Debug)]
pub(super) struct NumberRows;

impl PhysicalOptimizerRule for NumberRows {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> DfResult<Plan> {
        Ok(plan.transform_up(with_own_operator)?.data)
    }

    fn name(&self) -> &str {
        "NumberRows"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

fn with_own_operator(step: Plan) -> DfResult<Transformed<Plan>> {
    Ok(match partition_keys(&step) {
        Some(keys) => Transformed::yes(Arc::new(RowNumberExec {
            window: step,
            keys,
            metrics: ExecutionPlanMetricsSet::new(),
        })),
        None => Transformed::no(step),
    })
}

/// The keys of the partitions of `step`, if it only numbers rows that come sorted by them.
fn partition_keys(step: &Plan) -> Option<Vec<Key>> {
    let window = step.downcast_ref::<BoundedWindowAggExec>()?;
    let [call] = window.window_expr() else {
        return None;
    };
    let standard = call.as_any().downcast_ref::<StandardWindowExpr>()?;
    let function = standard.get_standard_func_expr().as_any();
    let is_row_number = function.downcast_ref::<WindowUDFExpr>()?.fun().inner();
    (is_row_number.is::<RowNumber>() && window.input_order_mode == InputOrderMode::Sorted)
        .then(|| call.partition_by().to_vec())
}

#[derive(Debug)]
pub(crate) struct RowNumberExec {
    /// DataFusion's operator for the same work, whose input and properties this one has.
    pub(crate) window: Plan,
    keys: Vec<Key>,
    metrics: ExecutionPlanMetricsSet,
}

/// Numbers the rows of one stream.
struct Counter {
    keys: Vec<Key>,
    /// The keys of the last row so far, and its number.
    last: Option<(Vec<ArrayRef>, u64)>,
}

impl Counter {
    fn numbers(&mut self, batch: &RecordBatch) -> DfResult<UInt64Array> {
        let rows = batch.num_rows();
        if rows == 0 {
            return Ok(UInt64Array::from_value(0, 0));
        }
        let mut keys = Vec::new();
        for key in &self.keys {
            keys.push(key.evaluate(batch)?.into_array(rows)?);
        }
        let mut before = match &self.last {
            Some((last, number)) if goes_on(last, &keys)? => *number,
            _ => 0,
        };
        let mut numbers = Vec::with_capacity(rows);
        for length in run_lengths(&keys, rows)? {
            numbers.extend(before + 1..=before + length as u64);
            before = 0;
        }
        let last_keys = keys.iter().map(|key| key.slice(rows - 1, 1)).collect();
        self.last = numbers.last().map(|number| (last_keys, *number));
        Ok(numbers.into())
    }
}

/// The length of each run of equal `keys`, which have this many `rows`.
fn run_lengths(keys: &[ArrayRef], rows: usize) -> DfResult<Vec<usize>> {
    if keys.is_empty() {
        return Ok(vec![rows]);
    }
    let runs = partition(keys)?.ranges();
    Ok(runs.iter().map(|run| run.len()).collect())
}

/// Whether the first row of `keys` equals the one row of `last`.
fn goes_on(last: &[ArrayRef], keys: &[ArrayRef]) -> DfResult<bool> {
    let mut pairs = Vec::new();
    for (last, next) in last.iter().zip(keys) {
        pairs.push(concat(&[last, &next.slice(0, 1)])?);
    }
    Ok(run_lengths(&pairs, 2)?.len() == 1)
}

impl DisplayAs for RowNumberExec {
    fn fmt_as(&self, _: DisplayFormatType, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let keys: Vec<String> = self.keys.iter().map(ToString::to_string).collect();
        write!(out, "RowNumberExec: partition_by=[{}]", keys.join(", "))
    }
}

impl ExecutionPlan for RowNumberExec {
    fn name(&self) -> &str {
        "RowNumberExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.window.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.window.children()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Key) -> DfResult<TreeNodeRecursion>,
    ) -> DfResult<TreeNodeRecursion> {
        self.window.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> DfResult<Plan> {
        let mut children = children.into_iter();
        let replace = |old| Ok(Transformed::yes(children.next().unwrap_or(old)));
        let window = Arc::clone(&self.window).map_children(replace)?;
        Ok(with_own_operator(window.data)?.data)
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DfResult<SendableRecordBatchStream> {
        let Some(input) = self.window.children().pop() else {
            return self.window.execute(partition, context);
        };
        let schema = self.schema();
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let mut counter = Counter {
            keys: self.keys.clone(),
            last: None,
        };
        let batches = input.execute(partition, context)?.map(move |batch| {
            let batch = batch?;
            let _timer = baseline.elapsed_compute().timer();
            let mut columns = batch.columns().to_vec();
            columns.push(Arc::new(counter.numbers(&batch)?));
            baseline.record_output(batch.num_rows());
            Ok(RecordBatch::try_new(Arc::clone(&schema), columns)?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
