//! Balancing long chains of `AND` and of `OR`, which the parser builds as deep as they are long.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, Value};

/// A chain with fewer operands is left as it is.
const MIN_CHAIN_LENGTH: usize = 32;

/// Makes a balanced tree of `expr`, if it is a long chain of `AND` or of `OR`. Its operands keep
/// their order and gain no parentheses, so it prints as the same SQL.
pub(in crate::sql) fn balance(expr: &mut Expr) {
    let Expr::BinaryOp {
        op: operator @ (BinaryOperator::And | BinaryOperator::Or),
        ..
    } = &*expr
    else {
        return;
    };
    let operator = operator.clone();
    let links = std::iter::successors(Some(&*expr), |link| match link {
        Expr::BinaryOp { left, op, .. } if *op == operator => Some(&**left),
        _ => None,
    });
    if links.take(MIN_CHAIN_LENGTH).count() < MIN_CHAIN_LENGTH {
        return;
    }
    let chain = std::mem::replace(expr, Expr::value(Value::Null));
    let mut operands = into_operands(chain, &operator);
    while operands.len() > 1 {
        operands = join_pairs(operands, &operator);
    }
    *expr = operands.swap_remove(0);
}

/// The operands of a chain of `operator` that leans left, in the order in which they are written.
fn into_operands(mut chain: Expr, operator: &BinaryOperator) -> Vec<Expr> {
    let mut operands = Vec::new();
    loop {
        match chain {
            Expr::BinaryOp { left, op, right } if op == *operator => {
                operands.push(*right);
                chain = *left;
            }
            first => {
                operands.push(first);
                operands.reverse();
                return operands;
            }
        }
    }
}

/// Halves the count of `operands`, by joining neighbours with `operator`.
fn join_pairs(operands: Vec<Expr>, operator: &BinaryOperator) -> Vec<Expr> {
    let mut pairs = Vec::new();
    let mut operands = operands.into_iter();
    while let Some(left) = operands.next() {
        pairs.push(match operands.next() {
            Some(right) => Expr::BinaryOp {
                left: left.into(),
                op: operator.clone(),
                right: right.into(),
            },
            None => left,
        });
    }
    pairs
}
