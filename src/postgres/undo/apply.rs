//! Carrying out the plan of an undo, in one transaction on each database. Conflicts are found on the
//! way, so a refusal and a dry run are an undo that is rolled back.

use std::collections::{HashMap, hash_map};
use std::sync::Arc;

use serde::Serialize;
use tokio_postgres::types::Type;
use uuid::Uuid;

use super::cascades::Cascades;
use super::history::{Entry, PastWrite, discard, fingerprint};
use super::plan::{Action, Columns, Record, State, Step, plan};
use super::{STAMP, row_hash, saved_table, with_fixed_settings};
use crate::postgres::catalog::Table;
use crate::postgres::connection::Connection;
use crate::postgres::database::Database;
use crate::postgres::quote::{Ident, joined, list, literal};
use crate::postgres::transaction::{BEGIN, COMMIT};
use crate::postgres::write::drop_indexes;
use crate::value::name::listed;
use crate::{Class, Error, Result};

/// For each step.
const MOST_KEYS_NAMED: i64 = 20;

/// What a rollback did, or would do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Undone {
    /// Last first. None if the run was undone already.
    pub writes: Vec<PastWrite>,
    /// The conflicts that it was forced past.
    pub conflicts: Vec<String>,
    /// An earlier rollback left nothing to do.
    pub was_undone: bool,
}

pub(crate) async fn undo(databases: &[Arc<Database>], run_id: Uuid, dry_run: bool, force: bool) -> Result<Undone> {
    let (mut parts, mut instances) = (Vec::new(), Vec::new());
    for database in databases {
        // A second transaction on one database would wait for the first.
        let instance = &database.facts().await?.instance;
        if instances.contains(&instance) {
            continue;
        }
        instances.push(instance);
        let connection = database.connect().await?;
        if !Entry::read(&connection, Some(run_id)).await?.is_empty() {
            connection
                .run(&format!("{BEGIN}; SELECT FROM pramen.history WHERE run_id = {} FOR UPDATE", literal(run_id)))
                .await?;
            parts
                .extend(Entry::read(&connection, Some(run_id)).await?.pop().map(|entry| (database, connection, entry)));
        }
    }
    check(run_id, &parts.iter().map(|(.., entry)| entry).collect::<Vec<_>>())?;
    parts.retain(|(.., entry)| !entry.is_undone);

    let mut undone = Undone { was_undone: parts.is_empty(), ..Undone::default() };
    for (_, connection, entry) in &parts {
        let steps = entry.steps();
        let mut undoing = Undoing { connection, run_id, conflicts: &mut undone.conflicts, unstamped: HashMap::new() };
        match connection.with_memory(with_fixed_settings(connection, undoing.run(&steps))).await {
            // Going on past a conflict may break a constraint; the conflict is the better explanation.
            Err(error) if error.class() == Class::InvalidData && !force && !undone.conflicts.is_empty() => break,
            applied => applied?,
        }
        undone.writes.extend(steps.iter().rev().filter_map(Step::past));
    }
    if !force && !undone.conflicts.is_empty() {
        let message = format!("run {run_id} conflicts with later changes:\n  {}", undone.conflicts.join("\n  "));
        return Err(Error::invalid(message)
            .with_help("roll the later runs back first; or use --force, which loses those changes"));
    }
    for (_, connection, _) in &parts {
        // A dry run, too, should meet the deferred constraints.
        connection.run("SET CONSTRAINTS ALL IMMEDIATE").await?;
    }
    for (database, connection, _) in parts {
        let ended = connection.run(if dry_run { "ROLLBACK" } else { COMMIT }).await;
        ended.map_err(|error| error.with_help("run the rollback again: it does whatever is left"))?;
        database.release(connection);
    }
    Ok(undone)
}

