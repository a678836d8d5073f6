//! The dialect's functions and operators as DataFusion's planner sees them: names with types, which
//! the rule replaces before they are run.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result as DfResult;
use datafusion::execution::{SessionStateBuilder, SessionStateDefaults};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    AggregateUDF, ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature, Volatility,
    binary_expr, col, lit,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use crate::dialect::destination::with_fixed_scale;
use crate::dialect::functions::REGISTRY;
use crate::dialect::registry::{FunctionKind, Resolver};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

static BUILT_IN_SCALARS: LazyLock<Vec<Arc<ScalarUDF>>> =
    LazyLock::new(SessionStateDefaults::default_scalar_functions);

static BUILT_IN_AGGREGATES: LazyLock<Vec<Arc<AggregateUDF>>> =
    LazyLock::new(SessionStateDefaults::default_aggregate_functions);

/// Adds the operators, and each function that `builder` does not have under its name already.
pub(super) fn register(builder: &mut SessionStateBuilder) {
    let planners = builder.expr_planners().get_or_insert_default();
    // The first planner that takes an operator decides.
    planners.insert(0, Arc::new(OperatorPlanner));

    let functions = builder.scalar_functions().get_or_insert_default();
    for own in REGISTRY.all_public() {
        let is_taken = functions.iter().any(|function| {
            function.name() == own.name || function.aliases().iter().any(|name| name == own.name)
        });
        if own.kind == FunctionKind::Scalar && !own.is_operator() && !is_taken {
            functions.push(Arc::new(UnresolvedFunc::udf(own.name)));
        }
    }
}

/// The dialect's name for `function`, unless that is a host's own or one that only DataFusion has.
pub(super) fn scalar_name(function: &Arc<ScalarUDF>) -> Option<&'static str> {
    if let Some(own) = function.inner().downcast_ref::<UnresolvedFunc>() {
        return Some(own.name);
    }
    let own = REGISTRY.public(function.name())?;
    let is_built_in = |other: &Arc<ScalarUDF>| {
        std::any::Any::type_id(&**other.inner()) == std::any::Any::type_id(&**function.inner())
    };
    (own.kind == FunctionKind::Scalar && BUILT_IN_SCALARS.iter().any(is_built_in))
        .then_some(own.name)
}

/// The dialect's name for the aggregate `function`, as [`scalar_name`] gives it for others.
pub(super) fn aggregate_name(function: &Arc<AggregateUDF>) -> Option<&'static str> {
    let own = REGISTRY.public(function.name())?;
    (own.kind == FunctionKind::Aggregate && BUILT_IN_AGGREGATES.contains(function))
        .then_some(own.name)
}

/// A constant of DataFusion's planner, as the literal that it was made from.
pub(super) fn literal(resolver: &Resolver, value: &ScalarValue) -> Result<Option<Typed>> {
    Ok(Some(match value {
        ScalarValue::Null => Typed::null(Type::Unknown)?,
        ScalarValue::Utf8(Some(text)) => Typed::quoted(text),
        ScalarValue::Int64(Some(number)) if i32::try_from(*number).is_ok() => {
            Typed::new(lit(*number), Type::WideInt4)
        }
        ScalarValue::Float64(Some(number)) if number.is_finite() => {
            resolver.as_numeric(Typed::quoted(format!("{number:?}")))?
        }
        _ => return Ok(None),
    }))
}

/// Plans the operators that DataFusion lacks, or reads as something else.
#[derive(Debug)]
struct OperatorPlanner;

impl ExprPlanner for OperatorPlanner {
    fn plan_binary_op(
        &self,
        raw: RawBinaryExpr,
        schema: &DFSchema,
    ) -> DfResult<PlannerResult<RawBinaryExpr>> {
        let arithmetic = match raw.op {
            BinaryOperator::Plus => Some(Operator::Plus),
            BinaryOperator::Minus => Some(Operator::Minus),
            BinaryOperator::Multiply => Some(Operator::Multiply),
            BinaryOperator::Divide => Some(Operator::Divide),
            BinaryOperator::Modulo => Some(Operator::Modulo),
            _ => None,
        };
        // Arithmetic that DataFusion takes is left for the rule, so that its column keeps its name.
        let is_left = arithmetic.is_some_and(|operator| {
            let operation = binary_expr(raw.left.clone(), operator, raw.right.clone());
            operation.to_field(schema).is_ok()
        });
        let Some(own) = REGISTRY.public(&raw.op.to_string()).filter(|_| !is_left) else {
            return Ok(PlannerResult::Original(raw));
        };
        let call = UnresolvedFunc::udf(own.name).call(vec![raw.left.clone(), raw.right.clone()]);
        Ok(match call.to_field(schema) {
            Ok(_) => PlannerResult::Planned(call),
            Err(_) => PlannerResult::Original(raw),
        })
    }
}

/// A function or an operator whose overload has not been chosen yet.
#[derive(Debug, PartialEq, Eq, Hash)]
struct UnresolvedFunc {
    name: &'static str,
    signature: Signature,
}

impl UnresolvedFunc {
    fn udf(name: &'static str) -> ScalarUDF {
        let any = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
        let signature = Signature::one_of(any, Volatility::Stable);
        Self { name, signature }.into()
    }
}

impl ScalarUDFImpl for UnresolvedFunc {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Err(Error::internal("a call's type needs its fields").into())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> DfResult<FieldRef> {
        let resolver = Resolver::new(&REGISTRY, 0, false);
        let mut args = Vec::new();
        for (field, constant) in call.arg_fields.iter().zip(call.scalar_arguments) {
            let written = constant.map(|value| literal(&resolver, value));
            let written = written.transpose()?.flatten();
            args.push(written.unwrap_or_else(|| Typed::new(stand_in(), Type::of(field))));
        }
        let result = resolver.known(resolver.call(self.name, args)?)?;
        Ok(Arc::new(with_fixed_scale(&result.ty).field(self.name)))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        Err(Error::invalid(format!("{} needs pramen's analyzer rule", self.name)).into())
    }
}

/// An argument of which only the type is known.
fn stand_in() -> Expr {
    col("argument")
}
