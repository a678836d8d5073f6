//! Phase two of a run: the order in which its participants publish their work.
//!
//! The first transaction is the lead, and its commit decides the run. Other transactions are
//! prepared before that and committed after it. Output files and checkpoint logs, the followers,
//! come last.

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

/// A failed commit, and whether its outcome is known.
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
    /// When it publishes, among the run's other participants.
    fn role(&self) -> Role;

    /// Makes this transaction's commit the decision for others, and returns a name by which
    /// recovery finds it.
    async fn lead(&self) -> Result<String> {
        Err(Error::internal("only a database can lead a commit"))
    }

    /// A name for the commit of this transaction, the lead, by which its outcome can be learnt
    /// after a crash.
    async fn witness(&self) -> Result<String> {
        Err(Error::internal("only a database can lead a commit"))
    }

    /// A follower's last chance to fail the run, before `lead` decides it.
    async fn get_ready(&self, _lead: Option<&dyn Participant>) -> Result<()> {
        Ok(())
    }

    /// Makes the work durable, to be published or dropped as `lead` decides.
    async fn prepare(&self, _lead: &str) -> Result<()> {
        Ok(())
    }

    /// Publishes the work.
    async fn commit(&self) -> Result<(), CommitError>;

    /// Drops the work, and stops whatever is still running for it.
    async fn abort(&self);

    /// Stops, but keeps whatever recovery needs. It is called instead of [`Self::abort`] if the
    /// lead has committed, or may have.
    async fn suspend(&self) {
        self.abort().await;
    }
}

impl Run {
    /// Publishes everything. The lead never prepares: its own commit is the decision.
    pub(crate) async fn commit(&self) -> Result<()> {
        let mut all = std::mem::take(&mut *self.participants.lock());
        all.sort_by_key(|participant| participant.role());
        let first_follower = all.partition_point(|one| one.role() == Role::Transaction);
        let (transactions, followers) = all.split_at(first_follower);

        let lead = transactions.first().map(Arc::as_ref);
        let get_ready = try_join_all(followers.iter().map(|follower| follower.get_ready(lead)));
        if let Err(error) = self.unless_cancelled(get_ready).await {
            abort(&all).await;
            return Err(error);
        }
        if let Some((lead, others)) = transactions.split_first() {
            if let Err(CommitError { error, in_doubt }) = self.decide(lead.as_ref(), others).await {
                if in_doubt {
                    // Prepared transactions and files must wait for recovery, which learns the
                    // decision.
                    suspend(followers).await;
                } else {
                    abort(&all).await;
                }
                return Err(error);
            }
            self.commit_prepared(others).await;
        }
        commit_followers(followers, !transactions.is_empty()).await
    }

    async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.cancel.run_until_cancelled(work).await;
        outcome.unwrap_or_else(|| Err(Error::cancelled()))
    }

    /// Prepares the `others`, and then commits the `lead`. Only the preparing can be cancelled.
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
        self.unless_cancelled(prepare).await?;
        lead.commit().await
    }

    /// Commits the `prepared` transactions, after the lead. The run is decided by then, so a
    /// failure is only reported, and left to recovery.
    async fn commit_prepared(&self, prepared: &[Arc<dyn Participant>]) {
        for outcome in join_all(prepared.iter().map(|one| one.commit())).await {
            if let Err(CommitError { error, .. }) = outcome {
                self.events.notice(format!(
                    "the run is committed, but part of it stays invisible until the next run or \
                     `pramen recover`: {}",
                    error.message()
                ));
            }
        }
    }

    /// Drops the work of all participants, which leaves every target untouched.
    pub(crate) async fn abort(&self) {
        let all = std::mem::take(&mut *self.participants.lock());
        abort(&all).await;
    }
}

/// Publishes `followers` one after another, and stops at the first that fails.
async fn commit_followers(
    followers: &[Arc<dyn Participant>],
    has_committed_transactions: bool,
) -> Result<()> {
    for (index, follower) in followers.iter().enumerate() {
        let Err(CommitError { error, in_doubt }) = follower.commit().await else {
            continue;
        };
        if in_doubt {
            suspend(&followers[index..]).await;
            return Err(error);
        }
        abort(&followers[index..]).await;
        return Err(if has_committed_transactions || index > 0 {
            error.with_help("the run's earlier writes are committed, and a rerun may repeat them")
        } else {
            error
        });
    }
    Ok(())
}

async fn abort(participants: &[Arc<dyn Participant>]) {
    join_all(participants.iter().map(|participant| participant.abort())).await;
}

async fn suspend(participants: &[Arc<dyn Participant>]) {
    join_all(participants.iter().map(|participant| participant.suspend())).await;
}
