//! From a few rows to the same rows with their answers.
//!
//! The unit of work is a piece: a slice of a batch, which is looked up in the ledger at once.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::Time;
use futures::future::try_join_all;
use pramen_core::json::row_to_json;
use pramen_core::{Error, Reject, Rejects, Result, Usage};

use super::deferred::name_stem;
use super::group::{Group, Member, groups, of_row};
use super::node::{Dependence, Step};
use crate::functions::details::Details;
use crate::functions::{OnError, details};
use crate::invoke::batch::BatchInvoker;
use crate::invoke::reduce::{Reduced, Source};
use crate::invoke::{Invoker, fatal_row_error, row_error};
use crate::ledger::{Outcome, key_text};
use crate::task::Input;

/// The most rows in a piece.
pub(super) const PIECE_ROWS: usize = 1024;

/// Evaluates one call for pieces of its input. Several pieces may be in progress at once.
pub(super) struct Evaluator {
    pub(super) invoker: Arc<Invoker>,
    pub(super) step: Step,
    /// The guards, the input, then the other arguments.
    pub(super) expressions: Vec<Arc<dyn PhysicalExpr>>,
    /// The columns of a piece, then the answer.
    pub(super) schema: SchemaRef,
    pub(super) rejects: Arc<Rejects>,
    /// The time spent on reading rows and building answers, without any waiting.
    pub(super) elapsed_compute: Time,
}

/// A row's input, and what came of it.
#[derive(Clone)]
struct Answered<'a> {
    input: &'a Input,
    outcome: Outcome,
}

impl Evaluator {
    /// The piece with its answers, which are bought where the ledger lacks them.
    pub(super) async fn answer(&self, piece: RecordBatch) -> Result<RecordBatch> {
        let mut groups = self.groups(&piece)?;
        if self.invoker.is_guessing() && self.step.dependence >= Dependence::Values {
            self.count_every_row(&piece, &groups).await?;
            return self.finish(piece, &[], Vec::new());
        }
        let outcomes = groups
            .iter_mut()
            .map(|group| self.outcomes(group, Source::Model));
        let outcomes = try_join_all(outcomes).await?;
        // Those that were bought have been counted one by one, unless they took several requests.
        let counted = outcomes
            .iter()
            .flatten()
            .flatten()
            .filter(|outcome| !outcome.reused && !self.step.call.function.is_aggregate())
            .count();
        self.invoker.run.rows.lock().answered += piece.num_rows().saturating_sub(counted) as u64;
        self.finish(piece, &groups, outcomes)
    }

    /// Notes that all the input has been read. In a dry run, it may have lacked rows.
    pub(super) fn end_input(&self) {
        if self.invoker.is_guessing() && self.step.dependence == Dependence::Count {
            self.invoker.run.note_uncounted_calls();
        }
    }

    /// The outcome of each input of `group`, as far as `source` has it. The input of an aggregate
    /// is replaced with that of the request which gave its outcome.
    async fn outcomes(&self, group: &mut Group, source: Source) -> Result<Vec<Option<Outcome>>> {
        let Some(stages) = &group.stages else {
            return self.invoker.get(source, &group.task, &group.inputs).await;
        };
        let outcomes = group.inputs.iter_mut().map(|input| async move {
            Ok(match self.invoker.reduce(source, stages, input).await? {
                Reduced::Done(last, outcome) => {
                    *input = last;
                    Some(outcome)
                }
                Reduced::Empty | Reduced::Waiting(..) => None,
            })
        });
        try_join_all(outcomes).await
    }

    /// Hands the piece's inputs to `batches`, and returns the rows for which that buys an answer.
    pub(super) async fn enqueue(
        &self,
        piece: &RecordBatch,
        batches: &mut BatchInvoker,
    ) -> Result<Vec<usize>> {
        let mut bought = Vec::new();
        for group in self.groups(piece)? {
            let is_bought = match &group.stages {
                None => batches.enqueue(&group.task, &group.inputs).await?,
                Some(stages) => batches.enqueue_groups(stages, &group.inputs).await?,
            };
            for member in group.members {
                if is_bought[member.input] {
                    bought.push(member.row);
                }
            }
        }
        Ok(bought)
    }

    /// The piece with its answers, all of which must be in the ledger. `is_bought` marks the rows
    /// whose answers this run paid for.
    pub(super) async fn answer_from_ledger(
        &self,
        piece: RecordBatch,
        is_bought: &BooleanBuffer,
    ) -> Result<RecordBatch> {
        let mut groups = self.groups(&piece)?;
        let mut outcomes_by_group = Vec::with_capacity(groups.len());
        for group in &mut groups {
            let mut outcomes = self.outcomes(group, Source::WholeLedger).await?;
            for member in &group.members {
                if let Some(outcome) = &mut outcomes[member.input] {
                    outcome.reused &= !is_bought.value(member.row);
                }
            }
            outcomes_by_group.push(outcomes);
        }
        self.finish(piece, &groups, outcomes_by_group)
    }

