//! Every way of writing rows. Each is one `COPY`, into the target or into a stage, with some SQL
//! before and after it.
//!
//! - A [`PostgresTarget`] is a planned write. Each verb has a file that plans and opens it:
//!   `append`, `upsert` (with `rounds`, `arbiter` and `partial`), `overwrite`, `create`, `change`
//!   (with `edit`) and `merge`.
//! - The verbs share `binding`, which pairs the query's columns with the table's; `writer`, the
//!   state of an open write; `copy`, which streams the rows; and `stage`, where rows wait,
//!   in the types that `staged_column` gives them.
//! - `absence`, `distinct`, `guard`, `matched` and `seen` serve the verbs that match rows on a key.
//! - `bad_rows` finds the staged rows that the server refuses, and `probe` the rows that need no
//!   answers from a model.
//! - `shared` is the stage that a cluster's workers fill.

mod absence;
mod append;
mod arbiter;
mod bad_rows;
mod binding;
mod change;
mod copy;
mod create;
mod distinct;
mod edit;
mod guard;
mod key_pair;
mod matched;
mod merge;
mod overwrite;
mod partial;
mod probe;
mod rounds;
mod seen;
#[cfg(feature = "cluster")]
mod shared;
mod stage;
mod staged_column;
mod upsert;
mod writer;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt};
use pramen_core::{Reject, Rejects};

pub(crate) use self::absence::Absence;
use self::change::Change;
use self::copy::CopyIn;
use self::distinct::DistinctKeys;
pub(crate) use self::guard::{Clash, Guard, Rank};
use self::key_pair::KeyPair;
use self::merge::MergePlan;
#[cfg(feature = "cluster")]
pub(crate) use self::probe::ProbeExec;
pub(crate) use self::probe::{Probe, Wanted, with_probes};
use self::seen::SeenRows;
#[cfg(feature = "cluster")]
pub(crate) use self::shared::SharedStage;
use self::stage::StagedType;
pub(crate) use self::staged_column::StagedColumn;
pub(crate) use self::writer::Search;
use self::writer::{Copied, Finalizer, Writer};
use super::catalog::{Access, Kind, STAMP, Table, after_check};
use super::read::TableScan;
use super::store::{Act, Checkpoints};
use super::transaction::{PostgresRun, Transaction};
use super::types::{Encoding, PgType};
use super::undo::{PlannedWrite, Recording};
use crate::checkpoint::Sequence;
use crate::run::StatementContext;
use crate::run::stream::Batches;
use crate::sql::TableName;
use crate::sql::quote::Ident;
use crate::write::{Sink, Target};
use crate::{Error, Result, TargetCounts};

/// A write, fully planned: everything that could be refused has been.
#[derive(Debug)]
pub(crate) struct PostgresTarget {
    /// The attached name.
    database: String,
    name: TableName,
    /// One for each column of the query.
    encodings: Vec<Encoding>,
    verb: Verb,
    input: Input,
    /// Set if the query may read rows of the table, and then wait for a model.
    seen: Option<Arc<SeenRows>>,
    /// Set if it looks for the rows that the server refuses.
    search: Option<Search>,
}

/// What a write must know of where its rows come from.
#[derive(Debug, Default)]
pub(crate) struct Input {
    /// Roughly how much the query reads. `None` if that is unknown, or if the rows must go straight
    /// into the table.
    pub(crate) bytes: Option<u64>,
    /// Where its files or batches are recorded as loaded, if they are.
    pub(crate) checkpoints: Option<Checkpoints>,
    /// The query may read the target.
    pub(crate) reads_target: bool,
    /// The rows may be several batches of a spool, joined only to save time.
    pub(crate) is_delivery: bool,
    /// The query's scans of the target's database, if it also calls a model.
    pub(crate) scans_before_models: Vec<Arc<TableScan>>,
    /// Set if the write changes rows because the query lacks them.
    pub(crate) absence: Option<Absence>,
    /// Set if the query drops the rows that the write would.
    pub(crate) probe: Option<Arc<Probe>>,
    /// Their position among a spool's batches, if the order of delivery matters to the write.
    pub(crate) sequence: Option<Sequence>,
}

