//! Files that are written and not yet in their places.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use object_store::buffered::BufWriter;
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use crate::run::stream::off_thread;
use crate::run::{CommitError, Participant, Role, Run};
use crate::source::{Location, Place, store_failure};
use crate::{Error, Fault, Result};

/// A temporary file, which is deleted unless it is published.
#[derive(Debug)]
pub(super) struct Draft {
    file: NamedTempFile,
    destination: Place,
    url: String,
}

impl Draft {
    /// For the file `name` under `location`, or else for `location` itself.
    pub(super) fn try_new(location: &Location, place: &Place, name: Option<&str>) -> Result<Self> {
        let url = name.map_or_else(|| location.url(), |name| format!("{}/{name}", location.url()));
        let destination = match (place.clone(), name) {
            (Place::Local(path), Some(name)) => Place::Local(path.join(name)),
            (Place::Remote(store, path), Some(name)) => {
                Place::Remote(store, format!("{}/{name}", path.trim_end_matches('/')))
            }
            (place, None) => place,
        };
        let file = match &destination {
            // Beside its destination, so that a rename can publish it.
            Place::Local(path) => {
                let folder = folder_of(path);
                std::fs::create_dir_all(folder).and_then(|()| {
                    tempfile::Builder::new()
                        .prefix(".pramen-")
                        .permissions(PermissionsExt::from_mode(0o666))
                        .tempfile_in(folder)
                })
            }
            Place::Remote(..) => NamedTempFile::new(),
        };
        Ok(Self { file: file.map_err(|error| Error::io("cannot write the file", &error).at(&url))?, destination, url })
    }

    pub(super) fn handle(&self) -> Result<std::fs::File> {
        self.file.reopen().map_err(|error| self.failure(error.into()))
    }

    pub(super) fn failure(&self, error: Box<dyn std::error::Error + Send + Sync>) -> Error {
        let io = std::iter::successors(Some(&*error as &(dyn std::error::Error + 'static)), |error| error.source())
            .find_map(|error| error.downcast_ref::<std::io::Error>());
        Error::find(&*error)
            .or_else(|| io.map(|io| Error::io("cannot write the file", io)))
            .unwrap_or_else(|| Error::invalid(&error))
            .at(&self.url)
    }

    async fn publish(self) -> Result<()> {
        let Self { file, destination, url } = self;
        let (store, path) = match destination {
            Place::Remote(store, path) => (store, path),
            Place::Local(path) => {
                let rename = move || {
                    file.as_file().sync_all()?;
                    file.persist(&path)?;
                    std::fs::File::open(folder_of(&path))?.sync_all()
                };
                return off_thread(move || {
                    rename().map_err(|error| Error::io("cannot write the file", &error).at(url))
                })
                .await;
            }
        };
        let mut upload = BufWriter::new(
            store,
            object_store::path::Path::parse(path).map_err(|error| Error::invalid(error).at(&url))?,
        )
        .with_max_concurrency(4);
        let send = async {
            let mut contents = tokio::io::BufReader::with_capacity(1 << 20, tokio::fs::File::open(file.path()).await?);
            tokio::io::copy_buf(&mut contents, &mut upload).await?;
            upload.shutdown().await
        };
        send.await.map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(inner) => store_failure(inner, &url),
            None => Error::external(Fault::Transport, error).at(&url),
        })
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A run's drafts.
#[derive(Debug, Default)]
pub(crate) struct Pending {
    drafts: Mutex<Vec<Draft>>,
    /// The run's, once this has joined it.
    cancel: std::sync::OnceLock<CancellationToken>,
}

impl Pending {
    pub(super) fn add(run: &Run, drafts: Vec<Draft>) {
        let pending = run.state::<Self>();
        pending.drafts.lock().extend(drafts);
        if pending.cancel.set(run.cancel.clone()).is_ok() {
            run.enlist(Arc::clone(&pending) as _);
        }
    }

    /// Publishes at once the files that the run itself is about to read at `location`.
    pub(crate) async fn publish_within(run: &Run, location: &Location) -> Result<()> {
        let pending = run.state::<Self>();
        if pending.cancel.get().is_none() {
            return Ok(());
        }
        let covers = location.covers();
        let due: Vec<Draft> = pending.drafts.lock().extract_if(.., |draft| covers(&draft.url)).collect();
        publish(due).await
    }
}

async fn publish(drafts: Vec<Draft>) -> Result<()> {
    for draft in drafts {
        draft.publish().await?;
    }
    Ok(())
}

#[async_trait]
impl Participant for Pending {
    fn role(&self) -> Role {
        Role::Output
    }

    async fn commit(&self) -> Result<(), CommitError> {
        let drafts = std::mem::take(&mut *self.drafts.lock());
        // Renames take no time, and are seen through; an upload can be interrupted.
        let cancel = self
            .cancel
            .get()
            .filter(|_| drafts.iter().any(|draft| matches!(draft.destination, Place::Remote(..))))
            .cloned()
            .unwrap_or_default();
        Ok(cancel.run_until_cancelled(publish(drafts)).await.unwrap_or_else(|| Err(Error::cancelled()))?)
    }

    async fn abort(&self) {
        self.drafts.lock().clear();
    }
}
