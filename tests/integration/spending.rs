//! What a dry run expects to spend, and which recorded failures are paid for again.

use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::Ordering::SeqCst;

use serde_json::{Value, json};

use crate::Sandbox;
use crate::model::{Mock, Reply};
use crate::sandbox::Outcome;
use crate::vendor_batches::Desk;

fn dry_run(sandbox: &Sandbox, job: &str) -> Outcome {
    sandbox.start_with(job, &["--dry-run"]).finish().succeeded()
}

#[test]
fn a_dry_run_learns_from_the_ledger_how_much_a_model_reasons() {
    let mock = Mock::new(|request| {
        let mut body: Value = serde_json::from_str(&request.answer().body).unwrap();
        body["usage"] = json!({"prompt_tokens": 300, "completion_tokens": 700});
        Reply::json(200, body)
    });
    let sandbox = Sandbox::new();
    let job = |condition: &str, end: u32| {
        let model = mock.model("m", "");
        format!("{model} SELECT ai.filter(value, '{condition}') FROM range(10, {end})")
    };
    dry_run(&sandbox, &job("a", 15))
        .said(&["no cost is counted for `m`"])
        .assert_report(json!({"ai/output_tokens": 50}));

    sandbox.ok(&job("a", 15));

    let same_task = json!({"ai/calls": 10, "ai/input_tokens": 3000, "ai/output_tokens": 7000});
    dry_run(&sandbox, &job("a", 25)).assert_report(same_task);
    dry_run(&sandbox, &job("b", 12)).assert_report(json!({"ai/output_tokens": 1400}));
}

#[test]
fn a_dry_run_says_that_it_cannot_count_calls_on_rows_that_the_job_has_yet_to_load() {
    let sandbox = Sandbox::with("CREATE TABLE raw (body text); CREATE TABLE other (body text)");
    let model = Mock::answering().model("m", ", input_price 1, output_price 1");
    let enrich = |table: &str| format!("SELECT ai.filter(body, 'a') FROM {table}");
    for (load, table) in [
        ("INSERT INTO pg.raw VALUES ('a'); COMMIT", "pg.raw"),
        ("CREATE TABLE pg.fresh AS SELECT 'a' AS body", "pg.fresh"),
    ] {
        dry_run(&sandbox, &format!("{model} {load}; {}", enrich(table)))
            .said(&["cannot count the model calls", table]);
    }

    for job in [
        "CREATE TABLE t AS SELECT ai.generate('a', 'b') body; SELECT ai.filter(body, 'a') FROM t",
        "SELECT ai.filter(c, 'a') FROM unnest(ai.chunk(ai.generate('a', 'b'))) c",
    ] {
        dry_run(&sandbox, &format!("{model} {job}")).assert_report(json!({"ai/incomplete": true}));
    }

    let job = format!(
        "{model} INSERT INTO pg.raw VALUES ('a'); {}",
        enrich("pg.other")
    );
    assert!(!dry_run(&sandbox, &job).stderr.contains("cannot count"));
}

#[test]
fn an_answer_that_a_cap_cut_off_is_counted_and_is_asked_again_without_the_cap() {
    let mock = Mock::new(|request| match request.body["max_tokens"].as_u64() {
        Some(_) => Reply::choice(json!({"content": "Hel"}), "length"),
        None => Reply::says("Hello"),
    });
    let sandbox = Sandbox::new();
    let job = format!(
        "{} SELECT ai.generate('a', 'b', on_error => 'null')",
        mock.model("m", "")
    );
    let capped = format!("SET pramen.max_tokens = 100000; {job}");

    let first = sandbox.ok(&capped).said(&["1 answer unusable"]);

    first.assert_report(json!({"ai/calls": 1, "ai/failed": 1}));
    sandbox
        .ok(&capped)
        .assert_report(json!({"ai/calls": 0, "ai/failed": 1}));
    assert_eq!(sandbox.rows(&job), "Hello");
}

#[test]
fn answers_that_were_recorded_with_their_reasoning_are_read_without_it() {
    let mock = Mock::new(|_| Reply::says("<think>hmm</think>Hello"));
    let sandbox = Sandbox::new();
    let query = "SELECT ai.generate('a', 'b'), ai.classify('a', ['Hello'], on_error => 'null')";
    let job = format!("{} {query}", mock.model("m", ""));
    sandbox.ok(&job);
    // This is how the first release recorded these replies.
    let ledger = rusqlite::Connection::open(sandbox.path(".pramen/ledger.sqlite")).unwrap();
    let as_released = "UPDATE answers SET value = CAST('<think>hmm</think>Hello' AS BLOB);
        UPDATE answers SET value = NULL,
            error = 'the answer `<think>hmm</think>Hello` is not one of the labels'
        WHERE function = 'ai.classify'";
    ledger.execute_batch(as_released).unwrap();

    let outcome = sandbox.ok(&job);

    assert_eq!(outcome.rows(), "Hello,Hello");
    outcome.assert_report(json!({"ai/calls": 1, "ai/reused": 1}));
}

#[test]
fn retrying_failures_over_a_checkpoint_says_how() {
    let mock = Mock::new(|request| match request.number {
        0 => Reply::says("perhaps"),
        _ => request.answer(),
    });
    let sandbox = Sandbox::with("CREATE TABLE t (id int PRIMARY KEY, holds boolean)");
    sandbox.write("in/a.csv", "id,body\n1,a\n");
    let job = |before: &str| {
        format!(
            "{} CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint true); \
             {before} INSERT INTO pg.t SELECT id, ai.filter(body, 'a', on_error => 'null') FROM s \
             ON CONFLICT (id) DO UPDATE SET holds = excluded.holds",
            mock.model("m", "")
        )
    };
    sandbox.ok(&job(""));
    let retry = "SET pramen.retry_failed = true;";

    sandbox
        .ok(&job(retry))
        .said(&["RESET CHECKPOINT s FOR pg.t"]);
    sandbox.ok(&job(&format!("{retry} RESET CHECKPOINT s FOR pg.t;")));

    assert_eq!(sandbox.sql("SELECT holds FROM t"), "t");
}

#[test]
fn a_report_is_for_its_owner_alone() {
    let sandbox = Sandbox::new();
    let arguments = ["sql", "-c", "SELECT 1", "--report", "report.json"];

    assert!(
        sandbox
            .command(&arguments)
            .output()
            .unwrap()
            .status
            .success()
    );

    let metadata = std::fs::metadata(sandbox.path("report.json")).unwrap();
    assert_eq!(metadata.permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_batch_above_the_accounts_limit_is_halved_until_it_passes() {
    let desk = Desk::new("openai");
    desk.state.max_queued.store(30, SeqCst);
    let job = format!(
        "{} SET pramen.max_calls = 100; SELECT count(ai.filter(value, '1')) FROM range(100)",
        desk.model(", max_attempts 1")
    );

    let outcome = Sandbox::new().ok(&job);

    assert_eq!(outcome.rows(), "100");
    // The two that were refused whole hold nothing.
    assert_eq!(desk.sizes(), [0, 0, 25, 25, 25, 25]);
    outcome.assert_report(json!({"ai/calls": 100}));
    desk.state.traffic.check();
}
