//! Each way of writing, on tables as people really have them.

use serde_json::json;

use crate::server::{Client, PASSWORD};
use crate::{Sandbox, csv};

#[test]
fn omitted_columns_get_the_servers_defaults() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY, label text, state text DEFAULT \
         'new', size int GENERATED ALWAYS AS (length(label)) STORED)",
    );
    sandbox.write("a.csv", "label\nbolt\n");
    sandbox.ok("INSERT INTO pg.t BY NAME SELECT * FROM 'a.csv'");
    assert_eq!(sandbox.sql("TABLE t"), "1|bolt|new|4");
    sandbox.refuses(
        "INSERT INTO pg.t BY NAME SELECT 'a' AS label, 1 AS size",
        &["`size` is generated"],
    );
    assert_eq!(sandbox.sql("SELECT to_regnamespace('pramen')"), "NULL");
}

#[test]
fn columns_that_would_be_swapped_are_refused() {
    let sandbox = Sandbox::with("CREATE TABLE t (lo int, hi int)");
    sandbox.refuses(
        "INSERT INTO pg.t SELECT 9 AS hi, 1 AS lo",
        &["`hi`", "BY NAME"],
    );
    sandbox.refuses(
        "INSERT INTO pg.t BY NAME SELECT 9 AS high",
        &["`high`", "`lo`, `hi`"],
    );
    sandbox.ok(
        "INSERT INTO pg.t BY NAME SELECT 9 AS hi, 1 AS lo; INSERT INTO pg.t (hi, lo) SELECT 9 AS \
         a, 1 AS b; INSERT INTO pg.t (lo, hi) BY NAME SELECT 9 AS hi, 1 AS lo",
    );
    assert_eq!(sandbox.sql("SELECT DISTINCT * FROM t"), "1|9");
}

