//! Each file lands once in each target. Most of these run against both stores.

use std::time::{Duration, SystemTime};

use serde_json::json;

use crate::Sandbox;
use crate::proxy::{Proxy, When};
use crate::sandbox::SERVER;
use crate::server::Client;

const TABLES: &str = "CREATE TABLE t (id int); CREATE TABLE u (id int PRIMARY KEY)";

pub fn source(options: &str) -> String {
    format!("CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in' OPTIONS (checkpoint {options});")
}

pub fn load(options: &str) -> String {
    format!("{} INSERT INTO pg.t SELECT id FROM s", source(options))
}

pub fn add(sandbox: &Sandbox, name: &str, id: usize) {
    sandbox.write(&format!("in/{name}.csv"), format!("id\n{id}\n"));
}

fn set_time(sandbox: &Sandbox, name: &str, time: SystemTime) {
    std::fs::File::open(sandbox.path(&format!("in/{name}.csv")))
        .unwrap()
        .set_modified(time)
        .unwrap();
}

#[track_caller]
pub fn ids(sandbox: &Sandbox, table: &str) -> String {
    sandbox.sql(&format!(
        "SELECT coalesce(string_agg(id::text, ' ' ORDER BY id), '') FROM {table}"
    ))
}

pub fn use_log(sandbox: &Sandbox) {
    let configured = std::fs::read_to_string(sandbox.path("pramen.yaml")).unwrap();
    sandbox.write(
        "pramen.yaml",
        format!(
            "{configured}runtime: {{ checkpoint: {{ url: 'file://{}' }} }}",
            sandbox.path("log").display()
        ),
    );
}

/// A sandbox for each store.
pub fn stores() -> [Sandbox; 2] {
    let both = [Sandbox::with(TABLES), Sandbox::with(TABLES)];
    use_log(&both[1]);
    both
}

#[test]
fn a_grown_folder_loads_only_its_new_files_whatever_their_times() {
    for sandbox in &stores() {
        add(sandbox, "b", 2);
        sandbox
            .ok(&load("true"))
            .assert_report(json!({"status": "committed", "files_read": 1, "files_skipped": 0}));
        add(sandbox, "a", 1);
        set_time(sandbox, "a", SystemTime::UNIX_EPOCH);
        sandbox
            .ok(&load("true"))
            .assert_report(json!({"status": "committed", "files_read": 1, "files_skipped": 1}));

        // Had it been opened, this file would be an error.
        sandbox.write("in/a.csv", b"\xff\xff\xff\xff\xff");
        set_time(sandbox, "a", SystemTime::UNIX_EPOCH);
        let again = sandbox.ok(&format!(
            "CREATE TABLE IF NOT EXISTS pg.t (id int); {}",
            load("true")
        ));
        again
            .assert_report(json!({"status": "nothing_to_do", "files_read": 0, "files_skipped": 2}));
        assert_eq!(ids(sandbox, "t"), "1 2");
    }
}

#[test]
fn progress_is_kept_for_each_target_and_starts_afresh_with_it() {
    for sandbox in &stores() {
        add(sandbox, "a", 1);
        sandbox.ok(&load("true"));
        add(sandbox, "b", 2);
        assert_eq!(
            sandbox.rows(&format!("{} SELECT count(*) FROM s", source("true"))),
            "2"
        );
        sandbox.ok(&format!(
            "{}; CREATE VIEW v AS SELECT * FROM s; INSERT INTO pg.u SELECT * FROM v",
            load("true")
        ));
        assert_eq!([ids(sandbox, "t"), ids(sandbox, "u")], ["1 2", "1 2"]);

        sandbox.sql("ALTER TABLE t RENAME TO old; CREATE TABLE t (id int)");
        sandbox.ok(&format!(
            "{}; INSERT INTO pg.old SELECT * FROM s",
            load("true")
        ));
        assert_eq!([ids(sandbox, "t"), ids(sandbox, "old")], ["1 2", "1 2"]);
        sandbox.ok(&format!(
            "{}; DROP TABLE pg.t; CREATE TABLE pg.t (id int); INSERT INTO pg.t SELECT * FROM s",
            load("true")
        ));
        assert_eq!(ids(sandbox, "t"), "1 2");
    }
}

