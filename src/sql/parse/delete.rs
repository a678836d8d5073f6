//! `DELETE`: the part that the server evaluates, and the query whose rows are staged for it.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{Expr, FromTable, FunctionArgExpr, Query};

use super::edited_table::EditedTable;
use super::known_names::Names;
use super::{unsupported, write};
use crate::Result;
use crate::sql::expr::{any_part, arguments, conjuncts, is_call_of};
use crate::sql::quote::Ident;
use crate::sql::server::Conjunction;
use crate::sql::statement::{Destination, Edit, Join, Statement, Verb};

/// A write, if one of the conditions is a `keys IN (query)` that can be staged. Otherwise a
/// statement for the server alone.
pub(super) fn build(delete: &ast::Delete, names: &Names) -> Result<Statement> {
    let (FromTable::WithFromKeyword(tables) | FromTable::WithoutKeyword(tables)) = &delete.from;
    if delete.using.is_some() || tables.len() != 1 || !delete.tables.is_empty() {
        return Err(unsupported(
            "DELETE over several tables (write WHERE key IN (query))",
        ));
    }
    if delete.returning.is_some()
        || delete.output.is_some()
        || delete.limit.is_some()
        || !delete.order_by.is_empty()
    {
        return Err(unsupported("RETURNING, ORDER BY or LIMIT"));
    }
    let target = EditedTable::try_new(&tables[0], names)?;
    let conditions = conjuncts(delete.selection.as_ref());
    let whole = delete_where(&target, &conditions, Join::None);

    for (index, condition) in conditions.iter().enumerate() {
        let Some(KeysIn { keys, query }) = KeysIn::of(condition, &target) else {
            continue;
        };
        // The query can be staged only if the server can evaluate all the other conditions.
        let others = [&conditions[..index], &conditions[index + 1..]].concat();
        let Ok(edit) = delete_where(&target, &others, Join::In(keys.clone())) else {
            continue;
        };
        let whole = if has_strftime_pattern(condition) {
            None
        } else {
            whole.ok()
        };
        let verb = Verb::Delete { edit, keys, whole };
        return write(
            Box::new(query.clone()),
            Destination::Table(target.table),
            verb,
        );
    }
    Ok(target.on_server(whole?))
}

/// A delete of the rows that meet all `conditions`. Fails if the server cannot evaluate one.
fn delete_where(target: &EditedTable, conditions: &[&Expr], join: Join) -> Result<Edit> {
    let scope = target.scope(None, conditions);
    Ok(Edit {
        alias: target.alias.clone(),
        assignments: None,
        condition: Conjunction::try_new(conditions, &scope)?,
        join,
    })
}

/// The condition `key IN (query)` or `(keys) IN (query)`, where each key is a column of the table.
struct KeysIn<'a> {
    keys: Vec<Ident>,
    query: &'a Query,
}

impl<'a> KeysIn<'a> {
    fn of(condition: &'a Expr, target: &EditedTable) -> Option<Self> {
        let Expr::InSubquery {
            expr,
            subquery,
            negated: false,
        } = condition
        else {
            return None;
        };
        let keys = match &**expr {
            Expr::Tuple(keys) => &keys[..],
            key => std::slice::from_ref(key),
        };
        Some(Self {
            keys: keys
                .iter()
                .map(|key| target.column(key))
                .collect::<Option<_>>()?,
            query: subquery,
        })
    }
}

/// Whether a function in `expr` is given a pattern of strftime's. The server would accept such a
/// pattern, and misread it.
fn has_strftime_pattern(expr: &Expr) -> bool {
    any_part(expr, |part| match part {
        Expr::Function(call) if is_call_of(call, &["to_char", "to_date", "to_timestamp"]) => {
            arguments(call).into_iter().any(is_strftime_pattern)
        }
        _ => false,
    })
}

fn is_strftime_pattern(argument: &FunctionArgExpr) -> bool {
    let FunctionArgExpr::Expr(Expr::Value(literal)) = argument else {
        return false;
    };
    literal
        .value
        .clone()
        .into_string()
        .is_some_and(|text| text.contains('%'))
}
