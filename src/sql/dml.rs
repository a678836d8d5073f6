//! Writes to attached databases. Only the query of each goes to DataFusion, whose own `INSERT` casts
//! with loss, and whose `DELETE` can lose its condition.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    self, Assignment, AssignmentTarget, BinaryOperator, ConflictTarget, Expr, ObjectName, OnConflictAction, OnInsert,
    Query, SqliteOnConflict, TableFactor, TableWithJoins,
};

use super::parse::{Databases, query_of, select_all};
use super::{
    AttachedTable, Destination, IfExists, OnServer, ServerKind, Statement, Verb, Write, attached, normal, parts,
    rewrite, server,
};
use crate::postgres::quote::{Ident, joined, list};
use crate::postgres::write::{Binding, Conflict, Edit, Join, OnConflict, Usage};
use crate::{Error, Result};

pub(super) fn target(name: &ObjectName, databases: &Databases) -> Result<AttachedTable> {
    let table = attached(&parts(name), |name| databases.contains(name));
    table.ok_or_else(|| {
        Error::invalid(format!("`{name}` is not a table in an attached database"))
            .with_help("ATTACH the database AS pg first, and write pg.table or pg.schema.table")
            .about(&parts(name).into_iter().next().unwrap_or_default(), databases)
    })
}

fn refuse(is_there: bool, clause: &str) -> Result<()> {
    if is_there { Err(Error::invalid(format!("{clause} is not supported here"))) } else { Ok(()) }
}

fn ident(name: &ast::Ident) -> Ident {
    Ident::new(&normal(name))
}

fn column(name: &ObjectName) -> Ident {
    Ident::new(&parts(name).pop().unwrap_or_default())
}

fn write(mut query: Box<Query>, table: AttachedTable, verb: Verb) -> Result<Statement> {
    rewrite::apply(&mut query)?;
    Ok(Statement::Write(Box::new(Write { query, destination: Destination::Table(table), verb })))
}

fn assignments(assignments: &[Assignment], database: &str) -> Result<Vec<(Ident, String)>> {
    let one = |assignment: &Assignment| match &assignment.target {
        AssignmentTarget::ColumnName(name) => Ok((column(name), server::expression(&assignment.value, database)?)),
        AssignmentTarget::Tuple(_) => Err(Error::invalid("set the columns one by one: SET a = ..., b = ...")),
    };
    assignments.iter().map(one).collect()
}

pub(super) fn insert(insert: ast::Insert, by_name: bool, databases: &Databases) -> Result<Statement> {
    let (ast::TableObject::TableName(name), Some(mut query)) = (&insert.table, insert.source) else {
        return Err(Error::invalid("INSERT needs a table, and a query or VALUES"));
    };
    let table = target(name, databases)?;
    refuse(insert.returning.is_some() || insert.output.is_some(), "RETURNING")?;
    refuse(insert.partitioned.is_some(), "PARTITION")?;
    refuse(insert.ignore || insert.replace_into || insert.insert_alias.is_some(), "MySQL's form of INSERT")?;
    let listed: Vec<Ident> = insert.columns.iter().map(column).collect();
    let binding = match (by_name, listed.is_empty()) {
        (true, _) => Binding::ByName(listed),
        (false, true) => Binding::Positional,
        (false, false) => Binding::Listed(listed),
    };
    let verb = match (insert.overwrite, insert.or, insert.on) {
        (false, None, None) => Verb::Append(binding),
        (true, None, None) => Verb::Overwrite(binding),
        (false, Some(SqliteOnConflict::Replace), None) => {
            Verb::Upsert(binding, Conflict::PrimaryKey, OnConflict::Replace)
        }
        (false, Some(SqliteOnConflict::Ignore), None) => {
            Verb::Upsert(binding, Conflict::PrimaryKey, OnConflict::Nothing)
        }
        (false, None, Some(OnInsert::OnConflict(clause))) => {
            let conflict = match &clause.conflict_target {
                None => Conflict::PrimaryKey,
                Some(ConflictTarget::Columns(columns)) => Conflict::Columns(columns.iter().map(ident).collect()),
                Some(ConflictTarget::OnConstraint(name)) => Conflict::Constraint(column(name)),
            };
            let action = match &clause.action {
                OnConflictAction::DoNothing => OnConflict::Nothing,
                OnConflictAction::DoUpdate(update) => OnConflict::Update {
                    alias: table.name.name.clone(),
                    assignments: assignments(&update.assignments, &table.database)?,
                    condition: update
                        .selection
                        .as_ref()
                        .map(|condition| server::expression(condition, &table.database))
                        .transpose()?,
                },
            };
            Verb::Upsert(binding, conflict, action)
        }
        _ => return Err(Error::invalid("an INSERT takes at most one of OR REPLACE, OVERWRITE and ON CONFLICT")),
    };
    rewrite::keep_values_as_written(&mut query);
    write(query, table, verb)
}

