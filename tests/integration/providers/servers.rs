//! How servers differ from the API that they imitate, and from each other.

use serde_json::{Value, json};

use super::{PROVIDERS, sandbox};
use crate::model::{Mock, Reply, Request};
use crate::server::PASSWORD;
use crate::vendor::{Turn, Vendor};

const LABELS: &str = "['billing', 'outage']";

fn error(status: u16, code: &str, message: &str) -> Reply {
    Reply::json(status, json!({"error": {"code": code, "message": message}}))
}

/// The usual answer to `request`, after `change`.
fn changed(request: &Request, change: impl FnOnce(&mut Value)) -> Reply {
    let mut body = serde_json::from_str(&request.answer().body).unwrap();
    change(&mut body);
    Reply::json(200, body)
}

fn formats(mock: &Mock) -> Vec<Value> {
    let format = |request: &Request| request.body["response_format"]["type"].clone();
    mock.requests().iter().map(|own| format(own)).collect()
}

#[test]
fn a_server_without_schemas_is_asked_for_json_and_one_without_that_by_the_prompt() {
    let query = format!("SELECT ai.classify(value, {LABELS}) FROM range(3)");
    for (refused, expected) in [
        (
            1,
            json!(["json_schema", "json_object", "json_object", "json_object"]),
        ),
        (2, json!(["json_schema", "json_object", null, null, null])),
    ] {
        let mock = Mock::new(move |request| {
            let format = &request.body["response_format"]["type"];
            if ["json_schema", "json_object"][..refused]
                .iter()
                .any(|own| format == own)
            {
                return error(400, "", "This response_format type is unavailable now");
            }
            Reply::says("```json\n{\"label\": \"outage\"}\n```")
        });
        let sandbox = sandbox();
        let model = mock.model("m", ", max_concurrency 1, max_attempts 1");

        let outcome = sandbox.ok(&format!("{model} {query}"));

        assert_eq!(outcome.rows(), "outage\noutage\noutage");
        assert_eq!(json!(formats(&mock)), expected);
        assert_eq!(outcome.stderr.matches("going on with").count(), refused);
        let last = mock.requests().pop().unwrap();
        assert!(last.text.contains("JSON") && last.text.contains("billing"));
        let chosen = mock.model("m", ", structured_output 'schema'");
        sandbox
            .run(&format!(
                "{chosen} SELECT ai.filter('a', 'b', on_error => 'null')"
            ))
            .failed(4, &["unavailable", "structured_output"]);
    }
}

