//! A run commits all of its work or none, stops when told, and holds back its source when its sink
//! waits.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::model::Mock;
use crate::proxy::{Proxy, When};
use crate::sandbox::SERVER;
use crate::server::Client;
use crate::{Sandbox, csv, wait_for};

/// A table whose every new row waits for advisory lock 1, which the test then holds.
const BLOCKED: &str = "CREATE TABLE t (id bigint, body text);
    CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM \
                       pg_advisory_xact_lock_shared(1); RETURN NEW; END';
    CREATE TRIGGER wait BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION wait();
    SELECT pg_advisory_lock(1)";
const MANY_ROWS: &str =
    "INSERT INTO pg.t SELECT value, repeat('x', 200) FROM generate_series(1, 100000000)";

#[test]
fn a_failure_in_the_last_statement_commits_nothing() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int)");
    sandbox.write("in/a.csv", "id\n1\n");
    let job = "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in' OPTIONS (checkpoint true); \
               CREATE TABLE pg.made (a int);
               INSERT INTO pg.t SELECT * FROM s; CREATE TABLE pg.copied AS SELECT * FROM s; COPY s \
               TO 'out/';";
    sandbox.refuses(&format!("{job} SELECT 1 / 0"), &["statement 6"]);
    assert_eq!(
        sandbox.sql("SELECT count(*), to_regclass('made'), to_regclass('copied') FROM t"),
        "0|NULL|NULL"
    );
    assert_eq!(sandbox.path("out").read_dir().unwrap().count(), 0);
    sandbox.ok(job);
    assert_eq!(sandbox.sql("TABLE t"), "1");
}

#[test]
fn commit_and_rollback_end_runs() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int)");
    let outcome = sandbox.ok(
        "INSERT INTO pg.t VALUES (1); COMMIT; BEGIN; INSERT INTO pg.t VALUES (2); ROLLBACK; \
         INSERT INTO pg.t VALUES (3)",
    );
    assert_eq!(
        outcome
            .reports
            .iter()
            .map(|report| report["status"].as_str().unwrap())
            .collect::<Vec<_>>(),
        ["committed", "cancelled", "committed"]
    );
    sandbox.refuses(
        "INSERT INTO pg.t VALUES (4); CALL postgres_execute('pg', 'COMMIT')",
        &["transaction commands"],
    );
    assert_eq!(sandbox.sql("TABLE t ORDER BY 1"), "1\n3");
}

#[test]
fn a_run_reads_its_own_writes_and_never_waits_for_itself() {
    let sandbox = Sandbox::with("");
    let job = "CREATE SCHEMA pg.s; CREATE TABLE pg.s.t (id bigint PRIMARY KEY, pad text);
               INSERT INTO pg.s.t SELECT value, repeat('x', 400) FROM generate_series(1, 30000);
               INSERT INTO pg.s.t SELECT id + 30000, pad FROM pg.s.t;
               INSERT OVERWRITE pg.s.t SELECT a.id, b.pad FROM pg.s.t a JOIN pg.s.t b ON a.id = \
               b.id * 2;
               SELECT count(*), max(id) FROM pg.s.t";
    assert_eq!(sandbox.rows(job), "30000,60000");
}

#[test]
fn a_blocked_sink_stalls_the_source() {
    const ROWS: usize = 150_000;
    let source = Sandbox::with("");
    let target = Sandbox::with(BLOCKED);
    let proxy = Proxy::to(SERVER.port);
    source.sql(&format!(
        "CREATE VIEW v AS SELECT id, repeat('x', 1000) AS body FROM generate_series(1, {ROWS}) id"
    ));
    let running = target.start(&format!(
        "ATTACH '{}' AS source; INSERT INTO pg.t SELECT * FROM source.v",
        source.url_at(proxy.port)
    ));

    target.backend("wait_event = 'advisory'");
    let mut before = 0;
    wait_for("the source to stall", || {
        std::thread::sleep(Duration::from_millis(500));
        source.backend("wait_event = 'ClientWrite'");
        std::mem::replace(&mut before, proxy.bytes_received()) == before
    });
    assert!(before < ROWS * 1000 / 2, "{before} bytes were read");

    target.sql("SELECT pg_advisory_unlock(1)");
    assert_eq!(
        running.finish().succeeded().report("rows_written"),
        ROWS.to_string()
    );
}

