//! Making and dropping spools, and storing a query's rows in one.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use datafusion::arrow::datatypes::DataType;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use futures::{FutureExt, StreamExt, TryStreamExt};
use pramen_core::Rejects;
use pramen_core::text::ExtensionType;
use pramen_udfs::calls_models;

use super::Session;
use super::definitions::{Relation, define};
use super::planner::Planner;
use super::runs::{Attempt, without_restart};
use super::standing::Consumed;
use super::statements::query_statement;
use super::tracker::Tracker;
use crate::checkpoint::{CheckpointStore, Claim, Unit};
use crate::plan::{branches, lineage};
use crate::run::counted;
use crate::run::scan::{scans_of, with_scans};
use crate::run::stream::{Batches, cores};
use crate::source::{FileScan, Source};
use crate::spool::{Spool, SpoolProgress, Writer};
use crate::sql::{IfExists, References, Write};
use crate::{Cause, Error, Options, Result};

/// Small files whose rows wait for a model are worked on side by side.
const FILES_AT_ONCE_WITH_MODELS: usize = 32;

/// A store that is ready to run.
pub(super) struct Planned {
    pub(super) query: Arc<dyn ExecutionPlan>,
    state: SessionState,
    /// In place of `query` for the first file that the spool ever stores, if a `UNION` has rows of
    /// its own.
    first_query: Option<Arc<dyn ExecutionPlan>>,
    /// With a checkpointed source, the files to store.
    files: Option<(Arc<SpoolProgress>, Vec<Claim>)>,
}

