//! What each kind of statement is parsed into.

use insta::assert_snapshot;

use super::{parse, parse_one};
use crate::sql::quote::Ident;
use crate::sql::statement::ConflictUpdate;

#[test]
fn queries_and_tables_in_memory_are_left_to_datafusion() {
    assert_snapshot!(parse("FROM t"), @"datafusion: SELECT * FROM t");
    assert_snapshot!(parse("EXPLAIN SELECT 1"), @"datafusion: EXPLAIN SELECT 1");
    assert_snapshot!(parse("CREATE TABLE t AS SELECT 1; INSERT INTO t VALUES (2)"), @r"
    datafusion: CREATE TABLE t AS SELECT 1
    datafusion: INSERT INTO t VALUES (2)
    ");
    assert_snapshot!(parse("SET pramen.x = 1; RESET pramen.x"), @r"
    datafusion: SET pramen.x = 1
    datafusion: RESET pramen.x
    ");
}

#[test]
fn a_models_function_may_have_a_space_before_its_arguments() {
    assert_snapshot!(
        parse("SELECT ai.extract (body, 'a')"),
        @"datafusion: SELECT ai_extract(body, 'a')"
    );
}

#[test]
fn definitions_are_named_as_sql_reads_them() {
    assert_snapshot!(parse("ATTACH DATABASE 'local:shop' AS Shop"), @"attach shop at local:shop");
    assert_snapshot!(
        parse(r#"CREATE OR REPLACE MODEL "M" OPTIONS (model 'x', max_tokens 5)"#),
        @"model M (Replace) [model = x, max_tokens = 5]"
    );
    assert_snapshot!(
        parse("CREATE EXTERNAL TABLE T STORED AS CSV LOCATION 'in/' OPTIONS (header true)"),
        @"source t (Fail) of CSV [header = true]"
    );
    assert_snapshot!(parse("CREATE VIEW IF NOT EXISTS v (A) AS SELECT 1"), @r"
    view v (Skip) [a]
    query: SELECT 1
    ");
    assert_snapshot!(parse("CREATE SPOOL s OPTIONS (max_size '1GB')"), @"spool s [max_size = 1GB]");
    assert_snapshot!(parse("CREATE STANDING QUERY q OPTIONS (output 'stdout') AS FROM queue"), @r"
    standing q (Fail) [output = stdout]
    query: SELECT * FROM queue
    ");
}

#[test]
fn definitions_are_dropped() {
    assert_snapshot!(parse("DROP TABLE IF EXISTS a, b; DROP VIEW v"), @r"
    drop a, b +if_exists
    drop v
    ");
    assert_snapshot!(parse("DROP SPOOL IF EXISTS queue CASCADE; DROP STANDING QUERY q"), @r"
    drop spool queue +if_exists +cascade
    drop standing q
    ");
}

#[test]
fn a_name_counts_from_the_statement_that_defines_it() {
    assert_snapshot!(parse("ATTACH 'local:x' AS x; INSERT INTO x.t FROM a"), @r"
    attach x at local:x
    append to x.t by position
    query: SELECT * FROM a
    ");
    assert_snapshot!(
        parse("CREATE SPOOL s; INSERT INTO s FROM a; DROP SPOOL s; INSERT INTO s FROM a"),
        @r"
    spool s []
    append to spool s by name []
    query: SELECT * FROM a
    drop spool s
    datafusion: INSERT INTO s SELECT * FROM a
    "
    );
}

#[test]
fn listings_and_descriptions() {
    assert_snapshot!(parse("SHOW TABLES; SHOW FUNCTIONS; SHOW MODELS"), @r"
    show Tables
    show Functions
    show Models
    ");
    assert_snapshot!(parse("SHOW SETTINGS; SHOW ALL; SHOW pramen.workers"), @r#"
    show Settings("pramen.")
    show Settings("")
    show Settings("pramen.workers")
    "#);
    assert_snapshot!(parse("DESCRIBE pg.t; SHOW COLUMNS FROM t"), @r"
    describe: SELECT * FROM pg.t
    describe: SELECT * FROM t
    ");
}

#[test]
fn statements_that_steer_a_run() {
    assert_snapshot!(parse("BEGIN; COMMIT; ROLLBACK"), @r"
    begin
    commit
    rollback
    ");
    assert_snapshot!(parse("ASSERT 1 < 2 AS 'order'"), @r"
    assert 'order'
    query: SELECT 1 < 2
    ");
    assert_snapshot!(parse("ASSERT EXISTS (FROM t)"), @r"
    assert ''
    query: SELECT count(*) > 0 FROM (SELECT 1) _one WHERE EXISTS (SELECT * FROM t)
    ");
    assert_snapshot!(parse("RESET CHECKPOINT a FOR pg.t; RESET CHECKPOINT a FOR 'out/'"), @r"
    reset a for pg.t
    reset a for files out/
    ");
    assert_snapshot!(parse("RESET CHECKPOINT a FOR queue"), @"reset a for spool queue");
    assert_snapshot!(parse("RESET CHECKPOINT a FOR pg.t WHERE day > 3"), @r"
    reset a for pg.t
    query: SELECT * FROM a WHERE day > 3
    ");
}

#[test]
fn an_insert_says_how_its_columns_are_bound() {
    assert_snapshot!(parse("INSERT INTO pg.t VALUES (1.10, -2, 1 + 1)"), @r"
    append to pg.t by position
    query: VALUES ('1.10', '-2', 1 + 1)
    ");
    assert_snapshot!(parse(r#"INSERT INTO pg.s.t (A, "B") FROM a"#), @r#"
    append to pg.s.t ["a", "B"]
    query: SELECT * FROM a
    "#);
    assert_snapshot!(parse("INSERT OVERWRITE pg.t BY NAME FROM a"), @r"
    overwrite pg.t by name []
    query: SELECT * FROM a
    ");
    assert_snapshot!(parse("INSERT INTO queue (a, b) VALUES (1, 2)"), @r#"
    append to spool queue by name []
    query: WITH _rows ("a", "b") AS (VALUES (1, 2)) SELECT * FROM _rows
    "#);
}

#[test]
fn an_upsert_names_its_key_and_its_action() {
    assert_snapshot!(parse("INSERT OR REPLACE INTO pg.t FROM a"), @r"
    upsert pg.t by position on the primary key: replace
    query: SELECT * FROM a
    ");
    assert_snapshot!(
        parse("INSERT INTO pg.t VALUES (1) ON CONFLICT ON CONSTRAINT c DO NOTHING"),
        @r#"
    upsert pg.t by position on constraint "c": nothing
    query: VALUES ('1')
    "#
    );
    assert_snapshot!(
        parse("INSERT INTO pg.t VALUES (1) ON CONFLICT (k)
               DO UPDATE SET a = excluded.a, b = DEFAULT"),
        @r#"
    upsert pg.t by position on "k": update
    order: LatestWins +sets_default
    set: ["a" = "excluded"."a", "b" = DEFAULT]
    excluded: "a"
    query: VALUES ('1')
    "#
    );
}

#[test]
fn an_upserts_expressions_decide_the_order_that_it_needs() {
    assert_snapshot!(
        parse("INSERT INTO pg.t AS o VALUES (1) ON CONFLICT (k)
               DO UPDATE SET n = o.n + excluded.n"),
        @r#"
    upsert pg.t by position on "k": update
    order: Any +takes_parts +counts_repeats
    alias: "o"
    set: ["n" = "o"."n" + "excluded"."n"]
    excluded: "n"
    query: VALUES ('1')
    "#
    );
    assert_snapshot!(
        parse("INSERT INTO pg.t VALUES (1) ON CONFLICT (k)
               DO UPDATE SET v = excluded.v WHERE excluded.v > pg.t.v"),
        @r#"
    upsert pg.t by position on "k": update
    order: Any
    set: ["v" = "excluded"."v"]
    where: "excluded"."v" > "t"."v"
    excluded: "v", "v"
    query: VALUES ('1')
    "#
    );
    assert_snapshot!(
        parse("INSERT INTO pg.t VALUES (1) ON CONFLICT (k) DO UPDATE SET a = f(t.a, excluded)"),
        @r#"
    upsert pg.t by position on "k": update
    order: AsStored +takes_parts +counts_repeats
    set: ["a" = f("t"."a", excluded)]
    excluded: the whole row
    query: VALUES ('1')
    "#
    );
}

#[test]
fn a_replacing_update_takes_each_column_from_the_excluded_row() {
    let update = ConflictUpdate::replacing(vec![Ident::new(r#"a""b"#)]);

    let (_, value) = &update.assignments[0];
    assert_eq!(value.to_string(), r#"excluded."a""""b""#);
}

#[test]
fn other_writes() {
    assert_snapshot!(parse("CREATE OR REPLACE TABLE pg.t AS FROM a"), @r"
    create pg.t (Replace)
    query: SELECT * FROM a
    ");
    assert_snapshot!(
        parse("COPY t TO 'out/' STORED AS CSV PARTITIONED BY (day) OPTIONS (header false)"),
        @r"
    copy to files out/ as CSV by [day] [header = false]
    query: SELECT * FROM t
    "
    );
    assert_snapshot!(parse("EXPLAIN ANALYZE INSERT INTO pg.t FROM a"), @r"
    explain +analyze: append to pg.t by position
    query: SELECT * FROM a
    ");
    assert_snapshot!(parse("DRAIN queue AS INSERT INTO pg.t BY NAME FROM queue"), @r"
    drain queue: append to pg.t by name []
    query: SELECT * FROM queue
    ");
}

#[test]
fn an_update_or_a_delete_without_a_query_runs_on_the_server_alone() {
    assert_snapshot!(
        parse(r#"UPDATE pg.t SET a = 'it''s', "B" = - -1 WHERE pg.t.k = 1 AND (x OR y)"#),
        @r#"
    UPDATE in pg, of "t"
    set: "a" = 'it''s', "B" = -(-1)
    where: ("t"."k" = 1) AND (x OR y)
    "#
    );
    assert_snapshot!(parse("DELETE FROM pg.s.t"), @r#"
    DELETE FROM in pg, of "s"."t"
    where: true
    "#);
    assert_snapshot!(
        parse("DELETE FROM pg.t o WHERE EXISTS (WITH u AS (FROM pg.u) SELECT FROM u)"),
        @r#"
    DELETE FROM in pg, of "t"
    alias: "o"
    where: (EXISTS (WITH _pramen_with_0 AS (FROM "u") SELECT FROM _pramen_with_0 AS "u"))
    "#
    );
}

#[test]
fn an_update_from_a_query_says_what_each_column_is_for() {
    assert_snapshot!(
        parse("UPDATE pg.t SET a = s.a FROM (SELECT * FROM x) s WHERE t.k = s.id"),
        @r#"
    update pg.t in order LatestWins
    set: "a" = "s"."a"
    where: ("t"."k" = "s"."id")
    join: from "s"
    columns: id matches "k", a sets "a", a
    query: SELECT * FROM x
    "#
    );
    assert_snapshot!(
        parse("UPDATE pg.t SET a = s.a, n = t.n + 1 FROM s WHERE s.id = k AND s.a > 0"),
        @r#"
    update pg.t in order AsStored
    set: "a" = "s"."a", "n" = "t"."n" + 1
    where: ("s"."id" = k) AND ("s"."a" > 0)
    join: from "s" +has_other_conditions +counts_repeats
    columns: id matches "k", a also sets "a", a, a
    query: SELECT * FROM s
    "#
    );
}

#[test]
fn a_delete_stages_its_query_and_may_also_run_whole() {
    assert_snapshot!(parse("DELETE FROM pg.t WHERE (a, b) IN (SELECT a, b FROM x) AND c > 0"), @r#"
    delete from pg.t
    where: (c > 0)
    join: in a, b
    query: SELECT a, b FROM x
    "#);
    assert_snapshot!(parse("DELETE FROM pg.t WHERE k IN (SELECT k FROM pg.u)"), @r#"
    delete from pg.t
    where: true
    join: in k
    whole: (k IN (SELECT k FROM "u"))
    query: SELECT k FROM pg.u
    "#);
    assert_snapshot!(parse("DELETE FROM pg.t WHERE k IN (SELECT to_char(d, '%Y') FROM pg.u)"), @r#"
    delete from pg.t
    where: true
    join: in k
    query: SELECT to_char(d, '%Y') FROM pg.u
    "#);
}

#[test]
fn ddl_goes_to_the_server_without_the_databases_name() {
    assert_snapshot!(parse("CREATE TABLE pg.s.t (k int REFERENCES pg.u /* why */)"), @r#"
    CREATE TABLE in pg, of "s"."t"
    sql: CREATE TABLE s.t (k int REFERENCES u  )
    "#);
    assert_snapshot!(
        parse("CREATE TABLE IF NOT EXISTS pg.t (); CREATE SCHEMA IF NOT EXISTS pg.s"),
        @r#"
    CREATE TABLE in pg, ensuring "t"
    sql: CREATE TABLE IF NOT EXISTS t ()
    CREATE SCHEMA in pg, ensuring "s"
    sql: CREATE SCHEMA IF NOT EXISTS s
    "#
    );
    assert_snapshot!(parse("CREATE UNIQUE INDEX i ON pg.t (k)"), @r#"
    CREATE INDEX in pg, of "t"
    sql: CREATE UNIQUE INDEX i ON t (k)
    "#);
    assert_snapshot!(parse("alter table pg.t add a text default $$it's$$"), @r"
    ALTER TABLE in pg
    sql: alter table t add a text default 'it''s'
    ");
    assert_snapshot!(parse("DROP TABLE pg.a, pg.s.b; DROP SCHEMA pg.s; DROP INDEX pg.i"), @r#"
    DROP TABLE in pg, of "a", "s"."b"
    sql: DROP TABLE a, s.b
    DROP SCHEMA in pg
    sql: DROP SCHEMA s
    DROP INDEX in pg
    sql: DROP INDEX i
    "#);
    assert_snapshot!(parse("CALL postgres_execute('pg', $$VACUUM; ANALYZE$$)"), @r"
    CALL in pg
    sql: VACUUM; ANALYZE
    ");
}

#[test]
fn a_parameter_is_one_string_whatever_it_holds() {
    assert_snapshot!(
        parse("SELECT $day, '$day', $1"),
        @"datafusion: SELECT '2030-03-04', '$day', $1"
    );
    assert_snapshot!(parse("DELETE FROM pg.t WHERE a = $evil"), @r#"
    DELETE FROM in pg, of "t"
    where: (a = '''; DROP TABLE t; --')
    "#);
    assert_snapshot!(parse("ALTER TABLE pg.t ALTER a SET DEFAULT $evil"), @r"
    ALTER TABLE in pg
    sql: ALTER TABLE t ALTER a SET DEFAULT '''; DROP TABLE t; --'
    ");
}

#[test]
fn a_long_condition_for_the_server_prints_as_it_was_written() {
    let terms: Vec<String> = (0..100).map(|key| format!("k = {key}")).collect();
    let condition = terms.join(" OR ");

    let outline = parse(&format!("DELETE FROM pg.t WHERE {condition}"));

    assert!(
        outline.ends_with(&format!("where: ({condition})")),
        "{outline}"
    );
}

#[test]
fn the_written_text_has_no_comment_and_no_parameters_value() {
    assert_eq!(
        parse_one("-- first\nSELECT/* a */$day;").written,
        "SELECT $day"
    );
}

#[test]
fn a_star_is_a_wildcard_only_in_a_select_list() {
    let has_wildcard = |job| parse_one(job).references.has_wildcard;

    assert!(has_wildcard("SELECT a, t.* FROM t"));
    assert!(has_wildcard("FROM t"));
    assert!(!has_wildcard("SELECT a * b, count(*) FROM t"));
}

#[test]
fn statements_are_the_same_if_their_trees_are() {
    let are_same = |one, other| parse_one(one).is_same_statement(&parse_one(other));
    let drain = "DRAIN queue AS INSERT INTO pg.t SELECT * FROM queue WHERE d = $day";

    assert!(are_same(
        drain,
        "\n drain queue as /* again */ insert into pg.t select * from queue where d='2030-03-04'"
    ));
    assert!(!are_same(
        drain,
        "DRAIN queue AS INSERT INTO pg.t SELECT * FROM queue WHERE d = $evil"
    ));
    assert!(!are_same(
        drain,
        "DRAIN queue AS INSERT INTO pg.u SELECT * FROM queue WHERE d = $day"
    ));
    assert!(are_same(
        "UPDATE pg.t SET a = f('x') FROM s WHERE t.k = s.k",
        "\n update pg.t set a=f('x') from s where t.k=s.k"
    ));
    assert!(!are_same(
        "DELETE FROM pg.t WHERE a = 'x'",
        "DELETE FROM pg.t WHERE a = 'y'"
    ));
}
