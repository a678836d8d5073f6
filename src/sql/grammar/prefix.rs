//! The forms that start an operand, and that the parser lacks or reads otherwise than PostgreSQL.

use datafusion::sql::sqlparser::ast::{Expr, TrimWhereField, TypedString, UnaryOperator};
use datafusion::sql::sqlparser::dialect::Precedence;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::interval;
use super::node::{Parsed, call, is_word, keyword_ahead, keyword_of, token_ahead, tokens_behind};
use super::precedence::{self, level};

/// Types that can stand before a literal, and that the parser has no keyword for.
const UNLISTED_TYPES: [&str; 2] = ["bpchar", "vector"];

/// How many parentheses may open before a subquery's first word. The parser takes no more.
const MAX_PARENTHESES: usize = 50;

/// Reads the operand that comes next, or gives `None` to leave that to the parser.
pub(super) fn parse(parser: &mut Parser) -> Parsed<Option<Expr>> {
    let first = token_ahead(parser, 0);
    if let Some(op) = unary_operator(first) {
        return unary(parser, op).map(Some);
    }
    if is_at_subquery(parser) {
        parser.advance_token();
        let query = parser.parse_query()?;
        parser.expect_token(&Token::RParen)?;
        return Ok(Some(Expr::Subquery(query)));
    }
    if !matches!(first, Token::Word(_)) {
        return Ok(None);
    }
    let second = token_ahead(parser, 1);
    let is_call = *second == Token::LParen;
    let is_typed_literal = matches!(second, Token::SingleQuotedString(_))
        && UNLISTED_TYPES.iter().any(|name| is_word(first, name));
    let expr = match keyword_of(first) {
        _ if is_typed_literal => Expr::TypedString(TypedString {
            data_type: parser.parse_data_type()?,
            value: parser.parse_value()?,
            uses_odbc_syntax: false,
        }),
        Keyword::INTERVAL => return interval::parse(parser),
        Keyword::NOT if keyword_of(second) == Keyword::EXISTS => not_exists(parser)?,
        Keyword::CEIL | Keyword::FLOOR if is_call => {
            let name = parser.parse_identifier()?;
            parser.parse_function(vec![name].into())?
        }
        Keyword::SUBSTRING if is_call => substring(parser)?,
        Keyword::TRIM if is_call && starts_with_side(parser) => trim(parser)?,
        Keyword::VARIADIC if is_at_variadic(parser) => {
            let span = parser.next_token().span;
            call("variadic", span, vec![parser.parse_expr()?])
        }
        _ => return Ok(None),
    };
    Ok(Some(expr))
}

fn unary_operator(token: &Token) -> Option<UnaryOperator> {
    Some(match token {
        Token::Plus => UnaryOperator::Plus,
        Token::Minus => UnaryOperator::Minus,
        Token::Tilde => UnaryOperator::BitwiseNot,
        Token::AtSign => UnaryOperator::PGAbs,
        Token::PGSquareRoot => UnaryOperator::PGSquareRoot,
        Token::PGCubeRoot => UnaryOperator::PGCubeRoot,
        _ => return None,
    })
}

/// Reads the operator `op` and its operand. All but the signs bind less tightly than `+`.
fn unary(parser: &mut Parser, op: UnaryOperator) -> Parsed<Expr> {
    parser.advance_token();
    let level = match op {
        UnaryOperator::Plus | UnaryOperator::Minus => precedence::of_sign(),
        _ => level(Precedence::PgOther),
    };
    let expr = parser.parse_subexpr(level)?.into();
    Ok(Expr::UnaryOp { op, expr })
}

/// Whether a query in parentheses comes next. It may be `VALUES`, or start with a parenthesis of
/// its own, as `((SELECT 1) UNION SELECT 2)` does.
pub(super) fn is_at_subquery(parser: &Parser) -> bool {
    use Keyword::{EXCEPT, FETCH, INTERSECT, LIMIT, OFFSET, ORDER, SELECT, UNION, VALUES, WITH};

    let mut ahead = (parser.index()..)
        .map(|index| &parser.token_at(index).token)
        .filter(|token| !matches!(token, Token::Whitespace(_)))
        .peekable();
    let mut depth = 0;
    while depth < MAX_PARENTHESES && ahead.next_if_eq(&&Token::LParen).is_some() {
        depth += 1;
    }
    let starts_query = match ahead.next().map(keyword_of) {
        Some(SELECT | WITH) => true,
        Some(VALUES) => ahead.peek() == Some(&&Token::LParen),
        _ => false,
    };
    if depth <= 1 || !starts_query {
        return depth == 1 && starts_query;
    }
    // What follows the inner parentheses tells whether they hold an operand or a part of a query.
    while depth > 1 {
        match ahead.next() {
            Some(Token::LParen) => depth += 1,
            Some(Token::RParen) => depth -= 1,
            Some(Token::EOF) | None => return false,
            Some(_) => {}
        }
    }
    matches!(
        ahead.next().map(keyword_of),
        Some(UNION | INTERSECT | EXCEPT | ORDER | LIMIT | OFFSET | FETCH)
    )
}

