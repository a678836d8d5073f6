//! Refusing PostgreSQL's patterns in `to_char`.
//!
//! DataFusion's `to_char` takes strftime's patterns, so `to_char(day, 'YYYY-MM')` would give the
//! text `YYYY-MM` for every row.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Value,
};

use crate::sql::expr::is_bare_call_of;
use crate::{Error, Result};

/// The patterns that DataFusion's `to_char` takes for a duration.
const DURATION_FORMATS: [&str; 2] = ["pretty", "ISO8601"];

/// Fails if `call` formats a time by a literal pattern that has no directive of strftime's.
pub(super) fn check_pattern(call: &Function) -> Result<()> {
    let Some(pattern) = literal_pattern(call) else {
        return Ok(());
    };
    // `$name` is a parameter whose value is not filled in yet.
    if pattern.contains(['%', '$']) || DURATION_FORMATS.contains(&pattern) {
        return Ok(());
    }
    Err(
        Error::invalid("to_char would return this pattern as it stands")
            .about("to_char", None::<&str>)
            .with_help("it takes strftime's patterns, such as '%Y-%m-%d %H:%M'"),
    )
}

/// The pattern of `to_char(value, 'pattern')`, or of its alias `date_format`.
fn literal_pattern(call: &Function) -> Option<&str> {
    if is_bare_call_of(call, &["to_char", "date_format"])
        && let FunctionArguments::List(list) = &call.args
        && let [_, FunctionArg::Unnamed(pattern)] = &list.args[..]
        && let FunctionArgExpr::Expr(Expr::Value(pattern)) = pattern
        && let Value::SingleQuotedString(text) = &pattern.value
    {
        return Some(text);
    }
    None
}
