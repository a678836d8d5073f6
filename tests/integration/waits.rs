//! Living beside a database's other clients: their locks, their writes, and their roles' time
//! limits.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::model::Mock;
use crate::server::PASSWORD;
use crate::{Sandbox, wait_for};

#[test]
fn a_strong_lock_is_awaited_in_short_tries_and_its_holder_is_named() {
    for job in [
        "INSERT OVERWRITE pg.t VALUES (2)",
        "SET pramen.rollback = true; INSERT OVERWRITE pg.t VALUES (2)",
        "SET pramen.rollback = true; INSERT INTO pg.t VALUES (2)",
        "CREATE OR REPLACE TABLE pg.t AS SELECT 2 AS id",
        "ALTER TABLE pg.t ADD more int; INSERT INTO pg.t VALUES (2)",
    ] {
        let sandbox = Sandbox::with("CREATE TABLE t (id int); INSERT INTO t VALUES (1)");
        let reader = sandbox.session("SET application_name = 'nightly report'; BEGIN; TABLE t");
        let mut running = sandbox.start(job);
        let notice = running.wait_until_it_says("held by");
        let holder = format!("process {}", reader.run("SELECT pg_backend_pid()"));
        assert!(
            notice.contains(&holder) && notice.contains("nightly report"),
            "{notice}"
        );
        assert_eq!(
            sandbox.sql("SET lock_timeout = '30s'; SELECT id FROM t"),
            "1",
            "{job}"
        );
        reader.run("COMMIT");
        running.finish().succeeded();
        assert_eq!(sandbox.sql("SELECT max(id) FROM t"), "2");
    }
}

#[test]
fn a_strong_lock_is_had_among_readers_that_always_overlap() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int); INSERT INTO t VALUES (1)");
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for number in 1..=2 {
            let reader = sandbox.session("");
            let is_done = &is_done;
            scope.spawn(move || {
                // One of the two always has at least half a second to go.
                let until_next_turn =
                    format!("1 - (extract(epoch FROM clock_timestamp()) + {number} * 0.5) % 1");
                while !is_done.load(SeqCst) {
                    reader.run(&format!("SELECT pg_sleep({until_next_turn}) FROM t"));
                }
            });
        }
        wait_for("both readers", || {
            sandbox.sql(
                "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND database = \
                 (SELECT oid FROM pg_database WHERE datname = current_database())",
            ) == "2"
        });
        let outcome = sandbox.run("INSERT OVERWRITE pg.t VALUES (2)");
        is_done.store(true, SeqCst);
        outcome.succeeded();
    });
}

#[test]
fn any_other_wait_for_a_lock_names_its_holder_and_hears_a_signal() {
    for (lock, job) in [
        ("UPDATE t SET id = 1", "DELETE FROM pg.t"),
        ("LOCK t", "SELECT * FROM pg.t"),
    ] {
        let sandbox = Sandbox::with("CREATE TABLE t (id int); INSERT INTO t VALUES (1)");
        let holder = sandbox.session(&format!("BEGIN; {lock}"));
        let mut running = sandbox.start(job);
        running.wait_until_it_says(&format!(
            "held by process {}",
            holder.run("SELECT pg_backend_pid()")
        ));
        running.signal(Signal::SIGTERM);
        running.finish().failed(143, &[]);
    }
}

#[test]
fn short_tries_end_at_a_deadlock_and_at_the_users_lock_timeout() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int); CREATE TABLE u (id int PRIMARY KEY)");
    let other = sandbox.session("SET deadlock_timeout = '1h'; BEGIN; TABLE t");
    let mut running =
        sandbox.start("INSERT OR REPLACE INTO pg.u VALUES (1); INSERT OVERWRITE pg.t VALUES (1)");
    running.wait_until_it_says("held by");
    other.run("INSERT INTO u VALUES (1); COMMIT");
    running
        .finish()
        .succeeded()
        .said(&["deadlock", "starting the run over"]);

    other.run("BEGIN; TABLE t");
    let sandbox = sandbox.with_variable("PGOPTIONS", "-c lock_timeout=1s");
    assert_eq!(
        sandbox
            .run("INSERT OVERWRITE pg.t VALUES (2)")
            .failed(4, &["lock"])
            .report("error/fault"),
        "timeout"
    );
}

#[test]
fn a_roles_time_limits_do_not_apply_to_a_run() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (v text); CREATE VIEW slow AS SELECT 'a' AS v FROM pg_sleep(1.5);
         CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM \
         pg_sleep(1.5); RETURN NULL; END $$;
         CREATE TRIGGER pause AFTER INSERT ON t EXECUTE FUNCTION pause()",
    );
    let role = format!("{}_limited", sandbox.name());
    sandbox.sql(&format!(
        "CREATE ROLE {role} SUPERUSER LOGIN PASSWORD '{PASSWORD}'; ALTER ROLE {role} SET \
         statement_timeout = '1s';
         ALTER ROLE {role} SET idle_in_transaction_session_timeout = '1s'"
    ));
    sandbox.attach(&sandbox.url().replace("//postgres:", &format!("//{role}:")));
    let mock = Mock::new(|request| {
        std::thread::sleep(Duration::from_millis(1500));
        request.answer()
    });
    sandbox.ok(&format!(
        "{} INSERT INTO pg.t SELECT * FROM pg.slow; SELECT ai.generate('a', 'b')",
        mock.model("m", "")
    ));
    assert_eq!(sandbox.sql("TABLE t"), "a");
}

#[test]
fn an_upsert_gets_through_while_an_application_adds_and_removes_its_keys() {
    const KEYS: u32 = 60_000;
    let trigger = "CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN \
                   NEW; END $$;
        CREATE TRIGGER keep BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION keep()";
    // With the trigger, the first race undoes one attempt.
    for (more, rollback, most_inserts) in [
        ("", false, KEYS),
        ("", true, KEYS),
        (trigger, false, 2 * KEYS),
    ] {
        let sandbox = Sandbox::with(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, v text); {more}"
        ));
        let is_done = AtomicBool::new(false);
        let application = sandbox.session("");
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let mut random = fastrand::Rng::with_seed(1);
                let mut earlier = 0;
                while !is_done.load(SeqCst) {
                    let id = random.u32(1..=KEYS);
                    application.run(&format!(
                        "INSERT INTO t VALUES ({id}, 'theirs') ON CONFLICT DO NOTHING"
                    ));
                    if random.bool() {
                        application.run(&format!(
                            "DELETE FROM t WHERE id = {earlier} AND v = 'theirs'"
                        ));
                    }
                    earlier = id;
                    std::thread::sleep(Duration::from_millis(2));
                }
            });
            wait_for("the application", || {
                sandbox.sql("SELECT count(*) > 10 FROM t") == "t"
            });
            let outcome = sandbox.run(&format!(
                "SET pramen.rollback = {rollback}; INSERT OR REPLACE INTO pg.t SELECT value, \
                 'ours' FROM generate_series(1, {KEYS})"
            ));
            is_done.store(true, SeqCst);
            assert!(!outcome.succeeded().stderr.contains("starting the run over"));
        });
        assert_eq!(
            sandbox.sql("SELECT count(*) FROM t WHERE v = 'ours'"),
            KEYS.to_string()
        );
        // A page holds 185 of these rows. The margin is for those of the application.
        let pages: u32 = sandbox
            .sql("SELECT pg_relation_size('t') / 8192")
            .parse()
            .unwrap();
        assert!(pages < (most_inserts + KEYS / 2) / 185, "{pages} pages");
    }
}
