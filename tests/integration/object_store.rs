//! Sources and targets on a real S3 server.

use std::process::Command;

use crate::proxy::{Proxy, When};
use crate::sandbox::Daemon;
use crate::server::{PASSWORD, free_port};
use crate::{Sandbox, csv};

/// A sandbox whose folder `s3/bucket` is `s3://bucket`, by way of a proxy.
pub fn with_s3(setup: &str) -> (Sandbox, Proxy, Daemon) {
    let sandbox = Sandbox::with(setup);
    let port = free_port();
    std::fs::create_dir_all(sandbox.path("s3/bucket")).unwrap();
    let arguments = [
        "--host",
        "127.0.0.1",
        "--port",
        &port.to_string(),
        "--access-key",
        "tester",
        "--secret-key",
        PASSWORD,
    ];
    let server = Daemon::start(
        Command::new("s3s-fs")
            .args(arguments)
            .arg(sandbox.path("s3")),
        port,
    );
    let proxy = Proxy::to(port);
    let home = sandbox.path("").display().to_string();
    let variables = [
        (
            "AWS_ENDPOINT_URL",
            &*format!("http://127.0.0.1:{}", proxy.port),
        ),
        ("AWS_ACCESS_KEY_ID", "tester"),
        ("AWS_SECRET_ACCESS_KEY", PASSWORD),
        ("AWS_REGION", "us-east-1"),
        ("HOME", &home),
    ];
    (
        variables.iter().fold(sandbox, |sandbox, (name, value)| {
            sandbox.with_variable(name, value)
        }),
        proxy,
        server,
    )
}

const LOAD: &str = "CREATE EXTERNAL TABLE s STORED AS CSV LOCATION 's3://bucket/in/' OPTIONS \
                    (checkpoint true); INSERT INTO pg.t BY NAME SELECT id FROM s";

#[test]
fn a_prefix_loads_once_and_a_mistyped_one_is_an_error() {
    let (sandbox, _proxy, _server) = with_s3("CREATE TABLE t (id int)");
    for (name, id) in [
        ("in/a b+é.csv", 1),
        ("in/day=1/B.CSV", 2),
        ("in/_temporary/c.csv", 3),
        ("input/d.csv", 4),
    ] {
        sandbox.write(&format!("s3/bucket/{name}"), format!("id\n{id}\n"));
    }
    assert_eq!(
        [
            sandbox.ok(LOAD).report("files_read"),
            sandbox.ok(LOAD).report("status")
        ],
        ["2", "nothing_to_do"]
    );
    assert_eq!(sandbox.sql("TABLE t ORDER BY 1"), "1\n2");
    assert_eq!(
        [
            sandbox.rows("SELECT * FROM 's3://bucket/input/d.csv'"),
            sandbox.rows("SELECT sum(id) FROM 's3://bucket/in*/*.csv'")
        ],
        ["4", "5"]
    );
    for location in [
        "s3://bucket/typo/*.csv",
        "s3://bucket/typo.csv",
        "s3://typo/in/*.csv",
    ] {
        sandbox.refuses(&format!("SELECT * FROM '{location}'"), &[location]);
    }
    assert_eq!(
        sandbox
            .with_variable("AWS_SECRET_ACCESS_KEY", "wrong")
            .run(LOAD)
            .failed(4, &[])
            .report("error/fault"),
        "auth"
    );
}

#[test]
fn a_profile_gives_the_keys_and_the_endpoint() {
    let (mut sandbox, proxy, _server) = with_s3("");
    sandbox.environment.retain(|(name, _)| name == "HOME");
    sandbox.write(
        ".aws/config",
        format!(
            "[profile work]\nregion = eu-west-1\nendpoint_url = http://127.0.0.1:{}\n",
            proxy.port
        ),
    );
    sandbox.write(
        ".aws/credentials",
        format!("[work]\naws_access_key_id = tester\naws_secret_access_key = {PASSWORD}\n"),
    );
    sandbox.write("s3/bucket/a.json", "{\"id\": 1}");
    assert_eq!(
        sandbox
            .with_variable("AWS_PROFILE", "work")
            .rows("SELECT * FROM 's3://bucket/a.json'"),
        "1"
    );
}

#[test]
fn large_files_go_out_and_come_back() {
    let (sandbox, _proxy, _server) = with_s3("");
    for target in [
        "'s3://bucket/out/' STORED AS PARQUET",
        "'s3://bucket/out/a.csv'",
        "'s3://bucket/out/a.arrow'",
    ] {
        sandbox.ok(&format!(
            "COPY (SELECT value AS id, repeat(md5(value::text), 4) AS pad FROM generate_series(1, \
             90000)) TO {target}"
        ));
    }
    for extension in ["parquet", "csv", "arrow"] {
        assert_eq!(
            sandbox.rows(&format!(
                "SELECT sum(id), min(length(pad)) FROM 's3://bucket/out/*.{extension}'"
            )),
            "4050045000,128"
        );
    }
}

#[test]
fn an_object_replaced_or_an_outage_during_the_read_commits_nothing() {
    let (sandbox, proxy, _server) = with_s3("CREATE TABLE t (id int)");
    let rows = |letter: &str| {
        csv("id,pad", 0..10_000, |id| {
            format!("{id},{}", letter.repeat(1000))
        })
    };
    sandbox.write("s3/bucket/in/a.csv", rows("x"));
    for is_outage in [false, true] {
        proxy.trap("bytes=8388608-", When::Before);
        let running = sandbox.start(LOAD);
        proxy.wait();
        if is_outage {
            proxy.go_down();
        } else {
            // In one step, as S3 does: the parts that are being served stay whole.
            sandbox.write("new.csv", rows("yy"));
            std::fs::rename(sandbox.path("new.csv"), sandbox.path("s3/bucket/in/a.csv")).unwrap();
            proxy.release();
        }
        running.finish().failed(
            4,
            &[
                "s3://bucket/in/a.csv",
                if is_outage { "transport" } else { "changed" },
            ],
        );
        assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "0");
    }
}
