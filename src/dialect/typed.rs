//! An expression together with its SQL type.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, UInt64Array};
use datafusion::arrow::compute::take;
use datafusion::common::ScalarValue;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{Expr, lit};

use super::types::{MAX_DIMENSIONS, Type};
use crate::Result;

/// The value at `index` of `values`. Unlike [`ScalarValue::try_from_array`], it keeps the metadata
/// of a list's elements, which is a part of the list's type.
pub(crate) fn scalar_at(values: &dyn Array, index: usize) -> DfResult<ScalarValue> {
    let Some(lists) = values.as_list_opt::<i32>() else {
        return ScalarValue::try_from_array(values, index);
    };
    let row = take(lists, &UInt64Array::from(vec![index as u64]), None)?;
    Ok(ScalarValue::List(Arc::new(row.as_list().clone())))
}

/// An expression whose values are held as [`Type::data_type`] says. The one exception is a quoted
/// literal of [`Type::Unknown`], which is text.
///
/// The type is kept here because DataFusion's operators do not all keep a column's metadata.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Typed {
    pub(crate) expr: Expr,
    pub(crate) ty: Type,
}

impl Typed {
    pub(crate) fn new(expr: Expr, ty: Type) -> Self {
        Self { expr, ty }
    }

    /// The NULL of type `ty`.
    pub(crate) fn null(ty: Type) -> Result<Self> {
        Ok(Self::new(lit(ScalarValue::try_from(&ty.data_type())?), ty))
    }

    /// A quoted literal, which has no type yet.
    pub(crate) fn quoted(text: impl Into<String>) -> Self {
        Self::new(Self::text(text).expr, Type::Unknown)
    }

    pub(crate) fn text(text: impl Into<String>) -> Self {
        Self::new(lit(ScalarValue::Utf8View(Some(text.into()))), Type::Text)
    }

    pub(crate) fn int4(value: i32) -> Self {
        Self::new(lit(value), Type::Int4)
    }

    pub(crate) fn int8(value: i64) -> Self {
        Self::new(lit(value), Type::Int8)
    }

    pub(crate) fn bool(value: bool) -> Self {
        Self::condition(lit(value))
    }

    /// An expression that gives booleans.
    pub(crate) fn condition(expr: Expr) -> Self {
        Self::new(expr, Type::Bool)
    }

    /// Its value, if it is a constant. Calls on constants are computed as they are bound, so `-1`
    /// and `'a' || 'b'` are constants.
    pub(crate) fn constant(&self) -> Option<&ScalarValue> {
        self.expr.as_literal()
    }

    /// Its value, if it is a constant that is held as text and is not NULL.
    pub(crate) fn constant_text(&self) -> Option<&str> {
        self.constant()?.try_as_str()?
    }

    /// Its value, if it is a constant integer and is not NULL.
    pub(crate) fn constant_integer(&self) -> Option<i64> {
        match self.constant()? {
            ScalarValue::Int16(value) => value.map(i64::from),
            ScalarValue::Int32(value) => value.map(i64::from),
            ScalarValue::Int64(value) => *value,
            _ => None,
        }
    }

    /// How many dimensions it has, if it is an array or a constant text that starts as one does.
    pub(crate) fn dimensions(&self) -> Option<usize> {
        let count = match self.constant_text() {
            Some(text) => {
                let from_brace = text.find('{').and_then(|start| text.get(start..))?;
                let opening = from_brace
                    .bytes()
                    .filter(|byte| !byte.is_ascii_whitespace());
                let braces = opening.take_while(|byte| *byte == b'{');
                braces.take(MAX_DIMENSIONS).count()
            }
            None => self.ty.dimensions(),
        };
        (count > 0).then_some(count)
    }

    /// Whether it is the constant NULL.
    pub(crate) fn is_null(&self) -> bool {
        self.constant().is_some_and(ScalarValue::is_null)
    }
}
