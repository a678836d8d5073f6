//! `->` gives JSON text, as in PostgreSQL. The JSON functions' own union type would round long
//! numbers.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, LogicalPlanBuilder, ReturnFieldArgs, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature,
};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use datafusion_functions_json::{JSON_UNION_DATA_TYPE, udfs};

#[derive(Debug)]
pub(super) struct ArrowPlanner;

impl ExprPlanner for ArrowPlanner {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        _: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        Ok(match expr.op {
            BinaryOperator::Arrow => {
                PlannerResult::Planned(udfs::json_get_json_udf().call(vec![expr.left, expr.right]))
            }
            _ => PlannerResult::Original(expr),
        })
    }
}

/// `plan`, with any result of `json_get` as JSON text, which can be printed and stored.
pub(crate) fn with_plain_json(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !plan
        .schema()
        .fields()
        .iter()
        .any(|field| *field.data_type() == *JSON_UNION_DATA_TYPE)
    {
        return Ok(plan);
    }
    let columns = plan
        .schema()
        .iter()
        .map(|(table, field)| match Expr::from((table, field)) {
            column if *field.data_type() == *JSON_UNION_DATA_TYPE => udfs::json_union_to_text_udf()
                .call(vec![column])
                .alias(field.name()),
            column => column,
        });
    let columns: Vec<Expr> = columns.collect();
    LogicalPlanBuilder::new(plan).project(columns)?.build()
}

/// `named_struct`, whose members remember that they hold JSON, so that it is not encoded twice.
#[derive(Debug, PartialEq, Eq, Hash)]
struct NamedStructFunc(Arc<ScalarUDF>);

impl ScalarUDFImpl for NamedStructFunc {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.0.return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let values = call.arg_fields.iter().skip(1).step_by(2);
        let field = self.0.return_field_from_args(call)?;
        let DataType::Struct(members) = field.data_type() else {
            return Ok(field);
        };
        let members = members.iter().zip(values).map(|(member, value)| {
            member
                .as_ref()
                .clone()
                .with_metadata(value.metadata().clone())
        });
        Ok(Arc::new(
            field
                .as_ref()
                .clone()
                .with_data_type(DataType::Struct(members.collect())),
        ))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.inner().invoke_with_args(call)
    }
}

/// Says whether `expr` changed. Registering ours would not do: `{a: 1}` does not find the function
/// by its name.
pub(super) fn with_own_named_struct(expr: &mut Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call)
            if call.name() == "named_struct" && !call.func.inner().is::<NamedStructFunc>() =>
        {
            call.func = Arc::new(NamedStructFunc(Arc::clone(&call.func)).into());
            true
        }
        _ => false,
    }
}
