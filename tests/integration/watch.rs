//! `--watch`, and standing queries.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::model::{Mock, Reply};
use crate::proxy::Proxy;
use crate::sandbox::{Running, SERVER};
use crate::{Sandbox, csv, wait_for};

const TABLE: &str = "CREATE TABLE t (id bigint)";
const LOAD: &str = "INSERT INTO pg.t SELECT id FROM inbox;";

fn inbox(options: &str) -> String {
    format!(
        "CREATE EXTERNAL TABLE inbox STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint true \
         {options});"
    )
}

/// A file that has long stopped changing.
fn arrive(sandbox: &Sandbox, name: &str, ids: std::ops::Range<usize>) {
    sandbox.write("in/.draft", csv("id", ids, |id| id.to_string()));
    let file = std::fs::File::options()
        .write(true)
        .open(sandbox.path("in/.draft"))
        .unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(60))
        .unwrap();
    std::fs::rename(
        sandbox.path("in/.draft"),
        sandbox.path(&format!("in/{name}.csv")),
    )
    .unwrap();
}

fn watch(sandbox: &Sandbox, job: &str, interval: &str) -> Running {
    sandbox.start_with(job, &["--watch", interval, "--quiet"])
}

#[track_caller]
fn wait_for_rows(sandbox: &Sandbox, count: usize) {
    wait_for("the rows", || {
        sandbox.sql("SELECT count(*), count(DISTINCT id) FROM t") == format!("{count}|{count}")
    });
}

fn stop(watcher: Running) -> crate::sandbox::Outcome {
    watcher.signal(Signal::SIGTERM);
    watcher.finish().failed(143, &[])
}

#[test]
fn a_backlog_is_worked_off_at_once_and_sigterm_ends_the_wait() {
    let sandbox = Sandbox::with(TABLE);
    for file in 0..5 {
        arrive(&sandbox, &file.to_string(), file * 2..file * 2 + 2);
    }
    let watcher = watch(
        &sandbox,
        &format!("{} {LOAD}", inbox(", max_files 2")),
        "1h",
    );
    wait_for("three runs", || watcher.reports() == 3);
    let outcome = stop(watcher);
    assert_eq!(outcome.stderr.as_str(), "");
    assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "10");
}

#[test]
fn a_growing_file_is_loaded_whole_and_invalid_data_ends_the_watch() {
    let sandbox = Sandbox::with(TABLE);
    sandbox.write("in/a.csv", "id\n0\n");
    let watcher = watch(&sandbox, &format!("{} {LOAD}", inbox("")), "20ms");
    let mut file = std::fs::File::options()
        .append(true)
        .open(sandbox.path("in/a.csv"))
        .unwrap();
    let mut count = 1;
    while watcher.reports() < 10 {
        writeln!(file, "{count}").unwrap();
        count += 1;
        std::thread::sleep(Duration::from_millis(10));
    }
    wait_for_rows(&sandbox, count);
    sandbox.write("in/b.csv", "id\nseven\n");
    watcher.finish().failed(3, &["b.csv", "seven"]);
}

#[test]
fn an_edge_job_rides_out_an_outage_a_full_spool_and_a_poison_file() {
    let sandbox = Sandbox::with("CREATE TABLE t (id bigint CHECK (id <> 1000))");
    let proxy = Proxy::to(SERVER.port);
    sandbox.attach(&sandbox.url_at(proxy.port));
    arrive(&sandbox, "a", 0..10);
    let spool = "CREATE SPOOL outbox OPTIONS (max_bytes '2KiB', when_full 'reject');";
    let job = format!(
        "{spool} {} INSERT INTO outbox FROM inbox; DRAIN outbox AS INSERT INTO pg.t FROM outbox",
        inbox("")
    );
    let watcher = watch(&sandbox, &job, "20ms");
    wait_for_rows(&sandbox, 10);
    proxy.go_down();
    for file in 1..10 {
        arrive(&sandbox, &format!("b{file}"), file * 10..file * 10 + 10);
    }
    wait_for("a full spool", || {
        sandbox.rows("SELECT sum(bytes) > 1500 FROM pramen.spools") == "true"
    });
    proxy.come_back();
    wait_for_rows(&sandbox, 100);
    arrive(&sandbox, "c", 1000..1001);
    wait_for("the poison", || {
        sandbox.rows("SELECT sum(rows) FROM pramen.spools") == "1"
    });
    arrive(&sandbox, "d", 100..110);
    wait_for_rows(&sandbox, 110);
    wait_for("its parking", || {
        sandbox.rows("SELECT sum(parked_rows) FROM pramen.spools") == "1"
    });
    sandbox.sql("ALTER TABLE t DROP CONSTRAINT t_id_check");
    wait_for_rows(&sandbox, 111);
    stop(watcher).said(&["trying again", "is full"]);
}

