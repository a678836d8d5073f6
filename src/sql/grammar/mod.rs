//! The grammar that the SQL parser is given: DataFusion's generic one, with PostgreSQL's
//! identifiers, operators and precedence.
//!
//! The server is sent some expressions as their nodes print, so every node that is made here prints
//! as SQL with the meaning of what was written.

mod infix;
mod interval;
mod node;
mod precedence;
mod prefix;

use std::any::TypeId;

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};

/// pramen's [`Dialect`] for the tokenizer and the parser.
///
/// With PostgreSQL's precedence, `j ->> 'a' = 'x'` compares `j ->> 'a'` with `'x'`.
#[derive(Debug)]
pub(crate) struct Grammar;

/// Implements each of the named feature tests as the generic dialect does.
macro_rules! as_generic {
    ($($feature:ident)*) => {
        $(fn $feature(&self) -> bool {
            GenericDialect.$feature()
        })*
    };
}

impl Dialect for Grammar {
    /// The parser enables some syntax by the dialect's type rather than by a feature test, so this
    /// one passes for the generic dialect.
    fn dialect(&self) -> TypeId {
        TypeId::of::<GenericDialect>()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        PostgreSqlDialect {}.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        PostgreSqlDialect {}.is_identifier_part(character)
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        GenericDialect.is_delimited_identifier_start(character)
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        precedence::of_next(parser)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        PostgreSqlDialect {}.prec_value(precedence)
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        prefix::parse(parser).transpose()
    }

    fn parse_infix(
        &self,
        parser: &mut Parser,
        left: &Expr,
        _: u8,
    ) -> Option<Result<Expr, ParserError>> {
        infix::parse(parser, left).transpose()
    }

    /// `ON` is no alias in `INSERT ... SELECT 1 ON CONFLICT ...`.
    fn is_column_alias(&self, word: &Keyword, parser: &mut Parser) -> bool {
        *word != Keyword::ON && GenericDialect.is_column_alias(word, parser)
    }

    fn supports_notnull_operator(&self) -> bool {
        true
    }

    /// `SELECT (s).*`.
    fn supports_select_expr_star(&self) -> bool {
        true
    }

    // Other vendors' clauses are left out: DataFusion would accept some of them, and ignore them.
    as_generic! {
        allow_extract_custom
        allow_extract_single_quotes
        support_map_literal_syntax
        supports_array_typedef_with_brackets
        supports_bitwise_shift_operators
        supports_comma_separated_trim
        supports_dictionary_syntax
        supports_empty_projections
        supports_explain_with_utility_options
        supports_extract_comma_syntax
        supports_filter_during_aggregation
        supports_from_first_select
        supports_group_by_expr
        supports_interval_options
        supports_left_associative_joins_without_parens
        supports_limit_comma
        supports_named_fn_args_with_assignment_operator
        supports_nested_comments
        supports_parens_around_table_factor
        supports_pipe_operator
        supports_projection_trailing_commas
        supports_select_wildcard_except
        supports_select_wildcard_exclude
        supports_select_wildcard_replace
        supports_string_escape_constant
        supports_struct_literal
        supports_unicode_string_literal
        supports_values_as_table_factor
        supports_window_clause_named_window_reference
        supports_window_function_null_treatment_arg
    }
}
