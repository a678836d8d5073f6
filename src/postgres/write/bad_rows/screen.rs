//! Queries for the staged rows that would break a constraint.
//!
//! A screen must never name a good row, and may miss a bad one. So it is left out wherever its
//! verdict could differ from the server's, and wherever it fails.

use super::changes::{ChangeKind, RowChange, RowChanges};
use super::constraints::{Constraints, ForeignKey, UniqueIndex};
use super::findings::Findings;
use super::{PLACE, Search, StagedWrite};
use crate::postgres::catalog::{Column, Kind, Table};
use crate::postgres::connect::in_utc;
use crate::postgres::write::stage::Stage;
use crate::postgres::write::writer::Writer;
use crate::sql::quote::{Ident, joined, list, literal, qualified};
use crate::{Class, Error, Result};

/// The column that sorts the staged rows as the input has them.
const ORDER: &str = "_pramen_order";

/// The alias of the rows that a change would leave in the table.
const NEW: &str = "_pramen_new";

/// Which screens to use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Depth {
    /// All but that for keys which repeat within the stage. It takes as long as the write itself.
    Quick,
    Full,
}

/// Sets aside the rows of `stage` that the screens find, and returns their count.
pub(super) async fn set_aside(
    verb: &dyn StagedWrite,
    writer: &Writer,
    stage: &Stage,
    findings: &Findings<'_>,
    search: Search,
    depth: Depth,
) -> Result<u64> {
    let table = verb.table();
    // A trigger or a rule may mend a row, or send it elsewhere.
    let takes_rows_as_they_are = matches!(table.kind, Kind::Table | Kind::Partitioned)
        && !table.has_triggers
        && !table.has_rules;
    if !takes_rows_as_they_are {
        return Ok(0);
    }
    let connection = &writer.transaction.connection;
    let constraints = Constraints::read(connection, table, search).await?;
    let rows = format!(
        "(SELECT ctid AS {PLACE}, ROW({}) AS {ORDER}, * FROM {stage})",
        stage.order(writer, "ctid")
    );
    let changes = verb.changes(writer, &rows)?;
    let screens = Screens {
        table,
        shown: &writer.shown,
        changes: &changes,
        depth,
    };
    let work = async {
        stage.analyze(writer);
        let mut rejected = 0;
        for screen in screens.all(&constraints) {
            while finds_rows(writer, &findings.insertion(&screen.query)).await? {
                rejected += findings.set_aside(stage).await?;
                if !screen.is_repeated {
                    break;
                }
            }
        }
        Ok(rejected)
    };
    let work = connection.with_memory(work);
    match changes.is_in_utc {
        true => in_utc(connection, work).await,
        false => work.await,
    }
}

/// Whether `insertion` adds any row. One that the server refuses, as it does for a role that may
/// not read a foreign key's table, adds none.
async fn finds_rows(writer: &Writer, insertion: &str) -> Result<bool> {
    let transaction = &writer.transaction;
    let is_refusal = |error: &Error| error.class() == Class::InvalidData;
    let insert = transaction.execute(insertion);
    let rows = transaction.connection.undone_if(is_refusal, insert).await?;
    Ok(rows.is_ok_and(|rows| rows > 0))
}

/// A query for the place of each bad row, and the reason.
struct Screen {
    query: String,
    /// Taking its rows away can make others bad.
    is_repeated: bool,
}

/// The rows that one change would leave in the table.
struct NewRows<'a> {
    kind: ChangeKind,
    /// The `FROM` item for them, as [`NEW`].
    from: String,
    /// The columns that it has: those whose values can be known beforehand.
    columns: Vec<&'a Column>,
}

impl NewRows<'_> {
    fn has(&self, names: &[Ident]) -> bool {
        let has = |name: &Ident| self.columns.iter().any(|column| column.name == *name);
        names.iter().all(has)
    }
}

struct Screens<'a> {
    table: &'a Table,
    /// The table, for messages.
    shown: &'a str,
    changes: &'a RowChanges,
    depth: Depth,
}

