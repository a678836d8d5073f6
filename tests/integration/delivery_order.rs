//! A drain leaves the rows that delivery in the order of storing would leave, whichever batches
//! pass others.

use fastrand::Rng;

use crate::Sandbox;

const SPOOL: &str = "CREATE SPOOL outbox OPTIONS (max_delivery_attempts 1);";
const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, state text, n int DEFAULT 0, CONSTRAINT \
                     picky CHECK (id <> 99))";
const ROWS: &str = "SELECT id, state, n FROM outbox";

fn store(rows: &str, priority: &str) -> String {
    format!(
        "INSERT INTO outbox SELECT *, '{priority}' AS priority FROM (VALUES {rows}) v (id, state, \
         n);"
    )
}

fn contents(sandbox: &Sandbox) -> String {
    sandbox.sql("SELECT string_agg(concat_ws(' ', id, state, n), ', ' ORDER BY id) FROM t")
}

#[test]
fn a_parked_batch_does_not_undo_a_later_one() {
    let update = "ON CONFLICT (id) DO UPDATE SET";
    for (write, parks, expected) in [
        (
            format!("INSERT OR REPLACE INTO pg.t {ROWS}"),
            true,
            "1 closed 2, 2 open 1, 99 bad 1",
        ),
        (
            format!(
                "INSERT INTO pg.t {ROWS} {update} state = excluded.state WHERE t.state <> \
                 excluded.state"
            ),
            true,
            "1 closed 2, 2 open 1, 99 bad 1",
        ),
        (
            format!("INSERT INTO pg.t {ROWS} {update} n = t.n + excluded.n"),
            true,
            "1 closed 3, 2 open 1, 99 bad 1",
        ),
        (
            format!(
                "INSERT INTO pg.t {ROWS} {update} state = excluded.state, n = t.n + excluded.n"
            ),
            false,
            "1 closed 3, 2 open 1, 99 bad 1",
        ),
    ] {
        let sandbox = Sandbox::with(TABLE);
        let drain = format!("{SPOOL} DRAIN outbox AS {write}");
        let batches = [
            store("(1, 'open', 1), (2, 'open', 1), (99, 'bad', 1)", ""),
            store("(1, 'closed', 2)", ""),
        ];
        let outcome = sandbox.run(&format!("{SPOOL} {} {drain}", batches.concat()));
        if parks {
            outcome.succeeded().said(&["parked a batch"]);
        } else {
            outcome.failed(3, &["picky", "depends on their order"]);
        }
        sandbox.sql("ALTER TABLE t DROP CONSTRAINT picky");
        sandbox.ok(&drain);
        assert_eq!(contents(&sandbox), expected, "{write}");
        assert_eq!(
            sandbox
                .sql("SELECT count(*) FROM pramen.checkpoints WHERE checkpoint LIKE 'keys of %'"),
            "0"
        );
    }
}

/// The oracle takes each batch by itself, as it is stored.
#[test]
fn random_batches_in_random_lanes_leave_what_delivery_in_order_leaves() {
    let mut random = Rng::with_seed(1);
    for write in [
        format!("INSERT OR REPLACE INTO pg.t {ROWS}"),
        "INSERT OR REPLACE INTO pg.t SELECT o.id, state, n FROM (SELECT * FROM outbox WHERE n >= \
         0) o JOIN range(99) r ON r.value = o.id"
            .to_owned(),
        // Its rows cannot say which batch they come from.
        "INSERT OR REPLACE INTO pg.t SELECT DISTINCT id, state, n FROM outbox".to_owned(),
        "UPDATE pg.t SET state = s.state, n = s.n FROM outbox s WHERE t.id = s.id".to_owned(),
        format!(
            "INSERT INTO pg.t {ROWS} ON CONFLICT (id) DO UPDATE SET state = t.state || \
             excluded.state"
        ),
    ] {
        let setup = format!("{TABLE}; INSERT INTO t SELECT generate_series(0, 59), ''");
        let [ours, oracle] = [(); 2].map(|()| Sandbox::with(&setup));
        for round in 0..2 {
            let mut job = SPOOL.to_owned();
            for batch in 0..24 {
                let rows = format!(
                    "({}, '{round}.{batch};', {batch}), ({}, '{round}.{batch};', 0)",
                    random.u8(..30),
                    random.u8(30..60)
                );
                job += &store(&rows, ["high", "normal", "low"][random.usize(..3)]);
                let outbox = format!("WITH outbox (id, state, n) AS (VALUES {rows})");
                let write = write
                    .replace("pg.t", "t")
                    .replace("range(99) r", "generate_series(0, 98) r (value)");
                oracle.sql(&match write.strip_prefix("INSERT OR REPLACE") {
                    Some(rest) => format!(
                        "{outbox} INSERT {rest} ON CONFLICT (id) DO UPDATE SET state = \
                         excluded.state, n = excluded.n"
                    ),
                    None => format!("{outbox} {write}"),
                });
            }
            ours.ok(&format!("{job} DRAIN outbox AS {write}"));
            assert_eq!(
                contents(&ours),
                contents(&oracle),
                "round {round} of {write}"
            );
        }
    }
}

