//! Knowing a file by its content: comparing it with the digests of files that were loaded.

use std::collections::{HashMap, HashSet};
use std::io;
use std::io::{BufRead, Read};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use xxhash_rust::xxh3::xxh3_64;

use super::Source;
use super::archive::summary;
use super::digest::{DigestBuilder, HEAD_BYTES, digest_by_footer, hash_of_bytes};
use super::file::File;
use super::file_format::FileFormat;
use crate::Result;
use crate::run::stream::{cores, off_thread};
use crate::run::{Digest, Run};

const REMOTE_FILES_AT_ONCE: usize = 16;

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
        if file.is_archive() {
            return self.fitted_by_footer(file, &summary(file)?);
        }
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
            builder.take_from(
                &mut content,
                digest.length - builder.digest(None).length,
                file,
            )?;
            let rest = content.fill_buf();
            let has_grown = !rest.map_err(|error| file.read_error(&error))?.is_empty();
            let taken = builder.digest(None);
            let is_alike = taken.length == digest.length && taken.hash == digest.hash;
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
            let digest = match file.is_archive() {
                true => digest_by_footer(file, &summary(file)?, None),
                false => format.digest(file)?,
            };
            file.note_digest(&run, digest);
            Ok(())
        };
        self.for_each_file(lacking, note).await.map(drop)
    }

    /// Does `work`, which blocks, for several files at a time. The results are in their order.
    pub(super) async fn for_each_file<T: Send + 'static>(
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
