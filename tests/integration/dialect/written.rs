//! Runs the files in `tests/dialect`, in PostgreSQL and through the library.

use async_trait::async_trait;
use pramen::datafusion::arrow::array::RecordBatch;
use pramen::datafusion::arrow::datatypes::Fields;
use pramen::datafusion::execution::SendableRecordBatchStream;
use pramen::datafusion::physical_plan::common::collect;
use pramen::{Class, Config, Events, Job, Output, Session};

use super::cases::{self, Case, Expectation, File};
use super::oracle::{Oracle, class, compare};
use super::{Rows, arrow_text};
use crate::Sandbox;
use crate::server::RUNTIME;

/// Unoptimised, planning needs more stack than a test's thread has.
const STACK_BYTES: usize = 64 << 20;

/// Makes a test for each family, of the files whose names start with it.
macro_rules! families {
    ($($family:ident)*) => {
        const FAMILIES: &[&str] = &[$(stringify!($family)),*];
        $(#[test]
        fn $family() {
            run_files(|name| name.starts_with(stringify!($family)));
        })*
    };
}

families!(aggregate array json number subquery syntax text time);

#[test]
fn other_files() {
    run_files(|name| !FAMILIES.iter().any(|family| name.starts_with(family)));
}

fn run_files(is_chosen: fn(&str) -> bool) {
    let run = move || {
        let mut failures = Vec::new();
        for file in cases::files() {
            if is_chosen(&file.name) {
                failures.extend(run_file(&file));
            }
        }
        failures
    };
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    let failures = thread.spawn(run).unwrap().join().unwrap();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

/// What is wrong with each case of `file` that fails.
fn run_file(file: &File) -> Vec<String> {
    assert!(!file.cases.is_empty(), "{} is empty", file.name);
    let sandbox = Sandbox::new();
    let oracle = Oracle::new(&sandbox);
    let mut session = Session::try_new(Config::default(), Events::default()).unwrap();
    let mut failures = Vec::new();
    for case in &file.cases {
        if let Err(why) = check(case, run(&mut session, &case.sql), &oracle) {
            failures.push(format!("{}:{}: {}\n{why}", file.name, case.line, case.sql));
        }
    }
    failures
}

/// The result of a query in pramen.
#[derive(Default)]
struct Answer {
    fields: Fields,
    batches: Vec<RecordBatch>,
}

#[async_trait]
impl Output for Answer {
    async fn rows(&mut self, rows: SendableRecordBatchStream) -> pramen::Result<()> {
        self.fields = rows.schema().fields().clone();
        self.batches = collect(rows).await?;
        Ok(())
    }
}

fn run(session: &mut Session, sql: &str) -> pramen::Result<Answer> {
    let mut answer = Answer::default();
    let mut reports = RUNTIME.block_on(session.run(&Job::new(sql), &mut answer));
    match reports.pop().and_then(|report| report.error) {
        Some(error) => Err(error),
        None => Ok(answer),
    }
}

fn check(case: &Case, answer: pramen::Result<Answer>, oracle: &Oracle) -> Result<(), String> {
    let right_rows = || {
        let rows = oracle.rows(&case.sql);
        rows.map_err(|error| format!("PostgreSQL fails: {error}"))
    };
    match (&case.expectation, answer) {
        (_, Err(error)) if error.class() == Class::Internal => Err(error.to_string()),
        (Expectation::Fails, Err(_)) if right_rows().is_ok() => Err("PostgreSQL takes it".into()),
        (Expectation::Fails, Err(_)) => Ok(()),
        (Expectation::Refused(words), Err(error)) if error.to_string().contains(words) => Ok(()),
        (_, Err(error)) => Err(error.to_string()),
        (Expectation::Fails | Expectation::Refused(_), Ok(_)) => Err("pramen takes it".into()),
        (Expectation::Setup, Ok(_)) => right_rows().map(drop),
        (Expectation::Same, Ok(answer)) => {
            let expected = right_rows()?;
            let types = oracle.types(&case.sql);
            check_types(&answer.fields, &types)?;
            let actual = oracle.reprinted(arrow_text::rows(&answer.batches), &types)?;
            compare(expected, actual, &types, case.is_ordered())
        }
        (Expectation::Gives(rows), Ok(answer)) => check_given(case, rows, &answer, oracle),
    }
}

/// Checks that each of `fields` has the class of the one of `types` in its place.
fn check_types(fields: &Fields, types: &[String]) -> Result<(), String> {
    if fields.len() != types.len() {
        return Err(format!("{} columns for {}", fields.len(), types.len()));
    }
    for (index, (field, expected)) in fields.iter().zip(types).enumerate() {
        if let Some(actual) = arrow_text::type_name(field)
            && class(&actual) != class(expected)
        {
            return Err(format!("column {} is {actual}, not {expected}", index + 1));
        }
    }
    Ok(())
}

/// Checks `answer` against the `rows` that the file gives for it.
fn check_given(case: &Case, rows: &Rows, answer: &Answer, oracle: &Oracle) -> Result<(), String> {
    let mut types = Vec::new();
    for field in &answer.fields {
        types.push(arrow_text::type_name(field).unwrap_or("text".to_owned()));
    }
    let actual = arrow_text::rows(&answer.batches);
    // PostgreSQL cannot read all that pramen holds, such as a list of lists of different lengths.
    if actual == *rows {
        return Ok(());
    }
    let expected = oracle.reprinted(rows.clone(), &types)?;
    let actual = oracle.reprinted(actual, &types)?;
    compare(expected, actual, &types, case.is_ordered())
}
