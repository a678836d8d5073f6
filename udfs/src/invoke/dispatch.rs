//! Packing inputs into requests, and running each request as a task of the run.
//!
//! A key is bought by one task at a time in the whole runtime. The task claims it in the map of
//! calls in flight, and anyone else who needs it waits for that task's promise.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::FutureExt;
use pramen_core::Result;
use tokio::sync::oneshot;

use super::Invoker;
use crate::ledger::{InFlight, Outcome, Promise};
use crate::pacing::Permit;
use crate::provider::{InputLimits, check_input, request_limits};
use crate::task::{Input, Task};

/// An input whose answer is on its way.
pub(super) struct Pending {
    /// Its index among the inputs that were dispatched.
    pub(super) index: usize,
    pub(super) promise: Promise,
    /// True if the call was in flight already, for someone else.
    pub(super) is_shared: bool,
}

/// Inputs that one task has undertaken to answer. They are released when it ends, however it ends.
struct Claim {
    in_flight: Arc<InFlight>,
    inputs: Vec<Input>,
    /// One for each input, to keep its promise with.
    senders: Vec<oneshot::Sender<Outcome>>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut in_flight = self.in_flight.lock();
        for input in &self.inputs {
            in_flight.remove(&input.key());
        }
    }
}

impl Invoker {
    /// Starts or joins a call for each of the `missing` indices of `inputs`, as fast as the
    /// endpoint takes them.
    pub(super) async fn dispatch(
        self: &Arc<Self>,
        task: &Arc<Task>,
        inputs: &[Input],
        missing: &mut VecDeque<usize>,
    ) -> Result<Vec<Pending>> {
        let limits = request_limits(&self.model, task.request_kind());
        let in_flight = &self.ai.runtime.in_flight;
        let mut pending = Vec::with_capacity(missing.len());
        while let Some(&index) = missing.front() {
            // Joining a call needs no turn at the endpoint.
            let shared = in_flight.lock().get(&inputs[index].key()).cloned();
            if let Some(promise) = shared {
                pending.push(Pending {
                    index,
                    promise,
                    is_shared: true,
                });
                missing.pop_front();
                continue;
            }
            let slot = self.endpoint.slot().await?;
            let permit = self.endpoint.permit().await;
            let claim = self.claim(inputs, missing, limits, &mut pending);
            let this = Arc::clone(self);
            let task = Arc::clone(task);
            self.run.calls.spawn(async move {
                this.fulfil(&task, claim, permit).await;
                drop(slot);
            });
        }
        Ok(pending)
    }

    /// Moves indices from the front of `missing` to `pending`, until it has claimed as many inputs
    /// as one request holds. Those that are in flight by now are shared, and not claimed.
    fn claim(
        &self,
        inputs: &[Input],
        missing: &mut VecDeque<usize>,
        limits: InputLimits,
        pending: &mut Vec<Pending>,
    ) -> Claim {
        let mut claim = Claim {
            in_flight: Arc::clone(&self.ai.runtime.in_flight),
            inputs: Vec::new(),
            senders: Vec::new(),
        };
        let mut in_flight = self.ai.runtime.in_flight.lock();
        let mut bytes = 0;
        while let Some(&index) = missing.front() {
            let input = &inputs[index];
            let fits = claim.inputs.len() < limits.inputs && bytes + input.size() <= limits.bytes;
            if !fits && !claim.inputs.is_empty() {
                break;
            }
            missing.pop_front();
            let is_shared = in_flight.contains_key(&input.key());
            let promise = in_flight.entry(input.key()).or_insert_with(|| {
                let (sender, receiver) = oneshot::channel();
                bytes += input.size();
                claim.inputs.push(input.clone());
                claim.senders.push(sender);
                receiver.shared()
            });
            pending.push(Pending {
                index,
                promise: promise.clone(),
                is_shared,
            });
        }
        claim
    }

    /// Keeps the promises of `claim`. If it cannot, it halts the invoker before it breaks them, so
    /// that whoever waits finds the reason.
    async fn fulfil(&self, task: &Arc<Task>, mut claim: Claim, permit: Permit) {
        match self.buy(task, &claim.inputs, permit).await {
            Ok(outcomes) => {
                let bought = outcomes.iter().filter(|outcome| !outcome.reused).count();
                // An aggregate's inputs are not rows.
                if !task.function().is_aggregate() {
                    self.run.rows.lock().answered += bought as u64;
                }
                for (sender, outcome) in claim.senders.drain(..).zip(outcomes) {
                    // The answer is recorded, even if nobody waits for it any more.
                    let _ = sender.send(outcome);
                }
            }
            Err(error) => self.fail(error),
        }
    }

    /// Requests and records the answers to `inputs`, in one request if the provider takes that.
    async fn buy(
        &self,
        task: &Arc<Task>,
        inputs: &[Input],
        permit: Permit,
    ) -> Result<Vec<Outcome>> {
        // Another task or process may have recorded some since they were first looked up.
        let mut outcomes = self.look_up(inputs).await?;
        let is_accepted =
            |index: &usize| check_input(&self.model, task.request_kind(), &inputs[*index]).is_ok();
        let (accepted, refused): (Vec<usize>, Vec<usize>) = (0..inputs.len())
            .filter(|index| outcomes[*index].is_none())
            .partition(is_accepted);

        // The indices of each request that is still to be made. A refused input fails by itself.
        let mut requests = Vec::new();
        if !accepted.is_empty() {
            requests.push(accepted);
        }
        for index in refused {
            requests.push(vec![index]);
        }
        let mut permit = Some(permit);
        while let Some(mut indices) = requests.pop() {
            let sent: Vec<Input> = indices.iter().map(|index| inputs[*index].clone()).collect();
            let Some(answers) = self.request(task, &sent, permit.take()).await? else {
                // One input spoils the request: halve it until that one stands alone.
                let second_half = indices.split_off(indices.len() / 2);
                requests.push(second_half);
                requests.push(indices);
                continue;
            };
            let recorded = self.record(task, &sent, answers).await?;
            for (index, answer) in indices.into_iter().zip(recorded) {
                outcomes[index] = Some(Outcome {
                    answer,
                    reused: false,
                });
            }
        }
        Ok(outcomes.into_iter().flatten().collect())
    }
}
