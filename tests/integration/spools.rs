//! Spools, with real processes and a real database.

use std::path::PathBuf;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::proxy::{Proxy, When};
use crate::sandbox::{Outcome, SERVER};
use crate::server::{Client, Server};
use crate::{Sandbox, csv, wait_for};

const SPOOL: &str = "CREATE SPOOL outbox;";
const INBOX: &str =
    "CREATE EXTERNAL TABLE inbox STORED AS CSV LOCATION 'in/' OPTIONS (checkpoint true);";
const DRAIN: &str = "DRAIN outbox AS INSERT INTO pg.t (id) SELECT id FROM outbox;";
const TABLE: &str = "CREATE TABLE t (arrival serial, id bigint)";
const NO_DATABASE: &str = "postgresql://nobody@127.0.0.1:1/nothing";

fn rows(from: i64, count: i64, priority: &str) -> String {
    format!(
        "INSERT INTO outbox SELECT value AS id, '{priority}' AS priority FROM range({from}, {});",
        from + count
    )
}

/// So many batches of ten rows.
fn batches(count: i64, priority: &str) -> String {
    (0..count)
        .map(|number| rows(number * 10, 10, priority))
        .collect()
}

fn totals(sandbox: &Sandbox) -> String {
    sandbox.rows(
        "SELECT sum(rows), sum(parked_rows), sum(shed_rows), sum(expired_rows) FROM pramen.spools",
    )
}

fn segments(sandbox: &Sandbox) -> Vec<PathBuf> {
    let folder = sandbox
        .path(".pramen/spools/segments")
        .read_dir()
        .into_iter()
        .flatten();
    let mut all: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    all.sort();
    all
}

fn fill_inbox(sandbox: &Sandbox, files: usize, rows: usize) {
    for file in 0..files {
        let row = |id| format!("{id},{}", ["high", "", "low"][id % 3]);
        sandbox.write(
            &format!("in/{file:04}.csv"),
            csv("id,priority", file * rows..(file + 1) * rows, row),
        );
    }
}

#[test]
fn rows_are_stored_while_the_database_is_down_and_leave_by_lane() {
    let sandbox = Sandbox::with(TABLE);
    let values = "INSERT INTO outbox (id, priority) VALUES (1, 'low'), (2, NULL), (3, ' High'), \
                  (4, 'odd'), (5, 'high');";
    sandbox.attach(NO_DATABASE);
    let outcome = sandbox.run(&format!(
        "{SPOOL} {values} CREATE TABLE IF NOT EXISTS pg.t (id int); {DRAIN}"
    ));
    assert_eq!(outcome.failed(4, &["refused"]).report("rows_spooled"), "5");
    sandbox
        .run(&format!("{SPOOL} {DRAIN}"))
        .failed(4, &["keeps 5 rows"]);
    assert_eq!(
        sandbox.rows("SELECT lane, rows, parked_rows FROM pramen.spools"),
        "high,2,0\nnormal,2,0\nlow,1,0"
    );
    assert_eq!(
        sandbox.rows(&format!("{SPOOL} SELECT id FROM outbox")),
        "3\n5\n2\n4\n1"
    );
    sandbox.refuses("DROP SPOOL outbox", &["5 rows", "CASCADE"]);

    sandbox.attach(&sandbox.url());
    sandbox
        .start_with(&format!("{SPOOL} {DRAIN}"), &["--dry-run"])
        .finish()
        .said(&["would drain 5 rows"]);
    sandbox.ok(&format!("{SPOOL} {DRAIN}"));
    assert_eq!(
        sandbox.sql("SELECT string_agg(id::text, ' ' ORDER BY arrival) FROM t"),
        "3 5 2 4 1"
    );
    assert_eq!(
        sandbox.ok(&format!("{SPOOL} {DRAIN}")).report("status"),
        "nothing_to_do"
    );
    assert_eq!(
        sandbox.rows(&format!("{SPOOL} SELECT count(id) FROM outbox")),
        "0"
    );
    assert_eq!(segments(&sandbox).len(), 0);
    sandbox
        .ok(&format!(
            "{SPOOL} {} DROP SPOOL outbox CASCADE; DROP SPOOL IF EXISTS outbox",
            rows(0, 3, "low")
        ))
        .said(&["3 rows that it held"]);
    assert_eq!(sandbox.rows("SELECT count(*) FROM pramen.spools"), "0");
    assert_eq!(segments(&sandbox).len(), 0);
}

