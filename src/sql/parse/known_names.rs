//! The databases, spools and macros that are known at each point of a job.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::sql::sqlparser::ast::ObjectName;

use crate::sql::macros::Macros;
use crate::sql::names::{AttachedTable, attached, parts};
use crate::sql::statement::{IfExists, Statement};
use crate::{Error, Result};

/// The names that decide how a statement is read: `INSERT INTO s` is one statement if `s` is a
/// spool, and another if it is not.
#[derive(Debug, Default)]
pub(crate) struct Names {
    /// Those that are attached or configured.
    pub(crate) databases: HashSet<String>,
    pub(crate) spools: HashSet<String>,
    pub(crate) macros: Macros,
}

impl Names {
    /// Adds or removes the name that `statement` defines or drops, for the statements after it.
    pub(super) fn update(&mut self, statement: &Statement) {
        match statement {
            Statement::Attach { name, .. } => {
                self.databases.insert(name.clone());
            }
            Statement::CreateMacro {
                name,
                definition,
                if_exists,
            } if *if_exists != IfExists::Skip || !self.macros.contains_key(name) => {
                self.macros.insert(name.clone(), Arc::clone(definition));
            }
            Statement::CreateSpool { name, .. } => {
                self.spools.insert(name.clone());
            }
            Statement::DropSpool { name, .. } => {
                self.spools.remove(name);
            }
            _ => {}
        }
    }

    /// The spool that `name` stands for, if it stands for one.
    pub(super) fn spool(&self, name: &ObjectName) -> Option<String> {
        match &parts(name)[..] {
            [only] => self.spools.get(only).cloned(),
            _ => None,
        }
    }

    /// The table of an attached database that `name` stands for, if it stands for one.
    pub(super) fn find_table(&self, name: &ObjectName) -> Option<AttachedTable> {
        attached(&parts(name), |first| self.databases.contains(first))
    }

    /// The table of an attached database that `name` must stand for.
    pub(super) fn table(&self, name: &ObjectName) -> Result<AttachedTable> {
        self.find_table(name).ok_or_else(|| {
            let first = parts(name).into_iter().next().unwrap_or_default();
            Error::invalid(format!("`{name}` is not a table in an attached database"))
                .with_help("ATTACH the database AS pg first, and write pg.table or pg.schema.table")
                .about(&first, &self.databases)
        })
    }
}
