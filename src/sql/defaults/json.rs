//! `->` gives JSON text, as in PostgreSQL. The JSON functions' own union type would round long numbers.

use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use datafusion_functions_json::{JSON_UNION_DATA_TYPE, udfs};

#[derive(Debug)]
pub(super) struct ArrowPlanner;

impl ExprPlanner for ArrowPlanner {
    fn plan_binary_op(&self, expr: RawBinaryExpr, _: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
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
    if !plan.schema().fields().iter().any(|field| *field.data_type() == *JSON_UNION_DATA_TYPE) {
        return Ok(plan);
    }
    let columns = plan.schema().iter().map(|(table, field)| match Expr::from((table, field)) {
        column if *field.data_type() == *JSON_UNION_DATA_TYPE => {
            udfs::json_union_to_text_udf().call(vec![column]).alias(field.name())
        }
        column => column,
    });
    let columns: Vec<Expr> = columns.collect();
    LogicalPlanBuilder::new(plan).project(columns)?.build()
}
