//! Casts as expressions, and bringing several values to one type.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{cast, lit};
use datafusion_functions_json::udfs::json_union_to_text_udf;

use super::coercion::{adds_zeros, common_type};
use super::convert::{is_exact_in_arrow, no_cast};
use super::{CONVERT, Overload, Param, Registry, Resolver, Returns};
use crate::dialect::typed::{Typed, scalar_at};
use crate::dialect::types::Type;
use crate::value::number::Digits;
use crate::{Error, Result};

/// The function that gives NULL where [`CONVERT`] fails.
const TRY_CONVERT: &str = "try_convert_to_type";

impl Registry {
    /// A registry with no functions but those that casts are made with.
    pub(crate) fn new() -> Self {
        let mut registry = Self::default();
        let any = || Returns::Is(Type::Unknown);
        registry
            .internal(CONVERT)
            .add(Overload::kernel([Param::Any], any(), |call| {
                call.registry
                    .cast_array(call.arg(0)?, call.type_of(0)?, call.result)
            }));
        registry
            .internal(TRY_CONVERT)
            .add(Overload::kernel([Param::Any], any(), |call| {
                call.registry
                    .try_cast_array(call.arg(0)?, call.type_of(0)?, call.result)
            }));
        super::changes::register(&mut registry);
        registry
    }
}

impl Resolver {
    /// `value` as exactly the type `to`.
    pub(crate) fn cast(&self, value: Typed, to: &Type) -> Result<Typed> {
        if value.ty == *to {
            return Ok(value);
        }
        if value.ty == Type::Unknown {
            return self.read_literal(&value, to);
        }
        let from = value.ty.stored();
        let stored = to.stored();
        if from == stored || (from == Type::Varchar && stored == Type::Text) {
            return Ok(Typed::new(value.expr, to.clone()));
        }
        if !self.registry.can_cast(&from, &stored) {
            return Err(no_cast(&value.ty, to));
        }
        if to.contains(|ty| ty.is_string() || ty.is_json()) {
            self.note_printed(&from);
        }
        // The optimiser can see through DataFusion's own cast, and so push a filter past it.
        if value.constant().is_none() && is_exact_in_arrow(&from, &stored) {
            return Ok(Typed::new(cast(value.expr, to.data_type()), to.clone()));
        }
        let is_time = |ty: &Type| matches!(ty, Type::Time | Type::Timestamp | Type::Timestamptz);
        if self.is_tracing() && matches!(from, Type::Other(_)) && is_time(&from.normal()) {
            return self.cast(self.normalize(value)?, to);
        }
        self.convert(value, to)
    }

    /// `value` as `to`, in a column whose metadata says so.
    pub(crate) fn convert(&self, value: Typed, to: &Type) -> Result<Typed> {
        self.kernel_call(CONVERT, 0, vec![value], to.clone())
    }

    /// `value` as `to`, or NULL where it is not one.
    pub(crate) fn try_cast(&self, value: Typed, to: &Type) -> Result<Typed> {
        let value = self.known(value)?;
        if !self.registry.can_cast(&value.ty.stored(), &to.stored()) {
            return Err(no_cast(&value.ty, to));
        }
        self.kernel_call(TRY_CONVERT, 0, vec![value], to.clone())
    }

    /// A quoted literal or a NULL as a value of `to`. Bad text fails at once, as in PostgreSQL.
    fn read_literal(&self, literal: &Typed, to: &Type) -> Result<Typed> {
        let Some(text) = literal.constant_text() else {
            return Typed::null(to.clone());
        };
        if let Some(instant) = self.relative_time(text, to)? {
            return Ok(instant);
        }
        let texts = ScalarValue::Utf8View(Some(text.to_owned())).to_array()?;
        let values = self
            .registry
            .cast_array(&texts, &Type::Text, &to.stored())?;
        let value = scalar_at(&values, 0)?;
        Ok(Typed::new(lit(value), to.clone()))
    }

    /// The literals `now`, `today`, `tomorrow` and `yesterday`, which count from the run's instant.
    fn relative_time(&self, text: &str, to: &Type) -> Result<Option<Typed>> {
        if !matches!(
            to,
            Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz
        ) {
            return Ok(None);
        }
        let days = match text.trim().to_ascii_lowercase().as_str() {
            "now" => return self.cast(self.call("now", [])?, to).map(Some),
            "today" => 0,
            "tomorrow" => 1,
            "yesterday" => -1,
            _ => return Ok(None),
        };
        let today = self.cast(self.call("now", [])?, &Type::Date)?;
        let day = self.call("+", [today, Typed::int4(days)])?;
        self.cast(day, to).map(Some)
    }

    /// `value` in the form that kernels take.
    pub(crate) fn normalize(&self, value: Typed) -> Result<Typed> {
        if value.ty.is_json_union() {
            let text = json_union_to_text_udf().call(vec![value.expr]);
            return Ok(Typed::new(text, Type::Json));
        }
        let normal = value.ty.normal();
        if normal == value.ty {
            return Ok(value);
        }
        let own = value.ty.data_type();
        // These casts change no value, and a filter on their result can still skip row groups.
        if own.is_integer() || (own.is_string() && normal == Type::Text) {
            return Ok(Typed::new(cast(value.expr, normal.data_type()), normal));
        }
        let converted = self.convert(value.clone(), &normal)?;
        self.traced_form(value, converted)
    }

