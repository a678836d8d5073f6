//! Each way of writing to PostgreSQL, and reading from it.

use crate::data::LINEITEM;
use crate::measure::Bench;

const ROWS: usize = 2_000_000;
const SUMMARY: &str = "SELECT count(*) AS n, max(l_orderkey + l_partkey + l_suppkey + l_linenumber) AS a, sum(l_quantity + l_extendedprice + l_discount + l_tax) AS b,
    max(greatest(l_shipdate, l_commitdate, l_receiptdate)) AS c, sum(length(l_returnflag) + length(l_linestatus) + length(l_shipinstruct) + length(l_shipmode) + length(l_comment)) AS d FROM pg.t";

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
        ("limit, one connection", bench.psql(&format!(r"\copy t FROM '{encoded}' (FORMAT binary)"))),
        ("pramen", bench.pramen(&job)),
        ("pramen, connections = 2", bench.pramen(&format!("SET pramen.connections = 2; {job}"))),
    ];
    bench.compare("Append: lineitem, 3M rows of Parquet, no index", LINEITEM, &contenders);
}

/// Compares the two on one job, or on each one's way of saying it.
pub fn versus(bench: &Bench, title: &str, reset: &str, duckdb: &str, pramen: &str) {
    bench.compare(title, reset, &[("DuckDB", bench.duckdb(duckdb)), ("pramen", bench.pramen(pramen))]);
}

pub fn create(bench: &Bench) {
    let job = format!("CREATE TABLE pg.t AS SELECT * FROM '{}'", bench.lineitem(3));
    versus(bench, "CREATE TABLE AS: lineitem, 3M rows", "DROP TABLE IF EXISTS t", &job, &job);
}

pub fn overwrite(bench: &Bench) {
    let [events, ..] = bench.events(ROWS);
    let duckdb = format!("BEGIN; CALL postgres_execute('pg', 'TRUNCATE t'); {}; COMMIT", insert(&events));
    versus(
        bench,
        "Overwrite: 2M rows, three indexes",
        &bench.events_table(None),
        &duckdb,
        &format!("INSERT OVERWRITE pg.t SELECT * FROM '{events}'"),
    );
}

pub fn upsert(bench: &Bench) {
    let [events, changes, replay] = bench.events(ROWS);
    let reset = bench.events_table(Some(&events));
    for (title, file) in [
        ("Upsert: 1M rows into 2M; 30% new, 10% changed, 60% the same", changes),
        ("Replay: 1M unchanged rows into 2M", replay),
    ] {
        let merge = format!(
            "MERGE INTO pg.t USING '{file}' s ON t.id = s.id WHEN MATCHED THEN UPDATE SET account = s.account, kind = s.kind, amount = s.amount, score = s.score, \"at\" = s.\"at\", note = s.note WHEN NOT MATCHED THEN INSERT"
        );
        versus(bench, title, &reset, &merge, &format!("INSERT OR REPLACE INTO pg.t SELECT * FROM '{file}'"));
    }
}

pub fn read(bench: &Bench) {
    bench.client.run(LINEITEM);
    bench.run(&bench.duckdb(&insert(&bench.lineitem(3))));
    bench.client.run("VACUUM ANALYZE t");
    versus(bench, "Read: every column of lineitem, 3M rows", "", SUMMARY, SUMMARY);
}

/// pramen's memory in each mode, at one size and at ten times that.
pub fn tenfold(bench: &Bench) {
    let peaks = |scale: usize| {
        let (lineitem, [events, changes, _]) = (bench.lineitem(3 * scale as u32), bench.events(ROWS / 4 * scale));
        let cases = [
            ("append", LINEITEM.to_owned(), insert(&lineitem)),
            ("read", String::new(), SUMMARY.to_owned()),
            (
                "append, connections = 2",
                LINEITEM.to_owned(),
                format!("SET pramen.connections = 2; {}", insert(&lineitem)),
            ),
            ("CREATE TABLE AS", "DROP TABLE t".to_owned(), format!("CREATE TABLE pg.t AS SELECT * FROM '{lineitem}'")),
            ("overwrite", bench.events_table(None), format!("INSERT OVERWRITE pg.t SELECT * FROM '{events}'")),
            ("upsert", String::new(), format!("INSERT OR REPLACE INTO pg.t SELECT * FROM '{changes}'")),
            (
                "update",
                String::new(),
                format!("UPDATE pg.t SET note = s.note FROM '{changes}' s WHERE t.id = s.id AND t.note <> s.note"),
            ),
            ("delete", String::new(), format!("DELETE FROM pg.t WHERE id IN (SELECT id FROM '{changes}')")),
        ];
        cases.map(|(name, reset, job)| {
            bench.client.run(&reset);
            (name, bench.run(&bench.pramen(&job)).0)
        })
    };
    println!(
        "\nTen times the rows (lineitem 3M and 30M; events 0.5M and 5M), one round\n{:<34}{:>16}{:>18}",
        "", "MB", "seconds"
    );
    for ((name, small), (_, large)) in peaks(1).into_iter().zip(peaks(10)) {
        println!(
            "  {name:<32}{:>8.0}{:>8.0}{:>9.2}{:>9.2}",
            small.megabytes, large.megabytes, small.seconds, large.seconds
        );
    }
}
