//! `INSERT OR REPLACE` and `ON CONFLICT`: stage the rows, join away the unchanged ones, then update
//! the changed and insert the new.
//!
//! The server's own `ON CONFLICT DO UPDATE` is not used: it rewrites or locks every row that it
//! meets, burns sequence values, and fails on deferrable keys and on omitted `NOT NULL` columns.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::Schema;
use tokio_postgres::types::Type;

use super::bad_rows::{RowChanges, StagedWrite, write_stage};
use super::copy::CopyIn;
use super::distinct::DistinctKeys;
use super::key_pair::KeyPair;
use super::matched::Matched;
use super::partial::PartialIndex;
use super::rounds::{Rounds, UpsertRule};
use super::stage::{Stage, Winner, types_of};
use super::writer::{Copied, Finalizer, Writer, finalizer};
use super::{PostgresTarget, Verb};
use crate::postgres::catalog::{Column, STAMP, Table, TargetName};
use crate::postgres::connect::in_utc;
use crate::postgres::types::{Encoding, PgType};
use crate::sql::quote::{Ident, joined, list};
use crate::sql::{Binding, Conflict, ConflictUpdate, OnConflict};
use crate::value::name::listed;
use crate::{Error, Result, TargetCounts};

/// What an upsert does to a row that is there already, with its expressions as SQL for the server.
/// `DO NOTHING` and `OR REPLACE` are brought into this form too.
struct Update {
    alias: Option<Ident>,
    assignments: Vec<(Ident, String)>,
    condition: Option<String>,
    /// One of the values is `DEFAULT`.
    sets_default: bool,
    /// The columns of `excluded` that it reads; `None` if it uses the whole row.
    excluded: Option<Vec<Ident>>,
    /// Applying a row twice gives another result than applying it once.
    counts_repeats: bool,
}

impl Update {
    /// The update for `action`, in a write of `encodings` that matches rows on `keys`.
    fn new(action: &OnConflict, table: &Table, keys: &[Ident], encodings: &[Encoding]) -> Self {
        match action {
            OnConflict::Update(update) => Self::render(update),
            OnConflict::Nothing => Self::render(&ConflictUpdate::replacing(Vec::new())),
            OnConflict::Replace => {
                let is_settable = |name: &Ident| {
                    !keys.contains(name)
                        && table
                            .column(name)
                            .is_ok_and(|column| !column.is_always_identity)
                };
                let names = encodings.iter().map(|encoding| encoding.name.clone());
                Self::render(&ConflictUpdate::replacing(
                    names.filter(is_settable).collect(),
                ))
            }
        }
    }

    /// `update`, with its expressions as SQL.
    fn render(update: &ConflictUpdate) -> Self {
        Self {
            alias: update.alias.clone(),
            assignments: update
                .assignments
                .iter()
                .map(|(name, value)| (name.clone(), value.to_string()))
                .collect(),
            condition: update.condition.as_ref().map(ToString::to_string),
            sets_default: update.sets_default,
            excluded: update.excluded.clone(),
            counts_repeats: update.counts_repeats,
        }
    }

    /// The rule that applies it to the rows of `table` that match on `keys`.
    fn into_rule(
        self,
        table: Arc<Table>,
        keys: Vec<Ident>,
        encodings: &[Encoding],
    ) -> Result<UpsertRule> {
        let target = TargetName {
            table: table.name.clone(),
            alias: self.alias,
        };
        let columns = self
            .assignments
            .iter()
            .map(|(name, value)| Ok((table.column(name)?, value.as_str())))
            .collect::<Result<Vec<_>>>()?;
        // What a default will be cannot be known beforehand.
        let differs = if self.sets_default {
            "true".to_owned()
        } else {
            differs(target.qualifier(), &columns)
        };
        let changes = match self.condition {
            // The values must not be computed for a row that the condition leaves alone.
            Some(condition) => format!("CASE WHEN {condition} THEN {differs} ELSE false END"),
            None => format!("({differs})"),
        };
        Ok(UpsertRule {
            excluded: excluded_columns(&table, self.excluded.as_deref(), encodings)?,
            table,
            keys,
            partial: None,
            target,
            assignments: self.assignments,
            changes,
        })
    }
}

