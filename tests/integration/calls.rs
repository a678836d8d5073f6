//! The fewest calls, and the same rows as if every call had been made.

use std::ops::RangeInclusive;

use fastrand::Rng;
use pramen::{Config, Events, Session};

use crate::model::Mock;
use crate::sql::query;

/// `t` has 100 rows with distinct bodies, and 10 distinct kinds; `d` has the ids 1 to 5.
const TABLES: &str = "CREATE VIEW t AS SELECT value AS id, 'b' || value AS body, 'k' || value % \
                      10 AS kind, CASE WHEN value > 20 THEN 'n' || value END AS note FROM \
                      generate_series(1, 100);
    CREATE VIEW d AS SELECT value AS id, 'd' || value AS name FROM generate_series(1, 5);";

struct Bench {
    mock: Mock,
    session: Session,
    _state: tempfile::TempDir,
    queries: usize,
}

/// `F(x, 'c')`, `G(x, 'p')`, `C(x)` and `S(x)` as calls, or as the SQL that the mock's answers
/// equal.
fn expand(template: &str, version: Option<usize>) -> String {
    let Some(start) = ["F(", "G(", "C(", "S("]
        .iter()
        .filter_map(|name| template.rfind(name))
        .max()
    else {
        return template.to_owned();
    };
    let mut depth = 0;
    let closes = |c: char| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ')' && depth == 0
    };
    let end = start + template[start..].find(closes).unwrap();
    let all = &template[start + 2..end];
    let (input, constant) = all.rsplit_once(", ").unwrap_or_default();
    let call = match (&template[start..=start], version) {
        ("F", Some(version)) => format!("ai.filter({all}, version => {version})"),
        ("G", Some(version)) => format!("ai.generate({all}, version => {version})"),
        ("C", Some(version)) => {
            format!("ai.classify({all}, ['even', 'odd'], version => {version})")
        }
        (_, Some(version)) => format!("ai.score({all}, 'r', version => {version})"),
        ("F", None) => format!("(strpos({input}, {constant}) > 0)"),
        ("G", None) => format!("({constant} || {input})"),
        ("C", None) => format!("(CASE length({all}) % 2 WHEN 0 THEN 'even' WHEN 1 THEN 'odd' END)"),
        (_, None) => format!("(length({all}) / 100::float8)"),
    };
    expand(
        &format!("{}{call}{}", &template[..start], &template[end + 1..]),
        version,
    )
}

impl Bench {
    fn new() -> Self {
        let mock = Mock::answering();
        let state = tempfile::tempdir().unwrap();
        let mut session = Session::try_new(
            Config::default().with_state_dir(state.path()),
            Events::default(),
        )
        .unwrap();
        query(&mut session, &format!("{} {TABLES}", mock.model("m", ""))).unwrap();
        Self {
            mock,
            session,
            _state: state,
            queries: 0,
        }
    }

    /// How many calls the query makes with an empty ledger. Its rows must be those of plain SQL.
    fn calls(&mut self, template: &str) -> usize {
        self.queries += 1;
        let before = self.mock.calls();
        let [actual, expected] = [Some(self.queries), None].map(|version| {
            let mut rows = query(&mut self.session, &expand(template, version))
                .unwrap_or_else(|error| panic!("{error}\nin {}", expand(template, version)));
            if !template.contains("ORDER BY") {
                rows.sort();
            }
            rows
        });
        assert_eq!(actual, expected, "{template}");
        self.mock.calls() - before
    }
}