/// The kind of write, with what is planned for it.
#[derive(Debug)]
enum Verb {
    Append(append::Append),
    Upsert(upsert::Upsert),
    Overwrite(overwrite::Overwrite),
    Create(create::Create),
    Change(Change),
    Merge(Box<MergePlan>),
}

impl PostgresTarget {
    fn new(database: &str, name: TableName, encodings: Vec<Encoding>, verb: Verb) -> Self {
        Self {
            database: database.to_owned(),
            name,
            encodings,
            verb,
            input: Input::default(),
            seen: None,
            search: None,
        }
    }

    /// Says where the rows come from. With `has_positions`, the query has the column
    /// [`Sequence::POSITION_COLUMN`] after those that the write was planned for.
    pub(crate) fn with_input(mut self, input: Input, has_positions: bool) -> Result<Self> {
        if has_positions {
            self.stage_numbers(Sequence::POSITION_COLUMN)?;
        }
        if let (Some(table), Some(keys)) = (self.table(), self.keys())
            && !input.scans_before_models.is_empty()
        {
            let scans = input.scans_before_models.clone();
            let notes_all = input.absence.is_some_and(|own| own.is_stated);
            self.seen = SeenRows::new(table, keys, scans, notes_all).map(Arc::new);
        }
        Ok(Self { input, ..self })
    }

    /// Has it look for the rows that the server refuses. `records` are the query's last columns.
    pub(crate) fn searching(mut self, search: Search, records: &[FieldRef]) -> Result<Self> {
        // A new table refuses nothing, and a foreign one may keep the rows that it was to undo.
        if self.table().is_none_or(|table| table.kind == Kind::Foreign) {
            return Ok(self);
        }
        let types = self.staged_types(&self.encodings)?;
        for (encoding, staged) in self.encodings.iter_mut().zip(types) {
            encoding.arrives_as = staged.base_type;
        }
        for field in records {
            self.stage_numbers(field.name())?;
        }
        self.search = Some(search);
        Ok(self)
    }

    /// Adds a column of our own to the stage, for the query's next column, which has integers.
    fn stage_numbers(&mut self, name: &str) -> Result<()> {
        let field = Arc::new(Field::new(name, DataType::Int64, true));
        let encoding = Encoding::try_new(&field, &Ident::new(name), &PgType::Int8, "bigint")?;
        self.encodings.push(encoding);
        let staged = StagedType::named("bigint".to_owned());
        match &mut self.verb {
            Verb::Change(change) => change.types.push(staged),
            Verb::Merge(plan) => plan.types.push(staged),
            _ => {}
        }
        Ok(())
    }

    /// The stage's type for each of `encodings`. A write that creates its table has no stage.
    fn staged_types(&self, encodings: &[Encoding]) -> Result<Vec<StagedType>> {
        match (&self.verb, self.table()) {
            (Verb::Change(change), _) => Ok(change.types.clone()),
            (Verb::Merge(plan), _) => Ok(plan.types.clone()),
            (_, Some(table)) => stage::types_of(table, encodings),
            (_, None) => Ok(Vec::new()),
        }
    }

    /// The columns on which it matches the query's rows with the table's. `None` if it matches
    /// none.
    fn keys(&self) -> Option<Vec<KeyPair>> {
        match &self.verb {
            Verb::Upsert(upsert) => Some(upsert.key_pairs()),
            Verb::Change(change) => Some(change.keys.clone()),
            Verb::Merge(plan) => Some(plan.keys.clone()),
            Verb::Append(_) | Verb::Overwrite(_) | Verb::Create(_) => None,
        }
    }

    /// The table that is written, unless the write creates it.
    fn table(&self) -> Option<&Arc<Table>> {
        match &self.verb {
            Verb::Append(append) => Some(&append.table),
            Verb::Upsert(upsert) => Some(&upsert.rule.table),
            Verb::Overwrite(overwrite) => Some(&overwrite.table),
            Verb::Create(_) => None,
            Verb::Change(change) => Some(&change.table),
            Verb::Merge(plan) => Some(&plan.table),
        }
    }

    /// What the write does, in the terms of the undo records.
    fn act(&self) -> Act {
        match &self.verb {
            Verb::Append(_) => Act::Append,
            Verb::Upsert(_) => Act::Upsert,
            Verb::Overwrite(_) => Act::Overwrite,
            Verb::Create(_) => Act::Create,
            Verb::Change(change) => change.edit.act(),
            Verb::Merge(plan) => plan.act(),
        }
    }

