//! The order and equality of arrays and records, as keys that compare byte by byte.
//!
//! Inside an array or a record, a NULL equals another and follows every value. A key depends only
//! on the value and its type, so the keys of different batches can be compared.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BinaryViewBuilder, StructArray};
use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::row::{RowConverter, Rows, SortField};

use super::layout::Arrays;
use super::record::fields_of;
use crate::Result;
use crate::dialect::registry::kernel::downcast;
use crate::dialect::registry::{Call, Overload, Registry, Returns};
use crate::dialect::types::Type;

/// Comes before each element in an array's key.
const ELEMENT: u8 = 1;

/// Comes after the last element, so that an array sorts before a longer one that starts with it.
const END: u8 = 0;

pub(super) fn register(registry: &mut Registry) {
    let key = |ty: Type, kernel| Overload::kernel([ty], Returns::Is(Type::Bytea), kernel);
    registry
        .sort_key(key(Type::array(Type::Unknown), array_keys))
        .sort_key(key(Type::Record(Vec::new()), record_keys));
}

/// A key for each of `values`. No key is the start of another.
pub(super) fn keys_of(registry: &'static Registry, values: &ArrayRef, ty: &Type) -> Result<Rows> {
    encode(registry.sort_keys(values, ty)?)
}

/// The bytes of values that are sort keys already.
pub(super) fn encode(sort_keys: ArrayRef) -> Result<Rows> {
    let options = SortOptions::default().nulls_last();
    let field = SortField::new_with_options(sort_keys.data_type().clone(), options);
    Ok(RowConverter::new(vec![field])?.convert_columns(&[sort_keys])?)
}

/// A key for each element of `arrays`.
pub(super) fn element_keys(call: &Call, arrays: &Arrays) -> Result<Rows> {
    keys_of(call.registry, &arrays.elements, arrays.element_type)
}

/// Arrays are ordered by their elements, and only then by their dimensions.
fn array_keys(call: &Call) -> Result<ArrayRef> {
    let arrays = Arrays::of(call, 0)?;
    let elements = element_keys(call, &arrays)?;
    let mut keys = BinaryViewBuilder::with_capacity(call.rows);
    let mut key = Vec::new();
    for row in 0..call.rows {
        let Some(array) = arrays.get(row) else {
            keys.append_null();
            continue;
        };
        key.clear();
        for index in array.range {
            key.push(ELEMENT);
            key.extend_from_slice(elements.row(index).data());
        }
        key.push(END);
        if array.shape.len() > 1 {
            key.push(array.shape.len() as u8);
            key.extend(
                array
                    .shape
                    .iter()
                    .flat_map(|length| (*length as u32).to_be_bytes()),
            );
        }
        keys.try_append_value(&key)?;
    }
    Ok(Arc::new(keys.finish()))
}

fn record_keys(call: &Call) -> Result<ArrayRef> {
    let records: &StructArray = downcast(call.arg(0)?)?;
    let fields = fields_of(call.type_of(0)?)?;
    let mut columns = Vec::new();
    for (column, (_, ty)) in records.columns().iter().zip(fields) {
        columns.push(keys_of(call.registry, column, ty)?);
    }
    let mut keys = BinaryViewBuilder::with_capacity(records.len());
    let mut key = Vec::new();
    for row in 0..records.len() {
        if records.is_null(row) {
            keys.append_null();
            continue;
        }
        key.clear();
        for column in &columns {
            key.extend_from_slice(column.row(row).data());
        }
        keys.try_append_value(&key)?;
    }
    Ok(Arc::new(keys.finish()))
}
