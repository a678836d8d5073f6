//! Every bad row has a place: in its error, and among the rejects.

use serde_json::json;

use super::{rows, with_file};
use crate::model::{Mock, Reply};
use crate::{Sandbox, csv};

const LOCATIONS: &str = "SELECT string_agg(location, '; ' ORDER BY location) FROM pramen.rejects";

#[test]
fn an_error_names_the_file_and_the_line_whoever_finds_the_fault() {
    let sandbox = Sandbox::with(
        "CREATE DOMAIN small AS int CHECK (VALUE < 100); CREATE TABLE parent (k int PRIMARY KEY); \
         INSERT INTO parent VALUES (1); \
         CREATE TABLE t (id int PRIMARY KEY, name varchar(4) NOT NULL, n int CHECK (n > 0), \
         k int REFERENCES parent, at inet, size small)",
    );
    let load = "INSERT INTO pg.t SELECT id, name, n::int, k, at, size FROM s";
    let source = "CREATE EXTERNAL TABLE s (id INT, name TEXT, n TEXT, k INT, at TEXT, size INT) \
        STORED AS CSV LOCATION 'in/';";
    let header = "id,name,n,k,at,size\n";
    sandbox.write("in/a.csv", format!("{header}1,a,1,1,::1,1\n"));
    for (line, said) in [
        ("3,a\0,1,1,::1,1", "NUL"),
        ("3,toolong,1,1,::1,1", "longer than 4"),
        ("3,,1,1,::1,1", "NOT NULL"),
        ("3,c,x,1,::1,1", "`x`"),
        ("3,c,-1,1,::1,1", "t_n_check"),
        ("3,c,1,7,::1,1", "t_k_fkey"),
        ("1,c,1,1,::1,1", "t_pkey"),
        ("3,c,1,1,nowhere,1", "nowhere"),
        ("3,c,1,1,::1,100", "small_check"),
    ] {
        let rest = format!("2,\"b\nb\",1,1,::1,1\n{line}\n4,d,1,1,::1,1\n");
        sandbox.write("in/b.csv", format!("{header}{rest}"));
        sandbox.refuses(&format!("{source} {load}"), &["in/b.csv, line 4", said]);
        assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "0");
    }
}

#[test]
fn a_failed_cast_has_its_line_in_any_kind_of_statement() {
    let sandbox = with_file("4,1 5,x 6,3");
    for statement in [
        "SELECT n::int FROM 's.csv'",
        "COPY (SELECT n::int FROM 's.csv') TO 'out.csv'",
        "CREATE TEMP TABLE m AS SELECT n::int FROM 's.csv'",
        "CREATE TABLE pg.u AS SELECT n::int FROM 's.csv'",
        "ASSERT (SELECT sum(n::int) FROM 's.csv') > 0",
    ] {
        sandbox.refuses(statement, &["s.csv, line 3", "`x`"]);
    }
}

#[test]
fn a_failed_cast_is_set_aside_wherever_it_is_in_the_query() {
    for (query, expected) in [
        ("SELECT k, 0 FROM s WHERE n::int > 1", "6,0"),
        ("SELECT 4, sum(n::int) FROM s", "4,4"),
        (
            "SELECT n::int + 10, count(*) FROM s GROUP BY 1",
            "11,1 13,1",
        ),
        (
            "SELECT s.k, t.n FROM s JOIN pg.t ON t.k = s.n::int",
            "4,10 6,30",
        ),
        (
            "SELECT k, rank() OVER (ORDER BY n::int DESC) FROM s",
            "4,2 6,1",
        ),
        ("SELECT k, 0 FROM s ORDER BY n::int DESC LIMIT 1", "6,0"),
        (
            "SELECT k, n::int FROM s UNION ALL SELECT 9, 9",
            "4,1 6,3 9,9",
        ),
        (
            "SELECT k, n::int FROM (SELECT DISTINCT * FROM s)",
            "4,1 6,3",
        ),
        ("SELECT k, e::int FROM s, unnest(ARRAY[n]) e", "4,1 6,3"),
        (
            "SELECT k, n::int FROM (SELECT DISTINCT ON (k) * FROM s ORDER BY k, n)",
            "4,1 6,3",
        ),
    ] {
        let sandbox = with_file("4,1 5,x 6,3");
        sandbox
            .ok(&format!(
                "SET pramen.max_rejects = 1; CREATE VIEW s AS SELECT * FROM 's.csv'; \
                 INSERT INTO pg.t (k, n) {query}"
            ))
            .assert_report(json!({"rows_rejected": 1}));
        assert_eq!(
            rows(&sandbox),
            format!("1,10 2,20 3,30 {expected}"),
            "{query}"
        );
        assert_eq!(sandbox.sql(LOCATIONS), "s.csv, line 3", "{query}");
    }
}

