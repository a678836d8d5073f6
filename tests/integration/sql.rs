//! Runs the sqllogictest files in `tests/sql`, through the library.

use pramen::datafusion::arrow::array::RecordBatch;
use pramen::{Config, Events, Job, Session};
use pramen_core::text::Printer;
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

use crate::server::RUNTIME;
use crate::workers::{Worker, using};

/// With a folder for `$folder`.
struct Engine(Session, tempfile::TempDir);

/// Each row's values as text, or the job's error.
pub fn query(session: &mut Session, sql: &str) -> pramen::Result<Vec<Vec<String>>> {
    let mut batches: Vec<RecordBatch> = Vec::new();
    // Unoptimised, DataFusion's planning needs more stack than a test's thread has.
    let run = || RUNTIME.block_on(session.run(&Job::new(sql), &mut batches));
    let mut reports = std::thread::scope(|scope| {
        std::thread::Builder::new()
            .stack_size(64 << 20)
            .spawn_scoped(scope, run)
            .unwrap()
            .join()
            .unwrap()
    });
    reports
        .pop()
        .and_then(|report| report.error)
        .map_or(Ok(()), Err)?;
    let rows = batches.iter().flat_map(|batch| {
        let printers: Vec<Printer> = batch
            .schema_ref()
            .fields()
            .iter()
            .zip(batch.columns())
            .map(|(field, column)| Printer::try_new(field, column).unwrap())
            .collect();
        (0..batch.num_rows()).map(move |row| {
            printers
                .iter()
                .map(|printer| printer.text(row).unwrap_or("NULL".into()))
                .collect()
        })
    });
    Ok(rows.collect())
}

impl DB for Engine {
    type Error = pramen::Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> pramen::Result<DBOutput<DefaultColumnType>> {
        let rows = query(
            &mut self.0,
            &sql.replace("$folder", &self.1.path().to_string_lossy()),
        )?;
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)],
            rows,
        })
    }
}

#[test]
fn sql_behaves_as_its_files_say() {
    run_files("");
}

#[test]
fn sql_behaves_the_same_on_workers() {
    let workers = [(); 3].map(|()| Worker::start("", &[], &[]));
    run_files(&using(&workers));
}

fn run_files(setup: &str) {
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sql")).unwrap() {
        let script = std::fs::read_to_string(file.unwrap().path()).unwrap();
        let mut runner = Runner::new(|| async {
            let mut session = Session::try_new(Config::default(), Events::default())?;
            query(&mut session, setup).map(|_| Engine(session, tempfile::tempdir().unwrap()))
        });
        let failures: Vec<String> = sqllogictest::parse(&script)
            .unwrap()
            .into_iter()
            .filter_map(|record| runner.run(record).err())
            .map(|error| error.display(false).to_string())
            .collect();
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
}
