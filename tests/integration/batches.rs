//! `execution 'batch'`: no row is submitted twice, whatever happens.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::model::Reply;
use crate::vendor::Turn;
use crate::vendor_batches::Desk;
use crate::{Sandbox, wait_for};

const VENDORS: [&str; 2] = ["openai", "anthropic"];

/// Counts the rows whose answer is their own.
fn job(desk: &Desk, options: &str, rows: usize) -> String {
    format!(
        "{} SELECT count(*) FROM generate_series(1, {rows}) WHERE ai.generate('row ' || value, \
         'is', on_error => 'null') = 'isrow ' || value",
        desk.model(options)
    )
}

/// A desk that never replies the first time that it gets to `step`, and a flag that says it has.
fn stuck_at(provider: &'static str, step: &'static str) -> (Desk, Arc<AtomicBool>) {
    let is_there = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&is_there);
    let gate = move |own: &str| {
        (own == step && !flag.swap(true, SeqCst)).then(|| {
            std::thread::sleep(Duration::from_secs(600));
            Reply::error(0, "")
        })
    };
    (
        Desk::with(provider, gate, |_, _| Some(Turn::Answer)),
        is_there,
    )
}

#[test]
fn a_batch_costs_half_and_each_input_is_bought_once() {
    for provider in VENDORS {
        let sandbox = Sandbox::new();
        let desk = Desk::new(provider);
        let job = format!(
            "{} SELECT d.value, d.reused FROM (SELECT n, ai.details(ai.classify(t, l)) AS d
             FROM (VALUES (1, 'a', ['x', 'y']), (2, 'a', ['p', 'q']), (3, 'a', ['x', 'y']), (4, \
             NULL, ['x'])) v (n, t, l)) ORDER BY n",
            desk.model(", input_price 100000, output_price 500000")
        );
        assert_eq!(
            sandbox
                .start_with(&job, &["--dry-run"])
                .finish()
                .succeeded()
                .report("ai/calls"),
            "2"
        );
        let first = sandbox
            .ok(&job)
            .said(&["submitted 2 requests", "0 of 2 answered"]);
        assert_eq!(first.rows(), "y,false\nq,false\ny,true\n,");
        first.assert_report(
            json!({"ai/calls": 2, "ai/reused": 1, "ai/input_tokens": 20, "ai/cost_usd": 2.0}),
        );
        sandbox
            .ok(&job)
            .assert_report(json!({"ai/calls": 0, "ai/reused": 3}));
        assert_eq!(desk.sizes(), vec![2]);
        desk.state.traffic.check();
    }
    let desk = Desk::new("openai");
    let nested = format!(
        "{} SELECT ai.embed(ai.generate(value, 'is'))[1] FROM generate_series(9, 10)",
        desk.model("")
    );
    assert_eq!(Sandbox::new().rows(&nested), "3.0\n4.0");
    assert_eq!(desk.sizes(), vec![2, 2]);
}

#[test]
fn a_kill_at_any_step_submits_no_row_twice() {
    let steps = [("openai", "upload"), ("openai", "uploaded")].into_iter();
    let steps =
        steps.chain(VENDORS.into_iter().flat_map(|vendor| {
            ["create", "created", "poll", "results"].map(|step| (vendor, step))
        }));
    for (index, (provider, step)) in steps.enumerate() {
        let (sandbox, (desk, is_there)) = (Sandbox::with(""), stuck_at(provider, step));
        let ledger = if index % 2 == 0 {
            "SET pramen.ledger = 'pg';"
        } else {
            ""
        };
        let running = sandbox.start(&format!("{ledger} {}", job(&desk, "", 30)));
        wait_for(step, || is_there.load(SeqCst));
        running.kill();
        // Someone else's batch of the same size comes later, and must not be taken for ours.
        Sandbox::new().ok(&job(&desk, "", 30).replace("row ", "other "));
        desk.end_all();

        assert_eq!(
            sandbox.rows(&format!("{ledger} {}", job(&desk, ", timeout '3s'", 40))),
            "40",
            "{provider} {step}"
        );
        assert_eq!(desk.submitted().len(), 30 + 40, "{provider} {step}");
    }
}

#[test]
fn a_kill_halfway_through_the_results_loses_none_of_them() {
    for provider in VENDORS {
        let sandbox = Sandbox::new();
        let desk = Desk::new(provider);
        desk.state.stalls.store(true, SeqCst);
        let running = sandbox.start(&job(&desk, "", 2100));
        wait_for("some answers", || {
            sandbox.rows("SELECT count(*) FROM pramen.ledger") != "0"
        });
        running.kill();
        // A run that needs one of its rows collects them all.
        assert_eq!(sandbox.rows(&job(&desk, "", 1)), "1");
        assert_eq!(
            sandbox.rows("SELECT count(value) FROM pramen.ledger"),
            "2100"
        );
        assert_eq!(desk.sizes(), vec![2100]);
    }
}

