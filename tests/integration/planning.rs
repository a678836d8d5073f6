//! Statements that DataFusion alone would plan for ever.

use nix::sys::signal::Signal;

use crate::{Sandbox, wait_for};

const ROWS: &str = "(SELECT value AS a, value::text AS s FROM generate_series(1, 3)) t";

fn nested(innermost: &str, depth: usize, around: impl Fn(&str, usize) -> String) -> String {
    (0..depth).fold(innermost.to_owned(), |inner, level| around(&inner, level))
}

/// A query over `count` WITH queries, each of which is `step` over the one before, there called
/// `before`.
fn steps(count: usize, step: &str) -> String {
    let queries = (1..count).map(|number| {
        format!(
            ", c{number} AS ({})",
            step.replace("before", &format!("c{}", number - 1))
        )
    });
    format!(
        "WITH c0 AS (SELECT * FROM {ROWS}) {} SELECT * FROM c{}",
        queries.collect::<String>(),
        count - 1
    )
}

fn run(sandbox: &Sandbox, query: &str) -> crate::sandbox::Outcome {
    sandbox.write("query.sql", query);
    crate::sandbox::Outcome::of(
        sandbox
            .command(&["sql", "--format", "csv", "-f", "query.sql"])
            .output()
            .unwrap(),
    )
}

#[test]
fn deep_and_long_expressions_are_planned() {
    let sandbox = Sandbox::new();
    let cleaned = nested("s", 20, |inner, level| {
        format!("coalesce(nullif({inner}, '{level}'), 'x{level}')")
    });
    let sum: String = (0..100).map(|_| " + a * 2 - 1").collect();
    let any: Vec<String> = (3..3000)
        .map(|number| format!("(a = {number} AND s = '{number}')"))
        .collect();
    for (query, expected) in [
        (format!("SELECT {cleaned} AS x FROM {ROWS}"), "x1\nx2\nx3"),
        (format!("SELECT a {sum} AS x FROM {ROWS}"), "101\n302\n503"),
        (
            format!("SELECT a FROM {ROWS} WHERE {}", any.join(" OR ")),
            "3",
        ),
        (
            steps(30, "SELECT coalesce(nullif(s, '1'), 'x') AS s FROM before") + " WHERE s > '2'",
            "x\n3",
        ),
        // A later argument that could fail is still computed only where it is needed.
        (
            format!("SELECT coalesce(nullif(a, 2), 6 / (a - 1)) AS x FROM {ROWS}"),
            "1\n6\n3",
        ),
    ] {
        assert_eq!(run(&sandbox, &query).succeeded().rows(), expected);
    }
    run(
        &sandbox,
        &format!(
            "SELECT 9223372036854775805 {} FROM {ROWS}",
            "+ a - a ".repeat(9)
        ),
    )
    .failed(3, &["out of range"]);
}

#[test]
fn a_statement_past_a_limit_is_refused() {
    let sandbox = Sandbox::new();
    let views: String = (1..30)
        .map(|number| {
            format!(
                "CREATE VIEW v{number} AS SELECT x.a FROM v{0} x, v{0} y;",
                number - 1
            )
        })
        .collect();
    for (query, limit) in [
        (
            format!("SELECT {} FROM {ROWS}", ["a"; 1900].join(" + ")),
            "500 operators deep",
        ),
        (
            steps(5000, "SELECT a + 1 AS a FROM before"),
            "1000 WITH queries",
        ),
        (
            steps(30, "SELECT x.a FROM before x JOIN before y ON x.a = y.a"),
            "4000 SELECTs",
        ),
        (
            format!("CREATE VIEW v0 AS SELECT 1 AS a; {views} SELECT * FROM v29"),
            "4000 SELECTs",
        ),
        (
            steps(30, "SELECT a + a AS a FROM before") + " WHERE a > 3",
            "20000 operators",
        ),
        (
            format!(
                "SELECT {} FROM {ROWS}",
                nested("a", 10, |inner, _| format!("coalesce({inner}, 1 / a)"))
            ),
            "7 for coalesce",
        ),
    ] {
        run(&sandbox, &query).failed(3, &[limit]);
    }
}

#[test]
fn a_signal_ends_a_statement_that_is_still_being_read_or_planned() {
    // The parser tries each level of a malformed cast in two ways, and joins are planned in cubic
    // time.
    let casts = nested("a b", 40, |inner, _| format!("CAST({inner} AS int)"));
    let joins: String = (1..900)
        .map(|number| format!(" JOIN c c{number} ON c{number}.a = c{}.a", number - 1))
        .collect();
    for query in [
        format!("SELECT {casts}"),
        format!("WITH c AS (SELECT 1 AS a) SELECT 1 FROM c c0 {joins}"),
    ] {
        let sandbox = Sandbox::new();
        let running = sandbox.start(&query);
        wait_for("a second of computing", || {
            let status = std::fs::read_to_string(format!("/proc/{}/stat", running.id())).unwrap();
            status.split(' ').nth(13).unwrap().parse::<u64>().unwrap() >= 100
        });
        running.signal(Signal::SIGTERM);
        running.finish().failed(143, &[]);
    }
}
