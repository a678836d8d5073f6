//! Jobs on real worker processes.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::model::{Mock, Reply};
use crate::proxy::{Proxy, When};
use crate::sandbox::{Outcome, SERVER};
use crate::server::{PASSWORD, RUNTIME, free_port};
use crate::workers::{Worker, using};
use crate::{Sandbox, csv, wait_for};

const TABLE: &str = "CREATE TABLE t (id bigint PRIMARY KEY, body text)";
const INBOX: &str =
    "CREATE EXTERNAL TABLE inbox STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint true);";
const LEDGER: &str = "SET pramen.ledger = 'pg';";
const ASKING: &str = "INSERT INTO pg.t SELECT id, ai.generate(body, 'x') FROM inbox";

fn fill(sandbox: &Sandbox, files: usize, rows: usize) {
    for file in 0..files {
        sandbox.write(
            &format!("in/{file}.csv"),
            csv("id,body", file * rows..(file + 1) * rows, |id| {
                format!("{id},\"b\n{id}\"")
            }),
        );
    }
}

fn private_tables(sandbox: &Sandbox) -> String {
    sandbox.sql(r"SELECT count(*) FROM pg_class WHERE relname LIKE '\_pramen\_%' AND relkind = 'r'")
}

/// A model that answers its first requests, and the rest once the gate is open.
fn gated(first: usize) -> (Mock, Arc<AtomicBool>) {
    let is_open = Arc::new(AtomicBool::new(false));
    let gate = Arc::clone(&is_open);
    let mock = Mock::new(move |request| {
        wait_for("the gate", || request.number < first || gate.load(SeqCst));
        request.answer()
    });
    (mock, is_open)
}

#[test]
fn every_write_gives_what_it_gives_on_one_machine_and_can_be_undone() {
    let setup = "CREATE TYPE mood AS ENUM ('ok'); CREATE TABLE t (id bigint PRIMARY KEY, body \
                 text, at inet, mood mood DEFAULT 'ok'); CREATE TABLE o (LIKE t)";
    let [alone, shared] = [(); 2].map(|()| Sandbox::with(setup));
    let workers = [(); 2].map(|()| Worker::of(&shared));
    let all = "CREATE EXTERNAL TABLE f STORED AS CSV LOCATION 'in/'; SET pramen.rollback = true;";
    let state = |sandbox: &Sandbox| {
        let digest = |table| {
            sandbox.sql(&format!(
                "SELECT count(*), md5(string_agg(concat_ws('|', id, body, at, mood), ',' ORDER BY \
                 id)) FROM {table}"
            ))
        };
        [
            digest("t"),
            digest("o"),
            sandbox.sql("SELECT count(*) FROM pramen.checkpoints"),
        ]
    };
    for sandbox in [&alone, &shared] {
        fill(sandbox, 5, 40);
    }
    let mut history = Vec::new();
    for (write, is_copied_by_workers) in [
        (
            "INSERT INTO pg.t (id, body, at) SELECT id, body, '10.0.0.' || id FROM inbox WHERE id \
             % 3 > 0",
            true,
        ),
        (
            "INSERT OR REPLACE INTO pg.t BY NAME SELECT id % 150 AS id, 'b' || chr(10) || id % \
             150 AS body FROM f",
            true,
        ),
        (
            "INSERT OR REPLACE INTO pg.t BY NAME SELECT id % 9 AS id, body FROM f ORDER BY body",
            false,
        ),
        (
            "UPDATE pg.t SET body = s.body FROM (SELECT id, upper(body) AS body FROM f WHERE id > \
             100) s WHERE t.id = s.id",
            true,
        ),
        (
            "DELETE FROM pg.t WHERE id IN (SELECT id FROM f WHERE id % 10 = 0)",
            true,
        ),
        (
            "INSERT OVERWRITE pg.o (id, body) SELECT id, t.body || f.body FROM f JOIN pg.t USING \
             (id)",
            true,
        ),
        (
            "INSERT OVERWRITE pg.o (id, body) SELECT id + 1, o.body FROM f JOIN pg.o USING (id)",
            true,
        ),
        (
            "CREATE TABLE pg.c AS FROM f; INSERT INTO pg.o (id, body) SELECT -id, body FROM pg.c",
            true,
        ),
    ] {
        let one = alone.ok(&format!("{all} {INBOX} {write}"));
        let explained = format!("EXPLAIN ANALYZE {write}");
        let many = shared.ok(&format!("{all} {INBOX} {} {explained}", using(&workers)));
        assert!(
            many.stdout.contains("ClusterExec")
                && many.stdout.contains("each copying") == is_copied_by_workers,
            "{}",
            many.stdout
        );
        let counts = "rows_written rows_unchanged files_read";
        assert_eq!(many.report(counts), one.report(counts), "{write}");
        assert_eq!(state(&shared), state(&alone), "{write}");
        history.push((many.report("run_id"), state(&shared)));
    }
    for pair in history.windows(2).rev() {
        Outcome::of(shared.command(&["rollback", &pair[1].0]).output().unwrap()).succeeded();
        assert_eq!(state(&shared), pair[0].1);
    }
    // Its type is not committed, so no other connection could make a table of it.
    let own_type = "CALL postgres_execute('pg', 'CREATE DOMAIN d AS text; CREATE TABLE late (id \
                    int, body d)'); INSERT INTO pg.late FROM f";
    assert_eq!(
        shared
            .ok(&format!("{all} {} {own_type}", using(&workers)))
            .said(&["through this process"])
            .report("rows_written"),
        "200"
    );
}

