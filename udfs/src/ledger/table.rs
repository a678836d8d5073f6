//! The ledger as a table, read a page at a time.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray,
};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::TryStreamExt;
use pramen_core::{Error, Result};

use super::{Entry, Ledger, PAGE_ENTRIES, key_text};
use crate::functions::Function;

/// A table with one row for each entry of `ledger`.
pub fn ledger_table(ledger: Arc<dyn Ledger>) -> Result<Arc<dyn TableProvider>> {
    let schema = batch(&[])?.schema();
    Ok(Arc::new(StreamingTable::try_new(
        Arc::clone(&schema),
        vec![Arc::new(Pages { ledger, schema })],
    )?))
}

/// The table's one partition.
#[derive(Debug)]
struct Pages {
    ledger: Arc<dyn Ledger>,
    schema: SchemaRef,
}

impl PartitionStream for Pages {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let pages = futures::stream::try_unfold(
            (Arc::clone(&self.ledger), None),
            |(ledger, after)| async move {
                let entries = ledger.page(after, PAGE_ENTRIES).await?;
                let Some(last) = entries.last() else {
                    return Ok(None);
                };
                Ok::<_, Error>(Some((batch(&entries)?, (ledger, Some(last.key)))))
            },
        );
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            pages.err_into(),
        ))
    }
}

/// The `value` column of `entry`, which is NULL for a failure.
fn value_text(entry: &Entry) -> Option<String> {
    let value = entry.answer.value.as_ref().ok()?;
    match Function::named(&entry.function) {
        Some(function) => function.to_text(value),
        // A later release may have recorded it, for a function that this one lacks.
        None => Some(String::from_utf8_lossy(value).into_owned()),
    }
}

/// The table's rows for `entries`.
fn batch(entries: &[Entry]) -> Result<RecordBatch> {
    let text = |read: fn(&Entry) -> Option<String>| {
        Arc::new(entries.iter().map(read).collect::<StringArray>()) as ArrayRef
    };
    let count = |read: fn(&Entry) -> u64| {
        Arc::new(Int64Array::from_iter_values(
            entries.iter().map(|entry| read(entry) as i64),
        )) as ArrayRef
    };
    let times = TimestampMicrosecondArray::from_iter_values(
        entries
            .iter()
            .map(|entry| entry.recorded_at.saturating_mul(1_000_000)),
    );
    let columns = [
        ("key", text(|entry| Some(key_text(&entry.key)))),
        ("function", text(|entry| Some(entry.function.clone()))),
        ("model", text(|entry| Some(entry.model.clone()))),
        ("value", text(value_text)),
        (
            "error",
            text(|entry| entry.answer.value.as_ref().err().cloned()),
        ),
        ("input_tokens", count(|entry| entry.answer.input_tokens)),
        ("output_tokens", count(|entry| entry.answer.output_tokens)),
        (
            "cost_usd",
            Arc::new(Float64Array::from_iter_values(
                entries.iter().map(|entry| entry.answer.cost_usd),
            )),
        ),
        ("recorded_at", Arc::new(times.with_timezone("UTC"))),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.map(|(name, column)| (name, column, true)),
    )?)
}
