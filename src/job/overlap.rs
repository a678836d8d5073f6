//! Refusing, before it starts, a job in which one run would use up files that a later run needs.
//! Progress is kept for each target, so of `DELETE ...; COMMIT; INSERT ...` over one source the
//! second would see nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Query;

use super::definitions::{Relation, View};
use super::statements::query_statement;
use super::{Session, hosted};
use crate::source::Source;
use crate::sql::{
    AttachedTable, Destination, IfExists, OnServer, Parsed, ServerKind, Statement, TableName, Verb,
    Write, locate,
};
use crate::{Error, Result};

/// A write that records the files of its sources.
#[derive(Clone)]
struct Taker<'a> {
    index: usize,
    target: &'a Destination,
    sources: Vec<Arc<Source>>,
}

fn may_be_one(one: &Destination, other: &Destination) -> bool {
    match (one, other) {
        (Destination::Table(one), Destination::Table(other)) => {
            let schemas = one.name.schema.as_ref().zip(other.name.schema.as_ref());
            one.database == other.database
                && one.name.name == other.name.name
                && schemas.is_none_or(|(one, other)| one == other)
        }
        (Destination::Files(one), Destination::Files(other)) => {
            one.trim_end_matches('/') == other.trim_end_matches('/')
        }
        (Destination::Spool(one), Destination::Spool(other)) => one == other,
        _ => false,
    }
}

/// Whether it reads every file, whatever its target has loaded.
fn is_afresh(write: &Write) -> bool {
    match (&write.verb, &write.destination) {
        (Verb::Copy { partition_by, .. }, Destination::Files(path)) => {
            !crate::export::is_folder(path, partition_by)
        }
        (verb, _) => matches!(verb, Verb::Overwrite(_) | Verb::Create(_)),
    }
}

fn drops(parsed: &Parsed, target: &Destination) -> bool {
    match (&parsed.statement, target) {
        (Statement::DropSpool { name, .. }, Destination::Spool(own)) => name == own,
        (
            Statement::Server(OnServer {
                database,
                kind: ServerKind::DropTables(names),
                ..
            }),
            _,
        ) => {
            let table = |name: &TableName| AttachedTable {
                database: database.clone(),
                name: name.clone(),
            };
            names
                .iter()
                .any(|name| may_be_one(&Destination::Table(table(name)), target))
        }
        _ => false,
    }
}

/// Whether the last of `statements` is the first again, which then has nothing left to do.
fn is_repeat(statements: &[Parsed]) -> bool {
    let defines = |parsed: &Parsed| {
        matches!(
            parsed.statement,
            Statement::CreateView { .. } | Statement::CreateSource { .. }
        )
    };
    matches!(statements, [first, between @ .., last] if first.written == last.written && !between.iter().any(defines))
}

fn starved(by: usize) -> Error {
    Error::invalid(format!(
        "statement {} records the source's files as loaded into this target, and commits, so this \
         one would not see them",
        by + 1
    ))
    .with_help(
        "put the two in one run (at the prompt, after BEGIN); or give one a source of its own, \
         with checkpoint 'another name'",
    )
}

/// A drain takes all of its spool's rows, so of two different ones each would miss what the other
/// got.
fn refuse_second_drain(sql: &str, statements: &[Parsed]) -> Result<()> {
    let mut first_drains = BTreeMap::<&str, usize>::new();
    for (index, parsed) in statements.iter().enumerate() {
        match &parsed.statement {
            Statement::DropSpool { name, .. } | Statement::ResetCheckpoint { source: name, .. } => {
                first_drains.remove(name.as_str());
            }
            Statement::Drain { spool, .. } => {
                let first = *first_drains.entry(spool).or_insert(index);
                if first < index && !is_repeat(&statements[first..=index]) {
                    let error = Error::invalid(format!(
                        "statement {} drains all the rows of the spool `{spool}`, so this one \
                         would not see them",
                        first + 1
                    ));
                    let error = error.with_help(
                        "give each drain a spool of its own, and INSERT into each the rows that \
                         it needs",
                    );
                    return Err(
                        locate(error, sql, index).in_stage(format!("statement {}", index + 1))
                    );
                }
            }
            _ => {}
        }
    }
    Ok(())
}

