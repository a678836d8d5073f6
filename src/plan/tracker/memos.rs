//! Holding a write to the filters and the types with which its target has loaded earlier files.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;

use super::survey::Survey;
use super::{Tracked, Tracker};
use crate::Result;
use crate::checkpoint::{Checkpoint, Search};
use crate::plan::column_types::{ColumnTypes, Readings};
use crate::plan::increment::files_in;
use crate::plan::memo::{Memo, Topic};
use crate::plan::progress::Memos;
use crate::plan::row_filters::{RowFilters, other_filter};
use crate::plan::run_context::RunContext;
use crate::source::{ColumnKinds, FileTable, Source};
use crate::sql::Verb;

impl Tracker {
    /// What the target remembers of how it has loaded `source`. It is read once in a run.
    pub(super) async fn memos(&self, context: &RunContext, source: &Source) -> Result<Arc<Memos>> {
        let route = self.route(source);
        if let Some(memos) = context.progress.memos(&route) {
            return Ok(memos);
        }
        let search = Search::Keys(Memo::keys(&route.source));
        let stored = self
            .choice
            .find(&*self.store, Memo::CHECKPOINT, &search)
            .await?;
        let memos = Arc::new(Memos {
            filters: RowFilters::new(Memo::new(Topic::Filters, &route.source, &stored)),
            types: ColumnTypes::new(Memo::new(Topic::Types, &route.source, &stored)),
            columns: Memo::new(Topic::Columns, &route.source, &stored),
        });
        context.progress.note_memos(route, Arc::clone(&memos));
        Ok(memos)
    }

    /// The kinds that the loaded files of `source` have called for.
    pub(super) async fn kinds(
        &self,
        context: &RunContext,
        source: &Source,
        checkpoint: &Checkpoint,
        survey: &Survey,
    ) -> Result<ColumnKinds> {
        if self.replaces_target {
            return Ok(ColumnKinds::new());
        }
        let types = &self.memos(context, source).await?.types;
        let may_be_first = survey.loaded.is_empty() && !survey.due.is_empty();
        // The memo outlasts a rollback of all the runs that it is of.
        if may_be_first
            && !types.kinds().is_empty()
            && self
                .store
                .find(&checkpoint.name, &Search::Any)
                .await?
                .is_empty()
        {
            types.clear();
        }
        Ok(types.kinds())
    }

    /// Notes how `plan`, which is the write's, reads the sources' undeclared columns. Fails if the
    /// target's rows would have come out otherwise with those types.
    pub(in crate::plan) async fn check_types(
        &mut self,
        context: &RunContext,
        plan: &LogicalPlan,
        verb: &Verb,
    ) -> Result<()> {
        let tables = files_in(plan)?;
        for tracked in &mut self.sources {
            let tables = tables.iter().map(|(_, table)| table);
            let own: Vec<&FileTable> = tables.filter(|own| tracked.is_of(&own.source)).collect();
            tracked.readings = Readings::of(plan, verb, &own)?;
        }
        if self.replaces_target {
            return Ok(());
        }
        for Tracked {
            source, readings, ..
        } in &self.sources
        {
            let memos = self.memos(context, source).await?;
            memos.types.check(readings, source, &self.sql_name)?;
        }
        Ok(())
    }

    /// Fails if the write would miss rows that another filter has dropped from loaded files.
    pub(in crate::plan) async fn check_filters(&self, context: &RunContext) -> Result<()> {
        for Tracked {
            source,
            checkpoint,
            filter,
            ..
        } in &self.sources
        {
            let memos = self.memos(context, source).await?;
            if memos.filters.allow(&filter.hash()) {
                continue;
            }
            // The memo outlasts a rollback of all the runs that it is of.
            let surveyor = self.surveyor(context, source, checkpoint);
            let units = surveyor.find(&Search::All).await?;
            if !source.gone_files(&units).is_empty() {
                return Err(other_filter(source, &self.sql_name));
            }
        }
        Ok(())
    }
}
