//! The mark that says, in a plan, what is known of one computation.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};

use super::finding::{Effect, Finding};
use super::kinds::Change;
use crate::Error;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

/// Stands around a computation, which is its first argument. The others are the marked constants
/// that went into it.
#[derive(Debug)]
pub(crate) struct MarkFunc {
    /// The computation's own changes.
    findings: Vec<Finding>,
    effect: Effect,
    /// Its result has no fraction, whatever its type.
    pub(super) is_whole: bool,
    ty: Type,
    signature: Signature,
}

impl MarkFunc {
    pub(super) fn new(findings: Vec<Finding>, effect: Effect, ty: &Type) -> Self {
        Self {
            findings,
            effect,
            is_whole: false,
            ty: ty.stored(),
            signature: Signature::variadic_any(Volatility::Immutable),
        }
    }

    /// `value` under this mark, beside the marked `constants` that it was made from.
    pub(super) fn wrap(self, value: Typed, constants: Vec<Expr>) -> Typed {
        let args = [vec![value.expr], constants].concat();
        Typed::new(ScalarUDF::from(self).call(args), value.ty)
    }

    /// The mark that `expr` is, and the computation that it stands around.
    pub(crate) fn of(expr: &Expr) -> Option<(&Self, &Expr)> {
        let Expr::ScalarFunction(call) = expr else {
            return None;
        };
        Some((call.func.inner().downcast_ref()?, call.args.first()?))
    }

    /// `expr` without the mark around it.
    pub(crate) fn inside(expr: &Expr) -> &Expr {
        Self::of(expr).map_or(expr, |(_, marked)| marked)
    }

    /// The findings of its result, given those of its operands.
    pub(crate) fn findings(&self, in_operands: Vec<Finding>) -> Vec<Finding> {
        let remaining = in_operands.into_iter();
        let remaining = remaining.filter_map(|finding| self.effect.apply(finding));
        self.findings.iter().cloned().chain(remaining).collect()
    }

    /// Whether the computation itself has undergone `change`.
    pub(super) fn has(&self, change: Change) -> bool {
        self.changes().any(|own| own == change)
    }

    fn changes(&self) -> impl Iterator<Item = Change> {
        self.findings.iter().map(|finding| finding.change)
    }
}

impl ScalarUDFImpl for MarkFunc {
    fn name(&self) -> &str {
        "marked"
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
        self.ty == other.ty && self.effect == other.effect && self.changes().eq(other.changes())
    }
}

impl Eq for MarkFunc {}

impl Hash for MarkFunc {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.effect.hash(state);
    }
}
