//! Answers that depend on where the rows come from or go: files, tables and models.

use crate::Sandbox;
use crate::model::Mock;

#[test]
fn a_local_time_is_what_a_timestamp_column_gets() {
    let sandbox = Sandbox::with("CREATE TABLE t (at timestamp)");

    sandbox.ok("INSERT INTO pg.t \
                SELECT '2030-07-02 02:00:00+00'::timestamptz AT TIME ZONE 'America/Denver'");

    assert_eq!(sandbox.sql("TABLE t"), "2030-07-01 20:00:00");
}

#[test]
fn an_old_row_is_not_recent() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t AS SELECT now() - days * interval '1 day' AS ordered, days \
         FROM unnest(ARRAY[2, 1100]) days",
    );

    let recent = sandbox.rows("SELECT days FROM pg.t WHERE now() - ordered < interval '7 days'");

    assert_eq!(recent, "2");
}

#[test]
fn a_tables_padded_text_and_uuids_compare_as_on_the_server() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (seg char(10), id uuid, d decimal(12,4)); \
         INSERT INTO t VALUES ('AUTO', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 1.2345)",
    );
    sandbox.write("ids.csv", "key,n\nA0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11,7\n");

    for query in [
        "SELECT 7 FROM pg.t WHERE seg = 'AUTO'",
        "SELECT 7 FROM pg.t WHERE seg || '' = 'AUTO' AND length(seg) = 4",
        "SELECT n FROM pg.t JOIN 'ids.csv' ON id = key",
        "SELECT 7 FROM pg.t WHERE CAST(d AS DECIMAL(12,2)) = 1.23",
    ] {
        assert_eq!(sandbox.rows(query), "7", "{query}");
    }
}

#[test]
fn a_price_from_a_file_rounds_to_its_cents() {
    let sandbox = Sandbox::new();
    sandbox.write("prices.csv", "price\n19.99\n");

    assert_eq!(
        sandbox.rows("SELECT (price * 100)::int FROM 'prices.csv'"),
        "1999"
    );
}

#[test]
fn declared_columns_have_the_types_of_postgres() {
    let sandbox = Sandbox::new();
    sandbox.write("in.csv", "n,c\n0.000000000001500,ab\n1e2,longer\n");
    let source = "CREATE EXTERNAL TABLE s (n NUMERIC, c CHAR(4)) STORED AS CSV LOCATION 'in.csv';";

    let rows = sandbox.rows(&format!(
        "{source} SELECT n::text, n * 2, concat(c, '|'), c = 'ab  ' FROM s ORDER BY s.n"
    ));

    assert_eq!(
        rows,
        "0.000000000001500,0.000000000003000,ab  |,true\n100,200,longer|,false"
    );
}

#[test]
fn a_sample_is_taken_before_a_model_is_asked() {
    let sandbox = Sandbox::with("CREATE TABLE t AS SELECT generate_series(1, 5000)::text AS body");
    let mock = Mock::answering();
    let job = format!(
        "{} SELECT ai.generate(body, 'p') FROM pg.t TABLESAMPLE BERNOULLI (1) REPEATABLE (3)",
        mock.model("m", "")
    );

    let rows = sandbox.rows(&job).lines().count();

    assert!((20..=90).contains(&rows), "{rows}");
    assert_eq!(mock.calls(), rows);
}

#[test]
fn a_structs_field_loads_under_its_own_name() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int, vendor text)");
    sandbox.ok("COPY (SELECT 1 AS id, {vendor: 'Acme'} AS e) TO 'in.parquet'");

    sandbox.ok("INSERT INTO pg.t BY NAME SELECT e.vendor, id FROM 'in.parquet' x");

    assert_eq!(sandbox.sql("SELECT id || vendor FROM t"), "1Acme");
}

#[test]
fn a_short_year_is_not_taken_for_a_long_one() {
    Sandbox::new().refuses("SELECT to_date('12-AUG-20', '%d-%b-%Y')", &["12-AUG-20"]);
}

