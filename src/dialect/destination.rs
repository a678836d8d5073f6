//! The last casts of a query's result, which its destination needs.

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};

use super::functions::REGISTRY;
use super::registry::{CONVERT, MAKE_ROW, MAKE_STRUCT, Resolver, is_checked_cast};
use super::typed::Typed;
use super::types::{MAX_DECIMAL_DIGITS, Type};
use crate::{Error, Result};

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
    let original = plan.clone();
    with_values(plan, |resolver, index, value| {
        let target = targets.get(index).and_then(Option::as_ref).map(Type::of);
        let prints_otherwise = matches!(
            value.ty.normal(),
            Char | Date | Float4 | Float8 | Interval | Time | Timestamp | Timestamptz
        ) || is_plain_array(&value.ty.normal())
            || holds_rows(&original, index, &value.ty.normal());
        match target {
            // A quoted literal takes the type of its target, where other text gives its UTF-8.
            Some(Type::Bytea) if value.ty == Type::Text && is_literal(&original, index) => {
                resolver.cast(value, &Type::Bytea)
            }
            Some(Type::Text | Type::Varchar | Char) if prints_otherwise => {
                resolver.cast(value, &Type::Text)
            }
            Some(ty @ Type::Array(_))
                if ty.innermost().is_string() && is_plain_array(&value.ty.normal()) =>
            {
                let is_text = value.ty.normal().innermost().is_string();
                match is_text || ty.dimensions() != value.ty.normal().dimensions() {
                    true => Ok(value),
                    false => resolver.cast(value, &ty),
                }
            }
            // The last digits of a computed float are noise, which could tip its rounding.
            Some(ty) if ty.is_numeric() && value.ty.is_float() && !is_stored(&original, index) => {
                resolver.cast(value, &Type::Numeric)
            }
            _ => Ok(value),
        }
    })
}

/// `plan` with its columns in the types of `fields`.
pub(crate) fn with_types(plan: LogicalPlan, fields: &[Field]) -> Result<LogicalPlan> {
    with_values(plan, |resolver, index, value| match fields.get(index) {
        Some(field) => resolver.cast(value, &Type::of(field)),
        None => Ok(value),
    })
}

/// Fails if the column at `index` of `plan` holds PostgreSQL's rows. They would be staged as JSON,
/// with which the server computes otherwise.
pub(crate) fn refuse_rows(plan: &LogicalPlan, index: usize) -> Result<()> {
    let field = plan.schema().field(index);
    if !holds_rows(plan, index, &Type::of(field).normal()) {
        return Ok(());
    }
    let message = format!(
        "the row value `{}` cannot be used outside its query",
        field.name()
    );
    Err(Error::invalid(message).with_help("give each of its fields a column of its own"))
}

/// Whether `ty` is an array that PostgreSQL has too. Any other list is printed as JSON.
fn is_plain_array(ty: &Type) -> bool {
    ty.element().is_some() && !matches!(ty.innermost(), Type::Record(_) | Type::Other(_))
}

/// Whether the column at `index` of `plan`, whose type is `ty`, holds PostgreSQL's rows or arrays
/// of them. A struct is printed as JSON instead.
fn holds_rows(plan: &LogicalPlan, index: usize, ty: &Type) -> bool {
    let Type::Record(fields) = ty.innermost() else {
        return false;
    };
    let calls = |expr: &Expr, name: &str| {
        let is_call =
            |part: &Expr| Ok(matches!(part, Expr::ScalarFunction(own) if own.name() == name));
        expr.exists(is_call).unwrap_or(false)
    };
    let is_row = |own: &Definition| match own {
        Definition::Computed(expr) => calls(expr, MAKE_ROW) && !calls(expr, MAKE_STRUCT),
        _ => false,
    };
    let mut numbered = fields.iter().zip(1..);
    numbered.all(|((name, _), number)| *name == format!("f{number}"))
        || definitions(plan, index).iter().any(is_row)
}

