//! Keeps the ids and the model answers that users have stored from changing unnoticed.
//!
//! `id_from` and `ai.*` encode their arguments as they always have. But an argument may be computed
//! in a way whose result has changed. Each is therefore followed back through a plan with marks.

use std::collections::HashSet;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};
use datafusion::sql::sqlparser::tokenizer::Location;
use pramen_core::Events;

use crate::Result;
use crate::dialect::registry::{Change, MarkFunc};

/// Whether what `expr` gives is stored, and found again, by its arguments.
pub(crate) fn is_stored_by_arguments(expr: &Expr) -> bool {
    is_id(expr) || pramen_udfs::is_model_call(expr)
}

fn is_id(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if call.name() == "id_from")
}

/// Refuses an id in the `marked` plan that would change, and gives a notice of a model's input that
/// would. Returns the places whose values must be checked as the query runs.
pub(super) fn review(marked: &LogicalPlan, events: &Events) -> Result<Vec<Option<Location>>> {
    let mut in_ids = Search::default();
    let mut in_inputs = Search::default();
    marked.apply_with_subqueries(|step| {
        step.apply_expressions(|expr| {
            expr.apply(|part| {
                if is_id(part) {
                    in_ids.expr(part, step)?;
                } else if pramen_udfs::is_model_call(part) {
                    in_inputs.expr(part, step)?;
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;

    if let Some((change, location)) = in_ids.first_certain() {
        return Err(match location {
            Some(start) => change.id_error().near(start.line, start.column),
            None => change.id_error(),
        });
    }
    if let Some((change, _)) = in_inputs.first_certain() {
        events.notice(change.model_notice());
    }
    Ok(in_ids.found.into_iter().map(|(_, at)| at).collect())
}

/// Finds the changed computations that some values depend on.
#[derive(Default)]
struct Search {
    found: Vec<(Change, Option<Location>)>,
    /// The columns that have been followed: the address of a step, and a position in its result.
    seen: HashSet<(usize, usize)>,
}

impl Search {
    fn first_certain(&self) -> Option<(Change, Option<Location>)> {
        let is_certain = |(change, _): &(Change, _)| !change.is_rare();
        self.found.iter().copied().find(is_certain)
    }

    /// Follows `expr`, which is one of `step`'s.
    fn expr(&mut self, expr: &Expr, step: &LogicalPlan) -> DfResult<()> {
        expr.apply(|part| {
            match (part, MarkFunc::of(part)) {
                (_, Some((mark, _))) => match mark.change {
                    Some(change) => self.found.push((change, mark.location)),
                    None => return Ok(TreeNodeRecursion::Jump),
                },
                (Expr::Column(column), _) => self.input_column(column, step)?,
                (Expr::ScalarSubquery(query), _) => self.column(&query.subquery, 0)?,
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(())
    }

    /// Follows `column` into the input of `step` that has it.
    fn input_column(
        &mut self,
        column: &datafusion::common::Column,
        step: &LogicalPlan,
    ) -> DfResult<()> {
        for input in step.inputs() {
            if let Some(index) = input.schema().maybe_index_of_column(column) {
                self.column(input, index)?;
            }
        }
        Ok(())
    }

    /// Follows the column at `index` of `step`'s result.
    fn column(&mut self, step: &LogicalPlan, index: usize) -> DfResult<()> {
        if !self.seen.insert((std::ptr::from_ref(step).addr(), index)) {
            return Ok(());
        }
        let definitions: Vec<&Expr> = match step {
            LogicalPlan::Projection(own) => own.expr.get(index).into_iter().collect(),
            LogicalPlan::Distinct(Distinct::On(own)) => {
                own.select_expr.get(index).into_iter().collect()
            }
            LogicalPlan::Values(own) => own.values.iter().flat_map(|row| row.get(index)).collect(),
            LogicalPlan::Aggregate(own) => {
                let first_aggregate = own.schema.fields().len() - own.aggr_expr.len();
                match index.checked_sub(first_aggregate) {
                    Some(position) => own.aggr_expr.get(position).into_iter().collect(),
                    None => {
                        let keys = datafusion::logical_expr::utils::grouping_set_to_exprlist;
                        keys(&own.group_expr)?
                            .into_iter()
                            .skip(index)
                            .take(1)
                            .collect()
                    }
                }
            }
            LogicalPlan::Window(own) => {
                match index.checked_sub(own.input.schema().fields().len()) {
                    Some(position) => own.window_expr.get(position).into_iter().collect(),
                    None => return self.column(&own.input, index),
                }
            }
            LogicalPlan::Unnest(own) => match own.dependency_indices.get(index) {
                Some(source) => return self.column(&own.input, *source),
                None => Vec::new(),
            },
            LogicalPlan::Join(_) => {
                let column = step.schema().qualified_field(index).into();
                return self.input_column(&column, step);
            }
            // Any other step passes the columns of each of its inputs on, by position.
            _ => {
                for input in step.inputs() {
                    if index < input.schema().fields().len() {
                        self.column(input, index)?;
                    }
                }
                Vec::new()
            }
        };
        for definition in definitions {
            self.expr(definition, step)?;
        }
        Ok(())
    }
}
