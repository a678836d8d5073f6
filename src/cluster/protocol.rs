//! The messages between a coordinator and a worker, and how they are framed.
//!
//! They travel over a link: one gRPC stream in both directions, for one attempt at a statement. The
//! attempt lives on the worker for as long as the link does. Both ends are the same version of
//! pramen, so the format may change freely.

use std::time::Duration;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion_proto::protobuf::PhysicalExprNode;
use futures::channel::mpsc;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender};
use pramen_core::Reject;
use pramen_udfs::ledger::Key;
use pramen_udfs::{AiSettings, Rows, Spend};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::postgres::DatabaseReference;
use crate::run::{Digest, ScanProgress};
use crate::{Error, Event, Fault, Result, UsageByModel};

/// The name of the gRPC service that has the link as its one method.
pub(super) const SERVICE: &str = "pramen.Worker";
pub(super) const LINK_PATH: &str = "/pramen.Worker/Link";
/// The header that says which attempt a request of datafusion-distributed is for.
pub(super) const ATTEMPT_HEADER: &str = "pramen-attempt";
/// How often a worker reports its progress.
pub(super) const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(200);
/// A worker that says nothing for this long is lost.
pub(super) const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(10);

/// One message or one operator on the wire: JSON, with the parts that have encodings of their own.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Frame {
    #[prost(string, tag = "1")]
    json: String,
    /// Each is an Arrow IPC stream of one batch.
    #[prost(bytes = "bytes", repeated, tag = "2")]
    batches: Vec<Bytes>,
    /// Only an operator has any.
    #[prost(message, repeated, tag = "3")]
    pub(super) expressions: Vec<PhysicalExprNode>,
}

/// The error for a message that cannot be encoded, decoded or acted on.
pub(super) fn protocol_error(why: impl std::fmt::Display) -> Error {
    Error::external(
        Fault::Protocol,
        format!("the coordinator and a worker do not understand each other: {why}"),
    )
}

impl Frame {
    /// A frame with `value` as its message, and with `batches`.
    pub(super) fn try_new(value: &impl Serialize, batches: &[RecordBatch]) -> Result<Self> {
        let encoded = |batch: &RecordBatch| {
            let mut writer = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
            writer.write(&pramen_core::spill::compact(batch)?)?;
            Ok(writer.into_inner()?.into())
        };
        let batches = batches.iter().map(encoded).collect::<Result<_>>()?;
        Ok(Self {
            json: serde_json::to_string(value).map_err(protocol_error)?,
            batches,
            expressions: Vec::new(),
        })
    }

    /// Decodes the frame's message.
    pub(super) fn message<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.json).map_err(protocol_error)
    }

    /// Decodes the frame's batches.
    pub(super) fn batches(&self) -> Result<Vec<RecordBatch>> {
        let decode = |bytes: &Bytes| match StreamReader::try_new(&bytes[..], None)?.next() {
            Some(batch) => Ok(batch?),
            None => Err(protocol_error("no rows")),
        };
        self.batches.iter().map(decode).collect()
    }
}

/// The sending half of one end of a link. Sending never waits and never fails: if the link is
/// broken, that is noticed by whoever receives from it.
#[derive(Debug, Clone)]
pub(super) struct Outbox(UnboundedSender<Frame>);

impl Outbox {
    /// An outbox, and the stream of what is sent through it.
    pub(super) fn channel() -> (Self, UnboundedReceiver<Frame>) {
        let (sender, receiver) = mpsc::unbounded();
        (Self(sender), receiver)
    }

    /// Sends a message that has no batches.
    pub(super) fn send(&self, message: &impl Serialize) {
        self.send_with(message, &[]);
    }

    /// Sends `message` with `batches`. If they cannot be encoded, the link is closed.
    pub(super) fn send_with(&self, message: &impl Serialize, batches: &[RecordBatch]) {
        match Frame::try_new(message, batches) {
            Ok(frame) => {
                let _ = self.0.unbounded_send(frame);
            }
            Err(_) => self.close(),
        }
    }

    /// Ends the stream after what has been sent, for all clones.
    pub(super) fn close(&self) {
        self.0.close_channel();
    }
}

/// What a worker must know to run the tasks of one attempt, besides their plans.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct TaskSpec {
    /// The attempt's id, which each of its tasks has in the [`ATTEMPT_HEADER`].
    pub(super) attempt: Uuid,
    /// DataFusion's settings, by key, where they are not its defaults.
    pub(super) options: Vec<(String, String)>,
    /// The settings for calls to models.
    pub(super) calls: AiSettings,
    /// The databases that the worker connects to itself.
    pub(super) databases: Vec<DatabaseReference>,
    /// The name of the one among them that holds the ledger, if models are called.
    pub(super) ledger: Option<String>,
    /// How many more rows the statement may reject.
    pub(super) bad_rows: u64,
    /// The worker must ask before it buys answers.
    pub(super) needs_consent: bool,
}

/// A message from the coordinator.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToWorker {
    /// The first message, which starts the attempt.
    Begin(Box<TaskSpec>),
    /// The outcome of the request of this number. Any rows are in the frame's batches.
    Reply(u64, Result<()>),
    /// The last message. The worker stops the attempt's tasks, and sends its summary.
    End,
}

/// A message from a worker.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum ToCoordinator {
    /// The answer to [`ToWorker::Begin`]: the worker takes tasks, or refuses with this error.
    Ready(Result<()>),
    /// A sign of life, with what has happened since the last one.
    Heartbeat {
        calls: (UsageByModel, Rows),
        gauge: ScanProgress,
        /// A hash of each file that has been opened.
        files: Vec<u64>,
    },
    /// An event to show to the user.
    Event(Event),
    /// A request, with a number that is unique on this link.
    Request(u64, Request),
    /// What was spent of the reservation that the request of this number made.
    Settle(u64, Spend),
    /// The last message.
    Ended(AttemptSummary),
}

/// What a worker can ask of its coordinator.
#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// Set this much aside from the run's spending caps.
    Reserve(Spend),
    /// Ask the user whether to buy the answers with these keys, at this cost in dollars.
    Consent(Vec<Key>, f64),
    /// Send the next batch of the relay of this number. At its end, the reply has no batch.
    Rows(usize),
}

/// How an attempt went on one worker.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct AttemptSummary {
    /// The first error that arose there. It also reaches the coordinator through the plan's stages,
    /// but only as text.
    pub(super) error: Option<Error>,
    /// The rows that the worker has set aside.
    pub(super) rejects: Vec<Reject>,
    /// Why it could not read those back, if so.
    pub(super) rejects_error: Option<Error>,
    /// How many rejects count against the statement's allowance.
    pub(super) bad_rows: u64,
    /// Those of the checkpointed files that it has read, by a hash of each file.
    pub(super) digests: Vec<(u64, Digest)>,
}
