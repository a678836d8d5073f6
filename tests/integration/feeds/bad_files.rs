//! `on_bad_file 'skip'`.

use serde_json::json;

use super::{rows, with_file};
use crate::{Sandbox, csv, gzip};

const LOAD: &str = "INSERT INTO pg.t SELECT k, n FROM s";

fn source(options: &str) -> String {
    format!(
        "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' OPTIONS (on_bad_file \
         'skip'{options});"
    )
}

/// A compressed file that breaks off after many good rows.
fn cut_short() -> Vec<u8> {
    let whole = gzip(csv("k,n", 100..300_000, |k| format!("{k},{k}")).as_bytes());
    whole[..whole.len() - 100].to_vec()
}

fn rejects(sandbox: &Sandbox) -> String {
    sandbox.sql("SELECT string_agg(record, ' ' ORDER BY id) FROM pramen.rejects")
}

#[test]
fn a_bad_file_gives_no_row_is_reported_once_and_is_loaded_when_it_changes() {
    let sandbox = Sandbox::with("CREATE TABLE t (k int, n int)");
    let job = format!("{} {LOAD}", source(", checkpoint true"));
    sandbox.write("in/a.csv", "k,n\n1,1\n");
    sandbox.write("in/b.csv.gz", cut_short());

    let first = sandbox.ok(&job).said(&["in/b.csv.gz is set aside"]);
    first.assert_report(json!({"rows_written": 1, "files_read": 1, "files_rejected": 1}));
    assert_eq!(
        first.report("files/0/path files/1/path"),
        "in/a.csv in/b.csv.gz"
    );
    assert!(first.report("files/1/error").contains("damaged"));

    sandbox
        .ok(&job)
        .assert_report(json!({"status": "nothing_to_do", "files_rejected": 0}));
    assert_eq!(rejects(&sandbox), "in/b.csv.gz");

    sandbox.write("in/b.csv.gz", gzip(b"k,n\n2,2\n"));
    sandbox.ok(&job);
    assert_eq!(rows(&sandbox), "1,1 2,2");
}

#[test]
fn a_bad_file_is_tried_again_when_the_job_or_the_table_could_take_it() {
    let sandbox = Sandbox::with("CREATE TABLE t (k int, n int)");
    let job = format!("{} {LOAD}", source(", checkpoint true"));
    sandbox.write("in/a.csv", "k,n\n1,1\n2,5000000000\n");
    sandbox
        .ok(&job)
        .assert_report(json!({"status": "committed", "files_rejected": 1}));

    sandbox.sql("ALTER TABLE t ALTER n TYPE bigint");
    sandbox.ok(&job);
    assert_eq!(rows(&sandbox), "1,1 2,5000000000");
}

#[test]
fn a_file_that_tells_no_columns_is_skipped_in_a_query_and_uses_up_no_quota() {
    let sandbox = Sandbox::with("CREATE TABLE t (k int, n int)");
    sandbox.write("in/a.parquet", "not parquet");
    sandbox.ok("COPY (SELECT 1 AS k, 2 AS n) TO 'in/b.parquet'");
    let source = "CREATE EXTERNAL TABLE s STORED AS PARQUET LOCATION 'in/' \
        OPTIONS (on_bad_file 'skip', checkpoint true, max_files 1);";

    assert_eq!(sandbox.rows(&format!("{source} SELECT * FROM s")), "1,2");
    sandbox.ok(&format!("{source} {LOAD}"));
    assert_eq!(rows(&sandbox), "1,2");
}

#[test]
fn a_bad_file_is_never_taken_for_absent() {
    let sandbox = with_file("");
    sandbox.write("in/a.csv", "k,n\n1,1\n");
    sandbox.write("in/b.csv.gz", cut_short());
    for statement in [
        "INSERT OVERWRITE pg.t SELECT * FROM s",
        "CREATE OR REPLACE TABLE pg.t AS SELECT * FROM s",
        "DELETE FROM pg.t WHERE k NOT IN (SELECT k FROM s)",
        "MERGE INTO pg.t USING s ON t.k = s.k WHEN NOT MATCHED BY SOURCE THEN DELETE",
        "DELETE FROM pg.t WHERE k < 3; INSERT INTO pg.t SELECT * FROM s WHERE k < 3",
        "CREATE TEMP TABLE m AS SELECT * FROM s; INSERT OVERWRITE pg.t SELECT * FROM m",
    ] {
        sandbox.refuses(
            &format!("{} {statement}", source("")),
            &["in/b.csv.gz", "cannot be read"],
        );
        assert_eq!(rows(&sandbox), "1,10 2,20 3,30");
    }
}

#[test]
fn a_mirrored_file_that_goes_bad_keeps_its_old_rows() {
    let sandbox = Sandbox::with("CREATE TABLE t (k int, n int, file text)");
    let options = ", checkpoint true, file_column 'file', on_change 'replace', on_delete 'remove'";
    let job = format!("{} INSERT INTO pg.t SELECT * FROM s", source(options));
    sandbox.write("in/a.csv", "k,n\n1,1\n");
    sandbox.ok(&job);

    sandbox.write("in/a.csv", "k,n\n1,2\n2,\"open\n");
    sandbox.write("in/b.csv", "k,n\n3,3\n");
    for _ in 0..2 {
        sandbox.ok(&job);
        assert_eq!(rows(&sandbox), "1,1 3,3");
    }

    sandbox.write("in/a.csv", "k,n\n1,4\n2,5\n");
    sandbox.ok(&job);
    assert_eq!(rows(&sandbox), "1,4 2,5 3,3");
}

#[test]
fn a_delete_that_compares_its_table_with_a_source_needs_every_file() {
    let sandbox = with_file("");
    sandbox.write("in/a.csv", "k,n\n1,1\n");
    sandbox.write("in/b.csv", "k,n\n2,\"1\n3,3\n");
    sandbox.refuses(
        "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' OPTIONS (on_bad_file 'skip'); \
         DELETE FROM pg.t WHERE k IN (SELECT k FROM pg.t EXCEPT SELECT k FROM s)",
        &["in/b.csv", "absent"],
    );
}
