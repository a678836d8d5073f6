//! The SQL of a merge: finding the rows that are due, and writing them.

use super::MergePlan;
use crate::postgres::catalog::STAMP;
use crate::postgres::write::bad_rows::{ChangeKind, RowChange};
use crate::postgres::write::edit::stamp_assignment;
use crate::postgres::write::stage::analyze;
use crate::postgres::write::upsert::differs;
use crate::postgres::write::writer::Writer;
use crate::sql::quote::{Ident, joined, list, literal, qualified};
use crate::sql::{Match, MergeAction, When};
use crate::{Error, Result};

/// The column of a due row that has the number of its clause, or one of the two values below.
const CLAUSE: &str = "_pramen_clause";
/// For a row that only the query has. Its clause is chosen when it is inserted, where the table's
/// columns are out of sight, as they are to the server's own `MERGE`.
const NEW: i32 = -1;
/// For a row that its update would leave as it is.
const UNCHANGED: i32 = -2;

/// The columns of a due row that say which version of which of the table's rows it is for.
const PARTITION: &str = "_pramen_partition";
const PLACE: &str = "_pramen_place";
const VERSION: &str = "_pramen_version";

/// The alias of the due rows that have no row of the query.
const ABSENT: &str = "_pramen_absent";

/// The rows that one attempt is to write, in two scratch tables.
#[derive(Default)]
pub(super) struct DueRows {
    /// The table of the query's rows, with their columns. `None` if no clause acts on such rows.
    staged: Option<String>,
    /// The table of the rows that the query lacks. `None` if no clause acts on those.
    absent: Option<String>,
    /// How many of the table's rows are to be updated or deleted.
    pub(super) changed: u64,
    /// How many rows only the query has.
    pub(super) new: u64,
}

impl DueRows {
    pub(super) fn all(&self) -> u64 {
        self.changed + self.new
    }

    /// The statements that drop its tables.
    pub(super) fn removal(&self) -> String {
        let tables = self.staged.iter().chain(&self.absent);
        joined(tables.map(|name| format!("DROP TABLE {name}")), "; ")
    }
}

pub(super) struct Statements<'a> {
    pub(super) plan: &'a MergePlan,
    pub(super) writer: &'a Writer,
    /// SQL for the relation of the query's rows.
    pub(super) stage: String,
    /// Its column that numbers them in the query's order, if that has one.
    pub(super) arrival: Option<&'static str>,
    /// Two rows of the stage may match one of the table.
    pub(super) may_match_twice: bool,
}

