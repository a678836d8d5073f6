//! DataFusion's optimizer, without the rewrites that can change an answer.
//!
//! [`replacement`] says what becomes of each of its rules. A rule that is not named there stays,
//! and so do those of a host.

mod barriers;
mod filters;
mod guards;
mod join_keys;
mod last_check;
mod order;
mod scan_filters;
mod short_circuit;
mod simplify;
mod stable_inputs;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::OptimizerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use self::barriers::AddBarriers;
use self::filters::PushDownFilters;
use self::guards::{CountDistinctByGrouping, Decorrelate, ForgetDependencies};
use self::join_keys::{ExtractJoinKeys, RepeatCompoundKeys};
use self::last_check::LastCheck;
use self::order::KeepSubqueryOrder;
use self::scan_filters::WithinOneTable;
use self::short_circuit::ShortCircuitFilters;
pub(crate) use self::short_circuit::can_fail;
use self::simplify::Simplify;
use self::stable_inputs::StableInputs;
pub(crate) use self::stable_inputs::collects_for_model;
use super::row_number_exec::NumberRows;
use super::shared::PlanShared;
use super::single_row;

type Rule = Arc<dyn OptimizerRule + Send + Sync>;
type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Sets the optimizer's rules and options. Doing so twice changes nothing.
pub(crate) fn configure(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let config = builder.config().get_or_insert_default();
    let options = &mut config.options_mut().optimizer;
    // It reads a column from beneath the projection that gives the name another meaning.
    options.enable_leaf_expression_pushdown = false;
    // It loses groups whose aggregate is NULL.
    options.enable_topk_aggregation = false;
    // It can cut off rows that a window's frame needs.
    options.enable_window_limits = false;

    let rules = &mut builder.optimizer().get_or_insert_default().rules;
    if rules.iter().any(|rule| rule.name() == PlanShared.name()) {
        return builder;
    }
    let first: [Rule; 3] = [
        Arc::new(StableInputs),
        Arc::new(Decorrelate),
        Arc::new(PlanShared),
    ];
    let others = rules.drain(..).flat_map(replacement);
    *rules = first.into_iter().chain(others).collect();

    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    *rules = rules.drain(..).flat_map(physical_replacement).collect();
    // The first rule marks the order of the whole query, and this one must not be taken for that.
    rules.insert(rules.len().min(1), Arc::new(KeepSubqueryOrder));
    rules.push(Arc::new(ShortCircuitFilters));
    rules.push(Arc::new(NumberRows));

    let functions = builder.scalar_functions().get_or_insert_default();
    functions.extend(single_row::functions());
    builder
}

/// The rules that take the place of `rule`.
fn replacement(rule: Rule) -> Vec<Rule> {
    match rule.name() {
        "rewrite_set_comparison" | "decorrelate_predicate_subquery" => Vec::new(),
        "scalar_subquery_to_join" => Vec::new(),
        // It takes a row that is repeated under `DISTINCT random()` for one that does not matter.
        "eliminate_join" => Vec::new(),
        "simplify_expressions" => vec![Arc::new(Simplify)],
        "extract_equijoin_predicate" => vec![Arc::new(ExtractJoinKeys)],
        "eliminate_cross_join" => vec![Arc::new(RepeatCompoundKeys), rule],
        "push_down_filter" => vec![Arc::new(PushDownFilters), Arc::new(ExtractJoinKeys)],
        "single_distinct_aggregation_to_group_by" => vec![Arc::new(CountDistinctByGrouping)],
        "replace_distinct_aggregate" | "eliminate_duplicated_expr" | "optimize_projections" => {
            vec![Arc::new(ForgetDependencies::before(rule))]
        }
        _ => vec![rule],
    }
}

/// The rules that take the place of the physical `rule`.
fn physical_replacement(rule: PhysicalRule) -> Vec<PhysicalRule> {
    match rule.name() {
        "EnsureRequirements" => vec![Arc::new(AddBarriers), rule],
        "SanityCheckPlan" => vec![Arc::new(LastCheck(rule))],
        "FilterPushdown" | "FilterPushdown(Post)" => vec![Arc::new(WithinOneTable(rule))],
        _ => vec![rule],
    }
}
