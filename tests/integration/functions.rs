//! What the `ai.*` functions take beyond a text and an instruction, and those that work on groups.

use serde_json::json;

use crate::model::{Mock, Reply, Request};
use crate::vendor_batches::Desk;
use crate::{Sandbox, csv};

fn system(request: &Request) -> &str {
    request.body["messages"][0]["content"].as_str().unwrap()
}

/// A model that answers with its input.
fn parrot() -> Mock {
    Mock::new(|request| Reply::says(request.input()))
}

/// A model that adds up the numbers in its input, and refuses one of more than `max_bytes`.
fn adder(max_bytes: usize) -> Mock {
    Mock::new(move |request| {
        if request.input().len() > max_bytes {
            return Reply::error(400, "context_length_exceeded");
        }
        let numbers = request.input().split(|c: char| !c.is_ascii_digit());
        let sum: u64 = numbers.filter_map(|own| own.parse::<u64>().ok()).sum();
        Reply::says(&format!("{sum}{}", ".".repeat(600)))
    })
}

#[test]
fn several_labels_come_once_each_in_the_order_of_the_list() {
    let query = r#"SELECT ai.classify(answer, ['a', 'b', 'c'], multi => true, on_error => 'null')
        FROM (VALUES ('{"labels": ["C", "a", "c"]}'), ('{"labels": []}'), ('{"labels": ["d"]}'),
            (NULL)) v (answer)"#;
    let job = format!("{} {query}", parrot().model("m", ""));

    let outcome = Sandbox::new().start_with(&job, &[]).finish().succeeded();

    assert_eq!(
        outcome.stdout,
        "classify\n\"[\"\"a\"\",\"\"c\"\"]\"\n[]\n\n\n"
    );
}

#[test]
fn examples_are_shown_to_the_model_and_are_part_of_the_key() {
    let mock = Mock::answering();
    let sandbox = Sandbox::new();
    let job = |call: &str| format!("{} SELECT {call}", mock.model("m", ""));
    for (call, shown) in [
        ("ai.classify('x', ['a', 'b'])", ""),
        (
            "ai.classify('x', ['a', 'b'], examples => MAP {'y': 'b'})",
            r#"{"label":"b"}"#,
        ),
        (
            "ai.classify('x', ['a', 'b'], multi => true, examples => MAP {'y': ['b']})",
            r#"{"labels":["b"]}"#,
        ),
        (
            "ai.filter('x', 'c', examples => MAP {'y': true, 'z': false})",
            r#"{"answer":false}"#,
        ),
        (
            "ai.extract('x', 'n DECIMAL(4,2)', examples => MAP {'y': {n: 1.50}})",
            r#"{"n":1.50}"#,
        ),
        (
            r#"ai.extract('x', 'n INT', examples => MAP {'y': '{"n": 7}'})"#,
            r#"{"n": 7}"#,
        ),
    ] {
        let outcome = sandbox.ok(&job(call));
        outcome.assert_report(json!({"ai/calls": 1}));
        assert!(!outcome.stderr.contains("this kind of"), "{call}");
        let last = mock.requests().pop().unwrap();
        assert!(system(&last).contains(shown), "{}", system(&last));
    }
    for (call, words) in [
        (
            "ai.classify('x', ['a'], examples => MAP {'y': 'b'})",
            "not one of the labels",
        ),
        ("ai.filter('x', 'c', examples => ['y'])", "must be a map"),
        (
            "ai.generate('x', 'c', examples => MAP {'y': 'z'})",
            "takes no `examples`",
        ),
    ] {
        sandbox.refuses(&job(call), &[words]);
    }
}

#[test]
fn fields_take_enums_comments_and_not_null() {
    let mock = parrot();
    let fields = "total DECIMAL(30,2) NOT NULL COMMENT ''with tax'', currency ENUM(''EUR'', \
        ''USD''), \
        lines STRUCT<tags ENUM(''a'')[] NOT NULL>[]";
    let answers = [
        r#"{"total": 12345678901234567890.10, "currency": "eur", "lines": [{"tags": ["A"]}]}"#,
        r#"{"total": 1, "currency": null, "lines": null}"#,
        r#"{"total": null, "currency": "EUR", "lines": null}"#,
        r#"{"total": 1, "currency": "GBP", "lines": null}"#,
        r#"{"total": 1, "currency": null, "lines": [{"tags": null}]}"#,
    ];
    let query = format!(
        "SELECT f.total, f.currency, f.lines[1].tags[1] FROM (SELECT ai.extract(answer, \
         '{fields}', on_error => 'null') f FROM (VALUES ('{}')) v (answer))",
        answers.join("'), ('")
    );

    let rows = Sandbox::new().rows(&format!("{} {query}", mock.model("m", "")));

    assert_eq!(rows, "12345678901234567890.10,EUR,a\n1.00,,\n,,\n,,\n,,");
    let body = &mock.requests()[0].body;
    let sent = &body["response_format"]["json_schema"]["schema"]["properties"];
    assert_eq!(
        sent["total"],
        json!({"type": "number", "description": "with tax"})
    );
    assert_eq!(sent["currency"]["enum"], json!(["EUR", "USD", null]));
}

