//! Refusing, before it starts, a job in which one run would use up files that a later run needs. Progress
//! is kept for each target, so of `DELETE ...; COMMIT; INSERT ...` over one source the second would see nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::Query;

use super::Session;
use super::definitions::{Relation, View};
use super::statements::query_statement;
use crate::export::FileTarget;
use crate::sql::{Destination, IfExists, Parsed, Statement, Verb, Write, locate};
use crate::{Error, Result};

/// A write that records the files of some checkpoints.
struct Taker<'a> {
    index: usize,
    target: &'a Destination,
    checkpoints: BTreeSet<String>,
    is_committed: bool,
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
        (Verb::Copy { format, partition_by, options }, Destination::Files(path)) => {
            !FileTarget::try_new(path, format.as_deref(), partition_by.clone(), options).is_ok_and(|to| to.is_folder)
        }
        (verb, _) => matches!(verb, Verb::Overwrite(_) | Verb::Create(_)),
    }
}

impl Session {
    /// What is wrong with a statement by itself is left for its turn.
    pub(super) async fn refuse_overlaps(&self, sql: &str, statements: &[Parsed]) -> Result<()> {
        let ends_run = |parsed: &Parsed| matches!(parsed.statement, Statement::Commit | Statement::Drain { .. });
        if !statements.iter().any(ends_run) {
            return Ok(());
        }
        let (mut relations, mut takers) = (self.definitions.relations.clone(), Vec::<Taker>::new());
        for (index, parsed) in statements.iter().enumerate() {
            match &parsed.statement {
                _ if ends_run(parsed) => takers.iter_mut().for_each(|taker| taker.is_committed = true),
                Statement::Rollback => takers.retain(|taker| taker.is_committed),
                Statement::ResetCheckpoint { target, .. } => takers.retain(|taker| !may_be_one(taker.target, target)),
                Statement::DropSpool { name, .. } => {
                    takers.retain(|taker| !matches!(taker.target, Destination::Spool(own) if own == name));
                }
                Statement::Server(_) if parsed.mentions.words.contains("drop") => takers.retain(|taker| {
                    !matches!(taker.target, Destination::Table(own) if parsed.mentions.words.contains(own.name.name.as_str()))
                }),
                Statement::CreateSource { name, definition, options, .. } => {
                    let source = self.source(name, definition, options).await;
                    relations.extend(source.ok().map(|source| (name.clone(), Relation::Source(source))));
                }
                Statement::CreateView { name, query, columns, .. } => {
                    let view = View { query: query.clone(), columns: columns.clone(), mentions: parsed.mentions.clone() };
                    relations.insert(name.clone(), Relation::View(Arc::new(view)));
                }
                // It is done once, and later runs are meant to add only what is new.
                Statement::Write(write) if matches!(write.verb, Verb::Create(IfExists::Skip)) => {}
                Statement::Write(write) => {
                    let (target, checkpoints) = (&write.destination, self.checkpoints_in(&write.query, &relations));
                    takers.retain(|taker| !(may_be_one(taker.target, target) && is_afresh(write)));
                    let starves = |taker: &&Taker| {
                        taker.is_committed
                            && may_be_one(taker.target, target)
                            && !taker.checkpoints.is_disjoint(&checkpoints)
                            && statements[taker.index].written != parsed.written
                    };
                    if let Some(taker) = takers.iter().find(starves) {
                        let error = Error::invalid(format!(
                            "statement {} records the source's files as loaded into this target, and commits, so this one would see none",
                            taker.index + 1
                        ));
                        let help = "put the two in one run; or give one a source of its own, with checkpoint 'another name'";
                        return Err(locate(error.with_help(help), sql, index).in_stage(format!("statement {}", index + 1)));
                    }
                    takers.push(Taker { index, target, checkpoints, is_committed: false });
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Those that `query` reads, through views too.
    fn checkpoints_in(&self, query: &Query, relations: &BTreeMap<String, Relation>) -> BTreeSet<String> {
        let (mut queries, mut seen, mut checkpoints) = (vec![query], BTreeSet::new(), BTreeSet::new());
        while let Some(query) = queries.pop() {
            let references = self.state.resolve_table_references(&query_statement(query)).unwrap_or_default();
            for name in references.iter().filter(|name| name.schema().is_none()).map(|name| name.table()) {
                match relations.get(name) {
                    Some(Relation::Source(source)) => checkpoints.extend(source.progress_name()),
                    Some(Relation::View(view)) if seen.insert(name.to_owned()) => queries.push(&view.query),
                    _ => {}
                }
            }
        }
        checkpoints
    }
}