#[test]
fn each_file_is_stored_once_by_each_statement_and_keeps_its_digits() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int, version text, twice float8)");
    sandbox.write("in/a.csv", "id,version,x\n1,1.10,2\n2,2.50,3\n");
    let store =
        |condition: &str| format!("INSERT INTO outbox SELECT * FROM inbox WHERE {condition};");
    let job = format!(
        "{SPOOL} {INBOX} {} {}",
        store("id % 2 = 0"),
        store("id % 2 = 1")
    );
    sandbox
        .ok(&job)
        .assert_report(json!({"rows_written": 2, "files_read": 1}));
    assert_eq!(sandbox.ok(&job).report("status"), "nothing_to_do");
    sandbox.write("in/b.csv", "X,id,version\n0.25,3,beta\n");
    sandbox.ok(&format!(
        "{job} DRAIN outbox AS INSERT INTO pg.t SELECT id, version, x * 2 FROM outbox"
    ));
    assert_eq!(
        sandbox.sql("SELECT * FROM t ORDER BY id"),
        "1|1.10|4\n2|2.50|6\n3|beta|0.5"
    );
    let again = format!(
        "{SPOOL} {INBOX} RESET CHECKPOINT inbox FOR outbox; {}",
        store("true")
    );
    assert_eq!(sandbox.ok(&again).report("rows_spooled"), "3");
}

#[test]
fn what_would_lose_rows_is_refused() {
    let sandbox = Sandbox::with(TABLE);
    fill_inbox(&sandbox, 2, 3);
    sandbox.ok(&format!("{SPOOL} {}", batches(1, "low")));
    for (statement, words) in [
        (
            "DRAIN outbox AS INSERT INTO pg.t (id) SELECT id FROM outbox LIMIT 3",
            "LIMIT",
        ),
        (
            "DRAIN outbox AS INSERT INTO pg.t (id) SELECT 1",
            "does not read",
        ),
        (
            "DRAIN outbox AS INSERT OVERWRITE pg.t (id) SELECT id FROM outbox",
            "neither create nor overwrite",
        ),
        (
            "DRAIN outbox AS INSERT INTO pg.gone SELECT id FROM outbox",
            "no table",
        ),
        (
            "DRAIN other AS INSERT INTO pg.t (id) SELECT id FROM other",
            "no spool",
        ),
        ("INSERT INTO outbox SELECT 1 AS id", "another schema"),
        (
            "INSERT INTO outbox SELECT 'one' AS id, 'low' AS priority",
            "another schema",
        ),
        (
            "INSERT INTO outbox SELECT * FROM inbox UNION ALL SELECT * FROM 'in/0000.csv'",
            "UNION",
        ),
        ("INSERT OVERWRITE outbox SELECT 1", "plain INSERT"),
        ("DROP TABLE outbox", "DROP SPOOL"),
        ("CREATE SPOOL other OPTIONS (max_bytes 'much')", "a size"),
    ] {
        sandbox.refuses(&format!("{SPOOL} {INBOX} {statement}"), &[words]);
    }
    assert_eq!(totals(&sandbox), "10,0,0,0");
    assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "0");
}

