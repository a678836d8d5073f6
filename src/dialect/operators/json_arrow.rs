//! `->` gives JSON text, as in PostgreSQL. The JSON functions' own union type would round long
//! numbers.

use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use datafusion_functions_json::udfs;

/// Plans `a -> b` as `json_get_json(a, b)`.
#[derive(Debug)]
pub(super) struct JsonArrowPlanner;

impl ExprPlanner for JsonArrowPlanner {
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
