//! [`Consumer`]: what is done with the plans of a run's statements.

use std::sync::Arc;

use async_trait::async_trait;

use super::attempt::Attempt;
use super::output::Output;
use super::report::Status;
use crate::Result;
use crate::catalog::Resources;
use crate::plan::{Effects, RunContext, StatementPlan};
use crate::postgres::Database;
use crate::run::Run;

/// One way to carry out plans. The methods are called in the order in which they stand here.
#[async_trait]
pub(super) trait Consumer: Send + Sync {
    /// What the statements of a new attempt at `run` are planned against.
    fn context(&self, resources: &Resources, run: Arc<Run>) -> RunContext;

    /// Gets one database ready for the run's first write to it.
    async fn prepare_database(
        &self,
        _attempt: &Attempt<'_>,
        _database: &Arc<Database>,
    ) -> Result<()> {
        Ok(())
    }

    /// Gets ready for statements with `effects`, which write to the `databases` that are now
    /// prepared.
    async fn prepare(
        &self,
        _attempt: &Attempt<'_>,
        _databases: &[Arc<Database>],
        _effects: &[Effects],
    ) -> Result<()> {
        Ok(())
    }

    /// Carries out the action of one statement. Its change to the definitions is made afterwards.
    async fn consume(
        &self,
        attempt: &mut Attempt<'_>,
        plan: &StatementPlan,
        output: &mut dyn Output,
    ) -> Result<()>;

    /// Ends a run whose statements have all succeeded. Whatever it leaves uncommitted is dropped.
    async fn finish(&self, attempt: &Attempt<'_>) -> Result<Status>;

    /// Follows the run's end, whatever its `outcome`.
    async fn after_run(
        &self,
        _attempt: &mut Attempt<'_>,
        _outcome: &Result<Status>,
        _output: &mut dyn Output,
    ) {
    }
}