/// `plan` for Parquet, which has no interval. One that has no months is stored as a duration.
pub(crate) fn with_durations(plan: LogicalPlan) -> Result<LogicalPlan> {
    with_values(plan, |resolver, _, value| {
        if value.ty != Type::Interval {
            return Ok(value);
        }
        let micros = resolver.call("interval_length", [value])?.expr;
        let duration = Field::new("", DataType::Duration(TimeUnit::Microsecond), true);
        let value = cast(micros, duration.data_type().clone());
        Ok(Typed::new(value, Type::other(&duration)))
    })
}

/// `plan` for a table that it defines. As in PostgreSQL, a `numeric` has a precision and a scale
/// there only if a cast or its own table gives it them, so that later rows are not rounded to fit.
pub(crate) fn with_open_numerics(plan: LogicalPlan) -> Result<LogicalPlan> {
    let original = plan.clone();
    with_values(plan, |resolver, index, value| match value.ty {
        Type::Decimal { .. } if !has_declared_digits(&original, index) => {
            resolver.cast(value, &Type::Numeric)
        }
        _ => Ok(value),
    })
}

/// `plan` for a new table in memory, in which a column of bare NULLs is text, as on the server.
pub(super) fn with_text_for_nulls(plan: LogicalPlan) -> Result<LogicalPlan> {
    with_values(plan, |resolver, _, value| match value.ty {
        Type::Unknown => resolver.cast(value, &Type::Text),
        _ => Ok(value),
    })
}

/// Whether the column at `index` of `plan` is a table's column or a cast.
fn has_declared_digits(plan: &LogicalPlan, index: usize) -> bool {
    match definitions(plan, index)[..] {
        [Definition::Stored | Definition::Computed(Expr::Cast(_))] => true,
        [Definition::Computed(Expr::ScalarFunction(call))] => {
            call.name() == CONVERT || is_checked_cast(call)
        }
        [Definition::Computed(Expr::Literal(ScalarValue::Decimal128(units, all, scale), _))] => {
            // Only a cast gives a constant more digits than it has.
            let digits = units.map_or(0, |units| units.unsigned_abs().to_string().len());
            usize::from(*all) > digits.max(scale.unsigned_abs().into())
        }
        _ => false,
    }
}

fn is_stored(plan: &LogicalPlan, index: usize) -> bool {
    let definitions = definitions(plan, index);
    !definitions.is_empty()
        && definitions
            .iter()
            .all(|own| matches!(own, Definition::Stored))
}

fn is_literal(plan: &LogicalPlan, index: usize) -> bool {
    let definitions = definitions(plan, index);
    let is_literal = |own: &Definition| matches!(own, Definition::Computed(Expr::Literal(..)));
    !definitions.is_empty() && definitions.iter().all(is_literal)
}

/// Where some values of a column come from.
enum Definition<'a> {
    Stored,
    Computed(&'a Expr),
}

/// The definitions of the column at `index` of `plan`. An aggregate or a window function has none.
fn definitions(plan: &LogicalPlan, index: usize) -> Vec<Definition<'_>> {
    let mut found = Vec::new();
    let mut expr = match plan {
        LogicalPlan::TableScan(_) => return vec![Definition::Stored],
        LogicalPlan::Projection(own) => own.expr.get(index),
        LogicalPlan::Values(own) => {
            let values = own.values.iter().filter_map(|row| row.get(index));
            return values.map(Definition::Computed).collect();
        }
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
            let inputs = plan.inputs().into_iter();
            return inputs.flat_map(|input| definitions(input, index)).collect();
        }
        _ => None,
    };
    while let Some(Expr::Alias(alias)) = expr {
        expr = Some(&alias.expr);
    }
    let column = match expr {
        Some(Expr::Column(column)) => column.clone(),
        Some(other) => return vec![Definition::Computed(other)],
        None => Column::from(plan.schema().qualified_field(index)),
    };
    for input in plan.inputs() {
        if let Some(index) = input.schema().maybe_index_of_column(&column) {
            found.extend(definitions(input, index));
        }
    }
    found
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
