//! Set-returning functions, such as `unnest`. Each gives an array, whose elements become rows.
//!
//! A call is bound as an [`Expr::Unnest`] of that array. Calls that stand side by side advance
//! together, and the shorter ones are padded with NULL.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{NullHandling, UnnestOptions};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};

use super::Binder;
use super::output::{all_columns, column_named, projection};
use super::pending::has_part;
use crate::Result;

fn is_set(expr: &Expr) -> bool {
    matches!(expr, Expr::Unnest(_))
}

/// Whether `expr` has a call of a set-returning function.
pub(super) fn has_set(expr: &Expr) -> bool {
    has_part(expr, is_set)
}

/// A row for each element of the arrays in the columns `names` of `input`. `null_handling` says
/// whether a row without elements is dropped.
pub(super) fn unnest(
    input: LogicalPlan,
    names: &[String],
    null_handling: NullHandling,
) -> Result<LogicalPlan> {
    let columns = names.iter().map(datafusion::common::Column::from_name);
    let options = UnnestOptions {
        null_handling,
        recursions: Vec::new(),
    };
    let builder = LogicalPlanBuilder::new(input);
    Ok(builder
        .unnest_columns_with_options(columns.collect(), options)?
        .build()?)
}

impl Binder<'_> {
    /// Turns the set-returning calls in `exprs` into steps over `input`, the innermost first.
    pub(super) fn expand_sets(
        &mut self,
        mut input: LogicalPlan,
        mut exprs: Vec<&mut Expr>,
    ) -> Result<LogicalPlan> {
        while exprs.iter().any(|expr| has_part(expr, is_set)) {
            let mut arrays: Vec<Expr> = Vec::new();
            let mut names: Vec<String> = Vec::new();
            for expr in &mut exprs {
                let rewritten = std::mem::take(*expr).transform_down(|part| {
                    let array = match &part {
                        Expr::Unnest(call) if !has_part(&call.expr, is_set) => &*call.expr,
                        _ => return Ok(Transformed::no(part)),
                    };
                    let position = arrays.iter().position(|known| known == array);
                    let position = position.unwrap_or_else(|| {
                        arrays.push(array.clone());
                        names.push(self.fresh_name("element"));
                        names.len() - 1
                    });
                    let column = column_named(&names[position]);
                    Ok(Transformed::new(column, true, TreeNodeRecursion::Jump))
                });
                **expr = rewritten?.data;
            }
            let mut columns = all_columns(&input);
            columns.extend(
                arrays
                    .into_iter()
                    .zip(&names)
                    .map(|(array, name)| array.alias(name)),
            );
            input = unnest(projection(input, columns)?, &names, NullHandling::Drop)?;
        }
        Ok(input)
    }
}
