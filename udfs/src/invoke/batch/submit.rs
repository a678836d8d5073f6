//! Creating a batch, and finding out afterwards whether a creation that was cut short took effect.

use std::convert::Infallible;
use std::time::Instant;

use futures::FutureExt;
use pramen_core::{Error, Fault, Result, Usage};

use super::draft::Draft;
use super::{BatchInvoker, Record, stuck};
use crate::budget::Spend;
use crate::provider::Failure;
use crate::provider::batch::{Found, Orphan};

impl BatchInvoker {
    pub(super) async fn submit(&mut self, draft: Draft) -> Result<()> {
        let (client, ledger) = (self.client().await?, self.invoker.ledger());
        let (payload, mut record, keys, reservation) = draft.seal().await?;
        let id = &payload.id;
        let upload = self.retry(|| client.upload(&payload).map(Ok)).await?;
        let refund = |reservation: Option<crate::budget::Reservation>| {
            reservation
                .into_iter()
                .for_each(|reservation| reservation.settle(Spend::default()));
        };
        if !ledger.open_batch(id, record.to_json()?, keys).await? {
            // Another run has taken some of these keys; the next round sees which.
            refund(reservation);
            self.is_short = true;
            return Ok(());
        }
        let created = tokio::select! {
            created = client.create(&payload, upload.as_deref()) => created,
            Err(error) = self.beat(id, record.clone()) => return Err(error),
        };
        match created {
            Ok(name) => {
                record.name = Some(name.clone());
                self.save(id, &record).await?;
                self.invoker.count(Usage {
                    calls: record.requests as u64,
                    ..Usage::default()
                });
                self.invoker.ai.runtime.events.progress(format!(
                    "batch {name}: submitted {} requests; if this run is stopped, the next one \
                     collects them",
                    record.requests
                ));
            }
            // No reply, or a fault of the server's: it may exist all the same.
            Err(
                failure @ Failure::Fault {
                    fault: Fault::Timeout | Fault::Transport | Fault::Server | Fault::Protocol,
                    transient: true,
                    ..
                },
            ) => {
                self.set_back(failure);
            }
            Err(
                failure @ Failure::Fault {
                    fault: Fault::Timeout | Fault::Server,
                    ..
                },
            ) => self.set_back(failure),
            Err(failure) => {
                ledger.close_batch(id).await?;
                refund(reservation);
                self.invoker.pause(&failure, 1)?;
                self.set_back(failure);
                self.is_short = true;
                return Ok(());
            }
        }
        self.awaited.insert(payload.id, reservation);
        Ok(())
    }

    /// Shows other runs that the batch is still being created.
    async fn beat(&self, id: &str, mut record: Record) -> Result<Infallible> {
        loop {
            tokio::time::sleep(self.invoker.model.timeout / 4).await;
            record.beats += 1;
            self.save(id, &record).await?;
        }
    }

    /// The vendor's name for the batch `id`, with its record; nothing if it is closed, or was never
    /// created.
    pub(super) async fn identify(&mut self, id: &str) -> Result<Option<(String, Record)>> {
        let (client, timeout) = (self.client().await?, self.invoker.model.timeout);
        let mut last_beat: Option<(u64, Instant)> = None;
        while let Some(mut record) = self.load(id).await? {
            if let Some(name) = record.name.clone() {
                return Ok(Some((name, record)));
            }
            let is_first_look = last_beat.is_none();
            let since = last_beat
                .filter(|(beats, _)| *beats == record.beats)
                .map_or_else(Instant::now, |(_, at)| at);
            last_beat = Some((record.beats, since));
            // Until then, a request that is still on its way could create it.
            let is_abandoned = since.elapsed() >= timeout;
            let orphan = Orphan {
                id,
                requests: record.requests,
                not_before: record.created_at,
            };
            match self
                .retry(|| client.find(orphan).map(Ok))
                .await
                .map_err(|error| stuck(error, id))?
            {
                Found::Yes(name) => {
                    record.name = Some(name);
                    self.save(id, &record).await?;
                }
                Found::No if is_abandoned => _ = self.invoker.ledger().close_batch(id).await?,
                Found::Perhaps(names) if is_abandoned => {
                    return Err(undecided(id, &record, &names));
                }
                Found::No | Found::Perhaps(_) => {
                    if is_first_look {
                        let message = format!(
                            "a batch's submission was cut short; waiting {timeout:.0?} to see if \
                             it took effect"
                        );
                        self.invoker.ai.runtime.events.progress(message);
                    }
                    tokio::time::sleep(timeout / 4).await;
                }
            }
        }
        Ok(None)
    }
}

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
