//! The word `INTERVAL` at the start of an operand: a literal, or else a column's name.

use datafusion::sql::sqlparser::ast::{CastKind, Expr, Interval};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::node::{Parsed, error_at, keyword_ahead, keyword_of, token_ahead, tokens_behind};

/// How the units of DataFusion's intervals end, in the singular.
const UNITS: [&str; 7] = ["year", "month", "week", "day", "hour", "minute", "second"];

/// Reads what starts with `INTERVAL`, or gives `None` to leave that to the parser.
pub(super) fn parse(parser: &mut Parser) -> Parsed<Option<Expr>> {
    match token_ahead(parser, 1) {
        Token::SingleQuotedString(text) => {
            let is_number = text.trim().parse::<f64>().is_ok();
            literal(parser, is_number).map(Some)
        }
        Token::LParen if matches!(token_ahead(parser, 4), Token::SingleQuotedString(_)) => {
            with_precision(parser).map(Some)
        }
        // DataFusion's `INTERVAL 1 DAY` and `INTERVAL -1 DAY`.
        Token::Number(..) | Token::LParen => Ok(None),
        Token::Minus | Token::Plus if is_at_signed_literal(parser) => Ok(None),
        _ => Ok(Some(Expr::Identifier(parser.parse_identifier()?))),
    }
}

/// Whether the sign after `INTERVAL` is that of a string, or of a number with a unit.
fn is_at_signed_literal(parser: &Parser) -> bool {
    match token_ahead(parser, 2) {
        Token::SingleQuotedString(_) => true,
        Token::Number(..) => {
            let unit = token_ahead(parser, 3).to_string().to_lowercase();
            UNITS
                .iter()
                .any(|own| unit.trim_end_matches('s').ends_with(own))
        }
        _ => false,
    }
}

/// Reads `INTERVAL(2) '...'` as a cast, because the parser's node has no place for the precision.
fn with_precision(parser: &mut Parser) -> Parsed<Expr> {
    let data_type = parser.parse_data_type()?;
    Ok(Expr::Cast {
        kind: CastKind::Cast,
        expr: Expr::Value(parser.parse_value()?).into(),
        data_type,
        array: false,
        format: None,
    })
}

/// Reads `INTERVAL '...'` and its fields.
///
/// To PostgreSQL, a word such as `days` or `week` after it is the column's name; to DataFusion it
/// is the unit of a number. Where it could be either, it is refused.
fn literal(parser: &mut Parser, is_number: bool) -> Parsed<Expr> {
    use Keyword::{DAY, HOUR, MINUTE, MONTH, SECOND, YEAR};

    parser.advance_token();
    let value = parser.parse_value()?;
    let is_standard_field = matches!(
        keyword_ahead(parser, 0),
        YEAR | MONTH | DAY | HOUR | MINUTE | SECOND
    );
    let is_other_unit = is_number && !is_standard_field && parser.next_token_is_temporal_unit();
    if is_other_unit && could_name_column(parser) {
        let unit = parser.peek_token_ref();
        let number = value.into_string().unwrap_or_default();
        let message = format!(
            "PostgreSQL takes `{unit}` for the column's name; write INTERVAL '{number} {unit}'"
        );
        return Err(error_at(unit.span, &message));
    }
    if is_standard_field || is_other_unit {
        parser.prev_token();
        return parser.parse_interval();
    }
    Ok(Expr::Interval(Interval {
        value: Expr::Value(value).into(),
        leading_field: None,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    }))
}

/// Whether the next token is the last of an item in a select list.
fn could_name_column(parser: &Parser) -> bool {
    use Keyword::{BY, EXCEPT, FROM, HAVING, INTERSECT, LIMIT, ORDER, SELECT, UNION, WHERE};

    let ends_item = match token_ahead(parser, 1) {
        Token::Comma | Token::RParen | Token::EOF => true,
        token => matches!(
            keyword_of(token),
            FROM | WHERE | UNION | INTERSECT | EXCEPT | ORDER | LIMIT
        ),
    };
    if !ends_item {
        return false;
    }
    let mut depth = 0;
    for token in tokens_behind(parser) {
        match token {
            Token::RParen | Token::RBracket => depth += 1,
            Token::LParen | Token::LBracket if depth == 0 => return false,
            Token::LParen | Token::LBracket => depth -= 1,
            _ if depth > 0 => {}
            _ if keyword_of(token) == SELECT => return true,
            _ if matches!(keyword_of(token), FROM | WHERE | BY | HAVING) => return false,
            _ => {}
        }
    }
    false
}
