//! Text files, many files, and a rerun with nothing new.

use crate::data::LINEITEM;
use crate::delivery::versus;
use crate::measure::Bench;

pub const SMALL: &str =
    "DROP TABLE IF EXISTS t; CREATE TABLE t (id bigint, day date, amount numeric(10,2), note text)";

fn text(bench: &Bench, format: &str) {
    let file = bench.exported(
        &format!("lineitem-3.{}", format.to_lowercase()),
        &format!("FROM '{}'", bench.lineitem(3)),
    );
    let job = format!("INSERT INTO pg.t SELECT * FROM '{file}'");
    versus(
        bench,
        &format!("Append: lineitem, 3M rows of {format}"),
        LINEITEM,
        &job,
        &job,
    );
}

pub fn csv(bench: &Bench) {
    text(bench, "CSV");
}

pub fn json(bench: &Bench) {
    text(bench, "JSON");
}

pub fn folder(bench: &Bench, files: usize, rows: usize) -> String {
    bench.input(&format!("files-{files}"), |path| {
        std::fs::create_dir_all(path).unwrap();
        for file in 0..files {
            let lines = (file * rows..(file + 1) * rows).map(|id| {
                format!(
                    "{id},2030-01-{:02},{}.{:02},note number {id}\n",
                    id % 28 + 1,
                    id % 5000,
                    id % 100
                )
            });
            std::fs::write(
                path.join(format!("{file:06}.csv")),
                format!("id,day,amount,note\n{}", lines.collect::<String>()),
            )
            .unwrap();
        }
    })
}

pub fn small_files(bench: &Bench) {
    let job = format!(
        "INSERT INTO pg.t SELECT * FROM '{}/*.csv'",
        folder(bench, 10_000, 100)
    );
    versus(
        bench,
        "Append: 10,000 CSV files of 100 rows",
        SMALL,
        &job,
        &job,
    );
}

pub fn rerun(bench: &Bench) {
    let folder = folder(bench, 100_000, 1);
    let job = bench.pramen(&format!(
        "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION '{folder}' OPTIONS (checkpoint true); \
         INSERT INTO pg.t SELECT * FROM s"
    ));
    bench.client.run(SMALL);
    bench.run(&job);
    // Asking for a size makes it look at each file, as a listing of units must.
    let listing = ["find", &folder, "-type", "f", "-size", "+1G"]
        .map(str::to_owned)
        .into();
    bench.compare(
        "Rerun: nothing new among 100,000 files",
        "",
        &[("find, with each file's size", listing), ("pramen", job)],
    );
    assert_eq!(bench.report()["files_skipped"], 100_000);
    assert_eq!(bench.report()["files_read"], 0);
}
