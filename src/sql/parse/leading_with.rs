//! A `WITH` before a write. Its queries become those of the write's own query.

use datafusion::sql::parser::Statement as DfStatement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion::sql::sqlparser::ast::{Query, SetExpr, With};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

use super::templates;
use crate::Result;
use crate::sql::rewrite;
use crate::sql::statement::Statement;

/// Parses a `WITH`. It fails unless a write follows.
pub(super) fn parse(parser: &mut Parser) -> Result<With, ParserError> {
    use Keyword::{DELETE, INSERT, MERGE, RECURSIVE, UPDATE, WITH};

    let with = With {
        with_token: AttachedToken(parser.expect_keyword(WITH)?),
        recursive: parser.parse_keyword(RECURSIVE),
        cte_tables: parser.parse_comma_separated(Parser::parse_cte)?,
    };
    parser.expect_one_of_keywords(&[INSERT, UPDATE, DELETE, MERGE])?;
    parser.prev_token();
    Ok(with)
}

/// Gives `with` to the query of `write`. One that the server runs alone names none of its queries.
pub(super) fn attach(mut with: With, write: &mut Statement) -> Result<()> {
    rewrite::apply(&mut with)?;
    let query = match write {
        Statement::Write(write) => Some(&mut write.query),
        Statement::DataFusion(DfStatement::Statement(statement)) => match &mut **statement {
            ast::Statement::Insert(insert) => insert.source.as_mut(),
            _ => None,
        },
        _ => None,
    };
    let Some(query) = query else {
        return Ok(());
    };
    if query.with.is_some() {
        let inner: Box<Query> = std::mem::replace(query, templates::select_one()?);
        *query.body = SetExpr::Query(inner);
    }
    query.with = Some(with);
    Ok(())
}
