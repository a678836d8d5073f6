//! A mixed job through random faults. After each, it must leave what an undisturbed twin leaves.
//! `scripts/campaign` runs the long form.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::model::{Mock, Reply};
use crate::object_store::with_s3;
use crate::proxy::Proxy;
use crate::sandbox::Outcome;
use crate::server::{Client, Server, scratch};
use crate::{Sandbox, csv, wait_for};

const IN_FLIGHT: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(2);
const TABLES: &str =
    "CREATE TABLE tickets (id int PRIMARY KEY, body text, topic text); CREATE TABLE events (version int, reply text)";
const CONTENTS: &str =
    "SELECT count(*), md5(string_agg(concat_ws('|', id, body, topic), ',' ORDER BY id)) FROM tickets;
    SELECT count(*), md5(string_agg(concat_ws('|', version, reply), ',' ORDER BY version)) FROM events";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    DatabaseCrash,
    DatabaseCut,
    BucketCut,
    ProviderError,
    ProviderHang,
    /// Files cannot grow past some size.
    NoRoomForFiles,
    /// From some write on, SQLite's fail with `ENOSPC`.
    NoRoomForRecords,
}

const FAULTS: [Fault; 9] = {
    use Fault::*;
    [Kill, DatabaseCrash, DatabaseCut, Kill, BucketCut, ProviderError, ProviderHang, NoRoomForFiles, NoRoomForRecords]
};

fn job(mock: &Mock, ledger: &str) -> String {
    let model = mock.model("m", &format!(", max_concurrency {IN_FLIGHT}, max_attempts 2, timeout '{TIMEOUT:?}'"));
    format!(
        "SET pramen.rollback = true; SET pramen.ledger = '{ledger}'; {model}
        CREATE EXTERNAL TABLE inbox STORED AS CSV LOCATION 's3://bucket/in/' OPTIONS (checkpoint true);
        INSERT OR REPLACE INTO pg.tickets SELECT id, body, ai.classify(body, ['a', 'b', 'c']) FROM inbox ORDER BY version;
        COMMIT;
        CREATE SPOOL outbox;
        INSERT INTO outbox SELECT version, ai.generate(body, 're: ') AS reply, repeat(body, 200) AS bulk,
            CASE id % 3 WHEN 0 THEN 'high' END AS priority FROM inbox;
        DRAIN outbox AS INSERT INTO pg.events SELECT version, reply FROM outbox"
    )
}

/// A provider that misbehaves for a range of its requests, and bills those that it answers, however late.
#[derive(Default)]
struct Provider {
    trouble: Mutex<Option<(std::ops::Range<usize>, Option<u16>)>>,
    billed: Mutex<Vec<String>>,
    errors: AtomicUsize,
    hangs: AtomicUsize,
}

impl Provider {
    fn mock(self: Arc<Self>) -> Mock {
        Mock::new(move |request| {
            let trouble = self.trouble.lock().unwrap().clone().filter(|(range, _)| range.contains(&request.number));
            if let Some((_, Some(status))) = trouble {
                self.errors.fetch_add(1, SeqCst);
                return Reply::error(status, "trouble");
            }
            self.billed.lock().unwrap().push(request.text.clone());
            self.hangs.fetch_add(usize::from(trouble.is_some()), SeqCst);
            std::thread::sleep(if trouble.is_some() { TIMEOUT * 2 } else { Duration::from_millis(2) });
            request.answer()
        })
    }
}

fn connect(server: &Server) -> Client {
    let mut client = None;
    wait_for("the server to recover", || {
        client = Client::try_connect(&server.url("postgres")).ok();
        client.is_some()
    });
    client.unwrap()
}

/// The death of one backend has the server end all the others, and recover from its log.
fn crash(server: &Server) {
    let (victim, witness) = (connect(server), connect(server));
    kill(Pid::from_raw(victim.run("SELECT pg_backend_pid()").parse().unwrap()), Signal::SIGKILL).unwrap();
    wait_for("the crash", || witness.try_run("SELECT").is_err());
    connect(server);
}