#[test]
fn overwrite_create_and_reset_start_a_targets_progress_afresh() {
    for sandbox in &stores() {
        add(sandbox, "a", 1);
        sandbox.ok(&load("true"));
        add(sandbox, "b", 2);
        sandbox.ok(&format!(
            "{} INSERT OVERWRITE pg.t SELECT * FROM s; CREATE TABLE pg.made AS SELECT * FROM s",
            source("true")
        ));
        add(sandbox, "c", 3);
        sandbox.ok(&format!(
            "{}; INSERT INTO pg.made SELECT * FROM s",
            load("true")
        ));
        assert_eq!(
            [ids(sandbox, "t"), ids(sandbox, "made")],
            ["1 2 3", "1 2 3"]
        );

        sandbox.ok("INSERT OVERWRITE pg.t VALUES (0)");
        sandbox.ok(&load("true"));
        sandbox.ok(&format!(
            "{} RESET CHECKPOINT s FOR pg.public.t; INSERT INTO pg.t SELECT * FROM s",
            source("true")
        ));
        assert_eq!(sandbox.ok(&load("true")).report("status"), "nothing_to_do");
        assert_eq!(ids(sandbox, "t"), "0 1 1 2 2 3 3");
    }
}

#[test]
fn every_statement_of_a_run_sees_the_same_units() {
    for sandbox in &stores() {
        sandbox.sql("INSERT INTO t VALUES (1), (2), (3)");
        (1..=3).for_each(|id| add(sandbox, &id.to_string(), id));
        let job = format!(
            "{} DELETE FROM pg.t WHERE id IN (SELECT id FROM s); INSERT INTO pg.t SELECT id * 10 \
             FROM s",
            source("true, max_files 2")
        );
        let rounds: Vec<String> = (0..3)
            .map(|_| {
                format!(
                    "{}: {}",
                    sandbox.ok(&job).report("status"),
                    ids(sandbox, "t")
                )
            })
            .collect();
        assert_eq!(
            rounds,
            [
                "committed: 3 10 20",
                "committed: 10 20 30",
                "nothing_to_do: 10 20 30"
            ]
        );
    }
}

#[test]
fn changed_young_filtered_and_moved_files() {
    for sandbox in &stores() {
        add(sandbox, "day=1/a", 1);
        add(sandbox, "day=2/a", 2);
        assert_eq!(
            sandbox.ok(&load("true, min_age '1h'")).report("status"),
            "nothing_to_do"
        );
        set_time(
            sandbox,
            "day=2/a",
            SystemTime::now() - Duration::from_secs(7200),
        );
        sandbox.ok(&format!("{} WHERE day = 1", load("true")));
        sandbox.ok(&load("true, min_age '1h'"));
        add(sandbox, "day=1/a", 11);
        sandbox.refuses(&load("true"), &["in/day=1/a.csv", "on_change"]);
        let statuses = ["'skip'", "'reload'", "'reload'"].map(|choice| {
            sandbox
                .ok(&load(&format!("true, on_change {choice}")))
                .report("status")
        });
        assert_eq!(
            statuses,
            ["nothing_to_do", "committed", "nothing_to_do"].map(String::from)
        );
        assert_eq!(ids(sandbox, "t"), "1 2 11");

        let named = |location| {
            format!(
                "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION '{location}' OPTIONS (checkpoint \
                 'feed'); INSERT INTO pg.u SELECT id FROM s"
            )
        };
        sandbox.ok(&named("in"));
        std::fs::rename(sandbox.path("in"), sandbox.path("moved")).unwrap();
        assert_eq!(
            sandbox.ok(&named("moved")).report("status"),
            "nothing_to_do"
        );
    }
}

