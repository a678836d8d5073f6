//! The consumer that sends one delivery of a spool through a drain's write. The target records the
//! delivery's batches in the same transaction as their rows, so none arrives twice.

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::catalog::Resources;
use crate::exec::attempt::Attempt;
use crate::exec::consumer::Consumer;
use crate::exec::executor::Executor;
use crate::exec::executor::write::{run_to_end, table_rejects};
use crate::exec::output::Output;
use crate::exec::report::Status;
use crate::exec::{evolution, table_target};
use crate::plan::physical::Work;
use crate::plan::{Action, RunContext, StatementPlan, WritePlan};
use crate::postgres::undo::Undoable;
use crate::postgres::{Database, TableCheckpoints, Transaction, undo};
use crate::run::Run;
use crate::spool::{Delivery, Outcome};
use crate::sql::AttachedTable;
use crate::write::{Forgetting, Progress};
use crate::{Class, Error, Result, write};

pub(super) struct Deliverer<'a> {
    delivery: Arc<Delivery>,
    target: &'a AttachedTable,
    step: Mutex<Step>,
}

/// How far a delivery has come, which decides what its failure says of its batches.
#[derive(Clone)]
enum Step {
    Planning,
    /// The target has the batches with these keys already, from a commit whose outcome was unknown.
    Arrived(Vec<String>),
    Reading,
    Committing,
}

impl<'a> Deliverer<'a> {
    pub(super) fn new(delivery: Arc<Delivery>, target: &'a AttachedTable) -> Self {
        Self {
            delivery,
            target,
            step: Mutex::new(Step::Planning),
        }
    }

    /// What the drainer is to be told of a run that ended with `error`, if with any.
    pub(super) fn outcome(self, error: Option<Error>) -> Outcome {
        match (self.step.into_inner(), error) {
            (Step::Arrived(keys), _) => Outcome::Arrived(keys),
            (Step::Planning, error) => Outcome::NotStarted(error.unwrap_or_else(Error::cancelled)),
            (_, None) => Outcome::Delivered,
            (Step::Committing, Some(error)) if error.class() != Class::InvalidData => {
                Outcome::InDoubt(error)
            }
            (_, Some(error)) => Outcome::Failed(error),
        }
    }

    /// Writes the delivery's rows, and records its batches in `store`.
    async fn write(
        &self,
        attempt: &mut Attempt<'_>,
        write: &WritePlan,
        store: Arc<TableCheckpoints>,
    ) -> Result<()> {
        let write = write.of_delivery(Arc::clone(&self.delivery));
        evolution::evolve(attempt, &write).await?;
        let planned = attempt.planner().write(&write).await?;
        // A drain reads no checkpointed source, and replaces no table, so it has no progress but
        // its own.
        let Work::Table(write) = planned.work else {
            return Err(Error::internal(
                "a delivery is planned as no write to a table",
            ));
        };
        let target = table_target::target_of(attempt, &write, None).await?;
        let progress = Progress {
            store,
            claims: vec![self.delivery.claim()],
            forgetting: Forgetting::Nothing,
        };
        let plan = write::plan(
            Arc::clone(&write.query.plan),
            target,
            Some(progress),
            write.must_gather(),
        );
        *self.step.lock() = Step::Reading;
        let rejects = table_rejects(attempt);
        run_to_end(attempt, write.query, &plan, rejects)
            .await
            .map(drop)
    }
}

#[async_trait]
impl Consumer for Deliverer<'_> {
    fn context(&self, resources: &Resources, run: Arc<Run>) -> RunContext {
        Executor.context(resources, run)
    }

    async fn prepare_database(
        &self,
        attempt: &Attempt<'_>,
        database: &Arc<Database>,
    ) -> Result<()> {
        Executor.prepare_database(attempt, database).await
    }

    async fn consume(
        &self,
        attempt: &mut Attempt<'_>,
        plan: &StatementPlan,
        _: &mut dyn Output,
    ) -> Result<()> {
        let Action::Drain { write, .. } = &plan.action else {
            return Err(Error::internal("only a DRAIN has deliveries"));
        };
        *self.step.lock() = Step::Planning;
        let run = Arc::clone(&attempt.state.context.postgres);
        Undoable::set(&run, attempt.catalog.settings().rollback);
        let database = attempt.catalog.resources.database(&self.target.database)?;
        let table = attempt
            .state
            .context
            .existing_table(&database, &self.target.name)
            .await?;
        let store = Arc::new(TableCheckpoints {
            run: Arc::clone(&run),
            database: Arc::clone(&database),
            table: table.name.clone(),
        });
        let arrived = store.recorded(&self.delivery.in_doubt()).await?;
        if !arrived.is_empty() {
            *self.step.lock() = Step::Arrived(arrived);
            return Ok(());
        }

        // The run is listed, if rollback is on, but it keeps no undo records.
        Undoable::set(&run, false);
        // Unboxed, this future is nested more deeply than the compiler allows.
        Box::pin(self.write(attempt, write, Arc::clone(&store))).await?;
        let why = format!(
            "it was a drain of {}, and its rows are the only copy",
            self.delivery.spool
        );
        undo::record_irreversible(&run, &*Transaction::of(&run, &database).await?, &why);
        store
            .forget_old_deliveries(&self.delivery.claim().name)
            .await?;
        *self.step.lock() = Step::Committing;
        Ok(())
    }

    async fn finish(&self, attempt: &Attempt<'_>) -> Result<Status> {
        Executor.finish(attempt).await
    }

    async fn after_run(
        &self,
        attempt: &mut Attempt<'_>,
        outcome: &Result<Status>,
        output: &mut dyn Output,
    ) {
        Executor.after_run(attempt, outcome, output).await;
    }
}
