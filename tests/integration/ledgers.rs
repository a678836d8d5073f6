//! One suite over both ledgers, and the commands that maintain them.

use std::time::Duration;

use serde_json::json;

use crate::model::{Mock, Reply, Request};
use crate::proxy::{Proxy, When};
use crate::sandbox::{Outcome, SERVER};
use crate::{Sandbox, wait_for};

/// A sandbox for each ledger, which its configuration names.
fn sandboxes() -> [Sandbox; 2] {
    ["", "runtime: { ledger: pg }"].map(|ledger| {
        let sandbox = Sandbox::with("CREATE TABLE t (a text CHECK (a <> 'is9'))");
        sandbox.write(
            "pramen.yaml",
            format!(
                "databases: {{ pg: {{ url: \"{}\" }} }}\n{ledger}",
                sandbox.url()
            ),
        );
        sandbox
    })
}

fn ledger(sandbox: &Sandbox, arguments: &[&str]) -> Outcome {
    Outcome::of(
        sandbox
            .command(&["ledger"])
            .args(arguments)
            .output()
            .unwrap(),
    )
}

const ALL: &str = "SELECT * FROM pramen.ledger ORDER BY key";
const COUNT: &str = "SELECT count(*) FROM pramen.ledger";

#[test]
fn answers_outlive_a_failed_run() {
    for (sandbox, has_file) in sandboxes().into_iter().zip([true, false]) {
        let mock = Mock::answering();
        // The rejects make the run's own transaction need the schema `pramen` too.
        let job = |rows| {
            format!(
                "{} SET pramen.max_rejects = 1; CREATE TABLE pg.n (n int); INSERT INTO pg.n \
                 SELECT 'x';
                 INSERT INTO pg.t SELECT ai.generate(value, 'is') FROM generate_series(1, {rows})",
                mock.model("m", "")
            )
        };
        let dry = sandbox
            .start_with(&job(9), &["--dry-run"])
            .finish()
            .succeeded();
        assert_eq!(dry.report("ai/calls"), "9");
        assert_eq!(sandbox.sql("SELECT to_regnamespace('pramen')"), "NULL");
        sandbox.refuses(&job(9), &["new, empty ledger"]);
        let second = sandbox.ok(&job(8));
        second.assert_report(json!({"rows_written": 8, "ai/calls": 0, "ai/reused": 8}));
        assert_eq!(mock.calls(), 9);
        assert!(!second.stderr.contains("empty ledger"));
        assert_eq!(sandbox.path(".pramen").exists(), has_file);
    }
}

#[test]
fn the_first_value_stands_and_a_failure_gives_way() {
    for sandbox in sandboxes() {
        let mock = Mock::new(|request| match request.number {
            0 => Reply::error(400, "context_length_exceeded"),
            1 => {
                wait_for("the other run", || {
                    std::path::Path::new(request.input()).exists()
                });
                Reply::says("slow")
            }
            _ => Reply::says("quick\0"),
        });
        let job = format!(
            "{} SET pramen.retry_failed = true; SELECT ai.generate('{}', 'x', on_error => 'null')",
            mock.model("m", ""),
            sandbox.path("go").display()
        );
        assert_eq!(
            [
                sandbox.rows(&job),
                sandbox.rows("SELECT count(error) FROM pramen.ledger")
            ],
            ["", "1"]
        );
        let slow = sandbox.start(&job);
        wait_for("its call", || mock.calls() == 2);
        let quick = sandbox.rows(&job);
        sandbox.write("go", "");
        assert_eq!(
            [quick, slow.finish().succeeded().rows(), sandbox.rows(&job)],
            ["quick\0"; 3]
        );
    }
}

#[test]
fn several_processes_share_one_ledger() {
    for sandbox in sandboxes() {
        let mock = Mock::new(|request| Reply::says(&request.number.to_string()));
        let job = format!(
            "{} SELECT ai.generate(value, 'x') FROM generate_series(1, 300)",
            mock.model("m", "")
        );
        let runs = [(); 3]
            .map(|()| sandbox.start(&job))
            .map(|run| run.finish().succeeded().rows());
        assert!(runs.iter().all(|rows| *rows == runs[0]));
        assert_eq!(sandbox.rows(COUNT), "300");
    }
}

#[test]
fn a_stop_after_25_failures_keeps_none() {
    for sandbox in sandboxes() {
        let mock = Mock::new(|_| Reply::says("perhaps"));
        let job = format!(
            "{} SELECT ai.filter(value, 'x', on_error => 'null') FROM generate_series(1, 99)",
            mock.model("m", "")
        );
        sandbox.refuses(&job, &["25 answers in a row"]);
        assert_eq!(sandbox.rows(COUNT), "0");
    }
}

