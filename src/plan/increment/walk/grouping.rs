//! The shape of aggregates, windows and `DISTINCT`.

use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, DistinctOn, Expr, GroupingSet, LogicalPlan, SortExpr, Window,
};

use super::{Identity, Walk};
use crate::dialect::keyed_value;
use crate::plan::increment::groups::{Groups, Kind};
use crate::plan::increment::shape::Shape;
use crate::plan::increment::value::{Scope, SortKey, Trend, Value};

impl Walk<'_> {
    pub(super) fn aggregate(&self, step: &LogicalPlan, aggregate: &Aggregate) -> Shape {
        let mut shape = self.shape(&aggregate.input);
        if !shape.reads_input() {
            return Shape::untraced(shape.flow, step.schema());
        }
        let scope = shape.scope(aggregate.input.schema());
        let Ok(all_keys) = grouping_set_to_exprlist(&aggregate.group_expr) else {
            return self.unknown(step);
        };
        let shared_keys = keys_of_every_set(aggregate);
        let has_sets = matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]);
        let is_total = |call: &Expr| sampled_key(call, &all_keys, scope).is_none();
        let has_totals = has_sets || aggregate.aggr_expr.iter().any(is_total);
        // Without totals it is a `DISTINCT`, whose values change just as those of its input do.
        let of_key = |key: &Expr, value: Value| match shared_keys.contains(key) {
            true if !has_totals => value,
            // A group's key never changes, though the group may go.
            true => Value {
                trend: Trend::Steady,
                ..value
            },
            // It is NULL in the rows of some sets.
            false => Value::untraced(Trend::Steady),
        };
        let keys = all_keys.iter().map(|key| of_key(key, scope.value_of(key)));
        let mut columns: Vec<Value> = keys.collect();
        if has_sets {
            // This column says which of the sets the row is of.
            columns.push(Value::untraced(Trend::Steady));
        }
        let moves_rows = !all_keys.iter().all(|key| scope.is_steady(key));
        for call in &aggregate.aggr_expr {
            columns.push(match sampled_key(call, &all_keys, scope) {
                Some((key, value)) => of_key(key, value),
                None => Value::untraced(trend_of_aggregate(call, scope)),
            });
        }
        let kind = if has_totals {
            Kind::Other
        } else {
            Kind::Distinct
        };
        let mut groups = Groups::of_step(step, kind, with_values(&shared_keys, scope));
        groups.has_totals = has_totals;
        groups.may_withdraw |= moves_rows && has_totals;
        shape.group(groups);
        Shape {
            columns,
            order: None,
            ..shape
        }
    }

    pub(super) fn distinct(&self, step: &LogicalPlan, input: &LogicalPlan) -> Shape {
        let mut shape = self.shape(input);
        let keys: Vec<Expr> = input.schema().iter().map(Expr::from).collect();
        let keys = with_values(&keys, shape.scope(input.schema()));
        shape.group(Groups::of_step(step, Kind::Distinct, keys));
        shape
    }

    /// Only a host's plan has this step. The binder numbers the rows, and keeps the first.
    pub(super) fn distinct_on(&self, step: &LogicalPlan, distinct: &DistinctOn) -> Shape {
        let mut shape = self.shape(&distinct.input);
        let schema = distinct.input.schema();
        let scope = shape.scope(schema);
        let order = sort_keys(distinct.sort_expr.as_deref().unwrap_or_default(), scope);
        let keys = with_values(&distinct.on_expr, scope);
        let groups = Groups::of_step(step, Kind::FirstRow(order), keys);
        shape.fill_slots(groups);
        let scope = shape.scope(schema);
        let columns = distinct.select_expr.iter().map(|own| scope.value_of(own));
        Shape {
            columns: columns.collect(),
            order: None,
            ..shape
        }
    }

    pub(super) fn window(&self, step: &LogicalPlan, window: &Window) -> Shape {
        let mut shape = self.shape(&window.input);
        let mut results = Vec::new();
        for expr in &window.window_expr {
            let Expr::WindowFunction(call) = expr.clone().unalias() else {
                return self.unknown(step);
            };
            let WindowFunction { fun, params } = *call;
            let scope = shape.scope(window.input.schema());
            let keys = with_values(&params.partition_by, scope);
            let is_numbering = fun.name() == "row_number" && window.window_expr.len() == 1;
            if !shape.reads_input() {
                results.push(Value::untraced(Trend::Steady));
            } else if is_numbering && self.identity == Identity::Slot {
                let number = Value::untraced(Trend::Steady);
                let kind = Kind::Numbered {
                    number: number.lineage.clone(),
                    order: sort_keys(&params.order_by, scope),
                };
                shape.fill_slots(Groups::of_step(step, kind, keys));
                results.push(number);
            } else {
                let mut groups = Groups::of_step(step, Kind::Other, keys);
                // A row that moves to another partition is still in the result.
                groups.may_withdraw = false;
                shape.group(groups);
                results.push(Value::untraced(Trend::Any));
            }
        }
        shape.columns.extend(results);
        shape.order = None;
        shape
    }
}

fn with_values(keys: &[Expr], scope: Scope) -> Vec<(Expr, Value)> {
    let with_value = |key: &Expr| (key.clone(), scope.value_of(key));
    keys.iter().map(with_value).collect()
}

fn sort_keys(keys: &[SortExpr], scope: Scope) -> Vec<SortKey> {
    keys.iter().map(|key| SortKey::of(key, scope)).collect()
}

/// The keys that none of the grouping sets of `aggregate` leaves out.
fn keys_of_every_set(aggregate: &Aggregate) -> Vec<Expr> {
    let [Expr::GroupingSet(sets)] = &aggregate.group_expr[..] else {
        return aggregate.group_expr.clone();
    };
    let GroupingSet::GroupingSets(sets) = sets else {
        // ROLLUP and CUBE have the empty set.
        return Vec::new();
    };
    let mut keys = sets.first().cloned().unwrap_or_default();
    keys.retain(|key| sets.iter().all(|set| set.contains(key)));
    keys
}

/// Some types are grouped by a sort key, and get their value back from an aggregate. If `call` is
/// such a one: which of `keys` it belongs to, and that value.
fn sampled_key<'a>(call: &Expr, keys: &[&'a Expr], scope: Scope) -> Option<(&'a Expr, Value)> {
    let Expr::AggregateFunction(call) = call.clone().unalias() else {
        return None;
    };
    let ([argument], None) = (&call.params.args[..], &call.params.filter) else {
        return None;
    };
    let value = scope.value_of(argument);
    let is_its_key =
        |key: &&&Expr| keyed_value(&scope.value_of(key).lineage) == Some(&value.lineage);
    let key = keys.iter().find(is_its_key)?;
    (call.func.name() == "first_value").then_some((*key, value))
}

fn trend_of_aggregate(call: &Expr, scope: Scope) -> Trend {
    match call.clone().unalias() {
        Expr::AggregateFunction(own) if scope.is_steady(call) => match own.func.name() {
            "grouping" => Trend::Steady,
            "count" | "max" | "max_by_key" | "bool_or" => Trend::Rising,
            "min" | "min_by_key" | "bool_and" => Trend::Falling,
            _ => Trend::Any,
        },
        _ => Trend::Any,
    }
}
