//! A mixed job through random faults. After each, it must leave what an undisturbed twin leaves.
//! `scripts/campaign` runs the long form.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::model::{Mock, Reply};
use crate::object_store::with_s3;
use crate::proxy::{Proxy, When};
use crate::sandbox::Outcome;
use crate::server::{Client, Server, scratch};
use crate::{Sandbox, csv, wait_for};

const IN_FLIGHT: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(2);
const TABLES: &str = "CREATE TABLE tickets (id int PRIMARY KEY, body text, topic text); CREATE \
                      TABLE events (version int, reply text);
    CREATE TABLE to_archive (version int)";
const CONTENTS: &str = "SELECT count(*), md5(string_agg(concat_ws('|', id, body, topic), ',' \
                        ORDER BY id)) FROM tickets;
    SELECT count(*), md5(string_agg(concat_ws('|', version, reply), ',' ORDER BY version)) FROM \
                        events";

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
    /// Someone changes the types of the targets' columns.
    ConcurrentDdl,
    /// An application inserts the keys that the job upserts.
    ApplicationWrites,
    /// The bucket goes away during an upload, or as one is to be completed.
    ExportFailure,
    /// The connections to the database carry nothing more, and stay open.
    DatabaseSilence,
}

const FAULTS: [Fault; 13] = {
    use Fault::*;
    [
        Kill,
        DatabaseCrash,
        DatabaseCut,
        ConcurrentDdl,
        ExportFailure,
        BucketCut,
        ProviderError,
        ApplicationWrites,
        Kill,
        ProviderHang,
        NoRoomForFiles,
        NoRoomForRecords,
        DatabaseSilence,
    ]
};

/// Waiting out a silence takes most of a minute, so it has only one of every few of its turns.
const TURNS_PER_SILENCE: usize = 4;
const ROWS_PER_FILE: usize = 15;

fn key_of(version: usize) -> usize {
    version * 7919 % 101
}

/// Puts the two files of `round` in the bucket, and returns the versions in them.
fn add_files(sandbox: &Sandbox, round: usize) -> std::ops::Range<usize> {
    for file in 2 * round..2 * round + 2 {
        let row = |version| format!("{},{version},text {version}", key_of(version));
        let versions = file * ROWS_PER_FILE..(file + 1) * ROWS_PER_FILE;
        sandbox.write(
            &format!("s3/bucket/in/{file:05}.csv"),
            csv("id,version,body", versions, row),
        );
    }
    2 * round * ROWS_PER_FILE..(2 * round + 2) * ROWS_PER_FILE
}

/// The versions in the files under the bucket's `folder`, in order.
fn archived(sandbox: &Sandbox, folder: &str) -> Vec<usize> {
    let files = sandbox
        .path(&format!("s3/bucket/{folder}"))
        .read_dir()
        .unwrap();
    let texts: Vec<String> = files
        .map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap())
        .collect();
    let mut versions: Vec<usize> = texts
        .iter()
        .flat_map(|text| text.lines().skip(1))
        .map(|line| line.parse::<f64>().unwrap() as usize)
        .collect();
    versions.sort();
    versions
}

fn job(mock: &Mock, ledger: &str, archive: &str) -> String {
    let model = mock.model(
        "m",
        &format!(", max_concurrency {IN_FLIGHT}, max_attempts 2, timeout '{TIMEOUT:?}'"),
    );
    format!(
        "SET pramen.rollback = true; SET pramen.ledger = '{ledger}'; {model}
        CREATE EXTERNAL TABLE inbox STORED AS CSV LOCATION 's3://bucket/in/' OPTIONS (checkpoint \
         true);
        INSERT OR REPLACE INTO pg.tickets SELECT id, body, ai.classify(body, ['a', 'b', 'c']) FROM \
         inbox ORDER BY version;
        COMMIT;
        INSERT INTO pg.to_archive SELECT version FROM inbox;
        COMMIT;
        COPY pg.to_archive TO 's3://bucket/{archive}/' STORED AS CSV;
        DELETE FROM pg.to_archive;
        COMMIT;
        CREATE SPOOL outbox;
        INSERT INTO outbox SELECT version, ai.generate(body, 're: ') AS reply, repeat(body, 200) \
         AS bulk,
            CASE id % 3 WHEN 0 THEN 'high' END AS priority FROM inbox;
        DRAIN outbox AS INSERT INTO pg.events SELECT version, reply FROM outbox"
    )
}

