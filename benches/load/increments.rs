//! What checkpoints save, and what they cost.

use std::path::Path;

use chrono::NaiveDate;

use crate::data::LINEITEM;
use crate::measure::Bench;
use crate::sources::{SMALL, folder};

const DAYS: usize = 365;
const LAST_DAY: &str = "2030-12-31";

fn source(format: &str, location: &str, has_checkpoint: bool) -> String {
    let options = if has_checkpoint {
        "OPTIONS (checkpoint true)"
    } else {
        ""
    };
    format!("CREATE EXTERNAL TABLE s STORED AS {format} LOCATION '{location}' {options};")
}

fn write_year(path: &Path, rows_per_day: usize) {
    let first = NaiveDate::from_ymd_opt(2030, 1, 1).unwrap();
    for (index, day) in first.iter_days().take(DAYS).enumerate() {
        let ids = index * rows_per_day..(index + 1) * rows_per_day;
        let line = |id| format!("{id},{},{}\n", id % 50, id % 5003);
        let lines: String = ids.map(line).collect();
        let folder = path.join(format!("day={day}"));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("sales.csv"), format!("id,shop,cents\n{lines}")).unwrap();
    }
}

pub fn rollup(bench: &Bench) {
    for rows_per_day in [100_000, 1_000_000] {
        rollup_of(bench, rows_per_day);
    }
}

fn rollup_of(bench: &Bench, rows_per_day: usize) {
    let year = bench.input(&format!("year-{rows_per_day}"), |path| {
        write_year(path, rows_per_day)
    });
    let totals = "SELECT day, shop, count(*), sum(cents) FROM s GROUP BY day, shop";
    let job = |has_checkpoint| {
        let source = source("CSV", &year, has_checkpoint);
        bench.pramen(&format!("{source} INSERT OR REPLACE INTO pg.t {totals}"))
    };
    let duckdb = bench.duckdb(&format!(
        "CREATE VIEW s AS FROM '{year}/*/*.csv'; BEGIN; TRUNCATE pg.t; INSERT INTO pg.t {totals}; \
         COMMIT"
    ));
    bench.client.run(
        "DROP TABLE IF EXISTS t; \
         CREATE TABLE t (day date, shop int, sales bigint, cents bigint, PRIMARY KEY (day, shop))",
    );
    bench.run(&job(true));
    bench.compare(
        &format!("Rollup: one new day among 365 folders of {rows_per_day} rows"),
        &format!(
            "DELETE FROM t WHERE day = '{LAST_DAY}'; \
             DELETE FROM pramen.checkpoints WHERE unit LIKE '%day={LAST_DAY}%'"
        ),
        &[
            ("pramen, a rebuild", job(false)),
            ("DuckDB, a rebuild", duckdb),
            ("pramen, with a checkpoint", job(true)),
        ],
    );
}

/// A load with a checkpoint records each file, and learns its content.
pub fn content(bench: &Bench) {
    let parquet = bench.lineitem(3);
    let csv = bench.exported("lineitem-3.csv", &format!("FROM '{parquet}'"));
    for (title, format, location, table) in [
        ("3M rows of CSV", "CSV", csv, LINEITEM),
        ("3M rows of Parquet", "PARQUET", parquet, LINEITEM),
        (
            "10,000 CSV files of 100 rows",
            "CSV",
            folder(bench, 10_000, 100),
            SMALL,
        ),
    ] {
        let job = |has_checkpoint| {
            let source = source(format, &location, has_checkpoint);
            bench.pramen(&format!("{source} INSERT INTO pg.t SELECT * FROM s"))
        };
        bench.compare(
            &format!("Append with a checkpoint: {title}"),
            &format!("DROP SCHEMA IF EXISTS pramen CASCADE; {table}"),
            &[("pramen, without", job(false)), ("pramen, with", job(true))],
        );
    }
}

pub fn history(bench: &Bench) {
    let source = source("CSV", &folder(bench, 1, 100), true);
    let job = |table| bench.pramen(&format!("{source} INSERT INTO pg.{table} SELECT * FROM s"));
    bench.client.run(SMALL);
    bench
        .client
        .run("DROP TABLE IF EXISTS old; CREATE TABLE old (LIKE t)");
    bench.run(&job("t"));
    bench.run(&job("old"));
    bench.client.run(
        "INSERT INTO pramen.checkpoints (target, checkpoint, unit, size, tag, run_id, content) \
         SELECT target, checkpoint, replace(unit, '000000', 'gone-' || n), size, tag, run_id, content \
         FROM pramen.checkpoints, generate_series(1, 1000000) n WHERE target = 'old'::regclass",
    );
    bench.compare(
        "Rerun: nothing new, and one file in the folder",
        "",
        &[
            ("no other file was loaded", job("t")),
            ("1M others were", job("old")),
        ],
    );
    assert_eq!(bench.report()["files_read"], 0);
    bench.client.run("DROP SCHEMA pramen CASCADE");
}
