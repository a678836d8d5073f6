//! Casts, text and sort keys of whole arrays, for the kernels that take values of any type.
//!
//! A type has a kernel for each cast that is its own. Other casts are made of those: by way of text
//! for a string, by way of `numeric` for a decimal, and value by value for an array or a record.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, IntervalMonthDayNanoArray, ListArray,
    StringViewArray, StructArray, new_null_array,
};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNano, TimeUnit};

use super::function::{Body, Overload, Returns};
use super::kernel::downcast;
use super::{CAST, Call, Registry, SORT_KEY};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::value::time::nanos_to_micros;
use crate::{Error, Result};

/// How a cast is carried out.
enum Route<'a> {
    /// Both types hold the value in the same way.
    Same,
    /// All the values are NULL.
    Null,
    /// By Arrow's cast, which is exact for these types.
    Arrow,
    Kernel(&'a Overload),
    /// To this type first.
    Through(Type),
    /// Element by element, from the first type to the second.
    Elements(&'a Type, &'a Type),
    /// Field by field.
    Fields(&'a [(String, Type)], &'a [(String, Type)]),
}

impl Registry {
    fn route<'a>(&'a self, from: &'a Type, to: &'a Type) -> Option<Route<'a>> {
        use Type::*;
        Some(match (from, to) {
            _ if from == to => Route::Same,
            (Unknown, _) => Route::Null,
            (Other(_), _) if from.normal() == *to => Route::Arrow,
            (Other(_), _) if from.normal() != *from => Route::Through(from.normal()),
            (_, Other(_)) if to.normal() == *from => Route::Arrow,
            (_, Other(_)) if to.normal() != *to => Route::Through(to.normal()),
            (Array(from), Array(to)) => Route::Elements(from, to),
            (Record(from), Record(to)) if from.len() == to.len() => Route::Fields(from, to),
            _ if is_exact_in_arrow(from, to) => Route::Arrow,
            _ if let Some((_, kernel)) = self.by_kind(CAST, from, Some(to)) => {
                Route::Kernel(kernel)
            }
            (Text | Varchar, Text | Varchar | Char) | (Uuid | Json | Numeric, Text) => Route::Same,
            (Decimal { .. }, Numeric) | (Numeric, Decimal { .. }) => return None,
            (Decimal { .. }, _) | (_, Decimal { .. }) => Route::Through(Numeric),
            (Varchar | Char, _) | (_, Varchar | Char) if *from != Text && *to != Text => {
                Route::Through(Text)
            }
            _ => return None,
        })
    }

    /// Whether there is a cast from `from` to `to`.
    pub(crate) fn can_cast(&self, from: &Type, to: &Type) -> bool {
        match self.route(from, to) {
            None => false,
            Some(Route::Through(step)) => self.can_cast(from, &step) && self.can_cast(&step, to),
            Some(Route::Elements(from, to)) => self.can_cast(from, to),
            Some(Route::Fields(from, to)) => from
                .iter()
                .zip(to)
                .all(|((_, from), (_, to))| self.can_cast(from, to)),
            Some(_) => true,
        }
    }

    /// `values`, which are of type `from`, cast to `to`.
    pub(crate) fn cast_array(
        &'static self,
        values: &ArrayRef,
        from: &Type,
        to: &Type,
    ) -> Result<ArrayRef> {
        match self.route(from, to).ok_or_else(|| no_cast(from, to))? {
            Route::Same => Ok(Arc::clone(values)),
            Route::Null => Ok(new_null_array(&to.data_type(), values.len())),
            Route::Arrow => self.reshape(values, to),
            Route::Kernel(kernel) => self.run(kernel, values, from, to),
            Route::Through(step) => {
                self.cast_array(&self.cast_array(values, from, &step)?, &step, to)
            }
            Route::Elements(from, to) => {
                let lists = compact(downcast(values)?)?;
                let elements = self.cast_array(lists.values(), from, to)?;
                with_elements(&lists, to, elements)
            }
            Route::Fields(from, to) => {
                let records: &StructArray = downcast(values)?;
                let mut columns = Vec::new();
                for ((column, (_, from)), (_, to)) in records.columns().iter().zip(from).zip(to) {
                    columns.push(self.cast_array(column, from, to)?);
                }
                let fields = to.iter().map(|(name, ty)| ty.field(name)).collect();
                let nulls = records.nulls().cloned();
                let records =
                    StructArray::try_new_with_length(fields, columns, nulls, records.len())?;
                Ok(Arc::new(records))
            }
        }
    }

    /// `values` in the normal form of their type `ty`, and that form.
    pub(crate) fn normalize(
        &'static self,
        values: &ArrayRef,
        ty: &Type,
    ) -> Result<(ArrayRef, Type)> {
        let normal = ty.normal();
        Ok((self.cast_array(values, ty, &normal)?, normal))
    }

    /// The text that PostgreSQL sends for each of `values`. It is their cast to text, except that a
    /// boolean is `t` or `f`, and a `char(n)` keeps its spaces.
    pub(crate) fn print(&'static self, values: &ArrayRef, ty: &Type) -> Result<StringViewArray> {
        let (values, ty) = self.normalize(values, ty)?;
        Ok(match ty {
            Type::Bool => downcast::<BooleanArray>(&values)?
                .iter()
                .map(|value| value.map(|value| if value { "t" } else { "f" }))
                .collect(),
            Type::Char | Type::Server(_) => downcast::<StringViewArray>(&values)?.clone(),
            _ => downcast::<StringViewArray>(&self.cast_array(&values, &ty, &Type::Text)?)?.clone(),
        })
    }

    /// The kernel that gives the sort keys of `ty`, its position, and their type. There is none if
    /// the values are their own keys.
    pub(super) fn key_kernel(&self, ty: &Type) -> Result<Option<(usize, &Overload, Type)>> {
        let Some((index, kernel)) = self.by_kind(SORT_KEY, ty, None) else {
            return Ok(None);
        };
        let key_type = match &kernel.body {
            Body::Kernel(Returns::Is(key_type), _) => key_type.clone(),
            Body::Kernel(Returns::From(rule), _) => rule(&[Typed::null(ty.clone())?])?,
            _ => return Err(Error::internal("a sort key is not a kernel")),
        };
        Ok(Some((index, kernel, key_type)))
    }

    /// For each of `values`, one that Arrow orders and equates as PostgreSQL does the value.
    pub(crate) fn sort_keys(&'static self, values: &ArrayRef, ty: &Type) -> Result<ArrayRef> {
        let (values, ty) = self.normalize(values, ty)?;
        match self.key_kernel(&ty)? {
            Some((_, kernel, key_type)) => self.run(kernel, &values, &ty, &key_type),
            None => Ok(values),
        }
    }

    fn run(
        &'static self,
        kernel: &Overload,
        values: &ArrayRef,
        from: &Type,
        to: &Type,
    ) -> Result<ArrayRef> {
        kernel.as_kernel()?(&Call {
            args: std::slice::from_ref(values),
            types: std::slice::from_ref(from),
            result: to,
            rows: values.len(),
            registry: self,
        })
    }

    /// The same values, held as `to` holds them. Times are rounded to microseconds.
    fn reshape(&'static self, values: &ArrayRef, to: &Type) -> Result<ArrayRef> {
        use DataType::{Duration, FixedSizeList, LargeList, List, Time64, Timestamp};
        let wanted = to.data_type();
        match (values.data_type(), to) {
            (_, Type::Other(_)) => arrow_cast(values, &wanted),
            (Timestamp(TimeUnit::Nanosecond, _) | Time64(TimeUnit::Nanosecond), _) => {
                let nanos = arrow_cast(values, &DataType::Int64)?;
                let micros: Int64Array = nanos.as_primitive::<Int64Type>().unary(nanos_to_micros);
                arrow_cast(&(Arc::new(micros) as ArrayRef), &wanted)
            }
            (Duration(_), _) => durations_as_intervals(values),
            (List(field) | LargeList(field) | FixedSizeList(field, _), Type::Array(element)) => {
                let lists = arrow_cast(values, &List(Arc::clone(field)))?;
                let lists = compact(downcast(&lists)?)?;
                let own = match **element {
                    Type::Other(_) => element.as_ref().clone(),
                    _ => Type::of(field),
                };
                let elements = self.cast_array(lists.values(), &own, element)?;
                with_elements(&lists, element, elements)
            }
            _ => arrow_cast(values, &wanted),
        }
    }
}

