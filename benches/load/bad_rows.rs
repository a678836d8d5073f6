//! A load with bad rows among its good ones, beside the load of the good ones alone.

use crate::data::LINEITEM;
use crate::measure::Bench;

/// About 1,000 of lineitem's 3M rows.
const IS_BAD: &str = "hash(l_orderkey, l_linenumber) % 3000 = 0";

pub fn scattered(bench: &Bench) {
    let all = bench.lineitem(3);
    let clean = bench.exported(
        "lineitem-good.parquet",
        &format!("FROM '{all}' WHERE NOT ({IS_BAD})"),
    );
    let dirty = bench.exported(
        "lineitem-with-bad.parquet",
        &format!(
            "SELECT * REPLACE (if({IS_BAD}, -l_suppkey, l_suppkey) AS l_suppkey) FROM '{all}'"
        ),
    );
    let load = |file: &str| format!("INSERT INTO pg.t SELECT * FROM '{file}'");
    let lenient = |file| bench.pramen(&format!("SET pramen.max_rejects = 2000; {}", load(file)));
    let contenders = [
        ("pramen, good rows", bench.pramen(&load(&clean))),
        ("the same with max_rejects", lenient(&clean)),
        ("pramen, with 1,000 bad rows", lenient(&dirty)),
        ("DuckDB, good rows", bench.duckdb(&load(&clean))),
    ];
    let suppliers = "DROP TABLE IF EXISTS suppliers; \
        CREATE TABLE suppliers AS SELECT generate_series(1, 5000)::bigint AS id; \
        ALTER TABLE suppliers ADD PRIMARY KEY (id); ANALYZE suppliers";
    for (name, constraint) in [
        ("a check", "CHECK (l_suppkey > 0)"),
        (
            "a foreign key",
            "FOREIGN KEY (l_suppkey) REFERENCES suppliers",
        ),
    ] {
        bench.compare(
            &format!("Bad rows: lineitem, 3M rows of Parquet, {name}"),
            &format!("{LINEITEM}; {suppliers}; ALTER TABLE t ADD {constraint}"),
            &contenders,
        );
    }
}
