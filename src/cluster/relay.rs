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
use super::client::CoordinatorClient;
use super::protocol::{Request, protocol_error};
use crate::Result;
use crate::run::metrics::untimed;
use crate::run::scan::{Pieces, Scan};

/// One leaf of a plan, which the coordinator executes for the workers.
struct Relay {
    leaf: Plan,
    /// Started by the first request. Each batch goes to the one request that takes it.
    rows: tokio::sync::Mutex<Option<SendableRecordBatchStream>>,
}

/// The relays of one attempt, on the coordinator. Each is known by its number.
#[derive(Default)]
pub(super) struct Relays(Mutex<Vec<Arc<Relay>>>);

impl Relays {
    /// Adds a relay for the rows of `leaf`, and returns its number.
    pub(super) fn add(&self, leaf: Plan) -> usize {
        let mut all = self.0.lock();
        all.push(Arc::new(Relay {
            leaf,
            rows: tokio::sync::Mutex::default(),
        }));
        all.len() - 1
    }

    /// The next batch of the relay of this `number`, or `None` at its end.
    pub(super) async fn next(
        &self,
        number: usize,
        context: Arc<TaskContext>,
    ) -> Result<Option<RecordBatch>> {
        let relay = self.0.lock().get(number).cloned();
        let relay = relay.ok_or_else(|| protocol_error("no such relay"))?;
        let mut rows = relay.rows.lock().await;
        let rows = match &mut *rows {
            Some(rows) => rows,
            none => none.insert(execute_stream(Arc::clone(&relay.leaf), context)?),
        };
        Ok(rows.try_next().await?)
    }
}

/// A part of a plan that must run on the coordinator. As a scan it is a leaf, so it is not cut into
/// stages, and a worker gets a relay for it.
#[derive(Debug)]
pub(super) struct CoordinatorScan(pub(super) Plan);

impl fmt::Display for CoordinatorScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the coordinator's {}", self.0.name())
    }
}

impl Scan for CoordinatorScan {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn bytes(&self) -> u64 {
        0
    }

    fn pieces(self: Arc<Self>, context: Arc<TaskContext>) -> Pieces {
        let start = || {
            let plan = reset_plan_states(Arc::clone(&self.0))?;
            Ok(untimed(execute_stream(plan, context)?).err_into().boxed())
        };
        futures::stream::iter([start()]).boxed()
    }
}

/// Stands in for a relayed leaf on a worker, and asks the coordinator for its batches.
#[derive(Debug)]
pub(super) struct RelayScan {
    pub(super) number: usize,
    pub(super) schema: SchemaRef,
    pub(super) coordinator: Arc<CoordinatorClient>,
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
            let mut reply = this.coordinator.request(Request::Rows(this.number)).await?;
            Ok(reply.rows.pop().map(|batch| (batch, this)))
        });
        futures::stream::iter([Ok(batches.boxed())]).boxed()
    }
}
