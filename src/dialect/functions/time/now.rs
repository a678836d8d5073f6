//! The present. All but `clock_timestamp` give one instant for the whole run.

use std::sync::Arc;

use datafusion::arrow::array::TimestampMicrosecondArray;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Volatility, lit};

use crate::Result;
use crate::dialect::registry::kernel::Timestamptz;
use crate::dialect::registry::{Overload, Registry, Resolver, Returns, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

/// Gives its argument, which is the run's instant. It is not computed while it is bound, so a plan
/// shows that it depends on the present.
const RUN_INSTANT: &str = "run_instant";

const NO_PARAMS: [Type; 0] = [];

pub(super) fn register(registry: &mut Registry) {
    registry
        .internal(RUN_INSTANT)
        .with_volatility(Volatility::Stable)
        .add(scalar!(|instant: Timestamptz| -> Timestamptz { instant }));

    /// Adds the function `$name`, which gives the present as a `$ty` and may take a precision.
    macro_rules! present {
        ($name:literal, $ty:ident, $summary:literal) => {
            registry
                .function($name, $summary)
                .add(Overload::rewrite(NO_PARAMS, |resolver, args| {
                    present(resolver, &Type::$ty, args)
                }))
        };
        ($name:literal(precision), $ty:ident, $summary:literal) => {
            present!($name, $ty, $summary).add(Overload::rewrite([Type::Int4], |resolver, args| {
                present(resolver, &Type::$ty, args)
            }))
        };
    }
    present!("now", Timestamptz, "The instant at which the run started.");
    present!("transaction_timestamp", Timestamptz, "The same as `now()`.");
    present!("statement_timestamp", Timestamptz, "The same as `now()`.");
    present!(
        "current_timestamp"(precision),
        Timestamptz,
        "The same as `now()`."
    );
    present!(
        "localtimestamp"(precision),
        Timestamp,
        "`now()` without a zone, in UTC."
    );
    present!(
        "localtime"(precision),
        Time,
        "The time of day of `now()`, in UTC."
    );
    present!("current_date", Date, "The date of `now()`, in UTC.");
    present!("today", Date, "The same as `current_date`.");

    let help = "there is no time with time zone; write localtime, which is in UTC";
    registry
        .function("current_time", "Not supported: write `localtime`.")
        .add(Overload::refused(NO_PARAMS, help))
        .add(Overload::refused([Type::Int4], help));

    registry
        .function(
            "clock_timestamp",
            "The instant at which a batch of rows is computed.",
        )
        .with_volatility(Volatility::Volatile)
        .add(Overload::kernel(
            NO_PARAMS,
            Returns::Is(Type::Timestamptz),
            |call| {
                let instant = chrono::Utc::now().timestamp_micros();
                let instants = TimestampMicrosecondArray::from_value(instant, call.rows);
                Ok(Arc::new(instants.with_data_type(call.result.data_type())))
            },
        ));
}

/// The run's instant as a `ty`, rounded to the precision that `args` may hold.
fn present(resolver: &Resolver, ty: &Type, mut args: Vec<Typed>) -> Result<Typed> {
    let instant = ScalarValue::TimestampMicrosecond(Some(resolver.now), Some("UTC".into()));
    let instant = resolver.call(RUN_INSTANT, [Typed::new(lit(instant), Type::Timestamptz)])?;
    let value = resolver.cast(instant, ty)?;
    match args.pop() {
        Some(digits) => resolver.call("fit_precision", [value, digits]),
        None => Ok(value),
    }
}