#[test]
fn a_column_that_only_loaded_files_have_is_null_in_new_ones() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int, note text)");
    let job = "CREATE EXTERNAL TABLE s STORED AS JSON LOCATION 'in' OPTIONS (checkpoint true); \
               INSERT INTO pg.t SELECT id, note FROM s";
    std::fs::create_dir(sandbox.path("in")).unwrap();
    assert_eq!(sandbox.ok(job).report("status"), "nothing_to_do");
    for (name, record) in [
        ("a", r#"{"id": 1, "note": "x"}"#),
        ("b", r#"{"id": 2}"#),
        ("c", ""),
    ] {
        sandbox.write(&format!("in/{name}.json"), record);
        sandbox.ok(job);
    }
    assert_eq!(sandbox.sql("TABLE t"), "1|x\n2|NULL");
}

#[test]
fn a_write_that_would_lose_rows_is_refused() {
    let sandbox = Sandbox::with(TABLES);
    add(&sandbox, "a", 1);
    let write = |query: &str| format!("{} INSERT INTO pg.t {query}", source("true"));
    let refused = [
        ("SELECT * FROM s LIMIT 5", "max_files"),
        (
            "SELECT * FROM (SELECT * FROM s ORDER BY id OFFSET 1)",
            "max_files",
        ),
        (
            "SELECT id FROM pg.u WHERE id NOT IN (SELECT id FROM s)",
            "absent",
        ),
        (
            "SELECT id FROM pg.u WHERE NOT (EXISTS (SELECT 1 FROM s WHERE s.id = u.id))",
            "absent",
        ),
        (
            "SELECT u.id FROM pg.u LEFT JOIN s ON s.id = u.id WHERE s.id IS NULL",
            "absent",
        ),
        ("SELECT id FROM pg.u EXCEPT SELECT id FROM s", "absent"),
        (
            "SELECT a.id FROM s a JOIN s b ON a.id = b.id",
            "two checkpointed",
        ),
        (
            "SELECT id FROM s WHERE id IN (SELECT id FROM s)",
            "two checkpointed",
        ),
    ];
    for (query, word) in refused.iter() {
        sandbox.refuses(&write(query), &[word]);
    }
    sandbox.ok(&write(
        "SELECT s.id FROM s LEFT JOIN (SELECT * FROM pg.u LIMIT 1) u ON s.id = u.id WHERE s.id \
         NOT IN (SELECT id FROM pg.t)",
    ));
    sandbox.sql("INSERT INTO u VALUES (7)");
    let union = "SELECT id FROM s UNION ALL SELECT id FROM pg.u";
    let into_u = |verb| format!("{} {verb} INTO pg.u {union}", source("true"));
    sandbox.refuses(&into_u("INSERT"), &["again by each run"]);
    sandbox.ok(&into_u("INSERT OR REPLACE"));
    assert_eq!([ids(&sandbox, "t"), ids(&sandbox, "u")], ["1", "1 7"]);
}

#[test]
fn the_loser_of_a_race_starts_over_and_loads_only_what_is_left() {
    let sandbox = Sandbox::with(TABLES);
    let job = format!(
        "{} INSERT INTO pg.u SELECT * FROM s; CALL postgres_execute('pg', 'SELECT \
         pg_advisory_xact_lock(1)')",
        source("true")
    );
    sandbox.sql("SELECT pg_advisory_lock(1)");
    add(&sandbox, "a", 1);
    let winner = sandbox.start(&job);
    sandbox.backend("wait_event = 'advisory'");
    add(&sandbox, "b", 2);
    let loser = sandbox.start(&job);
    sandbox.backend("wait_event = 'transactionid'");
    sandbox.sql("SELECT pg_advisory_unlock(1)");
    assert_eq!(winner.finish().succeeded().report("rows_written"), "1");
    assert_eq!(
        loser
            .finish()
            .succeeded()
            .said(&["starting the run over"])
            .report("rows_written"),
        "1"
    );
    assert_eq!(
        sandbox.sql(
            "SELECT count(DISTINCT run_id) FROM pramen.checkpoints WHERE checkpoint NOT \
            LIKE 'pramen: %'"
        ),
        "2"
    );
}

#[test]
fn many_first_runs_at_once_load_each_file_once() {
    for sandbox in &stores() {
        for id in 0..6 {
            add(sandbox, &id.to_string(), id);
        }
        let all: Vec<_> = (0..4)
            .map(|_| sandbox.start(&load("true, max_files 2")))
            .collect();
        for running in all {
            running.finish().succeeded();
        }
        assert_eq!(ids(sandbox, "t"), "0 1 2 3 4 5");
    }
}

#[test]
fn a_crash_around_the_commit_repeats_rows_only_with_the_log_and_only_under_append() {
    let proxy = Proxy::to(SERVER.port);
    for (has_log, when, expected) in [
        (false, When::Before, "1"),
        (false, When::After, "1"),
        (true, When::Before, "1"),
        (true, When::After, "1 1"),
    ] {
        let sandbox = Sandbox::with(TABLES);
        sandbox.attach(&sandbox.url_at(proxy.port));
        if has_log {
            use_log(&sandbox);
        }
        add(&sandbox, "a", 1);
        let job = format!(
            "{}; INSERT OR REPLACE INTO pg.u SELECT * FROM s",
            load("true")
        );
        proxy.trap(if has_log { "; COMMIT" } else { "'committed'" }, when);
        let running = sandbox.start(&job);
        proxy.wait();
        running.kill();
        proxy.cut();
        sandbox.ok(&job);
        assert_eq!(
            [ids(&sandbox, "t"), ids(&sandbox, "u")],
            [expected, "1"],
            "log: {has_log}, {when:?}"
        );
    }
}

#[test]
fn a_torn_log_is_mended_and_a_newer_schema_is_refused() {
    let [in_database, in_log] = &stores();
    for sandbox in [in_database, in_log] {
        add(sandbox, "a", 1);
        sandbox.ok(&load("true"));
        add(sandbox, "b", 2);
    }
    let log = in_log
        .path("log")
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    std::fs::write(
        &log,
        std::fs::read_to_string(&log).unwrap() + "{\"crc\":1,\"ent",
    )
    .unwrap();
    in_log.ok(&load("true"));
    assert_eq!(in_log.ok(&load("true")).report("status"), "nothing_to_do");
    assert_eq!(ids(in_log, "t"), "1 2");
    std::fs::write(
        &log,
        std::fs::read_to_string(&log)
            .unwrap()
            .replace("a.csv", "z.csv"),
    )
    .unwrap();
    in_log.refuses(&load("true"), &["damaged", "line 2"]);

    Client::connect(&in_database.url()).run("UPDATE pramen.format SET version = 99");
    in_database.refuses(&load("true"), &["format 99", "upgrade"]);
}

#[test]
fn a_job_whose_first_run_would_use_up_the_files_of_its_second_is_refused() {
    let sandbox = Sandbox::with(TABLES);
    add(&sandbox, "a", 1);
    let delete = "DELETE FROM pg.t WHERE id IN (FROM s); COMMIT;";
    let insert = "INSERT INTO pg.public.t FROM v";
    let start = format!("{} CREATE VIEW v AS FROM s;", source("true"));
    sandbox.refuses(
        &format!("{start} {delete} {insert}"),
        &["statement 3 records", "one run"],
    );
    sandbox.refuses(
        &format!(
            "{start} COPY (FROM s) TO 'out/' STORED AS CSV; COMMIT; COPY (FROM v) TO 'out' STORED \
             AS CSV"
        ),
        &["one run"],
    );
    let at = |name, place| {
        format!(
            "CREATE EXTERNAL TABLE {name} STORED AS CSV LOCATION '{place}' OPTIONS (checkpoint \
             true);"
        )
    };
    for between in [
        "ALTER TABLE pg.t ALTER id DROP NOT NULL;".to_owned(),
        "RESET CHECKPOINT s FOR pg.t; ROLLBACK;".to_owned(),
        format!("{} RESET CHECKPOINT x FOR pg.t;", at("x", "elsewhere")),
        format!(
            "{} CREATE OR REPLACE VIEW v AS FROM x;",
            at("x", "in/a*.csv")
        ),
    ] {
        sandbox.refuses(
            &format!("{start} {delete} {between} {insert}"),
            &["statement 3 records"],
        );
    }
    sandbox.refuses(
        &format!(
            "{start} {insert}; COMMIT; CREATE OR REPLACE VIEW v AS SELECT -id FROM s; {insert}"
        ),
        &["one run"],
    );
    sandbox.ok(&format!(
        "{} {} CREATE TABLE pg.w AS FROM x; COMMIT; INSERT INTO pg.w FROM y",
        at("x", "in/a*.csv"),
        at("y", "in/b*.csv")
    ));
    sandbox.ok(&format!(
        "{start} {delete} INSERT INTO pg.u FROM v; RESET CHECKPOINT s FOR pg.t; {insert}"
    ));
    sandbox.ok(&format!(
        "{start} {delete} DROP TABLE pg.t; CREATE TABLE pg.t (id int); {insert}"
    ));
    let other = "CREATE EXTERNAL TABLE o STORED AS CSV LOCATION 'in' OPTIONS (checkpoint 'other');";
    sandbox.ok(&format!(
        "{start} {other} {delete} INSERT INTO pg.t SELECT id + 1 FROM o"
    ));
    assert_eq!(ids(&sandbox, "t"), "1 2");
    assert_eq!(ids(&sandbox, "u"), "1");
}

#[test]
fn explaining_a_write_changes_nothing_for_the_writes_around_it() {
    for explained in [
        "CREATE OR REPLACE TABLE pg.t AS SELECT * FROM s",
        "INSERT OVERWRITE pg.t SELECT * FROM s",
        "INSERT INTO pg.t SELECT * FROM s WHERE id = 2",
    ] {
        let sandbox = Sandbox::with("CREATE TABLE t (id int)");
        sandbox.write("in/a.csv", "id\n1\n2\n");
        let job = format!(
            "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint true);
             INSERT INTO pg.t SELECT * FROM s WHERE id = 1;
             EXPLAIN {explained};
             INSERT INTO pg.t SELECT * FROM s WHERE id = 2"
        );

        sandbox.ok(&job);
        sandbox.ok(&job);

        assert_eq!(
            sandbox.sql("SELECT id FROM t ORDER BY id"),
            "1\n2",
            "{explained}"
        );
    }
}