#[test]
fn awkward_names_load_into_lower_case_and_quoted_columns_alike() {
    let sandbox = Sandbox::with(
        r#"CREATE TABLE plain (partno text, "order" int, "unit cost" numeric); CREATE TABLE "Q""t" ("PartNo" text, "order" int, "Unit Cost" numeric)"#,
    );
    sandbox.write("a.csv", "PartNo,order,Unit Cost\n007,2,1.50\n");
    sandbox.ok(r#"INSERT INTO pg.plain BY NAME SELECT * FROM 'a.csv'; INSERT INTO pg."Q""t" BY NAME SELECT * FROM 'a.csv'; INSERT INTO pg.plain SELECT PartNo, "order", "Unit Cost" FROM 'a.csv'"#);
    assert_eq!(
        sandbox.sql(r#"TABLE plain UNION TABLE "Q""t""#),
        "007|2|1.50"
    );
    let long = "n".repeat(63);
    sandbox.refuses(
        &format!("CREATE TABLE pg.u AS SELECT 1 AS {long}a, 2 AS {long}b"),
        &[&format!("{long}a"), &format!("{long}b")],
    );
}

#[test]
fn a_replayed_append_duplicates_and_a_replayed_upsert_rewrites_nothing() {
    let sandbox = Sandbox::with(
        "CREATE TABLE log (id int, v text); CREATE TABLE t (id int PRIMARY KEY, v text)",
    );
    sandbox.write("a.csv", csv("id,v", 0..100, |id| format!("{id},x")));
    let job = "INSERT INTO pg.log SELECT * FROM 'a.csv'; COMMIT; INSERT OR REPLACE INTO pg.t \
               SELECT * FROM 'a.csv'";
    sandbox
        .ok(job)
        .assert_report(json!({"rows_written": 100, "rows_unchanged": 0}));
    let versions = sandbox.sql("SELECT xmin, xmax, ctid FROM t");
    sandbox
        .ok(job)
        .assert_report(json!({"rows_written": 0, "rows_unchanged": 100}));
    assert_eq!(sandbox.sql("SELECT count(*) FROM log"), "200");
    assert_eq!(sandbox.sql("SELECT xmin, xmax, ctid FROM t"), versions);
}

#[test]
fn unchanged_means_identical() {
    let sandbox = Sandbox::with(
        "CREATE EXTENSION citext; CREATE TABLE t (id int PRIMARY KEY, n numeric, c citext, j \
         json, f float8);
        INSERT INTO t SELECT id, 1.0, 'a', '{}', 0 FROM generate_series(1, 6) id",
    );
    let rows = "(1, 1.0, 'a', '{}', 0), (2, 1.00, 'a', '{}', 0), (3, 1.0, 'A', '{}', 0), (4, 1.0, \
                'a', '{ }', 0), (5, 1.0, 'a', '{}', '-0'), (6, 1.0, NULL, '{}', 0)";
    sandbox
        .ok(&format!("INSERT OR REPLACE INTO pg.t VALUES {rows}"))
        .assert_report(json!({"rows_written": 5, "rows_unchanged": 1}));
    assert_eq!(
        sandbox.sql("TABLE t ORDER BY id OFFSET 1"),
        "2|1.00|a|{}|0\n3|1.0|A|{}|0\n4|1.0|a|{ }|0\n5|1.0|a|{}|-0\n6|1.0|NULL|{}|0"
    );
}

#[test]
fn rows_with_one_key_collapse_conflict_or_follow_their_order() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE pair (a int, b int, UNIQUE (a, \
         b)); CREATE TABLE bare (a int)",
    );
    sandbox.write("a.csv", "id,v\n1,a\n1,b\n2,c\n2,c\n");
    sandbox.refuses(
        "INSERT OR REPLACE INTO pg.t SELECT * FROM 'a.csv'",
        &["(id)=(1)", "ORDER BY"],
    );
    sandbox
        .ok("INSERT OR REPLACE INTO pg.t SELECT * FROM 'a.csv' WHERE id = 2")
        .assert_report(json!({"rows_written": 1, "rows_unchanged": 1}));
    for (order, winner) in [("v", "b"), ("v DESC", "a")] {
        sandbox.ok(&format!(
            "INSERT OR REPLACE INTO pg.t SELECT * FROM 'a.csv' ORDER BY {order}"
        ));
        assert_eq!(sandbox.sql("SELECT v FROM t WHERE id = 1"), winner);
    }
    sandbox.write(
        "big.csv",
        csv("id,at,v", 0..60_000, |row| {
            format!("{},{},{row:0>80}", row % 100, row * 7919 % 60_000)
        }),
    );
    sandbox.ok("INSERT OR REPLACE INTO pg.t SELECT id, v FROM 'big.csv' ORDER BY at");
    assert_eq!(
        sandbox.sql("SELECT min(v::bigint * 7919 % 60000) FROM t"),
        "59900"
    );
    sandbox.refuses(
        "INSERT INTO pg.pair VALUES (3, NULL) ON CONFLICT (a, b) DO NOTHING",
        &["`b`", "key"],
    );
    sandbox.refuses(
        "INSERT OR REPLACE INTO pg.bare VALUES (1)",
        &["no primary key"],
    );
    sandbox.refuses(
        "INSERT INTO pg.pair VALUES (1, 1) ON CONFLICT (a) DO NOTHING",
        &["no unique index"],
    );
}

#[test]
fn on_conflict_sets_and_tests_what_it_is_told_to() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (code text UNIQUE, n int, note text); INSERT INTO t VALUES ('a', 1, \
         'old'), ('b', 5, 'old')",
    );
    let job = "INSERT INTO pg.t (code, n) VALUES ('a', 3), ('b', 2), ('c', 1) ON CONFLICT (code) \
               DO UPDATE SET n = t.n + excluded.n, note = 'it''s new' WHERE excluded.n > t.n";
    sandbox
        .ok(job)
        .assert_report(json!({"rows_written": 2, "rows_unchanged": 1}));
    sandbox
        .ok(
            "INSERT INTO pg.t VALUES ('a', 0, ''), ('d', 0, '') ON CONFLICT ON CONSTRAINT \
                 t_code_key DO NOTHING",
        )
        .assert_report(json!({"rows_written": 1, "rows_unchanged": 1}));
    assert_eq!(
        sandbox.sql("TABLE t ORDER BY code"),
        "a|4|it's new\nb|5|old\nc|1|NULL\nd|0|"
    );
}

#[test]
fn upsert_works_where_the_servers_on_conflict_would_not() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY DEFERRABLE, needed text \
         NOT NULL, serial serial, v text, parent int);
        INSERT INTO t (needed) VALUES ('kept')",
    );
    sandbox.ok("INSERT OR REPLACE INTO pg.t (id, v) VALUES (1, 'set')");
    assert_eq!(
        sandbox.sql("SELECT needed, v, nextval('t_serial_seq') FROM t"),
        "kept|set|2"
    );
    sandbox
        .ok("INSERT OR REPLACE INTO pg.t (id, needed) VALUES (50, 'new')")
        .said(&["sequence", "setval"]);
}

