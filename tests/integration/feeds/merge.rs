//! What `MERGE` does besides giving PostgreSQL's table.

use serde_json::json;

use super::{TABLE, rows, with_file};
use crate::Sandbox;

const UPSERT: &str = "MERGE INTO pg.t USING 's.csv' s ON t.k = s.k \
    WHEN MATCHED THEN UPDATE SET n = s.n WHEN NOT MATCHED THEN INSERT VALUES (s.k, s.n)";

fn sync() -> String {
    format!("{UPSERT} WHEN NOT MATCHED BY SOURCE THEN DELETE")
}

#[test]
fn each_kind_of_change_is_counted_and_an_equal_row_is_not_rewritten() {
    let sandbox = with_file("1,10 2,21 4,40");
    let version = || sandbox.sql("SELECT xmin FROM t WHERE k = 1");
    let before = version();

    let outcome = sandbox
        .ok(&sync())
        .said(&["2 rows written, 1 deleted, 1 unchanged"]);

    let counts = json!({"inserted": 1, "updated": 1, "deleted": 1, "unchanged": 1, "rejected": 0});
    outcome.assert_report(json!({"rows_written": 3, "targets": {"pg.public.t": counts}}));
    assert_eq!(rows(&sandbox), "1,10 2,21 4,40");
    assert_eq!(version(), before);
}

#[test]
fn a_dry_run_and_explain_write_nothing() {
    let sandbox = with_file("4,40");
    let dry_run = sandbox.start_with(&sync(), &["--dry-run"]).finish();
    dry_run.succeeded().said(&["would merge into pg.public.t"]);
    for prefix in ["EXPLAIN", "EXPLAIN WITH unused AS (SELECT 1)"] {
        let plan = sandbox.rows(&format!("{prefix} {}", sync()));
        assert!(plan.contains("merge into pg.public.t"), "{plan}");
    }
    assert_eq!(rows(&sandbox), "1,10 2,20 3,30");
}

#[test]
fn two_rows_for_one_are_refused_even_if_one_changes_nothing() {
    let sandbox = with_file("2,20 2,21");
    sandbox.refuses(UPSERT, &["(2)", "DISTINCT ON"]);
}

#[test]
fn nothing_is_taken_for_absent_from_a_source_that_may_lack_rows() {
    let source = |options: &str| {
        let own = format!(
            "CREATE EXTERNAL TABLE s (k INT, n INT) STORED AS CSV LOCATION 's.csv' {options};"
        );
        own + &sync().replace("'s.csv' s", "s")
    };
    let empty = with_file("");
    empty.refuses(&source(""), &["no rows", "allow_empty_overwrite"]);
    let bad = with_file("1,10 2,x");
    bad.refuses(
        &format!("SET pramen.max_rejects = 5; {}", source("")),
        &["set aside 1 row"],
    );
    let new = with_file("1,10");
    new.refuses(
        &source("OPTIONS (checkpoint true)"),
        &["without `checkpoint`"],
    );

    for sandbox in [&empty, &bad, &new] {
        assert_eq!(rows(sandbox), "1,10 2,20 3,30");
    }
}

#[test]
fn a_row_that_another_writer_gets_to_first_is_merged_as_they_left_it() {
    let add = UPSERT.replace("n = s.n", "n = t.n + s.n");
    for (other, expected) in [
        ("UPDATE t SET n = 100 WHERE k = 1", "1,101 2,20 3,30 4,4"),
        ("DELETE FROM t WHERE k = 1", "1,1 2,20 3,30 4,4"),
        ("INSERT INTO t VALUES (4, 100)", "1,11 2,20 3,30 4,104"),
    ] {
        for rollback in [false, true] {
            let sandbox = with_file("1,1 4,4");
            let session = sandbox.session(&format!("BEGIN; {other}"));
            let running = sandbox.start(&format!("SET pramen.rollback = {rollback}; {add}"));
            sandbox.backend("wait_event_type = 'Lock'");

            session.run("COMMIT");

            running.finish().succeeded();
            assert_eq!(rows(&sandbox), expected, "{other}");
        }
    }
}

#[test]
fn a_row_that_a_trigger_skips_is_reported() {
    let sandbox = with_file("1,11 2,21");
    sandbox.sql(
        "CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'; \
         CREATE TRIGGER skip BEFORE UPDATE ON t FOR EACH ROW WHEN (old.k = 1) EXECUTE FUNCTION \
         skip()",
    );
    sandbox.ok(UPSERT).said(&["1 of 2 rows"]);
    assert_eq!(rows(&sandbox), "1,10 2,21 3,30");
}

#[test]
fn a_view_and_an_unreachable_clause_are_refused() {
    let sandbox = with_file("1,1");
    sandbox.sql("CREATE VIEW v AS TABLE t");
    sandbox.refuses(&UPSERT.replace("pg.t", "pg.v t"), &["MERGE needs a table"]);
    sandbox.refuses(
        &format!("{UPSERT} WHEN MATCHED THEN DELETE"),
        &["never reached"],
    );
}

