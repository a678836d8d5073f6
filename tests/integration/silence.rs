//! A connection to PostgreSQL that carries nothing any more, and is closed by nobody. Each case
//! waits out the real timeout, so they run side by side.

use nix::sys::signal::Signal;

use crate::proxy::{Proxy, When};
use crate::sandbox::SERVER;
use crate::{Sandbox, wait_for};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY)";
const INBOX: &str =
    "CREATE EXTERNAL TABLE inbox STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint true);";

fn behind_proxy(setup: &str) -> (Sandbox, Proxy) {
    let sandbox = Sandbox::with(setup);
    let proxy = Proxy::to(SERVER.port);
    sandbox.attach(&sandbox.url_at(proxy.port));
    sandbox.write("in/a.csv", "id\n1\n");
    (sandbox, proxy)
}

fn a_watch_gives_up_goes_on_storing_and_then_delivers() {
    let (sandbox, proxy) = behind_proxy(TABLE);
    proxy.trap("PGCOPY", When::Before);
    let job = format!(
        "CREATE SPOOL o; {INBOX} INSERT INTO o FROM inbox; DRAIN o AS INSERT INTO pg.t FROM o"
    );
    let sandbox = sandbox.with_variable("PGCONNECT_TIMEOUT", "3");
    let watcher = sandbox.start_with(&job, &["--watch", "100ms", "--quiet"]);
    proxy.wait();
    proxy.silence_all_connections();
    proxy.release();
    sandbox.write("in/b.csv", "id\n2\n");
    wait_for("the next file to be stored", || {
        std::thread::sleep(std::time::Duration::from_secs(1));
        sandbox.rows("SELECT sum(rows) FROM pramen.spools") == "2"
    });
    proxy.silence_open_connections();
    wait_for("the rows", || sandbox.sql("SELECT count(*) FROM t") == "2");
    watcher.signal(Signal::SIGTERM);
    watcher.finish().failed(143, &[]);
    proxy.go_down();
}

fn a_job_fails_and_ends_its_own_transaction() {
    let (sandbox, proxy) = behind_proxy(TABLE);
    proxy.trap("DELETE", When::Before);
    let running = sandbox.start("INSERT INTO pg.t VALUES (1); DELETE FROM pg.t WHERE id = 2");
    proxy.wait();
    proxy.silence_open_connections();
    proxy.release();
    assert_eq!(
        running
            .finish()
            .failed(4, &["silent"])
            .report("error/fault"),
        "timeout"
    );
    sandbox.wait_until_disconnected();
    proxy.go_down();
}

fn the_next_run_ends_the_transaction_of_a_lost_one(lost_at: &'static str) {
    let (sandbox, proxy) = behind_proxy(TABLE);
    let job = format!("{INBOX} INSERT INTO pg.t FROM inbox");
    proxy.trap(lost_at, When::Before);
    let lost = sandbox.start(&job);
    proxy.wait();
    proxy.silence_open_connections();
    proxy.release();
    lost.kill();
    sandbox.ok(&job).said(&["held by", "has gone silent"]);
    assert_eq!(sandbox.sql("TABLE t"), "1");
    proxy.go_down();
}

/// The first run waits in the middle of its `COPY`, or between two statements, and is in the second
/// one's way.
fn a_run_that_is_only_slow_is_left_alone(rest: &str) {
    let sandbox = Sandbox::with(&format!(
        "{TABLE}; CREATE VIEW slow AS SELECT 2 AS id FROM pg_sleep(55)"
    ));
    // The query goes to the same database under another name, and so outside the run's transaction.
    let attach = format!(
        "ATTACH '{}?application_name=reader' AS other;",
        sandbox.url()
    );
    let slow = sandbox.start(&format!("{attach} INSERT INTO pg.t VALUES (1); {rest}"));
    wait_for("the slow query", || {
        sandbox.sql(
            "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = \
             current_database()",
        ) == "1"
    });
    sandbox
        .ok("INSERT OR REPLACE INTO pg.t VALUES (1)")
        .said(&["held by"]);
    slow.finish().succeeded();
}

#[test]
fn a_silent_connection_is_given_up_and_a_slow_one_is_not() {
    std::thread::scope(|scope| {
        scope.spawn(a_watch_gives_up_goes_on_storing_and_then_delivers);
        scope.spawn(a_job_fails_and_ends_its_own_transaction);
        for lost_at in ["PGCOPY", "'committed'"] {
            scope.spawn(move || the_next_run_ends_the_transaction_of_a_lost_one(lost_at));
        }
        for rest in [
            "INSERT INTO pg.t FROM other.slow",
            "SELECT * FROM other.slow",
        ] {
            scope.spawn(move || a_run_that_is_only_slow_is_left_alone(rest));
        }
    });
}
