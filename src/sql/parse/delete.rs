//! `DELETE`: the part that the server evaluates, and the query whose rows are staged for it.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{Expr, FromTable, FunctionArgExpr};

use super::edited_table::EditedTable;
use super::known_names::Names;
use super::{in_place, row_test, templates, unsupported, write};
use crate::Result;
use crate::sql::expr::{any_part, arguments, conjuncts, is_call_of};
use crate::sql::statement::{Destination, Edit, Join, Statement, Verb};

/// A write, if one of the conditions tests rows against a query that can be staged. Otherwise a
/// statement for the server alone.
pub(super) fn build(delete: &ast::Delete, names: &Names) -> Result<Statement> {
    let (FromTable::WithFromKeyword(tables) | FromTable::WithoutKeyword(tables)) = &delete.from;
    if tables.len() != 1 || !delete.tables.is_empty() {
        return Err(unsupported("DELETE from several tables"));
    }
    if delete.returning.is_some()
        || delete.output.is_some()
        || delete.limit.is_some()
        || !delete.order_by.is_empty()
    {
        return Err(unsupported("RETURNING, ORDER BY or LIMIT"));
    }
    let target = EditedTable::try_new(&tables[0], names)?;
    // A row is deleted once, however many rows it is joined to.
    let condition = match &delete.using {
        Some(from) => Some(templates::exists(from.clone(), delete.selection.clone())?),
        None => delete.selection.clone(),
    };
    let conditions = conjuncts(condition.as_ref());
    if in_place::is_needed(&conditions) {
        return in_place::build(target, None, &conditions);
    }
    let whole = target.edit(None, &conditions);
    let tested = match (row_test::find(&target, None, &conditions), &whole) {
        (Ok(Some(tested)), Ok(_)) if is_among_columns(&tested.edit) => tested,
        (_, Ok(_)) | (Ok(None), _) => return Ok(target.on_server(whole?)),
        (Ok(Some(tested)), Err(_)) => tested,
        (Err(error), Err(_)) => return Err(error),
    };
    let verb = Verb::Delete {
        edit: tested.edit,
        columns: tested.columns,
        whole: whole.ok().filter(|_| !has_strftime_pattern(tested.test)),
    };
    write(tested.query, Destination::Table(target.table), verb)
}

/// Whether the test of `edit` is `(columns) IN (query)`. Such a query is pramen's if the server
/// turns it down.
fn is_among_columns(edit: &Edit) -> bool {
    match &edit.join {
        Join::In { keys, is_negated } => !is_negated && keys.iter().all(|key| key.column.is_some()),
        _ => false,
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
