//! The same answers under rollback and on a cluster.

use super::{ROWS, TOTALS, add, append, job, rename, rows};
use crate::Sandbox;
use crate::sandbox::Outcome;
use crate::workers::{Worker, using};

const SUMS: &str = "INSERT OR REPLACE INTO pg.t SELECT k, sum(n) FROM s GROUP BY k";

fn run_undoably(sandbox: &Sandbox, job: &str) -> String {
    let job = format!("SET pramen.rollback = true; {job}");
    sandbox.ok(&job).report("run_id")
}

pub(super) fn roll_back(sandbox: &Sandbox, run: &str) -> Outcome {
    Outcome::of(sandbox.command(&["rollback", run]).output().unwrap())
}

#[test]
fn a_total_is_rolled_back_and_computed_again() {
    let sandbox = Sandbox::with(TOTALS);
    add(&sandbox, "a", "1,5");
    let first = run_undoably(&sandbox, &job(SUMS));
    add(&sandbox, "b", "1,7");
    let second = run_undoably(&sandbox, &job(SUMS));
    roll_back(&sandbox, &first).failed(3, &[]);
    roll_back(&sandbox, &second).succeeded();
    assert_eq!(rows(&sandbox), "1,5");
    sandbox.ok(&job(SUMS));
    assert_eq!(rows(&sandbox), "1,12");
}

#[test]
fn the_new_lines_of_a_file_are_rolled_back_wherever_it_has_moved() {
    let sandbox = Sandbox::with(ROWS);
    add(&sandbox, "a", "1,5");
    let first = run_undoably(&sandbox, &append());
    add(&sandbox, "a", "1,5 2,6");
    let second = run_undoably(&sandbox, &append());
    rename(&sandbox, "in/a.csv", "in/done/a.csv");
    sandbox.ok(&append());
    roll_back(&sandbox, &first).failed(3, &[]);
    roll_back(&sandbox, &second).succeeded();
    assert_eq!(rows(&sandbox), "1,5");
    sandbox.ok(&append());
    assert_eq!(rows(&sandbox), "1,5 2,6");
}

#[test]
fn a_files_first_lines_are_not_rolled_back_from_under_its_later_ones() {
    let sandbox = Sandbox::with(ROWS);
    add(&sandbox, "a", "1,5");
    let first = run_undoably(&sandbox, &append());
    add(&sandbox, "a", "1,5 2,6");
    sandbox.ok(&append());
    roll_back(&sandbox, &first).failed(3, &[]);
    assert_eq!(rows(&sandbox), "1,5 2,6");
}

#[test]
fn a_mirror_is_rolled_back() {
    let sandbox = Sandbox::with("CREATE TABLE t (k int PRIMARY KEY, n int, path text)");
    let job = job("INSERT INTO pg.t SELECT k, n, path FROM s").replace(
        "true",
        "true, file_column 'path', on_change 'replace', on_delete 'remove'",
    );
    add(&sandbox, "a", "1,5");
    add(&sandbox, "b", "2,6");
    run_undoably(&sandbox, &job);
    add(&sandbox, "a", "1,50");
    super::remove(&sandbox, "b");
    let second = run_undoably(&sandbox, &job);
    roll_back(&sandbox, &second).succeeded();
    assert_eq!(rows(&sandbox), "1,5 2,6");
    sandbox.ok(&job);
    assert_eq!(rows(&sandbox), "1,50");
}

#[test]
fn workers_read_new_lines_and_whole_groups_and_learn_the_files_content() {
    for (table, write, expected) in [
        (ROWS, "INSERT INTO pg.t FROM s", "1,5 1,7 2,1 2,6"),
        (TOTALS, SUMS, "1,12 2,7"),
    ] {
        let sandbox = Sandbox::with(table);
        let workers = [(); 2].map(|()| Worker::of(&sandbox));
        let job = format!("{} {}", using(&workers), job(write));
        add(&sandbox, "a", "1,5");
        add(&sandbox, "b", "2,6");
        sandbox.ok(&job);
        add(&sandbox, "a", "1,5 1,7");
        rename(&sandbox, "in/b.csv", "in/done/b.csv");
        add(&sandbox, "c", "2,1");
        sandbox.ok(&job);
        assert_eq!(rows(&sandbox), expected);
    }
}
