//! Tests of the real binary against real servers. One program, because each would link DataFusion
//! again.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

#[path = "../support/model.rs"]
mod model;
#[path = "../support/proxy.rs"]
mod proxy;
#[path = "../support/sandbox.rs"]
mod sandbox;
#[path = "../support/server.rs"]
mod server;
#[path = "../support/terminal.rs"]
mod terminal;
#[path = "../support/vendor.rs"]
mod vendor;
#[path = "../support/vendor_batches.rs"]
mod vendor_batches;
#[path = "../support/workers.rs"]
mod workers;

mod altered;
mod archives;
mod batches;
mod calls;
mod campaign;
mod checkpoints;
mod cluster;
mod command_line;
mod connections;
mod csv_shapes;
mod delivery_order;
mod dialect;
mod encoding;
mod examples;
mod export;
mod feeds;
mod files;
mod functions;
mod hosting;
mod increments;
mod ledgers;
mod local_model;
mod memory;
mod memory_tables;
mod model_faults;
mod models;
mod object_store;
mod parquet_writers;
mod planning;
mod prompt;
mod providers;
mod reading;
mod resets;
mod rollback;
mod runs;
mod server_sql;
mod silence;
mod sources;
mod spending;
mod spools;
mod sql;
mod stored;
mod tables;
mod two_phase;
mod values;
mod waits;
mod watch;

use std::io::Write;

use self::sandbox::{Sandbox, wait_for};

/// A CSV file's text: `header`, then `row` of each number.
fn csv(header: &str, numbers: std::ops::Range<usize>, row: impl Fn(usize) -> String) -> String {
    std::iter::once(header.to_owned())
        .chain(numbers.map(row))
        .map(|line| line + "\n")
        .collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder
        .write_all(bytes)
        .and_then(|()| encoder.finish())
        .unwrap()
}

/// The number in the environment variable `name`, or else `usual`.
fn number_from_environment(name: &str, usual: u64) -> u64 {
    std::env::var(name).map_or(usual, |value| value.parse().unwrap())
}

/// Writes `columns` as an Arrow file, or else as Parquet.
fn write_columns(
    sandbox: &Sandbox,
    name: &str,
    columns: Vec<(&str, pramen::datafusion::arrow::array::ArrayRef)>,
) {
    use pramen::datafusion::{arrow, parquet};
    let batch = arrow::array::RecordBatch::try_from_iter(columns).unwrap();
    let mut bytes = Vec::new();
    if name.ends_with(".arrow") {
        let mut writer =
            arrow::ipc::writer::FileWriter::try_new(&mut bytes, &batch.schema()).unwrap();
        writer.write(&batch).and_then(|()| writer.finish()).unwrap();
    } else {
        let mut writer =
            parquet::arrow::ArrowWriter::try_new(&mut bytes, batch.schema(), None).unwrap();
        writer.write(&batch).and_then(|()| writer.close()).unwrap();
    }
    sandbox.write(name, bytes);
}
