//! DataFusion's metrics for our operators, and whose `elapsed_compute` a thread's time counts as.
//!
//! Most of an operator's work is done in code that knows nothing of operators, such as a reader on
//! a blocking thread. So each thread has a current clock: [`observed`] sets it while an operator is
//! polled, [`untimed`] stops it while the operator's input is, and the functions of
//! [`stream`](super::stream) hand it on to the tasks and threads that they start.

use std::cell::RefCell;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result as DfResult;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, Time};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{Stream, StreamExt};

thread_local! {
    /// The metric that this thread is adding its time to, if any.
    static RUNNING: RefCell<Option<Running>> = const { RefCell::new(None) };
}

struct Running {
    time: Time,
    since: Instant,
}

/// An operator's `elapsed_compute`. The default belongs to no operator, and counts nothing.
#[derive(Debug, Clone, Default)]
pub(super) struct Clock(Option<Time>);

impl Clock {
    /// The clock of the operator that this thread is working for.
    pub(super) fn current() -> Self {
        RUNNING.with_borrow(|running| Self(running.as_ref().map(|running| running.time.clone())))
    }

    /// Runs `work` on this clock. The thread's previous clock stands still meanwhile.
    pub(super) fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        /// Restores the previous clock, also if `work` panics.
        struct Restore(Option<Time>);

        impl Drop for Restore {
            fn drop(&mut self) {
                switch_to(self.0.take());
            }
        }

        let _restore = Restore(switch_to(self.0.clone()));
        work()
    }

    /// Runs each poll of `future` on this clock. The waits between polls do not count.
    pub(super) async fn time_polls<T>(self, future: impl Future<Output = T>) -> T {
        let mut future = std::pin::pin!(future);
        std::future::poll_fn(|context| self.time(|| future.as_mut().poll(context))).await
    }
}

/// Starts this thread's time counting in `next`, and returns the metric that it counted in before.
fn switch_to(next: Option<Time>) -> Option<Time> {
    let now = Instant::now();
    let previous = RUNNING.replace(next.map(|time| Running { time, since: now }))?;
    previous.time.add_duration(now - previous.since);
    Some(previous.time)
}

/// `batches` as the output of an operator's `partition`, with its [`BaselineMetrics`] in `metrics`.
pub(crate) fn observed(
    schema: SchemaRef,
    batches: impl Stream<Item = DfResult<RecordBatch>> + Send + 'static,
    metrics: &ExecutionPlanMetricsSet,
    partition: usize,
) -> SendableRecordBatchStream {
    let baseline = BaselineMetrics::new(metrics, partition);
    let clock = Clock(Some(baseline.elapsed_compute().clone()));
    let mut batches = batches.boxed();
    let batches = futures::stream::poll_fn(move |context| {
        baseline.record_poll(clock.time(|| batches.poll_next_unpin(context)))
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}

/// An operator's `input`, whose work does not count in that operator's `elapsed_compute`.
pub(crate) fn untimed(mut input: SendableRecordBatchStream) -> SendableRecordBatchStream {
    let schema = input.schema();
    let batches = futures::stream::poll_fn(move |context| {
        Clock::default().time(|| input.poll_next_unpin(context))
    });
    Box::pin(RecordBatchStreamAdapter::new(schema, batches))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_clock_stands_still_while_another_runs() {
        let pause = Duration::from_millis(20);
        let outer = Time::new();
        let inner = Time::new();
        let started = Instant::now();

        Clock(Some(outer.clone())).time(|| {
            Clock(Some(inner.clone())).time(|| std::thread::sleep(pause));
        });

        let elapsed = started.elapsed().as_nanos() as usize;
        assert!(inner.value() >= pause.as_nanos() as usize);
        // `Time` rounds an interval of zero up to a nanosecond.
        assert!(outer.value() + inner.value() <= elapsed + 2);
        assert!(Clock::current().0.is_none());
    }
}
