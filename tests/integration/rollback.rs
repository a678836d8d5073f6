//! `pramen runs` and `pramen rollback`.

use serde_json::json;

use crate::model::Mock;
use crate::sandbox::Outcome;
use crate::{Sandbox, wait_for};

fn sandbox(setup: &str, more: &str) -> Sandbox {
    let sandbox = Sandbox::with(setup);
    sandbox.write(
        "pramen.yaml",
        format!(
            "databases: {{ pg: {{ url: \"{}\" }} }}\nrollback:\n{more}",
            sandbox.url()
        ),
    );
    sandbox
}

#[track_caller]
fn run(sandbox: &Sandbox, job: &str) -> String {
    sandbox.ok(job).report("run_id")
}

fn pramen(sandbox: &Sandbox, arguments: &[&str]) -> Outcome {
    Outcome::of(sandbox.command(arguments).output().unwrap())
}

fn rollback(sandbox: &Sandbox, run_id: &str) -> Outcome {
    pramen(sandbox, &["rollback", run_id])
}

const KEYED: &str = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), \
                     (2, 'b'), (3, 'c')";

fn keyed(sandbox: &Sandbox) -> String {
    sandbox.sql("SELECT string_agg(id || v, ' ' ORDER BY id) FROM t")
}

const AWKWARD: &str = "a int, b text, j json, f float8, n numeric, at timestamptz, gap interval, \
                       tags text[], bytes bytea,
    twice int GENERATED ALWAYS AS (a * 2) STORED, serial bigint GENERATED ALWAYS AS IDENTITY";
const AWKWARD_COLUMNS: &str = "a, b, j, f, n, at, gap, tags, bytes";

fn awkward_rows(random: &mut fastrand::Rng, keys: impl Iterator<Item = usize>) -> String {
    let choices: [&[&str]; 7] = [
        &["'{\"b\": 1,  \"a\": 1, \"a\": 2}'", "'null'", "'1.10'"],
        &["'NaN'", "'-0'", "'0'", "'0.30000000000000004'"],
        &["'1.0'", "'1.00'", "'NaN'"],
        &["'2030-03-04 05:06:07.000008+01'", "'infinity'"],
        &["'-1 day +2 hours'", "'-1 day -2 hours'"],
        &["'[2:3]={\"a,b\",NULL}'", "'{\"NULL\",\"\"}'", "'{}'"],
        &["'\\x00ff'", "''"],
    ];
    let row = |key: usize| {
        let values = choices.map(|choices| {
            *choices
                .get(random.usize(..=choices.len()))
                .unwrap_or(&"NULL")
        });
        format!(
            "({}, '{}', {})",
            key / 3,
            ["", "(\"x\", y)", "é\\"][key % 3],
            values.join(", ")
        )
    };
    format!("VALUES {}", keys.map(row).collect::<Vec<_>>().join(", "))
}

