//! `MERGE`, in the grammar of PostgreSQL 17. The parser's own lacks `DO NOTHING` and `DEFAULT
//! VALUES`.

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{Expr, FunctionArgExpr};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::assignments::{Assignment, assignments, written_column};
use super::combination::Combination;
use super::edited_table::EditedTable;
use super::error::ParseError;
use super::known_names::Names;
use super::staged_source::{StagedSource, bare_column, possible_key_of, source_column};
use super::words::take_words;
use super::{unsupported, write};
use crate::Error;
use crate::sql::expr::{arguments, conjuncts, is_call_of, is_default, unnested};
use crate::sql::quote::Ident;
use crate::sql::server::{Conjunction, Relation, Scope, ServerExpr};
use crate::sql::statement::{
    ColumnUse, Destination, Match, Merge, MergeAction, NewValue, Statement, Verb, When,
};
use crate::sql::tokens::at;

type Result<T, E = ParseError> = std::result::Result<T, E>;

/// A `WHEN`, as it was written.
struct Clause {
    rows: Match,
    condition: Option<Expr>,
    action: MergeAction,
    /// Each value of an update or an insert, with its column if that is named.
    values: Vec<(Option<String>, Expr)>,
}

/// Parses what follows the word `MERGE`.
pub(super) fn parse(parser: &mut Parser, names: &Names) -> Result<Statement> {
    parser.expect_keyword(Keyword::INTO)?;
    let table = ast::TableWithJoins {
        relation: parser.parse_table_factor()?,
        joins: Vec::new(),
    };
    let target = EditedTable::try_new(&table, names)?;
    parser.expect_keyword(Keyword::USING)?;
    let source = StagedSource::try_new(&[parser.parse_table_and_joins()?])?;
    parser.expect_keyword(Keyword::ON)?;
    let on = parser.parse_expr()?;

    let mut clauses: Vec<Clause> = Vec::new();
    while clauses.is_empty() || parser.peek_keyword(Keyword::WHEN) {
        let start = parser.expect_keyword(Keyword::WHEN)?;
        let next = clause(parser, &target.relation)?;
        let hides = |earlier: &Clause| earlier.rows == next.rows && earlier.condition.is_none();
        if clauses.iter().any(hides) {
            let error =
                Error::invalid("this WHEN is never reached: an earlier one has no condition");
            return Err(at(&start, error).into());
        }
        clauses.push(next);
    }
    if parser.peek_keyword(Keyword::RETURNING) {
        return Err(unsupported("RETURNING").into());
    }
    let merge = checked(&target, &source, &on, &clauses)?;
    let verb = Verb::Merge(Box::new(merge));
    Ok(write(source.query, Destination::Table(target.table), verb)?)
}

/// Parses what follows a `WHEN`.
fn clause(parser: &mut Parser, target: &Relation) -> Result<Clause> {
    use Keyword::{
        AND, BY, DELETE, DO, INSERT, MATCHED, NOT, NOTHING, SET, SOURCE, TARGET, THEN, UPDATE,
    };

    let is_matched = !parser.parse_keyword(NOT);
    parser.expect_keyword(MATCHED)?;
    let rows = if is_matched {
        Match::Both
    } else if parser.parse_keywords(&[BY, SOURCE]) {
        Match::OnlyInTable
    } else {
        let _ = parser.parse_keywords(&[BY, TARGET]);
        Match::OnlyInQuery
    };
    let condition = parser.parse_keyword(AND).then(|| parser.parse_expr());
    let condition = condition.transpose()?;
    parser.expect_keyword(THEN)?;
    let allowed: &[Keyword] = match rows {
        Match::OnlyInQuery => &[INSERT, DO],
        Match::Both | Match::OnlyInTable => &[UPDATE, DELETE, DO],
    };
    let (action, values) = match parser.expect_one_of_keywords(allowed)? {
        INSERT => (MergeAction::Insert, inserted_values(parser, target)?),
        UPDATE => {
            parser.expect_keyword(SET)?;
            let written = parser.parse_comma_separated(Parser::parse_assignment)?;
            let values = assignments(&written, target)?.into_iter();
            let values = values.map(|own| (Some(own.column), own.value.clone()));
            (MergeAction::Update, values.collect())
        }
        DELETE => (MergeAction::Delete, Vec::new()),
        _ => {
            parser.expect_keyword(NOTHING)?;
            (MergeAction::Nothing, Vec::new())
        }
    };
    Ok(Clause {
        rows,
        condition,
        action,
        values,
    })
}

/// Parses what follows an `INSERT`.
fn inserted_values(parser: &mut Parser, target: &Relation) -> Result<Vec<(Option<String>, Expr)>> {
    if parser.parse_keywords(&[Keyword::DEFAULT, Keyword::VALUES]) {
        return Ok(Vec::new());
    }
    let columns = parser.parse_parenthesized_qualified_column_list(IsOptional::Optional, false)?;
    // Every insert of ours overrides an identity.
    take_words(parser, &["overriding", "system", "value"]);
    let start = parser.expect_keyword(Keyword::VALUES)?;
    parser.expect_token(&Token::LParen)?;
    let values = parser.parse_comma_separated(Parser::parse_expr)?;
    parser.expect_token(&Token::RParen)?;
    if !columns.is_empty() && columns.len() != values.len() {
        let message = format!(
            "this INSERT has {} columns, and {} values",
            columns.len(),
            values.len()
        );
        return Err(at(&start, Error::invalid(message)).into());
    }
    let mut pairs = Vec::new();
    for (index, value) in values.into_iter().enumerate() {
        let column = columns.get(index).map(|name| written_column(name, target));
        pairs.push((column.transpose()?, value));
    }
    Ok(pairs)
}

