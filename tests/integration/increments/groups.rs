//! Aggregates, windows and `DISTINCT`, whose rows depend on several files.

use std::sync::Arc;

use pramen::datafusion::arrow::array::Int64Array;

use super::{ROWS, TOTALS, add, assert_idle, job, remove, rows, stores};
use crate::{Sandbox, write_columns};

const SUMS: &str = "SELECT k, sum(n) AS n FROM s GROUP BY k";

fn upsert(query: &str) -> String {
    job(&format!("INSERT OR REPLACE INTO pg.t {query}"))
}

#[test]
fn a_late_file_gives_the_total_of_all_the_files_by_any_write() {
    let writes = [
        format!("INSERT OR REPLACE INTO pg.t {SUMS}"),
        format!("UPDATE pg.t SET n = q.n FROM ({SUMS}) q WHERE t.k = q.k"),
        format!("DELETE FROM pg.t WHERE k IN (SELECT k FROM s); INSERT INTO pg.t {SUMS}"),
        "INSERT OR REPLACE INTO pg.t SELECT k, sum(n) OVER (PARTITION BY k) FROM s".to_owned(),
        format!(
            "CREATE SPOOL b; INSERT INTO b {SUMS}; DRAIN b AS INSERT OR REPLACE INTO pg.t FROM b"
        ),
        format!(
            "INSERT INTO pg.t {SUMS} ON CONFLICT (k) DO UPDATE SET n = excluded.n + 0 * \
             length('import.')"
        ),
        format!("INSERT INTO pg.t {SUMS} ON CONFLICT (k) DO UPDATE SET n = t.n + excluded.n"),
        format!(
            "INSERT INTO pg.t {SUMS} ON CONFLICT (k) DO UPDATE SET n = excluded.n, k = t.k + 0"
        ),
    ];
    for write in &writes {
        for sandbox in &stores(&format!("{TOTALS}; INSERT INTO t VALUES (1, 0), (2, 0)")) {
            add(sandbox, "a", "1,5 2,1");
            sandbox.ok(&job(write));
            add(sandbox, "b", "1,7");
            sandbox.ok(&job(write));
            assert_idle(sandbox, &job(write));
            assert_eq!(rows(sandbox), "1,12 2,1", "{write}");
        }
    }
}

#[test]
fn a_total_that_lacks_an_archived_file_is_an_error_but_a_new_key_is_not() {
    for sandbox in &stores(TOTALS) {
        add(sandbox, "a", "1,5");
        sandbox.ok(&upsert(SUMS));
        remove(sandbox, "a");
        add(sandbox, "b", "2,3");
        sandbox.ok(&upsert(SUMS));
        // The new part equals the old total, which does not make it the whole.
        add(sandbox, "c", "1,5");
        sandbox.refuses(&upsert(SUMS), &["in/a.csv", "n = t.n + excluded.n"]);
        assert_eq!(rows(sandbox), "1,5 2,3");
    }
}

#[test]
fn an_upsert_with_where_true_takes_each_runs_part() {
    let sandbox = Sandbox::with(TOTALS);
    let job = job(&format!(
        "INSERT INTO pg.t {SUMS} ON CONFLICT (k) DO UPDATE SET n = excluded.n WHERE true"
    ));
    for (name, row) in [("a", "1,5"), ("b", "1,7")] {
        add(&sandbox, name, row);
        sandbox.ok(&job);
    }
    assert_eq!(rows(&sandbox), "1,7");
}

#[test]
fn a_least_value_and_a_latest_row_do_not_depend_on_the_order_of_arrival() {
    for query in [
        "SELECT k, min(n) FROM s GROUP BY k",
        "SELECT DISTINCT ON (k) k, n FROM s ORDER BY k, n",
        "SELECT k, n FROM s QUALIFY row_number() OVER (PARTITION BY k ORDER BY n) = 1",
        "SELECT k, n FROM s ORDER BY n DESC",
    ] {
        let sandbox = Sandbox::with(TOTALS);
        add(&sandbox, "a", "1,5 2,5");
        sandbox.ok(&upsert(query));
        add(&sandbox, "b", "1,7 2,3");
        sandbox.ok(&upsert(query));
        assert_eq!(rows(&sandbox), "1,5 2,3", "{query}");
    }
}

