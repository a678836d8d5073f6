//! The options of a model that go into its requests, and those that price and pace them.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{PROVIDERS, sandbox};
use crate::model::{Mock, Reply};
use crate::server::PASSWORD;
use crate::vendor::{Turn, Vendor};

#[test]
fn effort_and_extra_members_go_where_each_vendor_has_them() {
    let places = [
        ("/reasoning_effort", r#"{"top_p": 0.5}"#, "/top_p"),
        ("/reasoning_effort", r#"{"top_p": 0.5}"#, "/top_p"),
        ("/think", r#"{"options": {"top_p": 0.5}}"#, "/options/top_p"),
        (
            "/output_config/effort",
            r#"{"metadata": {"user_id": "u"}}"#,
            "/metadata",
        ),
        (
            "/outputConfig/effort",
            r#"{"inferenceConfig": {"topP": 0.5}}"#,
            "/inferenceConfig/topP",
        ),
    ];
    for (provider, (effort, extra, member)) in PROVIDERS.into_iter().zip(places) {
        let vendor = Vendor::new(provider, |_, _| Turn::Answer);
        let options =
            format!(", reasoning_effort 'low', extra_body '{extra}', max_output_tokens 77");
        let query = "SELECT ai.filter('a', 'a'), ai.generate('a', 'b')";

        assert_eq!(
            sandbox().rows(&format!("{} {query}", vendor.model(&options))),
            "true,ba"
        );

        for request in vendor.mock.requests() {
            assert_eq!(request.body.pointer(effort), Some(&json!("low")));
            assert!(request.body.pointer(member).is_some() && request.text.contains("77"));
        }
        vendor.traffic.check();
    }
}

#[test]
fn an_extra_member_that_would_undo_a_cap_is_refused() {
    let model = Mock::answering().model("m", r#", extra_body '{"max_tokens": 100000}'"#);
    sandbox().refuses(&model, &["`max_tokens`", "max_output_tokens"]);
}

#[test]
fn headers_and_a_query_are_sent_and_never_shown() {
    let mock = Mock::new(|request| {
        let echo = format!("{} {:?}", request.target, request.headers);
        Reply::json(401, json!({"error": {"message": echo}}))
    });
    // The sandbox fails any run that prints the password.
    let headers = json!({"x-team": format!("Bearer {PASSWORD}")});
    let in_header = mock.model("m", &format!(", headers '{headers}'"));
    let in_query = mock
        .model("m", "")
        .replace("/v1", &format!("/v1?key={PASSWORD}"));
    let query = "SHOW MODELS; EXPLAIN SELECT ai.filter('a', 'b'); SELECT ai.filter('a', 'b')";

    for model in [in_header, in_query] {
        let outcome = sandbox()
            .run(&format!("{model} {query}"))
            .failed(4, &["***"]);
        let shown = format!("{}{}{:?}", outcome.stdout, outcome.stderr, outcome.reports);
        assert!(!shown.contains(PASSWORD), "{shown}");
    }

    assert_eq!(mock.requests()[0].headers["x-team"], headers["x-team"]);
    assert!(mock.requests()[1].target.ends_with(PASSWORD));
}

#[test]
fn the_configuration_takes_json_options_as_yaml() {
    let mock = Mock::answering();
    let sandbox = sandbox();
    let model = format!(
        "provider: openai-compat, model: m, endpoint: '{}', headers: {{x-team: data}}, \
         extraBody: {{chat_template_kwargs: {{enable_thinking: false}}}}",
        mock.endpoint
    );
    sandbox.write("pramen.yaml", format!("models: {{m: {{{model}}}}}"));

    sandbox.ok("SELECT ai.filter('a', 'b')");

    let request = &mock.requests()[0];
    assert_eq!(request.headers["x-team"], "data");
    assert_eq!(
        request.body["chat_template_kwargs"]["enable_thinking"],
        false
    );
}

#[test]
fn cached_tokens_have_their_own_price() {
    for provider in ["openai", "anthropic", "bedrock"] {
        let vendor = Vendor::new(provider, |_, _| Turn::Answer);
        let model = vendor.model(", input_price 1000, cached_input_price 100, output_price 0");

        // Of its 10 tokens, the mock has 3 in its cache.
        let outcome = sandbox().ok(&format!("{model} SELECT ai.filter('a', 'b')"));

        let cost = outcome.reports[0]["ai"]["cost_usd"].as_f64().unwrap();
        assert!((cost - 0.0073).abs() < 1e-9, "{provider}: {cost}");
    }
}

#[test]
fn requests_are_not_sent_faster_than_the_rate_that_is_set() {
    // The mock counts 12 tokens for each request.
    for rate in [", requests_per_minute 600", ", tokens_per_minute 7200"] {
        let mock = Mock::answering();
        let query = "SELECT ai.filter(value, 'a') FROM range(11)";
        let started = Instant::now();

        sandbox().ok(&format!("{} {query}", mock.model("m", rate)));

        assert!(started.elapsed() >= Duration::from_secs(1), "{rate}");
    }
}