const FILES: &str =
    "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint true);";

#[test]
fn a_total_takes_in_a_late_file() {
    let sandbox = Sandbox::with("CREATE TABLE t (k int PRIMARY KEY, n int)");
    let totals = "(SELECT k, sum(n) AS n FROM s GROUP BY k) s";
    let job = format!("{FILES} {}", UPSERT.replace("'s.csv' s", totals));
    sandbox.write("in/a.csv", "k,n\n1,5\n2,6\n");
    sandbox.ok(&job);
    sandbox.write("in/b.csv", "k,n\n1,7\n");
    sandbox.ok(&job);
    assert_eq!(rows(&sandbox), "1,12 2,6");

    sandbox.write("in/c.csv", "k,n\n1,1\n");
    sandbox.refuses(
        &job.replace("ON t.k = s.k", "ON t.k = s.k AND s.n < 9"),
        &["ON t.key = s.key"],
    );
    sandbox.refuses(
        &job.replace("NOT MATCHED", "NOT MATCHED AND s.n < 9"),
        &["would stay"],
    );
}

#[test]
fn changes_that_arrive_out_of_order_leave_the_latest_state() {
    let sandbox = Sandbox::with("CREATE TABLE t (k int PRIMARY KEY, n int)");
    let job = format!(
        "{FILES} MERGE INTO pg.t USING (SELECT DISTINCT ON (k) * FROM s ORDER BY k, n DESC) s ON \
         t.k = s.k \
         WHEN MATCHED AND s.op = 'D' THEN DELETE WHEN MATCHED THEN UPDATE SET n = s.n \
         WHEN NOT MATCHED AND s.op <> 'D' THEN INSERT VALUES (s.k, s.n)"
    );
    sandbox.write("in/b.csv", "k,n,op\n1,5,U\n2,6,D\n3,7,U\n");
    sandbox.ok(&job);
    sandbox.write("in/a.csv", "k,n,op\n1,1,U\n2,2,U\n3,3,D\n");
    sandbox.ok(&job);
    assert_eq!(rows(&sandbox), "1,5 3,7");

    // The table still shows which change is later, once the files are gone.
    std::fs::remove_dir_all(sandbox.path("in")).unwrap();
    sandbox.write("in/c.csv", "k,n,op\n1,4,D\n3,8,D\n");
    sandbox.ok(&job);
    assert_eq!(rows(&sandbox), "1,5");
}

#[test]
fn a_drain_merges_its_batches_in_their_order() {
    let sandbox = Sandbox::with(TABLE);
    sandbox.ok(&format!(
        "CREATE SPOOL q; INSERT INTO q SELECT 4 AS k, 1 AS n; COMMIT; \
         INSERT INTO q SELECT 4 AS k, 2 AS n; DRAIN q AS {}",
        UPSERT.replace("'s.csv'", "q")
    ));
    assert_eq!(rows(&sandbox), "1,10 2,20 3,30 4,2");
}

#[test]
fn workers_fill_the_stage_of_a_merge() {
    let sandbox = with_file("1,10 2,21 4,40");
    let worker = crate::workers::Worker::of(&sandbox);
    sandbox.ok(&format!("{} {}", crate::workers::using([&worker]), sync()));
    assert_eq!(rows(&sandbox), "1,10 2,21 4,40");
}

#[test]
fn an_older_change_does_not_win_because_a_newer_one_changed_nothing() {
    let latest = "SELECT DISTINCT ON (k) * FROM s ORDER BY k, at DESC";
    for statement in [
        format!(
            "MERGE INTO pg.t USING ({latest}) s ON t.k = s.k WHEN MATCHED AND t.n <> s.n \
             THEN UPDATE SET n = s.n, at = s.at WHEN NOT MATCHED THEN INSERT VALUES (s.k, s.n, \
             s.at)"
        ),
        format!(
            "INSERT INTO pg.t {latest} ON CONFLICT (k) \
             DO UPDATE SET n = excluded.n, at = excluded.at WHERE t.n <> excluded.n"
        ),
    ] {
        let sandbox = Sandbox::with("CREATE TABLE t (k int PRIMARY KEY, n int, at int)");
        for (name, row) in [("a", "1,7,1"), ("b", "1,7,5"), ("c", "1,9,3")] {
            sandbox.write(&format!("in/{name}.csv"), format!("k,n,at\n{row}\n"));
            sandbox.ok(&format!("{FILES} {statement}"));
        }
        assert_eq!(rows(&sandbox), "1,7", "{statement}");
    }
}

#[test]
fn a_partial_update_takes_a_column_that_is_blank_today() {
    let sandbox = with_file("1, 2,");
    sandbox.ok(
        "MERGE INTO pg.t USING 's.csv' s ON t.k = s.k WHEN MATCHED THEN UPDATE SET n = \
        coalesce(s.n, t.n)",
    );
    assert_eq!(rows(&sandbox), "1,10 2,20 3,30");
}