#[test]
fn a_full_spool_sheds_lower_lanes_or_rejects_and_old_rows_expire() {
    let sandbox = Sandbox::new();
    sandbox.ok(&format!(
        "{SPOOL} {} {} {}",
        rows(0, 10, "low"),
        rows(10, 10, "low"),
        rows(20, 10, "norm")
    ));
    let most: u64 = sandbox
        .rows("SELECT sum(bytes) + 100 FROM pramen.spools")
        .parse()
        .unwrap();
    let spool =
        |options: &str| format!("CREATE SPOOL outbox OPTIONS (max_bytes '{most}' {options});");
    sandbox
        .run(&(spool(", when_full 'reject'") + &rows(30, 1, "high")))
        .failed(4, &["is full"]);
    let shed = sandbox
        .ok(&(spool("") + &rows(30, 1, "high")))
        .said(&["10 rows shed"]);
    assert_eq!(shed.report("rows_shed"), "10");
    assert_eq!(
        sandbox.rows(&format!("{SPOOL} SELECT min(id) FROM outbox")),
        "10"
    );
    sandbox
        .run(&(spool("") + &rows(40, 1, "low")))
        .failed(4, &["nobody is draining"]);
    sandbox.write("pramen.yaml", "runtime: { spool: { maxDiskUsage: 12KiB } }");
    sandbox
        .run("CREATE SPOOL other OPTIONS (when_full 'reject'); INSERT INTO other SELECT 1")
        .failed(4, &["maxDiskUsage"]);
    assert_eq!(totals(&sandbox), "21,0,10,0");
    let expired = sandbox
        .ok("CREATE SPOOL outbox OPTIONS (ttl '1ms'); SELECT count(*) FROM outbox")
        .said(&["21 rows expired"]);
    assert_eq!(expired.rows(), "0");
    assert_eq!(expired.report("rows_expired"), "21");
    assert_eq!(totals(&sandbox), "0,0,10,21");
}

#[test]
fn a_blocked_writer_goes_on_when_it_is_drained_and_a_job_that_drains_itself_defers_files() {
    let sandbox = Sandbox::with(TABLE);
    fill_inbox(&sandbox, 12, 30);
    let store = format!(
        "CREATE SPOOL outbox OPTIONS (max_bytes '8KiB', when_full 'block'); {INBOX} INSERT INTO \
         outbox SELECT * FROM inbox;"
    );
    sandbox
        .ok(&format!("{store} {DRAIN}"))
        .said(&["left for the next pass"]);
    assert!(
        sandbox
            .sql("SELECT count(*) FROM t")
            .parse::<u32>()
            .unwrap()
            < 200
    );
    let _drainer = sandbox.start_with(
        &format!("{SPOOL} {DRAIN}"),
        &["--watch", "300ms", "--quiet"],
    );
    sandbox.ok(&store).said(&["waiting for a drainer"]);
    wait_for("the rest", || {
        sandbox.sql("SELECT count(*), count(DISTINCT id) FROM t") == "360|360"
    });
    sandbox.write(
        "in/large.csv",
        csv("id,priority", 0..5000, |id| format!("{id},")),
    );
    sandbox.refuses(&store, &["large.csv", "alone pass max_bytes"]);
}

#[test]
fn a_poison_batch_is_parked_and_delivered_once_its_cause_is_mended() {
    for poison in [0, 25, 59] {
        let sandbox = Sandbox::with(&format!(
            "{TABLE}; ALTER TABLE t ADD CONSTRAINT picky CHECK (id <> {poison})"
        ));
        sandbox
            .ok(&format!("{SPOOL} {} {DRAIN}", batches(6, "normal")))
            .said(&["parked a batch of 10 rows", "picky"]);
        sandbox
            .ok(&format!("{SPOOL} {DRAIN}"))
            .said(&["10 rows parked"]);
        assert_eq!(totals(&sandbox), "0,10,0,0");
        assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "50");
        sandbox.sql("ALTER TABLE t DROP CONSTRAINT picky");
        sandbox.ok(&format!("{SPOOL} {DRAIN}"));
        assert_eq!(totals(&sandbox), "0,0,0,0");
        assert_eq!(
            sandbox.sql("SELECT count(*), count(DISTINCT id) FROM t"),
            "60|60"
        );
    }
}

#[test]
fn nothing_is_parked_when_all_batches_fail_or_parking_is_off() {
    let sandbox = Sandbox::with(&format!(
        "{TABLE}; ALTER TABLE t ADD CONSTRAINT picky CHECK (id < 0)"
    ));
    let spool =
        |attempts: u32| format!("CREATE SPOOL outbox OPTIONS (max_delivery_attempts {attempts});");
    sandbox.refuses(
        &format!("{} {} {DRAIN}", spool(1), batches(4, "normal")),
        &["picky"],
    );
    sandbox.sql("ALTER TABLE t DROP CONSTRAINT picky, ADD CONSTRAINT picky CHECK (id <> 15)");
    sandbox.refuses(
        &format!("{} {} {DRAIN}", spool(0), rows(100, 5, "low")),
        &["picky"],
    );
    assert_eq!(totals(&sandbox), "35,0,0,0");
    assert_eq!(sandbox.sql("SELECT max(id) FROM t"), "9");
}

