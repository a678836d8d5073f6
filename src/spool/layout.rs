//! A spool's columns. Each batch keeps the types that it was stored with, and is delivered with
//! them; only a query that peeks at several kinds of batch sees them converted.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use pramen_core::error::shown;
use pramen_core::text::{ExtensionType, to_text};

use crate::value::name::{bind, listed};
use crate::{Error, Result};

pub(super) fn encode(schema: &Schema) -> Result<Vec<u8>> {
    Ok(StreamWriter::try_new(Vec::new(), schema)?.into_inner()?)
}

pub(super) fn decode(bytes: &[u8]) -> Result<Schema> {
    Ok(Arc::unwrap_or_clone(
        StreamReader::try_new(bytes, None)?.schema(),
    ))
}

fn names(schema: &Schema) -> Vec<&str> {
    schema
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .collect()
}

fn is_number(field: &Field) -> bool {
    field.data_type().is_numeric() || ExtensionType::of(field) == Some(ExtensionType::Numeric)
}

fn are_alike(one: &Field, other: &Field) -> bool {
    match (one.data_type(), other.data_type()) {
        (DataType::Null, _) | (_, DataType::Null) => true,
        _ if is_number(one) || is_number(other) => is_number(one) && is_number(other),
        (DataType::Timestamp(_, one), DataType::Timestamp(_, other)) => {
            one.is_some() == other.is_some()
        }
        (DataType::List(one), DataType::List(other)) => are_alike(one, other),
        (one, other) => {
            one.equals_datatype(other)
                || (one.is_string() && other.is_string())
                || (one.is_binary() && other.is_binary())
        }
    }
}

/// The layout that rows of `offered` are stored in, and the column of theirs that goes into each of
/// its own. They must have the columns of the rows that the spool `held`, if it does; and their
/// kinds of type too, unless those `are_guessed` from text, and so vary from file to file.
pub(super) fn fit(
    offered: &Schema,
    held: Option<&Schema>,
    are_guessed: bool,
) -> Result<(Schema, Vec<usize>)> {
    let model = held.unwrap_or(offered);
    let refuse = |what: String| {
        Error::invalid(format!(
            "these rows have another schema than those in the spool: {what}"
        ))
        .with_help("drain the spool first, or use another: an empty one takes any columns")
    };
    let places: Option<Vec<usize>> = bind(&names(model), &names(offered))?.into_iter().collect();
    let Some(places) = places.filter(|places| places.len() == offered.fields().len()) else {
        return Err(refuse(format!(
            "their columns are {}, not {}",
            listed(names(offered)),
            listed(names(model))
        )));
    };
    let field = |(own, place): (&Arc<Field>, &usize)| match offered.field(*place) {
        new if are_guessed || are_alike(own, new) => {
            Ok(new.clone().with_name(own.name()).with_nullable(true))
        }
        new => Err(refuse(format!(
            "column {} is {}, not {}",
            shown(own.name()),
            new.data_type(),
            own.data_type()
        ))),
    };
    Ok((
        Schema::new(
            model
                .fields()
                .iter()
                .zip(&places)
                .map(field)
                .collect::<Result<Fields>>()?,
        ),
        places,
    ))
}

/// Columns that hold the values of all `layouts`, which have the same names.
pub(super) fn common<'a>(layouts: impl IntoIterator<Item = &'a Schema>) -> Option<Schema> {
    let field =
        |(one, other): (&Arc<Field>, &Arc<Field>)| match (one.data_type(), other.data_type()) {
            _ if one == other => one.as_ref().clone(),
            (_, DataType::Null) => one.as_ref().clone(),
            (DataType::Null, _) => other.as_ref().clone(),
            (a, b)
                if is_number(one)
                    && is_number(other)
                    && !(a.is_signed_integer() && b.is_signed_integer()) =>
            {
                ExtensionType::Numeric.field(one.name())
            }
            (a, b) => {
                let wider = comparison_coercion(a, b).filter(|_| are_alike(one, other));
                Field::new(one.name(), wider.unwrap_or(DataType::Utf8View), true)
            }
        };
    let both = |one: Schema, other: Schema| {
        Schema::new(
            one.fields()
                .iter()
                .zip(other.fields())
                .map(field)
                .collect::<Fields>(),
        )
    };
    layouts.into_iter().cloned().reduce(both)
}

/// The columns of `rows` at `places`, as those of `schema`.
pub(super) fn convert(
    rows: &RecordBatch,
    places: &[usize],
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let column = |(place, wanted): (&usize, &Arc<Field>)| -> Result<_> {
        let (field, values) = (&rows.schema_ref().fields()[*place], rows.column(*place));
        Ok(match wanted.data_type() {
            same if same == values.data_type() => Arc::clone(values),
            DataType::Utf8View => Arc::new(to_text(field, values)?),
            other => cast_with_options(
                values,
                other,
                &CastOptions {
                    safe: false,
                    ..CastOptions::default()
                },
            )?,
        })
    };
    let columns = places
        .iter()
        .zip(schema.fields())
        .map(column)
        .collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &options,
    )?)
}