#[test]
fn a_null_in_an_instruction_from_columns_gives_null() {
    let mock = Mock::answering();
    let query = "SELECT ai.generate('x', 'in ' || language), ai.classify('x', labels) \
        FROM (VALUES ('Czech', ['a']), (NULL, NULL)) v (language, labels)";

    let rows = Sandbox::new().rows(&format!("{} {query}", mock.model("m", "")));

    assert_eq!(rows, "in Czechx,a\n,");
    assert_eq!(mock.calls(), 2);
}

#[test]
fn chunks_need_no_model() {
    let query = "SELECT ai.chunk('One two. Three four.', size => 12)[2], \
        cardinality(ai.chunk(repeat('x', 2500))), cardinality(AI_CHUNK('', overlap => 5)), \
        ai.chunk(NULL) IS NULL";
    let sandbox = Sandbox::new();

    assert_eq!(sandbox.rows(query), "Three four.,3,0,true");
    sandbox.refuses("SELECT ai.chunk('a', 10, 6)", &["`overlap`", "half"]);
    sandbox.refuses("SELECT ai.chunk('a', length => 6)", &["`length`"]);
}

/// The sums of `k = 0` and `k = 1` among so many `rows`, by a model and by SQL.
fn sums(rows: u32, order: &str) -> String {
    format!(
        "SELECT rtrim(ai.agg('number ' || value, 'add up'), '.') = sum(value)::text \
         FROM (SELECT value FROM range({rows}) ORDER BY value {order}) GROUP BY value % 2"
    )
}

#[test]
fn a_group_of_any_size_is_reduced_and_a_few_new_rows_buy_a_few_nodes() {
    let mock = adder(usize::MAX);
    let sandbox = Sandbox::new();
    let run = |rows, order| sandbox.ok(&format!("{} {}", mock.model("m", ""), sums(rows, order)));
    let job = format!("{} {}", mock.model("m", ""), sums(40_000, ""));
    let dry = sandbox.start_with(&job, &["--dry-run"]).finish();

    assert_eq!(run(40_000, "").rows(), "true\ntrue");

    let first = mock.calls();
    let estimate: usize = dry.report("ai/calls").parse().unwrap();
    assert!(
        first > 60 && first.abs_diff(estimate) < 8,
        "{first}, {estimate}"
    );
    assert!(
        mock.requests()
            .iter()
            .all(|own| own.input().len() <= 12_000)
    );
    run(40_000, "DESC").assert_report(json!({"ai/calls": 0}));
    assert_eq!(run(40_001, "").rows(), "true\ntrue");
    assert!(mock.calls() - first <= 4, "{}", mock.calls() - first);
}

#[test]
fn a_node_that_is_too_long_for_the_model_is_halved_once_and_for_all() {
    let mock = adder(2500);
    let sandbox = Sandbox::new();
    let job = format!("{} {}", mock.model("m", ""), sums(20_000, ""));

    assert_eq!(sandbox.rows(&job), "true\ntrue");
    sandbox.ok(&job).assert_report(json!({"ai/calls": 0}));
}

#[test]
fn a_node_that_is_refused_for_what_it_says_is_not_halved() {
    let mock = Mock::new(|_| Reply::error(400, "content_policy_violation"));
    let query = "SELECT ai.agg(value, 'x', on_error => 'null') IS NULL FROM range(100)";

    let rows = Sandbox::new().rows(&format!("{} {query}", mock.model("m", "")));

    assert_eq!(rows, "true");
    assert_eq!(mock.calls(), 1);
}

