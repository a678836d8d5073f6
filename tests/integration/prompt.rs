//! The prompt and the live display, through a terminal.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::model::Mock;
use crate::server::PASSWORD;
use crate::terminal::Terminal;
use crate::vendor_batches::Desk;
use crate::{Sandbox, csv, wait_for};

#[track_caller]
fn has(screen: String, parts: &[&str]) -> String {
    for part in parts.iter() {
        assert!(screen.contains(part), "no {part:?} in:\n{screen}");
    }
    screen
}

#[test]
fn results_fit_the_terminal_and_cannot_drive_it() {
    let sandbox = Sandbox::new();
    let terminal = Terminal::at_prompt(&sandbox);
    has(
        terminal.enter("SELECT 1 AS a,\r'x;' AS b\r;"),
        &[" a | b\n---+----\n 1 | x;\n(1 row)"],
    );
    assert!(terminal.has_colour());
    let long = terminal
        .enter("SELECT value, repeat('漢', 90) AS wide, chr(27) || '[2J' AS bad FROM range(999);");
    assert_eq!(
        has(long, &["(999 rows, 40 shown", "漢…", "\\u{1b}[2J"])
            .lines()
            .count(),
        45
    );
    let columns: Vec<String> = (0..12)
        .map(|number| format!("repeat('x', 20) c{number}"))
        .collect();
    let wide = format!("SELECT {};", columns.join(", "));
    has(terminal.enter(&wide), &["6 of 12 columns shown"]);
    terminal.enter("\\x");
    has(terminal.enter(&wide), &["c11 | xxxxxxxxxxxxxxxxxxxx"]);
    terminal.enter("\\format csv");
    terminal.enter("\\timing");
    has(
        terminal.enter("SELECT chr(27) AS a, 2 AS b;"),
        &["a,b\n\\u{1b},2\ntime: "],
    );
    has(
        terminal.enter("SELECT nmae FROM (SELECT 1 AS name);"),
        &["1 | SELECT nmae", "|        ^^^^", "did you mean `name`?"],
    );
    has(terminal.enter("\\tming"), &["did you mean `\\timing`?"]);
    has(terminal.enter("\\?"), &["\\df [pattern]"]);
    has(terminal.enter("\\df ai.*"), &["ai.classify(input"]);
    terminal.enter("\\format table");
    has(terminal.enter("\\h ai.extract"), &["ai.extract(input"]);
    terminal.enter("\\x");
    has(
        terminal.enter("EXPLAIN SELECT sum(value) FROM range(9) WHERE value > 3;"),
        &["\n  AggregateExec", "FilterExec"],
    );
    terminal.press("\x04");
    assert_eq!(terminal.exit_code(), Some(0));

    let plain = Sandbox::new().with_variable("NO_COLOR", "1");
    let terminal = Terminal::at_prompt(&plain);
    terminal.enter("SELECT 'a' FROM nowhere;");
    assert!(!terminal.has_colour());
}

#[test]
fn a_statement_is_a_run_unless_it_follows_begin() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int PRIMARY KEY)");
    let terminal = Terminal::at_prompt(&sandbox);
    let ids = || sandbox.sql("SELECT array_agg(id ORDER BY id) FROM t");
    terminal.enter("INSERT INTO pg.t VALUES (1); INSERT INTO pg.t VALUES (1);");
    has(
        terminal.enter("BEGIN; INSERT INTO pg.t VALUES (2);"),
        &["\npramen*>"],
    );
    has(terminal.enter("SELECT sum(id) FROM pg.t;"), &[" 3\n"]);
    assert_eq!(ids(), "{1}");
    terminal.enter("COMMIT;");
    terminal.enter("BEGIN; INSERT INTO pg.t VALUES (3); ROLLBACK;");
    has(
        terminal.enter("BEGIN; INSERT INTO pg.t VALUES (4); SELECT oops;"),
        &["\npramen!>"],
    );
    has(
        terminal.enter("INSERT INTO pg.t VALUES (5);"),
        &["end it with ROLLBACK"],
    );
    has(
        terminal.enter("COMMIT;"),
        &["nothing is committed", "\npramen>"],
    );
    sandbox.write(
        "job.sql",
        "INSERT INTO pg.t VALUES (6);\nINSERT INTO pg.t VALUES ($id);",
    );
    terminal.enter("\\set id 1");
    has(terminal.enter("\\i job.sql"), &["duplicate key"]);
    terminal.enter("BEGIN; INSERT INTO pg.t VALUES (7);");
    terminal.submit("\\q");
    assert_eq!(terminal.exit_code(), Some(0));
    assert_eq!(ids(), "{1,2}");
}

#[test]
fn ctrl_c_cancels_on_the_server_and_keeps_the_prompt() {
    let sandbox = Sandbox::with("SELECT");
    let terminal = Terminal::at_prompt(&sandbox);
    for start in ["", "BEGIN;"] {
        terminal.submit(&format!(
            "{start} CALL postgres_execute('pg', 'SELECT pg_sleep(600)');"
        ));
        sandbox.backend("wait_event = 'PgSleep'");
        terminal.press("\x03");
        has(terminal.prompt(), &["cancelled"]);
        wait_for("the server", || {
            sandbox.sql(
                "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = \
                 current_database()",
            ) == "0"
        });
    }
    terminal.press("half a line\x03");
    terminal.until(|text| text.contains("half a line") && text.ends_with('>'));
    has(terminal.enter("ROLLBACK; SELECT 41 + 1;"), &[" 42"]);
}

