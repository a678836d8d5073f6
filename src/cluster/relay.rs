//! Tables that only the coordinator can read, such as a spool or a database as its run sees it. A
//! worker that needs one asks for it batch by batch.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::Plan;
use super::link::{Request, garbled};
use super::share::Uplink;
use crate::Result;
use crate::run::scan::{Pieces, Scan};

type Relay = (Plan, tokio::sync::Mutex<Option<SendableRecordBatchStream>>);

/// The coordinator's side.
#[derive(Default)]
pub(super) struct Relays(Mutex<Vec<Arc<Relay>>>);

impl Relays {
    /// Returns its number.
    pub(super) fn add(&self, leaf: Plan) -> usize {
        let mut all = self.0.lock();
        all.push(Arc::new((leaf, None.into())));
        all.len() - 1
    }

    pub(super) async fn next(
        &self,
        number: usize,
        context: Arc<TaskContext>,
    ) -> Result<Option<RecordBatch>> {
        let relay = self
            .0
            .lock()
            .get(number)
            .cloned()
            .ok_or_else(|| garbled("no such relay"))?;
        let mut rows = relay.1.lock().await;
        let rows = match &mut *rows {
            Some(rows) => rows,
            none => none.insert(execute_stream(Arc::clone(&relay.0), context)?),
        };
        Ok(rows.try_next().await?)
    }
}

/// A part of a plan that must run on the coordinator, as a leaf.
#[derive(Debug)]
pub(super) struct Kept(pub(super) Plan);

impl fmt::Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the coordinator's {}", self.0.name())
    }
}

impl Scan for Kept {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn bytes(&self) -> u64 {
        0
    }

    fn pieces(self: Arc<Self>, context: Arc<TaskContext>) -> Pieces {
        let rows =
            reset_plan_states(Arc::clone(&self.0)).and_then(|plan| execute_stream(plan, context));
        futures::stream::iter([rows.map(|rows| rows.err_into().boxed()).map_err(Into::into)])
            .boxed()
    }
}

/// The worker's side.
#[derive(Debug)]
pub(super) struct RelayScan {
    pub(super) number: usize,
    pub(super) schema: SchemaRef,
    pub(super) uplink: Arc<Uplink>,
}

impl fmt::Display for RelayScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "relay {}", self.number)
    }
}

impl Scan for RelayScan {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn bytes(&self) -> u64 {
        0
    }

    fn pieces(self: Arc<Self>, _: Arc<TaskContext>) -> Pieces {
        let batches = futures::stream::try_unfold(self, |this| async move {
            Ok(this
                .uplink
                .ask(Request::Rows(this.number))
                .await?
                .1
                .pop()
                .map(|batch| (batch, this)))
        });
        futures::stream::iter([Ok(batches.boxed())]).boxed()
    }
}
