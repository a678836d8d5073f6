//! The operator that calls a model. It keeps a window of rows in progress across batches, and hands
//! them on in their order.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, MetricsSet,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties,
};
use futures::stream::FuturesOrdered;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use pramen_core::{Error, Result, Usage};
use tokio_util::sync::DropGuard;

use super::evaluate::{Evaluator, PIECE_ROWS};
use super::node::{Step, describe};
use crate::context::CallContext;
use crate::invoke::Invoker;
use crate::model::Model;

/// How far the others may run ahead of one slow call.
const WINDOW_ROWS: usize = 64 * PIECE_ROWS;
const WINDOW_BYTES: usize = 64 << 20;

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
        let order = input
            .output_ordering()
            .cloned()
            .filter(|_| input.output_partitioning().partition_count() == 1);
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

    /// Feeds `EXPLAIN ANALYZE`.
    fn meter(&self) -> impl Fn(Usage) + use<> {
        let counter = |name| {
            MetricBuilder::new(&self.metrics)
                .with_type(MetricType::Summary)
                .counter(name, 0)
        };
        let counters = [
            "calls",
            "reused",
            "input_tokens",
            "output_tokens",
            "cost_micro_usd",
        ]
        .map(counter);
        let total = Mutex::new(Usage::default());
        move |usage| {
            let mut total = total.lock();
            *total += usage;
            let values = [
                total.calls,
                total.reused,
                total.input_tokens,
                total.output_tokens,
                (total.cost_usd * 1e6).round() as u64,
            ];
            counters.iter().zip(values).for_each(|(counter, value)| {
                counter.add((value as usize).saturating_sub(counter.value()))
            });
        }
    }
}

impl DisplayAs for AskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("AskExec: ")?;
        describe(&self.step, &self.expressions, f)?;
        write!(
            f,
            ", model={}{}",
            self.model.name,
            if self.model.in_batches {
                ", execution=batch"
            } else {
                ""
            }
        )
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
        let in_batches = self.model.in_batches && !calls.ai.settings().dry_run;
        let invoker = Invoker::new(
            &calls,
            Arc::clone(&self.model),
            self.step.call.on_error,
            self.meter(),
        );
        let _halt = invoker.halt_on_drop();
        let evaluator = Arc::new(Evaluator {
            invoker: Arc::new(invoker),
            step: self.step.clone(),
            expressions: self.expressions.clone(),
            schema: self.schema(),
            rejects: calls.rejects,
        });
        let (input, demand) = (self.input.execute(partition, context)?, self.step.demand);
        let (done_rows, stage) = (
            MetricBuilder::new(&self.metrics).output_rows(partition),
            self.step.call.function.name(),
        );
        if in_batches {
            let batches = super::waves::answered(evaluator, input)
                .inspect_ok(move |batch| done_rows.add(batch.num_rows()));
            return Ok(Box::pin(RecordBatchStreamAdapter::new(
                self.schema(),
                batches.err_into(),
            )));
        }
        let window = Window {
            evaluator,
            input: Some(input),
            rest: None,
            pieces: FuturesOrdered::new(),
            demand,
            load: Load::default(),
            done_rows,
            _halt,
        };
        let batches = futures::stream::try_unfold(window, move |mut window| async move {
            Ok::<_, Error>(window.next(stage).await?.map(|batch| (batch, window)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.err_into(),
        )))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

#[derive(Debug, Clone, Copy, Default)]
struct Load {
    rows: usize,
    bytes: usize,
}

struct Window {
    evaluator: Arc<Evaluator>,
    input: Option<SendableRecordBatchStream>,
    /// What is left of the last input batch, and the bytes in each of its rows.
    rest: Option<(RecordBatch, usize)>,
    /// Tasks, so that a piece never sits on a model's permit while nobody polls it.
    pieces: FuturesOrdered<SpawnedTask<Result<(RecordBatch, Load)>>>,
    demand: Option<usize>,
    load: Load,
    done_rows: Count,
    _halt: DropGuard,
}

impl Window {
    /// How many more rows may be started.
    fn room(&self) -> usize {
        // Under a LIMIT, the rows that were not enough so far suggest how many more it will take.
        let rows = self.demand.map_or(WINDOW_ROWS, |demand| {
            demand.max(self.done_rows.value() / 2).clamp(1, WINDOW_ROWS)
        });
        let is_full = !self.pieces.is_empty()
            && (self.load.bytes >= WINDOW_BYTES
                || rows.saturating_sub(self.load.rows) < PIECE_ROWS.min(rows) / 2);
        if is_full {
            0
        } else {
            rows.saturating_sub(self.load.rows).min(PIECE_ROWS)
        }
    }

    async fn next(&mut self, stage: &str) -> Result<Option<RecordBatch>> {
        loop {
            while let Some((rest, row_bytes)) = self.rest.take() {
                let rows = self.room().min(rest.num_rows());
                if rows < rest.num_rows() {
                    self.rest = Some((rest.slice(rows, rest.num_rows() - rows), row_bytes));
                }
                if rows == 0 {
                    break;
                }
                let (evaluator, piece, load) = (
                    Arc::clone(&self.evaluator),
                    rest.slice(0, rows),
                    Load {
                        rows,
                        bytes: rows
                            * (row_bytes
                                + self.evaluator.step.call.function.typical_answer_bytes()),
                    },
                );
                self.load = Load {
                    rows: self.load.rows + load.rows,
                    bytes: self.load.bytes + load.bytes,
                };
                self.pieces.push_back(SpawnedTask::spawn(async move {
                    Ok((evaluator.answer(piece).await?, load))
                }));
            }
            let wants_input = self.rest.is_none() && self.room() > 0;
            let input = futures::future::OptionFuture::from(
                self.input
                    .as_mut()
                    .filter(|_| wants_input)
                    .map(StreamExt::next),
            );
            tokio::select! {
                biased;
                Some(done) = self.pieces.next() => {
                    let (batch, load) = done?.map_err(|error| error.in_stage(stage))?;
                    self.load = Load { rows: self.load.rows - load.rows, bytes: self.load.bytes - load.bytes };
                    self.done_rows.add(load.rows);
                    return Ok(Some(batch));
                }
                Some(read) = input => match read.transpose()? {
                    Some(batch) => {
                        self.evaluator.invoker.run.rows.lock().asked += batch.num_rows() as u64;
                        self.rest = batch.get_array_memory_size().checked_div(batch.num_rows()).map(|row_bytes| (batch, row_bytes));
                    }
                    None => self.input = None,
                },
                else => return Ok(None),
            }
        }
    }
}
