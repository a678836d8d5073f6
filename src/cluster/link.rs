//! What a coordinator and a worker say to each other during one attempt at a statement. The attempt
//! lives on the worker for as long as this stream does.

use std::time::Duration;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion_proto::protobuf::PhysicalExprNode;
use futures::channel::mpsc::UnboundedSender;
use pramen_core::Reject;
use pramen_udfs::ledger::Key;
use pramen_udfs::{AiSettings, Rows, Spend};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::postgres::Reference;
use crate::run::ScanProgress;
use crate::{Error, Event, Fault, Result, Usage};

pub(super) const SERVICE: &str = "pramen.Worker";
pub(super) const PATH: &str = "/pramen.Worker/Link";
/// On datafusion-distributed's requests: which attempt they are for.
pub(super) const ATTEMPT_HEADER: &str = "pramen-attempt";
pub(super) const HEARTBEAT: Duration = Duration::from_millis(200);
/// A worker that says nothing for this long is lost.
pub(super) const SILENCE: Duration = Duration::from_secs(10);

/// JSON, and what does not suit it.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Parcel {
    #[prost(string, tag = "1")]
    json: String,
    #[prost(bytes = "bytes", repeated, tag = "2")]
    batches: Vec<Bytes>,
    #[prost(message, repeated, tag = "3")]
    pub(super) expressions: Vec<PhysicalExprNode>,
}

pub(super) fn garbled(why: impl std::fmt::Display) -> Error {
    Error::external(
        Fault::Protocol,
        format!("the coordinator and a worker do not understand each other: {why}"),
    )
}

impl Parcel {
    pub(super) fn try_new(value: &impl Serialize, batches: &[RecordBatch]) -> Result<Self> {
        let encoded = |batch: &RecordBatch| {
            let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
            writer.write(&pramen_core::spill::compact(batch)?)?;
            Ok(writer.into_inner()?.into())
        };
        let batches = batches.iter().map(encoded).collect::<Result<_>>()?;
        Ok(Self {
            json: serde_json::to_string(value).map_err(garbled)?,
            batches,
            expressions: Vec::new(),
        })
    }

    pub(super) fn open<T: DeserializeOwned>(&self) -> Result<(T, Vec<RecordBatch>)> {
        let batch = |bytes: &Bytes| {
            Ok(StreamReader::try_new(&bytes[..], None)?
                .next()
                .ok_or_else(|| garbled("no rows"))??)
        };
        Ok((
            serde_json::from_str(&self.json).map_err(garbled)?,
            self.batches.iter().map(batch).collect::<Result<_>>()?,
        ))
    }
}

/// One direction of a link. Its other end notices if it is broken.
#[derive(Debug, Clone)]
pub(super) struct Outbox(pub(super) UnboundedSender<Parcel>);

impl Outbox {
    pub(super) fn send(&self, message: &impl Serialize) {
        self.send_with(message, &[]);
    }

    pub(super) fn send_with(&self, message: &impl Serialize, batches: &[RecordBatch]) {
        match Parcel::try_new(message, batches) {
            Ok(parcel) => drop(self.0.unbounded_send(parcel)),
            Err(_) => self.0.close_channel(),
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Briefing {
    pub(super) attempt: Uuid,
    /// DataFusion's settings, where they are not its defaults.
    pub(super) options: Vec<(String, String)>,
    pub(super) calls: AiSettings,
    pub(super) databases: Vec<Reference>,
    pub(super) ledger: Option<String>,
    pub(super) bad_rows: u64,
    pub(super) needs_consent: bool,
}

/// To the worker.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Down {
    Begin(Box<Briefing>),
    /// To the request of this number.
    Reply(u64, Result<()>),
    End,
}

/// To the coordinator.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Up {
    Ready(Result<()>),
    /// What has happened since the last one.
    Heartbeat {
        calls: (Usage, Rows),
        gauge: ScanProgress,
        files: Vec<u64>,
    },
    Event(Event),
    Request(u64, Request),
    /// The reservation that the request of this number made.
    Settle(u64, Spend),
    Ended(Ending),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    Reserve(Spend),
    Consent(Vec<Key>, f64),
    /// The next batch of this relay; the reply has none at its end.
    Rows(usize),
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Ending {
    /// The first that arose on this worker. On its way through other stages it is only text.
    pub(super) error: Option<Error>,
    pub(super) rejects: Vec<Reject>,
    pub(super) bad_rows: u64,
}
