//! Random queries, over files in pramen and over tables with the same rows in PostgreSQL.
//!
//! `PRAMEN_ROUNDS` is how many, and `PRAMEN_SEED` chooses them. For a long run, let
//! `PRAMEN_TEST_BINARY` name a release build, and pass `--nocapture` to see the counts. The files
//! of a seed that fails are kept in `target/tmp`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::command::{self, Reply};
use super::generator::tables::Table;
use super::generator::{Generator, Query};
use super::oracle::{Oracle, compare};
use crate::Sandbox;

const DEFAULT_ROUNDS: u64 = 600;
/// Each seed makes its own tables, and this many queries of them. A longer run goes on to the next.
const QUERIES_PER_SEED: u64 = 2000;
/// A job is parsed again after each query that fails, so it is kept short.
const QUERIES_PER_JOB: usize = 40;
const FILES_PER_TABLE: usize = 3;

const MAX_REFUSED_PERCENT: u64 = 10;
const MIN_SAME_PERCENT: u64 = 80;
const MAX_SHOWN_FAILURES: usize = 30;
const MAX_SHOWN_REFUSALS: usize = 25;

#[derive(Default)]
struct Counts {
    same: u64,
    both_fail: u64,
    only_postgres_fails: u64,
    /// By the start of the message.
    refused: BTreeMap<String, Refusals>,
    /// Different answers, crashes and internal errors.
    failures: Vec<String>,
}

#[derive(Default)]
struct Refusals {
    count: u64,
    shortest_query: String,
}

#[test]
fn generated_queries_give_the_answer_of_postgres_or_a_refusal() {
    let first_seed = crate::number_from_environment("PRAMEN_SEED", 1);
    let rounds = crate::number_from_environment("PRAMEN_ROUNDS", DEFAULT_ROUNDS);

    let counts = Mutex::new(Counts::default());
    let seeds_taken = AtomicU64::new(0);
    let work = || {
        loop {
            let index = seeds_taken.fetch_add(1, Ordering::Relaxed);
            let left = rounds.saturating_sub(index * QUERIES_PER_SEED);
            if left == 0 {
                break;
            }
            run_seed(first_seed + index, left.min(QUERIES_PER_SEED), &counts);
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });

    let mut counts = counts.into_inner().unwrap();
    println!("{rounds} queries: {counts}");
    let refused = counts.refused_count();
    counts.failures.sort_by_key(String::len);
    counts.failures.truncate(MAX_SHOWN_FAILURES);
    assert!(
        counts.failures.is_empty(),
        "{}",
        counts.failures.join("\n\n")
    );
    assert!(
        refused * 100 <= rounds * MAX_REFUSED_PERCENT,
        "too many were refused"
    );
    assert!(
        counts.same * 100 >= rounds * MIN_SAME_PERCENT,
        "too few were compared"
    );
}

/// Runs the first `length` queries of `seed`.
fn run_seed(seed: u64, length: u64, counts: &Mutex<Counts>) {
    let mut generator = Generator::new(seed);
    let sandbox = Sandbox::new();
    let oracle = Oracle::new(&sandbox);
    let mut setup = Vec::new();
    for table in &generator.tables {
        let select = table.select(&table.rows);
        sandbox.sql(&format!(
            "CREATE TABLE {} AS {select}; ANALYZE {0}",
            table.name
        ));
        setup.push(write_files(&sandbox, table));
    }

    let queries: Vec<Query> = (0..length).map(|_| generator.query()).collect();
    for job in queries.chunks(QUERIES_PER_JOB) {
        let texts: Vec<&str> = job.iter().map(|query| query.sql.as_str()).collect();
        for (query, reply) in job.iter().zip(command::run(&sandbox, &setup, &texts)) {
            let outcome = judge(query, reply, &oracle);
            if matches!(outcome, Outcome::Failure(_)) {
                keep_files(&sandbox, seed, &setup);
            }
            counts.lock().unwrap().add(outcome, seed, &query.sql);
        }
    }
}

