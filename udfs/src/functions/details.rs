//! `ai.details(call)`: a call's value, with what the ledger knows about it. It asks no model
//! itself: the planner reads it as a flag on the call inside.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanBuilder, Float64Builder, Int64Builder, NullBufferBuilder, StringViewBuilder,
    StructArray,
};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use pramen_core::Result;

pub(super) const NAME: &str = "ai.details";
pub(super) const USAGE: &str = "ai.details(call)";
pub(super) const DESCRIPTION: &str =
    "A struct of the call's value, error, key, model, tokens, cost and reused.";

/// The fields of the result, around a value of `value_type`. The value comes first.
pub(super) fn fields(value_type: DataType) -> Fields {
    let fields = [
        ("value", value_type),
        ("error", DataType::Utf8View),
        ("key", DataType::Utf8View),
        ("model", DataType::Utf8View),
        ("tokens", DataType::Int64),
        ("cost", DataType::Float64),
        ("reused", DataType::Boolean),
    ];
    fields
        .into_iter()
        .map(|(name, data_type)| Field::new(name, data_type, true))
        .collect()
}

/// One row of the result, without its value.
#[derive(Debug)]
pub(crate) struct Details<'a> {
    /// What was wrong with the answer, if it was unusable.
    pub(crate) error: Option<&'a str>,
    /// The ledger key, in hexadecimal.
    pub(crate) key: String,
    /// The provider's name for the model.
    pub(crate) model: &'a str,
    /// The tokens in and out.
    pub(crate) tokens: u64,
    pub(crate) cost_usd: f64,
    pub(crate) reused: bool,
}

/// The result as a column of structs with `fields`. A row that made no call is `None`, and NULL.
pub(crate) fn to_array<'a>(
    fields: &Fields,
    values: ArrayRef,
    rows: impl Iterator<Item = Option<Details<'a>>>,
) -> Result<ArrayRef> {
    let count = values.len();
    let mut errors = StringViewBuilder::with_capacity(count);
    let mut keys = StringViewBuilder::with_capacity(count);
    let mut models = StringViewBuilder::with_capacity(count);
    let mut tokens = Int64Builder::with_capacity(count);
    let mut costs = Float64Builder::with_capacity(count);
    let mut reused = BooleanBuilder::with_capacity(count);
    let mut nulls = NullBufferBuilder::new(count);
    for row in rows {
        let row = row.as_ref();
        errors.append_option(row.and_then(|row| row.error));
        keys.append_option(row.map(|row| &row.key));
        models.append_option(row.map(|row| row.model));
        tokens.append_option(row.map(|row| row.tokens as i64));
        costs.append_option(row.map(|row| row.cost_usd));
        reused.append_option(row.map(|row| row.reused));
        nulls.append(row.is_some());
    }
    let columns = vec![
        values,
        Arc::new(errors.finish()),
        Arc::new(keys.finish()),
        Arc::new(models.finish()),
        Arc::new(tokens.finish()),
        Arc::new(costs.finish()),
        Arc::new(reused.finish()),
    ];
    Ok(Arc::new(StructArray::try_new(
        fields.clone(),
        columns,
        nulls.finish(),
    )?))
}