    /// The run's id, if the rows that are copied are to carry it in a last column.
    fn stamp(&self, run: &PostgresRun) -> Option<uuid::Uuid> {
        // The stage of an update or a merge holds no whole rows: its statement stamps them.
        let is_stamped = self.table().is_some_and(|table| table.is_stamped)
            && !matches!(self.verb, Verb::Change(_) | Verb::Merge(_));
        is_stamped.then_some(run.id)
    }

    /// The encodings of the columns that are copied: the query's, and then that of the `stamp`.
    fn encodings_with(&self, stamp: Option<uuid::Uuid>) -> Vec<Encoding> {
        let mut encodings = self.encodings.clone();
        if stamp.is_some() {
            encodings.push(stamp_encoding());
        }
        encodings
    }

    /// The column of the target that each of the query's goes into, for a dry run.
    pub(crate) fn mapping(&self, rows: &Schema) -> Vec<String> {
        let line = |(field, encoding): (&Arc<Field>, &Encoding)| {
            format!(
                "{} -> {} {}",
                field.name(),
                encoding.name.as_str(),
                encoding.sql_type
            )
        };
        rows.fields()
            .iter()
            .zip(&self.encodings)
            .map(line)
            .collect()
    }
}

/// The encoding of the column [`STAMP`]. It comes after the query's columns, and the encoder fills
/// it with the run's id.
fn stamp_encoding() -> Encoding {
    Encoding {
        name: Ident::new(STAMP),
        sql_type: "uuid".to_owned(),
        wire_type: PgType::Uuid,
        is_parsed_by_server: false,
        arrives_as: None,
        never_null: None,
    }
}

impl fmt::Display for PostgresTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match &self.verb {
            Verb::Append(_) => "append to",
            Verb::Upsert(_) => "upsert into",
            Verb::Overwrite(_) => "overwrite",
            Verb::Create(_) => "create",
            Verb::Change(change) if change.edit.act() == Act::Delete => "delete from",
            Verb::Change(_) => "update",
            Verb::Merge(_) => "merge into",
        };
        write!(f, "{verb} {}", self.name.plain(&self.database))
    }
}

#[async_trait]
impl Target for PostgresTarget {
    fn name(&self) -> String {
        self.name.plain(&self.database)
    }

    async fn before_reading(&self, context: &TaskContext) -> Result<()> {
        match &self.verb {
            Verb::Overwrite(overwrite) => {
                let run = PostgresRun::of(context)?;
                overwrite
                    .before_reading(&run, &run.database(&self.database)?)
                    .await
            }
            _ => match &self.seen {
                Some(seen) => seen.note(&self.database, context).await,
                None => Ok(()),
            },
        }
    }

    async fn open(&self, _: SchemaRef, context: &TaskContext) -> Result<Box<dyn Sink>> {
        let run = PostgresRun::of(context)?;
        let database = run.database(&self.database)?;
        let transaction = if self.is_parallel() {
            Transaction::with_store(&run, &database).await?
        } else {
            Transaction::of(&run, &database).await?
        };
        let rejects = Arc::clone(&StatementContext::of(context)?.rejects);
        let Some(table) = self.table() else {
            return self.start(run, transaction, rejects).await;
        };
        let access = match &self.verb {
            Verb::Overwrite(overwrite) => overwrite.first_access(&run),
            _ => Access::Write,
        };
        let connection = Arc::clone(&transaction.connection);
        table.lock(&connection, access).await?;
        // No row is sent before both have ended.
        after_check(
            table.check_unchanged(&connection),
            self.start(run, transaction, rejects),
        )
        .await
    }
}

