//! The `SELECT` that a scan sends.

use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Float32Type, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;

use super::origin::Origin;
use super::pushdown::comparison;
use crate::postgres::catalog::Column;
use crate::sql::quote::{joined, list, literal};

/// Stands in `EXPLAIN` for a value that is computed before the scan starts.
const LATE_VALUE: &str = "(computed first)";

#[derive(Debug, Clone, Default)]
pub(super) struct Select {
    pub(super) columns: Vec<String>,
    pub(super) conditions: Vec<String>,
    /// The column to sort by, unless the rows are the nearest to a vector.
    pub(super) order: Option<String>,
    pub(super) limit: Option<usize>,
    /// Conditions that a filter above the scan applies too, so any of them may be left out.
    pub(super) late_conditions: Vec<LateCondition>,
    /// A sort above the scan applies this too, so it may be left out.
    pub(super) nearest: Option<Nearest>,
}

/// A column's comparison with a value that is known once the scan starts, such as a subquery's.
#[derive(Debug, Clone)]
pub(super) struct LateCondition {
    pub(super) column: Column,
    pub(super) operator: Operator,
    pub(super) value: Arc<dyn PhysicalExpr>,
}

/// `ORDER BY column operator vector LIMIT count`, which an index of pgvector's can answer.
#[derive(Debug, Clone)]
pub(super) struct Nearest {
    pub(super) column: Column,
    pub(super) operator: String,
    pub(super) vector: Arc<dyn PhysicalExpr>,
    pub(super) count: usize,
}

impl Select {
    /// The query, with the late values as they are now.
    pub(super) fn sql(&self, origin: &Origin) -> String {
        let condition = |late: &LateCondition| {
            let value = value_of(&late.value)?;
            if value.is_null() {
                return Some("false".to_owned());
            }
            let is_equality = late.operator == Operator::Eq;
            Some(
                comparison(
                    &late.column,
                    is_equality,
                    &late.operator.to_string(),
                    &[value],
                )?
                .sql,
            )
        };
        let late = self.late_conditions.iter().filter_map(condition).collect();
        let vector = self
            .nearest
            .as_ref()
            .and_then(|nearest| vector_literal(&value_of(&nearest.vector)?));
        self.written(origin, late, vector)
    }

    /// The query before the late values are known.
    pub(super) fn shown(&self, origin: &Origin) -> String {
        let condition =
            |late: &LateCondition| format!("{} {} {LATE_VALUE}", late.column.name, late.operator);
        let late = self.late_conditions.iter().map(condition).collect();
        self.written(origin, late, Some(LATE_VALUE.to_owned()))
    }

    fn written(&self, origin: &Origin, late: Vec<String>, vector: Option<String>) -> String {
        let mut query = format!("SELECT {} FROM {}", list(&self.columns), origin.sql());
        let conditions = [&self.conditions[..], &late[..]].concat();
        if !conditions.is_empty() {
            query += &format!(" WHERE {}", joined(&conditions, " AND "));
        }
        if let (Some(nearest), Some(vector)) = (&self.nearest, vector) {
            let Nearest {
                column,
                operator,
                count,
                ..
            } = nearest;
            // The operator is in the schema of the type, which need not be on the search path.
            let operator = match column.unbounded_sql_type.strip_suffix(".vector") {
                Some(schema) => format!("OPERATOR({schema}.{operator})"),
                None => operator.clone(),
            };
            query += &format!(
                " ORDER BY {} {operator} {vector} LIMIT {count}",
                column.name
            );
            return query;
        }
        if let Some(column) = &self.order {
            query += &format!(" ORDER BY {column}");
        }
        if let Some(limit) = self.limit {
            query += &format!(" LIMIT {limit}");
        }
        query
    }
}

/// The value of `expr`, which uses no columns. If it fails, the step above the scan says why.
fn value_of(expr: &Arc<dyn PhysicalExpr>) -> Option<ScalarValue> {
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let batch = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row);
    let values = expr.evaluate(&batch.ok()?).ok()?.into_array(1).ok()?;
    ScalarValue::try_from_array(&values, 0).ok()
}

/// `vector` as pgvector reads it, if it is one.
fn vector_literal(vector: &ScalarValue) -> Option<String> {
    let ScalarValue::List(lists) = vector else {
        return None;
    };
    let elements = lists.iter().next()??;
    let numbers = elements.as_primitive_opt::<Float32Type>()?;
    let is_vector = !numbers.is_empty()
        && numbers.null_count() == 0
        && numbers.values().iter().all(|number| number.is_finite());
    is_vector.then(|| literal(format_args!("[{}]", list(numbers.values()))))
}
