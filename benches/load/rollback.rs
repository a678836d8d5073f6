//! What undo records cost a write, and how long the undo takes.

use crate::data::LINEITEM;
use crate::measure::Bench;

pub fn rollback(bench: &Bench) {
    let [events, changes, _] = bench.events(2_000_000);
    let cases = [
        (
            "append",
            LINEITEM.to_owned(),
            format!("INSERT INTO pg.t SELECT * FROM '{}'", bench.lineitem(3)),
        ),
        (
            "upsert",
            bench.events_table(Some(&events)),
            format!("INSERT OR REPLACE INTO pg.t SELECT * FROM '{changes}'"),
        ),
        (
            "overwrite",
            bench.events_table(Some(&events)),
            format!("INSERT OVERWRITE pg.t SELECT * FROM '{events}'"),
        ),
    ];
    println!(
        "\nRollback: the writes above, in seconds\n{:<34}{:>9}{:>9}{:>9}{:>9}{:>9}",
        "", "off", "on", "on/off", "undo", "undo/on"
    );
    for (name, reset, job) in cases {
        let time = |is_on: bool| {
            bench
                .run_after(
                    &reset,
                    &bench.pramen(&format!("SET pramen.rollback = {is_on}; {job}")),
                )
                .0
                .seconds
        };
        let round = |_| {
            let off = time(false);
            let on = time(true);
            let report = bench.report();
            let undo = [
                env!("CARGO_BIN_EXE_pramen"),
                "rollback",
                report["run_id"].as_str().unwrap(),
                "--database",
                &bench.url,
            ];
            [
                off,
                on,
                bench.run(&undo.map(str::to_owned).into()).0.seconds,
            ]
        };
        let rounds: Vec<[f64; 3]> = (0..bench.rounds).map(round).collect();
        let [off, on, undo] =
            [0, 1, 2].map(|index| crate::measure::median(rounds.iter().map(|round| round[index])));
        println!(
            "  {name:<32}{off:>9.2}{on:>9.2}{:>8.2}x{undo:>9.2}{:>8.2}x",
            on / off,
            undo / on
        );
    }
}