#[test]
fn an_upsert_touches_only_its_own_partition() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION \
         OF t FOR VALUES FROM (10) TO (20)",
    );
    sandbox.ok(
        "INSERT INTO pg.t VALUES (1, 'a'), (11, 'b'); COMMIT; INSERT OR REPLACE INTO pg.t VALUES \
         (1, 'changed')",
    );
    assert_eq!(
        sandbox.rows("SELECT * FROM pg.t ORDER BY id"),
        "1,changed\n11,b"
    );
    sandbox.ok("INSERT OVERWRITE pg.t VALUES (2, 'c'), (12, 'd')");
    assert_eq!(sandbox.sql("TABLE low UNION ALL TABLE high"), "2|c\n12|d");
}

#[test]
fn an_upsert_outlasts_another_writer_of_its_keys() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (2, 'old')",
    );
    let other = Client::connect(&sandbox.url());
    for change in [
        "INSERT INTO t VALUES (1, 'theirs')",
        "DELETE FROM t WHERE id = 2",
    ] {
        other.run(&format!("UPDATE t SET v = 'old'; COMMIT; BEGIN; {change}"));
        let running = sandbox.start("INSERT OR REPLACE INTO pg.t VALUES (1, 'ours'), (2, 'ours')");
        sandbox.backend("wait_event = 'transactionid'");
        other.run("COMMIT");
        running.finish().succeeded();
        assert_eq!(sandbox.sql("TABLE t ORDER BY id"), "1|ours\n2|ours");
    }
}

#[test]
fn overwrite_keeps_everything_that_hangs_on_the_table() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (id int PRIMARY KEY, v text NOT NULL, u int CONSTRAINT one_u UNIQUE, r \
         int NOT NULL); INSERT INTO t VALUES (1, 'old', 1, 1);
        CREATE VIEW v AS TABLE t; GRANT SELECT ON t TO PUBLIC; COMMENT ON TABLE t IS 'ours';
        CREATE INDEX plain ON t (lower(v) DESC) WITH (fillfactor = 70) WHERE id > 0; CREATE INDEX \
         noted ON t (v); COMMENT ON INDEX noted IS 'why';
        CREATE UNIQUE INDEX identity ON t (r); ALTER TABLE t REPLICA IDENTITY USING INDEX identity",
    );
    let described = || {
        sandbox.sql(
            "SELECT pg_get_indexdef(indexrelid), indisreplident, obj_description(indexrelid) FROM \
             pg_index WHERE indrelid = 't'::regclass ORDER BY 1;
            SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = \
             't'::regclass ORDER BY 1;
            SELECT oid, relacl, obj_description(oid), (SELECT count(*) FROM pg_trigger WHERE \
             tgrelid = 't'::regclass) FROM pg_class WHERE relname = 't'",
        )
    };
    let before = described();
    sandbox.ok("INSERT OVERWRITE pg.t VALUES (2, 'new', 2, 2)");
    assert_eq!(described(), before.clone());
    assert_eq!(sandbox.sql("TABLE v"), "2|new|2|2");

    sandbox.refuses(
        "INSERT OVERWRITE pg.t VALUES (3, 'a', 3, 3), (4, NULL, 4, 4)",
        &["NOT NULL"],
    );
    sandbox.refuses(
        "INSERT OVERWRITE pg.t VALUES (3, 'a', 3, 3), (3, 'b', 4, 4)",
        &["(id)=(3)"],
    );
    sandbox.refuses(
        "INSERT OVERWRITE pg.t SELECT * FROM pg.t WHERE false",
        &["allow_empty_overwrite"],
    );
    sandbox.refuses(
        "INSERT OVERWRITE pg.t SELECT * FROM 'mistyped/*.csv'",
        &["mistyped"],
    );
    assert_eq!(described(), before);
    assert_eq!(sandbox.sql("TABLE v"), "2|new|2|2");

    sandbox.sql(
        "CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN CASE WHEN \
         NEW.id = 5 THEN NEW END; END';
        CREATE TRIGGER skip BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION skip()",
    );
    let before = described();
    sandbox
        .ok("INSERT OVERWRITE pg.t VALUES (5, 'a', 5, 5), (6, 'b', 6, 6)")
        .said(&["triggers"])
        .assert_report(json!({"rows_written": 1, "rows_unchanged": 1}));
    sandbox.ok(
        "SET pramen.allow_empty_overwrite = true; INSERT OVERWRITE pg.t SELECT * FROM pg.t WHERE \
         false",
    );
    assert_eq!(described(), before);
    assert_eq!(sandbox.sql("TABLE v"), String::new());
    sandbox.sql("CREATE TABLE child (id int REFERENCES t)");
    sandbox.refuses(
        "INSERT OVERWRITE pg.t VALUES (5, 'a', 5, 5)",
        &["foreign keys", "child"],
    );
}

