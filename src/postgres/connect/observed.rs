//! A connection's stream of bytes, observed on its way to the driver: when it last carried
//! anything, and which kind of authentication the server asks for.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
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
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Instant::now())))
    }

    pub(super) fn quiet_for(&self) -> Duration {
        self.0.lock().elapsed()
    }

    fn record(&self) {
        *self.0.lock() = Instant::now();
    }
}

/// It wraps both the socket and the TLS session within it, as either may carry the server's
/// messages.
pub(super) struct ObservedStream<S> {
    stream: S,
    traffic: Arc<Traffic>,
    auth_check: Option<AuthCheck>,
}

impl<S> ObservedStream<S> {
    pub(super) fn new(stream: S, traffic: &Arc<Traffic>, auth_check: Option<AuthCheck>) -> Self {
        Self {
            stream,
            traffic: Arc::clone(traffic),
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
        self.traffic.record();
        let checked = self
            .auth_check
            .as_mut()
            .map_or(Ok(()), |check| check.see(&buffer.filled()[before..]));
        Poll::Ready(checked.map_err(io::Error::other))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for ObservedStream<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.stream).poll_write(context, bytes));
        self.traffic.record();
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

/// Starts a TLS session, and puts a [`ObservedStream`] around it.
pub(super) struct ObservedTls<T> {
    pub(super) tls: T,
    pub(super) traffic: Arc<Traffic>,
    pub(super) require_auth: Option<RequireAuth>,
}

impl<S, T: TlsConnect<S, Future: Send + 'static>> TlsConnect<S> for ObservedTls<T> {
    type Stream = ObservedStream<T::Stream>;
    type Error = T::Error;
    type Future = BoxFuture<'static, Result<Self::Stream, Self::Error>>;

    fn connect(self, stream: S) -> Self::Future {
        let Self {
            tls,
            traffic,
            require_auth,
        } = self;
        let auth_check = require_auth.map(AuthCheck::of_first_message);
        tls.connect(stream)
            .map_ok(move |session| ObservedStream::new(session, &traffic, auth_check))
            .boxed()
    }
}
