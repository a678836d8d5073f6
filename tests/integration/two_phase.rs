//! Runs over several databases or connections: all or nothing, through any crash.

use crate::proxy::{Proxy, When};
use crate::sandbox::{Outcome, SERVER};
use crate::server::Server;
use crate::{Sandbox, csv, wait_for};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY)";
const STEPS: [&str; 3] = ["PREPARE TRANSACTION", "'committed'", "COMMIT PREPARED"];

struct Two {
    lead: Sandbox,
    other: Sandbox,
    proxy: Proxy,
}

impl Two {
    fn new() -> Self {
        Self {
            lead: Sandbox::with(TABLE),
            other: Sandbox::with(TABLE),
            proxy: Proxy::to(SERVER.port),
        }
    }

    fn job(&self, id: usize) -> String {
        let [a, b] = [&self.lead, &self.other].map(|sandbox| sandbox.url_at(self.proxy.port));
        format!(
            "ATTACH '{a}' AS a; ATTACH '{b}' AS b; INSERT INTO a.t VALUES ({id}); INSERT OR \
             REPLACE INTO b.t VALUES ({id})"
        )
    }

    fn recover(&self) -> Outcome {
        recover(&[&self.other, &self.lead]).succeeded()
    }

    /// Whether both have the row; they must agree, with nothing left prepared.
    #[track_caller]
    fn have(&self, id: usize) -> bool {
        let [a, b] = [&self.lead, &self.other].map(|sandbox| {
            (
                sandbox.sql(&format!("SELECT count(*) FROM t WHERE id = {id}")),
                prepared(sandbox),
            )
        });
        assert_eq!(&a.0, &b.0);
        assert_eq!(a.1, 0);
        assert_eq!(b.1, 0);
        a.0 == "1"
    }
}

fn recover(databases: &[&Sandbox]) -> Outcome {
    Outcome::of(
        databases[0]
            .command(&["recover"])
            .args(
                databases
                    .iter()
                    .flat_map(|sandbox| ["--database".to_owned(), sandbox.url()]),
            )
            .output()
            .unwrap(),
    )
}

fn prepared(sandbox: &Sandbox) -> usize {
    sandbox
        .sql("SELECT count(*) FROM pg_prepared_xacts WHERE database = current_database()")
        .parse()
        .unwrap()
}

fn crash(sandbox: &Sandbox, proxy: &Proxy, job: &str, step: &'static str, when: When) {
    proxy.trap(step, when);
    let running = sandbox.start(job);
    proxy.wait();
    running.kill();
    proxy.cut();
    sandbox.wait_until_disconnected();
}

#[test]
fn a_crash_at_each_step_leaves_both_databases_agreeing() {
    let two = Two::new();
    let moments = STEPS
        .into_iter()
        .flat_map(|step| [(step, When::Before), (step, When::After)]);
    for (id, (step, when)) in moments.enumerate() {
        crash(&two.lead, &two.proxy, &two.job(id), step, when);
        two.other.wait_until_disconnected();
        two.recover();
        assert_eq!(two.have(id), id >= 3, "{when:?} {step}");
    }
}

#[test]
fn the_next_run_recovers_and_one_database_alone_cannot() {
    let two = Two::new();
    crash(
        &two.lead,
        &two.proxy,
        &two.job(1),
        "COMMIT PREPARED",
        When::Before,
    );
    recover(&[&two.other]).failed(3, &["not attached"]);
    two.lead.ok(&two.job(2)).said(&["committed what run"]);
    assert!(two.have(1) && two.have(2));
}

#[test]
fn recovery_racing_a_live_run_harms_nothing() {
    let two = Two::new();
    for (id, (step, when)) in STEPS
        .into_iter()
        .flat_map(|step| [(step, When::Before), (step, When::After)])
        .enumerate()
    {
        two.proxy.trap(step, when);
        let running = two.lead.start(&two.job(id));
        two.proxy.wait();
        two.recover();
        two.proxy.release();
        running.finish().succeeded();
        assert!(two.have(id), "{when:?} {step}");
    }
}

#[test]
fn a_live_run_that_was_taken_for_dead_obeys_the_fence() {
    let two = Two::new();
    two.lead.ok(&two.job(0));
    two.proxy.trap("'committed'", When::Before);
    let running = two.lead.start(&two.job(1));
    two.proxy.wait();
    let name = two
        .other
        .sql("SELECT gid FROM pg_prepared_xacts WHERE database = current_database()");
    two.lead.sql(&format!(
        "INSERT INTO pramen.runs VALUES ('{}', 'aborted')",
        name.split(':').nth(1).unwrap()
    ));
    two.other.sql(&format!("ROLLBACK PREPARED '{name}'"));
    two.proxy.release();
    running
        .finish()
        .succeeded()
        .said(&["starting the run over"]);
    assert!(two.have(1));
}

