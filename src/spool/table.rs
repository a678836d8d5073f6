//! Reading spools: one as a table, and all of them as `pramen.spools`.

use std::collections::HashSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::MemTable;
use datafusion::error::Result as DfResult;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::StreamExt;

use super::batch::Batch;
use super::delivery::Delivery;
use super::folder::Spools;
use super::index::{Selection, Totals};
use super::segment::ReadError;
use super::{Spool, layout, position, segment};
use crate::Result;
use crate::checkpoint::Sequence;
use crate::run::scan::{BATCH_BYTES, Pieces, Scan, ScanExec};
use crate::run::stream::{blocking, off_thread};

/// A piece of a scan joins small batches until it has this many bytes.
const MIN_PIECE_BYTES: u64 = BATCH_BYTES as u64 / 8;

/// A spool as one statement sees it: the batches that it held when the statement began, in the
/// order of delivery; or, in a drain, those of one delivery.
#[derive(Debug, Clone)]
pub(crate) struct SpoolTable {
    spool: Arc<Spool>,
    batches: Arc<[Batch]>,
    delivery: Option<Arc<Delivery>>,
    /// Columns that hold the values of all its batches.
    stored: SchemaRef,
    /// The columns as the query sees them.
    schema: SchemaRef,
}

impl SpoolTable {
    /// The table of the batches of `delivery`, or without one of all that `spool` holds.
    pub(crate) async fn try_new(
        spool: &Arc<Spool>,
        delivery: Option<Arc<Delivery>>,
    ) -> Result<Self> {
        let chosen = delivery.as_ref().map(|delivery| delivery.batches.clone());
        let read = |this: &Spool| {
            this.read(|own| {
                let batches = match chosen {
                    Some(batches) => batches,
                    None => own.batches(Selection::All)?,
                };
                Ok((batches, own.layouts(true)?))
            })
        };
        let (batches, mut layouts) = spool.off_thread(read).await?.unwrap_or_default();
        let used: HashSet<i64> = batches.iter().map(|batch| batch.layout).collect();
        layouts.retain(|layout| used.is_empty() || used.contains(&layout.id));
        let stored = layout::common(layouts.iter().map(|layout| &layout.schema));
        // A table needs a column, and a spool that never held a row has none of its own.
        let stored = Arc::new(stored.unwrap_or_else(|| {
            Schema::new(vec![Field::new(
                &spool.priority_field,
                DataType::Utf8View,
                true,
            )])
        }));
        Ok(Self {
            spool: Arc::clone(spool),
            batches: batches.into(),
            delivery,
            schema: Arc::clone(&stored),
            stored,
        })
    }

    /// Whether it has the batches of a drain's delivery.
    pub(crate) fn is_delivery(&self) -> bool {
        self.delivery.is_some()
    }

    /// This table with a last column, [`Sequence::POSITION_COLUMN`], of each row's position.
    pub(crate) fn with_positions(&self) -> Self {
        let position = Arc::new(Field::new(
            Sequence::POSITION_COLUMN,
            DataType::Int64,
            false,
        ));
        let fields: Fields = self
            .schema
            .fields()
            .iter()
            .cloned()
            .chain([position])
            .collect();
        Self {
            schema: Schema::new(fields).into(),
            ..self.clone()
        }
    }
}

#[async_trait]
impl TableProvider for SpoolTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let projection = projection
            .cloned()
            .unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let scan = SpoolScan {
            schema: self.schema.project(&projection)?.into(),
            projection,
            table: self.clone(),
        };
        Ok(ScanExec::plan(scan, session.config())?)
    }
}

/// Reads the segments of a [`SpoolTable`].
#[derive(Debug)]
struct SpoolScan {
    table: SpoolTable,
    /// The index in the table of each column of `schema`.
    projection: Vec<usize>,
    schema: SchemaRef,
}

