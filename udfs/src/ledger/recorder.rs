//! Group commit: answers that arrive while a write is under way go together in the next one.

use std::sync::Arc;

use parking_lot::Mutex;
use pramen_core::{Error, Result};
use tokio::sync::oneshot;

use super::{Answer, Entry, Ledger};

type Request = (Vec<Entry>, oneshot::Sender<Result<Vec<Arc<Answer>>>>);

#[derive(Debug)]
pub(crate) struct Recorder {
    pub(crate) ledger: Arc<dyn Ledger>,
    /// Nothing while no write is under way. Each sender holds a model's permit, which bounds this.
    waiting: Mutex<Option<Vec<Request>>>,
}

impl Recorder {
    pub(crate) fn new(ledger: Arc<dyn Ledger>) -> Arc<Self> {
        Arc::new(Self {
            ledger,
            waiting: Mutex::default(),
        })
    }

    /// Records entries durably, even if the caller goes away, and returns what now stands under
    /// each key.
    pub(crate) async fn record(self: &Arc<Self>, entries: Vec<Entry>) -> Result<Vec<Arc<Answer>>> {
        let (reply, replied) = oneshot::channel();
        self.waiting
            .lock()
            .get_or_insert_with(|| {
                tokio::spawn(Arc::clone(self).write_groups());
                Vec::new()
            })
            .push((entries, reply));
        replied.await.map_err(|_| Error::cancelled())?
    }

    fn next_group(&self) -> Option<Vec<Request>> {
        let mut waiting = self.waiting.lock();
        waiting.take_if(|requests| requests.is_empty());
        waiting.as_mut().map(std::mem::take)
    }

    async fn write_groups(self: Arc<Self>) {
        while let Some(group) = self.next_group() {
            let counts: Vec<usize> = group.iter().map(|(entries, _)| entries.len()).collect();
            let (entries, replies): (Vec<_>, Vec<_>) = group.into_iter().unzip();
            let mut standing = self
                .write(entries.into_iter().flatten().collect())
                .await
                .map(Vec::into_iter);
            for (reply, count) in replies.into_iter().zip(counts) {
                let own = standing
                    .as_mut()
                    .map(|all| all.take(count).collect())
                    .map_err(|error| error.clone());
                let _ = reply.send(own);
            }
        }
    }

    async fn write(&self, entries: Vec<Entry>) -> Result<Vec<Arc<Answer>>> {
        let own: Vec<Arc<Answer>> = entries
            .iter()
            .map(|entry| Arc::new(entry.answer.clone()))
            .collect();
        let keys = entries.iter().map(|entry| entry.key).collect();
        if self.ledger.record(entries).await? == own.len() {
            return Ok(own);
        }
        Ok(self
            .ledger
            .look_up(keys)
            .await?
            .into_iter()
            .zip(own)
            .map(|(standing, own)| standing.unwrap_or(own))
            .collect())
    }
}
