//! Computing a value as today and as the first version did, to see whether the two differ.
//!
//! The first version left these computations to DataFusion, which is therefore asked again.

use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{self, kernels::cmp};
use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::DFSchema;
use datafusion::error::Result as DfResult;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature,
    binary_expr, ident, lit, try_cast,
};
use datafusion_functions_json::udfs::{json_as_text_udf, json_get_json_udf};

use super::finding::{Finding, Witness};
use super::kinds::Change;
use crate::dialect::registry::function::describe;
use crate::dialect::registry::{Call, KernelFunc, Resolver};
use crate::dialect::typed::{Typed, scalar_at};
use crate::dialect::types::Type;
use crate::{Error, Result};

/// The kernel that does the computation which its first argument names, on its other arguments. It
/// fails where the first version's result is another.
pub(super) const CHECKED: &str = "checked";

/// The names of the computations that are not calls.
pub(super) const CAST: &str = "cast";
pub(super) const TRY_CAST: &str = "try_cast";
/// A cast to `varchar`, with the length as a second operand.
pub(super) const CAST_TO_LENGTH: &str = "cast_to_length";
/// A time in nanoseconds, as one in microseconds.
pub(super) const TO_MICROS: &str = "to_micros";
/// `x::jsonb -> a -> b ->> c`, whose operands are `x` and the keys.
pub(crate) const JSONB_PATH: &str = "jsonb_path";

/// What the first version made of `numeric` with no precision.
const FIRST_NUMERIC: DataType = DataType::Decimal128(38, 10);

/// DataFusion's own functions, and its rules for their arguments.
static DATAFUSION: LazyLock<SessionState> =
    LazyLock::new(|| SessionStateBuilder::new().with_default_features().build());

/// The change that makes the computation `name`, which gives a `result`, differ for some values.
pub(super) fn change_in(name: &str, result: &Type) -> Change {
    match (name, result) {
        (CAST, Type::Timestamp | Type::Timestamptz) => Change::Offset,
        (CAST, Type::Bytea) => Change::Bytes,
        (CAST, Type::Numeric) => Change::NumericCast,
        (CAST, Type::Int2 | Type::Int4 | Type::Int8) => Change::Rounding,
        (TRY_CAST, _) => Change::TryCast,
        (CAST_TO_LENGTH, _) => Change::Length,
        (TO_MICROS, _) => Change::Nanoseconds,
        (JSONB_PATH | "->" | "->>", _) => Change::JsonLookup,
        ("upper" | "lower" | "initcap", _) => Change::LetterCase,
        ("round", _) => Change::Half,
        _ if name.starts_with("regexp_") || regex_operator(name).is_some() => Change::Pattern,
        _ => Change::Unknown,
    }
}

/// The computation `name` as messages show it.
pub(super) fn shown_call(name: &str, operands: &[Type], result: &Type) -> String {
    match (name, operands) {
        (CAST | TRY_CAST, [Type::Unknown]) => format!("a literal {result}"),
        (CAST | TRY_CAST, [from]) => format!("a cast of {from} to {result}"),
        _ => describe(name, operands),
    }
}

fn regex_operator(symbol: &str) -> Option<Operator> {
    Some(match symbol {
        "~" => Operator::RegexMatch,
        "~*" => Operator::RegexIMatch,
        "!~" => Operator::RegexNotMatch,
        "!~*" => Operator::RegexNotIMatch,
        _ => return None,
    })
}

impl Resolver {
    /// `json::jsonb`, followed by `->` for each of `keys` but the last, and `->>` for that one.
    pub(crate) fn jsonb_path(&self, json: Typed, keys: &[Typed]) -> Result<Typed> {
        let mut value = self.cast(json, &Type::Jsonb)?;
        for (index, key) in keys.iter().enumerate() {
            let symbol = if index + 1 < keys.len() { "->" } else { "->>" };
            value = self.call(symbol, [value, key.clone()])?;
        }
        Ok(value)
    }

    /// Today's computation `name`.
    fn computed(&self, name: &str, operands: &[Typed], result: &Type) -> Result<Typed> {
        let value = match (name, operands) {
            (CAST | TO_MICROS, [value]) => value.clone(),
            (TRY_CAST, [value]) => self.try_cast(value.clone(), result)?,
            (CAST_TO_LENGTH, [value, length]) => {
                let text = self.cast(value.clone(), &Type::Varchar)?;
                self.call("fit_length", [text, length.clone()])?
            }
            (JSONB_PATH, [json, keys @ ..]) => self.jsonb_path(json.clone(), keys)?,
            _ => self.call(name, operands)?,
        };
        self.cast(value, result)
    }
}

/// The first version's computation `name`. A cast gives NULL where that version's failed.
fn first_version(name: &str, operands: &[Typed], result: &Type) -> Result<Expr> {
    let args: Vec<Expr> = operands.iter().map(|own| own.expr.clone()).collect();
    Ok(match (name, &args[..]) {
        (CAST | TRY_CAST, [value]) if *result == Type::Numeric => {
            try_cast(value.clone(), FIRST_NUMERIC)
        }
        // Such a number is held as text, which Arrow would not take for an integer.
        (CAST | TRY_CAST, [value]) if operands[0].ty == Type::Numeric => {
            try_cast(try_cast(value.clone(), FIRST_NUMERIC), result.data_type())
        }
        (CAST | TRY_CAST | CAST_TO_LENGTH, [value, ..]) => {
            try_cast(value.clone(), result.data_type())
        }
        (TO_MICROS, [value]) => value.clone(),
        ("->", _) => json_get_json_udf().call(args),
        ("->>" | JSONB_PATH, _) => json_as_text_udf().call(args),
        (_, [text, pattern]) if let Some(operator) = regex_operator(name) => {
            binary_expr(text.clone(), operator, pattern.clone())
        }
        _ => match DATAFUSION.scalar_functions().get(name) {
            Some(function) => function.call(args),
            None => return Err(Error::internal(format!("DataFusion has no {name}"))),
        },
    })
}

