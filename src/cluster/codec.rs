//! Our operators as bytes: the coordinator encodes those in a task's plan, and a worker decodes
//! them. Each operator is one [`Frame`].

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result as DfResult;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_exprs;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use pramen_udfs::ModelCall;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::Plan;
use super::client::CoordinatorClient;
use super::protocol::{Frame, protocol_error};
use super::relay::{RelayScan, Relays};
use super::resources::WorkerResources;
use super::stage_exec::StageExec;
use super::status::AttemptStatus;
use crate::postgres::write::SharedStage;
use crate::run::RejectExec;
use crate::run::scan::{ScanExec, scans_of};
use crate::source::{FileScan, Slice, SliceDescription};
use crate::{Error, Result};

/// The message of an operator's frame. The frame's first batch has the operator's columns, or those
/// of the rows that it writes.
#[derive(Serialize, Deserialize)]
enum Operator {
    /// A scan of files, which the worker reads itself.
    Files {
        slice: Box<SliceDescription>,
        partitions: usize,
    },
    /// Any other leaf, whose rows the worker gets from the coordinator.
    Relay { number: usize, partitions: usize },
    /// A call to a model, for each row of its input.
    ModelCall(Box<ModelCall>),
    /// A [`RejectExec`].
    Reject,
    /// A [`StageExec`].
    Stage(SharedStage),
}

/// An operator, taken apart for its frame.
struct Parts {
    operator: Operator,
    batches: Vec<RecordBatch>,
    expressions: Vec<Arc<dyn PhysicalExpr>>,
}

/// The coordinator's codec, which only encodes.
pub(super) struct PlanEncoder {
    /// Gets a relay for each leaf that cannot be sent.
    pub(super) relays: Arc<Relays>,
}

impl PlanEncoder {
    /// The parts of the top operator of `plan`.
    fn parts(&self, plan: Plan) -> Result<Parts> {
        let partitions = plan.output_partitioning().partition_count();
        let columns = |schema| vec![RecordBatch::new_empty(schema)];
        if let Some((call, expressions)) = ModelCall::of(&plan) {
            Ok(Parts {
                operator: Operator::ModelCall(Box::new(call)),
                batches: columns(plan.schema()),
                expressions,
            })
        } else if let Some(RejectExec { projection, .. }) = plan.downcast_ref() {
            let expressions = projection.expr().iter().map(|own| Arc::clone(&own.expr));
            Ok(Parts {
                operator: Operator::Reject,
                batches: columns(plan.schema()),
                expressions: expressions.collect(),
            })
        } else if let Some(write) = plan.downcast_ref::<StageExec>() {
            Ok(Parts {
                operator: Operator::Stage(SharedStage::clone(&write.stage)),
                batches: columns(Arc::clone(&write.row_schema)),
                expressions: Vec::new(),
            })
        } else if !plan.children().is_empty() {
            let name = plan.name();
            Err(Error::invalid(format!("{name} cannot be sent to a worker")))
        } else if let Some(files) = scans_of::<FileScan>(&plan).pop() {
            let slice = Slice::of(&files)?;
            Ok(Parts {
                operator: Operator::Files {
                    slice: Box::new(slice.description),
                    partitions,
                },
                batches: slice.batches.into(),
                expressions: slice.filter.into_iter().collect(),
            })
        } else {
            let batches = columns(plan.schema());
            let number = self.relays.add(plan);
            Ok(Parts {
                operator: Operator::Relay { number, partitions },
                batches,
                expressions: Vec::new(),
            })
        }
    }
}

impl fmt::Debug for PlanEncoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PlanEncoder")
    }
}

impl PhysicalExtensionCodec for PlanEncoder {
    fn try_encode(
        &self,
        plan: Plan,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> DfResult<()> {
        let parts = self.parts(plan)?;
        let mut frame = Frame::try_new(&parts.operator, &parts.batches)?;
        frame.expressions =
            serialize_physical_exprs(&parts.expressions, self, converter).map_err(Error::from)?;
        Ok(frame.encode(out).map_err(protocol_error)?)
    }

    fn try_decode(
        &self,
        _: &[u8],
        _: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DfResult<Plan> {
        Err(Error::internal("a coordinator takes no plans").into())
    }
}

/// A worker's codec for one attempt, which only decodes.
pub(super) struct PlanDecoder {
    pub(super) resources: Arc<WorkerResources>,
    /// Where relayed leaves get their rows.
    pub(super) coordinator: Arc<CoordinatorClient>,
    /// Keeps the error of a plan that cannot be decoded, for the attempt's summary.
    pub(super) status: Arc<AttemptStatus>,
}

impl PlanDecoder {
    /// The operator in `bytes`, over `inputs`.
    fn decode(&self, bytes: &[u8], inputs: &[Plan], context: &TaskContext) -> Result<Plan> {
        let frame = Frame::decode(bytes).map_err(protocol_error)?;
        let operator = frame.message()?;
        let batches = frame.batches()?;
        let Some(schema) = batches.first().map(RecordBatch::schema) else {
            return Err(protocol_error("no columns"));
        };
        let expressions = |over: &Schema| {
            frame
                .expressions
                .iter()
                .map(|expr| parse_physical_expr(expr, context, over, self))
                .collect::<DfResult<Vec<_>>>()
        };
        match (operator, inputs) {
            (Operator::Files { slice, partitions }, []) => {
                let batches: [RecordBatch; 5] = batches
                    .try_into()
                    .map_err(|_| protocol_error("a scan lacks a part"))?;
                let filter = expressions(batches[Slice::FILTER_COLUMNS].schema_ref())?.pop();
                let scan = Slice {
                    description: *slice,
                    batches,
                    filter,
                };
                Ok(ScanExec::in_partitions(scan, partitions))
            }
            (Operator::Relay { number, partitions }, []) => {
                let scan = RelayScan {
                    number,
                    schema,
                    coordinator: Arc::clone(&self.coordinator),
                };
                Ok(ScanExec::in_partitions(scan, partitions))
            }
            (Operator::ModelCall(call), [input]) if let Some(answer) = schema.fields().last() => {
                call.model.check_credential(&self.resources.models)?;
                let arguments = expressions(&input.schema())?;
                Ok(call.into_plan(Arc::clone(input), arguments, Arc::clone(answer))?)
            }
            (Operator::Reject, [input]) => {
                let names = schema.fields().iter().map(|field| field.name().clone());
                let columns = expressions(&input.schema())?.into_iter().zip(names);
                let projection = ProjectionExec::try_new(columns, Arc::clone(input))?;
                Ok(RejectExec::plan(projection))
            }
            (Operator::Stage(stage), [input]) => {
                let write = StageExec::new(Arc::clone(input), schema, Arc::new(stage));
                Ok(Arc::new(write))
            }
            _ => Err(protocol_error("an operator has the wrong inputs")),
        }
    }
}

impl fmt::Debug for PlanDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("PlanDecoder")
    }
}

impl PhysicalExtensionCodec for PlanDecoder {
    fn try_encode(
        &self,
        _: Plan,
        _: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DfResult<()> {
        Err(Error::internal("a worker sends no plans").into())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DfResult<Plan> {
        let plan = self.decode(bytes, inputs, context);
        Ok(plan.inspect_err(|error| self.status.fail(error.clone()))?)
    }
}
