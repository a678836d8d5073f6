//! Plans whose query is run again and again, on a few of its input's rows each time: file by file
//! for a spool, and delivery by delivery for a drain.

use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{
    EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder, Projection, SubqueryAlias, TableSource,
};

use crate::{Error, Result};

/// Picks the tables whose rows come a few at a time.
type IsInput<'a> = &'a dyn Fn(&TableReference) -> bool;

/// Whether `plan` reads the input, also through a subquery.
pub(super) fn reads(plan: &LogicalPlan, is_input: IsInput) -> Result<bool> {
    let mut is_read = false;
    plan.apply_with_subqueries(|step| {
        is_read |= matches!(step, LogicalPlan::TableScan(scan) if is_input(&scan.table_name));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(is_read)
}

/// `plan` without the sides of a `UNION ALL` that give rows of their own, whatever the input's are.
/// `None` if it has none.
pub(super) fn without_own_rows(
    plan: &LogicalPlan,
    is_input: IsInput,
) -> Result<Option<LogicalPlan>> {
    let refusal = || {
        Error::invalid(
            "this query is run once for each file or batch, and has rows that do not come from \
             those, as one side of a UNION may; they would count each time",
        )
        .with_help("give those rows an INSERT of their own")
    };
    let mut inputs = Vec::new();
    let mut has_changed = false;
    let is_union = matches!(plan, LogicalPlan::Union(_)) && reads(plan, is_input)?;
    for input in plan.inputs() {
        let without = match is_union && !reads(input, is_input)? {
            true => Some(LogicalPlan::EmptyRelation(EmptyRelation {
                produce_one_row: false,
                schema: Arc::clone(input.schema()),
            })),
            false => without_own_rows(input, is_input)?,
        };
        has_changed |= without.is_some();
        inputs.push(without.unwrap_or_else(|| input.clone()));
    }
    let mut has_it_in_subquery = false;
    plan.apply_subqueries(|subquery| {
        has_it_in_subquery |= without_own_rows(subquery, is_input)?.is_some();
        Ok(TreeNodeRecursion::Continue)
    })?;
    let has_own_rows = match plan {
        LogicalPlan::RecursiveQuery(query) => {
            reads(plan, is_input)? && !reads(&query.static_term, is_input)?
        }
        LogicalPlan::Filter(filter)
            if !reads(&filter.input, is_input)? && reads(plan, is_input)? =>
        {
            let mut is_driven = false;
            for condition in split_conjunction(&filter.predicate) {
                is_driven |= match condition {
                    Expr::InSubquery(test) => reads(&test.subquery.subquery, is_input)?,
                    Expr::Exists(test) => {
                        !test.subquery.outer_ref_columns.is_empty()
                            && reads(&test.subquery.subquery, is_input)?
                    }
                    _ => false,
                };
            }
            !is_driven
        }
        _ => false,
    };
    // Only above these are the rows of a union those of its sides, one after the other.
    let is_row_by_row = matches!(
        plan,
        LogicalPlan::Union(_)
            | LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Unnest(_)
            | LogicalPlan::Join(_)
    );
    if has_it_in_subquery || has_own_rows || (has_changed && !is_row_by_row) {
        return Err(refusal());
    }
    if !has_changed {
        return Ok(None);
    }
    let mut inputs = inputs.into_iter();
    let replace = |input| Ok(Transformed::yes(inputs.next().unwrap_or(input)));
    Ok(Some(plan.clone().map_children(replace)?.data))
}

/// `plan` with one more column at its end: the `column` of the row of the input that each row comes
/// from. `wider` is the input with that column. `None` if a row may come from several.
pub(super) fn with_input_column(
    plan: &LogicalPlan,
    is_input: IsInput,
    wider: &Arc<dyn TableSource>,
    column: &str,
) -> Result<Option<LogicalPlan>> {
    let Some(carrying) = carry(plan, is_input, wider, column)? else {
        return Ok(None);
    };
    let carried = carrying
        .schema()
        .qualified_field_with_unqualified_name(column)?;
    let mut columns: Vec<Expr> = plan.schema().iter().map(Expr::from).collect();
    columns.push(Expr::from(carried));
    Ok(Some(LogicalPlan::Projection(Projection::try_new(
        columns,
        Arc::new(carrying),
    )?)))
}

/// `plan` with the input's `column` carried up to its top, at any position; `None` if a step on
/// the way combines rows.
fn carry(
    plan: &LogicalPlan,
    is_input: IsInput,
    wider: &Arc<dyn TableSource>,
    column: &str,
) -> Result<Option<LogicalPlan>> {
    let below = |input: &LogicalPlan| {
        carry(input, is_input, wider, column).map(|input| input.map(Arc::new))
    };
    Ok(match plan {
        LogicalPlan::TableScan(scan) if is_input(&scan.table_name) => Some(
            LogicalPlanBuilder::scan(scan.table_name.clone(), Arc::clone(wider), None)?.build()?,
        ),
        LogicalPlan::Projection(projection) => match below(&projection.input)? {
            Some(input) => {
                let carried = Expr::from(
                    input
                        .schema()
                        .qualified_field_with_unqualified_name(column)?,
                );
                let columns = projection.expr.iter().cloned().chain([carried]).collect();
                Some(LogicalPlan::Projection(Projection::try_new(
                    columns, input,
                )?))
            }
            None => None,
        },
        LogicalPlan::SubqueryAlias(alias) => {
            let aliased = below(&alias.input)?
                .map(|input| SubqueryAlias::try_new(input, alias.alias.clone()));
            aliased.transpose()?.map(LogicalPlan::SubqueryAlias)
        }
        LogicalPlan::Filter(_) | LogicalPlan::Sort(_) | LogicalPlan::Join(_) => {
            let replaced = plan.clone().map_children(|input| {
                Ok(carry(&input, is_input, wider, column)?
                    .map_or(Transformed::no(input), Transformed::yes))
            })?;
            replaced
                .transformed
                .then(|| replaced.data.recompute_schema())
                .transpose()?
        }
        _ => None,
    })
}