#[test]
fn a_thousand_passes_stay_flat_and_ride_out_a_database_restart() {
    let sandbox = Sandbox::new();
    let start =
        |port| crate::server::Server::start_at(&sandbox.path("pg"), port, &[("fsync", "off")]);
    let mut server = start(crate::server::free_port());
    let count = |server: &crate::server::Server, sql: &str| {
        crate::server::Client::connect(&server.url("postgres")).run(sql)
    };
    count(&server, TABLE);
    sandbox.attach(&server.url("postgres"));
    arrive(&sandbox, "first", 0..1);
    let job = format!(
        "CREATE SPOOL outbox; {} INSERT INTO outbox FROM inbox; DRAIN outbox AS INSERT INTO pg.t \
         FROM outbox",
        inbox("")
    );
    let watcher = watch(&sandbox, &job, "1ms");
    let mut uses = Vec::new();
    for step in 1..=50 {
        arrive(&sandbox, &step.to_string(), step..step + 1);
        if step == 25 {
            let port = server.port;
            crate::server::RUNTIME.block_on(server.local.stop());
            drop(server);
            server = start(port);
        }
        // Each pass has two reports.
        wait_for("twenty passes", || watcher.reports() >= step * 40);
        let status = std::fs::read_to_string(format!("/proc/{}/status", watcher.id())).unwrap();
        let kilobytes: i64 = status
            .split("RssAnon:")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .parse()
            .unwrap();
        uses.push((
            kilobytes,
            std::fs::read_dir(format!("/proc/{}/fd", watcher.id()))
                .unwrap()
                .count() as i64,
        ));
    }
    wait_for("the rows", || {
        count(&server, "SELECT count(*), count(DISTINCT id) FROM t") == "51|51"
    });
    let least = |part: &[(i64, i64)]| {
        (
            part.iter().map(|one| one.0).min().unwrap(),
            part.iter().map(|one| one.1).min().unwrap(),
        )
    };
    let early = least(&uses[10..20]);
    let late = least(&uses[40..]);
    assert!(late.0 - early.0 < 8000 && late.1 - early.1 <= 1, "{uses:?}");
    stop(watcher);
}

fn standing(output: &str, options: &str) -> String {
    format!(
        "CREATE STANDING QUERY odd OPTIONS (output '{output}' {options}) AS SELECT id FROM inbox \
         WHERE id % 2 = 1;"
    )
}

fn lines(hook: &Mock) -> usize {
    hook.requests()
        .iter()
        .map(|request| request.text.lines().count())
        .sum()
}

#[test]
fn a_standing_query_sees_the_files_of_each_committed_run() {
    let sandbox = Sandbox::with("CREATE TABLE t (id bigint CHECK (id < 100))");
    let job = format!("{} {} {LOAD}", inbox(""), standing("stdout", ""));
    arrive(&sandbox, "a", 0..4);
    assert_eq!(sandbox.ok(&job).stdout, "{\"id\":1}\n{\"id\":3}\n");
    assert_eq!(sandbox.ok(&job).stdout, "");
    arrive(&sandbox, "b", 4..6);
    assert_eq!(sandbox.ok(&format!("{job} ROLLBACK")).stdout, "");
    assert_eq!(sandbox.ok(&job).stdout, "{\"id\":5}\n");
    arrive(&sandbox, "c", 101..102);
    assert_eq!(sandbox.run(&job).failed(3, &[]).stdout, "");
    sandbox.refuses(&job.replace("WHERE id", "WHERE idd"), &["idd"]);
    sandbox.refuses(
        &job.replace("stdout", "ftp://host/s3cret-path"),
        &["must be 'stdout'"],
    );
}

#[test]
fn a_quick_output_gets_every_row_whatever_the_queue_holds() {
    let sandbox = Sandbox::new();
    let hook = Mock::new(|_| Reply::json(200, serde_json::json!({})));
    arrive(&sandbox, "a", 0..3000);
    let job = format!(
        "CREATE SPOOL s; {} {} INSERT INTO s FROM inbox",
        inbox(""),
        standing(&hook.endpoint, ", queue_rows 100")
    );
    assert_eq!(sandbox.ok(&job).report("rows_dropped"), "0");
    assert_eq!(lines(&hook), 1500);
    assert_eq!(
        hook.requests()[0].headers["content-type"],
        "application/x-ndjson"
    );
}