/// Whether Arrow's cast takes every value of `from` to the same number in `to`.
pub(super) fn is_exact_in_arrow(from: &Type, to: &Type) -> bool {
    match (from.digits(), to.digits()) {
        (Some((precision, scale)), Some((wanted_precision, wanted_scale))) => {
            (from.is_integer() || !to.is_integer())
                && scale <= wanted_scale
                && precision - scale <= wanted_precision - wanted_scale
        }
        _ => matches!(
            (from, to),
            (Type::Int2 | Type::Int4 | Type::Float4, Type::Float8)
        ),
    }
}

pub(super) fn no_cast(from: &Type, to: &Type) -> Error {
    Error::invalid(format!("{from} cannot be cast to {to}"))
        .with_help("cast it to text first, if that text is a value of the other type")
}

/// Arrow's cast, which fails where a value does not fit.
fn arrow_cast(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let options = CastOptions {
        safe: false,
        ..CastOptions::default()
    };
    Ok(cast_with_options(values, to, &options)?)
}

fn durations_as_intervals(durations: &ArrayRef) -> Result<ArrayRef> {
    let micros = arrow_cast(durations, &DataType::Duration(TimeUnit::Microsecond))?;
    let micros = arrow_cast(&micros, &DataType::Int64)?;
    let intervals: IntervalMonthDayNanoArray =
        micros.as_primitive::<Int64Type>().try_unary(|micros| {
            let nanos = micros.checked_mul(1000);
            let nanos = nanos.ok_or_else(|| Error::invalid("a duration is too long"))?;
            Ok::<_, Error>(IntervalMonthDayNano::new(0, 0, nanos))
        })?;
    Ok(Arc::new(intervals))
}

