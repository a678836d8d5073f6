//! Queries over the source `s`, in SQL that PostgreSQL runs too. Each has the columns `a`, `b` and
//! `v`, and no two of its rows agree on `a` and `b`.

use fastrand::Rng;

/// `s` gets all the rows of the files, and `rebuilt` what one run would make of them.
pub const SHARED_TABLES: &str = "
    CREATE TABLE s (id bigint, k bigint, n bigint, at bigint, day bigint, path text);
    CREATE TABLE rebuilt (a bigint, b bigint, v bigint);
    CREATE TABLE kinds (k bigint, weight bigint, family bigint);
    INSERT INTO kinds VALUES (0, 2, 0), (1, 3, 1), (3, 5, 1)";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// It works row by row.
    Rows,
    Aggregate,
    /// A window, or `DISTINCT`.
    Window,
    /// The latest row of each key.
    Latest,
    /// A later file may take a row out of its result.
    Other,
}

pub struct Query {
    pub kind: Kind,
    /// With `pg.` before the tables of the database.
    pub sql: String,
    /// What `a` is, in terms of one row of `s`, if that can be said.
    pub a: Option<&'static str>,
    /// The condition on the rows of `s`.
    pub filter: &'static str,
    /// `v` is a count, so the parts of two runs add up.
    pub adds_up: bool,
    /// Rows that differ in `a` may depend on each other.
    pub spans_a: bool,
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

const FILTERS: &[&str] = &[
    "true",
    "true",
    "true",
    "n > 1",
    "day < 3",
    "k <> 2 OR n IS NULL",
    "day > 1 AND id % 3 > 0",
    "k IN (SELECT k FROM pg.kinds)",
    "k NOT IN (SELECT family FROM pg.kinds)",
];

const KEYS: &[(&str, &str)] = &[
    ("k", "0"),
    ("day", "0"),
    ("day", "k"),
    ("k", "day"),
    ("k % 2", "day / 2"),
    ("day + k", "0"),
];

impl Query {
    pub fn generate(random: &mut Rng) -> Self {
        let filter = pick(random, FILTERS);
        let rows = format!("(SELECT * FROM s WHERE {filter}) r");
        let (a, b) = pick(random, KEYS);
        let mut query = Self {
            kind: Kind::Rows,
            sql: String::new(),
            a: Some(a),
            filter,
            adds_up: false,
            spans_a: false,
        };
        match random.u8(..12) {
            0..=2 => query.row_by_row(random, &rows, a),
            3..=6 => query.aggregate(random, &rows, a, b),
            7..=8 => query.window(random, &rows, a, b),
            9..=10 => query.latest(random, &rows, a, b),
            _ => query.other(random, &rows),
        }
        query
    }

    fn row_by_row(&mut self, random: &mut Rng, rows: &str, a: &str) {
        let rest = match random.u8(..5) {
            0 => format!("id AS b, n * weight AS v FROM {rows} JOIN pg.kinds USING (k)"),
            1 => format!("id AS b, weight AS v FROM {rows} LEFT JOIN pg.kinds USING (k)"),
            2 => format!("unnest(ARRAY[id, -id]) AS b, n AS v FROM {rows}"),
            3 => format!(
                "id AS b, n AS v FROM {rows} UNION ALL SELECT {a}, -id, at FROM {rows} WHERE k < 3"
            ),
            _ => format!("id AS b, n + k AS v FROM {rows}"),
        };
        self.sql = format!("SELECT {a} AS a, {rest}");
    }

    fn aggregate(&mut self, random: &mut Rng, rows: &str, a: &str, b: &str) {
        self.kind = Kind::Aggregate;
        let total = pick(
            random,
            &[
                "count(*)",
                "count(*)",
                "sum(n)",
                "min(day)",
                "max(at)",
                "count(DISTINCT n)",
                "sum(n) FILTER (WHERE k > 0)",
                "max(n) - min(n)",
            ],
        );
        let select = format!("SELECT {a} AS a, {b} AS b, {total} AS v");
        let variant = random.u8(..8);
        self.adds_up = total == "count(*)" && variant >= 3;
        self.sql = match variant {
            0 => format!("{select} FROM {rows} GROUP BY 1, 2 HAVING count(*) > 1"),
            1 => format!(
                "SELECT a, 0 AS b, max(v) AS v FROM ({select} FROM {rows} GROUP BY 1, 2) g GROUP BY a"
            ),
            2 => format!(
                "SELECT a, b, sum(v) OVER (PARTITION BY a ORDER BY b) AS v FROM ({select} FROM \
                 {rows} GROUP BY 1, 2) g"
            ),
            3 => format!("{select} FROM {rows} JOIN pg.kinds USING (k) GROUP BY 1, 2"),
            4 => {
                self.a = None;
                // A write that no file passes is skipped, and so lacks the total of nothing.
                format!("SELECT 1 AS a, 0 AS b, {total} AS v FROM s WHERE n > 1")
            }
            _ => format!("{select} FROM {rows} GROUP BY 1, 2"),
        };
    }