#[test]
fn a_model_at_bedrock_without_schemas_is_asked_by_the_prompt() {
    let mock = Mock::new(|request| match request.body.get("outputConfig") {
        Some(_) => {
            let message = "This model doesn't support the outputConfig field.";
            Reply::json(400, json!({ "message": message }))
        }
        None => {
            let message = json!({"content": [{"text": r#"{"label": "billing"}"#}]});
            let body = json!({"output": {"message": message}, "stopReason": "end_turn"});
            Reply::json(200, body)
        }
    });
    let model = mock.model("m", "").replace("openai-compat", "bedrock");

    let rows = sandbox().rows(&format!("{model} SELECT ai.classify('a', {LABELS})"));

    assert_eq!(rows, "billing");
    assert!(
        mock.requests()[1].body["system"]
            .to_string()
            .contains("outage")
    );
}

#[test]
fn labels_are_sent_once_where_the_model_sees_the_schema_and_twice_elsewhere() {
    for (provider, times) in PROVIDERS.into_iter().zip([1, 2, 2, 1, 1]) {
        let vendor = Vendor::new(provider, |_, _| Turn::Answer);
        let described = "MAP {'billing': 'about invoices', 'outage': 'all is down'}";
        let sandbox = sandbox();
        for call in [
            format!("ai.classify('a', {LABELS})"),
            format!("ai.classify('a', {LABELS}, multi => true)"),
            r#"ai.extract('{"topic": null}', 'topic ENUM(''billing'', ''outage'')')"#.to_owned(),
            format!("ai.classify('a', {described})"),
        ] {
            sandbox.ok(&format!("{} SELECT {call}", vendor.model("")));
        }

        let count = |index: usize, word| vendor.mock.requests()[index].text.matches(word).count();
        let counts = [0, 1, 2, 3].map(|index| count(index, "outage"));
        assert_eq!(counts, [times, times, times, 2], "{provider}");
        assert_eq!(count(3, "all is down"), 1);
        vendor.traffic.check();
    }
}

#[test]
fn a_local_server_under_the_name_openai_is_asked_again_with_the_labels_in_the_prompt() {
    let mock = Mock::new(|request| changed(request, |body| body["timings"] = json!({})));
    let model = mock.model("m", "").replace("openai-compat", "openai");

    sandbox().ok(&format!("{model} SELECT ai.classify('a', {LABELS})"));

    let has_labels = |index: usize| {
        let messages = mock.requests()[index].body["messages"].to_string();
        messages.contains("outage")
    };
    assert_eq!(mock.calls(), 2);
    assert_eq!([has_labels(0), has_labels(1)], [false, true]);
}

#[test]
fn gemini_leaves_out_the_first_index_and_takes_a_hundred_inputs() {
    let mock = Mock::new(|request| {
        let inputs = request.body["input"].as_array().unwrap();
        assert!(inputs.len() <= 100);
        if inputs.contains(&json!("7")) {
            let message = "The input token count exceeds the maximum number of tokens allowed";
            return Reply::json(400, json!([{"error": {"code": 400, "message": message}}]));
        }
        changed(request, |body| {
            let first = body["data"].as_array_mut().unwrap().last_mut().unwrap();
            first.as_object_mut().unwrap().remove("index");
        })
    });
    let query = "SELECT count(v), count(*) FILTER (WHERE v[1] = length(value::text)) \
        FROM (SELECT value, ai.embed(value, on_error => 'null') v FROM range(250))";

    let rows = sandbox().rows(&format!("{} {query}", mock.model("m", "")));

    assert_eq!(rows, "249,249");
}

#[test]
fn a_request_with_too_many_inputs_is_halved_whatever_the_words() {
    for (status, message) in [
        (422, "batch size 100 > maximum allowed batch size 32"),
        (
            429,
            "Request too large for model: Limit 40000, Requested 90000",
        ),
        (413, ""),
    ] {
        let mock = Mock::new(move |request| match request.body["input"].as_array() {
            Some(inputs) if inputs.len() > 32 => error(status, "", message),
            _ => request.answer(),
        });
        let query = "SELECT count(ai.embed(value)) FROM range(100)";

        assert_eq!(
            sandbox().rows(&format!("{} {query}", mock.model("m", ""))),
            "100"
        );
        assert_eq!(mock.calls(), 7);
    }
}

#[test]
fn what_is_wrong_with_one_input_is_that_rows_failure() {
    let failures: [fn() -> Reply; 7] = [
        || {
            error(
                403,
                "",
                "the model requires moderation. Your input was flagged",
            )
        },
        || error(400, "json_validate_failed", "Failed to generate JSON"),
        || error(429, "rate_limit_exceeded", "Request too large for model"),
        || {
            error(
                400,
                "image_parse_error",
                "You uploaded an unsupported image",
            )
        },
        || {
            Reply::json(
                400,
                json!({"error": {"code": 400, "type": "exceed_context_size_error"}}),
            )
        },
        || {
            Reply::json(
                200,
                json!({"error": {"code": 403, "message": "input was flagged"}}),
            )
        },
        || Reply::says("<think>and so on, without end"),
    ];
    for failure in failures {
        let mock = Mock::new(move |request| match request.input() {
            "1" => failure(),
            _ => request.answer(),
        });
        let query = "SELECT ai.filter(value, '2', on_error => 'null') FROM range(3)";

        let outcome = sandbox().ok(&format!("{} {query}", mock.model("m", "")));

        assert_eq!(outcome.rows(), "false\n\ntrue");
        outcome.assert_report(json!({"ai/calls": 3, "ai/failed": 1}));
    }
}

#[test]
fn an_error_inside_a_success_is_the_fault_that_its_code_says() {
    let mock = Mock::new(|request| match (request.number, request.input()) {
        (0, _) => Reply::json(200, json!({"error": {"code": 502, "message": "upstream"}})),
        (_, "poor") => Reply::json(200, json!({"error": {"code": 402, "message": "no credit"}})),
        _ => request.answer(),
    });
    let sandbox = sandbox();
    let query = |input| format!("{} SELECT ai.filter('{input}', 'a')", mock.model("m", ""));

    assert_eq!(sandbox.rows(&query("a")), "true");
    let outcome = sandbox.run(&query("poor")).failed(4, &["no credit"]);
    outcome.assert_report(json!({"error/fault": "quota", "ai/calls": 1}));
}

#[test]
fn reasoning_is_no_part_of_an_answer_in_tags_or_in_chunks() {
    let chunks = json!([
        {"type": "thinking", "thinking": [{"type": "text", "text": "hmm"}]},
        {"type": "text", "text": "Hel"},
        {"type": "text", "text": "lo"},
    ]);
    for content in [json!("<think>hmm</think>Hello"), chunks] {
        let mock = Mock::new(move |_| Reply::choice(json!({ "content": content }), "stop"));
        let query = "SELECT ai.generate('a', 'b'), ai.classify('a', ['Hello', 'Bye'])";

        let rows = sandbox().rows(&format!("{} {query}", mock.model("m", "")));

        assert_eq!(rows, "Hello,Hello");
    }
}

#[test]
fn reasoning_that_is_only_in_the_total_is_counted_and_the_cap_holds() {
    // With the second, the server reasons past the limit that it is sent.
    for limit in ["", ", max_output_tokens 20"] {
        let mock = Mock::new(|request| {
            changed(request, |body| body["usage"]["total_tokens"] = json!(612))
        });
        let model = mock.model("m", &format!(", input_price 1, output_price 10{limit}"));
        let job = "SET pramen.max_cost_usd = 0.10; SELECT ai.filter(value, 'a') FROM range(200)";

        let outcome = sandbox().run(&format!("{model} {job}"));

        let outcome = outcome.failed(5, &["max_cost_usd"]);
        outcome.assert_report(json!({"ai/output_tokens": 602 * mock.calls()}));
        assert!((10..=16).contains(&mock.calls()), "{}", mock.calls());
    }
}

#[test]
fn azure_gets_its_version_its_header_and_its_name_for_the_cap() {
    let mock = Mock::new(|request| match request.body.get("max_tokens") {
        Some(_) => error(
            400,
            "unsupported_parameter",
            "Unsupported parameter: 'max_tokens' is not supported with this model. \
             Use 'max_completion_tokens' instead.",
        ),
        None => Reply::says("Hello"),
    });
    let job = format!(
        "CREATE MODEL m OPTIONS (provider 'openai-compat', model 'm', api_key_env 'KEY', \
         endpoint '{}/deployments/d?api-version=2026-10-01', max_output_tokens 50); \
         SELECT ai.generate('a', 'b')",
        mock.endpoint
    );

    assert_eq!(sandbox().rows(&job), "Hello");

    let last = mock.requests().pop().unwrap();
    let target = "POST /v1/deployments/d/chat/completions?api-version=2026-10-01";
    assert_eq!(last.target, target);
    assert_eq!(last.headers["api-key"], PASSWORD);
    assert_eq!(last.headers.get("authorization"), None);
    assert_eq!(last.body["max_completion_tokens"], 50);
}

#[test]
fn vllm_may_end_an_answer_with_any_reason_or_none() {
    for reason in [json!(null), json!("eos_token")] {
        let mock = Mock::new(move |request| {
            changed(request, |body| {
                body["choices"][0]["finish_reason"] = reason.clone();
            })
        });
        let job = format!("{} SELECT ai.filter('a', 'a')", mock.model("m", ""));

        assert_eq!(sandbox().rows(&job), "true");
    }
}
