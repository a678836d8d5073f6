//! A run's files, and their part in its commit. All that can go wrong with them is met in phase
//! one.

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

const FILES_AT_ONCE: usize = 8;
/// How long a signal lets requests to a bucket go on.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);
const ABORT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Debug)]
struct Ready {
    draft: Draft,
    staged: Staged,
    /// The run's checkpoint for it is recorded only after it is published, so a rerun would write
    /// it again.
    is_checkpointed: bool,
}

/// The files that one run has written, and has yet to publish.
#[derive(Debug)]
pub(crate) struct Pending {
    cancel: CancellationToken,
    events: Events,
    /// Where the run records those files, so that a later run can finish them.
    manifest_folder: PathBuf,
    /// Set once it takes part in the run's commit.
    enlisted: OnceLock<()>,
    files: Mutex<Vec<Ready>>,
    /// Those that are begun, and neither complete nor left to a later run.
    uploads: Mutex<Vec<Upload>>,
    /// Made when there is first something to record. Nothing within if that failed.
    manifest: tokio::sync::OnceCell<Option<Arc<Manifest>>>,
    /// The URLs of an earlier run's files that were published just now, and that this run must not
    /// replace.
    archives: Mutex<Vec<String>>,
    /// A database's commit comes before the files.
    follows_commit: OnceLock<()>,
}

impl Pending {
    pub(crate) fn new(run: &Run, manifest_folder: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            cancel: run.cancel.clone(),
            events: run.events.clone(),
            manifest_folder,
            enlisted: OnceLock::new(),
            files: Mutex::default(),
            uploads: Mutex::default(),
            manifest: tokio::sync::OnceCell::new(),
            archives: Mutex::default(),
            follows_commit: OnceLock::new(),
        })
    }

    /// Keeps the run from replacing the files at `urls`, which may hold the only copy of deleted
    /// rows.
    pub(crate) fn protect(&self, urls: Vec<String>) {
        self.archives.lock().extend(urls);
    }

    /// Whether the run is to write the one file at `url`, with so many `rows`.
    pub(super) fn may_replace(&self, url: &str, rows: u64) -> Result<bool> {
        if self.files.lock().iter().any(|file| file.staged.url == url) {
            return Err(Error::invalid(
                "an earlier statement of the run writes this file, and its rows would be lost",
            )
            .at(url)
            .with_help("copy to a folder, which gains a file each time"));
        }
        let is_archive = self.archives.lock().iter().any(|archive| archive == url);
        if is_archive && rows > 0 {
            return Err(Error::invalid(
                "an earlier run deleted rows, and has only now published this file, which may be \
                 their only copy",
            )
            .at(url)
            .with_help(
                "move it before you run the job again, which replaces it; or copy to a folder",
            ));
        }
        Ok(!is_archive)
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
        // After a failure no request is dropped, or an upload could begin and never be heard of.
        let staged: Vec<Result<Ready>> = futures::stream::iter(drafts)
            .take_while(|_| std::future::ready(!window.has_failed()))
            .map(stage)
            .buffered(FILES_AT_ONCE)
            .collect()
            .await;
        let mut errors = staged.iter().filter_map(|file| file.as_ref().err());
        if let Some(cause) = errors.find(|error| error.class() != Class::Cancelled) {
            return Err(cause.clone());
        }
        let ready: Vec<Ready> = staged.into_iter().collect::<Result<_>>()?;
        self.files.lock().extend(ready);
        Ok(())
    }

    async fn stage(&self, draft: Draft, window: &Window, is_checkpointed: bool) -> Result<Ready> {
        let Destination::Bucket { bucket, key } = &draft.destination else {
            return off_thread(move || {
                let staged = draft.staged(None);
                draft.sync().and_then(|()| staged.check()).map(|()| Ready {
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
        Ok(Ready {
            staged: draft.staged(Some(upload)),
            draft,
            is_checkpointed,
        })
    }

    /// A job needs no state folder for its files, so one that cannot have it goes on without a
    /// manifest.
    async fn record(&self, entry: Entry) -> Result<()> {
        let create = || async {
            let folder = self.manifest_folder.clone();
            let created = off_thread(move || Manifest::create(&folder)).await;
            let warn = |error: &Error| {
                self.events.notice(format!(
                    "{}; after a crash, no later run can finish this one's files",
                    error.message()
                ))
            };
            created.inspect_err(warn).ok().map(Arc::new)
        };
        match self.manifest.get_or_init(create).await.clone() {
            Some(manifest) => off_thread(move || manifest.append(&entry)).await,
            None => Ok(()),
        }
    }

    fn manifest(&self) -> Option<&Manifest> {
        self.manifest.get()?.as_deref()
    }

    /// Publishes at once the files that the run itself is about to read at `location`.
    pub(crate) async fn publish_within(&self, location: &Location) -> Result<()> {
        if self.enlisted.get().is_none() {
            return Ok(());
        }
        self.publish(location.covers()).await
    }

    /// Publishes the files whose URLs are `due`. One stays pending until it is in its place.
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

    /// Does `work`, but for no more than a moment after a signal.
    async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let impatience = async {
            self.cancel.cancelled().await;
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            done = work => done,
            () = impatience => Err(Error::cancelled()),
        }
    }

    /// Leaves the files that no rerun would write again, with their uploads, for a later run to
    /// publish. Returns where the first one's draft is.
    fn leave_for_recovery(&self) -> Option<PathBuf> {
        let left: Vec<Ready> = self
            .files
            .lock()
            .extract_if(.., |file| !file.is_checkpointed)
            .collect();
        self.uploads
            .lock()
            .retain(|upload| !left.iter().any(|file| file.staged.is_sent_by(upload)));
        let first = left.first().map(|file| file.staged.draft.clone());
        left.into_iter().for_each(|file| file.draft.keep());
        first
    }

    /// Deletes the drafts, and aborts the uploads. Says whether all of that worked.
    async fn drop_files(&self) -> bool {
        self.files.lock().clear();
        let uploads = std::mem::take(&mut *self.uploads.lock());
        let abort_all = futures::stream::iter(uploads)
            .map(|upload| async move { upload.abort().await.is_ok() });
        let abort_all = abort_all
            .buffer_unordered(4 * FILES_AT_ONCE)
            .fold(true, |all, one| std::future::ready(all && one));
        self.unless_cancelled(async {
            Ok(tokio::time::timeout(ABORT_TIMEOUT, abort_all).await == Ok(true))
        })
        .await
            == Ok(true)
    }
}

#[async_trait]
impl Participant for Pending {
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
        let Some(lead) = lead.filter(|_| !files.is_empty()) else {
            return Ok(());
        };
        let _ = self.follows_commit.set(());
        self.record(Entry::Committing {
            witness: lead.witness().await?,
            files,
        })
        .await
    }

    async fn commit(&self) -> Result<(), CommitError> {
        let Err(error) = self.unless_cancelled(self.publish(|_| true)).await else {
            self.manifest().inspect(|manifest| manifest.remove());
            return Ok(());
        };
        let Some(draft) = self
            .follows_commit
            .get()
            .and_then(|()| self.leave_for_recovery())
        else {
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
            self.manifest().inspect(|manifest| manifest.remove());
        }
    }

    async fn suspend(&self) {
        self.leave_for_recovery();
        self.drop_files().await;
    }
}
