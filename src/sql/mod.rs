//! pramen's SQL: its dialect and statements, parameters, and the defaults that differ from
//! DataFusion's.

mod assignments;
mod clauses;
mod columns;
mod definition;
pub(crate) mod dialect;
mod dml;
mod edit;
pub(crate) mod limits;
mod own;
mod parse;
pub(crate) mod quote;
mod rewrite;
pub(crate) mod secrets;
mod server;
mod summary;
mod table_name;
mod tokens;

use std::collections::HashSet;

use datafusion::sql::parser::{CreateExternalTable, Statement as DfStatement};
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::Query;

pub(crate) use self::clauses::{
    Binding, ColumnUse, Conflict, ConflictUpdate, Edit, Join, OnConflict,
};
pub(crate) use self::edit::whole_row_of_source;
pub(crate) use self::parse::{Names, parse_job};
use self::quote::Ident;
pub(crate) use self::summary::STATEMENTS;
pub(crate) use self::table_name::TableName;
pub(crate) use self::tokens::locate;
use crate::checkpoint::DeliveryOrder;

/// A statement, with what is known of it from its text alone.
#[derive(Debug, Clone)]
pub(crate) struct Parsed {
    pub(crate) statement: Statement,
    pub(crate) references: References,
    /// Its text, with parameters as they were written.
    pub(crate) written: String,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct References {
    /// Every word and quoted name, as SQL reads it.
    pub(crate) words: HashSet<String>,
    pub(crate) has_wildcard: bool,
}

/// What to do if the thing to be created is there already.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfExists {
    Fail,
    Replace,
    Skip,
}

impl IfExists {
    pub(crate) fn new(or_replace: bool, if_not_exists: bool) -> Self {
        match (or_replace, if_not_exists) {
            (true, _) => Self::Replace,
            (_, true) => Self::Skip,
            _ => Self::Fail,
        }
    }
}

/// A table in an attached database.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct AttachedTable {
    pub(crate) database: String,
    pub(crate) name: TableName,
}

#[derive(Debug, Clone)]
pub(crate) enum Statement {
    Attach {
        name: String,
        address: String,
    },
    CreateModel {
        name: String,
        options: Vec<(String, String)>,
        if_exists: IfExists,
    },
    CreateSource {
        name: String,
        definition: Box<CreateExternalTable>,
        options: Vec<(String, String)>,
        if_exists: IfExists,
    },
    CreateView {
        name: String,
        query: Box<Query>,
        columns: Vec<String>,
        if_exists: IfExists,
    },
    CreateSpool {
        name: String,
        options: Vec<(String, String)>,
    },
    DropSpool {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    Drain {
        spool: String,
        write: Box<Write>,
    },
    CreateStanding {
        name: String,
        options: Vec<(String, String)>,
        query: Box<Query>,
        if_exists: IfExists,
    },
    DropStanding {
        name: String,
        if_exists: bool,
    },
    /// Of sources, views and tables in memory.
    Drop {
        names: Vec<String>,
        if_exists: bool,
    },
    Write(Box<Write>),
    /// `EXPLAIN` of a write.
    Explain {
        write: Box<Write>,
        analyze: bool,
    },
    Server(OnServer),
    Assert {
        query: Box<Query>,
        message: String,
    },
    ResetCheckpoint {
        source: String,
        target: Destination,
    },
    Show(Listing),
    Describe(Box<Query>),
    Begin,
    Commit,
    Rollback,
    DataFusion(DfStatement),
}

/// What `SHOW` lists.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Listing {
    Tables,
    Functions,
    Models,
    /// Those whose names start so.
    Settings(String),
}

#[derive(Debug, Clone)]
pub(crate) enum Destination {
    Table(AttachedTable),
    Files(String),
    Spool(String),
}

/// A query, and where its rows go.
#[derive(Debug, Clone)]
pub(crate) struct Write {
    pub(crate) query: Box<Query>,
    pub(crate) destination: Destination,
    pub(crate) verb: Verb,
}

