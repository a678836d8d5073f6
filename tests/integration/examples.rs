//! Every job in `sql-examples` runs, and so does the one in the README.

use serde_json::json;

use crate::Sandbox;
use crate::model::Mock;
use crate::sandbox::Outcome;
use crate::vendor::{Turn, Vendor};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn with_examples(sandbox: Sandbox) -> Sandbox {
    std::os::unix::fs::symlink(format!("{ROOT}/sql-examples"), sandbox.path("sql-examples"))
        .unwrap();
    sandbox
}

#[track_caller]
fn example(sandbox: &Sandbox, name: &str) -> Outcome {
    sandbox.ok(&std::fs::read_to_string(format!("{ROOT}/sql-examples/{name}.sql")).unwrap())
}

#[test]
fn no_example_goes_untested() {
    let mut names: Vec<String> = std::fs::read_dir(format!("{ROOT}/sql-examples"))
        .unwrap()
        .filter_map(|entry| {
            Some(
                entry
                    .unwrap()
                    .file_name()
                    .to_str()?
                    .strip_suffix(".sql")?
                    .to_owned(),
            )
        })
        .collect();
    names.sort();
    assert_eq!(
        names,
        [
            "cdc",
            "copy",
            "edge",
            "embed",
            "enrich",
            "export",
            "extract",
            "filter",
            "history",
            "nested",
            "quickstart",
            "reload",
            "rollback",
            "search",
            "snapshot",
            "sync"
        ]
    );
}

#[test]
fn the_quickstart_classifies_once_and_then_has_nothing_to_do() {
    let sandbox = with_examples(Sandbox::new());
    let first = example(&sandbox, "quickstart");
    let second = example(&sandbox, "quickstart");
    assert_eq!(
        [
            first.report("status rows_written ai/calls"),
            second.report("status rows_written ai/calls")
        ],
        ["committed 12 12", "nothing_to_do 0 0"]
    );
    assert_eq!(first.stdout, second.stdout);
    assert!(
        ["1,billing", "2,outage", "3,account", "4,shipping"]
            .iter()
            .zip(first.rows().lines())
            .all(|(start, row)| row.starts_with(start)),
        "{}",
        first.stdout
    );
}

/// A sandbox with the examples, and a server of its own at `$DATABASE_URL` that has pgvector.
fn with_pgvector() -> Sandbox {
    let programs = std::env::var("PRAMEN_TEST_PGVECTOR_BIN")
        .expect("scripts/test installs pgvector, and sets PRAMEN_TEST_PGVECTOR_BIN");
    with_examples(Sandbox::new())
        .with_variable("PRAMEN_PG_BIN", &programs)
        .with_variable("DATABASE_URL", "local:pg")
}

#[test]
fn a_folder_of_documents_stays_in_step_with_its_vectors_and_is_searched_by_the_index() {
    let sandbox = with_pgvector()
        .with_variable("folder", "in/")
        .with_variable("question", "what if my computer is stolen?");
    let read = |name| std::fs::read(format!("{ROOT}/sql-examples/handbook/{name}")).unwrap();
    for name in ["expenses.md", "leave.html", "security.pdf"] {
        sandbox.write(&format!("in/{name}"), read(name));
    }
    let rules = |edited: usize| {
        let rule = |number: usize| {
            let addition = if number == edited { " Or so." } else { "" };
            let text = format!("Rule {number} is about room {}. ", number * 7);
            format!("{}{addition}\n\n", text.repeat(1 + number % 9))
        };
        (1..100).map(rule).collect::<String>()
    };
    sandbox.write("in/rules.md", rules(0));
    let ask = |query: &str| sandbox.rows(&format!("ATTACH $DATABASE_URL AS pg; {query}"));
    let differences = "CREATE EXTERNAL TABLE d STORED AS DOCUMENT LOCATION 'in/'; \
        SELECT count(*) FROM (SELECT path, unnest(ai.chunk(text, 600)) AS body FROM d) wanted \
        FULL JOIN pg.passages stored USING (path, body) \
        WHERE wanted.path IS NULL OR stored.path IS NULL";

    assert!(
        example(&sandbox, "search")
            .rows()
            .starts_with("in/security.pdf,1,")
    );

    sandbox.write("in/rules.md", rules(40));
    std::fs::remove_file(sandbox.path("in/security.pdf")).unwrap();
    let second = example(&sandbox, "search");

    let calls = second.reports.iter().map(|run| &run["ai"]["calls"]);
    let calls: u64 = calls.filter_map(serde_json::Value::as_u64).sum();
    assert!((1..=3).contains(&calls), "{calls}");
    assert!(!second.rows().contains("security.pdf"));
    assert_eq!(ask(differences), "0");
    // On so small a table, the server takes the index only if it is told to.
    ask("CALL postgres_execute('pg', 'ALTER DATABASE postgres SET enable_seqscan = off')");
    example(&sandbox, "search");
    let scans = "SELECT * FROM postgres_query('pg', $$SELECT idx_scan > 0 \
        FROM pg_stat_user_indexes WHERE indexrelname = 'passages_by_meaning'$$)";
    assert_eq!(ask(scans), "true");
}

