//! A table that is new under an old name: it was restored, swapped for a copy, or made again.
//!
//! Progress belongs to a table's OID, so the new table has none. Loading everything again would
//! double the rows of a copy, and keeping the old progress would lose those that a backup lacks.

use std::sync::Arc;

use super::{Purpose, Resume};
use crate::checkpoint::{CheckpointStore, Claim, Namesake, Namesakes, SourceNote, Unit};
use crate::plan::memo::Memo;
use crate::postgres::{Database, Table};
use crate::run::counted;
use crate::source::Source;
use crate::{Error, Result};

/// A table that is a target.
pub(in crate::plan) struct TargetTable {
    pub(in crate::plan) database: Arc<Database>,
    /// `None` if the write makes it.
    pub(in crate::plan) table: Option<Arc<Table>>,
    pub(in crate::plan) namesakes: Arc<dyn Namesakes>,
}

impl TargetTable {
    /// Notes that a statement has made the table, or replaced its rows, from these checkpointed
    /// `sources`, each with the statement's signature. `verdict` says what that means for the
    /// progress of earlier tables of its name.
    pub(in crate::plan) async fn note_filled(
        &self,
        store: &dyn CheckpointStore,
        sources: Vec<(&Source, i64)>,
        verdict: Option<&str>,
    ) -> Result<()> {
        // A table that has nothing to do with checkpoints needs no notes, and no right to them.
        if sources.is_empty() && self.namesakes.namesakes().await?.is_empty() {
            return Ok(());
        }
        let table = self.namesakes.noted_name().await?;
        let names = sources
            .iter()
            .filter_map(|(source, statement)| Some((source.progress_name()?, *statement)));
        let names = names.chain(verdict.map(|verdict| (verdict.to_owned(), 0)));
        let note = |(source, statement)| SourceNote {
            source,
            table: table.clone(),
            statement,
        };
        let notes: Vec<SourceNote> = names.map(note).collect();
        store.add_notes(&notes).await
    }
}

/// What is known of where a new table's rows come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// From the last table of its name.
    Heir,
    /// pramen has made the table, so it is no backup.
    Made,
    Unknown,
}

/// What a table gets from the earlier tables of its name, for one source.
#[derive(Default)]
pub(super) struct Succession {
    /// The units that it has taken over.
    pub(super) taken: Vec<Claim>,
    /// [`SourceNote::AFRESH`] or [`SourceNote::HEIR`], if that holds for all sources.
    pub(super) verdict: Option<&'static str>,
}

/// Gives `target` the progress of its predecessor if it has that table's rows, and none if it is
/// empty. Otherwise it fails, unless pramen has made the table.
pub(super) async fn succeed(
    resume: &Resume<'_>,
    target: &TargetTable,
    origin: Origin,
) -> Result<Succession> {
    let is_heir = origin == Origin::Heir;
    let afresh = Succession {
        taken: Vec::new(),
        verdict: Some(SourceNote::AFRESH),
    };
    let TargetTable { database, .. } = target;
    let context = resume.context;
    let Some(table) = &target.table else {
        return Ok(afresh);
    };
    let namesakes = target.namesakes.namesakes().await?;
    if namesakes.is_empty() {
        return Ok(afresh);
    }
    if resume.has_progress().await? {
        return Ok(Succession::default());
    }
    // A dry run's own DDL may have made the table, and then nothing can be asked of its rows.
    let is_real = context.is_readable(database, &table.name, table).await?;
    if !is_heir && (!is_real || database.is_empty(&context.postgres, table).await?) {
        return Ok(afresh);
    }
    let Some((old, units)) = predecessor(resume, target, &namesakes).await? else {
        return Ok(Succession::default());
    };

    let mut verdict = None;
    if !is_heir && resume.purpose != Purpose::Reset {
        match old.oid {
            Some(oid) if database.has_rows_of(&context.postgres, table, oid).await? => {}
            _ if origin == Origin::Made => return Ok(afresh),
            _ => return Err(undecided(resume, table, &database.name, units.len())),
        }
        verdict = Some(SourceNote::HEIR);
        context.run.events.notice(format!(
            "{} has all the rows of the table that had its name, and so keeps its progress",
            resume.target
        ));
    }
    let keys = Memo::keys(&resume.source.progress_name().unwrap_or_default());
    let mut memos = target.namesakes.units_of(old, Memo::CHECKPOINT).await?;
    memos.retain(|memo| keys.contains(&memo.key));
    let taken = vec![
        Claim::new(resume.checkpoint(), units),
        Claim::new(Memo::CHECKPOINT, memos),
    ];
    if resume.may_write() {
        for claim in &taken {
            resume.store.adopt(claim).await?;
        }
    }
    Ok(Succession { taken, verdict })
}

/// The latest of `namesakes` that had progress for the source, with its files. `None` if a later
/// one had started over.
async fn predecessor<'a>(
    resume: &Resume<'_>,
    target: &TargetTable,
    namesakes: &'a [Namesake],
) -> Result<Option<(&'a Namesake, Vec<Unit>)>> {
    let own_name = resume.source.progress_name().unwrap_or_default();
    for namesake in namesakes {
        let units = target.namesakes.units_of(namesake, resume.checkpoint());
        let units = resume.own_files(units.await?);
        if !units.is_empty() {
            return Ok(Some((namesake, units)));
        }
        let mut noted = namesake.sources.iter();
        if noted.any(|source| *source == own_name || source == SourceNote::AFRESH) {
            break;
        }
    }
    Ok(None)
}

fn undecided(resume: &Resume<'_>, table: &Table, database: &str, files: usize) -> Error {
    let source = &resume.source.name;
    let reset = format!(
        "RESET CHECKPOINT {source} FOR {}",
        table.name.plain(database)
    );
    Error::invalid(format!(
        "{} is a new table under an old name, and its rows do not show whether it has the {} of \
         `{source}` that the old one loaded",
        resume.target,
        counted(files as u64, "file")
    ))
    .with_help(format!(
        "run one of these once:\n\
         if it has them all: {reset} WHERE false\n\
         if it lacks some: {reset} WHERE path IN (...)\n\
         if it has none: {reset}"
    ))
}
