//! The computations whose results differ from those of pramen's first version.
//!
//! Users store ids and model answers that were made from such results. To find those uses, a query
//! is bound once more with [`Tracing::Marks`], which wraps each such computation in a [`MarkFunc`].
//! That plan is only read, and never run.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::kernels::cmp;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DfResult;
use datafusion::functions::{math, string, unicode};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, cast,
};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::{Call, Overload, Param, Registry, Resolver, Returns};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// The function that gives its first argument, and fails where that differs from its second.
const UNCHANGED: &str = "unchanged";

/// How to have `id_from` take today's result. The first version had no `format`, so no stored id
/// was made that way.
const NEW_SPELLING: &str = "format('%s', ...)";

/// What a [`Resolver`] does about changed computations.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Tracing {
    #[default]
    Off,
    Marks,
    /// Those at these places, whose result changes only for rare values, fail at such a value.
    Checks(Vec<Option<Location>>),
}

/// One kind of computation whose result has changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Change {
    Text,
    DecimalText,
    NumericText,
    BooleanText,
    Json,
    Base64,
    Pattern,
    FromTheEnd,
    Shift,
    FileZone,
    Padding,
    Length,
    DeclaredLength,
    Rounding,
    Fraction,
    Quotient,
    Average,
    Power,
    Seconds,
    DateAndInterval,
    TimeDifference,
    TimeZone,
    Offset,
    LetterCase,
    Half,
}

impl Change {
    /// What has changed, and how to write the old result.
    fn description(self) -> (&'static str, &'static str) {
        match self {
            Self::Text => ("the text of a value", "arrow_cast(x, 'Utf8')"),
            Self::DecimalText => ("the text of a fraction", "arrow_cast(x::float8, 'Utf8')"),
            Self::NumericText => (
                "the text of a numeric with no precision",
                "x::numeric(38, 10), or for a spool's column arrow_cast(x::float8, 'Utf8')",
            ),
            Self::Json => ("a cast to jsonb", "x::json"),
            Self::Base64 => (
                "the padding of base64",
                "translate(encode(x, 'base64'), E'=\\n', '')",
            ),
            Self::Pattern => (
                "the syntax of a regular expression",
                "\\y for \\b, and in a replacement \\1 for $1 and \\& for \\0",
            ),
            Self::FromTheEnd => ("a negative subscript", "array_element(x, -1)"),
            Self::Shift => ("the width of an integer literal", "x::bigint"),
            Self::FileZone => (
                "the time zone of a file's column",
                "arrow_cast(to_local_time(x), 'Timestamp(µs)')",
            ),
            Self::BooleanText => ("the text of a boolean in concat", "x::text"),
            Self::Padding => ("the padding of a char(n)", "arrow_cast(x, 'Utf8')"),
            Self::Length => ("a cast to text of a set length", "x::text"),
            Self::DeclaredLength => ("a declared char(n)", "TEXT in its declaration"),
            Self::Rounding => ("a cast of a fraction to an integer", "trunc(x)::bigint"),
            Self::Fraction => ("arithmetic with a literal fraction", "0.5::float8"),
            Self::Quotient => (
                "a division of decimals",
                "x::float8 / y; for a decimal column trunc(x / y, its scale + 4); for a sum of \
                 integers sum(x)::bigint / y",
            ),
            Self::Average => ("an average or a deviation", "x::float8 as its argument"),
            Self::Power => ("the operator ^", "x # y"),
            Self::Seconds => ("the seconds of a time", "trunc(extract(second FROM x))"),
            Self::DateAndInterval => ("a date with an interval", "(x + y)::date, in whole days"),
            Self::TimeDifference => (
                "a difference of timestamps",
                "arrow_cast(arrow_cast(x, 'Int64') - arrow_cast(y, 'Int64'), 'Duration(µs)')",
            ),
            Self::TimeZone => ("AT TIME ZONE", "the timestamp without it"),
            Self::Offset => (
                "a cast of text with an offset to timestamp",
                "x::timestamptz",
            ),
            Self::LetterCase => (
                "the case of a letter such as ß",
                "replace(x, 'ß', 'ss') as the argument",
            ),
            Self::Half => ("rounding a float that ends in .5", "round(x::numeric)"),
        }
    }

    /// Whether the result is the same for most values, so that each value is checked instead.
    pub(crate) fn is_rare(self) -> bool {
        matches!(self, Self::Offset | Self::LetterCase | Self::Half)
    }