#[test]
fn undoing_random_runs_newest_first_gives_back_each_earlier_state() {
    for seed in 0..3 {
        let sandbox = sandbox(
            &format!(
                "CREATE TABLE plain ({AWKWARD}, PRIMARY KEY (a, b));
                 CREATE TABLE parted ({AWKWARD}, PRIMARY KEY (b, a)) PARTITION BY HASH (a);
                 CREATE TABLE even PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
                 CREATE TABLE odd PARTITION OF parted FOR VALUES WITH (MODULUS 2, REMAINDER 1)"
            ),
            "",
        );
        // The runs and their rollbacks print and read values in ways that do not agree.
        let settings = |styles: &str| {
            for setting in styles.split(';') {
                sandbox.sql(&format!("ALTER DATABASE {} SET {setting}", sandbox.name()));
            }
        };
        settings(
            "DateStyle = 'SQL, DMY'; IntervalStyle = sql_standard; extra_float_digits = 0; \
             bytea_output = escape",
        );
        let state = || {
            let rows = ["plain", "parted"].map(|table| {
                sandbox.sql(&format!(
                    "SELECT {AWKWARD_COLUMNS}, twice, serial, to_jsonb(t) ->> '_pramen_run_id' \
                     FROM {table} t ORDER BY a, b"
                ))
            });
            (
                rows,
                sandbox
                    .sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1"),
            )
        };
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fresh = 0;
        let mut history = Vec::new();
        for number in 0..7 {
            let mut job = String::new();
            for step in 0..random.usize(2..7) {
                let table = ["pg.plain", "pg.parted"][random.usize(..2)];
                let keys = (0..fresh + 4)
                    .filter(|_| random.bool())
                    .chain([fresh + 4])
                    .collect::<Vec<_>>();
                let some = awkward_rows(&mut random, keys.into_iter());
                let new = awkward_rows(&mut random, fresh + 5..fresh + 9);
                let third = format!("a % 3 = {}", random.usize(..3));
                fresh += 9;
                job += &match random.usize(..11) {
                    0..3 => format!("INSERT INTO {table} ({AWKWARD_COLUMNS}) {new};"),
                    3 | 4 => format!("INSERT OR REPLACE INTO {table} ({AWKWARD_COLUMNS}) {some};"),
                    5 => format!(
                        "UPDATE {table} SET f = -f, serial = DEFAULT, a = a + {} WHERE {third};",
                        1000 << number << step
                    ),
                    6 => format!(
                        "UPDATE {table} t SET n = s.value FROM (SELECT value FROM \
                         generate_series(0, 9)) s WHERE t.a = s.value;"
                    ),
                    7 => format!("DELETE FROM {table} WHERE {third};"),
                    8 => format!(
                        "DELETE FROM {table} WHERE a IN (SELECT value * 2 FROM generate_series(0, \
                         9));"
                    ),
                    9 => format!("INSERT OVERWRITE {table} ({AWKWARD_COLUMNS}) {some};"),
                    _ => format!(
                        "CREATE TABLE pg.new_{number}_{step} AS SELECT a FROM {table}; INSERT \
                         INTO pg.new_{number}_{step} VALUES (1);"
                    ),
                };
            }
            history.push((state(), run(&sandbox, &job), job));
        }
        settings(
            "DateStyle = 'German, MDY'; IntervalStyle = postgres_verbose; TimeZone = \
             'Asia/Kathmandu'",
        );
        for (before, run_id, job) in history.into_iter().rev() {
            let outcome = rollback(&sandbox, &run_id);
            assert_eq!(
                outcome.code,
                Some(0),
                "seed {seed}: {}{job}",
                outcome.stderr
            );
            assert_eq!(state(), before, "seed {seed}: {}{job}", outcome.stderr);
        }
        let left = "SELECT (SELECT count(*) FROM pramen.run_journal), (SELECT count(*) FROM \
                    pg_tables WHERE tablename LIKE 'undo%')";
        assert_eq!(sandbox.sql(left), "0|0");
    }
}

#[test]
fn an_older_run_is_undone_where_later_work_left_its_rows_alone() {
    let sandbox = sandbox(KEYED, "");
    let old = run(
        &sandbox,
        "INSERT INTO pg.t VALUES (4, 'd'); INSERT OR REPLACE INTO pg.t VALUES (1, 'A'), (5, 'e'); \
         DELETE FROM pg.t WHERE id = 2",
    );
    run(
        &sandbox,
        "INSERT OR REPLACE INTO pg.t VALUES (1, 'A'), (3, 'C'); INSERT INTO pg.t VALUES (6, 'f')",
    );
    sandbox.sql(
        "ALTER TABLE t ADD COLUMN extra int; ALTER TABLE t RENAME TO u; CREATE VIEW t AS TABLE u",
    );
    assert_eq!(
        sandbox.ok("SELECT * FROM pg.u WHERE id = 6").stdout,
        "id,v,extra\n6,f,\n"
    );

    pramen(&sandbox, &["rollback", &old, "--dry-run"])
        .succeeded()
        .said(&["would roll back", "delete pg.public.t (1 row)"]);
    assert_eq!(keyed(&sandbox), "1A 3C 4d 5e 6f");
    rollback(&sandbox, &old).succeeded();
    sandbox.sql("INSERT INTO u VALUES (5, 'mine')");
    rollback(&sandbox, &old).succeeded().said(&["already"]);
    assert_eq!(keyed(&sandbox), "1a 2b 3C 5mine 6f");
}

