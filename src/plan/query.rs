//! A query with its names resolved: the tables that it reads, and the views on the way to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::catalog::{SchemaProvider, TableProvider};
use datafusion::common::TableReference;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::parser::Statement as DfStatement;
use datafusion::sql::sqlparser::ast;

use crate::catalog::{Derivation, View, hosted};
use crate::source::{FileTable, Source};
use crate::spool::{Delivery, Spool};
use crate::sql::{AttachedTable, References, ServerQuery};
use crate::{Error, Result};

/// A query and all that it reads. No table has been opened yet: which files a source has, and which
/// types its columns take, depend on the run and on the query's target.
#[derive(Clone)]
pub(crate) struct Query {
    pub(super) body: Body,
    /// What each table name stands for, in the body and in its views.
    pub(super) inputs: BTreeMap<TableReference, Input>,
    /// The views that it reads, each after those that it reads in turn.
    pub(super) views: Vec<(TableReference, Arc<View>)>,
    /// The words of the body and its views, by which a file's column gets its spelling.
    pub(super) references: References,
    /// The body or one of its views has a `UNION`.
    pub(super) has_union: bool,
    /// The error for the first table that it reads and that does not exist. It is raised only if
    /// DataFusion cannot plan the query, because a write with no new files is never planned.
    pub(super) missing_table: Option<Error>,
    /// Why it cannot be planned, such as a name in a database that is not attached. Its other names
    /// are resolved all the same.
    pub(super) refusal: Option<Error>,
    /// In a drain: the batches that stand for all the rows of their spool.
    pub(super) delivery: Option<Arc<Delivery>>,
}

#[derive(Clone)]
pub(super) enum Body {
    Syntax(Box<DfStatement>),
    /// A host has planned it already.
    Planned(Box<LogicalPlan>),
}

/// What a table name in a query stands for.
#[derive(Clone)]
pub(super) enum Input {
    Source(Arc<Source>),
    Attached(AttachedTable),
    /// A call of `postgres_query`.
    ServerQuery(ServerQuery),
    Spool(Arc<Spool>),
    /// `pramen.spools`, with the spools that the session has opened.
    SpoolList(Vec<Arc<Spool>>),
    /// `pramen.ledger`.
    Ledger,
    /// A table in this schema of a host's catalog.
    Hosted(Arc<dyn SchemaProvider>),
    /// A table in memory, and how it was filled if that was from checkpointed sources.
    Memory(Arc<dyn TableProvider>, Option<Arc<Derivation>>),
    /// A table in memory that is computed anew. Its sources are inputs of the query too.
    Derived(Arc<dyn TableProvider>, Arc<Derivation>),
    /// A checkpointed table in a plan that was made earlier, whose columns can no longer change.
    Settled(Arc<FileTable>),
    /// A table that needs no opening.
    Ready(Arc<dyn TableProvider>),
}

/// A table without a schema may be in any, because the search path is not known here.
pub(super) fn may_be_same_table(one: &AttachedTable, other: &AttachedTable) -> bool {
    let schemas = one.name.schema.as_ref().zip(other.name.schema.as_ref());
    one.database == other.database
        && one.name.name == other.name.name
        && schemas.is_none_or(|(one, other)| one == other)
}

/// `query` as a statement that DataFusion can plan.
pub(super) fn statement_of(query: &ast::Query) -> DfStatement {
    DfStatement::Statement(Box::new(ast::Statement::Query(Box::new(query.clone()))))
}

impl Query {
    /// A query with no names resolved yet.
    pub(super) fn new(body: Body, references: References) -> Self {
        Self {
            body,
            inputs: BTreeMap::new(),
            views: Vec::new(),
            references,
            has_union: false,
            missing_table: None,
            refusal: None,
            delivery: None,
        }
    }

