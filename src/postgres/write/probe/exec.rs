//! The operator that looks up the keys of each batch in the table.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result as DfResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::TryStreamExt;

use super::Probe;
use super::marker::ProbeFunc;
use crate::Result;
use crate::postgres::transaction::PostgresRun;
use crate::run::metrics::{observed, untimed};
use crate::run::over_one_input;

type Plan = Arc<dyn ExecutionPlan>;

const IS_WANTED: &str = "is_wanted";

/// `plan`, which is optimised, with a [`ProbeExec`] beneath each projection that has the marker.
pub(crate) fn with_probes(plan: Plan) -> Result<Plan> {
    let plan = plan.transform_up(|step| {
        let Some(projection) = step.downcast_ref::<ProjectionExec>() else {
            return Ok(Transformed::no(step));
        };
        let mut columns = projection.expr().to_vec();
        for column in &mut columns {
            if let Some(call) = column.expr.downcast_ref::<ScalarFunctionExpr>()
                && let Some(marker) = call.fun().inner().downcast_ref::<ProbeFunc>()
            {
                let probe = ProbeExec::try_new(projection.input(), &marker.probe, call.args())?;
                let index = projection.input().schema().fields().len();
                column.expr = Arc::new(Column::new(IS_WANTED, index));
                let over_probe = ProjectionExec::try_new(columns, Arc::new(probe))?;
                return Ok(Transformed::yes(Arc::new(over_probe) as Plan));
            }
        }
        Ok(Transformed::no(step))
    })?;
    Ok(plan.data)
}

/// Appends a column that says whether the write may act on each row.
#[derive(Debug, Clone)]
pub(crate) struct ProbeExec {
    input: Plan,
    probe: Arc<Probe>,
    keys: Vec<Arc<dyn PhysicalExpr>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl ProbeExec {
    fn try_new(input: &Plan, probe: &Arc<Probe>, keys: &[Arc<dyn PhysicalExpr>]) -> Result<Self> {
        let mut fields = input.schema().fields().to_vec();
        fields.push(Arc::new(Field::new(IS_WANTED, DataType::Boolean, true)));
        let schema = Arc::new(Schema::new(fields));
        let below = input.properties();
        let mut equivalences = datafusion::physical_expr::EquivalenceProperties::new(schema);
        equivalences.add_orderings(below.eq_properties.oeq_class().iter().cloned());
        Ok(Self {
            input: Arc::clone(input),
            probe: Arc::clone(probe),
            keys: keys.to_vec(),
            properties: Arc::new(PlanProperties::clone(below).with_eq_properties(equivalences)),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    async fn probed(&self, run: &PostgresRun, batch: RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let mut keys = Vec::new();
        for key in &self.keys {
            let field = key.return_field(batch.schema_ref())?;
            keys.push((field, key.evaluate(&batch)?.into_array(rows)?));
        }
        let mut columns = batch.columns().to_vec();
        columns.push(Arc::new(self.probe.wanted(run, &keys, rows).await?));
        Ok(RecordBatch::try_new(self.schema(), columns)?)
    }
}

impl DisplayAs for ProbeExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "ProbeExec: looks up each key in {}", self.probe.database)
    }
}

impl ExecutionPlan for ProbeExec {
    over_one_input!("ProbeExec");

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> DfResult<SendableRecordBatchStream> {
        let run = PostgresRun::of(&context)?;
        let this = Arc::new(self.clone());
        let batches = untimed(self.input.execute(partition, context)?).and_then(move |batch| {
            let this = Arc::clone(&this);
            let run = Arc::clone(&run);
            async move { Ok(this.probed(&run, batch).await?) }
        });
        Ok(observed(self.schema(), batches, &self.metrics, partition))
    }
}