#[test]
fn a_conflict_is_listed_and_changes_nothing_unless_forced() {
    let upsert = "INSERT OR REPLACE INTO pg.t VALUES (1, 'A'), (4, 'd')";
    let cases = [
        (
            upsert,
            "UPDATE pg.t SET v = 'later' WHERE id = 1",
            "(id)=(1) was changed since",
        ),
        (
            upsert,
            "DELETE FROM pg.t WHERE id = 1",
            "(id)=(1) was deleted since",
        ),
        (
            upsert,
            "UPDATE t SET v = 'by hand' WHERE id = 4",
            "(id)=(4) was changed since",
        ),
        (
            "DELETE FROM pg.t WHERE id = '2'",
            "INSERT INTO t VALUES (2, 'again')",
            "(id)=(2) was added again since",
        ),
        (
            "INSERT INTO pg.t VALUES (4, 'd'), (5, 'e')",
            "DELETE FROM t WHERE id = 5",
            "appended 2 rows, and 1 carry",
        ),
        (
            "INSERT OVERWRITE pg.t VALUES (9, 'z')",
            "UPDATE t SET v = 'y'",
            "written since",
        ),
        (
            "CREATE TABLE pg.n AS SELECT 1 AS a",
            "INSERT INTO pg.n VALUES (2)",
            "written since",
        ),
        (
            "CREATE TABLE pg.n (a int); CREATE INDEX ON pg.n (a)",
            "ALTER TABLE n ADD b int",
            "columns were changed",
        ),
        (
            "CREATE TABLE pg.n AS SELECT 1 AS a",
            "DROP TABLE n",
            "dropped since",
        ),
        (
            upsert,
            "ALTER TABLE t ADD w int; UPDATE t SET w = 1",
            "(id)=(4) was changed since",
        ),
        (
            upsert,
            "CREATE TABLE kid (id int REFERENCES t ON DELETE CASCADE); INSERT INTO kid VALUES (4)",
            "cascade into `kid`",
        ),
    ];
    for (job, later, conflict) in cases {
        let sandbox = sandbox(KEYED, "");
        let run_id = run(&sandbox, job);
        if later.contains("pg.") {
            run(&sandbox, later)
        } else {
            sandbox.sql(later)
        };
        let before = keyed(&sandbox);
        rollback(&sandbox, &run_id).failed(3, &[conflict, "--force"]);
        assert_eq!(keyed(&sandbox), before);
        pramen(&sandbox, &["rollback", &run_id, "--force"])
            .succeeded()
            .said(&[conflict]);
        assert_eq!(keyed(&sandbox), "1a 2b 3c");
        assert_eq!(sandbox.sql("SELECT to_regclass('n')"), "NULL");
    }
}

#[test]
fn a_write_by_someone_else_during_the_run_is_what_comes_back() {
    for job in [
        "INSERT OR REPLACE INTO pg.t VALUES (1, 'ours'), (2, 'theirs')",
        "UPDATE pg.t SET v = 'ours' WHERE id < 3",
    ] {
        let sandbox = sandbox(KEYED, "");
        let other = crate::server::Client::connect(&sandbox.url());
        other.run("BEGIN; UPDATE t SET v = 'theirs' WHERE id < 3");
        let running = sandbox.start(job);
        sandbox.backend("wait_event_type = 'Lock'");
        other.run("COMMIT");
        rollback(&sandbox, &running.finish().succeeded().report("run_id")).succeeded();
        assert_eq!(keyed(&sandbox), "1theirs 2theirs 3c");
    }
}

