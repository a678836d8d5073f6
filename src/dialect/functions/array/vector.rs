//! pgvector's distances, on arrays of numbers. As there, the numbers and their sums are `real`.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Float32Array, Float64Builder};
use datafusion::functions_nested::cosine_distance::cosine_distance_udf;
use datafusion::functions_nested::inner_product::inner_product_udf;
use datafusion::logical_expr::ScalarUDF;

use super::layout::{ArrayValue, Arrays};
use super::lists::call_datafusion;
use crate::dialect::registry::kernel::downcast;
use crate::dialect::registry::{Call, Overload, Param, Registry, Resolver, Returns};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// How many sums are kept side by side, so that the processor can add to them all at once.
const LANES: usize = 16;

pub(super) fn register(registry: &mut Registry) {
    let vector = || Type::array(Type::Float4);
    let kernel = |kernel| Overload::kernel([vector(), vector()], Returns::Is(Type::Float8), kernel);
    let rewrite = |rewrite| Overload::rewrite([Param::Written, Param::Written], rewrite);
    registry
        .operator("<->")
        .add(kernel(|call| distances(call, euclidean)))
        .add(rewrite(|resolver, args| on_vectors(resolver, "<->", args)).extension());
    registry
        .operator("<=>")
        .add(kernel(|call| distances(call, cosine)))
        .add(rewrite(|resolver, args| on_vectors(resolver, "<=>", args)).extension());
    registry
        .operator("<#>")
        .add(kernel(|call| distances(call, |a, b| -dot(a, b))))
        .add(rewrite(|resolver, args| on_vectors(resolver, "<#>", args)).extension());

    registry
        .function(
            "l2_distance",
            "The Euclidean distance of two vectors, as `<->`.",
        )
        .add(rewrite(|resolver, args| resolver.call("<->", args)));
    registry
        .function(
            "cosine_distance",
            "One minus the cosine of the angle between two vectors.",
        )
        .add(rewrite(|resolver, args| {
            by_precision(resolver, "<=>", cosine_distance_udf(), args)
        }));
    registry
        .function(
            "inner_product",
            "The sum of the products of two vectors' elements.",
        )
        .add(rewrite(|resolver, args| {
            by_precision(resolver, "dot_product_of_reals", inner_product_udf(), args)
        }));
    registry
        .internal("dot_product_of_reals")
        .add(kernel(|call| distances(call, dot)));
}

/// `args` as arrays of `element`.
fn vectors(resolver: &Resolver, args: Vec<Typed>, element: Type) -> Result<Vec<Typed>> {
    let wanted = Type::array(element);
    let mut vectors = Vec::new();
    for arg in args {
        let is_vector = match &arg.ty {
            Type::Array(own) => own.is_number(),
            ty => *ty == Type::Unknown || ty.is_string(),
        };
        if !is_vector {
            return Err(
                Error::invalid(format!("a distance is between vectors, not {}", arg.ty))
                    .with_help("give it arrays of numbers, such as '[1,2,3]'"),
            );
        }
        vectors.push(resolver.cast(arg, &wanted)?);
    }
    Ok(vectors)
}

fn on_vectors(resolver: &Resolver, name: &str, args: Vec<Typed>) -> Result<Typed> {
    resolver.call(name, vectors(resolver, args, Type::Float4)?)
}

/// Calls `name` if an argument may be one of pgvector's vectors. For other arrays pgvector has no
/// answer, and DataFusion's function gives one in double precision.
fn by_precision(
    resolver: &Resolver,
    name: &str,
    in_doubles: Arc<ScalarUDF>,
    args: Vec<Typed>,
) -> Result<Typed> {
    let is_other_array = |arg: &Typed| arg.ty.element().is_some_and(|own| *own != Type::Float4);
    if args.iter().all(is_other_array) {
        return call_datafusion(in_doubles, vectors(resolver, args, Type::Float8)?);
    }
    on_vectors(resolver, name, args)
}

fn distances(call: &Call, distance: impl Fn(&[f32], &[f32]) -> f64) -> Result<ArrayRef> {
    let lefts = Arrays::of(call, 0)?;
    let rights = Arrays::of(call, 1)?;
    let mut results = Float64Builder::with_capacity(call.rows);
    for row in 0..call.rows {
        let (Some(left), Some(right)) = (lefts.get(row), rights.get(row)) else {
            results.append_null();
            continue;
        };
        let left = numbers(&lefts, left)?;
        let right = numbers(&rights, right)?;
        if left.len() != right.len() {
            let message = format!(
                "the vectors have {} and {} dimensions",
                left.len(),
                right.len()
            );
            return Err(Error::invalid(message).with_help("compare vectors from one model"));
        }
        results.append_value(distance(left, right));
    }
    Ok(Arc::new(results.finish()))
}

fn numbers<'a>(vectors: &'a Arrays, vector: ArrayValue) -> Result<&'a [f32]> {
    let all: &Float32Array = downcast(&vectors.elements)?;
    if all.null_count() > 0 && vector.range.clone().any(|index| all.is_null(index)) {
        return Err(Error::invalid("a vector has a NULL in it")
            .with_help("replace it, as in array_replace(v, NULL, 0)"));
    }
    Ok(&all.values()[vector.range])
}

/// The sum of `term` over the pairs of elements.
fn sum(a: &[f32], b: &[f32], term: impl Fn(f32, f32) -> f32) -> f64 {
    let (a_chunks, a_rest) = a.as_chunks::<LANES>();
    let (b_chunks, b_rest) = b.as_chunks::<LANES>();
    let mut lanes = [0.0; LANES];
    for (a, b) in a_chunks.iter().zip(b_chunks) {
        for lane in 0..LANES {
            lanes[lane] += term(a[lane], b[lane]);
        }
    }
    let mut total: f32 = lanes.iter().sum();
    for (a, b) in a_rest.iter().zip(b_rest) {
        total += term(*a, *b);
    }
    total.into()
}

fn dot(a: &[f32], b: &[f32]) -> f64 {
    sum(a, b, |a, b| a * b)
}

fn euclidean(a: &[f32], b: &[f32]) -> f64 {
    sum(a, b, |a, b| (a - b) * (a - b)).sqrt()
}

/// It is NaN if either vector is all zeros.
fn cosine(a: &[f32], b: &[f32]) -> f64 {
    let similarity = dot(a, b) / (dot(a, a) * dot(b, b)).sqrt();
    1.0 - similarity.clamp(-1.0, 1.0)
}
