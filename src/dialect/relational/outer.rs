//! The rows for which a subquery is evaluated.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchemaRef};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, lit};

use super::shared_node::{ShareId, SharedNode};
use super::steps::{Names, has_column, project};
use super::volatility::Hazards;
use crate::{Error, Result};

/// Nested subqueries copy each other's copies, so that a plan can double with each level.
const MAX_COPIED_STEPS: usize = 1000;

/// A column by which [`is_domain`] knows a domain. Nothing reads it, so the optimiser drops it.
const DOMAIN_MARK: &str = "__subquery_domain";

/// The input of a step that has subqueries, or the left side of a lateral join.
pub(super) struct Outer<'a> {
    /// Its rows. They gain columns as subqueries are joined to them.
    pub(super) plan: LogicalPlan,
    /// The columns that it had at first, which are those that a subquery can refer to.
    pub(super) schema: DFSchemaRef,
    pub(super) names: &'a Names,
    /// The new identity of each shared plan that had to be rewritten for these rows.
    pub(super) share_ids: HashMap<ShareId, ShareId>,
    row_id: Option<Expr>,
    /// The plan as it was when it was first read again. Copying the later one each time would
    /// double the query with each subquery.
    copy: Option<LogicalPlan>,
}

impl<'a> Outer<'a> {
    pub(super) fn new(plan: LogicalPlan, names: &'a Names) -> Self {
        Self {
            schema: Arc::clone(plan.schema()),
            plan,
            names,
            share_ids: HashMap::new(),
            row_id: None,
            copy: None,
        }
    }

    /// Whether `plan` refers to these rows. A reference to a query further out is a constant here.
    pub(super) fn is_used_by(&self, plan: &LogicalPlan) -> Result<bool> {
        let references = outer_references(plan)?;
        Ok(references.iter().any(|own| has_column(&self.schema, own)))
    }

    /// Puts a step on top of the rows.
    pub(super) fn wrap(
        &mut self,
        step: impl FnOnce(LogicalPlan) -> Result<LogicalPlan>,
    ) -> Result<()> {
        self.plan = step(std::mem::take(&mut self.plan))?;
        Ok(())
    }

    /// A column that tells the rows apart.
    pub(super) fn row_id(&mut self) -> Result<Expr> {
        if let Some(id) = &self.row_id {
            return Ok(id.clone());
        }
        let names = self.names;
        let id = names.add_row_number(&mut self.plan, Vec::new(), Vec::new())?;
        Ok(self.row_id.insert(id).clone())
    }

    /// The distinct values of `columns`, under new names.
    pub(super) fn domain(&mut self, columns: &[Column]) -> Result<LogicalPlan> {
        let has_all = |copy: &LogicalPlan| columns.iter().all(|own| has_column(copy.schema(), own));
        let rows = match self.copy.clone().filter(has_all) {
            Some(copy) => copy,
            None => self.copy.insert(second_reader(&mut self.plan)?).clone(),
        };
        let columns = columns.iter().cloned().map(Expr::Column).collect();
        let (mut named, keys) = self.names.assign(columns);
        named.push(lit(true).alias(DOMAIN_MARK));
        let input = Arc::new(project(rows, named)?);
        let distinct = Aggregate::try_new(input, keys, Vec::new())?;
        Ok(LogicalPlan::Aggregate(distinct))
    }
}

/// Whether `step` gives the distinct values of the outer columns for which a subquery is evaluated.
pub(crate) fn is_domain(step: &LogicalPlan) -> bool {
    let LogicalPlan::Aggregate(distinct) = step else {
        return false;
    };
    let last = distinct.input.schema().fields().last();
    last.is_some_and(|column| column.name() == DOMAIN_MARK)
}

/// A plan with the same rows as `plan`, which is shared if that is what it takes.
pub(super) fn second_reader(plan: &mut LogicalPlan) -> Result<LogicalPlan> {
    if reads_work_table(plan)? {
        return Err(Error::invalid(
            "this subquery is not supported in the recursive part of WITH RECURSIVE",
        )
        .with_help("write it as a join, or compare with the outer columns only by `=`"));
    }
    let mut steps = 0;
    plan.apply_with_subqueries(|_| {
        steps += 1;
        Ok(TreeNodeRecursion::Continue)
    })?;
    if steps > MAX_COPIED_STEPS {
        return Err(
            Error::invalid("the query has too many levels of correlated subqueries")
                .with_help("compute the inner ones first, with CREATE TABLE ... AS"),
        );
    }
    if Hazards::of(plan)?.any() {
        *plan = SharedNode::plan(ShareId::next(), std::mem::take(plan));
    }
    Ok(plan.clone())
}

/// Whether `plan` reads the previous round of a recursive query, which can be read only once.
pub(super) fn reads_work_table(plan: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    plan.apply(|step| {
        match step {
            LogicalPlan::RecursiveQuery(_) => return Ok(TreeNodeRecursion::Jump),
            LogicalPlan::TableScan(scan) => {
                let provider = source_as_provider(&scan.source);
                found |= provider.is_ok_and(|table| table.is::<CteWorkTable>());
            }
            _ => {}
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

/// The columns of outer queries that `plan` and its subqueries refer to.
pub(crate) fn outer_references(plan: &LogicalPlan) -> Result<Vec<Column>> {
    let mut found = Vec::new();
    plan.apply_with_subqueries(|step| {
        step.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Expr::OuterReferenceColumn(_, column) = part {
                    found.push(column.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found)
}
