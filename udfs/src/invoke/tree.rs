//! The requests of `ai.agg` for one group. Its rows are read in nodes that fit a request, the notes
//! on those are read in nodes again, and so on up to the root, whose answer is the result.
//!
//! Each row has a position, which is a hash of it, and a node holds all the rows whose positions
//! start with the same bits. So the tree does not depend on the order of the rows, and a new row
//! changes only the nodes above it. Each node is an ordinary input, with its answer in the ledger.
//!
//! Which rows share a node decides the ledger's keys, so it is a stored format.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use pramen_core::{Error, Result};
use serde_json::json;
use serde_json::value::RawValue;

use crate::functions::{Call, Stage, chunk};
use crate::ledger::{Answer, Outcome};
use crate::model::Model;
use crate::task::{Input, Task};

/// About 3,000 tokens, which leaves room for an answer in the smallest context that is usual.
const MAX_NODE_BYTES: usize = 12_000;
/// A row that is too long for a node is cut into pieces of so many characters.
const PIECE_CHARACTERS: usize = 3000;
/// The length of the name by which those pieces are known to be of one row.
const NAME_LETTERS: usize = 6;
/// What a dry run takes the length of a note to be.
const GUESSED_NOTE_BYTES: usize = 800;

/// The task of each [`Stage`], for one instruction.
#[derive(Debug)]
pub(crate) struct Stages([[Arc<Task>; 2]; 2]);

impl Stages {
    pub(crate) fn try_new(call: &Call, arguments: &[ScalarValue], model: &Model) -> Result<Self> {
        let task = |reads_notes, writes_notes| {
            let stage = Stage {
                reads_notes,
                writes_notes,
            };
            let arguments = [arguments, &stage.arguments()].concat();
            Task::try_new(call, &arguments, model).map(Arc::new)
        };
        Ok(Self([
            [task(false, false)?, task(false, true)?],
            [task(true, false)?, task(true, true)?],
        ]))
    }

    fn task(&self, stage: Stage) -> &Arc<Task> {
        &self.0[usize::from(stage.reads_notes)][usize::from(stage.writes_notes)]
    }
}

/// A row, or the note on some rows.
#[derive(Debug, Clone)]
struct Item {
    position: u128,
    /// JSON, on one line.
    line: String,
}

/// The reduction of one group, as far as it has got. It does no I/O: the caller gets answers for
/// its [requests](Self::requests), and [hands them in](Self::advance).
#[derive(Debug)]
pub(crate) struct Tree<'a> {
    stages: &'a Stages,
    /// The items of the current level, in the order of their positions.
    items: Vec<Item>,
    reads_notes: bool,
    /// The nodes of this level that have no answer yet, as ranges of `items`.
    open: Vec<Range<usize>>,
    /// The items of the next level so far.
    notes: Vec<Item>,
    /// What the answers so far have cost together.
    total: Answer,
    is_all_reused: bool,
}

/// What came of handing in answers.
pub(crate) enum Progress {
    /// There are new requests.
    Advanced,
    /// So many requests still have no answer.
    Waiting(usize),
    /// The root or a node that failed, and its answer with the cost of the whole tree.
    Done(Input, Outcome),
}

impl<'a> Tree<'a> {
    /// The tree for `group`, which is a JSON array. `None` if it holds nothing but nulls.
    pub(crate) fn try_new(stages: &'a Stages, group: &str) -> Result<Option<Self>> {
        let rows: Vec<Option<&RawValue>> = serde_json::from_str(group).map_err(Error::internal)?;
        let mut items = Vec::with_capacity(rows.len());
        let mut repeats: HashMap<blake3::Hash, u64> = HashMap::new();
        for row in rows.into_iter().flatten() {
            // Equal rows get different positions, so that they can go to different nodes.
            let hash = blake3::hash(row.get().as_bytes());
            let repeat = repeats.entry(hash).or_default();
            *repeat += 1;
            let mut position = [0; size_of::<u128>()];
            blake3::Hasher::new_keyed(hash.as_bytes())
                .update(&repeat.to_le_bytes())
                .finalize_xof()
                .fill(&mut position);
            items.extend(items_of(row, u128::from_be_bytes(position)));
        }
        if items.is_empty() {
            return Ok(None);
        }
        let mut tree = Self {
            stages,
            items: Vec::new(),
            reads_notes: false,
            open: Vec::new(),
            notes: Vec::new(),
            total: String::new().into(),
            is_all_reused: true,
        };
        tree.start_level(items);
        Ok(Some(tree))
    }

    /// The requests that must be answered next.
    pub(crate) fn requests(&self) -> (&'a Arc<Task>, Vec<Input>) {
        let task = self.stages.task(Stage {
            reads_notes: self.reads_notes,
            writes_notes: !self.is_at_root(),
        });
        let input = |node: &Range<usize>| {
            let items = &self.items[node.clone()];
            let lines: Vec<&str> = items.iter().map(|item| item.line.as_str()).collect();
            task.input(&lines.join("\n"))
                .divisible(self.is_divisible(node))
        };
        (task, self.open.iter().map(input).collect())
    }

