//! Filling a column of a table with a model's answers.

use std::sync::Once;

use super::roll_back;
use crate::Sandbox;
use crate::model::Mock;
use crate::server::Client;

const TICKETS: &str = "CREATE TABLE t (id int PRIMARY KEY, body text, topic text); \
    INSERT INTO t VALUES (1, 'a', NULL), (2, 'b', NULL), (3, 'c', NULL), (4, 'd', 'old')";

fn topics(sandbox: &Sandbox) -> String {
    sandbox.sql("SELECT string_agg(concat(id, ':', topic), ' ' ORDER BY id) FROM t")
}

/// A model whose first answer waits until another session has committed `edits`.
fn mock_after(sandbox: &Sandbox, edits: &'static str) -> Mock {
    let url = sandbox.url();
    let once = Once::new();
    Mock::new(move |request| {
        once.call_once(|| drop(Client::connect(&url).run(edits)));
        request.answer()
    })
}

#[test]
fn an_update_asks_only_about_the_rows_that_it_picks() {
    let sandbox = Sandbox::with(TICKETS);
    let mock = Mock::answering();

    let outcome = sandbox.ok(&format!(
        "{} SET pramen.rollback = true; \
         UPDATE pg.t x SET topic = ai.generate(x.body, 're '), body = body || id WHERE topic IS \
         NULL AND id > 1",
        mock.model("m", "")
    ));

    assert_eq!(topics(&sandbox), "1: 2:re b 3:re c 4:old");
    assert_eq!(sandbox.sql("SELECT body FROM t WHERE id = 3"), "c3");
    assert_eq!(mock.calls(), 2);
    roll_back(&sandbox, &outcome.report("run_id"));
    assert_eq!(topics(&sandbox), "1: 2: 3: 4:old");
}

#[test]
fn a_condition_may_call_a_model() {
    let sandbox = Sandbox::with(TICKETS);
    let mock = Mock::answering();
    sandbox.ok(&format!(
        "{} DELETE FROM pg.t WHERE ai.filter(body, 'a'); UPDATE pg.t SET topic = 'x' WHERE \
         ai.filter(body, 'b')",
        mock.model("m", "")
    ));
    assert_eq!(topics(&sandbox), "2:x 3: 4:old");
}

#[test]
fn a_table_with_no_key_is_refused_before_any_call() {
    let sandbox = Sandbox::with("CREATE TABLE t AS SELECT 'a' AS body");
    let mock = Mock::answering();
    let update = "UPDATE pg.t SET body = ai.generate(body, 'x')";
    sandbox.refuses(
        &format!("{} {update}", mock.model("m", "")),
        &["no primary key"],
    );
    assert_eq!(mock.calls(), 0);
}

#[test]
fn what_a_person_does_while_the_model_answers_stays() {
    let query = |table| {
        format!(
            "SELECT id, body, ai.generate(body, 're ') AS topic FROM pg.{table} WHERE topic IS NULL"
        )
    };
    let own = query("t");
    for (statement, expected) in [
        (
            "UPDATE pg.t SET topic = ai.generate(body, 're ') WHERE topic IS NULL".to_owned(),
            "1:mine 3:re c 4:old",
        ),
        (
            format!("UPDATE pg.t SET topic = s.topic FROM ({own}) s WHERE t.id = s.id"),
            "1:mine 3:re c 4:old",
        ),
        (
            format!("INSERT OR REPLACE INTO pg.t {own}"),
            "1:mine 3:re c 4:old",
        ),
        (
            format!("INSERT OR REPLACE INTO pg.t {}", query("v")),
            "1:mine 3:re c 4:old",
        ),
        (
            format!(
                "UPDATE pg.v SET topic = s.topic FROM ({}) s WHERE v.id = s.id",
                query("v")
            ),
            "1:mine 3:re c 4:old",
        ),
        (
            format!(
                "MERGE INTO pg.t USING ({own}) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET \
                 topic = s.topic \
                 WHEN NOT MATCHED THEN INSERT VALUES (id, body, topic)"
            ),
            "1:mine 3:re c 4:old",
        ),
        (
            "DELETE FROM pg.t WHERE topic IS NULL AND NOT ai.filter(body, 'x')".to_owned(),
            "1:mine 4:old",
        ),
    ] {
        let sandbox = Sandbox::with(&format!("{TICKETS}; CREATE VIEW v AS TABLE t"));
        let mock = mock_after(
            &sandbox,
            "UPDATE t SET topic = 'mine' WHERE id = 1; DELETE FROM t WHERE id = 2",
        );

        let outcome = sandbox.ok(&format!("{} {statement}", mock.model("m", "")));

        assert_eq!(topics(&sandbox), expected, "{statement}");
        let outcome = outcome.said(&["changed or deleted 2 rows"]);
        assert_eq!(
            outcome.report("rows_written rows_unchanged"),
            "1 2",
            "{statement}"
        );
    }
}

#[test]
fn a_row_that_is_added_while_the_model_answers_is_not_taken_for_absent() {
    for statement in [
        "DELETE FROM pg.t WHERE id NOT IN (SELECT id FROM pg.t WHERE ai.filter(body, 'a'))",
        "MERGE INTO pg.t USING (SELECT id FROM pg.t WHERE id < 3 AND ai.filter(body, 'a')) s \
         ON t.id = s.id WHEN NOT MATCHED BY SOURCE THEN DELETE",
    ] {
        let sandbox = Sandbox::with(TICKETS);
        let mock = mock_after(
            &sandbox,
            "INSERT INTO t VALUES (9); UPDATE t SET topic = 'mine' WHERE id = 4",
        );
        sandbox.ok(&format!("{} {statement}", mock.model("m", "")));
        assert_eq!(topics(&sandbox), "1: 4:mine 9:", "{statement}");
    }
}

#[test]
fn the_conditions_that_call_no_model_are_the_servers() {
    let sandbox = Sandbox::with(&format!(
        "{TICKETS}; CREATE FUNCTION is_odd(n int) RETURNS bool LANGUAGE sql AS 'SELECT n % 2 = 1'"
    ));
    sandbox.write("ids.csv", "id\n1\n2\n");
    let mock = Mock::answering();
    let update = |test: &str| {
        format!(
            "{} UPDATE pg.t SET topic = ai.generate(body, '!') \
             WHERE is_odd(id) AND id {test} (SELECT id FROM 'ids.csv')",
            mock.model("m", "")
        )
    };

    sandbox.ok(&update("IN"));

    assert_eq!(topics(&sandbox), "1:!a 2: 3: 4:old");
    sandbox.refuses(&update("NOT IN"), &["plain IN or EXISTS"]);
}

#[test]
fn a_dry_run_counts_the_calls_and_takes_a_table_that_is_yet_to_be_made() {
    let sandbox = Sandbox::with(TICKETS);
    let job = format!(
        "{} UPDATE pg.t SET topic = ai.generate(body, '!') WHERE topic IS NULL; \
         CREATE TABLE pg.u (id int PRIMARY KEY, body text); UPDATE pg.u SET body = \
         ai.generate(body, '!')",
        Mock::answering().model("m", "")
    );
    let outcome = sandbox
        .start_with(&job, &["--dry-run"])
        .finish()
        .succeeded();
    assert_eq!(outcome.report("ai/calls"), "3");
}
