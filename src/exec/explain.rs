//! `EXPLAIN` of a write: its operators as text.

use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::metrics::MetricType;

use super::attempt::Attempt;
use super::{table_target, workers};
use crate::plan::WritePlan;
use crate::plan::physical::Work;
use crate::sql::Destination;
use crate::{Error, Result, write};

/// What a write came to.
pub(super) enum Operators {
    Plan(Arc<dyn ExecutionPlan>),
    /// The database has the whole statement.
    OnServer,
    None,
}

impl Operators {
    fn render(
        &self,
        display: impl Fn(&dyn ExecutionPlan) -> DisplayableExecutionPlan<'_>,
    ) -> String {
        match self {
            Self::Plan(plan) => display(plan.as_ref()).indent(false).to_string(),
            Self::OnServer => "the server runs the whole statement".to_owned(),
            Self::None => "nothing to do".to_owned(),
        }
    }

    /// For `EXPLAIN ANALYZE`, once the operators have been executed.
    pub(super) fn with_metrics(&self) -> String {
        self.render(|plan| {
            DisplayableExecutionPlan::with_metrics(plan).set_metric_types(vec![MetricType::Summary])
        })
    }
}

/// The operators that would carry out `write`. It claims no file, so later statements see the same
/// ones.
pub(super) async fn explain(attempt: &Attempt<'_>, write: &WritePlan) -> Result<String> {
    let write = attempt.planner().write(write).await?;
    let operators = match write.work {
        Work::Table(table) => {
            let target = table_target::target_of(attempt, &table, None).await?;
            let query = workers::distribute(attempt, table.query.clone())?;
            Operators::Plan(write::plan(query.plan, target, None, table.must_gather()))
        }
        Work::Files(files) => {
            let query = workers::distribute(attempt, files.query)?;
            Operators::Plan(write::plan(query.plan, files.target, None, false))
        }
        Work::Spool(spool) => Operators::Plan(spool.query.plan),
        Work::Server(_) => Operators::OnServer,
        Work::Nothing | Work::UnknownTable(_) => Operators::None,
    };
    let operators = operators.render(|plan| DisplayableExecutionPlan::new(plan));
    Ok(match write.reason {
        Some(reason) => format!("the write {reason}\n{operators}"),
        None => operators,
    })
}

/// A spool executes its query once for each file, so no one plan has the metrics.
pub(super) fn check_can_analyze(write: &WritePlan) -> Result<()> {
    if let Destination::Spool(_) = write.target {
        return Err(
            Error::invalid("EXPLAIN ANALYZE cannot show a write to a spool")
                .with_help("use it on the query alone"),
        );
    }
    Ok(())
}
