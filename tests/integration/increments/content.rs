//! A file is known by its content as well as by its place.

use std::time::SystemTime;

use super::{ROWS, add, append, assert_idle, remove, rename, rows, stores};
use crate::object_store::with_s3;
use crate::{Sandbox, gzip};

#[track_caller]
fn assert_nothing_is_loaded(sandbox: &Sandbox, job: &str) {
    assert_eq!(sandbox.ok(job).report("status"), "nothing_to_do");
    assert_idle(sandbox, job);
}

#[test]
fn a_loaded_file_is_not_loaded_again_wherever_it_goes() {
    for sandbox in &stores(ROWS) {
        add(sandbox, "a", "1,5");
        sandbox.ok(&append());

        let file = std::fs::File::open(sandbox.path("in/a.csv")).unwrap();
        file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_nothing_is_loaded(sandbox, &append());

        rename(sandbox, "in/a.csv", "in/done/a.csv");
        assert_nothing_is_loaded(sandbox, &append());

        rename(sandbox, "in/done/a.csv", "in/b.csv");
        assert_nothing_is_loaded(sandbox, &append());

        for link in [std::os::unix::fs::symlink, std::fs::hard_link] {
            link(sandbox.path("in/b.csv"), sandbox.path("in/latest.csv")).unwrap();
            assert_nothing_is_loaded(sandbox, &append());
            remove(sandbox, "latest");
        }

        sandbox.write("in/b.csv.gz", gzip(b"k,n\n1,5\n"));
        remove(sandbox, "b");
        assert_nothing_is_loaded(sandbox, &append());

        rename(sandbox, "in", "elsewhere");
        assert_nothing_is_loaded(sandbox, &append().replace("'in/'", "'elsewhere/'"));
        assert_eq!(rows(sandbox), "1,5");
    }
}

#[test]
fn each_of_many_files_is_recorded_once_and_with_its_content() {
    let sandbox = Sandbox::with(ROWS);
    for number in 0..200 {
        add(&sandbox, &number.to_string(), &format!("{number},1"));
    }
    let job = format!("{}; INSERT INTO pg.t SELECT k, n FROM s", append());
    for running in [sandbox.start(&job), sandbox.start(&job)] {
        running.finish().succeeded();
    }
    rename(&sandbox, "in", "elsewhere");
    assert_nothing_is_loaded(&sandbox, &job.replace("'in/'", "'elsewhere/'"));
    assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "400");
}

#[test]
fn two_equal_files_are_two() {
    for sandbox in &stores(ROWS) {
        add(sandbox, "monday", "1,5");
        sandbox.ok(&append());
        add(sandbox, "copies/monday", "1,5");
        sandbox.ok(&append());
        add(sandbox, "tuesday", "1,5");
        remove(sandbox, "monday");
        sandbox.ok(&append());
        assert_eq!(rows(sandbox), "1,5 1,5 1,5");
    }
}

#[test]
fn a_file_with_other_folder_columns_is_another_file() {
    let sandbox = Sandbox::with(ROWS);
    add(&sandbox, "day=1/a", "1,5");
    sandbox.ok(&append());
    rename(&sandbox, "in/day=1/a.csv", "in/day=2/a.csv");
    sandbox.ok(&append());
    assert_eq!(rows(&sandbox), "1,5 1,5");
}

#[test]
fn a_file_with_other_content_of_the_same_size_has_changed() {
    let sandbox = Sandbox::with(ROWS);
    let many = "1,5 ".repeat(5000);
    add(&sandbox, "a", &format!("{many}2,6"));
    sandbox.ok(&append());
    add(&sandbox, "a", &format!("{many}2,7"));
    sandbox.refuses(&append(), &["in/a.csv", "has changed"]);
}

#[test]
fn an_object_that_is_moved_within_a_bucket_is_not_loaded_again() {
    let (sandbox, _proxy, _server) = with_s3(ROWS);
    let job = append().replace("'in/'", "'s3://bucket/in/'");
    sandbox.write("s3/bucket/in/a.csv", "k,n\n1,5\n");
    sandbox.ok(&job);
    sandbox.write("s3/bucket/in/done/a.csv", "k,n\n1,5\n");
    std::fs::remove_file(sandbox.path("s3/bucket/in/a.csv")).unwrap();
    assert_nothing_is_loaded(&sandbox, &job);
    assert_eq!(rows(&sandbox), "1,5");
}
