//! A table that follows its files as they change, move and go.

use super::{add, assert_idle, remove, rename, rows, stores};
use crate::Sandbox;

const TABLE: &str = "CREATE TABLE t (k int, n int, path text)";
const SOURCE: &str = "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint \
                      true, file_column 'path', on_change 'replace', on_delete 'remove');";

fn mirror() -> String {
    format!("{SOURCE} INSERT INTO pg.t SELECT k, n, path FROM s")
}

#[test]
fn a_table_follows_its_files() {
    for sandbox in &stores(TABLE) {
        add(sandbox, "a", "1,5 2,6");
        add(sandbox, "b", "3,7");
        sandbox.ok(&mirror());

        add(sandbox, "a", "1,50");
        sandbox.ok(&mirror());
        assert_eq!(rows(sandbox), "1,50 3,7");

        rename(sandbox, "in/b.csv", "in/done/b.csv");
        sandbox.ok(&mirror());
        assert_eq!(
            sandbox.sql("SELECT path FROM t WHERE k = 3"),
            "in/done/b.csv"
        );

        remove(sandbox, "done/b");
        sandbox.ok(&mirror());
        assert_idle(sandbox, &mirror());
        assert_eq!(rows(sandbox), "1,50");
    }
}

#[test]
fn a_run_that_fails_removes_nothing() {
    let sandbox = Sandbox::with(TABLE);
    add(&sandbox, "a", "1,5");
    add(&sandbox, "b", "2,6");
    sandbox.ok(&mirror());
    add(&sandbox, "a", "1,five");
    remove(&sandbox, "b");
    sandbox.refuses(&mirror(), &["five"]);
    assert_eq!(rows(&sandbox), "1,5 2,6");
}

#[test]
fn a_location_that_is_empty_or_missing_removes_nothing_unless_that_is_allowed() {
    let sandbox = Sandbox::with(TABLE);
    add(&sandbox, "a", "1,5");
    sandbox.ok(&mirror());
    remove(&sandbox, "a");
    sandbox.ok(&mirror()).said(&["allow_empty_overwrite"]);
    std::fs::remove_dir(sandbox.path("in")).unwrap();
    sandbox.refuses(&mirror(), &["in/"]);
    assert_eq!(rows(&sandbox), "1,5");
    sandbox.ok(&format!(
        "SET pramen.allow_empty_overwrite = true; {}",
        mirror()
    ));
    assert_eq!(rows(&sandbox), "");
}

#[test]
fn a_write_that_cannot_tell_a_files_rows_is_refused() {
    let sandbox = Sandbox::with(TABLE);
    add(&sandbox, "a", "1,5");
    for write in [
        "INSERT INTO pg.t (k, n) SELECT k, n FROM s",
        "INSERT INTO pg.t SELECT k, n, upper(path) FROM s",
        "INSERT INTO pg.t SELECT k, sum(n), min(path) FROM s GROUP BY k",
        "COPY s TO 'out/' STORED AS CSV",
    ] {
        sandbox.refuses(&format!("{SOURCE} {write}"), &["on_"]);
    }
}
