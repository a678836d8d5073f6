//! Rows as CSV and as JSON lines, for output that is not a file. They are printed by the code that
//! writes files of those formats.

pub(crate) use crate::source::{Csv, ndjson, printers};
