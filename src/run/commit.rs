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
    /// It may have committed all the same, or recovery may yet finish it.
    pub(crate) in_doubt: bool,
}

impl From<Error> for CommitError {
    fn from(error: Error) -> Self {
        Self {
            error,
            in_doubt: false,
        }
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

    /// A name for the commit of this transaction, the lead, by which its outcome can be learnt
    /// after a crash.
    async fn witness(&self) -> Result<String> {
        Err(Error::invalid("only a database can lead a commit"))
    }

    /// For one that publishes after the transactions: its last chance to fail the run before `lead`
    /// decides.
    async fn get_ready(&self, _lead: Option<&dyn Participant>) -> Result<()> {
        Ok(())
    }

    /// Makes the work durable, to be published or dropped as `lead` decides.
    async fn prepare(&self, _lead: &str) -> Result<()> {
        Ok(())
    }

    async fn commit(&self) -> Result<(), CommitError>;

    /// Drops the work, and stops whatever is still running for it.
    async fn abort(&self);

    /// In place of [`Self::abort`], if the lead has committed, or may have: keeps whatever recovery
    /// needs.
    async fn suspend(&self) {
        self.abort().await;
    }
}

impl Run {
    /// Publishes everything. The lead never prepares: its own commit is the decision.
    pub(crate) async fn commit(&self) -> Result<()> {
        let mut all = std::mem::take(&mut *self.participants.lock());
        all.sort_by_key(|participant| participant.role());
        let (transactions, followers) = all
            .split_at(all.partition_point(|participant| participant.role() == Role::Transaction));
        let get_ready = try_join_all(
            followers
                .iter()
                .map(|follower| follower.get_ready(transactions.first().map(Arc::as_ref))),
        );
        if let Err(error) = self
            .cancel
            .run_until_cancelled(get_ready)
            .await
            .unwrap_or_else(|| Err(Error::cancelled()))
        {
            abort(&all).await;
            return Err(error);
        }
        if let Some((lead, others)) = transactions.split_first() {
            match self.decide(lead.as_ref(), others).await {
                Ok(()) => {}
                // Prepared transactions and files must wait for recovery, which learns the
                // decision.
                Err(CommitError {
                    error,
                    in_doubt: true,
                }) => {
                    suspend(followers).await;
                    return Err(error);
                }
                Err(CommitError {
                    error,
                    in_doubt: false,
                }) => {
                    abort(&all).await;
                    return Err(error);
                }
            }
            for failed in join_all(others.iter().map(|other| other.commit()))
                .await
                .into_iter()
                .filter_map(Result::err)
            {
                self.events.notice(format!(
                    "the run is committed, but part of it stays invisible until the next run or \
                     `pramen recover`: {}",
                    failed.error.message()
                ));
            }
        }
        for (index, follower) in followers.iter().enumerate() {
            let Err(CommitError { error, in_doubt }) = follower.commit().await else {
                continue;
            };
            if in_doubt {
                suspend(&followers[index..]).await;
                return Err(error);
            }
            abort(&followers[index..]).await;
            return Err(if transactions.is_empty() && index == 0 {
                error
            } else {
                error.with_help(
                    "the run's earlier writes are committed, and a rerun may repeat them",
                )
            });
        }
        Ok(())
    }

    async fn decide(
        &self,
        lead: &dyn Participant,
        others: &[Arc<dyn Participant>],
    ) -> Result<(), CommitError> {
        let prepare = async {
            if !others.is_empty() {
                let name = lead.lead().await?;
                try_join_all(others.iter().map(|other| other.prepare(&name))).await?;
            }
            Ok(())
        };
        self.cancel
            .run_until_cancelled(prepare)
            .await
            .unwrap_or_else(|| Err(Error::cancelled()))?;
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

async fn suspend(participants: &[Arc<dyn Participant>]) {
    join_all(participants.iter().map(|participant| participant.suspend())).await;
}
