//! Accounting for the batches that go into a write: their metrics, and their memory.

use std::task::{Context, Poll};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricCategory, MetricType,
};
use futures::StreamExt;

use crate::Result;
use crate::run::StatementContext;
use crate::run::memory::{BatchMemory, BatchReservation};
use crate::run::stream::Batches;

/// The account of one stream of batches that a write takes in.
pub(crate) struct Intake {
    /// The metric `input_rows`.
    rows: Count,
    /// The metric `input_bytes`: the size of the batches in memory, not of what the target is sent.
    bytes: Count,
    memory: BatchMemory,
    /// The reservation for the batch that the sink is working on.
    in_hand: Option<BatchReservation>,
}

impl Intake {
    /// The account for a `partition` of `operator`, whose metrics are added to `metrics`.
    pub(crate) fn try_new(
        operator: &str,
        context: &TaskContext,
        metrics: &ExecutionPlanMetricsSet,
        partition: usize,
    ) -> Result<Self> {
        let statement = StatementContext::of(context)?;
        let counter = |name: &'static str, category| {
            MetricBuilder::new(metrics)
                .with_type(MetricType::Summary)
                .with_category(category)
                .counter(name, partition)
        };
        Ok(Self {
            rows: counter("input_rows", MetricCategory::Rows),
            bytes: counter("input_bytes", MetricCategory::Bytes),
            memory: BatchMemory::new(operator, context, &statement.run.buffered),
            in_hand: None,
        })
    }

    /// `batches`, each of which is counted, and stays reserved until the next is asked for.
    ///
    /// A write cannot hold less than one batch, so it goes on unreserved if the pool refuses.
    pub(crate) fn track(mut self, mut batches: Batches) -> Batches {
        futures::stream::poll_fn(move |context| self.poll_next(&mut batches, context)).boxed()
    }

    fn poll_next(
        &mut self,
        batches: &mut Batches,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<RecordBatch>>> {
        self.in_hand = None;
        let polled = batches.poll_next_unpin(context);
        if let Poll::Ready(Some(Ok(batch))) = &polled {
            let bytes = get_record_batch_memory_size(batch);
            self.rows.add(batch.num_rows());
            self.bytes.add(bytes);
            self.in_hand = self.memory.try_reserve(bytes);
        }
        polled
    }
}