impl PostgresTarget {
    /// Does all that comes before the first row. The table, if it exists, must be locked.
    async fn start(
        &self,
        run: Arc<PostgresRun>,
        transaction: Arc<Transaction>,
        rejects: Arc<Rejects>,
    ) -> Result<Box<dyn Sink>> {
        // The rows that a probe has dropped may count on rows of the table, unrecorded.
        let has_unseen_matches = self
            .input
            .probe
            .as_ref()
            .is_some_and(|own| own.drops_matches && own.dropped_rows() > 0);
        let write = PlannedWrite {
            name: &self.name,
            table: self.table(),
            act: self.act(),
            matched_on: match &self.verb {
                Verb::Upsert(upsert) if upsert.rule.partial.is_none() => &upsert.rule.keys,
                _ => &[],
            },
            input_bytes: self.input.bytes,
            checkpoints: self.input.checkpoints,
            reads_target: self.input.reads_target || has_unseen_matches,
        };
        let recording = Recording::begin(&run, &transaction, write).await?;
        let stamp = self.stamp(&run);
        let filled = run.filled_stage.lock().take();
        let seen = match &self.seen {
            Some(seen) => seen.send(&run, &transaction).await?,
            None => None,
        };
        let writer = Arc::new(Writer {
            seen,
            search: self.search,
            rejects,
            recording,
            sequence: self.input.sequence.clone(),
            is_delivery: self.input.is_delivery,
            run,
            database: Arc::clone(&transaction.database),
            transaction,
            shown: self.name.plain(&self.database),
            encodings: self.encodings_with(stamp).into(),
            distinct: match &self.verb {
                Verb::Upsert(upsert) if filled.is_none() => upsert.distinct(&self.encodings),
                Verb::Merge(plan) if filled.is_none() => plan.distinct(&self.encodings),
                _ => DistinctKeys::default(),
            },
            filled,
        });
        let (copy, finalize) = match &self.verb {
            Verb::Append(append) => append.open(&writer).await?,
            Verb::Upsert(upsert) => upsert.open(&writer).await?,
            Verb::Overwrite(overwrite) => overwrite.open(&writer).await?,
            Verb::Create(create) => create.open(&writer, &self.name).await?,
            Verb::Change(change) => change.open(&writer).await?,
            Verb::Merge(plan) => plan.open(&writer).await?,
        };
        Ok(Box::new(OpenTarget {
            writer,
            stamp,
            absence: self.input.absence,
            probe: self.input.probe.clone(),
            copy,
            finalize: Some(finalize).into(),
        }))
    }
}

/// A write whose `COPY` has begun.
struct OpenTarget {
    writer: Arc<Writer>,
    /// The run's id, for a last column that the query does not have.
    stamp: Option<uuid::Uuid>,
    absence: Option<Absence>,
    probe: Option<Arc<Probe>>,
    copy: CopyIn,
    /// Taken when the write is finished.
    finalize: parking_lot::Mutex<Option<Finalizer>>,
}

#[async_trait]
impl Sink for OpenTarget {
    async fn write(&self, batches: Batches) -> Result<u64> {
        let writer = Arc::clone(&self.writer);
        let batches = batches
            .inspect_ok(move |batch| writer.distinct.see(batch))
            .boxed();
        self.copy
            .send(
                batches,
                &self.writer.encodings,
                self.stamp,
                &self.writer.rejects,
            )
            .await
    }

    async fn finish(&self, sent: u64, rejects: &Rejects) -> Result<TargetCounts> {
        let copied = Copied {
            sent,
            stored: self.copy.finish().await?,
        };
        let check_absence = || match self.absence {
            Some(absence) => absence.check(&self.writer, sent, rejects.rows()),
            None => Ok(()),
        };
        check_absence()?;
        let finalize = self.finalize.lock().take();
        let finalize = finalize.ok_or_else(|| Error::internal("a write was finished twice"))?;
        let mut counts = finalize(Arc::clone(&self.writer), copied).await?;
        let dropped = self.probe.as_ref().map_or(0, |probe| probe.dropped_rows());
        counts.unchanged += dropped;
        // The server may have refused some rows since.
        check_absence()?;
        if let Some(seen) = &self.writer.seen {
            self.writer.transaction.connection.send(seen.removal());
        }
        self.writer
            .recording
            .end(sent + dropped, counts.written())
            .await?;
        if rejects.rows() > 0 {
            let Writer {
                run,
                transaction,
                shown,
                ..
            } = &*self.writer;
            let located = |Reject { reason, row }| Reject {
                reason: run.record_files.locate(reason),
                row,
            };
            let rejects = rejects.take()?.map(|reject| reject.map(located));
            transaction.add_rejects(shown, rejects).await?;
        }
        Ok(counts)
    }
}