#[test]
fn after_each_fault_the_tables_are_those_of_an_undisturbed_job() {
    let number = |name, usual| std::env::var(name).map_or(usual, |value: String| value.parse().unwrap());
    let (wanted, seed) = (number("PRAMEN_FAULTS", 12), number("PRAMEN_SEED", 1));
    let (mut random, server) = (Rng::with_seed(seed), Server::start(&scratch("campaign"), &[("fsync", "off")]));
    let ((sandbox, bucket, _s3), database) = (with_s3("SELECT"), Proxy::to(server.port));
    sandbox.attach(&server.url("postgres").replace(&format!(":{}/", server.port), &format!(":{}/", database.port)));
    connect(&server).run(TABLES);
    let (mut twin, provider) = (Sandbox::with(TABLES), Arc::new(Provider::default()));
    twin.environment.clone_from(&sandbox.environment);
    let (mock, twins_mock) = (Arc::clone(&provider).mock(), Arc::new(Provider::default()).mock());
    // Of each kind: those that struck, the runs that they failed, and the answers bought twice.
    let mut counts = BTreeMap::<Fault, [usize; 3]>::new();
    for round in 0.. {
        if counts.values().map(|counts| counts[0] as u64).sum::<u64>() >= wanted {
            break;
        }
        for file in 2 * round..2 * round + 2 {
            let row = |version| format!("{},{version},text {version}", version * 7919 % 101);
            sandbox
                .write(&format!("s3/bucket/in/{file:05}.csv"), csv("id,version,body", file * 15..file * 15 + 15, row));
        }
        let (fault, ledger, started) =
            (FAULTS[round % FAULTS.len()], ["", "", "pg"][random.usize(..3)], Instant::now());
        twin.ok(&job(&twins_mock, ledger));
        let (moment, job) = (started.elapsed().mul_f64(random.f64()), job(&mock, ledger));
        let first = mock.calls() + random.usize(..60);
        *provider.trouble.lock().unwrap() = match fault {
            Fault::ProviderError => {
                Some((first..first + random.usize(1..12), Some([0, 429, 500, 503, 401][random.usize(..5)])))
            }
            Fault::ProviderHang => Some((first..first + random.usize(1..7), None)),
            _ => None,
        };
        let before = match fault {
            Fault::NoRoomForFiles => format!("trap '' XFSZ; ulimit -f {}; exec", random.usize(1..200)),
            Fault::NoRoomForRecords => {
                format!(
                    "exec strace -f --seccomp-bpf -o /dev/null -e trace=pwrite64 -e inject=pwrite64:error=ENOSPC:when={}+",
                    random.usize(1..40)
                )
            }
            _ => "exec".to_owned(),
        };
        let mut child = sandbox.wrapped(&before, &["sql", "-c", &job]).spawn().unwrap();
        std::thread::sleep(moment);
        let mut has_struck = child.try_wait().unwrap().is_none();
        match fault {
            Fault::Kill => child.kill().unwrap(),
            Fault::DatabaseCrash => crash(&server),
            Fault::DatabaseCut | Fault::BucketCut => {
                let proxy = if fault == Fault::BucketCut { &bucket } else { &database };
                proxy.go_down();
                std::thread::sleep(moment);
                proxy.come_back();
            }
            _ => has_struck = false,
        }
        let faulted = Outcome::of(child.wait_with_output().unwrap());
        let context = format!("seed {seed}, round {round}, {fault:?}, ledger '{ledger}':\n{}", faulted.stderr);
        assert!(
            matches!((faulted.code, fault), (Some(0 | 4), _) | (None, Fault::Kill)),
            "{:?}, {context}",
            faulted.code
        );
        *provider.trouble.lock().unwrap() = None;
        let recovery = sandbox.run(&job);
        assert_eq!(recovery.code, Some(0), "{context}{}", recovery.stderr);
        assert_eq!(connect(&server).run(CONTENTS), twin.sql(CONTENTS), "{context}");

        let (billed, hangs) = (std::mem::take(&mut *provider.billed.lock().unwrap()), provider.hangs.swap(0, SeqCst));
        let twice = billed.len() - billed.iter().collect::<HashSet<_>>().len();
        let in_flight = match fault {
            Fault::ProviderHang => hangs,
            Fault::ProviderError | Fault::BucketCut => 0,
            Fault::DatabaseCrash | Fault::DatabaseCut if ledger.is_empty() => 0,
            _ => IN_FLIGHT,
        };
        assert!(twice <= in_flight, "{twice} answers were bought twice: {context}");
        let has_failed = faulted.code != Some(0);
        let has_struck = has_struck || has_failed || hangs + provider.errors.swap(0, SeqCst) > 0;
        let all = counts.entry(fault).or_default();
        *all = [all[0] + usize::from(has_struck), all[1] + usize::from(has_failed), all[2] + twice];
    }
    println!("{:<18}{:>8}{:>13}{:>14}", "fault", "struck", "runs failed", "bought twice");
    counts.iter().for_each(|(fault, [struck, failed, twice])| {
        println!("{:<18}{struck:>8}{failed:>13}{twice:>14}", format!("{fault:?}"))
    });

    let last = "SELECT run_id FROM pramen.history WHERE 'tickets'::regclass = ANY (targets) ORDER BY committed_at DESC LIMIT 1";
    let before = twin.sql(CONTENTS);
    for (side, run) in [(&sandbox, connect(&server).run(last)), (&twin, twin.sql(last))] {
        Outcome::of(side.command(&["rollback", &run]).output().unwrap()).succeeded();
    }
    assert!(connect(&server).run(CONTENTS) == twin.sql(CONTENTS) && twin.sql(CONTENTS) != before);
}
