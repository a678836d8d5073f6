//! Small jobs, near and far.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use crate::data::LINEITEM;
use crate::measure::{Bench, Line};

const ROUND_TRIP: Duration = Duration::from_millis(20);
const TABLE: &str = "DROP TABLE IF EXISTS t; CREATE TABLE t (id bigint PRIMARY KEY, note text)";

/// How often a client has spoken first, or after an answer.
static ROUND_TRIPS: AtomicUsize = AtomicUsize::new(0);
static IS_ANSWERED: AtomicBool = AtomicBool::new(true);

/// The port of a relay to `server` that delays each direction by half a round trip.
fn far_away(server: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let relay = |mut from: TcpStream, mut to: TcpStream, is_request: bool| {
        let (sender, receiver) = std::sync::mpsc::sync_channel::<(Instant, Vec<u8>)>(64);
        to.set_nodelay(true).unwrap();
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 18];
            while let Ok(count @ 1..) = from.read(&mut buffer)
                && sender
                    .send((Instant::now() + ROUND_TRIP / 2, buffer[..count].to_vec()))
                    .is_ok()
            {
                // Five bytes are its goodbye, which has no answer.
                if is_request && count > 5 && IS_ANSWERED.swap(false, SeqCst) {
                    ROUND_TRIPS.fetch_add(1, SeqCst);
                }
            }
        });
        std::thread::spawn(move || {
            let _ = receiver.iter().try_for_each(|(due, bytes)| {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                IS_ANSWERED.fetch_or(!is_request, SeqCst);
                to.write_all(&bytes)
            });
            to.shutdown(Shutdown::Both)
        });
    };
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(("127.0.0.1", server)).unwrap();
            relay(
                client.try_clone().unwrap(),
                server.try_clone().unwrap(),
                true,
            );
            relay(server, client, false);
        }
    });
    port
}

pub fn small_jobs(bench: &Bench) {
    let file = bench.exported(
        "notes.csv",
        "SELECT range AS id, md5(range::text) AS note FROM range(1000)",
    );
    let append = format!("INSERT INTO pg.t FROM '{file}'");
    let half = format!("{TABLE}; INSERT INTO t SELECT generate_series(0, 499), 'old'");
    let merge = format!(
        "MERGE INTO pg.t USING '{file}' s ON t.id = s.id WHEN MATCHED THEN UPDATE SET note = \
         s.note WHEN NOT MATCHED THEN INSERT"
    );
    let upsert = append.replace("INTO", "OR REPLACE INTO");
    let large = format!("INSERT INTO pg.t FROM '{}'", bench.lineitem(3));
    let read = "SELECT count(*) AS n, max(note) AS m FROM pg.t".to_owned();
    let cases = [
        ("append 1,000 rows", TABLE, &append, &append),
        ("upsert 1,000 rows", &half, &merge, &upsert),
        ("read them", "", &read, &read),
    ];
    let far = format!(":{}/", far_away(bench.port));
    let moved = |line: Line| {
        line.iter()
            .map(|part| part.replace(&format!(":{}/", bench.port), &far))
            .collect()
    };
    bench.compare(
        "Small: SELECT 1",
        "",
        &[
            ("DuckDB", bench.duckdb("SELECT 1 AS n")),
            ("pramen", bench.pramen("SELECT 1 AS n")),
        ],
    );
    for (title, reset, duckdb, pramen) in cases {
        bench.compare(
            &format!("Small: {title}"),
            reset,
            &[
                ("DuckDB", bench.duckdb(duckdb)),
                ("pramen", bench.pramen(pramen)),
            ],
        );
    }
    for (title, reset, duckdb, pramen) in
        cases
            .into_iter()
            .chain([("append lineitem, 3M rows", LINEITEM, &large, &large)])
    {
        bench.compare(
            &format!("20 ms away: {title}"),
            reset,
            &[
                ("DuckDB", moved(bench.duckdb(duckdb))),
                ("pramen", moved(bench.pramen(pramen))),
            ],
        );
    }
    let source = format!(
        "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION '{file}' OPTIONS (checkpoint true)"
    );
    let checkpointed = format!("{source}; INSERT INTO pg.t FROM s");
    bench.client.run(TABLE);
    bench.run(&bench.pramen(&checkpointed));
    println!("\nRound trips, with four to connect and log in");
    for (title, reset, _, job) in
        cases
            .into_iter()
            .chain([("append with a checkpoint", TABLE, &append, &checkpointed)])
    {
        bench.client.run(reset);
        ROUND_TRIPS.store(0, SeqCst);
        IS_ANSWERED.store(true, SeqCst);
        bench.run(&moved(bench.pramen(job)));
        println!("  {title:<32}{:>9}", ROUND_TRIPS.load(SeqCst));
    }
}
