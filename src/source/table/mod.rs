//! A source as one statement sees it: certain files, with certain columns. This is the
//! `TableProvider` that DataFusion plans against.

mod found;
mod paths;
mod statistics;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::physical_plan::ExecutionPlan;
use pramen_core::error::shown;
use pramen_core::record::RecordId;
use pramen_core::text::ExtensionType;

use self::found::FoundColumns;
use super::Source;
use super::column::{Column, Origin};
use super::file::File;
use super::file_format::FileFormat;
use super::infer::InferenceScope;
use super::kind::ColumnKinds;
use super::path_columns::{file_field, path_values};
use super::scan::{FileScan, pruning_predicate};
use super::selection::Selection;
use super::task::{Output, ScanSpec};
use crate::run::scan::ScanExec;
use crate::run::{Run, StatementContext};
use crate::value::name::{bind, folded, listed};
use crate::{Cause, Error, Result};

/// A table over the selected files of a source.
#[derive(Debug, Clone)]
pub(crate) struct FileTable {
    pub(crate) source: Arc<Source>,
    selection: Selection,
    /// The declared columns, then those found in the files, then those found in their paths.
    columns: Vec<Column>,
    /// The indices of the columns whose values come from paths. Declared ones may be among them.
    from_path: HashSet<usize>,
    /// The kinds of value that were found in the files' columns.
    kinds: ColumnKinds,
    /// The statement asks for every column there is, so one that turns up late cannot be left out.
    wants_all: bool,
    /// A last column, after `columns`, with the record that each row comes from.
    records: Option<FieldRef>,
}

impl FileTable {
    /// Finds the table's columns. `words` are the names that the statement mentions, as SQL reads
    /// them: a column takes the spelling that it is asked for by. Declared columns hide the other
    /// columns of the files, unless `depth` is [`InferenceScope::Full`] and the statement mentions
    /// those. `target_columns` are those of the table that the statement writes, if any.
    pub(crate) async fn try_new(
        source: Arc<Source>,
        selection: Selection,
        words: &HashSet<String>,
        has_wildcard: bool,
        target_columns: &[String],
        depth: InferenceScope,
    ) -> Result<Self> {
        let declaration = &source.declaration;
        let found = FoundColumns::of(&source.for_target(target_columns), &selection, depth).await?;
        let mut stored = found.fields();
        let folders = FoundColumns::of_folders(&selection);
        let mut kinds = found.kinds();
        kinds.extend(folders.kinds());
        for declared in &declaration.columns {
            kinds.remove(&folded(declared.name()));
        }
        if let Some(name) = &declaration.file_column
            && stored
                .iter()
                .any(|field| folded(field.name()) == folded(name))
        {
            return Err(Error::invalid(format!(
                "the files have a column {} of their own",
                shown(name)
            ))
            .with_help("give file_column another name"));
        }

        let mut paths = folders.fields();
        paths.extend(file_field(declaration).map(Arc::new));
        let path_names: HashSet<String> = paths.iter().map(|field| folded(field.name())).collect();
        let spellings: HashMap<String, &String> =
            words.iter().map(|word| (folded(word), word)).collect();
        stored.retain(|field| {
            let name = folded(field.name());
            !path_names.contains(&name)
                && (!source.declares_columns() || spellings.contains_key(&name))
        });
        if stored.is_empty() && !source.declares_columns() {
            return Err(
                Error::invalid("there are no rows here to learn the columns from")
                    .caused_by(Cause::NoFilesYet)
                    .at(&source.location)
                    .with_help(format!(
                        "declare them: CREATE EXTERNAL TABLE {} (id BIGINT, ...)",
                        declaration.table
                    )),
            );
        }

        let mut found: Vec<FieldRef> = stored.into_iter().chain(paths).collect();
        let is_own_path = |field: &FieldRef| source.format.path_column() == Some(field.name());
        found.sort_by_key(|field| !is_own_path(field));
        let mut columns = declared_then_found(&declaration.columns, found.into_iter());
        respell(&mut columns, words, &spellings);
        let from_path = (0..columns.len())
            .filter(|index| path_names.contains(&folded(columns[*index].name())))
            .collect();
        Ok(Self {
            wants_all: has_wildcard && !source.declares_columns(),
            source,
            selection,
            columns,
            from_path,
            kinds,
            records: None,
        })
    }

    pub(crate) fn selection(&self) -> &Selection {
        &self.selection
    }

    /// A table with the same columns, over other files.
    pub(crate) fn with_selection(&self, selection: Selection) -> Self {
        Self {
            selection,
            ..self.clone()
        }
    }

