//! Finding bad rows by having the server write them. It takes a few at a time, and halves those
//! that it refuses. Whatever it wrote is undone at the end.
//!
//! This finds what no query can foresee, such as a trigger's exception or a row with no partition.

use std::ops::Range;

use tokio_postgres::types::Type;

use super::findings::Findings;
use super::{PLACE, StagedWrite, attempt};
use crate::postgres::connect::in_utc;
use crate::postgres::transaction::ScratchTable;
use crate::postgres::write::stage::Stage;
use crate::postgres::write::writer::Writer;
use crate::sql::quote::{Ident, list};
use crate::{Error, Result};

/// The column that numbers the rows, from 1, in the order in which they are tried.
const NUMBER: &str = "_pramen_number";
/// The column that numbers the versions of one row. Two of them are never tried together.
const VERSION: &str = "_pramen_nth_version";

/// So many rows are tried together at first. That doubles while all goes well, and halves if not.
const FIRST_CHUNK_ROWS: i64 = 1024;

/// A row that is refused may pass once later rows are written. So the trial goes on until it has
/// this many more refusals than the statement has room for.
const SPARE_REFUSALS: u64 = 100;

/// Makes the statement for some rows, from the SQL for a relation of them.
type Statement<'a> = Box<dyn Fn(&str) -> Result<String> + Send + Sync + 'a>;

pub(super) struct Trial<'a> {
    writer: &'a Writer,
    stage: &'a Stage,
    statement: Statement<'a>,
    /// As in [`RowChanges`](super::RowChanges).
    version_key: Vec<Ident>,
    is_in_utc: bool,
    /// The table has a foreign key to itself or a deferrable key, so any number of rows may be
    /// waiting for a later one.
    rows_may_wait: bool,
}

/// A row that the server has refused by itself.
struct Refusal {
    number: i64,
    error: Error,
}

impl<'a> Trial<'a> {
    /// The trial of parsing the rows of `stage`.
    pub(super) fn of_parsing(writer: &'a Writer, stage: &'a Stage) -> Self {
        Self {
            writer,
            stage,
            statement: Box::new(|rows| Ok(stage.parsing_test(writer, rows))),
            version_key: Vec::new(),
            is_in_utc: true,
            rows_may_wait: false,
        }
    }

    /// The trial of having `verb` write the rows of `stage`.
    pub(super) fn of_write(
        verb: &'a dyn StagedWrite,
        writer: &'a Writer,
        stage: &'a Stage,
    ) -> Result<Self> {
        let changes = verb.changes(writer, &stage.to_string())?;
        let table = verb.table();
        let has_deferrable_key = table.keys.iter().any(|key| !key.is_immediate);
        Ok(Self {
            writer,
            stage,
            statement: Box::new(|rows| Ok(verb.changes(writer, rows)?.statement())),
            version_key: changes.version_key,
            is_in_utc: changes.is_in_utc,
            rows_may_wait: table.references_itself || has_deferrable_key,
        })
    }

    /// Sets aside the rows that the server refuses, and returns their count.
    pub(super) async fn set_aside(&self, findings: &Findings<'_>) -> Result<u64> {
        let connection = &self.writer.transaction.connection;
        let numbered = connection.with_memory(self.number_rows()).await?;
        connection.send("SAVEPOINT trial");
        let refusals = match self.is_in_utc {
            true => in_utc(connection, self.refusals(&numbered)).await?,
            false => self.refusals(&numbered).await?,
        };
        connection.run("ROLLBACK TO trial; RELEASE trial").await?;

        let numbers: Vec<i64> = refusals.iter().map(|own| own.number).collect();
        let reasons: Vec<&str> = refusals.iter().map(|own| own.error.message()).collect();
        let insertion = findings.insertion(&format!(
            "SELECT t.{PLACE}, r.reason FROM unnest($1, $2) r (number, reason) \
             JOIN {numbered} t ON t.{NUMBER} = r.number"
        ));
        let parameters = [
            (&numbers as _, Type::INT8_ARRAY),
            (&reasons as _, Type::TEXT_ARRAY),
        ];
        connection.rows(&insertion, &parameters).await?;
        connection.send(format!("DROP TABLE {numbered}"));
        findings.set_aside(self.stage).await
    }

    /// Copies the stage into a scratch table with [`NUMBER`] and [`VERSION`], and returns its name.
    async fn number_rows(&self) -> Result<String> {
        let Self { writer, stage, .. } = self;
        let ScratchTable { name, create } = writer.run.scratch_table(&writer.transaction).await?;
        let order = stage.order(writer, PLACE);
        let version = match self.version_key.is_empty() {
            true => "1".to_owned(),
            false => format!(
                "row_number() OVER (PARTITION BY {} ORDER BY {order})",
                list(&self.version_key)
            ),
        };
        let statements = format!(
            "{create} AS SELECT row_number() OVER (ORDER BY {VERSION}, {order}) AS {NUMBER}, * \
             FROM (SELECT {version} AS {VERSION}, * \
                 FROM (SELECT ctid AS {PLACE}, * FROM {stage}) placed) versions; \
             CREATE INDEX ON {name} ({NUMBER}); ANALYZE {name}"
        );
        writer.transaction.execute(&statements).await?;
        Ok(name)
    }