#[test]
fn an_overwrite_that_reads_its_target_loses_no_concurrent_row() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int); INSERT INTO t VALUES (1)");
    let other = Client::connect(&sandbox.url());
    other.run("BEGIN; INSERT INTO t VALUES (2)");
    let running = sandbox.start("INSERT OVERWRITE pg.t SELECT id * 10 FROM pg.t");
    sandbox.backend("wait_event = 'relation'");
    other.run("COMMIT");
    running.finish().succeeded();
    assert_eq!(sandbox.sql("TABLE t ORDER BY 1"), "10\n20");
}

#[test]
fn row_security_views_and_few_privileges_are_respected() {
    let sandbox = Sandbox::with("");
    let role = format!("{}_user", sandbox.name());
    sandbox.sql(&format!(
        "CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'; CREATE TABLE t (id int PRIMARY KEY, \
         owner text DEFAULT current_user); INSERT INTO t VALUES (1, 'another');
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (owner = \
         current_user); GRANT ALL ON t TO {role};
        CREATE TABLE hidden (id serial PRIMARY KEY, v text); CREATE VIEW v AS SELECT id, v FROM \
         hidden; GRANT INSERT ON v, hidden TO {role}"
    ));
    sandbox.attach(
        &sandbox
            .url()
            .replacen("//postgres", &format!("//{role}"), 1),
    );
    sandbox.ok(
        "INSERT INTO pg.t (id) VALUES (2); INSERT OVERWRITE pg.t (id) VALUES (3); INSERT OR \
         REPLACE INTO pg.t (id) VALUES (4); INSERT INTO pg.v VALUES (1, 'a'); INSERT INTO \
         pg.hidden VALUES (2, 'b')",
    );
    assert_eq!(sandbox.sql("SELECT id FROM t ORDER BY 1"), "1\n3\n4");
    assert_eq!(sandbox.sql("TABLE hidden"), "1|a\n2|b");
    let overwrite = "INSERT OVERWRITE pg.hidden VALUES (3, 'c')";
    sandbox.refuses(overwrite, &["permission denied", "GRANT TRUNCATE"]);
    sandbox.sql(&format!(
        "GRANT TRUNCATE ON hidden TO {role}; \
         CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''kept''; END'; \
         CREATE TRIGGER f BEFORE TRUNCATE ON hidden EXECUTE FUNCTION f()"
    ));
    // This fails in a statement whose answer is not waited for.
    sandbox.refuses(overwrite, &["kept"]);
    sandbox.sql(&format!(
        "REVOKE TEMPORARY ON DATABASE {} FROM PUBLIC",
        sandbox.name()
    ));
    sandbox.refuses(
        "INSERT OR REPLACE INTO pg.t (id) VALUES (5)",
        &["permission denied", "GRANT TEMP"],
    );
}

#[test]
fn update_and_delete_change_the_rows_that_they_name() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (id int, code text, price numeric(6,2), PRIMARY KEY (id, code)); INSERT \
         INTO t SELECT id, '00' || id, 2.68 FROM generate_series(1, 6) id",
    );
    sandbox.write(
        "a.csv",
        "id,code,price,other\n1,001,9.999,x\n1,001,9.999,y\n2,002,1,x\n99999999999,9,1,x\n",
    );
    assert_eq!(
        sandbox
            .ok("UPDATE pg.t SET price = s.price FROM 'a.csv' s WHERE t.code = s.code AND t.id < 2")
            .report("rows_written"),
        "1"
    );
    sandbox.refuses(
        "UPDATE pg.t SET code = s.other FROM (SELECT * FROM 'a.csv') s WHERE t.code = s.code",
        &["(code)=(001)"],
    );
    sandbox.ok(
        "UPDATE pg.t AS x SET price = x.price + s.n FROM (SELECT * FROM (VALUES (3, 1), (3, 2)) v \
         (id, n) ORDER BY n) s WHERE s.id = x.id; UPDATE pg.t SET price = 0 WHERE id = 6",
    );
    for nothing in [
        "false",
        "id = NULL",
        "id IN (SELECT 1 WHERE false)",
        "price IN (SELECT 2.679)",
        "id IN (SELECT 1.5)",
    ] {
        assert_eq!(
            sandbox
                .ok(&format!("DELETE FROM pg.t WHERE {nothing}"))
                .report("rows_written"),
            "0",
            "{nothing}"
        );
    }
    sandbox.ok(
        "DELETE FROM pg.t WHERE (id, code) IN (SELECT id, code FROM 'a.csv') AND price < 5; \
         DELETE FROM pg.t WHERE id NOT IN (SELECT id FROM pg.t WHERE id <> 4)",
    );
    assert_eq!(
        sandbox.sql("SELECT id, price FROM t ORDER BY id"),
        "1|10.00\n3|4.68\n5|2.68\n6|0.00"
    );
    sandbox.refuses(
        "DELETE FROM pg.t WHERE id = 1 OR id IN (SELECT id FROM 'a.csv')",
        &["not in that database"],
    );
}