#[test]
fn errors_keep_their_class_and_rejects_and_caps_hold_for_the_whole_cluster() {
    let sandbox = Sandbox::with(TABLE);
    let mock = Mock::answering();
    let workers = [(); 3].map(|()| Worker::of(&sandbox));
    let start = format!("{} {INBOX}", using(&workers));
    fill(&sandbox, 3, 20);
    let asking = format!("{start} {}", mock.model("m", ""));
    sandbox.refuses(&format!("{asking} {ASKING}"), &["SET pramen.ledger = 'pg'"]);
    let capped = sandbox
        .run(&format!(
            "{asking} {LEDGER} SET pramen.max_calls = 25; {ASKING}"
        ))
        .failed(5, &["max_calls = 25"]);
    capped.assert_report(json!({"ai/calls": 25, "error/stage": "statement 6: ai.generate"}));
    assert_eq!(mock.calls(), 25);
    let refusing = Mock::new(|_| Reply::error(401, "invalid_api_key"));
    assert_eq!(
        sandbox
            .run(&format!(
                "{start} {} {LEDGER} {ASKING}",
                refusing.model("m", "")
            ))
            .failed(4, &[])
            .report("error/fault"),
        "auth"
    );

    for name in ["x", "y", "z"].iter() {
        sandbox.write(&format!("in/{name}.csv"), format!("id,body\n{name}7,b\n"));
    }
    let load =
        |most| format!("{start} SET pramen.max_rejects = {most}; INSERT INTO pg.t FROM inbox");
    sandbox.refuses(&load(0), &[".csv, line 2, column `id`"]);
    sandbox.refuses(&load(2), &["max_rejects"]);
    sandbox
        .ok(&load(3))
        .assert_report(json!({"rows_written": 60, "rows_rejected": 3, "files_read": 6}));
    assert_eq!(sandbox.sql("SELECT count(*) FROM pramen.rejects"), "3");
    assert_eq!(private_tables(&sandbox), "0");
}