    /// Appends the answers to the piece, and drops the rows that are rejected. `outcomes` holds,
    /// for each group, the outcome of each of its inputs.
    fn finish(
        &self,
        piece: RecordBatch,
        groups: &[Group],
        outcomes: Vec<Vec<Option<Outcome>>>,
    ) -> Result<RecordBatch> {
        let _timer = self.elapsed_compute.timer();
        let mut answers: Vec<Option<Answered>> = vec![None; piece.num_rows()];
        let mut reused = 0;
        for (group, outcomes) in groups.iter().zip(outcomes) {
            let mut is_seen = vec![false; outcomes.len()];
            for &Member { row, input } in &group.members {
                // Of the rows that have the same input, only the first can have paid for it.
                let is_reused = is_seen[input]
                    || outcomes[input]
                        .as_ref()
                        .is_some_and(|outcome| outcome.reused);
                is_seen[input] = true;
                reused += u64::from(is_reused);
                if let Some(mut outcome) = outcomes[input].clone() {
                    outcome.reused = is_reused;
                    answers[row] = Some(Answered {
                        input: &group.inputs[input],
                        outcome,
                    });
                }
            }
        }
        let upper_bound = self.invoker.is_guessing() && self.step.dependence != Dependence::None;
        let outcomes = answers.iter().flatten().map(|own| &own.outcome);
        let failed = outcomes.filter(|own| own.answer.value.is_err()).count();
        self.invoker.count(
            Usage::default()
                .with_reused(reused)
                .with_failed(failed as u64)
                .with_upper_bound(upper_bound),
        );
        let keep = self.handle_failures(&piece, &answers)?;
        let mut columns = piece.columns().to_vec();
        columns.push(self.answer_column(&answers)?);
        let answered = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
        Ok(filter_record_batch(&answered, &keep)?)
    }

    /// In a dry run, a call on answers that are not bought yet may be needed once for every row.
    async fn count_every_row(&self, piece: &RecordBatch, groups: &[Group]) -> Result<()> {
        /// Stands for the size of an input or a prompt that is not known yet.
        const GUESSED_BYTES: usize = 800;
        let mut weights = Vec::with_capacity(piece.num_rows());
        for group in groups {
            for member in &group.members {
                weights.push(group.inputs[member.input].weight());
            }
        }
        weights.resize(piece.num_rows(), GUESSED_BYTES);
        let invoker = &self.invoker;
        let prompt_bytes = groups
            .first()
            .map_or(GUESSED_BYTES, |group| invoker.prompt_bytes(&group.task));
        let function = self.step.call.function;
        invoker.count(invoker.estimate(function, prompt_bytes, &weights).await?);
        Ok(())
    }

    fn groups(&self, piece: &RecordBatch) -> Result<Vec<Group>> {
        let _timer = self.elapsed_compute.timer();
        groups(piece, &self.step, &self.expressions, &self.invoker.model)
    }

    /// Applies `on_error` to each row whose answer is unusable, and returns which rows stay.
    fn handle_failures(
        &self,
        piece: &RecordBatch,
        answers: &[Option<Answered>],
    ) -> Result<BooleanArray> {
        let mut keep = vec![true; answers.len()];
        for (row, answered) in answers.iter().enumerate() {
            if let Some(Answered { input, outcome }) = answered
                && let Err(why) = &outcome.answer.value
            {
                let placed = |error: Error| of_row(error, piece, row);
                match self.step.call.on_error {
                    OnError::Fail => return Err(placed(fatal_row_error(why, input))),
                    OnError::Null => {}
                    OnError::Reject => {
                        self.rejects.requested(&Reject {
                            reason: placed(row_error(why, input)),
                            row: rejected_row(piece, row),
                        })?;
                        keep[row] = false;
                    }
                }
            }
        }
        Ok(keep.into())
    }

    /// The call's value for each row, which is NULL where there is no usable answer.
    fn answer_column(&self, answers: &[Option<Answered>]) -> Result<ArrayRef> {
        let values: Vec<Option<&[u8]>> = answers
            .iter()
            .map(|answer| answer.as_ref()?.outcome.answer.value.as_deref().ok())
            .collect();
        let function = self.step.call.function;
        match self.step.answer.data_type() {
            DataType::Struct(fields) if self.step.call.details => {
                let rows = answers.iter().map(|answer| {
                    let Answered { input, outcome } = answer.as_ref()?;
                    let Outcome { answer, reused } = outcome;
                    Some(Details {
                        error: answer.value.as_ref().err().map(String::as_str),
                        key: key_text(&input.key()),
                        model: &self.invoker.model.model,
                        tokens: answer.input_tokens + answer.output_tokens,
                        cost_usd: answer.cost_usd,
                        reused: *reused,
                    })
                });
                details::to_array(
                    fields,
                    function.to_array(fields[0].data_type(), &values)?,
                    rows,
                )
            }
            data_type => function.to_array(data_type, &values),
        }
    }
}

/// A row of `piece` as JSON, under the names that its columns had before the planner numbered them.
fn rejected_row(piece: &RecordBatch, row: usize) -> String {
    let fields: Vec<_> = piece
        .schema_ref()
        .fields()
        .iter()
        .map(|field| field.as_ref().clone().with_name(name_stem(field.name())))
        .collect();
    match RecordBatch::try_new(Arc::new(Schema::new(fields)), piece.columns().to_vec()) {
        Ok(named) => row_to_json(&named, row),
        Err(_) => "{}".to_owned(),
    }
}
