//! Joins, with `ON`, `USING`, `NATURAL` and `LATERAL`.

use std::sync::Arc;

use datafusion::common::NullEquality;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, Join, JoinType, LogicalPlan, LogicalPlanBuilder, Operator};
use datafusion::sql::sqlparser::ast::{self, JoinConstraint, JoinOperator, Spanned, TableFactor};

use super::expr::no_such_column;
use super::scope::{Column, Presence, Scope, Source, find, visible};
use super::table_function::FromCall;
use super::{Binder, point_at, refusal};
use crate::dialect::registry::{Change, Operation};
use crate::dialect::relational;
use crate::dialect::typed::Typed;
use crate::sql::parts;
use crate::{Error, Result};

/// A column that `USING` names, on each side.
struct SharedColumn {
    name: String,
    left: Typed,
    right: Typed,
}

impl Binder<'_> {
    /// The rows of a whole `FROM`. Without one there is one row.
    pub(super) fn tables(&mut self, items: &[ast::TableWithJoins]) -> Result<Source> {
        let Some((first, others)) = items.split_first() else {
            return Ok(Source {
                plan: LogicalPlanBuilder::empty(true).build()?,
                scope: Scope::default(),
            });
        };
        let mut left = self.joined_tables(first)?;
        for item in others {
            if item.joins.is_empty() {
                left =
                    self.join_factor(left, &item.relation, JoinType::Inner, &JoinConstraint::None)?;
                continue;
            }
            let right = if has_lateral_item(item)? {
                self.within(&left.scope, |binder| binder.joined_tables(item))?
            } else {
                self.joined_tables(item)?
            };
            left = self.join_sources(left, right, JoinType::Inner, &JoinConstraint::None)?;
        }
        Ok(left)
    }

    /// One item of a `FROM`, with those that are joined to it.
    pub(super) fn joined_tables(&mut self, item: &ast::TableWithJoins) -> Result<Source> {
        let mut left = self.table_factor(&item.relation)?;
        for join in &item.joins {
            left = self.join(left, join)?;
        }
        Ok(left)
    }

    pub(super) fn join(&mut self, left: Source, join: &ast::Join) -> Result<Source> {
        use JoinOperator as Op;
        let (join_type, constraint) = match &join.join_operator {
            Op::Join(on) | Op::Inner(on) | Op::CrossJoin(on) => (JoinType::Inner, on),
            Op::Left(on) | Op::LeftOuter(on) => (JoinType::Left, on),
            Op::Right(on) | Op::RightOuter(on) => (JoinType::Right, on),
            Op::FullOuter(on) => (JoinType::Full, on),
            Op::Semi(on) | Op::LeftSemi(on) => (JoinType::LeftSemi, on),
            Op::Anti(on) | Op::LeftAnti(on) => (JoinType::LeftAnti, on),
            Op::RightSemi(on) => (JoinType::RightSemi, on),
            Op::RightAnti(on) => (JoinType::RightAnti, on),
            _ => {
                let error = refusal("this kind of join", "write JOIN LATERAL (...) ON true");
                return Err(point_at(error, join.relation.span()));
            }
        };
        self.join_factor(left, &join.relation, join_type, constraint)
            .map_err(|error| point_at(error, join.relation.span()))
    }

    fn join_factor(
        &mut self,
        left: Source,
        factor: &TableFactor,
        join_type: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Source> {
        if let Some(joined) = self.expand_rows_of(&left, factor, join_type, constraint)? {
            return Ok(joined);
        }
        let right = if is_lateral(factor)? {
            self.within(&left.scope, |binder| binder.table_factor(factor))?
        } else {
            self.table_factor(factor)?
        };
        self.join_sources(left, right, join_type, constraint)
    }

    fn join_sources(
        &mut self,
        mut left: Source,
        mut right: Source,
        join_type: JoinType,
        constraint: &JoinConstraint,
    ) -> Result<Source> {
        let both = left.scope.beside(&right.scope);
        let shared = shared_columns(constraint, &left.scope, &right.scope)?;
        let mut conditions = Vec::new();
        if let JoinConstraint::On(condition) = constraint {
            conditions.push(self.plain_condition(condition, &both, "ON")?);
        }
        for column in &shared {
            let (left, right) = (column.left.clone(), column.right.clone());
            conditions.push(self.resolver.compare(left, Operator::Eq, right)?.expr);
        }
        if matches!(join_type, JoinType::Right | JoinType::Full) {
            left = self.mark_rows(left)?;
        }
        if matches!(join_type, JoinType::Left | JoinType::Full) {
            right = self.mark_rows(right)?;
        }
        let plan = join_plans(left.plan, right.plan, join_type, conjunction(conditions))?;
        match join_type {
            JoinType::LeftSemi | JoinType::LeftAnti => Ok(Source { plan, ..left }),
            JoinType::RightSemi | JoinType::RightAnti => Ok(Source { plan, ..right }),
            _ => {
                let scope = left.scope.beside(&right.scope);
                self.merge_shared(Source { plan, scope }, shared, join_type)
            }
        }
    }

    /// Prepares the side of an outer join that may be padded with NULLs.
    fn mark_rows(&mut self, mut side: Source) -> Result<Source> {
        let mut presence = Presence::Unmarked;
        if self.given.row_markers {
            let marked = self.extend(side.plan, vec![Column::new("present", Typed::bool(true))])?;
            side.plan = marked.plan;
            presence = Presence::Marked(marked.columns[0].value.clone());
        }
        for table in &mut side.scope.tables {
            if let Presence::Always = table.presence {
                table.presence = presence.clone();
            }
        }
        Ok(side)
    }

    /// Puts one column first for each of `shared`, in place of the two.
    fn merge_shared(
        &mut self,
        mut joined: Source,
        shared: Vec<SharedColumn>,
        join_type: JoinType,
    ) -> Result<Source> {
        if shared.is_empty() {
            return Ok(joined);
        }
        let mut merged = Vec::new();
        for column in &shared {
            let mut sides = vec![column.left.clone(), column.right.clone()];
            if column.left.ty != column.right.ty {
                sides = self.resolver.traced_unify(sides, "the columns of USING")?.0;
            }
            let value = match join_type {
                JoinType::Full => {
                    let key = self.resolver.call("coalesce", sides)?;
                    let operation = Operation::Changed(Change::OuterJoinKey);
                    self.resolver.traced(&operation, &[], key)?
                }
                JoinType::Right => {
                    let operation = Operation::Changed(Change::OuterJoinKey);
                    self.resolver.traced(&operation, &[], sides.remove(1))?
                }
                _ => sides.remove(0),
            };
            merged.push(Column::new(&column.name, value));
        }
        if merged
            .iter()
            .any(|column| column.value.expr.try_as_col().is_none())
        {
            let extended = self.extend(joined.plan, merged)?;
            joined.plan = extended.plan;
            merged = extended.columns;
        }
        let is_shared = |column: &&Column| shared.iter().any(|own| own.name == column.name);
        merged.extend(
            joined
                .scope
                .columns
                .iter()
                .filter(|own| !is_shared(own))
                .cloned(),
        );
        joined.scope.columns = merged.into();
        Ok(joined)
    }
}

