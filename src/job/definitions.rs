//! What a session's statements have defined: sources, views, spools, tables in memory, models and
//! standing queries.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::sql::sqlparser::ast::Query;

use super::standing::Standing;
use crate::source::Source;
use crate::spool::Spool;
use crate::sql::{IfExists, References};
use crate::{Error, Model, Result};

/// A view is kept as its text says, and planned anew for each statement that reads it.
#[derive(Debug)]
pub(super) struct View {
    pub(super) query: Box<Query>,
    pub(super) columns: Vec<String>,
    pub(super) references: References,
}

#[derive(Debug, Clone)]
pub(super) enum Relation {
    Source(Arc<Source>),
    View(Arc<View>),
    Spool(Arc<Spool>),
    Memory(SchemaRef, Vec<RecordBatch>),
}

/// Cheap to copy, so that a run which starts over can start from the same ones.
#[derive(Debug, Clone, Default)]
pub(super) struct Definitions {
    pub(super) relations: BTreeMap<String, Relation>,
    pub(super) models: BTreeMap<String, Model>,
    pub(super) standing: BTreeMap<String, Arc<Standing>>,
}

impl Definitions {
    pub(super) fn with_models(models: Vec<Model>) -> Self {
        Self {
            models: models
                .into_iter()
                .map(|model| (model.name().to_owned(), model))
                .collect(),
            ..Self::default()
        }
    }

    pub(super) fn spools(&self) -> impl Iterator<Item = &Arc<Spool>> {
        self.relations.values().filter_map(|relation| {
            if let Relation::Spool(spool) = relation {
                Some(spool)
            } else {
                None
            }
        })
    }
}

pub(super) fn define<T>(
    all: &mut BTreeMap<String, T>,
    name: &str,
    value: T,
    if_exists: IfExists,
) -> Result<()> {
    match (all.contains_key(name), if_exists) {
        (true, IfExists::Fail) => {
            return Err(Error::invalid(format!("`{name}` is defined already"))
                .with_help("write CREATE OR REPLACE, or IF NOT EXISTS"));
        }
        (true, IfExists::Skip) => {}
        _ => drop(all.insert(name.to_owned(), value)),
    }
    Ok(())
}