/// One computation, on the operands of one batch.
struct Trial<'a> {
    name: String,
    /// Each is a constant, or a column of `batch`.
    operands: Vec<Typed>,
    batch: RecordBatch,
    call: &'a Call<'a>,
}

impl<'a> Trial<'a> {
    /// The trial that `call`, of [`CHECKED`], asks for.
    fn try_new(call: &'a Call<'a>) -> Result<Self> {
        let name = scalar_at(call.arg(0)?, 0)?.to_string();
        let mut operands = Vec::new();
        let mut fields = Vec::new();
        let mut columns = Vec::new();
        for (values, ty) in call.args.iter().zip(call.types).skip(1) {
            let expr = if values.len() == 1 {
                lit(scalar_at(values, 0)?)
            } else {
                let column = columns.len().to_string();
                fields.push(ty.field(&column).with_data_type(values.data_type().clone()));
                columns.push(Arc::clone(values));
                ident(column)
            };
            operands.push(Typed::new(expr, ty.clone()));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(call.rows));
        let schema = Arc::new(Schema::new(fields));
        Ok(Self {
            name,
            operands,
            batch: RecordBatch::try_new_with_options(schema, columns, &options)?,
            call,
        })
    }

    fn evaluate(&self, expr: Expr) -> Result<ArrayRef> {
        let schema = DFSchema::try_from(self.batch.schema())?;
        let physical = DATAFUSION.create_physical_expr(expr, &schema)?;
        Ok(physical.evaluate(&self.batch)?.into_array(self.call.rows)?)
    }

    /// Today's results.
    fn results(&self) -> Result<ArrayRef> {
        let resolver = Resolver::new(self.call.registry, 0, true);
        let value = resolver.computed(&self.name, &self.operands, self.call.result)?;
        self.evaluate(value.expr)
    }

    /// Whether the first version gave other results than `new`. Where it failed, it stored no id.
    fn differs(&self, new: &ArrayRef) -> Result<bool> {
        let old = first_version(&self.name, &self.operands, self.call.result)?;
        let Ok(old) = self.evaluate(old) else {
            return Ok(false);
        };
        let (old, new) = match (old.data_type(), self.call.result) {
            (DataType::Null, _) => return Ok(new.logical_null_count() < new.len()),
            // Arrow's cast would round off the decimals that are in question.
            (&FIRST_NUMERIC, Type::Numeric) => {
                let registry = self.call.registry;
                let old = registry.cast_array(&old, &Type::decimal(38, 10), &Type::Numeric)?;
                let keys = |values| registry.sort_keys(values, &Type::Numeric);
                (keys(&old)?, keys(new)?)
            }
            (own, _) => match compute::cast(new, own) {
                Ok(new) => (old, new),
                Err(_) => return Ok(true),
            },
        };
        if old.data_type().is_nested() {
            return Ok(*old != *new);
        }
        let mut is_other = cmp::distinct(&old, &new)?;
        if self.name == CAST {
            is_other = compute::and(&is_other, &compute::is_not_null(&old)?)?;
        }
        Ok(is_other.true_count() > 0)
    }
}

/// The kernel of [`CHECKED`].
pub(super) fn checked(call: &Call) -> Result<ArrayRef> {
    let trial = Trial::try_new(call)?;
    let results = trial.results()?;
    if !trial.differs(&results)? {
        return Ok(results);
    }
    let shown = shown_call(&trial.name, &call.types[1..], call.result);
    Err(Finding::new(change_in(&trial.name, call.result), shown, None).id_error())
}

/// A call of [`CHECKED`] that does not fail where a result has changed, but tells its witness.
#[derive(Debug, PartialEq)]
pub(super) struct WatchFunc {
    pub(super) checked: KernelFunc,
    pub(super) witness: Witness,
}

const WATCHED: &str = "watched";

/// Whether `call` is a cast whose results are compared with the first version's.
pub(crate) fn is_checked_cast(call: &ScalarFunction) -> bool {
    let name = call
        .args
        .first()
        .and_then(|name| name.as_literal()?.try_as_str()?);
    [CHECKED, WATCHED].contains(&call.name()) && name == Some(CAST)
}

impl ScalarUDFImpl for WatchFunc {
    fn name(&self) -> &str {
        WATCHED
    }

    fn signature(&self) -> &Signature {
        self.checked.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> DfResult<DataType> {
        self.checked.return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> DfResult<FieldRef> {
        self.checked.return_field_from_args(call)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        self.checked.invoke_with(call, &|call| {
            let trial = Trial::try_new(call)?;
            let results = trial.results()?;
            if trial.differs(&results)? {
                self.witness.report();
            }
            Ok(results)
        })
    }
}

impl Eq for WatchFunc {}

impl Hash for WatchFunc {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.checked.hash(state);
    }
}