#[test]
fn calls_are_shared_by_all_workers_and_none_is_made_twice() {
    let (sandbox, (mock, gate)) = (
        Sandbox::with(
            "CREATE TABLE words AS SELECT n, 'w' || n % 50 AS word FROM generate_series(1, 400) n",
        ),
        gated(0),
    );
    let workers = [(); 3].map(|()| Worker::of(&sandbox));
    let start = format!(
        "{} {LEDGER} {}",
        using(&workers),
        mock.model("m", ", max_concurrency 1")
    );
    let running = sandbox.start(&format!(
        "{start} SELECT n, ai.generate(word, 'x') FROM pg.words ORDER BY n DESC"
    ));
    wait_for("a call from each worker", || mock.calls() == 3);
    gate.store(true, SeqCst);
    let outcome = running.finish().succeeded();
    assert_eq!(
        outcome.rows(),
        (1..=400)
            .rev()
            .map(|n| format!("{n},xw{}", n % 50))
            .collect::<Vec<_>>()
            .join("\n")
    );
    outcome.assert_report(json!({"ai/calls": 50, "ai/reused": 350, "ai/input_tokens": 500}));
    assert_eq!(mock.calls(), 50);
    assert_eq!(
        sandbox.rows(&format!(
            "{start} SELECT ai.generate(word, 'x') FROM pg.words ORDER BY n LIMIT 1"
        )),
        "xw1"
    );
    let hidden_key = sandbox.rows(&format!(
        "{start} SELECT ai.generate(word, 'x') FROM pg.words ORDER BY -n"
    ));
    assert!(
        hidden_key
            .lines()
            .eq((1..=400).rev().map(|n| format!("xw{}", n % 50)))
    );
}

#[test]
fn a_models_options_reach_its_server_from_a_cluster_too() {
    let sandbox = Sandbox::with("");
    let workers = [Worker::of(&sandbox)];
    // The first is sent by the worker. The second is a secret, and stays with the coordinator.
    for option in ["extra_body", "headers"] {
        let mock = Mock::answering();
        let model = mock.model("m", &format!(r#", {option} '{{"team": "data"}}'"#));
        let query = "SELECT ai.filter(value, '1') FROM range(3)";

        sandbox.ok(&format!("{} {LEDGER} {model} {query}", using(&workers)));

        assert_eq!(mock.calls(), 3);
        for request in mock.requests() {
            assert!(request.body["team"] == "data" || request.headers["team"] == "data");
        }
    }
}

#[test]
fn a_killed_or_frozen_worker_costs_only_its_calls_in_flight() {
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        let (sandbox, (mock, gate)) = (Sandbox::with(TABLE), gated(60));
        let workers = [(); 3].map(|()| Worker::of(&sandbox));
        fill(&sandbox, 4, 75);
        let running = sandbox.start(&format!(
            "{} {INBOX} {LEDGER} {} {ASKING}",
            using(&workers),
            mock.model("m", ", max_concurrency 2")
        ));
        wait_for("every worker to wait", || {
            mock.calls() == 66 && sandbox.sql("SELECT count(*) FROM pramen.answers") == "60"
        });
        workers[1].signal(signal);
        gate.store(true, SeqCst);
        let outcome = running.finish().succeeded().said(&[
            &format!("worker {}/ is left out", workers[1].url),
            "starting the statement over",
        ]);
        outcome.assert_report(json!({"rows_written": 300, "files_read": 4}));
        assert_eq!(
            sandbox.sql("SELECT count(*) FROM t WHERE body = 'x' || E'b\\n' || id"),
            "300"
        );
        let distinct: HashSet<String> = mock
            .requests()
            .iter()
            .map(|request| request.input().to_owned())
            .collect();
        assert_eq!(distinct.len(), 300);
        // The lost worker's two calls may have been recorded just before the signal took effect.
        assert!(mock.calls() <= 300 + 2, "{} calls", mock.calls());
    }
}

#[test]
fn a_copy_that_loses_a_worker_or_its_coordinator_lands_once() {
    let sandbox = Sandbox::with(TABLE);
    fill(&sandbox, 6, 10_000);
    let port = format!("127.0.0.1:{}", free_port());
    let proxy = Proxy::to(SERVER.port);
    let slow = || {
        Worker::start(
            "",
            &[("DATABASE_URL", &sandbox.url_at(proxy.port))],
            &["--listen", &port],
        )
    };
    let steady = Worker::of(&sandbox);
    let mut other = slow();
    let job = format!(
        "{} {INBOX} INSERT INTO pg.t FROM inbox",
        using([&steady, &other])
    );
    let copying = || {
        proxy.trap("PGCOPY", When::Before);
        let running = sandbox.start(&job);
        proxy.wait();
        running
    };
    copying().kill();
    proxy.cut();
    sandbox.wait_until_disconnected();
    assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "0");
    assert_eq!(private_tables(&sandbox), "1");

    let running = copying();
    drop(other);
    running
        .finish()
        .succeeded()
        .said(&["starting the statement over"]);
    proxy.cut();
    assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "60000");
    assert_eq!(private_tables(&sandbox), "0");

    let count = format!("SET pramen.workers = 'http://{port}'; SELECT count(*) FROM 'in/*.csv'");
    sandbox.run(&count).failed(4, &["no worker can be reached"]);
    other = slow();
    assert_eq!(sandbox.rows(&count), "60000");
    drop(other);
}

