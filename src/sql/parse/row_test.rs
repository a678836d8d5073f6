//! `[NOT] IN (query)` and `[NOT] EXISTS (query)` in an `UPDATE` or a `DELETE`, where the query is
//! one that pramen must run. Its rows are staged, and the server tests the table's rows against
//! them.

use datafusion::sql::sqlparser::ast::{
    Expr, GroupByExpr, Query, Select, SelectItem, SetExpr, UnaryOperator,
};

use super::assignments::Assignment;
use super::columns::Column;
use super::edited_table::EditedTable;
use super::staged_source::{StagedSource, possible_key_of};
use crate::sql::expr::{conjuncts, unnested};
use crate::sql::server::{Conjunction, ServerExpr};
use crate::sql::statement::{ColumnUse, Edit, InKey, Join};
use crate::{Error, Result};

/// An edit of the rows that pass a test against a query's.
pub(super) struct TestedEdit<'a> {
    pub(super) edit: Edit,
    pub(super) query: Box<Query>,
    /// For `EXISTS`, the names that may be columns of the query, each with a use.
    pub(super) columns: Vec<(String, ColumnUse)>,
    /// The condition that has the query.
    pub(super) test: &'a Expr,
}

/// The edit of `target` in which one of `conditions` is a test against a staged query, and the
/// server can evaluate all else. `assignments` is `None` for a delete.
pub(super) fn find<'a>(
    target: &EditedTable,
    assignments: Option<&[Assignment]>,
    conditions: &[&'a Expr],
) -> Result<Option<TestedEdit<'a>>> {
    for (index, test) in conditions.iter().copied().enumerate() {
        if !matches!(
            without_not(test).0,
            Expr::InSubquery { .. } | Expr::Exists { .. }
        ) {
            continue;
        }
        let others = [&conditions[..index], &conditions[index + 1..]].concat();
        let Ok(edit) = target.edit(assignments, &others) else {
            continue;
        };
        if let Some(tested) = with_test(target, edit, test)? {
            return Ok(Some(tested));
        }
    }
    Ok(None)
}

/// `test` without any `NOT` before it, and whether that turns it round.
pub(super) fn without_not(mut test: &Expr) -> (&Expr, bool) {
    let mut is_negated = false;
    while let Expr::UnaryOp {
        op: UnaryOperator::Not,
        expr,
    } = unnested(test)
    {
        test = expr;
        is_negated = !is_negated;
    }
    (unnested(test), is_negated)
}

fn with_test<'a>(
    target: &EditedTable,
    mut edit: Edit,
    test: &'a Expr,
) -> Result<Option<TestedEdit<'a>>> {
    let mut columns = Vec::new();
    let query = match without_not(test) {
        (
            Expr::InSubquery {
                expr,
                subquery,
                negated,
            },
            is_turned,
        ) => {
            let Ok(keys) = in_keys(expr, target) else {
                return Ok(None);
            };
            edit.join = Join::In {
                keys,
                is_negated: *negated != is_turned,
            };
            subquery.clone()
        }
        (Expr::Exists { subquery, negated }, is_turned) => {
            let Some(select) = plain_select(subquery) else {
                return Ok(None);
            };
            let source = StagedSource::try_new(&select.from)?;
            let name = &source.relation.name;
            if *name == target.relation.name {
                let message = format!("the table and its subquery's are both named `{name}`");
                return Err(Error::invalid(message).with_help("give each an alias, and use that"));
            }
            let conditions = conjuncts(select.selection.as_ref());
            let scope = target.scope(Some(source.relation.clone()), &conditions);
            for condition in &conditions {
                let key = possible_key_of(condition, target, &scope);
                columns.extend(key.map(|(name, own)| (name, ColumnUse::Key(own))));
            }
            let mentioned = source.mentions(&conditions, &scope)?;
            columns.extend(mentioned.into_iter().map(|name| (name, ColumnUse::Other)));
            edit.join = Join::Exists {
                alias: scope.stage_alias(),
                condition: Conjunction::try_new(&conditions, &scope)?,
                is_negated: *negated != is_turned,
            };
            source.query
        }
        _ => return Ok(None),
    };
    Ok(Some(TestedEdit {
        edit,
        query,
        columns,
        test,
    }))
}

/// What stands before `IN`. Fails if the server cannot evaluate it.
fn in_keys(operand: &Expr, target: &EditedTable) -> Result<Vec<InKey>> {
    let items = match operand {
        Expr::Tuple(items) => &items[..],
        item => std::slice::from_ref(item),
    };
    let scope = target.scope(None, &[operand]);
    let key = |item| {
        Ok(InKey {
            value: ServerExpr::try_new(item, &scope)?,
            column: target.column(item),
        })
    };
    items.iter().map(key).collect()
}

/// The `SELECT` of `query`, if that has a row just if one of its `FROM` meets its `WHERE`.
fn plain_select(query: &Query) -> Option<&Select> {
    let SetExpr::Select(select) = &*query.body else {
        return None;
    };
    let is_plain_item = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
            matches!(expr, Expr::Value(_)) || Column::of(expr).is_some()
        }
        _ => true,
    };
    let has_no_groups = select.having.is_none()
        && matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty());
    let is_plain = query.with.is_none()
        && query.limit_clause.is_none()
        && query.fetch.is_none()
        && query.pipe_operators.is_empty()
        && select.top.is_none()
        && select.qualify.is_none()
        && select.prewhere.is_none()
        && select.lateral_views.is_empty()
        && has_no_groups
        && select.projection.iter().all(is_plain_item);
    is_plain.then_some(select)
}