#[test]
fn keyless_tables_triggers_and_foreign_keys_come_back() {
    let sandbox = sandbox(
        &format!(
            "{KEYED}; CREATE TABLE log (id int REFERENCES t); INSERT INTO log VALUES (1), (1), \
             (NULL);
             CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN CASE WHEN \
             old.id <> 3 THEN new END; END';
             CREATE TRIGGER keep BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION keep()"
        ),
        "",
    );
    let jobs = [
        "DELETE FROM pg.log; DELETE FROM pg.t WHERE id = 1; INSERT INTO pg.t VALUES (7, 'g'); \
         INSERT INTO pg.log VALUES (7); UPDATE pg.t SET v = 'x'",
        "INSERT OVERWRITE pg.log VALUES (2); DELETE FROM pg.t WHERE id = 1; INSERT INTO pg.t \
         VALUES (7, 'g'); INSERT INTO pg.log VALUES (7)",
        "SET pramen.connections = 2; INSERT INTO pg.log SELECT 2 FROM generate_series(1, 50000)",
    ];
    for job in jobs {
        rollback(&sandbox, &run(&sandbox, job)).succeeded();
        assert_eq!(
            [
                keyed(&sandbox),
                sandbox.sql("SELECT id FROM log ORDER BY id")
            ],
            ["1a 2b 3c", "1\n1\nNULL"]
        );
    }
}

fn trigger(event: &str, body: &str) -> String {
    format!(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; END$$;
         CREATE TRIGGER f {event} ON t FOR EACH ROW EXECUTE FUNCTION f()"
    )
}

#[test]
fn a_table_whose_whole_rows_go_elsewhere_gets_no_new_column() {
    let audit = format!(
        "CREATE TABLE audit (LIKE t); {}",
        trigger("AFTER INSERT", "INSERT INTO audit SELECT new.*; RETURN new")
    );
    for more in ["CREATE PUBLICATION p FOR TABLE t", &audit] {
        let sandbox = sandbox(&format!("{KEYED}; {more}"), "");
        rollback(&sandbox, &run(&sandbox, "INSERT INTO pg.t VALUES (4, 'd')")).succeeded();
        assert_eq!(sandbox.sql("SELECT * FROM t ORDER BY id"), "1|a\n2|b\n3|c");
    }
}

#[test]
fn a_trigger_that_skips_part_of_an_undo_fails_it() {
    let cases = [
        ("INSERT OVERWRITE pg.t VALUES (9, 'z')", "INSERT"),
        ("DELETE FROM pg.t WHERE id = 1", "INSERT"),
        ("UPDATE pg.t SET v = 'z' WHERE id = 1", "UPDATE"),
        ("INSERT OR REPLACE INTO pg.t VALUES (4, 'd')", "DELETE"),
        ("INSERT INTO pg.t VALUES (4, 'd')", "DELETE"),
    ];
    for (job, event) in cases {
        let sandbox = sandbox(KEYED, "");
        let run_id = run(&sandbox, job);
        let after = keyed(&sandbox);
        sandbox.sql(&trigger(&format!("BEFORE {event}"), "RETURN NULL"));
        pramen(&sandbox, &["rollback", &run_id, "--force"]).failed(3, &["triggers on pg.public.t"]);
        assert_eq!(keyed(&sandbox), after);
    }
}

