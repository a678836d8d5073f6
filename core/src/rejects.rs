//! Rows that a statement sets aside, with the reason, rather than failing.

use std::io::{BufReader, BufWriter, Seek};

use parking_lot::Mutex;
use tempfile::SpooledTempFile;

use crate::error::{Error, Result};

const TOO_MANY: &str = "more bad rows than pramen.max_rejects allows";

/// Past this, the rejects wait in a temporary file.
const MAX_IN_MEMORY_BYTES: usize = 1 << 20;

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
    /// How many bad rows may be set aside in all.
    allowance: u64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// The rows that nobody has taken yet, as one JSON value after another.
    waiting: Option<BufWriter<SpooledTempFile>>,
    /// How many rows have been set aside.
    rows: u64,
    /// How many of them count against the allowance.
    bad_rows: u64,
}

impl State {
    fn add(&mut self, reject: &Reject) -> Result<()> {
        let file = self
            .waiting
            .get_or_insert_with(|| BufWriter::new(SpooledTempFile::new(MAX_IN_MEMORY_BYTES)));
        self.rows += 1;
        serde_json::to_writer(file, reject).map_err(file_error)
    }
}

fn file_error(error: impl Into<std::io::Error>) -> Error {
    Error::io("cannot keep the rejects in a temporary file", &error.into())
}

impl Rejects {
    /// Takes up to `allowance` bad rows.
    pub fn with_allowance(allowance: u64) -> Self {
        Self {
            allowance,
            state: Mutex::default(),
        }
    }

    /// Sets a bad row aside, or fails with its reason if the allowance is spent.
    pub fn bad_row(&self, reason: Error, row: impl FnOnce() -> String) -> Result<()> {
        let mut state = self.state.lock();
        if state.bad_rows < self.allowance {
            state.bad_rows += 1;
            state.add(&Reject { reason, row: row() })
        } else if state.bad_rows > 0 {
            Err(reason.in_stage(TOO_MANY).without_restart())
        } else {
            Err(reason)
        }
    }

    /// Sets aside a row that the query itself asked to reject; no allowance applies.
    pub fn requested(&self, reject: &Reject) -> Result<()> {
        self.state.lock().add(reject)
    }

    /// Whether the statement was allowed any bad row at all.
    pub fn has_allowance(&self) -> bool {
        self.allowance > 0
    }

    /// How many more bad rows it takes.
    pub fn room(&self) -> u64 {
        self.allowance.saturating_sub(self.bad_rows())
    }

    /// Takes over `rows` that were set aside elsewhere, of which `bad_rows` count against the
    /// allowance. Fails with the last row's reason if they exceed it.
    pub fn absorb(&self, rows: impl Iterator<Item = Result<Reject>>, bad_rows: u64) -> Result<()> {
        let mut state = self.state.lock();
        if bad_rows > self.allowance.saturating_sub(state.bad_rows) {
            return match rows.last() {
                Some(last) => Err(last?.reason.in_stage(TOO_MANY).without_restart()),
                None => Err(Error::invalid(TOO_MANY)),
            };
        }
        state.bad_rows += bad_rows;
        for reject in rows {
            state.add(&reject?)?;
        }
        Ok(())
    }

    /// How much of the allowance is spent.
    pub fn bad_rows(&self) -> u64 {
        self.state.lock().bad_rows
    }

    /// How many rows have been set aside, whether or not they were taken since.
    pub fn rows(&self) -> u64 {
        self.state.lock().rows
    }

    /// Hands over the rows set aside so far.
    pub fn take(&self) -> Result<impl Iterator<Item = Result<Reject>> + Send + use<>> {
        let mut file = match self.state.lock().waiting.take() {
            Some(writer) => writer.into_inner().map_err(file_error)?,
            None => SpooledTempFile::new(0),
        };
        file.rewind().map_err(file_error)?;
        let rows = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter();
        Ok(rows.map(|reject| reject.map_err(file_error)))
    }
}
