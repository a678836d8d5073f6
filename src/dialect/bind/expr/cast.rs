//! Casts, and the names of types.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::cast;
use datafusion::sql::sqlparser::ast::{
    self, ArrayElemTypeDef, CastKind, CharacterLength, DataType as Sql, ExactNumberInfo,
    TimezoneInfo,
};

use crate::dialect::bind::scope::Scope;
use crate::dialect::bind::{Binder, USE_THE_SERVER, refusal};
use crate::dialect::registry::Operation;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::sql::{normalize, parts};
use crate::{Error, Result};

/// What a type's name says beside the type, which a value is made to fit.
enum Modifier {
    None,
    /// Of `varchar` or `char`.
    Length(u64),
    /// The digits of a second.
    Precision(u64),
    /// The precision and the scale of a `numeric` that no decimal holds.
    Digits(u64, i64),
}

/// The name of `written` in PostgreSQL's catalog, which is also the name of a cast's column.
pub(in crate::dialect::bind) fn catalog_name(written: &Sql) -> String {
    let Ok((mut ty, _)) = read_type(written) else {
        return written.to_string().to_lowercase();
    };
    while let Type::Array(element) = ty {
        ty = *element;
    }
    match ty {
        Type::Bool => "bool",
        Type::Int2 => "int2",
        Type::Int4 => "int4",
        Type::Int8 => "int8",
        Type::Float4 => "float4",
        Type::Float8 => "float8",
        Type::Varchar => "varchar",
        Type::Char => "bpchar",
        Type::Time => "time",
        Type::Timestamp => "timestamp",
        Type::Timestamptz => "timestamptz",
        other => return other.to_string(),
    }
    .to_owned()
}

/// The type that has the one word `name` in PostgreSQL's catalog.
pub(super) fn type_by_name(name: &str) -> Option<Type> {
    Some(match name {
        "bool" => Type::Bool,
        "int2" => Type::Int2,
        "int4" => Type::Int4,
        "int8" => Type::Int8,
        "float4" => Type::Float4,
        "float8" => Type::Float8,
        "varchar" => Type::Varchar,
        "bpchar" => Type::Char,
        "time" => Type::Time,
        "timestamp" => Type::Timestamp,
        "timestamptz" => Type::Timestamptz,
        other => return Type::plain().find(|ty| ty.to_string() == other && *ty != Type::Char),
    })
}

fn read_type(written: &Sql) -> Result<(Type, Modifier)> {
    let precision = |digits: &Option<u64>| digits.map_or(Modifier::None, Modifier::Precision);
    let arrow = |data_type| Type::other(&Field::new("", data_type, true));
    let ty = match written {
        Sql::Bool | Sql::Boolean => Type::Bool,
        Sql::SmallInt(None) | Sql::Int2(None) => Type::Int2,
        Sql::Int(None) | Sql::Integer(None) | Sql::Int4(None) => Type::Int4,
        Sql::BigInt(None) | Sql::Int8(None) => Type::Int8,
        Sql::Real | Sql::Float4 | Sql::Float(ExactNumberInfo::Precision(1..=24)) => Type::Float4,
        Sql::Float8
        | Sql::DoublePrecision
        | Sql::Double(ExactNumberInfo::None)
        | Sql::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..=53)) => Type::Float8,
        Sql::Numeric(digits) | Sql::Decimal(digits) | Sql::Dec(digits) => {
            return Ok(numeric(*digits));
        }
        Sql::Text | Sql::String(None) => Type::Text,
        Sql::Varchar(length) | Sql::CharacterVarying(length) | Sql::CharVarying(length) => {
            return Ok((Type::Varchar, length_of(length, Modifier::None)));
        }
        Sql::Char(length) | Sql::Character(length) => {
            return Ok((Type::Char, length_of(length, Modifier::Length(1))));
        }
        Sql::Bytea => Type::Bytea,
        Sql::Uuid => Type::Uuid,
        Sql::JSON => Type::Json,
        Sql::JSONB => Type::Jsonb,
        Sql::Date => Type::Date,
        Sql::Time(digits, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone) => {
            return Ok((Type::Time, precision(digits)));
        }
        Sql::Timestamp(digits, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone) => {
            return Ok((Type::Timestamptz, precision(digits)));
        }
        Sql::Timestamp(digits, _) | Sql::Datetime(digits) => {
            return Ok((Type::Timestamp, precision(digits)));
        }
        Sql::Interval {
            fields: None,
            precision: digits,
        } => return Ok((Type::Interval, precision(digits))),
        Sql::Array(
            ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::AngleBracket(element),
        ) => {
            match read_type(element)? {
                // As in PostgreSQL, the brackets do not say how many dimensions there are.
                (array @ Type::Array(_), Modifier::None) => array,
                (element, Modifier::None) => Type::array(element),
                _ => {
                    return Err(refusal(
                        format!("the type {written}"),
                        "leave the length out",
                    ));
                }
            }
        }
        Sql::Struct(fields, _) => {
            let mut own = Vec::new();
            for (index, field) in fields.iter().enumerate() {
                let name = field
                    .field_name
                    .as_ref()
                    .map_or(format!("c{index}"), normalize);
                own.push((name, read_type(&field.field_type)?.0));
            }
            Type::Record(own)
        }
        Sql::TinyInt(_) => arrow(DataType::Int8),
        Sql::TinyIntUnsigned(_) => arrow(DataType::UInt8),
        Sql::SmallIntUnsigned(_) | Sql::Int2Unsigned(_) => arrow(DataType::UInt16),
        Sql::IntUnsigned(_) | Sql::IntegerUnsigned(_) | Sql::Int4Unsigned(_) => {
            arrow(DataType::UInt32)
        }
        Sql::BigIntUnsigned(_) | Sql::Int8Unsigned(_) => arrow(DataType::UInt64),
        Sql::Custom(name, modifiers) => return custom_type(written, &parts(name), modifiers),
        _ => return Err(unknown_type(written)),
    };
    Ok((ty, Modifier::None))
}

