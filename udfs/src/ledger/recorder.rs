//! Group commit: answers that arrive while a write is under way go together in the next one.

use std::sync::Arc;

use parking_lot::Mutex;
use pramen_core::{Error, Result};
use tokio::sync::oneshot;

use super::{Answer, Entry, Ledger};

/// Entries that wait to be written, and where to send what the ledger then holds for them.
#[derive(Debug)]
struct Request {
    entries: Vec<Entry>,
    reply: oneshot::Sender<Result<Vec<Arc<Answer>>>>,
}

/// Writes to a ledger for many tasks, one transaction at a time.
#[derive(Debug)]
pub(crate) struct Recorder {
    pub(crate) ledger: Arc<dyn Ledger>,
    /// The next group, or `None` while no task is writing. Each sender holds one of its model's
    /// slots, which bounds the group.
    waiting: Mutex<Option<Vec<Request>>>,
}

impl Recorder {
    pub(crate) fn new(ledger: Arc<dyn Ledger>) -> Arc<Self> {
        Arc::new(Self {
            ledger,
            waiting: Mutex::default(),
        })
    }

    /// Records entries durably, even if the caller goes away. Returns what the ledger then holds
    /// under each key, which is another process's answer if that was recorded first.
    pub(crate) async fn record(self: &Arc<Self>, entries: Vec<Entry>) -> Result<Vec<Arc<Answer>>> {
        let (reply, replied) = oneshot::channel();
        self.enqueue(Request { entries, reply });
        replied.await.map_err(|_| Error::cancelled())?
    }

    /// Adds `request` to the next group, and starts the writing task if there is none.
    fn enqueue(self: &Arc<Self>, request: Request) {
        let mut waiting = self.waiting.lock();
        if waiting.is_none() {
            tokio::spawn(Arc::clone(self).write_groups());
        }
        waiting.get_or_insert_default().push(request);
    }

    /// Takes the requests that wait. If there are none, it notes that the writing task has ended.
    fn next_group(&self) -> Option<Vec<Request>> {
        let mut waiting = self.waiting.lock();
        let group = waiting.take().filter(|group| !group.is_empty())?;
        *waiting = Some(Vec::new());
        Some(group)
    }

    async fn write_groups(self: Arc<Self>) {
        while let Some(mut group) = self.next_group() {
            let mut entries = Vec::new();
            let mut counts = Vec::with_capacity(group.len());
            for request in &mut group {
                counts.push(request.entries.len());
                entries.append(&mut request.entries);
            }
            let mut recorded = self.write(entries).await.map(Vec::into_iter);
            for (request, count) in group.into_iter().zip(counts) {
                let own = match &mut recorded {
                    Ok(answers) => Ok(answers.take(count).collect()),
                    Err(error) => Err(error.clone()),
                };
                // The caller may have gone away.
                let _ = request.reply.send(own);
            }
        }
    }

    /// Records `entries`, and returns what the ledger then holds under each key.
    async fn write(&self, entries: Vec<Entry>) -> Result<Vec<Arc<Answer>>> {
        let own: Vec<Arc<Answer>> = entries
            .iter()
            .map(|entry| Arc::new(entry.answer.clone()))
            .collect();
        let keys = entries.iter().map(|entry| entry.key).collect();
        if self.ledger.record(entries).await? == own.len() {
            return Ok(own);
        }
        let recorded = self.ledger.look_up(keys).await?;
        let answers = recorded
            .into_iter()
            .zip(own)
            .map(|(recorded, own)| recorded.unwrap_or(own));
        Ok(answers.collect())
    }
}