#[test]
fn answers_move_between_the_ledgers_whole_and_are_pruned() {
    let mock = Mock::new(|request| {
        if request.input() == "2" {
            Reply::says(" ")
        } else {
            request.answer()
        }
    });
    let job = format!(
        "{} {} SELECT count(ai.generate(value % 3, 'é', model => 'm', on_error => 'null')), \
         sum(ai.embed(value, model => 'e')[1]) FROM generate_series(1, 2500)",
        mock.model("m", ", input_price 0.3"),
        mock.model("e", "").replace("'mock'", "'embedder'")
    );
    let ([file, postgres], [back, _]) = (sandboxes(), sandboxes());
    let rows = file.rows(&job);
    for (from, to) in [(&file, &postgres), (&postgres, &back)] {
        let path = from.path("answers").display().to_string();
        ledger(from, &["export", &path])
            .succeeded()
            .said(&["exported 2503"]);
        ledger(from, &["export", &path]).failed(3, &["already exists"]);
        ledger(to, &["import", &path])
            .succeeded()
            .said(&["imported 2503"]);
        assert_eq!(to.rows(ALL), file.rows(ALL));
        let again = to.ok(&job);
        assert_eq!(again.rows(), rows.clone());
        assert_eq!(again.report("ai/calls"), "0");
    }
    ledger(&back, &["import", "pramen.yaml"]).failed(3, &["not a database"]);
    ledger(&back, &["import", "missing"]).failed(3, &["cannot read missing"]);
    ledger(&back, &["prune"]).failed(2, &["--older-than"]);

    std::thread::sleep(Duration::from_secs(2));
    for (sandbox, place) in [
        (&back, vec![]),
        (&back, vec!["--database", &postgres.url()]),
    ] {
        let prune = |arguments: &[&str]| {
            ledger(sandbox, &[&["prune"], arguments, &place].concat())
                .succeeded()
                .stderr
        };
        let pruned = [
            prune(&["--older-than", "1h"]),
            prune(&["--older-than", "1s", "--model", "mock"]),
            prune(&["--model", "embedder"]),
        ];
        assert_eq!(
            pruned.map(|said| said.trim().to_owned()),
            [0, 3, 2500].map(|count| format!("pruned {count} answers"))
        );
    }
}

#[test]
fn a_ledger_that_cannot_be_written_fails_before_anything_is_bought() {
    let (mock, [sandbox, _]) = (Mock::answering(), sandboxes());
    let job = |name| {
        format!(
            "{} SET pramen.ledger = '{name}'; SELECT 1; SELECT ai.filter('a', 'b')",
            mock.model("m", "")
        )
    };
    sandbox.refuses(
        &job("typo"),
        &["statement 4", "no database is attached as `typo`"],
    );
    sandbox.ok(&job("pg").replace("ai.filter('a', 'b')", "ai.filter('c', 'b')"));
    sandbox.sql(&format!(
        "ALTER DATABASE {} SET default_transaction_read_only = on",
        sandbox.name()
    ));
    assert_ne!(sandbox.run(&job("pg")).said(&["read-only"]).code, Some(0));
    assert_eq!(mock.calls(), 1);
}

#[test]
fn an_answer_is_recorded_though_the_idle_connections_were_cut() {
    let [_, sandbox] = sandboxes();
    let go = sandbox.path("go");
    let mock = Mock::new(move |request: &Request| {
        wait_for("the cut", || go.exists());
        request.answer()
    });
    let running = sandbox.start(&format!(
        "{} SELECT ai.filter('ab', 'b')",
        mock.model("m", "")
    ));
    wait_for("the call", || mock.calls() == 1);
    sandbox.sql(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = \
         current_database() AND application_name = 'pramen'",
    );
    sandbox.write("go", "");
    assert_eq!(
        [running.finish().succeeded().rows(), sandbox.rows(COUNT)],
        ["true", "1"]
    );
}

#[test]
fn a_process_that_freezes_while_it_records_an_answer_holds_up_no_other() {
    let sandbox = Sandbox::with("");
    let mock = Mock::answering();
    let proxy = Proxy::to(SERVER.port);
    let ask = |ledger, text| {
        format!(
            "SET pramen.ledger = '{ledger}'; {} SELECT ai.generate('{text}', 'is')",
            mock.model("m", "")
        )
    };
    sandbox.ok(&ask("pg", "first"));
    proxy.trap("; COMMIT", When::Before);
    let _frozen = sandbox.start(&format!(
        "ATTACH '{}' AS far; {}",
        sandbox.url_at(proxy.port),
        ask("far", "a")
    ));
    proxy.wait();
    let mut other = sandbox.start(&ask("pg", "a"));
    wait_for("the other process", || other.has_ended());
    assert_eq!(other.finish().succeeded().rows(), "isa");
    proxy.cut();
}

#[test]
fn once_an_answer_cannot_be_recorded_no_call_of_the_run_buys_more() {
    // A spool's files are asked about side by side, and their errors wait for the first file's.
    let mock = Mock::new(|request| {
        std::thread::sleep(Duration::from_millis(if request.input() == "row 0" {
            500
        } else {
            0
        }));
        request.answer()
    });
    let sandbox = Sandbox::with("");
    let model = mock.model("m", ", max_concurrency 2");
    sandbox.ok(&format!(
        "SET pramen.ledger = 'pg'; {model} SELECT ai.generate('first', 'is')"
    ));
    sandbox.sql("ALTER TABLE pramen.answers ADD CONSTRAINT no_room CHECK (false) NOT VALID");
    for file in 0..4 {
        sandbox.write(&format!("in/{file}.csv"), format!("body\nrow {file}\n"));
    }
    let job = "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in' OPTIONS (checkpoint true);
        CREATE SPOOL box; INSERT INTO box SELECT ai.generate(body, 'is') AS reply FROM s";
    sandbox.refuses(
        &format!("SET pramen.ledger = 'pg'; {model} {job}"),
        &["no_room"],
    );
    assert!(mock.calls() <= 1 + 2, "{} calls", mock.calls());
}
