//! A parsed statement in a few readable lines, for snapshots.
//!
//! The first line says what kind of statement it is. Queries, and expressions for the server,
//! follow as the SQL that they print.

use std::fmt::Display;

use crate::sql::quote::{joined, list};
use crate::sql::statement::{
    Binding, ColumnUse, Conflict, ConflictUpdate, Destination, Edit, Join, OnConflict, OnServer,
    ServerKind, Statement, Verb, Write,
};

pub(super) fn outline(statement: &Statement) -> String {
    match statement {
        Statement::Attach { name, address } => format!("attach {name} at {address}"),
        Statement::CreateMacro { name, .. } => format!("macro {name}"),
        Statement::CreateModel {
            name,
            options,
            if_exists,
        } => {
            format!("model {name} ({if_exists:?}) {}", pairs(options))
        }
        Statement::CreateSource {
            name,
            definition,
            options,
            if_exists,
        } => {
            let format = &definition.file_type;
            format!(
                "source {name} ({if_exists:?}) of {format} {}",
                pairs(options)
            )
        }
        Statement::CreateView {
            name,
            query,
            columns,
            if_exists,
        } => {
            format!(
                "view {name} ({if_exists:?}) [{}]\nquery: {query}",
                list(columns)
            )
        }
        Statement::CreateSpool { name, options } => format!("spool {name} {}", pairs(options)),
        Statement::DropSpool {
            name,
            if_exists,
            cascade,
        } => {
            format!(
                "drop spool {name}{}",
                flags(&[("if_exists", *if_exists), ("cascade", *cascade)])
            )
        }
        Statement::Drain {
            spool,
            write: inner,
        } => format!("drain {spool}: {}", write(inner)),
        Statement::CreateStanding {
            name,
            options,
            query,
            if_exists,
        } => {
            format!(
                "standing {name} ({if_exists:?}) {}\nquery: {query}",
                pairs(options)
            )
        }
        Statement::DropStanding { name, if_exists } => {
            format!(
                "drop standing {name}{}",
                flags(&[("if_exists", *if_exists)])
            )
        }
        Statement::Drop { names, if_exists } => {
            format!(
                "drop {}{}",
                list(names),
                flags(&[("if_exists", *if_exists)])
            )
        }
        Statement::Write(inner) => write(inner),
        Statement::Explain {
            write: inner,
            analyze,
        } => {
            format!(
                "explain{}: {}",
                flags(&[("analyze", *analyze)]),
                write(inner)
            )
        }
        Statement::Server(server) => on_server(server),
        Statement::Assert { query, message } => format!("assert '{message}'\nquery: {query}"),
        Statement::ResetCheckpoint {
            source,
            target,
            chosen,
        } => {
            let chosen = chosen.as_ref().map(|query| format!("\nquery: {query}"));
            format!(
                "reset {source} for {}{}",
                destination(target),
                chosen.unwrap_or_default()
            )
        }
        Statement::Show(listing) => format!("show {listing:?}"),
        Statement::Describe(query) => format!("describe: {query}"),
        Statement::Begin => "begin".to_owned(),
        Statement::Commit => "commit".to_owned(),
        Statement::Rollback => "rollback".to_owned(),
        Statement::DataFusion(statement) => format!("datafusion: {statement}"),
    }
}

fn pairs(pairs: &[(impl Display, impl Display)]) -> String {
    format!(
        "[{}]",
        list(pairs.iter().map(|(key, value)| format!("{key} = {value}")))
    )
}

/// The name of each flag that is set, as ` +name`.
fn flags(flags: &[(&str, bool)]) -> String {
    let set = flags.iter().filter(|(_, is_set)| *is_set);
    joined(set.map(|(name, _)| format!(" +{name}")), "")
}

/// A line of its own for `value`, if there is one.
fn line(label: &str, value: Option<impl Display>) -> String {
    value
        .map(|value| format!("\n{label}: {value}"))
        .unwrap_or_default()
}

fn destination(destination: &Destination) -> String {
    match destination {
        Destination::Table(table) => table.name.plain(&table.database),
        Destination::Files(path) => format!("files {path}"),
        Destination::Spool(name) => format!("spool {name}"),
    }
}