#[test]
fn embeddings_load_into_pgvector() {
    let sandbox = with_pgvector();
    assert!(example(&sandbox, "embed").rows().starts_with("4,My parcel"));

    let table = "ATTACH $DATABASE_URL AS pg; CREATE TABLE pg.t (v vector(2), h halfvec(2));";
    let job = format!(
        "{table} INSERT INTO pg.t SELECT [1.5, -2], [1, 2]; INSERT INTO pg.t VALUES ('[3,4]', \
         NULL); CALL postgres_execute('pg', 'CREATE VIEW shown AS SELECT v::text FROM t'); SELECT \
         * FROM pg.shown"
    );
    assert_eq!(
        sandbox.rows(&format!("{job}; ROLLBACK")),
        "\"[1.5,-2]\"\n\"[3,4]\""
    );
    sandbox.refuses(
        &format!("{table} INSERT INTO pg.t (v) SELECT [1, 2, 3]"),
        &["3 dimensions", "`v`"],
    );
}

#[test]
fn the_other_examples_run_twice_with_one_result() {
    let sandbox = with_examples(Sandbox::new());
    let mock = Mock::new(|request| {
        if request.body.to_string().contains("money") {
            crate::model::Reply::says(r#"{"answer": true}"#)
        } else {
            request.answer()
        }
    });
    let url = sandbox.url();
    let sandbox = sandbox
        .with_variable("DATABASE_URL", &url)
        .with_variable("endpoint", &mock.endpoint)
        .with_variable("model", "mock")
        .with_variable("out", "out/");
    let expected = [
        (
            "sync",
            "A-100,Hex bolt,0.35\nA-101,\"Wing nut, brass\",0.80",
        ),
        ("export", "2030-03-04,6\n2030-03-05,6"),
        ("extract", "1,,,\n2,,,"),
    ];
    for (name, rows) in expected.repeat(2) {
        assert_eq!(example(&sandbox, name).rows(), rows);
    }
    assert_eq!(example(&sandbox, "filter").rows().lines().count(), 3);
}

#[test]
fn the_readmes_job_runs() {
    let sandbox = Sandbox::with("CREATE TABLE tickets (id int PRIMARY KEY, body text, topic text)");
    let vendor = Vendor::new("openai", |_, _| Turn::Answer);
    let readme = std::fs::read_to_string(format!("{ROOT}/README.md")).unwrap();
    assert_eq!(
        readme.matches("```sql").count(),
        1,
        "another example needs a test"
    );
    let job = readme
        .split("```sql\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap()
        .replace(
            "provider 'openai'",
            &format!("provider 'openai', endpoint '{}'", vendor.mock.endpoint),
        );
    sandbox.write("tickets/a.csv", "id,body,status\n1,a,open\n2,b,closed\n");
    let url = sandbox.url();
    sandbox
        .with_variable("DATABASE_URL", &url)
        .ok(&job)
        .assert_report(json!({"rows_written": 1, "ai/calls": 1}));
    vendor.traffic.note(
        "current model",
        serde_json::json!({ "model": vendor.mock.requests()[0].body["model"] }),
    );
    vendor.traffic.check();
}

#[test]
fn the_edge_job_sends_the_error_first_and_raises_one_alarm() {
    let sandbox = with_examples(Sandbox::new());
    let url = sandbox.url();
    let sandbox = sandbox.with_variable("DATABASE_URL", &url);
    assert_eq!(
        example(&sandbox, "edge").stdout,
        "{\"host\":\"pump-7\",\"message\":\"pressure above 9 bar\"}\n"
    );
    assert_eq!(example(&sandbox, "edge").stdout, "");
    assert_eq!(
        sandbox.sql("SELECT level FROM logs ORDER BY ctid"),
        "error\ninfo\ndebug"
    );
}

#[test]
fn a_wrong_rate_is_rolled_back() {
    let mut sandbox = Sandbox::new();
    let url = sandbox.url();
    sandbox = sandbox
        .with_variable("DATABASE_URL", &url)
        .with_variable("rate", "1.1");
    assert_eq!(example(&sandbox, "rollback").rows(), "bolt,0.22\nnut,0.11");
    sandbox = sandbox.with_variable("rate", "11");
    let wrong = example(&sandbox, "rollback").report("run_id");
    assert!(
        sandbox
            .command(&["rollback", &wrong])
            .output()
            .unwrap()
            .status
            .success()
    );
    assert_eq!(sandbox.sql("SELECT sum(dollars) FROM prices"), "0.33");
}

#[test]
fn the_tutorial_runs() {
    let tutorial = std::fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap();
    let job: String = tutorial
        .split("```sql\n")
        .skip(1)
        .map(|block| block.split("```").next().unwrap())
        .collect();
    let outcome = with_examples(Sandbox::new()).ok(&job);
    outcome.assert_report(json!({"rows_written": 12, "ai/calls": 12, "ai/reused": 12}));
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let pages = std::fs::read_dir(format!("{ROOT}/docs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let pages =
        pages.chain(["README.md", "CONTRIBUTING.md"].map(|name| format!("{ROOT}/{name}").into()));
    for page in pages.filter(|page| page.extension().is_some_and(|extension| extension == "md")) {
        let text = std::fs::read_to_string(&page).unwrap();
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains("://"))
        {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.with_file_name(file)
            };
            let is_it = |line: &str| {
                line.starts_with('#')
                    && line
                        .trim_start_matches(['#', ' '])
                        .to_lowercase()
                        .replace(' ', "-")
                        == heading
            };
            let is_there = if heading.is_empty() {
                target.exists()
            } else {
                std::fs::read_to_string(target).unwrap().lines().any(is_it)
            };
            assert!(is_there, "{link} in {}", page.display());
        }
    }
}

/// A sandbox with the examples, and a database at `$DATABASE_URL`.
fn with_database() -> Sandbox {
    let sandbox = with_examples(Sandbox::new());
    let url = sandbox.url();
    sandbox.with_variable("DATABASE_URL", &url)
}

#[test]
fn the_feeds_of_files_run_twice_with_one_result() {
    let sandbox = with_database();
    for _ in 0..2 {
        assert_eq!(example(&sandbox, "cdc").rows(), "1,team,4\n3,team,3");
        let lines = example(&sandbox, "nested").rows();
        assert_eq!(lines, "1,1,A-100,20\n1,2,A-101,5\n2,1,A-100,1");
    }
}

#[test]
fn the_daily_snapshots_are_synced_kept_as_history_and_reloaded() {
    let mut sandbox = with_database();
    let mut results = Vec::new();
    for day in ["2030-03-04", "2030-03-05", "2030-03-05"] {
        sandbox = sandbox.with_variable("day", day);
        results = ["snapshot", "history", "reload"]
            .map(|name| example(&sandbox, name).rows())
            .to_vec();
    }
    let history = "1,Brno,2030-03-04,\n2,Graz,2030-03-04,2030-03-05\n2,Wien,2030-03-05,\n\
        3,Linz,2030-03-04,2030-03-05\n4,Pilsen,2030-03-05,";
    assert_eq!(
        results,
        [
            "1,Brno\n2,Wien\n4,Pilsen",
            history,
            "2030-03-04,3\n2030-03-05,3"
        ]
    );
}

#[test]
fn a_copy_reads_only_the_rows_that_are_recent() {
    let app = Sandbox::with(
        "CREATE TABLE customers (id int, name text, updated_at timestamptz); \
         INSERT INTO customers VALUES (1, 'Ada', '2030-01-01'), (2, 'Bo', '2030-01-02')",
    );
    let sandbox = with_database().with_variable("SOURCE_URL", &app.url());
    assert_eq!(example(&sandbox, "copy").report("rows_written"), "2");

    app.sql("INSERT INTO customers VALUES (3, 'Cy', '2030-01-03')");

    assert_eq!(
        example(&sandbox, "copy").report("rows_written rows_unchanged"),
        "1 1"
    );
}

#[test]
fn enrichment_keeps_a_persons_correction() {
    let mock = Mock::answering();
    let sandbox = with_database()
        .with_variable("endpoint", &mock.endpoint)
        .with_variable("model", "mock");
    assert_eq!(example(&sandbox, "enrich").report("ai/calls"), "12");
    sandbox.sql("UPDATE inbox SET topic = 'fraud' WHERE id = 1");

    let again = example(&sandbox, "enrich");

    assert_eq!(again.report("ai/calls"), "0");
    assert!(again.rows().contains("fraud,1"), "{}", again.stdout);
}
