//! Reaching a server and logging in, as libpq does: each host and each of its addresses in turn,
//! with TLS or without, until one is of the kind that `target_session_attrs` asks for.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::config::{ChannelBinding, SslMode, SslNegotiation};
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{AsyncMessage, CancelToken, Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use super::conninfo::{Conninfo, Server, ServerKind};
use super::failure::{failure, has_code};
use super::observed::{Handshake, ObservedStream, ObservedTls, Observer, Traffic};
use super::require_auth::{AuthCheck, CLEARTEXT_PASSWORD, MD5_PASSWORD, SASL};
use super::tls::Tls;
use crate::{Error, Events, Fault, Result};

type Socket = Either<TcpStream, UnixStream>;

/// Where a socket connects to.
#[derive(Debug, Clone)]
enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// One address of one server, with one `sslmode`. A second connection by it reaches the same
/// server.
#[derive(Clone)]
pub(super) struct Route {
    /// The attached name.
    pub(super) database: Arc<str>,
    pub(super) server: Server,
    address: Address,
    tls: MakeRustlsConnect,
}

/// A client that is logged in.
pub(super) struct Link {
    pub(super) client: Client,
    /// The task that carries its messages. Dropping it hangs up.
    pub(super) driver: AbortOnDropHandle<()>,
    /// When it last carried anything.
    pub(super) traffic: Arc<Traffic>,
    /// The server's major version.
    pub(super) version: Option<u32>,
}

/// Why a login failed.
pub(super) struct LoginFailure {
    pub(super) error: Error,
    /// The server, or a pooler, has answered. So the network works.
    pub(super) has_answered: bool,
    /// The other choice between TLS and none may succeed.
    may_depend_on_tls: bool,
}

impl From<Error> for LoginFailure {
    fn from(error: Error) -> Self {
        Self {
            error,
            has_answered: false,
            may_depend_on_tls: false,
        }
    }
}

/// Logs in to the first of the servers that accepts us and is of a kind that is asked for. If none
/// does, the error is the first server's.
pub(super) async fn log_in(
    database: &Arc<str>,
    info: &Conninfo,
    tls: &Tls,
    events: &Events,
) -> Result<(Route, Link)> {
    let servers = info.servers(events)?;
    let mut first_error = None;
    for kind in info.server_kinds()? {
        // The failures of a pass that was only a preference explain nothing.
        first_error = None;
        for server in &servers {
            match log_in_to(database, server, *kind, tls, events).await {
                Ok(found) => return Ok(found),
                Err(error) => {
                    first_error.get_or_insert(error.at(&server.location));
                }
            }
        }
    }
    Err(first_error.unwrap_or_else(|| Error::internal("the connection string names no server")))
}

/// Tries each address of `server`, with TLS or without as its `sslmode` allows.
async fn log_in_to(
    database: &Arc<str>,
    server: &Server,
    kind: ServerKind,
    tls: &Tls,
    events: &Events,
) -> Result<(Route, Link)> {
    let addresses = within_connect_timeout(database, &server.config, addresses(server)).await?;
    let modes = if server.is_socket {
        &[SslMode::Disable]
    } else {
        tls.attempts
    };
    let mut first_error = None;
    for address in addresses.map_err(|error| connect_error(database, &error))? {
        let mut address_error = None;
        for mode in modes {
            let mut route = Route {
                database: Arc::clone(database),
                server: server.clone(),
                address: address.clone(),
                tls: tls.connector.clone(),
            };
            route.server.config.ssl_mode(*mode);
            let attempt = async {
                let link = route.connect(events).await?;
                route.check_kind(&link.client, kind).await?;
                Ok(link)
            };
            let failed: LoginFailure =
                match within_connect_timeout(database, &server.config, attempt).await {
                    Ok(Ok(link)) => return Ok((route, link)),
                    Ok(Err(failed)) => failed,
                    Err(late) => late.into(),
                };
            address_error.get_or_insert(failed.error.clone());
            // A server's own refusal is more use than another address's "connection refused".
            if failed.has_answered {
                first_error.clone_from(&address_error);
            }
            if !failed.may_depend_on_tls {
                break;
            }
        }
        first_error = first_error.or(address_error);
    }
    Err(first_error.unwrap_or_else(|| {
        Error::external(
            Fault::Transport,
            format!("{database}: the host has no address"),
        )
    }))
}

/// Bounds `work` by `connect_timeout`.
async fn within_connect_timeout<T>(
    database: &str,
    config: &Config,
    work: impl Future<Output = T>,
) -> Result<T> {
    let timeout = config
        .get_connect_timeout()
        .copied()
        .unwrap_or(Duration::MAX);
    let late = |_| {
        Error::external(
            Fault::Timeout,
            format!("{database}: no connection within {timeout:?}"),
        )
    };
    tokio::time::timeout(timeout, work).await.map_err(late)
}

fn connect_error(database: &str, error: &io::Error) -> Error {
    Error::external(
        Fault::Transport,
        format!("{database}: error connecting to server: {error}"),
    )
}

/// The socket's path, the `hostaddr`, or else what the host's name resolves to.
async fn addresses(server: &Server) -> io::Result<Vec<Address>> {
    let Server { host, port, .. } = server;
    if server.is_socket {
        return Ok(vec![Address::Unix(
            PathBuf::from(host).join(format!(".s.PGSQL.{port}")),
        )]);
    }
    Ok(match server.config.get_hostaddrs() {
        [] => tokio::net::lookup_host((host.as_str(), *port))
            .await?
            .map(Address::Tcp)
            .collect(),
        given => given
            .iter()
            .map(|ip| Address::Tcp(SocketAddr::new(*ip, *port)))
            .collect(),
    })
}

/// The leading number of a `server_version`, such as `17.2 (Debian)` or `18beta1`.
fn major_version(version: &str) -> Option<u32> {
    version
        .split(|next: char| !next.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

/// Drives a connection until it closes, and passes the server's warnings on to `events`.
async fn forward_warnings(
    mut messages: tokio_postgres::Connection<
        impl AsyncRead + AsyncWrite + Unpin,
        impl AsyncRead + AsyncWrite + Unpin,
    >,
    database: Arc<str>,
    events: Events,
) {
    while let Some(Ok(message)) =
        std::future::poll_fn(|context| messages.poll_message(context)).await
    {
        if let AsyncMessage::Notice(notice) = message
            && notice.parsed_severity() == Some(Severity::Warning)
        {
            events.notice(format!("{database}: {}", notice.message()));
        }
    }
}

/// Whether a login stopped because the server asked for a password and `config` has none.
fn lacks_password(config: &Config, handshake: &Handshake) -> bool {
    let is_needed = match handshake.auth_request() {
        Some(SASL) => true,
        // With channel binding required, the driver refuses these before it looks for a password.
        Some(CLEARTEXT_PASSWORD | MD5_PASSWORD) => {
            config.get_channel_binding() != ChannelBinding::Require
        }
        _ => false,
    };
    is_needed && config.get_password().is_none()
}

impl Route {
    /// Opens a connection and logs in. The server's warnings go to `events`.
    pub(super) async fn connect(&self, events: &Events) -> Result<Link, LoginFailure> {
        let Self {
            database, server, ..
        } = self;
        let socket = self
            .socket()
            .await
            .map_err(|error| connect_error(database, &error))?;
        let allowed = server.require_auth.clone();
        let socket_check = match (
            server.config.get_ssl_mode(),
            server.config.get_ssl_negotiation(),
        ) {
            (SslMode::Disable, _) => Some(AuthCheck::of_first_message(allowed)),
            (_, SslNegotiation::Direct) => None,
            _ => Some(AuthCheck::unless_tls_starts(allowed)),
        };
        let observer = Observer {
            traffic: Traffic::new(),
            handshake: Arc::default(),
        };
        let Ok(tls) = MakeTlsConnect::<ObservedStream<Socket>>::make_tls_connect(
            &mut self.tls.clone(),
            &server.host,
        );
        let tls = ObservedTls {
            tls,
            observer: observer.clone(),
            require_auth: server.require_auth.clone(),
        };
        let socket = ObservedStream::new(socket, observer.clone(), socket_check);
        let connected = server.config.connect_raw(socket, tls).await;
        let (client, messages) =
            connected.map_err(|error| self.explain(&error, &observer.handshake))?;
        let version = messages.parameter("server_version").and_then(major_version);
        let forward = forward_warnings(messages, Arc::clone(database), events.clone());
        Ok(Link {
            client,
            driver: AbortOnDropHandle::new(tokio::spawn(forward)),
            traffic: observer.traffic,
            version,
        })
    }

    /// What the driver's `error` means, given how far the login got.
    fn explain(&self, error: &tokio_postgres::Error, handshake: &Handshake) -> LoginFailure {
        let config = &self.server.config;
        // One of our own errors comes from `require_auth`, which has seen the server's request.
        if let Some(ours) = Error::find(error) {
            return LoginFailure {
                has_answered: true,
                ..ours.into()
            };
        }
        if lacks_password(config, handshake) {
            let message = format!(
                "{}: the server asks for a password, and none was given",
                self.database
            );
            return Error::external(Fault::Auth, message).into();
        }
        // The driver refuses this pair before it sends anything.
        let is_direct_tls_optional = config.get_ssl_mode() == SslMode::Prefer
            && config.get_ssl_negotiation() == SslNegotiation::Direct;
        LoginFailure {
            error: failure(&self.database, error),
            has_answered: error.as_db_error().is_some(),
            // `pg_hba.conf` may admit only one of the two kinds of connection.
            may_depend_on_tls: has_code(error, &SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
                || handshake.has_tls_failed()
                || is_direct_tls_optional,
        }
    }

    /// Asks the server to stop the statement of the connection that `token` is for.
    pub(super) async fn cancel(&self, token: CancelToken) {
        let Ok(socket) = self.socket().await else {
            return;
        };
        let Ok(tls) =
            MakeTlsConnect::<Socket>::make_tls_connect(&mut self.tls.clone(), &self.server.host);
        // If the server cannot be reached, hanging up is all that is left.
        let _ = token.cancel_query_raw(socket, tls).await;
    }

    /// Connects, with the TCP options of the connection string.
    async fn socket(&self) -> io::Result<Socket> {
        let config = &self.server.config;
        let stream = match &self.address {
            Address::Unix(path) => return UnixStream::connect(path).await.map(Either::Right),
            Address::Tcp(address) => TcpStream::connect(address).await?,
        };
        stream.set_nodelay(true)?;
        #[cfg(target_os = "linux")]
        SockRef::from(&stream).set_tcp_user_timeout(config.get_tcp_user_timeout().copied())?;
        if config.get_keepalives() {
            let mut keepalive = TcpKeepalive::new().with_time(config.get_keepalives_idle());
            if let Some(interval) = config.get_keepalives_interval() {
                keepalive = keepalive.with_interval(interval);
            }
            if let Some(retries) = config.get_keepalives_retries() {
                keepalive = keepalive.with_retries(retries);
            }
            SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
        }
        Ok(Either::Left(stream))
    }

    /// Fails unless the server behind `client` is of `kind`.
    async fn check_kind(&self, client: &Client, kind: ServerKind) -> Result<(), LoginFailure> {
        let (condition, otherwise) = match kind {
            ServerKind::Any => return Ok(()),
            ServerKind::ReadWrite => (
                "NOT current_setting('transaction_read_only')::bool",
                "is read-only",
            ),
            ServerKind::ReadOnly => (
                "current_setting('transaction_read_only')::bool",
                "is not read-only",
            ),
            ServerKind::Primary => ("NOT pg_catalog.pg_is_in_recovery()", "is a standby"),
            ServerKind::Standby => ("pg_catalog.pg_is_in_recovery()", "is not a standby"),
        };
        let answer = client
            .simple_query(&format!("SELECT WHERE {condition}"))
            .await;
        let answer = answer.map_err(|error| failure(&self.database, &error))?;
        if answer
            .iter()
            .any(|message| matches!(message, SimpleQueryMessage::Row(_)))
        {
            return Ok(());
        }
        let message = format!(
            "{}: the server {otherwise}, so it does not meet target_session_attrs",
            self.database
        );
        Err(LoginFailure {
            has_answered: true,
            ..Error::external(Fault::Server, message).into()
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    const ASKS_FOR_PASSWORD: &[u8] = b"R\0\0\0\x08\0\0\0\x03";
    const ASKS_FOR_SCRAM: &[u8] = b"R\0\0\0\x17\0\0\0\x0aSCRAM-SHA-256\0\0";
    const ACCEPTS_LOGIN: &[u8] = b"R\0\0\0\x08\0\0\0\0Z\0\0\0\x05I";

    /// Logs in with `parameters` to a server that gives, on its nth connection, each of the nth
    /// `answers` after one message of the client's.
    async fn log_in_to_mock(parameters: &str, answers: Vec<Vec<&'static [u8]>>) -> Result<Route> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let _server = AbortOnDropHandle::new(tokio::spawn(async move {
            let mut open = Vec::new();
            for answers in answers {
                let (mut socket, _) = listener.accept().await.unwrap();
                for answer in answers {
                    assert_ne!(socket.read(&mut [0; 4096]).await.unwrap(), 0);
                    socket.write_all(answer).await.unwrap();
                }
                open.push(socket);
            }
            std::future::pending::<()>().await;
        }));
        let address = format!("host=127.0.0.1 port={port} user=ann {parameters}");
        let info = Conninfo::parse(&address, &|_| None)?;
        let tls = Tls::try_new(&info)?;
        let (route, _) = log_in(&"db".into(), &info, &tls, &Events::default()).await?;
        Ok(route)
    }

    #[tokio::test]
    async fn a_missing_password_is_named() {
        for request in [ASKS_FOR_PASSWORD, ASKS_FOR_SCRAM] {
            let error = log_in_to_mock("", vec![vec![b"N", request]])
                .await
                .err()
                .unwrap();
            assert_eq!(error.fault(), Some(Fault::Auth));
            assert_eq!(
                error.message(),
                "db: the server asks for a password, and none was given"
            );
        }
    }

    #[tokio::test]
    async fn a_method_without_channel_binding_is_not_blamed_on_the_password() {
        let answers = vec![vec![b"N", ASKS_FOR_PASSWORD]];
        let error = log_in_to_mock("channel_binding=require", answers)
            .await
            .err()
            .unwrap();
        assert_eq!(error.fault(), Some(Fault::Protocol), "{error}");
    }

    #[tokio::test]
    async fn prefer_does_without_tls_when_its_handshake_fails() {
        let broken_tls: Vec<&[u8]> = vec![b"S", b"this is not a TLS record"];
        let route = log_in_to_mock("sslmode=prefer", vec![broken_tls, vec![ACCEPTS_LOGIN]]).await;
        assert_eq!(
            route.unwrap().server.config.get_ssl_mode(),
            SslMode::Disable
        );
    }

    #[tokio::test]
    async fn a_nul_in_a_name_is_the_users_mistake() {
        let error = log_in_to_mock("dbname=a\0b sslmode=disable", vec![])
            .await
            .err()
            .unwrap();
        assert_eq!(
            error.message(),
            "db: a name or a value holds a NUL character"
        );
    }
}
