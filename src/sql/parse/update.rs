//! `UPDATE`: the part that the server evaluates, and the query whose rows are staged for it.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, Query, TableFactor, TableWithJoins, UpdateTableFromKind,
};

use super::assignments::{Assignment, assignments, checked_values};
use super::columns::{Column, columns_in};
use super::combination::Combination;
use super::edited_table::EditedTable;
use super::known_names::Names;
use super::{templates, unsupported, write};
use crate::sql::expr::conjuncts;
use crate::sql::quote::Ident;
use crate::sql::server::{Conjunction, Relation, Scope, SetList};
use crate::sql::statement::{ColumnUse, Destination, Edit, Join, Statement, Verb};
use crate::{Error, Result};

/// A write, if the update has a `FROM`. Otherwise a statement for the server alone.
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
    let source = update.from.as_ref().map(Source::try_new).transpose()?;
    let assignments = assignments(&update.assignments, &target.relation)?;
    let conditions = conjuncts(update.selection.as_ref());
    let scope = target.scope(
        source.as_ref().map(|source| source.relation.clone()),
        &expressions(&assignments, &conditions),
    );
    let mut edit = Edit {
        alias: target.alias.clone(),
        assignments: Some(SetList(checked_values(&assignments, &scope)?)),
        condition: Conjunction::try_new(&conditions, &scope)?,
        join: Join::None,
    };
    let Some(source) = source else {
        return Ok(target.on_server(edit));
    };

    let mut columns = Vec::new();
    let mut other_conditions = Vec::new();
    for condition in conditions {
        match key_of(condition, &target, &scope) {
            Some(key) => columns.push(key),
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
    let mentioned = mentioned_columns(
        &expressions(&assignments, &other_conditions),
        &source,
        &scope,
    )?;
    columns.extend(value_columns(&assignments, &mentioned, &scope));
    columns.extend(mentioned.into_iter().map(|name| (name, ColumnUse::Other)));

    let combination = Combination {
        assignments: &assignments,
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

/// The error for an `UPDATE` that uses a whole row of its source `name`. Only the columns that the
/// statement names are staged.
pub(crate) fn whole_row_of_source(name: &str) -> Error {
    Error::invalid(format!("UPDATE cannot use a whole row of `{name}`"))
        .with_help("name the columns")
}

/// The `FROM` of an `UPDATE`.
struct Source {
    /// The query that it stands for, with its own `ORDER BY` if it has one.
    query: Box<Query>,
    /// The name by which the rest of the statement refers to it.
    relation: Relation,
}

impl Source {
    fn try_new(from: &UpdateTableFromKind) -> Result<Self> {
        let unnamed = || Error::invalid("UPDATE takes one query with a name: FROM (SELECT ...) s");
        let (UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from)) = from;
        let [
            table @ TableWithJoins {
                relation: factor,
                joins,
            },
        ] = &from[..]
        else {
            return Err(unnamed());
        };
        let is_query_or_table = matches!(
            factor,
            TableFactor::Derived { .. } | TableFactor::Table { .. }
        );
        if !is_query_or_table || !joins.is_empty() {
            return Err(unnamed());
        }
        let relation = Relation::of(factor).ok_or_else(unnamed)?;
        let query = match factor {
            TableFactor::Derived {
                subquery,
                alias: Some(alias),
                sample: None,
                ..
            } if alias.columns.is_empty() => subquery.clone(),
            _ => templates::select_all_from(table.clone())?,
        };
        Ok(Self { query, relation })
    }
}

/// The values of `assignments`, and then `conditions`.
fn expressions<'a>(assignments: &[Assignment<'a>], conditions: &[&'a Expr]) -> Vec<&'a Expr> {
    let values = assignments.iter().map(|assignment| assignment.value);
    values.chain(conditions.iter().copied()).collect()
}

/// The column of the source that `expr` is, if its qualifier says that it is one.
fn source_column(expr: &Expr, scope: &Scope) -> Option<String> {
    let Column { qualifier, name } = Column::of(expr)?;
    if scope.is_source(&qualifier) {
        name
    } else {
        None
    }
}

/// The source's column and its use as a key, if `condition` equates it with a column of `target`.
fn key_of(condition: &Expr, target: &EditedTable, scope: &Scope) -> Option<(String, ColumnUse)> {
    let Expr::BinaryOp {
        left,
        op: BinaryOperator::Eq,
        right,
    } = condition
    else {
        return None;
    };
    let (name, other_side) = match (source_column(left, scope), source_column(right, scope)) {
        (None, Some(name)) => (name, left),
        (Some(name), None) => (name, right),
        _ => return None,
    };
    Some((name, ColumnUse::Key(target.column(other_side)?)))
}

/// The names in `expressions` that may be columns of the source, once for each mention. A name with
/// no qualifier may be.
fn mentioned_columns(expressions: &[&Expr], source: &Source, scope: &Scope) -> Result<Vec<String>> {
    let mut mentioned = Vec::new();
    for Column { qualifier, name } in expressions.iter().copied().flat_map(columns_in) {
        if qualifier.is_empty() || scope.is_source(&qualifier) {
            mentioned.push(name.ok_or_else(|| whole_row_of_source(&source.relation.name))?);
        }
    }
    Ok(mentioned)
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
