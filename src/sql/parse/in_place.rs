//! An `UPDATE` or a `DELETE` that calls a model on its own table's rows.
//!
//! It becomes one that reads a query. The server picks that query's rows, as far as it can. The
//! query computes the values that need a model, and gives each row's key and version, so that a row
//! which someone changes meanwhile is not found again. Only the catalog knows the key, so
//! [`add_key`] comes later.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Query, SelectItem};

use super::assignments::Assignment;
use super::edited_table::EditedTable;
use super::row_test::without_not;
use super::{templates, write};
use crate::checkpoint::DeliveryOrder;
use crate::sql::expr::any_part;
use crate::sql::quote::Ident;
use crate::sql::server::{Conjunction, ServerExpr};
use crate::sql::statement::{ColumnUse, Destination, EditForm, InKey, Join, Statement, Verb};
use crate::{Error, Result};

/// The name by which the server's part of the statement refers to the query's rows.
const SOURCE: &str = "_pramen_source";

/// The column that has the version of each row as it was read.
const VERSION: &str = "_pramen_version";

/// Whether one of a statement's `expressions` calls a model. A subquery that `IN` tests does not
/// count: it is staged as it is.
pub(super) fn is_needed(expressions: &[&Expr]) -> bool {
    expressions.iter().any(|expr| match without_not(expr).0 {
        Expr::InSubquery { expr: operand, .. } => calls_model(operand),
        other => calls_model(other),
    })
}

fn calls_model(expr: &Expr) -> bool {
    any_part(
        expr,
        |part| matches!(part, Expr::Function(call) if pramen_udfs::syntax::is_call(call)),
    )
}

/// The write for a statement on `target`. `assignments` is `None` for a delete.
pub(super) fn build(
    target: EditedTable,
    assignments: Option<&[Assignment]>,
    conditions: &[&Expr],
) -> Result<Statement> {
    let mut query = picked_rows(&target, conditions)?;
    let select = templates::select_of(&mut query)?;
    select.projection.clear();

    let mut columns = Vec::new();
    let mut values = Vec::new();
    for (index, Assignment { column, value }) in assignments.into_iter().flatten().enumerate() {
        if !calls_model(value) {
            values.push((*value).clone());
            continue;
        }
        let name = format!("_pramen_value_{index}");
        select.projection.push(named((*value).clone(), &name));
        values.push(Expr::CompoundIdentifier(vec![
            SOURCE.into(),
            name.as_str().into(),
        ]));
        columns.push((name, ColumnUse::Value(Ident::new(column))));
    }
    let on_server: Option<Vec<Assignment>> = assignments.map(|all| {
        let pairs = all.iter().zip(&values);
        pairs
            .map(|(own, value)| Assignment {
                column: own.column.clone(),
                value,
            })
            .collect()
    });
    let mut edit = target.edit(on_server.as_deref(), &[])?;
    edit.form = EditForm::InPlace;
    let verb = match assignments {
        Some(_) => Verb::Update {
            edit,
            columns,
            order: DeliveryOrder::AsStored,
        },
        None => Verb::Delete {
            edit,
            columns,
            whole: None,
        },
    };
    write(query, Destination::Table(target.table), verb)
}

/// The query for the rows of `target` that meet `conditions`, with their [`VERSION`]. The server
/// tests those conditions that it can, so that they mean what they would with no model.
fn picked_rows(target: &EditedTable, conditions: &[&Expr]) -> Result<Box<Query>> {
    let is_for_server = |test: &&Expr| target.edit(None, &[test]).is_ok();
    let (on_server, own): (Vec<&Expr>, Vec<&Expr>) =
        conditions.iter().copied().partition(is_for_server);
    if own.iter().any(|test| may_test_absence(test)) {
        return Err(Error::invalid(
            "beside a model's call, a source can be tested only by a plain IN or EXISTS",
        )
        .with_help(
            "pick the rows in a query: UPDATE t SET ... FROM (query) s WHERE t.key = s.key",
        ));
    }
    let table = &target.table;
    let alias = target.alias.as_ref().map(|alias| format!("AS {alias}"));
    let sql = format!(
        "SELECT *, xmin::text AS {VERSION} FROM {} {} WHERE {}",
        table.name,
        alias.unwrap_or_default(),
        target.edit(None, &on_server)?.condition
    );
    let mut query = templates::select_from_server(&table.database, &sql, &target.relation.name)?;
    let both = |left, right| Expr::BinaryOp {
        left: Box::new(left),
        op: BinaryOperator::And,
        right: Box::new(right),
    };
    let nested = own
        .into_iter()
        .map(|test| Expr::Nested(Box::new(test.clone())));
    templates::select_of(&mut query)?.selection = nested.reduce(both);
    Ok(query)
}

/// Whether `test` may be true of a row because a subquery lacks it. Nothing could then tell an
/// empty or a damaged source from a whole one.
fn may_test_absence(test: &Expr) -> bool {
    match without_not(test) {
        (Expr::InSubquery { negated, .. } | Expr::Exists { negated, .. }, is_turned) => {
            *negated != is_turned
        }
        (other, _) => any_part(other, |part| {
            matches!(part, Expr::InSubquery { .. } | Expr::Exists { .. })
        }),
    }
}

fn named(expr: Expr, name: &str) -> SelectItem {
    SelectItem::ExprWithAlias {
        expr,
        alias: name.into(),
    }
}

/// Completes a `query` and a `verb` that [`build`] has made, for the `table` that has `key`.
pub(crate) fn add_key(
    query: &mut Query,
    verb: &mut Verb,
    table: &Ident,
    key: &[Ident],
) -> Result<()> {
    let (Verb::Update { edit, columns, .. } | Verb::Delete { edit, columns, .. }) = verb else {
        return Err(Error::internal("this write is no edit in place"));
    };
    let qualifier = edit.alias.as_ref().unwrap_or(table);
    let select = templates::select_of(query)?;
    let mut equalities = Vec::new();
    let mut keys = Vec::new();
    for (index, column) in key.iter().enumerate() {
        let name = format!("_pramen_key_{index}");
        let value = Expr::Identifier(ast::Ident::with_quote('"', column.as_str()));
        select.projection.push(named(value, &name));
        equalities.push(ServerExpr::generated(format!(
            "{qualifier}.{column} = {SOURCE}.{name}"
        )));
        keys.push(InKey {
            value: ServerExpr::generated(column.to_string()),
            column: Some(column.clone()),
        });
        columns.push((name, ColumnUse::Key(column.clone())));
    }
    select
        .projection
        .push(SelectItem::UnnamedExpr(Expr::Identifier(VERSION.into())));
    let version = format!("{qualifier}.xmin::text");
    equalities.push(ServerExpr::generated(format!(
        "{version} = {SOURCE}.{VERSION}"
    )));
    keys.push(InKey {
        value: ServerExpr::generated(version),
        column: None,
    });
    columns.push((VERSION.to_owned(), ColumnUse::Other));
    if edit.assignments.is_none() {
        edit.join = Join::In {
            keys,
            is_negated: false,
        };
        return Ok(());
    }
    edit.condition = Conjunction(equalities);
    edit.join = Join::From {
        alias: Ident::new(SOURCE),
        has_other_conditions: true,
        counts_repeats: false,
        takes_parts: false,
        selects_new_rows: false,
    };
    Ok(())
}
