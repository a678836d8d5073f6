//! What reports, the list of runs and errors tell whoever runs a feed.

use serde_json::{Value, json};

use crate::Sandbox;
use crate::model::{Mock, Reply};
use crate::sandbox::Outcome;
use crate::server::PASSWORD;

#[test]
fn a_report_names_its_job_and_each_target_and_counts_a_skipped_file_once() {
    let sandbox = Sandbox::with("CREATE TABLE a (k int); CREATE TABLE b (k int PRIMARY KEY)");
    sandbox.write(
        "job.sql",
        "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint true); \
         INSERT INTO pg.a SELECT * FROM s; INSERT OR REPLACE INTO pg.b SELECT * FROM s",
    );
    for (name, rows) in [("in/1.csv", "k\n1\n"), ("in/2.csv", "k\n1\n2\n")] {
        sandbox.write(name, rows);
        let mut command = sandbox.command(&["sql", "-f", "job.sql", "--report", "runs.jsonl"]);
        Outcome::of(command.output().unwrap()).succeeded();
    }

    let reports = std::fs::read_to_string(sandbox.path("runs.jsonl")).unwrap();
    let last: Value = serde_json::from_str(reports.lines().last().unwrap()).unwrap();
    assert_eq!(last["job"], "job.sql");
    assert_eq!(last["files_skipped"], 1);
    let counts = |inserted, unchanged| {
        json!({
            "inserted": inserted, "updated": 0, "deleted": 0, "unchanged": unchanged, "rejected": 0
        })
    };
    assert_eq!(
        last["targets"],
        json!({"pg.public.a": counts(2, 0), "pg.public.b": counts(1, 1)})
    );
}

#[test]
fn a_report_has_each_models_usage_and_no_cost_without_prices() {
    let sandbox = Sandbox::new();
    let mock = Mock::new(|request| match request.input() {
        "bad" => Reply::error(400, "content_policy_violation"),
        _ => request.answer(),
    });
    let outcome = sandbox.ok(&format!(
        "{} {} SELECT ai.generate(v, 'x', model => 'free', on_error => 'null'), \
         ai.generate('one', v, model => 'paid') FROM (VALUES ('good'), ('bad')) t (v)",
        mock.model("free", ""),
        mock.model("paid", ", input_price 1, output_price 1")
    ));

    assert_eq!(outcome.report("ai/calls ai/failed"), "4 1");
    assert_eq!(
        outcome.report("ai/models/free/calls ai/models/free/failed ai/models/free/cost_usd"),
        "2 1 null"
    );
    assert_eq!(
        outcome.report("ai/models/paid/cost_usd"),
        outcome.report("ai/cost_usd")
    );
}

#[test]
fn the_list_of_runs_has_the_job_and_its_writes_with_rollback_off() {
    let sandbox = Sandbox::with("CREATE TABLE t (k int)");
    sandbox.write("in/1.csv", "k\n1\n2\n");
    sandbox.write(
        "it's $$.sql",
        "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint true); \
         INSERT INTO pg.t SELECT * FROM s",
    );
    let pramen = |arguments: &[&str]| Outcome::of(sandbox.command(arguments).output().unwrap());
    pramen(&["sql", "-f", "it's $$.sql"]).succeeded();

    let listed = pramen(&["runs", "--format", "csv"]).succeeded().rows();
    assert!(
        listed.contains("it's $$.sql,append pg.public.t (2 rows),2,"),
        "{listed}"
    );
}

#[test]
fn an_error_names_the_grant_that_a_role_lacks() {
    let sandbox = Sandbox::with("CREATE TABLE t (k int PRIMARY KEY)");
    let name = sandbox.name();
    sandbox.sql(&format!(
        "CREATE ROLE {name} LOGIN PASSWORD '{PASSWORD}'; REVOKE TEMP ON DATABASE {name} FROM \
         PUBLIC; \
         GRANT SELECT, INSERT, UPDATE, DELETE ON t TO {name}"
    ));
    sandbox.attach(&format!("{}?user={name}", sandbox.url()));

    sandbox.refuses(
        "INSERT OR REPLACE INTO pg.t VALUES (1)",
        &["GRANT TEMPORARY ON DATABASE"],
    );
    for statement in ["INSERT OVERWRITE pg.t VALUES (1)", "TRUNCATE pg.t"] {
        sandbox.refuses(statement, &["GRANT TRUNCATE ON"]);
    }
}
