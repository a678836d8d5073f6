//! `DELETE ... USING`, `IN` and `EXISTS` over files, `WITH` before a write, and `TRUNCATE`.

use serde_json::json;

use super::{roll_back, rows, with_file};

#[test]
fn deleted_rows_are_called_deleted() {
    let sandbox = with_file("1,0 2,0");
    let outcome = sandbox.ok("DELETE FROM pg.t USING 's.csv' s WHERE t.k = s.k");
    let outcome = outcome.said(&["2 rows deleted"]);
    outcome.assert_report(json!({"rows_written": 2, "rows_deleted": 2}));
}

#[test]
fn a_delete_by_absence_needs_every_row_of_its_source() {
    for test in [
        "k NOT IN (SELECT k FROM s)",
        "NOT EXISTS (SELECT 1 FROM s WHERE s.k = t.k)",
    ] {
        let job = |options: &str| {
            format!(
                "SET pramen.max_rejects = 1; CREATE EXTERNAL TABLE s (k INT, n INT) STORED AS CSV \
                 LOCATION 's.csv' {options}; DELETE FROM pg.t WHERE {test}"
            )
        };
        with_file("").refuses(&job(""), &["no rows"]);
        with_file("1,0 x,0").refuses(&job(""), &["set aside"]);
        with_file("1,0").refuses(&job("OPTIONS (checkpoint true)"), &["without `checkpoint`"]);
    }
}

#[test]
fn totals_are_not_appended_after_a_delete_whose_keys_are_not_known() {
    let sandbox = with_file("1,5");
    sandbox.refuses(
        "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 's.csv' OPTIONS (checkpoint true); \
         DELETE FROM pg.t USING s WHERE t.k = s.k; INSERT INTO pg.t SELECT k, sum(n) FROM s \
         GROUP BY k",
        &["WHERE key IN"],
    );
}

#[test]
fn a_with_may_come_before_any_write() {
    let sandbox = with_file("4,40 5,50");
    let with = "WITH w AS (SELECT * FROM 's.csv')";
    sandbox.ok(&format!(
        "{with} INSERT INTO pg.t BY NAME WITH v AS (SELECT n, k FROM w) SELECT * FROM v; \
         {with} UPDATE pg.t SET n = w.n + 1 FROM w WHERE t.k = w.k; \
         {with} DELETE FROM pg.t WHERE k + 3 IN (SELECT k FROM w); \
         CREATE TEMP TABLE m (k INT, n INT); {with} INSERT INTO m SELECT k * 2, n FROM w; \
         INSERT INTO pg.t SELECT * FROM m"
    ));
    assert_eq!(rows(&sandbox), "3,30 4,41 5,51 8,40 10,50");
}

#[test]
fn a_truncate_is_counted_and_can_be_rolled_back() {
    let sandbox = with_file("");
    let file = || sandbox.sql("SELECT pg_relation_filenode('t')");
    let before = file();

    let outcome = sandbox.ok("SET pramen.rollback = true; TRUNCATE TABLE pg.t");

    assert_eq!(outcome.report("rows_deleted"), "3");
    assert_eq!(rows(&sandbox), "");
    assert_ne!(file(), before);
    roll_back(&sandbox, &outcome.report("run_id"));
    assert_eq!(rows(&sandbox), "1,10 2,20 3,30");
}

#[test]
fn a_truncate_before_a_checkpointed_insert_is_refused() {
    let sandbox = with_file("1,5");
    sandbox.refuses(
        "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 's.csv' OPTIONS (checkpoint true); \
         TRUNCATE pg.t; INSERT INTO pg.t SELECT * FROM s",
        &["INSERT OVERWRITE"],
    );
}