    /// The refusal of an `id_from` whose argument depends on this.
    pub(crate) fn id_error(self) -> Error {
        let (what, old) = self.description();
        Error::invalid(format!(
            "an argument of id_from depends on {what}, which has changed since pramen's first \
             version, so stored ids would not match"
        ))
        .with_help(format!(
            "to keep the old ids, write {old}; for ids of the new value, put it in {NEW_SPELLING}"
        ))
    }

    /// The notice for a model call whose argument depends on this.
    pub(crate) fn model_notice(self) -> String {
        let (what, old) = self.description();
        format!(
            "a model's input depends on {what}, which has changed since pramen's first version, \
             so answers stored by that version may be bought again; to reuse them, write {old}, \
             or to keep the new value without this notice, put it in {NEW_SPELLING}"
        )
    }

    /// The change in a cast of `value` to `to`.
    fn of_cast(value: &Typed, to: &Type) -> Option<Self> {
        let from = value.ty.normal();
        match to {
            Type::Text | Type::Varchar if from == Type::Char => Some(Self::Padding),
            _ if to.is_string() => Self::of_printing(value),
            _ if to.is_integer() && may_have_fraction(value) => Some(Self::Rounding),
            Type::Jsonb if from != Type::Jsonb => Some(Self::Json),
            Type::Timestamp if from.is_string() => Some(Self::Offset),
            Type::Timestamp if value.constant_text().is_some() => Some(Self::Offset),
            _ => None,
        }
    }

    /// The change in the text of `value`. Only types whose text is known to be the same have none.
    fn of_printing(value: &Typed) -> Option<Self> {
        match value.ty.normal() {
            // The first version's `date_part` gave integers.
            _ if is_call_of(&value.expr, &["date_part", "datepart"]) => None,
            _ if is_literal_fraction(value) => Some(Self::DecimalText),
            Type::Numeric => Some(Self::NumericText),
            ty if ty.is_integer() || ty.is_numeric() || ty.is_string() || ty.is_json() => None,
            Type::Unknown | Type::Bool | Type::Date | Type::Uuid => None,
            Type::Server(own) if own.name != "inet" => None,
            _ => Some(Self::Text),
        }
    }

    /// The change in a call of `name` with `args`, which gives a `result`.
    fn of_call(name: &str, args: &[Typed], result: &Type) -> Option<Self> {
        use Type::{Date, Interval, Timestamp, Timestamptz};
        let types: Vec<&Type> = args.iter().map(|arg| &arg.ty).collect();
        match (name, &types[..]) {
            ("concat" | "concat_ws", _) if types.contains(&&Type::Bool) => Some(Self::BooleanText),
            ("concat" | "concat_ws", _) => args.iter().find_map(Self::of_printing),
            ("array_to_string", [Type::Array(element), ..]) => {
                Self::of_printing(&Typed::new(Expr::default(), Type::clone(element)))
                    .filter(|_| !element.is_numeric())
            }
            ("encode", _) if has_text(args, |format| format.eq_ignore_ascii_case("base64")) => {
                Some(Self::Base64)
            }
            (_, [_, ..]) if name.starts_with("regexp_") && has_text(&args[1..], has_old_syntax) => {
                Some(Self::Pattern)
            }
            ("array_subscript", _) if args.iter().any(is_negative) => Some(Self::FromTheEnd),
            ("<<" | "to_hex", [Type::WideInt4, ..]) => Some(Self::Shift),
            ("fit_length", _) => Some(Self::Length),
            ("pad_to_length", _) => Some(Self::DeclaredLength),
            ("/", _) if result.is_numeric() => Some(Self::Quotient),
            ("+" | "-" | "*" | "%", [_, _]) if was_float_arithmetic(args) => Some(Self::Fraction),
            ("+" | "-", [Date, Interval] | [Interval, Date]) => Some(Self::DateAndInterval),
            ("-", [Timestamp | Timestamptz, _] | [_, Timestamp | Timestamptz])
                if *result == Interval =>
            {
                Some(Self::TimeDifference)
            }
            ("^", _) => Some(Self::Power),
            ("timezone", [_, Timestamptz]) => Some(Self::TimeZone),
            ("timezone", _) if has_text(args, |zone| zone.starts_with(['+', '-'])) => {
                Some(Self::TimeZone)
            }
            ("extract" | "date_part" | "datepart", _) if asks_for_seconds(args) => {
                Some(Self::Seconds)
            }
            ("upper" | "lower" | "initcap", [Type::Text | Type::Varchar | Type::Unknown]) => {
                Some(Self::LetterCase)
            }
            ("round", [Type::Float8]) => Some(Self::Half),
            _ if result.is_numeric() && is_statistic(name) => Some(Self::Average),
            _ => None,
        }
    }

