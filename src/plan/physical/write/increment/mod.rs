//! Planning the query of a write that sees only a part of its input: the new files of its
//! checkpointed sources, a delivery of a spool, or what the run has staged in a table.
//!
//! [`crate::plan::increment`] says what the query needs. Here the earlier files are found, the
//! statements around the write are taken into account, and the target gets its guard.

mod deletes;
mod earlier;
mod restaging;
mod staging;

use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};

use self::deletes::Deletes;
pub(super) use self::restaging::note_empty_stage;
use self::staging::Staging;
use super::effect::Storage;
use super::mirror::{cannot_mirror, path_columns};
use super::{TargetPlanner, Work};
use crate::plan::branches;
use crate::plan::increment::{
    Decision, Effect, Files, Ranking, Strategy, checkpointed_table, decide, files_in, over_files,
};
use crate::plan::physical::PhysicalPlanner;
use crate::plan::physical::query::{PhysicalQuery, QueryPlanner};
use crate::plan::statement::WritePlan;
use crate::plan::tracker::Tracker;
use crate::postgres::write::{Clash, Guard, Rank};
use crate::run::scan::scans_of;
use crate::source::FileScan;
use crate::sql::{Destination, Verb};
use crate::{Error, Result};

/// A query that must have no rows, or else the write would leave its target wrong.
pub(crate) struct Check {
    pub(crate) query: PhysicalQuery,
    pub(crate) error: Error,
}

/// A write's query, over the files that it needs.
pub(super) struct Increment {
    pub(super) plan: LogicalPlan,
    /// The plan before it was cut down to some groups, in which columns can be traced.
    pub(super) as_written: LogicalPlan,
    /// What it reads, and why; `None` if no checkpoint has a bearing on that.
    pub(super) reason: Option<&'static str>,
    pub(super) check: Option<Check>,
    /// It has work even if it reads no new file, because rows have been deleted for it to put back.
    pub(super) follows_delete: bool,
    guard: Option<Guard>,
    /// It needs rows that no file has any more.
    lacks_earlier_rows: bool,
    /// Its rows are right even if an earlier file is gone.
    may_miss_files: bool,
    /// A key that the target lacks shows that no earlier file had a part of its group.
    is_told_by_key: bool,
}

/// Plans the query of one write.
pub(super) struct IncrementPlanner<'a> {
    planner: &'a PhysicalPlanner<'a>,
    write: &'a WritePlan,
    target: &'a dyn TargetPlanner,
    /// Set if the write goes on from what its target has loaded.
    tracker: Option<&'a Tracker>,
    staging: Staging,
    deletes: Deletes,
}

impl<'a> IncrementPlanner<'a> {
    pub(super) async fn try_new(
        planner: &'a PhysicalPlanner<'a>,
        write: &'a WritePlan,
        target: &'a dyn TargetPlanner,
        tracker: Option<&'a Tracker>,
    ) -> Result<Self> {
        let staging = Staging::of(planner);
        Ok(Self {
            planner,
            write,
            target,
            tracker: tracker.filter(|tracker| !tracker.replaces_target),
            deletes: Deletes::before(planner, write, &staging).await?,
            staging,
        })
    }

    /// Whether the write has nothing to do unless there are new files.
    pub(super) fn needs_new_files(&self) -> bool {
        self.tracker.is_some()
            && self.write.query.is_driven_by_checkpoints()
            && !self.replaces_slice()
    }

    pub(super) fn replaces_slice(&self) -> bool {
        !self.deletes.slices.is_empty()
    }

    /// Whether the run has deleted rows by a query's keys, which this write may be meant to bring
    /// back.
    pub(super) fn follows_delete_by_keys(&self) -> bool {
        self.deletes.has_driven && self.deletes.has_any && self.write.verb.inserts()
    }

