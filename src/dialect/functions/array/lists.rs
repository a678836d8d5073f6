//! What only DataFusion has: lists of lists, which need not be rectangular, and maps. PostgreSQL
//! has no answer for those, so functions keep DataFusion's.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::ScalarUDF;

use crate::Result;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

/// Whether the elements of `ty` are lists in their own right, and not a further dimension.
pub(super) fn is_list_of_lists(ty: &Type) -> bool {
    matches!(ty.innermost().normal(), Type::Array(_))
}

/// A call of one of DataFusion's functions, with arguments that it takes as they are.
pub(super) fn call_datafusion(function: Arc<ScalarUDF>, args: Vec<Typed>) -> Result<Typed> {
    let types: Vec<DataType> = args.iter().map(|arg| arg.ty.data_type()).collect();
    let result = Field::new("", function.return_type(&types)?, true);
    let args = args.into_iter().map(|arg| arg.expr).collect();
    Ok(Typed::new(function.call(args), Type::of(&result)))
}