#[test]
fn arrays_keep_the_type_of_their_elements_on_the_way_to_a_table() {
    let sandbox = Sandbox::with("CREATE TABLE t (doc jsonb)");

    sandbox.ok("INSERT INTO pg.t SELECT lag(a) OVER (ORDER BY n) \
         FROM (SELECT ARRAY['{\"k\": 1}'::jsonb] AS a) CROSS JOIN generate_series(1, 2) n");

    assert_eq!(
        sandbox.sql("SELECT doc FROM t WHERE doc IS NOT NULL"),
        "[{\"k\": 1}]"
    );
}

#[test]
fn a_number_that_parquet_would_round_away_is_refused() {
    let sandbox = Sandbox::new();
    let copy =
        |value| format!("COPY (SELECT {value} / n AS x FROM range(3, 4) t (n)) TO 'x.parquet'");

    sandbox.ok(&copy("1.0"));

    assert_eq!(sandbox.rows("FROM 'x.parquet'"), "0.33333333333333333333");
    sandbox.refuses(&copy("1e-20"), &["does not fit 20 decimal places"]);
}

#[test]
fn a_subquery_cannot_ask_which_rows_a_checkpointed_source_lacks() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int); CREATE TABLE known AS SELECT 1 AS id");
    sandbox.write("in/1.csv", "id\n1\n");
    let source = "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint true);";

    for rest in [
        "WHERE id NOT IN (SELECT id FROM s)",
        "WHERE NOT EXISTS (SELECT FROM s)",
        "WHERE NOT EXISTS (SELECT FROM s WHERE s.id = k.id)",
        "WHERE id > ALL (SELECT id FROM s)",
        "WHERE id > (SELECT max(id) FROM s)",
        "WHERE 0 = (SELECT count(*) FROM s WHERE s.id = k.id)",
        "WHERE id = (SELECT id FROM s WHERE s.id >= k.id ORDER BY 1 LIMIT 1)",
        ", LATERAL (SELECT id AS n FROM s WHERE s.id = k.id LIMIT 1) l",
        "EXCEPT SELECT id FROM s",
        "EXCEPT ALL SELECT id FROM s",
    ] {
        let job = format!("{source} INSERT INTO pg.t SELECT id FROM pg.known k {rest}");
        sandbox.refuses(&job, &["sees only new files"]);
    }
}

#[test]
fn a_created_table_does_not_round_later_rows_to_the_digits_of_its_first() {
    let sandbox = Sandbox::with("CREATE TABLE prices AS SELECT 1.5::numeric(6,2) AS price");
    let first = "SELECT 0.0 AS a, price * 2 AS b, price AS c, 0::numeric(6,1) AS d FROM pg.prices";

    for table in ["pg.t", "m"] {
        let rows = sandbox.rows(&format!(
            "CREATE TABLE {table} AS {first}; INSERT INTO {table} VALUES (10.25, 0.125, 0.125, 0.25); \
             FROM {table} ORDER BY a"
        ));
        assert_eq!(rows, "0.0,3.00,1.50,0.0\n10.25,0.125,0.13,0.3", "{table}");
    }
}