#[test]
fn a_latest_row_needs_no_earlier_file_if_the_table_has_its_order() {
    let sandbox = Sandbox::with(TOTALS);
    let job = upsert("SELECT DISTINCT ON (k) k, n FROM s ORDER BY k, n DESC");
    add(&sandbox, "a", "1,5 2,5");
    sandbox.ok(&job);
    remove(&sandbox, "a");
    add(&sandbox, "b", "1,7 2,3");
    sandbox.ok(&job);
    assert_eq!(rows(&sandbox), "1,7 2,5");
}

#[test]
fn a_late_row_of_a_feed_neither_deletes_a_live_key_nor_revives_a_deleted_one() {
    // An even version marks its key as deleted.
    let latest = "(SELECT DISTINCT ON (k) k, n FROM s ORDER BY k, n DESC) latest";
    for statements in [
        format!(
            "INSERT OR REPLACE INTO pg.t SELECT * FROM {latest} WHERE n % 2 = 1; \
             DELETE FROM pg.t WHERE k IN (SELECT k FROM {latest} WHERE n % 2 = 0)"
        ),
        format!(
            "INSERT OR REPLACE INTO pg.t SELECT * FROM {latest}; DELETE FROM pg.t WHERE n % 2 = 0"
        ),
    ] {
        let sandbox = Sandbox::with(TOTALS);
        for (name, added) in [("a", "1,5 2,6"), ("b", "1,2 2,3")] {
            add(&sandbox, name, added);
            sandbox.ok(&job(&statements));
        }
        assert_eq!(rows(&sandbox), "1,5", "{statements}");
    }
}

#[test]
fn a_reloaded_file_leaves_the_totals_that_only_its_old_rows_were_in() {
    let sandbox = Sandbox::with(TOTALS);
    let job = upsert(SUMS).replace("true", "true, on_change 'reload'");
    add(&sandbox, "a", "1,1 2,1");
    add(&sandbox, "b", "1,5 2,5");
    sandbox.ok(&job);
    add(&sandbox, "a", "1,2");
    sandbox.ok(&job);
    assert_eq!(rows(&sandbox), "1,7 2,5");
}

#[test]
fn a_drain_that_replaces_totals_is_refused_before_it_writes() {
    let sandbox = Sandbox::with(TOTALS);
    add(&sandbox, "a", "1,1");
    add(&sandbox, "b", "1,2");
    let job = job("CREATE SPOOL b; INSERT INTO b FROM s; \
         DRAIN b AS INSERT OR REPLACE INTO pg.t SELECT k, sum(n) FROM b GROUP BY k");
    sandbox.refuses(&job, &["t.n + excluded.n"]);
    assert_eq!(rows(&sandbox), "");
}

#[test]
fn an_append_of_distinct_rows_adds_each_once() {
    let sandbox = Sandbox::with(ROWS);
    let job = job("INSERT INTO pg.t SELECT DISTINCT k, n FROM s");
    for (name, added) in [("a", "1,5 1,5 2,"), ("b", "1,5 1,7 2,")] {
        add(&sandbox, name, added);
        sandbox.ok(&job);
    }
    assert_eq!(rows(&sandbox), "1,5 1,7 2,");
}

#[test]
fn an_append_of_a_window_is_refused_once_two_files_share_a_partition() {
    let sandbox = Sandbox::with(ROWS);
    let over = |window| {
        job(&format!(
            "INSERT INTO pg.t SELECT k, row_number() OVER ({window}) FROM s"
        ))
    };
    add(&sandbox, "a", "1,5 1,6");
    sandbox.refuses(&over("ORDER BY n"), &["all the files", "INSERT OVERWRITE"]);
    let by_key = over("PARTITION BY k ORDER BY n");
    sandbox.ok(&by_key);
    add(&sandbox, "b", "2,5");
    sandbox.ok(&by_key);
    add(&sandbox, "c", "1,1");
    sandbox.refuses(&by_key, &["same partition", "INSERT OR REPLACE"]);
    assert_eq!(rows(&sandbox), "1,1 1,2 2,1");
}

