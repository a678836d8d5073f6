//! Queries over PostgreSQL's tables.

use crate::Sandbox;

#[test]
fn filters_give_the_same_rows_whether_or_not_the_server_applies_them() {
    let sandbox = Sandbox::with(
        "CREATE EXTENSION citext; CREATE TYPE level AS ENUM ('low', 'high');
         CREATE TABLE t (id int, c citext, pad char(3), f float8, n numeric(5,2), d date, at \
         timestamptz, b boolean, l level, u uuid);
         INSERT INTO t VALUES (1, 'a', 'a', 'NaN', 1.5, '2030-01-01', '2030-01-01 00:00+00', true, \
         'low', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'),
             (2, 'A', 'B', '-0', 1.51, 'infinity', '2030-01-01 00:00+01', false, 'high', NULL), \
         (3, NULL, NULL, 0, NULL, NULL, NULL, NULL, NULL, NULL)",
    );
    let filters = [
        "id >= 2",
        "2 > id",
        "id IN (1, 3, 5, 7)",
        "id NOT IN (1, 5, 7, NULL)",
        "id > 1.5",
        "id < 99999999999",
        "c = 'a'",
        "c <> 'a'",
        "c < 'a'",
        "pad = 'a'",
        "f = 0",
        "f > 1",
        "n = 1.5",
        "n > 1.505",
        "d > DATE '2030-01-01'",
        "at < '2030-01-01'",
        "b",
        "NOT b",
        "l = 'low'",
        "l::text = 'none'",
        "l < 'high'",
        "u = 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'",
        "u::text = 'x'",
        "c IS NULL OR id = 1",
    ];
    let job = |table: &str| {
        filters
            .iter()
            .map(|filter| format!("SELECT id FROM {table} WHERE {filter} ORDER BY id;"))
            .collect::<String>()
    };
    assert_eq!(
        sandbox.ok(&job("pg.t")).stdout,
        sandbox
            .ok(&format!(
                "CREATE TABLE here AS SELECT * FROM pg.t; {}",
                job("here")
            ))
            .stdout
    );
    let plan = sandbox.rows("EXPLAIN SELECT d FROM pg.t WHERE id > 1 AND b LIMIT 5");
    assert!(
        plan.replace('"', "")
            .contains("SELECT d FROM public.t WHERE id > (1) AND b LIMIT 5"),
        "{plan}"
    );
}

#[test]
fn a_numeric_without_a_precision_keeps_its_digits_and_still_adds_up() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (n numeric); INSERT INTO t VALUES (10), (9.50), \
         (0.000000000000000000001), (NULL); CREATE TABLE odd AS SELECT 'NaN'::numeric AS n",
    );
    assert_eq!(
        sandbox.rows("SELECT n FROM pg.t"),
        "10\n9.50\n0.000000000000000000001\n"
    );
    assert_eq!(
        sandbox
            .rows("SELECT sum(m), count(*) FILTER (WHERE m > 9.6) FROM (SELECT n AS m FROM pg.t)"),
        "19.500000000000000000001,1"
    );
    assert_eq!(sandbox.rows("SELECT n FROM pg.odd"), "NaN");
    assert_eq!(sandbox.rows("SELECT n + 1 FROM pg.odd"), "NaN");
}

#[test]
fn a_large_table_is_read_whole_and_in_order_on_several_connections() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t AS SELECT id, repeat('x', 500) AS pad FROM generate_series(1, 40000) id; \
         DELETE FROM t WHERE id % 10 = 0",
    );
    assert_eq!(
        sandbox.rows("SELECT count(*), count(DISTINCT id), sum(length(pad)) FROM pg.t"),
        "36000,36000,18000000"
    );
    assert_eq!(sandbox.rows("SELECT count(*) FROM pg.t"), "36000");
    assert_eq!(
        sandbox.rows("SELECT id FROM pg.t"),
        sandbox.sql("SELECT id FROM t")
    );
    sandbox.refuses("SELECT * FROM pg.missing", &["no table pg.missing"]);
}

#[test]
fn a_copy_of_a_plain_numeric_still_compares_as_a_number() {
    let sandbox = Sandbox::with("CREATE TABLE n AS SELECT unnest(ARRAY[5, 19.99, 100]) AS v");
    for (copy, name) in [
        ("CREATE TABLE m AS SELECT v AS w FROM pg.n", "m"),
        (
            "COPY (SELECT v AS w FROM pg.n) TO 'n.parquet'",
            "'n.parquet'",
        ),
    ] {
        assert_eq!(
            sandbox.rows(&format!(
                "{copy}; SELECT min(w)::numeric(5,2), max(w)::numeric(5,2), sum(w) FROM {name}"
            )),
            "5.00,100.00,124.99"
        );
    }
}