impl Statements<'_> {
    /// What stands before the names of the table's columns.
    fn own(&self) -> &Ident {
        self.plan.target.qualifier()
    }

    fn source(&self) -> &Ident {
        &self.plan.merge.source
    }

    /// The clauses for `rows`, with their numbers.
    fn clauses_for(&self, rows: Match) -> impl Iterator<Item = (usize, &When)> {
        let clauses = self.plan.merge.clauses.iter().enumerate();
        clauses.filter(move |(_, when)| when.rows == rows)
    }

    fn acts_on(&self, rows: Match) -> bool {
        self.clauses_for(rows)
            .any(|(_, when)| when.action != MergeAction::Nothing)
    }

    /// The clauses that write, with their numbers, in the order in which they do. A value of a
    /// unique column is thus given up before it is taken.
    pub(super) fn acting_clauses(&self) -> Vec<(usize, &When)> {
        let clauses = || self.plan.merge.clauses.iter().enumerate();
        let with = |action| clauses().filter(move |(_, when)| when.action == action);
        [
            MergeAction::Delete,
            MergeAction::Update,
            MergeAction::Insert,
        ]
        .into_iter()
        .flat_map(with)
        .collect()
    }

    /// SQL for the number of the first clause for `rows` that applies, or [`UNCHANGED`]. It is NULL
    /// if there is none, or if that one does nothing.
    fn choice(&self, rows: Match) -> Result<String> {
        let mut cases = vec!["WHEN false THEN 0".to_owned()];
        let mut exemptions = Vec::new();
        match rows {
            Match::OnlyInQuery => exemptions.extend(self.writer.was_taken(self.source())),
            _ => exemptions.extend(self.writer.was_changed(self.own())),
        }
        exemptions.extend(self.plan.stays.clone().filter(|_| rows == Match::Both));
        cases.extend(exemptions.iter().map(|own| format!("WHEN {own} THEN NULL")));
        for (number, when) in self.clauses_for(rows) {
            let outcome = match when.action {
                MergeAction::Nothing => "NULL".to_owned(),
                MergeAction::Update => {
                    let changes = self.changes(when)?;
                    format!("CASE WHEN {changes} THEN {number} ELSE {UNCHANGED} END")
                }
                MergeAction::Delete | MergeAction::Insert => number.to_string(),
            };
            cases.push(format!("WHEN {} THEN {outcome}", condition_of(when)));
        }
        Ok(format!("CASE {} END", joined(cases, " ")))
    }

    /// SQL that is true unless the update of `when` would leave a row as it is.
    fn changes(&self, when: &When) -> Result<String> {
        let mut values = Vec::new();
        for own in &when.values {
            let (Some(column), Some(value)) = (&own.column, &own.value) else {
                // What a default will be cannot be known beforehand.
                return Ok("true".to_owned());
            };
            values.push((self.plan.table.column(column)?, value.to_string()));
        }
        let values: Vec<_> = values
            .iter()
            .map(|(column, value)| (*column, &**value))
            .collect();
        Ok(differs(self.own(), &values))
    }

    /// What the clauses do for the rows of the stage, if no other writer is at work.
    pub(super) fn row_changes(&self) -> Result<Vec<RowChange>> {
        let Self { plan, stage, .. } = self;
        let source = self.source();
        let on = &plan.merge.on;
        let mut all = Vec::new();
        for (number, when) in self.acting_clauses() {
            let is_chosen = format!("{} = {number}", self.choice(when.rows)?);
            let (rows, condition) = match when.rows {
                Match::OnlyInTable => continue,
                Match::Both => (
                    stage.clone(),
                    format!("{on} AND CASE WHEN {on} THEN {is_chosen} END"),
                ),
                Match::OnlyInQuery => (
                    format!(
                        "(SELECT * FROM {stage} AS {source} \
                         WHERE NOT EXISTS (SELECT FROM {} WHERE {on}) OFFSET 0)",
                        plan.target
                    ),
                    is_chosen,
                ),
            };
            let values = when.values.iter().filter_map(|own| {
                let value = own.value.as_ref().map(ToString::to_string);
                Some((own.column.clone()?, value))
            });
            all.push(RowChange {
                kind: match when.action {
                    MergeAction::Insert => ChangeKind::Insert,
                    MergeAction::Update => ChangeKind::Update,
                    _ => ChangeKind::Delete,
                },
                from: Some((format!("{rows} AS {source}"), source.to_string())),
                condition,
                values: values.collect(),
            });
        }
        Ok(all)
    }

    /// The select list that says which version of which row is meant.
    fn identity(&self) -> String {
        let own = self.own();
        format!("{own}.tableoid AS {PARTITION}, {own}.ctid AS {PLACE}, {own}.xmin AS {VERSION}")
    }

    /// True of the table's row that the due row `due` is for, unless that has changed since.
    fn is_same_row(&self, due: &str) -> String {
        let own = self.own();
        format!(
            "{own}.ctid = {due}.{PLACE} AND {own}.tableoid = {due}.{PARTITION} \
             AND {own}.xmin = {due}.{VERSION}"
        )
    }

    /// The query for the stage's rows that may be due.
    fn staged_rows(&self) -> Result<String> {
        let Self { plan, stage, .. } = self;
        let source = self.source();
        let join = if self.acts_on(Match::OnlyInQuery) {
            "LEFT JOIN"
        } else {
            "JOIN"
        };
        // A row that is matched twice is refused even if one of the two would not change it.
        let least = if self.may_match_twice { UNCHANGED } else { NEW };
        Ok(format!(
            "SELECT * FROM (SELECT {source}.*, {}, \
                 CASE WHEN {}.ctid IS NULL THEN {NEW} ELSE {} END AS {CLAUSE} \
             FROM {stage} AS {source} {join} {} ON {}) due WHERE {CLAUSE} >= {least}",
            self.identity(),
            self.own(),
            self.choice(Match::Both)?,
            plan.target,
            plan.merge.on
        ))
    }

    /// The query for the due rows among those that the stage lacks. The clauses' conditions come
    /// twice, so that an index can find the rows that meet them.
    fn absent_rows(&self) -> Result<String> {
        let Self { plan, stage, .. } = self;
        let conditions = self
            .clauses_for(Match::OnlyInTable)
            .map(|(_, when)| condition_of(when));
        Ok(format!(
            "SELECT * FROM (SELECT {}, {} AS {CLAUSE} FROM {} \
                 WHERE ({}) AND NOT EXISTS (SELECT FROM {stage} AS {} WHERE {}) OFFSET 0) due \
             WHERE {CLAUSE} >= 0",
            self.identity(),
            self.choice(Match::OnlyInTable)?,
            plan.target,
            joined(conditions, " OR "),
            self.source(),
            plan.merge.on
        ))
    }

    /// Makes a scratch table of the rows of `query`, and returns its name.
    async fn table_of(&self, query: String) -> Result<String> {
        let Writer {
            run, transaction, ..
        } = self.writer;
        let table = run.scratch_table(transaction).await?;
        let statistics = analyze(&table.name, CLAUSE);
        transaction
            .execute(&format!("{} AS {query}; {statistics}", table.create))
            .await?;
        Ok(table.name)
    }

    /// Finds the rows that a clause is due for.
    pub(super) async fn find(&self) -> Result<DueRows> {
        let mut due = DueRows::default();
        if self.acts_on(Match::Both) || self.acts_on(Match::OnlyInQuery) {
            due.staged = Some(self.table_of(self.staged_rows()?).await?);
        }
        if self.acts_on(Match::OnlyInTable) {
            due.absent = Some(self.table_of(self.absent_rows()?).await?);
        }
        let connection = &self.writer.transaction.connection;
        for table in due.staged.iter().chain(&due.absent) {
            let query = format!(
                "SELECT json_build_array(count(*) FILTER (WHERE {CLAUSE} >= 0), \
                 count(*) FILTER (WHERE {CLAUSE} = {NEW}))::text FROM {table}"
            );
            let [changed, new]: [u64; 2] = connection.json(&query, &[]).await?.unwrap_or_default();
            due.changed += changed;
            due.new += new;
        }
        Ok(due)
    }

    /// SQL for the text of the key of the stage's row, by which a message names it.
    fn key_text(&self) -> String {
        let keys = self.plan.keys.iter().map(|key| &key.staged);
        let columns = match self.plan.keys.is_empty() {
            true => qualified(&self.source().to_string(), self.writer.columns().take(1)),
            false => qualified(&self.source().to_string(), keys),
        };
        format!("concat_ws(', ', {columns})")
    }

    /// The query for the key, as text, of a matched row that meets `condition`.
    pub(super) fn first_key_where(&self, condition: &str) -> String {
        let Self { plan, stage, .. } = self;
        format!(
            "SELECT {} FROM {stage} AS {} JOIN {} ON {} WHERE {condition} LIMIT 1",
            self.key_text(),
            self.source(),
            plan.target,
            plan.merge.on
        )
    }

    /// Fails if two of the query's rows would each update or delete the same row of the table.
    pub(super) async fn refuse_double_matches(&self, due: &DueRows) -> Result<()> {
        let Some(staged) = due.staged.as_ref().filter(|_| self.may_match_twice) else {
            return Ok(());
        };
        let query = format!(
            "SELECT min({}) FROM {staged} AS {} WHERE {CLAUSE} <> {NEW} \
             GROUP BY {PARTITION}, {PLACE} HAVING count(*) > 1 LIMIT 1",
            self.key_text(),
            self.source()
        );
        let Some(key) = self
            .writer
            .transaction
            .connection
            .value::<String>(&query, &[])
            .await?
        else {
            return Ok(());
        };
        Err(Error::invalid(format!(
            "several rows of the query, with ({key}), would each change the same row of {}",
            self.writer.shown
        ))
        .with_help(
            "keep one row of each key: SELECT DISTINCT ON (key) ... ORDER BY key, changed_at DESC",
        ))
    }

    /// Locks the table's rows that are due, and journals them. Returns how many are still as they
    /// were found.
    pub(super) async fn lock(&self, due: &DueRows) -> Result<u64> {
        let target = &self.plan.target;
        let mut locked = 0;
        for table in due.staged.iter().chain(&due.absent) {
            let is_due = format!(
                "EXISTS (SELECT FROM {table} _pramen_due WHERE {CLAUSE} >= 0 AND {})",
                self.is_same_row("_pramen_due")
            );
            let statement = match self.writer.recording.journal() {
                Some(journal) => journal.capture(target, &is_due),
                None => format!(
                    "SELECT FROM {target} WHERE {is_due} FOR NO KEY UPDATE OF {}",
                    self.own()
                ),
            };
            locked += self.writer.transaction.execute(&statement).await?;
        }
        Ok(locked)
    }

    /// The statement that writes the `due` rows. It returns a count for each of the
    /// [acting clauses](Self::acting_clauses), which run in the order in which those are read. It
    /// is a single one, so that foreign keys among its rows hold, and its subqueries see none of
    /// them.
    pub(super) fn apply(&self, due: &DueRows) -> Result<String> {
        let journal = self.writer.recording.journal();
        let mut parts = Vec::new();
        let mut counts = Vec::new();
        for (number, when) in self.acting_clauses() {
            let name = format!("_pramen_clause_{number}");
            let keeps_rows = journal.filter(|_| when.action != MergeAction::Delete);
            let returned = match keeps_rows {
                Some(_) => format!("{}.*", self.own()),
                None => "1".to_owned(),
            };
            parts.push(format!(
                "{name} AS ({} RETURNING {returned})",
                self.action(number, when, due)?
            ));
            if let Some(journal) = keeps_rows {
                parts.push(format!("{name}_kept AS ({})", journal.keep_written(&name)));
            }
            counts.push(format!("(SELECT count(*) FROM {name})"));
        }
        Ok(format!("WITH {} SELECT {}", list(parts), list(counts)))
    }

    /// The part of [`Self::apply`] for the clause `when`, which has this `number`.
    fn action(&self, number: usize, when: &When, due: &DueRows) -> Result<String> {
        let target = &self.plan.target;
        let (table, alias) = match when.rows {
            Match::OnlyInTable => (&due.absent, ABSENT.to_owned()),
            _ => (&due.staged, self.source().to_string()),
        };
        let table = table
            .as_ref()
            .ok_or_else(|| Error::internal("a clause of a merge has no rows"))?;
        let rows = format!("{table} AS {alias}");
        let is_due = format!(
            "{alias}.{CLAUSE} = {number} AND {}",
            self.is_same_row(&alias)
        );
        Ok(match when.action {
            MergeAction::Insert => self.insert(number, when, &rows)?,
            MergeAction::Update => {
                let assignments = when.values.iter().filter_map(|own| {
                    let value = own
                        .value
                        .as_ref()
                        .map_or("DEFAULT".to_owned(), ToString::to_string);
                    Some(format!("{} = {value}", own.column.as_ref()?))
                });
                let stamp = stamp_assignment(&self.plan.table, &self.writer.run);
                format!(
                    "UPDATE {target} SET {}{stamp} FROM {rows} WHERE {is_due}",
                    list(assignments)
                )
            }
            _ => format!("DELETE FROM {target} USING {rows} WHERE {is_due}"),
        })
    }

    /// The insert of those of `rows` that the clause `when`, which has this `number`, is for.
    fn insert(&self, number: usize, when: &When, rows: &str) -> Result<String> {
        let MergePlan {
            table,
            target,
            keys,
            ..
        } = self.plan;
        let source = self.source();
        let mut columns = Vec::new();
        let mut values = Vec::new();
        for own in &when.values {
            if let (Some(column), Some(value)) = (&own.column, &own.value) {
                columns.push(column.to_string());
                values.push(value.to_string());
            }
        }
        if table.is_stamped {
            columns.push(STAMP.to_owned());
            values.push(literal(self.writer.run.id));
        }
        let columns = match columns.is_empty() {
            true => String::new(),
            false => format!("({})", list(columns)),
        };
        // In key order, the index is filled page by page, and two merges cannot deadlock over new
        // keys.
        let order = match self.arrival {
            Some(arrival) => format!("ORDER BY {source}.{arrival}"),
            None if keys.is_empty() => String::new(),
            None => format!(
                "ORDER BY {}",
                qualified(&source.to_string(), keys.iter().map(|key| &key.staged))
            ),
        };
        Ok(format!(
            "INSERT INTO {target} {columns} OVERRIDING SYSTEM VALUE SELECT {} FROM {rows} \
             WHERE CASE WHEN {source}.{CLAUSE} = {NEW} THEN {} = {number} END {order}",
            list(values),
            self.choice(Match::OnlyInQuery)?
        ))
    }
}

fn condition_of(when: &When) -> String {
    when.condition
        .as_ref()
        .map_or("true".to_owned(), |own| format!("({own})"))
}