/// Whether `factor` may use the columns of the items before it.
fn is_lateral(factor: &TableFactor) -> Result<bool> {
    Ok(match factor {
        TableFactor::Derived { lateral, .. } => *lateral,
        TableFactor::NestedJoin {
            table_with_joins, ..
        } => has_lateral_item(table_with_joins)?,
        other => FromCall::of(other)?.is_some(),
    })
}

fn has_lateral_item(item: &ast::TableWithJoins) -> Result<bool> {
    let mut has_one = is_lateral(&item.relation)?;
    for join in &item.joins {
        has_one |= is_lateral(&join.relation)?;
    }
    Ok(has_one)
}

fn shared_columns(
    constraint: &JoinConstraint,
    left: &Scope,
    right: &Scope,
) -> Result<Vec<SharedColumn>> {
    let names: Vec<String> = match constraint {
        JoinConstraint::Using(names) => names.iter().map(|name| parts(name).join(".")).collect(),
        JoinConstraint::Natural => visible(&left.columns)
            .filter(|column| visible(&right.columns).any(|other| other.name == column.name))
            .map(|column| column.name.clone())
            .collect(),
        JoinConstraint::On(_) | JoinConstraint::None => Vec::new(),
    };
    let value = |scope: &Scope, name: &str| match find(&scope.columns, name)? {
        Some(column) => Ok::<_, Error>(column.value.clone()),
        None => Err(no_such_column(name, scope.columns.iter())),
    };
    let mut shared = Vec::new();
    for name in names {
        shared.push(SharedColumn {
            left: value(left, &name)?,
            right: value(right, &name)?,
            name,
        });
    }
    Ok(shared)
}

fn join_plans(
    left: LogicalPlan,
    right: LogicalPlan,
    join_type: JoinType,
    condition: Option<Expr>,
) -> Result<LogicalPlan> {
    let uses_left = relational::outer_references(&right)?
        .iter()
        .any(|column| left.schema().has_column(column));
    match join_type {
        JoinType::Inner | JoinType::Left if uses_left => {
            relational::lateral_join(left, right, join_type, condition)
        }
        _ if uses_left => Err(refusal(
            "LATERAL in this kind of join",
            "write an inner join or a LEFT JOIN",
        )),
        _ => Ok(LogicalPlan::Join(Join::try_new(
            Arc::new(left),
            Arc::new(right),
            Vec::new(),
            condition,
            join_type,
            datafusion::logical_expr::JoinConstraint::On,
            NullEquality::NullEqualsNothing,
            false,
        )?)),
    }
}
