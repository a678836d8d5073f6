//! Small jobs, near and far; and the same work through each interface.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use pramen::datafusion::prelude::SessionContext;
use pramen::{Config, Events};

use crate::data::LINEITEM;
use crate::measure::{Bench, Line, median};
use crate::server::RUNTIME;

const ROUND_TRIP: Duration = Duration::from_millis(20);
const TABLE: &str = "DROP TABLE IF EXISTS t; CREATE TABLE t (id bigint PRIMARY KEY, note text)";

/// The port of a relay to `server` that delays each direction by half a round trip.
fn far_away(server: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let relay = |mut from: TcpStream, mut to: TcpStream| {
        let (sender, receiver) = std::sync::mpsc::sync_channel::<(Instant, Vec<u8>)>(64);
        to.set_nodelay(true).unwrap();
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 18];
            while let Ok(count @ 1..) = from.read(&mut buffer)
                && sender.send((Instant::now() + ROUND_TRIP / 2, buffer[..count].to_vec())).is_ok()
            {}
        });
        std::thread::spawn(move || {
            let _ = receiver.iter().try_for_each(|(due, bytes)| {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                to.write_all(&bytes)
            });
            to.shutdown(Shutdown::Both)
        });
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(("127.0.0.1", server)).unwrap();
            relay(client.try_clone().unwrap(), server.try_clone().unwrap());
            relay(server, client);
        }
    });
    port
}

pub fn small_jobs(bench: &Bench) {
    let file = bench.exported("notes.csv", "SELECT range AS id, md5(range::text) AS note FROM range(1000)");
    let (append, half) = (
        format!("INSERT INTO pg.t FROM '{file}'"),
        format!("{TABLE}; INSERT INTO t SELECT generate_series(0, 499), 'old'"),
    );
    let merge = format!(
        "MERGE INTO pg.t USING '{file}' s ON t.id = s.id WHEN MATCHED THEN UPDATE SET note = s.note WHEN NOT MATCHED THEN INSERT"
    );
    let (upsert, large) =
        (append.replace("INTO", "OR REPLACE INTO"), format!("INSERT INTO pg.t FROM '{}'", bench.lineitem(3)));
    let read = "SELECT count(*) AS n, max(note) AS m FROM pg.t".to_owned();
    let cases = [
        ("append 1,000 rows", TABLE, &append, &append),
        ("upsert 1,000 rows", &half, &merge, &upsert),
        ("read them", "", &read, &read),
    ];
    let far = format!(":{}/", far_away(bench.port));
    let moved = |line: Line| line.iter().map(|part| part.replace(&format!(":{}/", bench.port), &far)).collect();
    bench.compare(
        "Small: SELECT 1",
        "",
        &[("DuckDB", bench.duckdb("SELECT 1 AS n")), ("pramen", bench.pramen("SELECT 1 AS n"))],
    );
    for (title, reset, duckdb, pramen) in cases {
        bench.compare(
            &format!("Small: {title}"),
            reset,
            &[("DuckDB", bench.duckdb(duckdb)), ("pramen", bench.pramen(pramen))],
        );
    }
    for (title, reset, duckdb, pramen) in
        cases.into_iter().chain([("append lineitem, 3M rows", LINEITEM, &large, &large)])
    {
        bench.compare(
            &format!("20 ms away: {title}"),
            reset,
            &[("DuckDB", moved(bench.duckdb(duckdb))), ("pramen", moved(bench.pramen(pramen)))],
        );
    }
}

pub fn interfaces(bench: &Bench) {
    let large = bench.lineitem(3);
    let small = bench.exported("lineitem-1000.parquet", &format!("FROM '{large}' LIMIT 1000"));
    println!("\nInterfaces: appending lineitem, in seconds\n{:<34}{:>9}{:>9}{:>9}", "", "job", "prompt", "library");
    for (rows, file) in [("1,000", small), ("3M", large)] {
        let path = bench.data.join(file).display().to_string();
        let insert = format!("INSERT INTO pg.t FROM '{path}';");
        let job = || bench.run(&bench.pramen(&insert)).0.seconds;
        // `script` gives it a terminal.
        let prompt = || {
            let mut child = std::process::Command::new("script")
                .args(["-qec", env!("CARGO_BIN_EXE_pramen"), "/dev/null"])
                .envs([("HOME", bench.work.to_str().unwrap()), ("TERM", "dumb")])
                .stdin(std::process::Stdio::piped())
                .stdout(std::process::Stdio::piped())
                .spawn()
                .unwrap();
            let mut keyboard = child.stdin.take().unwrap();
            writeln!(keyboard, "ATTACH '{}' AS pg;\n\\timing\n{insert}\n\\q", bench.url).unwrap();
            let screen = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
            screen.rsplit("time: ").next().unwrap().split(' ').next().unwrap().parse::<f64>().unwrap() / 1e3
        };
        let library = || {
            let started = Instant::now();
            let (context, config) = (SessionContext::new(), Config::default().with_database("pg", &bench.url));
            let pramen = pramen::install(&context, config, Events::default()).unwrap();
            let reports = RUNTIME.block_on(pramen.run(&pramen::Job::new(&insert), &mut Vec::new()));
            assert_eq!(reports[0].error, None);
            RUNTIME.block_on(pramen.close());
            started.elapsed().as_secs_f64()
        };
        let round = |_| {
            [&job as &dyn Fn() -> f64, &prompt, &library].map(|load| {
                bench.client.run(LINEITEM);
                bench.client.run("CHECKPOINT");
                let seconds = load();
                assert_ne!(bench.client.run("SELECT 1 FROM t LIMIT 1"), "");
                seconds
            })
        };
        let rounds: Vec<[f64; 3]> = (0..bench.rounds).map(round).collect();
        let [job, prompt, library] = [0, 1, 2].map(|index| median(rounds.iter().map(|round| round[index])));
        println!("  {:<32}{job:>9.3}{prompt:>9.3}{library:>9.3}", format!("{rows} rows"));
    }
}
