//! A folder and a database of a test's own, and the real binary to run in them.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use serde_json::Value;

use crate::server::{Client, PASSWORD, Server, scratch};

/// Shared by all tests. Its time zone is one that no test expects to see.
pub static SERVER: LazyLock<Server> = LazyLock::new(|| {
    Server::start(
        &scratch("postgres"),
        &[
            ("fsync", "off"),
            ("timezone", "Pacific/Chatham"),
            ("max_connections", "300"),
        ],
    )
});

#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(
            started.elapsed() < Duration::from_secs(120),
            "gave up waiting for {what}"
        );
        std::thread::sleep(Duration::from_millis(3));
    }
}

/// `PRAMEN_TEST_BINARY` names another build to test, such as the release.
pub fn program() -> String {
    std::env::var("PRAMEN_TEST_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_pramen").to_owned())
}

pub struct Sandbox {
    folder: tempfile::TempDir,
    database: OnceLock<(String, Client)>,
    pub environment: Vec<(String, String)>,
}

impl Sandbox {
    pub fn new() -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            database: OnceLock::new(),
            environment: Vec::new(),
        }
    }

    /// With a database that `pramen.yaml` attaches as `pg`, after running `setup` there.
    pub fn with(setup: &str) -> Self {
        let this = Self::new();
        this.attach(&this.url());
        this.sql(setup);
        this
    }

    pub fn attach(&self, address: &str) {
        self.write(
            "pramen.yaml",
            format!("databases: {{ pg: {{ url: \"{address}\" }} }}\n"),
        );
    }

    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.to_owned(), value.to_owned()));
        self
    }

    fn database(&self) -> &(String, Client) {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        self.database.get_or_init(|| {
            let name = format!("test_{}", COUNT.fetch_add(1, Ordering::Relaxed));
            Client::connect(&SERVER.url("postgres"))
                .run(&format!("CREATE DATABASE {name} TEMPLATE template0"));
            (name.clone(), Client::connect(&SERVER.url(&name)))
        })
    }

    pub fn name(&self) -> &str {
        &self.database().0
    }

    pub fn url(&self) -> String {
        SERVER.url(self.name())
    }

    /// The database by way of another port.
    pub fn url_at(&self, port: u16) -> String {
        format!(
            "postgresql://postgres:{PASSWORD}@127.0.0.1:{port}/{}",
            self.name()
        )
    }

    /// Another session on the database, which has run `sql`.
    #[track_caller]
    pub fn session(&self, sql: &str) -> Client {
        let client = Client::connect(&self.url());
        client.run(sql);
        client
    }

    #[track_caller]
    pub fn sql(&self, sql: &str) -> String {
        self.database().1.run(sql)
    }

    /// Waits until a backend of pramen's meets `condition`, and returns its process id.
    #[track_caller]
    pub fn backend(&self, condition: &str) -> String {
        let query = format!(
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND \
             application_name = 'pramen' AND {condition} LIMIT 1"
        );
        let mut found = String::new();
        wait_for(condition, || {
            found = self.sql(&query);
            !found.is_empty()
        });
        found
    }

    #[track_caller]
    pub fn wait_until_disconnected(&self) {
        wait_for("pramen's backends to end", || {
            self.sql(
                "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND \
                 application_name = 'pramen'",
            ) == "0"
        });
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    /// Runs a Python `script` in the sandbox's folder, to make files as other programs do.
    #[track_caller]
    pub fn python(&self, script: &str) {
        let python = std::env::var("PRAMEN_TEST_PYTHON").expect("run the tests with scripts/test");
        let output = self.prepared(&python).args(["-c", script]).output();
        Outcome::of(output.unwrap()).succeeded();
    }

    /// Runs a job to its end. Returns its outcome, and the most memory that it held, in MiB.
    pub fn run_measured(&self, sql: &str) -> (Outcome, u64) {
        const MEASURE: &str = "import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
open('peak', 'w').write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
sys.exit(code)";
        let arguments = [
            "-c",
            MEASURE,
            &program(),
            "sql",
            "--format",
            "csv",
            "-c",
            sql,
        ];
        let output = self.prepared("python3").args(arguments).output();
        let outcome = Outcome::of(output.unwrap());
        let peak: u64 = std::fs::read_to_string(self.path("peak"))
            .unwrap()
            .parse()
            .unwrap();
        // macOS counts bytes, and Linux KiB.
        (
            outcome,
            peak >> if cfg!(target_os = "macos") { 20 } else { 10 },
        )
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.prepared(&program());
        command.args(arguments);
        command
    }

    fn prepared(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars().filter(|(name, _)| {
            ["PG", "AWS_", "DATABASE_URL", "OPENAI_", "ANTHROPIC_"]
                .iter()
                .any(|start| name.starts_with(start))
        }) {
            command.env_remove(name);
        }
        command
            .current_dir(&self.folder)
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("XDG_STATE_HOME", self.path(".user-state"))
            .envs(self.environment.clone());
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// The same by way of a shell, with `before` in front of it.
    pub fn wrapped(&self, before: &str, arguments: &[&str]) -> Command {
        let mut command = self.prepared("sh");
        command
            .args(["-c", &format!("{before} \"$@\""), "sh", &program()])
            .args(arguments);
        command
    }

    pub fn start_with(&self, sql: &str, arguments: &[&str]) -> Running {
        let report = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let child = self
            .command(&[
                "sql",
                "--format",
                "csv",
                "--report",
                report.to_str().unwrap(),
                "-c",
                sql,
            ])
            .args(arguments)
            .spawn()
            .unwrap();
        Running {
            child: Some(child),
            report,
        }
    }

    pub fn start(&self, sql: &str) -> Running {
        self.start_with(sql, &[])
    }

    pub fn run(&self, sql: &str) -> Outcome {
        self.start(sql).finish()
    }

    /// Runs a job that must succeed.
    #[track_caller]
    pub fn ok(&self, sql: &str) -> Outcome {
        self.run(sql).succeeded()
    }

    /// The rows of a job's query as CSV, without the header.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> String {
        self.ok(sql).rows()
    }

    /// Runs a job that must be refused as invalid, with each of `words` in its error.
    #[track_caller]
    pub fn refuses(&self, sql: &str, words: &[&str]) -> Outcome {
        self.run(sql).failed(3, words)
    }
}

