//! Reading from the metrics of an executed query whether it has left out rows of checkpointed files.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::MetricValue;

use crate::run::scan::scans_of;
use crate::source::FileScan;

type Plan = Arc<dyn ExecutionPlan>;

/// Whether a filter in `plan` may have dropped rows. What its metrics do not show counts as dropped.
pub(super) fn may_have_filtered(plan: &Plan) -> bool {
    let scans = scans_of::<FileScan>(plan);
    scans.iter().any(|scan| scan.has_skipped_rows())
        || any_step(plan, &|step| {
            if step.downcast_ref::<FilterExec>().is_some() {
                return step
                    .children()
                    .into_iter()
                    .any(|input| output_rows(input) != output_rows(step));
            }
            match step.downcast_ref::<HashJoinExec>() {
                // Inner joins are counted apart.
                Some(join) => !matches!(
                    join.join_type(),
                    JoinType::Inner | JoinType::Left | JoinType::Right
                ),
                None if step.children().is_empty() => output_rows(step).is_none(),
                None => is_other_join(step),
            }
        })
}

/// Whether an inner join in `plan` may have found no match for a row.
pub(super) fn may_lack_matches(plan: &Plan) -> bool {
    any_step(plan, &|step| match step.downcast_ref::<HashJoinExec>() {
        Some(join) if *join.join_type() == JoinType::Inner => {
            reads_new_files(join.left()) || join.filter().is_some() || !has_matched_all(step)
        }
        Some(_) => false,
        None => is_other_join(step),
    })
}

fn is_other_join(step: &Plan) -> bool {
    step.name().ends_with("JoinExec")
}

/// Whether each row on the probing side of `join` has had a match.
fn has_matched_all(join: &Plan) -> bool {
    let mut hits = 0;
    for metric in join.metrics().iter().flat_map(|metrics| metrics.iter()) {
        if let MetricValue::Ratio {
            name,
            ratio_metrics,
        } = metric.value()
            && name == "probe_hit_rate"
        {
            hits += ratio_metrics.part();
        }
    }
    join.children()
        .last()
        .and_then(|probing| output_rows(probing))
        == Some(hits)
}

fn output_rows(step: &Plan) -> Option<usize> {
    match step.downcast_ref::<CooperativeExec>() {
        Some(step) => output_rows(step.input()),
        None => step.metrics()?.output_rows(),
    }
}

fn reads_new_files(plan: &Plan) -> bool {
    let scans = scans_of::<FileScan>(plan);
    let mut checkpointed = scans.iter().filter(|scan| scan.source.checkpoint.is_some());
    checkpointed.any(|scan| scan.new_files().next().is_some())
}

/// Whether `test` holds for a step that the rows of new files go through.
fn any_step(plan: &Plan, test: &dyn Fn(&Plan) -> bool) -> bool {
    reads_new_files(plan)
        && (test(plan) || plan.children().into_iter().any(|own| any_step(own, test)))
}
