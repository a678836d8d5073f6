//! The limit on how far a condition may grow in the optimiser.
//!
//! The optimiser moves a condition toward the tables, and writes out each computed column that it
//! passes. Where step after step uses a column twice, the condition doubles with each. Sizes here
//! are counts of operators.

use std::collections::HashMap;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan};

use crate::sql::limits::SPLIT_STATEMENT_HELP;
use crate::{Error, Result};

/// The operators that a condition may gain when the columns that it uses are written out.
const MAX_CONDITION_GROWTH: u64 = 20_000;

/// Fails if a filter or a join anywhere in `plan` would grow past the limit.
pub(super) fn check_conditions(plan: &LogicalPlan) -> Result<()> {
    column_sizes(plan)?;
    Ok(())
}

/// For each column of `plan`, its size when it is written out. Checks each condition on the way.
fn column_sizes(plan: &LogicalPlan) -> Result<Vec<u64>> {
    plan.apply_subqueries(|subquery| {
        column_sizes(subquery)?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    let inputs = plan.inputs();
    let input_sizes = inputs
        .iter()
        .map(|input| column_sizes(input))
        .collect::<Result<Vec<_>>>()?;
    let computed = ComputedColumns::new(&inputs, &input_sizes);

    if matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_)) {
        for condition in plan.expressions() {
            if computed.measure(&condition).growth > MAX_CONDITION_GROWTH {
                let message = format!(
                    "with the columns that it uses written out, a condition has more than \
                     {MAX_CONDITION_GROWTH} operators, which is the limit"
                );
                return Err(Error::invalid(message).with_help(SPLIT_STATEMENT_HELP));
            }
        }
    }

    let fields = plan.schema().fields();
    Ok(match plan {
        LogicalPlan::Projection(projection) => projection
            .expr
            .iter()
            .map(|expr| computed.measure(expr).total())
            .collect(),
        // These may rename columns, so they are matched by position.
        LogicalPlan::Union(_) | LogicalPlan::SubqueryAlias(_) => (0..fields.len())
            .map(|index| {
                let sizes = input_sizes.iter().filter_map(|sizes| sizes.get(index));
                sizes.copied().max().unwrap_or(0)
            })
            .collect(),
        _ => fields
            .iter()
            .map(|field| computed.size_of(field.name()))
            .collect(),
    })
}

/// The sizes of the computed columns among a step's inputs, by name. Of several with one name, the
/// largest counts. Plain columns are left out, as a table may have thousands.
struct ComputedColumns<'a>(HashMap<&'a str, u64>);

impl<'a> ComputedColumns<'a> {
    fn new(inputs: &[&'a LogicalPlan], input_sizes: &[Vec<u64>]) -> Self {
        let mut by_name = HashMap::<&str, u64>::new();
        for (input, sizes) in inputs.iter().zip(input_sizes) {
            for (field, &size) in input.schema().fields().iter().zip(sizes) {
                if size > 0 {
                    let largest = by_name.entry(field.name()).or_default();
                    *largest = size.max(*largest);
                }
            }
        }
        Self(by_name)
    }

    fn size_of(&self, column: &str) -> u64 {
        self.0.get(column).copied().unwrap_or(0)
    }

    fn measure(&self, expr: &Expr) -> ExprSize {
        let mut size = ExprSize { own: 0, growth: 0 };
        // The visitor never fails.
        let _ = expr.apply(|part| {
            match part {
                Expr::Column(column) => {
                    size.growth = size.growth.saturating_add(self.size_of(column.name()));
                }
                Expr::Alias(_) => {}
                _ => size.own += 1,
            }
            Ok(TreeNodeRecursion::Continue)
        });
        size
    }
}

struct ExprSize {
    /// The operators of the expression as it stands.
    own: u64,
    /// The operators that it gains when its columns are written out.
    growth: u64,
}

impl ExprSize {
    fn total(&self) -> u64 {
        self.own.saturating_add(self.growth)
    }
}
