//! `INSERT` into a table of an attached database, or into a spool.
//!
//! Only the query goes to DataFusion, whose own `INSERT` casts with loss.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    ConflictTarget, ObjectName, OnConflictAction, OnInsert, SqliteOnConflict,
};

use super::assignments::written_column;
use super::insert_words::InsertWords;
use super::known_names::Names;
use super::on_conflict::conflict_update;
use super::{templates, unsupported, write};
use crate::sql::names::{parts, server_ident};
use crate::sql::quote::Ident;
use crate::sql::rewrite::keep_values_as_written;
use crate::sql::server::{Relation, Scope, ServerExpr};
use crate::sql::statement::{Binding, Conflict, Destination, OnConflict, Statement, Verb};
use crate::{Error, Result};

/// An append, an upsert or an overwrite of a table in an attached database.
pub(super) fn into_table(
    insert: ast::Insert,
    words: &InsertWords,
    names: &Names,
) -> Result<Statement> {
    let (ast::TableObject::TableName(name), Some(mut query)) = (&insert.table, insert.source)
    else {
        return Err(Error::invalid("INSERT needs a table, and a query or VALUES").with_help(
            "in place of DEFAULT VALUES, give one column a value: the others get their defaults",
        ));
    };
    let table = names.table(name)?;
    if insert.returning.is_some() || insert.output.is_some() {
        return Err(unsupported("RETURNING"));
    }
    if insert.partitioned.is_some() {
        return Err(unsupported("PARTITION"));
    }
    if insert.ignore || insert.replace_into || insert.insert_alias.is_some() {
        return Err(unsupported("MySQL's form of INSERT"));
    }
    let target = Relation::of_table(name, words.alias.as_ref());
    let binding = binding(&insert.columns, words.by_name, &target)?;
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
            let conflict = match (
                conflict(clause.conflict_target.as_ref()),
                &words.index_condition,
            ) {
                (Conflict::Columns(columns), Some(condition)) => {
                    let scope = Scope::new(&table.database, target.clone(), None, [condition]);
                    let condition = ServerExpr::try_new(condition, &scope)?.unqualified();
                    Conflict::Partial { columns, condition }
                }
                (conflict, _) => conflict,
            };
            let action = match &clause.action {
                OnConflictAction::DoNothing => OnConflict::Nothing,
                OnConflictAction::DoUpdate(update) => {
                    let alias = words.alias.as_ref().map(server_ident);
                    OnConflict::Update(conflict_update(update, &table.database, target, alias)?)
                }
            };
            Verb::Upsert(binding, conflict, action)
        }
        _ => {
            return Err(Error::invalid(
                "an INSERT takes at most one of OR REPLACE, OVERWRITE and ON CONFLICT",
            ));
        }
    };
    keep_values_as_written(&mut query);
    write(query, Destination::Table(table), verb)
}

/// An append to `spool`, whose columns are those of the query. A list of columns renames them.
pub(super) fn into_spool(insert: ast::Insert, spool: String) -> Result<Statement> {
    let Some(mut query) = insert.source else {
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
        let columns: Vec<Ident> = insert.columns.iter().map(last_part).collect();
        query = templates::with_column_names(query, &columns)?;
    }
    let verb = Verb::Append(Binding::ByName(Vec::new()));
    write(query, Destination::Spool(spool), verb)
}

fn binding(columns: &[ObjectName], by_name: bool, target: &Relation) -> Result<Binding> {
    let mut listed = Vec::new();
    for column in columns {
        listed.push(Ident::new(&written_column(column, target)?));
    }
    Ok(if by_name {
        Binding::ByName(listed)
    } else if listed.is_empty() {
        Binding::Positional
    } else {
        Binding::Listed(listed)
    })
}

fn conflict(target: Option<&ConflictTarget>) -> Conflict {
    match target {
        None => Conflict::PrimaryKey,
        Some(ConflictTarget::Columns(columns)) => {
            Conflict::Columns(columns.iter().map(server_ident).collect())
        }
        Some(ConflictTarget::OnConstraint(name)) => Conflict::Constraint(last_part(name)),
    }
}

fn last_part(name: &ObjectName) -> Ident {
    Ident::new(&parts(name).pop().unwrap_or_default())
}
