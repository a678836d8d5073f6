//! Where a job's rows and reports go.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::common::collect;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};

use super::report::Report;
use crate::{Fault, Result};

/// Takes what a job produces, as it comes.
#[async_trait]
pub trait Output: Send {
    /// The rows of one query. They come before their run commits.
    async fn rows(&mut self, rows: SendableRecordBatchStream) -> Result<()>;

    /// Rows of a standing query whose output is `stdout`, as lines of JSON. They come after the
    /// commit.
    async fn standing_rows(&mut self, _query: &str, _lines: String) -> Result<()> {
        Ok(())
    }

    /// A run has ended.
    fn report(&mut self, _report: &Report) {}
}

/// Keeps every batch.
#[async_trait]
impl Output for Vec<RecordBatch> {
    async fn rows(&mut self, rows: SendableRecordBatchStream) -> Result<()> {
        self.extend(collect(rows).await?);
        Ok(())
    }
}

/// Reads rows to their end, and keeps none: for a statement whose rows an earlier attempt has
/// output.
pub(super) struct Discard;

#[async_trait]
impl Output for Discard {
    async fn rows(&mut self, mut rows: SendableRecordBatchStream) -> Result<()> {
        while rows.try_next().await?.is_some() {}
        Ok(())
    }
}

/// Outputs the rows of a query. Once the first is out, a lost race no longer starts the run over,
/// because the output would get them twice.
pub(super) async fn output_rows(
    rows: SendableRecordBatchStream,
    output: &mut dyn Output,
) -> Result<()> {
    let schema = rows.schema();
    let mut rows = rows.fuse();
    let first = rows.try_next().await?;
    let rows = futures::stream::iter(first.map(Ok)).chain(rows);
    let rows = Box::pin(RecordBatchStreamAdapter::new(schema, rows));
    output
        .rows(rows)
        .await
        .map_err(|error| match error.fault() {
            Some(Fault::Contention) => error.without_restart(),
            _ => error,
        })
}

/// Outputs the text of a plan, with a row for each line.
pub(super) async fn output_plan(text: &str, output: &mut dyn Output) -> Result<()> {
    let lines: ArrayRef = Arc::new(text.lines().map(Some).collect::<StringArray>());
    output
        .rows(stream_of(RecordBatch::try_from_iter([("plan", lines)])?))
        .await
}

/// Rows that are ready, in the form of a query's.
pub(crate) fn stream_of(batch: RecordBatch) -> SendableRecordBatchStream {
    Box::pin(RecordBatchStreamAdapter::new(
        batch.schema(),
        futures::stream::iter([Ok(batch)]),
    ))
}
