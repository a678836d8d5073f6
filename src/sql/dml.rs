//! `INSERT` and `CREATE TABLE AS`. Only the query of each goes to DataFusion, whose own `INSERT`
//! casts with loss.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ConflictTarget, DoUpdate, ObjectName, OnConflictAction, OnInsert, Query,
    SqliteOnConflict,
};

use super::assignments::{Combination, assignments, written_column};
use super::columns::{Column, columns_in, is_default, operands};
use super::parse::{Databases, query_of};
use super::quote::{Ident, list};
use super::server::{Range, Scope};
use super::tokens::InsertWords;
use super::{
    AttachedTable, Binding, Conflict, ConflictUpdate, Destination, IfExists, OnConflict, Statement,
    Verb, Write, attached, normal, parts, rewrite,
};
use crate::{Error, Result};

const EXCLUDED: &str = "excluded";

pub(super) fn target(name: &ObjectName, databases: &Databases) -> Result<AttachedTable> {
    let table = attached(&parts(name), |name| databases.contains(name));
    table.ok_or_else(|| {
        Error::invalid(format!("`{name}` is not a table in an attached database"))
            .with_help("ATTACH the database AS pg first, and write pg.table or pg.schema.table")
            .about(
                &parts(name).into_iter().next().unwrap_or_default(),
                databases,
            )
    })
}

pub(super) fn refuse(is_there: bool, clause: &str) -> Result<()> {
    if is_there {
        Err(Error::invalid(format!("{clause} is not supported here")))
    } else {
        Ok(())
    }
}

fn ident(name: &ast::Ident) -> Ident {
    Ident::new(&normal(name))
}

fn column(name: &ObjectName) -> Ident {
    Ident::new(&parts(name).pop().unwrap_or_default())
}

pub(super) fn write(mut query: Box<Query>, table: AttachedTable, verb: Verb) -> Result<Statement> {
    rewrite::apply(&mut query)?;
    Ok(Statement::Write(Box::new(Write {
        query,
        destination: Destination::Table(table),
        verb,
    })))
}

/// `ON CONFLICT ... DO UPDATE`, on the table `target` of `database`.
fn conflict_update(
    update: &DoUpdate,
    database: &str,
    target: Range,
    alias: Option<Ident>,
) -> Result<ConflictUpdate> {
    let assignments = assignments(&update.assignments, &target)?;
    let expressions = || {
        assignments
            .iter()
            .map(|assignment| assignment.value)
            .chain(&update.selection)
    };
    let scope = Scope::new(database, target, None, expressions());
    let is_new = |column: &Column| column.qualifier == [EXCLUDED] || column.may_be_row_of(EXCLUDED);
    let conditions: Vec<_> = update
        .selection
        .iter()
        .flat_map(|all| operands(all, &BinaryOperator::And))
        .collect();
    let mentioned: Vec<Column> = expressions().flat_map(columns_in).filter(is_new).collect();
    let reads_old_row = |column: &Column| {
        scope.target.answers_to(&column.qualifier) || column.may_be_row_of(&scope.target.name)
    };
    let combination = Combination {
        assignments: &assignments,
        conditions: &conditions,
        is_new: &is_new,
    };
    Ok(ConflictUpdate {
        alias,
        assignments: assignments
            .iter()
            .map(|assignment| Ok((Ident::new(&assignment.column), scope.sql(assignment.value)?)))
            .collect::<Result<_>>()?,
        condition: update
            .selection
            .as_ref()
            .map(|condition| scope.sql(condition))
            .transpose()?,
        sets_default: assignments
            .iter()
            .any(|assignment| is_default(assignment.value)),
        heeds_old_row: update.selection.is_some()
            || expressions()
                .flat_map(columns_in)
                .any(|column| reads_old_row(&column)),
        excluded: mentioned
            .iter()
            .map(|column| {
                column
                    .name
                    .as_deref()
                    .filter(|_| !column.may_be_row_of(EXCLUDED))
                    .map(Ident::new)
            })
            .collect(),
        counts_repeats: combination.counts_repeats(),
        order: combination.delivery_order(),
    })
}

