//! Standard input as a file. A run may read a file several times, and may start over, so all of it
//! is copied to the disk, once in the life of the process.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::{OnceCell, oneshot};

use super::file::TemporaryCopy;
use crate::{Error, Result};

static HOLDS_JOB: AtomicBool = AtomicBool::new(false);

/// Notes that the job itself comes from standard input, which then has no data.
#[cfg(feature = "cli")]
pub(crate) fn note_job_on_standard_input() {
    HOLDS_JOB.store(true, Ordering::Relaxed);
}

/// All of standard input. The first call waits for its end.
pub(super) async fn copy() -> Result<TemporaryCopy> {
    static COPY: OnceCell<Result<TemporaryCopy>> = OnceCell::const_new();
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    if HOLDS_JOB.load(Ordering::Relaxed) {
        return Err(Error::invalid("it cannot hold both the job and its data")
            .with_help("give the job with --command, or in a file"));
    }
    if std::io::stdin().is_terminal() {
        return Err(Error::invalid("it is a terminal")
            .with_help("pipe the data in, as in: cat a.csv | pramen sql -f job.sql"));
    }
    let read = || async {
        if HAS_BEGUN.swap(true, Ordering::Relaxed) {
            return Err(Error::invalid("a cancelled run has taken a part of it"));
        }
        // A thread of the runtime's could not be left behind by a run that is cancelled.
        let (sender, receiver) = oneshot::channel();
        std::thread::spawn(|| sender.send(TemporaryCopy::of(&mut std::io::stdin().lock())));
        let copy = receiver.await.map_err(Error::internal)?;
        copy.map_err(super::file::cannot_copy)
    };
    COPY.get_or_init(read).await.clone()
}