#[test]
fn ddl_runs_on_the_server_inside_the_run() {
    let sandbox = Sandbox::with("");
    let job = "CREATE SCHEMA IF NOT EXISTS pg.s; CREATE TABLE IF NOT EXISTS pg.s.parent (id int \
               GENERATED ALWAYS AS IDENTITY PRIMARY KEY) WITH (fillfactor = 70);
               CREATE TABLE IF NOT EXISTS pg.s.child (id int REFERENCES pg.s.parent, during \
               tsrange, EXCLUDE USING gist (during WITH &&));
               CALL postgres_execute('pg', $$ INSERT INTO s.parent DEFAULT VALUES; SELECT 1 $$); \
               INSERT INTO pg.s.child (id) VALUES (1);
               CREATE OR REPLACE TABLE pg.s.copy AS SELECT * FROM pg.s.parent; CREATE TABLE IF NOT \
               EXISTS pg.s.copy AS SELECT 1 AS other";
    sandbox.ok(job);
    sandbox.ok(job);
    assert_eq!(sandbox.sql("TABLE s.copy"), "1\n2");
    sandbox.refuses(
        "CREATE TABLE pg.s.copy AS SELECT 1 AS a",
        &["exists already"],
    );
    sandbox.ok(
        "ALTER TABLE pg.s.copy ADD COLUMN note text; CREATE INDEX ON pg.s.copy (id); DROP TABLE \
         pg.s.child, pg.s.parent",
    );
    assert_eq!(
        sandbox.sql("SELECT to_regclass('s.parent'), to_regclass('s.copy_id_idx')"),
        "NULL|s.copy_id_idx"
    );
}

#[test]
fn under_a_publication_of_all_tables_no_table_of_ours_is_made() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION everything FOR ALL TABLES; \
         CREATE TABLE made (name text);
        CREATE FUNCTION note() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO made \
         SELECT object_identity FROM pg_event_trigger_ddl_commands() WHERE schema_name = \
         ''public''; END';
        CREATE EVENT TRIGGER note ON ddl_command_end EXECUTE FUNCTION note()",
    );
    sandbox.write("a.csv", "id\n1\n");
    sandbox.ok(
        "SET pramen.connections = 2; CREATE TABLE pg.u AS SELECT 1 AS a; INSERT OR REPLACE INTO \
         pg.t VALUES (1)",
    );
    assert_eq!(sandbox.sql("TABLE made"), "public.u");
    let job = "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'a.csv' OPTIONS (checkpoint true); \
               INSERT OR REPLACE INTO pg.t SELECT * FROM s";
    let advice = sandbox
        .refuses(job, &["FOR ALL TABLES"])
        .report("error/help");
    sandbox.sql(advice.split_once('\n').unwrap().1);
    sandbox.ok(job);
}

/// TimescaleDB refuses this very step on a hypertable.
#[test]
fn an_overwrite_keeps_the_indexes_that_the_server_will_not_take_back() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
         CREATE FUNCTION refuse() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
             IF current_query() LIKE '%USING INDEX%' THEN
                 RAISE feature_not_supported USING MESSAGE = 'no constraint can take an existing \
         index here';
             END IF;
         END $$;
         CREATE EVENT TRIGGER refuse ON ddl_command_start EXECUTE FUNCTION refuse()",
    );
    let index = sandbox.sql("SELECT 't_pkey'::regclass::oid");
    sandbox.ok("INSERT OVERWRITE pg.t VALUES (2), (3)");
    assert_eq!(
        sandbox.sql("SELECT sum(id), 't_pkey'::regclass::oid FROM t"),
        format!("5|{index}")
    );
}
