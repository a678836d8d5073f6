//! What a loaded file is known by, besides its place. Its text is a stored format.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::run::Digest;

/// Hashes by which the record of a file is found after the file has moved. Each is of the file's
/// folder columns too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Traits {
    /// Of its base name, less the extension of a compression.
    pub(crate) name: u64,
    /// Of its modification time.
    pub(crate) time: u64,
    /// Of its inode and its time of creation, or else the same as `time`.
    pub(crate) inode: u64,
}

impl Traits {
    pub(crate) fn hashes(self) -> [u64; 3] {
        [self.name, self.time, self.inode]
    }
}

/// The content of a loaded file, as it was then.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Content {
    pub(crate) traits: Traits,
    pub(crate) digest: Digest,
    /// What its rows have in the table's copy of `file_column`, if the table has one.
    pub(crate) path: Option<String>,
}

impl Content {
    /// One of the [`Traits`] as it stands in the text.
    pub(crate) fn hash_text(hash: u64) -> String {
        format!("{hash:016x}")
    }

    /// SQL that is true if one of the [`Traits`] in the column `content` is among `hashes`, which
    /// is a query.
    pub(crate) fn sql_has_trait(hashes: &str) -> String {
        let tests = [1, 18, 35].map(|start| format!("substr(content, {start}, 16) IN ({hashes})"));
        format!("({})", tests.join(" OR "))
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Traits { name, time, inode } = self.traits;
        let digest = &self.digest;
        write!(f, "{name:016x} {time:016x} {inode:016x} ")?;
        write!(f, "{} {:x} ", digest.length, digest.quick_hash)?;
        match digest.hash {
            Some(hash) => write!(f, "{hash:x}")?,
            None => f.write_str("-")?,
        }
        write!(f, " {}", u8::from(digest.has_whole_lines))?;
        match &self.path {
            Some(path) => write!(f, " {path}"),
            None => Ok(()),
        }
    }
}

impl FromStr for Content {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hash = |field: &str| u64::from_str_radix(field, 16).ok();
        let parse = || {
            let mut fields = text.splitn(8, ' ');
            Some(Self {
                traits: Traits {
                    name: hash(fields.next()?)?,
                    time: hash(fields.next()?)?,
                    inode: hash(fields.next()?)?,
                },
                digest: Digest {
                    length: fields.next()?.parse().ok()?,
                    quick_hash: hash(fields.next()?)?,
                    hash: hash(fields.next()?),
                    has_whole_lines: fields.next()? == "1",
                },
                path: fields.next().map(str::to_owned),
            })
        };
        parse().ok_or_else(|| format!("`{text}` is not the content of a file"))
    }
}

impl From<Content> for String {
    fn from(content: Content) -> Self {
        content.to_string()
    }
}

impl TryFrom<String> for Content {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
