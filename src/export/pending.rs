//! A run's files, and their part in its two-phase commit.
//!
//! Whatever can be foreseen to fail is done before anything commits: files are made durable or
//! uploaded, and their destinations are checked. What is left for phase two is a rename, or the
//! request that completes an upload.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::draft::{Destination, Draft, Staged};
use super::manifest::{Entry, Manifest};
use super::upload::{Upload, Window};
use crate::run::stream::off_thread;
use crate::run::{CommitError, Participant, Role, Run};
use crate::source::Location;
use crate::{Class, Error, Events, Result};

/// How many files are staged or published at the same time.
const FILES_AT_ONCE: usize = 8;
/// How long a signal lets requests to a bucket go on.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);
/// The time for aborting all of a run's uploads.
const ABORT_TIMEOUT: Duration = Duration::from_secs(15);

/// A whole file that waits for the commit.
#[derive(Debug)]
struct PendingFile {
    /// Owns the temporary file, and deletes it when dropped.
    draft: Draft,
    staged: Staged,
    /// The run's checkpoint for it is recorded only after it is published, so a rerun would write
    /// it again.
    is_checkpointed: bool,
}

/// The files that one run has written, and has yet to publish.
#[derive(Debug)]
pub(crate) struct PendingFiles {
    cancel: CancellationToken,
    events: Events,
    /// Where the run records those files, so that a later run can finish them.
    manifest_folder: PathBuf,
    /// Set once it takes part in the run's commit.
    enlisted: OnceLock<()>,
    files: Mutex<Vec<PendingFile>>,
    /// The uploads that have begun, and are neither complete nor left to a later run.
    uploads: Mutex<Vec<Upload>>,
    /// It is made when there is first something to record, and holds `None` if that failed.
    manifest: tokio::sync::OnceCell<Option<Arc<Manifest>>>,
    /// The URLs of an earlier run's files that were published just now, and that this run must not
    /// replace.
    protected: Mutex<Vec<String>>,
    /// Set if a database commits before the files are published, and they must then not be lost.
    follows_commit: OnceLock<()>,
}

