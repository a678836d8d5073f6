//! `INSERT OR REPLACE` and `ON CONFLICT`: stage the rows, join away the unchanged ones, then update
//! the changed and insert the new.
//!
//! The server's own `ON CONFLICT` is not used: it rewrites or locks every row that it meets, burns
//! sequence values, and fails on deferrable keys and on omitted `NOT NULL` columns.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};
use tokio_postgres::error::SqlState;

use super::copy::Copy;
use super::distinct::Distinct;
use super::edit::stamping;
use super::stage::{Stage, analyze, types_of};
use super::{Binding, Ending, PostgresTarget, Verb, Writer, ending};
use crate::postgres::catalog::{Column, Table};
use crate::postgres::encode::Encoding;
use crate::postgres::failure::has_code;
use crate::postgres::quote::{Ident, joined, list, qualified};
use crate::postgres::transaction::in_utc;
use crate::postgres::types::PgType;
use crate::postgres::undo::Journal;
use crate::value::name::listed;
use crate::{Error, Fault, Result};

/// How often a merge starts over because other writers added or removed its keys.
const MOST_MERGES: usize = 8;
const IS_NEW: &str = "_pramen_is_new";

/// What rows are matched on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Conflict {
    PrimaryKey,
    Columns(Vec<Ident>),
    Constraint(Ident),
}

