//! Resolving the table names in a query.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::common::TableReference;
use datafusion::execution::SessionState;
use datafusion::sql::parser::Statement as DfStatement;
use datafusion::sql::sqlparser::ast;
use datafusion::sql::sqlparser::ast::{PipeOperator, SetExpr, SetOperator, TableFactor};

use super::query::{Body, Input, Query, statement_of};
use crate::address::without_secrets;
use crate::catalog::{Definitions, Relation, View, hosted};
use crate::source::{Format, Source};
use crate::sql::{FileCall, References, ServerQuery, attached, limits, parts};
use crate::{Error, Result};

/// All that a table name can stand for, at one point of a job.
#[derive(Clone)]
pub(super) struct Scope<'a> {
    pub(super) definitions: &'a Definitions,
    /// The names of the attached databases.
    pub(super) databases: BTreeSet<String>,
    /// Has a host's catalogs, and the rules for reading names.
    pub(super) state: &'a SessionState,
}

/// What one name turns out to be.
enum Found {
    Table(Input),
    View(Arc<View>),
    /// A table function, a table that the statement is about to make, or a mistake.
    Unknown,
}

impl Scope<'_> {
    /// `statement` with its names resolved. `references` are its words.
    pub(super) fn resolve(&self, statement: DfStatement, references: &References) -> Result<Query> {
        let tables = self.state.resolve_table_references(&statement)?;
        let query = Query::new(Body::Syntax(Box::new(statement)), references.clone());
        let mut resolver = Resolver {
            scope: self,
            query,
            open_views: Vec::new(),
            unknown: Vec::new(),
        };
        resolver.add_all(tables);
        let Resolver {
            mut query, unknown, ..
        } = resolver;
        if query.refusal.is_none() {
            query.refusal = check_size(&query).err();
        }

        let mut shape = Shape::default();
        query.visit(&mut shape);
        query.has_union = shape.has_union;
        for call in shape.server_queries {
            query
                .inputs
                .insert(call.table_name(), Input::ServerQuery(call));
        }
        for call in shape.file_calls {
            match Source::of_call(call) {
                Ok(source) => {
                    let name = TableReference::bare(source.name.as_str());
                    query.inputs.insert(name, Input::Source(source));
                }
                Err(error) => drop(query.refusal.get_or_insert(error)),
            }
        }
        let is_unknown = |name: &String| unknown.iter().find(|table| table.table() == name);
        let missing = shape.tables.iter().find_map(is_unknown);
        query.missing_table = missing.map(|table| self.no_such_table(table));
        Ok(query)
    }

    fn look_up(&self, table: &TableReference) -> Result<Found> {
        let parts = table.to_vec();
        if let Some(table) = attached(&parts, |name| self.databases.contains(name)) {
            return Ok(Found::Table(Input::Attached(table)));
        }
        let defaults = &self.state.config_options().catalog;
        let is_default =
            |name: &String| *name == defaults.default_catalog || *name == defaults.default_schema;
        let input = match (&parts[..], self.definitions.relations.get(table.table())) {
            ([schema, name], _) if schema == "pramen" && name == "ledger" => Input::Ledger,
            ([schema, name], _) if schema == "pramen" && name == "spools" => {
                Input::SpoolList(self.definitions.spools().cloned().collect())
            }
            ([_], Some(Relation::View(view))) => return Ok(Found::View(Arc::clone(view))),
            ([_], Some(Relation::Spool(spool))) => Input::Spool(Arc::clone(spool)),
            ([_], Some(Relation::Source(source))) => Input::Source(Arc::clone(source)),
            ([_], Some(Relation::Memory(memory))) => {
                Input::Memory(memory.provider()?, memory.derivation.clone())
            }
            (_, None) if let Some(schema) = hosted::schema_with(self.state, table) => {
                Input::Hosted(schema)
            }
            ([path], None) if path.contains(['.', '/']) || path == "-" => {
                Input::Source(Source::of_path(path)?)
            }
            ([first, _, ..], None) if !is_default(first) => {
                return Err(self.no_such_database(first, table));
            }
            _ => return Ok(Found::Unknown),
        };
        Ok(Found::Table(input))
    }

    fn no_such_database(&self, name: &str, table: &TableReference) -> Error {
        let path = table.to_vec().join(".");
        let help = match Format::of_path(&path) {
            Some(_) => format!("a file's name goes in single quotes: '{path}'"),
            None if name == "pramen" => format!("that schema is in a database, as in pg.{table}"),
            None => format!("ATTACH 'address' AS {name}"),
        };
        Error::invalid(format!(
            "there is no table `{table}`: no database is attached as `{name}`"
        ))
        .with_help(help)
        .about(name, &self.databases)
    }

    fn no_such_table(&self, table: &TableReference) -> Error {
        Error::invalid(format!("there is no table `{table}`"))
            .with_help("SHOW TABLES lists them; a database's are named as in pg.table")
            .about(table.table(), self.definitions.relations.keys())
    }
}

