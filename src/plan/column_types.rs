//! Remembering the types that were found for a source's undeclared columns.
//!
//! A rebuild takes a column's type from all the files, and an increment sees only some. So the
//! target keeps the types in a [`Memo`], and later runs start from them. New files may call for a
//! wider type. That is refused unless the rows that are loaded would have come out the same with
//! it.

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

/// What a query does with a column's values, beside passing them on. This type is a stored format.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Uses {
    /// They are sorted or computed with.
    computes: bool,
    /// They are made text.
    prints: bool,
    /// The results are those of their very type: ids, quotients of integers, or exact decimals.
    needs_type: bool,
}

impl Uses {
    fn with(self, other: Self) -> Self {
        Self {
            computes: self.computes || other.computes,
            prints: self.prints || other.prints,
            needs_type: self.needs_type || other.needs_type,
        }
    }

    /// Whether values of the kind `narrow` are known to give the same results if read as `wide`.
    fn allow(self, narrow: &ColumnKind, wide: &ColumnKind) -> bool {
        use ColumnKind::{Date, Decimal, Float, Integer, List, Real, Struct, Text, Timestamp};
        match (narrow, wide) {
            _ if narrow == wide => true,
            (List(narrow), List(wide)) => self.allow(narrow, wide),
            (Struct(narrow), Struct(wide)) => narrow
                .iter()
                .all(|(name, own)| wide.get(name).is_some_and(|wide| self.allow(own, wide))),
            _ if self.needs_type => false,
            (Integer, Float | Decimal { scale: 0 }) => true,
            (Integer | Decimal { .. }, Decimal { .. }) => !self.prints,
            // Each such value has only one spelling.
            (Integer | Date, Text) => !self.computes,
            (Date, Timestamp) | (Real, Float) => !self.computes && !self.prints,
            _ => false,
        }
    }
}

/// What a query has made of one undeclared column. This type is a stored format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Reading {
    /// The kind that holds the values in the files.
    found: ColumnKind,
    /// The kind that the query has read them as, which may be that of their target. `None` if its
    /// rows do not depend on that.
    read: Option<ColumnKind>,
    uses: Uses,
}

impl Reading {
    /// Whether its values would give the same rows if they were read as those of `wider` are.
    fn widens_to(&self, wider: &Self) -> bool {
        match (&self.read, &wider.read) {
            (Some(own), Some(other)) if self.found != wider.found => {
                self.uses.with(wider.uses).allow(own, other)
            }
            _ => true,
        }
    }

    /// Whether it and `other` give the same rows for the values that both can hold. The later one
    /// may be the narrower, for a table in memory takes its types from the files that are there.
    fn agrees_with(&self, other: &Self) -> bool {
        self.widens_to(other) || other.widens_to(self)
    }
}

/// The readings of one source's columns, by their folded names.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Readings(BTreeMap<String, Reading>);

impl Readings {
    /// Those of the undeclared columns of `tables` that `plan` reads. It is the query of a write
    /// with `verb`.
    pub(super) fn of(plan: &LogicalPlan, verb: &Verb, tables: &[&FileTable]) -> Result<Self> {
        let used = UsedNames::on_server(verb).with(plan)?;
        let passed = lineage::passed_names(plan)?;
        let mut readings = Self::default();
        for column in tables.iter().flat_map(|table| table.undeclared_columns()) {
            let name = column.field.name();
            let is_used = used.all.contains(name) || used.as_value.contains(name);
            let may_matter = column.is_parsed_as_found || column.is_optional;
            if !(is_used || (may_matter && passed.contains(name))) {
                continue;
            }
            let reading = Reading {
                found: column.found.clone(),
                read: ColumnKind::of(column.field).filter(|_| is_used || column.is_parsed_as_found),
                uses: Uses {
                    computes: used.as_value.contains(name),
                    prints: used.as_text.contains(name),
                    needs_type: used.by_exact_type.contains(name),
                },
            };
            readings.add(folded(name), reading);
        }
        Ok(readings)
    }

    /// Takes in `reading`. Of it and an earlier one, the wider stays, with the uses of both.
    fn add(&mut self, name: String, mut reading: Reading) {
        if let Some(earlier) = self.0.remove(&name) {
            let uses = earlier.uses.with(reading.uses);
            let knows_more = earlier.read.is_some() && reading.read.is_none();
            if !earlier.widens_to(&reading) || (knows_more && earlier.found == reading.found) {
                reading = earlier;
            }
            reading.uses = uses;
        }
        self.0.insert(name, reading);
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