#[test]
fn a_trigger_that_dates_rows_is_no_conflict_and_one_that_changes_others_is_refused() {
    let dated = format!(
        "{KEYED}; ALTER TABLE t ADD at timestamptz; {}",
        trigger("BEFORE UPDATE", "new.at = clock_timestamp(); RETURN new")
    );
    let dated = sandbox(&dated, "");
    let runs = [(); 2].map(|()| {
        run(
            &dated,
            "UPDATE pg.t SET v = v || '!'; UPDATE pg.t SET v = v || '?'",
        )
    });
    for run_id in runs.iter().rev() {
        rollback(&dated, run_id).succeeded();
    }
    assert_eq!(keyed(&dated), "1a 2b 3c");

    let meddling = sandbox(
        &format!(
            "{KEYED}; {}",
            trigger("BEFORE INSERT", "UPDATE t SET v = 'old'; RETURN new")
        ),
        "",
    );
    rollback(
        &meddling,
        &run(&meddling, "INSERT INTO pg.t VALUES (4, 'd')"),
    )
    .failed(3, &["cascaded into `t`"]);
}

#[test]
fn a_partition_and_its_parent_are_undone_together() {
    let sandbox = sandbox(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id); CREATE TABLE low \
         PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 'a')",
        "",
    );
    for first in [
        "INTO pg.t",
        "INTO pg.low",
        "OR REPLACE INTO pg.low",
        "OVERWRITE pg.t",
        "OVERWRITE pg.low",
    ] {
        let job = format!(
            "INSERT {first} VALUES (2, 'b'); INSERT INTO pg.low VALUES (3, 'c'); INSERT INTO pg.t \
             VALUES (4, 'd')"
        );
        rollback(&sandbox, &run(&sandbox, &job)).succeeded();
        assert_eq!(keyed(&sandbox), "1a");
    }
}

#[test]
fn a_row_at_the_same_place_in_another_partition_is_left_alone() {
    let sandbox = sandbox(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
         CREATE TABLE two PARTITION OF t FOR VALUES IN (2); INSERT INTO t VALUES (1, 'a'), (2, 'b')",
        "",
    );
    let other = sandbox.sql("SELECT xmin, xmax, * FROM two");
    rollback(
        &sandbox,
        &run(&sandbox, "INSERT OR REPLACE INTO pg.t VALUES (1, 'x')"),
    )
    .succeeded();
    assert_eq!(
        [
            keyed(&sandbox),
            sandbox.sql("SELECT xmin, xmax, * FROM two")
        ],
        ["1a 2b", &other]
    );
}

#[test]
fn undoing_out_of_order_keeps_rows_and_checkpoints_in_step() {
    let sandbox = sandbox("CREATE TABLE t (id int, v text)", "");
    sandbox.write("in/1.csv", "id,v\n1,a\n");
    let job = |statement| {
        run(
            &sandbox,
            &format!(
                "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint true); \
                 {statement}"
            ),
        )
    };
    let load = "INSERT INTO pg.t SELECT * FROM s";
    let [first, reset, again] = [load, "RESET CHECKPOINT s FOR pg.t", load].map(job);
    for run_id in [reset, again].iter() {
        rollback(&sandbox, run_id).succeeded();
    }
    job(load);
    assert_eq!(keyed(&sandbox), "1a");

    let overwrite = job("INSERT OVERWRITE pg.t SELECT * FROM s");
    pramen(&sandbox, &["rollback", &first, "--force"]).succeeded();
    rollback(&sandbox, &overwrite).failed(3, &["would bring back rows of run", &first]);
}

