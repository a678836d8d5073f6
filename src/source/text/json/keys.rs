//! Which column each key of a record goes to.

use std::collections::HashMap;

use pramen_core::text::ExtensionType;

use crate::source::scan::FileScan;
use crate::value::name::folded;
use crate::{Error, Result};

/// More than any table can have; a file that has more is using data as keys.
const MOST_KEYS: usize = 4096;

#[derive(Debug, Clone, Copy)]
pub(super) struct Slot {
    pub(super) index: usize,
    /// The column holds JSON, so a string keeps its quotes.
    pub(super) is_raw: bool,
}

/// Makes the error for a key that the table lacks.
pub(super) type Late<'a> = &'a dyn Fn(&str) -> Error;

pub(super) struct Keys<'a> {
    /// Without a scan, every key gets a column.
    scan: Option<(&'a FileScan, Late<'a>)>,
    names: Vec<String>,
    known: HashMap<Vec<u8>, Option<Slot>>,
    /// The keys of the last record. Most records repeat them, in order.
    recent: Vec<(Vec<u8>, Option<Slot>)>,
    next: usize,
}

impl<'a> Keys<'a> {
    pub(super) fn open() -> Self {
        Self {
            scan: None,
            names: Vec::new(),
            known: HashMap::new(),
            recent: Vec::new(),
            next: 0,
        }
    }

    pub(super) fn of(scan: &'a FileScan, late: Late<'a>) -> Self {
        Self {
            scan: Some((scan, late)),
            names: scan
                .wanted
                .iter()
                .map(|index| scan.columns[*index].field.name().clone())
                .collect(),
            ..Self::open()
        }
    }

    pub(super) fn name(&self, index: usize) -> &str {
        &self.names[index]
    }

    pub(super) fn into_names(self) -> Vec<String> {
        self.names
    }

    pub(super) fn start_record(&mut self) {
        self.next = 0;
    }

    /// `key` is as it is written, with its escapes. Nothing for one that is not wanted.
    #[inline]
    pub(super) fn slot(&mut self, key: &[u8]) -> Result<Option<Slot>> {
        self.next += 1;
        match self.recent.get(self.next - 1) {
            Some((recent, slot)) if recent == key => Ok(*slot),
            _ => self.look_up(key),
        }
    }

    fn look_up(&mut self, key: &[u8]) -> Result<Option<Slot>> {
        let slot = match self.known.get(key) {
            Some(slot) => *slot,
            None => {
                let quoted = [b"\"", key, b"\""].concat();
                let unescaped = jiter::Jiter::new(&quoted)
                    .next_str()
                    .map_or_else(|_| String::from_utf8_lossy(key).into_owned(), str::to_owned);
                let slot = self.bind(&unescaped)?;
                self.known.insert(key.to_vec(), slot);
                slot
            }
        };
        self.recent
            .resize(self.recent.len().max(self.next), (Vec::new(), None));
        let recent = &mut self.recent[self.next - 1];
        key.clone_into(&mut recent.0);
        recent.1 = slot;
        Ok(slot)
    }

    fn bind(&mut self, key: &str) -> Result<Option<Slot>> {
        let Some((scan, late)) = self.scan else {
            if self.names.len() == MOST_KEYS {
                return Err(Error::invalid(format!(
                    "the records have more than {MOST_KEYS} different keys"
                ))
                .with_help("declare the columns that you need"));
            }
            // A key may be written both with escapes and without.
            let index = self
                .names
                .iter()
                .position(|name| name == key)
                .unwrap_or(self.names.len());
            self.names
                .resize(self.names.len().max(index + 1), key.to_owned());
            return Ok(Some(Slot {
                index,
                is_raw: false,
            }));
        };
        let names = || scan.columns.iter().map(|column| column.field.name());
        let alike = folded(key);
        match names()
            .position(|name| name == key)
            .or_else(|| names().position(|name| folded(name) == alike))
        {
            Some(column) => {
                Ok(scan
                    .wanted
                    .iter()
                    .position(|wanted| *wanted == column)
                    .map(|index| Slot {
                        index,
                        is_raw: ExtensionType::of(&scan.columns[column].field)
                            == Some(ExtensionType::Json),
                    }))
            }
            None if scan.wants_all && !scan.path_names.contains(&alike) => Err(late(key)),
            None => Ok(None),
        }
    }
}
