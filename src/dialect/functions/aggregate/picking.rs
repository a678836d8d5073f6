//! The functions that give the value of one row: a neighbour, or the first, last or nth.

use std::sync::Arc;

use datafusion::functions_aggregate::first_last::{first_value_udaf, last_value_udaf};
use datafusion::functions_aggregate::nth_value::nth_value_udaf;
use datafusion::functions_window::lead_lag::{lag_udwf, lead_udwf};
use datafusion::functions_window::nth_value::{first_value_udwf, last_value_udwf, nth_value_udwf};
use datafusion::logical_expr::expr::NullTreatment;
use datafusion::logical_expr::{AggregateUDF, Expr, WindowUDF, lit};

use super::by_row::ByRow;
use super::{aggregate, exactly, over, window_function};
use crate::dialect::registry::{AggregateCall, Overload, Param, Registry, Resolver};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    let offset = || Param::Is(Type::Int4);
    let shifts = [
        vec![Param::Any],
        vec![Param::Any, offset()],
        vec![Param::Written, offset(), Param::Written],
    ];
    for params in shifts {
        window_function(
            registry,
            "lag",
            "The value some rows before this one, or a default.",
        )
        .add(Overload::aggregate(
            params.clone(),
            |resolver, clauses, args| shift(resolver, clauses, args, lag_udwf(), ByRow::Lag),
        ));
        window_function(
            registry,
            "lead",
            "The value some rows after this one, or a default.",
        )
        .add(Overload::aggregate(params, |resolver, clauses, args| {
            shift(resolver, clauses, args, lead_udwf(), ByRow::Lead)
        }));
    }
    window_function(
        registry,
        "first_value",
        "The value in the first row of the frame.",
    )
    .add(Overload::aggregate([Param::Any], |_, clauses, args| {
        at_end(clauses, args, first_value_udwf(), first_value_udaf())
    }));
    window_function(
        registry,
        "last_value",
        "The value in the last row of the frame.",
    )
    .add(Overload::aggregate([Param::Any], |_, clauses, args| {
        at_end(clauses, args, last_value_udwf(), last_value_udaf())
    }));
    window_function(
        registry,
        "nth_value",
        "The value in the nth row of the frame, from 1.",
    )
    .add(Overload::aggregate([Param::Any, offset()], nth_value));
    aggregate(
        registry,
        "any_value",
        "One of the values that are not NULL.",
    )
    .add(Overload::aggregate([Param::Any], |_, clauses, args| {
        let [value] = exactly(args)?;
        let mut clauses = clauses.as_set();
        clauses.null_treatment = Some(NullTreatment::IgnoreNulls);
        let first = clauses.apply(first_value_udaf(), vec![value.expr]);
        Ok(Typed::new(first, value.ty))
    }));
}

/// `lag` or `lead`. DataFusion's `streaming` form holds few rows, but takes only constants.
fn shift(
    resolver: &Resolver,
    clauses: &AggregateCall,
    mut args: Vec<Typed>,
    streaming: Arc<WindowUDF>,
    general: ByRow,
) -> Result<Typed> {
    if args.len() == 1 {
        args.push(Typed::int4(1));
    }
    if args.len() == 2 {
        args.push(Typed::null(args[0].ty.clone())?);
    }
    let [value, offset, default] = exactly(args)?;
    let (values, ty) = resolver.unify(vec![value, default], "the value and its default")?;
    let [value, default] = exactly(values)?;
    let expr = match (offset.constant_integer(), default.constant()) {
        (Some(offset), Some(_)) => over(
            clauses,
            streaming,
            vec![value.expr, lit(offset), default.expr],
        )?,
        _ => by_row(clauses, general, vec![value, offset, default])?,
    };
    Ok(Typed::new(expr, ty))
}

fn by_row(clauses: &AggregateCall, function: ByRow, args: Vec<Typed>) -> Result<Expr> {
    if clauses.null_treatment == Some(NullTreatment::IgnoreNulls) {
        return Err(
            Error::invalid("IGNORE NULLS needs a constant offset and default")
                .with_help("write a number for the offset, and coalesce() for the default"),
        );
    }
    over(
        clauses,
        function.udf(),
        args.into_iter().map(|arg| arg.expr).collect(),
    )
}

/// `first_value` or `last_value`, which without `OVER` is an aggregate.
fn at_end(
    clauses: &AggregateCall,
    args: Vec<Typed>,
    of_frame: Arc<WindowUDF>,
    of_group: Arc<AggregateUDF>,
) -> Result<Typed> {
    let [value] = exactly(args)?;
    let args = vec![value.expr];
    let expr = match clauses.window {
        None => pick_from_group(clauses, of_group, args),
        Some(_) if clauses.filter.is_some() => clauses.apply(of_group, args),
        Some(_) => over(clauses, of_frame, args)?,
    };
    Ok(Typed::new(expr, value.ty))
}

/// DataFusion's own ordering keeps just one row for each group. It fails if the optimiser finds one
/// of several keys to be redundant, so it is used only for a single key.
fn pick_from_group(clauses: &AggregateCall, function: Arc<AggregateUDF>, args: Vec<Expr>) -> Expr {
    if clauses.order_by.len() > 1 {
        return clauses.apply(function, args);
    }
    clauses.apply_directly(function, args)
}

/// A constant position below zero counts from the end.
fn nth_value(_: &Resolver, clauses: &AggregateCall, args: Vec<Typed>) -> Result<Typed> {
    let [value, position] = exactly(args)?;
    let ty = value.ty.clone();
    let expr = match (position.constant_integer(), &clauses.window) {
        (Some(position), None) if position != 0 => {
            clauses.apply(nth_value_udaf(), vec![value.expr, lit(position)])
        }
        (Some(position), Some(_)) if position != 0 => {
            over(clauses, nth_value_udwf(), vec![value.expr, lit(position)])?
        }
        _ => by_row(clauses, ByRow::Nth, vec![value, position])?,
    };
    Ok(Typed::new(expr, ty))
}
