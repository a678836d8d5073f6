//! The operator at the top of a write. It ends phase one, and leaves phase two to the run.

use std::fmt;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Distribution, EquivalenceProperties};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, InputDistributionRequirements, Partitioning,
    PlanProperties,
};
use futures::TryStreamExt;
use tokio::sync::OnceCell;

use super::{Progress, Sink, Target};
use crate::Result;
use crate::run::{StatementContext, over_one_input, with_config};

static RECEIPT: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![Field::new(
        "count",
        DataType::UInt64,
        false,
    )]))
});

pub(crate) fn receipt_properties(partitions: usize) -> Arc<PlanProperties> {
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(Arc::clone(&RECEIPT)),
        Partitioning::UnknownPartitioning(partitions),
        EmissionType::Final,
        Boundedness::Bounded,
    ))
}

/// A stream of one row: the count that `work` ends with.
pub(crate) fn receipt(
    work: impl Future<Output = Result<u64>> + Send + 'static,
) -> SendableRecordBatchStream {
    let row = async {
        Ok(RecordBatch::try_new(
            Arc::clone(&RECEIPT),
            vec![Arc::new(UInt64Array::from(vec![work.await?]))],
        )?)
    };
    Box::pin(RecordBatchStreamAdapter::new(
        Arc::clone(&RECEIPT),
        futures::stream::once(row),
    ))
}

/// The sum of the counts in a stream of receipts.
pub(crate) async fn read_receipts(receipts: SendableRecordBatchStream) -> Result<u64> {
    let count = |batch: &RecordBatch| {
        batch
            .column(0)
            .as_primitive::<UInt64Type>()
            .values()
            .iter()
            .sum::<u64>()
    };
    Ok(receipts
        .try_fold(0, |sum, batch| std::future::ready(Ok(sum + count(&batch))))
        .await?)
}

#[derive(Debug, Clone)]
pub(super) struct CommitExec {
    input: Arc<dyn ExecutionPlan>,
    /// Of the rows that are written.
    row_schema: SchemaRef,
    target: Arc<dyn Target>,
    progress: Option<Arc<Progress>>,
    properties: Arc<PlanProperties>,
}

/// One execution of a write, which its partitions find among their context's extensions.
pub(super) struct OpenWrite {
    plan: CommitExec,
    context: Arc<TaskContext>,
    sink: OnceCell<Result<Box<dyn Sink>>>,
}

/// The moments at which a write may record its progress.
#[derive(PartialEq)]
enum Moment {
    BeforeReading,
    BeforeWriting,
    AfterWriting,
}

impl OpenWrite {
    /// Opened by the first partition that needs it.
    pub(super) async fn sink(&self) -> Result<&dyn Sink> {
        let open = || async {
            self.record_progress(Moment::BeforeWriting).await?;
            self.plan
                .target
                .open(Arc::clone(&self.plan.row_schema), &self.context)
                .await
        };
        self.sink
            .get_or_init(open)
            .await
            .as_deref()
            .map_err(Clone::clone)
    }

    async fn record_progress(&self, now: Moment) -> Result<()> {
        let Some(Progress {
            store,
            claims,
            is_afresh,
        }) = self.plan.progress.as_deref()
        else {
            return Ok(());
        };
        let due = match (store.is_transactional(), is_afresh) {
            // The table may not exist any earlier.
            (_, true) => Moment::AfterWriting,
            // The loser of a race then learns of it before its rows can break a constraint.
            (true, false) => Moment::BeforeWriting,
            (false, false) => Moment::BeforeReading,
        };
        if now == due {
            if *is_afresh {
                store.forget(None).await?;
            }
            for claim in claims.iter().filter(|claim| !claim.units.is_empty()) {
                store.claim(claim).await?;
            }
        }
        Ok(())
    }
}

impl CommitExec {
    pub(super) fn new(
        input: Arc<dyn ExecutionPlan>,
        row_schema: SchemaRef,
        target: Arc<dyn Target>,
        progress: Option<Arc<Progress>>,
    ) -> Self {
        Self {
            input,
            row_schema,
            target,
            progress,
            properties: receipt_properties(1),
        }
    }

    async fn phase_one(self, context: Arc<TaskContext>) -> Result<u64> {
        let write = Arc::new(OpenWrite {
            plan: self.clone(),
            context: Arc::clone(&context),
            sink: OnceCell::new(),
        });
        write.record_progress(Moment::BeforeReading).await?;
        self.target.before_reading(&context).await?;
        let rows = read_receipts(self.input.execute(
            0,
            with_config(&context, |config| config.set_extension(Arc::clone(&write))),
        )?)
        .await?;
        let statement = StatementContext::of(&context)?;
        let rejects = statement.rejects.take();
        let written = write.sink().await?.finish(rows, &rejects).await?;
        write.record_progress(Moment::AfterWriting).await?;
        let mut counts = statement.run.counts.lock();
        counts.rows_written += written.rows;
        counts.rows_unchanged += written.unchanged;
        counts.rows_rejected += rejects.len() as u64;
        Ok(written.rows)
    }
}

impl DisplayAs for CommitExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let units: usize = self
            .progress
            .iter()
            .flat_map(|progress| &progress.claims)
            .map(|claim| claim.units.len())
            .sum();
        write!(f, "CommitExec: units={units}")
    }
}

impl ExecutionPlan for CommitExec {
    over_one_input!("CommitExec");

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition])
    }

    fn execute(&self, _: usize, context: Arc<TaskContext>) -> DfResult<SendableRecordBatchStream> {
        Ok(receipt(self.clone().phase_one(context)))
    }
}