#[test]
fn a_backend_killed_during_copy_exits_4_and_leaves_the_table_untouched() {
    let sandbox = Sandbox::with("CREATE TABLE t (id bigint, body text)");
    let running = sandbox.start(MANY_ROWS);
    let backend = sandbox
        .backend("pid IN (SELECT pid FROM pg_stat_progress_copy WHERE tuples_processed > 0)");
    sandbox.sql(&format!("SELECT pg_terminate_backend({backend})"));
    running.finish().failed(4, &[]).assert_report(
        json!({"status": "failed", "error/class": "external_system", "rows_written": 0}),
    );
    assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "0");
}

#[test]
fn a_signal_cancels_the_run_and_its_query_on_the_server() {
    let sandbox = Sandbox::with(&format!(
        "{BLOCKED}; CREATE VIEW slow AS SELECT pg_sleep(600)::text AS a"
    ));
    let waits = [
        (MANY_ROWS, "advisory", Signal::SIGINT, 130),
        ("SELECT * FROM pg.slow", "PgSleep", Signal::SIGTERM, 143),
        (
            "CALL postgres_execute('pg', 'SELECT pg_sleep(600)')",
            "PgSleep",
            Signal::SIGINT,
            130,
        ),
    ];
    for (job, wait, signal, code) in waits {
        let running = sandbox.start(job);
        sandbox.backend(&format!("wait_event = '{wait}'"));
        running.signal(signal);
        running
            .finish()
            .failed(code, &[])
            .assert_report(json!({"status": "cancelled", "error/class": "cancelled"}));
        sandbox.wait_until_disconnected();
    }
    assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "0");
}

#[test]
fn a_signal_stops_a_query_that_only_computes() {
    let sandbox = Sandbox::new();
    let running = sandbox.start(
        "COPY (SELECT 1 AS a) TO 'started.csv'; COMMIT; SELECT max(value % 7) FROM \
         generate_series(1, 9000000000000000)",
    );
    wait_for("the first run", || sandbox.path("started.csv").exists());
    running.signal(Signal::SIGINT);
    running.finish().failed(130, &[]);
}

#[test]
fn after_kill_9_at_random_moments_each_row_is_there_once_and_only_calls_in_flight_repeat() {
    const ROWS: usize = 600;
    const CONCURRENCY: usize = 4;
    let sandbox = Sandbox::with("CREATE TABLE t (id int, topic text)");
    let mock = Mock::answering();
    for file in 0..12 {
        sandbox.write(
            &format!("in/{file:02}.csv"),
            csv("id,body", file * 50..file * 50 + 50, |id| {
                format!("{id},ticket {id}")
            }),
        );
    }
    let job = format!(
        "{} CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in' OPTIONS (checkpoint true, \
         max_files 2); INSERT INTO pg.t SELECT id, ai.classify(body, ['a', 'b']) FROM s",
        mock.model("m", &format!(", max_concurrency {CONCURRENCY}"))
    );
    let mut random = fastrand::Rng::with_seed(7);
    let mut kills = 0;
    while kills < 16 {
        // Anywhere among the calls, or in the write and the commit that follow the last of them.
        let mut running = sandbox.start(&job);
        let calls = mock.calls() + random.usize(..130);
        wait_for("a moment to kill", || {
            running.has_ended()
                || mock.calls() >= calls
                || (mock.calls() + 30 >= calls
                    && mock.calls() % 100 < kills * CONCURRENCY
                    && random.u8(..) < 8)
        });
        std::thread::sleep(Duration::from_micros(random.u64(..20_000)));
        running.kill();
        kills += 1;
    }
    while sandbox.ok(&job).report("status") != "nothing_to_do" {}
    assert_eq!(
        sandbox.sql("SELECT count(*), count(DISTINCT id), count(topic) FROM t"),
        format!("{ROWS}|{ROWS}|{ROWS}")
    );
    assert!(
        mock.calls() <= ROWS + kills * CONCURRENCY,
        "{} calls",
        mock.calls()
    );
}

