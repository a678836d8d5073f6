//! `ON CONFLICT (columns) WHERE condition`, beside the server's own.

use super::roll_back;
use crate::Sandbox;

const ROWS: &str = "VALUES (11, 'a', 'live', 1), (12, 'b', 'live', 2), (13, 'a', 'gone', 3), \
    (14, 'a', 'gone', 4), (15, NULL, 'live', 5), (16, 'c', NULL, 6), (17, 'd', 'live', 7)";

#[test]
fn an_upsert_on_a_partial_index_leaves_what_the_server_leaves() {
    for (index, clause) in [
        (
            "state = 'live'",
            "WHERE state = 'live' DO UPDATE SET n = excluded.n + x.n",
        ),
        (
            "state = 'live'",
            "WHERE x.state = 'live' AND n > 3 DO NOTHING",
        ),
        (
            "state IN ('live', 'new') AND n < 7",
            "WHERE state = 'live' AND n < 0 DO UPDATE SET n = 0",
        ),
        (
            "deleted IS NULL AND state <> 'gone'",
            "WHERE deleted IS NULL AND state <> 'gone' DO NOTHING",
        ),
    ] {
        let definition = |name| {
            format!(
                "CREATE TABLE {name} (id int PRIMARY KEY, email text, state varchar(9), n int, \
                 deleted date); CREATE UNIQUE INDEX ON {name} (email) WHERE {index}; \
                 INSERT INTO {name} VALUES (1, 'a', 'live', 1), (2, 'b', 'gone', 2), \
                 (3, 'd', 'live', 3), (4, 'd', 'gone', 4);"
            )
        };
        let sandbox = Sandbox::with(&(definition("t") + &definition("oracle")));
        let contents = |name| sandbox.sql(&format!("SELECT * FROM {name} ORDER BY id"));
        let upsert = |name| {
            format!(
                "INSERT INTO {name} AS x (id, email, state, n) {ROWS} ON CONFLICT (email) {clause}"
            )
        };
        let before = contents("t");

        let outcome = sandbox.ok(&format!("SET pramen.rollback = true; {}", upsert("pg.t")));

        sandbox.sql(&upsert("oracle"));
        assert_eq!(contents("t"), contents("oracle"), "{clause}");
        roll_back(&sandbox, &outcome.report("run_id"));
        assert_eq!(contents("t"), before, "{clause}");
    }
}

#[test]
fn a_condition_that_fits_no_index_is_refused() {
    let sandbox =
        Sandbox::with("CREATE TABLE t (k int, n int); CREATE UNIQUE INDEX ON t (k) WHERE n > 0");
    sandbox.refuses(
        "INSERT INTO pg.t VALUES (1, 1) ON CONFLICT (k) WHERE n < 9 DO NOTHING",
        &["no unique or exclusion constraint"],
    );
}

#[test]
fn a_trigger_that_could_move_a_row_out_of_the_index_is_refused() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (k int, live bool); CREATE UNIQUE INDEX ON t (k) WHERE live; \
         CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql \
         AS 'BEGIN new.live = false; RETURN new; END'; \
         CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
    );
    sandbox.refuses(
        "INSERT INTO pg.t SELECT 1, true ON CONFLICT (k) WHERE live DO NOTHING",
        &["trigger", "MERGE"],
    );
}
