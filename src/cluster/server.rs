//! A worker: datafusion-distributed's service and our link, behind one port.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_distributed::{Worker, WorkerQueryContext};
use futures::StreamExt;
use futures::channel::mpsc;
use parking_lot::Mutex;
use pramen_core::error::with_causes;
use pramen_udfs::AiRuntime;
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
use super::link::{ATTEMPT_HEADER, Down, HEARTBEAT, Outbox, Parcel, SERVICE, Up};
use super::share::{Share, Uplink};
use crate::run::{CALL_SETTLE_TIMEOUT, Run};
use crate::{Error, Events, Fault, Model, Result};

/// A coordinator that answers no ping for twice this long is gone.
const KEEPALIVE: Duration = Duration::from_secs(20);

/// What a worker has of its own.
pub(crate) struct Resources {
    /// Addresses, by name.
    pub(crate) databases: BTreeMap<String, String>,
    /// They say which endpoint each key belongs to.
    pub(crate) models: Vec<Model>,
    pub(crate) ai: AiRuntime,
    pub(crate) runtime: Arc<RuntimeEnv>,
    pub(crate) inflight_bytes: Option<usize>,
    pub(crate) events: Events,
}

#[derive(Clone)]
struct Links {
    resources: Arc<Resources>,
    token: Token,
    shares: Arc<Mutex<HashMap<Uuid, Arc<Share>>>>,
}

/// Serves until it is dropped. `tls` is a certificate's file and its key's.
pub(crate) async fn serve(
    resources: Resources,
    address: SocketAddr,
    tls: Option<(PathBuf, PathBuf)>,
) -> Result<()> {
    let token = Token::from_environment()?;
    let mut server = Server::builder()
        .http2_keepalive_interval(Some(KEEPALIVE))
        .http2_keepalive_timeout(Some(KEEPALIVE));
    match &tls {
        Some((certificate, key)) => {
            let config = ServerTlsConfig::new()
                .identity(Identity::from_pem(read_pem(certificate)?, read_pem(key)?));
            server = server.tls_config(config).map_err(|error| {
                Error::invalid(format!(
                    "cannot use the certificate: {}",
                    with_causes(&error)
                ))
            })?;
        }
        None if address.ip().is_loopback() => {}
        None => {
            return Err(
                Error::invalid(format!("{address} is not on loopback, so it needs TLS"))
                    .with_help("add --tls-cert and --tls-key"),
            );
        }
    }
    let cannot_listen = |error| Error::io(format!("cannot listen on {address}"), &error);
    let incoming = TcpIncoming::bind(address)
        .map_err(cannot_listen)?
        .with_nodelay(Some(true));
    let scheme = if tls.is_some() { "https" } else { "http" };
    resources.events.progress(format!(
        "listening on {scheme}://{}",
        incoming.local_addr().map_err(cannot_listen)?
    ));

    let links = Links {
        resources: Arc::new(resources),
        token: token.clone(),
        shares: Arc::default(),
    };
    let shares = Arc::clone(&links.shares);
    let state = move |WorkerQueryContext { builder, headers }| {
        let attempt = headers
            .get(ATTEMPT_HEADER)
            .and_then(|id| Uuid::try_parse_ascii(id.as_bytes()).ok());
        let share = attempt.and_then(|attempt| shares.lock().get(&attempt).cloned());
        std::future::ready(
            share
                .ok_or_else(Error::cancelled)
                .and_then(|share| share.state(builder))
                .map_err(Into::into),
        )
    };
    let tasks =
        Worker::from_session_builder(state).with_runtime_env(Arc::clone(&links.resources.runtime));
    let router = server
        .layer(InterceptorLayer::new(move |request| token.admit(request)))
        .add_service(tasks.into_worker_server());
    router
        .add_service(links)
        .serve_with_incoming(incoming)
        .await
        .map_err(|error| Error::external(Fault::Transport, with_causes(&error)))
}

impl Links {
    async fn attend(self, inbox: Streaming<Parcel>, outbox: Outbox) {
        let events = outbox.clone();
        let run = Run::new(
            Events::new(move |event| events.send(&Up::Event(event))),
            CancellationToken::new(),
        );
        let beat = || {
            let (gauge, files) = (
                std::mem::take(&mut *run.gauge.lock()),
                run.files.lock().drain().collect(),
            );
            outbox.send(&Up::Heartbeat {
                calls: run.ai.take(),
                gauge,
                files,
            });
        };
        let mut work = std::pin::pin!(self.work(
            inbox,
            Arc::new(Uplink::new(outbox.clone(), run.cancel.clone())),
            &run
        ));
        let share = loop {
            let done = tokio::time::timeout(HEARTBEAT, &mut work).await;
            beat();
            match done {
                Ok(Some(share)) => break share,
                Ok(None) => return,
                Err(_) => {}
            }
        };
        outbox.send(&Up::Ended(share.ending()));
        // Calls that are slower still are recorded all the same.
        run.ai.settle().await;
        share.databases.close().await;
        outbox.0.close_channel();
    }

    /// Lasts until the coordinator ends the attempt, or is gone.
    async fn work(
        &self,
        mut inbox: Streaming<Parcel>,
        uplink: Arc<Uplink>,
        run: &Arc<Run>,
    ) -> Option<Arc<Share>> {
        let Down::Begin(briefing) = inbox.message().await.ok()??.open().ok()?.0 else {
            return None;
        };
        let (attempt, channels) = (briefing.attempt, Channels::new(self.token.clone()));
        let share = Share::try_new(
            *briefing,
            Arc::clone(&self.resources),
            channels,
            Arc::clone(&uplink),
            Arc::clone(run),
        )
        .await;
        let share = share
            .map(Arc::new)
            .and_then(|share| match self.shares.lock().entry(attempt) {
                std::collections::hash_map::Entry::Vacant(place) => {
                    Ok(Arc::clone(place.insert(share)))
                }
                _ => Err(Error::invalid("one worker is listed under two URLs")),
            });
        uplink
            .outbox
            .send(&Up::Ready(share.as_ref().map(drop).map_err(Clone::clone)));
        let share = share
            .inspect_err(|error| {
                self.resources
                    .events
                    .notice(format!("refused a job: {}", error.message()))
            })
            .ok()?;
        while let Ok(Some(parcel)) = inbox.message().await
            && let Ok((Down::Reply(number, reply), rows)) = parcel.open()
        {
            uplink.deliver(number, reply.map(|()| rows));
        }
        run.cancel.cancel();
        self.shares.lock().remove(&attempt);
        let _ = tokio::time::timeout(CALL_SETTLE_TIMEOUT, run.ai.settle()).await;
        Some(share)
    }
}

impl NamedService for Links {
    const NAME: &str = SERVICE;
}

impl Service<http::Request<Body>> for Links {
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<Self::Response, Infallible>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let this = self.clone();
        let link = tower::service_fn(move |request: tonic::Request<Streaming<Parcel>>| {
            let (sender, receiver) = mpsc::unbounded();
            tokio::spawn(this.clone().attend(request.into_inner(), Outbox(sender)));
            std::future::ready(Ok(tonic::Response::new(receiver.map(Ok::<Parcel, Status>))))
        });
        Box::pin(async move {
            Ok(Grpc::new(ProstCodec::default())
                .max_decoding_message_size(usize::MAX)
                .streaming(link, request)
                .await)
        })
    }
}
