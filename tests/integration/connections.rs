//! Connecting as libpq does, through PgBouncer, and to a private server.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::sandbox::{Daemon, SERVER};
use crate::server::{Client, PASSWORD, Server, free_port};
use crate::{Sandbox, csv, wait_for};

const WHO: &str = "SELECT usename, datname FROM pg.pg_stat_activity WHERE application_name = \
                   'pramen' AND datname = 'postgres' LIMIT 1";

fn set_mode(sandbox: &Sandbox, name: &str, mode: u32) {
    std::fs::set_permissions(sandbox.path(name), PermissionsExt::from_mode(mode)).unwrap();
}

#[test]
fn variables_the_password_file_services_and_sockets_are_used() {
    let port = SERVER.port.to_string();
    let fresh = || {
        let sandbox = Sandbox::new();
        let home = sandbox.path("").display().to_string();
        sandbox
            .with_variable("HOME", &home)
            .with_variable("PGHOST", "127.0.0.1")
            .with_variable("PGPORT", &port)
            .with_variable("PGUSER", "postgres")
    };
    let connect =
        |sandbox: &Sandbox, address: &str| sandbox.run(&format!("ATTACH '{address}' AS pg; {WHO}"));
    assert_eq!(
        connect(&fresh().with_variable("PGPASSWORD", PASSWORD), "")
            .succeeded()
            .rows(),
        "postgres,postgres"
    );
    assert_eq!(
        connect(&fresh(), "")
            .failed(4, &["password"])
            .report("error/fault"),
        "auth"
    );
    assert_eq!(
        connect(&fresh(), "password=wrong")
            .failed(4, &[])
            .report("error/fault"),
        "auth"
    );

    let sandbox = fresh();
    sandbox.write(
        ".pgpass",
        format!("# comment\r\nother:*:*:*:wrong\r\n127.0.0.1:{port}:*:postgres:{PASSWORD}\r\n"),
    );
    set_mode(&sandbox, ".pgpass", 0o644);
    connect(&sandbox, "postgresql://").failed(4, &["chmod 600"]);
    set_mode(&sandbox, ".pgpass", 0o600);
    connect(&sandbox, "postgresql://").succeeded();
    connect(
        &sandbox,
        &format!(
            "postgresql://127.0.0.1:{},127.0.0.1:{port}/postgres",
            free_port()
        ),
    )
    .succeeded();

    let sandbox = fresh();
    connect(
        &sandbox,
        &format!("{} sslmode=require", SERVER.local.connection_string()),
    )
    .succeeded();
    sandbox.write(
        ".pg_service.conf",
        format!("[shop]\npassword={PASSWORD}\n[other]\nport=1\n"),
    );
    connect(&sandbox, "service=shop").succeeded();
}