impl SpoolScan {
    /// The segment's `rows`, with their positions as a last column if the table has that.
    fn with_positions(&self, rows: RecordBatch, batch: &Batch) -> Result<RecordBatch> {
        let columns = self.table.stored.fields().len();
        if self.table.schema.fields().len() == columns {
            return Ok(rows);
        }
        position::with_positions(&rows, columns, batch.ordinal)
    }

    /// The rows of `batch`, or `None` if it has left the spool meanwhile.
    fn read(&self, batch: &Batch) -> Result<Option<RecordBatch>> {
        let spools = &self.table.spool.spools;
        let path = spools.segment(batch);
        match segment::read(&path, batch) {
            Ok(rows) => {
                let rows = self.with_positions(rows, batch)?;
                layout::convert(&rows, &self.projection, &self.schema).map(Some)
            }
            Err(ReadError::Missing)
                if spools.read_index(|index| index.holds(batch))? != Some(true) =>
            {
                Ok(None)
            }
            Err(failure) => {
                if let Some(delivery) = &self.table.delivery
                    && failure.is_damage()
                {
                    // Others may be damaged too, but this is the error that will be heard first.
                    delivery.damaged.lock().get_or_insert_with(|| batch.clone());
                }
                Err(failure.error(&path, batch))
            }
        }
    }

    /// The rows of the table's batches in `range`, joined into one.
    fn read_piece(&self, range: RangeInclusive<usize>) -> Result<RecordBatch> {
        let mut parts = Vec::new();
        for batch in &self.table.batches[range] {
            if let Some(rows) = self.read(batch)? {
                parts.push(rows);
            }
        }
        match &parts[..] {
            [only] => Ok(only.clone()),
            all => Ok(concat_batches(&self.schema, all)?),
        }
    }
}

impl fmt::Display for SpoolScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}, batches={}",
            self.table.spool,
            self.table.batches.len()
        )
    }
}

impl Scan for SpoolScan {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn bytes(&self) -> u64 {
        self.table.batches.iter().map(|batch| batch.bytes).sum()
    }

    fn pieces(self: Arc<Self>, _: Arc<TaskContext>) -> Pieces {
        let mut ranges = Vec::new();
        let mut start = 0;
        let mut bytes = 0;
        for (index, batch) in self.table.batches.iter().enumerate() {
            bytes += batch.bytes;
            if bytes >= MIN_PIECE_BYTES || index + 1 == self.table.batches.len() {
                ranges.push(start..=index);
                start = index + 1;
                bytes = 0;
            }
        }
        let piece = move |range| {
            let this = Arc::clone(&self);
            Ok(blocking(move |send| send(this.read_piece(range)?)))
        };
        futures::stream::iter(ranges).map(piece).boxed()
    }
}

impl Spools {
    /// `pramen.spools`: a row for each lane of each spool in the state folder.
    pub(crate) async fn table(self: &Arc<Self>) -> Result<Arc<dyn TableProvider>> {
        let this = Arc::clone(self);
        let lanes = off_thread(move || this.read_index(|index| index.lanes()))
            .await?
            .unwrap_or_default();
        let numbers = |read: fn(&Totals) -> u64| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(
                lanes.iter().map(|row| read(&row.totals) as i64),
            ))
        };
        let spools = StringViewArray::from_iter_values(lanes.iter().map(|row| &row.spool));
        let names = StringViewArray::from_iter_values(lanes.iter().map(|row| row.lane.name()));
        let rows = RecordBatch::try_from_iter([
            ("spool", Arc::new(spools) as ArrayRef),
            ("lane", Arc::new(names)),
            ("rows", numbers(|totals| totals.rows - totals.parked)),
            ("bytes", numbers(|totals| totals.bytes)),
            ("parked_rows", numbers(|totals| totals.parked)),
            ("shed_rows", numbers(|totals| totals.shed)),
            ("expired_rows", numbers(|totals| totals.expired)),
        ])?;
        Ok(Arc::new(MemTable::try_new(
            rows.schema(),
            vec![vec![rows]],
        )?))
    }
}
