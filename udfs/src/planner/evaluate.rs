//! From a few rows to the same rows with their answers.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use pramen_core::json::row_to_json;
use pramen_core::text::to_text;
use pramen_core::{Error, Fault, Reject, Rejects, Result, Usage};

use super::deferred::SUFFIX;
use super::node::{Dependence, Step};
use crate::functions::OnError;
use crate::functions::details::{self, Details};
use crate::invoke::batch::BatchInvoker;
use crate::invoke::{Invoker, row_error, row_stop};
use crate::ledger::{Outcome, key_text};
use crate::model::Model;
use crate::provider::check_task;
use crate::task::{Input, Task};

/// The rows that are looked up in the ledger together.
pub(super) const PIECE_ROWS: usize = 1024;

pub(super) struct Evaluator {
    pub(super) invoker: Arc<Invoker>,
    step: Step,
    model: Arc<Model>,
    /// The guards, the input, then the other arguments.
    expressions: Vec<Arc<dyn PhysicalExpr>>,
    schema: SchemaRef,
    rejects: Arc<Rejects>,
}

/// The rows of a piece that have the same arguments, apart from the input.
struct Group {
    task: Arc<Task>,
    questions: Vec<Input>,
    /// Each row, with the index of its question.
    rows: Vec<(usize, usize)>,
}

type Answered = Option<(Input, Outcome)>;

impl Evaluator {
    pub(super) fn new(
        invoker: Invoker,
        step: Step,
        model: Arc<Model>,
        expressions: Vec<Arc<dyn PhysicalExpr>>,
        schema: SchemaRef,
        rejects: Arc<Rejects>,
    ) -> Self {
        Self {
            invoker: Arc::new(invoker),
            step,
            model,
            expressions,
            schema,
            rejects,
        }
    }

    /// Roughly what one row's answer takes in memory.
    pub(super) fn answer_bytes(&self) -> usize {
        self.step.call.function.typical_answer_bytes()
    }

