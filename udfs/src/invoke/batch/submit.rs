//! Creating a batch, and finding out afterwards whether a creation that was cut short took effect.

use std::convert::Infallible;
use std::time::Instant;

use futures::FutureExt;
use pramen_core::{Error, Fault, Result, Usage};

use super::draft::{Draft, Sealed};
use super::{BatchInvoker, Record, Submitted, with_open_batch_help};
use crate::budget::{Reservation, Spend};
use crate::provider::Failure;
use crate::provider::batch::{Found, Orphan};

impl BatchInvoker {
    /// Opens the batch in the ledger, and only then creates it at the vendor. A crash in between
    /// leaves a record without a name, which [`Self::identify`] resolves.
    pub(super) async fn submit(&mut self, draft: Draft) -> Result<()> {
        let client = self.client().await?;
        let Sealed {
            payload,
            mut record,
            keys,
            reservation,
        } = draft.seal().await?;
        let id = &payload.id;
        // HTTP 413 is no failure to retry.
        let uploading = || {
            client.upload(&payload).map(|uploaded| match uploaded {
                Err(Failure::Input(why)) => Ok(Ok(Err(why))),
                other => Ok(other.map(Ok)),
            })
        };
        let upload = match self.retry(uploading).await? {
            Ok(upload) => upload,
            Err(why) => return self.turned_away(record.requests, reservation, Failure::Input(why)),
        };
        if !self
            .invoker
            .ledger()
            .open_batch(id, record.to_json()?, keys)
            .await?
        {
            // Another run has taken some of these keys; the next round sees which.
            refund(reservation);
            self.has_leftovers = true;
            return Ok(());
        }
        let created = tokio::select! {
            created = client.create(&payload, upload.as_deref()) => created,
            Err(error) = self.heartbeat(id, record.clone()) => return Err(error),
        };
        match created {
            Ok(name) => {
                record.name = Some(name.clone());
                self.save(id, &record).await?;
                self.invoker
                    .count(Usage::default().with_calls(record.requests as u64));
                self.events().progress(format!(
                    "batch {name}: submitted {} requests; \
                     if this run is stopped, the next one collects them",
                    record.requests
                ));
            }
            Err(failure) if may_have_been_created(&failure) => self.note_failure(failure),
            Err(failure) => {
                self.invoker.ledger().close_batch(id).await?;
                return self.turned_away(record.requests, reservation, failure);
            }
        }
        let form = client.form();
        self.awaited
            .insert(payload.id, Some(Submitted { reservation, form }));
        Ok(())
    }

    /// Leaves the `requests` of a batch that was never created to the next round.
    fn turned_away(
        &mut self,
        requests: usize,
        reservation: Option<Reservation>,
        failure: Failure,
    ) -> Result<()> {
        refund(reservation);
        self.has_leftovers = true;
        if matches!(failure, Failure::Input(_)) && requests > 1 {
            self.halve_batches(requests, failure);
            return Ok(());
        }
        // A failure that no retry would mend ends the query at once.
        self.invoker.retry_delay(&failure, 1)?;
        self.note_failure(failure);
        Ok(())
    }

    /// Shows other runs that the batch is still being created. It ends only if the ledger fails.
    async fn heartbeat(&self, id: &str, mut record: Record) -> Result<Infallible> {
        loop {
            tokio::time::sleep(self.invoker.model.timeout / 4).await;
            record.beats += 1;
            self.save(id, &record).await?;
        }
    }

    /// The vendor's name for the batch `id`, with its record. `None` if the batch is closed, or was
    /// never created, in which case it is closed here.
    pub(super) async fn identify(&mut self, id: &str) -> Result<Option<(String, Record)>> {
        let client = self.client().await?;
        let timeout = self.invoker.model.timeout;
        let mut last_beats = None;
        let mut last_beat_seen = Instant::now();
        while let Some(mut record) = self.load(id).await? {
            if let Some(name) = record.name.clone() {
                return Ok(Some((name, record)));
            }
            let is_first_look = last_beats.is_none();
            if last_beats != Some(record.beats) {
                last_beats = Some(record.beats);
                last_beat_seen = Instant::now();
            }
            // Until then, a request that is still on its way could create it.
            let is_abandoned = last_beat_seen.elapsed() >= timeout;
            let orphan = Orphan {
                id,
                requests: record.requests,
                not_before: record.created_at,
            };
            let found = self.retry(|| client.find(orphan).map(Ok)).await;
            match found.map_err(|error| with_open_batch_help(error, id))? {
                Found::Yes(name) => {
                    record.name = Some(name);
                    self.save(id, &record).await?;
                }
                Found::No if is_abandoned => {
                    self.invoker.ledger().close_batch(id).await?;
                }
                Found::Perhaps(names) if is_abandoned => {
                    return Err(undecided(id, &record, &names));
                }
                Found::No | Found::Perhaps(_) => {
                    if is_first_look {
                        self.events().progress(format!(
                            "a batch's submission was cut short; \
                             waiting {timeout:.0?} to see if it took effect"
                        ));
                    }
                    tokio::time::sleep(timeout / 4).await;
                }
            }
        }
        Ok(None)
    }
}

/// Whether a batch may exist although creating it failed: no reply came, or the server had a fault
/// of its own.
fn may_have_been_created(failure: &Failure) -> bool {
    match failure.fault() {
        Fault::Timeout | Fault::Server => true,
        Fault::Transport | Fault::Protocol => failure.is_transient(),
        _ => false,
    }
}

/// Gives back what was reserved for a batch that was never created.
pub(super) fn refund(reservation: Option<Reservation>) {
    if let Some(reservation) = reservation {
        reservation.settle(Spend::default());
    }
}

/// The error for the batch `id`, which may be any of the vendor's running batches `names`.
fn undecided(id: &str, record: &Record, names: &[String]) -> Error {
    let message = format!(
        "the submission of a batch of {} requests was cut short, and the provider tells whose a \
         batch is only once it has ended",
        record.requests
    );
    Error::external(Fault::Protocol, message).with_help(format!(
        "check {} in the provider's console, and run again when that has ended; to pay for these \
         rows anew instead, run `pramen ledger prune --batch {id}`",
        names.join(" and ")
    ))
}
