//! However the files arrive and however often the job runs, the target equals a rebuild.

mod content;
mod deletes;
mod filters;
mod generated;
mod groups;
mod growth;
mod mirroring;
mod settings;
mod staging;
mod targets;
mod types;

use crate::Sandbox;
use crate::checkpoints::use_log;

const SOURCE: &str =
    "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint true);";

const ROWS: &str = "CREATE TABLE t (k int, n int)";
const TOTALS: &str = "CREATE TABLE t (k int PRIMARY KEY, n int)";

/// A job of `statements` over the source `s`.
fn job(statements: &str) -> String {
    format!("{SOURCE} {statements}")
}

/// A job that appends the files' rows to `t`.
fn append() -> String {
    job("INSERT INTO pg.t SELECT k, n FROM s")
}

/// Writes a CSV file of `k` and `n` into the source's folder. `rows` have spaces between them.
fn add(sandbox: &Sandbox, name: &str, rows: &str) {
    let lines = rows.replace(' ', "\n");
    sandbox.write(&format!("in/{name}.csv"), format!("k,n\n{lines}\n"));
}

fn remove(sandbox: &Sandbox, name: &str) {
    std::fs::remove_file(sandbox.path(&format!("in/{name}.csv"))).unwrap();
}

fn rename(sandbox: &Sandbox, from: &str, to: &str) {
    std::fs::create_dir_all(sandbox.path(to).parent().unwrap()).unwrap();
    std::fs::rename(sandbox.path(from), sandbox.path(to)).unwrap();
}

/// The rows of `t`, in the form that [`add`] takes.
#[track_caller]
fn rows(sandbox: &Sandbox) -> String {
    sandbox.sql("SELECT coalesce(string_agg(concat(k, ',', n), ' ' ORDER BY k, n), '') FROM t")
}

#[track_caller]
fn assert_idle(sandbox: &Sandbox, job: &str) {
    let report = sandbox.ok(job).report("status files_read");
    assert_eq!(report, "nothing_to_do 0", "{job}");
}

/// A sandbox for each store of checkpoints, with the tables of `setup`.
fn stores(setup: &str) -> [Sandbox; 2] {
    let both = [Sandbox::with(setup), Sandbox::with(setup)];
    use_log(&both[1]);
    both
}
