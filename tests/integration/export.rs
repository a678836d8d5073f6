//! `COPY ... TO`.

use crate::Sandbox;

#[test]
fn what_is_copied_out_reads_back_the_same() {
    let sandbox = Sandbox::new();
    let rows = r#"SELECT * FROM (VALUES (1, E'a,"b"\nc', 12345678901234567.89, TIMESTAMPTZ '2030-01-02 03:04:05.678'), (2, '', NULL, NULL), (3, NULL, NULL, NULL)) t (id, s, d, at)"#;
    let expected = sandbox.ok(rows).stdout;
    for name in [
        "a.parquet",
        "a.arrow",
        "a.csv",
        "a.tsv",
        "a.csv.gz",
        "a.json",
        "a.ndjson.zst",
    ] {
        assert_eq!(
            sandbox
                .ok(&format!(
                    "COPY (SELECT 0 AS old) TO 'out/{name}'; COMMIT; COPY ({rows}) TO 'out/{name}'"
                ))
                .report("rows_written"),
            "3"
        );
        assert_eq!(
            sandbox.ok(&format!("SELECT * FROM 'out/{name}'")).stdout,
            expected,
            "{name}"
        );
    }
    assert_eq!(sandbox.path("out").read_dir().unwrap().count(), 7);
    sandbox.ok(
        "COPY (SELECT 1 AS a, NULL AS b) TO 'x.txt' STORED AS CSV OPTIONS (delimiter ';', header \
         false, null 'NA')",
    );
    assert_eq!(
        std::fs::read_to_string(sandbox.path("x.txt")).unwrap(),
        "1;NA\n"
    );
}

#[test]
fn a_folder_gains_whole_new_files_for_new_input_only() {
    let sandbox = Sandbox::new();
    let job = "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in' OPTIONS (checkpoint true); \
               COPY s TO 'out/' STORED AS JSON PARTITIONED BY (k); COPY s TO 'all.csv'";
    for (name, rows) in [
        ("a", "k,n\n../x,1\n,2\n"),
        ("b", "k,n\n../x,3\n"),
        ("c", "k,n\n"),
    ] {
        sandbox.write(&format!("in/{name}.csv"), rows);
        sandbox.ok(job);
        sandbox.ok(job);
    }
    assert_eq!(
        sandbox.rows("SELECT k, n FROM 'out/**/*.json' ORDER BY n"),
        "../x,1\n,2\n../x,3"
    );
    assert_eq!(sandbox.path("out/k=..%2Fx").read_dir().unwrap().count(), 2);
    assert_eq!(sandbox.rows("SELECT sum(n) FROM 'all.csv'"), "6");
}
