//! The `local` provider, through SQL. The crate `pramen-embed` holds its vectors to those of
//! sentence-transformers.

use serde_json::json;

use crate::Sandbox;
use crate::model::{Mock, Reply};

const MODEL: &str = "CREATE MODEL m OPTIONS (provider 'local');";
const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn a_long_text_is_not_cut() {
    let text = |end: &str| format!("ai.embed(repeat('the ', 260) || repeat('{end} ', 300))");
    let query = format!(
        "SELECT array_distance({}, {}) > 0.1",
        text("cat"),
        text("tax")
    );

    assert_eq!(Sandbox::new().rows(&format!("{MODEL} {query}")), "true");
}

#[test]
fn of_the_first_releases_answers_only_the_wrong_ones_are_computed_again() {
    let sandbox = Sandbox::new();
    // The first release made it, from this query.
    let ledger = include_bytes!("first-release.sqlite");
    sandbox.write(".pramen/ledger.sqlite", ledger);
    let query = "SELECT ai.details(ai.embed(t)).reused, \
        ai.details(ai.classify(t, ['cat', 'tax'])).reused \
        FROM (VALUES ('a kitten'), (repeat('kitten ', 200)), (repeat('kitten ', 400))) v (t)";
    let job = format!("{MODEL} {query}");

    assert_eq!(sandbox.rows(&job), "true,true\ntrue,true\nfalse,false");
    sandbox.ok(&job).assert_report(json!({"ai/calls": 0}));
}

#[test]
fn examples_draw_inputs_to_their_labels() {
    let examples = "MAP {'my parcel is late': 'team b', 'I was charged twice': 'team a'}";
    let query = format!(
        "SELECT ai.classify(t, ['team a', 'team b'], examples => {examples}) \
         FROM (VALUES ('where is my package?'), ('you billed me two times')) v (t)"
    );

    assert_eq!(
        Sandbox::new().rows(&format!("{MODEL} {query}")),
        "team b\nteam a"
    );
}

#[test]
fn a_folder_of_each_architecture_runs() {
    for architecture in ["bert", "mpnet", "xlm-roberta"] {
        let job = format!(
            "CREATE MODEL m OPTIONS (provider 'local', \
             model '{ROOT}/embed/tests/fixtures/{architecture}'); \
             SELECT ai.embed('one text') <> ai.embed('another')"
        );
        assert_eq!(Sandbox::new().rows(&job), "true");
    }
}

#[test]
fn another_architecture_is_refused_before_its_weights_are_downloaded() {
    let hub = Mock::new(
        |request| match request.target.ends_with("main/config.json") {
            true => Reply::json(200, json!({"model_type": "gpt2"})),
            false => Reply::json(404, json!({})),
        },
    );
    let sandbox = Sandbox::new()
        .with_variable("HF_ENDPOINT", &hub.endpoint)
        .with_variable("HF_HUB_CACHE", "cache/hub");
    let job = "CREATE MODEL m OPTIONS (provider 'local', model 'a/b'); SELECT ai.embed('a')";

    sandbox.refuses(job, &["gpt2", "BERT"]);

    let targets: Vec<String> = hub
        .requests()
        .iter()
        .map(|own| own.target.clone())
        .collect();
    assert!(!targets.concat().contains("safetensors"), "{targets:?}");
}