impl PendingFiles {
    /// No files yet, for `run`. Nothing is written to `manifest_folder` until it has to be.
    pub(crate) fn new(run: &Run, manifest_folder: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            cancel: run.cancel.clone(),
            events: run.events.clone(),
            manifest_folder,
            enlisted: OnceLock::new(),
            files: Mutex::default(),
            uploads: Mutex::default(),
            manifest: tokio::sync::OnceCell::new(),
            protected: Mutex::default(),
            follows_commit: OnceLock::new(),
        })
    }

    /// Keeps the run from replacing the files at `urls`, which may hold the only copy of deleted
    /// rows.
    pub(crate) fn protect(&self, urls: Vec<String>) {
        self.protected.lock().extend(urls);
    }

    /// Whether the run is to write the single file at `url`, with so many `rows`. It fails if that
    /// would lose rows. With no rows, a [protected](Self::protect) file is just left as it is.
    pub(super) fn may_replace(&self, url: &str, rows: u64) -> Result<bool> {
        if self.files.lock().iter().any(|file| file.staged.url == url) {
            return Err(Error::invalid(
                "an earlier statement of the run writes this file, and its rows would be lost",
            )
            .at(url)
            .with_help("copy to a folder, which gains a file each time"));
        }
        let is_protected = self
            .protected
            .lock()
            .iter()
            .any(|protected| protected == url);
        if is_protected && rows > 0 {
            return Err(Error::invalid(
                "an earlier run deleted rows, and has only now published this file, which may be \
                 their only copy",
            )
            .at(url)
            .with_help(
                "move it before you run the job again, which replaces it; or copy to a folder",
            ));
        }
        Ok(!is_protected)
    }

    /// Makes `drafts` durable or uploads them, to be published when `run` commits.
    pub(super) async fn add(
        self: &Arc<Self>,
        run: &Run,
        drafts: Vec<Draft>,
        is_checkpointed: bool,
    ) -> Result<()> {
        if self.enlisted.set(()).is_ok() {
            run.enlist(Arc::clone(self) as _);
        }
        let window = Window::default();
        let stage = |draft| self.stage(draft, &window, is_checkpointed);
        // After a failure no new file is started, but those under way are awaited. Dropping their
        // requests could begin an upload whose id we never learn, and so cannot abort.
        let staged: Vec<Result<PendingFile>> = futures::stream::iter(drafts)
            .take_while(|_| std::future::ready(!window.has_failed()))
            .map(stage)
            .buffered(FILES_AT_ONCE)
            .collect()
            .await;
        // The first failure cancels the other files, and it is the one to report.
        let mut errors = staged.iter().filter_map(|file| file.as_ref().err());
        if let Some(cause) = errors.find(|error| error.class() != Class::Cancelled) {
            return Err(cause.clone());
        }
        let ready: Vec<PendingFile> = staged.into_iter().collect::<Result<_>>()?;
        self.files.lock().extend(ready);
        Ok(())
    }

    /// Makes one draft durable and checks its destination, or uploads it.
    async fn stage(
        &self,
        draft: Draft,
        window: &Window,
        is_checkpointed: bool,
    ) -> Result<PendingFile> {
        let Destination::Bucket { bucket, key } = &draft.destination else {
            return off_thread(move || {
                let staged = draft.staged(None);
                draft.sync()?;
                staged.check()?;
                Ok(PendingFile {
                    draft,
                    staged,
                    is_checkpointed,
                })
            })
            .await;
        };
        let mut upload = Upload::begin(bucket, key)
            .await
            .inspect_err(|_| window.fail())?;
        self.uploads.lock().push(upload.clone());
        self.record(Entry::Uploading(upload.clone())).await?;
        upload
            .send(draft.handle()?, window)
            .await
            .inspect_err(|_| window.fail())?;
        Ok(PendingFile {
            staged: draft.staged(Some(upload)),
            draft,
            is_checkpointed,
        })
    }

    /// Adds `entry` to the manifest. Writing files does not require a state folder, so a run that
    /// cannot create a manifest gives a notice and goes on without one.
    async fn record(&self, entry: Entry) -> Result<()> {
        let create = || async {
            let folder = self.manifest_folder.clone();
            let created = off_thread(move || Manifest::create(&folder)).await;
            if let Err(error) = &created {
                self.events.notice(format!(
                    "{}; after a crash, no later run can finish this one's files",
                    error.message()
                ));
            }
            created.ok().map(Arc::new)
        };
        match self.manifest.get_or_init(create).await.clone() {
            Some(manifest) => off_thread(move || manifest.append(&entry)).await,
            None => Ok(()),
        }
    }

    fn manifest(&self) -> Option<&Manifest> {
        self.manifest.get()?.as_deref()
    }

    fn remove_manifest(&self) {
        if let Some(manifest) = self.manifest() {
            manifest.remove();
        }
    }

    /// Publishes at once the files that the run itself is about to read at `location`.
    pub(crate) async fn publish_within(&self, location: &Location) -> Result<()> {
        if self.enlisted.get().is_none() {
            return Ok(());
        }
        self.publish(location.covers()).await
    }

    /// Publishes the files whose URLs pass `is_due`. A file stays pending until it is visible.
    async fn publish(&self, is_due: impl Fn(&str) -> bool) -> Result<()> {
        let due: Vec<Staged> = self
            .files
            .lock()
            .iter()
            .map(|file| &file.staged)
            .filter(|file| is_due(&file.url))
            .cloned()
            .collect();
        let publish = |file: Staged| async move {
            file.publish().await?;
            self.uploads
                .lock()
                .retain(|upload| !file.is_sent_by(upload));
            self.files
                .lock()
                .retain(|own| own.staged.draft != file.draft);
            Ok(())
        };
        futures::stream::iter(due)
            .map(publish)
            .buffered(FILES_AT_ONCE)
            .try_collect()
            .await
    }

    /// Does `work`, but gives it up [`SHUTDOWN_GRACE`] after the run is cancelled.
    async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let grace_ended = async {
            self.cancel.cancelled().await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            done = work => done,
            () = grace_ended => Err(Error::cancelled()),
        }
    }

    /// Leaves the files that no rerun would write again, with their uploads, for a later run to
    /// publish. Returns where the first one's draft is.
    fn leave_for_recovery(&self) -> Option<PathBuf> {
        let left: Vec<PendingFile> = self
            .files
            .lock()
            .extract_if(.., |file| !file.is_checkpointed)
            .collect();
        self.uploads
            .lock()
            .retain(|upload| !left.iter().any(|file| file.staged.is_sent_by(upload)));
        let first = left.first().map(|file| file.staged.draft.clone());
        for file in left {
            file.draft.keep();
        }
        first
    }

    /// Deletes the drafts, and aborts the uploads. Returns whether every upload was aborted.
    async fn drop_files(&self) -> bool {
        self.files.lock().clear();
        let uploads = std::mem::take(&mut *self.uploads.lock());
        let abort_all = futures::stream::iter(uploads)
            .map(|upload| async move { upload.abort().await.is_ok() })
            .buffer_unordered(4 * FILES_AT_ONCE)
            .fold(true, |all, one| std::future::ready(all && one));
        let in_time = async {
            let outcome = tokio::time::timeout(ABORT_TIMEOUT, abort_all).await;
            Ok(outcome.unwrap_or(false))
        };
        self.unless_cancelled(in_time).await.unwrap_or(false)
    }
}

#[async_trait]
impl Participant for PendingFiles {
    fn role(&self) -> Role {
        Role::Output
    }

    async fn get_ready(&self, lead: Option<&dyn Participant>) -> Result<()> {
        let all: Vec<Staged> = self
            .files
            .lock()
            .iter()
            .map(|file| file.staged.clone())
            .collect();
        off_thread(move || all.iter().try_for_each(Staged::check)).await?;
        let files: Vec<Staged> = self
            .files
            .lock()
            .iter()
            .filter(|file| !file.is_checkpointed)
            .map(|file| file.staged.clone())
            .collect();
        let Some(lead) = lead else {
            return Ok(());
        };
        if files.is_empty() {
            return Ok(());
        }
        let _ = self.follows_commit.set(());
        self.record(Entry::Committing {
            witness: lead.witness().await?,
            files,
        })
        .await
    }

    async fn commit(&self) -> Result<(), CommitError> {
        let Err(error) = self.unless_cancelled(self.publish(|_| true)).await else {
            self.remove_manifest();
            return Ok(());
        };
        if self.follows_commit.get().is_none() {
            return Err(error.into());
        }
        let Some(draft) = self.leave_for_recovery() else {
            return Err(error.into());
        };
        let next = if self.manifest().is_some() {
            "the next run, or `pramen recover`, publishes it"
        } else {
            "put it there yourself"
        };
        let help = format!(
            "the database has committed, and the file is kept (a copy is at {}); {next}",
            draft.display()
        );
        Err(CommitError {
            error: error.with_help(help),
            in_doubt: true,
        })
    }

    async fn abort(&self) {
        // What cannot be aborted now stays in the manifest, for the next run.
        if self.drop_files().await {
            self.remove_manifest();
        }
    }

    async fn suspend(&self) {
        self.leave_for_recovery();
        self.drop_files().await;
    }
}
