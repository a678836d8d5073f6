//! One listed file. Every read checks that it is still the file that was listed.

use std::io;
use std::io::Read;
use std::ops::Range;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt};
use object_store::{GetOptions, ObjectStore};
use tokio::runtime::Handle;

use super::cloud::failure;
use super::location::Place;
use crate::checkpoint::{Checkpoint, Unit, Version};
use crate::{Error, Fault, Result};

/// Remote files are fetched in requests of this size, a few at a time. No request stays open while
/// its reader waits for a slow sink.
const REQUEST_BYTES: u64 = 4 << 20;
const REQUESTS_AT_ONCE: usize = 4;

/// The folder that a listing's paths start from.
#[derive(Debug)]
pub(super) struct Root {
    pub(super) place: Place,
    /// As the user wrote it, ending in `/` unless it is empty.
    pub(super) shown: String,
    /// The same from any working folder, ending in `/`.
    pub(super) url: String,
}

#[derive(Debug, Clone)]
pub(crate) struct File {
    pub(super) root: Arc<Root>,
    pub(crate) relative: String,
    pub(super) size: u64,
    pub(crate) modified: SystemTime,
    pub(super) etag: Option<String>,
}

pub(super) fn changed() -> Error {
    Error::external(
        Fault::Server,
        "the file changed between being listed and being read",
    )
    .with_help(
        "run again; to leave files that are still being written, give the source min_age '1m'",
    )
}

impl File {
    pub(crate) fn shown(&self) -> String {
        format!("{}{}", self.root.shown, self.relative)
    }

    pub(crate) fn unit(&self, checkpoint: &Checkpoint) -> Unit {
        let key = if checkpoint.name.is_empty() {
            [self.root.url.as_str(), &self.relative].concat()
        } else {
            self.relative.clone()
        };
        let nanos = || {
            itoa::Buffer::new()
                .format(
                    self.modified
                        .duration_since(UNIX_EPOCH)
                        .unwrap_or_default()
                        .as_nanos(),
                )
                .to_owned()
        };
        Unit {
            key,
            version: Version {
                size: self.size,
                tag: self.etag.clone().unwrap_or_else(nanos),
            },
        }
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.root.place, Place::Remote(..))
    }

    pub(super) fn failure(&self, error: &io::Error) -> Error {
        Error::find(error)
            .unwrap_or_else(|| match error.raw_os_error() {
                Some(_) if error.kind() == io::ErrorKind::NotFound => changed(),
                Some(_) => Error::io("cannot read the file", error),
                None => Error::invalid(format!("the file is damaged: {error}")),
            })
            .at(self.shown())
    }

    /// The file itself, if it is on this machine.
    pub(super) fn open_local(&self) -> Result<Option<std::fs::File>> {
        let Place::Local(folder) = &self.root.place else {
            return Ok(None);
        };
        let file = std::fs::File::open(folder.join(&self.relative))
            .map_err(|error| self.failure(&error))?;
        self.check_local(&file)?;
        Ok(Some(file))
    }

    pub(super) fn check_local(&self, file: &std::fs::File) -> Result<()> {
        let now = file.metadata().map_err(|error| self.failure(&error))?;
        if now.len() == self.size && now.modified().ok() == Some(self.modified) {
            Ok(())
        } else {
            Err(changed().at(self.shown()))
        }
    }

    async fn fetch(self, range: Range<u64>) -> Result<Bytes> {
        let Place::Remote(store, prefix) = &self.root.place else {
            return Err(Error::invalid("not a remote file"));
        };
        let failed = |error: object_store::Error| match error {
            object_store::Error::NotFound { .. } => changed().at(self.shown()),
            other => failure(&other, &self.shown()),
        };
        let path = object_store::path::Path::parse(format!("{prefix}{}", self.relative))
            .map_err(|error| failed(error.into()))?;
        let reply = store
            .get_opts(
                &path,
                GetOptions {
                    if_match: self.etag.clone(),
                    range: Some(range.into()),
                    ..GetOptions::default()
                },
            )
            .await
            .map_err(failed)?;
        // Some stores ignore `If-Match`.
        let is_other = |listed: &String| {
            reply
                .meta
                .e_tag
                .as_ref()
                .is_some_and(|served| served.trim_matches('"') != listed.trim_matches('"'))
        };
        if reply.meta.size != self.size || self.etag.as_ref().is_some_and(is_other) {
            return Err(changed().at(self.shown()));
        }
        reply.bytes().await.map_err(failed)
    }

    /// Parts of a remote file. It blocks.
    pub(super) fn fetch_all(&self, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        Handle::current().block_on(
            futures::stream::iter(ranges)
                .map(|range| self.clone().fetch(range))
                .buffered(REQUESTS_AT_ONCE)
                .try_collect(),
        )
    }

    /// The file's bytes from the start. It blocks.
    pub(super) fn open(&self) -> Result<Box<dyn Read + Send>> {
        if let Some(handle) = self.open_local()? {
            return Ok(Box::new(LocalReader {
                file: self.clone(),
                handle,
                left: self.size,
            }));
        }
        let (file, size) = (self.clone(), self.size);
        let request = move |start: u64| {
            datafusion::common::runtime::SpawnedTask::spawn(
                file.clone().fetch(start..size.min(start + REQUEST_BYTES)),
            )
        };
        // The first request goes alone: a reader that only takes a sample needs no other.
        let first = futures::stream::iter((size > 0).then_some(0)).then(request.clone());
        let rest = futures::stream::iter((REQUEST_BYTES..size).step_by(REQUEST_BYTES as usize))
            .map(request)
            .buffered(REQUESTS_AT_ONCE);
        Ok(Box::new(RemoteReader {
            parts: first.chain(rest).map(|part| part?).boxed(),
            part: Bytes::new(),
        }))
    }
}

struct LocalReader {
    file: File,
    handle: std::fs::File,
    left: u64,
}

impl Read for LocalReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 || buffer.is_empty() {
            return Ok(0);
        }
        let count = (&self.handle).take(self.left).read(buffer)?;
        self.left -= count as u64;
        // Checked after each read, so that no reader ever parses bytes of another version.
        self.file
            .check_local(&self.handle)
            .map_err(io::Error::other)?;
        Ok(count)
    }
}

struct RemoteReader {
    parts: futures::stream::BoxStream<'static, Result<Bytes>>,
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
