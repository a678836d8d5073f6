//! What a JSON value holds: its kind, its length, and its elements, keys or members as rows.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, ListArray, StringViewArray, StringViewBuilder, StructArray,
};
use datafusion::arrow::buffer::OffsetBuffer;

use super::scan::{Kind, as_text, elements, members};
use crate::dialect::registry::kernel::{Int4, Json, Text};
use crate::dialect::registry::{Call, FunctionKind, Overload, Param, Registry, Returns, scalar};
use crate::dialect::types::Type;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    add_forms(
        registry,
        ["json_typeof", "jsonb_typeof"],
        "The kind of a JSON value: object, array, string, number, boolean or null.",
        FunctionKind::Scalar,
        |_| scalar!(|json: Json| -> Text { Kind::of(json).name() }),
    );
    add_forms(
        registry,
        ["json_array_length", "jsonb_array_length"],
        "How many elements a JSON array has.",
        FunctionKind::Scalar,
        |_| scalar!(|json: Json| -> Int4 { count_of(elements(json)?.len())? }),
    );

    let values = FunctionKind::SetReturning {
        column: Some("value"),
    };
    add_forms(
        registry,
        ["json_array_elements", "jsonb_array_elements"],
        "A row for each element of a JSON array.",
        values,
        |json| rows_of(json, element_rows),
    );
    add_forms(
        registry,
        ["json_array_elements_text", "jsonb_array_elements_text"],
        "A row for each element of a JSON array, as text.",
        values,
        |_| rows_of(Type::Text, element_rows),
    );

    let rows = FunctionKind::SetReturning { column: None };
    add_forms(
        registry,
        ["json_each", "jsonb_each"],
        "A row for each key of a JSON object, with its value.",
        rows,
        |json| rows_of(member_type(json), member_rows),
    );
    add_forms(
        registry,
        ["json_each_text", "jsonb_each_text"],
        "A row for each key of a JSON object, with its value as text.",
        rows,
        |_| rows_of(member_type(Type::Text), member_rows),
    );
    add_forms(
        registry,
        ["json_object_keys", "jsonb_object_keys"],
        "A row for each key of a JSON object.",
        rows,
        |_| rows_of(Type::Text, key_rows),
    );
    let help = "json_keys takes a path, and gives the keys there as one array";
    registry
        .function("json_object_keys", "")
        .add(Overload::refused([Param::Any, Param::Any], help).variadic());
}

/// Adds the `json` and the `jsonb` form of a function of one argument. `overload` is told the type.
fn add_forms(
    registry: &mut Registry,
    names: [&'static str; 2],
    summary: &'static str,
    kind: FunctionKind,
    overload: fn(Type) -> Overload,
) {
    for (name, ty) in names.into_iter().zip([Type::Json, Type::Jsonb]) {
        let mut overload = overload(ty.clone());
        overload.params = vec![Param::Is(ty)];
        registry
            .function(name, summary)
            .with_kind(kind)
            .add(overload);
    }
}

fn rows_of(row: Type, kernel: fn(&Call) -> Result<ArrayRef>) -> Overload {
    Overload::kernel([Type::Json], Returns::Is(Type::array(row)), kernel)
}

fn member_type(value: Type) -> Type {
    Type::Record(vec![("key".into(), Type::Text), ("value".into(), value)])
}

fn count_of(length: usize) -> Result<i32> {
    i32::try_from(length).map_err(|_| Error::invalid("a batch of JSON has too many elements"))
}

/// The first argument of `call` as text. Every part of a printed `jsonb` is a printed `jsonb` too,
/// so from here on both types are treated alike.
pub(super) fn documents(call: &Call) -> Result<StringViewArray> {
    call.registry.print(&call.column(0)?, call.type_of(0)?)
}

/// The type of the rows that `call` gives.
pub(super) fn row_type<'a>(call: &Call<'a>) -> Result<&'a Type> {
    let element = call.result.element();
    element.ok_or_else(|| Error::internal("a function that gives rows has no array as its result"))
}

/// The parts of a batch of documents, which each become a row.
pub(super) struct Parts<'a, T> {
    documents: &'a StringViewArray,
    pub(super) all: Vec<T>,
    /// Where the parts of each document start, and where the last end.
    offsets: Vec<i32>,
}

impl<'a, T> Parts<'a, T> {
    pub(super) fn split(
        documents: &'a StringViewArray,
        parts_of: fn(&'a str) -> Result<Vec<T>>,
    ) -> Result<Self> {
        let mut all = Vec::new();
        let mut offsets = vec![0];
        for document in documents {
            if let Some(json) = document {
                all.extend(parts_of(json)?);
            }
            offsets.push(count_of(all.len())?);
        }
        Ok(Self {
            documents,
            all,
            offsets,
        })
    }

    /// For each document, an array of its `rows`. There is one of those for each part.
    pub(super) fn into_arrays(self, row_type: &Type, rows: ArrayRef) -> Result<ArrayRef> {
        Ok(Arc::new(ListArray::try_new(
            row_type.element_field(),
            OffsetBuffer::new(self.offsets.into()),
            rows,
            self.documents.nulls().cloned(),
        )?))
    }
}

/// A column of `values`, which stay JSON unless `ty` is text.
fn value_column<'a>(values: impl Iterator<Item = &'a str>, ty: &Type) -> Result<ArrayRef> {
    let mut column = StringViewBuilder::new();
    for json in values {
        match ty {
            Type::Text => column.append_option(as_text(json)?),
            _ => column.append_value(json),
        }
    }
    Ok(Arc::new(column.finish()))
}

fn key_column(members: &[(Cow<str>, &str)]) -> ArrayRef {
    Arc::new(StringViewArray::from_iter_values(
        members.iter().map(|(key, _)| key),
    ))
}

fn element_rows(call: &Call) -> Result<ArrayRef> {
    let documents = documents(call)?;
    let parts = Parts::split(&documents, elements)?;
    let ty = row_type(call)?;
    let rows = value_column(parts.all.iter().copied(), ty)?;
    parts.into_arrays(ty, rows)
}

fn key_rows(call: &Call) -> Result<ArrayRef> {
    let documents = documents(call)?;
    let parts = Parts::split(&documents, members)?;
    let rows = key_column(&parts.all);
    parts.into_arrays(&Type::Text, rows)
}

fn member_rows(call: &Call) -> Result<ArrayRef> {
    let ty = row_type(call)?;
    let Type::Record(fields) = ty else {
        return Err(Error::internal("the members of an object are not records"));
    };
    let value_type = fields.last().map_or(&Type::Text, |(_, ty)| ty);
    let documents = documents(call)?;
    let parts = Parts::split(&documents, members)?;
    let values = value_column(parts.all.iter().map(|(_, value)| *value), value_type)?;
    let fields = fields.iter().map(|(name, ty)| ty.field(name)).collect();
    let rows = StructArray::try_new(fields, vec![key_column(&parts.all), values], None)?;
    parts.into_arrays(ty, Arc::new(rows))
}