    fn window(&mut self, random: &mut Rng, rows: &str, a: &str, b: &str) {
        self.kind = Kind::Window;
        let function = pick(random, &["row_number()", "sum(n)", "lag(n)", "count(*)"]);
        let partition = pick(random, &["k", "day", "day, k", "path", a]);
        let variant = random.u8(..6);
        self.spans_a = variant == 1 || (variant > 2 && partition != a);
        self.sql = match variant {
            0 => format!("SELECT DISTINCT {a} AS a, {b} AS b, 1 AS v FROM {rows}"),
            1 => {
                format!("SELECT {a} AS a, id AS b, {function} OVER (ORDER BY at) AS v FROM {rows}")
            }
            2 => format!(
                "SELECT DISTINCT {a} AS a, 0 AS b, sum(n) OVER (PARTITION BY {a}) AS v FROM {rows}"
            ),
            _ => format!(
                "SELECT {a} AS a, id AS b, {function} OVER (PARTITION BY {partition} ORDER BY at) \
                 AS v FROM {rows}"
            ),
        };
    }

    fn latest(&mut self, random: &mut Rng, rows: &str, a: &str, b: &str) {
        self.kind = Kind::Latest;
        let value = pick(random, &["at", "n", "id"]);
        let order = pick(
            random,
            &["at DESC", "at", "day DESC, at DESC", "n DESC, at"],
        );
        let columns = format!("{a} AS a, {b} AS b, {value} AS v");
        let key = if b == "0" {
            a.to_owned()
        } else {
            format!("{a}, {b}")
        };
        self.sql = if random.bool() {
            format!("SELECT DISTINCT ON ({key}) {columns} FROM {rows} ORDER BY {key}, {order}")
        } else {
            format!(
                "SELECT a, b, v FROM (SELECT {columns}, row_number() OVER (PARTITION BY {key} \
                 ORDER BY {order}) AS place FROM {rows}) ranked WHERE place = 1"
            )
        };
    }

    fn other(&mut self, random: &mut Rng, rows: &str) {
        self.kind = Kind::Other;
        let (a, sql) = pick(
            random,
            &[
                (
                    "k",
                    "SELECT k AS a, 0 AS b, sum(n) AS v FROM r GROUP BY k HAVING sum(n) < 8",
                ),
                (
                    "k",
                    "SELECT k AS a, 0 AS b, count(*) AS v FROM r GROUP BY k HAVING count(*) = 1",
                ),
                (
                    "k",
                    "SELECT k AS a, id AS b, n AS v FROM r ORDER BY at LIMIT 3",
                ),
                (
                    "k",
                    "SELECT k AS a, id AS b, n - (SELECT min(n) FROM s) AS v FROM r",
                ),
                (
                    "k",
                    "SELECT k AS a, id AS b, n AS v FROM r WHERE n IN (SELECT k FROM s)",
                ),
                (
                    "k",
                    "SELECT k AS a, 0 AS b, 0 AS v FROM pg.kinds EXCEPT SELECT k, 0, 0 FROM r",
                ),
                (
                    "k",
                    "SELECT k AS a, 0 AS b, 0 AS v FROM r INTERSECT SELECT k, 0, 0 FROM pg.kinds",
                ),
                (
                    "k",
                    "SELECT k AS a, 0 AS b, 0 AS v FROM r UNION SELECT k, 0, 0 FROM pg.kinds",
                ),
                (
                    "k",
                    "SELECT k AS a, 0 AS b, weight AS v FROM pg.kinds WHERE k IN (SELECT k FROM r)",
                ),
                (
                    "k",
                    "SELECT k AS a, 0 AS b, count(id) AS v FROM pg.kinds LEFT JOIN r USING (k) \
                     GROUP BY k",
                ),
                (
                    "k",
                    "SELECT coalesce(k, -1) AS a, 0 AS b, sum(n) AS v FROM s GROUP BY ROLLUP (k)",
                ),
                (
                    "k",
                    "SELECT a, b, v FROM (SELECT k AS a, id AS b, rank() OVER (PARTITION BY k \
                     ORDER BY at) AS v FROM r) g WHERE v <= 2",
                ),
                (
                    "k",
                    "SELECT a, b, v FROM (SELECT DISTINCT ON (k) k AS a, 0 AS b, n AS v FROM r \
                     ORDER BY k, at DESC) g WHERE v > 2",
                ),
                (
                    "k",
                    "SELECT c AS a, 0 AS b, count(*) AS v FROM (SELECT count(*) AS c FROM r GROUP \
                     BY k) g GROUP BY c",
                ),
            ],
        );
        self.a = Some(a);
        self.sql = format!("WITH r AS (SELECT * FROM {rows}) {sql}");
    }
}
