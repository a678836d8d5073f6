//! JSON objects as rows of typed columns: `jsonb_to_record(j) AS x(a int, b text)`.
//!
//! The binder turns the list of columns into a second argument, a NULL record of their types.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringViewBuilder, StructArray};
use datafusion::arrow::buffer::NullBuffer;

use super::expand::{Parts, documents, row_type};
use super::print::write_string;
use super::scan::{Kind, as_text, elements, members};
use crate::dialect::registry::{Call, FunctionKind, Overload, Param, Registry, Returns};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::value::check_json_depth;
use crate::{Error, Result};

const NEEDS_COLUMNS: &str = "call it in FROM, with a list of columns: AS x(a integer, b text)";

const NO_ROW_TYPES: &str =
    "write jsonb_to_record or jsonb_to_recordset, with a list of columns: AS x(a integer, b text)";

pub(super) fn register(registry: &mut Registry) {
    for json in [Type::Json, Type::Jsonb] {
        let params = [Param::Is(json), Param::Record];
        registry.internal("json_to_columns").add(Overload::kernel(
            params.clone(),
            Returns::From(template),
            to_record,
        ));
        let rows = Returns::From(|args| template(args).map(Type::array));
        registry
            .internal("json_to_column_sets")
            .with_kind(FunctionKind::SetReturning { column: None })
            .add(Overload::kernel(params, rows, to_records));
    }
    for name in ["json_to_record", "jsonb_to_record"] {
        registry
            .function(
                name,
                "A JSON object as a row of the columns that follow AS.",
            )
            .add(Overload::refused([Param::Any], NEEDS_COLUMNS));
    }
    for name in ["json_to_recordset", "jsonb_to_recordset"] {
        registry
            .function(
                name,
                "A JSON array of objects as rows of the columns that follow AS.",
            )
            .add(Overload::refused([Param::Any], NEEDS_COLUMNS));
    }
    for name in [
        "json_populate_record",
        "jsonb_populate_record",
        "json_populate_recordset",
        "jsonb_populate_recordset",
    ] {
        registry
            .function(
                name,
                "Not supported: use jsonb_to_record or jsonb_to_recordset.",
            )
            .add(Overload::refused([Param::Any], NO_ROW_TYPES).variadic());
    }
}

fn template(args: &[Typed]) -> Result<Type> {
    let last = args.last().map(|arg| arg.ty.stored());
    last.ok_or_else(|| Error::internal("a call lacks its list of columns"))
}

fn to_record(call: &Call) -> Result<ArrayRef> {
    let documents = documents(call)?;
    let objects: Vec<Option<&str>> = documents.iter().collect();
    read_column(call.registry, &objects, call.result)
}

fn to_records(call: &Call) -> Result<ArrayRef> {
    let documents = documents(call)?;
    let parts = Parts::split(&documents, elements)?;
    let objects: Vec<Option<&str>> = parts.all.iter().copied().map(Some).collect();
    let ty = row_type(call)?;
    let rows = read_column(call.registry, &objects, ty)?;
    parts.into_arrays(ty, rows)
}

/// A column of type `ty` from JSON `values`, each of which is read by the type's own parser.
fn read_column(
    registry: &'static Registry,
    values: &[Option<&str>],
    ty: &Type,
) -> Result<ArrayRef> {
    if let Type::Record(fields) = ty {
        return read_records(registry, values, fields);
    }
    let mut texts = StringViewBuilder::with_capacity(values.len());
    for value in values {
        match value {
            Some(json) => texts.append_option(input_text(json, ty)?),
            None => texts.append_null(),
        }
    }
    let texts: ArrayRef = Arc::new(texts.finish());
    registry.cast_array(&texts, &Type::Text, ty)
}

fn read_records(
    registry: &'static Registry,
    objects: &[Option<&str>],
    fields: &[(String, Type)],
) -> Result<ArrayRef> {
    let names = fields.iter().map(|(name, _)| name.as_str());
    let positions: HashMap<&str, usize> = names.zip(0..).collect();
    let mut values = vec![vec![None; objects.len()]; fields.len()];
    for (row, object) in objects.iter().enumerate() {
        let Some(json) = object else { continue };
        for (key, value) in members(json)? {
            if let Some(position) = positions.get(key.as_ref()) {
                values[*position][row] = (value != "null").then_some(value);
            }
        }
    }
    let mut columns = Vec::new();
    for (values, (_, ty)) in values.iter().zip(fields) {
        columns.push(read_column(registry, values, ty)?);
    }
    let fields = fields.iter().map(|(name, ty)| ty.field(name)).collect();
    let nulls: NullBuffer = objects.iter().map(Option::is_some).collect();
    let records = StructArray::try_new_with_length(fields, columns, Some(nulls), objects.len())?;
    Ok(Arc::new(records))
}

/// The text that the parser of `ty` is given for `json`, unless that is a null.
fn input_text<'a>(json: &'a str, ty: &Type) -> Result<Option<Cow<'a, str>>> {
    let text = as_text(json)?;
    Ok(match (ty, Kind::of(json), text) {
        (Type::Json | Type::Jsonb, Kind::String, Some(string)) => {
            let mut quoted = String::new();
            write_string(&string, &mut quoted);
            Some(quoted.into())
        }
        (Type::Array(_), kind, Some(_)) if kind != Kind::String => {
            check_json_depth(json).map_err(|problem| problem.error(json))?;
            let mut literal = String::new();
            write_array_literal(json, ty, &mut literal)?;
            Some(literal.into())
        }
        (_, _, text) => text,
    })
}

/// Appends the JSON array `json` as SQL writes an array of type `ty`.
fn write_array_literal(json: &str, ty: &Type, out: &mut String) -> Result<()> {
    out.push('{');
    for (index, element) in elements(json)?.into_iter().enumerate() {
        if index > 0 {
            out.push(',');
        }
        if Kind::of(element) == Kind::Array {
            write_array_literal(element, ty, out)?;
        } else if let Some(text) = input_text(element, ty.innermost())? {
            out.extend(["\"", &text.replace('\\', r"\\").replace('"', "\\\""), "\""]);
        } else {
            out.push_str("NULL");
        }
    }
    out.push('}');
    Ok(())
}
