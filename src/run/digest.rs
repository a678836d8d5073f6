//! The digest of a file's bytes, by which a checkpoint knows the file again.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A summary of a file's bytes, after decompression. Equal digests stand for equal bytes.
///
/// It is stored as the text of its `Display`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Digest {
    /// The number of bytes.
    pub(crate) length: u64,
    /// A hash of all of them.
    pub(crate) hash: u64,
    /// A hash of the first few, which tells most files apart without reading them to their ends.
    pub(crate) head_hash: u64,
    /// They are text that does not end within a line, so more lines can follow.
    pub(crate) has_whole_lines: bool,
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {:016x} {:016x} {}",
            self.length,
            self.hash,
            self.head_hash,
            u8::from(self.has_whole_lines)
        )
    }
}

impl FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let mut fields = text.split(' ');
            Some(Self {
                length: fields.next()?.parse().ok()?,
                hash: u64::from_str_radix(fields.next()?, 16).ok()?,
                head_hash: u64::from_str_radix(fields.next()?, 16).ok()?,
                has_whole_lines: fields.next()? == "1",
            })
        };
        parse().ok_or_else(|| format!("`{text}` is not the digest of a file"))
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
