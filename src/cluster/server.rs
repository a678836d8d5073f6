//! A worker: datafusion-distributed's service and our link, behind one port.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use datafusion::execution::SessionState;
use datafusion_distributed::{Worker, WorkerQueryContext};
use futures::StreamExt;
use parking_lot::Mutex;
use pramen_core::error::with_causes;
use tokio_util::sync::CancellationToken;
use tonic::body::Body;
use tonic::codegen::{BoxFuture, Service, http};
use tonic::server::{Grpc, NamedService};
use tonic::service::InterceptorLayer;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;
use uuid::Uuid;

use super::access::{Channels, Token, read_pem};
use super::attempt::WorkerAttempt;
use super::client::CoordinatorClient;
use super::protocol::{
    ATTEMPT_HEADER, Frame, HEARTBEAT_INTERVAL, Outbox, SERVICE, TaskSpec, ToCoordinator, ToWorker,
};
use super::resources::WorkerResources;
use crate::run::{CALL_SETTLE_TIMEOUT, Run};
use crate::{Error, Events, Fault, Result};

/// A coordinator that answers no ping for twice this long is gone.
const KEEPALIVE: Duration = Duration::from_secs(20);

/// The gRPC service that accepts links, and keeps an attempt for each.
#[derive(Clone)]
struct LinkService {
    resources: Arc<WorkerResources>,
    token: Token,
    /// The attempts that take tasks, by id.
    attempts: Arc<Mutex<HashMap<Uuid, Arc<WorkerAttempt>>>>,
}

/// Works for coordinators at `address`, until the future is dropped. `tls` is the file of a
/// certificate and that of its key, without which the address must be on loopback.
pub(crate) async fn serve(
    resources: WorkerResources,
    address: SocketAddr,
    tls: Option<(PathBuf, PathBuf)>,
) -> Result<()> {
    let token = Token::from_environment()?;
    let server = server_for(address, tls.as_ref())?;
    let cannot_listen = |error| Error::io(format!("cannot listen on {address}"), &error);
    let incoming = TcpIncoming::bind(address)
        .map_err(cannot_listen)?
        .with_nodelay(Some(true));
    let scheme = if tls.is_some() { "https" } else { "http" };
    let bound = incoming.local_addr().map_err(cannot_listen)?;
    resources
        .events
        .progress(format!("listening on {scheme}://{bound}"));

    let links = LinkService {
        resources: Arc::new(resources),
        token: token.clone(),
        attempts: Arc::default(),
    };
    let task_state = {
        let links = links.clone();
        move |task| std::future::ready(links.task_state(task).map_err(Into::into))
    };
    let tasks = Worker::from_session_builder(task_state)
        .with_runtime_env(Arc::clone(&links.resources.runtime));
    server
        .layer(InterceptorLayer::new(move |request| token.admit(request)))
        .add_service(tasks.into_worker_server())
        .add_service(links)
        .serve_with_incoming(incoming)
        .await
        .map_err(|error| Error::external(Fault::Transport, with_causes(&error)))
}

/// A server with no services yet, which is safe to run at `address`.
fn server_for(address: SocketAddr, tls: Option<&(PathBuf, PathBuf)>) -> Result<Server> {
    let server = Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE));
    match tls {
        Some((certificate, key)) => {
            let identity = Identity::from_pem(read_pem(certificate)?, read_pem(key)?);
            let config = ServerTlsConfig::new().identity(identity);
            server.tls_config(config).map_err(|error| {
                let reason = with_causes(&error);
                Error::invalid(format!("cannot use the certificate: {reason}"))
            })
        }
        None if address.ip().is_loopback() => Ok(server),
        None => Err(
            Error::invalid(format!("{address} is not on loopback, so it needs TLS"))
                .with_help("add --tls-cert and --tls-key"),
        ),
    }
}

impl LinkService {
    /// The session for a `task`, which is cancelled unless its attempt is still going here.
    fn task_state(&self, task: WorkerQueryContext) -> Result<SessionState> {
        let id = task
            .headers
            .get(ATTEMPT_HEADER)
            .and_then(|id| Uuid::try_parse_ascii(id.as_bytes()).ok());
        let attempt = id.and_then(|id| self.attempts.lock().get(&id).cloned());
        attempt
            .ok_or_else(Error::cancelled)?
            .task_state(task.builder)
    }

