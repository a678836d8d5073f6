//! The forms that follow an operand, and that the parser lacks or reads otherwise than PostgreSQL.
//!
//! Each copies its left operand, so operators that come in long chains are left to the parser.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, visit_expressions,
};
use datafusion::sql::sqlparser::dialect::Precedence;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::node::{Parsed, call, error_at, is_word, keyword_ahead, keyword_of, token_ahead};
use super::precedence::level;
use super::prefix::is_at_subquery;
use crate::sql::expr::unnested;

/// `BETWEEN SYMMETRIC` doubles its operands, so nested ones would grow exponentially.
const MAX_SYMMETRIC_NODES: usize = 1000;

/// Reads the operator after `left` and what it takes, or gives `None` to leave that to the parser.
pub(super) fn parse(parser: &mut Parser, left: &Expr) -> Parsed<Option<Expr>> {
    use Keyword::{ASYMMETRIC, BETWEEN, COLLATE, DISTINCT, FROM, IS, NOT, OVERLAPS, SYMMETRIC};

    let operand = || Box::new(left.clone());
    // Left alone, the parser would take all of `b AND c` in `a IS DISTINCT FROM b AND c`.
    let expr = if parser.parse_keywords(&[IS, DISTINCT, FROM]) {
        let right = parser.parse_subexpr(level(Precedence::Is))?;
        Expr::IsDistinctFrom(operand(), right.into())
    } else if parser.parse_keywords(&[IS, NOT, DISTINCT, FROM]) {
        let right = parser.parse_subexpr(level(Precedence::Is))?;
        Expr::IsNotDistinctFrom(operand(), right.into())
    } else if is_word(token_ahead(parser, 0), "isnull") {
        parser.advance_token();
        Expr::IsNull(operand())
    } else if parser.parse_keyword(COLLATE) {
        Expr::Collate {
            expr: operand(),
            collation: parser.parse_object_name(false)?,
        }
    } else if parser.parse_keywords(&[BETWEEN, ASYMMETRIC]) {
        parser.parse_between(left.clone(), false)?
    } else if parser.parse_keywords(&[NOT, BETWEEN, ASYMMETRIC]) {
        parser.parse_between(left.clone(), true)?
    } else if parser.parse_keywords(&[BETWEEN, SYMMETRIC]) {
        between_symmetric(parser, left, false)?
    } else if parser.parse_keywords(&[NOT, BETWEEN, SYMMETRIC]) {
        between_symmetric(parser, left, true)?
    } else if parser.parse_keyword(OVERLAPS) {
        overlaps(parser, left)?
    } else if let Some(negated) = starts_list_with_parenthesis(parser) {
        in_list(parser, operand(), negated)?
    } else {
        return quantified(parser, left);
    };
    Ok(Some(expr))
}

/// If `[NOT] IN ((` comes next, whether it has the `NOT`.
fn starts_list_with_parenthesis(parser: &Parser) -> Option<bool> {
    let negated = keyword_ahead(parser, 0) == Keyword::NOT;
    let offset = usize::from(negated);
    let is_next = keyword_ahead(parser, offset) == Keyword::IN
        && *token_ahead(parser, offset + 1) == Token::LParen
        && *token_ahead(parser, offset + 2) == Token::LParen;
    is_next.then_some(negated)
}

/// Reads `[NOT] IN (...)`. The parser would take `((SELECT 1), 2)` for a query.
fn in_list(parser: &mut Parser, expr: Box<Expr>, negated: bool) -> Parsed<Expr> {
    for _ in 0..=usize::from(negated) {
        parser.advance_token();
    }
    if is_at_subquery(parser) {
        return parser.parse_in(*expr, negated);
    }
    parser.expect_token(&Token::LParen)?;
    let list = parser.parse_comma_separated(Parser::parse_expr)?;
    parser.expect_token(&Token::RParen)?;
    Ok(match &list[..] {
        [only] if let Expr::Subquery(subquery) = unnested(only) => Expr::InSubquery {
            expr,
            subquery: subquery.clone(),
            negated,
        },
        _ => Expr::InList {
            expr,
            list,
            negated,
        },
    })
}

/// Reads the bounds of `BETWEEN SYMMETRIC`, which is `BETWEEN` with them in either order.
fn between_symmetric(parser: &mut Parser, left: &Expr, negated: bool) -> Parsed<Expr> {
    let span = parser.get_current_token().span;
    let forward = parser.parse_between(left.clone(), negated)?;
    if has_more_nodes_than(&forward, MAX_SYMMETRIC_NODES) {
        let message = "the operands of BETWEEN SYMMETRIC are too large; name them in a subquery";
        return Err(error_at(span, message));
    }
    let mut backward = forward.clone();
    if let Expr::Between { low, high, .. } = &mut backward {
        std::mem::swap(low, high);
    }
    let op = if negated {
        BinaryOperator::And
    } else {
        BinaryOperator::Or
    };
    Ok(Expr::Nested(Box::new(Expr::BinaryOp {
        left: forward.into(),
        op,
        right: backward.into(),
    })))
}

