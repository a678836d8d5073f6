//! Storing in a spool and draining it, beside a plain file and a direct load.

use std::fs::File;
use std::io::{BufReader, BufWriter};

use pramen::datafusion::arrow::ipc::reader::FileReader;
use pramen::datafusion::arrow::ipc::writer::FileWriter;

use crate::data::LINEITEM;
use crate::measure::{Bench, median};

/// The argument with which this program copies an Arrow file batch by batch, and syncs nothing.
pub const PLAIN_COPY: &str = "--copy-arrow";

pub fn plain_copy(from: &str, to: &str) {
    let batches = FileReader::try_new(BufReader::new(File::open(from).unwrap()), None).unwrap();
    let mut writer =
        FileWriter::try_new(BufWriter::new(File::create(to).unwrap()), &batches.schema()).unwrap();
    for batch in batches {
        writer.write(&batch.unwrap()).unwrap();
    }
    writer.finish().unwrap();
}

pub fn spool(bench: &Bench) {
    let time = |job: &str| bench.run(&bench.pramen(job)).0.seconds;
    let parquet = bench.lineitem(3);
    let input = bench.input("lineitem-3.arrow", |path| {
        time(&format!(
            "COPY (FROM '{parquet}') TO '{}' STORED AS ARROW",
            path.display()
        ));
    });
    let copy = bench.work.join("copy.arrow");
    let own = std::env::current_exe().unwrap();
    let plain = [
        own.to_str().unwrap(),
        PLAIN_COPY,
        &input,
        copy.to_str().unwrap(),
    ]
    .map(str::to_owned)
    .to_vec();
    let store = |durability: &str| {
        time("DROP SPOOL IF EXISTS s CASCADE");
        time(&format!(
            "CREATE SPOOL s OPTIONS (durability '{durability}'); INSERT INTO s FROM '{input}'"
        ))
    };
    let load = |job: &str| {
        bench.reset(LINEITEM);
        (time(job), bench.fingerprint("t"))
    };
    let round = |_| {
        let file = bench.run(&plain).0.seconds;
        std::fs::remove_file(&copy).unwrap();
        let synced = store("power_loss_safe");
        let crash_safe = store("crash_safe");
        let drain = load("CREATE SPOOL s; DRAIN s AS INSERT INTO pg.t FROM s");
        let direct = load(&format!("INSERT INTO pg.t FROM '{input}'"));
        assert_eq!(drain.1, direct.1);
        [file, crash_safe, synced, direct.0, drain.0]
    };
    let rounds: Vec<[f64; 5]> = (0..bench.rounds).map(round).collect();
    let seconds = [0, 1, 2, 3, 4].map(|index| median(rounds.iter().map(|round| round[index])));
    println!(
        "\nSpool: 3 million rows of lineitem, from an Arrow file\n{:<34}{:>9}{:>8}",
        "", "seconds", "speed"
    );
    let names = [
        "to a plain Arrow file",
        "store, crash_safe",
        "store, power_loss_safe",
        "direct load",
        "drain",
    ];
    for (index, name) in names.iter().enumerate() {
        println!(
            "  {name:<32}{:>9.2}{:>7.2}x",
            seconds[index],
            seconds[index / 3 * 3] / seconds[index]
        );
    }

    println!(
        "\nSpool: storing 10,000 batches of 10 rows\n{:<34}{:>9}",
        "  behind a backlog of", "µs each"
    );
    let small = "SET datafusion.execution.batch_size = 10; CREATE SPOOL s; INSERT INTO s FROM \
                 range(100000)";
    for backlog in 0..=10 {
        let seconds = time(small);
        if backlog % 5 == 0 {
            println!(
                "  {:<32}{:>9.0}",
                format!("{} batches", backlog * 10_000),
                seconds * 100.0
            );
        }
    }
    bench
        .client
        .run("DROP TABLE t; CREATE TABLE t (value bigint)");
    println!(
        "  draining all 110,000: {:.2} s",
        time("CREATE SPOOL s; DRAIN s AS INSERT INTO pg.t FROM s")
    );
}
