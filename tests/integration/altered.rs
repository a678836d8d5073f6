//! A table that is altered or replaced between the planning of a statement and its work.

use crate::Sandbox;
use crate::proxy::{Proxy, When};
use crate::sandbox::{Outcome, SERVER};

const RETYPE: &str = "ALTER TABLE t ALTER v TYPE float8";

/// Runs `job`, and commits `change` after the job has looked at the table, just before its
/// transaction begins.
fn with_change(sandbox: &Sandbox, change: &str, job: &str) -> Outcome {
    let proxy = Proxy::to(SERVER.port);
    sandbox.attach(&sandbox.url_at(proxy.port));
    proxy.trap("BEGIN ISOLATION", When::Before);
    let running = sandbox.start(job);
    proxy.wait();
    sandbox.sql(change);
    proxy.release();
    running.finish().succeeded()
}

#[test]
fn every_kind_of_write_uses_the_types_that_the_table_has_under_its_lock() {
    let rows = "SELECT 1 AS id, 1999 AS v";
    for (job, expected) in [
        (
            format!("INSERT INTO pg.t SELECT 2, v FROM ({rows})"),
            "5 1999",
        ),
        (
            format!("SET pramen.connections = 2; INSERT INTO pg.t SELECT 2, v FROM ({rows})"),
            "5 1999",
        ),
        (format!("INSERT OVERWRITE pg.t {rows}"), "1999"),
        (format!("INSERT OR REPLACE INTO pg.t {rows}"), "1999"),
        (
            format!("UPDATE pg.t SET v = s.v FROM ({rows}) s WHERE t.id = s.id"),
            "1999",
        ),
    ] {
        let sandbox = Sandbox::with(
            "CREATE TABLE t (id int PRIMARY KEY, v bigint); INSERT INTO t VALUES (1, 5)",
        );
        with_change(&sandbox, RETYPE, &job);
        assert_eq!(
            sandbox.sql("SELECT string_agg(v::text, ' ' ORDER BY id) FROM t"),
            expected,
            "{job}"
        );
    }
}

#[test]
fn a_write_follows_a_table_that_was_swapped_for_another() {
    let sandbox = Sandbox::with("CREATE TABLE t (v bigint); CREATE TABLE next (v float8)");
    with_change(
        &sandbox,
        "DROP TABLE t; ALTER TABLE next RENAME TO t",
        "INSERT INTO pg.t VALUES (1999)",
    );
    assert_eq!(sandbox.sql("TABLE t"), "1999");
}

#[test]
fn a_read_uses_the_types_that_the_table_has_under_its_lock() {
    // The larger table is read in pieces.
    for rows in [1, 300_000] {
        for before in ["", "INSERT INTO pg.other VALUES (1);"] {
            let sandbox = Sandbox::with(&format!(
                "CREATE TABLE other (id int); CREATE TABLE t AS SELECT 1999::bigint AS v FROM \
                 generate_series(1, {rows})"
            ));
            let blocker = sandbox.session("BEGIN");
            let proxy = Proxy::to(SERVER.port);
            sandbox.attach(&sandbox.url_at(proxy.port));
            proxy.trap(
                if before.is_empty() {
                    "READ ONLY"
                } else {
                    "TimeZone"
                },
                When::Before,
            );
            let running = sandbox.start(&format!(
                "{before} SELECT min(v)::bigint, max(v)::bigint, count(*) FROM pg.t"
            ));
            proxy.wait();
            let is_too_late = blocker
                .try_run(&format!("SET LOCAL lock_timeout = '200ms'; {RETYPE}"))
                .is_err();
            proxy.release();
            if !is_too_late {
                sandbox.backend("wait_event_type = 'Lock'");
            }
            blocker.run("COMMIT");
            assert_eq!(
                running.finish().succeeded().rows(),
                format!("1999,1999,{rows}")
            );
        }
    }
}

#[test]
fn a_read_that_waits_for_a_reload_sees_its_rows() {
    for rows in [10, 300_000] {
        let fill = format!("INSERT INTO t SELECT generate_series(1, {rows})");
        let sandbox = Sandbox::with(&format!("CREATE TABLE t (v bigint); {fill}"));
        let proxy = Proxy::to(SERVER.port);
        sandbox.attach(&sandbox.url_at(proxy.port));
        proxy.trap("READ ONLY", When::Before);
        let running = sandbox.start("SELECT count(v) FROM pg.t");
        proxy.wait();
        let reload = sandbox.session(&format!("BEGIN; TRUNCATE t; {fill}"));
        proxy.release();
        sandbox.backend("wait_event_type = 'Lock'");
        reload.run("COMMIT");
        assert_eq!(running.finish().succeeded().rows(), rows.to_string());
    }
}
