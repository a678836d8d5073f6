//! Putting bought answers in the ledger, and deciding when unusable ones stop the query.

use std::sync::Arc;

use pramen_core::{Fault, Result};

use super::{Invoker, MAX_FAILURES_IN_A_ROW, fatal_row_error, row_error};
use crate::functions::{Function, OnError};
use crate::ledger::{Answer, Entry, Key};
use crate::provider::check_input;
use crate::task::{Input, Task};

impl Invoker {
    /// Records the answer to each of `inputs`, and returns what the ledger then holds for each.
    ///
    /// Fails, after recording the good answers, if a bad one must stop the query. A failure that
    /// stops the query does not stay in the ledger, so the next run asks again.
    pub(super) async fn record(
        &self,
        task: &Task,
        inputs: &[Input],
        answers: Vec<Answer>,
    ) -> Result<Vec<Arc<Answer>>> {
        let mut stop = None;
        let mut entries = Vec::with_capacity(answers.len());
        for (input, answer) in inputs.iter().zip(answers) {
            // It is recorded, so that the next run goes straight to the halves.
            if input.is_halved_by(&answer) {
                self.run.asked.lock().insert(input.key());
                entries.push(self.entry(task.function(), input.key(), answer));
                continue;
            }
            if let Err(why) = &answer.value
                && self.on_error == OnError::Fail
            {
                stop.get_or_insert_with(|| fatal_row_error(why, input));
                continue;
            }
            // An input that was never sent says nothing of the model, and cost nothing.
            let was_sent = answer.value.is_ok()
                || check_input(&self.model, task.request_kind(), input).is_ok();
            if was_sent && let Err(error) = self.track_failures(input, &answer) {
                stop.get_or_insert(error);
            }
            entries.push(self.entry(task.function(), input.key(), answer));
        }
        if let Some(error) = &stop {
            self.fail(error.clone());
        }
        let recorded = self
            .ai
            .recorder
            .record(entries)
            .await
            .inspect_err(|error| {
                // After contention the run starts over, and must be able to buy.
                if error.fault() != Some(Fault::Contention) {
                    self.run.ledger_failure.get_or_init(|| error.clone());
                }
            })?;
        if let Some(keys) = self.too_many_failures() {
            self.ledger().forget_failures(keys).await?;
        }
        match stop {
            Some(error) => Err(error),
            None => Ok(recorded),
        }
    }

    /// Counts unusable answers in a row, and fails for each one from the limit on. Once the limit
    /// is reached, a good answer does not reset the count.
    fn track_failures(&self, input: &Input, answer: &Answer) -> Result<()> {
        let mut failures = self.failures_in_a_row.lock();
        let Err(why) = &answer.value else {
            if failures.len() < MAX_FAILURES_IN_A_ROW {
                failures.clear();
            }
            return Ok(());
        };
        self.run.asked.lock().insert(input.key());
        failures.push(input.key());
        if failures.len() < MAX_FAILURES_IN_A_ROW {
            return Ok(());
        }
        let message =
            format!("{MAX_FAILURES_IN_A_ROW} answers in a row were unusable; the last: {why}");
        Err(row_error(&message, input)
            .with_help("check the model, the instruction and `max_output_tokens`"))
    }

    /// The keys of the failures in a row, if there are enough to blame the call and not its rows.
    fn too_many_failures(&self) -> Option<Vec<Key>> {
        let failures = self.failures_in_a_row.lock();
        (failures.len() >= MAX_FAILURES_IN_A_ROW).then(|| failures.clone())
    }

    /// Records the entries of a batch. Failures are recorded whatever `on_error` says, because the
    /// rows read their answers from the ledger afterwards.
    pub(super) async fn record_all(&self, entries: Vec<Entry>) -> Result<()> {
        let failed = entries.iter().filter(|entry| entry.answer.value.is_err());
        self.run.asked.lock().extend(failed.map(|entry| entry.key));
        self.ledger().record(entries).await?;
        Ok(())
    }

    /// `answer` as an entry of the ledger, bought at this moment.
    pub(super) fn entry(&self, function: Function, key: Key, answer: Answer) -> Entry {
        Entry {
            key,
            function: function.name().to_owned(),
            model: self.model.model.clone(),
            recorded_at: chrono::Utc::now().timestamp(),
            answer,
        }
    }
}
