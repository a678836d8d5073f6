//! Finding out how `pramen.evolve_schema` must change a table before a write to it.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use futures::TryStreamExt;
use pramen_core::Rejects;
use pramen_udfs::calls_models;

use super::attempt::Attempt;
use crate::Result;
use crate::plan::WritePlan;
use crate::plan::physical::{Evolution, TableWrite};
use crate::postgres::{Alteration, Column, Database, NewType, Table, undo};

/// A change that a table needs.
pub(super) struct NeededChange {
    pub(super) database: Arc<Database>,
    pub(super) table: Arc<Table>,
    pub(super) alteration: Alteration,
}

/// Changes the table of `write`, if that is allowed and needed.
pub(super) async fn evolve(attempt: &Attempt<'_>, write: &WritePlan) -> Result<()> {
    let Some(NeededChange {
        database,
        table,
        alteration,
    }) = needed_change(attempt, write).await?
    else {
        return Ok(());
    };
    undo::alter(
        &attempt.state.context.postgres,
        &database,
        &table,
        &alteration,
    )
    .await?;
    let statement = alteration.statement(table.name.plain(&database.name));
    attempt
        .run()
        .events
        .notice(format!("pramen.evolve_schema ran {statement}"));
    Ok(())
}

/// The change that the table of `write` needs, if `pramen.evolve_schema` is on.
pub(super) async fn needed_change(
    attempt: &Attempt<'_>,
    write: &WritePlan,
) -> Result<Option<NeededChange>> {
    if !attempt.catalog.settings().evolve_schema {
        return Ok(None);
    }
    let mut supposed = Alteration::default();
    loop {
        let Some(Evolution {
            database,
            table,
            added,
            write,
        }) = attempt.planner().evolution(write, &supposed).await?
        else {
            return Ok(None);
        };
        let mut widths = Vec::new();
        for (index, name) in write.stored_in.iter().enumerate() {
            let column = name.as_ref().and_then(|name| table.column(name).ok());
            widths.extend(column.and_then(|column| Width::of(index, column)));
        }
        // Answers are bought before a change takes its lock, which keeps even readers out.
        let waits_under_lock = !added.is_empty() && calls_models(&write.query.plan);
        if !widths.is_empty() || waits_under_lock {
            let usage = attempt.run().ai.usage_by_model();
            let too_narrow = measure(attempt, *write, &mut widths).await?;
            attempt.run().ai.forget_rows_since(&usage);
            attempt.run().begin_statement();
            if let Some((column, new)) = too_narrow {
                supposed.widened.retain(|(own, _)| own.name != column.name);
                supposed.widened.push((column, new));
                continue;
            }
        }
        let alteration = Alteration {
            added,
            widened: widths.into_iter().filter_map(Width::widening).collect(),
        };
        return Ok((!alteration.is_empty()).then_some(NeededChange {
            database,
            table,
            alteration,
        }));
    }
}

/// Shows `widths` the rows of `write`. It stops at a file's value that cannot be read in the type
/// of its column, and returns that column with a wider type to read it in.
async fn measure(
    attempt: &Attempt<'_>,
    write: TableWrite,
    widths: &mut [Width],
) -> Result<Option<(Column, NewType)>> {
    // The write itself deals with other bad rows.
    let rejects = Arc::new(Rejects::with_allowance(u64::MAX));
    let mut batches = attempt.start(write.query, &rejects)?;
    loop {
        let batch = batches.try_next().await?;
        for reject in rejects.take()? {
            if let Some(widening) = write.narrow_columns.widening_for(&reject?.reason) {
                return Ok(Some(widening));
            }
        }
        let Some(batch) = batch else {
            return Ok(None);
        };
        for width in &mut *widths {
            width.see(&batch)?;
        }
    }
}

/// The narrowest type for one column of the table that holds the values seen so far.
struct Width {
    /// Among the query's columns.
    index: usize,
    column: Column,
    wider_types: Vec<NewType>,
    /// How many of those it has moved up by.
    steps: usize,
}

impl Width {
    fn of(index: usize, column: &Column) -> Option<Self> {
        let wider_types = column.wider_types();
        (!wider_types.is_empty()).then(|| Self {
            index,
            column: column.clone(),
            wider_types,
            steps: 0,
        })
    }

    /// Moves up until the type takes all the values of `batch` that the widest one would.
    fn see(&mut self, batch: &RecordBatch) -> Result<()> {
        let field = &batch.schema_ref().fields()[self.index];
        let values = batch.column(self.index);
        let own = std::iter::once(&self.column.pg_type);
        let types: Vec<_> = own
            .chain(self.wider_types.iter().map(|new| &new.pg_type))
            .collect();
        let misfits = |step: usize| types[step].count_misfits(field, values);
        if misfits(self.steps)? > 0 {
            let fewest = misfits(types.len() - 1)?;
            while misfits(self.steps)? > fewest {
                self.steps += 1;
            }
        }
        Ok(())
    }

    fn widening(self) -> Option<(Column, NewType)> {
        let new = self.wider_types.get(self.steps.checked_sub(1)?)?;
        Some((self.column, new.clone()))
    }
}
