//! The functions that choose among values of any one type, and booleans.

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray};
use datafusion::arrow::compute::kernels::{cmp, zip::zip};
use datafusion::arrow::compute::{is_not_null, is_null, nullif, or_kleene, prep_null_mask_filter};
use datafusion::logical_expr::{Expr, Operator};

use crate::dialect::registry::kernel::{Bool, Int4, Text};
use crate::dialect::registry::{Call, Overload, Param, Registry, Resolver, Returns, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::value::{ValueError, parse_bool};
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    registry
        .cast(scalar!(|text: Text| -> Bool { read_bool(text)? }))
        .cast(scalar!(|value: Bool| -> Text {
            if value { "true" } else { "false" }
        }))
        .cast(scalar!(|value: Bool| -> Int4 { i32::from(value) }));

    let of_one_type =
        |kernel| Overload::kernel([Param::Any], Returns::From(first_type), kernel).variadic();
    registry
        .function("coalesce", "The first argument that is not NULL.")
        .add(Overload::rewrite([Param::Written], coalesce).variadic());
    registry
        .internal("first_not_null")
        .add(of_one_type(first_not_null));
    registry
        .function("greatest", "The largest argument that is not NULL.")
        .add(
            Overload::rewrite([Param::Written], |resolver, args| {
                resolver.call("largest", as_compared(resolver, args)?)
            })
            .variadic(),
        );
    registry
        .internal("largest")
        .add(of_one_type(|call| extreme(call, true)));
    registry
        .function("least", "The smallest argument that is not NULL.")
        .add(
            Overload::rewrite([Param::Written], |resolver, args| {
                resolver.call("smallest", as_compared(resolver, args)?)
            })
            .variadic(),
        );
    registry
        .internal("smallest")
        .add(of_one_type(|call| extreme(call, false)));
    registry
        .function(
            "nullif",
            "NULL if the arguments are equal, and else the first.",
        )
        .add(Overload::rewrite([Param::Written, Param::Written], null_if));
    registry.internal("null_where").add(Overload::kernel(
        [Param::Any, Param::Is(Type::Bool)],
        Returns::From(first_type),
        |call| {
            let condition = call.column(1)?;
            let condition = crate::dialect::registry::kernel::downcast(&condition)?;
            Ok(nullif(&call.column(0)?, condition)?)
        },
    ));
    registry
        .internal("null_if_equal")
        .add(of_one_type(null_if_equal));

    registry
        .function("num_nulls", "How many of the arguments are NULL.")
        .add(counter(|call| count_nulls(call, true)));
    registry
        .function("num_nonnulls", "How many of the arguments are not NULL.")
        .add(counter(|call| count_nulls(call, false)));
    registry
        .function("pg_typeof", "The name of a value's type.")
        .add(Overload::rewrite([Param::Written], |resolver, mut args| {
            // The value stays in the plan, because it may be an aggregate or give a set.
            args.insert(0, Typed::text(first_type(&args)?.to_string()));
            resolver.call("first_argument", args)
        }));
    registry
        .internal("first_argument")
        .add(of_one_type(|call| call.column(0)));
}

/// Reads a boolean. In SQL, any start of a word that can mean only one thing will do.
fn read_bool(text: &str) -> Result<bool> {
    let is_start_of = |word: &str| {
        let given = text.trim_ascii();
        given.len() > 1
            && word
                .get(..given.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(given))
    };
    let by_start = |problem: ValueError| {
        [
            ("true", true),
            ("yes", true),
            ("false", false),
            ("off", false),
        ]
        .into_iter()
        .find_map(|(word, value)| is_start_of(word).then_some(value))
        .ok_or_else(|| problem.error(text))
    };
    parse_bool(text).or_else(by_start)
}

fn first_type(args: &[Typed]) -> Result<Type> {
    let first = args.first().map(|arg| arg.ty.clone());
    first.ok_or_else(|| Error::internal("a call has no arguments"))
}

/// An argument is computed only for the rows where all those before it are NULL. DataFusion does
/// that with a `CASE`, which repeats them, so a plain function does instead where it is harmless.
fn coalesce(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    let are_harmless = args.iter().skip(1).all(|arg| is_harmless(&arg.expr));
    let (args, ty) = resolver.unify(args, "the arguments of coalesce")?;
    if are_harmless {
        return resolver.call("first_not_null", args);
    }
    let args = args.into_iter().map(|arg| arg.expr).collect();
    Ok(Typed::new(
        datafusion::functions::core::coalesce().call(args),
        ty,
    ))
}

