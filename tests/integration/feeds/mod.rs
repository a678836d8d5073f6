//! The statements that keep a table in step with a feed.

mod bad_files;
mod bad_rows;
mod dropped_rows;
mod evolution;
mod generated;
mod in_place;
mod merge;
mod partial_indexes;
mod reports;
mod reuse;
mod row_tests;
mod scattered;

use crate::Sandbox;

const TABLE: &str =
    "CREATE TABLE t (k int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 10), (2, 20), (3, 30)";

/// A sandbox with the table `t`, and a file `s.csv` of `k` and `n`. `rows` have spaces between
/// them.
fn with_file(rows: &str) -> Sandbox {
    let sandbox = Sandbox::with(TABLE);
    sandbox.write("s.csv", format!("k,n\n{}\n", rows.replace(' ', "\n")));
    sandbox
}

/// The rows of `t`, in the form that [`with_file`] takes.
#[track_caller]
fn rows(sandbox: &Sandbox) -> String {
    sandbox.sql("SELECT coalesce(string_agg(concat(k, ',', n), ' ' ORDER BY k, n), '') FROM t")
}

#[track_caller]
fn roll_back(sandbox: &Sandbox, run: &str) {
    let output = sandbox.command(&["rollback", run]).output().unwrap();
    crate::sandbox::Outcome::of(output).succeeded();
}
