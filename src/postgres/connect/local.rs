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

/// Runs a program until its standard input closes, which happens however this process dies.
///
/// The data folder arrives as standard output and is kept as descriptor 9. Standard error is the
/// log, whose lock is therefore held until the program has really gone.
const WATCHDOG: &str = r#"exec 8<&0 9>&1 </dev/null >&2; (read _ <&8; kill -INT $$) >/dev/null 2>&1 9>&- & exec "$@" 8<&-"#;

/// A PostgreSQL server that keeps its data in a folder, and listens only on a private socket.
///
/// As root it runs under the account `postgres`, or else `nobody`. One process uses a folder at a
/// time; another waits for it.
#[derive(Debug)]
pub struct LocalServer {
    sockets: tempfile::TempDir,
    port: String,
    process: tokio::sync::Mutex<Child>,
}

struct Launcher {
    programs: PathBuf,
    account: Option<User>,
    log: File,
    log_path: PathBuf,
}

fn failed(what: &Path) -> impl Fn(std::io::Error) -> Error {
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
        let folder = &folder.canonicalize().map_err(failed(folder))?;
        let (data, log_path) = (folder.join("data"), folder.join("server.log"));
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
            .map_err(failed(folder))?;
        launcher.give(sockets.path())?;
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
        while !std::fs::read_to_string(&pid_file).is_ok_and(|status| {
            status
                .lines()
                .nth(7)
                .is_some_and(|line| line.trim() == "ready")
        }) {
            if process.try_wait().map_err(failed(folder))?.is_some() {
                return Err(launcher.refusal("postgres"));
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

async fn lock(path: &Path, events: &Events) -> Result<File> {
    let log = OpenOptions::new()
        .create(true)
        .read(true)
        .append(true)
        .open(path)
        .map_err(failed(path))?;
    for attempt in 0.. {
        match log.try_lock() {
            Ok(()) => break,
            Err(TryLockError::Error(error)) => return Err(failed(path)(error)),
            Err(TryLockError::WouldBlock) if attempt == 50 => events.notice(format!(
                "waiting for another process that is using {}",
                path.parent().unwrap_or(path).display()
            )),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
    log.set_len(0).map_err(failed(path))?;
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

/// The folder of the programs that can open data of `version`, or else of the newest.
fn programs(version: Option<&str>) -> Result<PathBuf> {
    let chosen = std::env::var_os("PRAMEN_PG_BIN").map(|folder| vec![PathBuf::from(folder)]);
    let candidates = chosen.unwrap_or_else(|| {
        let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .collect::<Vec<_>>();
        let packaged = (14..40).rev().flat_map(|major| {
            [
                format!("/usr/lib/postgresql/{major}/bin"),
                format!("/usr/pgsql-{major}/bin"),
                format!("/opt/homebrew/opt/postgresql@{major}/bin"),
                format!("/usr/local/opt/postgresql@{major}/bin"),
            ]
        });
        on_path
            .into_iter()
            .chain(packaged.map(PathBuf::from))
            .collect()
    });
    let is_version = |folder: &Path, version: &str| {
        let said = std::process::Command::new(folder.join("postgres"))
            .arg("--version")
            .output()
            .map(|output| output.stdout)
            .unwrap_or_default();
        String::from_utf8_lossy(&said)
            .split(' ')
            .nth(2)
            .and_then(|full| full.split(|c: char| !c.is_ascii_digit()).next())
            == Some(version)
    };
    let mut usable = candidates
        .iter()
        .filter_map(|folder| {
            Some(
                folder
                    .join("postgres")
                    .canonicalize()
                    .ok()?
                    .parent()?
                    .to_owned(),
            )
        })
        .filter(|folder| folder.join("initdb").exists());
    usable
        .find(|folder| version.is_none_or(|version| is_version(folder, version)))
        .ok_or_else(|| {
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

impl Launcher {
    fn give(&self, path: &Path) -> Result<()> {
        self.account.as_ref().map_or(Ok(()), |user| {
            std::os::unix::fs::chown(path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))
                .map_err(failed(path))
        })
    }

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
            .args(["-c", WATCHDOG, "sh"])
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
            .stdout(File::open(data).map_err(failed(data))?)
            .stderr(self.log.try_clone().map_err(failed(data))?);
        if let Some(user) = &self.account {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command.spawn().map_err(failed(data))
    }

    /// Works beside `data` and renames, so that a crash never leaves half a database there.
    async fn initialise(&self, folder: &Path, data: &Path) -> Result<()> {
        let fresh = folder.join("data.new");
        let _ = std::fs::remove_dir_all(&fresh);
        pramen_core::create_private_folder(&fresh)?;
        self.give(&fresh)?;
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
        let _lifeline = initdb.stdin.take();
        if !initdb.wait().await.map_err(failed(folder))?.success() {
            return Err(self.refusal("initdb"));
        }
        std::fs::rename(&fresh, data)
            .and_then(|()| File::open(folder)?.sync_all())
            .map_err(failed(folder))
    }

    fn refusal(&self, program: &str) -> Error {
        let mut said = String::new();
        let _ = (&self.log)
            .seek(SeekFrom::Start(0))
            .and_then(|_| (&self.log).read_to_string(&mut said));
        let last: Vec<&str> = said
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