    pub(crate) fn normalize_all(&self, values: Vec<Typed>) -> Result<Vec<Typed>> {
        values
            .into_iter()
            .map(|value| self.normalize(value))
            .collect()
    }

    /// `value` in its normal form, and as text if it has no type yet.
    pub(crate) fn known(&self, value: Typed) -> Result<Typed> {
        let value = self.normalize(value)?;
        match value.ty {
            Type::Unknown => self.cast(value, &Type::Text),
            _ => Ok(value),
        }
    }

    /// `value` as a `numeric`: a [`Type::Decimal`] if its scale is known, and else a
    /// [`Type::Numeric`].
    pub(crate) fn as_numeric(&self, value: Typed) -> Result<Typed> {
        let value = self.normalize(value)?;
        match value.ty.digits() {
            Some(_) if value.ty.is_numeric() => Ok(value),
            Some((precision, _)) if value.constant_integer().is_none() => {
                self.cast(value, &Type::decimal(precision.into(), 0))
            }
            _ => Ok(self.tighten(self.cast(value, &Type::Numeric)?)),
        }
    }

    /// A constant [`Type::Numeric`] as the smallest decimal that holds it, if there is one. Any
    /// other value is left as it is.
    pub(crate) fn tighten(&self, value: Typed) -> Typed {
        if value.ty == Type::Numeric
            && let Some(Ok(digits)) = value.constant_text().map(Digits::parse)
            && let whole_digits = digits.span().map_or(0, |(first, _)| (first + 1).max(0))
            && let ty = Type::decimal(whole_digits + digits.scale(), digits.scale())
            && let Type::Decimal { precision, scale } = ty
            && let Ok((units, _)) = digits.scaled(scale.into())
        {
            let decimal = ScalarValue::Decimal128(Some(units), precision, scale as i8);
            return Typed::new(lit(decimal), ty);
        }
        value
    }

    /// `values`, all cast to the type that holds them. `what` names them in an error.
    pub(crate) fn unify(&self, mut values: Vec<Typed>, what: &str) -> Result<(Vec<Typed>, Type)> {
        let common = self.common_type_of(&mut values, what)?;
        let values = values.into_iter().map(|value| self.widen(value, &common));
        Ok((values.collect::<Result<_>>()?, common))
    }

    /// `value` as `common`, which was chosen to hold it and others.
    pub(crate) fn widen(&self, value: Typed, common: &Type) -> Result<Typed> {
        let value = match value.ty {
            Type::Unknown if common.is_numeric() => self.as_numeric(value)?,
            _ => value,
        };
        if !value.is_null() && adds_zeros(&value.ty, common) {
            self.has_added_zeros.set(true);
        }
        self.cast(value, common)
    }

    /// The type that holds all `values`, which are left in their normal forms.
    pub(crate) fn common_type_of(&self, values: &mut [Typed], what: &str) -> Result<Type> {
        self.common_type_with(values, what, self.keeps_scales)
    }

    pub(super) fn common_type_with(
        &self,
        values: &mut [Typed],
        what: &str,
        keeps_scales: bool,
    ) -> Result<Type> {
        for value in values.iter_mut() {
            if matches!(value.ty, Type::Other(_)) {
                *value = self.normalize(value.clone())?;
            }
        }
        let mut common = fold_types(values, what, keeps_scales)?;
        // A constant needs only as many digits as it has, and a quoted one may need more.
        if common.is_numeric() {
            for value in values.iter_mut() {
                if value.constant().is_some() && !value.is_null() {
                    *value = self.as_numeric(value.clone())?;
                }
            }
            let given: Vec<Typed> = values
                .iter()
                .filter(|own| !own.is_null())
                .cloned()
                .collect();
            if given.iter().any(|value| value.ty.is_numeric()) {
                common = fold_types(&given, what, keeps_scales)?;
            }
        }
        let has_quoted = values
            .iter()
            .any(|value| value.ty == Type::Unknown && !value.is_null());
        Ok(match common {
            Type::Unknown => Type::Text,
            Type::Array(element) if has_quoted && element.is_numeric() => {
                Type::array(Type::Numeric)
            }
            common => common,
        })
    }
}

fn fold_types(values: &[Typed], what: &str, keeps_scales: bool) -> Result<Type> {
    let mut common = Type::Unknown;
    for value in values {
        common = match common_type(&common, &value.ty, keeps_scales) {
            Some(next) => next,
            // PostgreSQL refuses these, but one file's column may be text where another's is not.
            None if can_mix_as_text(&common, &value.ty) => Type::Text,
            None if common.dimensions().min(value.ty.dimensions()) > 0
                && common.dimensions() != value.ty.dimensions() =>
            {
                let message = format!("{what} are arrays with different numbers of dimensions");
                return Err(Error::invalid(message).with_help("cast them to text"));
            }
            None => {
                let message = format!("{what} have the types {common} and {}", value.ty);
                return Err(Error::invalid(message).with_help("cast them to one type"));
            }
        };
    }
    Ok(common)
}

fn can_mix_as_text(a: &Type, b: &Type) -> bool {
    let is_nested = |ty: &Type| ty.data_type().is_nested();
    (a.is_string() || b.is_string()) && !is_nested(a) && !is_nested(b)
}
