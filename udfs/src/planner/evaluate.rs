//! From a few rows to the same rows with their answers.
//!
//! The unit of work is a piece: a slice of a batch, which is looked up in the ledger at once.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::metrics::Time;
use pramen_core::json::row_to_json;
use pramen_core::record::RecordId;
use pramen_core::text::to_text;
use pramen_core::{Error, Fault, Reject, Rejects, Result, Usage};

use super::deferred::name_stem;
use super::node::{Dependence, Step};
use crate::functions::details::Details;
use crate::functions::{OnError, details};
use crate::invoke::batch::BatchInvoker;
use crate::invoke::{Invoker, fatal_row_error, row_error};
use crate::ledger::{Outcome, key_text};
use crate::provider::check_task;
use crate::task::{Input, Task};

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

/// The rows of a piece that have the same arguments, other than the input, and so one task.
struct Group {
    task: Arc<Task>,
    /// The distinct inputs.
    inputs: Vec<Input>,
    members: Vec<Member>,
}

/// A row that belongs to a [`Group`].
#[derive(Clone, Copy)]
struct Member {
    /// Its index in the piece.
    row: usize,
    /// The index of its input in the group.
    input: usize,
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
        let groups = self.groups(&piece)?;
        if self.invoker.is_guessing() && self.step.dependence == Dependence::Values {
            self.count_every_row(&piece, &groups);
            return self.finish(piece, &[], Vec::new());
        }
        let outcomes = groups
            .iter()
            .map(|group| self.invoker.answer(&group.task, &group.inputs));
        let outcomes = futures::future::try_join_all(outcomes).await?;
        // Those that were bought have been counted one by one.
        let bought = outcomes
            .iter()
            .flatten()
            .flatten()
            .filter(|outcome| !outcome.reused)
            .count();
        self.invoker.run.rows.lock().answered += piece.num_rows().saturating_sub(bought) as u64;
        self.finish(piece, &groups, outcomes)
    }

    /// Hands the piece's inputs to `batches`, and returns the rows for which that buys an answer.
    pub(super) async fn enqueue(
        &self,
        piece: &RecordBatch,
        batches: &mut BatchInvoker,
    ) -> Result<Vec<usize>> {
        let mut bought = Vec::new();
        for group in self.groups(piece)? {
            let is_bought = batches.enqueue(&group.task, &group.inputs).await?;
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
        let groups = self.groups(&piece)?;
        let mut outcomes_by_group = Vec::with_capacity(groups.len());
        for group in &groups {
            let mut outcomes = self.invoker.look_up(&group.inputs).await?;
            for member in &group.members {
                let Some(outcome) = &mut outcomes[member.input] else {
                    return Err(Error::external(
                        Fault::Contention,
                        "answers were pruned from the ledger while they were read",
                    ));
                };
                outcome.reused &= !is_bought.value(member.row);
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
    fn count_every_row(&self, piece: &RecordBatch, groups: &[Group]) {
        /// Stands for the size of an input or a prompt that is not known yet.
        const GUESSED_BYTES: usize = 800;
        let mut sizes = Vec::with_capacity(piece.num_rows());
        for group in groups {
            for member in &group.members {
                sizes.push(group.inputs[member.input].size());
            }
        }
        sizes.resize(piece.num_rows(), GUESSED_BYTES);
        let prompt_bytes = groups
            .first()
            .map_or(GUESSED_BYTES, |group| group.task.prompt.len());
        let estimate = self
            .invoker
            .estimate(self.step.call.function, prompt_bytes, &sizes);
        self.invoker.count(estimate);
    }

    /// Sorts the rows that need an answer into groups. A row that fails a guard, or whose input is
    /// NULL, is in none.
    fn groups(&self, piece: &RecordBatch) -> Result<Vec<Group>> {
        let _timer = self.elapsed_compute.timer();
        let Some((guards, [input, arguments @ ..])) =
            self.expressions.split_at_checked(self.step.guards)
        else {
            return Err(Error::internal("the call has no input"));
        };
        let (wanted, rows) = apply_guards(piece, guards)?;
        if wanted.num_rows() == 0 {
            return Ok(Vec::new());
        }
        let texts = to_text(
            &input.return_field(wanted.schema_ref())?,
            &input.evaluate(&wanted)?.into_array(wanted.num_rows())?,
        )?;
        let arguments = arguments
            .iter()
            .map(|argument| argument.evaluate(&wanted))
            .collect::<Result<Vec<_>, _>>()?;
        let is_constant = arguments
            .iter()
            .all(|argument| matches!(argument, ColumnarValue::Scalar(_)));

        let mut groups: Vec<Group> = Vec::new();
        let mut group_of: HashMap<Vec<ScalarValue>, usize> = HashMap::new();
        let mut input_of: HashMap<(usize, &str), usize> = HashMap::with_capacity(texts.len());
        for (index, (row, text)) in rows.into_iter().zip(&texts).enumerate() {
            let Some(text) = text else { continue };
            let group_index = if is_constant && !groups.is_empty() {
                0
            } else {
                match group_of.entry(values_at(&arguments, index)?) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(new) => {
                        groups.push(self.new_group(new.key())?);
                        *new.insert(groups.len() - 1)
                    }
                }
            };
            let group = &mut groups[group_index];
            let input = *input_of.entry((group_index, text)).or_insert_with(|| {
                group.inputs.push(group.task.input(text));
                group.inputs.len() - 1
            });
            group.members.push(Member { row, input });
        }
        Ok(groups)
    }

    /// An empty group for the rows whose arguments after the input are `arguments`.
    fn new_group(&self, arguments: &[ScalarValue]) -> Result<Group> {
        let call = &self.step.call;
        let model = &self.invoker.model;
        let task = Task::try_new(call.function, arguments, model, call.version.as_deref())?;
        check_task(model, &task)?;
        Ok(Group {
            task: Arc::new(task),
            inputs: Vec::new(),
            members: Vec::new(),
        })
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
                let placed = |error: Error| {
                    let records = RecordId::of_row(piece, row);
                    error.of_row(records).without_restart()
                };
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

/// The rows of `piece` that pass all of `guards`, and the index that each had in the piece. A guard
/// is evaluated only for the rows that passed those before it.
fn apply_guards(
    piece: &RecordBatch,
    guards: &[Arc<dyn PhysicalExpr>],
) -> Result<(RecordBatch, Vec<usize>)> {
    let mut wanted = piece.clone();
    let mut rows = Vec::from_iter(0..piece.num_rows());
    for guard in guards {
        let passed = guard.evaluate(&wanted)?.into_array(rows.len())?;
        let passed = cast(&passed, &DataType::Boolean)?;
        rows = rows
            .into_iter()
            .zip(passed.as_boolean())
            .filter(|(_, passed)| *passed == Some(true))
            .map(|(row, _)| row)
            .collect();
        wanted = filter_record_batch(&wanted, passed.as_boolean())?;
    }
    Ok((wanted, rows))
}

/// The value of each of `columns` in the row at `index`.
fn values_at(columns: &[ColumnarValue], index: usize) -> Result<Vec<ScalarValue>> {
    let value = |column: &ColumnarValue| match column {
        ColumnarValue::Scalar(value) => Ok(value.clone()),
        ColumnarValue::Array(values) => Ok(ScalarValue::try_from_array(values, index)?),
    };
    columns.iter().map(value).collect()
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
