//! The last casts of a query's result, which its destination needs.

use datafusion::arrow::datatypes::Field;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::functions::REGISTRY;
use super::registry::Resolver;
use super::typed::Typed;
use super::types::{MAX_DECIMAL_DIGITS, Type};
use crate::Result;

/// The places after the point of a `numeric` whose scale varies. It is as many as PostgreSQL gives
/// to a quotient that is not tiny.
const SCALE: u8 = 20;

/// `plan` for a file format whose decimals have one scale for a whole column, such as Parquet.
pub(crate) fn with_fixed_scales(plan: LogicalPlan) -> Result<LogicalPlan> {
    with_values(plan, |resolver, _, mut value| {
        if value.ty == Type::Numeric {
            value = resolver.call("check_places", [value, Typed::int4(SCALE.into())])?;
        }
        let ty = with_fixed_scale(&value.ty);
        resolver.cast(value, &ty)
    })
}

/// `plan` for columns of the types `targets`. A value that goes into text becomes the text that
/// PostgreSQL would make of it, where the encoder's own would differ.
pub(crate) fn with_text_for(plan: LogicalPlan, targets: &[Option<Field>]) -> Result<LogicalPlan> {
    use Type::{Char, Date, Float4, Float8, Interval, Time, Timestamp, Timestamptz};
    with_values(plan, |resolver, index, value| {
        let target = targets.get(index).and_then(Option::as_ref).map(Type::of);
        let prints_otherwise = matches!(
            value.ty.normal(),
            Char | Date | Float4 | Float8 | Interval | Time | Timestamp | Timestamptz
        );
        match target {
            Some(Type::Text | Type::Varchar | Char) if prints_otherwise => {
                resolver.cast(value, &Type::Text)
            }
            _ => Ok(value),
        }
    })
}

/// `plan`, with what `change` makes of each of its columns, given its position and its value.
fn with_values(
    plan: LogicalPlan,
    change: impl Fn(&Resolver, usize, Typed) -> Result<Typed>,
) -> Result<LogicalPlan> {
    let resolver = Resolver::new(&REGISTRY, 0, false);
    let mut has_changed = false;
    let mut columns = Vec::new();
    for (index, (qualifier, field)) in plan.schema().iter().enumerate() {
        let column = Typed::new(Expr::from((qualifier, field)), Type::of(field));
        let value = change(&resolver, index, column.clone())?.expr;
        if value == column.expr {
            columns.push(value);
        } else {
            has_changed = true;
            columns.push(value.alias_qualified(qualifier.cloned(), field.name()));
        }
    }
    if !has_changed {
        return Ok(plan);
    }
    Ok(LogicalPlanBuilder::new(plan).project(columns)?.build()?)
}

/// `ty`, with a decimal in the place of each `numeric` whose scale varies.
pub(super) fn with_fixed_scale(ty: &Type) -> Type {
    match ty {
        Type::Numeric => Type::decimal(MAX_DECIMAL_DIGITS.into(), SCALE.into()),
        Type::Array(element) => Type::array(with_fixed_scale(element)),
        Type::Record(fields) => Type::Record(
            fields
                .iter()
                .map(|(name, own)| (name.clone(), with_fixed_scale(own)))
                .collect(),
        ),
        other => other.clone(),
    }
}