fn numeric(digits: ExactNumberInfo) -> (Type, Modifier) {
    let (precision, scale) = match digits {
        ExactNumberInfo::None => return (Type::Numeric, Modifier::None),
        ExactNumberInfo::Precision(precision) => (precision, 0),
        ExactNumberInfo::PrecisionAndScale(precision, scale) => (precision, scale),
    };
    match Type::decimal(precision.try_into().unwrap_or(i64::MAX), scale) {
        Type::Numeric => (Type::Numeric, Modifier::Digits(precision, scale)),
        decimal => (decimal, Modifier::None),
    }
}

fn length_of(length: &Option<CharacterLength>, default: Modifier) -> Modifier {
    match length {
        Some(CharacterLength::IntegerLength { length, .. }) => Modifier::Length(*length),
        Some(CharacterLength::Max) => Modifier::None,
        None => default,
    }
}

/// A type whose name the parser does not know.
fn custom_type(written: &Sql, path: &[String], modifiers: &[String]) -> Result<(Type, Modifier)> {
    let name = match path {
        [name] => name,
        [schema, name] if schema == "pg_catalog" => name,
        _ => return Err(unknown_type(written)),
    };
    match (name.as_str(), modifiers) {
        ("vector", _) => Ok((Type::array(Type::Float4), Modifier::None)),
        ("bpchar", [length]) if let Ok(length) = length.parse() => {
            Ok((Type::Char, Modifier::Length(length)))
        }
        (name, []) if let Some(ty) = type_by_name(name) => Ok((ty, Modifier::None)),
        _ => Err(unknown_type(written)),
    }
}

fn unknown_type(written: &Sql) -> Error {
    let name = written.to_string().to_lowercase();
    refusal(
        format!("the type {name}"),
        &format!("use text, which any column takes; or {USE_THE_SERVER}"),
    )
    .about(
        name.split(['(', ' ']).next().unwrap_or_default(),
        None::<&str>,
    )
}

/// The computation that a cast to `written` is.
pub(in crate::dialect::bind) fn cast_operation(written: &Sql, is_try: bool) -> Operation {
    let (to, length) = match read_type(written) {
        Ok((to, Modifier::None)) => (to, None),
        Ok((to, Modifier::Length(length))) => (to, Some(length)),
        _ => return Operation::Other("a cast to a type with this precision"),
    };
    Operation::Cast { to, length, is_try }
}

fn is_money(written: &Sql) -> bool {
    matches!(written, Sql::Custom(name, _) if parts(name) == ["money"])
}