fn check(run_id: Uuid, entries: &[&Entry]) -> Result<()> {
    let Some(first) = entries.first() else {
        return Err(Error::invalid(format!("there is no record of run {run_id}"))
            .with_help("`pramen runs` lists the runs; one can be undone only if it ran with pramen.rollback on"));
    };
    let mut obstacles: Vec<String> = entries.iter().find_map(|entry| entry.lack()).into_iter().collect();
    obstacles.extend(entries.iter().filter_map(|entry| plan(&entry.steps()).err()).flatten());
    if !obstacles.is_empty() {
        return Err(Error::invalid(format!("run {run_id} cannot be rolled back:\n  {}", obstacles.join("\n  "))));
    }
    if entries.len() < first.databases {
        let message = format!(
            "run {run_id} wrote to {} databases, and only {} of them are given",
            first.databases,
            entries.len()
        );
        return Err(Error::invalid(message).with_help("give each with its own --database"));
    }
    Ok(())
}

struct Undoing<'a> {
    connection: &'a Connection,
    run_id: Uuid,
    conflicts: &'a mut Vec<String>,
    /// The appended rows deleted so far, by table.
    unstamped: HashMap<u32, u64>,
}

/// The columns that take a value.
fn writable<'a>(table: &Table, columns: &'a Columns) -> Vec<&'a Ident> {
    let names = columns.iter().map(|(name, _)| name);
    names.filter(|name| !table.column(name).is_ok_and(|column| column.is_generated)).collect()
}