#[test]
fn after_a_rollback_the_same_files_load_again_and_no_model_is_called() {
    for is_log in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let log = format!(
            "runtime: {{ checkpoint: {{ url: \"file://{}/\" }} }}",
            folder.path().display()
        );
        let sandbox = sandbox(
            "CREATE TABLE t (id int, v text)",
            if is_log { &log } else { "" },
        );
        let mock = Mock::answering();
        let job = |verb: &str| {
            sandbox.ok(&format!(
                "{} CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint \
                 true, on_change 'reload');
                 INSERT {verb} pg.t SELECT id, ai.generate(id, 'v') FROM s",
                mock.model("m", "")
            ))
        };
        let undo =
            |outcome: Outcome| drop(rollback(&sandbox, &outcome.report("run_id")).succeeded());
        sandbox.write("in/1.csv", "id\n1\n");
        let first = job("INTO");
        sandbox.write("in/2.csv", "id\n2\n");
        undo(job("INTO"));
        undo(job("OVERWRITE"));
        job("INTO").assert_report(json!({"files_read": 1, "files_skipped": 1, "ai/calls": 0}));

        // The version that the first run loaded counts again, until that run is undone too.
        sandbox.write("in/1.csv", "id\n1\n3\n");
        let reload = job("INTO");
        undo(first);
        undo(reload);
        job("INTO").assert_report(json!({"files_read": 1, "files_skipped": 1, "ai/calls": 0}));
        assert_eq!(keyed(&sandbox), "1v1 2v2 3v3");
    }
}

#[test]
fn a_kill_during_a_rollback_leaves_all_or_nothing() {
    let sandbox = sandbox(
        &format!("{KEYED}; CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)"),
        "",
    );
    let run_id = run(&sandbox, "DELETE FROM pg.u; UPDATE pg.t SET v = 'x'");
    // The update is undone first; bringing the deleted row back then waits.
    sandbox.sql(
        "CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM \
         pg_advisory_xact_lock(1); RETURN new; END';
         CREATE TRIGGER wait BEFORE INSERT ON u FOR EACH ROW EXECUTE FUNCTION wait(); SELECT \
         pg_advisory_lock(1)",
    );
    let mut child = sandbox.command(&["rollback", &run_id]).spawn().unwrap();
    sandbox.backend("wait_event = 'advisory'");
    child.kill().and_then(|()| child.wait()).unwrap();
    sandbox.sql("SELECT pg_advisory_unlock(1)");
    sandbox.wait_until_disconnected();
    assert_eq!([keyed(&sandbox), sandbox.sql("TABLE u")], ["1x 2x 3x", ""]);
    rollback(&sandbox, &run_id).succeeded();
    wait_for("the rows", || {
        [keyed(&sandbox), sandbox.sql("TABLE u")] == ["1a 2b 3c", "1"]
    });
}

#[test]
fn what_cannot_be_undone_is_named_and_refused() {
    let setup = format!(
        "{KEYED}; CREATE TABLE kid (id int REFERENCES t ON DELETE CASCADE); INSERT INTO kid \
         VALUES (1); CREATE VIEW shown AS TABLE kid;
         CREATE TABLE tree (id int PRIMARY KEY, up int REFERENCES tree ON DELETE CASCADE); INSERT \
         INTO tree VALUES (1, NULL), (2, 1)"
    );
    let sandbox = sandbox(&setup, "");
    let cases = [
        (
            "CALL postgres_execute('pg', 'SELECT 1')",
            "postgres_execute",
        ),
        ("DELETE FROM pg.t WHERE id = 1", "cascaded into `kid`"),
        ("DELETE FROM pg.tree WHERE id = 1", "cascaded into `tree`"),
        ("UPDATE pg.kid SET id = 2", "no primary key"),
        ("INSERT INTO pg.shown VALUES (2)", "view"),
        ("ALTER TABLE pg.t ADD w int", "ALTER TABLE"),
        (
            "CREATE OR REPLACE TABLE pg.tree AS SELECT 1 AS a",
            "replaced",
        ),
        (
            "COPY (SELECT 1 AS a) TO 'out.csv'; UPDATE pg.t SET v = 'y'",
            "wrote files",
        ),
        (
            "SET pramen.rollback = false; UPDATE pg.t SET v = 'x'; SET pramen.rollback = true; \
             UPDATE pg.t SET v = 'y'",
            "rollback off",
        ),
    ];
    for (job, why) in cases {
        pramen(&sandbox, &["rollback", &run(&sandbox, job), "--force"])
            .failed(3, &["cannot be rolled back", why]);
    }
    rollback(&sandbox, &run(&sandbox, "DELETE FROM pg.t WHERE id = 3")).succeeded();
    rollback(
        &sandbox,
        &run(
            &sandbox,
            "SET pramen.rollback = false; UPDATE pg.t SET v = 'z'",
        ),
    )
    .failed(3, &["no record", "pramen.rollback"]);
    rollback(&sandbox, "last").failed(3, &["not the id of a run"]);
}

