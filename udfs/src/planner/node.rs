//! The two logical steps: ask a model, and keep the rows whose answers pass a test.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::common::{DFSchema, DFSchemaRef, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, UserDefinedLogicalNodeCore};
use serde::{Deserialize, Serialize};

use crate::functions::Call;

/// How a call depends on earlier ones, which a dry run cannot make.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(super) enum Dependence {
    /// It gets the same rows and arguments whatever they answer.
    #[default]
    None,
    /// Their answers decide which rows reach it.
    Rows,
    /// Their answers go into its arguments.
    Values,
    /// Their answers may decide how many rows there are, by groups or by the lengths of lists.
    Count,
}

/// One call for each row, whose answers are appended as a column.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash)]
pub(super) struct Step {
    pub(super) call: Call,
    /// How many of the expressions are guards. They are tested in order, since one may fail on rows
    /// that an earlier one excludes; a row that does not pass them all gets NULL, and no call.
    pub(super) guards: usize,
    /// The column that is appended.
    pub(super) answer: FieldRef,
    /// The rows that a `LIMIT` above wants. The step then runs only a little ahead of its reader.
    pub(super) demand: Option<usize>,
    pub(super) dependence: Dependence,
}

/// The logical step that makes one call.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct AskNode {
    input: LogicalPlan,
    pub(super) step: Step,
    /// The guards, then the call's arguments.
    pub(super) expressions: Vec<Expr>,
    schema: DFSchemaRef,
}

impl AskNode {
    pub(super) fn try_new(input: LogicalPlan, step: Step, expressions: Vec<Expr>) -> Result<Self> {
        let answer = DFSchema::from_unqualified_fields(
            [Arc::clone(&step.answer)].into(),
            Default::default(),
        )?;
        Ok(Self {
            schema: Arc::new(input.schema().join(&answer)?),
            input,
            step,
            expressions,
        })
    }
}

impl PartialOrd for AskNode {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (&self.input, &self.step, &self.expressions).partial_cmp(&(
            &other.input,
            &other.step,
            &other.expressions,
        ))
    }
}

/// Writes `function(arguments) AS column`, and any guards.
pub(super) fn describe(
    step: &Step,
    expressions: &[impl fmt::Display],
    f: &mut fmt::Formatter,
) -> fmt::Result {
    let texts: Vec<String> = expressions.iter().map(ToString::to_string).collect();
    let Some((guards, arguments)) = texts.split_at_checked(step.guards) else {
        return Ok(());
    };
    write!(
        f,
        "{}({}) AS {}",
        step.call.function.name(),
        arguments.join(", "),
        step.answer.name()
    )?;
    if !guards.is_empty() {
        write!(f, ", only_if=[{}]", guards.join(", "))?;
    }
    if let Some(rows) = step.demand {
        write!(f, ", demand={rows}")?;
    }
    Ok(())
}

/// The one input or expression of a step that DataFusion is rebuilding.
fn only<T>(mut items: Vec<T>) -> Result<T> {
    items
        .pop()
        .ok_or_else(|| internal_datafusion_err!("a model step lost its input"))
}

impl UserDefinedLogicalNodeCore for AskNode {
    fn name(&self) -> &str {
        "Ask"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.expressions.clone()
    }

    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        [self.step.answer.name().clone()].into()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Ask: ")?;
        describe(&self.step, &self.expressions, f)
    }

    fn with_exprs_and_inputs(
        &self,
        expressions: Vec<Expr>,
        inputs: Vec<LogicalPlan>,
    ) -> Result<Self> {
        Self::try_new(only(inputs)?, self.step.clone(), expressions)
    }
}

/// A filter on answers. Unlike DataFusion's own, it passes rows on at once, without waiting to fill
/// a batch.
#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(super) struct KeepNode {
    pub(super) input: LogicalPlan,
    pub(super) predicate: Expr,
}

impl UserDefinedLogicalNodeCore for KeepNode {
    fn name(&self) -> &str {
        "Keep"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        vec![self.predicate.clone()]
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Keep: {}", self.predicate)
    }

    fn with_exprs_and_inputs(
        &self,
        expressions: Vec<Expr>,
        inputs: Vec<LogicalPlan>,
    ) -> Result<Self> {
        Ok(Self {
            input: only(inputs)?,
            predicate: only(expressions)?,
        })
    }
}