#[test]
fn every_sslmode_does_what_it_does_in_libpq() {
    let sandbox = Sandbox::new();
    let openssl = |arguments: &str| {
        assert!(
            Command::new("openssl")
                .args(arguments.split(' '))
                .current_dir(sandbox.path(""))
                .output()
                .unwrap()
                .status
                .success(),
            "{arguments}"
        )
    };
    let new = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
    for authority in ["ca", "stranger"] {
        openssl(&format!(
            "{new} -subj /CN={authority} -keyout {authority}.key -out {authority}.crt"
        ));
    }
    let signed = format!("{new} -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE");
    openssl(&format!(
        "{signed} -subj /CN=localhost -addext subjectAltName=DNS:localhost -keyout server.key \
         -out server.crt"
    ));
    openssl(&format!(
        "{signed} -subj /CN=holder -keyout client.key -out client.crt"
    ));

    // The server's own account must own its key, and may be unable to reach this folder.
    let server = Server::start(&sandbox.path("pg"), &[]);
    let admin = Client::connect(&server.local.connection_string());
    let rules = "local all all trust\nhostssl all holder 127.0.0.1/32 cert\nhostssl all secure \
                 127.0.0.1/32 trust\nhostnossl all plain 127.0.0.1/32 trust\nhost all postgres \
                 127.0.0.1/32 scram-sha-256\n";
    sandbox.write("pg/data/pg_hba.conf", rules);
    let owner = sandbox
        .path("pg/data")
        .metadata()
        .map(|data| std::os::unix::fs::MetadataExt::uid(&data))
        .unwrap();
    for name in ["server.key", "server.crt", "ca.crt"] {
        std::fs::copy(sandbox.path(name), sandbox.path(&format!("pg/data/{name}"))).unwrap();
        std::os::unix::fs::chown(sandbox.path(&format!("pg/data/{name}")), Some(owner), None)
            .unwrap();
    }
    admin.run(
        "CREATE ROLE secure LOGIN; CREATE ROLE plain LOGIN; CREATE ROLE holder LOGIN; CREATE VIEW \
         own AS SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid(); GRANT SELECT ON own TO \
         PUBLIC",
    );
    let home = sandbox.path("").display().to_string();
    let sandbox = sandbox.with_variable("HOME", &home);
    let connect = |options: &str| {
        let outcome = sandbox.run(&format!(
            "ATTACH 'host=127.0.0.1 port={} dbname=postgres user=postgres password={PASSWORD} \
             {options}' AS pg; SELECT * FROM pg.own",
            server.port
        ));
        if outcome.code == Some(0) {
            outcome.rows()
        } else {
            format!("exit {}", outcome.code.unwrap())
        }
    };
    assert_eq!(
        [connect(""), connect("sslmode=require")],
        ["false", "exit 4"]
    );

    for sql in [
        "ALTER SYSTEM SET ssl = on",
        "ALTER SYSTEM SET ssl_ca_file = 'ca.crt'",
        "SELECT pg_reload_conf()",
    ]
    .iter()
    {
        admin.run(sql);
    }
    wait_for("TLS", || connect("") == "true");
    let cases = [
        ("sslmode=disable", "false"),
        ("sslmode=disable user=secure", "exit 4"),
        ("sslmode=allow", "false"),
        ("sslmode=allow user=secure", "true"),
        ("sslmode=prefer user=plain", "false"),
        ("sslmode=require channel_binding=require", "true"),
        ("sslmode=require user=plain", "exit 4"),
        ("sslmode=require sslrootcert=stranger.crt", "exit 4"),
        ("sslmode=verify-ca", "exit 3"),
        ("sslmode=verify-ca sslrootcert=ca.crt", "true"),
        ("sslmode=verify-ca sslrootcert=stranger.crt", "exit 4"),
        ("sslmode=verify-full sslrootcert=ca.crt", "exit 4"),
        (
            "sslmode=verify-full sslrootcert=ca.crt host=localhost hostaddr=127.0.0.1",
            "true",
        ),
        (
            "sslrootcert=system host=localhost hostaddr=127.0.0.1",
            "exit 4",
        ),
        (
            "sslmode=require require_auth=scram-sha-256 ssl_max_protocol_version=TLSv1.2",
            "true",
        ),
        (
            "sslmode=require require_auth=scram-sha-256 user=secure",
            "exit 4",
        ),
        (
            "user=holder sslcert=client.crt sslkey=client.key sslcertmode=disable",
            "exit 4",
        ),
        ("user=holder", "exit 4"),
        ("user=holder sslcert=client.crt sslkey=client.key", "true"),
    ];
    assert_eq!(
        cases.map(|(options, _)| (options, connect(options))),
        cases.map(|(options, expected)| (options, expected.to_owned()))
    );
}

