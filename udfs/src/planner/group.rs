//! From the rows of a piece to tasks and their inputs.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray};
use datafusion::arrow::compute::{cast, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use pramen_core::json::{Attachments, to_json_with_attachments};
use pramen_core::record::RecordId;
use pramen_core::text::to_text;
use pramen_core::{Error, Result};

use super::node::Step;
use crate::attachment::{Attachment, Media};
use crate::functions::Call;
use crate::invoke::tree::Stages;
use crate::model::Model;
use crate::provider::check_task;
use crate::task::{Input, Task};

/// The rows of a piece that have the same arguments, other than the input, and so one task.
pub(super) struct Group {
    pub(super) task: Arc<Task>,
    /// The tasks of an aggregate, which makes several requests of each input.
    pub(super) stages: Option<Stages>,
    /// The distinct inputs.
    pub(super) inputs: Vec<Input>,
    pub(super) members: Vec<Member>,
}

/// A row that belongs to a [`Group`].
#[derive(Clone, Copy)]
pub(super) struct Member {
    /// Its index in the piece.
    pub(super) row: usize,
    /// The index of its input in the group.
    pub(super) input: usize,
}

impl Group {
    /// An empty group for the rows whose arguments after the input are `arguments`.
    fn try_new(call: &Call, arguments: &[ScalarValue], model: &Model) -> Result<Self> {
        let task = Task::try_new(call, arguments, model)?;
        check_task(model, &task)?;
        let stages = || Stages::try_new(call, arguments, model);
        Ok(Self {
            task: Arc::new(task),
            stages: call.function.is_aggregate().then(stages).transpose()?,
            inputs: Vec::new(),
            members: Vec::new(),
        })
    }

    /// Adds a distinct input, and returns its index.
    fn add(&mut self, input: Input) -> usize {
        self.inputs.push(input);
        self.inputs.len() - 1
    }
}

/// Sorts the rows of `piece` that need an answer into groups. `expressions` are the guards of
/// `step`, its input, and its other arguments. A row that fails a guard is in no group, and neither
/// is one with NULL as its input or in a column that is an argument.
pub(super) fn groups(
    piece: &RecordBatch,
    step: &Step,
    expressions: &[Arc<dyn PhysicalExpr>],
    model: &Model,
) -> Result<Vec<Group>> {
    let Some((guards, [input, arguments @ ..])) = expressions.split_at_checked(step.guards) else {
        return Err(Error::internal("the call has no input"));
    };
    let (wanted, rows) = apply_guards(piece, guards)?;
    if wanted.num_rows() == 0 {
        return Ok(Vec::new());
    }
    let field = input.return_field(wanted.schema_ref())?;
    let values = input.evaluate(&wanted)?.into_array(wanted.num_rows())?;
    let (texts, mut attachments) = contents(&field, &values)?;
    let arguments = arguments
        .iter()
        .map(|argument| argument.evaluate(&wanted))
        .collect::<Result<Vec<_>, _>>()?;
    let columns: Vec<_> = arguments
        .iter()
        .filter_map(|argument| match argument {
            ColumnarValue::Array(column) => Some(column.logical_nulls()),
            ColumnarValue::Scalar(_) => None,
        })
        .collect();

    let mut groups: Vec<Group> = Vec::new();
    let mut group_of: HashMap<Vec<ScalarValue>, usize> = HashMap::new();
    let mut input_of_text: HashMap<(usize, &str), usize> = HashMap::with_capacity(texts.len());
    let mut input_of_key = HashMap::new();
    for (index, (row, text)) in rows.into_iter().zip(&texts).enumerate() {
        let has_null = columns.iter().flatten().any(|nulls| nulls.is_null(index));
        let Some(text) = text.filter(|_| !has_null) else {
            continue;
        };
        let group_index = if columns.is_empty() && !groups.is_empty() {
            0
        } else {
            match group_of.entry(values_at(&arguments, index)?) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let group = Group::try_new(&step.call, new.key(), model);
                    groups.push(group.map_err(|error| match columns.is_empty() {
                        true => error,
                        false => of_row(error, piece, row),
                    })?);
                    *new.insert(groups.len() - 1)
                }
            }
        };
        let group = &mut groups[group_index];
        let bytes = attachments.get_mut(index).map(std::mem::take);
        let input = match bytes.filter(|bytes| !bytes.is_empty()) {
            None => *input_of_text
                .entry((group_index, text))
                .or_insert_with(|| group.add(group.task.input(text))),
            Some(bytes) => {
                let attached: Vec<_> = bytes.into_iter().map(Attachment::new).collect();
                let input = if attached.iter().any(|own| own.media == Media::Other) {
                    let with_hex = to_text(&field, &values.slice(index, 1))?;
                    group.task.input_with(with_hex.value(0), attached)
                } else {
                    group.task.input_with(text, attached)
                };
                *input_of_key
                    .entry((group_index, input.key()))
                    .or_insert_with(|| group.add(input))
            }
        };
        group.members.push(Member { row, input });
    }
    Ok(groups)
}

/// `error`, which names the record that `row` of `piece` comes from.
pub(super) fn of_row(error: Error, piece: &RecordBatch, row: usize) -> Error {
    error.of_row(RecordId::of_row(piece, row)).without_restart()
}

/// Whether a value of `data_type` may be bytes, or have some in it.
pub(super) fn holds_bytes(data_type: &DataType) -> bool {
    match data_type {
        DataType::Struct(fields) => fields.iter().any(|field| holds_bytes(field.data_type())),
        DataType::Union(members, _) => members.iter().any(|(_, own)| holds_bytes(own.data_type())),
        DataType::List(inner)
        | DataType::LargeList(inner)
        | DataType::FixedSizeList(inner, _)
        | DataType::Map(inner, _) => holds_bytes(inner.data_type()),
        DataType::Dictionary(_, values) => holds_bytes(values),
        other => other.is_binary(),
    }
}

/// The text of each of `inputs`, and the bytes of each if their type has any.
fn contents(field: &FieldRef, inputs: &ArrayRef) -> Result<(StringViewArray, Vec<Attachments>)> {
    if !holds_bytes(inputs.data_type()) {
        return Ok((to_text(field, inputs)?, Vec::new()));
    }
    let (texts, attachments) = to_json_with_attachments(field, inputs)?;
    if inputs.data_type().is_nested() {
        return Ok((texts, attachments));
    }
    let no_texts = texts.iter().map(|text| text.map(|_| ""));
    Ok((no_texts.collect(), attachments))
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
