//! The SQL that goes to the server means what the user wrote. The server itself is the oracle.

use fastrand::Rng;

use crate::Sandbox;

/// The schema `pg` has the attached database's name.
const TABLES: [&str; 4] = ["public.o", "archive.o", "pg.o", "public.u"];

fn setup() -> String {
    let create = |table| {
        format!(
            "CREATE TABLE {table} (id int PRIMARY KEY, v int, w numeric(6, 1) DEFAULT 7, note \
             text);"
        )
    };
    format!(
        "CREATE SCHEMA archive; CREATE SCHEMA pg; {}",
        TABLES.map(create).concat()
    )
}

fn contents(sandbox: &Sandbox) -> String {
    sandbox.sql(
        &TABLES
            .map(|table| format!("SELECT '{table}', id, v, w, note FROM {table} ORDER BY id;"))
            .concat(),
    )
}

/// `§` stands where a name starts with the attached database's, which the server's own SQL does
/// without.
fn for_pramen(statement: &str) -> String {
    statement.replace('§', "pg.")
}

fn for_server(statement: &str) -> String {
    statement.replace('§', "")
}

/// A table in a statement.
#[derive(Clone)]
struct Range {
    table: &'static str,
    alias: Option<String>,
}

impl Range {
    fn name(&self) -> &str {
        self.alias
            .as_deref()
            .unwrap_or(self.table.split_once('.').unwrap().1)
    }

    /// Whether the two cannot stand in one `FROM`, or the inner one would hide the outer.
    fn clashes_with(&self, other: &Self) -> bool {
        self.name() == other.name()
            && (self.alias.is_some() || other.alias.is_some() || self.table == other.table)
    }
}

struct Generator {
    random: Rng,
    aliases: usize,
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn rows(&mut self) -> String {
        let mut rows = Vec::new();
        for id in 1..=8 {
            if id == 1 || self.random.u8(..4) > 0 {
                let v = self.pick(&["NULL", "1", "2", "3", "4", "5"]);
                rows.push(format!(
                    "({id}, {v}, {}.5, {})",
                    self.random.u8(..5),
                    self.pick(&["NULL", "'a'", "'it''s'"])
                ));
            }
        }
        rows.join(", ")
    }

    fn range(&mut self, scope: &[Range]) -> Range {
        let mut range = Range {
            table: self.pick(&TABLES),
            alias: None,
        };
        if self.random.u8(..3) == 0 || scope.iter().any(|outer| outer.clashes_with(&range)) {
            self.aliases += 1;
            range.alias = Some(
                self.pick(&["x#", "\"Odd #\""])
                    .replace('#', &self.aliases.to_string()),
            );
        }
        range
    }

    fn written(&mut self, range: &Range) -> String {
        let table = if self.random.bool() {
            range.table.trim_start_matches("public.")
        } else {
            range.table
        };
        format!(
            "§{table}{}",
            range
                .alias
                .iter()
                .map(|alias| format!(" AS {alias}"))
                .collect::<String>()
        )
    }

    fn column_of(&mut self, range: &Range, scope: &[Range]) -> String {
        let has_namesake = scope
            .iter()
            .filter(|other| other.name() == range.name())
            .count()
            > 1;
        let qualifier = match self.random.u8(..3) {
            _ if range.alias.is_some() => range.name().to_owned(),
            0 if !has_namesake => range.name().to_owned(),
            // Without the database's name, the schema `pg` could be taken for it.
            1 if !range.table.starts_with("pg.") => range.table.to_owned(),
            _ => format!("§{}", range.table),
        };
        format!("{qualifier}.{}", self.pick(&["id", "v"]))
    }

