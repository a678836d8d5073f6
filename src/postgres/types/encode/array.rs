//! Lists, as arrays of any number of dimensions and as pgvector's vectors.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, LargeListArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use pramen_core::text::DIMENSION;

use super::wire::{Misfits, Wire};
use super::{convert, plain_type};
use crate::Result;
use crate::postgres::types::pg_type::PgType;
use crate::value::ValueError;

const RAGGED: ValueError = ValueError::new("is not rectangular, as an array must be");

/// Lists within lists, and their innermost values in wire form.
struct Nested {
    /// The outermost lists first. Each level's values are the next level.
    levels: Vec<LargeListArray>,
    elements: Wire,
    /// The elements that do not fit, sorted by their index.
    misfits: Misfits,
}

impl Nested {
    /// `None` if `array` is not a list.
    fn try_new(array: &ArrayRef, element_type: &PgType) -> Result<Option<Self>> {
        let mut levels = Vec::new();
        let mut values = Arc::clone(array);
        let mut field = None;
        // A JSON element may itself be a list.
        let is_json = matches!(element_type, PgType::Json { .. });
        let is_element = |field: &FieldRef| is_json && field.name() != DIMENSION;
        while let Some(lists) = values.as_list_opt::<i64>()
            && !field.as_ref().is_some_and(is_element)
        {
            let (element, offsets, all, nulls) = lists.clone().into_parts();
            // A slice of a list still has all the values of its parent.
            let first = offsets[0] as usize;
            let last = offsets[offsets.len() - 1] as usize;
            let used = all.slice(first, last - first);
            let offsets = datafusion::arrow::buffer::OffsetBuffer::from_lengths(offsets.lengths());
            levels.push(LargeListArray::try_new(
                Arc::clone(&element),
                offsets,
                Arc::clone(&used),
                nulls,
            )?);
            values = if matches!(plain_type(used.data_type()), DataType::LargeList(_)) {
                cast(&used, &plain_type(used.data_type()))?
            } else {
                used
            };
            field = Some(element);
        }
        let Some(field) = field else { return Ok(None) };
        let mut misfits = Vec::new();
        let elements = convert(&field, &values, element_type, &mut misfits)?;
        misfits.sort_by_key(|(index, _)| *index);
        Ok(Some(Self {
            levels,
            elements,
            misfits,
        }))
    }

    /// Fills `lengths` with the dimensions of `row`, and returns where its elements are.
    fn shape(&self, row: usize, lengths: &mut Vec<usize>) -> Result<Range<usize>, ValueError> {
        lengths.clear();
        let mut range = row..row + 1;
        for level in &self.levels {
            let length = range
                .clone()
                .next()
                .map_or(0, |first| level.value_length(first));
            if range
                .clone()
                .any(|list| level.is_null(list) || level.value_length(list) != length)
            {
                return Err(RAGGED);
            }
            lengths.push(length as usize);
            range = level.value_offsets()[range.start] as usize
                ..level.value_offsets()[range.end] as usize;
        }
        match self.misfits.get(
            self.misfits
                .partition_point(|(index, _)| *index < range.start),
        ) {
            Some((index, misfit)) if range.contains(index) => Err(ValueError::because(format!(
                "has an element (number {}) that {}",
                index - range.start + 1,
                misfit.why()
            ))),
            _ => Ok(range),
        }
    }
}

/// Lists as arrays whose elements have the type `oid`; `None` if `array` is not a list.
pub(super) fn array(
    array: &ArrayRef,
    oid: u32,
    element_type: &PgType,
    misfits: &mut Misfits,
) -> Result<Option<Wire>> {
    let Some(nested) = Nested::try_new(array, element_type)? else {
        return Ok(None);
    };
    let mut lengths = Vec::new();
    Ok(Some(Wire::packed(array, misfits, |row, out| {
        let range = nested.shape(row, &mut lengths)?;
        if range.is_empty() {
            lengths.clear();
        }
        // The server works out for itself whether there are NULLs, so the flag for them can be 0.
        let bounds = lengths.iter().flat_map(|length| [*length as u32, 1]);
        out.extend(
            [lengths.len() as u32, 0, oid]
                .into_iter()
                .chain(bounds)
                .flat_map(u32::to_be_bytes),
        );
        for element in range.map(|index| nested.elements.value(index)) {
            out.extend(element.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
            out.extend_from_slice(element.unwrap_or_default());
        }
        Ok(())
    })))
}

/// Lists of numbers as vectors; `None` if `array` is not a flat list.
pub(super) fn vector(
    array: &ArrayRef,
    dimensions: Option<usize>,
    misfits: &mut Misfits,
) -> Result<Option<Wire>> {
    const MAX_DIMENSIONS: usize = 16_000;
    let Some(nested) =
        Nested::try_new(array, &PgType::Float4)?.filter(|nested| nested.levels.len() == 1)
    else {
        return Ok(None);
    };
    let mut lengths = Vec::new();
    Ok(Some(Wire::packed(array, misfits, |row, out| {
        let range = nested.shape(row, &mut lengths)?;
        if !dimensions
            .map_or(1..=MAX_DIMENSIONS, |exactly| exactly..=exactly)
            .contains(&range.len())
        {
            return Err(ValueError::because(format!(
                "has {} dimensions",
                range.len()
            )));
        }
        out.extend(((range.len() as u32) << 16).to_be_bytes());
        for index in range {
            let number = nested
                .elements
                .value(index)
                .and_then(|bytes| <[u8; 4]>::try_from(bytes).ok())
                .filter(|bytes| f32::from_be_bytes(*bytes).is_finite());
            out.extend(number.ok_or(ValueError::new(
                "has an element that is NULL, NaN or infinite",
            ))?);
        }
        Ok(())
    })))
}