#[test]
fn a_refusal_at_either_commit_undoes_both() {
    for is_lead in [true, false] {
        let two = Two::new();
        let strict = if is_lead { &two.lead } else { &two.other };
        strict.sql(
            "CREATE TABLE parent (id int PRIMARY KEY); ALTER TABLE t ADD FOREIGN KEY (id) \
             REFERENCES parent DEFERRABLE INITIALLY DEFERRED",
        );
        two.lead.refuses(&two.job(1), &["foreign key", "commit"]);
        assert!(!two.have(1));
    }
}

#[test]
fn without_prepared_transactions_such_a_run_is_refused_before_any_work() {
    let sandbox = Sandbox::with("CREATE TABLE t (id serial, v int)");
    let plain = Server::start(
        &sandbox.path("plain"),
        &[("max_prepared_transactions", "0")],
    );
    let attach = format!("ATTACH '{}' AS plain;", plain.url("postgres"));
    sandbox.ok(&format!(
        "{attach} CREATE TABLE plain.t (id int); COMMIT; SET pramen.connections = 2; CREATE TABLE \
         plain.u AS SELECT 1 AS a"
    ));
    sandbox.refuses(
        &format!("{attach} INSERT INTO pg.t (v) VALUES (1); INSERT INTO plain.t VALUES (1)"),
        &["max_prepared_transactions"],
    );
    sandbox.refuses(
        &format!("{attach} SET pramen.connections = 2; INSERT INTO plain.t VALUES (1)"),
        &["max_prepared_transactions"],
    );
    assert_eq!(sandbox.sql("SELECT is_called FROM t_id_seq"), "f");
    sandbox.refuses(
        &format!(
            "ATTACH '{}?application_name=b' AS same; INSERT INTO pg.t (v) VALUES (1); INSERT \
             OVERWRITE same.t (v) VALUES (1)",
            sandbox.url()
        ),
        &["one database"],
    );
}

#[test]
fn a_parallel_append_is_all_or_nothing() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int PRIMARY KEY, pad text)");
    let proxy = Proxy::to(SERVER.port);
    sandbox.attach(&sandbox.url_at(proxy.port));
    let rows = csv("id,pad", 0..30_000, |id| {
        format!("{id},{}", "x".repeat(100))
    });
    sandbox.write("a.csv", &rows);
    let job = "SET pramen.connections = 3; INSERT INTO pg.t SELECT * FROM 'a.csv'";
    for (step, when, expected) in [
        (STEPS[0], When::After, "0"),
        (STEPS[1], When::Before, "0"),
        (STEPS[1], When::After, "30000"),
    ] {
        crash(&sandbox, &proxy, job, step, when);
        recover(&[&sandbox]).succeeded();
        assert_eq!(sandbox.sql("SELECT count(*) FROM t"), expected.to_owned());
        assert_eq!(prepared(&sandbox), 0);
    }
    assert_ne!(sandbox.sql("SELECT count(DISTINCT xmin::text) FROM t"), "1");

    // The same keys on two of our own connections: the server sees no deadlock, and would wait for
    // ever.
    sandbox.sql("TRUNCATE t");
    sandbox.write("a.csv", rows.clone() + rows.split_once('\n').unwrap().1);
    sandbox.refuses(job, &["duplicate key"]);
    sandbox
        .ok(
            "SET pramen.connections = 2; INSERT INTO pg.t VALUES (1, ''); ASSERT (SELECT count(*) \
             FROM pg.t) = 1",
        )
        .said(&["one connection"]);
    assert_eq!(prepared(&sandbox), 0);
}

#[test]
fn the_private_table_of_a_crashed_or_failed_create_is_swept() {
    let sandbox = Sandbox::with("");
    let proxy = Proxy::to(SERVER.port);
    sandbox.attach(&sandbox.url_at(proxy.port));
    let job = "SET pramen.connections = 2; CREATE TABLE pg.t AS SELECT 1 AS a";
    let tables = || sandbox.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'");
    sandbox.refuses(&format!("{job}; ASSERT false"), &[]);
    assert_eq!(tables(), "0");

    proxy.trap("RENAME", When::Before);
    let running = sandbox.start(job);
    proxy.wait();
    recover(&[&sandbox]).succeeded();
    wait_for("the private table", || tables() == "1");
    running.kill();
    proxy.cut();
    sandbox.wait_until_disconnected();
    recover(&[&sandbox])
        .succeeded()
        .said(&["1 private tables dropped"]);
    assert_eq!(tables(), "0");
    sandbox
        .ok("SET pramen.connections = 2; CREATE SCHEMA pg.s; CREATE TABLE pg.s.t AS SELECT 1 AS a");
}
