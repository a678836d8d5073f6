//! Aggregates and window functions, but for the sums and averages of each family of types.
//!
//! | Module | Owns |
//! |---|---|
//! | [`counting`] | `count`, and the aggregates of booleans and bits |
//! | [`extremes`] | `min` and `max` |
//! | [`collecting`] | `array_agg` and `string_agg` |

mod collecting;
mod counting;
mod extremes;

use std::sync::Arc;

use datafusion::logical_expr::AggregateUDF;

use crate::dialect::registry::{Function, FunctionKind, Registry};
use crate::dialect::typed::Typed;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    counting::register(registry);
    extremes::register(registry);
    collecting::register(registry);
}

/// The aggregates that are defined here, which a worker finds by name.
pub(super) fn aggregate_udfs() -> Vec<Arc<AggregateUDF>> {
    vec![
        collecting::collect_udf(),
        extremes::by_key_udf(true),
        extremes::by_key_udf(false),
    ]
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

/// The arguments of an overload that has `N` parameters.
fn exactly<const N: usize>(args: Vec<Typed>) -> Result<[Typed; N]> {
    args.try_into()
        .map_err(|_| Error::internal("an aggregate has the wrong number of arguments"))
}
