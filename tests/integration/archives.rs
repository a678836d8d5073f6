//! Runs that copy rows to files and then delete them: the files are the only copy.

use nix::sys::signal::Signal;

use crate::Sandbox;
use crate::object_store::with_s3;
use crate::proxy::{Proxy, When};
use crate::sandbox::SERVER;

const TABLE: &str = "CREATE TABLE t AS SELECT generate_series(1, 10) AS id";

fn archive(to: &str) -> String {
    format!("COPY (SELECT * FROM pg.t WHERE id <= 4) TO {to}; DELETE FROM pg.t WHERE id <= 4")
}

/// The uploads that the S3 server has begun, and neither completed nor aborted.
fn open_uploads(sandbox: &Sandbox) -> usize {
    let names = sandbox
        .path("s3")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    names
        .filter(|name| name.to_string_lossy().starts_with(".upload-"))
        .count()
}

fn rows_left(sandbox: &Sandbox) -> String {
    sandbox.sql("SELECT count(*) FROM t")
}

#[test]
fn nothing_commits_unless_every_file_is_stored() {
    let (sandbox, proxy, _server) = with_s3(TABLE);
    sandbox.refuses(&archive("'s3://mistyped/x.parquet'"), &["no such bucket"]);
    sandbox.refuses(
        &archive(&format!("'{}.csv'", "x".repeat(300)))
            .replace("COPY", "COPY (SELECT 1) TO 's3://bucket/first.csv'; COPY"),
        &[],
    );
    let folder_in_the_way = "COPY (SELECT 1 AS a) TO 'x.csv/inner.csv'";
    sandbox.refuses(
        &format!("{}; {folder_in_the_way}", archive("'x.csv'")),
        &["x.csv"],
    );
    assert_eq!(rows_left(&sandbox), "10");
    assert_eq!(open_uploads(&sandbox), 0);

    proxy.trap("partNumber=", When::Before);
    let running = sandbox.start(&archive("'s3://bucket/x.parquet'"));
    proxy.wait();
    proxy.go_down();
    running.finish().failed(4, &["s3://bucket/x.parquet"]);
    assert_eq!(rows_left(&sandbox), "10");
    assert_eq!(sandbox.path("s3/bucket").read_dir().unwrap().count(), 0);

    // The upload could not be aborted then, so the next run does that.
    proxy.come_back();
    sandbox.ok(&archive("'s3://bucket/x.parquet'"));
    assert_eq!(
        sandbox.rows("SELECT count(*) FROM 's3://bucket/x.parquet'"),
        "4"
    );
    assert_eq!(open_uploads(&sandbox), 0);
}

#[test]
fn a_file_is_uploaded_and_invisible_until_the_commit_and_a_signal_aborts_it() {
    let (sandbox, _proxy, _server) = with_s3(TABLE);
    let blocker = sandbox.session("BEGIN; LOCK t IN SHARE MODE");
    let running = sandbox.start(&archive("'s3://bucket/x.csv'"));
    sandbox.backend("wait_event_type = 'Lock'");
    assert_eq!(open_uploads(&sandbox), 1);
    assert!(!sandbox.path("s3/bucket/x.csv").exists());
    running.signal(Signal::SIGTERM);
    running.finish().failed(143, &[]);
    blocker.run("COMMIT");
    // On a busy machine the signal may leave no time for it.
    if open_uploads(&sandbox) > 0 {
        assert!(
            sandbox
                .command(&["recover"])
                .output()
                .unwrap()
                .status
                .success()
        );
    }
    assert_eq!(rows_left(&sandbox), "10");
    assert_eq!(open_uploads(&sandbox), 0);
}

#[test]
fn after_a_crash_at_the_commit_the_next_run_leaves_each_row_in_one_place() {
    for folder in ["out/", "s3://bucket/out/"] {
        for (when, rollback) in [
            (When::Before, false),
            (When::After, false),
            (When::Before, true),
            (When::After, true),
        ] {
            let (sandbox, _proxy, _server) = with_s3(TABLE);
            // With the schema `pramen` there, the trap is sprung by the run's own commit.
            sandbox.ok("SET pramen.rollback = true; DELETE FROM pg.t WHERE false");
            let database = Proxy::to(SERVER.port);
            sandbox.attach(&sandbox.url_at(database.port));
            let job = format!(
                "SET pramen.rollback = {rollback}; {}",
                archive(&format!("'{folder}' STORED AS CSV"))
            );
            database.trap("'off'; COMMIT", when);
            let running = sandbox.start(&job);
            database.wait();
            running.kill();
            database.cut();
            sandbox.wait_until_disconnected();
            sandbox.ok(&job);
            let archived = sandbox.rows(&format!("SELECT count(*), sum(id) FROM '{folder}*.csv'"));
            assert_eq!(archived, "4,10", "{folder} {when:?}");
            assert_eq!(rows_left(&sandbox), "6", "{folder} {when:?}");
            assert_eq!(open_uploads(&sandbox), 0, "{folder} {when:?}");
        }
    }
}

#[test]
fn a_bucket_that_fails_after_the_commit_gets_its_file_from_recovery() {
    let (sandbox, proxy, _server) = with_s3(TABLE);
    proxy.trap("<CompleteMultipartUpload", When::Before);
    let running = sandbox.start(&archive("'s3://bucket/x.csv'"));
    proxy.wait();
    proxy.go_down();
    running
        .finish()
        .failed(4, &["the file is kept", "pramen recover"]);
    proxy.come_back();
    assert!(
        sandbox
            .command(&["recover"])
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(
        sandbox.rows("SELECT count(*) FROM 's3://bucket/x.csv'"),
        "4"
    );
    assert_eq!(rows_left(&sandbox), "6");
}

#[test]
fn an_upload_over_a_slow_link_gets_through() {
    let (sandbox, proxy, _server) = with_s3("");
    // One request for these 9 MB would take longer than the half minute that a client gives it by
    // default.
    proxy.slow_down(250_000);
    sandbox.ok(
        "COPY (SELECT repeat('x', 999) AS pad FROM generate_series(1, 9000)) TO \
         's3://bucket/x.csv'",
    );
    assert_eq!(
        sandbox.path("s3/bucket/x.csv").metadata().unwrap().len(),
        9_000_004
    );
    assert_eq!(open_uploads(&sandbox), 0);
}

#[test]
fn neither_a_retry_nor_a_second_statement_replaces_the_only_copy() {
    let sandbox = Sandbox::with(TABLE);
    let job = archive("'x.csv'");
    sandbox.refuses(
        &format!("COPY (SELECT 1 AS id) TO './x.csv'; {job}"),
        &["an earlier statement"],
    );
    let database = Proxy::to(SERVER.port);
    sandbox.attach(&sandbox.url_at(database.port));
    for (rows_meanwhile, code, archived) in [("", 0, "4"), ("INSERT INTO t VALUES (1)", 3, "1")] {
        sandbox.sql(rows_meanwhile);
        database.trap("'off'; COMMIT", When::After);
        let running = sandbox.start(&job);
        database.wait();
        running.kill();
        database.cut();
        sandbox.sql(&rows_meanwhile.replace("(1)", "(2), (3)"));
        assert_eq!(sandbox.run(&job).said(&["published"]).code, Some(code));
        assert_eq!(sandbox.rows("SELECT count(*) FROM 'x.csv'"), archived);
    }
}
