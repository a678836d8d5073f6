//! Carrying out the plan of an undo, in one transaction on each database. Conflicts are found on
//! the way, so a refusal and a dry run are an undo that is rolled back.

use std::collections::{HashMap, hash_map};
use std::sync::Arc;

use serde::Serialize;
use tokio_postgres::types::Type;
use uuid::Uuid;

use super::cascades::Cascades;
use super::fingerprint::table_fingerprint;
use super::history::{Entry, PastWrite, discard};
use super::plan::{Action, plan};
use super::rollback::{Rollback, check_columns, writable};
use super::rows::with_fixed_settings;
use crate::postgres::catalog::{Access, STAMP, Table, drop_indexes};
use crate::postgres::connect::{COMMIT, Connection, Database, READ_COMMITTED};
use crate::postgres::store::{Columns, Record, State, Step, saved_table};
use crate::sql::quote::{list, literal};
use crate::value::name::listed;
use crate::{Class, Error, Result};

/// What a rollback did, or would do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Undone {
    /// The writes that were undone, the last first. It is empty if the run was undone already.
    pub writes: Vec<PastWrite>,
    /// The conflicts that it was forced past.
    pub conflicts: Vec<String>,
    /// An earlier rollback left nothing to do.
    pub was_undone: bool,
}

/// What one database has of the run, with a transaction that has locked its row in the history.
struct Part<'a> {
    database: &'a Database,
    connection: Arc<Connection>,
    entry: Entry,
}

/// Begins a transaction in each of `databases` that knows of the run.
async fn lock_parts(databases: &[Arc<Database>], run_id: Uuid) -> Result<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    let mut instances = Vec::new();
    for database in databases {
        // A second transaction on one database would wait for the first.
        let instance = &database.facts().await?.instance;
        if instances.contains(&instance) {
            continue;
        }
        instances.push(instance);
        let connection = database.connect().await?;
        if Entry::read(&connection, Some(run_id)).await?.is_empty() {
            continue;
        }
        connection.begin(READ_COMMITTED, "");
        let lock = format!(
            "SELECT FROM pramen.history WHERE run_id = {} FOR UPDATE",
            literal(run_id)
        );
        connection.run(&lock).await?;
        // Another rollback may have changed the entry while we waited for its lock.
        if let Some(entry) = Entry::read(&connection, Some(run_id)).await?.pop() {
            parts.push(Part {
                database,
                connection,
                entry,
            });
        }
    }
    Ok(parts)
}

/// Rolls back the run `run_id` in `databases`. Conflicts with later changes fail it, unless `force`
/// is set. A `dry_run` does all the same work, and then keeps none of it.
///
/// The databases commit one after another. If one fails, a second call does what is left.
pub(crate) async fn undo(
    databases: &[Arc<Database>],
    run_id: Uuid,
    dry_run: bool,
    force: bool,
) -> Result<Undone> {
    let mut parts = lock_parts(databases, run_id).await?;
    let entries: Vec<&Entry> = parts.iter().map(|part| &part.entry).collect();
    check_undoable(run_id, &entries)?;
    parts.retain(|part| !part.entry.is_undone);

    let mut undone = Undone {
        was_undone: parts.is_empty(),
        ..Undone::default()
    };
    for Part {
        connection, entry, ..
    } in &parts
    {
        let steps = entry.steps();
        let mut rollback = Rollback {
            connection,
            run_id,
            conflicts: &mut undone.conflicts,
            unstamped: HashMap::new(),
        };
        match connection
            .with_memory(with_fixed_settings(connection, rollback.run(&steps)))
            .await
        {
            // Going on past a conflict may break a constraint; the conflict is the better
            // explanation.
            Err(error)
                if error.class() == Class::InvalidData
                    && !force
                    && !undone.conflicts.is_empty() =>
            {
                break;
            }
            Err(error) if error.breaks_constraint() => {
                return Err(error.with_help(
                    "later rows stand in the way, and nothing was changed: roll their runs back \
                     first, or mend them",
                ));
            }
            applied => applied?,
        }
        undone
            .writes
            .extend(steps.iter().rev().filter_map(Step::past));
    }
    if !force && !undone.conflicts.is_empty() {
        let message = format!(
            "run {run_id} conflicts with later changes:\n  {}",
            undone.conflicts.join("\n  ")
        );
        return Err(Error::invalid(message).with_help(
            "roll the later runs back first; or use --force, which loses those changes",
        ));
    }
    for Part { connection, .. } in &parts {
        // A dry run, too, should meet the deferred constraints.
        connection.run("SET CONSTRAINTS ALL IMMEDIATE").await?;
    }
    for Part {
        database,
        connection,
        ..
    } in parts
    {
        let ended = connection
            .run(if dry_run { "ROLLBACK" } else { COMMIT })
            .await;
        ended
            .map_err(|error| error.with_help("run the rollback again: it does whatever is left"))?;
        database.release(connection);
    }
    Ok(undone)
}

