//! Generated files with bad rows of every kind, under every kind of write. The table must end up as
//! it does when the bad lines are taken out of the files.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::bad_rows::AFTER_TRIGGER;
use super::roll_back;
use crate::workers::{Worker, using};
use crate::{Sandbox, number_from_environment};

const FILES: usize = 3;
const ROWS_PER_FILE: usize = 60;

/// The table starts with the even ids.
const SETUP: &str = "CREATE TABLE parent (k int PRIMARY KEY); INSERT INTO parent VALUES (1), (2); \
    CREATE TABLE t (id int PRIMARY KEY, name varchar(8) NOT NULL, n int CHECK (n > 0), \
    k int REFERENCES parent, code text, at inet); CREATE UNIQUE INDEX ON t (lower(code))";
const ROWS: &str =
    "INSERT INTO t SELECT id, 'old', 1, 1, 'c' || id FROM generate_series(0, 200, 2) id";
const CONTENTS: &str =
    "SELECT string_agg(ROW(id, name, n, k, code, at)::text, ' ' ORDER BY id) FROM t";

const QUERY: &str = "SELECT id, name, n::int AS n, k, code, at FROM s";
const SET: &str = "name = q.name, n = q.n, k = q.k, code = q.code, at = q.at";

/// A write, and the rows that are in its input.
struct Mode {
    statement: String,
    /// Whether its input has the row with this id, so that it writes that.
    takes: fn(usize) -> bool,
}

fn modes() -> Vec<Mode> {
    let mode = |statement: String, takes| Mode { statement, takes };
    let all: fn(usize) -> bool = |_| true;
    vec![
        mode(format!("INSERT INTO pg.t {QUERY}"), |id| id % 2 == 1),
        mode(format!("INSERT OVERWRITE pg.t {QUERY}"), all),
        mode(format!("INSERT OR REPLACE INTO pg.t {QUERY}"), all),
        mode(
            format!("INSERT INTO pg.t {QUERY} ON CONFLICT (id) DO NOTHING"),
            |id| id % 2 == 1,
        ),
        mode(
            format!("UPDATE pg.t SET {SET} FROM ({QUERY}) q WHERE t.id = q.id"),
            |id| id % 2 == 0,
        ),
        mode(
            format!(
                "MERGE INTO pg.t USING ({QUERY}) q ON t.id = q.id WHEN MATCHED THEN UPDATE SET \
                 {SET} \
                 WHEN NOT MATCHED THEN INSERT VALUES (q.id, q.name, q.n, q.k, q.code, q.at)"
            ),
            all,
        ),
    ]
}

/// The line for `id`, and whether it is bad. `taken` is the code of an earlier good line.
fn line(rng: &mut Rng, id: usize, taken: Option<usize>) -> (String, bool) {
    let mut fields = [
        id.to_string(),
        "new".into(),
        "5".into(),
        "2".into(),
        format!("d{id}"),
        "::1".into(),
    ];
    let (index, value) = match (rng.usize(..60), taken) {
        (0, _) => (0, "one".to_owned()),
        (1, _) => (1, "a\0".to_owned()),
        (2, _) => (1, "much too long".to_owned()),
        (3, _) => (1, String::new()),
        (4, _) => (2, "five".to_owned()),
        (5, _) => (2, "-5".to_owned()),
        (6, _) => (3, "3".to_owned()),
        (7, Some(taken)) => (4, format!("D{taken}")),
        (8, _) => (5, "nowhere".to_owned()),
        (9, _) => (5, "::1,extra".to_owned()),
        _ => return (fields.join(","), false),
    };
    fields[index] = value;
    (fields.join(","), true)
}