    pub(super) async fn plan(&self, query: &mut QueryPlanner<'_>) -> Result<Increment> {
        self.check_sees_all_rows()?;
        if let Some(tracker) = self.tracker
            && !self.deletes.slices.is_empty()
        {
            return self.replace_slice(query, tracker).await;
        }
        let plan = self.logical(query).await?;
        self.staging.check(
            self.write,
            self.replaces_slice(),
            self.deletes.has_any,
            &plan,
        )?;
        let is_passing = self.staging.is_passed_to(&self.write.query);
        if self.tracker.is_none() && self.write.query.delivery.is_none() && !is_passing {
            let reads_all = self.write.query.has_checkpoints();
            let reason = "reads all the files: it replaces all that its target holds";
            return Ok(Increment::new(plan, reads_all.then_some(reason)));
        }
        let effect = self.effect(&plan)?;
        let mut decision = self.target.accept(self.decide(&plan, &effect)?)?;
        if let Some(tracker) = self.tracker
            && self.must_refill(tracker, &plan, &decision, &effect)?
        {
            query.select_earlier_files(query.earlier_files(tracker).await?);
            let reason =
                "reads all the files: others may have the keys of the rows that it removes";
            let mut increment = Increment::new(self.logical(query).await?, Some(reason));
            increment.follows_delete = true;
            increment.may_miss_files = decision.strategy == Strategy::NewRows;
            return Ok(increment);
        }
        let plan = self
            .without_own_rows(query, plan, &decision, &effect)
            .await?;
        let mut increment = Increment::new(plan, Some(reason(&decision.strategy)));
        increment.guard = self.guard(&increment.plan, &decision, &effect)?;
        if let Effect::Replaces(keyed) | Effect::KeepsFirst(keyed) = &effect {
            let keeps_every_key = match &self.write.verb {
                Verb::Merge(merge) => merge.keeps_every_key(),
                verb => matches!(verb, Verb::Upsert(..)),
            };
            increment.is_told_by_key = keeps_every_key && decision.is_told_by(&keyed.key);
        }
        if self.tracker.is_some() && decision.may_miss_latest_rows(&effect) {
            // Where a file is gone, the table's own rows still guard the keys that it has.
            decision.strategy = Strategy::WholeGroups;
            increment.reason = Some(WHOLE_GROUPS);
            increment.may_miss_files = true;
        }
        if self.write.query.delivery.is_some() && decision.shape.has_totals() {
            // One run's rows may come in several deliveries, so no key is sure to be new.
            increment.is_told_by_key = false;
        }
        match (&decision.strategy, self.tracker) {
            (Strategy::NewRows | Strategy::EachRunsPart | Strategy::LatestRows(_), _) => {}
            (_, None) => increment.lacks_earlier_rows = true,
            (_, Some(tracker)) => {
                self.add_earlier_files(query, tracker, decision, &effect, &mut increment)
                    .await?;
            }
        }
        Ok(increment)
    }

    /// Fails if the write acts on the rows that its query lacks, and sees only a part of its input.
    fn check_sees_all_rows(&self) -> Result<()> {
        let query = &self.write.query;
        let sees_part =
            self.tracker.is_some() || query.delivery.is_some() || self.staging.is_passed_to(query);
        if !sees_part || !self.write.verb.acts_on_absence() {
            return Ok(());
        }
        Err(Error::invalid(
            "this statement changes the rows that its query lacks, but the query has only the rows \
             that are new in this run",
        )
        .with_help("read the whole of the input, through a source without `checkpoint`"))
    }

    async fn logical(&self, query: &QueryPlanner<'_>) -> Result<LogicalPlan> {
        let targets = |plan: &LogicalPlan| self.target.target_fields(plan);
        self.target.prepare(query.logical(Some(&targets)).await?)
    }

    /// Whether the write must read all the files, because the run deletes the rows of some, and rows
    /// of others may take their place. Fails if even that would not give the rows of a rebuild.
    fn must_refill(
        &self,
        tracker: &Tracker,
        plan: &LogicalPlan,
        decision: &Decision,
        effect: &Effect,
    ) -> Result<bool> {
        let Some(mirrored) = tracker.sources.iter().find(|own| own.checkpoint.mirrors()) else {
            return Ok(false);
        };
        let is_by_file = decision.shape.groups().is_none() || decision.is_within_files;
        match effect {
            Effect::Appends | Effect::Reloads(_) if is_by_file => Ok(false),
            Effect::Replaces(keyed) | Effect::KeepsFirst(keyed) => {
                let paths = path_columns(plan, &self.target.storage(plan)?)?;
                let has_path_in_key = paths.iter().any(|own| keyed.key.contains(&own.index));
                Ok(tracker.removes_rows() && !(is_by_file && has_path_in_key))
            }
            _ => Err(cannot_mirror(
                &mirrored.source,
                "this write's rows depend on several files",
            )),
        }
    }

    fn effect(&self, plan: &LogicalPlan) -> Result<Effect> {
        let storage = self.target.storage(plan)?;
        let mut effect = self.target.effect(&storage);
        match &mut effect {
            Effect::Replaces(keyed) => {
                keyed.has_delete = self.deletes.has_driven;
                keyed.loses_rows = self.deletes.has_any
                    || self.deletes.has_later
                    || self.write.verb.deletes()
                    || self.write.verb.may_skip_newer_rows();
                // The rows that an UPDATE meets have values of their own, which rank no file's row.
                let is_update = !self.write.verb.inserts();
                if is_update && self.write.query.delivery.is_none() {
                    keyed.comparable.clear();
                }
            }
            Effect::Appends if let Some(key) = self.deletes.reloaded_key(&storage) => {
                effect = Effect::Reloads(key);
            }
            _ => {}
        }
        Ok(effect)
    }

