//! JSON in a query's result. `json_get` gives a union type, which can be neither printed nor
//! stored.

use datafusion::arrow::datatypes::FieldRef;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion_functions_json::{JSON_UNION_DATA_TYPE, udfs};

/// `plan`, with each of its columns of that union type as JSON text.
pub(crate) fn with_plain_json(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !plan.schema().fields().iter().any(is_json_union) {
        return Ok(plan);
    }
    let mut columns = Vec::new();
    for (table, field) in plan.schema().iter() {
        let column = Expr::from((table, field));
        columns.push(if is_json_union(field) {
            udfs::json_union_to_text_udf()
                .call(vec![column])
                .alias(field.name())
        } else {
            column
        });
    }
    LogicalPlanBuilder::new(plan).project(columns)?.build()
}

fn is_json_union(field: &FieldRef) -> bool {
    *field.data_type() == *JSON_UNION_DATA_TYPE
}
