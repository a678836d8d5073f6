//! `DRAIN`: a spool's batches go through a write, each delivery in a run of its own. The statement
//! is bound once, and only its operators are planned anew for each delivery.

mod delivery;

use std::sync::Arc;
use std::time::{Duration, Instant};

use self::delivery::Deliverer;
use super::attempt::{RunSpec, RunWork};
use super::output::Output;
use super::report::{Report, Status};
use super::runs;
use crate::catalog::Catalog;
use crate::checkpoint::DeliveryOrder;
use crate::plan::{Action, Binder, DrainPlan, StatementPlan};
use crate::run::stream::off_thread;
use crate::run::{Run, counted};
use crate::spool::{Delivery, Drainer, Outcome, Spool};
use crate::sql::Parsed;
use crate::{Class, Error, Result, UsageByModel};

/// A watch that also stores drains for at least this long, and then looks for new files, which may
/// be urgent.
const MIN_TIME_SLICE: Duration = Duration::from_secs(2);

/// Carries out the drain `statement`, and returns a report for each delivery that commits. Tries
/// that fail are summed up in a last report, which is a failure only if the drain is.
pub(super) async fn drain(
    catalog: &mut Catalog,
    spec: RunSpec<'_>,
    statement: &Parsed,
    output: &mut dyn Output,
) -> Vec<Report> {
    let mut state = DrainState {
        spec,
        overhead: Run::new(
            catalog.resources.events.clone(),
            spec.iteration.job.cancel.clone(),
        ),
        wasted: UsageByModel::default(),
        reports: Vec::new(),
        has_tried: false,
        has_read: false,
    };
    let outcome = state.deliver_all(catalog, statement, output).await;

    let DrainState {
        overhead,
        wasted,
        mut reports,
        ..
    } = state;
    let mut last = Report::of(&overhead, Status::NothingToDo);
    last.counts = *overhead.counts.lock();
    last.ai = wasted;
    last.job.clone_from(&spec.iteration.job.name);
    if let Err(error) = outcome {
        last = last.failed(error);
    }
    let has_news = last.error.is_some() || (last.counts, last.ai.total) != Default::default();
    if has_news || reports.is_empty() {
        output.report(reports.push_mut(last));
    }
    reports
}

/// How far a drain has come.
struct DrainState<'a> {
    spec: RunSpec<'a>,
    /// Counts what belongs to no delivery, such as rows that expire or are parked.
    overhead: Arc<Run>,
    /// What deliveries that failed have bought.
    wasted: UsageByModel,
    reports: Vec<Report>,
    /// A delivery has been tried.
    has_tried: bool,
    /// The latest delivery got as far as reading its rows.
    has_read: bool,
}

/// What all the deliveries of a drain share.
struct OpenDrain {
    statement: StatementPlan,
    plan: DrainPlan,
    spool: Arc<Spool>,
    drainer: Arc<Drainer>,
    /// It tries parked batches at once. Under a watch, only the first drain does.
    is_eager: bool,
}

