//! One value out of JSON, by a key, an index or a path: `->`, `->>`, `#>`, `#>>` and subscripts.
//!
//! The operators also take plain text, which PostgreSQL's do not, and give NULL for a row that is
//! not JSON.

use datafusion::arrow::array::ArrayRef;

use super::lookup::Lookup;
use crate::dialect::registry::kernel::{
    ArrayOf, Int4, Int8, Json, Jsonb, Output, Push, Reader, Text,
};
use crate::dialect::registry::{Call, Overload, Param, Registry, Resolver, Returns, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// Makes a `text[]` of its arguments.
const PATH_OF: &str = "json_path_of";

pub(super) fn register(registry: &mut Registry) {
    let by_key = scalar!(lookup = |call| Lookup::new(call), |json: Json,
                                                             key: Text|
     -> Option<Json> {
        let found = lookup.key(json, key);
        lookup.finish(found)?
    });
    let by_index = scalar!(lookup = |call| Lookup::new(call), |json: Json,
                                                               index: Int4|
     -> Option<Json> {
        lookup.finish(lookup.index(json, index.into()))?
    });
    let by_long_index = scalar!(lookup = |call| Lookup::new(call), |json: Json,
                                                                    index: Int8|
     -> Option<Json> {
        lookup.finish(lookup.index(json, index))?
    });
    let by_path = scalar!(lookup = |call| Lookup::new(call), |json: Json,
                                                              path: ArrayOf<Text>|
     -> Option<Json> {
        let found = lookup.path(json, &path)?;
        lookup.finish(found)?
    });
    for kernel in [by_key, by_index, by_long_index.extension()] {
        add_operators(registry, "->", "->>", &kernel);
    }
    add_operators(registry, "#>", "#>>", &by_path);
    for step in [Type::Text, Type::Int8] {
        let params = [Param::Any, Param::Is(step)];
        let value = Overload::rewrite(params.clone(), |resolver, args| {
            of_nested(resolver, "->", args)
        });
        let text = Overload::rewrite(params, |resolver, args| of_nested(resolver, "->>", args));
        registry.operator("->").add(value.extension());
        registry.operator("->>").add(text.extension());
    }

    registry
        .internal("json_subscript")
        .add(scalar!(lookup = |call| Lookup::new(call), |json: Jsonb,
                                                         step: Text|
         -> Option<
            Jsonb,
        > {
            let found = lookup.path(json, &[Some(step)])?;
            lookup.finish(found)?
        }))
        .add(Overload::rewrite(
            [Type::Jsonb, Type::Int4],
            |resolver, mut args| {
                if let Some(index) = args.pop() {
                    args.push(resolver.cast(index, &Type::Text)?);
                }
                resolver.call("json_subscript", args)
            },
        ));

    let path = Returns::Is(Type::array(Type::Text));
    registry
        .internal(PATH_OF)
        .add(Overload::kernel([Type::Text], path, path_of).variadic());
    for (name, ty) in [
        ("json_extract_path", Type::Json),
        ("jsonb_extract_path", Type::Jsonb),
    ] {
        let overload = Overload::rewrite([ty, Type::Text], |resolver, args| {
            extract_path(resolver, "#>", args)
        });
        registry
            .function(name, "The value that the keys and indexes lead to.")
            .add(overload.variadic());
    }
    for (name, ty) in [
        ("json_extract_path_text", Type::Json),
        ("jsonb_extract_path_text", Type::Jsonb),
    ] {
        let overload = Overload::rewrite([ty, Type::Text], |resolver, args| {
            extract_path(resolver, "#>>", args)
        });
        registry
            .function(
                name,
                "The value that the keys and indexes lead to, as text.",
            )
            .add(overload.variadic());
    }
}

/// Adds `kernel` for each type of left operand, to the operator that gives JSON and to the one that
/// gives text.
fn add_operators(
    registry: &mut Registry,
    gives_json: &'static str,
    gives_text: &'static str,
    kernel: &Overload,
) {
    for operand in [Type::Json, Type::Jsonb, Type::Text] {
        let mut overload = kernel.clone();
        overload.is_extension |= operand == Type::Text;
        overload.params[0] = Param::Is(operand.clone());
        let as_text = overload.clone().returning(|_| Ok(Type::Text));
        if operand == Type::Jsonb {
            overload = overload.returning(|_| Ok(Type::Jsonb));
        }
        registry.operator(gives_json).add(overload);
        registry.operator(gives_text).add(as_text);
    }
}

/// `operator` on a struct, a list, a map or what `json_get` gives, all of which are read as JSON.
fn of_nested(resolver: &Resolver, operator: &str, mut args: Vec<Typed>) -> Result<Typed> {
    let operand = args.remove(0);
    if !operand.ty.data_type().is_nested() {
        let message = format!("{operator} takes JSON, and was given {}", operand.ty);
        return Err(Error::invalid(message).with_help("to_jsonb makes JSON of any value"));
    }
    args.insert(0, resolver.cast(operand, &Type::Json)?);
    resolver.call(operator, args)
}

fn extract_path(resolver: &Resolver, operator: &str, mut args: Vec<Typed>) -> Result<Typed> {
    let steps = args.split_off(1);
    args.push(resolver.call(PATH_OF, steps)?);
    resolver.call(operator, args)
}

fn path_of(call: &Call) -> Result<ArrayRef> {
    let steps = call
        .args
        .iter()
        .map(|arg| Reader::<Text>::try_new(Some(arg)));
    let steps = steps.collect::<Result<Vec<_>>>()?;
    let mut paths = ArrayOf::<Text>::builder(call.result, call.rows);
    for row in 0..call.rows {
        ArrayOf::<Text>::push(&mut paths, steps.iter().map(|step| step.get(row)))?;
    }
    ArrayOf::<Text>::finish(paths)
}
