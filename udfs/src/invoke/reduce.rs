//! Getting the answers of an aggregate's [`Tree`], one level after another.

use std::sync::Arc;

use pramen_core::{Error, Fault, Result};

use super::Invoker;
use super::tree::{Progress, Stages, Tree};
use crate::ledger::Outcome;
use crate::task::{Input, Task};

/// Where answers are got from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// The ledger, and the model for those that it lacks.
    Model,
    /// The ledger, as far as it has them.
    Ledger,
    /// The ledger, which must have them all.
    WholeLedger,
}

/// How far a group could be reduced.
pub(crate) enum Reduced {
    /// It has no value that is not NULL.
    Empty,
    /// These requests are next, and some of them have no answer.
    Waiting(Arc<Task>, Vec<Input>),
    /// The last request, and the outcome of the whole group.
    Done(Input, Outcome),
}

impl Invoker {
    /// The outcome of each of `inputs`, as far as `source` has it.
    pub(crate) async fn get(
        self: &Arc<Self>,
        source: Source,
        task: &Arc<Task>,
        inputs: &[Input],
    ) -> Result<Vec<Option<Outcome>>> {
        if source == Source::Model {
            return self.answer(task, inputs).await;
        }
        let outcomes = self.look_up(inputs).await?;
        if source == Source::WholeLedger && outcomes.iter().any(Option::is_none) {
            return Err(Error::external(
                Fault::Contention,
                "answers were pruned from the ledger while they were read",
            ));
        }
        Ok(outcomes)
    }

    /// Reduces `group`, which is the list of a group's values, as far as `source` has answers.
    pub(crate) async fn reduce(
        self: &Arc<Self>,
        source: Source,
        stages: &Stages,
        group: &Input,
    ) -> Result<Reduced> {
        let Some(mut tree) = Tree::try_new(stages, group.text())? else {
            return Ok(Reduced::Empty);
        };
        loop {
            let (task, inputs) = tree.requests();
            let outcomes = self.get(source, task, &inputs).await?;
            match tree.advance(&inputs, outcomes) {
                Progress::Advanced => {}
                Progress::Done(input, outcome) => return Ok(Reduced::Done(input, outcome)),
                Progress::Waiting(missing) => {
                    if self.ai.settings().dry_run {
                        let sizes = tree.sizes_above(missing);
                        let prompt_bytes = self.prompt_bytes(task);
                        self.count(self.estimate(task.function(), prompt_bytes, &sizes).await?);
                    }
                    return Ok(Reduced::Waiting(Arc::clone(task), inputs));
                }
            }
        }
    }
}
