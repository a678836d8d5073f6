//! The filters that mean the same to the server as they do here, as SQL.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};

use crate::dialect::{keyed_constant, keyed_value};
use crate::postgres::catalog::Column;
use crate::postgres::types::PgType;
use crate::sql::quote::{list, literal};
use crate::value::number::Digits;

/// A condition that keeps every row that its filter keeps.
pub(super) struct Condition {
    pub(super) sql: String,
    /// It keeps no others. Text may compare equal on the server in more cases than here.
    pub(super) is_exact: bool,
}

/// The SQL for `filter` on `columns`; `None` if the server might drop a row that the filter keeps.
pub(super) fn condition(filter: &Expr, columns: &[Column]) -> Option<Condition> {
    let column = |expr: &Expr| {
        let name = keyed_value(expr).unwrap_or(expr).try_as_col()?.name();
        columns.iter().find(|column| column.name.as_str() == name)
    };
    // A column's sort key is compared with the keys of constants.
    let constants = |compared: &Expr, values: &[Expr]| -> Option<Vec<ScalarValue>> {
        match keyed_value(compared) {
            Some(_) => values.iter().map(keyed_constant).collect(),
            None => values
                .iter()
                .map(|value| value.as_literal().cloned())
                .collect(),
        }
    };
    let exact = |sql: String| {
        Some(Condition {
            sql,
            is_exact: true,
        })
    };
    match filter {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::And | Operator::Or),
            right,
        }) => {
            let left = condition(left, columns)?;
            let right = condition(right, columns)?;
            Some(Condition {
                sql: format!("({} {op} {})", left.sql, right.sql),
                is_exact: left.is_exact && right.is_exact,
            })
        }
        Expr::BinaryExpr(BinaryExpr {
            left,
            op:
                op @ (Operator::Eq
                | Operator::NotEq
                | Operator::Lt
                | Operator::LtEq
                | Operator::Gt
                | Operator::GtEq),
            right,
        }) => {
            let (compared, op, value) = match column(left) {
                Some(_) => (left, *op, right),
                None => (right, op.swap()?, left),
            };
            let values = constants(compared, std::slice::from_ref(value))?;
            comparison(
                column(compared)?,
                op == Operator::Eq,
                &op.to_string(),
                &values,
            )
        }
        Expr::InList(InList {
            expr,
            list,
            negated,
        }) if !list.is_empty() => comparison(
            column(expr)?,
            !negated,
            if *negated { "NOT IN" } else { "IN" },
            &constants(expr, list)?,
        ),
        // A composite value whose fields are all NULL "is null" to the server, but is text here.
        Expr::IsNull(expr) | Expr::IsNotNull(expr) if column(expr)?.pg_type == PgType::Other => {
            None
        }
        Expr::IsNull(expr) => exact(format!("{} IS NULL", column(expr)?.name)),
        Expr::IsNotNull(expr) => exact(format!("{} IS NOT NULL", column(expr)?.name)),
        Expr::Not(expr) => exact(format!("NOT {}", column(expr)?.name)),
        Expr::Column(_) => exact(column(filter)?.name.to_string()),
        _ => None,
    }
}

/// `column operator (values)`, provided that the server reads the `values` as we do.
pub(super) fn comparison(
    column: &Column,
    is_equality: bool,
    operator: &str,
    values: &[ScalarValue],
) -> Option<Condition> {
    // The server orders text by its collation, and floats have other rules for NaN and zero there.
    let is_textual = matches!(
        column.pg_type,
        PgType::Text(_) | PgType::Enum(_) | PgType::Uuid
    );
    if is_textual && !is_equality {
        return None;
    }
    let values = values
        .iter()
        .map(|value| constant(value, &column.pg_type))
        .collect::<Option<Vec<_>>>()?;
    Some(Condition {
        sql: format!("{} {operator} ({})", column.name, list(values)),
        is_exact: !matches!(column.pg_type, PgType::Text(_)),
    })
}

/// The SQL for `value`, if the server reads it as that very value of `pg_type`, and never fails on
/// it.
fn constant(value: &ScalarValue, pg_type: &PgType) -> Option<String> {
    let in_our_era = |moment: &chrono::DateTime<chrono::Utc>| {
        (1..=9999).contains(&chrono::Datelike::year(moment))
    };
    let text = value.try_as_str().flatten();
    match (pg_type, value) {
        _ if value.is_null() => None,
        (PgType::Bool | PgType::Int2 | PgType::Int4 | PgType::Int8, _)
            if value.data_type().is_integer() || matches!(value, ScalarValue::Boolean(_)) =>
        {
            Some(value.to_string())
        }
        (PgType::Numeric(_), ScalarValue::Decimal128(Some(units), _, scale)) => {
            Some(format!("{units}e{}", -i32::from(*scale)))
        }
        (PgType::Numeric(_), _) => text.filter(|text| Digits::parse(text).is_ok()).map(literal),
        (PgType::Date, ScalarValue::Date32(Some(days))) => {
            chrono::DateTime::from_timestamp(i64::from(*days) * 86_400, 0)
                .filter(in_our_era)
                .map(|day| literal(day.format("%F")))
        }
        (PgType::Timestamp { .. }, ScalarValue::TimestampMicrosecond(Some(micros), _)) => {
            chrono::DateTime::from_timestamp_micros(*micros)
                .filter(in_our_era)
                .map(|moment| literal(moment.format("%F %T%.6f+00")))
        }
        (PgType::Text(_), _) => text.filter(|text| !text.contains('\0')).map(literal),
        (PgType::Enum(labels), _) => text.filter(|text| labels.contains(*text)).map(literal),
        (PgType::Uuid, _) => text
            .filter(|text| uuid::Uuid::try_parse(text).is_ok_and(|uuid| uuid.to_string() == *text))
            .map(literal),
        _ => None,
    }
}
