//! The [flat form](Flat) of joins, unions and shared plans.
//!
//! Where conditions on the outer row cannot wait until after such a step, all its inputs are bound
//! to the same outer columns, and the step is done for each of their values.

use std::sync::Arc;

use datafusion::common::{Column, JoinType};
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Union};

use super::flat::{Flat, same_values};
use super::outer::Outer;
use super::shared_node::{ShareId, SharedNode};
use super::steps::{self, not_distinct, when};
use crate::{Error, Result};

impl Outer<'_> {
    pub(super) fn flatten_join(&mut self, join: &Join) -> Result<Flat> {
        let mut left = self.flatten(&join.left)?;
        let mut right = self.flatten(&join.right)?;
        let mut join_type = join.join_type;
        let is_swapped = matches!(
            join_type,
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti
        );
        let mut schemas = [join.left.schema(), join.right.schema()];
        if is_swapped {
            std::mem::swap(&mut left, &mut right);
            schemas.reverse();
            join_type = join_type.swap();
        }
        let schema = schemas[0].join(schemas[1])?;
        let condition = steps::join_condition(join);
        let condition_for = |outer: &Self, left: &Flat, right: &Flat| {
            let outputs = [&left.outputs[..], &right.outputs].concat();
            outer.translate(&condition, &schema, &outputs)
        };
        if join_type == JoinType::Inner {
            let condition = condition_for(self, &left, &right)?;
            let mut flat = cross_join(left, right)?;
            self.filter(&mut flat, vec![condition])?;
            return Ok(flat);
        }
        if matches!(join_type, JoinType::LeftMark | JoinType::RightMark) || join.null_aware {
            return Err(Error::internal("a subquery has an unexpected kind of join"));
        }

        // The outer columns that the join itself needs.
        let mut columns = Vec::new();
        right.collect_outer_columns(&right.outputs, &mut columns);
        let mut on = condition_for(self, &left, &right)?;
        let both = cross_join(left.clone(), right.clone())?;
        let is_local = columns.is_empty() && both.is_local(&on) && join_type != JoinType::Full;
        if !is_local {
            both.collect_outer_columns(&[&both.outputs[..], &[on]].concat(), &mut columns);
        }
        let mut left_copies = Vec::new();
        if !is_local {
            left_copies = self.materialize(&mut left, &columns)?;
        }
        let right_copies = self.materialize(&mut right, &columns)?;
        on = steps::replace_columns(condition_for(self, &left, &right)?, |column| {
            let index = columns.iter().position(|own| own == column)?;
            left_copies.get(index).cloned()
        })?;
        let copies = || left_copies.iter().cloned().zip(right_copies.clone());
        let mut on = split_conjunction_owned(on);
        on.extend(copies().map(|(left, right)| not_distinct(left, right)));
        let rows = steps::join(left.take_rows(), right.take_rows(), join_type, on)?;

        if join_type == JoinType::Full {
            let either =
                |(left, right): (Expr, Expr)| when(left.clone().is_not_null(), left, Some(right));
            left.conditions = same_values(&copies().map(either).collect::<Vec<_>>(), &columns);
        }
        if join_type.is_outer() {
            let at = if is_swapped { 0 } else { left.outputs.len() };
            left.outputs.splice(at..at, right.outputs);
        }
        left.rows = Some(rows);
        left.order.clear();
        Ok(left)
    }

    pub(super) fn flatten_union(&mut self, union: &Union) -> Result<Flat> {
        let mut flats = Vec::new();
        let mut columns = Vec::new();
        for input in &union.inputs {
            let flat = self.flatten(input)?;
            flat.collect_outer_columns(&flat.outputs, &mut columns);
            flats.push(flat);
        }
        let mut inputs: Vec<Arc<LogicalPlan>> = Vec::new();
        for mut flat in flats {
            self.materialize(&mut flat, &columns)?;
            let mut rows = flat.take_rows();
            if let Some(first) = inputs.first() {
                let own = steps::columns(rows.schema());
                rows = steps::project_as(rows, own, first.schema())?;
            }
            inputs.push(Arc::new(rows));
        }
        let first = inputs.first().map(|first| Arc::clone(first.schema()));
        let schema = first.ok_or_else(|| Error::internal("a union has no inputs"))?;
        self.read_bound(steps::union(inputs, &schema)?, &columns)
    }

    /// Every clone of `shared` is rewritten in the same way, so they can still share their rows.
    pub(super) fn flatten_shared(&mut self, shared: &SharedNode) -> Result<Flat> {
        let mut flat = self.flatten(&shared.input)?;
        let mut columns = Vec::new();
        flat.collect_outer_columns(&flat.outputs, &mut columns);
        self.materialize(&mut flat, &columns)?;
        let id = *self
            .share_ids
            .entry(shared.id)
            .or_insert_with(ShareId::next);
        self.read_bound(SharedNode::plan(id, flat.take_rows()), &columns)
    }

    /// Binds `flat` to the outer `columns`, and leaves its rows with a column for each output and
    /// then the copies of `columns`, which are returned.
    fn materialize(&mut self, flat: &mut Flat, columns: &[Column]) -> Result<Vec<Expr>> {
        let mut outputs = std::mem::take(&mut flat.outputs);
        let count = outputs.len();
        let copies = self.bind(flat, columns, &mut outputs)?;
        let (named, mut outputs) = self.names.assign([outputs, copies].concat());
        let copies = outputs.split_off(count);
        *flat = Flat {
            rows: Some(steps::project(flat.take_rows(), named)?),
            conditions: same_values(&copies, columns),
            outputs,
            order: Vec::new(),
        };
        Ok(copies)
    }

    /// The flat form of `rows`, which end in copies of the outer `columns`.
    fn read_bound(&self, rows: LogicalPlan, columns: &[Column]) -> Result<Flat> {
        let mut flat = Flat::of(rows, self.names)?;
        let copies = flat.outputs.split_off(flat.outputs.len() - columns.len());
        flat.conditions = same_values(&copies, columns);
        Ok(flat)
    }
}

fn cross_join(left: Flat, right: Flat) -> Result<Flat> {
    let rows = match (left.rows, right.rows) {
        (Some(left), Some(right)) => Some(steps::join(left, right, JoinType::Inner, Vec::new())?),
        (left, right) => left.or(right),
    };
    Ok(Flat {
        rows,
        conditions: [left.conditions, right.conditions].concat(),
        outputs: [left.outputs, right.outputs].concat(),
        order: Vec::new(),
    })
}
