//! The user's expressions, written out again for PostgreSQL.
//!
//! The server resolves names itself, so they go to it as they were written, less the attached
//! database's name before a table's. Where leaving that out could make a name mean something else,
//! the statement is refused.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, Select, SelectItem, TableAlias, TableFactor, Value, ValueWithSpan,
    Visit, VisitMut, Visitor, VisitorMut,
};

use super::quote::{Ident, literal};
use super::{normal, parts};
use crate::{Error, Result};

/// Something in a `FROM`, or a statement's target, by whose name columns can be qualified.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Range {
    /// Its alias, or else the last part of its name.
    pub(super) name: String,
    /// The parts of its name, if it is a table that has no alias.
    path: Vec<String>,
}

impl Range {
    pub(super) fn of_table(table: &ObjectName, alias: Option<&ast::Ident>) -> Self {
        let path = parts(table);
        match alias {
            Some(alias) => Self::aliased(alias),
            None => Self {
                name: path.last().cloned().unwrap_or_default(),
                path,
            },
        }
    }

    fn aliased(alias: &ast::Ident) -> Self {
        Self {
            name: normal(alias),
            path: Vec::new(),
        }
    }

    pub(super) fn of(factor: &TableFactor) -> Option<Self> {
        match factor {
            TableFactor::Table { name, alias, .. } | TableFactor::Function { name, alias, .. } => {
                Some(Self::of_table(
                    name,
                    alias.as_ref().map(|alias| &alias.name),
                ))
            }
            TableFactor::Derived { alias, .. }
            | TableFactor::UNNEST { alias, .. }
            | TableFactor::NestedJoin { alias, .. }
            | TableFactor::JsonTable { alias, .. }
            | TableFactor::XmlTable { alias, .. } => {
                alias.as_ref().map(|alias| Self::aliased(&alias.name))
            }
            _ => None,
        }
    }

    /// Whether `qualifier`, which stands before a column's name, may stand for it.
    pub(super) fn answers_to(&self, qualifier: &[String]) -> bool {
        match (qualifier, &self.path[..]) {
            ([], _) => false,
            ([name], _) => *name == self.name,
            // The search path gives its schema, which may be any.
            ([.., name], [_, _]) => *name == self.name,
            ([first, name], [database, _, _]) if first == database => *name == self.name,
            _ => self.path.ends_with(qualifier),
        }
    }

    fn schema(&self) -> Option<&str> {
        if let [_, schema, _] = &self.path[..] {
            Some(schema)
        } else {
            None
        }
    }
}

/// The names in the parts of one statement that the server evaluates.
pub(super) struct Scope {
    database: String,
    pub(super) target: Range,
    /// The query of an `UPDATE ... FROM`, which the server sees as a stage.
    source: Option<Range>,
    inner: Inner,
}

/// What the subqueries define, at any depth.
#[derive(Default)]
struct Inner {
    ranges: Vec<Range>,
    with_queries: Vec<String>,
}

impl Visitor for Inner {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.with_queries.extend(
            query
                .with
                .iter()
                .flat_map(|with| &with.cte_tables)
                .map(|cte| normal(&cte.alias.name)),
        );
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        self.ranges.extend(Range::of(factor));
        ControlFlow::Continue(())
    }
}

