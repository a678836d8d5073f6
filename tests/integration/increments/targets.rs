//! A target keeps its progress when it is restored, renamed or reached from another folder.

use super::{ROWS, add, append, assert_idle, job, rows, stores};
use crate::Sandbox;
use crate::sandbox::Outcome;

const SWAP: &str = "ALTER TABLE t RENAME TO old; CREATE TABLE t AS TABLE old";

#[test]
fn a_table_that_is_swapped_for_a_copy_keeps_its_progress() {
    for sandbox in &stores(ROWS) {
        add(sandbox, "a", "1,5");
        sandbox.ok(&append());
        sandbox.sql(SWAP);
        add(sandbox, "b", "2,6");
        sandbox.ok(&append());
        assert_idle(sandbox, &append());
        assert_eq!(rows(sandbox), "1,5 2,6");
    }
}

#[test]
fn a_restored_table_is_refused_until_its_progress_is_kept_or_reset() {
    for (reset, expected) in [
        ("WHERE false", "1,5"),
        ("WHERE path LIKE '%b.csv'", "1,5 2,6"),
    ] {
        for sandbox in &stores(ROWS) {
            add(sandbox, "a", "1,5");
            add(sandbox, "b", "2,6");
            sandbox.ok(&append());
            sandbox.sql(&format!(
                "DROP TABLE t; {ROWS}; INSERT INTO t VALUES (1, 5)"
            ));
            sandbox.refuses(
                &append(),
                &["RESET CHECKPOINT s FOR pg.public.t WHERE false"],
            );
            sandbox.ok(&job(&format!("RESET CHECKPOINT s FOR pg.t {reset}")));
            sandbox.ok(&append());
            assert_eq!(rows(sandbox), expected);
        }
    }
}

#[test]
fn a_table_that_is_overwritten_from_itself_forgets_nothing() {
    for overwrite in [
        "INSERT OVERWRITE pg.t SELECT k, n + 1 FROM pg.t",
        "CREATE OR REPLACE TABLE pg.t AS SELECT k, n + 1 AS n FROM pg.t",
        "CREATE TABLE m AS FROM pg.t; INSERT OVERWRITE pg.t SELECT k, n + 1 FROM m",
    ] {
        for sandbox in &stores(ROWS) {
            add(sandbox, "a", "1,5");
            sandbox.ok(&append());
            sandbox.ok(overwrite);
            sandbox.ok(&append());
            assert_eq!(rows(sandbox), "1,6", "{overwrite}");
        }
    }
}

#[test]
fn a_checkpoint_that_gets_a_name_forgets_nothing() {
    for sandbox in &stores(ROWS) {
        add(sandbox, "a", "1,5");
        sandbox.ok(&append());
        add(sandbox, "b", "2,6");
        let named = append().replace("checkpoint true", "checkpoint 'feed'");
        sandbox.ok(&named);
        assert_idle(sandbox, &named);
        assert_eq!(rows(sandbox), "1,5 2,6");
    }
}

#[test]
fn a_job_whose_progress_is_in_another_working_folder_is_refused() {
    for write in [
        "COPY s TO 'HERE/out/' STORED AS CSV",
        "CREATE SPOOL b; INSERT INTO b FROM s",
    ] {
        let sandbox = Sandbox::new();
        add(&sandbox, "a", "1,5");
        sandbox.write("other/.keep", "");
        let here = sandbox.path("").display().to_string();
        let job = job(write)
            .replace("'in/", "'HERE/in/")
            .replace("HERE/", &here);
        sandbox.ok(&job);
        let from_other = |more: &[&str]| {
            let mut command = sandbox.command(&["sql", "-c", &job]);
            let output = command
                .args(more)
                .current_dir(sandbox.path("other"))
                .output();
            Outcome::of(output.unwrap())
        };
        from_other(&[]).failed(3, &["another folder", "--state-dir"]);
        from_other(&["--state-dir", "../.pramen"])
            .succeeded()
            .said(&["nothing to do"]);
    }
}

#[test]
fn old_runs_leave_the_record_of_outcomes() {
    let sandbox = Sandbox::with(ROWS);
    for name in ["a", "b"] {
        add(&sandbox, name, "1,5");
        sandbox.ok(&append());
        assert_eq!(sandbox.sql("SELECT count(*) FROM pramen.runs"), "1");
        sandbox.sql("UPDATE pramen.runs SET decided_at = now() - interval '8 days'");
    }
}
