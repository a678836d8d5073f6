//! Aggregates and window functions, but for the sums and averages of each family of types.
//!
//! | Module | Owns |
//! |---|---|
//! | [`counting`] | `count`, and the aggregates of booleans and bits |
//! | [`extremes`] | `min` and `max` |
//! | [`collecting`] | `array_agg` and `string_agg` |
//! | [`ordered_set`] | percentiles and `mode` |
//! | [`regression`] | the statistics of two variables |
//! | [`ranking`] | row numbers and ranks |
//! | [`picking`] | `lag`, `lead`, `first_value` and their like |
//! | [`by_row`] | window functions with an argument that DataFusion wants constant |
//! | [`range_position`] | what a `RANGE` frame adds its offsets to |

mod by_row;
mod collecting;
mod counting;
mod extremes;
mod ordered_set;
mod picking;
mod range_position;
mod ranking;
mod regression;

use std::sync::Arc;

#[cfg(feature = "cluster")]
use datafusion::logical_expr::AggregateUDF;
use datafusion::logical_expr::{Expr, WindowUDF};

#[cfg(feature = "cluster")]
use self::by_row::ByRow;
use crate::dialect::registry::{AggregateCall, Function, FunctionKind, Registry};
use crate::dialect::typed::Typed;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    counting::register(registry);
    extremes::register(registry);
    collecting::register(registry);
    ordered_set::register(registry);
    regression::register(registry);
    ranking::register(registry);
    picking::register(registry);
    range_position::register(registry);
}

/// The aggregates that are defined here, which a worker finds by name.
#[cfg(feature = "cluster")]
pub(super) fn aggregate_udfs() -> Vec<Arc<AggregateUDF>> {
    vec![
        collecting::collect_udf(),
        extremes::by_key_udf(true),
        extremes::by_key_udf(false),
        regression::moments_udf(),
    ]
}

/// The window functions that are defined here, which a worker finds by name.
#[cfg(feature = "cluster")]
pub(super) fn window_udfs() -> Vec<Arc<WindowUDF>> {
    ByRow::ALL.map(ByRow::udf).into()
}

/// The aggregate that SQL calls by `name`.
fn aggregate<'a>(
    registry: &'a mut Registry,
    name: &'static str,
    summary: &'static str,
) -> &'a mut Function {
    registry
        .function(name, summary)
        .with_kind(FunctionKind::Aggregate)
}

/// The window function that SQL calls by `name`.
fn window_function<'a>(
    registry: &'a mut Registry,
    name: &'static str,
    summary: &'static str,
) -> &'a mut Function {
    registry
        .function(name, summary)
        .with_kind(FunctionKind::Window)
}

/// A call of the window function `function`, which takes no clause of an aggregate's.
fn over(clauses: &AggregateCall, function: Arc<WindowUDF>, args: Vec<Expr>) -> Result<Expr> {
    let Some(window) = &clauses.window else {
        return Err(Error::invalid("a window function needs an OVER clause")
            .with_help("write OVER (PARTITION BY ... ORDER BY ...) after the call"));
    };
    if clauses.is_distinct || clauses.filter.is_some() || !clauses.order_by.is_empty() {
        let message = "only an aggregate takes DISTINCT, FILTER or an ORDER BY outside of OVER";
        return Err(Error::invalid(message).with_help("choose the rows in a subquery"));
    }
    Ok(clauses.apply_over(window, function.into(), args))
}

/// `clauses` for only those rows that also meet `condition`.
fn filtered(clauses: &AggregateCall, condition: Expr) -> AggregateCall {
    let filter = match clauses.filter.clone() {
        Some(filter) => filter.and(condition),
        None => condition,
    };
    AggregateCall {
        filter: Some(filter),
        ..clauses.clone()
    }
}

/// The arguments of an overload that has `N` parameters.
fn exactly<const N: usize>(args: Vec<Typed>) -> Result<[Typed; N]> {
    args.try_into()
        .map_err(|_| Error::internal("an aggregate has the wrong number of arguments"))
}
