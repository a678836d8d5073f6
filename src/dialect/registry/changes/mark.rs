//! The mark of a changed computation in a plan.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::kinds::Change;
use crate::Error;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

/// Marks its argument as the result of a changed computation.
#[derive(Debug)]
pub(crate) struct MarkFunc {
    /// `None` marks a value that the first version could not have made, whatever is in it.
    pub(crate) change: Option<Change>,
    pub(crate) location: Option<Location>,
    ty: Type,
    signature: Signature,
}

impl MarkFunc {
    pub(super) fn wrap(value: Typed, change: Option<Change>, location: Option<Location>) -> Typed {
        let mark = Self {
            change,
            location,
            ty: value.ty.stored(),
            signature: Signature::any(1, Volatility::Immutable),
        };
        Typed::new(ScalarUDF::from(mark).call(vec![value.expr]), value.ty)
    }

    /// The mark that `expr` is, and what it marks.
    pub(crate) fn of(expr: &Expr) -> Option<(&Self, &Expr)> {
        let Expr::ScalarFunction(call) = expr else {
            return None;
        };
        Some((call.func.inner().downcast_ref()?, call.args.first()?))
    }
}

impl ScalarUDFImpl for MarkFunc {
    fn name(&self) -> &str {
        "changed"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(self.ty.data_type())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> DfResult<FieldRef> {
        Ok(Arc::new(self.ty.field(self.name())))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        Err(Error::internal("a plan with marks was run").into())
    }
}

/// Marks at different places are equal, as an expression in `GROUP BY` must be to its repeats.
impl PartialEq for MarkFunc {
    fn eq(&self, other: &Self) -> bool {
        self.change == other.change && self.ty == other.ty
    }
}

impl Eq for MarkFunc {}

impl Hash for MarkFunc {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.change.hash(state);
    }
}
