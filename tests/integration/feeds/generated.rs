//! Generated statements that join a table to a file, against a server that has PostgreSQL 17's
//! `MERGE`. pramen runs them on the tests' usual server, which may be older.

use fastrand::Rng;

use super::roll_back;
use crate::{Sandbox, number_from_environment};

const COLUMNS: &str = "v int, w numeric(6, 2), note text DEFAULT 'none'";
const CONTENTS: &str = "SELECT coalesce(string_agg(ROW(id, v, w, note)::text, ' ' ORDER BY id, \
    v, w, note COLLATE \"C\"), 'empty') FROM t";

/// A table, a file's rows, and a statement. In the statement `§` stands before the table's name.
struct Case {
    definition: String,
    has_key: bool,
    table: Vec<[String; 4]>,
    file: Vec<[String; 4]>,
    statement: String,
}

struct Generator(Rng);

impl Generator {
    fn pick(&mut self, choices: &[&str]) -> String {
        choices[self.0.usize(..choices.len())].to_owned()
    }

    /// Rows whose ids are distinct, unless they `may_repeat`. NULL is an empty string.
    fn rows(&mut self, may_repeat: bool) -> Vec<[String; 4]> {
        let mut ids: Vec<String> = (1..=8).map(|id| id.to_string()).collect();
        if may_repeat {
            ids.extend(["2", "5", ""].map(str::to_owned));
        }
        self.0.shuffle(&mut ids);
        ids.truncate(self.0.usize(..8));
        let row = |id| {
            let v = self.pick(&["0", "1", "2", "3", ""]);
            [
                id,
                v,
                self.pick(&["1.5", "2.25", "1.505", ""]),
                self.pick(&["a", "b", "007", ""]),
            ]
        };
        // A line of nothing but commas is no row of a CSV file.
        let has_value = |row: &[String; 4]| row.iter().any(|value| !value.is_empty());
        ids.into_iter().map(row).filter(has_value).collect()
    }

    fn condition(&mut self, has_source: bool, has_target: bool) -> String {
        let mut choices = Vec::new();
        if has_source {
            choices.extend([
                "s.v > 1",
                "s.note = 'a'",
                "s.w IS NULL",
                "s.w > 1.5",
                "s.v IN (SELECT v FROM §t x WHERE x.id < 4)",
            ]);
        }
        if has_target {
            choices.extend([
                "t.v < 2",
                "t.note <> 'b'",
                "t.id % 2 = 0",
                "t.w IS NOT NULL",
            ]);
        }
        match (has_source, has_target) {
            (true, true) => choices.extend(["s.v > t.v", "t.note IS DISTINCT FROM s.note"]),
            // Only one of the two is in sight, so its columns need no qualifier.
            _ => choices.extend(["v >= 1", "note = 'b'"]),
        }
        self.pick(&choices)
    }

    fn assignments(&mut self, has_source: bool) -> String {
        let mut choices = vec![
            "v = t.v + 1",
            "note = DEFAULT",
            "w = NULL, note = 'gone'",
            "v = (SELECT count(*) FROM §t x)",
        ];
        if has_source {
            choices.extend([
                "v = s.v, w = s.w, note = s.note",
                "(v, note) = (s.v, s.note)",
                "v = t.v + s.v",
                "w = s.w * 2, note = s.w::text",
                "note = s.v, v = s.v",
                "note = coalesce(s.note, t.note)",
            ]);
        }
        self.pick(&choices)
    }

    fn clauses(&mut self, when: &str) -> Vec<String> {
        let has_source = !when.contains("SOURCE");
        let has_target = !has_source || when == "MATCHED";
        let count = self.0.usize(..3);
        let clause = |number| {
            let condition = match number + 1 < count || self.0.bool() {
                true => format!(" AND {}", self.condition(has_source, has_target)),
                false => String::new(),
            };
            let action = match (self.0.u8(..6), has_target) {
                (0, _) => "DO NOTHING".to_owned(),
                (1 | 2, true) => "DELETE".to_owned(),
                (_, true) => format!("UPDATE SET {}", self.assignments(has_source)),
                (_, false) => self.pick(&[
                    "INSERT VALUES (s.id, s.v, s.w, s.note)",
                    "INSERT VALUES (id, v)",
                    "INSERT (note, id) VALUES (DEFAULT, s.id)",
                    "INSERT (id, w, note) VALUES (s.id, s.w + 1, 'new')",
                ]),
            };
            format!("WHEN {when}{condition} THEN {action}")
        };
        (0..count).map(clause).collect()
    }