/// An `INSERT` into a spool, whose columns are those of the query.
pub(super) fn store(insert: ast::Insert) -> Result<Statement> {
    let (ast::TableObject::TableName(name), Some(mut query)) = (&insert.table, insert.source) else {
        return Err(Error::invalid("INSERT needs a query or VALUES"));
    };
    if insert.overwrite
        || insert.or.is_some()
        || insert.on.is_some()
        || insert.returning.is_some()
        || insert.ignore
        || insert.replace_into
    {
        return Err(Error::invalid("a spool takes only a plain INSERT").with_help("an upsert belongs in its DRAIN"));
    }
    if !insert.columns.is_empty() {
        let columns = list(insert.columns.iter().map(column));
        let mut named =
            query_of(&format!("WITH _rows ({columns}) AS (SELECT 1) SELECT * FROM _rows")).map_err(Error::invalid)?;
        named.with.iter_mut().for_each(|with| std::mem::swap(&mut with.cte_tables[0].query, &mut query));
        query = named;
    }
    rewrite::apply(&mut query)?;
    let destination = Destination::Spool(parts(name).concat());
    Ok(Statement::Write(Box::new(Write { query, destination, verb: Verb::Append(Binding::ByName(Vec::new())) })))
}

pub(super) fn create(create: ast::CreateTable, databases: &Databases) -> Result<Statement> {
    let table = target(&create.name, databases)?;
    refuse(create.temporary, "TEMPORARY")?;
    match create.query {
        Some(query) if create.columns.is_empty() && create.constraints.is_empty() && create.partition_by.is_none() => {
            write(query, table, Verb::Create(IfExists::new(create.or_replace, create.if_not_exists)))
        }
        Some(_) => Err(Error::invalid("CREATE TABLE takes either columns or a query")
            .with_help("create the table, then INSERT into it")),
        None => Err(Error::invalid("CREATE OR REPLACE TABLE needs a query")
            .with_help("use DROP TABLE IF EXISTS, then CREATE TABLE")),
    }
}

/// The table of an `UPDATE` or a `DELETE`, and the name that its columns go by.
fn changed_table(table: &TableWithJoins, databases: &Databases) -> Result<(AttachedTable, Ident)> {
    let (TableFactor::Table { name, alias, args: None, .. }, []) = (&table.relation, &table.joins[..]) else {
        return Err(Error::invalid("only one plain table can be changed"));
    };
    let table = target(name, databases)?;
    let alias = alias.as_ref().map_or_else(|| table.name.name.clone(), |alias| ident(&alias.name));
    Ok((table, alias))
}

fn conjuncts(condition: Option<Expr>) -> Vec<Expr> {
    let (mut rest, mut all) = (Vec::from_iter(condition), Vec::new());
    while let Some(expr) = rest.pop() {
        match expr {
            Expr::BinaryOp { left, op: BinaryOperator::And, right } => rest.extend([*right, *left]),
            Expr::Nested(inner) => rest.push(*inner),
            other => all.push(other),
        }
    }
    all
}

fn conditions(all: &[Expr], database: &str) -> Result<String> {
    let all =
        all.iter().map(|expr| Ok(format!("({})", server::expression(expr, database)?))).collect::<Result<Vec<_>>>()?;
    Ok(if all.is_empty() { "true".to_owned() } else { joined(all, " AND ") })
}

/// The column that `expr` is, with the name before it if there is one.
fn as_column(expr: &Expr) -> Option<(Option<Ident>, Ident)> {
    match expr {
        Expr::Nested(inner) => as_column(inner),
        Expr::Identifier(name) => Some((None, ident(name))),
        Expr::CompoundIdentifier(names) => names.last_chunk().map(|[table, name]| (Some(ident(table)), ident(name))),
        _ => None,
    }
}