#[test]
fn rows_of_one_file_keep_their_order_across_lanes() {
    let mut random = Rng::with_seed(2);
    let sandbox = Sandbox::with(TABLE);
    let mut latest = std::collections::BTreeMap::new();
    for file in 0..6 {
        let rows: Vec<(u8, usize)> = (0..40)
            .map(|row| (random.u8(..25), file * 40 + row))
            .collect();
        let lines = rows.iter().map(|(id, n)| {
            format!(
                "{id},s,{n},{}\n",
                ["high", "normal", "low"][random.usize(..3)]
            )
        });
        sandbox.write(
            &format!("in/{file}.csv"),
            format!("id,state,n,priority\n{}", lines.collect::<String>()),
        );
        latest.extend(rows);
        if [0, 1, 5].contains(&file) {
            sandbox.ok(&format!(
                "{SPOOL} CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint \
                 true);
                 INSERT INTO outbox FROM s; DRAIN outbox AS INSERT OR REPLACE INTO pg.t {ROWS} \
                 ORDER BY n"
            ));
            let expected: Vec<String> =
                latest.iter().map(|(id, n)| format!("{id} s {n}")).collect();
            assert_eq!(contents(&sandbox), expected.join(", "), "file {file}");
        }
    }
}

#[test]
fn a_late_batch_does_not_bring_back_a_row_that_was_deleted_after_a_later_one() {
    let sandbox = Sandbox::with(TABLE);
    let drain = format!("{SPOOL} DRAIN outbox AS INSERT OR REPLACE INTO pg.t {ROWS}");
    sandbox.ok(&format!(
        "{SPOOL} {} {} {drain}",
        store("(1, 'open', 1), (99, 'bad', 1)", ""),
        store("(1, 'closed', 2)", "")
    ));
    sandbox.sql("DELETE FROM t; ALTER TABLE t DROP CONSTRAINT picky");
    sandbox.ok(&drain);
    assert_eq!(contents(&sandbox), "99 bad 1");
}

#[test]
fn equal_rows_each_count_toward_a_sum_or_are_refused() {
    let upsert =
        format!("INSERT INTO pg.t {ROWS} ON CONFLICT (id) DO UPDATE SET n = t.n + excluded.n");
    for write in [
        &upsert,
        "UPDATE pg.t SET n = t.n + s.n FROM outbox s WHERE t.id = s.id",
    ] {
        let sandbox = Sandbox::with(&format!("{TABLE}; INSERT INTO t VALUES (1, 'a', 0)"));
        let job = format!("{SPOOL} {}", store("(1, 'a', 1)", "").repeat(6));
        sandbox.refuses(
            &format!("{job} {upsert}"),
            &["several rows have the key (id)=(1)", "GROUP BY id"],
        );
        sandbox.ok(&format!("{SPOOL} DRAIN outbox AS {write}"));
        assert_eq!(contents(&sandbox), "1 a 6", "{write}");
    }
}
