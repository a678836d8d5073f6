//! Sharing SQL between jobs: macros, several files, and locations that are put together.

use super::{rows, with_file};
use crate::Sandbox;
use crate::sandbox::Outcome;

#[test]
fn a_macro_stands_for_its_expression_with_whole_arguments() {
    let sandbox = Sandbox::new();
    let macros = "CREATE MACRO twice(x) AS x * 2; CREATE MACRO sum_of(a, b) AS twice(a) + b[1]; \
        CREATE MACRO year_of(year) AS extract(year FROM year);";
    let query = "SELECT 10 - sum_of(1 + 1, [3, 4]), twice(twice(x)), year_of(DATE '2030-01-02') \
        FROM (SELECT 5 AS x)";
    assert_eq!(sandbox.rows(&format!("{macros} {query}")), "3,20,2030");
}

#[test]
fn a_macro_works_on_the_server_too() {
    let sandbox = with_file("");
    sandbox.ok("CREATE MACRO more(v) AS v + 1; UPDATE pg.t SET n = more(n) * 2 WHERE k = more(1)");
    assert_eq!(rows(&sandbox), "1,10 2,42 3,30");
}

#[test]
fn a_macro_that_cannot_be_right_is_refused() {
    let sandbox = Sandbox::new();
    let twice = "CREATE MACRO twice(x) AS x + x;";
    sandbox.refuses(
        &format!("{twice} SELECT twice(1, 2)"),
        &["takes 1", "given 2"],
    );
    sandbox.refuses(&format!("{twice} {twice}"), &["twice"]);
    sandbox.refuses("CREATE MACRO m(x) AS (SELECT x)", &["subquery"]);
    let nested = format!("{}1{}", "twice(".repeat(40), ")".repeat(40));
    sandbox.refuses(&format!("{twice} SELECT {nested}"), &["limit"]);
}

#[test]
fn several_files_are_one_job_and_an_error_names_its_own() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "shared.sql",
        "CREATE MACRO twice(x) AS x * 2 -- no semicolon",
    );
    sandbox.write("job.sql", "SELECT twice(4) AS n;\n");
    sandbox.write("wrong.sql", "SELECT 1;\nSELECT nothing;");
    let run = |last| {
        let arguments = ["sql", "-f", "shared.sql", "-f", last, "--format", "csv"];
        Outcome::of(sandbox.command(&arguments).output().unwrap())
    };
    assert_eq!(run("job.sql").succeeded().rows(), "8");
    run("wrong.sql").failed(3, &["wrong.sql, line 2, column 8", "2 | SELECT nothing"]);
}

#[test]
fn a_location_may_be_put_together_from_strings() {
    let sandbox = Sandbox::new().with_variable("day", "mon");
    sandbox.write("in/mon/a.csv", "k\n1\n");
    sandbox.write("in/tue/a.csv", "k\n2\n");
    let rows = sandbox.rows(
        "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' || $day || '/'; \
         COPY s TO 'out/' || $day || '.csv'; COMMIT; SELECT k FROM 'out/' || $day || '.csv' o",
    );
    assert_eq!(rows, "1");
}
