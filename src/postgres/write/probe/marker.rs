//! The function that stands for a [`Probe`] in a logical plan.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, col,
};

use super::Probe;
use crate::Result;

const NAME: &str = "_pramen_is_wanted";

impl Probe {
    /// `plan` without the rows that the probe drops. `keys` are the indices of its key's columns.
    pub(crate) fn filter(
        self: &Arc<Self>,
        plan: LogicalPlan,
        keys: &[usize],
    ) -> Result<LogicalPlan> {
        let columns: Vec<Expr> = plan.schema().iter().map(Expr::from).collect();
        let marker = ScalarUDF::from(ProbeFunc {
            probe: Arc::clone(self),
            // The optimiser neither copies a volatile column, nor merges a filter on it with
            // others.
            signature: Signature::variadic_any(Volatility::Volatile),
        });
        let is_wanted = marker.call(keys.iter().map(|key| columns[*key].clone()).collect());
        let marked = columns.iter().cloned().chain([is_wanted.alias(NAME)]);
        let marked = LogicalPlanBuilder::new(plan).project(marked)?;
        Ok(marked.filter(col(NAME))?.project(columns)?.build()?)
    }
}

#[derive(Debug)]
pub(super) struct ProbeFunc {
    pub(super) probe: Arc<Probe>,
    signature: Signature,
}

impl ScalarUDFImpl for ProbeFunc {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(DataType::Boolean)
    }

    /// Wherever no operator has taken its place, it keeps every row, which is always right.
    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        Ok(ColumnarValue::Scalar(ScalarValue::from(true)))
    }
}

impl PartialEq for ProbeFunc {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.probe, &other.probe)
    }
}

impl Eq for ProbeFunc {}

impl Hash for ProbeFunc {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.probe).hash(state);
    }
}
