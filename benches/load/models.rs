//! How much of a provider's capacity pramen finds, untuned; and how fast it records and reuses
//! answers.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::measure::{Bench, Cost};
use crate::model::{Mock, Reply, Request};
use crate::vendor_batches::Desk;

const LATENCY: Duration = Duration::from_millis(100);
/// Each mock is given this many seconds' worth of work.
const SECONDS: f64 = 20.0;

fn classify(bench: &Bench, model: &str, rows: usize) -> Cost {
    let query = format!(
        "SELECT count(ai.classify('This is support ticket number ' || value, ['billing', \
         'outage'])) AS n FROM generate_series(1, {rows})"
    );
    let (cost, printed) = bench.run(&bench.pramen(&format!("{model} {query}")));
    assert!(printed.ends_with(&format!("n\n{rows}\n")), "{printed}");
    cost
}

fn slowly(request: &Request) -> Reply {
    std::thread::sleep(LATENCY);
    request.answer()
}

fn throttled() -> Reply {
    Reply::error(429, "rate_limit_exceeded")
}

fn at_once(most: usize) -> Mock {
    let busy = AtomicUsize::new(0);
    Mock::new(move |request| {
        match busy.fetch_update(SeqCst, SeqCst, |busy| (busy < most).then_some(busy + 1)) {
            Ok(_) => {
                let reply = slowly(request);
                busy.fetch_sub(1, SeqCst);
                reply
            }
            Err(_) => throttled(),
        }
    })
}

/// A bucket that holds one second's requests.
fn per_minute(requests: f64) -> Mock {
    let rate = requests / 60.0;
    let bucket = Mutex::new((0.0, Instant::now()));
    Mock::new(move |request| {
        let mut bucket = bucket.lock().unwrap();
        let tokens = rate.min(bucket.0 + bucket.1.elapsed().as_secs_f64() * rate);
        *bucket = (
            if tokens < 1.0 { tokens } else { tokens - 1.0 },
            Instant::now(),
        );
        drop(bucket);
        if tokens < 1.0 {
            throttled().with("retry-after", 1)
        } else {
            slowly(request)
        }
    })
}

/// It never refuses: a request waits for the slot that is free soonest.
fn queueing(slots: usize, longest: Arc<AtomicUsize>) -> Mock {
    let free_at = Mutex::new(vec![Instant::now(); slots]);
    Mock::new(move |request| {
        let mut free_at = free_at.lock().unwrap();
        let slot = free_at.iter_mut().min().unwrap();
        *slot = Instant::now().max(*slot) + LATENCY;
        let wait = slot.saturating_duration_since(Instant::now());
        drop(free_at);
        longest.fetch_max(wait.as_millis() as usize, SeqCst);
        std::thread::sleep(wait);
        request.answer()
    })
}

pub fn capacity(bench: &Bench) {
    let longest = Arc::new(AtomicUsize::new(0));
    let mocks = [
        ("6 at once", at_once(6), 60.0),
        ("150 at once", at_once(150), 1500.0),
        ("3,000 a minute", per_minute(3000.0), 50.0),
        ("300 a minute", per_minute(300.0), 5.0),
        (
            "8 slots and a queue",
            queueing(8, Arc::clone(&longest)),
            80.0,
        ),
    ];
    println!(
        "\nModels: mocks that take 100 ms, one round\n{:<34}{:>12}{:>12}{:>12}",
        "", "answers/s", "capacity", "throttled"
    );
    for (name, mock, capacity) in mocks {
        let rows = (capacity * SECONDS).max(200.0);
        let rate = rows / classify(bench, &mock.model("m", ""), rows as usize).seconds;
        println!(
            "  {name:<32}{rate:>12.1}{:>11.1}%{:>11.1}%",
            rate / capacity * 100.0,
            (1.0 - rows / mock.calls() as f64) * 100.0
        );
    }
    println!(
        "  the longest wait in the queue was {} ms",
        longest.load(SeqCst)
    );
}

pub fn instant(bench: &Bench) {
    let cost = classify(bench, &Mock::answering().model("m", ""), 50_000);
    println!(
        "\nModels: an instant mock, one round\n  {:.0} new answers a second, {:.0} MB",
        50_000.0 / cost.seconds,
        cost.megabytes
    );
}

pub fn ledger(bench: &Bench) {
    const ROWS: usize = 1_000_000;
    // Embeddings are bought in bulk, which fills a ledger soonest.
    let mock = Mock::answering();
    println!("\nModels: replay from a ledger of 1M answers, one round");
    for (name, setting) in [("SQLite", ""), ("PostgreSQL", "SET pramen.ledger = 'pg';")] {
        let job = |rows| {
            bench.pramen(&format!(
                "{setting} {} SELECT count(ai.embed('This is support ticket number ' || value)) \
                 FROM generate_series(1, {rows})",
                mock.model("m", "")
            ))
        };
        bench.run(&job(ROWS));
        for rows in [ROWS / 10, ROWS] {
            let cost = bench.run(&job(rows)).0;
            assert_eq!(bench.report()["ai"]["calls"], 0);
            assert_eq!(bench.report()["ai"]["reused"], rows);
            println!(
                "  {name}, {rows} rows: {:.0} a second, {:.0} MB",
                rows as f64 / cost.seconds,
                cost.megabytes
            );
        }
    }
}

pub fn batch(bench: &Bench) {
    println!("\nModels: batches that end at once, one round");
    for provider in ["openai", "anthropic"] {
        for rows in [20_000, 200_000] {
            let desk = Desk::new(provider);
            let cost = classify(bench, &desk.model(""), rows);
            assert_eq!(desk.submitted().len(), rows);
            println!(
                "  {provider}, {rows} rows in {} batches: {:.1} CPU s, {:.0} MB",
                desk.sizes().len(),
                cost.cpu,
                cost.megabytes
            );
        }
    }
}
