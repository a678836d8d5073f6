//! Tables in memory are part of a run.

use crate::Sandbox;
use crate::model::{Mock, Reply};

#[test]
fn rollback_undoes_what_the_run_did_to_them() {
    let sandbox = Sandbox::new();
    let table = "CREATE TABLE m AS SELECT 1 AS n;";
    for changes in [
        "INSERT INTO m VALUES (2);",
        "BEGIN; INSERT INTO m VALUES (2); INSERT INTO m VALUES (4);",
        "COMMIT; CREATE OR REPLACE TABLE m AS SELECT 2 AS n;",
        "COMMIT; DROP TABLE m;",
    ] {
        assert_eq!(
            sandbox.rows(&format!("{table} {changes} ROLLBACK; SELECT sum(n) FROM m")),
            "1",
            "{changes}"
        );
    }
    assert_eq!(
        sandbox.rows(&format!(
            "{table} INSERT INTO m VALUES (2); COMMIT; ROLLBACK; SELECT sum(n) FROM m"
        )),
        "3"
    );
    sandbox.refuses(
        &format!("BEGIN; {table} ROLLBACK; SELECT * FROM m"),
        &["there is no table"],
    );
}

#[test]
fn their_rejects_are_counted() {
    let mock = Mock::new(|request| {
        if request.input() == "bad" {
            Reply::says("neither")
        } else {
            request.answer()
        }
    });
    let query = "SELECT ai.classify(v, ['a', 'b'], on_error => 'reject') AS label FROM (VALUES \
                 ('good'), ('bad')) t (v)";
    let outcome = Sandbox::new().ok(&format!(
        "{} CREATE TABLE m AS {query}; INSERT INTO m {query}",
        mock.model("m", "")
    ));
    assert_eq!(
        outcome
            .said(&["rejected and left out"])
            .report("rows_rejected"),
        "2"
    );
}

#[test]
fn rollback_brings_back_a_view_that_a_table_has_replaced() {
    let rows = Sandbox::new().rows(
        "CREATE VIEW v AS SELECT 'view' AS kind; COMMIT;
         BEGIN; CREATE OR REPLACE TABLE v AS SELECT 'table' AS kind; DROP TABLE v; ROLLBACK;
         SELECT * FROM v",
    );

    assert_eq!(rows, "view");
}
