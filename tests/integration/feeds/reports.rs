//! What a report says of a job with several targets.

use serde_json::{Value, json};

use crate::Sandbox;
use crate::sandbox::Outcome;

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
