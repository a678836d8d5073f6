//! The thread and the async runtime that a command runs on, and what becomes of a panic.
//!
//! A panic is a bug. It reaches the user as one `error[internal]`, with exit code 1. A run turns a
//! panic of its statements into its own error; one anywhere else in a command is caught here.

use std::panic::AssertUnwindSafe;

use crate::sql::secrets::redact;
use crate::{Error, Result};

/// Deep expressions are planned, copied and freed by recursion. Pages that are not used cost
/// nothing.
const COMMAND_STACK_BYTES: usize = 256 << 20;
const WORKER_STACK_BYTES: usize = COMMAND_STACK_BYTES / 8;

/// Keeps Rust from printing each panic, which is shown as an error by whoever catches it. With
/// `RUST_BACKTRACE` set, the details are printed too.
pub(super) fn silence_panics() {
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|value| value == "0") {
        std::panic::set_hook(Box::new(|_| {}));
    }
}

/// Does `work`, and turns a panic into an internal error.
pub(super) fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    // The process only shows the error and exits, so it uses nothing that the panic left half done.
    std::panic::catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|payload| Err(Error::from_panic(&*payload).map_text(redact)))
}

/// Runs the future that `start` makes to its end, on a new thread with a large stack. A panic in it
/// is an internal error.
pub(super) fn block_on<T, F>(start: impl FnOnce() -> F + Send + 'static) -> Result<T>
where
    T: Send + 'static,
    F: Future<Output = Result<T>>,
{
    let run = move || {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_stack_size(WORKER_STACK_BYTES)
            .build()
            .map_err(|error| cannot_run(&error))?;
        // Dropping a runtime waits for its threads, so a panic must not unwind past it. A thread
        // that is blocked on a full pipe or a slow disk would hold up the exit.
        let outcome = catch_panic(|| runtime.block_on(start()));
        runtime.shutdown_background();
        outcome
    };
    let thread = std::thread::Builder::new()
        .stack_size(COMMAND_STACK_BYTES)
        .spawn(run)
        .map_err(|error| cannot_run(&error))?;
    thread
        .join()
        .unwrap_or_else(|payload| Err(Error::from_panic(&*payload)))
}

/// The error for a thread, a runtime or a signal handler that the system refused.
pub(super) fn cannot_run(error: &std::io::Error) -> Error {
    Error::io("cannot run", error)
}

#[cfg(test)]
mod tests {
    use std::panic::resume_unwind;
    use std::sync::mpsc;

    use super::*;
    use crate::Class;
    use crate::cli::exit_code;

    #[test]
    fn a_panic_is_an_internal_error_that_shows_no_password() {
        let outcome = catch_panic::<()>(|| resume_unwind(Box::new("at postgres://ann:s3cret@db")));

        let error = outcome.unwrap_err();
        assert_eq!(error.class(), Class::Internal);
        assert_eq!(exit_code::of(error.class()), 1);
        assert_eq!(error.message(), "at postgres://ann:***@db");
    }

    #[test]
    fn a_command_that_panics_ends_although_one_of_its_threads_is_blocked() {
        let (_release, released) = mpsc::channel::<()>();
        let (start, started) = tokio::sync::oneshot::channel();

        let outcome = block_on::<(), _>(|| async move {
            tokio::task::spawn_blocking(move || {
                start.send(()).unwrap();
                released.recv()
            });
            started.await.unwrap();
            resume_unwind(Box::new("oops"))
        });

        assert_eq!(outcome, Err(Error::internal("oops")));
    }
}
