//! From a write's verb to its target in PostgreSQL, and to the columns that the query's go into.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::logical_expr::LogicalPlan;

use super::Session;
use super::definitions::Relation;
use super::runs::Attempt;
use crate::postgres::write::PostgresTarget;
use crate::postgres::{Database, Table, Transaction};
use crate::sql::{ColumnUse, Join, Verb, Write, whole_row_of_source};
use crate::{Error, Result};

pub(super) fn names(plan: &LogicalPlan) -> Vec<&str> {
    plan.schema()
        .fields()
        .iter()
        .map(|field| field.name().as_str())
        .collect()
}

/// What a staged statement does with each of the query's columns; nothing for one that it does not
/// use.
pub(super) fn usages(verb: &Verb, names: &[&str]) -> Result<Vec<Option<ColumnUse>>> {
    match verb {
        Verb::Update { columns, .. } => Ok(names
            .iter()
            .map(|name| {
                columns
                    .iter()
                    .find(|(used, _)| used == name)
                    .map(|(_, usage)| usage.clone())
            })
            .collect()),
        Verb::Delete { keys, .. } if keys.len() == names.len() => {
            Ok(keys.iter().cloned().map(ColumnUse::Key).map(Some).collect())
        }
        _ => Err(Error::invalid(
            "the query after IN must have one column for each key",
        )),
    }
}

/// The column of `table` that each column of `plan` goes into.
pub(super) fn target_fields(
    verb: &Verb,
    table: &Table,
    plan: &LogicalPlan,
) -> Result<Vec<Option<Field>>> {
    match verb {
        Verb::Append(binding) | Verb::Upsert(binding, ..) | Verb::Overwrite(binding) => Ok(binding
            .columns(table, &names(plan))?
            .iter()
            .map(|column| Some(column.pg_type.field("")))
            .collect()),
        _ => usages(verb, &names(plan))?
            .into_iter()
            .map(|usage| {
                Ok(usage
                    .unwrap_or(ColumnUse::Other)
                    .pg_type(table)?
                    .map(|pg_type| pg_type.field("")))
            })
            .collect(),
    }
}

impl Session {
    pub(super) async fn target(
        &self,
        write: &Write,
        database: &Database,
        table: Arc<Table>,
        rows: &Schema,
        may_read_target: bool,
        attempt: &Attempt<'_>,
    ) -> Result<PostgresTarget> {
        let (name, settings) = (&*database.name, self.settings());
        match &write.verb {
            Verb::Upsert(binding, conflict, action) => PostgresTarget::upsert(
                name,
                table,
                binding,
                rows,
                (conflict, action),
                write.is_ordered(),
            ),
            Verb::Overwrite(binding) => PostgresTarget::overwrite(
                name,
                table,
                binding,
                rows,
                settings.allow_empty_overwrite,
                may_read_target,
            ),
            Verb::Append(binding) => {
                let mut target = PostgresTarget::append(name, table, binding, rows)?;
                if let Some(connections) = settings
                    .connections
                    .filter(|connections| *connections > 1 && !attempt.is_repeat)
                {
                    database.check_can_prepare().await?;
                    let spread = if self.is_alone_on(database, attempt) {
                        target.spread(connections)
                    } else {
                        Err("it is not the run's only statement on its database")
                    };
                    spread.unwrap_or_else(|why| {
                        self.events
                            .notice(format!("this append takes one connection, because {why}"))
                    });
                }
                Ok(target)
            }
            Verb::Update { edit, .. } | Verb::Delete { edit, .. } => {
                let names: Vec<&str> = rows
                    .fields()
                    .iter()
                    .map(|field| field.name().as_str())
                    .collect();
                if let (Verb::Update { columns, .. }, Join::From { alias, .. }) =
                    (&write.verb, &edit.join)
                {
                    let is_column = names.contains(&alias.as_str()) || table.column(alias).is_ok();
                    if !is_column && columns.iter().any(|(name, _)| name == alias.as_str()) {
                        return Err(whole_row_of_source(alias.as_str()));
                    }
                }
                let named = |(index, usage): (usize, Option<ColumnUse>)| match (&write.verb, usage)
                {
                    (Verb::Delete { .. }, usage) => (
                        format!("key {}", index + 1),
                        usage.unwrap_or(ColumnUse::Other),
                    ),
                    (_, usage) => (names[index].to_owned(), usage.unwrap_or(ColumnUse::Other)),
                };
                let columns: Vec<(String, ColumnUse)> = usages(&write.verb, &names)?
                    .into_iter()
                    .enumerate()
                    .map(named)
                    .collect();
                PostgresTarget::change(
                    name,
                    table,
                    rows,
                    &columns,
                    edit.clone(),
                    write.is_ordered(),
                )
            }
            Verb::Create(_) | Verb::Copy { .. } => Err(Error::invalid(
                "this statement does not write an existing table",
            )),
        }
    }

    /// Whether no other statement of the run has written to `database`, or may yet use it.
    fn is_alone_on(&self, database: &Database, attempt: &Attempt) -> bool {
        let may_use = |word: &String| {
            self.databases
                .get(word)
                .is_some_and(|other| other.name == database.name)
                || matches!(
                    self.definitions.relations.get(word),
                    Some(Relation::View(_))
                )
        };
        let is_used_later = attempt.later.is_none_or(|later| {
            later.iter().any(|parsed| {
                parsed.references.words.iter().any(may_use)
                    || parsed
                        .statement
                        .written_database()
                        .is_some_and(|name| may_use(&name.to_owned()))
            })
        });
        Transaction::find(&attempt.run, database).is_none() && !is_used_later
    }
}
