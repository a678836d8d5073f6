//! `sum` and `avg` of intervals. Months, days and microseconds are each added up apart.

use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;

use super::arguments::operands;
use super::arithmetic::divide;
use super::span::{Span, interval_out_of_range};
use crate::dialect::registry::kernel::{Decimal, Int8, Interval};
use crate::dialect::registry::{AggregateCall, FunctionKind, Overload, Registry, Resolver, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    registry
        .function("sum", "")
        .with_kind(FunctionKind::Aggregate)
        .add(Overload::aggregate(
            [Type::Interval],
            |resolver, clauses, args| {
                let [value] = operands(args)?;
                mean(resolver, clauses, value, Typed::int8(1))
            },
        ));
    registry
        .function("avg", "")
        .with_kind(FunctionKind::Aggregate)
        .add(Overload::aggregate(
            [Type::Interval],
            |resolver, clauses, args| {
                let [value] = operands(args)?;
                let count = clauses.apply(count_udaf(), vec![value.expr.clone()]);
                mean(resolver, clauses, value, Typed::new(count, Type::Int8))
            },
        ));

    registry
        .internal("interval_months")
        .add(scalar!(|value: Interval| -> Int8 {
            Span::of(value).months
        }));
    registry
        .internal("interval_days")
        .add(scalar!(|value: Interval| -> Int8 { Span::of(value).days }));
    // A sum of microseconds could wrap around in 64 bits.
    registry
        .internal("interval_micros")
        .add(scalar!(|value: Interval| -> Decimal {
            i128::from(Span::of(value).micros)
        }));
    registry
        .internal("interval_of_sums")
        .add(scalar!(|months: Int8,
                      days: Int8,
                      micros: Decimal,
                      divisor: Int8|
         -> Interval {
            let micros = i64::try_from(micros).map_err(|_| interval_out_of_range())?;
            let total = Span::new(months, days, micros);
            if divisor == 1 {
                total.stored()?
            } else {
                divide(total, divisor as f64)?
            }
        }));
}

/// The sum of `value`, divided by `divisor`.
fn mean(
    resolver: &Resolver,
    clauses: &AggregateCall,
    value: Typed,
    divisor: Typed,
) -> Result<Typed> {
    // Each part would come from a draw of its own.
    if value.expr.is_volatile() {
        let message = "a sum or an average of random intervals is not supported";
        return Err(Error::invalid(message)
            .with_help("select the intervals in a subquery, and add them up outside it"));
    }
    let mut args = Vec::new();
    for part in ["interval_months", "interval_days", "interval_micros"] {
        let part = resolver.call(part, [value.clone()])?;
        args.push(Typed::new(
            clauses.apply(sum_udaf(), vec![part.expr]),
            part.ty,
        ));
    }
    args.push(divisor);
    resolver.call("interval_of_sums", args)
}