#[test]
fn a_row_of_two_files_names_both_and_one_of_parquet_its_row() {
    let sandbox = with_file("4,1 1,2");
    sandbox.ok("COPY (SELECT * FROM (VALUES (1, 5), (2, 6)) v (n, m)) TO 'm.parquet'");
    sandbox.ok("SET pramen.max_rejects = 1; \
         INSERT INTO pg.t SELECT k, m FROM 's.csv' s JOIN 'm.parquet' p ON s.n = p.n");
    assert_eq!(sandbox.sql(LOCATIONS), "s.csv, line 3 and m.parquet, row 2");
    assert_eq!(
        sandbox.sql("SELECT record FROM pramen.rejects"),
        r#"{"k":1,"n":6}"#
    );
}

#[test]
fn an_earlier_version_of_a_row_stands_if_the_last_is_bad() {
    for trigger in ["", AFTER_TRIGGER] {
        let sandbox = with_file("1,11 1,12 1,-13 4,-1");
        sandbox.sql(&format!("ALTER TABLE t ADD CHECK (n > 0); {trigger}"));
        sandbox
            .ok("SET pramen.max_rejects = 2; \
                 INSERT OR REPLACE INTO pg.t SELECT * FROM 's.csv' ORDER BY abs(n)")
            .assert_report(json!({"rows_written": 1, "rows_unchanged": 1, "rows_rejected": 2}));
        assert_eq!(rows(&sandbox), "1,12 2,20 3,30");
    }
}

/// With any trigger, only the server's own verdict counts.
pub(super) const AFTER_TRIGGER: &str = "CREATE FUNCTION nothing() RETURNS trigger \
    LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$; \
    CREATE TRIGGER nothing AFTER INSERT ON t EXECUTE FUNCTION nothing()";

#[test]
fn children_may_come_before_their_parents_and_follow_one_that_is_rejected() {
    for trigger in ["", AFTER_TRIGGER] {
        let sandbox = Sandbox::with(&format!(
            "CREATE TABLE t (k int PRIMARY KEY CHECK (k <> 7), n int REFERENCES t); {trigger}"
        ));
        sandbox.write("s.csv", "k,n\n3,2\n9,8\n2,1\n8,7\n7,\n1,\n5,6\n6,5\n");
        sandbox.ok("SET pramen.max_rejects = 3; INSERT INTO pg.t SELECT * FROM 's.csv'");
        assert_eq!(rows(&sandbox), "1, 2,1 3,2 5,6 6,5");
    }
}

#[test]
fn a_row_that_a_trigger_mends_is_kept_and_one_that_it_refuses_is_named() {
    let sandbox = with_file("4,-4 5,55 6,6");
    sandbox.sql(
        "ALTER TABLE t ADD CHECK (n > 0); CREATE FUNCTION mend() RETURNS trigger LANGUAGE plpgsql \
         AS $$ BEGIN IF NEW.n = 55 THEN RAISE 'not 55'; END IF; NEW.n := abs(NEW.n); RETURN NEW; \
         END $$; CREATE TRIGGER mend BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION mend()",
    );
    let load = "INSERT INTO pg.t SELECT * FROM 's.csv'";
    sandbox.refuses(load, &["not 55", "s.csv, line 3"]);
    sandbox.ok(&format!("SET pramen.max_rejects = 1; {load}"));
    assert_eq!(rows(&sandbox), "1,10 2,20 3,30 4,4 6,6");
}

#[test]
fn a_failure_that_is_no_rows_fault_rejects_none() {
    let sandbox = with_file("4,4 5,5");
    sandbox.sql(
        "CREATE FUNCTION closed() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'closed'; END \
         $$; CREATE TRIGGER closed BEFORE INSERT ON t EXECUTE FUNCTION closed()",
    );
    sandbox.refuses(
        "SET pramen.max_rejects = 9; INSERT INTO pg.t SELECT * FROM 's.csv'",
        &["closed"],
    );
}

#[test]
fn a_deferred_key_is_checked_by_the_last_statement_that_could_mend_it() {
    let sandbox = with_file("4,1 5,9 6,8");
    sandbox.sql("CREATE TABLE c (k int, n int REFERENCES t DEFERRABLE INITIALLY DEFERRED)");
    let load = "INSERT INTO pg.c SELECT * FROM 's.csv'";
    sandbox.refuses(load, &["c_n_fkey", "s.csv, line 3"]);
    sandbox.ok(&format!(
        "SET pramen.max_rejects = 9; {load}; INSERT INTO pg.t VALUES (8, 0), (9, 0)"
    ));
    sandbox.sql("TRUNCATE c; DELETE FROM t WHERE k = 9");
    sandbox
        .ok(&format!("SET pramen.max_rejects = 9; {load}"))
        .assert_report(json!({"rows_written": 2, "rows_rejected": 1}));
}