    fn value(&mut self, scope: &[Range], depth: u8) -> String {
        match self.random.u8(..if depth == 0 { 4 } else { 8 }) {
            0 => self.random.u8(..6).to_string(),
            1..4 => {
                let range = self.pick(scope);
                self.column_of(&range, scope)
            }
            4 => {
                format!(
                    "{} {} {}",
                    self.value(scope, 0),
                    self.pick(&["+", "-", "- -", "* - -"]),
                    self.value(scope, 0)
                )
            }
            5 => format!(
                "coalesce({}, {})",
                self.value(scope, depth - 1),
                self.value(scope, 0)
            ),
            _ => format!("({})", self.subquery(scope, depth - 1, "max")),
        }
    }

    fn subquery(&mut self, outer: &[Range], depth: u8, function: &str) -> String {
        let range = self.range(outer);
        let scope = [outer, std::slice::from_ref(&range)].concat();
        let column = self.column_of(&range, &scope);
        format!(
            "SELECT {function}({column}) FROM {} WHERE {}",
            self.written(&range),
            self.condition(&scope, depth)
        )
    }

    fn condition(&mut self, scope: &[Range], depth: u8) -> String {
        match self.random.u8(..if depth == 0 { 3 } else { 9 }) {
            0..3 => {
                let operator = self.pick(&[
                    "=",
                    "<",
                    ">=",
                    "<>",
                    "IS DISTINCT FROM",
                    "IS NOT DISTINCT FROM",
                ]);
                format!(
                    "{} {operator} {}",
                    self.value(scope, depth.min(1)),
                    self.value(scope, 0)
                )
            }
            3..6 => {
                let operator = self.pick(&["AND", "OR", "AND NOT"]);
                format!(
                    "{} {operator} {}",
                    self.condition(scope, depth - 1),
                    self.condition(scope, depth - 1)
                )
            }
            6 => format!(
                "{}EXISTS ({})",
                self.pick(&["", "NOT "]),
                self.subquery(scope, depth - 1, "")
            ),
            _ => format!(
                "{} {}IN ({})",
                self.value(scope, 0),
                self.pick(&["", "NOT "]),
                self.subquery(scope, depth - 1, "")
            ),
        }
    }

    fn statement(&mut self) -> String {
        let target = self.range(&[]);
        let written = self.written(&target);
        let mut scope = vec![target.clone()];
        match self.random.u8(..4) {
            0 => format!("DELETE FROM {written} WHERE {}", self.condition(&scope, 2)),
            1 => format!(
                "UPDATE {written} SET v = {}, note = 'a\\''b' WHERE {}",
                self.value(&scope, 2),
                self.condition(&scope, 2)
            ),
            2 => {
                let source = self.range(&scope);
                let from = self.written(&source);
                scope.push(source.clone());
                let [own, other] = [&target, &source].map(|range| self.column_of(range, &scope));
                let key = |column: &str| format!("{}.id", column.rsplit_once('.').unwrap().0);
                // A subquery with the source's name in it would be refused, for want of an alias.
                let depth = u8::from(source.alias.is_some());
                let v = self.value(&scope, depth);
                let w = self.value(&scope, 0);
                let condition = self.condition(&scope, depth);
                format!(
                    "UPDATE {written} SET v = {v}, w = {w} FROM {from} WHERE {} = {} AND \
                     ({condition})",
                    key(&own),
                    key(&other)
                )
            }
            _ => {
                scope.push(Range {
                    table: target.table,
                    alias: Some("excluded".to_owned()),
                });
                let rows = format!(
                    "({}, 3), ({}, NULL), (9, 1)",
                    self.random.u8(1..4),
                    self.random.u8(4..9)
                );
                let v = self.value(&scope, 2);
                let w = self.pick(&["excluded.w + 1", "DEFAULT", "excluded.v / 4.0"]);
                let action = format!(
                    "UPDATE SET v = {v}, w = {w} WHERE {}",
                    self.condition(&scope, 2)
                );
                let action = if self.random.u8(..8) == 0 {
                    "NOTHING"
                } else {
                    &action
                };
                format!("INSERT INTO {written} (id, v) VALUES {rows} ON CONFLICT (id) DO {action}")
            }
        }
    }
}

