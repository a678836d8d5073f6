//! The columns of a table that a value may be too large for, and the advice to widen them.

use datafusion::arrow::datatypes::DECIMAL128_MAX_PRECISION;
use datafusion::logical_expr::LogicalPlan;

use crate::plan::lineage;
use crate::postgres::{Alteration, Column, NewType, PgType};
use crate::{Cause, Error};

/// `error`, with help that shows `alteration` of the table `shown`.
pub(super) fn with_alteration(error: Error, alteration: &Alteration, shown: &str) -> Error {
    let advice = format!(
        "to change the table, SET pramen.evolve_schema = true, or run {}",
        alteration.statement(shown)
    );
    error.with_more_help(advice)
}

/// The columns of a table that could be widened, for the error of a value that does not fit.
#[derive(Debug, Default)]
pub(crate) struct NarrowColumns {
    /// The table, as a statement names it.
    shown: String,
    /// Each column, after a name by which an error may call it: its own, or that in a file.
    by_name: Vec<(String, Column)>,
}

impl NarrowColumns {
    /// `targets` has the column that each column of `plan` goes into, if it goes into one.
    pub(super) fn of(plan: &LogicalPlan, targets: Vec<Option<&Column>>, shown: String) -> Self {
        let mut by_name = Vec::new();
        for (index, column) in targets.into_iter().enumerate() {
            let Some(column) = column.filter(|own| !own.wider_types().is_empty()) else {
                continue;
            };
            let sources = lineage::sources_of(plan, index).into_iter();
            let names = sources.map(|(_, name)| name);
            let names = names.chain([column.name.as_str().to_owned()]);
            by_name.extend(names.map(|name| (name, column.clone())));
        }
        Self { shown, by_name }
    }

    /// The column that is too narrow for the value which `error` is about, and a type to give it.
    pub(crate) fn widening_for(&self, error: &Error) -> Option<(Column, NewType)> {
        let mut columns = self.by_name.iter();
        let (_, column) = columns.find(|(name, _)| error.subject() == Some(name))?;
        let mut wider = column.wider_types();
        let is_too_large = error.is_caused_by(Cause::TooLarge);
        if !is_too_large && !error.is_caused_by(Cause::NotWhole) {
            return None;
        }
        // A file's value is read into such a type just as it is into the column's own.
        let is_alike = |new: &NewType| match new.pg_type {
            PgType::Numeric(Some((precision, _))) => precision <= DECIMAL128_MAX_PRECISION.into(),
            _ => new.pg_type == PgType::Int8 && is_too_large,
        };
        let alike = wider.iter().rfind(|new| is_alike(new)).cloned();
        Some((column.clone(), alike.or(wider.pop())?))
    }

    /// `error`, with the `ALTER TABLE` that would mend it, if it is of a value that is too large.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let Some(widening) = self.widening_for(&error) else {
            return error;
        };
        let alteration = Alteration {
            added: Vec::new(),
            widened: vec![widening],
        };
        with_alteration(error, &alteration, &self.shown)
    }
}