#[test]
fn a_targets_type_does_not_change_what_the_query_computes() {
    let sandbox = Sandbox::with("CREATE TABLE t ()");
    sandbox.write(
        "in.csv",
        "n,amount,ver,at\n9,1.004,1.10,2024-01-31 10:00:00\n100,1.001,1.1,2024-01-31 11:00:00\n",
    );

    for (columns, query, expected) in [
        (
            "a numeric(9,2), b int",
            "amount, amount * 1000 {from}",
            "1.00|1001\n1.00|1004",
        ),
        (
            "a numeric(9,2), b int",
            "amount, n {from} WHERE amount > 1.002",
            "1.00|9",
        ),
        (
            "a numeric(9,2), b int",
            "amount, count(*) {from} GROUP BY 1",
            "1.00|1\n1.00|1",
        ),
        (
            "a real, b float8",
            "amount, round(amount * 1e9) {from} WHERE n = 9",
            "1.004|1004000000",
        ),
        (
            "a text, b int",
            "n, 0 {from} ORDER BY n DESC LIMIT 1",
            "100|0",
        ),
        (
            "a text, b int",
            "n, n + 1 {from} WHERE n >= '9'",
            "100|101\n9|10",
        ),
        (
            "a text, b int",
            "ver, count(*) {from} GROUP BY 1",
            "1.1|1\n1.10|1",
        ),
        (
            "a text, b int",
            "ver, 0 {from} WHERE ver > 1",
            "1.1|0\n1.10|0",
        ),
        ("a text, b int", "'v' || ver, 0 {from}", "v1.1|0\nv1.10|0"),
        (
            "a text, b int",
            "k, n {from} JOIN (VALUES ('1.1'), ('A')) v (k) ON k = ver",
            "1.1|100",
        ),
        (
            "a timestamptz, b timestamptz",
            "at, at AT TIME ZONE 'Europe/Prague' {from} WHERE n = 9",
            "2024-01-31 10:00:00+00|2024-01-31 09:00:00+00",
        ),
    ] {
        sandbox.sql(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t ({columns})"
        ));
        let query = query.replace("{from}", "FROM 'in.csv'");

        sandbox.ok(&format!("INSERT INTO pg.t SELECT {query}"));

        assert_eq!(sandbox.sql("TABLE t ORDER BY a, b"), expected, "{query}");
    }
}

#[test]
fn literals_and_arrays_are_assigned_as_postgres_assigns_them() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (bytes bytea, list text, numbers numeric[]); CREATE TABLE u (LIKE t)",
    );
    let rows = r"VALUES ('\x01ff', ARRAY[1, 2], ARRAY[1, 2.5]), (NULL, ARRAY[3], NULL)";

    sandbox.ok(&format!("INSERT INTO pg.t {rows}"));
    sandbox.sql(&format!("INSERT INTO u {rows}"));

    assert_eq!(sandbox.sql("TABLE t"), sandbox.sql("TABLE u"));
}

#[test]
fn a_difference_of_timestamps_goes_into_parquet() {
    let sandbox = Sandbox::new();
    let copy = |value| format!("COPY (SELECT {value} AS x) TO 'x.parquet'");

    sandbox.ok(&copy(
        "timestamp '2030-01-03 01:00' - timestamp '2030-01-01'",
    ));

    assert_eq!(
        sandbox.rows("SELECT x = interval '49 hours' FROM 'x.parquet'"),
        "true"
    );
    sandbox.refuses(&copy("interval '1 month'"), &["months", "cast it to text"]);
}

#[test]
fn computed_values_are_stored_as_postgres_converts_them() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (id numeric, price numeric(10, 2), times text[], share text, r real)",
    );
    sandbox.write("in.csv", "id,price,at\n2,0.15,2030-01-02 03:04:05.5\n");

    sandbox.ok("INSERT INTO pg.t (id, price, times, r) SELECT id, price * 1.5, ARRAY[at], 0.1 FROM 'in.csv';
        UPDATE pg.t SET share = s.id / 4 FROM (SELECT 2::bigint AS id) s WHERE t.id = s.id;
        DELETE FROM pg.t WHERE r IN (SELECT 0.1 FROM 'in.csv')");

    assert_eq!(
        sandbox.sql("TABLE t"),
        r#"2|0.23|{"2030-01-02 03:04:05.5"}|0|0.1"#
    );
}

/// Runs `statement` on the server and through pramen, each on tables of its own that `setup` makes,
/// and compares what `query` then gives. `{}` stands for the tables' schema.
fn assert_written_as_by_the_server(setup: &str, statement: &str, query: &str) {
    let sandbox = Sandbox::with(
        "CREATE EXTENSION citext; CREATE TYPE level AS ENUM ('low', 'mid', 'high'); \
         CREATE SCHEMA ours; CREATE SCHEMA theirs",
    );
    for schema in ["ours", "theirs"] {
        sandbox.sql(&setup.replace("{}", schema));
    }

    sandbox.sql(&statement.replace("{}", "theirs"));
    sandbox.ok(&statement.replace("{}", "pg.ours"));

    let rows = |schema| sandbox.sql(&query.replace("{}", schema));
    assert_eq!(rows("ours"), rows("theirs"), "{statement}");
}

