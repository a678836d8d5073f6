//! Making the digest of a file's content, as it is read.

use std::io;
use std::io::{BufRead, BufReader, Read, Write};

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::file::File;
use crate::Result;
use crate::run::Digest;

/// How much of a file's start its quick hash is of.
pub(super) const HEAD_BYTES: u64 = 8 << 10;
const BUFFER_BYTES: usize = 256 << 10;

/// Takes the content of a file, from its start.
#[derive(Default)]
pub(super) struct DigestBuilder {
    hasher: Xxh3,
    length: u64,
    /// Set once the content is longer than the head.
    head_hash: Option<u64>,
    last_byte: Option<u8>,
}

impl DigestBuilder {
    pub(super) fn update(&mut self, bytes: &[u8]) {
        let mut rest = bytes;
        if self.head_hash.is_none()
            && let Some((head, tail)) = bytes.split_at_checked((HEAD_BYTES - self.length) as usize)
        {
            self.hasher.update(head);
            self.head_hash = Some(self.hasher.digest());
            rest = tail;
        }
        self.hasher.update(rest);
        self.length += bytes.len() as u64;
        self.last_byte = bytes.last().copied().or(self.last_byte);
    }

    /// The digest of what it has taken. `line_end` is given for text.
    pub(super) fn digest(&self, line_end: Option<u8>) -> Digest {
        let hash = self.hasher.digest();
        Digest {
            length: self.length,
            quick_hash: self.head_hash.unwrap_or(hash),
            hash: Some(hash),
            has_whole_lines: line_end.is_some_and(|end| self.last_byte.unwrap_or(end) == end),
        }
    }

    /// Takes up to `limit` more bytes of `file` from `content`.
    pub(super) fn take_from(
        &mut self,
        content: &mut dyn BufRead,
        limit: u64,
        file: &File,
    ) -> Result<()> {
        match io::copy(&mut content.take(limit), self) {
            Ok(_) => Ok(()),
            Err(error) => Err(file.read_error(&error)),
        }
    }
}

impl Write for DigestBuilder {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The digest of a `file` that ends in `footer`. `hash` is that of all its bytes, if it is known.
pub(super) fn digest_by_footer(file: &File, footer: &[u8], hash: Option<u64>) -> Digest {
    Digest {
        length: file.size,
        quick_hash: xxh3_64(footer),
        hash,
        has_whole_lines: false,
    }
}

/// The hash of all the bytes of `file`, as they are stored. It blocks.
pub(super) fn hash_of_bytes(file: &File) -> Result<u64> {
    let mut builder = DigestBuilder::default();
    let mut bytes = BufReader::with_capacity(BUFFER_BYTES, file.open()?);
    builder.take_from(&mut bytes, u64::MAX, file)?;
    Ok(builder.hasher.digest())
}

/// The digest of `content`, which is that of `file`. `line_end` is given for text. It blocks.
pub(super) fn digest_of(
    file: &File,
    mut content: Box<dyn BufRead + Send>,
    line_end: Option<u8>,
) -> Result<Digest> {
    let mut builder = DigestBuilder::default();
    builder.take_from(&mut content, u64::MAX, file)?;
    Ok(builder.digest(line_end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_does_not_depend_on_how_the_content_is_cut() {
        let content = "0123456\n".repeat(3000).into_bytes();
        for length in [0, 8, HEAD_BYTES as usize, content.len()] {
            let content = &content[..length];
            let expected = Digest {
                length: length as u64,
                quick_hash: xxh3_64(&content[..length.min(HEAD_BYTES as usize)]),
                hash: Some(xxh3_64(content)),
                has_whole_lines: true,
            };
            for size in [1, 7, HEAD_BYTES as usize, usize::MAX] {
                let mut builder = DigestBuilder::default();
                for part in content.chunks(size) {
                    builder.update(part);
                }
                assert_eq!(builder.digest(Some(b'\n')), expected);
            }
        }
    }
}
