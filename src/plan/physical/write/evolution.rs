//! What a table would need in order to take a write's rows: new columns, and wider ones.
//!
//! New columns follow from the query's plan. Whether a column is too narrow only its values tell,
//! since every whole number of a CSV file has the same type. So the executor looks at the query's
//! rows, and has it planned again if some cannot even be read in their column's type.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use super::exact_types::exact_columns;
use super::table_write::TableWrite;
use crate::Result;
use crate::postgres::{Database, NewType, PgType, Table};
use crate::sql::quote::Ident;
use crate::sql::{Binding, Verb};
use crate::value::name::{bind, folded};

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