fn write(write: &Write) -> String {
    let to = destination(&write.destination);
    let verb = match &write.verb {
        Verb::Append(columns) => format!("append to {to} {}", binding(columns)),
        Verb::Overwrite(columns) => format!("overwrite {to} {}", binding(columns)),
        Verb::Upsert(columns, key, action) => {
            format!(
                "upsert {to} {} on {}: {}",
                binding(columns),
                conflict(key),
                on_conflict(action)
            )
        }
        Verb::Create(if_exists) => format!("create {to} ({if_exists:?})"),
        Verb::Update {
            edit: server_part,
            columns,
            order,
        } => {
            let columns = list(columns.iter().map(|(name, usage)| column_use(name, usage)));
            format!(
                "update {to} in order {order:?}{}\ncolumns: {columns}",
                edit(server_part)
            )
        }
        Verb::Delete {
            edit: server_part,
            columns,
            whole,
        } => {
            let whole = line("whole", whole.as_ref().map(|whole| &whole.condition));
            let uses = columns.iter().map(|(name, usage)| column_use(name, usage));
            let columns = line("columns", (!columns.is_empty()).then(|| list(uses)));
            format!("delete from {to}{}{columns}{whole}", edit(server_part))
        }
        Verb::Merge(merge) => format!("merge into {to} on {}", merge.on),
        Verb::Copy {
            format,
            partition_by,
            options,
        } => {
            let format = format.as_deref().unwrap_or("its extension");
            format!(
                "copy to {to} as {format} by [{}] {}",
                list(partition_by),
                pairs(options)
            )
        }
    };
    format!("{verb}\nquery: {}", write.query)
}

fn binding(binding: &Binding) -> String {
    match binding {
        Binding::Positional => "by position".to_owned(),
        Binding::Listed(columns) => format!("[{}]", list(columns)),
        Binding::ByName(columns) => format!("by name [{}]", list(columns)),
    }
}

fn conflict(conflict: &Conflict) -> String {
    match conflict {
        Conflict::PrimaryKey => "the primary key".to_owned(),
        Conflict::Columns(columns) => list(columns),
        Conflict::Partial { columns, condition } => format!("{} where {condition}", list(columns)),
        Conflict::Constraint(name) => format!("constraint {name}"),
    }
}

fn on_conflict(action: &OnConflict) -> String {
    match action {
        OnConflict::Replace => "replace".to_owned(),
        OnConflict::Nothing => "nothing".to_owned(),
        OnConflict::Update(update) => conflict_update(update),
    }
}

fn conflict_update(update: &ConflictUpdate) -> String {
    let flags = flags(&[
        ("sets_default", update.sets_default),
        ("takes_parts", update.takes_parts),
        ("counts_repeats", update.counts_repeats),
    ]);
    let excluded = update
        .excluded
        .as_ref()
        .map_or("the whole row".to_owned(), list);
    [
        format!("update\norder: {:?}{flags}", update.order),
        line("alias", update.alias.as_ref()),
        line("set", Some(pairs(&update.assignments))),
        line("where", update.condition.as_ref()),
        line("excluded", Some(excluded)),
    ]
    .concat()
}

fn edit(edit: &Edit) -> String {
    let join = match &edit.join {
        Join::None => None,
        Join::In { keys, is_negated } => {
            let keys = list(keys.iter().map(|key| &key.value));
            Some(format!("in {keys}{}", flags(&[("not", *is_negated)])))
        }
        Join::Exists {
            alias,
            condition,
            is_negated,
        } => Some(format!(
            "exists {alias} where {condition}{}",
            flags(&[("not", *is_negated)])
        )),
        Join::From {
            alias,
            has_other_conditions,
            counts_repeats,
            ..
        } => {
            let flags = flags(&[
                ("has_other_conditions", *has_other_conditions),
                ("counts_repeats", *counts_repeats),
            ]);
            Some(format!("from {alias}{flags}"))
        }
    };
    [
        line("alias", edit.alias.as_ref()),
        line("set", edit.assignments.as_ref()),
        line("where", Some(&edit.condition)),
        line("join", join),
    ]
    .concat()
}

fn column_use(name: &str, usage: &ColumnUse) -> String {
    match usage {
        ColumnUse::Key(column) => format!("{name} matches {column}"),
        ColumnUse::Value(column) => format!("{name} sets {column}"),
        ColumnUse::SharedValue(column) => format!("{name} also sets {column}"),
        ColumnUse::Other => name.to_owned(),
    }
}

fn on_server(server: &OnServer) -> String {
    let action = format!("{} in {}", server.action(), server.database);
    let subject = match &server.kind {
        ServerKind::Rows(table, rows) => return format!("{action}, of {table}{}", edit(rows)),
        ServerKind::EnsureSchema(name) => format!(", ensuring {name}"),
        ServerKind::EnsureTable(name) => format!(", ensuring {name}"),
        ServerKind::CreateTable(name) | ServerKind::CreateIndex(name) => format!(", of {name}"),
        ServerKind::DropTables(names) => format!(", of {}", list(names)),
        ServerKind::Definition(..) | ServerKind::Execute => String::new(),
    };
    format!("{action}{subject}\nsql: {}", server.sql)
}