/// Reads `NOT EXISTS ...`. The parser would bind this `NOT` more tightly than `=` and `IS`.
fn not_exists(parser: &mut Parser) -> Parsed<Expr> {
    parser.advance_token();
    Ok(match parser.parse_subexpr(level(Precedence::UnaryNot))? {
        Expr::Exists { subquery, negated } => Expr::Exists {
            subquery,
            negated: !negated,
        },
        other => Expr::UnaryOp {
            op: UnaryOperator::Not,
            expr: other.into(),
        },
    })
}

/// Reads `substring(...)` in any of its forms. `SIMILAR p ESCAPE e` means `FROM p FOR e`.
fn substring(parser: &mut Parser) -> Parsed<Expr> {
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let expr = parser.parse_expr()?.into();
    let mut start = None;
    let mut length = None;
    let has_commas = parser.consume_token(&Token::Comma);
    if parser.parse_keyword(Keyword::SIMILAR) {
        start = Some(parser.parse_expr()?.into());
        parser.expect_keyword_is(Keyword::ESCAPE)?;
        length = Some(parser.parse_expr()?.into());
    } else if has_commas || parser.parse_keyword(Keyword::FROM) {
        start = Some(parser.parse_expr()?.into());
        if parser.parse_keyword(Keyword::FOR) || parser.consume_token(&Token::Comma) {
            length = Some(parser.parse_expr()?.into());
        }
    } else if parser.parse_keyword(Keyword::FOR) {
        length = Some(parser.parse_expr()?.into());
        if parser.parse_keyword(Keyword::FROM) {
            start = Some(parser.parse_expr()?.into());
        }
    }
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Substring {
        expr,
        substring_from: start,
        substring_for: length,
        special: has_commas,
        shorthand: false,
    })
}

/// Whether the `trim(` that comes next goes on with a keyword, and not with an operand.
fn starts_with_side(parser: &Parser) -> bool {
    use Keyword::{BOTH, FROM, LEADING, TRAILING};
    matches!(keyword_ahead(parser, 2), BOTH | LEADING | TRAILING | FROM)
}

/// Reads `trim([side] [characters] FROM text)`, or `trim([side] [FROM] text, characters)`.
fn trim(parser: &mut Parser) -> Parsed<Expr> {
    parser.advance_token();
    parser.expect_token(&Token::LParen)?;
    let side = if parser.peek_keyword(Keyword::FROM) {
        TrimWhereField::Both
    } else {
        parser.parse_trim_where()?
    };
    let has_from = parser.parse_keyword(Keyword::FROM);
    let mut text = Box::new(parser.parse_expr()?);
    let mut characters = None;
    if parser.consume_token(&Token::Comma) {
        characters = Some(parser.parse_expr()?.into());
    } else if !has_from && parser.parse_keyword(Keyword::FROM) {
        characters = Some(text);
        text = parser.parse_expr()?.into();
    }
    parser.expect_token(&Token::RParen)?;
    Ok(Expr::Trim {
        expr: text,
        trim_where: Some(side),
        trim_what: characters,
        trim_characters: None,
    })
}

/// Whether the `VARIADIC` that comes next marks an argument, and is no column's name.
fn is_at_variadic(parser: &Parser) -> bool {
    let starts_argument = matches!(
        tokens_behind(parser).next(),
        Some(Token::LParen | Token::Comma)
    );
    let has_operand = match token_ahead(parser, 1) {
        Token::Word(word) => !matches!(word.keyword, Keyword::FROM | Keyword::AS),
        token => matches!(
            token,
            Token::LParen | Token::LBracket | Token::SingleQuotedString(_)
        ),
    };
    starts_argument && has_operand
}
