//! What a session's statements have defined (sources, views, spools, tables in memory, models,
//! macros and standing queries), and the changes that a statement can make to that.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::logical_expr::CreateExternalTable;
use datafusion::sql::sqlparser::ast::Query;

use super::derivation::Derivation;
use super::standing::StandingQuery;
use crate::dialect::History;
use crate::source::{Format, Source};
use crate::spool::Spool;
use crate::sql::{AttachedTable, IfExists, Macro, Macros, References};
use crate::{Error, Model, Result};
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;

/// A view is kept as a syntax tree, and planned anew for each statement that reads it.
#[derive(Debug)]
pub(crate) struct View {
    pub(crate) query: Box<Query>,
    /// New names for the query's first columns.
    pub(crate) columns: Vec<String>,
    pub(crate) references: References,
}

/// The rows of a `CREATE TABLE` with a plain name.
#[derive(Debug, Clone)]
pub(crate) struct MemoryTable {
    pub(crate) schema: SchemaRef,
    pub(crate) batches: Vec<RecordBatch>,
    /// How its columns were computed, as far as that matters to an id that is made from them.
    pub(crate) history: History,
    /// The tables of databases that its rows may come from.
    pub(crate) origins: Vec<AttachedTable>,
    /// `None` if no checkpointed source has a part in its rows.
    pub(crate) derivation: Option<Arc<Derivation>>,
}

impl MemoryTable {
    /// Its rows as they are now.
    pub(crate) fn provider(&self) -> Result<Arc<dyn TableProvider>> {
        let partitions = vec![self.batches.clone()];
        Ok(Arc::new(MemTable::try_new(
            Arc::clone(&self.schema),
            partitions,
        )?))
    }
}

/// Something of the session's own that a query can read by a plain name.
#[derive(Debug, Clone)]
pub(crate) enum Relation {
    Source(Arc<Source>),
    View(Arc<View>),
    Spool(Arc<Spool>),
    Memory(MemoryTable),
}

/// All of a session's definitions, by name. They are cheap to copy, so that a run which starts over
/// can start from the same ones.
#[derive(Debug, Clone, Default)]
pub(crate) struct Definitions {
    pub(crate) relations: BTreeMap<String, Relation>,
    pub(crate) models: BTreeMap<String, Model>,
    pub(crate) macros: Macros,
    pub(crate) standing: BTreeMap<String, Arc<StandingQuery>>,
}

/// What one statement does to the definitions.
#[derive(Debug, Clone)]
pub(crate) enum Change {
    CreateRelation {
        name: String,
        relation: Relation,
        if_exists: IfExists,
    },
    CreateModel {
        name: String,
        model: Box<Model>,
        if_exists: IfExists,
    },
    CreateMacro {
        name: String,
        definition: Arc<Macro>,
        if_exists: IfExists,
    },
    CreateStanding {
        standing: Arc<StandingQuery>,
        if_exists: IfExists,
    },
    /// Drops sources, views and tables in memory.
    DropRelations {
        names: Vec<String>,
        if_exists: bool,
    },
    /// A spool can be dropped from the disk without being defined, so this never fails.
    DropSpool {
        name: String,
    },
    DropStanding {
        name: String,
        if_exists: bool,
    },
}

impl Change {
    /// The same change, where a `CREATE` replaces what it would otherwise fail on. A spool still
    /// never takes the name of another kind of relation.
    pub(crate) fn or_replace(mut self) -> Self {
        match &mut self {
            Self::CreateRelation {
                relation: Relation::Spool(_),
                ..
            } => {}
            Self::CreateRelation { if_exists, .. }
            | Self::CreateModel { if_exists, .. }
            | Self::CreateMacro { if_exists, .. }
            | Self::CreateStanding { if_exists, .. }
                if *if_exists == IfExists::Fail =>
            {
                *if_exists = IfExists::Replace;
            }
            _ => {}
        }
        self
    }
}

impl Definitions {
    /// Whether a source with `checkpoint true` has some of the files of `source`.
    pub(crate) fn has_unnamed_checkpoint_of(&self, source: &Source) -> bool {
        self.relations.values().any(|relation| match relation {
            Relation::Source(own) => {
                own.checkpoint.is_some() && !own.is_checkpoint_named() && own.overlaps(source)
            }
            _ => false,
        })
    }

    pub(crate) fn with_models(models: impl IntoIterator<Item = Model>) -> Self {
        let models = models
            .into_iter()
            .map(|model| (model.name().to_owned(), model));
        Self {
            models: models.collect(),
            ..Self::default()
        }
    }