/// `lists` without the elements that none of them holds. A slice keeps those of the other rows,
/// which a `CASE` may have set apart just because they would fail.
pub(crate) fn compact(lists: &ListArray) -> Result<ListArray> {
    let offsets = lists.value_offsets();
    let is_whole = offsets.first() == Some(&0)
        && offsets.last().map(|end| *end as usize) == Some(lists.values().len());
    if is_whole && lists.null_count() == 0 {
        return Ok(lists.clone());
    }
    let rows = datafusion::arrow::array::UInt64Array::from_iter_values(0..lists.len() as u64);
    let taken = datafusion::arrow::compute::take(lists, &rows, None)?;
    Ok(downcast::<ListArray>(&taken)?.clone())
}

/// `lists` with other `elements`, which are of type `element`.
pub(crate) fn with_elements(
    lists: &ListArray,
    element: &Type,
    elements: ArrayRef,
) -> Result<ArrayRef> {
    Ok(Arc::new(ListArray::try_new(
        element.element_field(),
        lists.offsets().clone(),
        elements,
        lists.nulls().cloned(),
    )?))
}

impl Registry {
    /// [`Self::cast_array`], with NULL for each value that cannot be cast.
    pub(super) fn try_cast_array(
        &'static self,
        values: &ArrayRef,
        from: &Type,
        to: &Type,
    ) -> Result<ArrayRef> {
        if let Ok(all) = self.cast_array(values, from, to) {
            return Ok(all);
        }
        let null = new_null_array(&to.data_type(), 1);
        let each: Vec<ArrayRef> = (0..values.len())
            .map(|row| self.cast_array(&values.slice(row, 1), from, to))
            .map(|value| value.unwrap_or_else(|_| Arc::clone(&null)))
            .collect();
        let each: Vec<&dyn Array> = each.iter().map(AsRef::as_ref).collect();
        Ok(datafusion::arrow::compute::concat(&each)?)
    }
}