pub struct Running {
    child: Option<Child>,
    report: tempfile::TempPath,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(nix::unistd::Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    /// How many runs have ended so far.
    pub fn reports(&self) -> usize {
        std::fs::read(&self.report)
            .unwrap()
            .iter()
            .filter(|byte| **byte == b'\n')
            .count()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.as_mut().unwrap().try_wait().unwrap().is_some()
    }

    /// Waits until it has written a line with `text` to standard error, and returns that line.
    #[track_caller]
    pub fn wait_until_it_says(&mut self, text: &str) -> String {
        let mut stderr = self.child.as_mut().unwrap().stderr.take().unwrap();
        let wanted = text.to_owned();
        let reader = std::thread::spawn(move || {
            // A byte at a time, so that nothing after the line is taken.
            let lines = BufReader::with_capacity(1, &mut stderr).lines();
            let line = lines
                .map(Result::unwrap)
                .find(|line| line.contains(&wanted));
            (stderr, line)
        });
        wait_for(text, || reader.is_finished());
        let (stderr, line) = reader.join().unwrap();
        self.child.as_mut().unwrap().stderr = Some(stderr);
        line.unwrap_or_else(|| panic!("it ended without saying {text:?}"))
    }

    /// `kill -9`.
    pub fn kill(self) {}

    pub fn finish(mut self) -> Outcome {
        let mut outcome = Outcome::of(self.child.take().unwrap().wait_with_output().unwrap());
        let reports = std::fs::read_to_string(&self.report).unwrap();
        assert!(!reports.contains(PASSWORD), "{reports}");
        outcome.reports = reports
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        outcome
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = (child.kill(), child.wait());
        }
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub reports: Vec<Value>,
}

impl Outcome {
    /// Whatever else a test looks at, no run may show the password or a panic.
    pub fn of(output: std::process::Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(
            ![&stdout, &stderr]
                .iter()
                .any(|text| text.contains(PASSWORD) || text.contains("panicked")),
            "{stdout}{stderr}"
        );
        Self {
            code: output.status.code(),
            stdout,
            stderr,
            reports: Vec::new(),
        }
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn failed(self, code: i32, words: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self.said(words)
    }

    #[track_caller]
    pub fn said(self, words: &[&str]) -> Self {
        for word in words.iter() {
            assert!(
                self.stderr.contains(word),
                "no {word:?} in:\n{}",
                self.stderr
            )
        }
        self
    }

    pub fn rows(&self) -> String {
        self.stdout
            .split_once('\n')
            .map_or("", |(_, rows)| rows.strip_suffix('\n').unwrap_or(rows))
            .to_owned()
    }

    /// A field of the last report, by a path such as `ai/calls`.
    #[track_caller]
    fn report_field(&self, path: &str) -> &serde_json::Value {
        let report = self.reports.last().unwrap();
        report
            .pointer(&format!("/{path}"))
            .unwrap_or_else(|| panic!("no {path} in {report}"))
    }

    /// Fields of the last report as text, with spaces between them.
    #[track_caller]
    pub fn report(&self, paths: &str) -> String {
        let text = |path| match self.report_field(path) {
            serde_json::Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        paths.split(' ').map(text).collect::<Vec<_>>().join(" ")
    }

    /// Checks fields of the last report. `expected` is an object with their paths as its keys.
    #[track_caller]
    pub fn assert_report(&self, expected: serde_json::Value) {
        for (path, value) in expected.as_object().unwrap() {
            assert_eq!(self.report_field(path), value, "{path} in the report");
        }
    }
}

/// A server program that a test starts, and that ends with it.
pub struct Daemon(Child);

impl Daemon {
    pub fn start(command: &mut Command, port: u16) -> Self {
        let missing = |error| {
            panic!(
                "cannot start {:?} ({error}); scripts/test installs what the tests need",
                Path::new(command.get_program())
            )
        };
        let child = Command::new(command.get_program())
            .args(command.get_args())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let mut this = Self(child.unwrap_or_else(missing));
        wait_for("a server to listen", || {
            assert!(this.0.try_wait().unwrap().is_none(), "{command:?} ended");
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        this
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