#[test]
fn small_batches_share_a_transaction_and_later_versions_of_a_key_win() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (id bigint); CREATE TABLE latest (id int PRIMARY KEY, version int)",
    );
    sandbox.ok(&format!("{SPOOL} {} {DRAIN}", batches(100, "normal")));
    assert_eq!(
        sandbox.sql("SELECT count(*), count(DISTINCT xmin::text) < 50 FROM t"),
        "1000|t"
    );
    let versions: String = (1..=12)
        .map(|version| format!("INSERT INTO outbox SELECT 1 AS id, {version} AS version;"))
        .collect();
    sandbox.ok(&format!(
        "{SPOOL} {versions} SET pramen.rollback = true; DRAIN outbox AS INSERT OR REPLACE INTO \
         pg.latest FROM outbox"
    ));
    assert_eq!(sandbox.sql("TABLE latest"), "1|12");
    let run = sandbox.sql("SELECT run_id FROM pramen.history ORDER BY committed_at DESC LIMIT 1");
    Outcome::of(sandbox.command(&["rollback", &run]).output().unwrap()).failed(3, &["only copy"]);
}

#[test]
fn high_rows_overtake_a_low_backlog_and_the_batch_in_delivery_is_safe() {
    let sandbox = Sandbox::with(TABLE);
    let proxy = Proxy::to(SERVER.port);
    sandbox.attach(&sandbox.url_at(proxy.port));
    sandbox.ok(&format!("{SPOOL} {}", batches(20, "low")));
    proxy.trap("COPY", When::Before);
    let drainer = sandbox.start(&format!("{SPOOL} {DRAIN}"));
    proxy.wait();
    sandbox.ok(&format!("{SPOOL} {}", rows(1000, 5, "high")));
    let second = sandbox.start(&format!("{SPOOL} {DRAIN}"));
    sandbox.refuses("DROP SPOOL outbox CASCADE", &["being drained"]);
    proxy.release();
    for drainer in [drainer, second] {
        drainer.finish().succeeded();
    }
    assert_eq!(
        sandbox.sql("SELECT min(arrival), (SELECT count(*) FROM t) FROM t WHERE id >= 1000"),
        "11|205"
    );
}

#[test]
fn a_drainer_that_dies_at_its_commit_delivers_each_row_once() {
    for when in [When::Before, When::After] {
        let sandbox = Sandbox::with(TABLE);
        let proxy = Proxy::to(SERVER.port);
        sandbox.ok(&format!("{SPOOL} {}", batches(3, "low")));
        sandbox.attach(&sandbox.url_at(proxy.port));
        proxy.trap("'committed'", when);
        let drainer = sandbox.start(&format!("{SPOOL} {DRAIN}"));
        proxy.wait();
        drainer.kill();
        proxy.cut();
        sandbox.attach(&sandbox.url());
        // Nobody knows yet whether the first batch has arrived, so it cannot expire.
        sandbox
            .ok(&format!("CREATE SPOOL outbox OPTIONS (ttl '1ms'); {DRAIN}"))
            .said(&["20 rows expired"]);
        assert_eq!(totals(&sandbox), "0,0,0,20", "{when:?}");
        assert_eq!(
            sandbox.sql("SELECT count(*), max(id) FROM t"),
            "10|9",
            "{when:?}"
        );
    }
}