#[test]
fn a_filter_on_a_total_is_refused_only_if_it_can_turn_false() {
    let sandbox = Sandbox::with(TOTALS);
    add(&sandbox, "a", "1,5 2,1");
    let falling = upsert(&format!("{SUMS} HAVING sum(n) < 9"));
    sandbox.refuses(&falling, &["take a row out", "view"]);
    for write in [
        format!("UPDATE pg.t SET n = q.n FROM ({SUMS}) q WHERE t.k = q.k AND q.n < 9"),
        format!(
            "INSERT OR REPLACE INTO pg.t {SUMS} HAVING sum(n) < 9; DELETE FROM pg.t WHERE k IN (SELECT n FROM s)"
        ),
    ] {
        sandbox.refuses(&job(&write), &["take a row out"]);
    }
    let rising = upsert(&format!("{SUMS} HAVING count(*) > 1"));
    sandbox.ok(&rising);
    add(&sandbox, "b", "1,7");
    sandbox.ok(&rising);
    assert_eq!(rows(&sandbox), "1,12");
}

#[test]
fn only_the_folders_of_the_touched_groups_are_read_again() {
    let sandbox = Sandbox::with(TOTALS);
    let job = upsert("SELECT day, sum(n) FROM s GROUP BY day");
    for day in 1..=4 {
        add(&sandbox, &format!("day={day}/a"), "0,5");
    }
    sandbox.ok(&job);
    remove(&sandbox, "day=1/a");
    add(&sandbox, "day=3/b", "0,7");
    assert_eq!(sandbox.ok(&job).report("files_read rows_written"), "2 1");
    assert_eq!(rows(&sandbox), "1,5 2,5 3,12 4,5");
}

#[test]
fn parquet_files_whose_statistics_rule_out_the_touched_groups_are_not_read_again() {
    let sandbox = Sandbox::with(TOTALS);
    let job = format!(
        "CREATE EXTERNAL TABLE s STORED AS PARQUET LOCATION 'in/' OPTIONS (checkpoint true); \
         INSERT OR REPLACE INTO pg.t SELECT coalesce(k, 0), n FROM ({SUMS})"
    );
    let add = |name: &str, keys: &[Option<i64>]| {
        let ones = Arc::new(Int64Array::from(vec![1; keys.len()]));
        let keys = Arc::new(Int64Array::from(keys.to_vec()));
        write_columns(
            &sandbox,
            &format!("in/{name}.parquet"),
            vec![("k", keys), ("n", ones)],
        );
    };
    add("a", &[Some(1), Some(2)]);
    add("b", &[Some(2), Some(3)]);
    add("c", &[Some(4), None]);
    sandbox.ok(&job);
    add("d", &[Some(3)]);
    assert_eq!(sandbox.ok(&job).report("files_read"), "2");
    add("e", &[None]);
    assert_eq!(sandbox.ok(&job).report("files_read"), "2");
    assert_eq!(rows(&sandbox), "0,2 1,1 2,2 3,2 4,1");
}

#[test]
fn the_dry_run_and_explain_say_what_a_write_reads_and_why() {
    let sandbox = Sandbox::with(TOTALS);
    add(&sandbox, "a", "1,5");
    let cases = [
        (
            "INSERT INTO pg.t FROM s",
            "reads the new files: their rows do not depend",
        ),
        (&format!("INSERT INTO pg.t {SUMS}"), "each run's part"),
        (
            &format!("INSERT OR REPLACE INTO pg.t {SUMS}"),
            "and the earlier ones that may share a group",
        ),
        (
            "INSERT OR REPLACE INTO pg.t SELECT * FROM s ORDER BY n",
            "which is the latest of a key",
        ),
        ("INSERT OVERWRITE pg.t FROM s", "reads all the files"),
    ];
    for (write, reason) in cases {
        let explained = sandbox.ok(&job(&format!("EXPLAIN {write}"))).stdout;
        assert!(explained.contains(reason), "{explained}");
        let dry = sandbox
            .start_with(&job(write), &["--dry-run"])
            .finish()
            .succeeded();
        let said = dry.stdout + &dry.stderr;
        assert!(said.contains(reason), "{said}");
    }
    assert_eq!(rows(&sandbox), "");
}