    /// Whether a call of `name` makes the old result of the new one.
    fn is_undone_by(self, name: &str) -> bool {
        match self {
            Self::Padding => matches!(name, "btrim" | "rtrim"),
            Self::Json => matches!(name, "->" | "->>" | "#>" | "#>>"),
            Self::Base64 => name == "translate",
            Self::Quotient | Self::Seconds => matches!(name, "trunc" | "floor"),
            _ => false,
        }
    }
}

/// Whether one of `args` is a constant text that passes `test`.
fn has_text(args: &[Typed], test: impl Fn(&str) -> bool) -> bool {
    args.iter().filter_map(Typed::constant_text).any(test)
}

/// Whether a pattern or a replacement has a form that only the first version's engine knew.
fn has_old_syntax(text: &str) -> bool {
    let is_reference =
        |rest: &str| rest.starts_with(|next: char| next.is_ascii_digit() || next == '{');
    text.contains(r"\b") || text.contains(r"\0") || text.split('$').skip(1).any(is_reference)
}

fn is_negative(value: &Typed) -> bool {
    value.constant_integer().is_some_and(i64::is_negative)
}

fn is_statistic(name: &str) -> bool {
    name == "avg" || name.starts_with("stddev") || name.starts_with("var")
}

fn asks_for_seconds(args: &[Typed]) -> bool {
    let field = args.first().and_then(Typed::constant_text);
    field.is_none_or(|field| {
        let field = field.to_lowercase();
        field.starts_with("sec") || field.starts_with("millisec")
    })
}

/// Whether `value` is a constant such as `1.50`, which used to be a float.
fn is_literal_fraction(value: &Typed) -> bool {
    value.constant().is_some() && matches!(value.ty, Type::Decimal { scale: 1.., .. })
}

/// Whether `operands` are a literal fraction and an integer, or two such fractions.
fn was_float_arithmetic(operands: &[Typed]) -> bool {
    operands.iter().any(is_literal_fraction)
        && operands
            .iter()
            .all(|operand| is_literal_fraction(operand) || operand.ty.is_integer())
}

fn may_have_fraction(value: &Typed) -> bool {
    const WHOLE: [&str; 7] = [
        "trunc",
        "floor",
        "ceil",
        "ceiling",
        "round",
        "date_part",
        "datepart",
    ];
    match (value.ty.normal(), value.constant()) {
        (Type::Decimal { scale, .. }, _) => scale > 0,
        (_, Some(ScalarValue::Float64(Some(number)))) => number.fract() != 0.0,
        (ty, _) => (ty.is_float() || ty == Type::Numeric) && !is_call_of(&value.expr, &WHOLE),
    }
}

/// Whether `expr`, marked or not, is a call of one of `names`.
fn is_call_of(expr: &Expr, names: &[&str]) -> bool {
    match (expr, MarkFunc::of(expr)) {
        (_, Some((_, marked))) => is_call_of(marked, names),
        (Expr::ScalarFunction(call), None) => names.contains(&call.name()),
        _ => false,
    }
}

/// `value` without its mark, if `is_undone` holds for the change in it.
fn without_mark(value: Typed, is_undone: impl Fn(Change) -> bool) -> Typed {
    match MarkFunc::of(&value.expr) {
        Some((mark, marked)) if mark.change.is_some_and(is_undone) => {
            Typed::new(marked.clone(), value.ty.clone())
        }
        _ => value,
    }
}

impl Resolver {
    /// What `make` makes of `value`, as a cast to `to`, traced.
    pub(super) fn traced_cast(
        &self,
        value: Typed,
        to: &Type,
        make: impl Fn(Typed, &Type) -> Result<Typed>,
    ) -> Result<Typed> {
        if self.tracing == Tracing::Off {
            return make(value, to);
        }
        let value = without_mark(value, |change| {
            change == Change::DateAndInterval && *to == Type::Date
        });
        let Some(change) = Change::of_cast(&value, to) else {
            return make(value, to);
        };
        let old = || make(make(value.clone(), &Type::Timestamptz)?, to);
        self.traced(make(value.clone(), to)?, change, old)
    }

    /// `normal`, the normal form of a value of type `own`, traced. That of a timestamp is in UTC.
    pub(super) fn traced_form(&self, normal: Typed, own: &DataType) -> Typed {
        let is_utc = |zone: &str| matches!(zone, "UTC" | "+00:00" | "Etc/UTC" | "Z");
        match own {
            DataType::Timestamp(_, Some(zone))
                if self.tracing == Tracing::Marks && !is_utc(zone) =>
            {
                MarkFunc::wrap(normal, Some(Change::FileZone), self.location.get())
            }
            _ => normal,
        }
    }