#[test]
fn a_delete_sets_aside_a_key_that_is_still_referred_to() {
    let sandbox = with_file("1,0 2,0");
    sandbox.sql("CREATE TABLE c (k int REFERENCES t); INSERT INTO c VALUES (2)");
    sandbox.ok("SET pramen.max_rejects = 1; DELETE FROM pg.t WHERE k IN (SELECT k FROM 's.csv')");
    assert_eq!(rows(&sandbox), "2,20 3,30");
    assert_eq!(sandbox.sql(LOCATIONS), "s.csv, line 3");
}

#[test]
fn a_row_that_the_server_refuses_is_not_taken_for_absent() {
    let sandbox = with_file("1,11 2,-1");
    sandbox.sql("ALTER TABLE t ADD CHECK (n > 0)");
    sandbox.refuses(
        "SET pramen.max_rejects = 9; MERGE INTO pg.t USING 's.csv' s ON t.k = s.k \
         WHEN MATCHED THEN UPDATE SET n = s.n WHEN NOT MATCHED BY SOURCE THEN DELETE",
        &["absent"],
    );
    assert_eq!(rows(&sandbox), "1,10 2,20 3,30");
}

#[test]
fn a_models_reject_has_its_line_and_a_second_look_buys_nothing() {
    let sandbox = Sandbox::with("CREATE TABLE t (k int CHECK (k <> 3), topic text)");
    sandbox.write("s.csv", csv("k,body", 1..6, |k| format!("{k},b{k}")));
    let mock = Mock::new(|request| match request.input() {
        "b2" => Reply::error(400, "content_policy_violation"),
        _ => request.answer(),
    });
    sandbox
        .ok(&format!(
            "{} SET pramen.max_rejects = 1; \
             INSERT INTO pg.t SELECT k, ai.generate(body, 'x', on_error => 'reject') FROM 's.csv'",
            mock.model("m", "")
        ))
        .assert_report(json!({"rows_written": 3, "rows_rejected": 2, "ai/failed": 1}));
    assert_eq!(
        sandbox.sql(LOCATIONS),
        "s.csv, line 3, input `b2`; s.csv, line 4"
    );
    assert_eq!(mock.calls(), 5);
}

#[test]
fn rejects_that_outgrow_their_memory_are_all_kept() {
    let sandbox = Sandbox::with("CREATE TABLE t (k int, n int)");
    sandbox.write("s.csv", csv("k,n", 0..30_000, |k| format!("{k},{k}x")));
    sandbox.ok("SET pramen.max_rejects = 30000; INSERT INTO pg.t SELECT * FROM 's.csv'");
    assert_eq!(
        sandbox.sql("SELECT count(DISTINCT location), count(DISTINCT record) FROM pramen.rejects"),
        "30000|30000"
    );
}

const LENIENT: &str = "SET pramen.max_rejects = 10;";

#[test]
fn an_overwrite_whose_rows_are_all_refused_does_not_empty_the_table() {
    let sandbox = with_file("4,-1 5,-2");
    sandbox.sql("ALTER TABLE t ADD CHECK (n > 0)");
    sandbox.refuses(
        &format!("{LENIENT} INSERT OVERWRITE pg.t SELECT * FROM 's.csv'"),
        &["would empty"],
    );
    assert_eq!(rows(&sandbox), "1,10 2,20 3,30");
}

#[test]
fn a_subquery_on_the_server_does_not_take_a_rejected_row_for_absent() {
    let sandbox = with_file("1,1 2,x 3,3");
    let stage = format!("{LENIENT} CREATE TABLE pg.stage AS SELECT k, n::int n FROM 's.csv';");
    for edit in [
        "DELETE FROM pg.t WHERE k NOT IN (SELECT k FROM pg.stage)",
        "DELETE FROM pg.t WHERE NOT EXISTS (SELECT 1 FROM pg.stage s WHERE s.k = t.k)",
        "DELETE FROM pg.t WHERE k IN (SELECT k FROM pg.t EXCEPT SELECT k FROM pg.stage)",
        "DELETE FROM pg.t WHERE (SELECT n FROM pg.stage s WHERE s.k = t.k) IS NULL",
        "UPDATE pg.t SET n = 0 WHERE NOT (k IN (SELECT k FROM pg.stage))",
    ] {
        sandbox.refuses(&format!("{stage} {edit}"), &["1 row", "absent"]);
    }
    sandbox.ok(&format!(
        "{stage} DELETE FROM pg.t WHERE k IN (SELECT k FROM pg.stage)"
    ));
    assert_eq!(rows(&sandbox), "2,20");
}

