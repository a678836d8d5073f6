//! Which of the ledger's answers are used again.

use std::sync::Arc;

use pramen_core::Result;

use super::Invoker;
use super::cost::{CAPPED_OUTPUT_TOKENS, CUT_OFF_BY_CAP};
use crate::functions::{OnError, is_failure_over_reasoning};
use crate::ledger::{Answer, Outcome};
use crate::provider::CUT_OFF;
use crate::task::{Input, Task};

impl Invoker {
    /// What the ledger has for each of `inputs`. A recorded failure that is to be asked again is
    /// left out.
    pub(crate) async fn look_up(&self, inputs: &[Input]) -> Result<Vec<Option<Outcome>>> {
        let keys = inputs.iter().map(Input::key).collect();
        let answers = self.ledger().look_up(keys).await?;
        let outcomes = answers.into_iter().zip(inputs).map(|(answer, input)| {
            let answer = answer.filter(|answer| self.stands(input, answer))?;
            Some(Outcome {
                answer,
                reused: true,
            })
        });
        Ok(outcomes.collect())
    }

    /// Whether a recorded `answer` is taken. A failure is asked again if it would fail the query,
    /// under `retry_failed`, or if its cause is gone; but never twice in a run.
    fn stands(&self, input: &Input, answer: &Answer) -> bool {
        let Err(why) = &answer.value else {
            return true;
        };
        let settings = self.ai.settings();
        let fails_query = self.on_error == OnError::Fail && !input.is_halved_by(answer);
        let wants_retry = fails_query
            || settings.retry_failed
            || is_failure_over_reasoning(why)
            || (self.was_cut_off_by_cap(why, answer) && !self.limits_output_for_cap());
        !wants_retry || (!settings.dry_run && self.run.asked.lock().contains(&input.key()))
    }

    /// The first release did not say so, but its count of tokens tells.
    fn was_cut_off_by_cap(&self, why: &str, answer: &Answer) -> bool {
        let is_at_limit = self.model.max_output_tokens.is_none()
            && answer.output_tokens == u64::from(CAPPED_OUTPUT_TOKENS);
        why == CUT_OFF_BY_CAP || (why == CUT_OFF && is_at_limit)
    }

    /// Fills those of `outcomes` that are missing with the answers under the inputs'
    /// [former keys](Task::former_key) that are still right, and copies those to their new keys.
    pub(super) async fn adopt_former_answers(
        &self,
        task: &Arc<Task>,
        inputs: &[Input],
        outcomes: &mut [Option<Outcome>],
    ) -> Result<()> {
        let (indices, keys): (Vec<usize>, Vec<_>) = (0..inputs.len())
            .filter(|index| outcomes[*index].is_none())
            .filter_map(|index| Some((index, task.former_key(&inputs[index])?)))
            .unzip();
        if keys.is_empty() {
            return Ok(());
        }
        let answers = self.ledger().look_up(keys).await?;
        let found: Vec<(usize, Arc<Answer>)> = indices
            .into_iter()
            .zip(answers)
            .filter_map(|(index, answer)| Some((index, answer.filter(|own| own.value.is_ok())?)))
            .collect();
        if found.is_empty() {
            return Ok(());
        }
        let found_inputs: Vec<Input> = found
            .iter()
            .map(|(index, _)| inputs[*index].clone())
            .collect();
        let provider = self.ai.runtime.provider(&self.model).await?;
        let are_right = provider.keeps_former_answers(task, &found_inputs).await?;

        let mut copies = Vec::new();
        for ((index, answer), is_right) in found.into_iter().zip(are_right) {
            if is_right {
                let key = inputs[index].key();
                copies.push(self.entry(task.function(), key, Answer::clone(&answer)));
                outcomes[index] = Some(Outcome {
                    answer,
                    reused: true,
                });
            }
        }
        if !self.ai.settings().dry_run {
            self.ai.recorder.record(copies).await?;
        }
        Ok(())
    }
}