#[derive(Debug, Clone)]
pub(crate) enum Verb {
    Append(Binding),
    Upsert(Binding, Conflict, OnConflict),
    Overwrite(Binding),
    Create(IfExists),
    /// `UPDATE ... FROM`, with the query's columns that it mentions.
    Update {
        edit: Edit,
        columns: Vec<(String, ColumnUse)>,
        order: DeliveryOrder,
    },
    /// `DELETE ... IN`, with the columns that the query's are keys for.
    Delete {
        edit: Edit,
        keys: Vec<Ident>,
        /// The statement with its query in it, if that names nothing but the database's own tables.
        whole: Option<Edit>,
    },
    Copy {
        format: Option<String>,
        partition_by: Vec<String>,
        options: Vec<(String, String)>,
    },
}

impl Write {
    /// The orders in which a drain with this verb may deliver its batches.
    pub(crate) fn delivery_order(&self) -> DeliveryOrder {
        match &self.verb {
            Verb::Upsert(_, _, OnConflict::Replace) => DeliveryOrder::LatestWins,
            Verb::Upsert(_, _, OnConflict::Update(update)) => update.order,
            Verb::Update { order, .. } => *order,
            _ => DeliveryOrder::Any,
        }
    }

    /// Whether the query ends in `ORDER BY`.
    pub(crate) fn is_ordered(&self) -> bool {
        let nested = std::iter::successors(Some(&*self.query), |query| {
            if let ast::SetExpr::Query(inner) = &*query.body {
                Some(inner)
            } else {
                None
            }
        });
        nested.into_iter().any(|query| query.order_by.is_some())
    }
}

/// SQL that the server runs as it stands.
#[derive(Debug, Clone)]
pub(crate) struct OnServer {
    pub(crate) database: String,
    pub(crate) sql: String,
    pub(crate) kind: ServerKind,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum ServerKind {
    /// `CREATE SCHEMA IF NOT EXISTS`, which needs no transaction if it does.
    EnsureSchema(Ident),
    /// `CREATE TABLE IF NOT EXISTS`, likewise.
    EnsureTable(TableName),
    Table(TableName),
    /// `CREATE INDEX` on this table.
    Index(TableName),
    DropTables(Vec<TableName>),
    /// Any other DDL.
    Definition,
    /// An `UPDATE` or a `DELETE` that reads no query of ours. It has no `sql`.
    Rows(TableName, Edit),
    /// `postgres_execute`.
    Anything,
}

impl Statement {
    pub(crate) fn drained_spool(&self) -> Option<&str> {
        if let Self::Drain { spool, .. } = self {
            Some(spool)
        } else {
            None
        }
    }

    /// Whether it may delete rows of a database.
    pub(crate) fn may_remove_rows(&self) -> bool {
        match self {
            Self::Write(write) => {
                matches!(
                    write.verb,
                    Verb::Delete { .. } | Verb::Overwrite(_) | Verb::Create(IfExists::Replace)
                )
            }
            Self::Server(OnServer {
                kind: ServerKind::Rows(_, edit),
                ..
            }) => edit.assignments.is_none(),
            Self::Server(server) => matches!(
                server.kind,
                ServerKind::DropTables(_) | ServerKind::Anything
            ),
            _ => false,
        }
    }

    /// The database that it writes to.
    pub(crate) fn written_database(&self) -> Option<&str> {
        let destination = match self {
            Self::Server(server) => return Some(&server.database),
            Self::Write(write)
            | Self::Drain { write, .. }
            | Self::Explain {
                write,
                analyze: true,
            } => &write.destination,
            Self::ResetCheckpoint { target, .. } => target,
            _ => return None,
        };
        if let Destination::Table(table) = destination {
            Some(&table.database)
        } else {
            None
        }
    }
}

/// A name as SQL reads it: in lower case, unless it is quoted.
fn normal(ident: &ast::Ident) -> String {
    if ident.quote_style.is_some() {
        ident.value.clone()
    } else {
        ident.value.to_ascii_lowercase()
    }
}

pub(crate) fn parts(name: &ast::ObjectName) -> Vec<String> {
    name.0
        .iter()
        .filter_map(ast::ObjectNamePart::as_ident)
        .map(normal)
        .collect()
}

/// The table that `parts` name, if the first is one of `databases`.
pub(crate) fn attached(
    parts: &[String],
    is_database: impl Fn(&str) -> bool,
) -> Option<AttachedTable> {
    let (database, schema, name) = match parts {
        [database, name] => (database, None, name),
        [database, schema, name] => (database, Some(Ident::new(schema)), name),
        _ => return None,
    };
    is_database(database).then(|| AttachedTable {
        database: database.clone(),
        name: TableName {
            schema,
            name: Ident::new(name),
        },
    })
}
