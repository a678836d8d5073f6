//! Reading each zone, unit or pattern of a batch once.

use std::collections::HashMap;

use crate::Result;

/// What `parse` makes of the texts that it has been asked for.
pub(super) struct Cache<T> {
    parse: fn(&str) -> Result<T>,
    entries: Vec<(String, T)>,
    positions: HashMap<String, usize>,
    /// The position of the entry that was last asked for, which is usually the next one too.
    latest: usize,
}

impl<T> Cache<T> {
    pub(super) fn new(parse: fn(&str) -> Result<T>) -> Self {
        Self {
            parse,
            entries: Vec::new(),
            positions: HashMap::new(),
            latest: 0,
        }
    }

    #[inline]
    pub(super) fn get(&mut self, text: &str) -> Result<&T> {
        let latest = self.entries.get(self.latest);
        if latest.is_none_or(|(own, _)| own != text) {
            self.latest = self.position(text)?;
        }
        Ok(&self.entries[self.latest].1)
    }

    fn position(&mut self, text: &str) -> Result<usize> {
        if let Some(position) = self.positions.get(text) {
            return Ok(*position);
        }
        let position = self.entries.len();
        self.entries.push((text.to_owned(), (self.parse)(text)?));
        self.positions.insert(text.to_owned(), position);
        Ok(position)
    }
}