impl DrainState<'_> {
    async fn deliver_all(
        &mut self,
        catalog: &mut Catalog,
        statement: &Parsed,
        output: &mut dyn Output,
    ) -> Result<()> {
        let spec = self.spec;
        let blame = |error| spec.blame(0, error);
        let drain = self.open(catalog, statement).await.map_err(blame)?;
        self.deliver_waiting(catalog, &drain, output)
            .await
            .map_err(blame)?;
        let (waiting, parked) = drain.spool.backlog().await.map_err(blame)?;
        self.close(&drain, waiting, parked)
    }

    async fn open(&self, catalog: &Catalog, statement: &Parsed) -> Result<OpenDrain> {
        let statement = Binder::new(catalog).bind(statement).await?;
        let Action::Drain { spool, write } = &statement.action else {
            return Err(Error::internal("a DRAIN is planned as another statement"));
        };
        let spool = Arc::clone(spool);
        let plan = DrainPlan::try_new(write)?;
        let mut is_eager = true;
        if let Some(watch) = self.spec.iteration.watch {
            let presence = spool.announce_drainer().await?;
            is_eager = watch
                .presences
                .lock()
                .insert(spool.name.clone(), presence)
                .is_none();
        }
        let drainer = Drainer::try_new(&spool, &self.overhead.events, is_eager, plan.order);
        let drainer = self
            .overhead
            .cancel
            .run_until_cancelled(drainer)
            .await
            .ok_or_else(Error::cancelled)??;
        spool.check_filter(&plan.filter).await?;
        Ok(OpenDrain {
            statement,
            plan,
            spool,
            drainer,
            is_eager,
        })
    }

    /// Delivers until the drainer has nothing more to offer, or a watch's time slice is over.
    async fn deliver_waiting(
        &mut self,
        catalog: &mut Catalog,
        drain: &OpenDrain,
        output: &mut dyn Output,
    ) -> Result<()> {
        let iteration = self.spec.iteration;
        let time_slice = match iteration.watch {
            Some(watch) if iteration.takes_data_in() => watch.interval.max(MIN_TIME_SLICE),
            _ => Duration::MAX,
        };
        let started = Instant::now();
        loop {
            drain.spool.expire(&self.overhead).await?;
            let drainer = Arc::clone(&drain.drainer);
            let Some(delivery) = off_thread(move || drainer.take()).await? else {
                return Ok(());
            };
            self.deliver(catalog, drain, Arc::new(delivery), output)
                .await?;
            self.overhead.counts.lock().rows_parked += drain.drainer.newly_parked();
            if started.elapsed() > time_slice && drain.drainer.can_pause() {
                iteration.note_backlog();
                return Ok(());
            }
        }
    }

    /// Tries one delivery, and tells the drainer how it went. Its failure is no error here: the
    /// drainer decides on that.
    async fn deliver(
        &mut self,
        catalog: &mut Catalog,
        drain: &OpenDrain,
        delivery: Arc<Delivery>,
        output: &mut dyn Output,
    ) -> Result<()> {
        let deliverer = Deliverer::new(Arc::clone(&delivery), &drain.plan.target);
        let spec = RunSpec {
            work: RunWork::Planned(&drain.statement),
            ..self.spec
        };
        let mut report = runs::run(catalog, spec, &deliverer, output).await;
        let outcome = deliverer.outcome(report.error.clone());
        self.has_tried = true;
        self.has_read = !matches!(outcome, Outcome::NotStarted(_));

        let is_delivered = matches!(outcome, Outcome::Delivered);
        let may_have_dropped = drain.plan.may_have_dropped(delivery.rows(), &report.counts);
        if is_delivered {
            report.counts.rows_delivered = delivery.rows();
            output.report(self.reports.push_mut(report));
        } else {
            self.wasted += report.ai.clone();
        }
        let drainer = Arc::clone(&drain.drainer);
        off_thread(move || drainer.settle(&delivery, outcome)).await?;
        if is_delivered {
            drain
                .spool
                .note_filter(drain.plan.filter.clone(), may_have_dropped)
                .await?;
        }
        Ok(())
    }

    /// Says what stays in the spool, and returns the failure that the drainer gave up on, if any.
    fn close(&self, drain: &OpenDrain, waiting: u64, parked: u64) -> Result<()> {
        let OpenDrain { spool, plan, .. } = drain;
        let events = &self.overhead.events;
        if parked > 0 && (self.has_tried || drain.is_eager) {
            events.notice(format!(
                "{spool}: {} parked, to be tried again by a later drain",
                counted(parked, "row")
            ));
        }
        let Some(error) = drain.drainer.failure() else {
            return Ok(());
        };
        let is_bad_batch = self.has_read && error.class() == Class::InvalidData;
        if is_bad_batch && plan.order == DeliveryOrder::AsStored {
            events.notice(format!(
                "{spool}: no batch can pass this one, as the statement's result depends on their \
                 order"
            ));
        }
        self.spec
            .iteration
            .set_failure_contained(is_bad_batch && spool.parks(plan.order));
        if waiting > 0 && error.class() != Class::Cancelled {
            events.notice(format!(
                "{spool} keeps {} for the next drain",
                counted(waiting, "row")
            ));
        }
        Err(error)
    }
}
