//! Knowing a file by its content: making its digest as it is read, and comparing it with the digests
//! of files that were loaded.

use std::collections::{HashMap, HashSet};
use std::io;
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::Source;
use super::file::File;
use super::file_format::FileFormat;
use crate::Result;
use crate::run::stream::{cores, off_thread};
use crate::run::{Digest, Run};

/// How much of a file's start its quick hash is of.
const HEAD_BYTES: u64 = 8 << 10;
const BUFFER_BYTES: usize = 256 << 10;
const REMOTE_FILES_AT_ONCE: usize = 16;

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
    fn take_from(&mut self, content: &mut dyn BufRead, limit: u64, file: &File) -> Result<()> {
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

/// A digest that a file's content fits.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Likeness {
    pub(crate) digest: Digest,
    /// The digest is of its first lines, and more follow.
    pub(crate) has_grown: bool,
}

/// The digests that files are compared with.
#[derive(Debug, Default)]
pub(crate) struct KnownDigests {
    by_quick_hash: HashMap<u64, HashSet<Digest>>,
    lengths: HashSet<u64>,
}

impl FromIterator<Digest> for KnownDigests {
    fn from_iter<I: IntoIterator<Item = Digest>>(digests: I) -> Self {
        let mut known = Self::default();
        for digest in digests {
            let alike = known.by_quick_hash.entry(digest.quick_hash).or_default();
            alike.insert(digest);
            known.lengths.insert(digest.length);
        }
        known
    }
}

impl KnownDigests {
    fn with_quick_hash(&self, bytes: &[u8]) -> impl Iterator<Item = Digest> {
        let alike = self.by_quick_hash.get(&xxh3_64(bytes));
        alike.into_iter().flatten().copied()
    }

    /// Those that `file` fits, the longest first. It blocks, and reads no more than it must.
    fn fitted_by(&self, format: &dyn FileFormat, file: &File) -> Result<Vec<Likeness>> {
        if let Some(footer) = format.footer(file)? {
            return self.fitted_by_footer(file, &footer);
        }
        let mut content = format.content(file)?;
        let mut head = Vec::new();
        let read = content.by_ref().take(HEAD_BYTES).read_to_end(&mut head);
        read.map_err(|error| file.read_error(&error))?;

        let mut candidates: Vec<Digest> = self.with_quick_hash(&head).collect();
        let line_ends = memchr::memchr2_iter(b'\n', b'\r', &head).map(|index| index + 1);
        for length in std::iter::once(0).chain(line_ends) {
            if length < head.len() && self.lengths.contains(&(length as u64)) {
                candidates.extend(self.with_quick_hash(&head[..length]));
            }
        }
        candidates.sort_by_key(|digest| digest.length);

        let mut content = io::Cursor::new(head).chain(content);
        let mut builder = DigestBuilder::default();
        let mut fitted = Vec::new();
        for digest in candidates {
            builder.take_from(&mut content, digest.length - builder.length, file)?;
            let rest = content.fill_buf();
            let has_grown = !rest.map_err(|error| file.read_error(&error))?.is_empty();
            let is_alike =
                builder.length == digest.length && digest.hash == Some(builder.hasher.digest());
            if is_alike && (digest.has_whole_lines || !has_grown) {
                fitted.insert(0, Likeness { digest, has_grown });
            }
        }
        Ok(fitted)
    }

    fn fitted_by_footer(&self, file: &File, footer: &[u8]) -> Result<Vec<Likeness>> {
        let mut candidates: Vec<Digest> = self.with_quick_hash(footer).collect();
        candidates.retain(|digest| digest.length == file.size);
        if candidates.iter().any(|digest| digest.hash.is_some()) {
            let hash = hash_of_bytes(file)?;
            candidates.retain(|digest| digest.hash.is_none_or(|own| own == hash));
        }
        let likeness = |digest| Likeness {
            digest,
            has_grown: false,
        };
        Ok(candidates.into_iter().map(likeness).collect())
    }
}

impl Source {
    /// For each of `files`, those of the `known` digests that it fits, the longest first.
    pub(crate) async fn compare(
        &self,
        files: Vec<File>,
        known: KnownDigests,
    ) -> Result<Vec<Result<Vec<Likeness>>>> {
        self.for_each_file(files, move |format, file| known.fitted_by(format, file))
            .await
    }

    /// Has `run` know the digest of each of `files`. Most are known from their reading; the others
    /// are read now. One that cannot be read any more is known by its place alone.
    pub(crate) async fn complete_digests(&self, run: &Arc<Run>, files: &[File]) -> Result<()> {
        let lacking = files.iter().filter(|file| file.digest_in(run).is_none());
        let lacking = lacking.cloned().collect();
        let run = Arc::clone(run);
        let note = move |format: &dyn FileFormat, file: &File| {
            file.note_digest(&run, format.digest(file)?);
            Ok(())
        };
        self.for_each_file(lacking, note).await.map(drop)
    }

    /// Does `work`, which blocks, for several files at a time. The results are in their order.
    async fn for_each_file<T: Send + 'static>(
        &self,
        files: Vec<File>,
        work: impl Fn(&dyn FileFormat, &File) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Vec<Result<T>>> {
        let at_once = match files.first() {
            Some(file) if file.is_remote() => REMOTE_FILES_AT_ONCE,
            _ => cores(),
        };
        let work = Arc::new(work);
        let start = |file: File| {
            let format = Arc::clone(&self.reader);
            let work = Arc::clone(&work);
            off_thread(move || Ok(work(&*format, &file)))
        };
        let results = futures::stream::iter(files).map(start).buffered(at_once);
        results.try_collect().await
    }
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
