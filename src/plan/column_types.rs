//! Remembering the types that were found for a source's undeclared columns.
//!
//! A rebuild takes a column's type from all the files, and an increment sees only some. So the target
//! keeps the types in a [`Memo`], and later runs start from them. New files may call for a wider type.
//! That is refused unless the rows that are loaded would have come out the same with it.

use std::collections::BTreeMap;

use datafusion::logical_expr::LogicalPlan;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::lineage;
use super::memo::Memo;
use super::used_names::UsedNames;
use crate::checkpoint::CheckpointStore;
use crate::source::{ColumnKind, ColumnKinds, FileTable, Source};
use crate::sql::Verb;
use crate::value::name::folded;
use crate::{Error, Result};

/// How far a query's rows depend on a column's type. This type is a stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Dependence {
    /// Its values are passed on, or only told apart. Any type that holds them will do.
    None,
    /// They are sorted or computed with, as any type of number does alike.
    Class,
    /// They are divided as integers, or ids are made from them.
    Exact,
}

/// What a query has made of one undeclared column. This type is a stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Reading {
    /// The kind that holds the values in the files.
    found: ColumnKind,
    /// The kind that the query has read them as, which may be that of their target.
    read: Option<ColumnKind>,
    dependence: Dependence,
}

impl Reading {
    /// Whether this reading and a `later` one give the same rows for the values that both can hold.
    fn agrees_with(&self, later: &Self) -> bool {
        if self.found == later.found || self.read == later.read {
            return true;
        }
        let is_number = |own: &Self| own.read.as_ref().is_some_and(ColumnKind::is_number);
        match self.dependence.max(later.dependence) {
            Dependence::None => true,
            Dependence::Class => is_number(self) && is_number(later),
            Dependence::Exact => false,
        }
    }
}

/// The readings of one source's columns, by their folded names.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Readings(BTreeMap<String, Reading>);

impl Readings {
    /// Those of the undeclared columns of `tables` whose types have a bearing on what `verb` makes
    /// of the rows of `plan`.
    pub(super) fn of(plan: &LogicalPlan, verb: &Verb, tables: &[&FileTable]) -> Result<Self> {
        let used = UsedNames::on_server(verb).with(plan)?;
        let passed = lineage::passed_names(plan)?;
        let mut readings = Self::default();
        for column in tables.iter().flat_map(|table| table.undeclared_columns()) {
            let name = column.field.name();
            let dependence = if used.by_exact_type.contains(name) {
                Dependence::Exact
            } else if used.as_value.contains(name) {
                Dependence::Class
            } else if used.all.contains(name) || (passed.contains(name) && !column.has_target_type)
            {
                Dependence::None
            } else {
                continue;
            };
            let reading = Reading {
                found: column.found.clone(),
                read: ColumnKind::of(column.field),
                dependence,
            };
            readings.add(folded(name), reading);
        }
        Ok(readings)
    }

    /// Puts `reading` in the place of an earlier one, unless more depends on that.
    fn add(&mut self, name: String, reading: Reading) {
        let earlier = self.0.get(&name);
        if earlier.is_none_or(|own| own.dependence <= reading.dependence) {
            self.0.insert(name, reading);
        }
    }
}

/// What a target remembers of the types of one source, with what the run has added.
#[derive(Debug)]
pub(super) struct ColumnTypes {
    memo: Memo,
    readings: Mutex<Readings>,
}

impl ColumnTypes {
    pub(super) fn new(memo: Memo) -> Self {
        let stored = memo
            .text()
            .and_then(|text| serde_json::from_str(&text).ok());
        Self {
            readings: Mutex::new(stored.unwrap_or_default()),
            memo,
        }
    }

    /// Forgets the types, because the target has no rows that were computed with them.
    pub(super) fn clear(&self) {
        self.readings.lock().0.clear();
    }

    /// The kinds that the loaded files have called for.
    pub(super) fn kinds(&self) -> ColumnKinds {
        let readings = self.readings.lock();
        let kind = |(name, own): (&String, &Reading)| (name.clone(), own.found.clone());
        readings.0.iter().map(kind).collect()
    }

    /// Fails if `later` readings of `source` would have given other rows than those that `target`
    /// has. The target is as SQL names it.
    pub(super) fn check(&self, later: &Readings, source: &Source, target: &str) -> Result<()> {
        let readings = self.readings.lock();
        for (name, reading) in &later.0 {
            if let Some(earlier) = readings.0.get(name)
                && !earlier.agrees_with(reading)
            {
                let kinds = (&earlier.found, &reading.found);
                return Err(other_type(name, kinds, source, target));
            }
        }
        Ok(())
    }

    /// Remembers `later` readings, with which a statement has loaded files.
    pub(super) async fn add(&self, store: &dyn CheckpointStore, later: &Readings) -> Result<()> {
        let text = {
            let mut readings = self.readings.lock();
            for (name, reading) in &later.0 {
                readings.add(name.clone(), reading.clone());
            }
            if readings.0.is_empty() && self.memo.text().is_none() {
                return Ok(());
            }
            serde_json::to_string(&*readings).map_err(|error| Error::internal(error.to_string()))?
        };
        self.memo.write(store, text).await
    }
}

fn other_type(
    column: &str,
    (earlier, now): (&ColumnKind, &ColumnKind),
    source: &Source,
    target: &str,
) -> Error {
    let name = &source.name;
    Error::invalid(format!(
        "the column `{column}` of `{name}` is {now} in this run's files, but the rows of {target} \
         were computed with it as {earlier}, which may give other results"
    ))
    .at(&source.location)
    .with_help(format!(
        "declare its type, as in CREATE EXTERNAL TABLE {name} ({column} {now}, ...)\n\
         the loaded rows then stay as they are; INSERT OVERWRITE computes them anew"
    ))
}
