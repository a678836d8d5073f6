//! The functions, their requests, the ledger and the caps.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Barrier};

use serde_json::json;

use crate::model::{Mock, Reply};
use crate::{Sandbox, csv, wait_for};

const HUNDRED: &str =
    "SELECT count(ai.classify('row ' || value, ['a', 'b'])) FROM generate_series(1, 100)";

#[test]
fn each_function_gives_its_type_in_any_spelling() {
    let sandbox = Sandbox::new();
    let mock = Mock::answering();
    let document = r#"'{"total": 12345678901234567.89, "due": "2030-04-01", "tags": ["a"]}'"#;
    let calls = [
        (
            "AI.Classify('abc', MAP {'x': 'first', 'y': 'second'}, 'be strict')",
            "y",
        ),
        (
            "ai_classify(labels => ['x', 'y'], input => 'ab', model => 'M')",
            "x",
        ),
        (
            &format!("ai.extract({document}, 'total DECIMAL(20,2), due DATE, tags TEXT[]').total"),
            "12345678901234567.89",
        ),
        (
            &format!(
                "ai.extract (body, 'total DECIMAL(20,2), due DATE, tags TEXT[]').due + INTERVAL \
                 '1 day' FROM (SELECT {document} AS body)"
            ),
            "2030-04-02T00:00:00",
        ),
        ("ai.generate({n: 1}, '>')", r#"">{""n"":1}""#),
        ("ai.filter('abc', 'b')", "true"),
        ("ai.score('abcd', 'length')", "0.04"),
        ("ai.embed('abc')[1]", "3.0"),
        ("ai.filter(NULL, 'b') IS NULL", "true"),
        (
            "string_agg(ai.generate('x', p), '' ORDER BY p) FROM (VALUES ('1'), ('2')) v (p)",
            "1x2x",
        ),
        (
            "d.value, d.error, d.model, d.tokens, d.cost, d.reused, length(d.key) FROM (SELECT \
             ai.details(ai.filter('abc', 'b')) AS d)",
            "true,,mock,12,0.000018,true,64",
        ),
    ];
    for (call, expected) in calls {
        assert_eq!(
            sandbox.rows(&format!(
                "{} SELECT {call}",
                mock.model("m", ", input_price 1, output_price 4")
            )),
            expected,
            "{call}"
        );
    }
    assert_eq!(
        sandbox.rows(
            "SELECT function, value FROM pramen.ledger WHERE function IN ('ai.embed', \
             'ai.filter') ORDER BY 1"
        ),
        "ai.embed,\"[3.0,1.0]\"\nai.filter,true"
    );
}

#[test]
fn a_wrong_call_is_refused_before_anything_is_bought() {
    let sandbox = Sandbox::new();
    let mock = Mock::answering();
    sandbox.refuses("SELECT ai.filter('a', 'b')", &["no model"]);
    let models = format!(
        "{} CREATE MODEL small OPTIONS (provider 'local');",
        mock.model("m", "")
    );
    sandbox.refuses(
        &format!("{models} SELECT ai.filter('a', 'b')"),
        &["several", "pramen.model"],
    );
    let wrong = [
        ("ai.filter('a')", "ai.filter(input, condition)"),
        ("ai.filter('a', 'b', model => 'typo')", "m, small"),
        ("ai.filter('a', 'b', on_eror => 'null')", "on_error"),
        (
            "ai.filter('a', 'b', model => 'small')",
            "only embeds and classifies",
        ),
        ("ai.classify('a', ['x', 'x'])", "twice"),
        ("ai.extract('a', 'when BLOB')", "cannot be extracted"),
        ("ai.details('a')", "another ai function"),
    ];
    for (call, words) in wrong {
        sandbox.refuses(
            &format!("{models} SET pramen.model = 'm'; SELECT {call}"),
            &[words],
        );
    }
    sandbox.refuses(
        &format!("{models} SET pramen.max_cost_usd = 1; SELECT ai.filter('a', 'b', model => 'm')"),
        &["no prices"],
    );
    assert_eq!(mock.calls(), 0);
}

#[test]
fn a_request_has_the_vendors_shape_and_only_the_key_that_was_named() {
    let mock = Mock::answering();
    let sandbox = Sandbox::new()
        .with_variable("OPENAI_API_KEY", "the vendor's")
        .with_variable("OWN_KEY", "ours");
    let model = |options: &str| {
        format!(
            "CREATE MODEL m OPTIONS (provider 'openai', model 'gpt', endpoint '{}'{options}); \
             SELECT ai.filter('the input', 'the condition')",
            mock.endpoint
        )
    };
    sandbox.ok(&model(""));
    sandbox.ok(&model(
        ", api_key_env 'OWN_KEY', temperature 0, max_output_tokens 9",
    ));
    let [plain, tuned] = &mock.requests()[..] else {
        panic!()
    };
    assert_eq!(plain.headers.get("authorization"), None);
    assert_eq!(&tuned.headers["authorization"][..], "Bearer ours");
    assert_eq!(
        plain.body.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["model", "messages", "response_format"]
    );
    assert_eq!(&tuned.body["temperature"], &json!(0.0));
    assert_eq!(&tuned.body["max_completion_tokens"], &json!(9));
    assert_eq!(
        plain.body["messages"][1],
        json!({"role": "user", "content": "the input"})
    );
    let schema = json!({"type": "object", "properties": {"answer": {"type": "boolean"}}, "required": ["answer"], "additionalProperties": false});
    assert_eq!(
        plain.body["response_format"],
        json!({"type": "json_schema", "json_schema": {"name": "answer", "strict": true, "schema": schema}})
    );
    sandbox.refuses(
        &model(", api_key_env 'UNSET_KEY', temperature 1"),
        &["UNSET_KEY"],
    );
}

#[test]
fn an_answer_is_bought_once_whatever_else_changes() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int PRIMARY KEY, state text, topic text)");
    let mock = Mock::answering();
    let job = |named: &str| {
        format!(
            "{} INSERT OR REPLACE INTO pg.t SELECT id, state, ai.classify(body, ['a', \
             'b']{named}) FROM 'a.csv'",
            mock.model("m", "")
        )
    };
    sandbox.write(
        "a.csv",
        csv("id,state,body", 0..30, |id| {
            format!("{id},open,text {}", id % 20)
        }),
    );
    let first = sandbox.refuses(
        &format!("{}; ASSERT false", job("")),
        &["new, empty ledger"],
    );
    first.assert_report(
        json!({"ai/calls": 20, "ai/reused": 10, "ai/input_tokens": 200, "ai/output_tokens": 40}),
    );
    sandbox.write(
        "a.csv",
        csv("id,state,body", 0..30, |id| {
            format!("{id},closed,text {}", id % 20)
        }),
    );
    sandbox
        .ok(&job(""))
        .assert_report(json!({"rows_written": 30, "ai/calls": 0, "ai/reused": 30}));
    assert_eq!(sandbox.ok(&job(", version => 2")).report("ai/calls"), "20");
    assert_eq!(
        std::os::unix::fs::PermissionsExt::mode(
            &sandbox.path(".pramen").metadata().unwrap().permissions()
        ) & 0o777,
        0o700
    );
}

