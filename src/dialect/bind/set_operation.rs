//! `UNION`, `INTERSECT` and `EXCEPT`.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, Join, JoinConstraint, JoinType, LogicalPlan, LogicalPlanBuilder,
    Operator, Union, binary_expr, lit,
};
use datafusion::sql::sqlparser::ast::{SetExpr, SetOperator, SetQuantifier};

use super::Binder;
use super::output::column_named;
use super::scope::{Column, Relation, find, visible};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

impl Binder<'_> {
    /// A chain of set operations, which leans left.
    pub(super) fn set_operations(&mut self, mut body: &SetExpr) -> Result<Relation> {
        let mut steps = Vec::new();
        while let SetExpr::SetOperation {
            left,
            op,
            set_quantifier,
            right,
        } = body
        {
            steps.push((*op, *set_quantifier, &**right));
            body = left;
        }
        // A run of `UNION ALL` becomes one step, however long it is.
        let mut branches = vec![self.body(body)?];
        for (operator, quantifier, right) in steps.into_iter().rev() {
            let right = self.body(right)?;
            if (operator, quantifier) == (SetOperator::Union, SetQuantifier::All) {
                branches.push(right);
            } else {
                let left = self.union_all(branches)?;
                branches = vec![self.set_operation(left, operator, quantifier, right)?];
            }
        }
        self.union_all(branches)
    }

    pub(super) fn set_operation(
        &mut self,
        left: Relation,
        operator: SetOperator,
        quantifier: SetQuantifier,
        right: Relation,
    ) -> Result<Relation> {
        use SetQuantifier::{All, AllByName, ByName, DistinctByName};
        let sides = match quantifier {
            ByName | AllByName | DistinctByName => align_by_name(left, right)?,
            _ => vec![left, right],
        };
        let keeps_repeats = matches!(quantifier, All | AllByName);
        let join_type = match operator {
            SetOperator::Union => {
                let all = self.union_all(sides)?;
                return if keeps_repeats {
                    Ok(all)
                } else {
                    self.distinct(all)
                };
            }
            SetOperator::Intersect => JoinType::LeftSemi,
            SetOperator::Except | SetOperator::Minus => JoinType::LeftAnti,
        };
        let [left, right] = <[Relation; 2]>::try_from(self.align_types(sides)?)
            .map_err(|_| Error::internal("a set operation lost a side"))?;
        let left = if keeps_repeats {
            left
        } else {
            self.distinct(left)?
        };
        let columns = left.columns.clone();
        let (left, left_keys) = self.row_keys(left, keeps_repeats)?;
        let (right, right_keys) = self.row_keys(right, keeps_repeats)?;
        let pairs = left_keys.into_iter().zip(right_keys);
        let same = pairs.map(|(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right));
        let join = Join::try_new(
            Arc::new(left),
            Arc::new(right),
            Vec::new(),
            Some(conjunction(same).unwrap_or(lit(true))),
            join_type,
            JoinConstraint::On,
            NullEquality::NullEqualsNothing,
            false,
        )?;
        Ok(Relation {
            plan: LogicalPlan::Join(join),
            columns,
        })
    }

    /// The plan of `side`, and the keys by which its rows are matched. With `numbers_repeats`,
    /// equal rows are numbered, so that each matches one row of the other side.
    fn row_keys(
        &mut self,
        side: Relation,
        numbers_repeats: bool,
    ) -> Result<(LogicalPlan, Vec<Expr>)> {
        let mut keys = Vec::new();
        for column in side.columns {
            keys.push(self.resolver.sort_key(column.value)?.expr);
        }
        if !numbers_repeats {
            return Ok((side.plan, keys));
        }
        let name = self.fresh_name("repeat");
        let number = row_number()
            .partition_by(keys.clone())
            .build()?
            .alias(&name);
        keys.push(column_named(&name));
        Ok((
            LogicalPlanBuilder::new(side.plan)
                .window([number])?
                .build()?,
            keys,
        ))
    }

    /// The rows of all `branches`, under the first one's names.
    pub(super) fn union_all(&mut self, mut branches: Vec<Relation>) -> Result<Relation> {
        if branches.len() == 1 {
            return Ok(branches.remove(0));
        }
        let branches = self.align_types(branches)?;
        let mut columns = branches[0].columns.clone();
        let inputs = branches.into_iter().map(|branch| Arc::new(branch.plan));
        let plan = LogicalPlan::Union(Union::try_new_with_loose_types(inputs.collect())?);
        for (column, own) in columns.iter_mut().zip(plan.schema().iter()) {
            column.value.expr = Expr::from(own);
        }
        Ok(Relation { plan, columns })
    }

    /// `sides` with one type for each position, in plans that have just those columns.
    fn align_types(&mut self, mut sides: Vec<Relation>) -> Result<Vec<Relation>> {
        for side in &mut sides {
            side.columns.retain(|column| !column.is_hidden);
        }
        let width = sides.first().map_or(0, |side| side.columns.len());
        if sides.iter().any(|side| side.columns.len() != width) {
            return Err(Error::invalid(
                "the sides of a set operation differ in their count of columns",
            )
            .with_help("select the same columns on each side, or write UNION BY NAME"));
        }
        for position in 0..width {
            let mut values = Vec::new();
            for side in &mut sides {
                let column = &mut side.columns[position];
                values.push(column.constant.take().unwrap_or(column.value.clone()));
            }
            let first = &values[0].ty;
            let is_untyped = values
                .iter()
                .all(|own| own.ty == Type::Unknown && own.constant_text().is_none());
            let are_alike = *first != Type::Unknown && values.iter().all(|own| own.ty == *first);
            if !is_untyped && !are_alike {
                let what = format!("the columns `{}`", sides[0].columns[position].name);
                values = self.resolver.traced_unify(values, &what)?.0;
            }
            for (side, value) in sides.iter_mut().zip(values) {
                side.columns[position].value = value;
            }
        }
        sides
            .into_iter()
            .map(|side| self.positional(side))
            .collect()
    }
}

/// Both sides with the columns of either, in one order. A column that a side lacks is NULL there.
fn align_by_name(left: Relation, right: Relation) -> Result<Vec<Relation>> {
    let mut names: Vec<String> = Vec::new();
    for column in visible(&left.columns).chain(visible(&right.columns)) {
        if !names.contains(&column.name) {
            names.push(column.name.clone());
        }
    }
    let mut sides = vec![left, right];
    for side in &mut sides {
        let mut columns = Vec::new();
        for name in &names {
            columns.push(match find(&side.columns, name)? {
                Some(column) => column.clone(),
                None => Column::new(name, Typed::null(Type::Unknown)?),
            });
        }
        side.columns = columns;
    }
    Ok(sides)
}
