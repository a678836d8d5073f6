//! Following a value back through a plan with marks, to the changed computations that made it.

use std::collections::{HashMap, HashSet};

use datafusion::common::Column;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan};

use crate::Result;
use crate::dialect::registry::{Finding, MarkFunc};
use crate::dialect::types::Type;

pub(super) struct Dependencies<'a> {
    plan: &'a LogicalPlan,
    /// Of the columns that have been followed, by the address of a step and a position in it.
    known: HashMap<(usize, usize), Vec<Finding>>,
    /// The columns of enclosing queries that are being followed.
    outer_columns: HashSet<Column>,
}

impl<'a> Dependencies<'a> {
    pub(super) fn new(plan: &'a LogicalPlan) -> Self {
        Self {
            plan,
            known: HashMap::new(),
            outer_columns: HashSet::new(),
        }
    }

    /// The findings of `expr`, which is one of `step`'s.
    pub(super) fn of(&mut self, expr: &Expr, step: &LogicalPlan) -> Result<Vec<Finding>> {
        let mut findings = match expr {
            Expr::Column(column) => self.of_input_column(column, step)?,
            Expr::OuterReferenceColumn(_, column) => self.of_outer_column(column)?,
            Expr::ScalarSubquery(query) => self.of_column(&query.subquery, 0)?,
            _ => Vec::new(),
        };
        expr.apply_children(|operand| {
            add(&mut findings, self.of(operand, step)?);
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(match MarkFunc::of(expr) {
            Some((mark, _)) => mark.findings(findings),
            None => findings,
        })
    }

    /// Follows `column` into the input of `step` that has it.
    fn of_input_column(&mut self, column: &Column, step: &LogicalPlan) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        for input in step.inputs() {
            if let Some(index) = input.schema().maybe_index_of_column(column) {
                add(&mut findings, self.of_column(input, index)?);
            }
        }
        Ok(findings)
    }

    /// Follows a `column` of an enclosing query. No two columns of the plan share a name.
    fn of_outer_column(&mut self, column: &Column) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        if !self.outer_columns.insert(column.clone()) {
            return Ok(findings);
        }
        let plan = self.plan;
        plan.apply_with_subqueries(|step| {
            if let Some(index) = step.schema().maybe_index_of_column(column) {
                add(&mut findings, self.of_column(step, index)?);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        self.outer_columns.remove(column);
        Ok(findings)
    }

    /// The findings of the column at `index` of `step`'s result.
    pub(super) fn of_column(&mut self, step: &LogicalPlan, index: usize) -> Result<Vec<Finding>> {
        // Only a step that the plan itself holds has an address that no other takes over.
        let key = (std::ptr::from_ref(step).addr(), index);
        let is_held = !matches!(step, LogicalPlan::Subquery(_));
        if is_held && let Some(findings) = self.known.get(&key) {
            return Ok(findings.clone());
        }
        let findings = self.follow(step, index)?;
        self.known.insert(key, findings.clone());
        Ok(findings)
    }

    fn follow(&mut self, step: &LogicalPlan, index: usize) -> Result<Vec<Finding>> {
        let mut findings = Vec::new();
        let definitions: Vec<&Expr> = match step {
            LogicalPlan::TableScan(_) => {
                let ty = Type::of(step.schema().field(index));
                return Ok(Finding::of_column(&ty).into_iter().collect());
            }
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
                        let keys = grouping_set_to_exprlist(&own.group_expr)?;
                        keys.get(index).copied().into_iter().collect()
                    }
                }
            }
            LogicalPlan::Window(own) => {
                match index.checked_sub(own.input.schema().fields().len()) {
                    Some(position) => own.window_expr.get(position).into_iter().collect(),
                    None => return self.of_column(&own.input, index),
                }
            }
            LogicalPlan::Unnest(own) => match own.dependency_indices.get(index) {
                Some(source) => return self.of_column(&own.input, *source),
                None => Vec::new(),
            },
            LogicalPlan::Join(_) => {
                let column = step.schema().qualified_field(index).into();
                return self.of_input_column(&column, step);
            }
            // A later round may compute with any column of an earlier one.
            LogicalPlan::RecursiveQuery(_) => {
                for term in step.inputs() {
                    for index in 0..term.schema().fields().len() {
                        add(&mut findings, self.of_column(term, index)?);
                    }
                }
                return Ok(findings.into_iter().map(Finding::into_final).collect());
            }
            // Any other step passes the columns of each of its inputs on, by position.
            _ => {
                for input in step.inputs() {
                    if index < input.schema().fields().len() {
                        add(&mut findings, self.of_column(input, index)?);
                    }
                }
                Vec::new()
            }
        };
        for definition in definitions {
            add(&mut findings, self.of(definition, step)?);
        }
        Ok(findings)
    }
}

/// Adds those of `more` that say something new.
fn add(findings: &mut Vec<Finding>, more: Vec<Finding>) {
    for finding in more {
        if !findings.iter().any(|known| known.covers(&finding)) {
            findings.push(finding);
        }
    }
}
