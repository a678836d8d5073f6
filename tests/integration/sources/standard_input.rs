//! Data in a pipe.

use std::io::Write;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::write_zip;
use crate::sandbox::Outcome;
use crate::{Sandbox, csv};

fn piped(sandbox: &Sandbox, arguments: &[&str], input: &[u8]) -> Outcome {
    let mut command = sandbox.command(&["sql", "--format", "csv"]);
    let mut child = command
        .args(arguments)
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    // A job that is refused does not read it.
    let _ = child.stdin.take().unwrap().write_all(input);
    Outcome::of(child.wait_with_output().unwrap())
}

#[test]
fn a_run_that_starts_over_for_a_bad_row_reads_the_pipe_again() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int CHECK (id <> 7))");
    let job = "SET pramen.max_rejects = 1; CREATE EXTERNAL TABLE s STORED AS CSV LOCATION '-'; \
               INSERT INTO pg.t FROM s";

    piped(
        &sandbox,
        &["-c", job],
        csv("id", 0..100_000, |id| id.to_string()).as_bytes(),
    )
    .succeeded();

    assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "99999");
    assert_eq!(
        sandbox.sql("SELECT location FROM pramen.rejects"),
        "standard input, line 9"
    );
}

#[test]
fn any_format_may_be_piped() {
    let sandbox = Sandbox::new();
    sandbox.ok("COPY (SELECT 1 AS id) TO 'a.parquet'; COPY (SELECT 1 AS id) TO 'a.json.gz'");
    write_zip(&sandbox, "a.zip", &[("a.txt", "id\n1\n")]);
    for (name, function) in [
        ("a.parquet", "parquet"),
        ("a.json.gz", "json"),
        ("a.zip", "csv"),
    ] {
        let query = format!("FROM read_{function}('-')");
        let input = std::fs::read(sandbox.path(name)).unwrap();
        assert_eq!(
            piped(&sandbox, &["-c", &query], &input).succeeded().rows(),
            "1"
        );
    }
}

#[test]
fn what_a_pipe_cannot_do_is_refused() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int)");
    let checkpointed = "INSERT INTO pg.t FROM read_csv('-', checkpoint => true)";
    piped(&sandbox, &["-c", checkpointed], b"id\n1\n").failed(3, &["standard input", "checkpoint"]);
    piped(&sandbox, &["-f", "-"], b"FROM read_csv('-')").failed(3, &["both the job and its data"]);
    let watched = ["--watch", "1s", "-c", "INSERT INTO pg.t FROM read_csv('-')"];
    piped(&sandbox, &watched, b"id\n1\n").failed(3, &["--watch"]);
    piped(&sandbox, &["-c", "FROM '-'"], b"id\n1\n").failed(3, &["read_csv"]);
}

#[test]
fn a_signal_ends_the_wait_for_a_pipe() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(&["sql", "-c", "FROM read_csv('-')"]);
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut pipe = child.stdin.take().unwrap();
    // This is more than a pipe holds, so the write ends only once the job is reading.
    pipe.write_all(&[b'\n'; 1 << 20]).unwrap();

    kill(Pid::from_raw(child.id() as i32), Signal::SIGINT).unwrap();

    assert_eq!(
        Outcome::of(child.wait_with_output().unwrap()).code,
        Some(130)
    );
}
