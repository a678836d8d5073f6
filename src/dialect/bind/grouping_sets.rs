//! The items of a `GROUP BY`, and the sets of keys that they stand for.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast;

use super::order::{bare_name, output_position};
use super::scope::{Scope, find};
use super::{Binder, refusal};
use crate::dialect::typed::Typed;
use crate::sql::parts;
use crate::{Error, Result};

/// PostgreSQL's limit on the sets that `CUBE` and the like stand for.
const MAX_GROUPING_SETS: usize = 4096;

/// What a query groups by.
#[derive(Default)]
pub(super) struct Grouping {
    /// Each distinct expression.
    pub(super) keys: Vec<Typed>,
    /// For each set, the positions of its keys. A plain `GROUP BY` has one set.
    pub(super) sets: Vec<Vec<usize>>,
}

impl Grouping {
    fn position_of(&mut self, key: Typed) -> usize {
        let known = self.keys.iter().position(|own| own.expr == key.expr);
        known.unwrap_or_else(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }
}

impl Binder<'_> {
    /// What `group_by` stands for, if it is a clause at all.
    pub(super) fn grouping(
        &mut self,
        group_by: Option<&ast::GroupByExpr>,
        scope: &Scope,
    ) -> Result<Option<Grouping>> {
        let mut grouping = Grouping::default();
        let items = match group_by {
            None => return Ok(None),
            Some(
                ast::GroupByExpr::All(modifiers) | ast::GroupByExpr::Expressions(_, modifiers),
            ) if !modifiers.is_empty() => {
                return Err(refusal("GROUP BY ... WITH", "write GROUP BY ROLLUP (...)"));
            }
            Some(ast::GroupByExpr::All(_)) => {
                for output in scope.outputs.iter() {
                    if !is_computed_later(&output.value.expr) {
                        grouping.position_of(output.value.clone());
                    }
                }
                grouping.sets = vec![(0..grouping.keys.len()).collect()];
                return Ok(Some(grouping));
            }
            Some(ast::GroupByExpr::Expressions(items, _)) if items.is_empty() => return Ok(None),
            Some(ast::GroupByExpr::Expressions(items, _)) => items,
        };
        let mut sets = vec![Vec::new()];
        for item in items {
            sets = product(&sets, &self.sets_of(item, scope, &mut grouping)?)?;
        }
        // PostgreSQL may fill one such column with NULL and not the other.
        let is_selected_twice = |key: &Typed| {
            let selected = scope
                .outputs
                .iter()
                .filter(|own| own.value.expr == key.expr);
            selected.count() > 1
        };
        if sets.len() > 1 && grouping.keys.iter().any(is_selected_twice) {
            return Err(refusal(
                "selecting a value of ROLLUP, CUBE or GROUPING SETS twice",
                "select it once here, and repeat it in an outer query",
            ));
        }
        grouping.sets = sets;
        Ok(Some(grouping))
    }

    /// The sets that one item of a `GROUP BY` stands for.
    fn sets_of(
        &mut self,
        item: &ast::Expr,
        scope: &Scope,
        grouping: &mut Grouping,
    ) -> Result<Vec<Vec<usize>>> {
        match item {
            ast::Expr::GroupingSets(lists) => {
                let mut sets = Vec::new();
                for list in lists {
                    match &list[..] {
                        [only] => sets.extend(self.sets_of(&as_nested(only), scope, grouping)?),
                        list => sets.push(self.keys_of(list, scope, grouping)?),
                    }
                }
                Ok(sets)
            }
            ast::Expr::Rollup(lists) => {
                let mut sets = vec![Vec::new()];
                let mut keys = Vec::new();
                for list in lists {
                    keys.extend(self.keys_of(list, scope, grouping)?);
                    sets.push(keys.clone());
                }
                sets.reverse();
                Ok(sets)
            }
            ast::Expr::Cube(lists) => {
                let mut sets = vec![Vec::new()];
                for list in lists {
                    sets = product(&sets, &[self.keys_of(list, scope, grouping)?, Vec::new()])?;
                }
                Ok(sets)
            }
            single => Ok(vec![self.keys_of(
                std::slice::from_ref(single),
                scope,
                grouping,
            )?]),
        }
    }

    /// The positions of the keys in `list`, where parentheses around several make no row value.
    fn keys_of(
        &mut self,
        list: &[ast::Expr],
        scope: &Scope,
        grouping: &mut Grouping,
    ) -> Result<Vec<usize>> {
        let mut keys = Vec::new();
        for mut expr in list {
            while let ast::Expr::Nested(inner) = expr {
                expr = inner;
            }
            match expr {
                ast::Expr::Tuple(inner) => keys.extend(self.keys_of(inner, scope, grouping)?),
                _ => keys.push(grouping.position_of(self.group_key(expr, scope)?)),
            }
        }
        Ok(keys)
    }

    /// One expression of a `GROUP BY`. A table's column goes before a name of the select list.
    fn group_key(&mut self, expr: &ast::Expr, scope: &Scope) -> Result<Typed> {
        let key = if let Some(position) = output_position(expr, &scope.outputs)? {
            scope.outputs[position].value.clone()
        } else if let Some(name) = bare_name(expr)
            && find(&scope.columns, &name)?.is_none()
            && let Some(output) = find(&scope.outputs, &name)?
        {
            output.value.clone()
        } else {
            self.expr(expr, scope)?
        };
        if is_computed_later(&key.expr) {
            return Err(
                Error::invalid("GROUP BY has an aggregate or a window function")
                    .with_help("compute it in a subquery"),
            );
        }
        Ok(key)
    }
}

/// The union of each of `left` with each of `right`.
fn product(left: &[Vec<usize>], right: &[Vec<usize>]) -> Result<Vec<Vec<usize>>> {
    if left.len() * right.len() > MAX_GROUPING_SETS {
        let message = format!("there are more than {MAX_GROUPING_SETS} grouping sets");
        return Err(Error::invalid(message).with_help("group by fewer values"));
    }
    let mut sets = Vec::new();
    for first in left {
        for second in right {
            let mut set = Vec::new();
            for key in first.iter().chain(second) {
                if !set.contains(key) {
                    set.push(*key);
                }
            }
            sets.push(set);
        }
    }
    Ok(sets)
}

/// Whether `expr` has a part that is computed only once the groups are formed.
fn is_computed_later(expr: &Expr) -> bool {
    let is_call =
        |part: &Expr| matches!(part, Expr::AggregateFunction(_) | Expr::WindowFunction(_));
    expr.exists(|part| Ok(is_call(part))).unwrap_or(true)
}

/// A member of `GROUPING SETS`, where the parser takes `ROLLUP` and `CUBE` for functions.
fn as_nested(member: &ast::Expr) -> ast::Expr {
    let ast::Expr::Function(call) = member else {
        return member.clone();
    };
    let ast::FunctionArguments::List(arguments) = &call.args else {
        return member.clone();
    };
    let mut lists = Vec::new();
    for argument in &arguments.args {
        if let ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr)) = argument {
            lists.push(vec![expr.clone()]);
        }
    }
    match parts(&call.name).join(".").as_str() {
        "rollup" => ast::Expr::Rollup(lists),
        "cube" => ast::Expr::Cube(lists),
        _ => member.clone(),
    }
}
