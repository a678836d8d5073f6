//! One suite over every provider that is reached by HTTP.

mod options;
mod pictures;
mod servers;

use serde_json::json;

use crate::Sandbox;
use crate::server::PASSWORD;
use crate::vendor::{Turn, Vendor};

const PROVIDERS: [&str; 5] = ["openai", "openai-compat", "ollama", "anthropic", "bedrock"];

fn sandbox() -> Sandbox {
    let aws = [
        ("AWS_REGION", "eu-west-1"),
        ("AWS_ACCESS_KEY_ID", "id"),
        ("AWS_SECRET_ACCESS_KEY", "secret"),
        ("AWS_SESSION_TOKEN", "token"),
    ];
    let keys = [
        "KEY",
        "OPENAI_API_KEY",
        "ANTHROPIC_API_KEY",
        "AWS_BEARER_TOKEN_BEDROCK",
    ]
    .map(|name| (name, PASSWORD));
    aws.into_iter()
        .chain(keys)
        .fold(Sandbox::new(), |sandbox, (name, value)| {
            sandbox.with_variable(name, value)
        })
}

/// `stops` are the reasons for which the provider gives no whole answer, with our words for each.
fn conforms(
    provider: &'static str,
    cap: &str,
    stops: &'static [(&str, &str)],
    too_long: &'static str,
) {
    let vendor = Vendor::new(provider, move |_, input| match input {
        "long" => Turn::Refuse(400, "invalid_request_error", too_long),
        "auth" => Turn::Refuse(403, "permission_error", PASSWORD),
        "throttled" => Turn::Refuse(429, "rate_limit_error", "slow down"),
        "server" => Turn::Refuse(
            if provider == "anthropic" { 529 } else { 503 },
            "overloaded_error",
            "busy",
        ),
        "quota" => Turn::Refuse(402, "billing_error", "pay"),
        "protocol" => Turn::Refuse(404, "not_found_error", "no such model"),
        _ => stops
            .iter()
            .find(|(reason, _)| *reason == input)
            .map_or(Turn::Answer, |(reason, _)| Turn::Stop(reason)),
    });
    let sandbox = sandbox();
    let model = vendor.model(", input_price 1000, output_price 5000");

    let every_function = format!(
        r#"{model} SELECT ai.classify('né', ['a', 'b']), ai.filter('abc', 'b'), ai.score('abc', 'r'), ai.generate('"x"', 'say: '),
           ai.extract('{{"n": 1.50, "due": null, "tags": ["t"]}}', 'n DECIMAL(4,2), due DATE, tags TEXT[]').n"#
    );
    let [first, second] = [(); 2].map(|()| sandbox.ok(&every_function));
    assert_eq!(
        [first.rows(), second.rows()],
        [r#"b,true,0.03,"""x""",1.50"#; 2]
    );
    first.assert_report(json!({"ai/calls": 5, "ai/input_tokens": 50, "ai/output_tokens": 10}));
    assert!((first.reports[0]["ai"]["cost_usd"].as_f64().unwrap() - 0.1).abs() < 1e-9);
    second.assert_report(json!({"ai/calls": 0, "ai/reused": 5}));
    assert!(
        vendor
            .mock
            .requests()
            .iter()
            .all(|request| !format!("{:?}", request.headers).contains(PASSWORD))
    );

    let embed = format!(
        "{model} SELECT ai.embed(t, on_error => 'null')[1] FROM (VALUES ('a'), (''), ('abc')) v \
         (t)"
    );
    if matches!(provider, "anthropic" | "bedrock") {
        sandbox.refuses(&embed, &[provider, "no embeddings"]);
        sandbox.refuses(
            &format!("{model} SELECT ai.filter(' ', 'b')"),
            &["empty input", "on_error"],
        );
        assert_eq!(vendor.mock.calls(), 5);
    } else {
        assert_eq!(sandbox.rows(&embed), "1.0\n\n3.0");
        assert_eq!(vendor.mock.calls(), 6);
    }

    for (input, why) in stops.iter().chain(&[("long", too_long)]) {
        let error = sandbox.rows(&format!(
            "{model} SELECT ai.details(ai.generate('{input}', 'x', on_error => 'null')).error"
        ));
        assert!(error.contains(why), "{input}: {error}");
    }

    let keyed = vendor.model(", api_key_env 'KEY', max_attempts 2, max_output_tokens 77");
    for (fault, calls) in [
        ("auth", 1),
        ("throttled", 2),
        ("server", 2),
        ("quota", 1),
        ("protocol", 1),
    ] {
        let outcome = sandbox.run(&format!(
            "{keyed} SELECT ai.filter('{fault}', 'b', on_error => 'null')"
        ));
        assert_eq!(
            outcome.failed(4, &[]).report("error/fault ai/calls"),
            format!("{fault} {calls}")
        );
    }
    let last = vendor.mock.requests().pop().unwrap();
    assert_eq!(
        &last.headers["authorization"],
        &format!("Bearer {PASSWORD}")
    );
    assert_eq!(last.body.pointer(cap), Some(&77.into()));
    vendor.traffic.check();
}

#[test]
fn openai() {
    let stops = &[("length", "cut off"), ("content_filter", "content filter")];
    conforms(
        "openai",
        "/max_completion_tokens",
        stops,
        "maximum context length is 8192 tokens",
    );
}

#[test]
fn openai_compat() {
    conforms(
        "openai-compat",
        "/max_tokens",
        &[("length", "cut off")],
        "exceeds the available context size",
    );
}

#[test]
fn ollama() {
    conforms(
        "ollama",
        "/options/num_predict",
        &[("length", "cut off")],
        "the input length exceeds the context length",
    );
}

#[test]
fn anthropic() {
    let stops = &[
        ("max_tokens", "cut off"),
        ("refusal", "refused"),
        ("model_context_window_exceeded", "context window"),
        ("schema_enforcement_failed", "schema"),
        ("pause_turn", "before its answer was complete"),
    ];
    conforms("anthropic", "/max_tokens", stops, "prompt is too long");
}

#[test]
fn bedrock() {
    let stops = &[
        ("max_tokens", "cut off"),
        ("guardrail_intervened", "content filter"),
        ("content_filtered", "content filter"),
        ("malformed_model_output", "schema"),
        ("model_context_window_exceeded", "context window"),
    ];
    conforms(
        "bedrock",
        "/inferenceConfig/maxTokens",
        stops,
        "Input is too long for requested model.",
    );
}

#[test]
fn bedrock_signs_where_it_has_no_key() {
    let vendor = Vendor::new("bedrock", |number, _| {
        if number == 0 {
            Turn::Refuse(424, "", "model error")
        } else {
            Turn::Answer
        }
    });
    assert_eq!(
        sandbox().rows(&format!(
            "{} SELECT ai.filter('ab', 'b')",
            vendor.model(", temperature 0.5")
        )),
        "true"
    );
    let headers = &vendor.mock.requests()[1].headers;
    assert!(
        headers["authorization"].starts_with("AWS4-HMAC-SHA256")
            && headers["x-amz-security-token"] == "token"
    );
    vendor.traffic.check();
}

#[test]
fn what_a_provider_lacks_is_refused_by_name_before_any_call() {
    let sandbox = sandbox();
    let anthropic = Vendor::new("anthropic", |_, _| Turn::Answer);
    let list = |count: usize, item: fn(usize) -> String| {
        (0..count).map(item).collect::<Vec<_>>().join(", ")
    };
    let extract = |count| {
        let fields = list(count, |index| format!("f{index} INT"));
        format!(
            "{} SELECT ai.filter('a', 'b'); EXPLAIN SELECT ai.extract('a', '{fields}')",
            anthropic.model("")
        )
    };
    sandbox.ok(&extract(16));
    sandbox.refuses(
        &extract(17),
        &["`anthropic`", "at most 16 nullable fields", "has 17"],
    );
    sandbox.refuses(
        &anthropic.model(", temperature 0"),
        &["`anthropic`", "temperature"],
    );
    assert_eq!(anthropic.mock.calls(), 1);

    let openai = Vendor::new("openai", |_, _| Turn::Answer);
    let labels = list(1001, |index| format!("'l{index}'"));
    sandbox.refuses(
        &format!("{} SELECT ai.classify('a', [{labels}])", openai.model("")),
        &["`openai`", "1000 labels"],
    );
    sandbox.refuses(
        &Vendor::new("bedrock", |_, _| Turn::Answer).model(", execution 'batch'"),
        &["`bedrock`", "batch"],
    );
}
