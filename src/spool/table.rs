//! Reading spools: one as a table, and all of them as `pramen.spools`.

use std::collections::HashSet;
use std::fmt;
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
use pramen_core::text::ExtensionType;

use super::index::{Among, Index, Totals};
use super::segment::Unreadable;
use super::{Batch, Delivery, Spool, Spools, layout, position, segment};
use crate::Result;
use crate::checkpoint::Sequence;
use crate::run::scan::{BATCH_BYTES, Pieces, Scan, ScanExec};
use crate::run::stream::{blocking, off_thread};

/// A spool as one statement sees it: the batches that it held when the statement began, in the
/// order of delivery; or, in a drain, those of one delivery.
#[derive(Debug, Clone)]
pub(crate) struct SpoolTable {
    spool: Arc<Spool>,
    batches: Arc<[Batch]>,
    delivery: Option<Arc<Delivery>>,
    stored: SchemaRef,
    schema: SchemaRef,
}

impl SpoolTable {
    pub(crate) async fn try_new(
        spool: &Arc<Spool>,
        delivery: Option<Arc<Delivery>>,
    ) -> Result<Self> {
        let chosen = delivery.as_ref().map(|delivery| delivery.batches.clone());
        let read = |this: &Spool| {
            let snapshot = |index: &mut Index| {
                let own = index.of(&this.name)?;
                Ok((
                    chosen.map_or_else(|| own.batches(Among::All), Ok)?,
                    own.layouts(true)?,
                ))
            };
            Ok(if this.exists()? {
                this.spools.look(snapshot)?
            } else {
                None
            }
            .unwrap_or_default())
        };
        let (batches, mut layouts) = spool.apart(read).await?;
        let used: HashSet<i64> = batches.iter().map(|batch| batch.layout).collect();
        layouts.retain(|(layout, _)| used.is_empty() || used.contains(layout));
        let schema = layout::common(layouts.iter().map(|(_, schema)| schema));
        // A table needs a column, and a spool that never held a row has none of its own.
        let unknown = || {
            Schema::new(vec![Field::new(
                spool.priority_field.as_deref().unwrap_or("priority"),
                DataType::Utf8View,
                true,
            )])
        };
        let stored = Arc::new(schema.unwrap_or_else(unknown));
        let this = Self {
            spool: Arc::clone(spool),
            batches: batches.into(),
            delivery,
            schema: Arc::clone(&stored),
            stored,
        };
        // So that any query can be planned; the planner then says which columns it computes with.
        Ok(this.for_computing(|_| true))
    }

    /// Whether it has the batches of a drain's delivery.
    pub(crate) fn is_delivery(&self) -> bool {
        self.delivery.is_some()
    }

    /// This table with the column [`Sequence::PLACE`].
    pub(crate) fn with_places(&self) -> Self {
        let place = Arc::new(Field::new(Sequence::PLACE, DataType::Int64, false));
        let fields: Fields = self
            .schema
            .fields()
            .iter()
            .cloned()
            .chain([place])
            .collect();
        Self {
            schema: Schema::new(fields).into(),
            ..self.clone()
        }
    }

    /// Fractions from text files are stored with their digits. The `computed` columns among them
    /// become floats.
    pub(crate) fn for_computing(&self, computed: impl Fn(&str) -> bool) -> Self {
        let field = |field: &Arc<Field>| match ExtensionType::of(field) {
            Some(ExtensionType::Numeric) if computed(field.name()) => {
                Field::new(field.name(), DataType::Float64, true)
            }
            _ => field.as_ref().clone(),
        };
        Self {
            schema: Schema::new(self.stored.fields().iter().map(field).collect::<Fields>()).into(),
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
        let places = projection
            .cloned()
            .unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let scan = SpoolScan {
            schema: self.schema.project(&places)?.into(),
            places,
            table: self.clone(),
        };
        Ok(ScanExec::plan(scan, session.config())?)
    }
}

#[derive(Debug)]
struct SpoolScan {
    table: SpoolTable,
    places: Vec<usize>,
    schema: SchemaRef,
}

impl SpoolScan {
    /// The segment's `rows`, with their positions as a last column if the table has that.
    fn with_place(&self, rows: RecordBatch, batch: &Batch) -> Result<RecordBatch> {
        let columns = self.table.stored.fields().len();
        if self.table.schema.fields().len() == columns {
            return Ok(rows);
        }
        position::with_positions(&rows, columns, batch.place)
    }

    /// Nothing for a batch that has left the spool meanwhile.
    fn read(&self, batch: &Batch) -> Result<Option<RecordBatch>> {
        let SpoolTable {
            spool, delivery, ..
        } = &self.table;
        let path = spool.spools.segment(batch);
        match segment::read(&path, batch) {
            Ok(rows) => layout::convert(&self.with_place(rows, batch)?, &self.places, &self.schema)
                .map(Some),
            Err(Unreadable::Missing)
                if spool.spools.look(|index| index.holds(batch))? != Some(true) =>
            {
                Ok(None)
            }
            Err(why) => {
                if let Some(delivery) = delivery.as_ref().filter(|_| why.is_damage()) {
                    // Others may be damaged too, but this is the error that will be heard first.
                    delivery.damaged.lock().get_or_insert_with(|| batch.clone());
                }
                Err(why.error(&path, batch))
            }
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

    /// Small batches are joined.
    fn pieces(self: Arc<Self>, _: Arc<TaskContext>) -> Pieces {
        let (mut ranges, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (index, batch) in self.table.batches.iter().enumerate() {
            bytes += batch.bytes;
            if bytes >= BATCH_BYTES as u64 / 8 || index + 1 == self.table.batches.len() {
                ranges.push(start..=index);
                (start, bytes) = (index + 1, 0);
            }
        }
        let piece = move |range| {
            let this = Arc::clone(&self);
            Ok(blocking(move |send| {
                let batches: &[Batch] = &this.table.batches[range];
                match &batches
                    .iter()
                    .filter_map(|batch| this.read(batch).transpose())
                    .collect::<Result<Vec<_>>>()?[..]
                {
                    [only] => send(only.clone()),
                    all => send(concat_batches(&this.schema, all)?),
                }
            }))
        };
        futures::stream::iter(ranges).map(piece).boxed()
    }
}

impl Spools {
    /// `pramen.spools`: a row for each lane of each spool in the state folder.
    pub(crate) async fn table(self: &Arc<Self>) -> Result<Arc<dyn TableProvider>> {
        let this = Arc::clone(self);
        let lanes = off_thread(move || this.look(|index| index.lanes()))
            .await?
            .unwrap_or_default();
        let numbers = |read: fn(&Totals) -> u64| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values(
                lanes.iter().map(|(.., totals)| read(totals) as i64),
            ))
        };
        let rows = RecordBatch::try_from_iter([
            (
                "spool",
                Arc::new(StringViewArray::from_iter_values(
                    lanes.iter().map(|(name, ..)| name),
                )) as ArrayRef,
            ),
            (
                "lane",
                Arc::new(StringViewArray::from_iter_values(
                    lanes.iter().map(|(_, lane, _)| lane.name()),
                )),
            ),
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
