//! Text files that grow.

use std::io::Write;
use std::time::{Duration, SystemTime};

use super::{ROWS, add, append, assert_idle, rename, rows, stores};
use crate::{Sandbox, wait_for};

fn extend(sandbox: &Sandbox, name: &str, text: &str) {
    let path = sandbox.path(&format!("in/{name}.csv"));
    let mut file = std::fs::File::options().append(true).open(path).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

#[test]
fn a_file_that_has_grown_gives_its_new_lines() {
    for sandbox in &stores(ROWS) {
        add(sandbox, "a", "1,5");
        sandbox.ok(&append());
        extend(sandbox, "a", "2,6\n");
        assert_eq!(sandbox.ok(&append()).report("rows_written"), "1");
        assert_idle(sandbox, &append());
        assert_eq!(rows(sandbox), "1,5 2,6");
    }
}

#[test]
fn a_large_file_that_has_grown_names_the_true_line_of_a_bad_row() {
    let sandbox = Sandbox::with(ROWS);
    add(&sandbox, "a", "1,5 ".repeat(400_000).trim_end());
    sandbox.ok(&append());
    extend(&sandbox, "a", &"2,6\n".repeat(400_000));
    sandbox.ok(&append());
    let counts = sandbox.sql("SELECT k, count(*) FROM t GROUP BY k ORDER BY k");
    assert_eq!(counts, "1|400000\n2|400000");
    extend(&sandbox, "a", "3,7\n3,7,7\n");
    sandbox.refuses(&append(), &["800003"]);
}

#[test]
fn a_file_whose_last_line_had_no_end_has_changed() {
    let sandbox = Sandbox::with(ROWS);
    sandbox.write("in/a.csv", "k,n\n2,12");
    sandbox.ok(&append());
    extend(&sandbox, "a", "345\n");
    sandbox.refuses(&append(), &["has changed"]);
}

#[test]
fn an_explicit_on_change_keeps_its_meaning() {
    for (choice, expected) in [("skip", "1,5"), ("reload", "1,5 1,5 2,6")] {
        let sandbox = Sandbox::with(ROWS);
        let job = append().replace("true", &format!("true, on_change '{choice}'"));
        add(&sandbox, "a", "1,5");
        sandbox.ok(&job);
        extend(&sandbox, "a", "2,6\n");
        sandbox.ok(&job);
        assert_eq!(rows(&sandbox), expected);
    }
}

#[test]
fn a_log_that_is_rotated_gives_each_line_once() {
    for sandbox in &stores(ROWS) {
        add(sandbox, "log", "1,5");
        sandbox.ok(&append());
        extend(sandbox, "log", "2,6\n");
        rename(sandbox, "in/log.csv", "in/log.1.csv");
        add(sandbox, "log", "3,7");
        sandbox.ok(&append());
        assert_idle(sandbox, &append());
        assert_eq!(rows(sandbox), "1,5 2,6 3,7");
    }
}

#[test]
fn a_watch_waits_for_the_end_of_a_stalled_line() {
    let sandbox = Sandbox::with(ROWS);
    sandbox.write("in/a.csv", "k,n\n2,12");
    let stalled = std::fs::File::open(sandbox.path("in/a.csv")).unwrap();
    stalled
        .set_modified(SystemTime::now() - Duration::from_secs(5))
        .unwrap();
    add(&sandbox, "b", "1,5");
    let _watch = sandbox.start_with(&append(), &["--watch", "50ms", "--quiet"]);
    wait_for("the whole file", || !rows(&sandbox).is_empty());
    assert_eq!(rows(&sandbox), "1,5");
    extend(&sandbox, "a", "345\n");
    wait_for("the stalled file", || rows(&sandbox) == "1,5 2,12345");
}