const TYPED_TABLES: &str = r#"
    CREATE TABLE {}.s (id int, j json, b jsonb, l level, ls level[], mail citext, grid int[][]);
    INSERT INTO {}.s VALUES (1, '{"b": 1,  "a": 1.0, "a": 2}', '{"b": 1,  "a": 2}', 'mid', '{high}', 'A@x', '{{1,2},{3,4}}');
    CREATE TABLE {}.t (id int PRIMARY KEY, a text, other text, b jsonb);
    INSERT INTO {}.t VALUES (1)"#;

#[test]
fn a_new_table_has_the_querys_json_and_arrays() {
    assert_written_as_by_the_server(
        TYPED_TABLES,
        "CREATE TABLE {}.n AS SELECT j, b, j -> 'a' AS part, json_build_object('z', 1, 'a', j) \
         AS built, \
         ARRAY[j] AS js, ARRAY[[b], [b]] AS bs, ARRAY[[id, id], [id, NULL]] AS grid FROM {}.s",
        "SELECT n::text, pg_typeof(j), pg_typeof(b), pg_typeof(part), pg_typeof(built), \
         pg_typeof(js), pg_typeof(bs), pg_typeof(grid) FROM {}.n",
    );
}

#[test]
fn an_update_computes_with_the_querys_own_types() {
    for assignments in [
        "a = q.j::text",
        "a = q.j ->> 'a', b = q.j",
        "a = q.j::text, b = q.j",
        "a = q.made[1][2]",
        "a = q.grid[2][1]",
        "a = q.l < 'high'",
        "a = q.l, other = q.l < 'high'",
        "a = q.ls[1] > 'low'",
        "a = q.mail = 'a@X'",
    ] {
        assert_written_as_by_the_server(
            TYPED_TABLES,
            &format!(
                "UPDATE {{}}.t SET {assignments} \
                 FROM (SELECT *, ARRAY[[id, 7], [8, 9]] AS made FROM {{}}.s) q WHERE t.id = q.id"
            ),
            "TABLE {}.t",
        );
    }
}

#[test]
fn a_row_goes_into_text_in_parentheses() {
    for row in ["(id, 'a b', NULL)", "ARRAY[ROW(id, 'x')]", "k"] {
        assert_written_as_by_the_server(
            TYPED_TABLES,
            &format!(
                "INSERT INTO {{}}.t (id, a) SELECT 2, {row} FROM (SELECT id, b FROM {{}}.s) k"
            ),
            "TABLE {}.t",
        );
    }
}

#[test]
fn a_files_json_is_jsonb_on_the_server_and_a_struct_is_json_in_text() {
    let sandbox = Sandbox::with(
        r#"CREATE TABLE t (id int, doc jsonb, a text); INSERT INTO t VALUES (1, '{"old": 1}')"#,
    );
    sandbox.write("in.json", r#"{"id": 1, "doc": {"new": {"n": 2}}}"#);

    sandbox.ok(
        "CREATE TABLE pg.n AS SELECT doc, doc -> 'new' AS part FROM 'in.json'; \
         UPDATE pg.t SET doc = t.doc || q.doc, a = q.a \
         FROM (SELECT *, named_struct('id', id) AS a FROM 'in.json') q WHERE t.id = q.id",
    );

    let types = "SELECT pg_typeof(doc) || ' ' || pg_typeof(part)::text FROM n";
    assert_eq!(sandbox.sql(types), "jsonb jsonb");
    let stored = sandbox.sql("SELECT doc::text || ' ' || a FROM t");
    assert_eq!(stored, r#"{"new": {"n": 2}, "old": 1} {"id":1}"#);
}

#[test]
fn a_row_value_is_not_staged_for_the_servers_expressions() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int, a text)");
    sandbox.refuses(
        "UPDATE pg.t SET a = q.z IS NULL FROM (SELECT id, ROW(a, a) AS z FROM pg.t) q WHERE t.id \
         = q.id",
        &["the row value `z`"],
    );
}
