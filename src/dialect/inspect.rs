//! Reading the binder's expressions back, for a scan that hands a part of its work to the server.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ScalarUDF};

use super::registry::{KernelFunc, ORIGINAL_KEY, SORT_KEY};

/// pgvector's operators for distances.
const DISTANCES: [&str; 3] = ["<=>", "<->", "<#>"];

fn kernel_name(function: &ScalarUDF) -> Option<&'static str> {
    let kernel = function.inner().downcast_ref::<KernelFunc>()?;
    Some(kernel.name)
}

/// The value that `key` is the sort key of, if it is one.
pub(crate) fn keyed_value(key: &Expr) -> Option<&Expr> {
    match key {
        Expr::ScalarFunction(call) if is_sort_key(&call.func) => call.args.first(),
        _ => None,
    }
}

/// The text of the constant that `key` is the sort key of, if it is one.
pub(crate) fn keyed_constant(key: &Expr) -> Option<ScalarValue> {
    let Expr::Literal(_, Some(metadata)) = key else {
        return None;
    };
    Some(ScalarValue::from(
        metadata.inner().get(ORIGINAL_KEY)?.as_str(),
    ))
}

/// Whether `function` is one of pgvector's distances.
pub(crate) fn is_distance(function: &ScalarUDF) -> bool {
    kernel_name(function).is_some_and(|name| DISTANCES.contains(&name))
}

/// Whether `function` gives the sort key of its argument.
pub(crate) fn is_sort_key(function: &ScalarUDF) -> bool {
    kernel_name(function) == Some(SORT_KEY)
}