#[test]
fn names_are_listed_and_completed_and_files_are_listed_anew() {
    let sandbox = Sandbox::with(
        "CREATE SCHEMA shop; CREATE TABLE shop.orders (order_no int PRIMARY KEY, price \
         numeric(6,2))",
    );
    sandbox.write("inbox/a.csv", "quantity\n1\n");
    let terminal = Terminal::at_prompt(&sandbox);
    terminal.enter(&format!(
        "{} CREATE EXTERNAL TABLE arrivals STORED AS CSV LOCATION 'inbox/';",
        Mock::answering().model("triage", "")
    ));
    has(
        terminal.enter("\\dt"),
        &["arrivals       | source", "pg.shop.orders | table"],
    );
    has(
        terminal.enter("\\d pg.shop.orders"),
        &[
            "order_no    | integer      | NO          | primary",
            "numeric(6,2)",
        ],
    );
    for (typed, completed) in [
        ("sele", "select"),
        ("SELECT * FROM pg.sh", "pg.shop.orders"),
        ("FROM pg.shop.orders o WHERE o.pr", "o.price"),
        ("FROM arrivals WHERE quan", "quantity"),
        ("SELECT ai.cl", "ai.classify"),
        ("SELECT ai.embed('a', model => 'tr", "triage"),
        ("FROM 'inb", "'inbox/"),
        ("\\tim", "\\timing"),
    ] {
        terminal.press(&format!("{typed}\t"));
        terminal.ends_with(completed);
        terminal.press("\x15");
        terminal.ends_with("pramen>");
    }
    has(terminal.enter("FROM arrivals;"), &["(1 row)"]);
    sandbox.write("inbox/b.csv", "quantity\n2\n");
    has(terminal.enter("FROM arrivals;"), &["(2 rows)"]);
}

#[test]
fn the_history_keeps_no_secret() {
    let sandbox = Sandbox::new();
    let terminal = Terminal::at_prompt(&sandbox);
    for entry in [
        &format!("ATTACH '{}' AS pg;", sandbox.url()),
        &format!("\\set key {PASSWORD}"),
        "SELECT 'kept';",
    ] {
        terminal.enter(entry);
    }
    drop(terminal);
    let history = std::fs::read_to_string(sandbox.path(".pramen_history")).unwrap();
    assert!(
        history.contains("ATTACH") && !history.contains(PASSWORD),
        "{history}"
    );
    let terminal = Terminal::at_prompt(&sandbox);
    terminal.press("\x1b[A");
    terminal.ends_with("SELECT 'kept';");
}

#[test]
fn it_asks_before_it_buys_more_than_a_thousand_answers() {
    let sandbox = Sandbox::new();
    let mock = Mock::answering();
    let terminal = Terminal::at_prompt(&sandbox);
    terminal.enter(&mock.model("m", ", input_price 100, output_price 100"));
    let query = |rows: usize, kinds: usize| {
        format!("SELECT count(ai.filter((value % {kinds})::text, 'x')) FROM range({rows});")
    };
    has(terminal.enter(&query(5000, 30)), &[" 5000\n"]);
    terminal.submit(&query(1100, 1100));
    has(terminal.ends_with("[y/N]"), &["1070 new answers (about $"]);
    terminal.press("\r");
    has(terminal.prompt(), &["were not bought"]);
    assert!(mock.calls() <= 1030);
    terminal.submit(&query(2200, 2200));
    terminal.ends_with("[y/N]");
    terminal.press("y\r");
    has(terminal.prompt(), &[" 2200\n"]);
    assert_eq!(mock.calls(), 2200);
}

#[test]
fn a_model_that_works_in_batches_answers_at_the_prompt() {
    let sandbox = Sandbox::new();
    let desk = Desk::new("openai");
    let terminal = Terminal::at_prompt(&sandbox);
    terminal.enter(&desk.model(""));

    let screen = terminal.enter("SELECT ai.generate('row ' || value, 'is') FROM range(2);");

    has(screen, &["isrow 0", "isrow 1"]);
    assert_eq!(desk.sizes(), [2]);
}

#[test]
fn a_job_shows_one_live_line_and_leaves_only_its_summary() {
    let sandbox = Sandbox::new();
    let is_open = Arc::new(AtomicBool::new(false));
    let gate = Arc::clone(&is_open);
    let mock = Mock::new(move |request| {
        wait_for("the gate", || request.number < 10 || gate.load(SeqCst));
        request.answer()
    });
    sandbox.write(
        "in/a.csv",
        csv("body", 0..40, |number| format!("b{number}")),
    );
    let job = mock.model("m", ", input_price 1000")
        + "SELECT count(ai.filter(body, 'x')) AS n FROM 'in/*.csv'";
    let terminal = Terminal::start(&sandbox, &["sql", "-c", &job]);
    let live = has(
        terminal.until(|text| text.contains("25%")),
        &["1/1 files", "rows/s", "calls", "$0.10", "s left"],
    );
    assert_eq!(live.matches("rows/s").count(), 1);
    is_open.store(true, SeqCst);
    let end = terminal.until(|text| text.contains("done in"));
    assert!(end.contains("\n 40\n") && !end.contains("rows/s"), "{end}");
}

#[test]
fn a_pasted_delete_does_not_use_up_the_files_of_the_insert_after_it() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int)");
    sandbox.write("in/a.csv", "id\n1\n");
    let terminal = Terminal::at_prompt(&sandbox);
    let both = "DELETE FROM pg.t WHERE id IN (FROM s); INSERT INTO pg.t FROM s;";
    terminal
        .enter("CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in' OPTIONS (checkpoint true);");
    has(terminal.enter(both), &["statement 1 records"]);
    terminal.enter(&format!("BEGIN; {both} COMMIT;"));
    assert_eq!(sandbox.sql("TABLE t"), "1");
}