#[test]
fn only_a_caller_with_the_token_and_the_version_is_served() {
    let sandbox = Sandbox::new();
    let worker = Worker::start("", &[], &[]);
    fill(&sandbox, 2, 1);
    let job = format!("{} SELECT count(*) FROM 'in/*.csv'", using([&worker]));
    sandbox.refuses(
        "SET pramen.workers = 'http://worker.example:7001'",
        &["https://"],
    );
    Outcome::of(
        sandbox
            .command(&["worker", "--listen", "0.0.0.0:0"])
            .output()
            .unwrap(),
    )
    .failed(3, &["needs TLS"]);
    Outcome::of(
        sandbox
            .command(&["worker"])
            .env_remove("PRAMEN_CLUSTER_TOKEN")
            .output()
            .unwrap(),
    )
    .failed(3, &["needs a token"]);
    let outcome = sandbox
        .with_variable("PRAMEN_CLUSTER_TOKEN", "guess")
        .run(&job)
        .failed(4, &["PRAMEN_CLUSTER_TOKEN is not"]);
    assert_eq!(outcome.report("error/fault"), "auth");

    let said = |path: &str, token: &str| {
        let client = reqwest::Client::builder()
            .no_proxy()
            .http2_prior_knowledge()
            .build()
            .unwrap();
        let request = client
            .post(format!("{}/{path}", worker.url))
            .bearer_auth(token)
            .header("pramen-version", "0.0.1");
        let reply = RUNTIME
            .block_on(async {
                request
                    .header("content-type", "application/grpc")
                    .send()
                    .await
            })
            .unwrap();
        reply.headers()["grpc-message"]
            .to_str()
            .unwrap()
            .replace("%20", " ")
    };
    assert!(said("worker.WorkerService/ExecuteTask", "guess").contains("TOKEN"));
    assert!(
        said(
            "pramen.Worker/Link",
            &std::env::var("PRAMEN_CLUSTER_TOKEN").unwrap()
        )
        .contains("the caller is 0.0.1")
    );
}

#[test]
fn workers_talk_tls_to_the_job_and_to_each_other() {
    let sandbox = Sandbox::new();
    let made = std::process::Command::new("openssl")
        .args(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out \
             cert.pem -days 2 -subj /CN=worker"
                .split(' '),
        )
        .args([
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-addext",
            "basicConstraints=critical,CA:false",
        ])
        .current_dir(sandbox.path(""))
        .output();
    assert!(made.unwrap().status.success());
    let [certificate, key] =
        ["cert.pem", "key.pem"].map(|name| sandbox.path(name).display().to_string());
    let workers = [(); 2].map(|()| {
        Worker::start(
            "",
            &[("PRAMEN_CLUSTER_CA", &certificate)],
            &["--tls-cert", &certificate, "--tls-key", &key],
        )
    });
    fill(&sandbox, 2, 10);
    let job = format!(
        "{} SELECT count(*) FROM (SELECT DISTINCT id % 3 FROM 'in/*.csv')",
        using(&workers)
    );
    sandbox.run(&job).failed(4, &["certificate"]);
    assert_eq!(
        sandbox
            .with_variable("PRAMEN_CLUSTER_CA", &certificate)
            .rows(&job),
        "3"
    );
}

