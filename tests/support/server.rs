//! A real PostgreSQL on a loopback port, and connections to it that block.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use pramen::{Events, LocalServer};
use tokio::runtime::Runtime;
use tokio_postgres::{NoTls, SimpleQueryMessage};

pub const PASSWORD: &str = "hunter2-s3cret";

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .thread_stack_size(32 << 20)
        .build()
        .unwrap()
});

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

/// An empty folder for this process, in place of those of earlier ones that have ended.
pub fn scratch(name: &str) -> PathBuf {
    let all = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    for old in all.read_dir().into_iter().flatten().flatten() {
        let process =
            nix::unistd::Pid::from_raw(old.file_name().to_string_lossy().parse().unwrap());
        if nix::sys::signal::kill(process, None).is_err() {
            let _ = std::fs::remove_dir_all(old.path());
        }
    }
    let own = all.join(std::process::id().to_string());
    std::fs::create_dir_all(&own).unwrap();
    own
}

/// It stops when it is dropped, or when this process ends.
pub struct Server {
    pub port: u16,
    pub local: LocalServer,
}

impl Server {
    pub fn start(folder: &Path, settings: &[(&str, &str)]) -> Self {
        Self::start_at(folder, free_port(), settings)
    }

    pub fn start_at(folder: &Path, port: u16, settings: &[(&str, &str)]) -> Self {
        let port_text = port.to_string();
        let settings = [
            &[("listen_addresses", "127.0.0.1"), ("port", &port_text)],
            settings,
        ]
        .concat();
        let local = RUNTIME
            .block_on(LocalServer::start(folder, &settings, &Events::default()))
            .unwrap();
        Client::connect(&local.connection_string())
            .run(&format!("ALTER ROLE postgres PASSWORD '{PASSWORD}'"));
        Self { port, local }
    }

    pub fn url(&self, database: &str) -> String {
        format!(
            "postgresql://postgres:{PASSWORD}@127.0.0.1:{}/{database}",
            self.port
        )
    }
}

pub struct Client(pub tokio_postgres::Client);

impl Client {
    pub fn connect(address: &str) -> Self {
        Self::try_connect(address).unwrap()
    }

    pub fn try_connect(address: &str) -> Result<Self, tokio_postgres::Error> {
        let (client, connection) = RUNTIME.block_on(tokio_postgres::connect(address, NoTls))?;
        RUNTIME.spawn(connection);
        let client = Self(client);
        client.try_run("SET TimeZone = 'UTC'").map(|_| client)
    }

    /// The rows, one to a line, with `|` between their values.
    pub fn try_run(&self, sql: &str) -> Result<String, tokio_postgres::Error> {
        let rows = RUNTIME
            .block_on(self.0.simple_query(sql))?
            .into_iter()
            .filter_map(|message| match message {
                SimpleQueryMessage::Row(row) => Some(
                    (0..row.len())
                        .map(|index| row.get(index).unwrap_or("NULL"))
                        .collect::<Vec<_>>()
                        .join("|"),
                ),
                _ => None,
            });
        Ok(rows.collect::<Vec<_>>().join("\n"))
    }

    #[track_caller]
    pub fn run(&self, sql: &str) -> String {
        self.try_run(sql)
            .unwrap_or_else(|error| panic!("{error:?} in {sql}"))
    }
}
