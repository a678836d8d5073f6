//! A private server, started from the machine's PostgreSQL programs, that lives as long as this
//! process.

use std::ffi::OsString;
use std::fs::{File, OpenOptions, TryLockError};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use nix::unistd::{Uid, User};
use tokio::process::{Child, Command};

use crate::{Error, Events, Fault, Result};

/// A shell script that runs a program until its standard input closes, which happens however this
/// process dies.
///
/// The data folder arrives as standard output and is kept as descriptor 9. Standard error is the
/// log, whose lock is therefore held until the program has really gone.
const SUPERVISOR: &str = concat!(
    "exec 8<&0 9>&1 </dev/null >&2; ",
    "(read _ <&8; kill -INT $$) >/dev/null 2>&1 9>&- & ",
    r#"exec "$@" 8<&-"#,
);

/// A PostgreSQL server that keeps its data in a folder, and listens only on a private socket.
///
/// As root it runs under the account `postgres`, or else `nobody`. One process uses a folder at a
/// time; another waits for it.
#[derive(Debug)]
pub struct LocalServer {
    /// The folder of its socket, which only its account can enter.
    sockets: tempfile::TempDir,
    port: String,
    process: tokio::sync::Mutex<Child>,
}

/// Starts PostgreSQL's programs for one data folder.
struct Launcher {
    /// The folder that holds them.
    programs: PathBuf,
    /// Whom they run as, if not as ourselves.
    account: Option<User>,
    /// Takes their output. It is locked.
    log: File,
    log_path: PathBuf,
}

fn setup_error(what: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| {
        Error::io(
            format!("cannot set up the local PostgreSQL at {}", what.display()),
            &error,
        )
    }
}