#[test]
fn a_row_does_not_lose_its_key_to_an_earlier_row_that_is_bad() {
    for (more, file, expected) in [
        ("FOREIGN KEY (n) REFERENCES t", "1,99 1, 2,1", "1, 2,1"),
        (
            "g int GENERATED ALWAYS AS (k + n) STORED CHECK (g > 0)",
            "1,-5 1,2 1,3",
            "1,2",
        ),
        (
            "EXCLUDE USING gist (int4range(n, n + 5) WITH &&)",
            "1,1 2,2 2,10",
            "1,1 2,10",
        ),
    ] {
        let sandbox = with_file(file);
        sandbox.sql(&format!(
            "DROP TABLE t; CREATE TABLE t (k int PRIMARY KEY, n int, {more})"
        ));
        sandbox.ok(&format!(
            "{LENIENT} INSERT INTO pg.t BY NAME SELECT * FROM 's.csv'"
        ));
        assert_eq!(rows(&sandbox), expected);
    }
}

#[test]
fn rows_that_swap_a_deferrable_key_are_written_beside_one_that_clashes() {
    let sandbox = with_file("1,20 4,30 2,10");
    sandbox.sql("ALTER TABLE t ADD UNIQUE (n) DEFERRABLE");
    sandbox.ok(&format!(
        "{LENIENT} INSERT OR REPLACE INTO pg.t SELECT * FROM 's.csv'"
    ));
    assert_eq!(rows(&sandbox), "1,20 2,10 3,30");
    assert_eq!(sandbox.sql(LOCATIONS), "s.csv, line 3");
}

#[test]
fn an_earlier_statements_deferred_key_waits_for_the_good_rows() {
    let sandbox = with_file("4,1 5,-1 6,1");
    sandbox.sql(
        "ALTER TABLE t ADD CHECK (n > 0); \
         CREATE TABLE child (k int REFERENCES t DEFERRABLE INITIALLY DEFERRED)",
    );
    let job = "INSERT INTO pg.child VALUES (4), (6); INSERT INTO pg.t SELECT * FROM 's.csv'";
    sandbox.refuses(job, &["s.csv, line 3"]);
    sandbox.ok(&format!("{LENIENT} {job}"));
    assert_eq!(rows(&sandbox), "1,10 2,20 3,30 4,1 6,1");
}

#[test]
fn a_trigger_may_refuse_a_row_with_any_code() {
    let sandbox = with_file("4,1 5,2 6,3");
    sandbox.sql(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
         IF new.n = 1 THEN RAISE 'no' USING errcode = 'U0001'; END IF; \
         ASSERT new.n <> 2; RETURN new; END $$; \
         CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
    );
    sandbox.ok(&format!("{LENIENT} INSERT INTO pg.t SELECT * FROM 's.csv'"));
    assert_eq!(sandbox.sql(LOCATIONS), "s.csv, line 2; s.csv, line 3");
}

#[test]
fn an_aggregate_that_fails_does_not_lose_its_group() {
    let sandbox = with_file("4,1 4, 5,3");
    for aggregate in [
        "length(jsonb_object_agg(n, k)::text)",
        "percentile_cont(95) WITHIN GROUP (ORDER BY n)",
    ] {
        let query = format!("SELECT k, {aggregate} FROM 's.csv' GROUP BY k");
        sandbox.refuses(&format!("{LENIENT} INSERT INTO pg.t {query}"), &[]);
    }
}

#[test]
fn memory_does_not_grow_with_the_rows_that_a_call_rejects() {
    let sandbox = Sandbox::with("CREATE TABLE t (padding text, topic text)");
    let mock = Mock::new(|_| Reply::error(400, "content_policy_violation"));
    let peak_megabytes = |rows: usize| {
        // The lock holds the job at its end, where its peak can still be read.
        sandbox.sql("SELECT pg_advisory_lock(1)");
        let job = sandbox.start(&format!(
            "{} SET datafusion.execution.batch_size = 512; INSERT INTO pg.t \
             SELECT padding, ai.generate(left(padding, 1), 'x', on_error => 'reject') \
             FROM (SELECT repeat('x', 4000) || value AS padding FROM range({rows})); \
             CALL postgres_execute('pg', 'SELECT pg_advisory_xact_lock(1)')",
            mock.model("m", "")
        ));
        sandbox.backend("wait_event = 'advisory'");
        let status = std::fs::read_to_string(format!("/proc/{}/status", job.id())).unwrap();
        sandbox.sql("SELECT pg_advisory_unlock(1)");
        assert_eq!(
            job.finish().succeeded().report("rows_rejected"),
            rows.to_string()
        );
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak.unwrap()
            .trim_end_matches("kB")
            .trim()
            .parse::<usize>()
            .unwrap()
            / 1000
    };
    let small = peak_megabytes(10_000);
    // These rows are 120 MB more.
    let large = peak_megabytes(40_000);
    assert!(large < small + 60, "{small} MB, and then {large} MB");
}