fn has_more_nodes_than(expr: &Expr, limit: usize) -> bool {
    let mut count = 0;
    let outcome = visit_expressions(expr, |_| {
        count += 1;
        if count > limit {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    });
    outcome.is_break()
}

/// Reads the right side of `(a, b) OVERLAPS (c, d)`, which is the call `overlaps(a, b, c, d)`.
fn overlaps(parser: &mut Parser, left: &Expr) -> Parsed<Expr> {
    let span = parser.get_current_token().span;
    let right = parser.parse_subexpr(level(Precedence::DoubleColon))?;
    let mut arguments = Vec::new();
    for side in [left, &right] {
        let fields = row_fields(side);
        if fields.len() != 2 {
            let message = "OVERLAPS takes two periods, as in (start, end) OVERLAPS (start, end)";
            return Err(error_at(span, message));
        }
        arguments.extend(fields);
    }
    Ok(call("overlaps", span, arguments))
}

/// The fields of `(a, b)` or `ROW(a, b)`. Anything else has none.
fn row_fields(row: &Expr) -> Vec<Expr> {
    match row {
        Expr::Tuple(fields) => fields.clone(),
        Expr::Function(function) if function.name.to_string().eq_ignore_ascii_case("row") => {
            let FunctionArguments::List(list) = &function.args else {
                return Vec::new();
            };
            let mut fields = Vec::new();
            for argument in &list.args {
                let FunctionArg::Unnamed(FunctionArgExpr::Expr(field)) = argument else {
                    return Vec::new();
                };
                fields.push(field.clone());
            }
            fields
        }
        _ => Vec::new(),
    }
}

/// Reads an operator with `ANY`, `SOME` or `ALL`, if that is what comes next. `LIKE` becomes its
/// operator, `~~`.
fn quantified(parser: &mut Parser, left: &Expr) -> Parsed<Option<Expr>> {
    let negated = keyword_ahead(parser, 0) == Keyword::NOT;
    let offset = usize::from(negated);
    let quantifier = keyword_ahead(parser, offset + 1);
    let is_quantified = matches!(quantifier, Keyword::ANY | Keyword::SOME | Keyword::ALL)
        && *token_ahead(parser, offset + 2) == Token::LParen;
    if !is_quantified {
        return Ok(None);
    }
    let Some(compare_op) = comparison(token_ahead(parser, offset), negated) else {
        return Ok(None);
    };
    for _ in 0..offset + 2 {
        parser.advance_token();
    }
    let is_subquery = is_at_subquery(parser);
    parser.expect_token(&Token::LParen)?;
    let right = if is_subquery {
        Expr::Subquery(parser.parse_query()?)
    } else {
        parser.parse_expr()?
    };
    parser.expect_token(&Token::RParen)?;

    let left = Box::new(left.clone());
    let right = Box::new(right);
    Ok(Some(match quantifier {
        Keyword::ALL => Expr::AllOp {
            left,
            compare_op,
            right,
        },
        _ => Expr::AnyOp {
            left,
            compare_op,
            right,
            is_some: quantifier == Keyword::SOME,
        },
    }))
}

/// The operator that `token` is, after `NOT` if `negated`, if it gives a boolean.
fn comparison(token: &Token, negated: bool) -> Option<BinaryOperator> {
    use BinaryOperator as Operator;
    Some(match (token, keyword_of(token)) {
        (_, Keyword::LIKE) if negated => Operator::PGNotLikeMatch,
        (_, Keyword::ILIKE) if negated => Operator::PGNotILikeMatch,
        _ if negated => return None,
        (Token::DoubleTilde, _) | (_, Keyword::LIKE) => Operator::PGLikeMatch,
        (Token::DoubleTildeAsterisk, _) | (_, Keyword::ILIKE) => Operator::PGILikeMatch,
        (Token::Eq, _) => Operator::Eq,
        (Token::Neq, _) => Operator::NotEq,
        (Token::Lt, _) => Operator::Lt,
        (Token::LtEq, _) => Operator::LtEq,
        (Token::Gt, _) => Operator::Gt,
        (Token::GtEq, _) => Operator::GtEq,
        (Token::AtArrow, _) => Operator::AtArrow,
        (Token::ArrowAt, _) => Operator::ArrowAt,
        (Token::CaretAt, _) => Operator::PGStartsWith,
        (Token::Overlap, _) => Operator::PGOverlap,
        (Token::Question, _) => Operator::Question,
        _ => return None,
    })
}
