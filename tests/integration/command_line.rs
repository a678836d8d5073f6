//! Flags, parameters, formats, exit codes, reports and the configuration.

use std::io::Write;
use std::process::Stdio;

use serde_json::json;

use crate::Sandbox;
use crate::sandbox::{Outcome, SERVER};
use crate::server::{PASSWORD, free_port};

fn pramen(sandbox: &Sandbox, arguments: &[&str]) -> Outcome {
    Outcome::of(sandbox.command(arguments).output().unwrap())
}

#[test]
fn each_format_keeps_null_empty_and_every_digit_apart() {
    let query =
        "SELECT * FROM (VALUES (1, '', 12345678901234567.89), (NULL, 'a,\"b', NULL)) t (n, s, d)";
    let output = |format| {
        pramen(&Sandbox::new(), &["sql", "--format", format, "-c", query])
            .succeeded()
            .stdout
    };
    assert_eq!(
        output("csv"),
        "n,s,d\n1,\"\",12345678901234567.89\n,\"a,\"\"b\",\n"
    );
    let rows = [
        r#"{"n":1,"s":"","d":12345678901234567.89}"#,
        r#"{"n":null,"s":"a,\"b","d":null}"#,
    ];
    assert_eq!(output("ndjson"), format!("{}\n", rows.join("\n")));
    assert_eq!(output("json"), format!("[\n{}\n]\n", rows.join(",\n")));
    assert_eq!(
        output("table")
            .lines()
            .map(|line| line.replace(' ', ""))
            .collect::<Vec<_>>()[2..],
        ["1||12345678901234567.89", "NULL|a,\"b|NULL", "(2rows)"]
    );
}

#[test]
fn a_value_cannot_drive_the_terminal() {
    let outcome = pramen(
        &Sandbox::new(),
        &[
            "sql",
            "-c",
            r"SELECT E'\x1b[2J' AS a; SELECT CAST(E'\x1b[2J' AS INT)",
        ],
    )
    .failed(3, &[]);
    assert!(!(outcome.stdout + &outcome.stderr).contains('\x1b'));
}

#[test]
fn a_parameter_is_one_string_and_never_sql() {
    let sandbox =
        Sandbox::with("CREATE TABLE t (a text)").with_variable("v", "from the environment");
    let nasty = r"x''); DROP TABLE t; --\' $$ $v";
    assert_eq!(sandbox.rows("SELECT $v"), "from the environment");
    let job = "CREATE TABLE pg.u (a text DEFAULT $v, n int); INSERT INTO pg.u (n) VALUES (1); \
               INSERT INTO pg.t VALUES ($v), ('other');
               UPDATE pg.t SET a = a || $v WHERE a = $v; DELETE FROM pg.t WHERE a <> $v || $v; \
               SELECT count(*) FROM pg.u WHERE a = $v";
    assert_eq!(
        sandbox
            .start_with(job, &["--set", &format!("v={nasty}")])
            .finish()
            .succeeded()
            .rows(),
        "1"
    );
    assert_eq!(
        sandbox.sql("SELECT t.a, u.a FROM t, u"),
        format!("{nasty}{nasty}|{nasty}")
    );
    sandbox.refuses("SELECT $nowhere", &["$nowhere", "--set"]);
}

#[test]
fn the_whole_job_is_parsed_before_any_of_it_runs() {
    let sandbox = Sandbox::with("CREATE TABLE t (a int)");
    let outcome = sandbox.refuses(
        "INSERT INTO pg.t VALUES (1); COMMIT;\nSELECT 1 +;",
        &["syntax error", "statement 3", "line 2"],
    );
    outcome.assert_report(json!({"status": "failed", "error/class": "invalid_data"}));
    assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "0");
}

