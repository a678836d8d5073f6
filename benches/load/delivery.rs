//! Each way of writing to PostgreSQL, and reading from it.

use crate::data::LINEITEM;
use crate::measure::Bench;

const ROWS: usize = 2_000_000;
const SUMMARY: &str = "SELECT count(*) AS n, max(l_orderkey + l_partkey + l_suppkey + \
                       l_linenumber) AS a, sum(l_quantity + l_extendedprice + l_discount + l_tax) \
                       AS b,
    max(greatest(l_shipdate, l_commitdate, l_receiptdate)) AS c, sum(length(l_returnflag) + \
                       length(l_linestatus) + length(l_shipinstruct) + length(l_shipmode) + \
                       length(l_comment)) AS d FROM pg.t";

fn insert(file: &str) -> String {
    format!("INSERT INTO pg.t SELECT * FROM '{file}'")
}

pub fn append(bench: &Bench) {
    let job = insert(&bench.lineitem(3));
    // The limit is the same rows, encoded beforehand by the server itself.
    let encoded = bench.input("lineitem-3.copy", |path| {
        bench.client.run(LINEITEM);
        bench.run(&bench.duckdb(&job));
        bench.run(&bench.psql(&format!(r"\copy t TO '{}' (FORMAT binary)", path.display())));
    });
    let contenders = [
        ("DuckDB", bench.duckdb(&job)),
        (
            "limit, one connection",
            bench.psql(&format!(r"\copy t FROM '{encoded}' (FORMAT binary)")),
        ),
        ("pramen", bench.pramen(&job)),
        (
            "pramen, connections = 2",
            bench.pramen(&format!("SET pramen.connections = 2; {job}")),
        ),
    ];
    bench.compare(
        "Append: lineitem, 3M rows of Parquet, no index",
        LINEITEM,
        &contenders,
    );
}

/// Compares the two on one job, or on each one's way of saying it.
pub fn versus(bench: &Bench, title: &str, reset: &str, duckdb: &str, pramen: &str) {
    bench.compare(
        title,
        reset,
        &[
            ("DuckDB", bench.duckdb(duckdb)),
            ("pramen", bench.pramen(pramen)),
        ],
    );
}

pub fn create(bench: &Bench) {
    let job = format!("CREATE TABLE pg.t AS SELECT * FROM '{}'", bench.lineitem(3));
    versus(
        bench,
        "CREATE TABLE AS: lineitem, 3M rows",
        "DROP TABLE IF EXISTS t",
        &job,
        &job,
    );
}

pub fn overwrite(bench: &Bench) {
    let [events, ..] = bench.events(ROWS);
    let duckdb = format!(
        "BEGIN; CALL postgres_execute('pg', 'TRUNCATE t'); {}; COMMIT",
        insert(&events)
    );
    versus(
        bench,
        "Overwrite: 2M rows, three indexes",
        &bench.events_table(None),
        &duckdb,
        &format!("INSERT OVERWRITE pg.t SELECT * FROM '{events}'"),
    );
}

/// DuckDB's upsert of events.
pub fn merge(source: &str) -> String {
    format!(
        "MERGE INTO pg.t USING {source} s ON t.id = s.id WHEN MATCHED THEN UPDATE SET account = \
         s.account, kind = s.kind, amount = s.amount, score = s.score, \"at\" = s.\"at\", note = \
         s.note WHEN NOT MATCHED THEN INSERT"
    )
}

pub fn upsert(bench: &Bench) {
    let [events, changes, replay] = bench.events(ROWS);
    let reset = bench.events_table(Some(&events));
    for (title, file) in [
        (
            "Upsert: 1M rows into 2M; 30% new, 10% changed, 60% the same",
            changes,
        ),
        ("Replay: 1M unchanged rows into 2M", replay),
    ] {
        let job = format!("INSERT OR REPLACE INTO pg.t SELECT * FROM '{file}'");
        versus(bench, title, &reset, &merge(&format!("'{file}'")), &job);
    }
}

pub fn merge_snapshot(bench: &Bench) {
    let [events, snapshot] = bench.snapshots(ROWS / 2);
    let reset = bench.events_table(Some(&events));
    let columns = ["account", "kind", "amount", "score", "\"at\"", "note"];
    let job = format!(
        "MERGE INTO pg.t USING '{snapshot}' s ON t.id = s.id WHEN MATCHED THEN UPDATE SET {} \
         WHEN NOT MATCHED THEN INSERT VALUES (s.id, s.{}) WHEN NOT MATCHED BY SOURCE THEN DELETE",
        columns.map(|name| format!("{name} = s.{name}")).join(", "),
        columns.join(", s.")
    );
    let title = "Merge: a snapshot of 1M rows; 30% new, 10% changed, and 5% deleted";
    versus(bench, title, &reset, &job, &job);
}

pub fn read(bench: &Bench) {
    bench.client.run(LINEITEM);
    bench.run(&bench.duckdb(&insert(&bench.lineitem(3))));
    bench.client.run("VACUUM ANALYZE t");
    versus(
        bench,
        "Read: every column of lineitem, 3M rows",
        "",
        SUMMARY,
        SUMMARY,
    );
}
