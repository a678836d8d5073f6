//! Planning `COPY ... TO` a file or a folder.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::logical_expr::LogicalPlan;

use super::{TargetPlanner, Work};
use crate::export::FileTarget;
use crate::plan::physical::PhysicalPlanner;
use crate::plan::physical::query::{PhysicalQuery, QueryPlanner, Requirements};
use crate::plan::statement::WritePlan;
use crate::plan::tracker::Tracker;
use crate::sql::Verb;
use crate::{Error, Result};

/// A write to files.
pub(crate) struct FileWrite {
    pub(crate) query: PhysicalQuery,
    pub(crate) target: Arc<FileTarget>,
}

pub(super) struct FilesPlanner<'a> {
    planner: &'a PhysicalPlanner<'a>,
    target: FileTarget,
    /// One file is replaced whole, so only a folder can be given just the new rows.
    is_checkpointed: bool,
}

impl<'a> FilesPlanner<'a> {
    pub(super) fn try_new(
        planner: &'a PhysicalPlanner<'a>,
        write: &WritePlan,
        path: &str,
    ) -> Result<Self> {
        let Verb::Copy {
            format,
            partition_by,
            options,
        } = &write.verb
        else {
            return Err(Error::internal("only COPY writes files"));
        };
        let context = planner.context;
        let target = FileTarget::try_new(
            path,
            format.as_deref(),
            partition_by.clone(),
            options,
            Arc::clone(&context.exports),
        )?;
        let is_checkpointed = target.is_folder && write.query.has_checkpoints();
        Ok(Self {
            planner,
            target: target.with_checkpoint(is_checkpointed),
            is_checkpointed,
        })
    }
}

#[async_trait]
impl TargetPlanner for FilesPlanner<'_> {
    fn requirements(&self) -> Requirements {
        Requirements {
            fixes_scales: !self.target.is_text(),
            prints_numbers: self.target.is_text(),
            ..Requirements::default()
        }
    }

    fn tracker(&self) -> Result<Option<Tracker>> {
        let PhysicalPlanner {
            catalog, context, ..
        } = self.planner;
        let tracker = || Tracker::of_folder(context, catalog, &self.target.location);
        Ok(self.is_checkpointed.then(tracker))
    }

    async fn finish(&self, query: &QueryPlanner<'_>, mut plan: LogicalPlan) -> Result<Work> {
        if !self.target.is_text() {
            plan = crate::dialect::with_fixed_scales(plan)?;
        }
        if !self.target.holds_intervals() {
            plan = crate::dialect::with_durations(plan)?;
        }
        let write = FileWrite {
            query: query.physical(plan).await?,
            target: Arc::new(self.target.clone()),
        };
        Ok(Work::Files(Box::new(write)))
    }
}