#[test]
fn an_orphan_that_cannot_be_told_yet_stops_the_rerun() {
    let (sandbox, (desk, is_there)) = (Sandbox::new(), stuck_at("anthropic", "created"));
    let running = sandbox.start(&job(&desk, "", 5));
    wait_for("the batch", || is_there.load(SeqCst));
    running.kill();

    let stopped = sandbox
        .run(&job(&desk, ", timeout '2s'", 5))
        .failed(4, &["check batch_0", "ledger prune --batch"]);
    assert_eq!(desk.sizes(), [5]);

    let help = stopped.report("error/help");
    let id = help.trim_end_matches('`').rsplit(' ').next().unwrap();
    assert!(
        sandbox
            .command(&["ledger", "prune", "--batch", id])
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(sandbox.rows(&job(&desk, "", 5)), "5");
    assert_eq!(desk.sizes(), vec![5, 5]);
}

#[test]
fn a_lost_reply_is_not_taken_for_a_refusal() {
    for (step, status) in [
        ("created", 0),
        ("created", 500),
        ("create", 429),
        ("results", 503),
    ] {
        let count = AtomicUsize::new(0);
        let gate = move |own: &str| {
            (own == step && count.fetch_add(1, SeqCst) == 0).then(|| Reply::error(status, "no"))
        };
        let desk = Desk::with("openai", gate, |_, _| Some(Turn::Answer));
        assert_eq!(
            Sandbox::new().rows(&job(&desk, "", 5)),
            "5",
            "{step} {status}"
        );
        assert_eq!(desk.sizes(), vec![5], "{step} {status}");
    }
}

#[test]
fn ctrl_c_leaves_the_batch_and_other_runs_share_it() {
    let sandbox = Sandbox::new();
    let desk = Desk::new("openai");
    desk.state.is_held.store(true, SeqCst);
    let mut runs: Vec<_> = (0..3)
        .map(|_| sandbox.start(&job(&desk, ", timeout '8s'", 50)))
        .collect();
    wait_for("the batch", || !desk.sizes().is_empty());
    let stopped = runs.pop().unwrap();
    std::thread::sleep(Duration::from_secs(1));
    stopped.signal(Signal::SIGINT);
    stopped.finish().failed(130, &[]);
    desk.end_all();
    for run in runs {
        assert_eq!(run.finish().succeeded().rows(), "50");
    }
    assert_eq!(desk.sizes(), [50]);
}

#[test]
fn only_what_a_batch_left_unanswered_is_bought_again() {
    let turns = |batch: usize, input: &str| match (batch, input) {
        (0, "row 1" | "row 2") => None,
        (0, "row 3") => Some(Turn::Refuse(500, "api_error", "oops")),
        (_, "row 4") => Some(Turn::Refuse(
            400,
            "invalid_request_error",
            "prompt is too long",
        )),
        _ => Some(Turn::Answer),
    };
    for provider in VENDORS {
        let desk = Desk::with(provider, |_| None, turns);
        let outcome = Sandbox::new()
            .ok(&job(&desk, "", 10))
            .said(&["left 3 of 10 requests unanswered"]);
        assert_eq!(outcome.rows(), "9");
        assert_eq!(desk.sizes(), vec![10, 3]);
        desk.state.traffic.check();

        let sandbox = Sandbox::new();
        let desk = Desk::with(provider, |_| None, turns);
        desk.state.cancels.store(true, SeqCst);
        sandbox
            .run(&job(&desk, "", 10))
            .failed(4, &["cancelled at the provider"]);
        sandbox.refuses(
            &job(&desk, "", 10).replace("'null'", "'fail'"),
            &["too long", "`row 4`", "on_error"],
        );
        assert_eq!(desk.sizes(), [10, 4]);

        let desk = Desk::with(provider, |_| None, |_, _| None);
        let outcome = Sandbox::new()
            .run(&job(&desk, ", max_attempts 2", 3))
            .failed(4, &["expired"]);
        assert_eq!(outcome.report("error/fault"), "timeout");
        assert_eq!(desk.sizes(), vec![3, 3]);
    }
}

#[test]
fn a_batch_with_no_usable_answer_stops_the_run() {
    let sandbox = Sandbox::new();
    let desk = Desk::with("openai", |_| None, |_, _| Some(Turn::Stop("length")));
    sandbox.refuses(&job(&desk, "", 30), &["all 30 answers", "cut off"]);
    assert_eq!(sandbox.rows("SELECT count(*) FROM pramen.ledger"), "0");
}

#[test]
fn caps_and_limits_hold_back_what_is_submitted() {
    let sandbox = Sandbox::new();
    let desk = Desk::new("anthropic");
    sandbox
        .run(&format!("SET pramen.max_calls = 7; {}", job(&desk, "", 10)))
        .failed(5, &["max_calls = 7"]);
    assert_eq!(
        sandbox.rows(&format!(
            "SET pramen.max_tokens = 500; {}",
            job(&desk, ", max_output_tokens 50", 3)
        )),
        "3"
    );
    assert_eq!(desk.sizes(), [7, 2, 1]);

    let desk = Desk::new("openai");
    let first = format!(
        "{} SELECT value FROM generate_series(1, 100000) WHERE ai.filter(value, '5') LIMIT 2",
        desk.model("")
    );
    assert_eq!(sandbox.rows(&first), "5\n15");
    assert_eq!(desk.sizes(), vec![2, 2, 4, 8]);
}

#[test]
fn a_batch_is_split_at_the_vendors_limit() {
    let desk = Desk::new("openai");
    let job = format!(
        "{} SELECT count(ai.embed(value)) FROM generate_series(1, 50001)",
        desk.model("")
    );
    assert_eq!(Sandbox::new().rows(&job), "50001");
    assert_eq!(desk.sizes(), vec![50_000, 1]);
}

#[test]
fn a_batch_after_an_uncommitted_write_is_refused() {
    let sandbox = Sandbox::with("CREATE TABLE t (a text)");
    let desk = Desk::new("openai");
    let job = |between| {
        format!(
            "{} INSERT INTO pg.t VALUES ('a'); {between} INSERT INTO pg.t SELECT ai.generate('b', \
             'is')",
            desk.model("")
        )
    };
    sandbox.refuses(&job(""), &["COMMIT;"]);
    sandbox
        .start_with(&job(""), &["--dry-run"])
        .finish()
        .failed(3, &["COMMIT;"]);

    assert!(desk.sizes().is_empty());
    sandbox.ok(&job("COMMIT;"));
    assert_eq!(sandbox.sql("SELECT a FROM t ORDER BY a"), "a\nisb");
}