/// What becomes of a row that is there already.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum OnConflict {
    /// It takes every value that the query supplies.
    Replace,
    Nothing,
    /// SQL for the server, in which the table is `alias` and the new row is `excluded`.
    Update {
        alias: Ident,
        assignments: Vec<(Ident, String)>,
        condition: Option<String>,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Upsert {
    pub(super) table: Arc<Table>,
    pub(super) keys: Vec<Ident>,
    alias: Ident,
    assignments: Vec<(Ident, String)>,
    /// True of an existing row that is to be updated.
    changes: String,
    /// It holds the user's own expressions.
    is_custom: bool,
    /// They have a condition, or read the row that is there.
    heeds_old_row: bool,
    is_ordered: bool,
    /// True of an existing row that the query must not meet.
    forbidden: Option<String>,
}

fn keys(table: &Table, conflict: &Conflict) -> Result<Vec<Ident>> {
    let name = table.name.name.as_str();
    let key = table.keys.iter().find(|key| match conflict {
        Conflict::PrimaryKey => key.is_primary,
        Conflict::Columns(columns) => {
            key.columns.iter().all(|column| columns.contains(column))
                && columns.iter().all(|column| key.columns.contains(column))
        }
        Conflict::Constraint(constraint) => key.name == *constraint,
    });
    key.map(|key| key.columns.clone()).ok_or_else(|| match conflict {
        Conflict::PrimaryKey => Error::invalid(format!("table `{name}` has no primary key to match rows on"))
            .with_help("add one, or name the columns of a unique index in ON CONFLICT (...)"),
        Conflict::Columns(columns) => Error::invalid(format!(
            "table `{name}` has no unique index on exactly {}",
            listed(columns.iter().map(Ident::as_str))
        ))
        .with_help(format!("CREATE UNIQUE INDEX ON {} ({})", table.name, list(columns))),
        Conflict::Constraint(constraint) => Error::invalid(format!(
            "table `{name}` has no unique constraint `{}` over plain columns",
            constraint.as_str()
        )),
    })
}

/// True unless every column is, byte for byte, its new value: `1.0` is not `1.00`, and `json` has no `=`.
fn differs(alias: &Ident, assignments: &[(&Column, &String)]) -> String {
    let has_one_form = |column: &Column| {
        matches!(
            column.pg_type,
            PgType::Bool
                | PgType::Int2
                | PgType::Int4
                | PgType::Int8
                | PgType::Date
                | PgType::Time
                | PgType::Timestamp { .. }
                | PgType::Uuid
                | PgType::Bytea
        )
    };
    let is_plain_text = |column: &Column| {
        matches!(column.unbounded_sql_type.as_str(), "text" | "character varying") && column.collation.is_empty()
    };
    let sides = |(column, value): &(&Column, &String)| {
        (format!("{alias}.{}", column.name), format!("({value})::{}", column.sql_type))
    };
    // For most types `=` says the same, and is much cheaper than building two records.
    let (plain, others): (Vec<_>, Vec<_>) =
        assignments.iter().partition(|(column, _)| has_one_form(column) || is_plain_text(column));
    let (old, new): (Vec<String>, Vec<String>) = others.into_iter().map(sides).unzip();
    let images = (!old.is_empty()).then(|| format!("record_image_ne(ROW({}), ROW({}))", list(old), list(new)));
    joined(
        plain
            .into_iter()
            .map(sides)
            .map(|(old, new)| format!("{old} IS DISTINCT FROM {new}"))
            .chain(images)
            .chain(["false".to_owned()]),
        " OR ",
    )
}

impl PostgresTarget {
    pub(crate) fn upsert(
        database: &str,
        table: Arc<Table>,
        binding: &Binding,
        rows: &Schema,
        (conflict, action): (&Conflict, &OnConflict),
        is_ordered: bool,
    ) -> Result<Self> {
        let mut encodings = binding.encodings(&table, rows)?;
        let keys = keys(&table, conflict)?;
        for key in &keys {
            let missing = || Error::invalid(format!("the query has no value for the key column `{}`", key.as_str()));
            encodings.iter_mut().find(|encoding| encoding.name == *key).ok_or_else(missing)?.never_null =
                Some("is not allowed in a key: the row could never be matched again".to_owned());
        }
        let (alias, assignments, condition) = match action {
            OnConflict::Update { alias, assignments, condition } => {
                (alias.clone(), assignments.clone(), condition.as_deref())
            }
            OnConflict::Nothing => (Ident::new("target"), Vec::new(), None),
            OnConflict::Replace => {
                let is_settable = |name: &&Ident| {
                    !keys.contains(name) && table.column(name).is_ok_and(|column| !column.is_always_identity)
                };
                (
                    Ident::new("target"),
                    encodings
                        .iter()
                        .map(|encoding| &encoding.name)
                        .filter(is_settable)
                        .map(|name| (name.clone(), format!("excluded.{name}")))
                        .collect(),
                    None,
                )
            }
        };
        let columns =
            assignments.iter().map(|(name, value)| Ok((table.column(name)?, value))).collect::<Result<Vec<_>>>()?;
        // What a default will be cannot be known beforehand.
        let differs = if assignments.iter().any(|(_, value)| value.eq_ignore_ascii_case("default")) {
            "true".to_owned()
        } else {
            differs(&alias, &columns)
        };
        let changes = format!("({}) AND ({differs})", condition.unwrap_or("true"));
        let reads_old =
            |value: &str| value.replace("excluded.", "").replace('"', "").contains(&format!("{}.", alias.as_str()));
        let heeds_old_row = condition.is_some() || assignments.iter().any(|(_, value)| reads_old(value));
        let is_custom = matches!(action, OnConflict::Update { .. });
        Ok(Self {
            database: database.to_owned(),
            name: table.name.clone(),
            encodings,
            verb: Verb::Upsert(Upsert {
                table,
                keys,
                alias,
                assignments,
                changes,
                is_custom,
                heeds_old_row,
                is_ordered,
                forbidden: None,
            }),
        })
    }

    /// The rows are totals over new input only, so one that replaced a row, or was dropped for it,
    /// would leave a wrong total. With `may_repeat`, an equal one is taken for the same input again.
    pub(crate) fn of_partial_totals(mut self, may_repeat: bool) -> Self {
        if let Verb::Upsert(upsert @ Upsert { heeds_old_row: false, .. }) = &mut self.verb {
            upsert.forbidden = Some(if may_repeat { upsert.changes.clone() } else { "true".to_owned() });
        }
        self
    }
}

impl Upsert {
    pub(super) fn distinct(&self, encodings: &[Encoding]) -> Distinct {
        let texts = self.table.columns.iter().filter(|column| column.collation.is_empty()).map(|column| &column.name);
        Distinct::of(&self.keys, encodings, &texts.collect::<Vec<_>>())
    }

    pub(super) async fn open(&self, writer: &Writer) -> Result<(Copy, Ending)> {
        let (copy, mut stage) = Stage::open(writer, types_of(&self.table, &writer.encodings)?, self.is_ordered).await?;
        let this = self.clone();
        let end = ending(async move |writer, _| {
            stage.parse(&writer).await?;
            let merge = writer.transaction.connection.with_memory(async {
                stage.collapse(&writer, &this.keys).await?;
                for _ in 0..MOST_MERGES {
                    if let Some(rows) = this.merge(&writer, &stage).await? {
                        return Ok(rows);
                    }
                }
                Err(Error::external(
                    Fault::Contention,
                    format!("other writers keep adding and removing the same keys in {}", writer.shown),
                ))
            });
            let rows =
                if this.is_custom { in_utc(&writer.transaction.connection, merge).await? } else { merge.await? };
            stage.remove(&writer);
            writer.report_sequences(&this.table).await?;
            Ok(rows)
        });
        Ok((copy, end))
    }

    /// The statement that writes the rows in `work`, and counts them. It is one, so that a foreign key
    /// from an updated row to a new one holds.
    fn apply(&self, writer: &Writer, work: &str, matches: &str) -> String {
        let Self { alias, changes, .. } = self;
        let (table, columns, journal) = (&self.table.name, list(writer.columns()), writer.recording.journal());
        let returned = if journal.is_some() { format!("{alias}.*") } else { "1".to_owned() };
        let update = match list(self.assignments.iter().map(|(name, value)| format!("{name} = {value}"))) {
            values if values.is_empty() => format!("SELECT {returned} FROM {table} {alias} WHERE false"),
            values => format!(
                "UPDATE {table} {alias} SET {values}{} FROM {work} excluded WHERE NOT {IS_NEW} AND {matches} AND {changes} RETURNING {returned}",
                stamping(&self.table, &writer.run)
            ),
        };
        // In key order, the index is filled page by page, and two upserts cannot deadlock over new keys.
        let insert = format!(
            "INSERT INTO {table} AS {alias} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {work} WHERE {IS_NEW} ORDER BY {} RETURNING {returned}",
            list(&self.keys)
        );
        let keep = journal
            .map(|journal| format!(", kept AS ({})", journal.keep_written("TABLE updated UNION ALL TABLE inserted")));
        format!(
            "WITH updated AS ({update}), inserted AS ({insert}){} SELECT (SELECT count(*) FROM updated) + (SELECT count(*) FROM inserted)",
            keep.unwrap_or_default()
        )
    }

    /// The rows written; nothing, and no change, if another writer added or removed one of the keys meanwhile.
    async fn merge(&self, writer: &Writer, stage: &Stage) -> Result<Option<u64>> {
        let Self { alias, changes, .. } = self;
        let connection = &writer.transaction.connection;
        let (table, keys) = (&self.table.name, list(&self.keys));
        let matches = joined(self.keys.iter().map(|key| format!("{alias}.{key} = excluded.{key}")), " AND ");
        if let Some(forbidden) = &self.forbidden {
            let key = qualified("excluded", self.keys.iter());
            let met = format!(
                "SELECT concat_ws(', ', {key}) FROM {stage} excluded JOIN {table} {alias} ON {matches} WHERE {forbidden} LIMIT 1"
            );
            if let Some(key) = connection.value::<String>(&met, &[]).await? {
                let error = Error::invalid(format!(
                    "the query totals only the new input, and {} has a total for ({key}) already",
                    writer.shown
                ));
                return Err(error.with_help("say how they combine, as in ON CONFLICT (key) DO UPDATE SET n = t.n + excluded.n; or total all the files, with INSERT OVERWRITE"));
            }
        }
        let (work, create) = writer.transaction.scratch(&writer.run).await?;
        let find = format!(
            "{create} AS SELECT {}, {alias}.tableoid IS NULL AS {IS_NEW} FROM {stage} excluded LEFT JOIN {table} {alias} ON {matches} \
             WHERE CASE WHEN {alias}.tableoid IS NULL THEN true ELSE {changes} END",
            qualified("excluded", writer.columns())
        );
        let due = writer.transaction.execute(&find).await?;
        let mut written = Some(0);
        if due > 0 {
            let journal = writer.recording.journal();
            connection.send(format!("{}; SAVEPOINT merge", analyze(&work, &format!("{keys}, {IS_NEW}"))));
            if let Some(journal) = journal {
                let capture = journal
                    .capture(alias, &format!("EXISTS (SELECT FROM {work} excluded WHERE NOT {IS_NEW} AND {matches})"));
                let counts = connection.run(&format!("{capture}; SELECT FROM {work} WHERE NOT {IS_NEW}")).await?;
                // A row that has gone could come back before the update, and be changed uncaptured.
                if counts.first() != counts.last() {
                    connection.run(&format!("ROLLBACK TO merge; RELEASE merge; DROP TABLE {work}")).await?;
                    return Ok(None);
                }
            }
            let outcome =
                connection.ask(connection.client.query_typed_one(&self.apply(writer, &work, &matches), &[])).await;
            let outcome = outcome.and_then(|row| row.try_get::<_, i64>(0)).map(|rows| rows as u64);
            journal.into_iter().filter(|_| outcome.as_ref().is_ok_and(|rows| *rows < due)).for_each(Journal::doubt);
            let exists = format!("EXISTS (SELECT FROM {table} {alias} WHERE {matches})");
            let raced = match &outcome {
                Ok(rows) if *rows < due => {
                    Some(format!("SELECT FROM {work} excluded WHERE NOT {IS_NEW} AND NOT {exists} LIMIT 1"))
                }
                Err(error) if has_code(error, &SqlState::UNIQUE_VIOLATION) => {
                    Some(format!("ROLLBACK TO merge; SELECT FROM {work} excluded WHERE {IS_NEW} AND {exists} LIMIT 1"))
                }
                _ => None,
            };
            written = match raced {
                Some(query) if writer.transaction.execute(&query).await? > 0 => None,
                _ => Some(connection.check(outcome)?),
            };
            connection.send(if written.is_some() { "RELEASE merge" } else { "ROLLBACK TO merge; RELEASE merge" });
        }
        connection.send(format!("DROP TABLE {work}"));
        written.filter(|_| self.table.has_triggers).inspect(|rows| writer.report_swallowed(due, *rows));
        Ok(written)
    }
}
