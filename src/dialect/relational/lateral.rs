//! Joins whose right side is evaluated for each row of the left.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinType, UnnestOptions};
use datafusion::functions_nested::expr_fn::array_length;
use datafusion::logical_expr::utils::{conjunction, disjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, Unnest, cast, lit};

use super::flat::Flat;
use super::outer::Outer;
use super::steps::{self, when};
use crate::Result;

/// The values of a plan's columns, once its steps have been put on top of the outer rows.
struct Expansion {
    outputs: Vec<Expr>,
    /// In a left join: whether the row is one of the plan's, and no padding.
    is_present: Option<Expr>,
}

impl Outer<'_> {
    /// Joins each outer row to its rows of `right`, by an inner or a left join. Returns the values
    /// of the columns of `right`.
    pub(super) fn join_lateral(
        &mut self,
        right: &LogicalPlan,
        keeps_all: bool,
    ) -> Result<Vec<Expr>> {
        if expansions(right, keeps_all).is_some_and(|count| count == 1 || (count > 1 && !keeps_all))
        {
            return Ok(self.expand(right, keeps_all)?.outputs);
        }
        let mut flat = self.flatten(right)?;
        if keeps_all {
            return self.left_join(flat);
        }
        let conditions = flat.conditions;
        self.wrap(|left| match flat.rows.take() {
            Some(rows) => steps::join(left, rows, JoinType::Inner, conditions),
            None => steps::filter(left, conditions),
        })?;
        Ok(flat.outputs)
    }

    fn left_join(&mut self, mut flat: Flat) -> Result<Vec<Expr>> {
        let is_present = match &mut flat.rows {
            Some(rows) => Some(self.names.add_column(rows, lit(true))?),
            None => conjunction(flat.conditions.clone()),
        };
        let mut outputs = Vec::new();
        for output in &flat.outputs {
            // The join itself pads the columns of its right side with NULL.
            let is_padded = output.try_as_col().is_some() && flat.is_local(output);
            outputs.push(match &is_present {
                Some(is_present) if !is_padded => when(is_present.clone(), output.clone(), None),
                _ => output.clone(),
            });
        }
        if let Some(rows) = flat.rows {
            self.wrap(|left| steps::join(left, rows, JoinType::Left, flat.conditions))?;
        }
        Ok(outputs)
    }

    /// Puts the steps of `plan`, which [`expansions`] accepts, on top of the outer rows. There is
    /// no join, so the rows stream and are read once.
    fn expand(&mut self, plan: &LogicalPlan, keeps_all: bool) -> Result<Expansion> {
        let Some(input) = plan.inputs().pop() else {
            return Ok(Expansion {
                outputs: Vec::new(),
                is_present: None,
            });
        };
        let mut expansion = self.expand(input, keeps_all)?;
        match plan {
            LogicalPlan::Projection(projection) => {
                let mut values = Vec::new();
                for expr in &projection.expr {
                    let value = self.translate(expr, input.schema(), &expansion.outputs)?;
                    values.push(match &expansion.is_present {
                        Some(is_present) => when(is_present.clone(), value, None),
                        None => value,
                    });
                }
                let (named, outputs) = self.names.assign(values);
                let exprs = [steps::columns(self.plan.schema()), named].concat();
                self.wrap(|rows| steps::project(rows, exprs))?;
                expansion.outputs = outputs;
            }
            LogicalPlan::Filter(filter) => {
                let kept = self.translate(&filter.predicate, input.schema(), &expansion.outputs)?;
                self.wrap(|rows| steps::filter(rows, vec![kept]))?;
            }
            LogicalPlan::Unnest(unnest) => self.unnest(unnest, &mut expansion, keeps_all)?,
            _ => {}
        }
        Ok(expansion)
    }

    fn unnest(
        &mut self,
        unnest: &Unnest,
        expansion: &mut Expansion,
        keeps_all: bool,
    ) -> Result<()> {
        let indices: Vec<_> = unnest.list_type_columns.iter().map(|(at, _)| *at).collect();
        let mut options = UnnestOptions {
            recursions: Vec::new(),
            ..unnest.options.clone()
        };
        if keeps_all {
            let has_elements =
                |list: &Expr| cast(array_length(list.clone()), DataType::Int64).gt(lit(0_i64));
            let any = indices
                .iter()
                .map(|at| has_elements(&expansion.outputs[*at]));
            let any = disjunction(any).unwrap_or(lit(false));
            let is_present = self.names.add_column(&mut self.plan, any)?;
            // An empty list would give no row, but a NULL list is kept.
            for output in &mut expansion.outputs {
                let padded = when(is_present.clone(), output.clone(), None);
                *output = self.names.add_column(&mut self.plan, padded)?;
            }
            options = options.with_preserve_nulls(true);
            expansion.is_present = Some(is_present);
        }
        let lists = indices.iter().map(|at| &expansion.outputs[*at]);
        let lists = lists.filter_map(Expr::try_as_col).cloned().collect();
        self.wrap(|rows| {
            let unnest = Unnest::try_new(Arc::new(rows), lists, options)?;
            Ok(LogicalPlan::Unnest(unnest))
        })
    }
}

/// How often `plan` unnests lists, if it does nothing but that, computing and filtering, to a
/// single row. A left join can have no filter, which might leave an outer row with nothing.
fn expansions(plan: &LogicalPlan, keeps_all: bool) -> Option<usize> {
    match plan {
        LogicalPlan::EmptyRelation(empty) => {
            (empty.produce_one_row && empty.schema.fields().is_empty()).then_some(0)
        }
        LogicalPlan::Projection(projection) => expansions(&projection.input, keeps_all),
        LogicalPlan::SubqueryAlias(alias) => expansions(&alias.input, keeps_all),
        LogicalPlan::Filter(filter) if !keeps_all => expansions(&filter.input, keeps_all),
        LogicalPlan::Unnest(unnest) if steps::is_plain_unnest(unnest) => {
            Some(expansions(&unnest.input, keeps_all)? + 1)
        }
        _ => None,
    }
}