#[test]
fn runs_work_through_pgbouncer_in_transaction_mode_with_a_pool_of_one() {
    let sandbox = Sandbox::with(
        "CREATE TYPE level AS ENUM ('low'); CREATE TABLE t (id int PRIMARY KEY, l level, pad \
             text); CREATE TABLE log (id int)",
    );
    let port = free_port();
    let account = if nix::unistd::geteuid().is_root() {
        "user = nobody"
    } else {
        ""
    };
    let settings = format!(
        "listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = \
         any\npool_mode = transaction\ndefault_pool_size = 1\n{account}"
    );
    sandbox.write(
        "pgbouncer.ini",
        format!(
            "[databases]\n* = host=127.0.0.1 port={} user=postgres \
             password={PASSWORD}\n[pgbouncer]\n{settings}\n",
            SERVER.port
        ),
    );
    let _pgbouncer = Daemon::start(
        Command::new("pgbouncer").arg(sandbox.path("pgbouncer.ini")),
        port,
    );
    sandbox.attach(&sandbox.url_at(port));
    let job = "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 'in' OPTIONS (checkpoint true);
               CREATE OR REPLACE TABLE pg.snapshot AS SELECT * FROM s; INSERT OR REPLACE INTO pg.t \
               SELECT * FROM s; COMMIT;
               SET pramen.connections = 2; INSERT INTO pg.log SELECT id FROM s; COMMIT;
               SELECT count(*), max(a.l) FROM pg.t a JOIN pg.snapshot b ON a.pad = b.pad";
    for run in 1..=2 {
        sandbox.write(
            &format!("in/{run}.csv"),
            csv("id,l,pad", run * 10_000..(run + 1) * 10_000, |id| {
                format!("{id},low,x{id:0>500}")
            }),
        );
        assert_eq!(sandbox.rows(job), format!("{},low", run * 10_000));
    }
    assert_eq!(sandbox.sql("SELECT count(*) FROM log"), "20000");
}

#[test]
fn a_local_server_keeps_its_data_and_ends_with_pramen_however_that_ends() {
    let sandbox = Sandbox::new().with_variable("PGSSLMODE", "verify-full");
    let attach = "ATTACH 'local:my data/pg' AS pg;";
    sandbox.ok(&format!("{attach} CREATE TABLE pg.t AS SELECT 'é' AS a"));
    let pid_file = sandbox.path("my data/pg/data/postmaster.pid");
    assert!(!pid_file.exists());

    let running = sandbox.start(&format!(
        "{attach} INSERT INTO pg.t VALUES ('lost'); COPY pg.t TO 'seen.csv'; SELECT * FROM \
         'seen.csv'; CALL postgres_execute('pg', 'SELECT pg_sleep(600)')"
    ));
    wait_for("the write", || sandbox.path("seen.csv").exists());
    let waiting = sandbox.start(&format!("{attach} SELECT * FROM pg.t"));
    running.kill();
    assert_eq!(waiting.finish().succeeded().rows(), "é");
    assert!(!pid_file.exists());
    sandbox
        .with_variable("PRAMEN_PG_BIN", "/nowhere")
        .refuses(&format!("{attach} SELECT * FROM pg.t"), &["PRAMEN_PG_BIN"]);
}

#[test]
fn target_session_attrs_and_require_auth_are_as_in_libpq() {
    let sandbox = Sandbox::with("");
    let connect = |options: &str| {
        sandbox.run(&format!(
            "ATTACH '{}?{options}' AS db; SELECT count(*) FROM db.pg_am",
            sandbox.url()
        ))
    };
    let read_only = "options=-c%20default_transaction_read_only%3Don";
    for options in [
        "target_session_attrs=primary",
        "target_session_attrs=prefer-standby",
        "target_session_attrs=read-write&require_auth=scram-sha-256",
        &format!("target_session_attrs=read-only&{read_only}"),
        "require_auth=!password,!none&ssl_min_protocol_version=TLSv1.3&sslcompression=0",
    ] {
        connect(options).succeeded();
    }
    connect("target_session_attrs=standby").failed(4, &["is not a standby"]);
    connect(&format!("target_session_attrs=read-write&{read_only}")).failed(4, &["is read-only"]);
    for options in [
        "require_auth=md5,none",
        "require_auth=!scram-sha-256&sslmode=disable",
    ] {
        assert_eq!(
            connect(options)
                .failed(4, &["`scram-sha-256`", "require_auth"])
                .report("error/fault"),
            "auth"
        );
    }
    connect("require_auth=scram").failed(3, &["require_auth takes"]);
}
