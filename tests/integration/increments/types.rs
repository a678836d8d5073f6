//! Undeclared columns, whose values call for another type in one file than in the next.

use super::settings::roll_back;
use super::{add, job, remove, rows, stores};
use crate::Sandbox;

const FRACTIONS: &str = "CREATE TABLE t (k int, n float8)";

fn load(value: &str) -> String {
    job(&format!("INSERT INTO pg.t SELECT k, {value} FROM s"))
}

#[test]
fn a_file_of_whole_numbers_is_read_as_the_earlier_fractions_were() {
    for sandbox in &stores(FRACTIONS) {
        add(sandbox, "a", "1,0.5");
        sandbox.ok(&load("n / 2"));
        remove(sandbox, "a");

        add(sandbox, "b", "2,5");
        sandbox.ok(&load("n / 2"));
        add(sandbox, "c", "3,");
        sandbox.ok(&load("n / 2"));

        assert_eq!(rows(sandbox), "1,0.25 2,2.5 3,");
    }
}

#[test]
fn a_fraction_is_taken_where_whole_numbers_were_computed_with_alike() {
    for (value, expected) in [("n * 2", "1,10 2,1"), ("n", "1,5 2,0.5")] {
        let sandbox = Sandbox::with(FRACTIONS);
        add(&sandbox, "a", "1,5");
        sandbox.ok(&load(value));
        add(&sandbox, "b", "2,0.5");
        sandbox.ok(&load(value));
        assert_eq!(rows(&sandbox), expected);
    }
}

#[test]
fn a_wider_type_is_refused_where_the_loaded_rows_would_have_been_others() {
    for (statements, later, wider) in [
        ("INSERT INTO pg.t SELECT k, n / 2 FROM s", "0.5", "DOUBLE"),
        (
            "INSERT INTO pg.t SELECT k, m / 2 FROM (SELECT k, n + 1 AS m FROM s) q",
            "0.5",
            "DOUBLE",
        ),
        (
            "INSERT OR REPLACE INTO pg.t SELECT k, max(n) / 2 FROM s GROUP BY k",
            "0.5",
            "DOUBLE",
        ),
        (
            "INSERT OR REPLACE INTO pg.t SELECT k, max(n) FROM s GROUP BY k",
            "007",
            "TEXT",
        ),
        (
            "INSERT INTO pg.t SELECT k, round(n * 0.075, 2) FROM s",
            "0.5",
            "DOUBLE",
        ),
        (
            "INSERT OR REPLACE INTO pg.t SELECT k, avg(n) FROM s GROUP BY k",
            "0.5",
            "DOUBLE",
        ),
        (
            "INSERT INTO pg.t SELECT k, id_from(n) FROM s",
            "0.5",
            "DOUBLE",
        ),
        (
            "CREATE TABLE m AS SELECT k, n / 2 AS h FROM s; INSERT INTO pg.t SELECT * FROM m",
            "0.5",
            "DOUBLE",
        ),
        (
            "MERGE INTO pg.t USING s ON t.k = s.k WHEN NOT MATCHED THEN INSERT VALUES (s.k, s.n \
             / 2)",
            "0.5",
            "DOUBLE",
        ),
    ] {
        let sandbox = Sandbox::with("CREATE TABLE t (k int PRIMARY KEY, n text)");
        add(&sandbox, "a", "1,5");
        sandbox.ok(&job(statements));
        let before = rows(&sandbox);

        add(&sandbox, "b", &format!("2,{later}"));
        sandbox.refuses(
            &job(statements),
            &["`n`", "BIGINT", &format!("(n {wider}, ...)")],
        );

        assert_eq!(rows(&sandbox), before, "{statements}");
    }
}

