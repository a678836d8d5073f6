//! `UPDATE`: the part that the server evaluates, and the query whose rows are staged for it.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{Expr, UpdateTableFromKind};

use super::assignments::{Assignment, assignments, expressions};
use super::combination::Combination;
use super::edited_table::EditedTable;
use super::known_names::Names;
use super::staged_source::{StagedSource, key_of, source_column};
use super::{in_place, row_test, unsupported, write};
use crate::checkpoint::DeliveryOrder;
use crate::sql::expr::conjuncts;
use crate::sql::quote::Ident;
use crate::sql::server::Scope;
use crate::sql::statement::{ColumnUse, Destination, Join, Statement, Verb};
use crate::{Error, Result};

/// A write, if the update reads a query of ours. Otherwise a statement for the server alone.
pub(super) fn build(update: &ast::Update, names: &Names) -> Result<Statement> {
    if update.returning.is_some()
        || update.output.is_some()
        || update.limit.is_some()
        || !update.order_by.is_empty()
        || update.or.is_some()
    {
        return Err(unsupported("RETURNING, ORDER BY or LIMIT"));
    }
    let target = EditedTable::try_new(&update.table, names)?;
    let assignments = assignments(&update.assignments, &target.relation)?;
    let conditions = conjuncts(update.selection.as_ref());
    match &update.from {
        Some(UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from)) => joined(
            target,
            &assignments,
            conditions,
            StagedSource::try_new(from)?,
        ),
        None if in_place::is_needed(&expressions(&assignments, &conditions)) => {
            in_place::build(target, Some(&assignments), &conditions)
        }
        None => alone(target, &assignments, &conditions),
    }
}

/// An update with no `FROM`.
fn alone(
    target: EditedTable,
    assignments: &[Assignment],
    conditions: &[&Expr],
) -> Result<Statement> {
    let refusal = match target.edit(Some(assignments), conditions) {
        Ok(edit) => return Ok(target.on_server(edit)),
        Err(refusal) => refusal,
    };
    let tested = row_test::find(&target, Some(assignments), conditions)?.ok_or(refusal)?;
    let verb = Verb::Update {
        edit: tested.edit,
        columns: tested.columns,
        order: DeliveryOrder::AsStored,
    };
    write(tested.query, Destination::Table(target.table), verb)
}

/// `UPDATE ... FROM source`.
fn joined(
    target: EditedTable,
    assignments: &[Assignment],
    conditions: Vec<&Expr>,
    source: StagedSource,
) -> Result<Statement> {
    let scope = target.scope(
        Some(source.relation.clone()),
        &expressions(assignments, &conditions),
    );
    let mut edit = target.edit_in(&scope, Some(assignments), &conditions)?;

    let mut columns = Vec::new();
    let mut other_conditions = Vec::new();
    for condition in conditions {
        match key_of(condition, &target, &scope) {
            Some((name, own)) => columns.push((name, ColumnUse::Key(own))),
            None => other_conditions.push(condition),
        }
    }
    if columns.is_empty() {
        let help = format!(
            "write WHERE {}.key = {}.key",
            target.relation.name, source.relation.name
        );
        return Err(Error::invalid("UPDATE ... FROM must match rows on a key").with_help(help));
    }
    let mentioned = source.mentions(&expressions(assignments, &other_conditions), &scope)?;
    columns.extend(value_columns(assignments, &mentioned, &scope));
    columns.extend(mentioned.into_iter().map(|name| (name, ColumnUse::Other)));

    let combination = Combination {
        assignments,
        conditions: &other_conditions,
        is_new: &|column| scope.is_source(&column.qualifier),
    };
    edit.join = Join::From {
        alias: scope.stage_alias(),
        has_other_conditions: !other_conditions.is_empty(),
        counts_repeats: combination.counts_repeats(),
        takes_parts: combination.takes_parts(),
        selects_new_rows: combination.selects_new_rows(),
    };
    let verb = Verb::Update {
        edit,
        columns,
        order: combination.delivery_order(),
    };
    write(source.query, Destination::Table(target.table), verb)
}

/// The columns of the source that are assigned as they are, as in `SET a = s.b`, with that use.
fn value_columns(
    assignments: &[Assignment],
    mentioned: &[String],
    scope: &Scope,
) -> Vec<(String, ColumnUse)> {
    let mut columns = Vec::new();
    for assignment in assignments {
        let Some(name) = source_column(assignment.value, scope) else {
            continue;
        };
        let mentions = mentioned.iter().filter(|other| **other == name).count();
        let column = Ident::new(&assignment.column);
        let usage = if mentions == 1 {
            ColumnUse::Value(column)
        } else {
            ColumnUse::SharedValue(column)
        };
        columns.push((name, usage));
    }
    columns
}
