//! One listed file. Every read checks that it is still the file that was listed.

mod copy;
mod member;
mod seekable;

use std::io;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::{Buf, Bytes};
use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, TryStreamExt};
use object_store::{GetOptions, ObjectStore};
use tokio::runtime::Handle;

pub(super) use self::copy::{TemporaryCopy, cannot_copy};
pub(super) use self::member::{Encoding, Entry, Member};
pub(super) use self::seekable::Seekable;
use super::cloud::path_of;
use super::compression::is_compression_extension;
use super::error::{file_changed, store_error};
use super::location::StorePath;
use super::paths::is_archive_path;
use crate::address::without_query_mark;
use crate::{Error, Result};

/// Remote files are fetched in requests of this size, a few at a time. No request stays open while
/// its reader waits for a slow sink.
const REQUEST_BYTES: u64 = 4 << 20;
const REQUESTS_AT_ONCE: usize = 4;

/// The folder that a listing's paths start from.
#[derive(Debug)]
pub(super) struct Root {
    pub(super) path: StorePath,
    /// The folder as the user wrote it. It ends in `/` unless it is empty.
    pub(super) shown: String,
    /// The folder as a URL, which is the same from any working folder. It ends in `/`.
    pub(super) url: String,
}

/// Where a file's bytes are.
#[derive(Debug, Clone)]
pub(super) enum Storage {
    /// At its path below the root.
    Root,
    /// In a [`TemporaryCopy`], which only this process can reach.
    Copy(Arc<std::fs::File>),
    Member(Arc<Member>),
}

/// A file as it was when it was listed.
#[derive(Debug, Clone)]
pub(crate) struct File {
    pub(super) root: Arc<Root>,
    pub(super) storage: Storage,
    /// Its path from the root.
    pub(crate) relative: String,
    pub(super) size: u64,
    pub(crate) modified: SystemTime,
    /// The store's tag for this version of it. A local file has none.
    pub(super) etag: Option<String>,
    /// Its rows are loaded already, or by another scan. It is neither recorded nor counted again,
    /// and neither are its bad rows.
    pub(crate) is_reread: bool,
    /// A checkpoint is to record its content, so its reader makes a digest of that.
    pub(crate) wants_digest: bool,
    /// An earlier version of it has been loaded.
    pub(super) has_changed: bool,
    /// For an archive, the format whose members are read. Another would give other rows.
    pub(super) unpacked_as: &'static str,
    /// The part of a text file's content whose records are read. It starts and ends between lines.
    pub(super) span: Range<u64>,
    /// Of a local file; otherwise 0.
    pub(super) inode: u64,
    /// When a local file was made, if its file system says.
    pub(super) created: Option<SystemTime>,
}

impl File {
    /// The file at `relative`, with this `size` and time, which is to be read whole.
    pub(super) fn new(root: &Arc<Root>, relative: &str, size: u64, modified: SystemTime) -> Self {
        Self {
            root: Arc::clone(root),
            storage: Storage::Root,
            relative: relative.to_owned(),
            size,
            modified,
            etag: None,
            is_reread: false,
            wants_digest: false,
            has_changed: false,
            unpacked_as: "",
            span: 0..u64::MAX,
            inode: 0,
            created: None,
        }
    }

    /// The file as a checkpoint loads it, from the offset `start` of its content.
    pub(crate) fn to_load(&self, start: u64) -> Self {
        Self {
            wants_digest: true,
            span: start..u64::MAX,
            ..self.clone()
        }
    }

    /// The file as a new version of one that has been loaded.
    pub(crate) fn into_changed(self) -> Self {
        Self {
            has_changed: true,
            ..self
        }
    }

    /// The file as it was when its content had this `length`.
    pub(crate) fn cut_at(&self, length: u64) -> Self {
        Self {
            span: 0..length,
            ..self.clone()
        }
    }

    /// Whether its first lines are left out, because an earlier run has loaded them.
    pub(crate) fn is_continued(&self) -> bool {
        self.span.start > 0
    }

    /// Its path as the user would write it, for messages and for `file_column`.
    pub(crate) fn shown(&self) -> String {
        format!("{}{}", self.root.shown, self.relative)
    }

