//! A spool's columns, whose names and types are called a layout. Each batch keeps the types that it
//! was stored with, and is delivered with them; only a query that peeks at several kinds of batch
//! sees them converted.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use pramen_core::error::shown;
use pramen_core::text::to_text;

use crate::value::name::{bind, listed};
use crate::value::unify::{Rules, are_alike, common_field_or_text};
use crate::{Error, Result};

/// `schema` as the index stores it: an Arrow IPC stream with no batches.
pub(super) fn encode(schema: &Schema) -> Result<Vec<u8>> {
    Ok(StreamWriter::try_new(Vec::new(), schema)?.into_inner()?)
}

/// Reads what [`encode`] wrote.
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

/// Checks that rows of `offered` may join those that the spool holds, whose layout is `held`.
/// Returns the layout to store them in, and for each of its columns the index in `offered`.
///
/// The rows must have the same columns as the held ones, in any order. Their types must be
/// [alike](are_alike) too, unless `are_guessed`: types inferred from text vary from file to file.
pub(super) fn fit(
    offered: &Schema,
    held: Option<&Schema>,
    are_guessed: bool,
) -> Result<(Schema, Vec<usize>)> {
    let expected = held.unwrap_or(offered);
    let mismatch = |what: String| {
        Error::invalid(format!(
            "these rows have another schema than those in the spool: {what}"
        ))
        .with_help("drain the spool first, or use another: an empty one takes any columns")
    };
    let indices: Option<Vec<usize>> = bind(&names(expected), &names(offered))?
        .into_iter()
        .collect();
    let Some(indices) = indices.filter(|indices| indices.len() == offered.fields().len()) else {
        return Err(mismatch(format!(
            "their columns are {}, not {}",
            listed(names(offered)),
            listed(names(expected))
        )));
    };
    let mut fields = Vec::with_capacity(indices.len());
    for (old, index) in expected.fields().iter().zip(&indices) {
        let new = offered.field(*index);
        if !are_guessed && !are_alike(old, new) {
            return Err(mismatch(format!(
                "column {} is {}, not {}",
                shown(old.name()),
                new.data_type(),
                old.data_type()
            )));
        }
        fields.push(new.clone().with_name(old.name()).with_nullable(true));
    }
    Ok((Schema::new(fields), indices))
}

/// A layout that holds the values of all `layouts`, which have the same names in the same order.
/// `None` if there are no layouts.
pub(super) fn common<'a>(layouts: impl IntoIterator<Item = &'a Schema>) -> Option<Schema> {
    layouts.into_iter().cloned().reduce(|one, other| {
        let pairs = one.fields().iter().zip(other.fields());
        let fields: Fields = pairs
            .map(|(a, b)| common_field_or_text(a, b, Rules::Spool))
            .collect();
        Schema::new(fields)
    })
}

/// The columns of `rows` at `indices`, cast to the types of `schema`. A value that the cast cannot
/// convert is an error, and never becomes NULL.
pub(super) fn convert(
    rows: &RecordBatch,
    indices: &[usize],
    schema: &SchemaRef,
) -> Result<RecordBatch> {
    let strict = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    let mut columns = Vec::with_capacity(indices.len());
    for (index, wanted) in indices.iter().zip(schema.fields()) {
        let field = &rows.schema_ref().fields()[*index];
        let values = rows.column(*index);
        columns.push(match wanted.data_type() {
            same if same == values.data_type() => Arc::clone(values),
            DataType::Utf8View => Arc::new(to_text(field, values)?),
            other => cast_with_options(values, other, &strict)?,
        });
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns,
        &options,
    )?)
}
