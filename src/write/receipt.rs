//! Receipts: what the operators of a write return instead of rows. Each is one row with a count.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{AsArray, RecordBatch, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::{Partitioning, PlanProperties};
use futures::TryStreamExt;

use crate::Result;
use crate::run::metrics::observed;

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let count = Field::new("count", DataType::UInt64, false);
    Arc::new(Schema::new(vec![count]))
});

/// The properties of an operator that returns receipts in this many `partitions`.
pub(crate) fn receipt_properties(partitions: usize) -> Arc<PlanProperties> {
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(Arc::clone(&SCHEMA)),
        Partitioning::UnknownPartitioning(partitions),
        EmissionType::Final,
        Boundedness::Bounded,
    ))
}

/// The output of an operator's `partition`: one receipt, with the count that `work` returns.
pub(crate) fn receipt(
    work: impl Future<Output = Result<u64>> + Send + 'static,
    metrics: &ExecutionPlanMetricsSet,
    partition: usize,
) -> SendableRecordBatchStream {
    let row = futures::stream::once(async {
        let count = Arc::new(UInt64Array::from(vec![work.await?]));
        Ok(RecordBatch::try_new(Arc::clone(&SCHEMA), vec![count])?)
    });
    observed(Arc::clone(&SCHEMA), row, metrics, partition)
}

/// Reads `receipts` to their end, and returns the sum of their counts.
pub(crate) async fn read_receipts(mut receipts: SendableRecordBatchStream) -> Result<u64> {
    let mut sum = 0;
    while let Some(batch) = receipts.try_next().await? {
        let counts = batch.column(0).as_primitive::<UInt64Type>();
        sum += counts.values().iter().sum::<u64>();
    }
    Ok(sum)
}