#[test]
fn a_declaration_or_an_overwrite_ends_the_refusal() {
    for sandbox in &stores(FRACTIONS) {
        add(sandbox, "a", "1,5");
        sandbox.ok(&load("n / 2"));
        add(sandbox, "b", "2,0.5");
        sandbox.ok(&load("n / 2").replace("s STORED", "s (k INT, n DOUBLE) STORED"));
        assert_eq!(rows(sandbox), "1,2 2,0.25");

        sandbox.ok(&load("n / 2").replace("INTO", "OVERWRITE"));
        add(sandbox, "c", "3,7");
        sandbox.ok(&load("n / 2"));
        assert_eq!(rows(sandbox), "1,2.5 2,0.25 3,3.5");
    }
}

#[test]
fn the_types_of_a_run_that_is_rolled_back_are_forgotten() {
    let sandbox = Sandbox::with(FRACTIONS);
    let load = format!("SET pramen.rollback = true; {}", load("n / 2"));
    add(&sandbox, "a", "1,0.5");
    let run = sandbox.ok(&load).report("run_id");
    roll_back(&sandbox, &run).succeeded();

    add(&sandbox, "a", "1,5");
    sandbox.ok(&load);

    assert_eq!(rows(&sandbox), "1,2");
}

#[test]
fn a_key_that_only_archived_files_had_is_null() {
    let sandbox = Sandbox::with(FRACTIONS);
    let load = load("n").replace("CSV", "JSON");
    sandbox.write("in/a.json", r#"{"k": 1, "n": 5}"#);
    sandbox.ok(&load);
    std::fs::remove_file(sandbox.path("in/a.json")).unwrap();

    sandbox.write("in/b.json", r#"{"k": 2}"#);
    sandbox.ok(&load);

    assert_eq!(rows(&sandbox), "1,5 2,");
}

#[test]
fn parquet_files_are_read_as_the_type_that_holds_them_all() {
    let sandbox = Sandbox::with(FRACTIONS);
    let load = load("n / 2").replace("CSV", "PARQUET");
    sandbox.ok("COPY (SELECT 1 AS k, 0.5::float8 AS n) TO 'in/a.parquet'");
    sandbox.ok(&load);

    sandbox.ok("COPY (SELECT 2 AS k, 5::int AS n) TO 'in/b.parquet'");
    sandbox.ok(&load);

    assert_eq!(rows(&sandbox), "1,0.25 2,2.5");
}

#[test]
fn a_wider_type_is_refused_where_the_loaded_values_had_another_spelling() {
    for (statements, first, later) in [
        (
            "CREATE TABLE m AS SELECT * FROM s; INSERT INTO pg.t SELECT * FROM m",
            "1.10",
            "A",
        ),
        (
            "INSERT OR REPLACE INTO pg.t SELECT k, count(DISTINCT n) FROM s GROUP BY k",
            "1.10",
            "A",
        ),
        (
            "INSERT INTO pg.t SELECT k, 'd' || n FROM s",
            "2030-01-01",
            "2030-01-01T10:00",
        ),
    ] {
        let sandbox = Sandbox::with("CREATE TABLE t (k int PRIMARY KEY, n text)");
        add(&sandbox, "a", &format!("1,{first}"));
        sandbox.ok(&job(statements));
        add(&sandbox, "b", &format!("2,{later}"));
        sandbox.refuses(&job(statements), &["`n`", "declare its type"]);
    }
}

#[test]
fn the_types_of_folders_and_of_a_structs_members_count_too() {
    let sandbox = Sandbox::with(FRACTIONS);
    add(&sandbox, "p=1/a", "1,0");
    sandbox.ok(&load("p / 2"));
    add(&sandbox, "p=1.5/a", "2,0");
    sandbox.refuses(&load("p / 2"), &["(p DOUBLE, ...)"]);

    let sandbox = Sandbox::with(FRACTIONS);
    let load = load("v['a'] / 2").replace("CSV", "PARQUET");
    sandbox.ok("COPY (SELECT 1 AS k, {a: 5} AS v) TO 'in/a.parquet'");
    sandbox.ok(&load);
    sandbox.ok("COPY (SELECT 2 AS k, {a: 0.5::float8} AS v) TO 'in/b.parquet'");
    sandbox.refuses(&load, &["STRUCT<a DOUBLE>"]);
}
