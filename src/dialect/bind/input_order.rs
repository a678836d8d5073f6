//! The order of a sorted subquery, as the query around it can use it.
//!
//! In PostgreSQL, `array_agg(x)` and `row_number() OVER ()` see the rows of such a subquery in its
//! order. DataFusion keeps an order only for a call that asks for it, so these calls are given the
//! subquery's sort keys.

use std::sync::Arc;

use datafusion::common::Column;
use datafusion::logical_expr::{Distinct, Expr, LogicalPlan, SortExpr, SubqueryAlias};

use super::Binder;
use super::output::{column_named, projection};
use crate::Result;

/// A plan that has its sort keys among its columns.
pub(super) struct SortedPlan {
    pub(super) plan: LogicalPlan,
    pub(super) order: Vec<SortExpr>,
}

impl Binder<'_> {
    /// `plan` with the keys that its rows were last sorted by, if no step since disturbs the order.
    pub(super) fn with_sort_keys(&mut self, plan: &LogicalPlan) -> Result<Option<SortedPlan>> {
        let as_it_is = |order: Vec<SortExpr>| SortedPlan {
            plan: plan.clone(),
            order,
        };
        let input = match plan {
            LogicalPlan::Sort(sort) => return Ok(Some(as_it_is(sort.expr.clone()))),
            LogicalPlan::Distinct(Distinct::On(on)) => {
                return Ok(on.sort_expr.clone().map(as_it_is));
            }
            LogicalPlan::Projection(step) => &step.input,
            LogicalPlan::SubqueryAlias(step) => &step.input,
            LogicalPlan::Filter(step) => &step.input,
            LogicalPlan::Limit(step) => &step.input,
            _ => return Ok(None),
        };
        let Some(SortedPlan {
            plan: input,
            mut order,
        }) = self.with_sort_keys(input)?
        else {
            return Ok(None);
        };
        let plan = match plan {
            LogicalPlan::Projection(step) => {
                let mut exprs = step.expr.clone();
                for key in &mut order {
                    let name = self.fresh_name("key");
                    exprs.push(std::mem::replace(&mut key.expr, column_named(&name)).alias(name));
                }
                projection(input, exprs)?
            }
            LogicalPlan::SubqueryAlias(step) => {
                for key in &mut order {
                    let (_, name) = key.expr.qualified_name();
                    key.expr = Expr::Column(Column::new(Some(step.alias.clone()), name));
                }
                let aliased = SubqueryAlias::try_new(Arc::new(input), step.alias.clone())?;
                LogicalPlan::SubqueryAlias(aliased)
            }
            other => other.with_new_exprs(other.expressions(), vec![input])?,
        };
        Ok(Some(SortedPlan { plan, order }))
    }
}