impl Screens<'_> {
    /// The screens for `constraints`. Those that set rows against each other come last, so that a
    /// row never loses to one that is bad itself.
    fn all(&self, constraints: &Constraints) -> Vec<Screen> {
        let changes = self.changes.all.iter();
        let all_new: Vec<NewRows> = changes.filter_map(|own| self.new_rows(own)).collect();
        let mut once = Vec::new();
        let mut repeated = Vec::new();
        for new in &all_new {
            once.extend(self.by_own_values(new, constraints));
            for key in &constraints.foreign_keys {
                let screens = if key.is_own { &mut repeated } else { &mut once };
                screens.extend(self.without_parent(new, key, &all_new));
            }
        }
        for new in all_new.iter().filter(|new| new.kind == ChangeKind::Insert) {
            once.extend(self.with_taken_keys(new, constraints));
        }
        let screen = |is_repeated| move |query| Screen { query, is_repeated };
        let once = once.into_iter().map(screen(false));
        once.chain(repeated.into_iter().map(screen(true))).collect()
    }

    fn new_rows(&self, change: &RowChange) -> Option<NewRows<'_>> {
        let target = &self.changes.target;
        let (staged, alias) = change.from.as_ref()?;
        let from = match change.kind {
            ChangeKind::Insert => staged.clone(),
            ChangeKind::Update => format!("{target}, {staged}"),
            ChangeKind::Delete => return None,
        };
        let mut columns = Vec::new();
        let mut items = vec![format!("{alias}.{PLACE}"), format!("{alias}.{ORDER}")];
        for column in &self.table.columns {
            let given = change.values.iter().find(|(name, _)| *name == column.name);
            let value = match given {
                _ if column.is_generated => continue,
                Some((_, Some(value))) => value.clone(),
                None if change.kind == ChangeKind::Update => {
                    format!("{}.{}", target.qualifier(), column.name)
                }
                // Computing a default could use up a value of a sequence.
                _ if column.default.is_some() => continue,
                _ => "NULL".to_owned(),
            };
            items.push(format!(
                "({value})::{}{} AS {}",
                column.sql_type, column.collation, column.name
            ));
            columns.push(column);
        }
        Some(NewRows {
            kind: change.kind,
            from: format!(
                "(SELECT {} FROM {from} WHERE {}) {NEW}",
                list(items),
                change.condition
            ),
            columns,
        })
    }

    /// The query for the rows that break `NOT NULL` or a check.
    fn by_own_values(&self, new: &NewRows, constraints: &Constraints) -> Option<String> {
        let mut cases = Vec::new();
        for column in new.columns.iter().filter(|column| column.not_null) {
            let reason = format!(
                "NULL violates the not-null constraint of column `{}` of {}",
                column.name.as_str(),
                self.shown
            );
            cases.push((format!("num_nulls({}) = 1", column.name), literal(reason)));
        }
        for check in constraints
            .checks
            .iter()
            .filter(|own| new.has(&own.columns))
        {
            let what = format!("check constraint `{}`", check.name);
            let reason = self.reason(&what, &check.columns, "");
            cases.push((format!("({}) IS FALSE", check.condition), reason));
        }
        if cases.is_empty() {
            return None;
        }
        let reasons = cases
            .iter()
            .map(|(test, why)| format!("WHEN {test} THEN {why}"));
        Some(format!(
            "SELECT {PLACE}, CASE {} END FROM {} WHERE {}",
            joined(reasons, " "),
            new.from,
            joined(cases.iter().map(|(test, _)| test), " OR ")
        ))
    }

    /// The query for the rows whose `key` is in no row of its parent. If that is the table itself,
    /// the rows in `all_new` count too.
    fn without_parent(
        &self,
        new: &NewRows,
        key: &ForeignKey,
        all_new: &[NewRows],
    ) -> Option<String> {
        // An update that leaves the key as it is does not have it checked.
        let is_checked = key.is_validated || new.kind == ChangeKind::Insert;
        // A foreign key does not hold for the tables that inherit from its own.
        let is_inherited = self.table.kind == Kind::Table && self.table.has_children;
        if !new.has(&key.columns) || !is_checked || is_inherited {
            return None;
        }
        let mut parents = vec![format!("{} {}", key.only, key.parent)];
        for other in all_new.iter().filter(|_| key.is_own) {
            if !other.has(&key.parent_columns) {
                return None;
            }
            parents.push(format!("(SELECT * FROM {})", other.from));
        }
        let columns = key.parent_columns.iter().zip(&key.columns);
        let equalities = columns
            .zip(&key.operators)
            .map(|((theirs, own), equals)| format!("_pramen_parent.{theirs} {equals} {NEW}.{own}"));
        let is_parent = joined(equalities, " AND ");
        let lacks =
            |rows| format!("NOT EXISTS (SELECT FROM {rows} _pramen_parent WHERE {is_parent})");
        let what = format!("foreign key constraint `{}`", key.name);
        Some(format!(
            "SELECT {PLACE}, {} FROM {} WHERE ROW({}) IS NOT NULL AND {}",
            self.reason(&what, &key.columns, &format!(" is not in {}", key.parent)),
            new.from,
            qualified(NEW, &key.columns),
            joined(parents.iter().map(lacks), " AND ")
        ))
    }

    /// The queries for the inserted rows whose key is that of a row of the table, or of an earlier
    /// row of the input.
    fn with_taken_keys(&self, new: &NewRows, constraints: &Constraints) -> Vec<String> {
        let RowChanges {
            all, version_key, ..
        } = self.changes;
        let mut indexes: Vec<&UniqueIndex> = constraints.unique_indexes.iter().collect();
        indexes.retain(|index| new.has(&index.columns));
        let mut queries = Vec::new();
        // An update or a delete could give a key up.
        if all.iter().all(|change| change.kind == ChangeKind::Insert) {
            queries.extend(indexes.iter().map(|index| self.in_table(new, index)));
        }
        // With two indexes, the earlier row may yet lose in the other one.
        if let [index] = indexes[..]
            && version_key.is_empty()
            && self.depth == Depth::Full
        {
            queries.push(self.in_earlier_row(new, index));
        }
        queries
    }

    fn in_table(&self, new: &NewRows, index: &UniqueIndex) -> String {
        let UniqueIndex { predicate, .. } = index;
        let only = if self.table.kind == Kind::Table {
            "ONLY"
        } else {
            ""
        };
        format!(
            "SELECT {PLACE}, {} FROM {} WHERE {predicate} \
             AND ({keys}) IN (SELECT {keys} FROM {only} {} WHERE {predicate})",
            self.duplicate(index, " exists already"),
            new.from,
            self.table.name,
            keys = list(&index.keys)
        )
    }

    fn in_earlier_row(&self, new: &NewRows, index: &UniqueIndex) -> String {
        let keys = list(&index.keys);
        let rows = format!(
            "{} WHERE {} AND num_nulls({keys}) = 0",
            new.from, index.predicate
        );
        format!(
            "SELECT {PLACE}, reason FROM (SELECT {PLACE}, {} AS reason, \
                 row_number() OVER (PARTITION BY {keys} ORDER BY {ORDER}) AS rank FROM {rows} \
                 AND ({keys}) IN (SELECT {keys} FROM {rows} GROUP BY {keys} HAVING count(*) > 1)) \
             ranked WHERE rank > 1",
            self.duplicate(index, " is in an earlier row too"),
        )
    }

    fn duplicate(&self, index: &UniqueIndex, remark: &str) -> String {
        let start = format!(
            "a duplicate key violates unique constraint `{}` of {}",
            index.name, self.shown
        );
        with_values(&start, &index.keys, &index.keys, remark)
    }

    /// SQL for the message that a row violates the constraint `what`, with its `columns`.
    fn reason(&self, what: &str, columns: &[Ident], remark: &str) -> String {
        let names: Vec<String> = columns.iter().map(|own| own.as_str().to_owned()).collect();
        let values: Vec<String> = columns.iter().map(Ident::to_string).collect();
        let start = format!("the row violates {what} of {}", self.shown);
        with_values(&start, &names, &values, remark)
    }
}

/// SQL for the message `start: (names)=(values)remark`.
fn with_values(start: &str, names: &[String], values: &[String], remark: &str) -> String {
    let texts = values
        .iter()
        .map(|own| format!("coalesce(({own})::text, 'NULL')"));
    format!(
        "concat({}, array_to_string(ARRAY[{}]::text[], ', '), {})",
        literal(format!("{start}: ({})=(", list(names))),
        list(texts),
        literal(format!("){remark}"))
    )
}