    /// Whether its bytes come from a bucket.
    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.root.path, StorePath::Remote { .. }) && !self.is_copy()
    }

    /// Whether it is read from a temporary file, as a download is.
    pub(crate) fn is_copy(&self) -> bool {
        match &self.storage {
            Storage::Root => false,
            Storage::Copy(_) => true,
            Storage::Member(member) => member.archive.is_copy(),
        }
    }

    /// Whether it is an archive, whose members are to be read in its place.
    pub(crate) fn is_archive(&self) -> bool {
        is_archive_path(&self.relative) && self.member().is_none()
    }

    /// Where it is in its archive, if it has one.
    pub(super) fn member(&self) -> Option<&Member> {
        match &self.storage {
            Storage::Member(member) => Some(member),
            _ => None,
        }
    }

    /// The archive that it is in, if any.
    pub(crate) fn archive(&self) -> Option<&Self> {
        self.member().map(|member| &*member.archive)
    }

    /// Whether it is the member of its archive that has this `name`.
    #[cfg(any(feature = "documents", feature = "workbooks"))]
    pub(super) fn is_part(&self, name: &str) -> bool {
        self.member()
            .is_some_and(|member| member.entry.name == name)
    }

    /// The file that its listing has for it, and that a checkpoint records: its archive, or itself.
    pub(crate) fn listed(&self) -> &Self {
        match self.member() {
            Some(member) if !member.is_listed => &member.archive,
            _ => self,
        }
    }

    /// Whether its name ends in the extension of a compression. This only guides scheduling and
    /// progress: a reader goes by the file's first bytes.
    pub(super) fn looks_compressed(&self) -> bool {
        without_query_mark(&self.relative)
            .rsplit_once('.')
            .is_some_and(|(_, extension)| is_compression_extension(extension))
    }

    /// Our error for a failure to read this file. One that is neither ours nor the operating
    /// system's comes from a decoder, and so means damage.
    pub(super) fn read_error(&self, error: &io::Error) -> Error {
        Error::find(error)
            .unwrap_or_else(|| match error.raw_os_error() {
                Some(_) if error.kind() == io::ErrorKind::NotFound => file_changed(),
                Some(_) => Error::io("cannot read the file", error),
                None => Error::invalid(format!("the file is damaged: {error}")),
            })
            .at(self.shown())
    }

    /// Our error for a library's failure to decode this file.
    pub(super) fn decode_error(&self, error: &(dyn std::error::Error + 'static)) -> Error {
        Error::find(error)
            // A file that is being replaced looks damaged too.
            .or_else(|| self.check_unchanged().err())
            .unwrap_or_else(|| {
                Error::invalid(format!(
                    "the file is damaged, or of another format: {error}"
                ))
            })
            .at(self.shown())
    }

    /// Does `parse`. If a library panics in that, the fault is taken to be this file's.
    pub(super) fn catching_panics<T>(&self, parse: impl FnOnce() -> Result<T>) -> Result<T> {
        // Whatever `parse` has left half done belongs to this file, which is given up.
        std::panic::catch_unwind(std::panic::AssertUnwindSafe(parse)).unwrap_or_else(|_| {
            Err(Error::invalid("the file is damaged, so that its parser gave up").at(self.shown()))
        })
    }

    /// Opens the file if it has a path on this machine. Reads through the handle are not checked,
    /// so call [`check_unchanged`](Self::check_unchanged) after them.
    pub(super) fn open_local(&self) -> Result<Option<std::fs::File>> {
        let (Storage::Root, StorePath::Local(folder)) = (&self.storage, &self.root.path) else {
            return Ok(None);
        };
        let handle = std::fs::File::open(folder.join(&self.relative))
            .map_err(|error| self.read_error(&error))?;
        self.check_handle(&handle)?;
        Ok(Some(handle))
    }

    /// Fails if a local file is no longer as it was listed. A remote one is checked by each
    /// request.
    pub(super) fn check_unchanged(&self) -> Result<()> {
        self.open_local().map(drop)
    }

    fn check_handle(&self, handle: &std::fs::File) -> Result<()> {
        let metadata = handle.metadata().map_err(|error| self.read_error(&error))?;
        if metadata.len() == self.size && metadata.modified().ok() == Some(self.modified) {
            Ok(())
        } else {
            Err(file_changed().at(self.shown()))
        }
    }

    /// One range of a remote file, if the store still has the version that was listed.
    async fn fetch(self, range: Range<u64>) -> Result<Bytes> {
        let StorePath::Remote { store, key: prefix } = &self.root.path else {
            return Err(Error::internal("a local file was fetched as a remote one"));
        };
        let failed = |error: object_store::Error| match error {
            object_store::Error::NotFound { .. } => file_changed().at(self.shown()),
            other => store_error(&other, &self.shown()),
        };
        let path =
            path_of(&format!("{prefix}{}", self.relative)).map_err(|error| failed(error.into()))?;
        let options = GetOptions {
            if_match: self.etag.clone(),
            range: Some(range.into()),
            ..GetOptions::default()
        };
        let reply = store.get_opts(&path, options).await.map_err(failed)?;
        // Some stores ignore `If-Match`.
        let has_other_tag = match (&self.etag, &reply.meta.e_tag) {
            (Some(listed), Some(served)) => listed.trim_matches('"') != served.trim_matches('"'),
            _ => false,
        };
        if reply.meta.size != self.size || has_other_tag {
            return Err(file_changed().at(self.shown()));
        }
        reply.bytes().await.map_err(failed)
    }

    /// The bytes of each of `ranges`. It blocks, and is not for a member of an archive.
    pub(super) fn read_ranges(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        if !self.is_remote() {
            return ranges.into_iter().map(|own| self.read_range(own)).collect();
        }
        Handle::current().block_on(
            futures::stream::iter(ranges)
                .map(|range| self.clone().fetch(range))
                .buffered(REQUESTS_AT_ONCE)
                .try_collect(),
        )
    }

    /// The bytes of one range, which end early if the file does. It blocks, and is not for a member
    /// of an archive.
    pub(super) fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        let range = range.start.min(self.size)..range.end.min(self.size);
        let mut bytes = Vec::with_capacity(range.end.saturating_sub(range.start) as usize);
        let read = self.open_range(range)?.read_to_end(&mut bytes);
        read.map_err(|error| self.read_error(&error))?;
        Ok(bytes.into())
    }

    /// The same file where any part of it is quickly read: a remote one, or a member of an archive,
    /// is copied to the disk. It blocks.
    pub(super) fn local(&self) -> Result<Self> {
        if !self.is_remote() && self.member().is_none() {
            return Ok(self.clone());
        }
        let copy = TemporaryCopy::of(&mut self.open()?).map_err(|error| self.read_error(&error))?;
        Ok(Self {
            storage: Storage::Copy(copy.handle),
            ..self.clone()
        })
    }

    /// All the file's bytes, as they are stored. It blocks.
    pub(super) fn read_to_end(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(self.size as usize);
        self.open()?
            .read_to_end(&mut bytes)
            .map_err(|error| self.read_error(&error))?;
        Ok(bytes)
    }

    /// A reader of the file's bytes from the start. It blocks, and so does the reader.
    pub(super) fn open(&self) -> Result<Box<dyn Read + Send>> {
        match self.member() {
            Some(member) => member.open(),
            None => self.open_range(0..self.size),
        }
    }

    /// A reader of one range. It blocks, and is not for a member of an archive.
    pub(super) fn open_range(&self, range: Range<u64>) -> Result<Box<dyn Read + Send>> {
        let handle = match &self.storage {
            Storage::Root => self.open_local()?.map(Arc::new),
            Storage::Copy(handle) => Some(Arc::clone(handle)),
            Storage::Member(_) => return Err(Error::internal("a member was read out of order")),
        };
        let file = self.clone();
        if let Some(handle) = handle {
            return Ok(Box::new(LocalReader {
                file,
                handle,
                remaining: range,
            }));
        }
        let mut starts = range.clone().step_by(REQUEST_BYTES as usize);
        let request = move |start: u64| {
            SpawnedTask::spawn(
                file.clone()
                    .fetch(start..range.end.min(start + REQUEST_BYTES)),
            )
        };
        // The first request goes alone: a reader that only takes a sample needs no other.
        let first = futures::stream::iter(starts.next()).then(request.clone());
        let rest = futures::stream::iter(starts)
            .map(request)
            .buffered(REQUESTS_AT_ONCE);
        Ok(Box::new(RemoteReader {
            parts: first.chain(rest).map(|part| part?).boxed(),
            part: Bytes::new(),
        }))
    }
}

/// Reads a range of a local file, and fails as soon as the file changes.
struct LocalReader {
    file: File,
    handle: Arc<std::fs::File>,
    remaining: Range<u64>,
}

impl Read for LocalReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Range { start, end } = self.remaining;
        let wanted = end.saturating_sub(start).min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let count = self.handle.read_at(&mut buffer[..wanted], start)?;
        self.remaining.start += count as u64;
        // Checked after each read, so that no reader ever parses bytes of another version.
        if matches!(self.file.storage, Storage::Root) {
            let checked = self.file.check_handle(&self.handle);
            checked.map_err(io::Error::other)?;
        }
        Ok(count)
    }
}

/// Reads a remote file from the answers to its requests, in order.
struct RemoteReader {
    parts: futures::stream::BoxStream<'static, Result<Bytes>>,
    /// What is left of the latest answer.
    part: Bytes,
}

impl Read for RemoteReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.part.is_empty() {
            self.part = Handle::current()
                .block_on(self.parts.try_next())
                .map_err(io::Error::other)?
                .unwrap_or_default();
        }
        (&mut self.part).reader().read(buffer)
    }
}
