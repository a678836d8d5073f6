//! A changed computation that a value depends on, and what later steps do to it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::sql::sqlparser::tokenizer::Location;

use super::kinds::{Change, Cut};
use crate::Error;
use crate::dialect::types::Type;

/// The function that has `id_from` take today's result of its argument.
pub(super) const ACCEPT_CHANGE: &str = "accept_change";

/// Is set once a computation has given another result than the first version's.
#[derive(Debug, Clone, Default)]
pub(crate) struct Witness(Arc<AtomicBool>);

impl Witness {
    pub(super) fn report(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    fn has_reported(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl PartialEq for Witness {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// How it is settled whether a computation's result has changed.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Evidence {
    /// It is taken to have.
    Assumed,
    /// Few results have, so each is to be compared with the old one.
    ByValue,
    /// That was done while a table in memory was filled.
    Witnessed(Witness),
}

/// A computation whose result may differ from the first version's.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Finding {
    pub(super) change: Change,
    /// The computation as messages show it, such as `sqrt(numeric)`.
    pub(super) call: String,
    pub(crate) evidence: Evidence,
    pub(crate) location: Option<Location>,
    /// The table in memory whose column it filled, in an earlier statement.
    pub(crate) table: Option<String>,
    /// Its result has been computed with, so no later step can hide the change.
    is_final: bool,
}

impl Finding {
    pub(super) fn new(change: Change, call: String, location: Option<Location>) -> Self {
        Self {
            change,
            call,
            evidence: Evidence::Assumed,
            location,
            table: None,
            is_final: false,
        }
    }

    /// The finding for a value of which nothing is known. `origin` says where it comes from.
    pub(crate) fn unknown(origin: &str) -> Self {
        Self::new(Change::Unknown, origin.to_owned(), None)
    }

    /// The finding for a table's column of type `ty`, if the first version gave it another.
    pub(crate) fn of_column(ty: &Type) -> Option<Self> {
        let is_open = ty.contains(|own| *own == Type::Numeric);
        is_open.then(|| Self::new(Change::NumericColumn, String::new(), None))
    }

    /// The same, once the result has been computed with in ways that are not known.
    pub(crate) fn into_final(mut self) -> Self {
        self.is_final = true;
        self
    }

    /// Whether `other` adds nothing to it. Only what is checked by value needs a place of its own.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.change == other.change
            && self.is_final == other.is_final
            && self.evidence == other.evidence
            && (self.location == other.location || self.evidence != Evidence::ByValue)
    }

    /// Whether the result counts as changed, with no further look at values.
    pub(crate) fn is_certain(&self) -> bool {
        match &self.evidence {
            Evidence::Assumed => true,
            Evidence::ByValue => false,
            Evidence::Witnessed(witness) => witness.has_reported(),
        }
    }

    /// What an argument depends on, and how to keep its old value.
    fn wording(&self) -> (String, String) {
        let place = match &self.table {
            Some(table) => format!(" (in the statement that filled `{table}`)"),
            None => String::new(),
        };
        match self.change.description() {
            Some((what, old)) => (
                format!("{what}{place}, which has changed since pramen's first version"),
                format!("write {old}"),
            ),
            None => (
                format!(
                    "{}{place}, which may give another value than in pramen's first version",
                    self.call
                ),
                "see \"Changed answers\" in CHANGELOG.md".to_owned(),
            ),
        }
    }

    /// The refusal of an `id_from` whose argument depends on this.
    pub(crate) fn id_error(&self) -> Error {
        let (what, remedy) = self.wording();
        let error = Error::invalid(format!(
            "an argument of id_from depends on {what}, so stored ids might not match"
        ))
        .with_help(format!(
            "to keep the old ids, {remedy}; for ids of today's value, put the argument in \
             {ACCEPT_CHANGE}(...)"
        ));
        match self.location {
            Some(start) => error.near(start.line, start.column),
            None => error,
        }
    }

    /// The notice for a model call whose argument depends on this.
    pub(crate) fn model_notice(&self) -> String {
        let (what, remedy) = self.wording();
        format!(
            "a model's input depends on {what}, so answers stored by that version may be bought \
             again; to reuse them, {remedy}, or to keep today's value without this notice, put \
             the input in {ACCEPT_CHANGE}(...)"
        )
    }
}

/// What a computation does to the changes in its operands. By default it makes them final.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Effect {
    /// The changes that make no difference to its result.
    pub(super) hides: Vec<Change>,
    /// How it cuts its operand, which hides the changes in later decimals.
    pub(super) cut: Option<Cut>,
    /// The changes that its result has just as its operands do.
    pub(super) passes: Vec<Change>,
    /// Its result is one of its operands, so it passes on any change that it does not hide.
    pub(super) passes_all: bool,
    /// The first version could not compute it, so nothing stored was made from its result.
    pub(super) is_new: bool,
}

impl Effect {
    /// What becomes of `finding`, in an operand. `None` if it no longer matters.
    pub(super) fn apply(&self, mut finding: Finding) -> Option<Finding> {
        let change = finding.change;
        let is_cut_off = self.cut.is_some_and(|cut| change.is_hidden_by(cut));
        let is_hidden = self.hides.contains(&change) || is_cut_off;
        if self.is_new || (is_hidden && !finding.is_final) {
            return None;
        }
        finding.is_final |= !self.passes_all && !self.passes.contains(&change);
        Some(finding)
    }
}