#[test]
fn a_connection_lost_during_commit_is_settled_by_the_fence() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int)");
    let proxy = Proxy::to(SERVER.port);
    sandbox.attach(&sandbox.url_at(proxy.port));
    sandbox.write("a.csv", "id\n1\n");
    let cut = |job: &str, text, when| {
        proxy.trap(text, when);
        let running = sandbox.start(job);
        proxy.wait();
        proxy.cut();
        running.finish()
    };
    let job = "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'a.csv' OPTIONS (checkpoint true); \
               INSERT INTO pg.t SELECT * FROM s";
    assert!(
        !cut(job, "'committed'", When::Before)
            .failed(4, &[])
            .stderr
            .contains("unknown")
    );
    assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "0");
    cut(job, "'committed'", When::After)
        .succeeded()
        .assert_report(json!({"status": "committed", "rows_written": 1}));
    cut("INSERT INTO pg.t VALUES (2)", "; COMMIT", When::After).failed(4, &["outcome is unknown"]);
}

#[test]
fn a_concurrent_reader_never_sees_part_of_a_load() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int, pad text)");
    sandbox.write(
        "a.csv",
        csv("id,pad", 0..60_000, |id| {
            format!("{id},{}", "x".repeat(100))
        }),
    );
    let mut running = sandbox.start(
        "INSERT INTO pg.t SELECT * FROM 'a.csv'; CREATE TABLE pg.u AS SELECT * FROM 'a.csv'",
    );
    let reader = Client::connect(&sandbox.url());
    while !running.has_ended() {
        assert!(["0", "60000"].contains(&reader.run("SELECT count(*) FROM t").as_str()));
        assert!(
            reader
                .try_run("SELECT count(*) FROM u")
                .ok()
                .is_none_or(|count| count == "60000")
        );
    }
    running.finish().succeeded();
    assert_eq!(
        sandbox.sql("SELECT count(*), count(DISTINCT id) FROM u"),
        "60000|60000"
    );
}

#[test]
fn a_dry_run_shows_files_mapping_and_ddl_and_changes_nothing() {
    let sandbox = Sandbox::with("CREATE TABLE old (id int); INSERT INTO old VALUES (1)");
    let mock = Mock::answering();
    sandbox.write("in/a.csv", "ID,body\n1,one\n2,two\n3,two\n");
    let job = format!(
        "{} CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in' OPTIONS (checkpoint true);
         CREATE SCHEMA pg.s; CREATE TABLE pg.s.t (id smallint PRIMARY KEY, topic text); COMMIT;
         INSERT OR REPLACE INTO pg.s.t SELECT id, ai.classify(body, ['a', 'b']) FROM s;
         CREATE TABLE pg.s.u AS SELECT id FROM pg.s.t; DELETE FROM pg.old; DROP TABLE pg.old; CALL \
         postgres_execute('pg', 'DROP SCHEMA s CASCADE'); COPY s TO 'out/'",
        mock.model("m", ", input_price 1, output_price 2")
    );
    let outcome = sandbox
        .start_with(&job, &["--dry-run"])
        .finish()
        .succeeded()
        .said(&[
            "in/a.csv",
            "id -> id smallint",
            "CREATE TABLE pg.s.t",
            r#"CREATE TABLE "s"."u" ("id" smallint)"#,
            "would copy to out/",
        ]);
    outcome.assert_report(
        json!({"status": "dry_run", "rows_written": 0, "ai/calls": 2, "ai/reused": 1}),
    );
    assert!(outcome.reports[1]["ai"]["cost_usd"].as_f64().unwrap() > 0.0);
    assert_eq!(mock.calls(), 0);
    assert_eq!(
        sandbox.sql("SELECT count(*), to_regnamespace('s'), to_regnamespace('pramen') FROM old"),
        "1|NULL|NULL"
    );
    assert!(!sandbox.path(".pramen").exists() && !sandbox.path("out").exists());
}