/// Fills in a query's inputs, and follows its views to theirs.
struct Resolver<'a> {
    scope: &'a Scope<'a>,
    query: Query,
    /// The views that are being resolved, outermost first.
    open_views: Vec<TableReference>,
    unknown: Vec<TableReference>,
}

impl Resolver<'_> {
    /// Resolves as many of `tables` as it can, and keeps the first failure as the query's refusal.
    fn add_all(&mut self, tables: Vec<TableReference>) {
        for table in tables {
            if let Err(error) = self.add(table) {
                self.query.refusal.get_or_insert(error);
            }
        }
    }

    fn add(&mut self, table: TableReference) -> Result<()> {
        match self.scope.look_up(&table)? {
            Found::Table(input) => {
                self.query.inputs.insert(without_secrets(table), input);
            }
            Found::View(view) => self.add_view(table, view)?,
            Found::Unknown => self.unknown.push(table),
        }
        Ok(())
    }

    fn add_view(&mut self, name: TableReference, view: Arc<View>) -> Result<()> {
        if self.open_views.contains(&name) {
            return Err(Error::invalid(format!(
                "the view `{}` reads itself",
                name.table()
            )));
        }
        if self.query.views.iter().any(|(known, _)| *known == name) {
            return Ok(());
        }
        let tables = self
            .scope
            .state
            .resolve_table_references(&statement_of(&view.query))?;
        self.open_views.push(name.clone());
        self.add_all(tables);
        self.open_views.pop();

        let references = &mut self.query.references;
        references
            .words
            .extend(view.references.words.iter().cloned());
        references.has_wildcard |= view.references.has_wildcard;
        self.query.views.push((name, view));
        Ok(())
    }
}

/// Refuses a query that is too large to plan once its views are written out.
fn check_size(query: &Query) -> Result<()> {
    let mut sizes = limits::SelectCounter::default();
    for (name, view) in &query.views {
        sizes.add_view(name.table(), &view.query)?;
    }
    match query.syntax() {
        Some(statement) => sizes.check(statement),
        None => Ok(()),
    }
}

/// Has the checkpointed tables of a host count as sources of ours, so that the query sees only
/// their new files, with types that follow its target.
pub(super) async fn adopt_hosted_sources(query: &mut Query) {
    for (table, input) in &mut query.inputs {
        if let Input::Hosted(schema) = input
            && let Ok(Some(provider)) = schema.table(table.table()).await
            && let Some(files) = hosted::files_of(&provider)
        {
            *input = Input::Source(Arc::clone(&files.source));
        }
    }
}

/// What a walk over syntax trees finds.
#[derive(Default)]
struct Shape {
    has_union: bool,
    /// In the order of the text, the last part of each name that must be a table's: not a
    /// function's, nor that of a new table.
    tables: Vec<String>,
    server_queries: Vec<ServerQuery>,
    file_calls: Vec<FileCall>,
}

impl ast::Visitor for Shape {
    type Break = ();

    fn pre_visit_query(&mut self, query: &ast::Query) -> ControlFlow<()> {
        let mut pending = vec![&*query.body];
        while let Some(body) = pending.pop() {
            if let SetExpr::SetOperation {
                op, left, right, ..
            } = body
            {
                self.has_union |= *op == SetOperator::Union;
                pending.extend([&**left, &**right]);
            }
        }
        self.has_union |= query
            .pipe_operators
            .iter()
            .any(|step| matches!(step, PipeOperator::Union { .. }));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table {
            name, args: None, ..
        } = factor
        {
            self.tables.extend(parts(name).pop());
        }
        // The binder refuses a call that is written wrongly.
        if let Ok(Some(call)) = ServerQuery::of(factor) {
            self.server_queries.push(call);
        }
        if let Ok(Some(call)) = FileCall::of(factor) {
            self.file_calls.push(call);
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_statement(&mut self, statement: &ast::Statement) -> ControlFlow<()> {
        if let ast::Statement::Insert(insert) = statement
            && let ast::TableObject::TableName(name) = &insert.table
        {
            self.tables.extend(parts(name).pop());
        }
        ControlFlow::Continue(())
    }
}
