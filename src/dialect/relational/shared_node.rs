//! The step that marks a plan as evaluated once, however many of its clones a query has.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use datafusion::common::DFSchemaRef;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use crate::Error;

pub(super) fn as_shared(plan: &LogicalPlan) -> Option<&SharedNode> {
    match plan {
        LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
        _ => None,
    }
}

/// Whether `step` only marks its input as evaluated once.
pub(crate) fn is_shared(step: &LogicalPlan) -> bool {
    as_shared(step).is_some()
}

/// `plan` with no part that is shared, so that it can be changed without regard to its clones.
pub(crate) fn unshared(plan: LogicalPlan) -> DfResult<LogicalPlan> {
    let plain = plan.transform_up_with_subqueries(|step| {
        Ok(match as_shared(&step) {
            Some(shared) => Transformed::yes(shared.input.clone()),
            None => Transformed::no(step),
        })
    })?;
    Ok(plain.data)
}

/// What the clones of a shared plan have in common.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash)]
pub(super) struct ShareId(u64);

impl ShareId {
    pub(super) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(super) struct SharedNode {
    pub(super) id: ShareId,
    pub(super) input: LogicalPlan,
}

impl SharedNode {
    pub(super) fn plan(id: ShareId, input: LogicalPlan) -> LogicalPlan {
        let node = Arc::new(Self { id, input });
        LogicalPlan::Extension(Extension { node })
    }
}

impl UserDefinedLogicalNodeCore for SharedNode {
    fn name(&self) -> &str {
        "Shared"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        self.input.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "Shared")
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> DfResult<Self> {
        let input = inputs.pop();
        Ok(Self {
            id: self.id,
            input: input.ok_or_else(|| Error::internal("a shared plan lost its input"))?,
        })
    }
}