/// A provider that misbehaves for a range of its requests, and bills those that it answers, however
/// late.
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
            let trouble = self
                .trouble
                .lock()
                .unwrap()
                .clone()
                .filter(|(range, _)| range.contains(&request.number));
            if let Some((_, Some(status))) = trouble {
                self.errors.fetch_add(1, SeqCst);
                return Reply::error(status, "trouble");
            }
            self.billed.lock().unwrap().push(request.text.clone());
            self.hangs.fetch_add(usize::from(trouble.is_some()), SeqCst);
            std::thread::sleep(if trouble.is_some() {
                TIMEOUT * 2
            } else {
                Duration::from_millis(2)
            });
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
    let victim = connect(server);
    let witness = connect(server);
    kill(
        Pid::from_raw(victim.run("SELECT pg_backend_pid()").parse().unwrap()),
        Signal::SIGKILL,
    )
    .unwrap();
    wait_for("the crash", || witness.try_run("SELECT").is_err());
    connect(server);
}

#[test]
fn after_each_fault_the_tables_are_those_of_an_undisturbed_job() {
    let wanted = crate::number_from_environment("PRAMEN_FAULTS", 14);
    let seed = crate::number_from_environment("PRAMEN_SEED", 1);
    let mut random = Rng::with_seed(seed);
    let server = Server::start(&scratch("campaign"), &[("fsync", "off")]);
    let ((sandbox, bucket, _s3), database) = (with_s3("SELECT"), Proxy::to(server.port));
    sandbox.attach(&server.url("postgres").replace(
        &format!(":{}/", server.port),
        &format!(":{}/", database.port),
    ));
    connect(&server).run(TABLES);
    let mut twin = Sandbox::with(TABLES);
    let provider = Arc::new(Provider::default());
    twin.environment.clone_from(&sandbox.environment);
    let mock = Arc::clone(&provider).mock();
    let twins_mock = Arc::new(Provider::default()).mock();
    // Of each kind: those that struck, the runs that they failed, and the answers bought twice.
    let mut counts = BTreeMap::<Fault, [usize; 3]>::new();
    let mut round = 0;
    for turn in 0.. {
        if counts.values().map(|counts| counts[0] as u64).sum::<u64>() >= wanted {
            break;
        }
        let fault = FAULTS[turn % FAULTS.len()];
        if fault == Fault::DatabaseSilence
            && !(turn / FAULTS.len()).is_multiple_of(TURNS_PER_SILENCE)
        {
            continue;
        }
        let versions = add_files(&sandbox, round);
        round += 1;
        let ledger = ["", "", "pg"][random.usize(..3)];
        let started = Instant::now();
        twin.ok(&job(&twins_mock, ledger, "twins_archive"));
        let moment = started.elapsed().mul_f64(random.f64());
        let job = job(&mock, ledger, "archive");
        let first = mock.calls() + random.usize(..60);
        *provider.trouble.lock().unwrap() = match fault {
            Fault::ProviderError => Some((
                first..first + random.usize(1..12),
                Some([0, 429, 500, 503, 401][random.usize(..5)]),
            )),
            Fault::ProviderHang => Some((first..first + random.usize(1..7), None)),
            _ => None,
        };
        let before = match fault {
            Fault::NoRoomForFiles => {
                format!("trap '' XFSZ; ulimit -f {}; exec", random.usize(1..200))
            }
            Fault::NoRoomForRecords => {
                format!(
                    "exec strace -f --seccomp-bpf -o /dev/null -e trace=pwrite64 -e \
                     inject=pwrite64:error=ENOSPC:when={}+",
                    random.usize(1..40)
                )
            }
            _ => "exec".to_owned(),
        };
        let keys: Vec<usize> = versions.clone().map(key_of).collect();
        match fault {
            Fault::ApplicationWrites => drop(connect(&server).run(&format!(
                "DELETE FROM tickets WHERE id = ANY (ARRAY{keys:?})"
            ))),
            Fault::ExportFailure => bucket.trap(
                ["partNumber=", "<CompleteMultipartUpload"][random.usize(..2)],
                When::Before,
            ),
            _ => {}
        }
        let mut child = sandbox
            .wrapped(&before, &["sql", "-c", &job])
            .spawn()
            .unwrap();
        // The upsert comes first, so the application starts at once.
        std::thread::sleep(if fault == Fault::ApplicationWrites {
            Duration::ZERO
        } else {
            moment
        });
        let mut has_struck = child.try_wait().unwrap().is_none();
        match fault {
            Fault::Kill => child.kill().unwrap(),
            Fault::DatabaseCrash => crash(&server),
            Fault::DatabaseCut | Fault::BucketCut => {
                let proxy = if fault == Fault::BucketCut {
                    &bucket
                } else {
                    &database
                };
                proxy.go_down();
                std::thread::sleep(moment);
                proxy.come_back();
            }
            Fault::DatabaseSilence => database.silence_open_connections(),
            Fault::ExportFailure => {
                bucket.wait();
                bucket.go_down();
            }
            Fault::ConcurrentDdl => {
                let client = connect(&server);
                for (table, column) in [
                    ("to_archive", "version"),
                    ("events", "version"),
                    ("tickets", "id"),
                ] {
                    // These two types have the same size, so the server would take the one's bytes
                    // for the other's.
                    let sql_type = ["bigint", "float8"][turn / FAULTS.len() % 2];
                    // It may be the one that loses a deadlock.
                    let _ = client.try_run(&format!(
                        "ALTER TABLE {table} ALTER {column} TYPE {sql_type}"
                    ));
                    std::thread::sleep(moment / 8);
                }
            }
            Fault::ApplicationWrites => {
                let client = connect(&server);
                // Each key is in an open transaction for a moment, so that some meet the upsert's
                // own insert.
                for key in keys
                    .iter()
                    .take_while(|_| child.try_wait().unwrap().is_none())
                {
                    client.run(&format!(
                        "INSERT INTO tickets (id) VALUES ({key}) ON CONFLICT DO NOTHING; SELECT \
                         pg_sleep(0.03)"
                    ));
                }
            }
            _ => has_struck = false,
        }
        let faulted = Outcome::of(child.wait_with_output().unwrap());
        bucket.come_back();
        let context = format!(
            "seed {seed}, round {round}, {fault:?}, ledger '{ledger}':\n{}",
            faulted.stderr
        );
        assert!(
            match fault {
                Fault::ConcurrentDdl | Fault::ApplicationWrites => faulted.code == Some(0),
                _ => matches!(
                    (faulted.code, fault),
                    (Some(0 | 4), _) | (None, Fault::Kill)
                ),
            },
            "{:?}, {context}",
            faulted.code
        );
        *provider.trouble.lock().unwrap() = None;
        let recovery = sandbox.run(&job);
        assert_eq!(recovery.code, Some(0), "{context}{}", recovery.stderr);
        assert_eq!(
            connect(&server).run(CONTENTS),
            twin.sql(CONTENTS),
            "{context}"
        );
        assert!(
            archived(&sandbox, "archive")
                .into_iter()
                .eq(0..versions.end),
            "the archive is wrong: {context}"
        );

        let billed = std::mem::take(&mut *provider.billed.lock().unwrap());
        let hangs = provider.hangs.swap(0, SeqCst);
        let twice = billed.len() - billed.iter().collect::<HashSet<_>>().len();
        let in_flight = match fault {
            Fault::ProviderHang => hangs,
            Fault::ProviderError | Fault::BucketCut | Fault::ExportFailure => 0,
            Fault::ConcurrentDdl | Fault::ApplicationWrites => 0,
            Fault::DatabaseCrash | Fault::DatabaseCut | Fault::DatabaseSilence
                if ledger.is_empty() =>
            {
                0
            }
            _ => IN_FLIGHT,
        };
        assert!(
            twice <= in_flight,
            "{twice} answers were bought twice: {context}"
        );
        let has_failed = faulted.code != Some(0);
        let has_struck = has_struck || has_failed || hangs + provider.errors.swap(0, SeqCst) > 0;
        let all = counts.entry(fault).or_default();
        *all = [
            all[0] + usize::from(has_struck),
            all[1] + usize::from(has_failed),
            all[2] + twice,
        ];
    }
    println!(
        "{:<18}{:>8}{:>13}{:>14}",
        "fault", "struck", "runs failed", "bought twice"
    );
    for (fault, [struck, failed, twice]) in counts.iter() {
        println!(
            "{:<18}{struck:>8}{failed:>13}{twice:>14}",
            format!("{fault:?}")
        )
    }

    // The application's rows are what a rollback would bring back, so the last run is an
    // undisturbed one.
    add_files(&sandbox, round);
    twin.ok(&job(&twins_mock, "", "twins_archive"));
    sandbox.ok(&job(&mock, "", "archive"));
    let last = "SELECT run_id FROM pramen.history WHERE 'tickets'::regclass = ANY (targets) ORDER \
                BY committed_at DESC LIMIT 1";
    let before = twin.sql(CONTENTS);
    for (side, run) in [
        (&sandbox, connect(&server).run(last)),
        (&twin, twin.sql(last)),
    ] {
        Outcome::of(side.command(&["rollback", &run]).output().unwrap()).succeeded();
    }
    assert!(connect(&server).run(CONTENTS) == twin.sql(CONTENTS) && twin.sql(CONTENTS) != before);
}
