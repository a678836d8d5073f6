//! Which column each key of a record goes to.

use std::collections::HashMap;

use pramen_core::text::ExtensionType;

use crate::source::task::FileScanTask;
use crate::value::name::folded;
use crate::{Error, Result};

/// More than any table can have; a file that has more is using data as keys.
const MAX_KEYS: usize = 4096;

/// Where the value of a key goes.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slot {
    /// The index of the column among the chunk's cells.
    pub(super) index: usize,
    /// The column holds JSON, so a string keeps its quotes.
    pub(super) is_raw: bool,
}

/// A key as it is written, and its slot if it is wanted.
#[derive(Clone, Default)]
struct RecentKey {
    key: Vec<u8>,
    slot: Option<Slot>,
}

/// Finds the slots for the keys of one chunk's records.
#[derive(Default)]
pub(super) struct Keys<'a> {
    /// The scan whose columns are wanted. With `None`, every key gets a column.
    task: Option<&'a FileScanTask>,
    /// The name of each column.
    names: Vec<String>,
    /// Every key that has been met, as it is written.
    known: HashMap<Vec<u8>, Option<Slot>>,
    /// The keys of the last record. Most records repeat them, in order, which saves the hashing.
    recent: Vec<RecentKey>,
    /// How many keys of the current record have been met.
    count: usize,
}

impl<'a> Keys<'a> {
    /// Gives each new key a column of its own.
    pub(super) fn all() -> Self {
        Self::default()
    }

    /// Gives slots only to the keys of the scan's wanted columns.
    pub(super) fn wanted_by(task: &'a FileScanTask) -> Self {
        let names = task
            .spec
            .wanted_columns()
            .map(|column| column.name().to_owned());
        Self {
            task: Some(task),
            names: names.collect(),
            ..Self::default()
        }
    }

    /// The name of the column at `index`.
    pub(super) fn name(&self, index: usize) -> &str {
        &self.names[index]
    }

    /// The names of all the columns, in the order of their indices.
    pub(super) fn into_names(self) -> Vec<String> {
        self.names
    }

    /// To be called before the first key of each record.
    pub(super) fn start_record(&mut self) {
        self.count = 0;
    }

    /// The slot for the record's next key, or `None` if its value is not wanted. `key` is as it is
    /// written, with its escapes.
    #[inline]
    pub(super) fn slot(&mut self, key: &[u8]) -> Result<Option<Slot>> {
        self.count += 1;
        match self.recent.get(self.count - 1) {
            Some(recent) if recent.key == key => Ok(recent.slot),
            _ => self.look_up(key),
        }
    }

    /// The slot for a key that the last record did not have at this position.
    fn look_up(&mut self, key: &[u8]) -> Result<Option<Slot>> {
        let slot = match self.known.get(key) {
            Some(slot) => *slot,
            None => {
                let name = unescape(key);
                let slot = match self.task {
                    Some(task) => wanted_slot(task, &name)?,
                    None => Some(self.own_slot(name)?),
                };
                self.known.insert(key.to_vec(), slot);
                slot
            }
        };
        if self.recent.len() < self.count {
            self.recent.resize(self.count, RecentKey::default());
        }
        let recent = &mut self.recent[self.count - 1];
        key.clone_into(&mut recent.key);
        recent.slot = slot;
        Ok(slot)
    }

    /// The slot of the column `name`, which is added if it is new.
    fn own_slot(&mut self, name: String) -> Result<Slot> {
        if self.names.len() == MAX_KEYS {
            return Err(Error::invalid(format!(
                "the records have more than {MAX_KEYS} different keys"
            ))
            .with_help("declare the columns that you need"));
        }
        // A key may be written both with escapes and without.
        let index = self
            .names
            .iter()
            .position(|known| *known == name)
            .unwrap_or(self.names.len());
        if index == self.names.len() {
            self.names.push(name);
        }
        Ok(Slot {
            index,
            is_raw: false,
        })
    }
}

/// The slot of the scan's column for the key `name`, if that column is wanted.
fn wanted_slot(task: &FileScanTask, name: &str) -> Result<Option<Slot>> {
    let spec = &task.spec;
    let folded_name = folded(name);
    let found = spec
        .columns
        .iter()
        .position(|column| column.name() == name)
        .or_else(|| {
            spec.columns
                .iter()
                .position(|column| folded(column.name()) == folded_name)
        });
    match found {
        Some(column) => {
            let is_raw =
                ExtensionType::of(&spec.columns[column].field) == Some(ExtensionType::Json);
            let index = spec.wanted.iter().position(|wanted| *wanted == column);
            Ok(index.map(|index| Slot { index, is_raw }))
        }
        None if spec.would_lose(name) => Err(task.unsampled_column(name)),
        None => Ok(None),
    }
}

/// `key` without its escapes, or as it is if they are not valid.
fn unescape(key: &[u8]) -> String {
    let quoted = [b"\"", key, b"\""].concat();
    jiter::Jiter::new(&quoted)
        .next_str()
        .map_or_else(|_| String::from_utf8_lossy(key).into_owned(), str::to_owned)
}