#[test]
fn runs_are_listed_and_only_the_newest_are_kept() {
    let sandbox = sandbox(KEYED, "  keepRuns: 2");
    sandbox.write("job.sql", "UPDATE pg.t SET v = v || '!'");
    let oldest = run(&sandbox, "INSERT OVERWRITE pg.t VALUES (1, 'a'), (2, 'b')");
    pramen(&sandbox, &["sql", "-f", "job.sql"]).succeeded();
    rollback(&sandbox, &run(&sandbox, "INSERT INTO pg.t VALUES (3, 'c')")).succeeded();

    let listed = pramen(
        &sandbox,
        &["runs", "--format", "csv", "--database", &sandbox.url()],
    )
    .succeeded()
    .rows();
    assert_eq!(
        listed
            .lines()
            .map(|line| line.splitn(3, ',').last().unwrap())
            .collect::<Vec<_>>(),
        [
            ",append pg.public.t (1 row),1,undone",
            "job.sql,update pg.public.t (2 rows),2,yes",
            ",overwrite pg.public.t (2 rows),2,\"no: its undo records have expired, by \
             rollback.keepRuns\"",
        ]
    );
    rollback(&sandbox, &oldest).failed(3, &["expired"]);
    assert_eq!(
        sandbox.sql("SELECT count(*) FROM pg_tables WHERE tablename LIKE 'undo%'"),
        "0"
    );
}

#[test]
fn the_library_undoes_a_run_over_two_databases() {
    use pramen::{Config, Events, Job, RollbackOptions, Session};
    let sandboxes = [Sandbox::with(KEYED), Sandbox::with(KEYED)];
    let [one, other] = sandboxes.each_ref().map(Sandbox::url);
    let job = format!(
        "SET pramen.rollback = true; ATTACH '{one}' AS a; ATTACH '{other}' AS b; DELETE FROM a.t; \
         INSERT OR REPLACE INTO b.t VALUES (1, 'x')"
    );
    let work = async move {
        let mut session = Session::try_new(Config::default(), Events::default()).unwrap();
        let report = session
            .run(&Job::new(job).with_name("both"), &mut Vec::new())
            .await
            .remove(0);
        let listed = session.runs(&[]).await.unwrap().remove(0);
        assert_eq!(report.error, None);
        assert_eq!(listed.run_id, report.run_id);
        assert_eq!(listed.job.as_deref(), Some("both"));
        assert_eq!(listed.writes.len(), 2);
        let run_id = report.run_id.to_string();
        let error = session
            .rollback(&run_id, &[one], RollbackOptions::default())
            .await
            .unwrap_err();
        assert!(error.message().contains("2 databases"), "{error}");
        assert_eq!(
            session
                .rollback(&run_id, &[], RollbackOptions::default())
                .await
                .unwrap()
                .writes
                .len(),
            2
        );
        session.close().await;
    };
    crate::server::RUNTIME
        .block_on(crate::server::RUNTIME.spawn(work))
        .unwrap();
    assert_eq!(sandboxes.each_ref().map(keyed), ["1a 2b 3c"; 2]);
}

