//! `now()` and `current_timestamp` have the type `timestamptz`, as in PostgreSQL.

use datafusion::sql::sqlparser::ast::{DataType, Expr, Function, TimezoneInfo};

use super::cast;
use crate::sql::expr::is_bare_call_of;

/// Whether `call` asks for the current time.
pub(super) fn is_now(call: &Function) -> bool {
    is_bare_call_of(call, &["now", "current_timestamp"])
}

/// Wraps `expr` in a cast to `timestamptz`.
pub(super) fn cast_to_timestamptz(expr: &mut Expr) {
    *expr = cast(expr.clone(), DataType::Timestamp(None, TimezoneInfo::Tz));
}