#[test]
fn a_slow_output_pauses_ingest_and_overflow_is_counted() {
    let sandbox = Sandbox::with(TABLE);
    let is_open = Arc::new(AtomicBool::new(false));
    let gate = Arc::clone(&is_open);
    let hook = Mock::new(move |_| {
        wait_for("the gate", || gate.load(SeqCst));
        Reply::json(200, serde_json::json!({}))
    });
    arrive(&sandbox, "a", 0..100);
    arrive(&sandbox, "b", 100..110);
    let watcher = watch(
        &sandbox,
        &format!(
            "{} {} {LOAD}",
            inbox(", max_files 1"),
            standing(&hook.endpoint, ", queue_rows 20")
        ),
        "1ms",
    );
    wait_for("the first run", || watcher.reports() == 1);
    std::thread::sleep(Duration::from_millis(500));
    assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "100");
    is_open.store(true, SeqCst);
    wait_for("the rest", || lines(&hook) == 25);
    assert_eq!(
        stop(watcher).said(&["dropped 30 rows"]).reports[0]["rows_dropped"],
        30
    );
}

#[test]
fn an_output_that_keeps_failing_is_cancelled_and_its_path_is_never_shown() {
    let sandbox = Sandbox::with(TABLE);
    let hook = Mock::new(|_| Reply::error(500, "down"));
    arrive(&sandbox, "a", 0..10);
    for host in [hook.endpoint.as_str(), "http://127.0.0.1:1"] {
        let job = format!(
            "{} {} INSERT OVERWRITE pg.t FROM inbox",
            inbox(""),
            standing(&format!("{host}/hooks/s3cret-path"), "")
        );
        let outcome = sandbox.ok(&job).said(&["is cancelled"]);
        outcome
            .assert_report(json!({"status": "committed", "rows_written": 10, "rows_dropped": 5}));
        assert!(
            !outcome.stderr.contains("s3cret-path"),
            "{}",
            outcome.stderr
        );
    }
}

#[test]
fn a_watch_goes_on_while_its_inbox_has_nothing_to_read() {
    let (sandbox, _proxy, _server) = crate::object_store::with_s3(TABLE);
    sandbox.write("in/a.csv.part", "id\n");
    assert_eq!(
        sandbox
            .ok(&format!("{} {LOAD}", inbox("")))
            .report("status"),
        "nothing_to_do"
    );
    sandbox.write("in/notes.txt", "");
    let in_bucket = inbox("").replace("'in/'", "'s3://bucket/in/'");
    let jobs = [
        format!("{} {LOAD}", inbox("")),
        format!("{in_bucket} ASSERT (SELECT count(id) FROM inbox) > 0; {LOAD}"),
    ];
    let mut watchers = jobs.map(|job| watch(&sandbox, &job, "200ms"));
    for watcher in &mut watchers {
        wait_for("some passes", || {
            watcher.reports() >= 3 || watcher.has_ended()
        });
    }
    arrive(&sandbox, "a", 0..5);
    sandbox.write("draft", "id\n7\n");
    std::fs::create_dir(sandbox.path("s3/bucket/in")).unwrap();
    std::fs::rename(sandbox.path("draft"), sandbox.path("s3/bucket/in/b.csv")).unwrap();
    wait_for_rows(&sandbox, 6);
    drop(watchers.map(stop));
}

#[test]
fn a_watch_goes_on_while_files_are_renamed_under_its_listing() {
    let sandbox = Sandbox::with(TABLE);
    arrive(&sandbox, "a", 0..5);
    let name = |number: usize, turn: usize| {
        sandbox.path(&format!("in/{number}.csv.{}", ["part", "tmp"][turn % 2]))
    };
    for number in 0..200 {
        std::fs::write(name(number, 0), "").unwrap();
    }
    let mut watcher = watch(&sandbox, &format!("{} {LOAD}", inbox("")), "1ms");
    for turn in 0.. {
        for number in 0..200 {
            std::fs::rename(name(number, turn), name(number, turn + 1)).unwrap()
        }
        if watcher.reports() >= 30 || watcher.has_ended() {
            break;
        }
    }
    let outcome = stop(watcher);
    assert!(
        outcome
            .reports
            .iter()
            .all(|report| report["status"] != "failed"),
        "{}",
        outcome.stderr
    );
    wait_for_rows(&sandbox, 5);
}

#[test]
fn a_pass_that_changes_nothing_is_silent() {
    let sandbox = Sandbox::with("CREATE TABLE t (id bigint PRIMARY KEY)");
    let job = "INSERT INTO pg.t VALUES (1) ON CONFLICT DO NOTHING";
    let running = sandbox.start_with(job, &["--watch", "10ms"]);
    wait_for("three passes", || running.reports() >= 3);

    running.signal(Signal::SIGINT);

    let stderr = running.finish().stderr;
    assert!(stderr.contains("1 row written"), "{stderr}");
    assert!(!stderr.contains("0 rows written"), "{stderr}");
}
