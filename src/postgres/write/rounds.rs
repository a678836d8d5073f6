//! Moving an upsert's staged rows into the table, while other writers add, change and remove the
//! same keys.
//!
//! A round first finds the rows that are due, and so joins away the unchanged ones. One statement
//! then updates and inserts them, and marks any that it missed because another writer got there
//! first. Those few are the next round's input, so nothing is written twice.

use std::fmt::Display;
use std::sync::Arc;

use tokio_postgres::error::SqlState;

use super::bad_rows::{ChangeKind, RowChange};
use super::edit::stamp_assignment;
use super::partial::PartialIndex;
use super::stage::{Stage, analyze};
use super::writer::Writer;
use crate::postgres::catalog::{Access, Table, TargetName};
use crate::postgres::connect::has_code;
use crate::postgres::transaction::ScratchTable;
use crate::postgres::undo::Journal;
use crate::sql::quote::{Ident, joined, list, qualified};
use crate::{Error, Fault, Result, TargetCounts};

/// Each round but the first has only the keys that lost a race in the one before, so few are
/// needed.
const MAX_ROUNDS: usize = 64;
/// A round that must be undone is simply tried again if it has no more rows than this. A larger one
/// locks other writers out first.
pub(super) const SMALL_ROUND_ROWS: u64 = 1000;

/// The alias of a round's input, or of its due rows.
pub(super) const ROW: &str = "_pramen_row";
/// The column of a due row that has the `xmin` of the table's row with its key, or NULL if there
/// was none.
const VERSION: &str = "_pramen_version";
/// The column of a due row that says that it was not written.
const IS_MISSED: &str = "_pramen_is_missed";

/// How an upsert matches rows, and what it does to those that match.
#[derive(Debug, Clone)]
pub(super) struct UpsertRule {
    pub(super) table: Arc<Table>,
    /// The columns of the unique index that rows are matched on.
    pub(super) keys: Vec<Ident>,
    /// Set if that index has only some of the table's rows.
    pub(super) partial: Option<PartialIndex>,
    pub(super) target: TargetName,
    /// Each column that an update sets, with the SQL for its new value.
    pub(super) assignments: Vec<(Ident, String)>,
    /// The columns of `excluded`, each with the SQL for its value unless the query supplies it.
    pub(super) excluded: Vec<(Ident, Option<String>)>,
    /// SQL that is true of an existing row that is to be updated.
    pub(super) changes: String,
}

impl UpsertRule {
    /// The select list of `excluded`, for the staged row `row`.
    fn excluded(&self, row: &str) -> String {
        list(self.excluded.iter().map(|(name, default)| match default {
            Some(default) => format!("{default} AS {name}"),
            None => format!("{row}.{name}"),
        }))
    }
}

/// Carries out an [`UpsertRule`] for one write. A staged row is due if its key is new, or if it
/// would change the table's row.
pub(super) struct Rounds<'a> {
    pub(super) rule: &'a UpsertRule,
    pub(super) writer: &'a Writer,
}

/// How a round went.
enum Round {
    Done {
        due: u64,
        written: TargetCounts,
    },
    /// It met a key that another writer had just added, and was undone.
    Undone {
        due: u64,
    },
}

