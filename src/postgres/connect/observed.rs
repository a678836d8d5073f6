//! A connection's stream of bytes, observed on its way to the driver: when it last carried
//! anything, which kind of authentication the server asked for, and whether TLS failed.

use std::io;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

use super::require_auth::{AuthCheck, RequireAuth};

/// When a connection last sent or received a byte.
#[derive(Debug)]
pub(super) struct Traffic(Mutex<Instant>);

impl Traffic {
    /// Starts the clock now.
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Instant::now())))
    }

    /// How long ago the last byte went either way.
    pub(super) fn quiet_for(&self) -> Duration {
        self.0.lock().elapsed()
    }

    fn record(&self) {
        *self.0.lock() = Instant::now();
    }
}

/// What was seen of a login. The driver's errors do not say which step failed, except in words.
#[derive(Debug, Default)]
pub(super) struct Handshake {
    auth_request: OnceLock<u32>,
    has_tls_failed: AtomicBool,
}

impl Handshake {
    /// The code by which the server asked for authentication, if it got so far.
    pub(super) fn auth_request(&self) -> Option<u32> {
        self.auth_request.get().copied()
    }

    /// Whether a TLS session was started and could not be established.
    pub(super) fn has_tls_failed(&self) -> bool {
        self.has_tls_failed.load(Ordering::Relaxed)
    }
}

/// Where the streams of one connection record what they see.
#[derive(Clone)]
pub(super) struct Observer {
    pub(super) traffic: Arc<Traffic>,
    pub(super) handshake: Arc<Handshake>,
}

/// A stream that reports to an [`Observer`]. One wraps the socket, and another the TLS session
/// within it, as either may carry the server's messages.
pub(super) struct ObservedStream<S> {
    stream: S,
    observer: Observer,
    /// `None` for a socket that carries nothing but TLS.
    auth_check: Option<AuthCheck>,
}

impl<S> ObservedStream<S> {
    pub(super) fn new(stream: S, observer: Observer, auth_check: Option<AuthCheck>) -> Self {
        Self {
            stream,
            observer,
            auth_check,
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for ObservedStream<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        self.observer.traffic.record();
        if let Some(check) = &mut self.auth_check
            && let Some(code) = check
                .see(&buffer.filled()[before..])
                .map_err(io::Error::other)?
        {
            self.observer.handshake.auth_request.get_or_init(|| code);
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ObservedStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(context, bytes));
        self.observer.traffic.record();
        Poll::Ready(written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl<S: TlsStream + Unpin> TlsStream for ObservedStream<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.stream.channel_binding()
    }
}

/// Starts a TLS session, and puts an [`ObservedStream`] around it.
pub(super) struct ObservedTls<T> {
    pub(super) tls: T,
    pub(super) observer: Observer,
    pub(super) require_auth: Option<RequireAuth>,
}

impl<S, T: TlsConnect<S, Future: Send + 'static>> TlsConnect<S> for ObservedTls<T> {
    type Stream = ObservedStream<T::Stream>;
    type Error = T::Error;
    type Future = BoxFuture<'static, Result<Self::Stream, Self::Error>>;

    fn connect(self, stream: S) -> Self::Future {
        let Self {
            tls,
            observer,
            require_auth,
        } = self;
        let auth_check = AuthCheck::of_first_message(require_auth);
        let handshake = Arc::clone(&observer.handshake);
        tls.connect(stream)
            .inspect_err(move |_| handshake.has_tls_failed.store(true, Ordering::Relaxed))
            .map_ok(move |session| ObservedStream::new(session, observer, Some(auth_check)))
            .boxed()
    }
}
