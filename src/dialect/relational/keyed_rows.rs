//! Keeping the rows of one plan by whether another has their keys.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, Operator, binary_expr,
};

use super::steps::{Names, join, project};
use crate::Result;

/// The rows of a plan, and the expressions over them that make up a key.
pub(crate) struct KeyedRows {
    pub(crate) rows: LogicalPlan,
    pub(crate) keys: Vec<Expr>,
    /// Two keys that are NULL are the same key, as they are in `GROUP BY`.
    pub(crate) nulls_match: bool,
}

impl KeyedRows {
    /// The rows whose key is among those of `others`, which are held in memory.
    pub(crate) fn among(self, others: Self) -> Result<LogicalPlan> {
        self.joined(others, JoinType::RightSemi)
    }

    /// The rows whose key is not among those of `others`, which are held in memory.
    pub(crate) fn not_among(self, others: Self) -> Result<LogicalPlan> {
        self.joined(others, JoinType::RightAnti)
    }

    fn joined(self, others: Self, join_type: JoinType) -> Result<LogicalPlan> {
        let mut other_keys = Vec::new();
        for (key, own) in others.keys.into_iter().zip(&self.keys) {
            let data_type = own.get_type(self.rows.schema())?;
            other_keys.push(key.cast_to(&data_type, others.rows.schema())?);
        }
        let (named, other_keys) = Names::after(&[&self.rows, &others.rows])?.assign(other_keys);
        let other_rows = Arc::new(project(others.rows, named)?);
        let distinct = Aggregate::try_new(other_rows, other_keys.clone(), Vec::new())?;
        let operator = if self.nulls_match && others.nulls_match {
            Operator::IsNotDistinctFrom
        } else {
            Operator::Eq
        };
        let pairs = other_keys.into_iter().zip(self.keys);
        let conditions = pairs.map(|(other, own)| binary_expr(other, operator, own));
        let distinct = LogicalPlan::Aggregate(distinct);
        join(distinct, self.rows, join_type, conditions.collect())
    }
}