    /// Takes the outcome of each of the `inputs` that [`Self::requests`] gave.
    pub(crate) fn advance(&mut self, inputs: &[Input], outcomes: Vec<Option<Outcome>>) -> Progress {
        let missing = outcomes.iter().filter(|outcome| outcome.is_none()).count();
        if missing > 0 {
            return Progress::Waiting(missing);
        }
        let outcomes: Vec<Outcome> = outcomes.into_iter().flatten().collect();
        for Outcome { answer, reused } in &outcomes {
            self.total.input_tokens += answer.input_tokens;
            self.total.output_tokens += answer.output_tokens;
            self.total.cost_usd += answer.cost_usd;
            self.is_all_reused &= reused;
        }
        let is_at_root = self.is_at_root();
        let nodes = std::mem::take(&mut self.open);
        for ((node, input), Outcome { answer, .. }) in nodes.into_iter().zip(inputs).zip(outcomes) {
            match &answer.value {
                Err(_) if input.is_halved_by(&answer) => self.halve(node),
                Ok(note) if !is_at_root => self.notes.push(Item {
                    position: self.items[node.start].position,
                    line: json!(String::from_utf8_lossy(note)).to_string(),
                }),
                value => {
                    let answer = Arc::new(Answer {
                        value: value.clone(),
                        ..self.total
                    });
                    let reused = self.is_all_reused;
                    return Progress::Done(input.clone(), Outcome { answer, reused });
                }
            }
        }
        if self.open.is_empty() {
            self.reads_notes = true;
            let notes = std::mem::take(&mut self.notes);
            self.start_level(notes);
        }
        Progress::Advanced
    }

    /// For a dry run: the likely size of each request above this level, if `missing` of this
    /// level's are new.
    pub(crate) fn sizes_above(&self, missing: usize) -> Vec<usize> {
        // Halving leaves a node three quarters full, on average.
        const NOTES_PER_NODE: usize = MAX_NODE_BYTES * 3 / 4 / GUESSED_NOTE_BYTES;
        let mut sizes = Vec::new();
        let mut notes = self.open.len() + self.notes.len();
        while notes > 1 {
            let nodes = notes.div_ceil(NOTES_PER_NODE);
            let size = notes * GUESSED_NOTE_BYTES / nodes;
            sizes.extend(std::iter::repeat_n(size, nodes.min(missing)));
            notes = nodes;
        }
        sizes
    }

    fn is_at_root(&self) -> bool {
        matches!(&self.open[..], [only] if only.len() == self.items.len())
    }

    /// Two notes are read together whatever their length, so that each level has fewer.
    fn is_divisible(&self, node: &Range<usize>) -> bool {
        node.len() > if self.reads_notes { 2 } else { 1 }
    }

    fn start_level(&mut self, mut items: Vec<Item>) {
        items.sort_unstable_by_key(|item| item.position);
        self.items = items;
        self.add(0..self.items.len());
    }

    /// Adds the nodes that hold the items in `range`.
    fn add(&mut self, range: Range<usize>) {
        let items = &self.items[range.clone()];
        let bytes: usize = items.iter().map(|item| item.line.len() + 1).sum();
        if let ([note], true) = (items, self.reads_notes) {
            self.notes.push(note.clone());
        } else if bytes > MAX_NODE_BYTES && self.is_divisible(&range) {
            self.halve(range);
        } else {
            self.open.push(range);
        }
    }

    /// Parts the items in `range` by the first bit in which their positions differ.
    fn halve(&mut self, range: Range<usize>) {
        let first = self.items[range.start].position;
        let last = self.items[range.end - 1].position;
        let shared_bits = (first ^ last).leading_zeros();
        let first_half = self.items[range.clone()]
            .partition_point(|item| (item.position ^ first).leading_zeros() > shared_bits);
        let middle = range.start + first_half.max(1);
        self.add(range.start..middle);
        self.add(middle..range.end);
    }
}

/// The item of a row at `position`. A row that is too long for a node is several, which stay
/// together and in their order, and say which row they are of.
fn items_of(row: &RawValue, position: u128) -> Vec<Item> {
    let json = row.get();
    if json.len() < MAX_NODE_BYTES {
        // JSON has a line break only where a space would do.
        let line = json.replace('\n', " ");
        return vec![Item { position, line }];
    }
    let text = serde_json::from_str(json).unwrap_or_else(|_| json.to_owned());
    let pieces: Vec<&str> = chunk::split(&text, PIECE_CHARACTERS, 0).collect();
    let name: String = position.to_be_bytes()[..NAME_LETTERS]
        .iter()
        .map(|byte| char::from(b'a' + byte % 26))
        .collect();
    let first_position = position & !u128::from(u32::MAX);
    let item = |(index, piece): (usize, &&str)| Item {
        position: first_position + index as u128,
        line: json!({"part of the long row": name, "text": piece}).to_string(),
    };
    pieces.iter().enumerate().map(item).collect()
}