#[test]
fn each_run_appends_a_report_and_results_alone_go_to_standard_output() {
    let sandbox = Sandbox::with("CREATE TABLE t (a int)");
    let outcome = sandbox.refuses(
        "INSERT INTO pg.t VALUES (1), (2); COMMIT; INSERT INTO pg.t VALUES (3); ASSERT 1 = 2 AS \
         'sums agree'",
        &["sums agree"],
    );
    assert_eq!(outcome.stdout, "");
    assert_eq!(outcome.reports[0]["status"], "committed");
    assert_eq!(outcome.reports[0]["rows_written"], 2);
    let fields = "status rows_written rows_unchanged rows_rejected files_read files_skipped \
                  ai/calls ai/reused ai/input_tokens ai/output_tokens ai/cost_usd error/class \
                  error/fault error/stage";
    assert_eq!(
        outcome.report(fields),
        "failed 0 0 0 0 0 0 0 0 0 0.0 invalid_data null statement 4"
    );
    assert_ne!(outcome.reports[0]["run_id"], outcome.reports[1]["run_id"]);
}

#[test]
fn a_wrong_command_line_exits_2_and_a_dead_database_4() {
    let sandbox = Sandbox::new();
    for arguments in [
        &["sql"][..],
        &["sql", "-c", "SELECT 1", "-f", "a.sql"],
        &["sql", "-c", "SELECT 1", "--set", "novalue"],
        &["nonsense"],
    ] {
        pramen(&sandbox, arguments).failed(2, &[]);
    }
    pramen(&sandbox, &["sql", "-f", "missing.sql"]).failed(3, &["missing.sql"]);
    let outcome = sandbox
        .run(&format!(
            "ATTACH 'postgresql://127.0.0.1:{}/x' AS pg; SELECT * FROM pg.t",
            free_port()
        ))
        .failed(4, &[]);
    outcome.assert_report(json!({"error/class": "external_system", "error/fault": "transport", "error/stage": "statement 2"}));
}

/// Every outcome is searched for the password.
#[test]
fn no_password_appears_in_any_output() {
    let good = SERVER.url("postgres");
    let sandbox = Sandbox::new().with_variable("URL", &good);
    let addresses = [
        good.replace("postgres:", "nobody:"),
        SERVER.url("missing"),
        format!("postgres://u:{PASSWORD}@127.0.0.1:{}", free_port()),
        format!("postgres://u:{PASSWORD}/@x"),
        format!("password={PASSWORD} bad"),
    ];
    for address in addresses {
        assert_ne!(
            sandbox
                .run(&format!("ATTACH '{address}' AS pg; SELECT * FROM pg.t"))
                .code,
            Some(0)
        );
        assert_ne!(
            pramen(
                &sandbox,
                &["recover", "--log-format", "json", "--database", &address]
            )
            .code,
            Some(0)
        );
    }
    for job in [
        "ATTACH $URL pg",
        "ATTACH 'x' AS pg $URL",
        "CREATE MODEL m OPTIONS (provider $URL)",
        "SELECT * FROM $URL",
        &format!("ATTACH DATABASE x '{good}'"),
    ] {
        sandbox.refuses(job, &[]);
    }
    pramen(&sandbox, &["sql", "-c", "SELECT 1", &good]).failed(2, &[]);
    let explain = "ATTACH $URL AS pg; EXPLAIN VERBOSE SELECT datname FROM pg.pg_database; CALL \
                   postgres_execute('pg', 'SELECT 1')";
    sandbox.ok(explain);
    sandbox
        .start_with(explain, &["--dry-run"])
        .finish()
        .succeeded();
    sandbox.write(
        "pramen.yaml",
        format!("databases: {{ pg: {{ url: '{good}', typo: 1 }} }}"),
    );
    sandbox.refuses("SELECT 1", &["typo"]);
}

