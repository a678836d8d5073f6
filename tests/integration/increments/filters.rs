//! Rows that a filter or a join has dropped from a loaded file.

use super::{ROWS, add, assert_idle, job, rows, stores};
use crate::Sandbox;

fn load_where(condition: &str) -> String {
    job(&format!(
        "INSERT INTO pg.t SELECT k, n FROM s WHERE {condition}"
    ))
}

#[test]
fn a_second_job_with_another_filter_is_refused_and_told_how_to_go_on() {
    for sandbox in &stores(ROWS) {
        add(sandbox, "a", "1,5 2,6");
        sandbox.ok(&load_where("k = 1"));
        sandbox.refuses(
            &load_where("k = 2"),
            &["another filter", "checkpoint 'a name'"],
        );
        sandbox.refuses(&load_where("true"), &["another filter"]);
        assert_idle(sandbox, &load_where("k  =  1"));

        sandbox.ok(&load_where("k = 2").replace("checkpoint true", "checkpoint 'second'"));
        assert_eq!(rows(sandbox), "1,5 2,6");

        sandbox.ok(&job("RESET CHECKPOINT s FOR pg.t WHERE false"));
        add(sandbox, "b", "1,7 3,8");
        sandbox.ok(&load_where("k = 3"));
        assert_eq!(rows(sandbox), "1,5 2,6 3,8");
    }
}

#[test]
fn a_filter_is_remembered_with_its_parameters() {
    let sandbox = Sandbox::with(ROWS);
    add(&sandbox, "a", "1,5 2,6");
    let run = |value| {
        sandbox
            .start_with(&load_where("k = $k"), &["--set", value])
            .finish()
    };
    run("k=1").succeeded();
    run("k=1").succeeded();
    run("k=2").failed(3, &["another filter"]);
}

#[test]
fn a_filter_that_has_dropped_no_row_or_only_whole_folders_may_change() {
    let sandbox = Sandbox::with(ROWS);
    add(&sandbox, "day=1/a", "1,5");
    add(&sandbox, "day=2/a", "2,6");
    sandbox.ok(&load_where("day = 1 AND n > 0"));
    sandbox.ok(&load_where("day = 2 AND n < 9"));
    assert_eq!(rows(&sandbox), "1,5 2,6");
}

#[test]
fn rows_that_an_inner_join_drops_are_counted() {
    let sandbox = Sandbox::with(&format!("{ROWS}; CREATE TABLE known AS SELECT 1 AS k"));
    add(&sandbox, "a", "1,5 2,6 3,7");
    let job = job("INSERT INTO pg.t SELECT k, n FROM s JOIN pg.known USING (k)");
    let outcome = sandbox.ok(&job).said(&["2 rows dropped by a join"]);
    assert_eq!(outcome.report("rows_unmatched"), "2");
    add(&sandbox, "b", "1,8");
    assert_eq!(sandbox.ok(&job).report("rows_unmatched"), "0");
}