impl Binder<'_> {
    pub(super) fn cast(
        &mut self,
        operand: &ast::Expr,
        written: &Sql,
        kind: &CastKind,
        scope: &Scope,
    ) -> Result<Typed> {
        if let Sql::Interval {
            fields: Some(fields),
            precision,
        } = written
        {
            let value = self.expr(operand, scope)?;
            return self.cast_to_interval_fields(value, *fields, *precision);
        }
        let (ty, modifier) = read_type(written)?;
        let value = match operand {
            ast::Expr::Array(array) if ty.element().is_some() => {
                self.array(array, ty.element(), scope)?
            }
            ast::Expr::Cast {
                expr, data_type, ..
            } if is_money(data_type) && ty.is_numeric() => {
                self.call_with("read_money", [&**expr], scope)?
            }
            other => self.expr(other, scope)?,
        };
        if let CastKind::TryCast | CastKind::SafeCast = kind {
            let value = self.resolver.try_cast(value, &ty)?;
            return self.fit(value, &modifier);
        }
        self.cast_to_named_type(value, written)
    }

    /// `type 'text'`. Here `char` has no length of its own.
    pub(super) fn typed_literal(&mut self, text: Typed, written: &Sql) -> Result<Typed> {
        match written {
            Sql::Char(None) | Sql::Character(None) => self.resolver.cast(text, &Type::Char),
            _ => self.cast_to_named_type(text, written),
        }
    }

    pub(in crate::dialect::bind) fn cast_to_named_type(
        &mut self,
        value: Typed,
        written: &Sql,
    ) -> Result<Typed> {
        let (ty, modifier) = read_type(written)?;
        let value = self.cast_to(value, ty)?;
        self.fit(value, &modifier)
    }

    /// `value::ty`, for a type that SQL has named.
    pub(super) fn cast_to(&mut self, value: Typed, ty: Type) -> Result<Typed> {
        if let Type::Other(field) = &value.ty
            && matches!(field.data_type(), DataType::Union(..))
        {
            // The JSON functions turn a cast of `json_get` into a call that gives that type.
            return Ok(Typed::new(cast(value.expr, ty.data_type()), ty));
        }
        // PostgreSQL has none of these casts. A time is counted in its own unit, as in DataFusion.
        let own = value.ty.data_type();
        let is_time = matches!(own, DataType::Timestamp(..) | DataType::Duration(_));
        if (is_time && ty == Type::Int8) || (value.ty == Type::Bool && ty.is_number()) {
            let number = match is_time {
                true => Typed::new(cast(value.expr, DataType::Int64), Type::Int8),
                false => self.resolver.cast(value, &Type::Int4)?,
            };
            return self.cast_to(number, ty);
        }
        match ty {
            Type::Numeric => self.resolver.as_numeric(value),
            Type::Array(element) => {
                let ty = with_dimensions_of(&value, *element);
                self.resolver.cast(value, &ty)
            }
            ty => self.resolver.cast(value, &ty),
        }
    }

    pub(in crate::dialect::bind) fn named_type(&self, written: &Sql) -> Result<Type> {
        Ok(read_type(written)?.0)
    }

    /// The type `written`, where there is no place to apply a length or a precision.
    pub(in crate::dialect::bind) fn unmodified_type(&self, written: &Sql) -> Result<Type> {
        match read_type(written)? {
            (ty, Modifier::None) => Ok(ty),
            _ => Err(refusal(
                format!("the type {written} here"),
                "leave the length out, and cast the column",
            )),
        }
    }

    fn fit(&mut self, value: Typed, modifier: &Modifier) -> Result<Typed> {
        let number = |value: i64| Typed::int4(value.clamp(i32::MIN.into(), i32::MAX.into()) as i32);
        let count = |value: u64| number(value.try_into().unwrap_or(i64::MAX));
        match *modifier {
            Modifier::None => Ok(value),
            Modifier::Length(length) => self.resolver.call("fit_length", [value, count(length)]),
            Modifier::Precision(digits) => {
                self.resolver.call("fit_precision", [value, count(digits)])
            }
            Modifier::Digits(precision, scale) => self
                .resolver
                .call("fit_numeric", [value, count(precision), number(scale)]),
        }
    }
}

/// The type of an array of `element` that has as many dimensions as `value`.
fn with_dimensions_of(value: &Typed, element: Type) -> Type {
    match value.ty.normal().element() {
        Some(inner @ Type::Other(_)) if inner.normal().element().is_some() => {
            let inner = with_dimensions_of(&Typed::new(value.expr.clone(), inner.clone()), element);
            Type::array(Type::other(&inner.field("")))
        }
        _ => Type::array_with(value.dimensions().unwrap_or(1), element),
    }
}
