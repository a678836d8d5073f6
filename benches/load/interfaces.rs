//! Each feature through a job, the prompt and the library, and by DuckDB, at three sizes.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Instant;

use pramen::datafusion::prelude::SessionContext;
use pramen::{Config, Events, Job};

use crate::measure::Bench;
use crate::model::Mock;
use crate::server::RUNTIME;

/// One of a series, in which each works on the table that the last has left.
struct Step {
    name: &'static str,
    /// For the server, untimed.
    reset: &'static str,
    job: String,
    duckdb: Option<String>,
}

fn steps(bench: &Bench, rows: usize, model: &str) -> Vec<Step> {
    let [events, changes, _] = bench
        .events(rows)
        .map(|file| format!("'{}'", bench.data.join(file).display()));
    let csv = format!("'{}'", bench.work.join("export.csv").display());
    let own = |name, reset, job| Step {
        name,
        reset,
        job,
        duckdb: None,
    };
    let both = |name, reset, job: String| Step {
        duckdb: Some(job.clone()),
        ..own(name, reset, job)
    };
    let append = format!("INSERT INTO pg.t FROM {events}");
    let some = format!("FROM {changes} WHERE account % 5 = 0");
    vec![
        both(
            "CREATE TABLE AS",
            "DROP TABLE IF EXISTS t",
            format!("CREATE TABLE pg.t AS FROM {events}"),
        ),
        both(
            "read",
            "VACUUM ANALYZE t",
            "SELECT kind, sum(amount), max(note) FROM pg.t GROUP BY kind".to_owned(),
        ),
        both("export to CSV", "", format!("COPY (FROM pg.t) TO {csv}")),
        both(
            "append from CSV",
            "TRUNCATE t",
            format!("INSERT INTO pg.t FROM {csv}"),
        ),
        own(
            "append, connections = 2",
            "TRUNCATE t",
            format!("SET pramen.connections = 2; {append}"),
        ),
        own(
            "append through a spool",
            "TRUNCATE t",
            format!(
                "CREATE SPOOL s; INSERT INTO s FROM {events}; DRAIN s AS INSERT INTO pg.t FROM s"
            ),
        ),
        own(
            "classify, 500 distinct inputs",
            "",
            format!(
                "{model} SELECT count(ai.classify('account ' || account % 500, ['a', 'b'])) FROM \
                 {events}"
            ),
        ),
        Step {
            duckdb: Some(format!(
                "BEGIN; CALL postgres_execute('pg', 'TRUNCATE t'); {append}; COMMIT"
            )),
            ..own(
                "overwrite",
                "TRUNCATE t; ALTER TABLE t ADD PRIMARY KEY (id)",
                append.replace("INTO", "OVERWRITE"),
            )
        },
        Step {
            duckdb: Some(crate::delivery::merge(&changes)),
            ..own(
                "upsert",
                "ANALYZE t",
                format!("INSERT OR REPLACE INTO pg.t FROM {changes}"),
            )
        },
        both(
            "update",
            "",
            format!(
                "UPDATE pg.t SET note = s.kind FROM (SELECT id, kind {some}) s WHERE t.id = s.id"
            ),
        ),
        both(
            "delete",
            "",
            format!("DELETE FROM pg.t WHERE id IN (SELECT id {some})"),
        ),
    ]
}

/// The sum of the times that it shows. `script` gives it a terminal.
fn at_prompt(bench: &Bench, job: &str) -> f64 {
    let mut child = Command::new("script")
        .args([
            "-qec",
            &format!("'{}' --state-dir state", env!("CARGO_BIN_EXE_pramen")),
            "/dev/null",
        ])
        .envs([("HOME", bench.work.to_str().unwrap()), ("TERM", "dumb")])
        .current_dir(&bench.work)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut keyboard = child.stdin.take().unwrap();
    writeln!(
        keyboard,
        "ATTACH '{}' AS pg;\n\\timing\n{job};\n\\q",
        bench.url
    )
    .unwrap();
    let screen = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert!(!screen.contains("error["), "{screen}");
    screen
        .split("time: ")
        .skip(1)
        .map(|rest| rest.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e3)
        .sum()
}

fn in_library(bench: &Bench, job: &str) -> f64 {
    let started = Instant::now();
    let config = Config::default()
        .with_database("pg", &bench.url)
        .with_state_dir(bench.work.join("state"));
    let pramen = pramen::install(&SessionContext::new(), config, Events::default()).unwrap();
    for report in RUNTIME.block_on(pramen.run(&Job::new(job), &mut Vec::new())) {
        assert_eq!(report.error, None);
    }
    RUNTIME.block_on(pramen.close());
    started.elapsed().as_secs_f64()
}

pub fn interfaces(bench: &Bench) {
    let mock = Mock::answering();
    let contenders: [&dyn Fn(&Step) -> String; 4] = [
        &|step| match &step.duckdb {
            Some(job) => format!("{:>9.3}", bench.run(&bench.duckdb(job)).0.seconds),
            None => " ".repeat(9),
        },
        &|step| {
            let cost = bench.run(&bench.pramen(&step.job)).0;
            format!("{:>9.3}{:>6.0}", cost.seconds, cost.megabytes)
        },
        &|step| format!("{:>9.3}", at_prompt(bench, &step.job)),
        &|step| format!("{:>9.3}", in_library(bench, &step.job)),
    ];
    for rows in [1000, 1_000_000, 10_000_000] {
        let steps = steps(bench, rows, &mock.model("m", ""));
        let mut lines = vec![String::new(); steps.len()];
        let mut tables = Vec::new();
        for time in contenders {
            let _ = std::fs::remove_dir_all(bench.work.join("state"));
            for (step, line) in steps.iter().zip(&mut lines) {
                bench.reset(step.reset);
                *line += &time(step);
            }
            tables.push(bench.fingerprint("t"));
        }
        assert!(
            tables.iter().all(|table| *table == tables[0]),
            "the results differ: {tables:?}"
        );
        println!("\nInterfaces: {rows} events, one round, in seconds");
        println!(
            "{:<34}{:>9}{:>9}{:>6}{:>9}{:>9}",
            "", "DuckDB", "job", "MB", "prompt", "library"
        );
        for (step, line) in steps.iter().zip(lines) {
            println!("  {:<32}{line}", step.name);
        }
    }
}