    pub(super) async fn answer(&self, piece: RecordBatch) -> Result<RecordBatch> {
        let groups = self.groups(&piece)?;
        if self.invoker.is_guessing() && self.step.dependence == Dependence::Values {
            self.count_every_row(&piece, &groups);
            return self.finish(piece, &[], Vec::new());
        }
        let outcomes = groups
            .iter()
            .map(|group| self.invoker.answer(&group.task, &group.questions));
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

    /// Has `purchase` see to the piece's questions, and returns the rows for which it is buying
    /// one.
    pub(super) async fn want(
        &self,
        piece: &RecordBatch,
        purchase: &mut BatchInvoker,
    ) -> Result<Vec<usize>> {
        let mut bought = Vec::new();
        for group in self.groups(piece)? {
            let is_bought = purchase.want(&group.task, &group.questions).await?;
            bought.extend(
                group
                    .rows
                    .iter()
                    .filter(|(_, question)| is_bought[*question])
                    .map(|(row, _)| row),
            );
        }
        Ok(bought)
    }

    /// Answers from the ledger alone. `is_bought` marks the rows whose answers this run paid for.
    pub(super) async fn recall(
        &self,
        piece: RecordBatch,
        is_bought: &BooleanBuffer,
    ) -> Result<RecordBatch> {
        let groups = self.groups(&piece)?;
        let mut all = Vec::with_capacity(groups.len());
        for group in &groups {
            let outcomes = all.push_mut(self.invoker.recorded(&group.questions).await?);
            for &(row, question) in &group.rows {
                let gone = || {
                    Error::external(
                        Fault::Contention,
                        "answers were pruned from the ledger while they were read",
                    )
                };
                outcomes[question].as_mut().ok_or_else(gone)?.reused &= !is_bought.value(row);
            }
        }
        self.finish(piece, &groups, all)
    }

    /// `outcomes` holds those of each group's questions.
    fn finish(
        &self,
        piece: RecordBatch,
        groups: &[Group],
        outcomes: Vec<Vec<Option<Outcome>>>,
    ) -> Result<RecordBatch> {
        let mut answers: Vec<Answered> = vec![None; piece.num_rows()];
        let mut reused = 0;
        for (group, outcomes) in groups.iter().zip(outcomes) {
            let mut is_repeat = vec![false; outcomes.len()];
            for &(row, question) in &group.rows {
                let is_reused = std::mem::replace(&mut is_repeat[question], true)
                    || outcomes[question]
                        .as_ref()
                        .is_some_and(|outcome| outcome.reused);
                reused += u64::from(is_reused);
                answers[row] = outcomes[question].clone().map(|outcome| {
                    (
                        group.questions[question].clone(),
                        Outcome {
                            reused: is_reused,
                            ..outcome
                        },
                    )
                });
            }
        }
        let upper_bound = self.invoker.is_guessing() && self.step.dependence != Dependence::None;
        self.invoker.count(Usage {
            reused,
            upper_bound,
            ..Usage::default()
        });
        let keep = self.handle_failures(&piece, &answers)?;
        let answered = RecordBatch::try_new(
            Arc::clone(&self.schema),
            [piece.columns(), &[self.column(&answers)?]].concat(),
        )?;
        Ok(filter_record_batch(&answered, &keep)?)
    }

    /// In a dry run, a call on answers that are not bought yet may be needed once for every row.
    fn count_every_row(&self, piece: &RecordBatch, groups: &[Group]) {
        const GUESSED_INPUT_BYTES: usize = 800;
        let mut lengths: Vec<usize> = groups
            .iter()
            .flat_map(|group| {
                group
                    .rows
                    .iter()
                    .map(|(_, question)| group.questions[*question].size())
            })
            .collect();
        lengths.resize(piece.num_rows(), GUESSED_INPUT_BYTES);
        self.invoker.count_estimate(
            self.step.call.function,
            groups
                .first()
                .map_or(GUESSED_INPUT_BYTES, |group| group.task.prompt.len()),
            &lengths,
        );
    }

    fn groups(&self, piece: &RecordBatch) -> Result<Vec<Group>> {
        let Some((guards, [input, arguments @ ..])) =
            self.expressions.split_at_checked(self.step.guards)
        else {
            return Err(Error::invalid("the call has no input"));
        };
        let (mut wanted, mut rows) = (piece.clone(), Vec::from_iter(0..piece.num_rows()));
        for guard in guards {
            let passed = cast(
                &guard.evaluate(&wanted)?.into_array(rows.len())?,
                &DataType::Boolean,
            )?;
            rows = rows
                .into_iter()
                .zip(passed.as_boolean())
                .filter(|(_, passed)| *passed == Some(true))
                .map(|(row, _)| row)
                .collect();
            wanted = filter_record_batch(&wanted, passed.as_boolean())?;
        }
        if wanted.num_rows() == 0 {
            return Ok(Vec::new());
        }
        let inputs = to_text(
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
        let mut question_of: HashMap<(usize, &str), usize> = HashMap::with_capacity(inputs.len());
        for (index, (row, input)) in rows.into_iter().zip(&inputs).enumerate() {
            let Some(input) = input else { continue };
            let mut group = 0;
            if groups.is_empty() || !is_constant {
                let value = |argument: &ColumnarValue| match argument {
                    ColumnarValue::Scalar(value) => Ok(value.clone()),
                    ColumnarValue::Array(values) => ScalarValue::try_from_array(values, index),
                };
                let values = arguments.iter().map(value).collect::<Result<Vec<_>, _>>()?;
                group = *group_of.entry(values.clone()).or_insert(groups.len());
                if group == groups.len() {
                    let task = Task::try_new(
                        self.step.call.function,
                        &values,
                        &self.model,
                        self.step.call.version.as_deref(),
                    )?;
                    check_task(&self.model, &task)?;
                    groups.push(Group {
                        task: Arc::new(task),
                        questions: Vec::new(),
                        rows: Vec::new(),
                    });
                }
            }
            let Group {
                task,
                questions,
                rows,
            } = &mut groups[group];
            let question = *question_of.entry((group, input)).or_insert_with(|| {
                questions.push(task.input(input));
                questions.len() - 1
            });
            rows.push((row, question));
        }
        Ok(groups)
    }

    /// Applies `on_error`, and says which rows stay.
    fn handle_failures(&self, piece: &RecordBatch, answers: &[Answered]) -> Result<BooleanArray> {
        let stays = |(row, answer): (usize, &Answered)| {
            let Some((question, Err(why))) = answer
                .as_ref()
                .map(|(question, outcome)| (question, &outcome.answer.value))
            else {
                return Ok(Some(true));
            };
            let reason = row_error(why, question);
            match self.step.call.on_error {
                OnError::Fail => return Err(row_stop(why, question)),
                OnError::Null => return Ok(Some(true)),
                OnError::Reject => {}
            }
            let fields = piece.schema_ref().fields().iter().map(|field| {
                field
                    .as_ref()
                    .clone()
                    .with_name(field.name().split(SUFFIX).next().unwrap_or_default())
            });
            let named = RecordBatch::try_new(
                Arc::new(Schema::new(fields.collect::<Vec<_>>())),
                piece.columns().to_vec(),
            );
            self.rejects.requested(Reject {
                reason,
                row: named.map_or_else(|_| "{}".to_owned(), |named| row_to_json(&named, row)),
            });
            Ok(Some(false))
        };
        answers.iter().enumerate().map(stays).collect()
    }

    fn column(&self, answers: &[Answered]) -> Result<ArrayRef> {
        let values: Vec<Option<&[u8]>> = answers
            .iter()
            .map(|answer| answer.as_ref()?.1.answer.value.as_deref().ok())
            .collect();
        let function = self.step.call.function;
        match self.step.answer.data_type() {
            DataType::Struct(fields) if self.step.call.details => {
                let rows = answers.iter().map(|answer| {
                    let (input, Outcome { answer, reused }) = answer.as_ref()?;
                    Some(Details {
                        error: answer.value.as_ref().err().map(String::as_str),
                        key: key_text(&input.key()),
                        model: &self.model.model,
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