impl Session {
    /// With `each_commits`, a statement is a run unless it follows `BEGIN`. What is wrong with one
    /// by itself is left for its turn.
    pub(super) async fn refuse_overlaps(
        &self,
        sql: &str,
        statements: &[Parsed],
        each_commits: bool,
    ) -> Result<()> {
        let commits = |parsed: &Parsed| {
            matches!(
                parsed.statement,
                Statement::Commit | Statement::Drain { .. }
            )
        };
        if !each_commits && !statements.iter().any(commits) {
            return Ok(());
        }
        refuse_second_drain(sql, statements)?;
        let (mut relations, mut has_begun) = (self.definitions.relations.clone(), false);
        // As the current run sees them, and as they stood at its start.
        let (mut takers, mut committed, mut start) = (Vec::<Taker>::new(), Vec::new(), 0);
        for (index, parsed) in statements.iter().enumerate() {
            takers.retain(|taker| !drops(parsed, taker.target));
            match &parsed.statement {
                Statement::Begin => has_begun = true,
                Statement::Commit => has_begun = false,
                Statement::Rollback => (takers, has_begun) = (committed.clone(), false),
                Statement::ResetCheckpoint { source, target }
                    if let Some(Relation::Source(reset)) = relations.get(source) =>
                {
                    for taker in takers
                        .iter_mut()
                        .filter(|taker| may_be_one(taker.target, target))
                    {
                        taker.sources.retain(|own| !own.shares_units_with(reset));
                    }
                }
                Statement::CreateSource {
                    name,
                    if_exists: IfExists::Skip,
                    ..
                }
                | Statement::CreateView {
                    name,
                    if_exists: IfExists::Skip,
                    ..
                } if relations.contains_key(name) => {}
                Statement::CreateSource {
                    name,
                    definition,
                    options,
                    ..
                } => {
                    let source = self.source(name, definition, options).await;
                    relations.extend(
                        source
                            .ok()
                            .map(|source| (name.clone(), Relation::Source(source))),
                    );
                }
                Statement::CreateView {
                    name,
                    query,
                    columns,
                    ..
                } => {
                    let view = View {
                        query: query.clone(),
                        columns: columns.clone(),
                        references: parsed.references.clone(),
                    };
                    relations.insert(name.clone(), Relation::View(Arc::new(view)));
                }
                // It is done once, and later runs are meant to add only what is new.
                Statement::Write(write) if matches!(write.verb, Verb::Create(IfExists::Skip)) => {}
                Statement::Write(write) => {
                    let target = &write.destination;
                    let sources = self.sources_in(&write.query, &relations).await;
                    takers.retain(|taker| !(may_be_one(taker.target, target) && is_afresh(write)));
                    let starves = |taker: &&Taker| {
                        taker.index < start
                            && may_be_one(taker.target, target)
                            && taker
                                .sources
                                .iter()
                                .any(|taken| sources.iter().any(|own| own.shares_units_with(taken)))
                            && !is_repeat(&statements[taker.index..=index])
                    };
                    if let Some(taker) = takers.iter().find(starves) {
                        return Err(locate(starved(taker.index), sql, index)
                            .in_stage(format!("statement {}", index + 1)));
                    }
                    takers.extend((!sources.is_empty()).then_some(Taker {
                        index,
                        target,
                        sources,
                    }));
                }
                _ => {}
            }
            if commits(parsed) || (each_commits && !has_begun) {
                (committed, start) = (takers.clone(), index + 1);
            }
        }
        Ok(())
    }

    /// The checkpointed ones that `query` reads, through views and among a host's tables too.
    async fn sources_in(
        &self,
        query: &Query,
        relations: &BTreeMap<String, Relation>,
    ) -> Vec<Arc<Source>> {
        let (mut queries, mut seen, mut sources) = (vec![query], BTreeSet::new(), Vec::new());
        while let Some(query) = queries.pop() {
            let references = self
                .state
                .resolve_table_references(&query_statement(query))
                .unwrap_or_default();
            for reference in &references {
                let name = reference.table();
                match relations.get(name).filter(|_| reference.schema().is_none()) {
                    None => sources.extend(hosted::source_named(&self.state, reference).await),
                    Some(Relation::Source(source)) if source.checkpoint.is_some() => {
                        sources.push(Arc::clone(source))
                    }
                    Some(Relation::View(view)) if seen.insert(name.to_owned()) => {
                        queries.push(&view.query)
                    }
                    _ => {}
                }
            }
        }
        sources
    }
}
