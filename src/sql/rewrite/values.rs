//! The literals of `INSERT ... VALUES` reach the target as they were written.
//!
//! The type of the target's column then reads them, and not a type that DataFusion chose: `1.10`
//! keeps its zero.

use datafusion::sql::sqlparser::ast::{Expr, Query, SetExpr, UnaryOperator, Value};

/// If `query` is a plain `VALUES`, makes text of each of its columns that holds only literals.
pub(in crate::sql) fn keep_values_as_written(query: &mut Query) {
    let SetExpr::Values(values) = &mut *query.body else {
        return;
    };
    // Text would sort differently.
    if query.order_by.is_some() {
        return;
    }
    for column in 0..values.rows.first().map_or(0, |row| row.len()) {
        let texts: Option<Vec<Value>> = values
            .rows
            .iter()
            .map(|row| as_text(row.get(column)?))
            .collect();
        if let Some(texts) = texts {
            for (row, text) in values.rows.iter_mut().zip(texts) {
                row[column] = Expr::value(text);
            }
        }
    }
}

/// The literal `expr` as a string, or as `NULL`. `None` if it is no literal.
fn as_text(expr: &Expr) -> Option<Value> {
    let text = match expr {
        Expr::Value(literal) => match &literal.value {
            Value::Number(text, _) | Value::SingleQuotedString(text) => text.clone(),
            Value::Boolean(value) => value.to_string(),
            Value::Null => return Some(Value::Null),
            _ => return None,
        },
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr,
        } if is_number(expr) => format!("-{expr}"),
        _ => return None,
    };
    Some(Value::SingleQuotedString(text))
}

fn is_number(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(literal) if matches!(literal.value, Value::Number(..)))
}
