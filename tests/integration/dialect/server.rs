//! The work that is left to the server, and the types that only it knows.

use crate::Sandbox;
use crate::model::Mock;

#[test]
fn postgres_query_is_a_table() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t AS SELECT n AS id, 'cats ' || n AS body FROM generate_series(1, 3) n; \
         CREATE TABLE target (id int, words text)",
    );
    sandbox.write("ids.csv", "id\n2\n3\n");
    let words =
        "postgres_query('pg', $$SELECT id, to_tsvector('english', body) AS words FROM t; $$)";

    sandbox.ok(&format!(
        "INSERT INTO pg.target SELECT id, words FROM {words} w JOIN 'ids.csv' USING (id) \
         WHERE id < 3"
    ));

    assert_eq!(sandbox.sql("SELECT words FROM target"), "'2':2 'cat':1");
    sandbox.refuses("FROM postgres_query('pg', 'SELECT nothing')", &["nothing"]);
    sandbox.refuses("FROM postgres_query('other', 'SELECT 1')", &["`other`"]);
}

#[test]
fn postgres_query_sees_what_the_run_has_written() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int)");

    let rows = sandbox.rows(
        "INSERT INTO pg.t VALUES (1), (2); FROM postgres_query('pg', 'SELECT count(*) FROM t')",
    );

    assert_eq!(rows, "2");
}

#[test]
fn a_scalar_subquery_narrows_what_the_server_sends() {
    // Reading the view's first row whole is an error.
    let sandbox = Sandbox::with(
        "CREATE TABLE t AS SELECT n AS id, timestamptz '2030-01-01' + n * interval '1 day' AS at \
         FROM generate_series(0, 5) n; CREATE VIEW v AS SELECT id, at, 60 / id AS share FROM t; \
         CREATE TABLE loaded AS SELECT * FROM t WHERE id <= 3; CREATE TABLE empty (LIKE t)",
    );
    let newer = |condition| sandbox.rows(&format!("SELECT share FROM pg.v WHERE {condition}"));

    assert_eq!(newer("at > (SELECT max(at) FROM pg.loaded)"), "15\n12");
    assert_eq!(newer("(SELECT max(id) + 1 FROM pg.loaded) < id"), "12");
    assert_eq!(newer("at > (SELECT max(at) FROM pg.empty)"), "");
    assert_eq!(
        newer("at > coalesce((SELECT max(at) FROM pg.empty), '2030-01-05')"),
        "12"
    );
}

#[test]
fn the_servers_own_types_compare_as_there_or_are_refused() {
    let sandbox = Sandbox::with(
        "CREATE EXTENSION citext; CREATE TYPE level AS ENUM ('low', 'mid', 'high'); \
         CREATE TABLE t (id int, l level, mail citext, host inet); \
         INSERT INTO t VALUES (1, 'high', 'A@x', '10.0.0.10'), (2, 'low', 'a@X', '10.0.0.9'), \
         (3, 'mid', 'b@x', '10.0.0.9')",
    );

    for query in [
        "SELECT id FROM {t} ORDER BY l",
        "SELECT id FROM {t} WHERE l > 'low' ORDER BY id",
        "SELECT max(l) FROM {t}",
        "SELECT id FROM {t} WHERE mail = 'a@x' ORDER BY id",
        "SELECT lower(mail) FROM {t} WHERE mail LIKE 'a%' AND mail ~ 'X' ORDER BY id",
        "SELECT count(DISTINCT mail) FROM {t}",
        "SELECT count(*) FROM {t} GROUP BY host ORDER BY 1",
    ] {
        let expected = sandbox.sql(&query.replace("{t}", "t"));
        assert_eq!(
            sandbox.rows(&query.replace("{t}", "pg.t")),
            expected,
            "{query}"
        );
    }
    sandbox.refuses("SELECT id FROM pg.t ORDER BY host", &["inet"]);
}

/// A sandbox whose database `pg` has pgvector, and a table `docs` of 300 vectors with an index.
fn with_vectors() -> Sandbox {
    let programs = std::env::var("PRAMEN_TEST_PGVECTOR_BIN")
        .expect("scripts/test installs pgvector, and sets PRAMEN_TEST_PGVECTOR_BIN");
    let sandbox = Sandbox::new().with_variable("PRAMEN_PG_BIN", &programs);
    sandbox.attach("local:vectors");
    sandbox.ok(
        "CALL postgres_execute('pg', $$CREATE EXTENSION IF NOT EXISTS vector; \
         CREATE TABLE docs AS SELECT n AS id, ARRAY[n, 1]::vector(2) AS emb \
         FROM generate_series(300, 1, -1) n; CREATE INDEX ON docs USING hnsw (emb vector_l2_ops)$$)",
    );
    sandbox
}

#[test]
fn distances_are_pgvectors_and_the_server_finds_the_nearest() {
    let sandbox = with_vectors();
    let mock = Mock::answering();
    let distances = |table| {
        format!(
            "SELECT round((emb <-> '[3,4]')::numeric, 6) a, round((emb <=> '[3,4]')::numeric, 6), \
             emb <#> '[3,4]' FROM {table} ORDER BY id"
        )
    };

    assert_eq!(
        sandbox.rows(&distances("pg.docs")),
        sandbox.rows(&format!(
            "FROM postgres_query('pg', $${}$$)",
            distances("docs")
        ))
    );
    // The mock's vector is the length of the text, and 1.
    for operator in ["<->", "<=>"] {
        let model = mock.model("m", "");
        let query =
            format!("SELECT id FROM pg.docs ORDER BY emb {operator} ai.embed('seven..') LIMIT 1");
        assert_eq!(sandbox.rows(&format!("{model} {query}")), "7");
        let plan = sandbox.rows(&format!("{model} EXPLAIN {query}"));
        assert!(plan.contains("(computed first) LIMIT 1"), "{plan}");
    }
    assert_eq!(mock.calls(), 1);
}