    pub(crate) fn spools(&self) -> impl Iterator<Item = &Arc<Spool>> {
        self.relations
            .values()
            .filter_map(|relation| match relation {
                Relation::Spool(spool) => Some(spool),
                _ => None,
            })
    }

    pub(crate) fn is_spool(&self, name: &str) -> bool {
        matches!(self.relations.get(name), Some(Relation::Spool(_)))
    }

    pub(crate) fn spool(&self, name: &str) -> Result<Arc<Spool>> {
        match self.relations.get(name) {
            Some(Relation::Spool(spool)) => Ok(Arc::clone(spool)),
            _ => Err(
                Error::invalid(format!("there is no spool `{name}` in this job"))
                    .with_help("CREATE SPOOL makes one, or opens the one that is there"),
            ),
        }
    }

    /// Fails if `change` creates what is there already, or drops what is not.
    pub(crate) fn check(&self, change: &Change) -> Result<()> {
        match change {
            Change::CreateRelation {
                name, if_exists, ..
            } => check_new(&self.relations, name, *if_exists),
            Change::CreateModel {
                name, if_exists, ..
            } => check_new(&self.models, name, *if_exists),
            Change::CreateMacro {
                name, if_exists, ..
            } => check_new(&self.macros, name, *if_exists),
            Change::CreateStanding {
                standing,
                if_exists,
            } => check_new(&self.standing, &standing.name, *if_exists),
            Change::DropRelations { names, if_exists } => self.check_drop(names, *if_exists),
            Change::DropStanding {
                name,
                if_exists: false,
            } if !self.standing.contains_key(name) => Err(Error::invalid(format!(
                "there is no standing query `{name}`"
            ))),
            Change::DropStanding { .. } | Change::DropSpool { .. } => Ok(()),
        }
    }

    fn check_drop(&self, names: &[String], if_exists: bool) -> Result<()> {
        if names.iter().any(|name| self.is_spool(name)) {
            return Err(Error::invalid("that is a spool").with_help("use DROP SPOOL"));
        }
        match names
            .iter()
            .find(|name| !self.relations.contains_key(*name))
        {
            Some(name) if !if_exists => Err(Error::invalid(format!(
                "there is no source, view or table `{name}`"
            ))),
            _ => Ok(()),
        }
    }

    /// Makes `change`, whether or not it would pass [`Self::check`].
    pub(crate) fn apply(&mut self, change: Change) {
        match change {
            Change::CreateRelation {
                name,
                relation,
                if_exists,
            } => create(&mut self.relations, name, relation, if_exists),
            Change::CreateModel {
                name,
                model,
                if_exists,
            } => create(&mut self.models, name, *model, if_exists),
            Change::CreateMacro {
                name,
                definition,
                if_exists,
            } => create(&mut self.macros, name, definition, if_exists),
            Change::CreateStanding {
                standing,
                if_exists,
            } => create(
                &mut self.standing,
                standing.name.clone(),
                standing,
                if_exists,
            ),
            Change::DropRelations { names, .. } => {
                self.relations.retain(|name, _| !names.contains(name))
            }
            Change::DropSpool { name } => {
                if self.is_spool(&name) {
                    self.relations.remove(&name);
                }
            }
            Change::DropStanding { name, .. } => {
                self.standing.remove(&name);
            }
        }
    }
}

fn check_new<T>(all: &BTreeMap<String, T>, name: &str, if_exists: IfExists) -> Result<()> {
    if if_exists == IfExists::Fail && all.contains_key(name) {
        return Err(Error::invalid(format!("`{name}` is defined already"))
            .with_help("write CREATE OR REPLACE, or IF NOT EXISTS"));
    }
    Ok(())
}

fn create<T>(all: &mut BTreeMap<String, T>, name: String, value: T, if_exists: IfExists) {
    if if_exists != IfExists::Skip || !all.contains_key(&name) {
        all.insert(name, value);
    }
}

/// The source that a planned `CREATE EXTERNAL TABLE` defines.
pub(crate) fn source_of(
    name: &str,
    table: &CreateExternalTable,
    options: Vec<(String, String)>,
) -> Result<Arc<Source>> {
    let is_plain =
        table.column_defaults.is_empty() && table.constraints.is_empty() && !table.unbounded;
    match &table.locations[..] {
        [location] if is_plain => {
            let format = Format::named(&table.file_type)?;
            Source::try_new(
                name,
                format,
                location,
                table.schema.fields().clone(),
                options,
            )
        }
        _ => Err(
            Error::invalid("a source has one LOCATION, and no defaults or keys")
                .with_help("a glob such as 'in/{a,b}/*.csv' can name several places"),
        ),
    }
}