pub(super) fn delete(delete: ast::Delete, databases: &Databases) -> Result<Statement> {
    let (ast::FromTable::WithFromKeyword(tables) | ast::FromTable::WithoutKeyword(tables)) = &delete.from;
    refuse(
        delete.using.is_some() || tables.len() != 1 || !delete.tables.is_empty(),
        "DELETE over several tables (write WHERE key IN (query))",
    )?;
    refuse(
        delete.returning.is_some() || delete.output.is_some() || delete.limit.is_some() || !delete.order_by.is_empty(),
        "RETURNING, ORDER BY or LIMIT",
    )?;
    let (table, alias) = changed_table(&tables[0], databases)?;
    let mut all = conjuncts(delete.selection);
    let keyed = all.iter().enumerate().find_map(|(index, condition)| {
        let Expr::InSubquery { expr, subquery, negated: false } = condition else { return None };
        let keys = if let Expr::Tuple(keys) = &**expr { &keys[..] } else { std::slice::from_ref(&**expr) };
        Some((index, keys.iter().map(|key| Some(as_column(key)?.1)).collect::<Option<Vec<Ident>>>()?, subquery.clone()))
    });
    keyed.iter().for_each(|(index, ..)| drop(all.remove(*index)));
    let edit = Edit { alias, assignments: None, condition: conditions(&all, &table.database)?, join: Join::None };
    match keyed {
        Some((_, keys, query)) => {
            write(query, table, Verb::Delete { edit: Edit { join: Join::In(keys.clone()), ..edit }, keys })
        }
        None => Ok(alone(table, edit)),
    }
}

fn alone(table: AttachedTable, edit: Edit) -> Statement {
    Statement::Server(OnServer {
        database: table.database,
        sql: String::new(),
        kind: ServerKind::Rows(table.name, edit),
    })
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
    let (table, alias) = changed_table(&update.table, databases)?;
    let values = list(
        assignments(&update.assignments, &table.database)?.into_iter().map(|(name, value)| format!("{name} = {value}")),
    );
    let all = conjuncts(update.selection);
    let condition = conditions(&all, &table.database)?;
    let edit = Edit { alias: alias.clone(), assignments: Some(values), condition, join: Join::None };
    let Some(ast::UpdateTableFromKind::BeforeSet(from) | ast::UpdateTableFromKind::AfterSet(from)) = update.from else {
        return Ok(alone(table, edit));
    };
    let (query, source) = match &from[..] {
        [TableWithJoins { relation: TableFactor::Derived { alias: Some(name), .. }, joins }] if joins.is_empty() => {
            (select_from(&from[0])?, ident(&name.name))
        }
        [TableWithJoins { relation: TableFactor::Table { name, alias, .. }, joins }] if joins.is_empty() => {
            (select_from(&from[0])?, alias.as_ref().map_or_else(|| column(name), |alias| ident(&alias.name)))
        }
        _ => return Err(Error::invalid("UPDATE takes one query with a name: FROM (SELECT ...) s")),
    };
    let is_of = |expr: &Expr, table: &Ident| {
        as_column(expr).filter(|(before, _)| before.as_ref() == Some(table)).map(|(_, name)| name)
    };
    let key = |own: &Expr, other: &Expr| {
        Some((
            is_of(other, &source)?,
            Usage::Key(as_column(own).filter(|(before, _)| before.as_ref() != Some(&source))?.1),
        ))
    };
    let keys = all.iter().filter_map(|condition| match condition {
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => key(left, right).or_else(|| key(right, left)),
        _ => None,
    });
    let mut columns: Vec<(Ident, Usage)> = keys.collect();
    if columns.is_empty() {
        return Err(Error::invalid("UPDATE ... FROM must match rows on a key").with_help(format!(
            "write WHERE {}.key = {}.key",
            alias.as_str(),
            source.as_str()
        )));
    }
    for assignment in &update.assignments {
        if let (AssignmentTarget::ColumnName(name), Some(value)) =
            (&assignment.target, is_of(&assignment.value, &source))
        {
            columns.push((value, Usage::Value(column(name))));
        }
    }
    let _ = ast::visit_expressions(
        &(update.assignments.into_iter().map(|assignment| assignment.value).chain(all).collect::<Vec<_>>()),
        |expr| {
            columns.extend(
                as_column(expr)
                    .filter(|(before, _)| before.as_ref() != Some(&alias))
                    .map(|(_, name)| (name, Usage::Other)),
            );
            ControlFlow::<()>::Continue(())
        },
    );
    let columns = columns.into_iter().map(|(name, usage)| (name.as_str().to_owned(), usage)).collect();
    write(query, table, Verb::Update { edit: Edit { join: Join::From(source), ..edit }, columns })
}

/// The query that `FROM table` stands for, with its own `ORDER BY` if it has one.
fn select_from(table: &TableWithJoins) -> Result<Box<Query>> {
    if let TableFactor::Derived { subquery, alias: Some(alias), .. } = &table.relation
        && alias.columns.is_empty()
    {
        return Ok(subquery.clone());
    }
    let mut query = select_all(ObjectName(Vec::new()))?;
    if let ast::SetExpr::Select(select) = &mut *query.body {
        select.from = vec![table.clone()];
    }
    Ok(query)
}