#[test]
fn calls_are_concurrent_and_one_slow_call_does_not_idle_the_others() {
    let answered = Arc::new(AtomicUsize::new(0));
    let mock = Mock::new(move |request| {
        if request.input() == "1" {
            wait_for("every other row", || answered.load(SeqCst) == 2999);
        }
        answered.fetch_add(1, SeqCst);
        request.answer()
    });
    let rows = Sandbox::new().rows(&format!(
        "{} SELECT ai.generate(value, '') FROM generate_series(1, 3000)",
        mock.model("m", ", max_concurrency 8")
    ));
    assert_eq!(
        rows,
        (1..=3000)
            .map(|row| row.to_string())
            .collect::<Vec<_>>()
            .join("\n")
    );
    assert!(mock.requests().iter().all(|request| request.in_flight <= 8));
}

#[test]
fn processes_that_race_for_one_answer_use_the_same() {
    let both = Barrier::new(2);
    let mock = Mock::new(move |request| {
        both.wait();
        Reply::says(&format!("answer {}", request.number))
    });
    let sandbox = Sandbox::new();
    let job = format!("{} SELECT ai.generate('a', 'b')", mock.model("m", ""));
    let [first, second] = [sandbox.start(&job), sandbox.start(&job)]
        .map(|running| running.finish().succeeded().rows());
    assert_eq!([&first, &second], [&sandbox.rows(&job); 2]);
}

#[test]
fn nothing_is_held_in_the_database_while_a_model_is_awaited() {
    let sandbox = Sandbox::with(
        "CREATE TABLE s AS SELECT id, repeat('x', 1000) AS pad FROM generate_series(1, 80000) id; \
         CREATE TABLE t (pad text, topic text)",
    );
    let watcher = crate::server::Client::connect(&sandbox.url());
    let mock = Mock::new(move |request| {
        let busy = watcher.run(
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND \
             application_name = 'pramen' AND state <> 'idle'",
        );
        Reply::says(&format!("{busy} busy, {}", request.input().len()))
    });
    let job = format!(
        "{} INSERT INTO pg.t SELECT left(pad, 1), ai.generate(id % 2, 'x') FROM pg.s",
        mock.model("m", "")
    );
    assert!(!sandbox.ok(&job).stderr.contains("COMMIT;"));
    assert_eq!(
        sandbox.sql("SELECT topic, count(*) FROM t GROUP BY 1"),
        "0 busy, 1|80000"
    );
    sandbox
        .ok(&format!("DELETE FROM pg.s WHERE id > 1; {job}"))
        .said(&["COMMIT;"]);
}