/// Fails unless the run's `entries` are all there, and all its steps can be undone.
fn check_undoable(run_id: Uuid, entries: &[&Entry]) -> Result<()> {
    let Some(first) = entries.first() else {
        return Err(
            Error::invalid(format!("there is no record of run {run_id}")).with_help(
                "`pramen runs` lists the runs; one can be undone only if it ran with \
                 pramen.rollback on",
            ),
        );
    };
    let mut obstacles: Vec<String> = entries
        .iter()
        .find_map(|entry| entry.missing_records())
        .into_iter()
        .collect();
    obstacles.extend(
        entries
            .iter()
            .filter_map(|entry| plan(&entry.steps()).err())
            .flatten(),
    );
    if !obstacles.is_empty() {
        return Err(Error::invalid(format!(
            "run {run_id} cannot be rolled back:\n  {}",
            obstacles.join("\n  ")
        )));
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

/// Locks other writers out of the table `oid`, and returns it as it is then; `None` if it was
/// dropped.
async fn locked_table(connection: &Connection, oid: u32) -> Result<Option<Table>> {
    let mut locked = None;
    loop {
        match Table::with_oid(connection, oid).await? {
            // A lock is taken by name, and the name may have passed to another table meanwhile.
            Some(table) if locked.as_ref() != Some(&table.name) => {
                table.lock(connection, Access::ExcludeWriters).await?;
                locked = Some(table.name);
            }
            table => return Ok(table),
        }
    }
}

impl Rollback<'_> {
    /// Locks the tables of `steps`, and undoes the steps.
    async fn run(&mut self, steps: &[Step]) -> Result<()> {
        let connection = self.connection;
        let mut tables = HashMap::new();
        for step in steps {
            if let hash_map::Entry::Vacant(slot) = tables.entry(step.oid) {
                let table = locked_table(connection, step.oid).await?;
                if table.is_none() {
                    self.conflict(step, "the table was dropped since");
                }
                slot.insert(table);
            }
        }
        for (number, step) in steps.iter().enumerate() {
            if let Some(Some(table)) = tables.get(&step.oid) {
                self.check_claims(number, step, table).await?;
            }
        }
        for (number, action) in plan(steps).unwrap_or_default() {
            let step = &steps[number];
            let Some(Some(table)) = tables.get(&step.oid) else {
                continue;
            };
            let cascades = Cascades::count(connection, table).await?;
            let rows = self.apply(action, number, steps, table).await?;
            let reached = if action == Action::Drop {
                Vec::new()
            } else {
                cascades.since(connection, table, rows).await?
            };
            if !reached.is_empty() {
                self.conflict(
                    step,
                    format!("undoing it would cascade into {}", listed(&reached)),
                );
            }
            if action == Action::Revert {
                tables.insert(step.oid, Table::with_oid(connection, step.oid).await?);
            }
        }
        self.rewind_records().await
    }

    /// Takes back the run's checkpoints and rejects, marks it as undone, and discards its undo
    /// records.
    async fn rewind_records(&self) -> Result<()> {
        let connection = self.connection;
        let own = format!("run_id = {}", literal(self.run_id));
        // A file counts as loaded again only if the run that loaded it still stands. Where a later
        // run's record is in the way, that run takes over the earlier one, for its own undo.
        let priors = format!(
            "SELECT (prior).* FROM pramen.run_checkpoints WHERE {own}
             AND NOT EXISTS (SELECT FROM pramen.history h \
                 WHERE h.run_id = (prior).run_id AND undone_at IS NOT NULL)"
        );
        let rewind = format!(
            "DELETE FROM pramen.checkpoints WHERE {own};
             INSERT INTO pramen.checkpoints {priors} ORDER BY loaded_at DESC ON CONFLICT DO NOTHING;
             INSERT INTO pramen.run_checkpoints SELECT c.run_id, ROW(p.*)::pramen.checkpoints
                 FROM ({priors}) p JOIN pramen.checkpoints c USING (target, checkpoint, unit) \
                     JOIN pramen.history h ON h.run_id = c.run_id
                 WHERE c.run_id <> p.run_id AND is_kept;
             DELETE FROM pramen.rejects WHERE {own};
             UPDATE pramen.history SET undone_at = clock_timestamp() WHERE {own}"
        );
        connection.run(&rewind).await?;
        discard(connection, self.run_id).await
    }

    /// Carries out `action` for the step `number`. Returns how many of the table's rows it updated
    /// or deleted.
    async fn apply(
        &mut self,
        action: Action,
        number: usize,
        steps: &[Step],
        table: &Table,
    ) -> Result<u64> {
        let step = &steps[number];
        match (action, &step.record) {
            (Action::Verify, Record::Saved { state } | Record::Created { state }) => {
                self.verify(step, table, state).await?
            }
            (Action::Unstamp { total }, _) => {
                let is_append =
                    |other: &&Step| other.oid == step.oid && other.record == Record::Stamped;
                let appends: Vec<&Step> = steps.iter().filter(is_append).collect();
                return self.unstamp(step, table, &appends, total).await;
            }
            (Action::Restore, Record::Journaled { columns, key }) => {
                return self.restore(number, step, table, columns, key).await;
            }
            (Action::Revert, Record::Altered { added, widened }) => {
                self.revert(step, table, added, widened).await?
            }
            (Action::Clear, _) => return self.clear(step, table).await,
            (Action::Refill, _) => self.refill(number, step, table).await?,
            (Action::Drop, _) => {
                let drop_table = format!("DROP TABLE {}", table.name);
                let lock = format!("a lock on {}", step.table);
                self.connection
                    .run_in_short_tries(&drop_table, &lock)
                    .await?
            }
            _ => {}
        }
        Ok(0)
    }

    /// Removes every row of `table`, and its checkpoints. Returns how many rows a `DELETE` removed;
    /// a `TRUNCATE` counts none.
    async fn clear(&self, step: &Step, table: &Table) -> Result<u64> {
        let name = &table.name;
        let truncates = table.referenced_by.is_empty();
        if truncates {
            table.lock(self.connection, Access::ExcludeAll).await?;
        }
        let verb = if truncates { "TRUNCATE" } else { "DELETE FROM" };
        // Whoever loaded files since has lost those rows too.
        let clear = format!(
            "DELETE FROM pramen.checkpoints WHERE target = {}::oid; {verb} {name}",
            table.oid
        );
        let rows = self.connection.run(&clear).await?.pop().unwrap_or(0);
        self.check_none_left(step, table, &name.to_string()).await?;
        Ok(rows)
    }

    /// Notes a conflict unless the whole of `table` is in the `state` that the run left it in.
    async fn verify(&mut self, step: &Step, table: &Table, state: &State) -> Result<()> {
        let own = |columns: &Columns| {
            columns
                .iter()
                .filter(|(name, _)| name.as_str() != STAMP)
                .cloned()
                .collect::<Vec<_>>()
        };
        if own(&table.stored_columns()) != own(&state.columns) {
            self.conflict(step, "its columns were changed since");
        } else if table_fingerprint(self.connection, table, &state.columns).await?
            != state.fingerprint
        {
            self.conflict(step, "the table was written since");
        }
        Ok(())
    }

    /// Puts back into the empty `table` the rows that the step `number` saved.
    async fn refill(&mut self, number: usize, step: &Step, table: &Table) -> Result<()> {
        let connection = self.connection;
        let saved = saved_table(self.run_id, number);
        let oid = connection
            .value("SELECT $1::regclass::oid", &[(&saved, Type::TEXT)])
            .await?
            .unwrap_or(0);
        let columns = Table::with_oid(connection, oid)
            .await?
            .map(|saved| saved.stored_columns())
            .unwrap_or_default();
        check_columns(step, table, &columns)?;
        self.check_revived(step, &columns, &format!("SELECT {STAMP} FROM {saved}"))
            .await?;
        let columns = list(writable(table, &columns));
        let rebuild = drop_indexes(connection, table).await?.unwrap_or_default();
        let refill = format!(
            "INSERT INTO {} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {saved}; \
             {rebuild}",
            table.name
        );
        let rows = connection.run(&refill).await?.first().copied().unwrap_or(0);
        self.check_none_left(
            step,
            table,
            &format!("(SELECT FROM {saved} OFFSET {rows}) skipped"),
        )
        .await
    }
}