impl LocalServer {
    /// Starts the server of `folder`, making it first if it is new. `settings` are PostgreSQL's
    /// own, such as `("work_mem", "64MB")`.
    pub async fn start(folder: &Path, settings: &[(&str, &str)], events: &Events) -> Result<Self> {
        if folder.as_os_str().is_empty() {
            return Err(Error::invalid(
                "`local:` needs a folder, as in 'local:.pramen/pg'",
            ));
        }
        pramen_core::create_private_folder(folder)?;
        let folder = &folder.canonicalize().map_err(setup_error(folder))?;
        let data = folder.join("data");
        let log_path = folder.join("server.log");
        let log = lock(&log_path, events).await?;
        let version = std::fs::read_to_string(data.join("PG_VERSION")).ok();
        let launcher = Launcher {
            programs: programs(version.as_deref().map(str::trim))?,
            account: account(&data)?,
            log,
            log_path,
        };
        if version.is_none() {
            launcher.initialise(folder, &data).await?;
        }
        let sockets = tempfile::Builder::new()
            .prefix("pramen-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in("/tmp")
            .map_err(setup_error(folder))?;
        launcher.chown(sockets.path())?;
        // Holding the lock proves that no server is left of the one that wrote this file.
        let pid_file = data.join("postmaster.pid");
        let _ = std::fs::remove_file(&pid_file);
        let socket_folder = sockets.path().to_string_lossy();
        let ours = [
            ("listen_addresses", ""),
            ("port", "5432"),
            ("unix_socket_directories", &socket_folder),
            ("max_prepared_transactions", "32"),
            ("max_wal_size", "4GB"),
        ];
        let all = ours.iter().chain(settings);
        let port = all
            .clone()
            .rfind(|(name, _)| *name == "port")
            .map_or("", |(_, port)| port)
            .to_owned();
        let mut process = launcher.launch(
            "postgres",
            &data,
            all.flat_map(|(name, value)| ["-c".to_owned(), format!("{name}={value}")]),
        )?;
        while !is_ready(&pid_file) {
            if process.try_wait().map_err(setup_error(folder))?.is_some() {
                return Err(launcher.failure("postgres"));
            }
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        Ok(Self {
            sockets,
            port,
            process: process.into(),
        })
    }

    /// How to reach it, as its superuser.
    pub fn connection_string(&self) -> String {
        format!(
            "host={} port={} user=postgres dbname=postgres",
            self.sockets.path().display(),
            self.port
        )
    }

    /// Shuts it down. Dropping it does the same, without waiting.
    pub async fn stop(&self) {
        // Waiting closes the server's standard input first. There is nothing to add if that fails.
        let _ = self.process.lock().await.wait().await;
    }
}

/// Whether the server accepts connections, which it says on the eighth line of its `pid_file`.
fn is_ready(pid_file: &Path) -> bool {
    let status = std::fs::read_to_string(pid_file).unwrap_or_default();
    status
        .lines()
        .nth(7)
        .is_some_and(|line| line.trim() == "ready")
}

/// Opens the log at `path`, waits for its lock, which stands for the whole folder, and empties it.
async fn lock(path: &Path, events: &Events) -> Result<File> {
    let log = OpenOptions::new()
        .create(true)
        .read(true)
        .append(true)
        .open(path)
        .map_err(setup_error(path))?;
    for attempt in 0.. {
        match log.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => return Err(setup_error(path)(error)),
            Err(TryLockError::WouldBlock) if attempt == 50 => events.notice(format!(
                "waiting for another process that is using {}",
                path.parent().unwrap_or(path).display()
            )),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
    log.set_len(0).map_err(setup_error(path))?;
    Ok(log)
}

/// Whom the server runs as, if not as ourselves: PostgreSQL refuses to run as root.
fn account(data: &Path) -> Result<Option<User>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    let owner = data
        .metadata()
        .ok()
        .filter(|data| data.uid() != 0)
        .and_then(|data| User::from_uid(data.uid().into()).ok().flatten());
    let usual = || {
        ["postgres", "nobody"]
            .into_iter()
            .find_map(|name| User::from_name(name).ok().flatten())
    };
    owner.or_else(usual).map(Some).ok_or_else(|| {
        Error::invalid("as root, a local PostgreSQL needs an account named `postgres` or `nobody`")
    })
}

/// The folder of the programs that can open data of `version`; for new data, the first that is
/// found.
fn programs(version: Option<&str>) -> Result<PathBuf> {
    let real_folder = |folder: &PathBuf| {
        let program = folder.join("postgres").canonicalize().ok()?;
        Some(program.parent()?.to_owned())
    };
    let found = program_folders()
        .iter()
        .filter_map(real_folder)
        .filter(|folder| folder.join("initdb").exists())
        .find(|folder| version.is_none_or(|version| has_version(folder, version)));
    found.ok_or_else(|| {
        let wanted = version.map_or_else(
            || "PostgreSQL's".to_owned(),
            |version| format!("PostgreSQL {version}'s"),
        );
        Error::invalid(format!(
            "`local:` needs {wanted} server programs, and they were not found"
        ))
        .with_help(
            "install them (apt-get install postgresql, brew install postgresql@17), or name \
                 their folder in PRAMEN_PG_BIN",
        )
    })
}

/// Where to look for the programs: in `PRAMEN_PG_BIN` alone if it is set; otherwise on the `PATH`,
/// and then where packages put them, newest first.
fn program_folders() -> Vec<PathBuf> {
    if let Some(folder) = std::env::var_os("PRAMEN_PG_BIN") {
        return vec![PathBuf::from(folder)];
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let packaged = (14..40).rev().flat_map(|major| {
        [
            format!("/usr/lib/postgresql/{major}/bin"),
            format!("/usr/pgsql-{major}/bin"),
            format!("/opt/homebrew/opt/postgresql@{major}/bin"),
            format!("/usr/local/opt/postgresql@{major}/bin"),
        ]
    });
    std::env::split_paths(&path)
        .chain(packaged.map(PathBuf::from))
        .collect()
}

/// Whether the server in `folder` is of the major version `major`. It prints its version as
/// `postgres (PostgreSQL) 17.2`.
fn has_version(folder: &Path, major: &str) -> bool {
    let output = std::process::Command::new(folder.join("postgres"))
        .arg("--version")
        .output();
    let printed = output.map(|output| output.stdout).unwrap_or_default();
    let printed = String::from_utf8_lossy(&printed);
    let version = printed.split(' ').nth(2);
    version.and_then(|full| full.split(|c: char| !c.is_ascii_digit()).next()) == Some(major)
}

impl Launcher {
    /// Hands `path` over to the server's account, if that is not our own.
    fn chown(&self, path: &Path) -> Result<()> {
        self.account.as_ref().map_or(Ok(()), |user| {
            std::os::unix::fs::chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
                .map_err(setup_error(path))
        })
    }

    /// Starts `program` on `data`, under the [`SUPERVISOR`], with almost no environment.
    fn launch(
        &self,
        program: &str,
        data: &Path,
        arguments: impl IntoIterator<Item = String>,
    ) -> Result<Child> {
        // The server's account may not be allowed through the folders above its data, such as
        // /root.
        let path: OsString = if self.account.is_some() && cfg!(target_os = "linux") {
            "/proc/self/fd/9".into()
        } else {
            data.into()
        };
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", SUPERVISOR, "sh"])
            .arg(self.programs.join(program))
            .arg("-D")
            .arg(path)
            .args(arguments);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("LC_ALL", "C")
            .envs(std::env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
        // Its own process group keeps Ctrl-C from reaching it before the run has been rolled back.
        command
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(File::open(data).map_err(setup_error(data))?)
            .stderr(self.log.try_clone().map_err(setup_error(data))?);
        if let Some(user) = &self.account {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command.spawn().map_err(setup_error(data))
    }

    /// Runs `initdb`. It works beside `data` and renames, so that a crash never leaves half a
    /// database there.
    async fn initialise(&self, folder: &Path, data: &Path) -> Result<()> {
        let fresh = folder.join("data.new");
        let _ = std::fs::remove_dir_all(&fresh);
        pramen_core::create_private_folder(&fresh)?;
        self.chown(&fresh)?;
        let locale = if cfg!(target_os = "linux") {
            "--locale=C.UTF-8"
        } else {
            "--locale=en_US.UTF-8"
        };
        let mut initdb = self.launch(
            "initdb",
            &fresh,
            [
                "--username=postgres",
                "--auth-local=trust",
                "--auth-host=scram-sha-256",
                "--encoding=UTF8",
                locale,
            ]
            .map(str::to_owned),
        )?;
        let _open_stdin = initdb.stdin.take();
        if !initdb.wait().await.map_err(setup_error(folder))?.success() {
            return Err(self.failure("initdb"));
        }
        std::fs::rename(&fresh, data)
            .and_then(|()| File::open(folder)?.sync_all())
            .map_err(setup_error(folder))
    }

    /// The error for a `program` that has exited, with the last lines of the log.
    fn failure(&self, program: &str) -> Error {
        let mut output = String::new();
        let _ = (&self.log)
            .seek(SeekFrom::Start(0))
            .and_then(|_| (&self.log).read_to_string(&mut output));
        let last: Vec<&str> = output
            .lines()
            .rev()
            .filter(|line| !line.is_empty())
            .take(3)
            .collect();
        let last: Vec<&str> = last.into_iter().rev().collect();
        Error::external(
            Fault::Server,
            format!(
                "{} failed: {}",
                self.programs.join(program).display(),
                last.join(" ")
            ),
        )
        .at(self.log_path.display())
    }
}
