//! Reading the binder's expressions back, for the scans whose work depends on them.

use datafusion::arrow::datatypes::Field;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, ScalarUDF};

use super::registry::{CONVERT, KernelFunc, ORIGINAL_KEY, SORT_KEY, is_checked_cast};
use super::types::Type;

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

/// The value that `expr` converts to another type, or else `expr` itself.
pub(crate) fn unconverted(expr: &Expr) -> &Expr {
    match expr {
        Expr::ScalarFunction(call) if call.name() == CONVERT => call.args.first().unwrap_or(expr),
        _ => expr,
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

/// Whether the values of `field` are JSON, or are made of any.
pub(crate) fn holds_json(field: &Field) -> bool {
    Type::of(field)
        .normal()
        .contains(|own| own.normal().is_json())
}

/// Whether `function` is one of pgvector's distances.
pub(crate) fn is_distance(function: &ScalarUDF) -> bool {
    kernel_name(function).is_some_and(|name| DISTANCES.contains(&name))
}

/// Whether `expr` divides integers, or computes an exact decimal. Floats would give other results.
pub(crate) fn is_exact_arithmetic(expr: &Expr) -> bool {
    let Expr::ScalarFunction(call) = expr else {
        return false;
    };
    let Some(kernel) = call.func.inner().downcast_ref::<KernelFunc>() else {
        return false;
    };
    match kernel.name {
        "/" => kernel.result.is_integer(),
        name => name != CONVERT && !is_checked_cast(call) && kernel.result.is_numeric(),
    }
}

/// Whether `function` gives the sort key of its argument.
pub(crate) fn is_sort_key(function: &ScalarUDF) -> bool {
    kernel_name(function) == Some(SORT_KEY)
}

/// If `expr` is one of the dialect's casts: its operand, that one's type, and its own.
fn conversion(expr: &Expr) -> Option<(&Expr, &Type, &Type)> {
    let Expr::ScalarFunction(call) = expr else {
        return None;
    };
    let kernel = call.func.inner().downcast_ref::<KernelFunc>()?;
    let parts = (call.args.first()?, kernel.types.first()?, &kernel.result);
    (kernel.name == CONVERT).then_some(parts)
}

/// Whether `key`, one side of a comparison, is text that is read as a number.
pub(crate) fn is_read_from_text(key: &Expr) -> bool {
    let value = keyed_value(key).unwrap_or(key);
    conversion(value).is_some_and(|(_, from, to)| from.is_string() && to.is_number())
}

/// The number that `expr` casts to a `numeric` whose scale varies, if it does.
pub(crate) fn widened_number(expr: &Expr) -> Option<&Expr> {
    let (operand, from, to) = conversion(expr)?;
    (from.is_number() && *to == Type::Numeric).then_some(operand)
}

/// The operand of `expr`, if a greater operand never gives a smaller result.
pub(crate) fn order_preserving_operand(expr: &Expr) -> Option<&Expr> {
    if let Some((operand, from, to)) = conversion(expr) {
        return (from.is_number() && to.is_number()).then_some(operand);
    }
    match expr {
        Expr::Cast(cast) if cast.field.data_type().is_numeric() => Some(&cast.expr),
        Expr::ScalarFunction(call) if kernel_name(&call.func) == Some("ordinal_to_float") => {
            call.args.first()
        }
        _ => keyed_value(expr),
    }
}

/// Whether `expr` takes just the text of its arguments.
pub(crate) fn prints_arguments(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(cast) => cast.field.data_type().is_string(),
        Expr::ScalarFunction(call) => {
            conversion(expr).is_some_and(|(_, _, to)| to.is_string())
                || matches!(
                    kernel_name(&call.func),
                    Some("concat" | "concat_ws" | "format")
                )
        }
        _ => false,
    }
}