    /// Tries all the rows of the table `numbered`, or as many as it takes to fail the statement.
    async fn refusals(&self, numbered: &str) -> Result<Vec<Refusal>> {
        let mut refusals = Vec::new();
        // What fails without any row is no row's fault.
        if self.try_rows(numbered, 0..0).await?.is_some() {
            return Ok(refusals);
        }
        let connection = &self.writer.transaction.connection;
        let query =
            format!("SELECT max({NUMBER}) + 1 FROM {numbered} GROUP BY {VERSION} ORDER BY 1");
        let mut start = 1;
        let mut chunk_rows = FIRST_CHUNK_ROWS;
        for end in connection.column::<i64>(&query, &[]).await? {
            while start < end && !self.has_enough(&refusals) {
                let chunk = start..end.min(start.saturating_add(chunk_rows));
                start = chunk.end;
                let before = refusals.len();
                self.bisect(numbered, chunk, &mut refusals).await?;
                chunk_rows = match refusals.len() == before {
                    true => chunk_rows.saturating_mul(2),
                    false => (chunk_rows / 2).max(1),
                };
            }
        }
        let refusals = self.try_again(numbered, refusals).await?;
        match self.rows_may_wait {
            true => self.without_cycles(numbered, refusals).await,
            false => Ok(refusals),
        }
    }

    fn has_enough(&self, refusals: &[Refusal]) -> bool {
        let enough = self.writer.rejects.room().saturating_add(SPARE_REFUSALS);
        !self.rows_may_wait && refusals.len() as u64 > enough
    }

    /// Writes the good rows of `chunk`, in their order, and adds the others to `refusals`.
    async fn bisect(
        &self,
        numbered: &str,
        chunk: Range<i64>,
        refusals: &mut Vec<Refusal>,
    ) -> Result<()> {
        let mut waiting = vec![chunk];
        while let Some(Range { start, end }) = waiting.pop() {
            match self.try_rows(numbered, start..end).await? {
                None => {}
                Some(error) if end - start == 1 => refusals.push(Refusal {
                    number: start,
                    error,
                }),
                Some(_) if self.has_enough(refusals) => break,
                Some(_) => {
                    let middle = start.midpoint(end);
                    waiting.extend([middle..end, start..middle]);
                }
            }
        }
        Ok(())
    }

    /// Those of `refusals` that are still refused, now that the other rows are written. The passes
    /// go back and forth, so a chain of rows that wait for each other takes two at most.
    async fn try_again(&self, numbered: &str, mut refusals: Vec<Refusal>) -> Result<Vec<Refusal>> {
        loop {
            let before = refusals.len();
            for refusal in std::mem::take(&mut refusals).into_iter().rev() {
                let row = refusal.number..refusal.number + 1;
                let may_pass = refusal.error.breaks_constraint();
                if !may_pass || self.try_rows(numbered, row).await?.is_some() {
                    refusals.push(refusal);
                }
            }
            if refusals.len() == before {
                return Ok(refusals);
            }
        }
    }

    /// `refusals` without the rows that pass only together: those that refer to each other in a
    /// circle, or swap their keys.
    ///
    /// Those that break a constraint are tried together. While that fails, the one is left out that
    /// breaks it even among the others.
    async fn without_cycles(&self, numbered: &str, refusals: Vec<Refusal>) -> Result<Vec<Refusal>> {
        let may_pass = |own: &Refusal| own.error.breaks_constraint();
        let (mut waiting, mut bad): (Vec<_>, Vec<_>) = refusals.into_iter().partition(may_pass);
        while waiting.len() > 1 {
            let numbers = list(waiting.iter().map(|own| own.number));
            let condition = format!("{NUMBER} IN ({numbers})");
            let Some(error) = self.try_rows_where(numbered, &condition).await? else {
                return Ok(bad);
            };
            // The message has the row's values, so it is the same as when that row was tried alone.
            let before = bad.len();
            bad.extend(waiting.extract_if(.., |own| own.error == error));
            if bad.len() == before {
                break;
            }
        }
        bad.extend(waiting);
        Ok(bad)
    }

    /// Writes the rows with these `numbers`, or else returns why the server refuses them.
    async fn try_rows(&self, numbered: &str, numbers: Range<i64>) -> Result<Option<Error>> {
        let Range { start, end } = numbers;
        let condition = format!("{NUMBER} >= {start} AND {NUMBER} < {end}");
        self.try_rows_where(numbered, &condition).await
    }

    async fn try_rows_where(&self, numbered: &str, condition: &str) -> Result<Option<Error>> {
        let rows = format!("(SELECT * FROM {numbered} WHERE {condition})");
        let statement = (self.statement)(&rows)?;
        let write = self.writer.transaction.execute(&statement);
        Ok(attempt(self.writer, write).await?.err())
    }
}