    /// The same table, with a last column of this `name` for the record that each row comes from.
    pub(crate) fn with_records(&self, name: String) -> Self {
        Self {
            records: Some(Self::record_field(name)),
            ..self.clone()
        }
    }

    /// A column of records with this `name`.
    pub(crate) fn record_field(name: String) -> FieldRef {
        Arc::new(Field::new(name, DataType::Int64, true))
    }

    /// Numbers `files` within `run`, and returns the id of the start of each.
    fn record_starts(&self, files: &[File], run: &Run) -> ArrayRef {
        let start = |file: &File| {
            let number = run
                .record_files
                .add(file.shown(), self.source.format.has_lines());
            RecordId::start_of(number, file.is_reread).map(|id| id.0)
        };
        Arc::new(files.iter().map(start).collect::<Int64Array>())
    }

    /// The same table, with each column whose type was inferred from text read as the type that
    /// `targets` has for its name.
    pub(crate) fn with_target_types(&self, targets: &HashMap<String, Field>) -> Self {
        let mut table = self.clone();
        for (index, column) in table.columns.iter_mut().enumerate() {
            let is_text = self.source.is_text() || self.from_path.contains(&index);
            if column.origin != Origin::Inferred || !is_text {
                continue;
            }
            // In any other type, a time would lose the zone that the source gives it.
            let is_instant = matches!(column.field.data_type(), DataType::Timestamp(_, Some(_)));
            if is_instant && self.source.has_option("time_zone") {
                continue;
            }
            let name = column.name();
            let Some(target) = targets.get(name) else {
                continue;
            };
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
        table
    }

    /// Those of its columns that `id_from` must be given as bytes, each with the type that
    /// its first file stores it in.
    pub(crate) async fn hashed_as_bytes(&self) -> Result<Vec<(String, DataType)>> {
        let first = self.selection.due.first().cloned();
        let ask = |format: &dyn FileFormat, file: &File| format.hashed_as_bytes(file);
        let answers = self.source.for_each_file(first.into_iter().collect(), ask);
        // The reading of a file that cannot be asked will report that.
        let fields = answers.await?.into_iter().flatten().flatten();
        let column_for = |field: Field| {
            let is_it = |column: &&Column| {
                column.origin == Origin::Inferred
                    && !column.field.data_type().is_binary()
                    && folded(column.name()) == folded(field.name())
            };
            let column = self.columns.iter().find(is_it)?;
            Some((column.name().to_owned(), field.data_type().clone()))
        };
        Ok(fields.filter_map(column_for).collect())
    }

    /// Fails if no file has one of the declared columns in `projection`. That is a mistake in the
    /// declaration, and must not load as NULL.
    async fn check_declared(&self, projection: &[usize]) -> Result<()> {
        let Selection { all, due, .. } = &self.selection;
        let declaration = &self.source.declaration;
        if due.is_empty() || self.source.requires_columns() {
            return Ok(());
        }
        let mut missing: Vec<&str> = projection
            .iter()
            .filter(|index| **index < declaration.columns.len() && !self.from_path.contains(index))
            .map(|index| self.columns[*index].name())
            .collect();
        // The search widens only for as long as a column has not been seen.
        let searches = [
            (&due[..1], InferenceScope::Sample),
            (due, InferenceScope::Sample),
            (all, InferenceScope::Full),
        ];
        let mut names: Vec<String> = Vec::new();
        for (files, depth) in searches {
            if missing.is_empty() {
                break;
            }
            names = self.source.column_names(files, depth).await?;
            let mut indices = bind(&missing, &names)?.into_iter();
            missing.retain(|_| indices.next().flatten().is_none());
        }
        match missing.first() {
            Some(name) if !names.is_empty() => Err(Error::invalid(format!(
                "no file has the column {}",
                shown(name)
            ))
            .at(&self.source.location)
            .with_help(format!("their columns are {}", listed(names)))),
            _ => Ok(()),
        }
    }

    /// `error`, which is of a column that is not there, with help if the rows may be within a value
    /// of the files' JSON.
    pub(crate) fn suggest_records(&self, error: Error) -> Error {
        let is_json = |column: &&Column| {
            column.origin == Origin::Inferred
                && ExtensionType::of(&column.field) == Some(ExtensionType::Json)
        };
        let nested: Vec<&str> = self
            .columns
            .iter()
            .filter(is_json)
            .map(Column::name)
            .collect();
        if !self.source.format.has_lines() || self.source.has_option("records") || nested.is_empty()
        {
            return error;
        }
        error.with_more_help(format!(
            "if the rows are an array within {}, name its keys in an option such as records \
             'data.items'",
            listed(nested)
        ))
    }

    fn path_columns(&self) -> impl Iterator<Item = &Column> {
        self.from_path.iter().map(|index| &self.columns[*index])
    }

    /// The test of statistics for `filters`, if the format can use one. A filter that cannot be
    /// planned only goes without pruning.
    fn pruning(&self, session: &dyn Session, filters: &[Expr]) -> Option<Arc<PruningPredicate>> {
        if !self.source.reader.supports_pruning() {
            return None;
        }
        let filter = conjunction(filters.iter().cloned())?;
        let schema = DFSchema::try_from(self.schema()).ok()?;
        let filter = session.create_physical_expr(filter, &schema).ok()?;
        pruning_predicate(filter, self.schema())
    }

    /// What to read from each of `files` for the columns in `projection`.
    fn scan_spec(
        &self,
        files: &[File],
        projection: &[usize],
        pruning: Option<Arc<PruningPredicate>>,
        session: &dyn Session,
    ) -> Result<ScanSpec> {
        let stored: Vec<usize> = (0..self.columns.len())
            .filter(|index| !self.from_path.contains(index))
            .collect();
        let mut wanted = Vec::new();
        let mut outputs = Vec::new();
        for index in projection {
            if let Ok(stored_index) = stored.binary_search(index) {
                outputs.push(Output::Stored(wanted.len()));
                wanted.push(stored_index);
            } else if let Some(column) = self.columns.get(*index) {
                let values = path_values(&self.source.declaration, column, files)?;
                outputs.push(Output::Path(values));
            } else {
                let run = &StatementContext::in_config(session.config())?.run;
                outputs.push(Output::Path(self.record_starts(files, run)));
            }
        }
        Ok(ScanSpec {
            columns: stored
                .iter()
                .map(|index| self.columns[*index].clone())
                .collect(),
            path_names: self
                .path_columns()
                .map(|column| folded(column.name()))
                .collect(),
            wants_all: self.wants_all && !wanted.is_empty(),
            wanted,
            outputs,
            schema: Arc::new(self.schema().project(projection)?),
            pruning,
            has_skipped_rows: Arc::default(),
        })
    }
}

/// The `declared` columns, followed by those of `found` that have other names.
fn declared_then_found(declared: &Fields, found: impl Iterator<Item = FieldRef>) -> Vec<Column> {
    let names: HashSet<String> = declared.iter().map(|field| folded(field.name())).collect();
    let given = declared.iter().map(|field| Column {
        field: Arc::clone(field),
        origin: Origin::Given,
    });
    let inferred = found
        .filter(|field| !names.contains(&folded(field.name())))
        .map(|field| Column {
            field,
            origin: Origin::Inferred,
        });
    given.chain(inferred).collect()
}

/// Gives each column the spelling that the statement has for it among its `words`, unless another
/// column could be meant. `spellings` has those words by their folded forms.
fn respell(columns: &mut [Column], words: &HashSet<String>, spellings: &HashMap<String, &String>) {
    let mut counts = HashMap::<String, usize>::new();
    for column in columns.iter() {
        *counts.entry(folded(column.name())).or_default() += 1;
    }
    for Column { field, .. } in columns {
        let name = folded(field.name());
        if counts[&name] == 1
            && !words.contains(field.name())
            && let Some(spelling) = words.get(&name).or(spellings.get(&name).copied())
        {
            *field = Arc::new(field.as_ref().clone().with_name(spelling));
        }
    }
}

fn schema_of<'a>(columns: impl Iterator<Item = &'a Column>) -> SchemaRef {
    let fields: Fields = columns.map(|column| Arc::clone(&column.field)).collect();
    Arc::new(Schema::new(fields))
}

#[async_trait]
impl TableProvider for FileTable {
    fn schema(&self) -> SchemaRef {
        let own = self.columns.iter().map(|column| &column.field);
        let fields: Fields = own.chain(&self.records).cloned().collect();
        Arc::new(Schema::new(fields))
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Filters only rule out files and parts of files, so DataFusion must still apply them.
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
        _limit: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        let projection = projection
            .cloned()
            .unwrap_or_else(|| (0..self.columns.len()).collect());
        let files = self.files_to_read(session, filters)?;
        if !files.is_empty() {
            self.check_declared(&projection).await?;
        }
        let spec = self.scan_spec(&files, &projection, self.pruning(session, filters), session)?;
        let scan = FileScan {
            source: Arc::clone(&self.source),
            files,
            gone: self.first_gone_file(session, filters),
            listed: self.selection.all.len(),
            spec: Arc::new(spec),
        };
        Ok(ScanExec::plan(scan, session.config())?)
    }
}
