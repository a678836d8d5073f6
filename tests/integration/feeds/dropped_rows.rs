//! No answer is bought for a row that the write drops.

use serde_json::json;

use crate::model::Mock;
use crate::workers::{Worker, using};
use crate::{Sandbox, csv};

const QUERY: &str = "SELECT id, ai.generate(body, 're ') AS topic FROM 's.csv'";

/// The table has the ids 1 to 100, and the file 1 to 102.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (id int PRIMARY KEY, topic text, arrival serial); \
         INSERT INTO t SELECT id, CASE WHEN id > 4 THEN 'old' END FROM generate_series(1, 100) id",
    );
    sandbox.write("s.csv", csv("id,body", 1..103, |id| format!("{id},b{id}")));
    sandbox
}

fn answered(sandbox: &Sandbox) -> String {
    sandbox
        .sql("SELECT string_agg(id::text, ' ' ORDER BY arrival) FROM t WHERE topic = 're b' || id")
}

#[test]
fn only_the_rows_that_are_written_are_asked_about() {
    let merge = format!("MERGE INTO pg.t USING ({QUERY}) s ON t.id = s.id");
    let insert = "WHEN NOT MATCHED THEN INSERT (id, topic) VALUES (s.id, s.topic)";
    for (statement, expected) in [
        (
            format!("INSERT INTO pg.t {QUERY} ON CONFLICT (id) DO NOTHING"),
            "101 102",
        ),
        (
            format!(
                "UPDATE pg.t SET topic = s.topic FROM ({QUERY}) s WHERE t.id = s.id AND t.id <= 3"
            ),
            "1 2 3",
        ),
        (
            format!(
                "INSERT INTO pg.t AS x {QUERY} ON CONFLICT (id) \
                 DO UPDATE SET topic = excluded.topic WHERE x.topic IS NULL"
            ),
            "1 2 3 4 101 102",
        ),
        (format!("{merge} {insert}"), "101 102"),
        (
            format!("{merge} WHEN MATCHED AND t.topic IS NULL THEN UPDATE SET topic = s.topic"),
            "1 2 3 4",
        ),
    ] {
        let sandbox = sandbox();
        let mock = Mock::answering();
        let written = expected.split(' ').count();

        let outcome = sandbox.ok(&format!("{} {statement}", mock.model("m", "")));

        outcome.assert_report(json!({"rows_written": written, "rows_unchanged": 102 - written}));
        assert_eq!(
            (&*answered(&sandbox), mock.calls()),
            (expected, written),
            "{statement}"
        );
    }
}

#[test]
fn the_lookup_sees_the_runs_own_writes_and_keeps_the_order_of_the_rows() {
    let sandbox = sandbox();
    let mock = Mock::answering();
    sandbox
        .ok(&format!(
            "{} DELETE FROM pg.t WHERE id = 7; \
         MERGE INTO pg.t USING ({QUERY} WHERE id <> 101 ORDER BY id DESC) s ON t.id = s.id \
         WHEN NOT MATCHED THEN INSERT (id, topic) VALUES (s.id, s.topic)",
            mock.model("m", "")
        ))
        .assert_report(json!({"rows_unchanged": 99}));
    assert_eq!((&*answered(&sandbox), mock.calls()), ("102 7", 2));
}

#[test]
fn a_dry_run_and_a_cluster_count_the_same_calls() {
    let sandbox = sandbox();
    let mock = Mock::answering();
    let job = format!(
        "{} SET pramen.ledger = 'pg'; INSERT OR IGNORE INTO pg.t {QUERY}",
        mock.model("m", "")
    );
    let dry_run = sandbox
        .start_with(&job, &["--dry-run"])
        .finish()
        .succeeded();
    assert_eq!(dry_run.report("ai/calls"), "2");

    let workers = [(); 2].map(|()| Worker::of(&sandbox));
    let outcome = sandbox.ok(&format!("{} {job}", using(&workers)));
    outcome.assert_report(json!({"rows_written": 2, "rows_unchanged": 100}));
    assert_eq!(outcome.report("ai/models/m/calls"), "2");
}
