//! Files on the web.

use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::Sandbox;
use crate::model::{Mock, Reply};
use crate::server::PASSWORD;
use crate::workers::{Worker, using};

pub(super) fn reply(status: u16, body: &str) -> Reply {
    Reply {
        status,
        headers: String::new(),
        body: body.to_owned(),
    }
}

/// A URL of `server` with a password and a signature. No run may show either, as both are
/// [`PASSWORD`].
fn signed(server: &Mock, path: &str) -> String {
    let base = server.endpoint.replace("//", &format!("//ann:{PASSWORD}@"));
    format!("{base}/{path}X-Amz-Signature={PASSWORD}")
}

#[test]
fn a_url_is_fetched_once_in_a_run_and_retried() {
    let server = Mock::new(|request| match request.number {
        0 => reply(503, ""),
        1 => reply(0, ""),
        _ => reply(200, "id\n1\n2\n"),
    });
    let sandbox = Sandbox::new();
    let workers = [Worker::of(&sandbox)];
    let table = format!("'{}/a.csv'", server.endpoint);

    let query = format!(
        "{} SELECT sum(id) FROM {table} a JOIN {table} b USING (id)",
        using(&workers)
    );

    assert_eq!(sandbox.rows(&query), "3");
    assert_eq!(server.calls(), 3);
}

#[test]
fn only_a_whole_file_is_loaded() {
    let sandbox = Sandbox::new();
    for (status, body, code, cause) in [
        (404, "id\n1\n", 3, "404"),
        (202, "id\n1\n", 3, "202"),
        (403, "id\n1\n", 4, "403"),
        (200, "<!DOCTYPE html><p>Sign in", 3, "HTML"),
    ] {
        let server = Mock::new(move |_| reply(status, body));
        let outcome = sandbox.run(&format!("FROM '{}'", signed(&server, "a.csv?")));
        outcome.failed(code, &["/v1/a.csv", cause]);
    }
    sandbox.refuses(
        "COPY (SELECT 1) TO 'http://127.0.0.1:1/a.csv'",
        &["not supported"],
    );
}

#[test]
fn no_credential_follows_a_redirect_to_another_host() {
    let other = Mock::new(|_| reply(200, "id\n1\n"));
    let target = format!("{}/b", other.endpoint.replace("127.0.0.1", "localhost"));
    let first = Mock::new(move |_| reply(302, "").with("location", &target));

    assert_eq!(
        Sandbox::new().rows(&format!("FROM '{}'", signed(&first, "a.csv?"))),
        "1"
    );

    assert!(first.requests()[0].target.contains(PASSWORD));
    assert!(first.requests()[0].headers.contains_key("authorization"));
    let followed = format!("{:?}", other.requests());
    assert!(
        !followed.contains(PASSWORD) && !followed.contains("authorization"),
        "{followed}"
    );
}

#[test]
fn a_checkpoint_knows_a_url_without_its_secrets() {
    let body = Arc::new(Mutex::new("id\n1\n"));
    let served = Arc::clone(&body);
    let server = Mock::new(move |_| reply(200, &served.lock().unwrap()));
    let sandbox = Sandbox::with("CREATE TABLE t (id int, file text)");
    let job = |day: u8, date: u8| {
        let url = signed(&server, &format!("export?day={day}&X-Amz-Date={date}&"));
        format!(
            "SET pramen.max_rejects = 1; CREATE EXTERNAL TABLE s STORED AS CSV LOCATION '{url}' \
             OPTIONS (checkpoint true, file_column 'file'); INSERT INTO pg.t FROM s"
        )
    };

    sandbox
        .start_with(&job(1, 1), &["--dry-run"])
        .finish()
        .succeeded();
    sandbox.ok(&job(1, 1));
    sandbox
        .ok(&job(1, 2))
        .assert_report(json!({"status": "nothing_to_do"}));
    *body.lock().unwrap() = "id\n1\n2\nx\n";
    sandbox
        .ok(&job(1, 3))
        .assert_report(json!({"rows_written": 1, "rows_rejected": 1}));
    *body.lock().unwrap() = "id\n3\n";
    sandbox.refuses(&job(1, 4), &["has changed"]);
    let last = sandbox.ok(&job(2, 4));

    assert_eq!(
        sandbox.sql("SELECT sum(id), count(DISTINCT file) FROM t"),
        "6|2"
    );
    let pg_dump = format!("{}/pg_dump", std::env::var("PRAMEN_TEST_PG_BIN").unwrap());
    let dump = Command::new(pg_dump).arg(sandbox.url()).output().unwrap();
    let dump = String::from_utf8(dump.stdout).unwrap();
    assert!(dump.contains("/v1/export") && !dump.contains(PASSWORD));
    assert!(!json!(last.reports).to_string().contains(PASSWORD));
}

#[test]
fn no_plan_and_no_error_shows_a_secret() {
    let server = Mock::new(|_| reply(200, "id\n1\n"));
    let url = signed(&server, "a.csv?");
    let sandbox = Sandbox::with("CREATE TABLE t (id int)");
    for table in [format!("'{url}'"), format!("read_csv('{url}')")] {
        sandbox.ok(&format!("EXPLAIN VERBOSE INSERT INTO pg.t FROM {table}"));
        sandbox.ok(&format!(
            "CREATE VIEW v AS FROM {table}; DESCRIBE v; SHOW TABLES; EXPLAIN FROM v"
        ));
        sandbox.ok(&format!("DELETE FROM pg.t WHERE id IN (FROM {table})"));
        for wrong in [
            "SELECT nope FROM {}",
            "FROM {} JOIN {} USING (nope)",
            "FROM {} 'x' 'y'",
        ] {
            sandbox.refuses(&wrong.replace("{}", &table), &[]);
        }
    }
    let spaced = signed(&server, "a b.csv?f=a b&");
    sandbox.refuses(&format!("SELECT (1 '{spaced}')"), &["syntax error"]);
    sandbox.refuses(
        &format!("ASSERT (SELECT id FROM '{spaced}') = 2"),
        &["assertion failed"],
    );
    sandbox.refuses(
        &format!("FROM read_csv('http://ann:{PASSWORD}/@[/a')"),
        &["not valid"],
    );
}
