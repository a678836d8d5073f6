//! A planned write to a table, and the [`PostgresTarget`] that carries it out.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema};
use pramen_core::record::is_record_column;
use pramen_udfs::calls_models;

use super::narrow_columns::NarrowColumns;
use crate::checkpoint::Sequence;
use crate::config::Settings;
use crate::plan::physical::query::PhysicalQuery;
use crate::postgres::undo::Checkpoints;
use crate::postgres::write::{Absence, Guard, Input, PostgresTarget, Probe, Search, StagedColumn};
use crate::postgres::{Database, Table, TableScan};
use crate::run::scan::{SMALL_INPUT_BYTES, scans, scans_of};
use crate::run::stream::cores;
use crate::spool::Delivery;
use crate::sql::quote::Ident;
use crate::sql::{ColumnUse, IfExists, InKey, TableName, Verb, whole_row_of_source};
use crate::{Error, Result};

/// A write to a table in PostgreSQL.
pub(crate) struct TableWrite {
    pub(crate) query: PhysicalQuery,
    pub(crate) database: Arc<Database>,
    pub(crate) name: TableName,
    /// The table's definition; `None` if the write makes it.
    pub(crate) table: Option<Arc<Table>>,
    pub(crate) verb: Verb,
    /// For each column of the query, whether it reaches the server in just its own type.
    pub(super) exact: Vec<bool>,
    /// For each column of the query, the table's column that its values go into, if any.
    pub(crate) stored_in: Vec<Option<Ident>>,
    pub(crate) narrow_columns: NarrowColumns,
    /// Set if the query asks the table which rows need no answers.
    pub(super) probe: Option<Arc<Probe>>,
    /// The query ends in `ORDER BY`.
    pub(crate) is_ordered: bool,
    /// In a drain: the batches that the query reads.
    pub(super) delivery: Option<Arc<Delivery>>,
    /// What to do about a row that earlier runs have made from files which the query does not see.
    pub(super) guard: Option<Guard>,
    /// Its rows are right only together with those that earlier runs have written.
    pub(crate) builds_on_earlier_runs: bool,
    /// The query reads nothing but files, so no earlier statement has filled its input.
    pub(super) reads_only_files: bool,
    /// Where the table's progress is kept.
    pub(super) checkpoints: Checkpoints,
    pub(super) settings: Settings,
}

impl TableWrite {
    /// The columns that go into the table: all of the query's, less any of records, or of positions
    /// in a spool.
    pub(crate) fn rows(&self) -> Schema {
        let (mut columns, _) = self.columns_and_records();
        if self.has_positions() {
            columns.pop();
        }
        Schema::new(columns)
    }

    /// The query's columns in two parts: the others, and those of records.
    fn columns_and_records(&self) -> (Vec<FieldRef>, Vec<FieldRef>) {
        let schema = self.query.plan.schema();
        let fields = schema.fields().iter().cloned();
        fields.partition(|field| !is_record_column(field.name()))
    }

    /// Has the query keep all its rows if the write must see them, or if it `has_edits`, which may
    /// come after the query and delete rows that it has seen.
    pub(crate) fn settle_probe(&self, has_edits: bool) {
        let sees_all = has_edits || matches!(self.guard, Some(Guard::Refuses { .. }));
        if let Some(probe) = self.probe.as_ref().filter(|_| sees_all) {
            probe.turn_off();
        }
    }

    /// Whether the table may be opened only once all the rows are ready: the query waits for
    /// models, or needs the connection that the write would occupy.
    pub(crate) fn must_gather(&self) -> bool {
        calls_models(&self.query.plan) || !self.scans_of_own_database().is_empty()
    }

    /// The target for the write's verb. It is complete once it has been through
    /// [`Self::with_input`].
    pub(crate) fn target(&self) -> Result<PostgresTarget> {
        let database = &*self.database.name;
        let rows = self.rows();
        let Some(table) = self.table.clone() else {
            let replaces = matches!(self.verb, Verb::Create(IfExists::Replace));
            return PostgresTarget::create(
                database,
                self.name.clone(),
                &rows,
                &self.exact,
                replaces,
                self.connections_for_new_table(),
            );
        };
        let target = match &self.verb {
            Verb::Append(binding) => PostgresTarget::append(database, table, binding, &rows)?,
            Verb::Upsert(binding, conflict, action) => PostgresTarget::upsert(
                database,
                table,
                binding,
                &rows,
                (conflict, action),
                self.is_ordered,
            )?,
            Verb::Overwrite(binding) => {
                let may_empty = self.settings.allow_empty_overwrite;
                PostgresTarget::overwrite(
                    database,
                    table,
                    binding,
                    &rows,
                    may_empty,
                    self.may_read_target(),
                )?
            }
            Verb::Update { edit, .. } | Verb::Delete { edit, .. } => {
                let columns = self.staged_columns(&table, &rows)?;
                PostgresTarget::change(
                    database,
                    table,
                    &rows,
                    &columns,
                    edit.clone(),
                    self.is_ordered,
                )?
            }
            Verb::Merge(merge) => {
                let columns = self.staged_columns(&table, &rows)?;
                let merge = (**merge).clone();
                PostgresTarget::merge(database, table, &rows, &columns, merge, self.is_ordered)?
            }
            Verb::Create(_) | Verb::Copy { .. } => {
                return Err(Error::internal(
                    "this statement does not write an existing table",
                ));
            }
        };
        match &self.guard {
            Some(guard) => target.guarded(guard),
            None => Ok(target),
        }
    }

