//! Comparisons as expressions.
//!
//! DataFusion compares, sorts, groups and joins by the bytes of a value. For some types that is not
//! PostgreSQL's answer: `1 day` equals `24 hours`, and `1.0` equals `1.00`. Wherever values are
//! compared, DataFusion is therefore given their sort keys.

use std::collections::HashMap;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast, lit};

use super::coercion::{Category, category, common_type};
use super::{ORIGINAL_KEY, Resolver, SORT_KEY};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

impl Resolver {
    /// An expression that DataFusion orders and equates as PostgreSQL does `value`.
    pub(crate) fn sort_key(&self, value: Typed) -> Result<Typed> {
        if value.ty == Type::Unknown {
            return self.known(value);
        }
        if !self.needs_key(&value.ty)? {
            return Ok(value);
        }
        let value = self.normalize(value)?;
        match self.registry.key_kernel(&value.ty.stored())? {
            Some((index, _, key_type)) => {
                let original = value.constant_text().map(str::to_owned);
                let mut key = self.kernel_call(SORT_KEY, index, vec![value], key_type)?;
                if let (Expr::Literal(_, metadata), Some(text)) = (&mut key.expr, original) {
                    *metadata = Some(HashMap::from([(ORIGINAL_KEY.to_owned(), text)]).into());
                }
                Ok(key)
            }
            None => Ok(value),
        }
    }

    /// Whether values of `ty` differ from their sort keys.
    pub(crate) fn needs_key(&self, ty: &Type) -> Result<bool> {
        Ok(self.registry.key_kernel(&ty.normal().stored())?.is_some())
    }

    /// Whether equal values of `ty` may differ in their bytes, so that grouping needs sort keys.
    pub(crate) fn needs_key_to_group(&self, ty: &Type) -> Result<bool> {
        match ty {
            Type::Server(own) if own.is_equal_by_text() => Ok(false),
            _ => self.needs_key(ty),
        }
    }

    /// `left operator right`, where the operator is a comparison or `IS [NOT] DISTINCT FROM`.
    pub(crate) fn compare(&self, left: Typed, operator: Operator, right: Typed) -> Result<Typed> {
        let [left, right] = self
            .comparable([left, right].into())?
            .try_into()
            .map_err(|_: Vec<Expr>| Error::internal("a comparison lost an operand"))?;
        Ok(Typed::condition(binary_expr(left, operator, right)))
    }

    /// Sort keys of one type for `values`, so that DataFusion can compare any two of them.
    pub(crate) fn comparable(&self, mut values: Vec<Typed>) -> Result<Vec<Expr>> {
        let is_text = |value: &Typed| value.ty == Type::Unknown || value.ty.normal().is_string();
        let has_text = values.iter().any(is_text);
        for value in values.iter_mut().filter(|own| own.ty.is_json_union()) {
            *value = match has_text {
                // The JSON functions make this cast a call that gives the string.
                true => Typed::new(cast(value.expr.clone(), Type::Text.data_type()), Type::Text),
                false => self.normalize(value.clone())?,
            };
        }
        if let Some(direct) = self.beside_constants(&values)? {
            return Ok(direct);
        }
        let mut values = self.normalize_all(values)?;
        let common = self.comparison_type(&mut values)?;
        let key = |value| Ok(self.sort_key(self.cast(value, &common)?)?.expr);
        values.into_iter().map(key).collect()
    }

