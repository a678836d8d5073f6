//! Ctrl-C and SIGTERM, outside the prompt.

use std::sync::{Arc, OnceLock};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::exit_code;

/// Remembers which signal came first.
#[derive(Clone, Default)]
pub(super) struct FirstSignal(Arc<OnceLock<u8>>);

impl FirstSignal {
    /// The exit code for that signal, if one has come.
    pub(super) fn exit_code(&self) -> Option<u8> {
        self.0.get().copied()
    }
}

/// Cancels `cancel` on the first signal, and exits the process at once on the second.
pub(super) fn watch(cancel: CancellationToken) -> std::io::Result<FirstSignal> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let first = FirstSignal::default();
    let seen = first.clone();
    tokio::spawn(async move {
        loop {
            let code = tokio::select! {
                _ = interrupt.recv() => exit_code::INTERRUPTED,
                _ = terminate.recv() => exit_code::TERMINATED,
            };
            if seen.0.set(code).is_err() {
                std::process::exit(code.into());
            }
            cancel.cancel();
        }
    });
    Ok(first)
}