    /// Tells `target` what it needs to know of the query. `claims_files` says whether the write
    /// records checkpoints, and `search` how it looks for the rows that the server refuses.
    pub(crate) fn with_input(
        &self,
        target: PostgresTarget,
        claims_files: bool,
        search: Option<Search>,
    ) -> Result<PostgresTarget> {
        let matches_by_keys = !matches!(&self.verb, Verb::Merge(merge) if !merge.matches_by_keys);
        // An edit in place tests the version of each row by itself.
        let may_undo_edits =
            calls_models(&self.query.plan) && self.may_read_target() && !self.verb.is_in_place();
        let input = Input {
            bytes: (!target.is_parallel()).then(|| self.input_bytes()),
            reads_target: self.may_read_target() || self.builds_on_earlier_runs || !matches_by_keys,
            is_delivery: self.delivery.is_some(),
            absence: self.absence(),
            probe: self.probe.clone(),
            scans_before_models: match may_undo_edits {
                true => self.scans_of_own_database(),
                false => Vec::new(),
            },
            checkpoints: claims_files.then_some(self.checkpoints),
            sequence: self
                .delivery
                .as_ref()
                .and_then(|delivery| delivery.sequence.clone()),
        };
        let target = target.with_input(input, self.has_positions())?;
        match search {
            Some(search) => target.searching(search, &self.columns_and_records().1),
            None => Ok(target),
        }
    }

    /// What the write asks of its query, if it may take a missing row for a deleted one. A delete
    /// that reads its own table may do so within the query.
    fn absence(&self) -> Option<Absence> {
        let is_stated = self.verb.acts_on_absence();
        let is_delete = matches!(self.verb, Verb::Delete { .. }) && !self.verb.is_in_place();
        let may_be_within = is_delete && self.may_read_target();
        (is_stated || may_be_within).then_some(Absence {
            is_stated,
            allows_empty: self.settings.allow_empty_overwrite,
            counts_earlier_rejects: !self.reads_only_files,
        })
    }

    /// Whether the query's last column before any records is [`Sequence::POSITION_COLUMN`].
    fn has_positions(&self) -> bool {
        let (columns, _) = self.columns_and_records();
        self.delivery.is_some()
            && columns
                .last()
                .is_some_and(|last| last.name() == Sequence::POSITION_COLUMN)
    }

    pub(super) fn scans_of_own_database(&self) -> Vec<Arc<TableScan>> {
        let mut scans = scans_of::<TableScan>(&self.query.plan);
        scans.retain(|scan| scan.database == self.database.name);
        scans
    }

    /// Whether the query may read the table that it writes.
    pub(crate) fn may_read_target(&self) -> bool {
        let Some(table) = &self.table else {
            return false;
        };
        self.scans_of_own_database()
            .iter()
            .any(|scan| scan.may_read(table))
    }

    /// Roughly how much the query reads.
    pub(crate) fn input_bytes(&self) -> u64 {
        scans(&self.query.plan)
            .iter()
            .map(|scan| scan.bytes())
            .fold(0, u64::saturating_add)
    }

    fn connections_for_new_table(&self) -> usize {
        // Several connections would not keep the rows in order.
        let is_worth_sharing = self.input_bytes() >= SMALL_INPUT_BYTES && !self.is_ordered;
        let usual = if is_worth_sharing {
            cores().clamp(2, 4)
        } else {
            1
        };
        self.settings.connections.unwrap_or(usual)
    }

    /// Each column that an `UPDATE`, a `DELETE` or a `MERGE` stages.
    fn staged_columns(&self, table: &Table, rows: &Schema) -> Result<Vec<StagedColumn>> {
        let names: Vec<&str> = rows
            .fields()
            .iter()
            .map(|field| field.name().as_str())
            .collect();
        if let Some((alias, columns)) = self.verb.staged_names() {
            let is_column = names.contains(&alias.as_str()) || table.column(alias).is_ok();
            if !is_column && columns.iter().any(|(name, _)| name == alias.as_str()) {
                return Err(whole_row_of_source(alias.as_str()));
            }
        }
        let mut staged = Vec::new();
        for (index, usage) in column_uses(&self.verb, &names)?.into_iter().enumerate() {
            let name = match self.verb.in_keys() {
                Some(_) => InKey::staged_name(index).as_str().to_owned(),
                None => names[index].to_owned(),
            };
            staged.push(StagedColumn {
                name,
                usage: usage.unwrap_or(ColumnUse::Other),
                is_exact: self.exact[index],
            });
        }
        Ok(staged)
    }
}

/// What an `UPDATE`, a `DELETE` or a `MERGE` does with each of its query's columns; `None` for one
/// that it does not use.
pub(super) fn column_uses(verb: &Verb, names: &[&str]) -> Result<Vec<Option<ColumnUse>>> {
    if let Some((_, columns)) = verb.staged_names() {
        let use_of = |name: &&str| {
            let found = columns.iter().find(|(used, _)| used == name);
            found.map(|(_, usage)| usage.clone())
        };
        return Ok(names.iter().map(use_of).collect());
    }
    let use_of = |key: &InKey| Some(key.column.clone().map_or(ColumnUse::Other, ColumnUse::Key));
    match verb.in_keys() {
        Some(keys) if keys.len() == names.len() => Ok(keys.iter().map(use_of).collect()),
        _ => Err(Error::invalid(
            "the query after IN must have one column for each key",
        )),
    }
}