    /// The type in which `values` are compared with each other.
    pub(crate) fn comparison_type(&self, values: &mut [Typed]) -> Result<Type> {
        // PostgreSQL refuses `j -> 'n' > 0`. We read the JSON as the number or the boolean.
        let scalar = values.iter().find_map(|value| match value.ty.normal() {
            Type::Bool => Some(Type::Bool),
            ty => ty.is_number().then_some(Type::Numeric),
        });
        if let Some(scalar) = scalar {
            for value in values.iter_mut().filter(|own| own.ty.normal().is_json()) {
                *value = self.cast(value.clone(), &scalar)?;
            }
        }
        // PostgreSQL refuses to compare text with another type. We read the text as that type,
        // because a file's column is text whenever its type could not be guessed.
        let other = values
            .iter()
            .map(|value| value.ty.normal())
            .find(|ty| !matches!(category(ty), Category::String | Category::Unknown));
        if let Some(other) = other.filter(|ty| !matches!(ty, Type::Server(_))) {
            for value in values.iter_mut().filter(|own| own.ty.normal().is_string()) {
                *value = match &other {
                    ty if ty.is_float() => self.cast(value.clone(), &Type::Float8)?,
                    ty if ty.is_number() => self.as_numeric(value.clone())?,
                    Type::Date => self.cast(value.clone(), &Type::Timestamp)?,
                    Type::Json => self.cast(value.clone(), &Type::Jsonb)?,
                    ty => self.cast(value.clone(), ty)?,
                };
            }
        }
        let common = self.common_type_with(values, "the compared values", false)?;
        let has = |ty: Type| values.iter().any(|value| value.ty == ty);
        let is_mixed = values
            .iter()
            .any(|value| value.ty != common && value.ty != Type::Unknown);
        Ok(match common {
            Type::Float4 if is_mixed => Type::Float8,
            Type::Json => Type::Jsonb,
            // Text beats `char(n)`, which beats `varchar`.
            ty if ty.is_string() && has(Type::Char) && !has(Type::Text) => Type::Char,
            ty if ty.is_string() => Type::Text,
            ty => ty,
        })
    }

    /// The usual comparison, of one value with constants that its own type holds exactly. The value
    /// is then left as it is, so that a scan can use the condition to skip rows.
    fn beside_constants(&self, values: &[Typed]) -> Result<Option<Vec<Expr>>> {
        let mut variables = values.iter().filter(|value| value.constant().is_none());
        let (Some(variable), None) = (variables.next(), variables.next()) else {
            return Ok(None);
        };
        let normal = variable.ty.normal();
        if normal == Type::Unknown || (self.needs_key(&normal)? && !normal.is_float()) {
            return Ok(None);
        }
        let mut exprs = Vec::new();
        for value in values {
            if value.constant().is_none() {
                exprs.push(value.expr.clone());
                continue;
            }
            match self.exact_constant(value, &variable.ty) {
                Some(constant) => exprs.push(lit(constant)),
                None => return Ok(None),
            }
        }
        Ok(Some(exprs))
    }

    /// `constant` as it would be held in a column of `ty`, if comparing the two gives the same
    /// answer that way.
    fn exact_constant(&self, constant: &Typed, ty: &Type) -> Option<ScalarValue> {
        let normal = ty.normal();
        let constant = match constant.ty {
            Type::Unknown if normal.is_numeric() => self.as_numeric(constant.clone()).ok()?,
            Type::Unknown => self.cast(constant.clone(), &normal).ok()?,
            _ => constant.clone(),
        };
        let common = common_type(&constant.ty, &normal, false)?;
        // In floats or in `char(n)`, values that differ in their own type may be equal.
        let is_comparable = match &common {
            Type::Float4 | Type::Float8 => normal == Type::Float8,
            ty if ty.is_string() => constant.ty != Type::Char,
            ty => !ty.data_type().is_nested(),
        };
        if !is_comparable || common == Type::Numeric {
            return None;
        }
        let narrowed = self.cast(constant.clone(), ty).ok()?;
        let back = self.cast(narrowed.clone(), &common).ok()?;
        if back.constant()? != self.cast(constant, &common).ok()?.constant()? {
            return None;
        }
        match back.constant()? {
            // Zero has two forms, and NaN has many.
            ScalarValue::Float64(Some(number)) if *number == 0.0 || number.is_nan() => None,
            _ => narrowed.constant().cloned(),
        }
    }
}
