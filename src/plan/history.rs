//! What the statements of a run have done to tables so far, and what the job's others will do. A
//! write's meaning may depend on both: an insert after a `DELETE` replaces rows.

use parking_lot::Mutex;

use super::derived;
use super::query::may_be_same_table;
use super::statement::{Action, ResetPlan, WritePlan};
use crate::catalog::Definitions;
use crate::sql::{
    AttachedTable, Destination, Edit, OnServer, Parsed, ServerKind, Statement, TableName, Verb,
};

/// The statements of a run that have changed a table, in order.
#[derive(Default)]
pub(crate) struct History(Mutex<Vec<(AttachedTable, Done)>>);

/// What one statement has done to a table.
#[derive(Clone)]
pub(super) enum Done {
    Write(Box<WritePlan>),
    /// An `UPDATE` or a `DELETE` that reads no query of ours.
    Edit(Edit),
    /// It was dropped, or has forgotten files.
    Reset,
}

impl History {
    /// Takes in `action`, which has been carried out. The tables in memory of `definitions` learn
    /// of it too.
    pub(crate) fn add(&self, action: &Action, definitions: &Definitions) {
        for (table, done) in changes_of(action) {
            derived::note_write(definitions, &table);
            self.0.lock().push((table, done));
        }
    }

    pub(super) fn all(&self) -> Vec<(AttachedTable, Done)> {
        self.0.lock().clone()
    }
}

pub(super) fn changes_of(action: &Action) -> Vec<(AttachedTable, Done)> {
    match action {
        Action::Write(write)
        | Action::Drain { write, .. }
        | Action::Explain {
            write,
            analyze: true,
        } => match &write.target {
            Destination::Table(table) => vec![(table.clone(), Done::Write(write.clone().into()))],
            _ => Vec::new(),
        },
        Action::ResetCheckpoint(ResetPlan {
            target: Destination::Table(table),
            ..
        }) => vec![(table.clone(), Done::Reset)],
        Action::Server(server) => match &server.kind {
            ServerKind::Rows(name, edit) => {
                vec![(table_in(server, name), Done::Edit(edit.clone()))]
            }
            ServerKind::DropTables(names) => {
                let dropped = |name| (table_in(server, name), Done::Reset);
                names.iter().map(dropped).collect()
            }
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

fn table_in(server: &OnServer, name: &TableName) -> AttachedTable {
    AttachedTable {
        database: server.database.clone(),
        name: name.clone(),
    }
}

fn deletes_by_query(parsed: &Parsed, table: &AttachedTable) -> bool {
    match &parsed.statement {
        Statement::Write(write) if let Destination::Table(own) = &write.destination => {
            write.verb.deletes() && may_be_same_table(own, table)
        }
        _ => false,
    }
}

/// The statements around the one that is being planned. At the prompt, few are known.
#[derive(Clone, Copy, Default)]
pub(crate) struct Outlook<'a> {
    /// The rest of its run.
    pub(crate) later: &'a [Parsed],
    /// All of its job.
    pub(crate) job: &'a [Parsed],
    /// What all the job's runs have done so far.
    pub(crate) done: Option<&'a History>,
}

impl<'a> Outlook<'a> {
    /// Whether a later statement of the run deletes the rows of `table` that a query names.
    pub(super) fn deletes_later(&self, table: &AttachedTable) -> bool {
        self.later
            .iter()
            .any(|parsed| deletes_by_query(parsed, table))
    }

    /// Whether any statement of the job deletes rows of `table`.
    pub(super) fn deletes_from(&self, table: &AttachedTable) -> bool {
        self.job.iter().any(|parsed| match &parsed.statement {
            Statement::Server(server) if let ServerKind::Rows(name, edit) = &server.kind => {
                edit.assignments.is_none() && may_be_same_table(&table_in(server, name), table)
            }
            _ => deletes_by_query(parsed, table),
        })
    }

    /// Whether the last thing that the job does to `table` is to delete all its rows.
    pub(super) fn empties(&self, table: &AttachedTable) -> bool {
        let leaves_empty = |parsed: &Parsed| match &parsed.statement {
            Statement::Write(write) if let Destination::Table(own) = &write.destination => {
                may_be_same_table(own, table).then_some(false)
            }
            Statement::Server(server) if let ServerKind::Rows(name, edit) = &server.kind => {
                let is_total = edit.assignments.is_none() && edit.condition.is_always_true();
                may_be_same_table(&table_in(server, name), table).then_some(is_total)
            }
            _ => None,
        };
        self.job.iter().rev().find_map(leaves_empty) == Some(true)
    }

    /// Whether a word of the job passes `test`.
    pub(super) fn mentions(&self, test: impl Fn(&str) -> bool) -> bool {
        let mut words = self.job.iter().flat_map(|parsed| &parsed.references.words);
        words.any(|word| test(word))
    }

    /// What the job's `DRAIN` of `spool` does with its rows.
    pub(super) fn drain_of(&self, spool: &str) -> Option<&'a Verb> {
        self.job.iter().find_map(|parsed| match &parsed.statement {
            Statement::Drain {
                spool: own, write, ..
            } if own == spool => Some(&write.verb),
            _ => None,
        })
    }
}
