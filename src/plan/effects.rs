//! What a statement does outside the session, as far as its syntax tells. A run needs this for all
//! of its statements before the first is planned.

use datafusion::sql::parser::Statement as DfStatement;

use super::query::statement_of;
use crate::catalog::{Catalog, Relation};
use crate::sql::{Destination, IfExists, OnServer, ServerKind, ServerQuery, Statement, Verb};

/// What a run must prepare for before it executes a statement.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Effects {
    /// The name of the attached database that it writes to.
    pub(crate) written_database: Option<String>,
    /// It may delete rows of that database.
    pub(crate) may_remove_rows: bool,
    pub(crate) stores_in_spool: bool,
    pub(crate) writes_files: bool,
    /// It is a `ROLLBACK`.
    pub(crate) rolls_back: bool,
}

impl Effects {
    pub(crate) fn of(statement: &Statement) -> Self {
        match statement {
            Statement::Write(write) => Self::of_write(&write.destination, &write.verb),
            Statement::Drain { write, .. }
            | Statement::Explain {
                write,
                analyze: true,
            } => Self::in_database_of(&write.destination),
            Statement::ResetCheckpoint { target, .. } => Self::in_database_of(target),
            Statement::Server(server) => Self::of_server(server),
            Statement::Rollback => Self {
                rolls_back: true,
                ..Self::default()
            },
            _ => Self::default(),
        }
    }

    pub(super) fn of_write(target: &Destination, verb: &Verb) -> Self {
        Self {
            may_remove_rows: verb.deletes()
                || matches!(verb, Verb::Overwrite(_) | Verb::Create(IfExists::Replace)),
            stores_in_spool: matches!(target, Destination::Spool(_)),
            writes_files: matches!(target, Destination::Files(_)),
            ..Self::in_database_of(target)
        }
    }

    fn of_server(server: &OnServer) -> Self {
        let may_remove_rows = match &server.kind {
            ServerKind::Rows(_, edit) => edit.assignments.is_none(),
            kind => matches!(kind, ServerKind::DropTables(_) | ServerKind::Execute),
        };
        Self {
            written_database: Some(server.database.clone()),
            may_remove_rows,
            ..Self::default()
        }
    }

    fn in_database_of(target: &Destination) -> Self {
        match target {
            Destination::Table(table) => Self {
                written_database: Some(table.database.clone()),
                ..Self::default()
            },
            Destination::Files(_) | Destination::Spool(_) => Self::default(),
        }
    }
}

/// Whether `statement`, which is still to be planned, may read or write a database whose name
/// `is_database` picks. Any view counts as reading it.
pub(crate) fn may_use_database(
    statement: &Statement,
    catalog: &Catalog,
    is_database: impl Fn(&str) -> bool,
) -> bool {
    if Effects::of(statement)
        .written_database
        .is_some_and(|name| is_database(&name))
    {
        return true;
    }
    let Some(query) = query_in(statement) else {
        return false;
    };
    let Ok(tables) = catalog.state.resolve_table_references(&query) else {
        return true;
    };
    tables.iter().any(|table| match &table.to_vec()[..] {
        [name] if name == ServerQuery::FUNCTION => true,
        [name] => matches!(
            catalog.definitions.relations.get(name),
            Some(Relation::View(_))
        ),
        parts => parts.first().is_some_and(|name| is_database(name)),
    })
}

fn query_in(statement: &Statement) -> Option<DfStatement> {
    match statement {
        Statement::Write(write)
        | Statement::Drain { write, .. }
        | Statement::Explain { write, .. } => Some(statement_of(&write.query)),
        Statement::CreateView { query, .. }
        | Statement::CreateStanding { query, .. }
        | Statement::Assert { query, .. }
        | Statement::Describe(query) => Some(statement_of(query)),
        Statement::DataFusion(statement) => Some(statement.clone()),
        _ => None,
    }
}