/// Writes the folders `dirty` and `clean`. Returns the count of the lines, and the places of the
/// bad.
fn write_files(sandbox: &Sandbox, rng: &mut Rng, mode: &Mode) -> (usize, BTreeSet<String>) {
    let mut bad = BTreeSet::new();
    let mut lines = 0;
    let mut taken = None;
    for file in 0..FILES {
        let mut dirty = vec!["id,name,n,k,code,at".to_owned()];
        let mut clean = dirty.clone();
        for id in (file * ROWS_PER_FILE..(file + 1) * ROWS_PER_FILE).filter(|id| (mode.takes)(*id))
        {
            let (line, is_bad) = line(rng, id, taken);
            lines += 1;
            dirty.push(line.clone());
            if is_bad {
                bad.insert(format!("dirty/{file}.csv, line {}", dirty.len()));
            } else {
                clean.push(line);
                taken = Some(id);
            }
        }
        sandbox.write(&format!("dirty/{file}.csv"), dirty.join("\n"));
        sandbox.write(&format!("clean/{file}.csv"), clean.join("\n"));
    }
    (lines, bad)
}

/// Plays each mode on `sandbox`, with `start` at the top of its job.
fn play(sandbox: &Sandbox, rng: &mut Rng, start: &str) {
    for mode in modes() {
        sandbox.sql(&format!("TRUNCATE t; {ROWS}"));
        let before = sandbox.sql(CONTENTS);
        let (lines, bad) = write_files(sandbox, rng, &mode);
        let job = |folder: &str, max_rejects: usize| {
            format!(
                "{start} SET pramen.rollback = true; SET pramen.max_rejects = {max_rejects}; \
                 CREATE EXTERNAL TABLE s (id INT, name TEXT, n TEXT, k INT, code TEXT, at TEXT) \
                 STORED AS CSV LOCATION '{folder}/'; {}",
                mode.statement
            )
        };
        let shown = &mode.statement;

        sandbox.refuses(&job("dirty", bad.len() - 1), &["dirty/", ".csv, line "]);
        let outcome = sandbox.ok(&job("dirty", bad.len()));

        let counts = outcome.report("rows_written rows_unchanged rows_rejected");
        let total: usize = counts
            .split(' ')
            .map(|own| own.parse::<usize>().unwrap())
            .sum();
        assert_eq!(total, lines, "{shown}");
        let places =
            sandbox.sql(r"SELECT substring(location FROM '^.*line \d+') FROM pramen.rejects");
        assert_eq!(places.lines().count(), bad.len(), "{shown}");
        assert_eq!(
            places.lines().map(str::to_owned).collect::<BTreeSet<_>>(),
            bad,
            "{shown}"
        );
        let loaded = sandbox.sql(CONTENTS);
        roll_back(sandbox, &outcome.report("run_id"));
        assert_eq!(sandbox.sql(CONTENTS), before, "{shown}");
        sandbox.ok(&job("clean", 0));
        assert_eq!(loaded, sandbox.sql(CONTENTS), "{shown}");
    }
}

/// `PRAMEN_SEED` and `PRAMEN_ROUNDS` give it other and more files.
#[test]
fn scattered_bad_rows_are_set_aside_under_every_write() {
    let mut rng = Rng::with_seed(number_from_environment("PRAMEN_SEED", 1));
    for _ in 0..number_from_environment("PRAMEN_ROUNDS", 1) {
        for trigger in ["", AFTER_TRIGGER] {
            play(&Sandbox::with(&format!("{SETUP}; {trigger}")), &mut rng, "");
        }
    }
}

#[test]
fn scattered_bad_rows_are_set_aside_on_a_cluster() {
    let sandbox = Sandbox::with(SETUP);
    let workers = [(); 2].map(|()| Worker::of(&sandbox));
    let mut rng = Rng::with_seed(number_from_environment("PRAMEN_SEED", 1));
    play(&sandbox, &mut rng, &using(&workers));
}

#[test]
fn scattered_bad_rows_are_set_aside_on_several_connections() {
    let mut rng = Rng::with_seed(number_from_environment("PRAMEN_SEED", 1));
    play(
        &Sandbox::with(SETUP),
        &mut rng,
        "SET pramen.connections = 2;",
    );
}