/// Whether `expr` is cheap, and fails for no value.
fn is_harmless(expr: &Expr) -> bool {
    const HARMLESS: [&str; 5] = ["first_not_null", "null_if_equal", "lower", "upper", "btrim"];
    match expr {
        Expr::Column(_) | Expr::Literal(..) => true,
        // The binder leaves to DataFusion only the casts that hold every value.
        Expr::Cast(cast) => is_harmless(&cast.expr),
        Expr::ScalarFunction(call) => {
            HARMLESS.contains(&call.name()) && call.args.iter().all(is_harmless)
        }
        _ => false,
    }
}

fn first_not_null(call: &Call) -> Result<ArrayRef> {
    let mut values = call.column(0)?;
    for index in 1..call.args.len() {
        if values.logical_null_count() == 0 {
            break;
        }
        values = zip(&is_not_null(&values)?, &values, &call.column(index)?)?;
    }
    Ok(values)
}

/// `args` in one type. Text among numbers or times is read as those, as it is in a comparison.
fn as_compared(resolver: &Resolver, mut args: Vec<Typed>) -> Result<Vec<Typed>> {
    resolver.comparison_type(&mut args)?;
    Ok(resolver.unify(args, "the arguments")?.0)
}

/// The largest or the smallest argument in each row. Of equal ones, it is the first.
fn extreme(call: &Call, is_largest: bool) -> Result<ArrayRef> {
    let ty = call.type_of(0)?;
    let mut best = call.column(0)?;
    for index in 1..call.args.len() {
        let next = call.column(index)?;
        let best_keys = call.registry.sort_keys(&best, ty)?;
        let next_keys = call.registry.sort_keys(&next, ty)?;
        let is_better = if is_largest {
            cmp::gt(&next_keys, &best_keys)?
        } else {
            cmp::lt(&next_keys, &best_keys)?
        };
        let replaces = or_kleene(&is_null(&best)?, &is_better)?;
        best = zip(&without_nulls(replaces), &next, &best)?;
    }
    Ok(best)
}

/// `mask` with false for NULL.
fn without_nulls(mask: BooleanArray) -> BooleanArray {
    match mask.null_count() {
        0 => mask,
        _ => prep_null_mask_filter(&mask),
    }
}

/// The result has the type that `=` takes the first argument as.
fn null_if(resolver: &Resolver, mut args: Vec<Typed>) -> Result<Typed> {
    let own = first_type(&args)?;
    let written = args.clone();
    let common = resolver.comparison_type(&mut args)?;
    // For these pairs PostgreSQL has an `=` that takes each operand as it is.
    let keeps_type = (own.is_integer() && common.is_integer())
        || own.is_float()
        || (own.is_numeric() && common.is_numeric())
        || matches!(own, Type::Date | Type::Timestamp)
        || (own.is_string() && !common.is_string());
    let [value, other] =
        <[Typed; 2]>::try_from(written).map_err(|_| Error::internal("nullif lost an argument"))?;
    let value = match &common {
        _ if keeps_type => value,
        ty if ty.is_numeric() => resolver.as_numeric(value)?,
        ty => resolver.cast(value, ty)?,
    };
    if value.ty == common {
        return resolver.call("null_if_equal", [value, resolver.cast(other, &common)?]);
    }
    let is_equal = resolver.compare(value.clone(), Operator::Eq, other)?;
    resolver.call("null_where", [value, is_equal])
}

fn null_if_equal(call: &Call) -> Result<ArrayRef> {
    let ty = call.type_of(0)?;
    let values = call.column(0)?;
    let keys = call.registry.sort_keys(&values, ty)?;
    let others = call.registry.sort_keys(&call.column(1)?, ty)?;
    Ok(nullif(&values, &cmp::eq(&keys, &others)?)?)
}

fn counter(kernel: fn(&Call) -> Result<ArrayRef>) -> Overload {
    Overload::kernel([Param::Any], Returns::Is(Type::Int4), kernel).variadic()
}

/// In each row, how many arguments are NULL; or are not, unless `counts_nulls`.
fn count_nulls(call: &Call, counts_nulls: bool) -> Result<ArrayRef> {
    let mut counts = vec![0; call.rows];
    for index in 0..call.args.len() {
        let nulls = is_null(&call.column(index)?)?;
        for (count, is_null) in counts.iter_mut().zip(nulls.values()) {
            *count += i32::from(is_null == counts_nulls);
        }
    }
    let counts = datafusion::arrow::array::Int32Array::from(counts);
    Ok(std::sync::Arc::new(counts))
}
