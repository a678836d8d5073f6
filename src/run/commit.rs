//! Phase two: the order in which a run's participants publish.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::{join_all, try_join_all};

use super::Run;
use crate::{Error, Result};

/// When a participant publishes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// With the others of its kind, all or nothing.
    Transaction,
    /// After the transactions: output files.
    Output,
    /// Last, so that it never records work that was not published: the checkpoint log.
    Record,
}

#[derive(Debug)]
pub(crate) struct CommitError {
    pub(crate) error: Error,
    /// It may have committed all the same.
    pub(crate) in_doubt: bool,
}

impl From<Error> for CommitError {
    fn from(error: Error) -> Self {
        Self { error, in_doubt: false }
    }
}

/// Something that holds a run's invisible work.
#[async_trait]
pub(crate) trait Participant: Debug + Send + Sync {
    fn role(&self) -> Role;

    /// Makes this transaction's commit the decision for others, and returns a name by which
    /// recovery finds it.
    async fn lead(&self) -> Result<String> {
        Err(Error::invalid("only a database can lead a commit"))
    }

    /// Makes the work durable, to be published or dropped as `lead` decides.
    async fn prepare(&self, _lead: &str) -> Result<()> {
        Ok(())
    }

    async fn commit(&self) -> Result<(), CommitError>;

    /// Drops the work, and stops whatever is still running for it.
    async fn abort(&self);
}

impl Run {
    /// Publishes everything. The lead never prepares: its own commit is the decision.
    pub(crate) async fn commit(&self) -> Result<()> {
        let mut all = std::mem::take(&mut *self.participants.lock());
        all.sort_by_key(|participant| participant.role());
        let (transactions, followers) =
            all.split_at(all.partition_point(|participant| participant.role() == Role::Transaction));
        if let Some((lead, others)) = transactions.split_first() {
            if let Err(CommitError { error, in_doubt }) = self.decide(lead.as_ref(), others).await {
                // In doubt, prepared transactions must wait for recovery, which learns the decision.
                abort(if in_doubt { followers } else { &all }).await;
                return Err(error);
            }
            for failed in join_all(others.iter().map(|other| other.commit())).await.into_iter().filter_map(Result::err)
            {
                self.events.notice(format!(
                    "the run is committed, but part of it stays invisible until the next run or `pramen recover`: {}",
                    failed.error.message()
                ));
            }
        }
        for (index, follower) in followers.iter().enumerate() {
            if let Err(CommitError { error, .. }) = follower.commit().await {
                abort(&followers[index..]).await;
                return Err(if transactions.is_empty() && index == 0 {
                    error
                } else {
                    error.with_help("the run's earlier writes are committed, and a rerun may repeat them")
                });
            }
        }
        Ok(())
    }

    async fn decide(&self, lead: &dyn Participant, others: &[Arc<dyn Participant>]) -> Result<(), CommitError> {
        let prepare = async {
            if !others.is_empty() {
                let name = lead.lead().await?;
                try_join_all(others.iter().map(|other| other.prepare(&name))).await?;
            }
            Ok(())
        };
        self.cancel.run_until_cancelled(prepare).await.unwrap_or_else(|| Err(Error::cancelled()))?;
        lead.commit().await
    }

    /// Leaves every target untouched.
    pub(crate) async fn abort(&self) {
        let all = std::mem::take(&mut *self.participants.lock());
        abort(&all).await;
    }
}

async fn abort(participants: &[Arc<dyn Participant>]) {
    join_all(participants.iter().map(|participant| participant.abort())).await;
}