    /// What `make` makes of `args`, as a call of `name`, traced.
    pub(super) fn traced_call(
        &self,
        name: &str,
        args: Vec<Typed>,
        make: impl Fn(Vec<Typed>) -> Result<Typed>,
    ) -> Result<Typed> {
        if self.tracing == Tracing::Off {
            return make(args);
        }
        let unmarked = |arg| without_mark(arg, |change| change.is_undone_by(name));
        let args: Vec<Typed> = args.into_iter().map(unmarked).collect();
        let mut result = make(args.clone())?;
        // The arguments have been cast by now, which may have marked them.
        if let Expr::ScalarFunction(call) = &mut result.expr {
            for arg in &mut call.args {
                *arg = unmarked(Typed::new(arg.clone(), Type::Unknown)).expr;
            }
        }
        if name == "format" && self.tracing == Tracing::Marks {
            return Ok(MarkFunc::wrap(result, None, None));
        }
        let Some(change) = Change::of_call(name, &args, &result.ty) else {
            return Ok(result);
        };
        let ty = result.ty.clone();
        let old = || {
            let function = match name {
                "upper" => string::upper(),
                "lower" => string::lower(),
                "initcap" => unicode::initcap(),
                _ => math::round(),
            };
            let args = args.iter().map(|arg| arg.expr.clone()).collect();
            Ok(Typed::new(cast(function.call(args), ty.data_type()), ty))
        };
        self.traced(result, change, old)
    }

    /// `result`, which has undergone `change`, with a mark or a check. For a change that is rare,
    /// `old` makes the first version's result.
    fn traced(
        &self,
        result: Typed,
        change: Change,
        old: impl FnOnce() -> Result<Typed>,
    ) -> Result<Typed> {
        let location = self.location.get();
        match &self.tracing {
            Tracing::Marks => Ok(MarkFunc::wrap(result, Some(change), location)),
            // A volatile value has no id that could be stored.
            Tracing::Checks(places)
                if change.is_rare() && places.contains(&location) && !result.expr.is_volatile() =>
            {
                let ty = result.ty.clone();
                self.kernel_call(UNCHANGED, 0, vec![result, old()?], ty)
            }
            _ => Ok(result),
        }
    }
}

pub(super) fn register(registry: &mut Registry) {
    let any = Returns::Is(Type::Unknown);
    let kernel = Overload::kernel([Param::Any, Param::Any], any, unchanged);
    registry.internal(UNCHANGED).add(kernel);
}

fn unchanged(call: &Call) -> Result<ArrayRef> {
    let new = call.column(0)?;
    if cmp::distinct(&new, &call.column(1)?)?.true_count() == 0 {
        return Ok(new);
    }
    let change = match new.data_type() {
        DataType::Float64 => Change::Half,
        DataType::Timestamp(..) => Change::Offset,
        _ => Change::LetterCase,
    };
    Err(change.id_error())
}

/// Marks its argument as the result of a changed computation.
#[derive(Debug)]
pub(crate) struct MarkFunc {
    /// `None` marks a value that the first version could not have made, whatever is in it.
    pub(crate) change: Option<Change>,
    pub(crate) location: Option<Location>,
    ty: Type,
    signature: Signature,
}

impl MarkFunc {
    fn wrap(value: Typed, change: Option<Change>, location: Option<Location>) -> Typed {
        let mark = Self {
            change,
            location,
            ty: value.ty.stored(),
            signature: Signature::any(1, Volatility::Immutable),
        };
        Typed::new(ScalarUDF::from(mark).call(vec![value.expr]), value.ty)
    }

    /// The mark that `expr` is, and what it marks.
    pub(crate) fn of(expr: &Expr) -> Option<(&Self, &Expr)> {
        let Expr::ScalarFunction(call) = expr else {
            return None;
        };
        Some((call.func.inner().downcast_ref()?, call.args.first()?))
    }
}

impl ScalarUDFImpl for MarkFunc {
    fn name(&self) -> &str {
        "changed"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(self.ty.data_type())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> DfResult<FieldRef> {
        Ok(Arc::new(self.ty.field(self.name())))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        Err(Error::internal("a plan with marks was run").into())
    }
}

/// Marks at different places are equal, as an expression in `GROUP BY` must be to its repeats.
impl PartialEq for MarkFunc {
    fn eq(&self, other: &Self) -> bool {
        self.change == other.change && self.ty == other.ty
    }
}

impl Eq for MarkFunc {}

impl Hash for MarkFunc {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.change.hash(state);
    }
}