#[test]
fn an_appended_row_that_someone_has_edited_is_a_conflict() {
    let table = "CREATE TABLE t (id int, v text, n numeric DEFAULT 1.5, f float8, note json, gap \
                 interval DEFAULT '1 day')";
    // A large table is not searched for the new rows, so it takes another way.
    let large = format!(
        "{table}; INSERT INTO t SELECT -n, repeat('x', 1000) FROM generate_series(1, 10000) n"
    );
    for setup in [table, &large] {
        let sandbox = sandbox(setup, "");
        let append = "INSERT INTO pg.t (id, v) VALUES (1, 'a'), (2, 'b'); INSERT INTO pg.t (id, \
                      v) VALUES (3, 'c')";
        for edit in [
            "UPDATE t SET v = 'mine' WHERE id = 1",
            "UPDATE t SET n = -n WHERE id = 1",
            "UPDATE t SET f = 0 WHERE id = 1",
            "UPDATE t SET note = '{}' WHERE id = 3",
            "UPDATE t SET v = CASE id WHEN 1 THEN 'b' ELSE 'a' END WHERE id IN (1, 2)",
            "ALTER TABLE t ADD more int; UPDATE t SET more = 1 WHERE id = 2",
        ] {
            let run_id = run(&sandbox, append);
            sandbox.sql(edit);
            rollback(&sandbox, &run_id).failed(3, &["were changed since", "--force"]);
            assert_eq!(
                sandbox.sql("SELECT count(*) FROM t WHERE id > 0"),
                "3",
                "{edit}"
            );
            pramen(&sandbox, &["rollback", &run_id, "--force"]).succeeded();
        }
        let run_id = run(&sandbox, append);
        rollback(&sandbox, &run(&sandbox, "DELETE FROM pg.t WHERE id = 1")).succeeded();
        sandbox.sql("UPDATE t SET v = v");
        sandbox.sql("VACUUM FULL t");
        sandbox.sql("ALTER TABLE t ADD later bool DEFAULT true");
        rollback(&sandbox, &run_id).succeeded();
        assert_eq!(sandbox.sql("SELECT count(*) FROM t WHERE id > 0"), "0");
    }
}

#[test]
fn a_key_that_a_later_loaded_file_also_holds_is_a_conflict() {
    let source = "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint true);";
    let upsert = "INSERT OR REPLACE INTO pg.t FROM s";
    let cases = [
        (upsert, upsert, "also holds the key (id)=(4)"),
        (
            "INSERT INTO pg.t FROM s",
            "INSERT INTO pg.t SELECT * FROM s ON CONFLICT DO NOTHING",
            "also holds the key (id)=(4)",
        ),
        (
            upsert,
            "UPDATE pg.t SET v = s.v FROM s WHERE t.id = s.id AND t.v <> s.v",
            "also holds the key (id)=(4)",
        ),
        (
            upsert,
            "INSERT INTO pg.t SELECT * FROM s WHERE id NOT IN (SELECT id FROM pg.t)",
            "may hold the same keys",
        ),
        (
            upsert,
            &format!("SET pramen.rollback = false; {upsert}"),
            "may hold the same keys",
        ),
    ];
    for (first, later, conflict) in cases {
        let sandbox = sandbox(KEYED, "");
        sandbox.write("in/a.csv", "id,v\n4,d\n5,e\n");
        let first = run(&sandbox, &format!("{source} {first}"));
        sandbox.write("in/b.csv", "id,v\n4,d\n");
        run(&sandbox, &format!("{source} {later}"));
        rollback(&sandbox, &first).failed(3, &[conflict, "--force"]);
        assert_eq!(keyed(&sandbox), "1a 2b 3c 4d 5e");
        run(&sandbox, &format!("{source} RESET CHECKPOINT s FOR pg.t"));
        rollback(&sandbox, &first).succeeded();
    }

    let sandbox = sandbox(KEYED, "");
    sandbox.write("in/a.csv", "id,v\n4,d\n");
    let first = run(&sandbox, &format!("{source} {upsert}"));
    sandbox.write("in/b.csv", "id,v\n1,a\n6,f\n");
    run(&sandbox, &format!("{source} {upsert}"));
    rollback(&sandbox, &first).succeeded();
    assert_eq!(keyed(&sandbox), "1a 2b 3c 6f");
}