/// A planned upsert.
#[derive(Debug, Clone)]
pub(super) struct Upsert {
    pub(super) rule: UpsertRule,
    /// It holds the user's own expressions, which are evaluated in UTC.
    is_custom: bool,
    /// The query has an order, which decides among rows with one key.
    is_ordered: bool,
    /// Which of the rows with one key is written; `None` if such rows are refused.
    winner: Option<Winner>,
    pub(super) forbidden: Option<Forbidden>,
}

/// The columns of `excluded` that are `wanted`, or else all. As on the server, one that the query
/// omits has its default.
fn excluded_columns(
    table: &Table,
    wanted: Option<&[Ident]>,
    supplied: &[Encoding],
) -> Result<Vec<(Ident, Option<String>)>> {
    let value = |column: &Column| {
        if supplied.iter().any(|encoding| encoding.name == column.name) {
            return Ok((column.name.clone(), None));
        } else if column.is_generated {
            return Err(Error::invalid(format!(
                "`excluded` has no value for the generated column `{}`",
                column.name.as_str()
            ))
            .with_help("name the columns that it is computed from"));
        }
        Ok((
            column.name.clone(),
            Some(format!(
                "({})::{}",
                column.default.as_deref().unwrap_or("NULL"),
                column.sql_type
            )),
        ))
    };
    let columns = table
        .columns
        .iter()
        .filter(|column| wanted.is_none_or(|wanted| wanted.contains(&column.name)));
    let mut excluded = columns.map(value).collect::<Result<Vec<_>>>()?;
    if table.is_stamped && wanted.is_none() {
        excluded.push((Ident::new(STAMP), None));
    }
    Ok(excluded)
}

impl Conflict {
    /// The columns of the unique key of `table` that it names.
    pub(crate) fn keys(&self, table: &Table) -> Result<Vec<Ident>> {
        let name = table.name.name.as_str();
        if let Conflict::Partial { columns, .. } = self {
            return Ok(columns.clone());
        }
        let key = table.keys.iter().find(|key| match self {
            Conflict::PrimaryKey => key.is_primary,
            Conflict::Columns(columns) | Conflict::Partial { columns, .. } => key.is_on(columns),
            Conflict::Constraint(constraint) => key.name == *constraint,
        });
        key.map(|key| key.columns.clone())
            .ok_or_else(|| match self {
                Conflict::PrimaryKey => Error::invalid(format!(
                    "table `{name}` has no primary key to match rows on"
                ))
                .with_help("add one, or name the columns of a unique index in ON CONFLICT (...)"),
                Conflict::Columns(columns) | Conflict::Partial { columns, .. } => {
                    Error::invalid(format!(
                        "table `{name}` has no unique index on exactly {}",
                        listed(columns.iter().map(Ident::as_str))
                    ))
                    .with_help(format!(
                        "CREATE UNIQUE INDEX ON {} ({})",
                        table.name,
                        list(columns)
                    ))
                }
                Conflict::Constraint(constraint) => Error::invalid(format!(
                    "table `{name}` has no unique constraint `{}` over plain columns",
                    constraint.as_str()
                )),
            })
    }
}

/// SQL that is true of an existing row whose key the query must not have, and why not.
#[derive(Debug, Clone)]
pub(super) struct Forbidden {
    pub(super) condition: String,
    pub(super) reason: Error,
}

impl Forbidden {
    /// Fails if `query` gives a key, which is that of a row that meets the condition.
    pub(super) async fn check(&self, writer: &Writer, query: &str) -> Result<()> {
        let connection = &writer.transaction.connection;
        let Some(key) = connection.value::<String>(query, &[]).await? else {
            return Ok(());
        };
        let clash = format!("{} has a row for ({key}) already", writer.shown);
        Err(self.reason.clone().at(clash))
    }
}