impl Clause {
    fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let values = self.values.iter().map(|(_, value)| value);
        values.chain(&self.condition)
    }

    /// The source's column that `value` is. An insert sees no other relation.
    fn copied(&self, value: &Expr, scope: &Scope) -> Option<String> {
        let is_insert = self.rows == Match::OnlyInQuery;
        source_column(value, scope).or_else(|| bare_column(value).filter(|_| is_insert))
    }

    fn checked(&self, scope: &Scope) -> Result<When, Error> {
        let for_server = |expr| ServerExpr::try_new(expr, scope);
        let mut values = Vec::new();
        for (column, value) in &self.values {
            values.push(NewValue {
                column: column.as_deref().map(Ident::new),
                value: (!is_default(value))
                    .then(|| for_server(value))
                    .transpose()?,
                copied: self.copied(value, scope),
            });
        }
        Ok(When {
            rows: self.rows,
            condition: self.condition.as_ref().map(for_server).transpose()?,
            action: self.action,
            values,
        })
    }

    /// Notes in `merge` how it combines a row of the query with the table's.
    fn note_combination(&self, merge: &mut Merge, scope: &Scope) {
        let is_insert = self.rows == Match::OnlyInQuery;
        let assignments: Vec<Assignment> = self
            .values
            .iter()
            .map(|(column, value)| Assignment {
                column: column.clone().unwrap_or_default(),
                value,
            })
            .collect();
        let combination = Combination {
            assignments: &assignments,
            conditions: &conjuncts(self.condition.as_ref()),
            is_new: &|column| is_insert || scope.is_source(&column.qualifier),
        };
        merge.selects_new_rows |= combination.selects_new_rows();
        if self.rows == Match::Both {
            let acts = self.action != MergeAction::Nothing;
            merge.may_skip_newer_rows |= !acts || combination.may_skip_newer_rows();
        }
        if self.rows == Match::Both && self.action == MergeAction::Update {
            merge.counts_repeats |= combination.counts_repeats();
            merge.takes_parts |= combination.takes_parts();
        }
    }
}

/// The statement with its expressions checked for the server, and with what it does to each of the
/// source's columns.
fn checked(
    target: &EditedTable,
    source: &StagedSource,
    on: &Expr,
    clauses: &[Clause],
) -> Result<Merge, Error> {
    let conditions = conjuncts(Some(on));
    let mut expressions = conditions.clone();
    expressions.extend(clauses.iter().flat_map(Clause::expressions));
    let scope = target.scope(Some(source.relation.clone()), &expressions);

    let mut columns = Vec::new();
    for condition in &conditions {
        let key = possible_key_of(condition, target, &scope);
        columns.extend(key.map(|(name, own)| (name, ColumnUse::Key(own))));
    }
    let matches_by_keys = columns.len() == conditions.len();

    let mut computed = conditions.clone();
    for clause in clauses {
        let values = clause.values.iter().map(|(_, value)| value);
        computed.extend(values.filter(|value| clause.copied(value, &scope).is_none()));
        computed.extend(&clause.condition);
    }
    for (column, value) in clauses.iter().flat_map(|clause| &clause.values) {
        let Some(column) = column else { continue };
        let names = alternatives_to(column, value, target, &scope).into_iter();
        columns.extend(names.map(|name| (name, ColumnUse::SharedValue(Ident::new(column)))));
    }
    let mentioned = source.mentions(&computed, &scope)?;
    columns.extend(mentioned.into_iter().map(|name| (name, ColumnUse::Other)));

    let mut merge = Merge {
        alias: target.alias.clone(),
        source: scope.stage_alias(),
        on: Conjunction::try_new(&conditions, &scope)?,
        clauses: Vec::new(),
        columns,
        matches_by_keys,
        counts_repeats: false,
        takes_parts: false,
        selects_new_rows: false,
        may_skip_newer_rows: false,
    };
    for clause in clauses {
        merge.clauses.push(clause.checked(&scope)?);
        clause.note_combination(&mut merge, &scope);
    }
    Ok(merge)
}

/// The source's columns among which `value` chooses, if it is like `coalesce(s.a, t.a)` and may
/// also keep the table's `column` as it is. They must then have that column's type.
fn alternatives_to(column: &str, value: &Expr, target: &EditedTable, scope: &Scope) -> Vec<String> {
    let choices: Vec<&Expr> = match unnested(value) {
        Expr::Function(call) if is_call_of(call, &["coalesce", "greatest", "least"]) => {
            let plain = arguments(call)
                .into_iter()
                .filter_map(|argument| match argument {
                    FunctionArgExpr::Expr(expr) => Some(expr),
                    _ => None,
                });
            plain.collect()
        }
        Expr::Case {
            conditions,
            else_result,
            ..
        } => {
            let results = conditions.iter().map(|own| &own.result);
            results.chain(else_result.as_deref()).collect()
        }
        _ => Vec::new(),
    };
    let is_old_value = |choice: &&Expr| target.column(choice) == Some(Ident::new(column));
    if !choices.iter().any(is_old_value) {
        return Vec::new();
    }
    choices
        .iter()
        .filter_map(|choice| source_column(choice, scope))
        .collect()
}
