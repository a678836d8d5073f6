//! No failure looks like an answer.

use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::model::{Mock, Reply, Request};
use crate::server::{PASSWORD, free_port};
use crate::{Sandbox, wait_for};

fn hang() -> Reply {
    std::thread::sleep(Duration::from_secs(600));
    Reply::error(500, "late")
}

#[test]
fn each_fault_fails_the_run_with_its_type_and_never_becomes_null() {
    type Case = (fn() -> Reply, &'static str, usize);
    let cases: [Case; 12] = [
        (hang, "timeout", 3),
        (|| Reply::error(504, "gateway"), "timeout", 3),
        (|| Reply::error(429, "rate_limit_exceeded"), "throttled", 3),
        (|| Reply::error(0, ""), "transport", 3),
        (|| Reply::json(200, json!("<html>")), "protocol", 3),
        (|| Reply::error(404, "model_not_found"), "protocol", 1),
        (|| Reply::error(400, "unsupported_parameter"), "protocol", 1),
        (
            || Reply::error(307, "").with("location", "http://127.0.0.1:1/"),
            "protocol",
            1,
        ),
        (|| Reply::error(503, "overloaded"), "server", 3),
        (
            || Reply::error(500, "broken").with("x-should-retry", false),
            "server",
            1,
        ),
        (|| Reply::error(401, PASSWORD), "auth", 1),
        (|| Reply::error(429, "insufficient_quota"), "quota", 1),
    ];
    let sandbox = Sandbox::new().with_variable("KEY", PASSWORD);
    for (reply, fault, attempts) in cases {
        let mock = Mock::new(move |_| reply().with("retry-after", 0.01));
        let timeout = if attempts > 1 && std::ptr::fn_addr_eq(reply, hang as fn() -> Reply) {
            "500ms"
        } else {
            "1m"
        };
        let outcome = sandbox.run(&format!(
            "{} SELECT ai.filter('a', 'b', on_error => 'null')",
            mock.model(
                "m",
                &format!(", api_key_env 'KEY', max_attempts 3, timeout '{timeout}'")
            )
        ));
        assert_eq!(
            outcome
                .failed(4, &[])
                .report("error/fault error/stage ai/calls"),
            format!("{fault} statement 2: ai.filter {attempts}")
        );
        assert_eq!(mock.calls(), attempts);
    }
    let closed = format!(
        "CREATE MODEL m OPTIONS (provider 'openai-compat', model 'x', endpoint 'http://127.0.0.1:{}', max_attempts 2);",
        free_port()
    );
    let outcome = sandbox
        .run(&format!(
            "{closed} SELECT ai.embed(value) FROM generate_series(1, 50000)"
        ))
        .failed(4, &[]);
    assert!(
        outcome.report("error/fault") == "transport"
            && outcome.reports[0]["ai"]["calls"].as_u64().unwrap() <= 8
    );
    assert_eq!(sandbox.rows("SELECT count(*) FROM pramen.ledger"), "0");
}

#[test]
fn what_is_wrong_with_one_row_follows_on_error() {
    type Case = (fn() -> Reply, &'static str);
    let cases: [Case; 7] = [
        (|| Reply::says("it depends"), "is not true or false"),
        (
            || {
                Reply::choice(
                    json!({"role": "assistant", "content": null, "refusal": "I will not"}),
                    "stop",
                )
            },
            "refused",
        ),
        (
            || Reply::choice(json!({"role": "assistant", "content": null}), "stop"),
            "empty",
        ),
        (
            || {
                Reply::choice(
                    json!({"role": "assistant", "content": "{\"answer\": true}"}),
                    "length",
                )
            },
            "cut off",
        ),
        (
            || {
                Reply::choice(
                    json!({"role": "assistant", "content": "{\"answer\": true}"}),
                    "content_filter",
                )
            },
            "content filter",
        ),
        (
            || Reply::error(400, "context_length_exceeded"),
            "context_length",
        ),
        (
            || {
                Reply::json(
                    400,
                    json!({"error": {"code": 400, "type": "exceed_context_size_error", "message": "too many tokens"}}),
                )
            },
            "too many tokens",
        ),
    ];
    for (reply, why) in cases {
        let sandbox = Sandbox::new();
        let mock = Mock::new(move |request| {
            if request.number < 2 {
                reply()
            } else {
                request.answer()
            }
        });
        let job = |settings: &str, on_error: &str| {
            format!(
                "{} {settings} SELECT d.value, d.error LIKE '%{why}%' FROM (SELECT \
                 ai.details(ai.filter('abc', 'b', on_error => '{on_error}')) AS d)",
                mock.model("m", "")
            )
        };
        sandbox.refuses(&job("", "fail"), &[why, "`abc`", "on_error"]);
        assert_eq!(
            [
                sandbox.rows(&job("", "null")),
                sandbox.rows(&job("", "null")),
                sandbox.rows(&job("", "reject"))
            ],
            [",true", ",true", ""]
        );
        assert_eq!(mock.calls(), 2);
        assert_eq!(
            sandbox.rows(&job("SET pramen.retry_failed = true;", "null")),
            "true,"
        );
    }
}

#[test]
fn one_refused_row_in_a_thousand_is_rejected_and_the_rest_load() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int, topic text)");
    let mock = Mock::new(|request| {
        if request.input() == "row 500" {
            Reply::error(400, "content_policy_violation")
        } else {
            request.answer()
        }
    });
    let outcome = sandbox.ok(&format!(
        "{} INSERT INTO pg.t SELECT value, ai.classify('row ' || value, ['a'], on_error => \
         'reject') FROM generate_series(1, 1000)",
        mock.model("m", "")
    ));
    outcome.assert_report(json!({"rows_written": 999, "rows_rejected": 1}));
    assert_eq!(
        sandbox.sql("SELECT reason, location, record FROM pramen.rejects"),
        r#"HTTP 400: mock says content_policy_violation|input `row 500`|{"value":500}"#
    );
}

