//! `UPDATE` and `DELETE`: the part that the server runs, and the query whose rows are staged for
//! it.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArgExpr, ObjectName, Query, TableFactor, TableWithJoins,
};

use super::assignments::{Assignment, Combination, assignments};
use super::columns::{Column, arguments, columns_in, operands};
use super::dml::{refuse, target, write};
use super::parse::{Databases, select_all};
use super::quote::{Ident, joined, list};
use super::server::{Range, Scope};
use super::{AttachedTable, ColumnUse, Edit, Join, OnServer, ServerKind, Statement, Verb, normal};
use crate::{Error, Result};

/// The table of an `UPDATE` or a `DELETE`.
struct Changed {
    table: AttachedTable,
    alias: Option<Ident>,
    range: Range,
}

impl Changed {
    fn try_new(table: &TableWithJoins, databases: &Databases) -> Result<Self> {
        let not_plain = || Error::invalid("only one plain table can be changed");
        let TableFactor::Table {
            name,
            alias,
            args: None,
            sample: None,
            with_hints,
            partitions,
            ..
        } = &table.relation
        else {
            return Err(not_plain());
        };
        let renames_columns = alias
            .as_ref()
            .is_some_and(|alias| !alias.columns.is_empty());
        if renames_columns
            || !table.joins.is_empty()
            || !with_hints.is_empty()
            || !partitions.is_empty()
        {
            return Err(not_plain());
        }
        let alias = alias.as_ref().map(|alias| &alias.name);
        Ok(Self {
            table: target(name, databases)?,
            alias: alias.map(|alias| Ident::new(&normal(alias))),
            range: Range::of_table(name, alias),
        })
    }

    /// The column of this table that `expr` is.
    fn column(&self, expr: &Expr) -> Option<Ident> {
        let Column { qualifier, name } = Column::of(expr)?;
        (qualifier.is_empty() || self.range.answers_to(&qualifier)).then_some(Ident::new(&name?))
    }

    /// A delete of the rows that meet all `conditions`.
    fn delete(&self, conditions: &[&Expr], join: Join) -> Result<Edit> {
        let scope = Scope::new(
            &self.table.database,
            self.range.clone(),
            None,
            conditions.iter().copied(),
        );
        Ok(Edit {
            alias: self.alias.clone(),
            assignments: None,
            condition: all_of(conditions, &scope)?,
            join,
        })
    }

    /// A statement that reads no query of ours.
    fn alone(self, edit: Edit) -> Statement {
        let AttachedTable { database, name } = self.table;
        Statement::Server(OnServer {
            database,
            sql: String::new(),
            kind: ServerKind::Rows(name, edit),
        })
    }
}

fn conjuncts(condition: Option<&Expr>) -> Vec<&Expr> {
    condition
        .map(|condition| operands(condition, &BinaryOperator::And))
        .unwrap_or_default()
}

fn all_of(conditions: &[&Expr], scope: &Scope) -> Result<String> {
    let all = conditions
        .iter()
        .map(|expr| Ok(format!("({})", scope.sql(expr)?)))
        .collect::<Result<Vec<_>>>()?;
    Ok(if all.is_empty() {
        "true".to_owned()
    } else {
        joined(all, " AND ")
    })
}