#[test]
fn the_configuration_attaches_defines_and_sets() {
    let sandbox = Sandbox::with("CREATE TABLE t (a int)");
    let mock = crate::model::Mock::answering();
    let url = sandbox.url();
    let sandbox = sandbox.with_variable("SHOP", &url);
    let yaml = format!(
        "databases:\n  pg: {{ urlEnv: SHOP }}\n  unused: {{ urlEnv: UNSET }}\nmodels:\n  m: {{ \
         provider: openai-compat, model: x, endpoint: '{}', maxOutputTokens: 7 }}\nruntime:\n  \
         memoryLimit: 1GiB\n  maxInflightBytes: 8MiB\n  maxRejects: 1\n",
        mock.endpoint
    );
    sandbox.write(
        "pramen.yaml",
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")),
    );
    sandbox
        .ok("INSERT INTO pg.t VALUES (ai.generate('2', '1')), ('x')")
        .assert_report(json!({"rows_written": 1, "rows_rejected": 1}));
    assert_eq!(sandbox.sql("TABLE t"), "12");
    assert_eq!(mock.requests()[0].body["max_tokens"], 7);
    for (yaml, word) in [
        ("typo: 1", "typo"),
        ("runtime: { typo: 1 }", "typo"),
        ("runtime: { memoryLimit: lots }", "memoryLimit"),
        ("models: { m: { provider: local, typo: 1 } }", "typo"),
        ("runtime:\n\ta: 1", "line 2"),
    ] {
        sandbox.write("pramen.yaml", yaml);
        sandbox.refuses("SELECT 1", &[word]);
    }
    sandbox.write("pramen.yaml", "# nothing yet\n");
    sandbox.refuses("SET pramen.max_reject = 1", &["max_rejects"]);
}

#[test]
fn a_job_may_be_piped_or_saved_by_windows() {
    let sandbox = Sandbox::new();
    let mut piped = sandbox.command(&[]).stdin(Stdio::piped()).spawn().unwrap();
    piped
        .stdin
        .take()
        .unwrap()
        .write_all(b"SELECT 6 * 7 AS answer")
        .unwrap();
    assert!(
        Outcome::of(piped.wait_with_output().unwrap())
            .succeeded()
            .stdout
            .contains("42")
    );

    let job = "\u{feff}-- a comment\r\nSELECT 'café' AS a;\r\n";
    for bytes in [
        job.as_bytes().to_vec(),
        job.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        sandbox.write("job.sql", bytes);
        assert_eq!(
            pramen(&sandbox, &["sql", "-f", "job.sql", "--format", "csv"])
                .succeeded()
                .stdout,
            "a\ncafé\n"
        );
    }
    sandbox.write("job.sql", b"SELECT 'caf\xe9'");
    pramen(&sandbox, &["sql", "-f", "job.sql"]).failed(3, &["UTF-8"]);
    sandbox.refuses("SELECT ‘a’", &["curly quote"]);
}

#[test]
fn json_logs_are_json_and_quiet_is_quiet() {
    let sandbox = Sandbox::with("CREATE TABLE t (a int)");
    let logged = sandbox
        .start_with(
            "INSERT INTO pg.t VALUES (1); SELECT nothing",
            &["--log-format", "json"],
        )
        .finish()
        .failed(3, &[]);
    let events: Vec<serde_json::Value> = logged
        .stderr
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["event"].clone())
        .collect();
    assert_eq!(events, ["progress", "report", "error"]);
    assert_eq!(
        sandbox
            .start_with("INSERT INTO pg.t VALUES (1)", &["--quiet"])
            .finish()
            .succeeded()
            .stderr,
        ""
    );
}

#[test]
fn an_absurd_expression_is_refused_and_a_long_one_runs() {
    let sandbox = Sandbox::new();
    assert_eq!(
        sandbox.rows(&format!("SELECT 0{}", " + 1".repeat(300))),
        "300"
    );
    sandbox.write("deep.sql", format!("SELECT 0{}", " + 1".repeat(50_000)));
    pramen(&sandbox, &["sql", "-f", "deep.sql"]).failed(3, &["operators deep"]);
    sandbox.refuses(
        &format!("SELECT {}1{}", "(".repeat(500), ")".repeat(500)),
        &["nested too deeply"],
    );
}

