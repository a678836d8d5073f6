//! `pramen.evolve_schema`, and the notice of a new column.

use fastrand::Rng;

use super::{roll_back, rows, with_file};
use crate::sandbox::Outcome;
use crate::{Sandbox, number_from_environment};

const EVOLVE: &str = "SET pramen.evolve_schema = true;";
const LOAD: &str = "INSERT INTO pg.t BY NAME SELECT * FROM 's.csv'";

fn columns(sandbox: &Sandbox) -> String {
    sandbox.sql(
        "SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY \
         attnum) \
         FROM pg_attribute WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped \
         AND attname <> '_pramen_run_id'",
    )
}

#[test]
fn without_the_setting_the_error_shows_the_alter_table() {
    let sandbox = Sandbox::with("CREATE TABLE t (k int, name varchar(2))");
    for (file, alter) in [
        ("k,day\n1,2026-01-02\n", r#"ADD COLUMN "day" date"#),
        ("k\n5000000000\n", r#"ALTER COLUMN "k" TYPE bigint"#),
        ("k\n1.5\n", r#"ALTER COLUMN "k" TYPE numeric"#),
        (
            "name\nlong\n",
            r#"ALTER COLUMN "name" TYPE character varying"#,
        ),
    ] {
        sandbox.write("s.csv", file);
        let statement = format!("ALTER TABLE pg.public.t {alter}");
        sandbox.refuses(LOAD, &[&statement, "evolve_schema"]);
        sandbox.ok(&format!("BEGIN; {statement}; {LOAD}; ROLLBACK"));
    }
}

#[test]
fn only_a_column_that_is_too_narrow_for_a_value_is_widened() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (a smallint, b int, c int, d varchar(2), e numeric(3, 1), f int)",
    );
    sandbox.write(
        "s.csv",
        "a,b,c,d,e,f,g\n1,1,1,a,1.25,1,x\n40000,1,1.5,abcde,1000,one,y\n",
    );
    let job = format!("{EVOLVE} SET pramen.max_rejects = 1; {LOAD}");
    let before = columns(&sandbox);

    // A row that is set aside for another value asks for nothing.
    sandbox.ok(&job);
    assert_eq!(columns(&sandbox), format!("{before}, g text"));

    sandbox.write("s.csv", "a,b,c,d,e,f\n40000,1,1.5,abcde,1000,2\n");
    sandbox.ok(&job).said(&["ALTER TABLE"]);
    assert_eq!(
        columns(&sandbox),
        "a integer, b integer, c numeric, d character varying(8), e numeric(6,1), f integer, g text"
    );
}

#[test]
fn a_dry_run_and_a_run_that_fails_leave_the_columns_alone() {
    let sandbox = with_file("");
    sandbox.write("s.csv", "k,n,extra\n4,5000000000,x\n");
    let job = format!("{EVOLVE} {LOAD}");

    let dry_run = sandbox.start_with(&job, &["--dry-run"]).finish();
    dry_run
        .succeeded()
        .said(&["would run: ALTER TABLE", "extra", "bigint"]);
    sandbox.refuses(&format!("{job}; ASSERT false"), &["assertion"]);
    assert_eq!(columns(&sandbox), "k integer, n integer");
}

#[test]
fn a_checkpointed_feed_goes_on_through_changes_and_tells_once_of_a_column_that_it_leaves_out() {
    for declared in ["", "(k INT, n BIGINT)"] {
        let sandbox = with_file("");
        let job = format!(
            "{EVOLVE} CREATE EXTERNAL TABLE s {declared} STORED AS CSV LOCATION 'in/' \
             OPTIONS (checkpoint true); INSERT OR REPLACE INTO pg.t SELECT k, n FROM s"
        );
        let mut notices = Vec::new();
        for (name, file) in [
            ("in/1.csv", "k,n,old\n1,1,x\n"),
            ("in/2.csv", "k,n,old,new\n2,5000000000,x,y\n"),
            ("in/3.csv", "k,n,old,new\n3,3,x,y\n"),
        ] {
            sandbox.write(name, file);
            notices.push(sandbox.ok(&job).stderr.matches("a new column").count());
        }
        assert_eq!(notices, [0, 1, 0]);
        assert_eq!(rows(&sandbox), "1,1 2,5000000000 3,3");
    }
}

#[test]
fn a_later_value_keeps_a_change_from_being_undone() {
    for later in [
        "UPDATE t SET extra = 'y' WHERE k = 1",
        "UPDATE t SET n = 6e9 WHERE k = 1",
        "CREATE INDEX ON t (n, extra)",
    ] {
        let sandbox = with_file("");
        sandbox.write("s.csv", "k,n,extra\n4,5000000000,x\n");
        let run = sandbox
            .ok(&format!("{EVOLVE} SET pramen.rollback = true; {LOAD}"))
            .report("run_id");
        sandbox.sql(later);

        let output = sandbox.command(&["rollback", &run]).output().unwrap();
        Outcome::of(output).failed(3, &["the column"]);
        assert_eq!(columns(&sandbox), "k integer, n bigint, extra text");
    }
}

/// A file for the table of the test below. Some of its values are too wide, and some columns new.
fn generated_file(rng: &mut Rng, first_key: usize) -> String {
    let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
    let new = pick(&["", ",x", ",x,y", ",y"]);
    let mut text = format!("k,n,name,price{new}\n");
    for key in first_key..first_key + 4 {
        let n = pick(&["1", "2", "", "3", "70000", "5000000000", "0.5"]);
        let name = pick(&["a", "bb", "", "ccc", "a long name"]);
        let price = pick(&["1.5", "22.25", "", "123456.75"]);
        text += &format!(
            "{key},{n},{name},{price}{}\n",
            ",7".repeat(new.matches(',').count())
        );
    }
    text
}

/// `PRAMEN_SEED` and `PRAMEN_ROUNDS` give it other and more histories.
#[test]
fn generated_changes_of_schema_are_undone_exactly() {
    const STATEMENTS: [&str; 5] = [
        "INSERT INTO pg.t BY NAME SELECT * REPLACE (k + 100 * ¤ AS k) FROM '§'",
        "INSERT OR REPLACE INTO pg.t BY NAME SELECT * FROM '§'",
        "INSERT OVERWRITE pg.t BY NAME SELECT * FROM '§'",
        "UPDATE pg.t SET n = s.n, name = s.name FROM '§' s WHERE t.k = s.k",
        "MERGE INTO pg.t USING '§' s ON t.k = s.k WHEN MATCHED THEN UPDATE SET n = s.n \
         WHEN NOT MATCHED THEN INSERT (k, price) VALUES (s.k, s.price)",
    ];
    let mut rng = Rng::with_seed(number_from_environment("PRAMEN_SEED", 1));
    let sandbox = Sandbox::with("");
    let state = || {
        let rows =
            "SELECT string_agg((to_jsonb(t) - '_pramen_run_id')::text, ' ' ORDER BY k) FROM t";
        format!("{} {}", columns(&sandbox), sandbox.sql(rows))
    };
    let mut changes = 0;
    let rounds = number_from_environment("PRAMEN_ROUNDS", 12);
    for _ in 0..rounds {
        sandbox.sql(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (k int PRIMARY KEY, n smallint DEFAULT 1, \
             name varchar(2) COLLATE \"C\", price numeric(4, 2)); \
             INSERT INTO t VALUES (1, 1, 'a', 1), (2, NULL, 'b ', NULL), (3, 3, NULL, 0.5)",
        );
        let mut history = Vec::new();
        for run in 0..2 {
            let mut job = format!("{EVOLVE} SET pramen.rollback = true;");
            for step in 0..rng.usize(1..=2) {
                let name = format!("{step}.csv");
                let first_key = rng.usize(..4);
                sandbox.write(&name, generated_file(&mut rng, first_key));
                let statement = STATEMENTS[rng.usize(..STATEMENTS.len())].replace('§', &name);
                job += &(statement.replace('¤', &(1 + 2 * run + step).to_string()) + ";");
            }
            let before = state();
            let outcome = sandbox.ok(&job);
            changes += u64::from(outcome.stderr.contains("ALTER TABLE"));
            history.push((job, before, outcome.report("run_id")));
        }
        for (job, before, run) in history.iter().rev() {
            roll_back(&sandbox, run);
            assert_eq!(state(), *before, "{job}");
        }
    }
    assert!(changes > rounds, "only {changes} runs changed the schema");
}

#[test]
fn a_file_that_lacks_a_column_of_earlier_runs_is_refused_as_it_is_within_one_run() {
    let sandbox = with_file("");
    let job = |options: &str| {
        format!(
            "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' \
             OPTIONS (checkpoint true {options}); INSERT INTO pg.t BY NAME SELECT * FROM s"
        )
    };
    sandbox.write("in/1.csv", "k,n\n4,4\n");
    sandbox.ok(&job(""));
    sandbox.write("in/2.csv", "k\n5\n");
    sandbox.refuses(&job(""), &["in/2.csv", "`n`", "missing_columns"]);
    sandbox.ok(&job(", missing_columns 'null'"));
    assert_eq!(rows(&sandbox), "1,10 2,20 3,30 4,4 5,");
}

#[test]
fn a_new_columns_type_suits_values_beyond_the_sample() {
    let sandbox = with_file("");
    let padding = "x".repeat(100);
    let early = crate::csv("k,padding,code", 4..45_000, |k| {
        format!("{k},{padding},12345")
    });
    sandbox.write("s.csv", format!("{early}45000,x,00417\n"));
    sandbox.ok(&format!("{EVOLVE} {LOAD}"));
    assert_eq!(sandbox.sql("SELECT code FROM t WHERE k = 45000"), "00417");
}

#[test]
fn widths_are_those_of_the_rows_that_the_write_computes() {
    let sandbox = Sandbox::with("CREATE TABLE t (k int, n int, half int, name varchar(2))");
    sandbox.write("s.csv", "k,n,name\n1,7,abcd\n2,8,abcdefghi\n");
    sandbox.ok(&format!(
        "{EVOLVE} INSERT INTO pg.t SELECT k, n, n / 2, name FROM 's.csv' WHERE n / 2 = 3"
    ));
    assert_eq!(sandbox.sql("TABLE t"), "1|7|3|abcd");
    assert_eq!(
        columns(&sandbox),
        "k integer, n integer, half integer, name character varying(4)"
    );
}

#[test]
fn looking_at_the_rows_buys_no_other_answers_than_the_write_needs() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (k numeric(10, 0) PRIMARY KEY, price numeric(8, 2), label text); \
         INSERT INTO t VALUES (1)",
    );
    sandbox.write("s.csv", "k,price\n1,1\n2,9.5\n3,10\n");
    let mock = crate::model::Mock::new(|request| request.answer());
    let start = format!("{EVOLVE} {}", mock.model("m", ""));
    sandbox.ok(&format!(
        "{start} INSERT OR IGNORE INTO pg.t \
         SELECT k, price, ai.generate('costs ' || price, 'x') FROM 's.csv'"
    ));
    assert_eq!(mock.calls(), 2);

    sandbox.ok(&format!(
        "{start} INSERT INTO pg.t BY NAME SELECT k, ai.generate(k::text, 'y') AS new FROM 's.csv' \
         ON CONFLICT (k) DO UPDATE SET new = excluded.new WHERE t.new IS NULL"
    ));
    assert_eq!(sandbox.sql("SELECT count(new) FROM t"), "3");
}