/// Whether a function in `expr` is given a pattern of strftime's, which the server would take, and
/// misread.
fn has_strftime_pattern(expr: &Expr) -> bool {
    let is_pattern = |argument: &&FunctionArgExpr| matches!(argument, FunctionArgExpr::Expr(Expr::Value(value)) if value.value.clone().into_string().is_some_and(|text| text.contains('%')));
    let found = ast::visit_expressions(expr, |part| match part {
        Expr::Function(call)
            if ["to_char", "to_date", "to_timestamp"]
                .contains(&super::parts(&call.name).concat().as_str())
                && arguments(call).iter().any(is_pattern) =>
        {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    });
    found.is_break()
}

pub(super) fn delete(delete: ast::Delete, databases: &Databases) -> Result<Statement> {
    let (ast::FromTable::WithFromKeyword(tables) | ast::FromTable::WithoutKeyword(tables)) =
        &delete.from;
    refuse(
        delete.using.is_some() || tables.len() != 1 || !delete.tables.is_empty(),
        "DELETE over several tables (write WHERE key IN (query))",
    )?;
    refuse(
        delete.returning.is_some()
            || delete.output.is_some()
            || delete.limit.is_some()
            || !delete.order_by.is_empty(),
        "RETURNING, ORDER BY or LIMIT",
    )?;
    let changed = Changed::try_new(&tables[0], databases)?;
    let conditions = conjuncts(delete.selection.as_ref());
    let whole = changed.delete(&conditions, Join::None);
    // Any `keys IN (query)` can be staged, provided that the server can run the other conditions.
    let mut staged = conditions
        .iter()
        .enumerate()
        .filter_map(|(index, condition)| {
            let Expr::InSubquery {
                expr,
                subquery,
                negated: false,
            } = condition
            else {
                return None;
            };
            let keys = if let Expr::Tuple(keys) = &**expr {
                &keys[..]
            } else {
                std::slice::from_ref(&**expr)
            };
            let keys: Vec<Ident> = keys
                .iter()
                .map(|key| changed.column(key))
                .collect::<Option<_>>()?;
            let others = [&conditions[..index], &conditions[index + 1..]].concat();
            let edit = changed.delete(&others, Join::In(keys.clone())).ok()?;
            Some((edit, keys, subquery, has_strftime_pattern(condition)))
        });
    match staged.next() {
        Some((edit, keys, query, needs_our_functions)) => {
            let whole = whole.ok().filter(|_| !needs_our_functions);
            write(
                query.clone(),
                changed.table.clone(),
                Verb::Delete { edit, keys, whole },
            )
        }
        None => Ok(changed.alone(whole?)),
    }
}

pub(super) fn update(update: ast::Update, databases: &Databases) -> Result<Statement> {
    refuse(
        update.returning.is_some()
            || update.output.is_some()
            || update.limit.is_some()
            || !update.order_by.is_empty()
            || update.or.is_some(),
        "RETURNING, ORDER BY or LIMIT",
    )?;
    let changed = Changed::try_new(&update.table, databases)?;
    let from = update.from.as_ref().map(
        |(ast::UpdateTableFromKind::BeforeSet(from) | ast::UpdateTableFromKind::AfterSet(from))| {
            source(from)
        },
    );
    let (query, source) = from.transpose()?.unzip();
    let assignments = assignments(&update.assignments, &changed.range)?;
    let conditions = conjuncts(update.selection.as_ref());
    let expressions = assignments
        .iter()
        .map(|assignment| assignment.value)
        .chain(conditions.iter().copied());
    let scope = Scope::new(
        &changed.table.database,
        changed.range.clone(),
        source.clone(),
        expressions,
    );
    let set = |assignment: &Assignment| {
        Ok(format!(
            "{} = {}",
            Ident::new(&assignment.column),
            scope.sql(assignment.value)?
        ))
    };
    let mut edit = Edit {
        alias: changed.alias.clone(),
        assignments: Some(list(
            assignments.iter().map(set).collect::<Result<Vec<_>>>()?,
        )),
        condition: all_of(&conditions, &scope)?,
        join: Join::None,
    };
    let Some((query, source)) = query.zip(source) else {
        return Ok(changed.alone(edit));
    };

    let source_column = |expr: &Expr| {
        Column::of(expr)
            .filter(|column| scope.is_source(&column.qualifier))?
            .name
    };
    let key = |own: &Expr, other: &Expr| {
        let own = changed
            .column(own)
            .filter(|_| source_column(own).is_none())?;
        Some((source_column(other)?, ColumnUse::Key(own)))
    };
    let mut columns = Vec::new();
    let mut others = Vec::new();
    for condition in conditions {
        let found = match condition {
            Expr::BinaryOp {
                left,
                op: BinaryOperator::Eq,
                right,
            } => key(left, right).or_else(|| key(right, left)),
            _ => None,
        };
        match found {
            Some(key) => columns.push(key),
            None => others.push(condition),
        }
    }
    if columns.is_empty() {
        return Err(
            Error::invalid("UPDATE ... FROM must match rows on a key").with_help(format!(
                "write WHERE {}.key = {}.key",
                changed.range.name, source.name
            )),
        );
    }

    let expressions = assignments
        .iter()
        .map(|assignment| assignment.value)
        .chain(others.iter().copied());
    let mut mentioned: Vec<Column> = expressions.flat_map(columns_in).collect();
    mentioned.retain(|column| column.qualifier.is_empty() || scope.is_source(&column.qualifier));
    let mentioned: Vec<String> = mentioned
        .into_iter()
        .map(|column| column.name.ok_or_else(|| whole_row_of_source(&source.name)))
        .collect::<Result<_>>()?;
    for assignment in &assignments {
        if let Some(name) = source_column(assignment.value) {
            let is_only_use = mentioned.iter().filter(|other| **other == name).count() == 1;
            let column = Ident::new(&assignment.column);
            columns.push((
                name,
                if is_only_use {
                    ColumnUse::Value(column)
                } else {
                    ColumnUse::SharedValue(column)
                },
            ));
        }
    }
    columns.extend(mentioned.into_iter().map(|name| (name, ColumnUse::Other)));

    let is_new = |column: &Column| scope.is_source(&column.qualifier);
    let combination = Combination {
        assignments: &assignments,
        conditions: &others,
        is_new: &is_new,
    };
    let order = combination.delivery_order();
    edit.join = Join::From {
        alias: scope.stage_alias(),
        has_other_conditions: !others.is_empty(),
        counts_repeats: combination.counts_repeats(),
    };
    write(
        query,
        changed.table,
        Verb::Update {
            edit,
            columns,
            order,
        },
    )
}

/// Only the columns that a statement names are staged.
pub(crate) fn whole_row_of_source(name: &str) -> Error {
    Error::invalid(format!("UPDATE cannot use a whole row of `{name}`"))
        .with_help("name the columns")
}

/// The query that the `FROM` of an `UPDATE` stands for, with its own `ORDER BY` if it has one, and
/// its name.
fn source(from: &[TableWithJoins]) -> Result<(Box<Query>, Range)> {
    let unnamed = || Error::invalid("UPDATE takes one query with a name: FROM (SELECT ...) s");
    let [
        table @ TableWithJoins {
            relation: relation @ (TableFactor::Derived { .. } | TableFactor::Table { .. }),
            joins,
        },
    ] = from
    else {
        return Err(unnamed());
    };
    let range = Range::of(relation)
        .filter(|_| joins.is_empty())
        .ok_or_else(unnamed)?;
    if let TableFactor::Derived {
        subquery,
        alias: Some(alias),
        sample: None,
        ..
    } = relation
        && alias.columns.is_empty()
    {
        return Ok((subquery.clone(), range));
    }
    let mut query = select_all(ObjectName(Vec::new()))?;
    if let ast::SetExpr::Select(select) = &mut *query.body {
        select.from = vec![table.clone()];
    }
    Ok((query, range))
}
