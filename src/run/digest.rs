//! The digest of a file's content, by which a checkpoint knows the file again.

use serde::{Deserialize, Serialize};

/// A summary of a file's bytes, after decompression. Equal digests stand for equal bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Digest {
    /// The number of bytes.
    pub(crate) length: u64,
    /// A hash of the first few, or of a footer. It tells most files apart with little reading.
    pub(crate) quick_hash: u64,
    /// A hash of all of them; `None` for a file with a footer of which little else was read.
    pub(crate) hash: Option<u64>,
    /// They are text that does not end within a line, so more lines can follow.
    pub(crate) has_whole_lines: bool,
}
