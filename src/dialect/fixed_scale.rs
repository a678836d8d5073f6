//! Results for a file format whose decimals have one scale for a whole column, such as Parquet.

use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::functions::REGISTRY;
use super::registry::Resolver;
use super::typed::Typed;
use super::types::{MAX_DECIMAL_DIGITS, Type};
use crate::Result;

/// The places after the point of a `numeric` whose scale varies. It is as many as PostgreSQL gives
/// to a quotient that is not tiny.
const SCALE: u8 = 20;

/// `plan`, with a decimal for each `numeric` that is held as text.
pub(crate) fn with_fixed_scales(plan: LogicalPlan) -> Result<LogicalPlan> {
    let resolver = Resolver::new(&REGISTRY, 0, false);
    let mut has_changed = false;
    let mut columns = Vec::new();
    for (qualifier, field) in plan.schema().iter() {
        let column = Typed::new(Expr::from((qualifier, field)), Type::of(field));
        let fixed = fixed(&column.ty);
        if fixed == column.ty {
            columns.push(column.expr);
            continue;
        }
        has_changed = true;
        let value = resolver.cast(column, &fixed)?.expr;
        columns.push(value.alias_qualified(qualifier.cloned(), field.name()));
    }
    if !has_changed {
        return Ok(plan);
    }
    Ok(LogicalPlanBuilder::new(plan).project(columns)?.build()?)
}

fn fixed(ty: &Type) -> Type {
    match ty {
        Type::Numeric => Type::decimal(MAX_DECIMAL_DIGITS.into(), SCALE.into()),
        Type::Array(element) => Type::array(fixed(element)),
        Type::Record(fields) => Type::Record(
            fields
                .iter()
                .map(|(name, own)| (name.clone(), fixed(own)))
                .collect(),
        ),
        other => other.clone(),
    }
}