    fn is_input(&self, scan: &TableScan) -> bool {
        let query = &self.write.query;
        if self.tracker.is_some() {
            checkpointed_table(scan).is_some()
        } else {
            query.delivery_of(&scan.table_name).is_some()
                || self.staging.is_passing(query, &scan.table_name)
        }
    }

    fn decide(&self, plan: &LogicalPlan, effect: &Effect) -> Result<Decision> {
        let tables = files_in(plan)?;
        let is_file_column = |key: &Expr| {
            let mut tables = tables.iter();
            tables.any(|(name, table)| {
                earlier::is_of(key, name)
                    && table.is_file_column(key)
                    && !table.selection().has_grown_files()
            })
        };
        decide(plan, &|scan| self.is_input(scan), &is_file_column, effect)
    }

    /// `plan` without the rows that a `UNION` has of its own, if an earlier run has added those.
    async fn without_own_rows(
        &self,
        query: &QueryPlanner<'_>,
        plan: LogicalPlan,
        decision: &Decision,
        effect: &Effect,
    ) -> Result<LogicalPlan> {
        let own = &self.write.query;
        let adds_rows = matches!(
            effect,
            Effect::Appends | Effect::Combines | Effect::Reloads(_)
        );
        // A spool and a drain have their own rules for such rows.
        let is_by_parts =
            matches!(self.write.target, Destination::Spool(_)) || own.delivery.is_some();
        if !decision.shape.has_own_rows || !adds_rows || is_by_parts {
            return Ok(plan);
        }
        let Some(tracker) = self.tracker.filter(|_| own.reads_only_checkpoints()) else {
            return Err(Error::invalid(
                "the other side of this UNION would be added again by each run",
            )
            .with_help("give it a statement of its own, or use INSERT OR REPLACE"));
        };
        let sees_only_new = matches!(
            decision.strategy,
            Strategy::NewRows | Strategy::EachRunsPart
        );
        if !sees_only_new || query.earlier_files(tracker).await?.is_empty() {
            return Ok(plan);
        }
        let without = branches::without_own_rows(&plan, &|table| own.is_checkpointed(table))?;
        Ok(without.unwrap_or(plan))
    }

    /// What the target must do about the rows that it has already.
    fn guard(
        &self,
        plan: &LogicalPlan,
        decision: &Decision,
        effect: &Effect,
    ) -> Result<Option<Guard>> {
        let storage = self.target.storage(plan)?;
        let ranks = |rankings: &[Ranking]| -> Vec<Rank> {
            rankings
                .iter()
                .filter_map(|own| storage.rank(own))
                .collect()
        };
        let clash = match (&decision.strategy, effect) {
            (Strategy::LatestRows(order), Effect::Replaces(_)) => {
                return Ok(Some(Guard::KeepsBetter(ranks(order))));
            }
            (Strategy::LatestRows(order), Effect::KeepsFirst(_)) => Clash::IsBetter(ranks(order)),
            (Strategy::WholeGroups, Effect::KeepsFirst(_)) => {
                Clash::Differs(decision.changing_columns())
            }
            _ => return Ok(None),
        };
        let reason = Error::invalid("the new files give it other values, which would be dropped")
            .with_help("use INSERT OR REPLACE, or ON CONFLICT ... DO UPDATE");
        Ok(Some(Guard::Refuses { clash, reason }))
    }

