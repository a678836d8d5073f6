//! `DRAIN`: a spool's batches go through a write, in runs of their own.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::drain_plan::DrainPlan;
use super::planner::Planner;
use super::runs::{Attempt, Imagined, Part};
use super::{Output, Report, Session, Status};
use crate::checkpoint::DeliveryOrder;
use crate::postgres::undo::Undoable;
use crate::postgres::{TableStore, Transaction, undo};
use crate::run::stream::off_thread;
use crate::run::{Run, counted};
use crate::spool::{Delivery, Drainer, Outcome, Spool};
use crate::sql::secrets::redact;
use crate::sql::{Destination, References, Write};
use crate::write::Progress;
use crate::{Class, Error, Result, Usage};

/// A watch that also stores drains for at least this long, and then looks for new files, which may
/// be urgent.
const SHORTEST_STINT: Duration = Duration::from_secs(2);

/// The delivery that a run makes, and how far it has come.
pub(super) struct Sending {
    pub(super) delivery: Arc<Delivery>,
    step: Mutex<Step>,
}

#[derive(Clone)]
enum Step {
    Planning,
    Arrived(Vec<String>),
    Reading,
    Committing,
}

impl Sending {
    /// What the write records, from the moment that it is planned and about to read.
    pub(super) fn begin(&self, store: TableStore) -> Progress {
        *self.step.lock() = Step::Reading;
        Progress {
            store: Arc::new(store),
            claims: vec![self.delivery.claim()],
            is_afresh: false,
        }
    }

    fn outcome(&self, error: Option<Error>) -> Outcome {
        match (self.step.lock().clone(), error) {
            (Step::Arrived(keys), _) => Outcome::Arrived(keys),
            (Step::Planning, error) => Outcome::NotStarted(error.unwrap_or_else(Error::cancelled)),
            (_, None) => Outcome::Delivered,
            (Step::Committing, Some(error)) if error.class() != Class::InvalidData => {
                Outcome::InDoubt(error)
            }
            (_, Some(error)) => Outcome::Failed(error),
        }
    }
}

impl Session {
    /// Adds a report for each delivery that commits. Tries that fail are summed up in a last one,
    /// which is a failure only if the drain is.
    pub(super) async fn drain(
        &mut self,
        spool: &str,
        part: Part<'_>,
        imagined: Option<&mut Imagined>,
        reports: &mut Vec<Report>,
        output: &mut dyn Output,
    ) {
        if imagined.is_some() {
            let report = self.run_once(part, imagined, output).await;
            return output.report(reports.push_mut(report));
        }
        let (rest, before) = (
            Run::new(self.events.clone(), part.pass.job.cancel.clone()),
            reports.len(),
        );
        let (mut last, started) = (Report::of(&rest, Status::NothingToDo), Instant::now());
        let outcome = match self.spool(spool) {
            Ok(spool) => {
                self.deliver_all(&spool, part, (&rest, &mut last.ai), reports, output)
                    .await
            }
            Err(error) => Err(part.blame(0, error)),
        };
        (last.counts, last.seconds) = (*rest.counts.lock(), started.elapsed().as_secs_f64());
        if let Err(error) = outcome {
            last = last.failed(error.map_text(redact));
        }
        if reports.len() == before
            || last.error.is_some()
            || (last.counts, last.ai) != Default::default()
        {
            output.report(reports.push_mut(last));
        }
    }