/// SQL that is true unless every column of the row `alias` is, byte for byte, its new value: `1.0`
/// is not `1.00`, and `json` has no `=`.
pub(super) fn differs(alias: &Ident, assignments: &[(&Column, &str)]) -> String {
    let mut conditions = Vec::new();
    let mut old_record = Vec::new();
    let mut new_record = Vec::new();
    for (column, value) in assignments {
        let old = format!("{alias}.{}", column.name);
        let new = format!("({value})::{}", comparison_type(column));
        // Where `=` says the same, it is much cheaper than building two records.
        if has_exact_equality(column) {
            conditions.push(format!("{old} IS DISTINCT FROM {new}"));
        } else {
            old_record.push(old);
            new_record.push(new);
        }
    }
    if !old_record.is_empty() {
        conditions.push(format!(
            "record_image_ne(ROW({}), ROW({}))",
            list(old_record),
            list(new_record)
        ));
    }
    conditions.push("false".to_owned());
    joined(conditions, " OR ")
}

/// Whether two values of `column` that are `=` are also the same bytes.
fn has_exact_equality(column: &Column) -> bool {
    let has_one_form = matches!(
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
    );
    has_one_form
        || (column.has_type(&[Type::TEXT, Type::VARCHAR]) && column.has_default_collation())
}

/// The type that a new value is cast to, to be compared with `column`. A cast to a bounded text
/// would cut short a value that the update must refuse. `character(n)` keeps its bound all the
/// same, because its stored values are padded to that.
fn comparison_type(column: &Column) -> &str {
    let is_bounded = |pg_type: &PgType| matches!(pg_type, PgType::Text(Some(_)));
    let may_be_cut = is_bounded(&column.pg_type)
        || matches!(&column.pg_type, PgType::Array(_, element) if is_bounded(element));
    let is_padded = column.has_type(&[Type::BPCHAR, Type::BPCHAR_ARRAY]);
    if may_be_cut && !is_padded {
        &column.unbounded_sql_type
    } else {
        &column.sql_type
    }
}

impl PostgresTarget {
    /// Plans an upsert of `rows` into `table`, which does `action` to a row that has a `conflict`.
    pub(crate) fn upsert(
        database: &str,
        table: Arc<Table>,
        binding: &Binding,
        rows: &Schema,
        (conflict, action): (&Conflict, &OnConflict),
        is_ordered: bool,
    ) -> Result<Self> {
        let mut encodings = binding.encodings(&table, rows)?;
        let keys = conflict.keys(&table)?;
        for key in &keys {
            let Some(encoding) = encodings.iter_mut().find(|encoding| encoding.name == *key) else {
                return Err(Error::invalid(format!(
                    "the query has no value for the key column `{}`",
                    key.as_str()
                )));
            };
            // A partial index is often there to let keys be NULL.
            if !matches!(conflict, Conflict::Partial { .. }) {
                let why = "is not allowed in a key: the row could never be matched again";
                encoding.never_null = Some(why.to_owned());
            }
        }
        let update = Update::new(action, &table, &keys, &encodings);
        let winner = match action {
            _ if update.counts_repeats => None,
            // On the server, the rows after the first of a key do nothing.
            OnConflict::Nothing => Some(Winner::First),
            _ => Some(Winner::Last),
        };
        let partial = match conflict {
            Conflict::Partial { .. } if table.has_insert_triggers => {
                return Err(Error::invalid(format!(
                    "a BEFORE INSERT trigger of {} may move a row into its partial index, or out",
                    table.name.plain(database)
                ))
                .with_help("use MERGE, whose ON says which rows match"));
            }
            Conflict::Partial { condition, .. } => {
                let read = excluded_columns(&table, Some(&condition.columns()), &encodings)?;
                let omitted = read
                    .into_iter()
                    .filter_map(|(name, value)| Some((name, value?)));
                Some(PartialIndex {
                    condition: condition.clone(),
                    keys: keys.clone(),
                    defaults: omitted.collect(),
                })
            }
            _ => None,
        };
        let upsert = Upsert {
            is_custom: matches!(action, OnConflict::Update(_)),
            is_ordered,
            winner,
            forbidden: None,
            rule: UpsertRule {
                partial,
                ..update.into_rule(table, keys, &encodings)?
            },
        };
        Ok(Self::new(
            database,
            upsert.rule.table.name.clone(),
            encodings,
            Verb::Upsert(upsert),
        ))
    }
}