#[test]
fn long_texts_are_embedded_in_bulk_within_the_providers_limits() {
    let mock = Mock::new(|request| {
        match request.body["input"]
            .as_array()
            .unwrap()
            .iter()
            .any(|input| input.as_str().unwrap().starts_with("77 "))
        {
            true => Reply::error(400, "context_length_exceeded"),
            false => request.answer(),
        }
    });
    let model = format!(
        "CREATE MODEL m OPTIONS (provider 'openai', model 'e', endpoint '{}');",
        mock.endpoint
    );
    let query = "SELECT count(e), count(*) FILTER (WHERE e[1] = length(body)) FROM (SELECT body, \
                 ai.embed(body, on_error => 'null') AS e FROM (SELECT value || repeat(' x', 1000 \
                 + value % 50) AS body FROM generate_series(1, 5000)))";
    assert_eq!(
        Sandbox::new().rows(&format!("{model} {query}")),
        "4999,4999"
    );
    assert!(mock.calls() < 80, "{} requests", mock.calls());
    for request in mock.requests() {
        let inputs = request.body["input"].as_array().unwrap();
        assert!(
            inputs.len() <= 2048
                && inputs
                    .iter()
                    .map(|input| input.as_str().unwrap().len())
                    .sum::<usize>()
                    <= 300_000
        );
    }
}

#[test]
fn no_cap_is_passed_under_concurrency_and_retries() {
    let flaky = || {
        Mock::new(|request| {
            if request.number % 3 == 0 {
                Reply::error(500, "oops").with("retry-after-ms", 1)
            } else {
                request.answer()
            }
        })
    };
    let sandbox = Sandbox::new();
    let mock = flaky();
    let job = format!(
        "{} SET pramen.max_calls = 60; SELECT ai.filter('a', 'b'); COMMIT; {HUNDRED}",
        mock.model("m", ", max_attempts 50")
    );
    sandbox
        .run(&job)
        .failed(5, &["max_calls"])
        .assert_report(json!({"status": "failed", "error/class": "budget"}));
    assert_eq!(mock.calls(), 60);
    sandbox.run(&job).failed(5, &[]);
    sandbox.ok(&job);
    assert_eq!(
        mock.requests()
            .iter()
            .filter(|request| request.number % 3 != 0)
            .count(),
        101
    );
    sandbox.ok(&job.replace("= 60", "= 0"));

    // Each answer is 12 tokens, and costs $0.012.
    for cap in ["max_tokens = 1500", "max_cost_usd = 1.5"] {
        let mock = flaky();
        let job = format!(
            "{} SET pramen.{cap}; {HUNDRED}",
            mock.model(
                "m",
                ", max_attempts 50, max_output_tokens 5, input_price 1000, output_price 1000"
            )
        );
        let outcome = Sandbox::new().run(&job).failed(5, &[cap]);
        let answered = mock
            .requests()
            .iter()
            .filter(|request| request.number % 3 != 0)
            .count();
        assert!(
            (20..=125).contains(&answered)
                && outcome.report("ai/input_tokens") == (answered * 10).to_string(),
            "{answered} answers"
        );
    }
}

#[test]
fn explain_shows_the_steps_and_a_dry_run_what_they_would_buy() {
    let sandbox = Sandbox::new();
    let mock = Mock::answering();
    let job = |start: &str| {
        format!(
            "{} {start} SELECT ai.generate(value, 'x') FROM generate_series(1, 20) WHERE \
             ai.filter(value, '2')",
            mock.model("m", ", input_price 1, output_price 4")
        )
    };
    assert_eq!(
        sandbox
            .rows(&job("EXPLAIN"))
            .matches("AskExec: ai.")
            .count(),
        2
    );
    let dry_run = || {
        sandbox
            .start_with(&job(""), &["--dry-run"])
            .finish()
            .succeeded()
    };
    dry_run()
        .said(&["at most"])
        .assert_report(json!({"ai/calls": 40, "ai/upper_bound": true}));
    assert_eq!(mock.calls(), 0);
    let analyzed = sandbox.rows(&job("EXPLAIN ANALYZE"));
    assert!(
        [
            "calls=20",
            "calls=3",
            "reused=0",
            "input_tokens=200",
            "cost_micro_usd=360"
        ]
        .iter()
        .all(|metric| analyzed.contains(metric)),
        "{analyzed}"
    );
    dry_run().assert_report(json!({"ai/calls": 0, "ai/reused": 23}));
}