    /// `rest` counts what belongs to no delivery, and `spent` what failed ones have bought.
    async fn deliver_all(
        &mut self,
        spool: &Arc<Spool>,
        part: Part<'_>,
        (rest, spent): (&Run, &mut Usage),
        reports: &mut Vec<Report>,
        output: &mut dyn Output,
    ) -> Result<()> {
        let (pass, here) = (part.pass, |error: Error| part.blame(0, error));
        let mut is_eager = true;
        if let Some(watch) = &pass.watch {
            let attendance = spool.attend().await.map_err(here)?;
            is_eager = watch
                .attendances
                .lock()
                .insert(spool.name.clone(), attendance)
                .is_none();
        }
        let plan = DrainPlan::try_new(self, part).map_err(here)?;
        let order = plan.order;
        let drainer = rest
            .cancel
            .run_until_cancelled(Drainer::try_new(spool, &self.events, is_eager, order))
            .await;
        let drainer = drainer
            .unwrap_or_else(|| Err(Error::cancelled()))
            .map_err(here)?;
        spool.check_filter(&plan.filter).await.map_err(here)?;
        let stint = pass
            .watch
            .as_ref()
            .filter(|_| pass.takes_data_in())
            .map(|watch| watch.interval.max(SHORTEST_STINT));
        let (started, mut has_tried, mut has_read) = (Instant::now(), false, false);
        loop {
            spool.expire(rest).await.map_err(here)?;
            let own = Arc::clone(&drainer);
            let Some(delivery) = off_thread(move || own.take())
                .await
                .map_err(here)?
                .map(Arc::new)
            else {
                break;
            };
            let sending = Sending {
                delivery: Arc::clone(&delivery),
                step: Mutex::new(Step::Planning),
            };
            let mut report = self
                .run_once(
                    Part {
                        sending: Some(&sending),
                        ..part
                    },
                    None,
                    output,
                )
                .await;
            let (outcome, own) = (sending.outcome(report.error.clone()), Arc::clone(&drainer));
            (has_tried, has_read) = (true, !matches!(outcome, Outcome::NotStarted(_)));
            let is_delivered = matches!(outcome, Outcome::Delivered);
            let has_dropped = plan.may_have_dropped(delivery.rows(), &report);
            if is_delivered {
                report.counts.rows_delivered = delivery.rows();
                output.report(reports.push_mut(report));
            } else {
                *spent += report.ai;
            }
            off_thread(move || own.settle(&delivery, outcome))
                .await
                .map_err(here)?;
            if is_delivered {
                spool
                    .note_filter(plan.filter.clone(), has_dropped)
                    .await
                    .map_err(here)?;
            }
            rest.counts.lock().rows_parked += drainer.newly_parked();
            if stint.is_some_and(|stint| started.elapsed() > stint) && drainer.can_pause() {
                pass.has_backlog.store(true, Ordering::Relaxed);
                break;
            }
        }
        let (waiting, parked) = spool.backlog().await.map_err(here)?;
        if parked > 0 && (has_tried || is_eager) {
            self.events.notice(format!(
                "{spool}: {} parked, to be tried again by a later drain",
                counted(parked, "row")
            ));
        }
        let Some(error) = drainer.failure() else {
            return Ok(());
        };
        let is_contained = has_read && error.class() == Class::InvalidData && spool.parks(order);
        if has_read && error.class() == Class::InvalidData && order == DeliveryOrder::AsStored {
            self.events.notice(format!(
                "{spool}: no batch can pass this one, as the statement's result depends on their \
                 order"
            ));
        }
        pass.is_failure_contained
            .store(is_contained, Ordering::Relaxed);
        if waiting > 0 && error.class() != Class::Cancelled {
            self.events.notice(format!(
                "{spool} keeps {} for the next drain",
                counted(waiting, "row")
            ));
        }
        Err(error)
    }

    /// The statement, within one of its runs.
    pub(super) async fn deliver(
        &self,
        spool: &str,
        write: &Write,
        references: &References,
        attempt: &mut Attempt<'_>,
    ) -> Result<()> {
        let (Some(sending), Destination::Table(named)) = (attempt.part.sending, &write.destination)
        else {
            let spool = self.spool(spool)?;
            let (waiting, parked) = spool.backlog().await?;
            self.events.progress(format!(
                "would drain {} from {spool}",
                counted(waiting + parked, "row")
            ));
            return if waiting + parked == 0 {
                Ok(())
            } else {
                self.write(write, references, attempt).await.map(drop)
            };
        };
        *sending.step.lock() = Step::Planning;
        let (database, run) = (self.attached(&named.database)?, Arc::clone(&attempt.run));
        let table = Planner::existing_table(attempt, &database, &named.name)
            .await?
            .name
            .clone();
        let store = TableStore {
            run: Arc::clone(&run.postgres),
            database: Arc::clone(&database),
            table,
        };
        let arrived = store.recorded(&sending.delivery.doubtful()).await?;
        if !arrived.is_empty() {
            *sending.step.lock() = Step::Arrived(arrived);
            return Ok(());
        }
        // The run is listed, if rollback is on, but it keeps no undo records.
        Undoable::set(&run, false);
        self.write(write, references, attempt).await?;
        let why = format!(
            "it was a drain of {}, and its rows are the only copy",
            sending.delivery.spool
        );
        undo::record_irreversible(&run, &*Transaction::of(&run, &database).await?, &why);
        store
            .forget_old_deliveries(&sending.delivery.claim().name)
            .await?;
        *sending.step.lock() = Step::Committing;
        Ok(())
    }
}
