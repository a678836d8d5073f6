//! A `DELETE` before a checkpointed insert into the same table.

use super::{ROWS, add, job, remove, rows, stores};
use crate::Sandbox;
use crate::sandbox::Outcome;

fn reload(sandbox: &Sandbox, column: &str, value: u8) -> Outcome {
    let job = job(&format!(
        "DELETE FROM pg.t WHERE k = $d; INSERT INTO pg.t SELECT {column}, n FROM s WHERE {column} = $d"
    ));
    let parameter = format!("d={value}");
    sandbox.start_with(&job, &["--set", &parameter]).finish()
}

#[test]
fn reloading_a_day_twice_leaves_its_rows() {
    for column in ["day", "k"] {
        for sandbox in &stores(ROWS) {
            add(sandbox, "day=1/a", "1,5");
            add(sandbox, "day=2/a", "2,6");
            for day in [1, 1, 2, 1] {
                reload(sandbox, column, day).succeeded();
            }
            assert_eq!(rows(sandbox), "1,5 2,6");
            add(sandbox, "day=1/b", "1,7");
            for day in [2, 1] {
                reload(sandbox, column, day).succeeded();
            }
            assert_eq!(rows(sandbox), "1,5 1,7 2,6");
        }
    }
}

#[test]
fn one_job_may_replace_two_slices() {
    let sandbox = Sandbox::with(ROWS);
    add(&sandbox, "a", "1,5 2,6");
    let slice = |k| {
        format!("DELETE FROM pg.t WHERE k = {k}; INSERT INTO pg.t SELECT * FROM s WHERE k = {k};")
    };
    for _ in 0..2 {
        sandbox.ok(&job(&(slice(1) + &slice(2))));
        assert_eq!(rows(&sandbox), "1,5 2,6");
    }
}

#[test]
fn a_slice_is_not_reloaded_without_one_of_its_files() {
    let sandbox = Sandbox::with(ROWS);
    for name in ["day=1/a", "day=1/b", "day=2/a"] {
        add(&sandbox, name, "0,5");
    }
    reload(&sandbox, "day", 1).succeeded();
    remove(&sandbox, "day=1/a");
    reload(&sandbox, "day", 1).failed(3, &["day=1/a.csv", "is gone"]);
    reload(&sandbox, "day", 2).succeeded();
    assert_eq!(rows(&sandbox), "1,5 1,5 2,5");
}

#[test]
fn a_delete_whose_rows_the_insert_would_not_put_back_is_refused() {
    let sandbox = Sandbox::with(&format!("{ROWS}; INSERT INTO t VALUES (1, 1)"));
    add(&sandbox, "a", "1,5");
    for (statements, advice) in [
        (
            "DELETE FROM pg.t; INSERT INTO pg.t FROM s",
            "INSERT OVERWRITE",
        ),
        (
            "DELETE FROM pg.t WHERE k = 1; INSERT INTO pg.t FROM s",
            "after the insert",
        ),
        (
            "DELETE FROM pg.t WHERE k = 1; INSERT INTO pg.t SELECT * FROM s WHERE k < 3",
            "slice",
        ),
        (
            "DELETE FROM pg.t WHERE n < 2; INSERT INTO pg.t SELECT k, n * 0.3 FROM s WHERE n * 0.3 < 2",
            "slice",
        ),
        (
            "DELETE FROM pg.t WHERE k = 1; COMMIT; INSERT INTO pg.t SELECT * FROM s WHERE k = 1",
            "one run",
        ),
        (
            "DELETE FROM pg.t WHERE k IN (VALUES (1)); COMMIT; INSERT INTO pg.t FROM s",
            "one run",
        ),
    ] {
        sandbox.refuses(&job(statements), &[advice]);
        assert_eq!(rows(&sandbox), "1,1", "{statements}");
    }
    sandbox.ok(&job(
        "INSERT INTO pg.t FROM s; DELETE FROM pg.t WHERE n < 2",
    ));
    assert_eq!(rows(&sandbox), "1,5");
}

#[test]
fn a_delete_that_clears_only_a_part_of_a_group_is_refused() {
    let sandbox = Sandbox::with(ROWS);
    add(&sandbox, "a", "1,5");
    let job = job("DELETE FROM pg.t WHERE k IN (SELECT k FROM s); \
         INSERT INTO pg.t SELECT k, rank() OVER (ORDER BY n) FROM s");
    sandbox.refuses(&job, &["does not group by", "INSERT OR REPLACE"]);
}

#[test]
fn explain_analyze_uses_up_files_as_the_statement_itself_does() {
    let sandbox = Sandbox::with(ROWS);
    add(&sandbox, "a", "1,5");
    for explain in ["", "EXPLAIN ANALYZE"] {
        let delete = format!("{explain} DELETE FROM pg.t WHERE k IN (SELECT k FROM s)");
        let insert = "INSERT INTO pg.t FROM s";
        sandbox.refuses(&job(&format!("{delete}; COMMIT; {insert}")), &["one run"]);
    }
    sandbox.ok(&job(
        "EXPLAIN ANALYZE DELETE FROM pg.t WHERE k IN (SELECT k FROM s); INSERT INTO pg.t FROM s",
    ));
    assert_eq!(rows(&sandbox), "1,5");
}
