//! JSON made of a function's arguments. Each kernel writes the `json` form, from which the `jsonb`
//! form follows.

use datafusion::arrow::array::ArrayRef;

use super::encode::{Encoder, to_json, write_rows};
use crate::dialect::registry::kernel::{Bool, Reader};
use crate::dialect::registry::{Call, Overload, Param, Registry, Resolver, Returns};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

const NO_PARAMS: [Param; 0] = [];

/// The names of the functions for one of the two types.
struct Names {
    result: Type,
    to_json: &'static str,
    build_array: &'static str,
    build_object: &'static str,
    object: &'static str,
}

pub(super) fn register(registry: &mut Registry) {
    let json = Names {
        result: Type::Json,
        to_json: "to_json",
        build_array: "json_build_array",
        build_object: "json_build_object",
        object: "json_object",
    };
    let jsonb = Names {
        result: Type::Jsonb,
        to_json: "to_jsonb",
        build_array: "jsonb_build_array",
        build_object: "jsonb_build_object",
        object: "jsonb_object",
    };
    for names in [json, jsonb] {
        let result = || Returns::Is(names.result.clone());
        let texts = || Type::array(Type::Text);
        registry
            .function(names.to_json, "Any value as JSON.")
            .add(Overload::kernel([Param::Any], result(), to_json));
        registry
            .function(names.build_array, "A JSON array of the arguments.")
            .add(Overload::kernel(NO_PARAMS, result(), build_array))
            .add(Overload::kernel([Param::Any], result(), build_array).variadic());
        registry
            .function(
                names.build_object,
                "A JSON object of keys and values, given in turn.",
            )
            .add(Overload::kernel(NO_PARAMS, result(), build_object))
            .add(Overload::kernel([Param::Any], result(), build_object).variadic());
        registry
            .function(
                names.object,
                "A JSON object of the keys and the values in arrays of text.",
            )
            .add(Overload::kernel([texts()], result(), object_of_list))
            .add(Overload::kernel(
                [Type::array(texts())],
                result(),
                object_of_pairs,
            ))
            .add(Overload::kernel(
                [texts(), texts()],
                result(),
                object_of_two_lists,
            ));
    }
    // A quoted literal is an exact match for these, so they come before the others.
    registry
        .function("json_object", "")
        .add(Overload::rewrite([Type::Unknown], |resolver, args| {
            object_of_literal(resolver, "json_object", args)
        }));
    registry
        .function("jsonb_object", "")
        .add(Overload::rewrite([Type::Unknown], |resolver, args| {
            object_of_literal(resolver, "jsonb_object", args)
        }));

    for (name, summary, param) in [
        ("array_to_json", "An array as JSON.", Param::Array),
        ("row_to_json", "A row as a JSON object.", Param::Record),
    ] {
        let params = [param, Param::Is(Type::Bool)];
        let overload = Overload::kernel(params, Returns::Is(Type::Json), to_json_on_lines);
        registry
            .function(name, summary)
            .add(overload.with_defaults(&["false"]));
    }
}

/// `to_json`, with a line for each outermost element or field if the second argument says so.
fn to_json_on_lines(call: &Call) -> Result<ArrayRef> {
    let values = Encoder::of_argument(call, 0)?;
    let has_lines = Reader::<Bool>::try_new(call.args.get(1))?;
    write_rows(call, |row, out| {
        if let Some(has_lines) = has_lines.get(row)
            && !values.is_null(row)
        {
            values.write_separated(row, if has_lines { ",\n " } else { "," }, out);
        }
        Ok(())
    })
}

fn encoders(call: &Call) -> Result<Vec<Encoder>> {
    (0..call.args.len())
        .map(|index| Encoder::of_argument(call, index))
        .collect()
}

fn build_array(call: &Call) -> Result<ArrayRef> {
    let args = encoders(call)?;
    write_rows(call, |row, out| {
        out.push('[');
        for (index, arg) in args.iter().enumerate() {
            if index > 0 {
                out.push_str(", ");
            }
            arg.write(row, out);
        }
        out.push(']');
        Ok(())
    })
}

/// One value of a column.
#[derive(Clone, Copy)]
struct Cell<'a> {
    column: &'a Encoder,
    row: usize,
}

/// Appends an object of `cells`, which are keys and values in turn.
fn write_object<'a>(mut cells: impl Iterator<Item = Cell<'a>>, out: &mut String) -> Result<()> {
    out.push('{');
    let mut separator = "";
    while let Some(key) = cells.next() {
        let value = cells.next().ok_or_else(|| {
            Error::invalid("the last key of a JSON object has no value")
                .with_help("give keys and values in turn, as in 'a', 1, 'b', 2")
        })?;
        out.push_str(separator);
        key.column.write_key(key.row, out)?;
        value.column.write(value.row, out);
        separator = ", ";
    }
    out.push('}');
    Ok(())
}

/// The elements of the array in `row`.
fn cells_of(arrays: &Encoder, row: usize) -> Result<impl ExactSizeIterator<Item = Cell<'_>>> {
    let (column, rows) = arrays.elements(row)?;
    Ok(rows.map(move |row| Cell { column, row }))
}

fn build_object(call: &Call) -> Result<ArrayRef> {
    let args = encoders(call)?;
    write_rows(call, |row, out| {
        write_object(args.iter().map(|column| Cell { column, row }), out)
    })
}

/// Only its text says whether a quoted array is a list of pairs.
fn object_of_literal(resolver: &Resolver, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
    let literal = args
        .pop()
        .ok_or_else(|| Error::internal("a call has no arguments"))?;
    let ty = Type::array_with(literal.dimensions().unwrap_or(1), Type::Text);
    resolver.call(name, [resolver.cast(literal, &ty)?])
}

fn object_of_list(call: &Call) -> Result<ArrayRef> {
    let lists = Encoder::of_argument(call, 0)?;
    write_rows(call, |row, out| {
        if lists.is_null(row) {
            return Ok(());
        }
        write_object(cells_of(&lists, row)?, out)
    })
}

fn object_of_pairs(call: &Call) -> Result<ArrayRef> {
    let lists = Encoder::of_argument(call, 0)?;
    write_rows(call, |row, out| {
        if lists.is_null(row) {
            return Ok(());
        }
        let mut cells = Vec::new();
        for pair in cells_of(&lists, row)? {
            let pair = cells_of(pair.column, pair.row)?;
            if pair.len() != 2 {
                let message = format!("an inner array has {} elements", pair.len());
                return Err(Error::invalid(message).with_help("give each a key and a value"));
            }
            cells.extend(pair);
        }
        write_object(cells.into_iter(), out)
    })
}

fn object_of_two_lists(call: &Call) -> Result<ArrayRef> {
    let keys = Encoder::of_argument(call, 0)?;
    let values = Encoder::of_argument(call, 1)?;
    write_rows(call, |row, out| {
        if keys.is_null(row) || values.is_null(row) {
            return Ok(());
        }
        let keys = cells_of(&keys, row)?;
        let values = cells_of(&values, row)?;
        if keys.len() != values.len() {
            let message = format!(
                "a JSON object has {} keys and {} values",
                keys.len(),
                values.len()
            );
            return Err(Error::invalid(message).with_help("give arrays of one length"));
        }
        write_object(keys.zip(values).flat_map(<[Cell; 2]>::from), out)
    })
}
