//! What users have stored must keep opening. Each folder in `tests/stored` has one version of the
//! formats: a ledger, a spool, a checkpoint log, and a dump of a database with checkpoints, answers
//! and undo records. It is never written again; a new version gets a folder of its own, which the
//! last test here makes.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::json;

use crate::Sandbox;
use crate::model::Mock;
use crate::object_store::with_s3;
use crate::sandbox::Outcome;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");
const ASK: &str = "SELECT ai.classify('a', ['x', 'y']), ai.extract('{\"n\":7}', 'n INT').n, \
                   ai.generate('a', 'b'), ai.filter('a', 'a'),
    ai.score('a', 'r'), ai.embed('a')[2];";
const LOADS: &str = "INSERT INTO pg.appended FROM inbox; INSERT OR REPLACE INTO pg.merged FROM \
                     inbox;
    COPY inbox TO 's3://bucket/out/' STORED AS CSV; INSERT INTO outbox FROM inbox;";

fn start(sandbox: &Sandbox, mock: &Mock) -> String {
    sandbox.write("in/a.csv", "id,price\n1,1.10\n2,2.50\n");
    let file = std::fs::File::options()
        .write(true)
        .open(sandbox.path("in/a.csv"))
        .unwrap();
    file.set_modified(UNIX_EPOCH + Duration::from_secs(1_700_000_000))
        .unwrap();
    let inbox =
        "CREATE EXTERNAL TABLE inbox STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint 'inbox');";
    format!(
        "SET pramen.rollback = true; {} {inbox} CREATE SPOOL outbox;",
        mock.model("m", ", cache_name 'stored'")
    )
}

fn copy(from: &Path, to: &Path) {
    assert!(
        Command::new("cp")
            .arg("-R")
            .args([from, to])
            .status()
            .unwrap()
            .success()
    );
}

fn check(folder: &Path) {
    let ((sandbox, _proxy, _server), mock) = (
        with_s3(&std::fs::read_to_string(folder.join("database.sql")).unwrap()),
        Mock::answering(),
    );
    copy(&folder.join("state"), &sandbox.path(".pramen"));
    let start = start(&sandbox, &mock);
    for ledger in ["", "pg"] {
        assert_eq!(
            sandbox.rows(&format!("{start} SET pramen.ledger = '{ledger}'; {ASK}")),
            "y,7,ba,true,0.01,1.0"
        );
    }
    sandbox
        .ok(&format!("{start} {LOADS}"))
        .assert_report(json!({"status": "nothing_to_do", "files_skipped": 1}));
    assert_eq!(mock.calls(), 0);
    for run in sandbox.sql("SELECT run_id FROM pramen.history").lines() {
        Outcome::of(sandbox.command(&["rollback", run]).output().unwrap()).succeeded();
    }
    assert_eq!(
        sandbox.sql(
            "SELECT count(*) FROM appended; TABLE merged; TABLE replaced; SELECT \
             to_regclass('created')"
        ),
        "0\n1|9.90\n5\nNULL"
    );
    sandbox.ok(&format!(
        "{start} DRAIN outbox AS INSERT INTO pg.appended FROM outbox"
    ));
    assert_eq!(
        sandbox.sql("SELECT id, price FROM appended"),
        "1|1.10\n2|2.50"
    );
}

#[test]
fn every_stored_version_opens_whole() {
    let folders: Vec<_> = std::fs::read_dir(STORED)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!folders.is_empty());
    for folder in folders.iter() {
        check(folder);
    }
}

#[test]
fn a_file_of_the_first_format_is_known_by_its_content_once_it_is_read_again() {
    let dump = std::fs::read_to_string(format!("{STORED}/1/database.sql")).unwrap();
    let sandbox = Sandbox::with(&dump);
    let start = start(&sandbox, &Mock::answering());
    let totals = format!(
        "{start} INSERT OR REPLACE INTO pg.merged SELECT id, sum(price) FROM inbox GROUP BY id"
    );
    sandbox
        .start_with(&totals, &["--dry-run"])
        .finish()
        .succeeded();
    assert_eq!(sandbox.sql("TABLE pramen.format"), "1");

    sandbox.write("in/b.csv", "id,price\n1,5.25\n");
    sandbox.ok(&totals);
    std::fs::rename(sandbox.path("in/a.csv"), sandbox.path("in/moved.csv")).unwrap();

    assert_eq!(sandbox.ok(&totals).report("status"), "nothing_to_do");
    assert_eq!(sandbox.sql("TABLE pramen.format"), "2");
    let rows = sandbox.sql("SELECT id, price FROM merged ORDER BY id");
    assert_eq!(rows, "1|6.35\n2|2.50");
}

/// With `PRAMEN_WRITE_STORED=name`, it is kept in a new folder of that name.
#[test]
fn what_this_version_stores_opens_after_a_dump_and_restore() {
    let tables = "CREATE TABLE appended (id int, price numeric); CREATE TABLE merged (id int \
                  PRIMARY KEY, price numeric);
        CREATE TABLE replaced AS SELECT 5 AS n; INSERT INTO merged VALUES (1, 9.90)";
    let ((sandbox, _proxy, _server), mock) = (with_s3(tables), Mock::answering());
    let (start, (undoable, others)) = (start(&sandbox, &mock), LOADS.split_once('\n').unwrap());
    let whole = "INSERT OVERWRITE pg.replaced VALUES (6); CREATE TABLE pg.created AS VALUES (1);";
    sandbox.ok(&format!(
        "{start} {ASK} SET pramen.ledger = 'pg'; {ASK} {undoable} {whole} COMMIT; SET \
         pramen.rollback = false; {others}"
    ));
    let dump = Command::new("sh")
        .args([
            "-c",
            "\"$PRAMEN_TEST_PG_BIN/pg_dump\" --inserts --no-owner \"$0\"",
            &sandbox.url(),
        ])
        .output()
        .unwrap();
    let dump = String::from_utf8(dump.stdout).unwrap();
    let is_needed = |line: &&str| {
        !line.is_empty()
            && !["--", "\\", "SET ", "SELECT pg_catalog.set_config"]
                .iter()
                .any(|start| line.starts_with(start))
    };
    sandbox.write(
        "kept/database.sql",
        dump.lines()
            .filter(is_needed)
            .map(|line| format!("{line}\n"))
            .collect::<String>(),
    );
    copy(&sandbox.path(".pramen"), &sandbox.path("kept/state"));
    std::fs::remove_file(sandbox.path("kept/state/spools/reserve")).unwrap();
    check(&sandbox.path("kept"));
    if let Ok(name) = std::env::var("PRAMEN_WRITE_STORED") {
        assert!(!Path::new(STORED).join(&name).exists());
        copy(&sandbox.path("kept"), &Path::new(STORED).join(name));
    }
}