    /// Serves one link from its first message to its last, with heartbeats all the while.
    async fn serve_link(self, inbox: Streaming<Frame>, outbox: Outbox) {
        let events = {
            let outbox = outbox.clone();
            Events::new(move |event| outbox.send(&ToCoordinator::Event(event)))
        };
        let run = Run::new(events, CancellationToken::new());
        let mut work = std::pin::pin!(self.run_attempt(inbox, &outbox, &run));
        let attempt = loop {
            let outcome = tokio::time::timeout(HEARTBEAT_INTERVAL, &mut work).await;
            outbox.send(&heartbeat(&run));
            if let Ok(attempt) = outcome {
                break attempt;
            }
        };
        let Some(attempt) = attempt else { return };
        outbox.send(&ToCoordinator::Ended(attempt.summary()));
        // Calls that were too slow for the summary are recorded all the same.
        attempt.close().await;
        outbox.close();
    }

    /// Starts the attempt that the first message describes, and returns it when the coordinator
    /// ends it or is gone. Returns `None` if it never started.
    async fn run_attempt(
        &self,
        mut inbox: Streaming<Frame>,
        outbox: &Outbox,
        run: &Arc<Run>,
    ) -> Option<Arc<WorkerAttempt>> {
        let first = inbox.message().await.ok()??;
        let Ok(ToWorker::Begin(spec)) = first.message() else {
            return None;
        };
        let id = spec.attempt;
        let coordinator = Arc::new(CoordinatorClient::new(outbox.clone(), run.cancel.clone()));
        let attempt = match self.register(*spec, &coordinator, run).await {
            Ok(attempt) => attempt,
            Err(error) => {
                outbox.send(&ToCoordinator::Ready(Err(error.clone())));
                let notice = format!("refused a job: {}", error.message());
                self.resources.events.notice(notice);
                return None;
            }
        };
        outbox.send(&ToCoordinator::Ready(Ok(())));
        // Anything but a reply ends the attempt.
        while let Ok(Some(frame)) = inbox.message().await
            && let Ok(ToWorker::Reply(number, reply)) = frame.message()
            && let Ok(rows) = frame.batches()
        {
            coordinator.deliver(number, reply.map(|()| rows));
        }
        run.cancel.cancel();
        self.attempts.lock().remove(&id);
        let _ = tokio::time::timeout(CALL_SETTLE_TIMEOUT, run.ai.settle()).await;
        Some(attempt)
    }

    /// Sets up the attempt of `spec`, and lets its tasks find it.
    async fn register(
        &self,
        spec: TaskSpec,
        coordinator: &Arc<CoordinatorClient>,
        run: &Arc<Run>,
    ) -> Result<Arc<WorkerAttempt>> {
        let id = spec.attempt;
        let attempt = WorkerAttempt::try_new(
            spec,
            Arc::clone(&self.resources),
            Channels::new(self.token.clone()),
            Arc::clone(coordinator),
            Arc::clone(run),
        )
        .await?;
        match self.attempts.lock().entry(id) {
            Entry::Vacant(entry) => Ok(Arc::clone(entry.insert(Arc::new(attempt)))),
            Entry::Occupied(_) => Err(Error::invalid("one worker is listed under two URLs")),
        }
    }
}

/// Takes what `run` has counted since its last heartbeat.
fn heartbeat(run: &Run) -> ToCoordinator {
    let gauge = std::mem::take(&mut *run.scan_progress.lock());
    let files = run.files.lock().drain().collect();
    ToCoordinator::Heartbeat {
        calls: run.ai.take(),
        gauge,
        files,
    }
}

impl NamedService for LinkService {
    const NAME: &str = SERVICE;
}

impl Service<http::Request<Body>> for LinkService {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let this = self.clone();
        let link = tower::service_fn(move |request: tonic::Request<Streaming<Frame>>| {
            let (outbox, outgoing) = Outbox::channel();
            tokio::spawn(this.clone().serve_link(request.into_inner(), outbox));
            std::future::ready(Ok(tonic::Response::new(outgoing.map(Ok::<Frame, Status>))))
        });
        Box::pin(async move {
            Ok(Grpc::new(ProstCodec::default())
                .max_decoding_message_size(usize::MAX)
                .streaming(link, request)
                .await)
        })
    }
}