    fn merge(&mut self) -> String {
        let on = self.pick(&[
            "t.id = s.id",
            "s.id = t.id",
            "t.id = s.id AND t.v > 0",
            "t.id = s.id AND s.note = t.note",
            "t.id = s.id + 1",
        ]);
        let not_matched = self.pick(&["NOT MATCHED", "NOT MATCHED BY TARGET"]);
        let mut clauses = Vec::new();
        while clauses.is_empty() {
            let mut kinds = ["MATCHED", &not_matched, "NOT MATCHED BY SOURCE"];
            self.0.shuffle(&mut kinds);
            clauses = kinds.iter().flat_map(|when| self.clauses(when)).collect();
        }
        let (with, source) = match self.0.u8(..4) {
            0 => (
                "WITH w AS (SELECT * FROM s WHERE v IS DISTINCT FROM 3) ",
                "w s",
            ),
            1 => ("", "(SELECT * FROM s ORDER BY id DESC) AS s"),
            _ => ("", "s"),
        };
        format!(
            "{with}MERGE INTO §t USING {source} ON {on} {}",
            clauses.join(" ")
        )
    }

    fn edit(&mut self) -> String {
        let not = self.pick(&["", "NOT "]);
        let joined = format!("s.id = t.id AND {}", self.condition(true, true));
        let test = match self.0.u8(..6) {
            0 => return format!("DELETE FROM §t USING s WHERE {joined}"),
            1 => format!("id {not}IN (SELECT id FROM s)"),
            2 => format!("(id, v) {not}IN (SELECT id, v FROM s)"),
            3 => format!("{not}(v + 1 IN (SELECT v FROM s WHERE note = 'a'))"),
            4 => format!("{not}EXISTS (SELECT 1 FROM s WHERE id = t.id)"),
            _ => format!("{not}EXISTS (SELECT * FROM s WHERE {joined})"),
        };
        let condition = match self.0.bool() {
            true => format!("{test} AND {}", self.condition(false, true)),
            false => test,
        };
        match self.0.bool() {
            true => format!("DELETE FROM §t WHERE {condition}"),
            false => format!(
                "UPDATE §t SET {} WHERE {condition}",
                self.assignments(false)
            ),
        }
    }

    fn case(&mut self) -> Case {
        let kind = self.0.u8(..4);
        let definition = match kind {
            0 => format!("CREATE TABLE t (id int, {COLUMNS})"),
            1 => format!(
                "CREATE TABLE t (id int PRIMARY KEY, {COLUMNS}) PARTITION BY RANGE (id); \
                 CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (5); \
                 CREATE TABLE high PARTITION OF t DEFAULT"
            ),
            _ => format!("CREATE TABLE t (id int PRIMARY KEY, {COLUMNS})"),
        };
        let may_repeat = self.0.u8(..4) == 0;
        Case {
            definition,
            has_key: kind > 0,
            table: self.rows(kind == 0),
            file: self.rows(may_repeat),
            statement: if self.0.u8(..4) == 0 {
                self.edit()
            } else {
                self.merge()
            },
        }
    }
}

/// The statements that insert `rows` into `table`.
fn inserts(table: &str, rows: &[[String; 4]]) -> String {
    let value = |own: &String| {
        if own.is_empty() {
            "NULL".to_owned()
        } else {
            format!("'{own}'")
        }
    };
    let insert = |row: &[String; 4]| {
        format!(
            "INSERT INTO {table} VALUES ({});",
            row.each_ref().map(value).join(", ")
        )
    };
    rows.iter().map(insert).collect()
}

impl Case {
    fn setup(&self) -> String {
        format!(
            "DROP TABLE IF EXISTS t; {}; {}",
            self.definition,
            inserts("t", &self.table)
        )
    }
}

