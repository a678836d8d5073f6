//! Plans that a worker can decode. It finds each function by its name alone, so a kernel, which is
//! made for the types of one call, travels as a call of one function that is told which to be.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DfResult;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::physical_plan::ExecutionPlan;

use super::functions::{self, REGISTRY};
use super::registry::{AggregateCall, KernelFunc};
use super::relational::BarrierExec;
use super::types::Type;
use crate::{Error, Result};

const FUNCTION_KEY: &str = "function";
const OVERLOAD_KEY: &str = "overload";

/// `plan`, with each kernel called through a function that [`register_for_worker`] provides.
pub(crate) fn portable(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plan = plan.transform_up_with_subqueries(|step| {
        let names = NamePreserver::new(&step);
        step.map_expressions(|expr| {
            if matches!(expr, Expr::GroupingSet(_)) {
                return Ok(Transformed::no(expr));
            }
            let name = names.save(&expr);
            Ok(expr
                .transform_up(by_description)?
                .update_data(|expr| name.restore(expr)))
        })
    })?;
    Ok(plan.data)
}

/// `operators`, which were made from `plan`. If a worker would compute other rows from them, they
/// get a barrier that keeps them here: DataFusion encodes a window without its `FILTER`, and
/// workers do not keep a `fixed_order` of rows.
pub(crate) fn kept_here_if_needed(
    plan: &LogicalPlan,
    operators: Arc<dyn ExecutionPlan>,
    fixed_order: bool,
) -> Result<Arc<dyn ExecutionPlan>> {
    let has_filter = |part: &Expr| {
        Ok(matches!(part, Expr::WindowFunction(call) if call.params.filter.is_some()))
    };
    let mut is_needed = fixed_order;
    plan.apply_with_subqueries(|step| {
        step.apply_expressions(|expr| {
            is_needed |= expr.exists(has_filter)?;
            Ok(TreeNodeRecursion::Continue)
        })
    })?;
    Ok(match is_needed {
        true => BarrierExec::over(operators, true),
        false => operators,
    })
}

fn by_description(expr: Expr) -> DfResult<Transformed<Expr>> {
    let Expr::ScalarFunction(call) = &expr else {
        return Ok(Transformed::no(expr));
    };
    let Some(kernel) = call.func.inner().downcast_ref::<KernelFunc>() else {
        return Ok(Transformed::no(expr));
    };
    let mut args = call.args.clone();
    args.push(lit(describe(kernel)?));
    let is_volatile = kernel.signature().volatility == Volatility::Volatile;
    Ok(Transformed::yes(AnyKernelFunc::udf(is_volatile).call(args)))
}

/// Adds the functions that the binder's plans may have, and that SQL cannot name.
pub(crate) fn register_for_worker(state: &mut SessionState) -> Result<()> {
    for is_volatile in [true, false] {
        state.register_udf(Arc::new(AnyKernelFunc::udf(is_volatile)))?;
    }
    let mut aggregates = functions::aggregate_udfs();
    aggregates.extend(state.aggregate_functions().values().cloned());
    for function in aggregates {
        for wrapper in AggregateCall::wrappers(&function) {
            state.register_udaf(wrapper)?;
        }
        state.register_udaf(function)?;
    }
    for function in functions::window_udfs() {
        state.register_udwf(function)?;
    }
    Ok(())
}

/// `kernel` as an Arrow schema, in bytes: a field for each argument, and one for the result.
fn describe(kernel: &KernelFunc) -> Result<Vec<u8>> {
    let types = kernel.types.iter().chain([&kernel.result]);
    let metadata = HashMap::from([
        (FUNCTION_KEY.to_owned(), kernel.name.to_owned()),
        (OVERLOAD_KEY.to_owned(), kernel.overload.to_string()),
    ]);
    let fields: Vec<_> = types.map(|ty| ty.field("")).collect();
    let schema = Schema::new_with_metadata(fields, metadata);
    Ok(StreamWriter::try_new(Vec::new(), &schema)?.into_inner()?)
}

/// The kernel that [`describe`] gave `description` for.
fn described(description: Option<&ScalarValue>) -> Result<KernelFunc> {
    let malformed = || Error::internal("a kernel's description is malformed");
    let Some(ScalarValue::Binary(Some(bytes))) = description else {
        return Err(malformed());
    };
    let schema = StreamReader::try_new(&bytes[..], None)?.schema();
    let mut types: Vec<Type> = schema
        .fields()
        .iter()
        .map(|field| Type::of(field))
        .collect();
    let result = types.pop().ok_or_else(malformed)?;
    let name = schema.metadata().get(FUNCTION_KEY).ok_or_else(malformed)?;
    let overload = schema.metadata().get(OVERLOAD_KEY);
    let overload = overload.and_then(|number| number.parse().ok());
    KernelFunc::try_new(
        &REGISTRY,
        name,
        overload.ok_or_else(malformed)?,
        types,
        result,
    )
}

/// Runs the kernel that its last argument describes.
#[derive(Debug, PartialEq, Eq, Hash)]
struct AnyKernelFunc(Signature);

impl AnyKernelFunc {
    fn udf(is_volatile: bool) -> ScalarUDF {
        let volatility = if is_volatile {
            Volatility::Volatile
        } else {
            Volatility::Immutable
        };
        Self(Signature::variadic_any(volatility)).into()
    }
}

impl ScalarUDFImpl for AnyKernelFunc {
    fn name(&self) -> &str {
        match self.0.volatility {
            Volatility::Volatile => "volatile_kernel",
            _ => "kernel",
        }
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Err(Error::internal("a kernel's type follows from its description").into())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> DfResult<FieldRef> {
        described(call.scalar_arguments.last().copied().flatten())?.return_field_from_args(call)
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        let description = match call.args.pop() {
            Some(ColumnarValue::Scalar(description)) => Some(description),
            _ => None,
        };
        described(description.as_ref())?.invoke_with_args(call)
    }
}