impl Rounds<'_> {
    /// Merges the rows of `stage`, whose keys must be distinct.
    pub(super) async fn run(&self, stage: &Stage) -> Result<TargetCounts> {
        let Self { rule, writer } = self;
        let connection = &writer.transaction.connection;
        // The due rows of the last round that was not undone.
        let mut earlier: Option<String> = None;
        let mut first_due = None;
        let mut total = TargetCounts::default();
        for _ in 0..MAX_ROUNDS {
            let ScratchTable { name: work, create } =
                writer.run.scratch_table(&writer.transaction).await?;
            let find = match &earlier {
                None => self.find(&stage.to_string(), "true"),
                Some(earlier) => self.find(earlier, &self.lost_a_race()),
            };
            let due = writer
                .transaction
                .execute(&format!("{create} AS {find}"))
                .await?;
            match self.round(&work, due, earlier.is_some()).await? {
                Round::Undone { due } => {
                    connection.send(format!("DROP TABLE {work}"));
                    if due > SMALL_ROUND_ROWS {
                        rule.table.lock(connection, Access::ExcludeWriters).await?;
                    }
                }
                Round::Done { due, written } => {
                    total += written;
                    let first_due = *first_due.get_or_insert(due);
                    if let Some(used_up) = earlier.replace(work.clone()) {
                        connection.send(format!("DROP TABLE {used_up}"));
                    }
                    if written.written() >= due {
                        connection.send(format!("DROP TABLE {work}"));
                        if rule.table.has_triggers {
                            writer.report_skipped(first_due, total.written());
                        }
                        return Ok(total);
                    }
                }
            }
        }
        let message = format!(
            "other writers keep adding and removing the same keys in {}",
            writer.shown
        );
        Err(Error::external(Fault::Contention, message))
    }

    /// The query for a key, as text, that is in `stage` and in the table, in rows that meet
    /// `condition`.
    pub(super) fn first_key_where(&self, stage: &Stage, condition: &str) -> String {
        format!(
            "SELECT concat_ws(', ', {}) FROM {} JOIN {} ON {} WHERE {condition} LIMIT 1",
            qualified(ROW, &self.rule.keys),
            self.with_excluded(&stage.to_string()),
            self.rule.target,
            self.matches()
        )
    }

    /// What it does for `rows`, if no other writer is at work.
    pub(super) fn changes(&self, rows: &str) -> Vec<RowChange> {
        let UpsertRule {
            target,
            assignments,
            changes,
            ..
        } = self.rule;
        let matches = self.matches();
        let mut all = Vec::new();
        if !assignments.is_empty() {
            let values = assignments.iter().cloned();
            all.push(RowChange {
                kind: ChangeKind::Update,
                from: Some((self.with_excluded(rows), ROW.to_owned())),
                condition: format!("{matches} AND CASE WHEN {matches} THEN {changes} END"),
                values: values.map(|(name, value)| (name, Some(value))).collect(),
            });
        }
        let is_new = format!(
            "NOT EXISTS (SELECT FROM {target} WHERE {matches}) AND {}",
            self.may_be_inserted()
        );
        all.push(RowChange::copying(self.writer, rows, ROW, is_new));
        all
    }

    /// True of a row whose key is not in the table, unless someone has deleted that meanwhile.
    fn may_be_inserted(&self) -> String {
        let was_taken = self.writer.was_taken(ROW);
        was_taken.map_or("true".to_owned(), |own| format!("NOT {own}"))
    }

    /// Whether the insert can pass over a key that another writer has just added. `ON CONFLICT`
    /// refuses a deferrable key, and would also pass over a clash with a hidden row, or one that a
    /// trigger has caused.
    fn can_skip_conflicts(&self) -> bool {
        let UpsertRule { table, keys, .. } = self.rule;
        let mut arbiters = table.keys.iter().filter(|key| key.is_on(keys));
        arbiters.all(|key| key.is_immediate)
            && !table.has_insert_triggers
            && !table.has_row_security
    }

    /// What stands before the names of the table's columns.
    fn target(&self) -> &Ident {
        self.rule.target.qualifier()
    }

    /// True of the table's row and the input's that have one key.
    fn matches(&self) -> String {
        let own = self.target();
        let keys = self.rule.keys.iter();
        let equalities = keys.map(|key| format!("{own}.{key} = {ROW}.{key}"));
        let partial = self.rule.partial.iter();
        let are_indexed = partial.flat_map(|index| [index.has_row(own), index.can_conflict(ROW)]);
        joined(equalities.chain(are_indexed), " AND ")
    }

    /// A `FROM` item for the table `rows`, in which each row is known both as [`ROW`] and as
    /// `excluded`.
    fn with_excluded(&self, rows: &str) -> String {
        format!(
            "{rows} {ROW} CROSS JOIN LATERAL (SELECT {}) excluded",
            self.rule.excluded(ROW)
        )
    }

    /// True of a row of the last round that was missed because the table's row has come, changed or
    /// gone. One that a trigger skipped is not tried again.
    fn lost_a_race(&self) -> String {
        let is_new = if self.can_skip_conflicts() {
            format!("{VERSION} IS NULL OR")
        } else {
            format!("{VERSION} IS NOT NULL AND")
        };
        format!(
            "{IS_MISSED} AND ({is_new} {}.xmin IS DISTINCT FROM {VERSION})",
            self.target()
        )
    }

    /// The query for the rows of `input` that meet `condition`, and are due.
    fn find(&self, input: &str, condition: &str) -> String {
        let UpsertRule {
            target, changes, ..
        } = self.rule;
        let is_new = self.may_be_inserted();
        format!(
            "SELECT {}, {own}.xmin AS {VERSION}, false AS {IS_MISSED} FROM {} LEFT JOIN {target} \
             ON {} WHERE {condition} AND CASE WHEN {own}.xmin IS NULL THEN {is_new} \
             ELSE {changes} END",
            qualified(ROW, self.writer.columns()),
            self.with_excluded(input),
            self.matches(),
            own = self.target(),
        )
    }

    /// Writes the `due` rows in the table `work`. With `is_repeat`, an earlier round may have
    /// journaled some of their keys.
    async fn round(&self, work: &str, due: u64, is_repeat: bool) -> Result<Round> {
        if due == 0 {
            return Ok(Round::Done {
                due,
                written: TargetCounts::default(),
            });
        }
        let UpsertRule { target, keys, .. } = self.rule;
        let connection = &self.writer.transaction.connection;
        let journal = self.writer.recording.journal();
        let may_be_undone = !self.can_skip_conflicts();
        connection.send(analyze(work, &format!("{}, {VERSION}", list(keys))));
        if may_be_undone {
            connection.send("SAVEPOINT merge");
        }
        let may_update = match journal {
            Some(journal) => self.capture(journal, work, is_repeat).await?,
            None => "true".to_owned(),
        };
        let statement = self.apply(work, due, &may_update);
        let outcome = connection
            .request(connection.client.query_typed_one(&statement, &[]))
            .await;
        if may_be_undone
            && outcome
                .as_ref()
                .is_err_and(|error| has_code(error, &SqlState::UNIQUE_VIOLATION))
        {
            let raced = format!(
                "ROLLBACK TO merge; RELEASE merge; \
                 SELECT FROM {work} {ROW} JOIN {target} ON {} WHERE {VERSION} IS NULL LIMIT 1",
                self.matches()
            );
            if self.writer.transaction.execute(&raced).await? > 0 {
                return Ok(Round::Undone { due });
            }
        }
        let row = connection.check(outcome)?;
        let count = |index: usize| connection.check(row.try_get::<_, i64>(index));
        let written = TargetCounts {
            updated: count(0)? as u64,
            inserted: count(1)? as u64,
            ..TargetCounts::default()
        };
        if may_be_undone {
            connection.send("RELEASE merge");
        }
        if written.written() < due
            && let Some(journal) = journal
        {
            journal.mark_in_doubt();
        }
        Ok(Round::Done { due, written })
    }

    /// Journals the table's rows that the due rows in `work` are about to update. Returns SQL that
    /// is true of a row that may be updated.
    async fn capture(&self, journal: &Journal, work: &str, is_repeat: bool) -> Result<String> {
        let target = &self.rule.target;
        let is_captured = journal.is_captured(target);
        let mut wanted = format!(
            "EXISTS (SELECT FROM {work} {ROW} WHERE {VERSION} IS NOT NULL AND {})",
            self.matches()
        );
        if is_repeat {
            wanted += &format!(" AND NOT {is_captured}");
        }
        let capture = journal.capture(target, &wanted);
        let statements = format!("{capture}; SELECT FROM {work} WHERE {VERSION} IS NOT NULL");
        let counts = self.writer.transaction.connection.run(&statements).await?;
        // A row that has gone could come back before the update, and be changed uncaptured.
        Ok(if counts.first() == counts.last() {
            "true".to_owned()
        } else {
            is_captured
        })
    }

    /// The statement that writes the rows in `work`, marks those that it missed, and counts the
    /// updated and the inserted ones. It is a single one, so that a foreign key from an updated row
    /// to a new one holds.
    fn apply(&self, work: &str, due: u64, may_update: &str) -> String {
        let update = self.update(work, may_update);
        let insert = self.insert(work);
        let written = "(TABLE _pramen_updated UNION ALL TABLE _pramen_inserted) written";
        let updated = "(SELECT count(*) FROM _pramen_updated)";
        let inserted = "(SELECT count(*) FROM _pramen_inserted)";
        let keys = self.rule.keys.iter().enumerate();
        let is_written = joined(
            keys.map(|(number, key)| format!("_pramen_key_{number} = {ROW}.{key}")),
            " AND ",
        );
        let mark = format!(
            "UPDATE {work} {ROW} SET {IS_MISSED} = true \
             WHERE {updated} + {inserted} < {due} \
             AND NOT EXISTS (SELECT FROM {written} WHERE {is_written})"
        );
        let keep = match self.writer.recording.journal() {
            Some(journal) => format!(", _pramen_kept AS ({})", journal.keep_written(written)),
            None => String::new(),
        };
        format!(
            "WITH _pramen_updated AS ({update}), _pramen_inserted AS ({insert}), _pramen_marked \
             AS ({mark}){keep} SELECT {updated}, {inserted}"
        )
    }

    /// What the update and the insert return: the keys of the row `keys_of` under names of their
    /// own, and the whole written row if there is a journal.
    fn returned(&self, keys_of: impl Display) -> String {
        let keys = self.rule.keys.iter().enumerate();
        let mut items: Vec<String> = keys
            .map(|(number, key)| format!("{keys_of}.{key} AS _pramen_key_{number}"))
            .collect();
        if self.writer.recording.journal().is_some() {
            items.push(format!("{}.*", self.target()));
        }
        list(items)
    }

    /// The part of [`Self::apply`] for the rows whose keys were in the table. A row's condition was
    /// tested when it was found, and is tested again only if the row has changed since.
    fn update(&self, work: &str, may_update: &str) -> String {
        let UpsertRule {
            table,
            target,
            assignments,
            changes,
            ..
        } = self.rule;
        let own = self.target();
        if assignments.is_empty() {
            return format!("SELECT {} FROM {target} WHERE false", self.returned(own));
        }
        let values = list(
            assignments
                .iter()
                .map(|(name, value)| format!("{name} = {value}")),
        );
        format!(
            "UPDATE {target} SET {values}{} FROM {} WHERE {VERSION} IS NOT NULL AND {} \
             AND {may_update} AND CASE WHEN {own}.xmin = {VERSION} THEN true ELSE {changes} END \
             RETURNING {}",
            stamp_assignment(table, &self.writer.run),
            self.with_excluded(work),
            self.matches(),
            self.returned(ROW)
        )
    }

    /// The part of [`Self::apply`] for the rows whose keys were not in the table.
    fn insert(&self, work: &str) -> String {
        let UpsertRule { target, keys, .. } = self.rule;
        let on_conflict = if self.can_skip_conflicts() {
            let partial = self.rule.partial.as_ref();
            let condition = partial.map(|index| format!("WHERE {}", index.condition));
            format!(
                "ON CONFLICT ({}) {} DO NOTHING",
                list(keys),
                condition.unwrap_or_default()
            )
        } else {
            String::new()
        };
        // In key order, the index is filled page by page, and two upserts cannot deadlock over new
        // keys.
        format!(
            "INSERT INTO {target} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {work} \
             WHERE {VERSION} IS NULL ORDER BY {} {on_conflict} RETURNING {}",
            list(keys),
            self.returned(self.target()),
            columns = list(self.writer.columns()),
        )
    }
}