/// For each of `cases`, the table that the newer server leaves, or else its error's SQLSTATE.
fn answers(cases: &[Case]) -> Vec<String> {
    let programs = std::env::var("PRAMEN_TEST_PGVECTOR_BIN").expect("scripts/test sets it");
    let oracle = Sandbox::new().with_variable("PRAMEN_PG_BIN", &programs);
    oracle.attach("local:oracle");
    let mut job = "CREATE TABLE pg.s (id int, v int, w numeric, note text); \
        CREATE TABLE pg.answers (number int, answer text); \
        ASSERT (SELECT n FROM postgres_query('pg', $$SELECT \
        current_setting('server_version_num')::int n$$)) >= 170000;"
        .to_owned();
    for (number, case) in cases.iter().enumerate() {
        job += &format!(
            "CALL postgres_execute('pg', $all$ DELETE FROM s; {} {} DO $$ BEGIN {}; \
             INSERT INTO answers SELECT {number}, ({CONTENTS}); EXCEPTION WHEN OTHERS THEN \
             INSERT INTO answers VALUES ({number}, SQLSTATE); END $$ $all$); COMMIT;",
            inserts("s", &case.file),
            case.setup(),
            case.statement.replace('§', "")
        );
    }
    oracle.write(
        "job.sql",
        job + "SELECT answer FROM pg.answers ORDER BY number",
    );
    let output = oracle
        .command(&["sql", "-f", "job.sql", "--format", "csv"])
        .output()
        .unwrap();
    let outcome = crate::sandbox::Outcome::of(output).succeeded();
    outcome
        .rows()
        .lines()
        .map(|line| line.trim_matches('"').to_owned())
        .collect()
}

/// `PRAMEN_SEED` and `PRAMEN_ROUNDS` give it other and more statements.
#[test]
fn generated_merges_leave_the_table_that_postgres_leaves() {
    const TOUCHED_TWICE: &str = "21000";
    const NOT_NULL_VIOLATION: &str = "23502";
    const UNIQUE_VIOLATION: &str = "23505";

    let mut generator = Generator(Rng::with_seed(number_from_environment("PRAMEN_SEED", 1)));
    let rounds = number_from_environment("PRAMEN_ROUNDS", 120);
    let cases: Vec<Case> = (0..rounds).map(|_| generator.case()).collect();
    let answers = answers(&cases);
    assert_eq!(answers.len(), cases.len());
    let sandbox = Sandbox::with("");
    let mut changed = 0;
    for (round, (case, answer)) in cases.iter().zip(answers).enumerate() {
        sandbox.sql(&case.setup());
        let lines: String = case.file.iter().map(|row| row.join(",") + "\n").collect();
        sandbox.write("s.csv", format!("id,v,w,note\n{lines}"));
        let before = sandbox.sql(CONTENTS);
        let is_undoable = case.has_key && round % 2 == 1;

        let outcome = sandbox.run(&format!(
            "SET pramen.rollback = {is_undoable}; SET pramen.allow_empty_overwrite = true; \
             CREATE EXTERNAL TABLE s (id INT, v INT, w NUMERIC, note TEXT) STORED AS CSV \
             LOCATION 's.csv'; {}",
            case.statement.replace('§', "pg.")
        ));

        let after = sandbox.sql(CONTENTS);
        let shown = format!(
            "round {round}: {}\n{}\n{lines}{}",
            case.setup(),
            case.statement,
            outcome.stderr
        );
        match &*answer {
            // Whether a key is deleted before it is inserted depends on the server's plan.
            UNIQUE_VIOLATION if outcome.code == Some(0) && case.statement.contains("DELETE") => {}
            TOUCHED_TWICE | NOT_NULL_VIOLATION | UNIQUE_VIOLATION => {
                assert_eq!(
                    (outcome.code, &after),
                    (Some(3), &before),
                    "{answer} in {shown}"
                );
            }
            _ => assert_eq!((outcome.code, &after), (Some(0), &answer), "{shown}"),
        }
        changed += u64::from(after != before);
        if is_undoable && outcome.code == Some(0) {
            roll_back(&sandbox, &outcome.report("run_id"));
            assert_eq!(sandbox.sql(CONTENTS), before, "rolled back, {shown}");
        }
    }
    assert!(
        changed > rounds / 3,
        "only {changed} statements changed a row"
    );
}