#[test]
fn a_worker_gives_a_credential_only_to_its_own_endpoint() {
    let (sandbox, [own, other]) = (Sandbox::with(TABLE), [(); 2].map(|()| Mock::answering()));
    let configuration = format!(
        "models: {{ any: {{ provider: openai-compat, model: x, endpoint: '{}', apiKeyEnv: KEY }} \
         }}",
        own.endpoint
    );
    let worker = Worker::start(
        &configuration,
        &[("KEY", "the-workers-key"), ("DATABASE_URL", &sandbox.url())],
        &[],
    );
    fill(&sandbox, 1, 2);
    let job = |worker, mock: &Mock| {
        format!(
            "{} {INBOX} {LEDGER} {} {ASKING}",
            using([worker]),
            mock.model("m", ", api_key_env 'KEY'")
        )
    };
    sandbox.refuses(&job(&worker, &other), &["will not give its credential"]);
    // The job's password does not travel, and one that names no host is for none but PGHOST.
    let stranger = Worker::start("", &[("PGPASSWORD", PASSWORD)], &[]);
    assert!(
        sandbox
            .run(&job(&stranger, &own))
            .said(&["give the worker its own address"])
            .code
            != Some(0)
    );
    sandbox.ok(&job(&worker, &own));
    assert_eq!(other.calls(), 0);
    assert_eq!(
        own.requests()[0].headers["authorization"].as_str(),
        "Bearer the-workers-key"
    );
}

#[test]
fn calls_in_every_clause_give_and_cost_what_they_do_on_one_machine() {
    let sandbox = Sandbox::with(TABLE);
    let mock = Mock::new(|request| {
        if request.input().ends_with("13") {
            Reply::error(400, "content_policy_violation")
        } else {
            request.answer()
        }
    });
    let workers = [(); 2].map(|()| Worker::of(&sandbox));
    fill(&sandbox, 3, 10);
    let start = format!(
        "{LEDGER} {} CREATE VIEW f AS FROM 'in/*.csv'; CREATE VIEW g AS SELECT * FROM f WHERE id \
         <> 13;",
        mock.model("m", "")
    );
    for query in [
        "SELECT id, ai.generate(ai.classify(body, ['a', 'bb']), 'x') FROM g WHERE ai.filter(body, \
         '1')",
        "SELECT id, CASE WHEN id > 5 THEN ai.score((60 / (id - 5))::text || 'x', 'r') END FROM g",
        "SELECT ai.classify(body, ['a', 'b']) AS id, count(*) FROM g GROUP BY 1",
        "SELECT a.id * 100 + b.id AS id FROM g a JOIN g b ON a.id = b.id % 4 AND ai.filter({a: \
         a.body, b: b.id}, '2')",
        "SELECT id, ai.extract('{\"n\":' || id || '}', 'n INT').n, ai.details(ai.score(body, \
         'r')).value FROM g",
        "SELECT id, ai.generate(body, 'y') FROM g WHERE id > (SELECT count(*) FROM g WHERE \
         ai.filter(body, '2'))",
        "SELECT id, ai.generate(body || (SELECT max(id) FROM g), 'y') FROM g",
        "SELECT id, ai.generate(body, 'y', on_error => 'reject') FROM f",
        "SELECT id FROM g WHERE ai.generate(body, 'z') IN (SELECT ai.generate(body, 'z') FROM g \
         WHERE id < 3)",
    ] {
        let [alone, shared] = [String::new(), using(&workers)].map(|workers| {
            sandbox.sql("DROP SCHEMA IF EXISTS pramen CASCADE");
            let outcome = sandbox.ok(&format!("{start} {workers} {query} ORDER BY id"));
            (outcome.rows(), outcome.report("ai/calls rows_rejected"))
        });
        assert!(
            alone == shared && !alone.0.is_empty(),
            "{query}\n{alone:?}\n{shared:?}"
        );
    }
}
