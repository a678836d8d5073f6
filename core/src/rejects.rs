//! Rows that a statement sets aside, with the reason, rather than failing.

use parking_lot::Mutex;

use crate::error::{Error, Result};

const TOO_MANY: &str = "more bad rows than pramen.max_rejects allows";

/// A row that was set aside.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Reject {
    /// Why, and where it came from.
    pub reason: Error,
    /// The row: its record in a text file, or else its columns as a JSON object.
    pub row: String,
}

/// The rejects of one statement. By default it takes no bad row.
#[derive(Debug, Default)]
pub struct Rejects {
    /// How many bad rows may be set aside in all. `None` where the statement cannot store them.
    allowance: Option<u64>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    rows: Vec<Reject>,
    /// How many rows have been counted against the allowance.
    bad_rows: u64,
}

impl Rejects {
    /// Takes up to `allowance` bad rows.
    pub fn with_allowance(allowance: u64) -> Self {
        Self {
            allowance: Some(allowance),
            state: Mutex::default(),
        }
    }

    /// Sets a bad row aside, or fails with its reason if the allowance is spent.
    pub fn bad_row(&self, reason: Error, row: impl FnOnce() -> String) -> Result<()> {
        let mut state = self.state.lock();
        if state.bad_rows < self.allowance.unwrap_or(0) {
            state.bad_rows += 1;
            state.rows.push(Reject { reason, row: row() });
            Ok(())
        } else if state.bad_rows > 0 {
            Err(reason.in_stage(TOO_MANY))
        } else {
            Err(reason)
        }
    }

    /// Sets aside a row that the query itself asked to reject; no allowance applies.
    pub fn requested(&self, reject: Reject) {
        self.state.lock().rows.push(reject);
    }

    /// How many more bad rows it takes.
    pub fn room(&self) -> u64 {
        self.allowance.unwrap_or(0).saturating_sub(self.bad_rows())
    }

    /// Takes over `rows` that were set aside elsewhere, of which `bad_rows` count against the
    /// allowance. Fails with the last row's reason if they exceed it.
    pub fn absorb(&self, rows: Vec<Reject>, bad_rows: u64) -> Result<()> {
        if bad_rows > self.room()
            && let Some(last) = rows.last()
        {
            return Err(last.reason.clone().in_stage(TOO_MANY));
        }
        let mut state = self.state.lock();
        state.bad_rows += bad_rows;
        state.rows.extend(rows);
        Ok(())
    }

    /// How much of the allowance is spent.
    pub fn bad_rows(&self) -> u64 {
        self.state.lock().bad_rows
    }

    /// Hands over the rows set aside so far.
    pub fn take(&self) -> Vec<Reject> {
        std::mem::take(&mut self.state.lock().rows)
    }
}
