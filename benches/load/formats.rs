//! Workbooks, archives and documents, beside the Python libraries that usually read them.

use crate::data::LINEITEM;
use crate::measure::{Bench, Line, python_with};

const ORDERS: &str = "DROP TABLE IF EXISTS t; CREATE TABLE t (id bigint, day date, amount \
                      numeric(10,2), quantity int, kind text, note text)";

/// The command that calls a function of `peers.py`, which is the first of `arguments`.
fn python(arguments: &[&str]) -> Line {
    python_with("need_peers", "peers.py", arguments)
}

/// The input `name`, which `function` makes from one `argument`.
fn made_by(bench: &Bench, name: &str, function: &str, argument: &str) -> String {
    bench.input(name, |path| {
        bench.run(&python(&[function, path.to_str().unwrap(), argument]));
    })
}

pub fn workbook(bench: &Bench) {
    for rows in ["1000", "500000"] {
        let file = made_by(bench, &format!("orders-{rows}.xlsx"), "make_workbook", rows);
        let pandas = |engine| python(&["load_workbook", &file, engine, &bench.url]);
        bench.compare(
            &format!("Append: a workbook of {rows} rows"),
            ORDERS,
            &[
                ("pandas with calamine", pandas("calamine")),
                ("pandas with openpyxl", pandas("openpyxl")),
                (
                    "pramen",
                    bench.pramen(&format!("INSERT INTO pg.t FROM '{file}'")),
                ),
            ],
        );
    }
}

pub fn zip(bench: &Bench) {
    let plain = bench.exported("lineitem-3.csv", &format!("FROM '{}'", bench.lineitem(3)));
    let gzip = made_by(bench, "lineitem-3-level-6.csv.gz", "make_gzip", &plain);
    let zip = made_by(bench, "lineitem-3.csv.zip", "make_zip", &plain);
    for (title, reset, job) in [
        ("Append", LINEITEM, "INSERT INTO pg.t SELECT * FROM"),
        ("Sum", "", "SELECT sum(l_quantity) AS total FROM"),
    ] {
        let of = |file: &str| bench.pramen(&format!("{job} '{file}'"));
        bench.compare(
            &format!("{title}: lineitem, 3M rows of compressed CSV"),
            reset,
            &[("pramen, gzip", of(&gzip)), ("pramen, zip", of(&zip))],
        );
    }
}

pub fn pdf(bench: &Bench) {
    for files in ["10", "1000"] {
        let folder = made_by(bench, &format!("pdfs-{files}"), "make_pdfs", files);
        let query = format!(
            "SELECT sum(cardinality(string_to_array(replace(replace(text, chr(10) || chr(10), ' \
             '), \
             chr(10), ' '), ' '))) AS words FROM read_documents('{folder}')"
        );
        bench.compare(
            &format!("Count the words in {files} PDFs of three pages"),
            "",
            &[
                ("pypdf", python(&["count_words", &folder])),
                ("pramen", bench.pramen(&query)),
            ],
        );
    }
}
