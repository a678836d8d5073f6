//! Parsing and planning on a thread of their own. Neither ever yields, so on the run's own task a
//! long one would keep that from hearing a signal.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

/// Deep expressions are planned, copied and freed by recursion. Pages that are not used cost
/// nothing.
const STACK_BYTES: usize = 256 << 20;
/// For one stretch of computing. The [limits](crate::sql::limits) refuse at once what is known to
/// take long; this is for the rest.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Does `work` on a new thread. If this future is dropped, the thread is left to finish its stretch
/// of computing alone.
pub(crate) async fn run<T: Send + 'static>(
    work: impl Future<Output = T> + Send + 'static,
) -> Result<T> {
    let runtime = tokio::runtime::Handle::current();
    let abandoned = CancellationToken::new();
    let _abandon_if_dropped = abandoned.clone().drop_guard();
    let computing_since = Arc::new(Mutex::new(None));
    let (sender, mut receiver) = tokio::sync::oneshot::channel();
    let mut work = Box::pin(work);
    let clock = Arc::clone(&computing_since);
    let timed = std::future::poll_fn(move |context| {
        *clock.lock() = Some(Instant::now());
        let polled = work.as_mut().poll(context);
        *clock.lock() = None;
        polled
    });
    let thread = std::thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || {
            runtime
                .block_on(abandoned.run_until_cancelled(timed))
                .map(|done| sender.send(done).is_ok())
        })
        .map_err(|error| Error::io("cannot start a thread", &error))?;
    loop {
        match tokio::time::timeout(Duration::from_secs(1), &mut receiver).await {
            Ok(Ok(done)) => return Ok(done),
            Ok(Err(_)) => {
                return Err(thread
                    .join()
                    .err()
                    .map_or_else(Error::cancelled, |panic| Error::from_panic(&*panic)));
            }
            Err(_)
                if computing_since
                    .lock()
                    .is_some_and(|since| since.elapsed() > TIMEOUT) =>
            {
                return Err(Error::invalid(format!(
                    "the statement is not planned after {} s, which is the limit",
                    TIMEOUT.as_secs()
                ))
                .with_help(crate::sql::limits::SPLIT_STATEMENT_HELP));
            }
            Err(_) => {}
        }
    }
}
