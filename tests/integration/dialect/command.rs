//! Runs many queries with the real binary, in as few processes as their failures allow.

use serde_json::Value;

use super::Rows;
use super::generator::FIRST_COLUMN;
use crate::Sandbox;

/// A job that takes longer than this many seconds is taken to hang.
const JOB_TIMEOUT_SECONDS: u32 = 300;

/// What pramen did with a query.
pub enum Reply {
    Rows(Rows),
    /// It gave an error with this message.
    Refused(String),
    /// It crashed, hung, or reported a bug of its own.
    Broke(String),
}

/// The reply to each of `queries`, which come after the statements of `setup`. The first column of
/// each is [`FIRST_COLUMN`], and no statement has a `;`.
pub fn run(sandbox: &Sandbox, setup: &[String], queries: &[&str]) -> Vec<Reply> {
    let mut replies = Vec::new();
    while replies.len() < queries.len() {
        replies.extend(run_until_failure(sandbox, setup, &queries[replies.len()..]));
    }
    replies
}

/// The replies to the first of `queries`, and to as many more as one job gets to.
fn run_until_failure(sandbox: &Sandbox, setup: &[String], queries: &[&str]) -> Vec<Reply> {
    let job = format!("{};\n{}", setup.join(";\n"), queries.join(";\n"));
    sandbox.write("job.sql", job);
    let timeout = format!("exec timeout -s KILL {JOB_TIMEOUT_SECONDS}");
    let arguments = "sql -q -f job.sql --format csv --log-format json";
    let arguments: Vec<&str> = arguments.split(' ').collect();
    let output = sandbox.wrapped(&timeout, &arguments).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let mut replies = results(&String::from_utf8_lossy(&output.stdout));
    if output.status.success() {
        assert_eq!(replies.len(), queries.len(), "{stderr}");
        return replies;
    }

    let error = find_error(&stderr).unwrap_or_default();
    let failed = match statement_index(&error) {
        Some(index) => index.checked_sub(setup.len()),
        None if queries.len() == 1 => Some(0),
        None => return run_until_failure(sandbox, setup, &queries[..queries.len() / 2]),
    };
    let failed = failed.unwrap_or_else(|| panic!("the tables cannot be declared: {stderr}"));
    replies.truncate(failed);
    // A syntax error ends a job before its first statement.
    if replies.len() < failed {
        replies = run(sandbox, setup, &queries[..failed]);
    }
    let is_refusal = error["class"] == "invalid_data" && !stderr.contains("panicked");
    replies.push(match error["message"].as_str() {
        Some(message) if is_refusal => Reply::Refused(message.to_owned()),
        _ => Reply::Broke(format!("{}: {stderr}", output.status)),
    });
    replies
}

/// The error among the lines of JSON in `log`.
fn find_error(log: &str) -> Option<Value> {
    let mut events = log.lines().flat_map(serde_json::from_str::<Value>);
    let mut event = events.find(|event| event["event"] == "error")?;
    Some(event["error"].take())
}

/// The index in its job of the statement that `error` is about.
fn statement_index(error: &Value) -> Option<usize> {
    let number = error["stage"].as_str()?.strip_prefix("statement ")?;
    number.parse::<usize>().ok()?.checked_sub(1)
}

/// The rows after each header in `csv`.
fn results(csv: &str) -> Vec<Reply> {
    let mut results: Vec<Rows> = Vec::new();
    for record in records(csv) {
        if record[0].as_deref() == Some(FIRST_COLUMN) {
            results.push(Rows::new());
        } else {
            results.last_mut().unwrap().push(record);
        }
    }
    results.into_iter().map(Reply::Rows).collect()
}

/// The whole records of `csv`, in which NULL is an empty field without quotes.
fn records(csv: &str) -> Rows {
    let mut records = Rows::new();
    let mut record = Vec::new();
    let mut start = 0;
    let mut is_quoted = false;
    for (index, byte) in csv.bytes().enumerate() {
        is_quoted ^= byte == b'"';
        if is_quoted || !matches!(byte, b',' | b'\n') {
            continue;
        }
        let field = &csv[start..index];
        start = index + 1;
        record.push(match field.strip_prefix('"') {
            Some(rest) => Some(rest[..rest.len() - 1].replace("\"\"", "\"")),
            None => (!field.is_empty()).then(|| field.to_owned()),
        });
        if byte == b'\n' {
            records.push(std::mem::take(&mut record));
        }
    }
    records
}