#[test]
fn writers_drainers_and_the_database_are_killed_at_random_and_each_row_arrives_once() {
    let sandbox = Sandbox::new();
    let mut random = fastrand::Rng::with_seed(8);
    let start = || Server::start(&sandbox.path("pg"), &[("fsync", "off")]);
    let mut server = start();
    Client::connect(&server.url("postgres")).run(TABLE);
    fill_inbox(&sandbox, 400, 30);
    let store = format!("{SPOOL} {INBOX} INSERT INTO outbox SELECT * FROM inbox");
    let drain = format!("CREATE SPOOL outbox OPTIONS (max_delivery_attempts 1); {DRAIN}");
    for round in 0..16 {
        sandbox.attach(&server.url("postgres"));
        let before = segments(&sandbox);
        let mut writer = sandbox.start(&store);
        let mut drainer = sandbox.start(&drain);
        wait_for("some work", || {
            segments(&sandbox) != before || (writer.has_ended() && drainer.has_ended())
        });
        std::thread::sleep(Duration::from_millis(random.u64(..60)));
        writer.kill();
        std::thread::sleep(Duration::from_millis(random.u64(..120)));
        if round % 4 == 3 {
            crate::server::RUNTIME.block_on(server.local.stop());
            assert!(matches!(drainer.finish().code, Some(0 | 4)));
            drop(server);
            server = start();
        }
    }
    sandbox.attach(&server.url("postgres"));
    assert_eq!(
        sandbox.rows("SELECT sum(parked_rows) FROM pramen.spools"),
        "0"
    );
    sandbox.ok(&format!("{store}; {DRAIN}"));
    assert_eq!(
        Client::connect(&server.url("postgres")).run("SELECT count(*), count(DISTINCT id) FROM t"),
        "12000|12000"
    );
    let left: u64 = sandbox
        .path(".pramen/spools")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().metadata().unwrap().len())
        .sum();
    assert!(
        segments(&sandbox).is_empty() && left < 1 << 20,
        "{left} bytes"
    );
}

#[test]
fn a_damaged_segment_is_named_and_harms_no_other() {
    let sandbox = Sandbox::with(TABLE);
    sandbox.ok(&format!("{SPOOL} {}", batches(5, "low")));
    let path = &segments(&sandbox)[2];
    let sound = std::fs::read(path).unwrap();
    std::fs::write(
        path,
        sound
            .iter()
            .enumerate()
            .map(|(at, byte)| byte ^ u8::from(at == sound.len() - 40))
            .collect::<Vec<_>>(),
    )
    .unwrap();
    let name = path.file_name().unwrap().to_str().unwrap();
    sandbox.refuses(
        &format!("{SPOOL} SELECT sum(id) FROM outbox"),
        &["damaged", name],
    );
    sandbox.refuses(&format!("{SPOOL} {DRAIN}"), &["damaged", name]);
    assert_eq!(totals(&sandbox), "0,10,0,0");
    assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "40");
    std::fs::write(path, sound).unwrap();
    sandbox.ok(&format!("{SPOOL} {DRAIN}"));
    assert_eq!(sandbox.sql("SELECT count(DISTINCT id) FROM t"), "50");
}

/// Runs `job` as the last argument of `wrapper`, a shell command.
fn wrapped(sandbox: &Sandbox, wrapper: &str, job: &str) -> Outcome {
    Outcome::of(
        sandbox
            .wrapped(wrapper, &["sql", "-c", job])
            .output()
            .unwrap(),
    )
}

#[test]
fn a_write_that_finds_no_room_on_the_disk_leaves_the_spool_whole() {
    let sandbox = Sandbox::with(TABLE);
    sandbox.ok(&format!("{SPOOL} {}", batches(2, "low")));
    let large = "INSERT INTO outbox SELECT value AS id, repeat(value::text, 200) AS priority FROM \
                 range(5000)";
    wrapped(
        &sandbox,
        "trap '' XFSZ; ulimit -f 1024;",
        &format!("{SPOOL} {large}"),
    )
    .failed(4, &["cannot use the spools"]);
    assert_eq!(totals(&sandbox), "20,0,0,0");
    assert_eq!(segments(&sandbox).len(), 2);
    sandbox.ok(&format!("{SPOOL} {DRAIN}"));
}

#[test]
fn power_loss_safe_syncs_segment_folder_and_index_before_it_acknowledges() {
    let sandbox = Sandbox::new();
    let trace = |durability: &str| {
        let job = format!(
            "CREATE SPOOL outbox OPTIONS (durability '{durability}'); {}",
            rows(0, 10, "low")
        );
        wrapped(
            &sandbox,
            "strace -f -y -e trace=write,fsync,fdatasync -o trace",
            &job,
        )
        .succeeded();
        let trace = std::fs::read_to_string(sandbox.path("trace")).unwrap();
        let lines = trace
            .lines()
            .skip_while(|line| !line.contains(".arrows>"))
            .take_while(|line| !line.contains("store in spool"));
        let synced = |line: &str| {
            [".arrows>", "segments>", "-wal>"]
                .into_iter()
                .find(|file| line.contains("sync(") && line.contains(file))
        };
        let mut files: Vec<_> = lines.filter_map(synced).collect();
        files.dedup();
        assert!(trace.contains("store in spool"));
        files
    };
    assert_eq!(trace("power_loss_safe"), [".arrows>", "segments>", "-wal>"]);
    assert!(trace("crash_safe").is_empty());
}