pub(super) fn insert(
    insert: ast::Insert,
    words: &InsertWords,
    databases: &Databases,
) -> Result<Statement> {
    let (ast::TableObject::TableName(name), Some(mut query)) = (&insert.table, insert.source)
    else {
        return Err(Error::invalid(
            "INSERT needs a table, and a query or VALUES",
        ));
    };
    let table = target(name, databases)?;
    refuse(
        insert.returning.is_some() || insert.output.is_some(),
        "RETURNING",
    )?;
    refuse(insert.partitioned.is_some(), "PARTITION")?;
    refuse(
        insert.ignore || insert.replace_into || insert.insert_alias.is_some(),
        "MySQL's form of INSERT",
    )?;
    let range = Range::of_table(name, words.alias.as_ref());
    let listed = insert
        .columns
        .iter()
        .map(|name| Ok(Ident::new(&written_column(name, &range)?)));
    let listed: Vec<Ident> = listed.collect::<Result<_>>()?;
    let binding = match (words.by_name, listed.is_empty()) {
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
                Some(ConflictTarget::Columns(columns)) => {
                    Conflict::Columns(columns.iter().map(ident).collect())
                }
                Some(ConflictTarget::OnConstraint(name)) => Conflict::Constraint(column(name)),
            };
            let action = match &clause.action {
                OnConflictAction::DoNothing => OnConflict::Nothing,
                OnConflictAction::DoUpdate(update) => OnConflict::Update(conflict_update(
                    update,
                    &table.database,
                    range,
                    words.alias.as_ref().map(ident),
                )?),
            };
            Verb::Upsert(binding, conflict, action)
        }
        _ => {
            return Err(Error::invalid(
                "an INSERT takes at most one of OR REPLACE, OVERWRITE and ON CONFLICT",
            ));
        }
    };
    rewrite::keep_values_as_written(&mut query);
    write(query, table, verb)
}

/// An `INSERT` into a spool, whose columns are those of the query.
pub(super) fn store(insert: ast::Insert) -> Result<Statement> {
    let (ast::TableObject::TableName(name), Some(mut query)) = (&insert.table, insert.source)
    else {
        return Err(Error::invalid("INSERT needs a query or VALUES"));
    };
    if insert.overwrite
        || insert.or.is_some()
        || insert.on.is_some()
        || insert.returning.is_some()
        || insert.ignore
        || insert.replace_into
    {
        return Err(Error::invalid("a spool takes only a plain INSERT")
            .with_help("an upsert belongs in its DRAIN"));
    }
    if !insert.columns.is_empty() {
        let columns = list(insert.columns.iter().map(column));
        let mut named = query_of(&format!(
            "WITH _rows ({columns}) AS (SELECT 1) SELECT * FROM _rows"
        ))
        .map_err(Error::invalid)?;
        named
            .with
            .iter_mut()
            .for_each(|with| std::mem::swap(&mut with.cte_tables[0].query, &mut query));
        query = named;
    }
    rewrite::apply(&mut query)?;
    let destination = Destination::Spool(parts(name).concat());
    Ok(Statement::Write(Box::new(Write {
        query,
        destination,
        verb: Verb::Append(Binding::ByName(Vec::new())),
    })))
}

pub(super) fn create(create: ast::CreateTable, databases: &Databases) -> Result<Statement> {
    let table = target(&create.name, databases)?;
    refuse(create.temporary, "TEMPORARY")?;
    match create.query {
        Some(query)
            if create.columns.is_empty()
                && create.constraints.is_empty()
                && create.partition_by.is_none() =>
        {
            write(
                query,
                table,
                Verb::Create(IfExists::new(create.or_replace, create.if_not_exists)),
            )
        }
        Some(_) => Err(
            Error::invalid("CREATE TABLE takes either columns or a query")
                .with_help("create the table, then INSERT into it"),
        ),
        None => Err(Error::invalid("CREATE OR REPLACE TABLE needs a query")
            .with_help("use DROP TABLE IF EXISTS, then CREATE TABLE")),
    }
}
