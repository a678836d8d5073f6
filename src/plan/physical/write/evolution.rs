//! What a table would need in order to take a write's rows: new columns, and wider ones.
//!
//! New columns follow from the query's plan. Whether a column is too narrow only its values tell,
//! since every whole number of a CSV file has the same type. So the executor looks at the query's
//! rows, and has it planned again if some cannot even be read in their column's type.

use std::sync::Arc;

use datafusion::arrow::datatypes::DECIMAL128_MAX_PRECISION;
use datafusion::logical_expr::LogicalPlan;

use super::exact_types::exact_columns;
use super::table_write::TableWrite;
use crate::plan::lineage;
use crate::postgres::{Alteration, Column, Database, NewType, PgType, Table};
use crate::sql::quote::Ident;
use crate::sql::{Binding, Verb};
use crate::value::name::{bind, folded};
use crate::{Cause, Error, Result};

/// What `pramen.evolve_schema` may have to do before one write.
pub(crate) struct Evolution {
    pub(crate) database: Arc<Database>,
    /// As it is now.
    pub(crate) table: Arc<Table>,
    pub(crate) added: Vec<(Ident, NewType)>,
    /// The write, for the table with the new columns, and with those that are supposed to be wider.
    pub(crate) write: Box<TableWrite>,
}

/// The columns of `plan` that `verb` has no place for in `table`, with the types that a new table
/// of `database` would give them.
pub(super) fn missing_columns(
    table: &Table,
    verb: &Verb,
    plan: &LogicalPlan,
    database: &str,
) -> Result<Vec<(Ident, NewType)>> {
    let (Verb::Append(binding) | Verb::Upsert(binding, ..) | Verb::Overwrite(binding)) = verb
    else {
        return Ok(Vec::new());
    };
    let plan = crate::dialect::with_open_numerics(plan.clone())?;
    let fields = plan.schema().fields();
    let names: Vec<Ident> = fields.iter().map(|own| Ident::new(own.name())).collect();
    let exact = exact_columns(&plan, database);
    let mut missing = Vec::new();
    for (index, name) in new_names(table, binding, &names)? {
        let (pg_type, sql) = match exact[index] {
            true => PgType::for_exact_field(&fields[index]),
            false => PgType::for_field(&fields[index]),
        };
        missing.push((name, NewType { pg_type, sql }));
    }
    Ok(missing)
}

/// The index of each of a query's columns `names` that is new to `table`, and its name there.
fn new_names(table: &Table, binding: &Binding, names: &[Ident]) -> Result<Vec<(usize, Ident)>> {
    let own: Vec<&str> = table.columns.iter().map(|own| own.name.as_str()).collect();
    let mut new = Vec::new();
    match binding {
        Binding::Listed(listed) if listed.len() == names.len() => {
            let is_new = |(_, name): &(usize, Ident)| table.column(name).is_err();
            new.extend(listed.iter().cloned().enumerate().filter(is_new));
        }
        Binding::ByName(listed) if listed.is_empty() => {
            let wanted: Vec<&str> = names.iter().map(Ident::as_str).collect();
            let found = bind(&wanted, &own)?;
            let is_new = |(index, _): &(usize, Ident)| found[*index].is_none();
            new.extend(names.iter().cloned().enumerate().filter(is_new));
        }
        // By position, it is sure which columns are new only if the others have the table's names.
        Binding::Positional => {
            let mut pairs = names.iter().zip(&own);
            if pairs.all(|(name, own)| folded(name.as_str()) == folded(own)) {
                new.extend(names.iter().cloned().enumerate().skip(own.len()));
            }
        }
        Binding::Listed(_) | Binding::ByName(_) => {}
    }
    // An expression without AS has no name that a column should have, and rollback has its own.
    let is_unfit = |(_, name): &(usize, Ident)| {
        name.as_str().starts_with("?column?") || name.as_str().starts_with("_pramen")
    };
    Ok(if new.iter().any(is_unfit) {
        Vec::new()
    } else {
        new
    })
}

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