#[test]
fn a_comment_ends_at_any_line_ending() {
    for end in ["\n", "\r\n", "\r"] {
        let job = format!(
            "-- it's a job{end}SELECT * FROM (VALUES (1), (2)) t (a) -- note{end}WHERE a = 1;{end}"
        );
        assert_eq!(Sandbox::new().rows(&job), "1");
    }
}

#[test]
fn common_mistakes_are_named_plainly() {
    let sandbox = Sandbox::new();
    sandbox.refuses("SELECT * FROM pg.t", &["no database is attached as `pg`"]);
    assert!(
        !sandbox
            .refuses("SELECT sum(true)", &["there is no function sum(boolean)"])
            .stderr
            .contains("bug")
    );
}

#[test]
fn an_error_points_into_the_sql_and_suggests_the_nearest_name() {
    let sandbox = Sandbox::with("CREATE TABLE orders (price int)");
    for (statement, marked, nearest) in [
        ("SELEC 1", "SELEC", "SELECT"),
        ("SELECT 'é', prise FROM pg.orders", "prise", "price"),
        ("SELECT * FROM pg.ordres", "ordres", "orders"),
        ("SELECT * FROM pq.orders", "pq", "pg"),
        ("SELECT * FROM recnt", "recnt", "recent"),
        ("SELECT uper('a')", "uper", "upper"),
        ("INSERT INTO pg.orders (pirce) VALUES (1)", "pirce", "price"),
        ("SET pramen.max_call = 1", "max_call", "pramen.max_calls"),
        (
            "CREATE SPOOL s OPTIONS (max_byte '1MB')",
            "max_byte",
            "max_bytes",
        ),
    ] {
        let indent = " ".repeat(statement[..statement.find(marked).unwrap()].chars().count());
        let caret = format!(
            "2 | {statement}\n    | {indent}{}\n",
            "^".repeat(marked.len())
        );
        sandbox.refuses(
            &format!("CREATE VIEW recent AS SELECT 1;\n{statement}"),
            &[&caret, &format!("did you mean `{nearest}`?")],
        );
    }
    let secret = sandbox.refuses(&format!("ATTACH '{}' ASS pg", sandbox.url()), &["line 1"]);
    assert!(!secret.stderr.contains('^'));
}

#[test]
fn a_small_query_makes_no_file_and_help_and_completions_are_printed() {
    let sandbox = Sandbox::new();
    let printed = |arguments| {
        Outcome::of(
            sandbox
                .command(arguments)
                .env("HOME", sandbox.path(""))
                .output()
                .unwrap(),
        )
        .succeeded()
        .stdout
    };
    assert!(printed(&["sql", "-c", "SELECT 1"]).ends_with("(1 row)\n"));
    assert!(
        printed(&["--help"]).contains("Examples:")
            && printed(&["completions", "zsh"]).contains("--dry-run")
    );
    assert_eq!(sandbox.path("").read_dir().unwrap().count(), 0);
}

#[test]
fn a_dry_run_masks_the_secrets_in_sql_for_the_server() {
    let sandbox = Sandbox::with("CREATE TABLE users (password text)");
    let job = "CALL postgres_execute('pg', $$ALTER ROLE ann PASSWORD 'sesame'$$);
        CALL postgres_execute('pg', 'CREATE ROLE bo ENCRYPTED PASSWORD E''sesame''');
        CALL postgres_execute('pg', $a$DO $b$ BEGIN EXECUTE format('ALTER ROLE cy PASSWORD %L', \
               'sesame'); END $b$ $a$);
        CALL postgres_execute('pg', $$CREATE USER MAPPING FOR ann SERVER s OPTIONS (secret_key \
               'sesame')$$);
        UPDATE pg.users SET password = 'sesame';
        CALL postgres_execute('pg', $$COMMENT ON TABLE users IS 'plain'$$)";
    let outcome = sandbox
        .start_with(job, &["--dry-run"])
        .finish()
        .succeeded()
        .said(&["ALTER ROLE ann PASSWORD", "plain"]);
    assert!(!outcome.stderr.contains("sesame"), "{}", outcome.stderr);
}
