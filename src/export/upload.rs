//! Files for a bucket. Each is a multipart upload, however small it is: all its bytes are sent in
//! phase one, and stay invisible until phase two completes the upload.

use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use futures::{StreamExt, TryStreamExt};
use object_store::multipart::PartId;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::run::stream::off_thread;
use crate::source::cloud::{Bucket, RequestTimeout};
use crate::source::{cloud, store_error};
use crate::{Error, Result};

/// The least that S3 takes for any part but the last.
const PART_BYTES: u64 = 5 << 20;
/// The most parts that S3 takes. A file that would have more gets larger ones.
const MAX_PARTS: u64 = 10_000;
const MAX_PARTS_IN_FLIGHT: u64 = 8;
/// A link that carries a part in this time has room for one more beside it.
const QUICK_PART_TIME: Duration = Duration::from_secs(5);

/// Limits the bytes that a statement's uploads have on their way at once. It starts at one part, as
/// several would share a slow link and all time out together, and it grows with each quick part.
pub(super) struct Window {
    /// A permit for each byte.
    bytes: Semaphore,
    /// One more than the number of quick parts so far.
    parts: AtomicU64,
    /// One of the files has failed, so the others need not be sent.
    failed: CancellationToken,
}

impl Default for Window {
    fn default() -> Self {
        Self {
            bytes: Semaphore::new(PART_BYTES as usize),
            parts: AtomicU64::new(1),
            failed: CancellationToken::new(),
        }
    }
}

impl Window {
    /// Keeps any further part from being sent.
    pub(super) fn fail(&self) {
        self.failed.cancel();
    }

    /// Whether [`fail`](Self::fail) has been called.
    pub(super) fn has_failed(&self) -> bool {
        self.failed.is_cancelled()
    }

    /// Makes `request`, which carries so many `bytes`, once there is room for it.
    async fn send<T>(&self, bytes: u64, request: impl Future<Output = Result<T>>) -> Result<T> {
        let _permit = self.bytes.acquire_many(bytes.min(PART_BYTES) as u32).await;
        if self.has_failed() {
            return Err(Error::cancelled());
        }
        let started = Instant::now();
        let answer = request.await?;
        if bytes >= PART_BYTES
            && started.elapsed() < QUICK_PART_TIME
            && self.parts.fetch_add(1, Ordering::Relaxed) < MAX_PARTS_IN_FLIGHT
        {
            self.bytes.add_permits(PART_BYTES as usize);
        }
        Ok(answer)
    }
}

/// One multipart upload, as far as it has come. It is a part of a stored
/// [manifest](super::manifest).
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Upload {
    /// The URL of the bucket.
    bucket: String,
    key: String,
    /// The store's name for the upload. On Azure, which has none, it is empty.
    id: String,
    /// The store's name for each part that it has.
    parts: Vec<String>,
    /// The size of the file, once it has been sent.
    size: u64,
    started: DateTime<Utc>,
}

impl Upload {
    /// Starts an upload to `key` in `bucket`. It must later be completed or aborted.
    pub(super) async fn begin(bucket: &str, key: &str) -> Result<Self> {
        let mut upload = Self {
            bucket: bucket.to_owned(),
            key: key.to_owned(),
            id: String::new(),
            parts: Vec::new(),
            size: 0,
            started: Utc::now(),
        };
        let (client, path) = upload.client(RequestTimeout::Short).await?;
        upload.id = client
            .create_multipart(&path)
            .await
            .map_err(|error| upload.error(&error))?;
        Ok(upload)
    }