    /// The query that a host has planned as `plan`.
    pub(crate) fn of_host(plan: LogicalPlan) -> Result<Self> {
        let mut query = Self::new(Body::Planned(Box::new(plan.clone())), References::default());
        plan.apply_with_subqueries(|node| {
            query.has_union |= matches!(node, LogicalPlan::Union(_));
            if let LogicalPlan::TableScan(scan) = node {
                let provider = source_as_provider(&scan.source)?;
                let input = match hosted::files_of(&provider) {
                    Some(files) => Input::Settled(files),
                    None => Input::Ready(provider),
                };
                query.inputs.insert(scan.table_name.clone(), input);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(query)
    }

    /// Fails if a name in it could not be resolved, or it is too large.
    pub(super) fn check(&self) -> Result<()> {
        self.refusal.clone().map_or(Ok(()), Err)
    }

    /// Whether it reads nothing but checkpointed sources.
    pub(super) fn reads_only_checkpoints(&self) -> bool {
        self.inputs.iter().all(|(table, input)| match input {
            Input::Memory(_, Some(derivation)) | Input::Derived(_, derivation) => {
                derivation.reads_only_checkpoints
            }
            _ => self.is_checkpointed(table),
        })
    }

    /// The tables of databases that it names.
    pub(super) fn attached_tables(&self) -> impl Iterator<Item = &AttachedTable> {
        self.inputs.values().filter_map(|input| match input {
            Input::Attached(table) => Some(table),
            _ => None,
        })
    }

    /// Whether it is a `CREATE TABLE` or an `INSERT` for a table in memory.
    pub(super) fn writes_memory(&self) -> bool {
        matches!(
            self.syntax(),
            Some(ast::Statement::CreateTable(_) | ast::Statement::Insert(_))
        )
    }

    /// The sources of files that it reads, under the names that it reads them by.
    pub(crate) fn sources(&self) -> impl Iterator<Item = (&TableReference, &Arc<Source>)> {
        self.inputs.iter().filter_map(|(table, input)| match input {
            Input::Source(source) => Some((table, source)),
            Input::Settled(files) => Some((table, &files.source)),
            _ => None,
        })
    }

    pub(crate) fn checkpointed_sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.sources()
            .map(|(_, source)| source)
            .filter(|source| source.checkpoint.is_some())
    }

    pub(super) fn has_checkpoints(&self) -> bool {
        self.checkpointed_sources().next().is_some()
    }

    pub(super) fn is_checkpointed(&self, table: &TableReference) -> bool {
        self.sources()
            .any(|(own, source)| own == table && source.checkpoint.is_some())
    }

    /// Whether all of its rows come from its checkpointed sources, so that it has nothing to do
    /// when they have no new files. A `UNION` with another input may have rows of its own.
    pub(super) fn is_driven_by_checkpoints(&self) -> bool {
        self.has_checkpoints() && (!self.has_union || self.reads_only_checkpoints())
    }

    /// The spools whose rows it reads or counts.
    pub(crate) fn spools(&self) -> impl Iterator<Item = &Arc<Spool>> {
        self.inputs.values().flat_map(|input| match input {
            Input::Spool(spool) => std::slice::from_ref(spool),
            Input::SpoolList(spools) => spools,
            _ => &[],
        })
    }

    /// The delivery that `table` stands for, if it names the spool that is being drained.
    pub(super) fn delivery_of(&self, table: &TableReference) -> Option<&Arc<Delivery>> {
        let delivery = self.delivery.as_ref()?;
        match self.inputs.get(table)? {
            Input::Spool(spool) if Arc::ptr_eq(spool, &delivery.spool) => Some(delivery),
            _ => None,
        }
    }

    /// Whether `table` is among its inputs.
    pub(crate) fn reads(&self, table: &TableReference) -> bool {
        self.inputs.keys().any(|input| input.resolved_eq(table))
    }

    /// Whether it reads a table with the name of `target`, in any schema or database.
    pub(crate) fn may_read(&self, target: &AttachedTable) -> bool {
        self.inputs.values().any(|input| match input {
            Input::Attached(table) => table.name.name == target.name.name,
            Input::ServerQuery(_) => true,
            _ => false,
        })
    }

    /// The table of a database, if it reads that directly, and nothing else.
    pub(crate) fn only_table(&self) -> Option<&AttachedTable> {
        match self.inputs.values().next()? {
            Input::Attached(table) if self.inputs.len() == 1 && self.views.is_empty() => {
                Some(table)
            }
            _ => None,
        }
    }

    /// The body's syntax tree, without any `EXPLAIN` around it.
    pub(super) fn syntax(&self) -> Option<&ast::Statement> {
        let Body::Syntax(statement) = &self.body else {
            return None;
        };
        let statement = match &**statement {
            DfStatement::Explain(explain) => &*explain.statement,
            other => other,
        };
        match statement {
            DfStatement::Statement(statement) => Some(statement),
            _ => None,
        }
    }

    /// Walks the syntax trees of its views, and then its own.
    pub(super) fn visit(&self, visitor: &mut impl ast::Visitor) {
        for (_, view) in &self.views {
            let _ = ast::Visit::visit(&view.query, visitor);
        }
        if let Some(statement) = self.syntax() {
            let _ = ast::Visit::visit(statement, visitor);
        }
    }
}