/// `PRAMEN_SEED` and `PRAMEN_ROUNDS` give it other and more statements.
#[test]
fn generated_statements_leave_the_tables_that_the_server_leaves() {
    let mut generator = Generator {
        random: Rng::with_seed(crate::number_from_environment("PRAMEN_SEED", 1)),
        aliases: 0,
    };
    let ours = Sandbox::with(&setup());
    let oracle = Sandbox::with(&setup());
    let mut rounds_with_changes = 0;
    let rounds = crate::number_from_environment("PRAMEN_ROUNDS", 80);
    for round in 0..rounds {
        let fill = TABLES
            .map(|table| {
                format!(
                    "DELETE FROM {table}; INSERT INTO {table} VALUES {};",
                    generator.rows()
                )
            })
            .concat();
        ours.sql(&fill);
        oracle.sql(&fill);
        let before = contents(&ours);
        let job = [(); 3].map(|()| generator.statement()).join(";\n");
        oracle.sql(&for_server(&job));
        let outcome = ours.run(&format!(
            "SET pramen.rollback = {};\n{}",
            round % 2 == 1,
            for_pramen(&job)
        ));
        assert_eq!(
            outcome.code,
            Some(0),
            "round {round}:\n{}\n{}",
            for_pramen(&job),
            outcome.stderr
        );
        assert_eq!(
            contents(&ours),
            contents(&oracle),
            "round {round}:\n{fill}\n{}",
            for_pramen(&job)
        );
        rounds_with_changes += u64::from(contents(&ours) != before);
        if round % 2 == 1 {
            assert!(
                ours.command(&["rollback", &outcome.report("run_id")])
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
            assert_eq!(
                contents(&ours),
                before,
                "round {round}, rolled back:\n{fill}\n{}",
                for_pramen(&job)
            );
        }
    }
    assert!(rounds_with_changes > rounds / 2);
}

#[test]
fn awkward_statements_leave_the_tables_that_the_server_leaves() {
    let fill = "INSERT INTO public.o VALUES (1, 1, 1, 'a'), (2, 2, 2, 'b'), (3, NULL, 3, NULL);
        INSERT INTO archive.o VALUES (2, 20, 2, 'x'); INSERT INTO pg.o VALUES (3, 3); INSERT INTO \
                u VALUES (1, NULL), (3, 3);";
    let staged = "(VALUES (1, 1.26, 'a'), (1, 1.24, 'b'), (2, 2.26, 'b')) v (id, x, kind)";
    for statement in [
        "DELETE FROM §public.o WHERE EXISTS (SELECT 1 FROM §archive.o WHERE archive.o.id = \
         public.o.id)",
        "DELETE FROM §o WHERE EXISTS (SELECT 1 FROM §pg.o WHERE §pg.o.id = public.o.id)",
        "DELETE FROM §o WHERE id IN (SELECT id FROM §u) AND v IS DISTINCT FROM 1 OR note = 'b'",
        "DELETE FROM §o WHERE id IN (SELECT id FROM §u WHERE u.id = 9 OR u.id NOT IN (SELECT v \
         FROM §u))",
        "DELETE FROM §o WHERE EXISTS (WITH u AS (SELECT 2 AS id) SELECT FROM §public.u x, u WHERE \
         x.id + u.id = o.id)",
        "DELETE FROM §o WHERE id = ANY (SELECT generate_series FROM generate_series(2, 3))",
        "UPDATE §o SET v = - -5 WHERE id = 1",
        "UPDATE §public.o SET v = archive.o.v FROM §archive.o WHERE public.o.id = archive.o.id",
        &format!(
            "UPDATE §o SET w = s.x, note = s.x::text FROM (SELECT * FROM {staged} WHERE kind = \
             'b') s WHERE o.id = s.id"
        ),
        &format!(
            "UPDATE §o SET w = s.x FROM (SELECT * FROM {staged} ORDER BY kind) s WHERE o.id = \
             s.id AND s.kind = o.note"
        ),
        &format!(
            "UPDATE §o SET w = s.x FROM (SELECT * FROM {staged}) s WHERE o.id = s.id AND s.x > \
             1.25"
        ),
        "INSERT INTO §o AS x VALUES (1, 1, 1, 'a'), (2, 5, 2, 'b') ON CONFLICT (id) DO UPDATE SET \
         note = to_json(excluded)::text WHERE x IS DISTINCT FROM excluded",
        "INSERT INTO §o VALUES (1, 0), (2, 2) ON CONFLICT (id) DO UPDATE SET v = 8 / excluded.v \
         WHERE excluded.v <> 0",
        "INSERT INTO §o (id, v) SELECT 7, v FROM (VALUES (1), (2)) t (v) ORDER BY v DESC ON \
         CONFLICT DO NOTHING",
    ] {
        let [ours, oracle] = [(); 2].map(|()| Sandbox::with(&(setup() + fill)));
        ours.ok(&for_pramen(statement));
        oracle.sql(&for_server(statement));
        assert_eq!(contents(&ours), contents(&oracle), "{statement}");
    }
}

#[test]
fn a_name_that_the_server_could_take_for_another_is_refused() {
    let sandbox = Sandbox::with(&format!(
        "{} INSERT INTO o VALUES (1); INSERT INTO u VALUES (1); CREATE TABLE customers (id int)",
        setup()
    ));
    sandbox.write("customers.csv", "id\n1\n");
    let before = contents(&sandbox);
    let start = format!(
        "ATTACH '{}' AS other; CREATE EXTERNAL TABLE customers STORED AS CSV LOCATION \
         'customers.csv';",
        sandbox.url()
    );
    for (statement, words) in [
        ("DROP TABLE customers, pg.u", "must start with `pg.`"),
        ("DROP TABLE pg.u, customers", "must start with `pg.`"),
        (
            "DROP TABLE IF EXISTS pg.u, other.o",
            "must start with `pg.`",
        ),
        ("ALTER TABLE customers ADD more pg.u", "not supported"),
        (
            "CREATE TABLE pg.n (id int REFERENCES other.o)",
            "cannot name `other`",
        ),
        (
            "DELETE FROM pg.o WHERE id = 1 OR EXISTS (SELECT FROM customers)",
            "not in that database",
        ),
        (
            "DELETE FROM pg.o WHERE EXISTS (SELECT FROM pg.archive.o WHERE archive.o.id = pg.o.id)",
            "give each an alias",
        ),
        ("UPDATE pg.o SET note.v = 2", "not the name of a column"),
        (
            "UPDATE pg.o SET note = to_json(s)::text FROM pg.u s WHERE o.id = s.id",
            "whole row",
        ),
    ] {
        sandbox.refuses(&format!("{start} {statement}"), &[words]);
    }
    assert_eq!(contents(&sandbox), before);
    assert_eq!(
        sandbox.sql(
            "SELECT count(*) FROM pg_attribute WHERE attrelid = 'customers'::regclass AND attnum \
             > 0"
        ),
        "1"
    );

    // The table `pg.u` has rows, and the WITH query of its name has none.
    sandbox.ok("DELETE FROM pg.o WHERE EXISTS (WITH u AS (SELECT 1 WHERE false) SELECT FROM pg.u)");
    assert_eq!(sandbox.sql("SELECT count(*) FROM o"), "0");
}

#[test]
fn a_delete_may_take_its_keys_from_a_function_in_one_of_the_servers_schemas() {
    let sandbox = Sandbox::with("CREATE TABLE t AS SELECT generate_series(1, 3) AS id");

    sandbox.ok("DELETE FROM pg.t WHERE id IN (SELECT n FROM pg_catalog.generate_series(1, 2) n)");

    assert_eq!(sandbox.sql("SELECT id FROM t"), "3");
}