/// Whether `progress` has any file of the checkpointed sources that `planner` reads.
async fn has_stored_files(progress: &SpoolProgress, planner: &Planner<'_>) -> Result<bool> {
    let sources: Vec<Arc<Source>> = planner
        .sources()
        .map(|(_, source)| Arc::clone(source))
        .collect();
    for source in sources {
        let Some(checkpoint) = &source.checkpoint else {
            continue;
        };
        let loaded = progress.loaded(&checkpoint.name).await?;
        let covers = source.location.covers();
        if loaded
            .keys()
            .any(|key| !checkpoint.name.is_empty() || covers(key))
        {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Session {
    pub(super) fn spool(&self, name: &str) -> Result<Arc<Spool>> {
        match self.definitions.relations.get(name) {
            Some(Relation::Spool(spool)) => Ok(Arc::clone(spool)),
            _ => Err(
                Error::invalid(format!("there is no spool `{name}` in this job"))
                    .with_help("CREATE SPOOL makes one, or opens the one that is there"),
            ),
        }
    }

    pub(super) async fn create_spool(
        &mut self,
        name: &str,
        options: Options,
        attempt: &Attempt<'_>,
    ) -> Result<()> {
        let spool = Spool::try_new(&self.spools, name, options)?;
        let if_exists = if self.spool(name).is_ok() {
            IfExists::Replace
        } else {
            IfExists::Fail
        };
        define(
            &mut self.definitions.relations,
            name,
            Relation::Spool(Arc::clone(&spool)),
            if_exists,
        )?;
        if attempt.imagined.is_some() {
            Ok(())
        } else {
            spool.create().await
        }
    }

    pub(super) async fn drop_spool(
        &mut self,
        name: &str,
        if_exists: bool,
        cascade: bool,
        attempt: &Attempt<'_>,
    ) -> Result<()> {
        let spool = Spool::try_new(&self.spools, name, Options::default())?;
        if attempt.imagined.is_some() {
            self.events.progress(format!("would drop {spool}"));
        } else if !attempt.is_done_already && (!if_exists || spool.exists()?) {
            let lost = spool.remove(cascade).await?;
            if lost > 0 {
                self.events.notice(format!(
                    "dropped {spool}, and the {} that it held",
                    counted(lost, "row")
                ));
            }
        }
        self.definitions
            .relations
            .retain(|own, relation| own != name || !matches!(relation, Relation::Spool(_)));
        Ok(())
    }

    /// The progress of the run's next statement that stores these `sources`.
    fn spool_progress(
        spool: &Arc<Spool>,
        sources: Vec<String>,
        attempt: &Attempt,
        will_run: bool,
    ) -> Arc<SpoolProgress> {
        let (mut turns, keys) = (
            attempt.run.turns.lock(),
            sources
                .into_iter()
                .map(|source| (spool.name.clone(), source)),
        );
        let turn = keys
            .clone()
            .filter_map(|key| turns.get(&key).copied())
            .max()
            .unwrap_or(0);
        turns.extend(keys.filter(|_| will_run).map(|key| (key, turn + 1)));
        Arc::new(SpoolProgress {
            spool: Arc::clone(spool),
            turn,
        })
    }

    /// Nothing if there are no new files.
    pub(super) async fn plan_store(
        &self,
        spool: &Arc<Spool>,
        (write, references): (&Write, &References),
        attempt: &Attempt<'_>,
        will_run: bool,
    ) -> Result<Option<Planned>> {
        let mut planner = Planner::new(self, attempt, query_statement(&write.query), references)?
            .with_hosts_sources()
            .await
            .in_order();
        let progress = Self::spool_progress(spool, planner.checkpoints(), attempt, will_run);
        let tracker = planner
            .has_checkpoints()
            .then(|| Tracker::of_spool(&progress, attempt));
        if let Some(tracker) = &tracker {
            if !planner.is_driven_by_checkpoints() {
                return Err(Error::invalid(
                    "a spool stores a checkpointed source file by file, so the other side of this \
                     UNION would be stored with each",
                )
                .with_help("store it with an INSERT of its own"));
            }
            planner.choose_files(tracker).await?;
            if !planner.has_due_files() {
                return Ok(None);
            }
        }
        // Where a fraction will go is not known yet, so it keeps its digits as they were written.
        let keep_digits = |plan: &LogicalPlan| {
            let types = plan.schema().fields().iter().map(|field| field.data_type());
            Ok(types
                .map(|own| (*own == DataType::Float64).then(|| ExtensionType::Numeric.field("")))
                .collect())
        };
        let logical = planner.logical(Some(&keep_digits)).await?;
        lineage::check_incremental(&logical, &|table| planner.is_checkpointed(table))?;
        let per_file =
            branches::without_own_rows(&logical, &|table| planner.is_checkpointed(table))?;
        let mut first_query = None;
        if per_file.is_some() && !has_stored_files(&progress, &planner).await? {
            first_query = Some(planner.physical(logical.clone()).await?.0);
        }
        let (query, state) = planner.physical(per_file.unwrap_or(logical)).await?;
        let claims = tracker
            .filter(|_| will_run)
            .map(|tracker| tracker.progress(attempt, &query))
            .transpose()?;
        Ok(match claims {
            Some((_, false)) => None,
            _ => Some(Planned {
                query,
                state,
                first_query,
                files: claims.map(|(claims, _)| (progress, claims.claims)),
            }),
        })
    }

    pub(super) async fn store(
        &self,
        name: &str,
        write: (&Write, &References),
        attempt: &mut Attempt<'_>,
    ) -> Result<()> {
        let (spool, run) = (self.spool(name)?, Arc::clone(&attempt.run));
        if attempt.imagined.is_none() {
            spool.expire(&run).await?;
        }
        let planned = self.plan_store(&spool, write, attempt, true).await?;
        let Some(planned) = planned.filter(|_| !attempt.is_done_already) else {
            attempt.tally.has_skipped = true;
            return Ok(());
        };
        let is_guessed =
            |scan: &Arc<FileScan>| scan.source.is_text() && !scan.source.declares_columns();
        let are_types_guessed = scans_of::<FileScan>(&planned.query).iter().any(is_guessed);
        let is_drainer = attempt.part.pass.drained_spools().contains(name);
        let writer = Writer::try_new(
            &spool,
            &run.run,
            planned.query.schema(),
            are_types_guessed,
            is_drainer,
        )
        .await?;
        if attempt.imagined.is_some() {
            self.events.progress(format!("would store in {spool}"));
            return self.rehearse(planned.query, planned.state, attempt).await;
        }
        writer.begin().await?;
        let (rejects, before) = (Arc::new(Rejects::default()), *run.counts.lock());
        let stored = match &planned.files {
            Some(files) => {
                self.store_files(&writer, &planned, files, attempt, &rejects)
                    .await
            }
            None => {
                self.store_batches(&writer, &planned, attempt, &rejects)
                    .await
            }
        };
        writer.report();
        run.drop_rejects(&rejects);
        stored?;
        attempt.tally.has_stored = true;
        self.events.progress(format!(
            "store in {spool}: {}",
            run.counts.lock().rows_since(&before)
        ));
        Ok(())
    }

    fn rows_of(
        &self,
        query: Arc<dyn ExecutionPlan>,
        planned: &Planned,
        attempt: &Attempt,
        rejects: &Arc<Rejects>,
    ) -> Result<Batches> {
        Ok(self
            .start(query, planned.state.clone(), attempt, rejects)?
            .err_into()
            .boxed())
    }

    async fn store_batches(
        &self,
        writer: &Arc<Writer>,
        planned: &Planned,
        attempt: &Attempt<'_>,
        rejects: &Arc<Rejects>,
    ) -> Result<()> {
        let rows = self.rows_of(Arc::clone(&planned.query), planned, attempt, rejects)?;
        let stage = |rows| Arc::clone(writer).stage(futures::stream::iter([Ok(rows)]).boxed());
        let mut staged = writer
            .in_portions(rows)
            .map_ok(stage)
            .try_buffered(if writer.has_ceiling() { 1 } else { 2 });
        let mut has_stored = false;
        // Starting the run over would store the first batches twice.
        while let Some(staged) = staged.try_next().await.map_err(|error| {
            if has_stored {
                without_restart(error)
            } else {
                error
            }
        })? {
            writer.admit(staged, None).await?;
            has_stored = true;
        }
        Consumed::of(&attempt.run).add(&planned.query, true);
        Ok(())
    }

    async fn store_files(
        &self,
        writer: &Arc<Writer>,
        planned: &Planned,
        (progress, claims): &(Arc<SpoolProgress>, Vec<Claim>),
        attempt: &Attempt<'_>,
        rejects: &Arc<Rejects>,
    ) -> Result<()> {
        let units: Vec<(&str, &Unit)> = claims
            .iter()
            .flat_map(|claim| claim.units.iter().map(|unit| (claim.name.as_str(), unit)))
            .collect();
        let stage = async |number: usize| {
            let (checkpoint, unit) = units[number];
            let query = planned
                .first_query
                .as_ref()
                .filter(|_| number == 0)
                .unwrap_or(&planned.query);
            let query = with_scans(query, |scan: &FileScan| scan.of_unit(checkpoint, unit))?;
            let rows = self.rows_of(Arc::clone(&query), planned, attempt, rejects)?;
            Ok::<_, Error>((
                Arc::clone(writer).stage(rows).await?,
                progress.receipt(checkpoint, unit.clone()),
                query,
            ))
        };
        let at_once = match (writer.has_ceiling(), calls_models(&planned.query)) {
            (true, _) => 1,
            (_, true) => FILES_AT_ONCE_WITH_MODELS,
            _ => 2 * cores(),
        };
        let mut staged = futures::stream::iter(0..units.len())
            .map(|number| stage(number).boxed())
            .buffered(at_once);
        for left in (1..=units.len()).rev() {
            let admit = async {
                let Some((rows, receipt, query)) = staged.try_next().await? else {
                    return Ok(());
                };
                writer
                    .admit(rows, Some(receipt))
                    .await
                    .map(|()| Consumed::of(&attempt.run).add(&query, true))
            };
            match admit.await {
                Err(error) if error.is_caused_by(Cause::SpoolFull) && writer.defers() => {
                    self.events.notice(format!(
                        "{}; {} for the next pass",
                        error.message(),
                        counted(left as u64, "file") + " left"
                    ));
                    attempt.part.pass.has_backlog.store(true, Ordering::Relaxed);
                    break;
                }
                admitted => admitted.map_err(|error| error.at(&units[units.len() - left].1.key))?,
            }
        }
        Ok(())
    }
}
