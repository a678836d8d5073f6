//! A source as one statement sees it: certain files, with certain columns.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use pramen_core::error::shown;

use super::columns::{Column, Depth, Origin};
use super::scan::{FileScan, Output};
use super::{File, Format, Source};
use crate::checkpoint::Quota;
use crate::run::scan::ScanExec;
use crate::value::name::{bind, folded, listed};
use crate::{Cause, Error, Result};

/// The files of a source that a statement sees.
#[derive(Debug, Clone)]
pub(crate) struct Selection {
    pub(crate) all: Arc<[File]>,
    /// Those that a checkpoint leaves, or else all.
    pub(crate) due: Arc<[File]>,
    pub(crate) quota: Option<Arc<Quota>>,
}

impl Selection {
    pub(crate) fn of(all: Arc<[File]>) -> Self {
        Self {
            due: Arc::clone(&all),
            all,
            quota: None,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct FileTable {
    pub(crate) source: Arc<Source>,
    selection: Selection,
    columns: Vec<Column>,
    /// The positions of the columns that come from paths.
    from_path: HashSet<usize>,
    /// The statement asks for every column there is, so one that turns up late cannot be left out.
    wants_all: bool,
}

impl FileTable {
    /// `words` are the names that the statement mentions, as SQL reads them: a column takes the
    /// spelling that it is asked for by. Declared columns hide all others, unless `depth` is
    /// [`Depth::Everything`] and the statement mentions them.
    pub(crate) async fn try_new(
        source: Arc<Source>,
        selection: Selection,
        words: &HashSet<String>,
        has_wildcard: bool,
        depth: Depth,
    ) -> Result<Self> {
        let mut found: Vec<FieldRef> = Vec::new();
        if source.declared.is_empty() || depth == Depth::Everything {
            found = source
                .infer(
                    if depth == Depth::Everything {
                        &selection.all
                    } else {
                        &selection.due
                    },
                    depth,
                )
                .await?
                .to_vec();
        }
        if source.declared.is_empty() && found.is_empty() {
            found = source.infer(&selection.all, Depth::Sample).await?.to_vec();
        }
        let paths = source.path_fields(&selection.all);
        let path_names: HashSet<String> = paths.iter().map(|field| folded(field.name())).collect();
        if let Some(clash) = source.file_column.as_ref().filter(|name| {
            found
                .iter()
                .any(|field| folded(field.name()) == folded(name))
        }) {
            return Err(Error::invalid(format!(
                "the files have a column {} of their own",
                shown(clash)
            ))
            .with_help("give file_column another name"));
        }
        let declared: HashSet<String> = source
            .declared
            .iter()
            .map(|field| folded(field.name()))
            .collect();
        let spellings: HashMap<String, &String> =
            words.iter().map(|word| (folded(word), word)).collect();
        found.retain(|field| {
            !path_names.contains(&folded(field.name()))
                && (declared.is_empty() || spellings.contains_key(&folded(field.name())))
        });
        if found.is_empty() && declared.is_empty() {
            return Err(
                Error::invalid("there are no rows here to learn the columns from")
                    .caused_by(Cause::NoFilesYet)
                    .at(&source.location)
                    .with_help(format!(
                        "declare them: CREATE EXTERNAL TABLE {} (id BIGINT, ...)",
                        source.name
                    )),
            );
        }
        let inferred = found
            .into_iter()
            .chain(paths.into_iter().map(Arc::new))
            .filter(|field| !declared.contains(&folded(field.name())));
        let given = source.declared.iter().map(|field| Column {
            field: Arc::clone(field),
            origin: Origin::Given,
        });
        let mut columns: Vec<Column> = given
            .chain(inferred.map(|field| Column {
                field,
                origin: Origin::Inferred,
            }))
            .collect();

        let mut counts = HashMap::<String, usize>::new();
        columns
            .iter()
            .for_each(|column| *counts.entry(folded(column.field.name())).or_default() += 1);
        for Column { field, .. } in &mut columns {
            let name = folded(field.name());
            if counts[&name] == 1
                && !words.contains(field.name())
                && let Some(spelling) = words.get(&name).or(spellings.get(&name).copied())
            {
                *field = Arc::new(field.as_ref().clone().with_name(spelling));
            }
        }
        let from_path = (0..columns.len())
            .filter(|index| path_names.contains(&folded(columns[*index].field.name())))
            .collect();
        Ok(Self {
            wants_all: has_wildcard && declared.is_empty(),
            source,
            selection,
            columns,
            from_path,
        })
    }

    pub(crate) fn with_selection(&self, selection: Selection) -> Self {
        Self {
            selection,
            ..self.clone()
        }
    }

    /// The same table, with undeclared columns of text files read as their targets' types.
    pub(crate) fn with_target_types(&self, targets: &HashMap<String, Field>) -> Self {
        let mut this = self.clone();
        for (index, column) in this.columns.iter_mut().enumerate() {
            let is_open = column.origin == Origin::Inferred
                && (self.source.format.is_text() || self.from_path.contains(&index));
            let Some(target) = targets.get(column.field.name()).filter(|_| is_open) else {
                continue;
            };
            let name = column.field.name();
            let field = match (target.data_type(), column.field.data_type()) {
                (DataType::List(_), DataType::List(_)) => target.clone(),
                // The server knows more ways of writing these than we do.
                (DataType::List(_) | DataType::Interval(_), _) => {
                    Field::new(name, DataType::Utf8View, true)
                }
                _ => target.clone(),
            };
            *column = Column {
                field: Arc::new(field.with_name(name)),
                origin: Origin::Given,
            };
        }
        this
    }

    /// A declared column that no file has is a mistake, and must not load as NULL.
    async fn check_declared(&self, projection: &[usize]) -> Result<()> {
        let Selection { all, due, .. } = &self.selection;
        let is_declared = |index: &&usize| {
            **index < self.source.declared.len() && !self.from_path.contains(index)
        };
        let mut missing: Vec<&str> = projection
            .iter()
            .filter(is_declared)
            .map(|index| self.columns[*index].field.name().as_str())
            .collect();
        // Each CSV file is checked as it is read.
        if due.is_empty()
            || (self.source.format == Format::Csv && !self.source.allows_missing_columns)
        {
            return Ok(());
        }
        let mut names: Vec<String> = Vec::new();
        for (files, depth) in [
            (&due[..1], Depth::Sample),
            (due, Depth::Sample),
            (all, Depth::Everything),
        ] {
            if !missing.is_empty() {
                names = self.source.column_names(files, depth).await?;
                let mut places = bind(&missing, &names)?.into_iter();
                missing.retain(|_| places.next().flatten().is_none());
            }
        }
        match missing.first().filter(|_| !names.is_empty()) {
            Some(name) => Err(
                Error::invalid(format!("no file has the column {}", shown(name)))
                    .at(&self.source.location)
                    .with_help(format!("their columns are {}", listed(names))),
            ),
            None => Ok(()),
        }
    }

    /// The due files that the filters on path columns leave, within the quota.
    fn chosen(&self, session: &dyn Session, filters: &[Expr]) -> Result<Vec<File>> {
        let mut files = self.selection.due.to_vec();
        let columns: Vec<&Column> = self
            .from_path
            .iter()
            .map(|index| &self.columns[*index])
            .collect();
        let is_on_paths = |filter: &&Expr| {
            filter.any_column_refs()
                && filter.column_refs().iter().all(|used| {
                    columns
                        .iter()
                        .any(|column| column.field.name() == used.name())
                })
        };
        if let Some(filter) = conjunction(filters.iter().filter(is_on_paths).cloned()) {
            let schema = Arc::new(Schema::new(
                columns
                    .iter()
                    .map(|column| Arc::clone(&column.field))
                    .collect::<Vec<_>>(),
            ));
            let values = columns
                .iter()
                .map(|column| self.source.path_values(column, &files))
                .collect::<Result<_>>()?;
            let filter =
                session.create_physical_expr(filter, &DFSchema::try_from(Arc::clone(&schema))?)?;
            let passed = filter
                .evaluate(&RecordBatch::try_new(schema, values)?)?
                .into_array(files.len())?;
            let mut passed = passed
                .as_boolean_opt()
                .into_iter()
                .flat_map(BooleanArray::iter);
            files.retain(|_| passed.next().flatten() == Some(true));
        }
        if let Some(quota) = &self.selection.quota {
            files.retain(|file| quota.admits(&file.relative));
        }
        Ok(files)
    }
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(
            self.columns
                .iter()
                .map(|column| Arc::clone(&column.field))
                .collect::<Vec<_>>(),
        ))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Filters only rule out files and row groups.
    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> DfResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let projection = projection
            .cloned()
            .unwrap_or_else(|| (0..self.columns.len()).collect());
        let (schema, files) = (self.schema(), self.chosen(session, filters)?);
        if !files.is_empty() {
            self.check_declared(&projection).await?;
        }
        let stored: Vec<usize> = (0..self.columns.len())
            .filter(|index| !self.from_path.contains(index))
            .collect();
        let mut wanted = Vec::new();
        let outputs = projection
            .iter()
            .map(|index| match stored.binary_search(index) {
                Ok(place) => {
                    wanted.push(place);
                    Ok(Output::Stored(wanted.len() - 1))
                }
                Err(_) => self
                    .source
                    .path_values(&self.columns[*index], &files)
                    .map(Output::Path),
            });
        let outputs = outputs.collect::<Result<_>>()?;
        let filter =
            conjunction(filters.iter().cloned()).filter(|_| self.source.format == Format::Parquet);
        let filter = filter.and_then(|filter| {
            session
                .create_physical_expr(filter, &DFSchema::try_from(Arc::clone(&schema)).ok()?)
                .ok()
        });
        let scan = FileScan {
            source: Arc::clone(&self.source),
            listed: self.selection.all.len(),
            files,
            columns: stored
                .iter()
                .map(|index| self.columns[*index].clone())
                .collect(),
            path_names: self
                .from_path
                .iter()
                .map(|index| folded(self.columns[*index].field.name()))
                .collect(),
            wants_all: self.wants_all && !wanted.is_empty(),
            wanted,
            outputs,
            schema: Arc::new(schema.project(&projection)?),
            pruning: filter.and_then(|filter| super::columnar::pruning(filter, schema)),
        };
        Ok(ScanExec::plan(scan, session.config())?)
    }
}