    /// Plans the query again, with the earlier files that may hold a part of the new files' groups.
    async fn add_earlier_files(
        &self,
        query: &mut QueryPlanner<'_>,
        tracker: &Tracker,
        mut decision: Decision,
        effect: &Effect,
        increment: &mut Increment,
    ) -> Result<()> {
        let mut reload = None;
        if let Effect::Reloads(key) = effect {
            let own = self.reload(tracker, &increment.plan, key, &mut decision);
            reload = Some(own.await?);
            increment.follows_delete = true;
        }
        let all = query.earlier_files(tracker).await?;
        // A changed file has also left the groups that only its old rows were in.
        let keeps_all_groups =
            tracker.reloads_files() && decision.strategy == Strategy::WholeGroups;
        if keeps_all_groups {
            decision.keep_all_groups();
        }
        let needed = earlier::needed(&self.planner.state, &increment.plan, &decision, all).await?;
        if needed.is_empty() {
            return Ok(());
        }
        query.select_earlier_files(needed);

        // The earlier files may have values that call for wider types.
        let plan = self.logical(query).await?;
        let decision = self.decide(&plan, effect)?;
        let Some(groups) = decision.shape.groups() else {
            return Err(Error::internal("a query has lost its groups"));
        };
        if let Some(reload) = reload {
            increment.check = Some(reload.check(query, &plan).await?);
            increment.plan = reload.only_deleted(plan)?;
            return Ok(());
        }
        increment.plan = match decision.strategy {
            Strategy::UnseenGroups => groups.only_unseen(plan)?,
            Strategy::SeparateGroups => {
                increment.check = Some(Check {
                    query: query.physical(groups.touched_again()?).await?,
                    error: outdated_rows(),
                });
                over_files(plan, Files::Due)?
            }
            _ if keeps_all_groups => plan,
            _ => groups.only_touched(plan)?,
        };
        Ok(())
    }
}

impl Increment {
    fn new(plan: LogicalPlan, reason: Option<&'static str>) -> Self {
        Self {
            as_written: plan.clone(),
            plan,
            reason,
            check: None,
            follows_delete: false,
            guard: None,
            lacks_earlier_rows: false,
            may_miss_files: false,
            is_told_by_key: false,
        }
    }

    /// Gives `work`, which is made from the plan, its guard. Fails if the plan needs rows that are
    /// gone, and no guard can tell whether they matter.
    pub(super) fn secure(&self, work: &mut Work) -> Result<()> {
        let queries = work
            .query()
            .into_iter()
            .chain(self.check.iter().map(|own| &own.query));
        let mut scans = queries.flat_map(|query| scans_of::<FileScan>(&query.plan));
        let missing = match scans.find_map(|scan| scan.gone.clone()) {
            Some(_) if self.may_miss_files => None,
            Some(path) => Some(format!("the loaded file {path} is gone or has changed")),
            None if self.lacks_earlier_rows => Some("earlier runs have kept none".to_owned()),
            None => None,
        };
        let mut guard = self.guard.clone();
        if let Some(missing) = missing {
            let is_append =
                matches!(work, Work::Table(write) if matches!(write.verb, Verb::Append(_)));
            let reason = lacking_rows(&missing, self.follows_delete, is_append);
            if !self.is_told_by_key {
                return Err(reason);
            }
            let clash = Clash::Always;
            guard = Some(Guard::Refuses { clash, reason });
        }
        match work {
            Work::Table(write) => write.guard = guard,
            Work::Spool(write) => write.is_stored_at_once = self.reason == Some(WHOLE_GROUPS),
            _ => {}
        }
        Ok(())
    }
}

const WHOLE_GROUPS: &str = "reads the new files, and the earlier ones that may share a group with \
    them: each group that they touch is computed whole";

fn reason(strategy: &Strategy) -> &'static str {
    match strategy {
        Strategy::NewRows => "reads the new files: their rows do not depend on earlier ones",
        Strategy::EachRunsPart => "reads the new files: the write takes each run's part of a total",
        Strategy::LatestRows(_) => {
            "reads the new files: the table's own rows show which is the latest of a key"
        }
        Strategy::WholeGroups => WHOLE_GROUPS,
        Strategy::UnseenGroups => {
            "reads the new files, and the earlier ones that may have the same rows: those are not \
             appended again"
        }
        Strategy::SeparateGroups => {
            "reads the new files, and the earlier ones that may share a partition with them: none may"
        }
    }
}

fn lacking_rows(missing: &str, follows_delete: bool, is_append: bool) -> Error {
    let help = if follows_delete {
        "put the file back; or, to go on without its rows, forget it with RESET CHECKPOINT ... WHERE"
    } else if is_append {
        "keep the files; or give the table a key, and use ON CONFLICT"
    } else {
        "say how a run's part combines with the row that is there, as in ON CONFLICT (key) DO \
         UPDATE SET n = t.n + excluded.n; or store the columns that choose the latest row; or keep \
         the files"
    };
    Error::invalid(format!(
        "the query needs the rows of earlier runs too, but {missing}"
    ))
    .with_help(help)
}

fn outdated_rows() -> Error {
    Error::invalid(
        "a new file has rows in the same partition as an earlier one, so the rows that were \
         appended for that one would be out of date",
    )
    .with_help("give the table a key, and use INSERT OR REPLACE; or use INSERT OVERWRITE")
}