#[test]
fn a_blocked_writer_stops_at_a_signal() {
    let sandbox = Sandbox::new();
    let writer = sandbox.start(&format!(
        "CREATE SPOOL outbox OPTIONS (max_bytes '4KiB'); {}",
        rows(0, 100_000, "low")
    ));
    wait_for("a batch", || !segments(&sandbox).is_empty());
    writer.signal(Signal::SIGTERM);
    let stored = writer.finish().failed(143, &[]).report("rows_spooled");
    assert!(
        sandbox
            .rows("SELECT sum(rows) FROM pramen.spools")
            .parse::<u32>()
            .unwrap()
            >= stored.parse().unwrap()
    );
}

#[test]
fn a_second_drain_with_another_filter_is_refused() {
    let sandbox = Sandbox::with("CREATE TABLE evens (id int); CREATE TABLE odds (id int)");
    let [evens, odds] = [("evens", 0), ("odds", 1)].map(|(table, rest)| {
        format!(
            "DRAIN outbox AS INSERT INTO pg.{table} SELECT id FROM outbox WHERE id % 2 = {rest};"
        )
    });
    let store = format!("{SPOOL} {}", batches(1, "normal"));
    sandbox.refuses(
        &format!("{store} {evens} {odds}"),
        &["drains all the rows", "a spool of its own"],
    );
    assert_eq!(sandbox.sql("SELECT count(*) FROM evens"), "0");

    sandbox.ok(&format!("{store} {evens} {store} {evens}"));
    for job in [format!("{SPOOL} {odds}"), format!("{store} {odds}")] {
        sandbox.refuses(&job, &["drops the rows", "RESET CHECKPOINT outbox"]);
    }
    sandbox.ok(&format!(
        "{SPOOL} RESET CHECKPOINT outbox FOR pg.evens; {odds}"
    ));
    assert_eq!(
        sandbox.sql("SELECT count(*) FROM evens; SELECT count(*) FROM odds"),
        "10\n5"
    );

    // It writes as many rows as it reads, though it drops half of them.
    let doubled = evens.replace("SELECT id", "SELECT unnest([id, id])");
    sandbox.ok(&format!(
        "{store} RESET CHECKPOINT outbox FOR pg.odds; {doubled}"
    ));
    sandbox.refuses(&format!("{SPOOL} {odds}"), &["drops the rows"]);
}

#[test]
fn the_own_rows_of_a_union_are_stored_once() {
    let sandbox = Sandbox::with(TABLE);
    let store =
        format!("{SPOOL} {INBOX} INSERT INTO outbox SELECT id FROM inbox UNION ALL SELECT -1");
    for new_files in [0..3, 3..3, 3..5] {
        for file in new_files {
            sandbox.write(&format!("in/{file}.csv"), format!("id\n{file}\n"));
        }
        sandbox.ok(&store);
    }
    assert_eq!(
        sandbox.rows(&format!("{SPOOL} SELECT id FROM outbox ORDER BY id")),
        "-1\n0\n1\n2\n3\n4"
    );
    sandbox.write("in/9.csv", "id\n9\n");
    sandbox.refuses(
        &store.replace("UNION ALL", "UNION"),
        &["file by file", "DISTINCT"],
    );
    let own_or_new =
        "SELECT x AS id FROM (VALUES (0), (1)) v (x) WHERE x = 0 OR x IN (SELECT id FROM inbox)";
    sandbox.refuses(
        &format!("{SPOOL} {INBOX} INSERT INTO outbox {own_or_new}"),
        &["which rows are absent"],
    );
    sandbox.refuses(
        &format!("{SPOOL} {}", DRAIN.replace(';', " UNION ALL SELECT 0")),
        &["with each delivery"],
    );
}