/// Keeps a seed's files, and `setup.sql`, so that a query that failed can be run by hand.
fn keep_files(sandbox: &Sandbox, seed: u64, setup: &[String]) {
    sandbox.write("setup.sql", setup.join(";\n") + ";\n");
    let kept = format!("{}/seed-{seed}", env!("CARGO_TARGET_TMPDIR"));
    let mut copy = std::process::Command::new("cp");
    let copied = copy.arg("-R").arg(sandbox.path(".")).arg(kept).status();
    assert!(copied.unwrap().success());
}

/// Writes the rows of `table` to several files, and returns the statement that declares them.
fn write_files(sandbox: &Sandbox, table: &Table) -> String {
    let name = table.name;
    let rows_per_file = table.rows.len().div_ceil(FILES_PER_TABLE);
    for (index, rows) in table.rows.chunks(rows_per_file).enumerate() {
        if table.is_csv {
            sandbox.write(&format!("{name}/{index}.csv"), table.csv(rows));
        } else {
            // Parquet has no decimal whose scale varies, so that column is stored as its digits.
            let select = format!(
                "SELECT * REPLACE (v_numeric::text AS v_numeric) FROM ({})",
                table.select(rows)
            );
            sandbox.ok(&format!("COPY ({select}) TO '{name}/{index}.parquet'"));
        }
    }
    let format = if table.is_csv { "CSV" } else { "PARQUET" };
    let columns = table.declaration();
    format!("CREATE EXTERNAL TABLE {name} ({columns}) STORED AS {format} LOCATION '{name}/'")
}

enum Outcome {
    Same,
    BothFail,
    OnlyPostgresFails,
    Refused(String),
    Failure(String),
}

fn judge(query: &Query, reply: Reply, oracle: &Oracle) -> Outcome {
    match (oracle.rows(&query.sql), reply) {
        (_, Reply::Broke(why)) => Outcome::Failure(why),
        (Err(_), Reply::Refused(_)) => Outcome::BothFail,
        (Err(_), Reply::Rows(_)) => Outcome::OnlyPostgresFails,
        (Ok(_), Reply::Refused(message)) => Outcome::Refused(message),
        (Ok(mut expected), Reply::Rows(mut actual)) => {
            if !query.is_ordered {
                expected.sort();
                actual.sort();
            }
            if expected == actual {
                return Outcome::Same;
            }
            let types = oracle.types(&query.sql);
            let compared = oracle
                .reprinted(actual, &types)
                .and_then(|actual| compare(expected, actual, &types, query.is_ordered));
            compared.map_or_else(Outcome::Failure, |()| Outcome::Same)
        }
    }
}

impl Counts {
    fn add(&mut self, outcome: Outcome, seed: u64, sql: &str) {
        match outcome {
            Outcome::Same => self.same += 1,
            Outcome::BothFail => self.both_fail += 1,
            Outcome::OnlyPostgresFails => self.only_postgres_fails += 1,
            Outcome::Failure(why) => self.failures.push(format!("seed {seed}: {sql}\n{why}")),
            Outcome::Refused(message) => {
                let refusals = self.refused.entry(kind_of(&message)).or_default();
                if refusals.count == 0 || sql.len() < refusals.shortest_query.len() {
                    refusals.shortest_query = sql.to_owned();
                }
                refusals.count += 1;
            }
        }
    }

    fn refused_count(&self) -> u64 {
        self.refused.values().map(|refusals| refusals.count).sum()
    }
}

/// The start of `message`, without its numbers and the values that it quotes.
fn kind_of(message: &str) -> String {
    const LENGTH: usize = 70;
    let unquoted: Vec<&str> = message.split('`').step_by(2).collect();
    let kind = unquoted.join("_").replace(char::is_numeric, "");
    kind.chars().take(LENGTH).collect()
}

impl fmt::Display for Counts {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(
            out,
            "{} same, {} fail in both, {} fail only in PostgreSQL, {} refused, {} different or \
             broken",
            self.same,
            self.both_fail,
            self.only_postgres_fails,
            self.refused_count(),
            self.failures.len()
        )?;
        let mut refused: Vec<_> = self.refused.iter().collect();
        refused.sort_by_key(|(_, refusals)| std::cmp::Reverse(refusals.count));
        for (kind, refusals) in refused.into_iter().take(MAX_SHOWN_REFUSALS) {
            writeln!(out, "{:6} {kind}", refusals.count)?;
            writeln!(out, "         {}", refusals.shortest_query)?;
        }
        Ok(())
    }
}
