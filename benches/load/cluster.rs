//! Workers on this machine: what they gain when each one's calls are capped, and what they cost
//! when the cores are the limit.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::data::LINEITEM;
use crate::measure::{Bench, Line, median};
use crate::model::Mock;

const TOKEN: (&str, &str) = ("PRAMEN_CLUSTER_TOKEN", "token-of-the-benchmark");

struct Worker(Child, String);

impl Worker {
    fn start(bench: &Bench) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_pramen"));
        command
            .args(["worker", "--listen", "127.0.0.1:0"])
            .envs([TOKEN, ("DATABASE_URL", &bench.url)]);
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stderr.as_mut().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        Self(child, line.replace("listening on ", ""))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

pub fn cluster(bench: &Bench) {
    let workers = [(); 3].map(|()| Worker::start(bench));
    let on = |count: usize, job: &str| -> Line {
        let urls: Vec<&str> = workers[..count]
            .iter()
            .map(|worker| worker.1.as_str())
            .collect();
        let job = bench.pramen(&format!("SET pramen.workers = '{}'; {job}", urls.join(",")));
        [
            vec!["env".to_owned(), format!("{}={}", TOKEN.0, TOKEN.1)],
            job,
        ]
        .concat()
    };
    let mock = Mock::new(|request| {
        std::thread::sleep(Duration::from_millis(100));
        request.answer()
    });
    let tickets = bench.exported(
        "tickets.csv",
        "SELECT range AS id, 'This is support ticket number ' || range AS body FROM range(1200)",
    );
    let job = format!(
        "SET pramen.ledger = 'pg'; {} CREATE OR REPLACE TABLE pg.t AS SELECT id, \
         ai.classify(body, ['billing', 'outage']) AS topic FROM '{tickets}'",
        mock.model("m", ", max_concurrency 8")
    );
    let seconds = |count| {
        median((0..bench.rounds).map(|_| {
            bench.client.run("DROP SCHEMA IF EXISTS pramen CASCADE");
            let seconds = bench.run(&on(count, &job)).0.seconds;
            assert_eq!(bench.report()["ai"]["calls"], 1200);
            seconds
        }))
    };
    let one = seconds(1);
    let three = seconds(3);
    println!(
        "\nCluster: 1,200 calls of 100 ms, 8 at once for each worker\n  1 worker {one:.2} s, 3 \
         workers {three:.2} s: {:.2}x",
        one / three
    );

    let parquet = bench.lineitem(3);
    let folder = bench.input("lineitem-3-parts", |path| {
        let copy = format!(
            "COPY (SELECT *, l_orderkey % 12 AS part FROM '{parquet}') TO '{}' (FORMAT csv, \
             PARTITION_BY part)",
            path.display()
        );
        bench.run(&bench.duckdb(&copy));
    });
    let query = format!(
        "SELECT count(*), max(n) FROM (SELECT l_partkey, count(DISTINCT md5(l_comment)) AS n FROM \
         '{folder}/**/*.csv' GROUP BY 1)"
    );
    let load = format!("INSERT INTO pg.t BY NAME SELECT * EXCEPT (part) FROM '{folder}/**/*.csv'");
    for (title, reset, job) in [("an aggregate", "", query), ("an append", LINEITEM, load)] {
        let contenders = [
            ("alone", on(0, &job)),
            ("3 workers (CPU: coordinator's)", on(3, &job)),
        ];
        bench.compare(
            &format!("Cluster: {title} of 3M rows in 12 CSV files"),
            reset,
            &contenders,
        );
    }
}