impl Scope {
    /// `expressions` are all those that the server is to evaluate.
    pub(super) fn new<'a>(
        database: &str,
        target: Range,
        source: Option<Range>,
        expressions: impl IntoIterator<Item = &'a Expr>,
    ) -> Self {
        let mut inner = Inner::default();
        for expr in expressions {
            let _ = Visit::visit(expr, &mut inner);
        }
        Self {
            database: database.to_owned(),
            target,
            source,
            inner,
        }
    }

    /// The alias of the stage. Only two tables can go by one name, and a stage is none.
    pub(super) fn stage_alias(&self) -> Ident {
        match &self.source {
            Some(source) if source.name != self.target.name => Ident::new(&source.name),
            _ => Ident::new("_pramen_source"),
        }
    }

    /// Whether a column with this `qualifier`, outside any subquery, is one of the source's.
    pub(super) fn is_source(&self, qualifier: &[String]) -> bool {
        let Some(source) = self
            .source
            .as_ref()
            .filter(|source| source.answers_to(qualifier))
        else {
            return false;
        };
        // Of two tables with one name, the one whose schema was written is the surer match.
        let is_exact = |range: &Range| qualifier.len() > 1 && range.path.ends_with(qualifier);
        !self.target.answers_to(qualifier) || (is_exact(source) && !is_exact(&self.target))
    }

    /// `expr` as SQL for the server.
    pub(super) fn sql(&self, expr: &Expr) -> Result<String> {
        let mut expr = expr.clone();
        match VisitMut::visit(&mut expr, &mut Printer(self)) {
            ControlFlow::Break(error) => Err(error),
            ControlFlow::Continue(()) => Ok(expr.to_string()),
        }
    }

    fn refusal(&self, why: &str) -> Error {
        Error::invalid(format!(
            "this part of the statement runs in `{}`, and {why}",
            self.database
        ))
        .with_help(
            "compute it in a query: UPDATE t SET ... FROM (query) s WHERE t.key = s.key, or \
             DELETE FROM t WHERE key IN (query)",
        )
    }

    /// The qualifier by which the server finds what the user's `qualifier` stands for.
    fn qualifier(&self, qualifier: &[String]) -> Result<Vec<String>> {
        let Some(name) = qualifier.last() else {
            return Ok(Vec::new());
        };
        let ambiguous = || {
            Error::invalid(format!(
                "`{}` could stand for more than one of the tables named `{name}`",
                qualifier.join(".")
            ))
            .with_help("give each an alias, and use that")
            .about(name, None::<&str>)
        };
        let is_shadowed = self.inner.ranges.iter().any(|range| range.name == *name);
        let is_shared = self
            .source
            .as_ref()
            .is_some_and(|source| source.name == *name && self.target.name == *name);
        match qualifier {
            [_] if is_shared => return Err(ambiguous()),
            [_] => return Ok(qualifier.to_vec()),
            _ if self.is_source(qualifier) && is_shadowed => return Err(ambiguous()),
            _ if self.is_source(qualifier) => {
                return Ok(vec![self.stage_alias().as_str().to_owned()]);
            }
            _ => {}
        }
        let namesakes: Vec<&Range> = self
            .inner
            .ranges
            .iter()
            .chain([&self.target])
            .filter(|range| range.name == *name)
            .collect();
        match qualifier {
            [first, _, _] if *first == self.database => Ok(qualifier[1..].to_vec()),
            [first, _] if *first == self.database => {
                let is_schema = namesakes.iter().any(|range| range.schema() == Some(first));
                if is_schema && !namesakes.iter().any(|range| range.path == qualifier) {
                    Ok(qualifier.to_vec())
                } else if namesakes.windows(2).all(|two| two[0] == two[1]) {
                    Ok(vec![name.clone()])
                } else {
                    Err(ambiguous())
                }
            }
            _ => Ok(qualifier.to_vec()),
        }
    }

    /// A `WITH` query gets a private name, or it would hide the table `pg.name` once that is only
    /// `name`.
    fn with_query_name(&self, name: &str) -> Option<ast::Ident> {
        let number = self
            .inner
            .with_queries
            .iter()
            .position(|known| known == name)?;
        Some(ast::Ident::new(format!("_pramen_with_{number}")))
    }

    fn table(&self, name: &mut ObjectName, alias: &mut Option<TableAlias>) -> Result<()> {
        match &parts(name)[..] {
            [first, rest @ ..] if *first == self.database && !rest.is_empty() => {
                *name = rest
                    .iter()
                    .map(|part| verbatim(part))
                    .collect::<Vec<_>>()
                    .into();
            }
            [only] if let Some(private) = self.with_query_name(only) => {
                alias.get_or_insert(TableAlias {
                    explicit: true,
                    name: verbatim(only),
                    columns: Vec::new(),
                    at: None,
                });
                *name = vec![private].into();
            }
            _ => return Err(self.refusal(&format!("`{name}` is not in that database"))),
        }
        Ok(())
    }
}

/// A name that prints as it is quoted here. The parser's own printing takes two quotes in a row for
/// one that is escaped already.
fn verbatim(name: &str) -> ast::Ident {
    ast::Ident::new(Ident::new(name).to_string())
}

/// An unquoted name stays so, as it may be a keyword such as `DEFAULT`.
fn quote_afresh(name: &mut ast::Ident) {
    if name.quote_style.is_some() {
        *name = verbatim(&name.value);
    }
}

fn quote_alias_afresh(alias: &mut TableAlias) {
    quote_afresh(&mut alias.name);
    alias
        .columns
        .iter_mut()
        .for_each(|column| quote_afresh(&mut column.name));
}

/// Makes a tree whose `Display` is right for the server.
struct Printer<'a>(&'a Scope);

fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl Printer<'_> {
    fn column(&self, names: &mut Vec<ast::Ident>) -> Result<()> {
        let mut qualifier: Vec<String> = names.iter().map(normal).collect();
        let column = qualifier.pop();
        *names = self
            .0
            .qualifier(&qualifier)?
            .iter()
            .chain(&column)
            .map(|part| verbatim(part))
            .collect();
        Ok(())
    }
}

impl VisitorMut for Printer<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            if let Some(private) = self.0.with_query_name(&normal(&cte.alias.name)) {
                cte.alias.name = private;
            }
            quote_alias_afresh(&mut cte.alias);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        for item in &mut select.projection {
            if let SelectItem::ExprWithAlias { alias, .. } = item {
                quote_afresh(alias);
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Table {
            alias: Some(alias), ..
        }
        | TableFactor::Derived {
            alias: Some(alias), ..
        } = factor
        {
            quote_alias_afresh(alias);
        }
        match factor {
            TableFactor::Table {
                name,
                alias,
                args: None,
                ..
            } => flow(self.0.table(name, alias)),
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_value(
        &mut self,
        ValueWithSpan { value, .. }: &mut ValueWithSpan,
    ) -> ControlFlow<Error> {
        if let Value::SingleQuotedString(text) | Value::NationalStringLiteral(text) = value {
            *value = Value::Placeholder(literal(text));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match expr {
            Expr::Function(function) if pramen_udfs::syntax::is_call(function) => {
                return ControlFlow::Break(self.0.refusal("the server cannot call a model"));
            }
            Expr::Identifier(name) => quote_afresh(name),
            Expr::CompoundIdentifier(names) => return flow(self.column(names)),
            // Two signs would be printed with no space between them, and `--` starts a comment.
            Expr::UnaryOp { op, expr: operand } if *op != ast::UnaryOperator::Not => {
                if let Expr::UnaryOp { .. } = **operand {
                    **operand = Expr::Nested(operand.clone());
                }
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
