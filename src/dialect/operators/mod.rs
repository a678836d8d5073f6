//! Operators that are planned in a way of our own, one to a file.

mod json_arrow;
mod text_field;

use std::sync::Arc;

use datafusion::logical_expr::planner::ExprPlanner;

/// The planners of all our operators.
pub(super) fn planners() -> Vec<Arc<dyn ExprPlanner>> {
    vec![
        Arc::new(json_arrow::JsonArrowPlanner),
        Arc::new(text_field::TextFieldPlanner),
    ]
}
