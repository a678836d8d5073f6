//! Filling in the parts of a write that depend on its table's definition.

use crate::plan::physical::PhysicalPlanner;
use crate::plan::query::Body;
use crate::plan::statement::WritePlan;
use crate::postgres::undo::key_of;
use crate::postgres::{Column, Database, PgType, Table};
use crate::sql::{ColumnUse, Conflict, Merge, Verb, add_key};
use crate::{Error, Result};
use datafusion::sql::parser::Statement as DfStatement;
use datafusion::sql::sqlparser::ast;

/// `write` with what `table` tells of it. `None` if it lacks nothing.
pub(super) fn completed(write: &WritePlan, table: &Table) -> Result<Option<WritePlan>> {
    match &write.verb {
        Verb::Merge(merge) => {
            let mut merge = merge.clone();
            name_inserted_columns(&mut merge, table)?;
            add_copied_columns(&mut merge, table)?;
            Ok(Some(WritePlan {
                verb: Verb::Merge(merge),
                ..write.clone()
            }))
        }
        verb if verb.is_in_place() => with_own_key(write.clone(), table).map(Some),
        _ => Ok(None),
    }
}

/// `write` with the condition of the partial index that it names, in place of its own. `None` if it
/// names none.
pub(super) async fn with_arbiter(
    planner: &PhysicalPlanner<'_>,
    write: &WritePlan,
    database: &Database,
    table: &Table,
) -> Result<Option<WritePlan>> {
    let Verb::Upsert(binding, Conflict::Partial { columns, condition }, action) = &write.verb
    else {
        return Ok(None);
    };
    let context = planner.context;
    let conflict = if table.keys.iter().any(|key| key.is_on(columns)) {
        // An index over all rows meets any condition.
        Conflict::Columns(columns.clone())
    } else if !context.pending_ddl.statements(&database.name).is_empty() {
        // In a dry run, the index may be yet to come.
        return Ok(None);
    } else {
        let own = table.condition_of_arbiter(&context.postgres, database, columns, condition);
        Conflict::Partial {
            columns: columns.clone(),
            condition: own.await?,
        }
    };
    Ok(Some(WritePlan {
        verb: Verb::Upsert(binding.clone(), conflict, action.clone()),
        ..write.clone()
    }))
}

/// Has an edit in place find its rows again by the key of `table`.
fn with_own_key(mut write: WritePlan, table: &Table) -> Result<WritePlan> {
    let Some(key) = key_of(table) else {
        return Err(Error::invalid(format!(
            "table `{}` has no primary key by which to find its rows once the model has answered",
            table.name.name.as_str()
        ))
        .with_help(
            "add one; or call the model in a query: UPDATE t SET ... FROM (query) s WHERE \
            t.key = s.key",
        ));
    };
    if let Body::Syntax(statement) = &mut write.query.body
        && let DfStatement::Statement(statement) = &mut **statement
        && let ast::Statement::Query(query) = &mut **statement
    {
        add_key(query, &mut write.verb, &table.name.name, key)?;
    }
    Ok(write)
}

/// Gives the values of an insert that lists no columns to the first columns of `table`.
fn name_inserted_columns(merge: &mut Merge, table: &Table) -> Result<()> {
    for when in &mut merge.clauses {
        for (index, value) in when.values.iter_mut().enumerate() {
            if value.column.is_some() {
                continue;
            }
            let Some(column) = table.columns.get(index) else {
                return Err(Error::invalid(format!(
                    "this INSERT has more values than table `{}` has columns",
                    table.name.name.as_str()
                )));
            };
            value.column = Some(column.name.clone());
        }
    }
    Ok(())
}

/// Adds the uses of the query's columns that a clause stores as they are.
fn add_copied_columns(merge: &mut Merge, table: &Table) -> Result<()> {
    let mut copies: Vec<(&String, &Column)> = Vec::new();
    for value in merge.clauses.iter().flat_map(|when| &when.values) {
        if let (Some(name), Some(column)) = (&value.copied, &value.column) {
            copies.push((name, table.column(column)?));
        }
    }
    // The server makes text of any value, and nothing else of text.
    copies.sort_by_key(|(_, column)| matches!(column.pg_type, PgType::Text(_)));

    let (keys, computed): (Vec<_>, Vec<_>) = std::mem::take(&mut merge.columns)
        .into_iter()
        .partition(|(_, usage)| matches!(usage, ColumnUse::Key(_)));
    merge.columns = keys;
    for (name, column) in &copies {
        let has_other_type =
            |(own, other): &(&String, &Column)| own == name && other.sql_type != column.sql_type;
        let is_shared =
            computed.iter().any(|(own, _)| own == *name) || copies.iter().any(has_other_type);
        let usage = match is_shared {
            true => ColumnUse::SharedValue(column.name.clone()),
            false => ColumnUse::Value(column.name.clone()),
        };
        merge.columns.push(((*name).clone(), usage));
    }
    merge.columns.extend(computed);
    Ok(())
}
