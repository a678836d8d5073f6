//! A write that changes the rows which its query lacks needs all of the query's rows.

use super::writer::Writer;
use crate::run::counted;
use crate::{Error, Result};

/// What such a write asks of its query.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Absence {
    /// The statement itself picks the rows that the query lacks. Otherwise its query may do so.
    pub(crate) is_stated: bool,
    /// A query with no rows is taken at its word.
    pub(crate) allows_empty: bool,
    /// The query may read a table from which an earlier statement of the run has kept bad rows.
    pub(crate) counts_earlier_rejects: bool,
}

impl Absence {
    /// Fails if rows may be missing from those that were `sent`. So many were `rejected`.
    pub(super) fn check(self, writer: &Writer, sent: u64, mut rejected: u64) -> Result<()> {
        let table = &writer.shown;
        if self.counts_earlier_rejects {
            rejected += writer.run.counts.lock().rows_rejected;
        }
        if rejected > 0 {
            return Err(Error::invalid(format!(
                "the run has set aside {}, which this statement would take for absent from {table}",
                counted(rejected, "row")
            ))
            .with_help(
                "mend the bad rows: with pramen.max_rejects = 0, the error names the first",
            ));
        }
        if sent == 0 && self.is_stated && !self.allows_empty {
            return Err(Error::invalid(format!(
                "the query has no rows, so every row of {table} would be taken for absent"
            ))
            .with_help("if that is meant, SET pramen.allow_empty_overwrite = true"));
        }
        Ok(())
    }
}
