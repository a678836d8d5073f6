//! Generated jobs over generated histories of their files. After each run the target must be what
//! PostgreSQL makes of all the files at once, unless the run was refused and has changed nothing.
//!
//! `PRAMEN_ROUNDS` is the number of histories, and `PRAMEN_SEED` is the seed of the first.

mod files;
mod jobs;
mod queries;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use fastrand::Rng;

use self::files::Folder;
use self::jobs::{Job, Target};
use crate::checkpoints::use_log;
use crate::{Sandbox, number_from_environment};

const DEFAULT_ROUNDS: u64 = 80;
const HISTORIES_PER_DATABASE: u64 = 20;
const MAX_SHOWN_FAILURES: usize = 8;

/// How a history has ended.
enum End {
    Equal,
    /// With the first line of the error.
    Refused(String),
    Wrong(String),
}

#[derive(Default)]
struct Counts {
    equal: u64,
    refusals: BTreeMap<String, u64>,
    failures: Vec<String>,
}

#[test]
fn generated_histories_end_as_a_rebuild_or_are_refused() {
    let first_seed = number_from_environment("PRAMEN_SEED", 1);
    let rounds = number_from_environment("PRAMEN_ROUNDS", DEFAULT_ROUNDS);

    let counts = Mutex::new(Counts::default());
    let taken = AtomicU64::new(0);
    let work = || {
        loop {
            let start = taken.fetch_add(HISTORIES_PER_DATABASE, Ordering::Relaxed);
            if start >= rounds {
                break;
            }
            let sandbox = Sandbox::with(queries::SHARED_TABLES);
            for index in start..rounds.min(start + HISTORIES_PER_DATABASE) {
                let end = History::new(&sandbox, first_seed + index).play();
                let mut counts = counts.lock().unwrap();
                match end {
                    End::Equal => counts.equal += 1,
                    End::Refused(error) => *counts.refusals.entry(error).or_default() += 1,
                    End::Wrong(story) => counts.failures.push(story),
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });

    let mut counts = counts.into_inner().unwrap();
    let refused: u64 = counts.refusals.values().sum();
    let wrong = counts.failures.len();
    println!("{} equal, {refused} refused, {wrong} wrong", counts.equal);
    for (error, count) in &counts.refusals {
        println!("{count:5} {error}");
    }
    counts.failures.sort_by_key(String::len);
    counts.failures.truncate(MAX_SHOWN_FAILURES);
    assert!(wrong == 0, "{}", counts.failures.join("\n\n"));
    assert!(counts.equal * 2 >= rounds, "too few were compared");
}

/// One job, and what happens to it.
struct History<'a> {
    sandbox: &'a Sandbox,
    random: Rng,
    job: Job,
    folder: Folder<'a>,
    /// What has happened so far, for a failure's message.
    story: Vec<String>,
    /// How long the latest run took.
    duration: Duration,
}

impl<'a> History<'a> {
    fn new(sandbox: &'a Sandbox, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let job = Job::generate(&mut random, seed);
        sandbox.attach(&sandbox.url());
        if job.has_log {
            use_log(sandbox);
        }
        sandbox.sql(&job.setup());
        Self {
            folder: Folder::new(sandbox, &job.location(), job.format, job.mirrors),
            story: vec![format!("seed {seed}, log: {}", job.has_log), job.sql()],
            duration: Duration::from_millis(50),
            sandbox,
            random,
            job,
        }
    }

    fn play(mut self) -> End {
        self.folder.arrive(&mut self.random, &mut self.story);
        for _ in 0..self.random.usize(3..=5) {
            if self.job.survives_kills() && self.random.u8(..5) == 0 {
                self.run_and_kill();
                self.change_files();
            }
            match self.run() {
                End::Equal => self.folder.note_loaded(),
                end => return end,
            }
            self.change_files();
        }
        End::Equal
    }

    fn change_files(&mut self) {
        for _ in 0..self.random.usize(..=3) {
            self.folder.change(&mut self.random, &mut self.story);
        }
    }

    fn run_and_kill(&mut self) {
        let running = self.sandbox.start(&self.job.sql());
        std::thread::sleep(self.duration.mul_f64(self.random.f64()));
        running.kill();
        self.sandbox.wait_until_disconnected();
        self.story.push("run, and kill".to_owned());
    }

    fn run(&mut self) -> End {
        self.story.push("run".to_owned());
        let before = self.target_rows();
        let started = Instant::now();
        let outcome = self.sandbox.run(&self.job.sql());
        self.duration = started.elapsed();
        let found = self.target_rows();
        if outcome.code == Some(0) {
            let expected = self.rebuilt_rows();
            if found == expected {
                return End::Equal;
            }
            return self.wrong(format!("expected: {expected}\nfound:    {found}"));
        }
        let is_excused = self.job.may_be_refused()
            || (self.folder.has_archived() && outcome.stderr.contains("is gone"));
        if outcome.code != Some(3) || !is_excused || found != before {
            return self.wrong(format!("exit {:?}: {}", outcome.code, outcome.stderr));
        }
        End::Refused(kind_of_error(&outcome.stderr))
    }

    fn wrong(&self, what: String) -> End {
        End::Wrong(format!("{}\n{what}", self.story.join("\n")))
    }

    fn target_rows(&self) -> String {
        if self.job.target == Target::Folder {
            self.sandbox.sql(&self.job.import_of_folder(self.sandbox));
        }
        self.rows_of(&self.job.table())
    }

    fn rebuilt_rows(&self) -> String {
        let rows = self.folder.rows_as_sql(self.job.remembers_archived_files());
        let fill = format!("TRUNCATE s; INSERT INTO s {rows}");
        self.sandbox.sql(&format!("{fill}; {}", self.job.rebuild()));
        self.rows_of("rebuilt")
    }

    fn rows_of(&self, table: &str) -> String {
        self.sandbox.sql(&format!(
            "SELECT string_agg((a, b, v)::text, ' ' ORDER BY a, b, v) FROM {table}"
        ))
    }
}

/// The start of the error in `stderr`, without what is particular to one history.
fn kind_of_error(stderr: &str) -> String {
    let line = stderr.lines().find(|line| line.starts_with("error"));
    let reason = line.unwrap_or(stderr).split(", but the loaded file").next();
    let letters = reason.unwrap().chars().filter(|own| !own.is_ascii_digit());
    letters.take(130).collect()
}