impl Upsert {
    /// Starts the proof that no key repeats among the rows that are sent.
    pub(super) fn distinct(&self, encodings: &[Encoding]) -> DistinctKeys {
        DistinctKeys::new(&self.rule.table, &self.key_pairs(), encodings)
    }

    /// Starts the `COPY` into a stage.
    pub(super) async fn open(&self, writer: &Writer) -> Result<(CopyIn, Finalizer)> {
        let (copy, stage) = Stage::open(
            writer,
            types_of(&self.rule.table, &writer.encodings)?,
            self.is_ordered,
        )
        .await?;
        let upsert = self.clone();
        let end = finalizer(async move |writer, copied| {
            let counts = write_stage(&upsert, &writer, stage, copied).await?;
            writer
                .report_sequences(&upsert.rule.table, writer.columns().collect())
                .await?;
            Ok(counts)
        });
        Ok((copy, end))
    }

    /// Its rule, which also spares the rows that someone has changed since the query read them.
    fn rule_for(&self, writer: &Writer) -> UpsertRule {
        let mut rule = self.rule.clone();
        if let Some(was_changed) = writer.was_changed(rule.target.qualifier()) {
            rule.changes = format!(
                "CASE WHEN {was_changed} THEN false ELSE {} END",
                rule.changes
            );
        }
        rule
    }

    /// Moves the rows of the filled `stage` into the table.
    async fn run(&self, writer: &Writer, stage: &Stage, copied: Copied) -> Result<TargetCounts> {
        let mut others = 0;
        if let Some(index) = &self.rule.partial {
            others = index
                .insert_others(writer, stage, &self.rule.target)
                .await?;
        }
        match self.winner {
            Some(winner) => stage.collapse(writer, &self.rule.keys, winner).await?,
            None => stage.refuse_repeats(writer, &self.rule.keys).await?,
        }
        writer.report_outdated(stage).await?;
        let rule = self.rule_for(writer);
        let rounds = Rounds {
            rule: &rule,
            writer,
        };
        if let Some(forbidden) = &self.forbidden {
            forbidden
                .check(writer, &rounds.first_key_where(stage, &forbidden.condition))
                .await?;
        }
        let keys = self.key_pairs();
        let matched = Matched {
            writer,
            table: &self.rule.table,
            stage,
            keys: &keys,
        };
        matched.drop_superseded().await?;
        let mut written = if self.is_custom {
            in_utc(&writer.transaction.connection, rounds.run(stage)).await?
        } else {
            rounds.run(stage).await?
        };
        written.inserted += others;
        let counts = written.among(copied.sent);
        matched.record(counts.unchanged).await?;
        Ok(counts)
    }

    /// The columns that it matches rows on, which have the same names in the stage.
    pub(super) fn key_pairs(&self) -> Vec<KeyPair> {
        let pair = |key: &Ident| KeyPair {
            own: key.clone(),
            staged: key.clone(),
        };
        self.rule.keys.iter().map(pair).collect()
    }
}

#[async_trait]
impl StagedWrite for Upsert {
    fn table(&self) -> &Arc<Table> {
        &self.rule.table
    }

    fn changes(&self, writer: &Writer, rows: &str) -> Result<RowChanges> {
        let rule = &self.rule_for(writer);
        Ok(RowChanges {
            target: rule.target.clone(),
            all: Rounds { rule, writer }.changes(rows),
            version_key: rule.keys.clone(),
            is_in_utc: self.is_custom,
        })
    }

    async fn write(&self, writer: &Writer, stage: &Stage, copied: Copied) -> Result<TargetCounts> {
        let connection = &writer.transaction.connection;
        connection
            .with_memory(self.run(writer, stage, copied))
            .await
    }
}