#[test]
fn each_query_makes_exactly_the_calls_that_it_needs() {
    let exactly = |calls: usize| calls..=calls;
    let cases: Vec<(&str, RangeInclusive<usize>)> = vec![
        ("SELECT C(body) FROM t", exactly(100)),
        ("SELECT C(kind) FROM t", exactly(10)),
        ("SELECT C(note) FROM t", exactly(80)),
        ("SELECT C('constant') FROM t", exactly(1)),
        (
            "SELECT C(body) AS a, upper(C(body)) AS b FROM t WHERE C(body) = 'odd'",
            exactly(100),
        ),
        ("SELECT C(kind), S(kind) FROM t", exactly(20)),
        (
            "SELECT id FROM (SELECT id, C(body) AS unused FROM t)",
            exactly(0),
        ),
        ("SELECT count(*) FROM (SELECT C(body) FROM t)", exactly(0)),
        ("SELECT C(body) FROM t WHERE false", exactly(0)),
        // Cheap predicates first.
        (
            "SELECT id FROM t WHERE id <= 7 AND F(body, '1')",
            exactly(7),
        ),
        (
            "SELECT id FROM t WHERE F(body, '1') AND id <= 7",
            exactly(7),
        ),
        (
            "SELECT * FROM (SELECT id, C(body) AS c FROM t) WHERE id <= 7 AND c = 'even'",
            exactly(7),
        ),
        (
            "SELECT id FROM (SELECT * FROM t WHERE F(body, '1')) WHERE id <= 7",
            exactly(7),
        ),
        (
            "SELECT id FROM t WHERE F(body, '7') AND F(body, '1')",
            exactly(100 + 19),
        ),
        (
            "SELECT G(body, 'x') FROM t WHERE F(kind, '3')",
            exactly(10 + 10),
        ),
        (
            "SELECT * FROM (SELECT G(body, 'x') AS g, F(kind, '3') AS f FROM t) WHERE f",
            exactly(10 + 10),
        ),
        (
            "SELECT id FROM t WHERE F(body, '1') AND id IN (SELECT id FROM d)",
            exactly(5),
        ),
        (
            "SELECT id FROM t WHERE F(body, '1') AND NOT EXISTS (SELECT 1 FROM d WHERE d.id = \
             t.id)",
            exactly(95),
        ),
        // Guards.
        ("SELECT id FROM t WHERE F(body, '1') OR id > 4", exactly(4)),
        ("SELECT id > 90 AND F(body, '1') FROM t", exactly(10)),
        (
            "SELECT CASE WHEN id <= 3 THEN G(body, 'x') WHEN id <= 5 THEN G(body, 'y') ELSE 'z' \
             END FROM t",
            exactly(5),
        ),
        (
            "SELECT CASE kind WHEN 'k1' THEN C(body) END FROM t",
            exactly(10),
        ),
        (
            "SELECT CASE WHEN id = 100 THEN 'no' WHEN 100 / (100 - id) > 40 THEN C(body) END FROM \
             t",
            exactly(2),
        ),
        (
            "SELECT CASE WHEN F(kind, '3') THEN G(body, 'x') END FROM t",
            exactly(20),
        ),
        ("SELECT coalesce(note, G(body, 'x')) FROM t", exactly(20)),
        (
            "SELECT coalesce(C(note), G(body, 'x'), G(body, 'y')) FROM t",
            exactly(100),
        ),
        (
            "SELECT max(S(body)) FILTER (WHERE id <= 6) FROM t",
            exactly(6),
        ),
        // Joins first.
        ("SELECT C(t.body) FROM t JOIN d ON t.id = d.id", exactly(5)),
        (
            "SELECT c FROM (SELECT id, C(body) AS c FROM t) v JOIN d USING (id)",
            exactly(5),
        ),
        (
            "SELECT t.id FROM t, d WHERE F(t.body, '1') AND t.id = d.id",
            exactly(5),
        ),
        (
            "SELECT v.id FROM (SELECT * FROM t WHERE F(body, '1')) v JOIN d ON v.id = d.id",
            exactly(5),
        ),
        (
            "SELECT t.id FROM t JOIN d ON t.id = d.id AND F(t.body || d.name, '1')",
            exactly(5),
        ),
        (
            "SELECT t.id, d.id FROM t JOIN d ON G(t.kind, 'x') = 'xk' || d.id",
            exactly(10),
        ),
        (
            "SELECT d.id, c FROM d LEFT JOIN (SELECT id, C(body) AS c FROM t) v ON v.id = d.id + \
             97",
            exactly(3),
        ),
        (
            "SELECT d.id, t.id FROM d LEFT JOIN t ON t.id = d.id AND F(t.body, '1')",
            exactly(5),
        ),
        (
            "SELECT d.id, t.id FROM d LEFT JOIN t ON t.id <= d.id AND F(t.body || d.name, '2')",
            exactly(15),
        ),
        (
            "SELECT id FROM d WHERE EXISTS (SELECT 1 FROM t WHERE t.id = d.id AND F(t.body || \
             d.name, '2'))",
            exactly(5),
        ),
        // Sorts and limits first.
        ("SELECT C(body) FROM t ORDER BY id DESC LIMIT 3", exactly(3)),
        (
            "SELECT * FROM (SELECT id, G(body, 'x') AS g FROM t) ORDER BY id LIMIT 3 OFFSET 10",
            exactly(3),
        ),
        ("SELECT C(body) FROM t LIMIT 4", exactly(4)),
        (
            "SELECT id, G(body, 'x') FROM t ORDER BY S(kind), id LIMIT 2",
            exactly(10 + 2),
        ),
        (
            "SELECT id FROM t WHERE F(body, '2') ORDER BY id LIMIT 3",
            20..=33,
        ),
        (
            "SELECT id FROM t WHERE F(body, 'b') AND F(body, '1') ORDER BY id LIMIT 2",
            20..=45,
        ),
        // Every clause, nested, and in views.
        ("SELECT G(G(kind, 'x'), 'y') FROM t", exactly(20)),
        (
            "SELECT C(body), count(*) FROM t GROUP BY C(body)",
            exactly(100),
        ),
        (
            "SELECT C(kind), count(*) FROM t GROUP BY ROLLUP (C(kind))",
            exactly(10),
        ),
        ("SELECT max(S(kind)), max(S(body)) FROM t", exactly(110)),
        (
            "SELECT G(max(body), 'x') FROM t GROUP BY kind HAVING F(kind, '3')",
            exactly(10 + 1),
        ),
        (
            "SELECT id, count(*) OVER (PARTITION BY C(kind)), max(S(kind)) OVER (ORDER BY id) \
             FROM t",
            exactly(20),
        ),
        ("SELECT DISTINCT C(body) FROM t", exactly(100)),
        (
            "SELECT C(name) FROM d UNION ALL SELECT C(kind) FROM t",
            exactly(15),
        ),
        (
            "SELECT id FROM d WHERE name > (SELECT G('3', 'd'))",
            exactly(1),
        ),
        (
            "SELECT id FROM d WHERE id IN (SELECT id FROM t WHERE id < 9 AND F(body, '1'))",
            5..=8,
        ),
        (
            "SELECT * FROM (VALUES (G('a', 'x')), (G('b', 'x')))",
            exactly(2),
        ),
        (
            "CREATE OR REPLACE VIEW v AS SELECT id, C(body) AS c, S(body) AS s FROM t; SELECT c \
             FROM v WHERE id < 4",
            exactly(3),
        ),
    ];
    let mut bench = Bench::new();
    let wrong: Vec<String> = cases
        .into_iter()
        .filter_map(|(template, expected)| {
            Some(bench.calls(template))
                .filter(|calls| !expected.contains(calls))
                .map(|calls| format!("{calls}, not {expected:?}: {template}"))
        })
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_random_guard_is_drawn_once() {
    let mut bench = Bench::new();
    let rows = query(
        &mut bench.session,
        "SELECT count(*) FILTER (WHERE v = 'skipped'), count(v) FROM (SELECT CASE WHEN random() < \
         0.5 THEN ai.generate(body, 'x') ELSE 'skipped' END AS v FROM t)",
    )
    .unwrap();
    assert_eq!(
        rows,
        [[(100 - bench.mock.calls()).to_string(), "100".to_owned()]]
    );
}

fn text(random: &mut Rng, depth: u8) -> String {
    match random.u8(..if depth == 0 { 2 } else { 7 }) {
        0 => "a".into(),
        1 => "b".into(),
        2 => format!("G({}, 'x')", text(random, depth - 1)),
        3 => format!("C({})", text(random, depth - 1)),
        4 => format!(
            "coalesce({}, {})",
            text(random, depth - 1),
            text(random, depth - 1)
        ),
        5 => format!(
            "CASE WHEN {} THEN {} END",
            test(random, depth - 1),
            text(random, depth - 1)
        ),
        _ => format!(
            "CASE WHEN {} THEN {} ELSE {} END",
            test(random, depth - 1),
            text(random, depth - 1),
            text(random, depth - 1)
        ),
    }
}

fn test(random: &mut Rng, depth: u8) -> String {
    match random.u8(..if depth == 0 { 2 } else { 7 }) {
        0 => format!("n % {} > 0", random.u8(2..5)),
        1 | 2 => format!(
            "F({}, '{}')",
            text(random, depth.saturating_sub(1)),
            random.u8(1..4)
        ),
        3 => format!(
            "({} AND {})",
            test(random, depth - 1),
            test(random, depth - 1)
        ),
        4 => format!(
            "({} OR {})",
            test(random, depth - 1),
            test(random, depth - 1)
        ),
        5 => format!("(NOT {})", test(random, depth - 1)),
        _ => format!("({} IS NULL)", text(random, depth - 1)),
    }
}

/// A query with the columns `n`, `a` and `b`.
fn relation(random: &mut Rng, depth: u8) -> String {
    if depth == 0 {
        return "SELECT id AS n, body AS a, note AS b FROM t WHERE id BETWEEN 12 AND 27".into();
    }
    let input = relation(random, depth - 1);
    match random.u8(..6) {
        0 => format!(
            "SELECT n, {} AS a, {} AS b FROM ({input})",
            text(random, 2),
            text(random, 1)
        ),
        1 => format!("SELECT * FROM ({input}) WHERE {}", test(random, 2)),
        2 => format!(
            "SELECT n, a, b FROM (SELECT *, {} AS k FROM ({input}) ORDER BY k, n, a, b LIMIT 9)",
            text(random, 1)
        ),
        3 => format!(
            "SELECT count(*) AS n, min({}) AS a, max(b) AS b FROM ({input}) GROUP BY n % 4",
            text(random, 1)
        ),
        _ => {
            let kind = random.choice(["INNER", "LEFT", "RIGHT", "FULL"]).unwrap();
            let condition = random
                .choice([
                    "",
                    "AND F(l.a, '2')",
                    "AND F(r.a, '2')",
                    "AND F(l.a || r.a, '2')",
                ])
                .unwrap();
            format!(
                "SELECT coalesce(l.n, r.n) AS n, l.a, r.b FROM ({input}) l {kind} JOIN ({}) r ON \
                 l.n = r.n + 1 {condition}",
                relation(random, depth - 1)
            )
        }
    }
}

#[test]
fn the_optimised_plan_returns_what_making_every_call_would() {
    let mut bench = Bench::new();
    let mut random = Rng::with_seed(3);
    let calls: usize = (0..80)
        .map(|_| {
            bench.calls(&format!(
                "SELECT * FROM ({}) ORDER BY n, a, b",
                relation(&mut random, 3)
            ))
        })
        .sum();
    assert!(calls > 500, "only {calls} calls were made");
}
