//! `RESET CHECKPOINT` forgets the files that it is asked to, and no others.

use crate::checkpoints::{add, ids, load, source, stores};

fn reset(options: &str, condition: &str) -> String {
    format!(
        "{} RESET CHECKPOINT s FOR pg.t WHERE {condition}",
        source(options)
    )
}

#[test]
fn a_condition_on_paths_or_folder_columns_forgets_only_those_files() {
    for options in ["true", "'feed'"] {
        for sandbox in &stores() {
            add(sandbox, "Day=9/a", 1);
            add(sandbox, "Day=10/a", 2);
            add(sandbox, "Day=10/it's", 3);
            sandbox.ok(&load(options));

            sandbox.ok(&reset(options, "day > 9"));
            sandbox.ok(&load(options));
            assert_eq!(ids(sandbox, "t"), "1 2 2 3 3");

            let one = reset(options, "path = 'in/Day=10/it''s.csv'");
            sandbox.ok(&format!("{one}; INSERT INTO pg.t SELECT id FROM s"));
            assert_eq!(ids(sandbox, "t"), "1 2 2 3 3 3");

            sandbox.ok(&reset(options, "day = NULL"));
            sandbox.ok(&load(options));
            assert_eq!(ids(sandbox, "t"), "1 2 2 3 3 3");
        }
    }
}

#[test]
fn a_condition_sees_files_that_are_gone_and_may_ask_the_table() {
    for sandbox in &stores() {
        let options = "true, file_column 'file'";
        let job = format!("{} INSERT INTO pg.f BY NAME FROM s", source(options));
        let lost = "RESET CHECKPOINT s FOR pg.f WHERE file NOT IN (SELECT file FROM pg.f)";
        sandbox.sql("CREATE TABLE f (id int, file text)");
        add(sandbox, "a", 1);
        add(sandbox, "b", 2);
        sandbox.ok(&job);
        sandbox.sql("DELETE FROM f WHERE id = 2");
        std::fs::rename(sandbox.path("in"), sandbox.path("away")).unwrap();

        sandbox
            .ok(&format!("{} {lost}", source(options)))
            .said(&["forgetting 1 files"]);

        std::fs::rename(sandbox.path("away"), sandbox.path("in")).unwrap();
        sandbox.ok(&job);
        assert_eq!(ids(sandbox, "f"), "1 2");
    }
}

#[test]
fn a_condition_on_rows_is_refused_and_a_dry_run_forgets_nothing() {
    for sandbox in &stores() {
        add(sandbox, "day=1/a", 1);
        add(sandbox, "day=2/a", 2);
        sandbox.ok(&reset("true", "day = 1"));
        sandbox.ok(&load("true"));

        sandbox.refuses(&reset("true", "id = 1"), &["whole files", "path", "day"]);
        sandbox.refuses(
            "CREATE SPOOL q; RESET CHECKPOINT q FOR pg.t WHERE true",
            &["is a spool"],
        );
        let dry_run = sandbox.start_with(&reset("true", "day = 1"), &["--dry-run"]);
        dry_run.finish().succeeded().said(&["would forget 1 files"]);

        sandbox.ok(&load("true"));
        assert_eq!(ids(sandbox, "t"), "1 2");
    }
}

#[test]
fn a_reset_leaves_the_files_of_another_source_in_the_same_folder() {
    for sandbox in &stores() {
        add(sandbox, "a", 1);
        sandbox.write("in/b.json", r#"{"id": 2}"#);
        let job = format!(
            "{}; CREATE EXTERNAL TABLE j STORED AS JSON LOCATION 'in' OPTIONS (checkpoint true);
             INSERT INTO pg.t SELECT id FROM j",
            load("true")
        );
        sandbox.ok(&job);

        sandbox.ok(&format!("{} RESET CHECKPOINT s FOR pg.t", source("true")));

        sandbox.ok(&job);
        assert_eq!(ids(sandbox, "t"), "1 1 2");
    }
}

#[test]
fn a_folder_and_a_spool_forget_some_files_too() {
    let sandbox = crate::Sandbox::new();
    add(&sandbox, "a", 1);
    add(&sandbox, "b", 2);
    let start = format!("{} CREATE SPOOL q;", source("true"));
    let job = format!("{start} COPY (FROM s) TO 'out/' STORED AS CSV; INSERT INTO q FROM s");
    sandbox.ok(&job);

    for target in ["'out/'", "q"] {
        sandbox.ok(&format!(
            "{start} RESET CHECKPOINT s FOR {target} WHERE path LIKE '%b.csv'"
        ));
    }

    sandbox.ok(&job);
    for table in ["'out/*.csv'", "q"] {
        let query = format!("{start} SELECT id FROM {table} ORDER BY id");
        assert_eq!(sandbox.rows(&query), "1\n2\n2", "{table}");
    }
}
