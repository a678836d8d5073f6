//! pramen, DuckDB and the server's own limit, on the same work in one run. See docs/benchmarks.md.
//!
//! `cargo bench` runs every case; `cargo bench -- csv upsert` runs those whose names contain a
//! word.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod bad_rows;
mod cluster;
mod data;
mod delivery;
mod embedding;
mod formats;
mod increments;
mod interfaces;
mod measure;
#[path = "../../tests/support/model.rs"]
pub mod model;
mod models;
mod rollback;
#[path = "../../tests/support/server.rs"]
pub mod server;
mod shapes;
mod small;
mod sources;
mod spools;
#[path = "../../tests/support/vendor.rs"]
pub mod vendor;
#[path = "../../tests/support/vendor_batches.rs"]
pub mod vendor_batches;

use self::measure::Bench;

type Case = fn(&Bench);

const CASES: [(&str, Case); 30] = [
    ("append", delivery::append),
    ("create", delivery::create),
    ("overwrite", delivery::overwrite),
    ("upsert", delivery::upsert),
    ("merge", delivery::merge_snapshot),
    ("bad-rows", bad_rows::scattered),
    ("read", delivery::read),
    ("rollback", rollback::rollback),
    ("spool", spools::spool),
    ("csv", sources::csv),
    ("json", sources::json),
    ("workbook", formats::workbook),
    ("zip", formats::zip),
    ("pdf", formats::pdf),
    ("small-files", sources::small_files),
    ("rerun", sources::rerun),
    ("rollup", increments::rollup),
    ("content", increments::content),
    ("history", increments::history),
    ("shapes", shapes::large),
    ("bucket", shapes::bucket),
    ("small-jobs", small::small_jobs),
    ("capacity", models::capacity),
    ("instant", models::instant),
    ("ledger", models::ledger),
    ("batch", models::batch),
    ("local", embedding::local),
    ("cluster", cluster::cluster),
    ("interfaces", interfaces::interfaces),
    ("growth", shapes::growth),
];

fn main() {
    let arguments: Vec<String> = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench")
        .collect();
    if let Some(command) = arguments.strip_prefix(&[measure::WRAPPER.to_owned()]) {
        return measure::wrap(command);
    }
    if let Some([from, to]) = arguments.strip_prefix(&[spools::PLAIN_COPY.to_owned()]) {
        return spools::plain_copy(from, to);
    }
    let bench = Bench::new();
    for (name, case) in CASES {
        if arguments.is_empty() || arguments.iter().any(|word| name.contains(word)) {
            case(&bench);
        }
    }
}