    /// Whether the two are one upload, however far each has come.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        (&self.bucket, &self.key, &self.id) == (&other.bucket, &other.key, &other.id)
    }

    /// The URL of the object that it makes.
    pub(super) fn url(&self) -> String {
        format!("{}/{}", self.bucket, self.key)
    }

    async fn client(&self, timeout: RequestTimeout) -> Result<(Arc<dyn Bucket>, Path)> {
        let path = Path::parse(&self.key).map_err(|error| Error::invalid(error).at(self.url()))?;
        Ok((cloud::client(&self.bucket, timeout).await?, path))
    }

    fn error(&self, error: &object_store::Error) -> Error {
        store_error(error, &self.url())
    }

    /// Sends all of `file`, several parts at a time as `window` allows.
    pub(super) async fn send(&mut self, file: std::fs::File, window: &Window) -> Result<()> {
        let url = self.url();
        let unreadable =
            move |error: std::io::Error| Error::io("cannot read the file's draft", &error).at(&url);
        let size = file.metadata().map_err(&unreadable)?.len();
        let part_bytes = PART_BYTES.max(size.div_ceil(MAX_PARTS));
        let file = Arc::new(file);
        let (client, path) = self.client(RequestTimeout::Long).await?;
        let put = &async |number: u64, bytes: Vec<u8>| {
            let part = client
                .put_part(&path, &self.id, number as usize, bytes.into())
                .await;
            part.map(|part| part.content_id)
                .map_err(|error| self.error(&error))
        };
        let send_part = |number: u64| {
            let start = number * part_bytes;
            let length = part_bytes.min(size - start);
            let file = Arc::clone(&file);
            let unreadable = unreadable.clone();
            let read = move || {
                let mut bytes = vec![0; length as usize];
                file.read_exact_at(&mut bytes, start)
                    .map(|()| bytes)
                    .map_err(unreadable)
            };
            window.send(
                length,
                async move { put(number, off_thread(read).await?).await },
            )
        };
        // An empty file has one empty part, except on Azure, which takes no empty block.
        let min_parts = u64::from(!self.id.is_empty());
        let numbers = futures::stream::iter(0..size.div_ceil(part_bytes).max(min_parts));
        let parts = numbers
            .map(send_part)
            .buffered(MAX_PARTS_IN_FLIGHT as usize)
            .try_collect()
            .await?;
        self.parts = parts;
        self.size = size;
        Ok(())
    }

    /// Makes the file visible. It is safe to repeat. If the store has lost the upload, `draft` is
    /// sent again.
    pub(super) async fn complete(&self, draft: &std::path::Path) -> Result<()> {
        let (client, path) = self.client(RequestTimeout::Long).await?;
        let error = match client
            .complete_multipart(&path, &self.id, self.part_ids())
            .await
        {
            Ok(_) => return Ok(()),
            // A store forgets an upload after some days. It also does once the upload is complete,
            // which it may be already if the answer to an earlier attempt was lost.
            Err(
                error @ (object_store::Error::NotFound { .. }
                | object_store::Error::PermissionDenied { .. }),
            ) => error,
            Err(error) => return Err(self.error(&error)),
        };
        let Ok(file) = std::fs::File::open(draft) else {
            return if self.is_published(&*client, &path).await {
                Ok(())
            } else {
                Err(self.error(&error))
            };
        };
        let mut again = Self::begin(&self.bucket, &self.key).await?;
        let publish = async {
            again.send(file, &Window::default()).await?;
            client
                .complete_multipart(&path, &again.id, again.part_ids())
                .await
                .map_err(|error| self.error(&error))
        };
        let published = publish.await.map(drop);
        if published.is_err() {
            let _ = again.abort().await;
        }
        published
    }

    fn part_ids(&self) -> Vec<PartId> {
        self.parts
            .iter()
            .map(|name| PartId {
                content_id: name.clone(),
            })
            .collect()
    }

    /// Whether the object at `path` is this upload's, judged by its size and its time.
    async fn is_published(&self, client: &dyn Bucket, path: &Path) -> bool {
        // Stores keep whole seconds.
        let is_ours = |object: ObjectMeta| {
            object.size == self.size
                && object.last_modified.timestamp() >= self.started.timestamp() - 1
        };
        client.head(path).await.is_ok_and(is_ours)
    }

    /// Has the store drop the parts. It is no error if the store has forgotten the upload.
    pub(super) async fn abort(&self) -> Result<()> {
        let (client, path) = self.client(RequestTimeout::Short).await?;
        match client.abort_multipart(&path, &self.id).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(self.error(&error)),
        }
    }
}