#[test]
fn an_aggregate_takes_the_usual_clauses_and_leaves_out_nulls() {
    let mock = adder(usize::MAX);
    let sandbox = Sandbox::new();
    let job = |call: &str| {
        let rows = "(VALUES (1), (2), (2), (NULL)) v (n)";
        format!(
            "{} SELECT rtrim({call}, '.') FROM {rows}",
            mock.model("m", "")
        )
    };
    for (call, sum) in [
        ("ai.agg(n, 'x')", "5"),
        ("ai.agg(DISTINCT n, 'x')", "3"),
        (
            "ai.agg({a: n, b: 'c'}, instruction => 'x') FILTER (WHERE n > 1)",
            "4",
        ),
        ("ai.agg(n, 'x') FILTER (WHERE n IS NULL)", ""),
        ("ai.agg(n, 'x') OVER (PARTITION BY 1)", "5\n5\n5\n5"),
        ("ai.agg(repeat('1 ', 10000 * n), 'x')", "50000"),
        ("ai.details(ai.agg(n, 'x', on_error => 'null')).value", "5"),
    ] {
        assert_eq!(sandbox.rows(&job(call)), sum, "{call}");
    }
    sandbox.refuses(&job("ai.agg(n, 'x' ORDER BY n)"), &["no order"]);
}

#[test]
fn an_aggregate_goes_through_batches_one_level_at_a_time() {
    let desk = Desk::new("openai");
    let sandbox = Sandbox::new();
    let query = "SELECT ai.agg('row ' || value, 'x') IS NOT NULL FROM range(1500)";
    let job = format!("{} {query}", desk.model(""));

    assert_eq!(sandbox.rows(&job), "true");

    assert_eq!(desk.sizes(), [2, 1]);
    sandbox.ok(&job).assert_report(json!({"ai/calls": 0}));
}

#[test]
fn values_that_are_collected_for_a_model_keep_the_order_of_their_files() {
    let mock = Mock::answering();
    let sandbox = Sandbox::new();
    // They are large enough to be read in parallel, and the first takes longest.
    for (file, rows) in [(0, 200_000), (1, 100), (2, 100_000), (3, 100)] {
        let row = |line: usize| format!("{line},{file}: a text that makes this file large");
        sandbox.write(&format!("in/{file}.csv"), csv("n,body", 0..rows, row));
    }
    let joined = "string_agg(left(body, 1), '') FILTER (WHERE n % 50000 = 99)";
    for query in [
        format!("SELECT ai.generate({joined}, '') FROM t GROUP BY n % 1"),
        format!("SELECT ai.generate((SELECT {joined} FROM t), '')"),
        format!("SELECT DISTINCT ai.generate({joined} OVER (), '') FROM t WHERE n % 100 = 99"),
        format!("CREATE TABLE g AS SELECT {joined} s FROM t; SELECT ai.generate(s, '') FROM g"),
    ] {
        let source = "CREATE EXTERNAL TABLE t STORED AS CSV LOCATION 'in/';";
        let job = format!("{} {source} {query}", mock.model("m", ""));
        assert_eq!(sandbox.rows(&job), "00001223", "{query}");
    }
    assert_eq!(mock.calls(), 1);
}

#[test]
fn values_from_a_table_or_a_union_reach_a_model_in_a_fixed_order() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (id int PRIMARY KEY, word text); INSERT INTO t VALUES (1, 'z'), (2, 'a'); \
         UPDATE t SET word = word WHERE id = 1",
    );
    let model = Mock::answering().model("m", "");
    for (rows, result) in [
        ("pg.t", "za,\"[1,2]\""),
        (
            "(SELECT 1 id, 'z' word UNION ALL SELECT 2, 'a')",
            "az,\"[2,1]\"",
        ),
    ] {
        let query =
            format!("SELECT ai.generate(string_agg(word, ''), ''), array_agg(id) FROM {rows}");
        assert_eq!(sandbox.rows(&format!("{model} {query}")), result);
    }
}

#[test]
fn rows_that_distinct_on_or_qualify_drops_cost_no_call() {
    for query in [
        "SELECT DISTINCT ON (value % 3) value, ai.generate(value, '') FROM range(30) \
         ORDER BY value % 3, value DESC",
        "SELECT value, said FROM (SELECT value, ai.generate(value, '') said FROM range(30)) \
         QUALIFY row_number() OVER (PARTITION BY value % 3 ORDER BY value DESC) = 1 ORDER BY 1",
    ] {
        let mock = Mock::answering();

        let rows = Sandbox::new().rows(&format!("{} {query}", mock.model("m", "")));

        assert_eq!(rows, "27,27\n28,28\n29,29");
        assert_eq!(mock.calls(), 3);
    }
}