#[test]
fn twenty_five_bad_answers_in_a_row_stop_the_run_and_are_not_kept() {
    let sandbox = Sandbox::new();
    let mock = Mock::new(|request| {
        if request.number == 3 {
            request.answer()
        } else {
            Reply::says("nonsense")
        }
    });
    let job = format!(
        "{} SELECT count(ai.filter(value, 'x', on_error => 'null')) FROM generate_series(1, 1000)",
        mock.model("m", ", max_concurrency 1")
    );
    sandbox.refuses(&job, &["25 answers in a row"]);
    assert_eq!(mock.calls(), 29);
    assert_eq!(
        sandbox.rows("SELECT count(value), count(error) FROM pramen.ledger"),
        "1,3"
    );
}

#[test]
fn throttles_do_not_use_up_attempts_while_other_calls_succeed() {
    let mock = Mock::new(|request| {
        if request.in_flight > 3 {
            return Reply::error(429, "rate_limit_exceeded").with("retry-after-ms", 1);
        }
        std::thread::sleep(Duration::from_millis(10));
        request.answer()
    });
    let job = format!(
        "{} SELECT count(ai.filter(value, 'x')) FROM generate_series(1, 300)",
        mock.model("m", ", max_attempts 1")
    );
    assert_eq!(Sandbox::new().rows(&job), "300");
    assert!(mock.calls() < 345, "{} calls", mock.calls());
}

#[test]
fn a_dead_endpoint_is_tightened_and_no_other_is_affected() {
    let stalling = Mock::new(|request| {
        if request.number < 2 {
            hang()
        } else {
            request.answer()
        }
    });
    let slow = Mock::new(|request| {
        std::thread::sleep(Duration::from_millis(400));
        request.answer()
    });
    let options = ", timeout '1500ms', tightened_timeout '300ms', max_attempts 20";
    let sandbox = Sandbox::new();
    let models = stalling.model("stalling", options) + &slow.model("slow", options);
    let outcome = sandbox.ok(&format!(
        "{models} SELECT ai.generate(ai.generate('a', 'b', model => 'stalling'), 'c', model => \
         'slow')"
    ));
    let transitions: Vec<&str> = outcome
        .stderr
        .lines()
        .filter(|line| line.contains("timeout is"))
        .collect();
    assert!(
        matches!(transitions[..], [first, second] if first.contains("`stalling`") && first.contains("tightened to 0.3s") && second.contains("relaxed to 1.5s")),
        "{transitions:?}"
    );
    assert_eq!(outcome.rows(), "cba");
    assert_eq!(slow.calls(), 1);

    let dead = Mock::new(|_| hang());
    sandbox
        .run(&format!(
            "{} SELECT ai.filter(value, 'x') FROM generate_series(1, 999)",
            dead.model(
                "m",
                ", timeout '1s', tightened_timeout '50ms', max_attempts 3"
            )
        ))
        .failed(4, &["no answer within 50"]);
    assert!(dead.calls() <= 12, "{} calls", dead.calls());
}

#[test]
fn a_slow_model_is_not_locked_out_by_a_tightened_timeout() {
    let mock = Mock::new(|request: &Request| {
        std::thread::sleep(Duration::from_millis(400));
        if matches!(request.number, 1 | 2) {
            Reply::error(504, "gateway")
        } else {
            request.answer()
        }
    });
    let job = format!(
        "{} SELECT ai.generate(ai.generate('a', 'b'), 'c')",
        mock.model("m", ", tightened_timeout '10ms'")
    );
    assert_eq!(
        Sandbox::new()
            .ok(&job)
            .said(&["tightened", "relaxed"])
            .rows(),
        "cba"
    );
}

#[test]
fn ctrl_c_does_not_wait_for_a_model_and_keeps_what_was_bought() {
    let sandbox = Sandbox::new();
    let mock = Mock::new(|request| {
        if request.number == 5 {
            hang()
        } else {
            request.answer()
        }
    });
    let job = format!(
        "{} SELECT ai.filter(value, 'x') FROM generate_series(1, 10)",
        mock.model("m", ", max_concurrency 1")
    );
    let running = sandbox.start(&job);
    wait_for("the sixth call", || mock.calls() == 6);
    running.signal(Signal::SIGINT);
    running.finish().failed(130, &[]);
    sandbox
        .ok(&job)
        .assert_report(json!({"ai/calls": 5, "ai/reused": 5}));
}
