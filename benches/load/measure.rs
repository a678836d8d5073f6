//! Timing a command, and comparing several on one piece of work.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::server::{Client, Server, scratch};

/// The argument with which this program runs one command as its only child, and prints what it
/// used.
pub const WRAPPER: &str = "--measure";

pub fn wrap(command: &[String]) {
    let started = Instant::now();
    assert!(
        Command::new(&command[0])
            .args(&command[1..])
            .stdout(std::io::stderr())
            .status()
            .unwrap()
            .success()
    );
    let seconds = started.elapsed().as_secs_f64();
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN).unwrap();
    let bytes = usage.max_rss() * if cfg!(target_os = "macos") { 1 } else { 1024 };
    println!(
        "{seconds} {} {}",
        (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6,
        bytes as f64 / 1e6
    );
}

#[derive(Clone, Copy)]
pub struct Cost {
    pub seconds: f64,
    pub cpu: f64,
    pub megabytes: f64,
}

/// A program and its arguments.
pub type Line = Vec<String>;

/// The command that runs `script` of this folder, with the libraries that the function `need` of
/// `scripts/tools.sh` installs.
pub fn python_with(need: &str, script: &str, arguments: &[&str]) -> Line {
    let install = format!(r#". scripts/tools.sh; {need} >&2; printf %s "$PRAMEN_BENCH_PYTHON""#);
    let found = Command::new("bash")
        .args(["-ec", &install])
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(found.status.success(), "cannot install the peers");
    let mut line = vec![
        String::from_utf8(found.stdout).unwrap(),
        format!("{}/benches/load/{script}", env!("CARGO_MANIFEST_DIR")),
    ];
    line.extend(arguments.iter().map(|word| (*word).to_owned()));
    line
}

pub struct Bench {
    /// Where generated inputs are kept from one run to the next.
    pub data: PathBuf,
    pub work: PathBuf,
    pub url: String,
    pub port: u16,
    pub client: Client,
    _server: Server,
    /// DuckDB's shell, the folder of its extensions, and that of PostgreSQL's programs.
    tools: Vec<String>,
    pub rounds: usize,
}

impl Bench {
    pub fn new() -> Self {
        let script = r#". scripts/tools.sh; { need_postgres; need_duckdb; } >&2; echo "$PRAMEN_BENCH_DUCKDB"; echo "$PRAMEN_BENCH_DUCKDB_EXTENSIONS"; postgres_folder"#;
        let found = Command::new("bash")
            .args(["-ec", script])
            .stderr(Stdio::inherit())
            .output()
            .unwrap();
        assert!(
            found.status.success(),
            "cannot install DuckDB or PostgreSQL"
        );
        let data = Path::new(env!("CARGO_TARGET_TMPDIR")).join("bench-data");
        let work = scratch("bench");
        std::fs::create_dir_all(&data).unwrap();
        let server = Server::start(
            &work.join("pg"),
            &[
                ("shared_buffers", "2GB"),
                ("max_wal_size", "16GB"),
                ("checkpoint_timeout", "1h"),
                ("autovacuum", "off"),
            ],
        );
        let url = server.url("postgres");
        let rounds =
            std::env::var("PRAMEN_BENCH_ROUNDS").map_or(5, |rounds| rounds.parse().unwrap());
        let this = Self {
            data,
            work,
            client: Client::connect(&url),
            url,
            port: server.port,
            _server: server,
            tools: String::from_utf8(found.stdout)
                .unwrap()
                .lines()
                .map(str::to_owned)
                .collect(),
            rounds,
        };
        println!(
            "PostgreSQL {}, {} cores; medians of {rounds} rounds",
            this.client.run("SHOW server_version"),
            std::thread::available_parallelism().unwrap()
        );
        this
    }

    pub fn pramen(&self, job: &str) -> Line {
        let state = self.work.join("state");
        let report = self.work.join("report");
        let job = format!("ATTACH '{}' AS pg; {job}", self.url);
        [
            env!("CARGO_BIN_EXE_pramen"),
            "sql",
            "--quiet",
            "--format",
            "csv",
            "--state-dir",
            state.to_str().unwrap(),
            "--report",
            report.to_str().unwrap(),
            "-c",
            &job,
        ]
        .map(str::to_owned)
        .into()
    }

    /// The report of pramen's last run.
    pub fn report(&self) -> serde_json::Value {
        serde_json::from_str(
            std::fs::read_to_string(self.work.join("report"))
                .unwrap()
                .lines()
                .last()
                .unwrap(),
        )
        .unwrap()
    }

    pub fn duckdb(&self, job: &str) -> Line {
        let job = format!(
            "SET enable_progress_bar = false; LOAD '{}'; ATTACH '{}' AS pg (TYPE postgres); {job}",
            self.extension("postgres_scanner"),
            self.url
        );
        [&self.tools[0], "-csv", "-bail", "-c", &job]
            .map(str::to_owned)
            .into()
    }

    pub fn extension(&self, name: &str) -> String {
        format!("{}/{name}.duckdb_extension", self.tools[1])
    }

    pub fn psql(&self, command: &str) -> Line {
        [
            &format!("{}/psql", self.tools[2]),
            "-qX",
            &self.url,
            "-c",
            command,
        ]
        .map(str::to_owned)
        .into()
    }

    /// Runs `line` in the data folder. Returns its cost, and all that it printed.
    pub fn run(&self, line: &Line) -> (Cost, String) {
        let output = Command::new(std::env::current_exe().unwrap())
            .arg(WRAPPER)
            .args(line)
            .current_dir(&self.data)
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(output.status.success(), "{line:?}\n{printed}");
        let numbers: Vec<f64> = String::from_utf8(output.stdout)
            .unwrap()
            .split_whitespace()
            .map(|number| number.parse().unwrap())
            .collect();
        (
            Cost {
                seconds: numbers[0],
                cpu: numbers[1],
                megabytes: numbers[2],
            },
            printed,
        )
    }

    /// The same, after `reset` and a checkpoint on the server.
    pub fn run_after(&self, reset: &str, line: &Line) -> (Cost, String) {
        self.reset(reset);
        self.run(line)
    }

    pub fn reset(&self, statements: &str) {
        self.client.run(statements);
        self.client.run("CHECKPOINT");
    }

    /// A fingerprint of `table`'s rows, in any order.
    pub fn fingerprint(&self, table: &str) -> String {
        self.client.run(&format!(
            "SELECT count(*), sum(hash_record_extended(t, 0)) FROM {table} t"
        ))
    }

    /// Times each contender in turn, round after round, with `reset` run on the server before each.
    /// All must leave the same rows in the table `t`, or else print the same; the first is the
    /// baseline.
    pub fn compare(&self, title: &str, reset: &str, contenders: &[(&str, Line)]) {
        let mut costs = vec![Vec::new(); contenders.len()];
        let mut results = Vec::new();
        for round in 0..self.rounds {
            // Each round starts with another contender, so that none always follows the same one.
            for index in (0..contenders.len()).map(|index| (index + round) % contenders.len()) {
                let (cost, printed) = self.run_after(reset, &contenders[index].1);
                costs[index].push(cost);
                if round == 0 {
                    results.push(if reset.is_empty() {
                        printed
                    } else {
                        self.fingerprint("t")
                    });
                }
            }
        }
        assert!(
            results.iter().all(|result| *result == results[0]),
            "{title}: the results differ: {results:?}"
        );
        println!(
            "\n{title}\n{:<34}{:>9}{:>15}{:>8}{:>8}{:>8}{:>6}",
            "", "seconds", "range", "speed", "CPU s", "CPU", "MB"
        );
        let baseline = typical(&costs[0]);
        for ((name, _), costs) in contenders.iter().zip(&costs) {
            let (
                Cost {
                    seconds,
                    cpu,
                    megabytes,
                },
                times,
            ) = (typical(costs), costs.iter().map(|cost| cost.seconds));
            let range = format!(
                "{:.2}-{:.2}",
                times.clone().fold(f64::MAX, f64::min),
                times.fold(0.0, f64::max)
            );
            println!(
                "  {name:<32}{seconds:>9.3}{range:>15}{:>7.2}x{cpu:>8.2}{:>7.2}x{megabytes:>6.0}",
                baseline.seconds / seconds,
                cpu / baseline.cpu
            );
        }
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut all: Vec<f64> = values.collect();
    all.sort_by(f64::total_cmp);
    all[all.len() / 2]
}

fn typical(costs: &[Cost]) -> Cost {
    let of = |read: fn(&Cost) -> f64| median(costs.iter().map(read));
    Cost {
        seconds: of(|cost| cost.seconds),
        cpu: of(|cost| cost.cpu),
        megabytes: of(|cost| cost.megabytes),
    }
}
