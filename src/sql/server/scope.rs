//! Resolving names, as far as a statement's syntax allows.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Query, TableFactor, Visit, Visitor};

use super::relation::Relation;
use crate::sql::names::normalize;
use crate::sql::quote::Ident;
use crate::{Error, Result};

/// The names that are defined in the parts of one statement that the server evaluates.
pub(in crate::sql) struct Scope {
    /// The name by which the statement's database is attached.
    pub(super) database: String,
    /// The table that the statement writes.
    pub(in crate::sql) target: Relation,
    /// The query of an `UPDATE ... FROM`, whose rows the server sees as a staging table.
    source: Option<Relation>,
    inner: InnerNames,
}

/// What the subqueries define, at any depth. Which subquery defines a name is not kept.
#[derive(Default)]
struct InnerNames {
    relations: Vec<Relation>,
    with_queries: Vec<String>,
}

impl Visitor for InnerNames {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        if let Some(with) = &query.with {
            for cte in &with.cte_tables {
                self.with_queries.push(normalize(&cte.alias.name));
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &TableFactor) -> ControlFlow<()> {
        if let Some(relation) = Relation::of(factor) {
            self.relations.push(relation);
        }
        ControlFlow::Continue(())
    }
}

impl Scope {
    /// The scope of a statement on `target`. `expressions` must be all those that the server is to
    /// evaluate.
    pub(in crate::sql) fn new<'a>(
        database: &str,
        target: Relation,
        source: Option<Relation>,
        expressions: impl IntoIterator<Item = &'a Expr>,
    ) -> Self {
        let mut inner = InnerNames::default();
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

    /// The alias of the staging table: the source's name, unless the target has the same one.
    pub(in crate::sql) fn stage_alias(&self) -> Ident {
        match &self.source {
            Some(source) if source.name != self.target.name => Ident::new(&source.name),
            _ => Ident::new("_pramen_source"),
        }
    }

    /// Whether a column with this `qualifier`, outside any subquery, is one of the source's.
    pub(in crate::sql) fn is_source(&self, qualifier: &[String]) -> bool {
        let Some(source) = &self.source else {
            return false;
        };
        if !source.answers_to(qualifier) {
            return false;
        }
        // Of two tables with one name, the one whose schema was written is the surer match.
        let is_exact =
            |relation: &Relation| qualifier.len() > 1 && relation.path.ends_with(qualifier);
        !self.target.answers_to(qualifier) || (is_exact(source) && !is_exact(&self.target))
    }

    /// The qualifier by which the server finds what the user's `qualifier` stands for.
    pub(super) fn server_qualifier(&self, qualifier: &[String]) -> Result<Vec<String>> {
        match qualifier {
            [] => Ok(Vec::new()),
            [name] if self.is_name_of_source_and_target(name) => Err(ambiguous(qualifier, name)),
            [_] => Ok(qualifier.to_vec()),
            [.., name] if self.is_source(qualifier) => {
                // A subquery's relation of that name would hide the staging table.
                if self.inner.relations.iter().any(|inner| inner.name == *name) {
                    return Err(ambiguous(qualifier, name));
                }
                Ok(vec![self.stage_alias().as_str().to_owned()])
            }
            [first, _, _] if *first == self.database => Ok(qualifier[1..].to_vec()),
            [first, name] if *first == self.database => self.database_or_schema(qualifier, name),
            _ => Ok(qualifier.to_vec()),
        }
    }

    fn is_name_of_source_and_target(&self, name: &str) -> bool {
        self.target.name == name
            && self
                .source
                .as_ref()
                .is_some_and(|source| source.name == name)
    }

    /// Resolves the qualifier `pg.name`, where `pg` is the database's name, but may be a schema's
    /// too.
    fn database_or_schema(&self, qualifier: &[String], name: &str) -> Result<Vec<String>> {
        let namesakes: Vec<&Relation> = self
            .inner
            .relations
            .iter()
            .chain([&self.target])
            .filter(|relation| relation.name == name)
            .collect();
        let is_schema = namesakes
            .iter()
            .any(|relation| relation.schema() == Some(&self.database));
        let is_database = namesakes.iter().any(|relation| relation.path == qualifier);
        if is_schema && !is_database {
            Ok(qualifier.to_vec())
        } else if namesakes.windows(2).all(|pair| pair[0] == pair[1]) {
            Ok(vec![name.to_owned()])
        } else {
            Err(ambiguous(qualifier, name))
        }
    }

    /// The private name of the `WITH` query `name`, if there is such a query. Under its own name it
    /// would hide the table `pg.name`, once that is only `name`.
    pub(super) fn with_query_name(&self, name: &str) -> Option<String> {
        let number = self
            .inner
            .with_queries
            .iter()
            .position(|known| known == name)?;
        Some(format!("_pramen_with_{number}"))
    }
}

fn ambiguous(qualifier: &[String], name: &str) -> Error {
    Error::invalid(format!(
        "`{}` could stand for more than one of the tables named `{name}`",
        qualifier.join(".")
    ))
    .with_help("give each an alias, and use that")
    .about(name, None::<&str>)
}
