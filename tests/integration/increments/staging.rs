//! Rows that pass through a table in memory, or one of the database, on their way.

use super::{ROWS, TOTALS, add, job, rows};
use crate::Sandbox;

#[test]
fn a_table_in_memory_counts_as_its_source() {
    let sandbox = Sandbox::with(ROWS);
    let job = job("CREATE TABLE clean AS SELECT * FROM s; INSERT INTO pg.t SELECT * FROM clean");
    add(&sandbox, "a", "1,5");
    for _ in 0..3 {
        sandbox.ok(&job);
    }
    add(&sandbox, "b", "1,7");
    sandbox.ok(&job);
    assert_eq!(rows(&sandbox), "1,5 1,7");
}

fn staged_totals(between: &str, value: &str) -> String {
    job(&format!(
        "INSERT INTO pg.stage FROM s; {between} INSERT INTO pg.t SELECT k, sum(n) FROM pg.stage \
         GROUP BY k ON CONFLICT (k) DO UPDATE SET n = {value}; DELETE FROM pg.stage"
    ))
}

#[test]
fn a_staging_table_counts_as_its_source() {
    let sandbox = Sandbox::with(&format!(
        "{TOTALS}; CREATE TABLE stage (k int, n int, id serial)"
    ));
    let job = staged_totals("", "excluded.n");
    for (name, row) in [("a", "1,5"), ("b", "1,7")] {
        add(&sandbox, name, row);
        sandbox.ok(&job);
        sandbox.ok(&job);
    }
    assert_eq!(rows(&sandbox), "1,12");
}

#[test]
fn a_total_over_staged_rows_that_cannot_be_computed_again_replaces_no_earlier_one() {
    let plain = "CREATE TABLE stage (k int, n int)";
    for (stage, between, by_hand, expected) in [
        (plain, "UPDATE pg.stage SET n = n * 2;", "", "1,24"),
        (plain, "COMMIT;", "", "1,12"),
        (plain, "", "INSERT INTO stage VALUES (1, 100)", "1,112"),
        (
            "CREATE TABLE stage (k int, n int); CREATE FUNCTION one() RETURNS trigger LANGUAGE \
             plpgsql AS 'BEGIN NEW.n = 1; RETURN NEW; END'; CREATE TRIGGER one BEFORE INSERT ON \
             stage FOR EACH ROW EXECUTE FUNCTION one()",
            "",
            "",
            "1,2",
        ),
    ] {
        let sandbox = Sandbox::with(&format!("{TOTALS}; {stage}"));
        add(&sandbox, "a", "1,5");
        sandbox.ok(&staged_totals(between, "excluded.n"));
        add(&sandbox, "b", "1,7");
        sandbox.sql(by_hand);
        sandbox.refuses(&staged_totals(between, "excluded.n"), &["t.n + excluded.n"]);
        sandbox.ok(&staged_totals(between, "t.n + excluded.n"));
        assert_eq!(rows(&sandbox), expected);
    }
}

#[test]
fn a_table_that_keeps_its_rows_is_not_appended_from_again_and_again() {
    let sandbox = Sandbox::with(&format!("{TOTALS}; CREATE TABLE raw (k int, n int)"));
    let totals = job(
        "INSERT INTO pg.raw FROM s; INSERT OR REPLACE INTO pg.t SELECT k, sum(n) FROM pg.raw GROUP \
         BY k",
    );
    add(&sandbox, "a", "1,5");
    let append = job("INSERT INTO pg.raw FROM s; INSERT INTO pg.t FROM pg.raw");
    sandbox.refuses(&append, &["add them all again"]);
    sandbox.ok(&totals);
    add(&sandbox, "b", "1,7");
    sandbox.ok(&totals);
    assert_eq!(rows(&sandbox), "1,12");
}