impl Undoing<'_> {
    fn conflict(&mut self, step: &Step, what: impl std::fmt::Display) {
        self.conflicts.push(format!("{}: {what}", step.table));
    }

    async fn run(&mut self, steps: &[Step]) -> Result<()> {
        let (connection, own) = (self.connection, format!("run_id = {}", literal(self.run_id)));
        let mut tables = HashMap::new();
        for step in steps {
            if let hash_map::Entry::Vacant(slot) = tables.entry(step.oid) {
                let table = Table::with_oid(connection, step.oid).await?;
                match &table {
                    // Readers go on; writers wait.
                    Some(table) => {
                        _ = connection.run(&format!("LOCK {} IN SHARE ROW EXCLUSIVE MODE", table.name)).await?
                    }
                    None => self.conflict(step, "the table was dropped since"),
                }
                slot.insert(table);
            }
        }
        for (number, action) in plan(steps).unwrap_or_default() {
            let step = &steps[number];
            let Some(Some(table)) = tables.get(&step.oid) else { continue };
            let cascades = Cascades::count(connection, table).await?;
            let rows = self.act(action, number, step, table).await?;
            let reached =
                if action == Action::Drop { Vec::new() } else { cascades.since(connection, table, rows).await? };
            if !reached.is_empty() {
                self.conflict(step, format!("undoing it would cascade into {}", listed(&reached)));
            }
        }
        // A file counts as loaded again only if the run that first loaded it still stands.
        let rewind = format!(
            "DELETE FROM pramen.checkpoints WHERE {own};
             INSERT INTO pramen.checkpoints SELECT (prior).* FROM pramen.run_checkpoints WHERE {own}
             AND NOT EXISTS (SELECT FROM pramen.history h WHERE h.run_id = (prior).run_id AND undone_at IS NOT NULL) ON CONFLICT DO NOTHING;
             DELETE FROM pramen.rejects WHERE {own};
             UPDATE pramen.history SET undone_at = clock_timestamp() WHERE {own}"
        );
        connection.run(&rewind).await?;
        discard(connection, self.run_id).await
    }

    /// Returns how many of the table's rows it updated or deleted.
    async fn act(&mut self, action: Action, number: usize, step: &Step, table: &Table) -> Result<u64> {
        let (connection, name) = (self.connection, &table.name);
        let count = |counts: Vec<u64>| counts.last().copied().unwrap_or(0);
        match (action, &step.record) {
            (Action::Verify, Record::Saved { state } | Record::Created { state }) => {
                self.verify(step, table, state).await?
            }
            (Action::Unstamp { total }, _) => {
                let delete = format!("DELETE FROM {name} WHERE {STAMP} = {}", literal(self.run_id));
                let rows = count(connection.run(&delete).await?);
                let found = *self.unstamped.entry(step.oid).and_modify(|found| *found += rows).or_insert(rows);
                if let Some(total) = total.filter(|total| *total != found) {
                    self.conflict(step, format!("the run appended {total} rows, and {found} carry its id now"));
                }
                return Ok(rows);
            }
            (Action::Restore, Record::Journaled { columns, key }) => {
                return self.restore(number, step, table, columns, key).await;
            }
            (Action::Clear, _) => {
                let verb = if table.referenced_by.is_empty() { "TRUNCATE" } else { "DELETE FROM" };
                // Whoever loaded files since has lost those rows too.
                let clear = format!("DELETE FROM pramen.checkpoints WHERE target = {}::oid; {verb} {name}", table.oid);
                return Ok(count(connection.run(&clear).await?));
            }
            (Action::Refill, _) => self.refill(number, step, table).await?,
            (Action::Drop, _) => _ = connection.run(&format!("DROP TABLE {name}")).await?,
            _ => {}
        }
        Ok(0)
    }

    async fn verify(&mut self, step: &Step, table: &Table, state: &State) -> Result<()> {
        let own =
            |columns: &Columns| columns.iter().filter(|(name, _)| name.as_str() != STAMP).cloned().collect::<Vec<_>>();
        if own(&table.stored_columns()) != own(&state.columns) {
            self.conflict(step, "its columns were changed since");
        } else if fingerprint(self.connection, table, &state.columns).await? != state.fingerprint {
            self.conflict(step, "the table was written since");
        }
        Ok(())
    }

    async fn refill(&self, number: usize, step: &Step, table: &Table) -> Result<()> {
        let (connection, saved) = (self.connection, saved_table(self.run_id, number));
        let oid = connection.value("SELECT $1::regclass::oid", &[(&saved, Type::TEXT)]).await?.unwrap_or(0);
        let columns = Table::with_oid(connection, oid).await?.map(|saved| saved.stored_columns()).unwrap_or_default();
        has_columns(step, table, &columns)?;
        let (columns, rebuild) = (list(writable(table, &columns)), drop_indexes(connection, table).await?);
        let refill = format!(
            "INSERT INTO {} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {saved}; {rebuild}",
            table.name
        );
        connection.run(&refill).await.map(drop)
    }

    async fn restore(
        &mut self,
        number: usize,
        step: &Step,
        table: &Table,
        columns: &Columns,
        key: &[Ident],
    ) -> Result<u64> {
        has_columns(step, table, columns)?;
        let (connection, name, names) = (self.connection, &table.name, || columns.iter().map(|(name, _)| name));
        let key_column = |index: usize| format!("key_{index}");
        // The two empty tables give the types in which the journal's texts are read.
        let read = format!(
            "CREATE TEMPORARY TABLE _pramen_row AS SELECT {} FROM {name} LIMIT 0;
             CREATE TEMPORARY TABLE _pramen_key AS SELECT {} FROM {name} LIMIT 0;
             CREATE TEMPORARY TABLE _pramen_entries AS SELECT {} FROM (
                 SELECT key::pg_temp._pramen_key, prior::pg_temp._pramen_row, prior IS NOT NULL AS was_there, hash
                 FROM pramen.run_journal WHERE run_id = {} AND step = {number} OFFSET 0) j;
             ANALYZE pg_temp._pramen_entries ({})",
            list(names()),
            list(key),
            list(
                key.iter()
                    .enumerate()
                    .map(|(index, name)| format!("(key).{name} AS {}", key_column(index)))
                    .chain(["prior, was_there, hash".to_owned()])
            ),
            literal(self.run_id),
            list((0..key.len()).map(key_column).chain(["was_there".to_owned()])),
        );
        connection.run(&read).await?;
        let matches = key.iter().enumerate().map(|(index, name)| format!("t.{name} = e.{}", key_column(index)));
        let matches = if key.is_empty() { "false".to_owned() } else { joined(matches, " AND ") };

        let changed = format!(
            "SELECT concat_ws(', ', {}), CASE WHEN t.tableoid IS NULL THEN 'deleted' WHEN e.hash IS NULL THEN 'added again' ELSE 'changed' END, count(*) OVER ()
             FROM pg_temp._pramen_entries e LEFT JOIN {name} t ON {matches}
             WHERE CASE WHEN t.tableoid IS NOT NULL THEN {} END IS DISTINCT FROM e.hash ORDER BY 1 LIMIT {MOST_KEYS_NAMED}",
            list((0..key.len()).map(|index| format!("e.{}", key_column(index))).chain(["NULL".to_owned()])),
            row_hash("t", names()),
        );
        let mut all = 0;
        for row in connection.rows(&changed, &[]).await? {
            let (value, fate): (&str, &str) = (connection.check(row.try_get(0))?, connection.check(row.try_get(1))?);
            self.conflict(
                step,
                format!("the key ({})=({value}) was {fate} since", list(key.iter().map(Ident::as_str))),
            );
            all = connection.check(row.try_get(2))?;
        }
        if all > MOST_KEYS_NAMED {
            self.conflict(step, format!("and so were {} more keys", all - MOST_KEYS_NAMED));
        }

        // No update can set an identity that is generated always, so a row whose one differs is replaced.
        let writable = writable(table, columns);
        let (fixed, settable): (Vec<&Ident>, Vec<&Ident>) =
            writable.iter().partition(|name| table.column(name).is_ok_and(|column| column.is_always_identity));
        let stays = joined(
            fixed.iter().map(|name| format!("t.{name} = (e.prior).{name}")).chain(["e.was_there".to_owned()]),
            " AND ",
        );
        let update = match list(settable.iter().map(|name| format!("{name} = (e.prior).{name}"))) {
            values if values.is_empty() => "SELECT WHERE false".to_owned(),
            values => format!(
                "UPDATE {name} t SET {values} FROM pg_temp._pramen_entries e WHERE {matches} AND {stays} RETURNING 1"
            ),
        };
        // One statement, so that the table's foreign keys to itself hold. The counts are read in order.
        let restore = format!(
            "WITH deleted AS (DELETE FROM {name} t USING pg_temp._pramen_entries e WHERE {matches} AND NOT ({stays}) RETURNING 1), updated AS ({update}),
             inserted AS (INSERT INTO {name} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM pg_temp._pramen_entries e
                 WHERE was_there AND NOT EXISTS (SELECT FROM {name} t WHERE {matches} AND {stays}) RETURNING 1)
             SELECT (SELECT count(*) FROM deleted) + (SELECT count(*) FROM updated), (SELECT count(*) FROM inserted)",
            list(&writable),
            list(writable.iter().map(|name| format!("(e.prior).{name}"))),
        );
        let rows: Option<i64> = connection.value(&restore, &[]).await?;
        connection.run("DROP TABLE pg_temp._pramen_entries, pg_temp._pramen_key, pg_temp._pramen_row").await?;
        Ok(rows.unwrap_or(0) as u64)
    }
}

/// Old values cannot come back exactly into a column that has changed, with force or without.
fn has_columns(step: &Step, table: &Table, columns: &Columns) -> Result<()> {
    let now = table.stored_columns();
    match columns.iter().find(|column| !now.contains(column)) {
        Some((name, sql_type)) => Err(Error::invalid(format!(
            "{} no longer has the column `{}` of type {sql_type}",
            step.table,
            name.as_str()
        ))
        .with_help("bring the column back as it was, and run the rollback again")),
        None => Ok(()),
    }
}
