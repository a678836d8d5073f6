//! Our operators as bytes.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result as DfResult;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_proto::physical_plan::from_proto::parse_physical_expr;
use datafusion_proto::physical_plan::to_proto::serialize_physical_exprs;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use pramen_udfs::ModelCall;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::Plan;
use super::link::{Parcel, garbled};
use super::relay::{RelayScan, Relays};
use super::share::Share;
use super::stage_exec::StageExec;
use crate::postgres::write::SharedStage;
use crate::run::scan::{ScanExec, scans_of};
use crate::source::{FileScan, Slice, SliceDescription};
use crate::{Error, Result};

/// The first batch of its parcel has its columns, or those of the rows that it writes.
#[derive(Serialize, Deserialize)]
enum Operator {
    Files {
        slice: SliceDescription,
        partitions: usize,
    },
    Relay {
        number: usize,
        partitions: usize,
    },
    ModelCall(ModelCall),
    Stage(SharedStage),
}

pub(super) enum Codec {
    Coordinator(Arc<Relays>),
    Worker(Arc<Share>),
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Codec")
    }
}

impl Codec {
    fn pack(
        &self,
        plan: Plan,
        relays: &Relays,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Parcel> {
        let (partitions, is_leaf) = (
            plan.output_partitioning().partition_count(),
            plan.children().is_empty(),
        );
        let mut batches = vec![RecordBatch::new_empty(plan.schema())];
        let (operator, expressions) = if let Some((ask, expressions)) = ModelCall::of(&plan) {
            (Operator::ModelCall(ask), expressions)
        } else if let Some(write) = plan.downcast_ref::<StageExec>() {
            batches = vec![RecordBatch::new_empty(Arc::clone(&write.rows))];
            (
                Operator::Stage(SharedStage::clone(&write.stage)),
                Vec::new(),
            )
        } else if !is_leaf {
            return Err(Error::invalid(format!(
                "{} cannot be sent to a worker",
                plan.name()
            )));
        } else if let Some(files) = scans_of::<FileScan>(&plan).pop() {
            let slice = Slice::of(&files)?;
            batches = slice.batches.into();
            (
                Operator::Files {
                    slice: slice.description,
                    partitions,
                },
                slice.filter.into_iter().collect(),
            )
        } else {
            (
                Operator::Relay {
                    number: relays.add(plan),
                    partitions,
                },
                Vec::new(),
            )
        };
        let mut parcel = Parcel::try_new(&operator, &batches)?;
        parcel.expressions = serialize_physical_exprs(&expressions, self, converter)?;
        Ok(parcel)
    }

    fn unpack(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        share: &Share,
    ) -> Result<Plan> {
        let parcel = Parcel::decode(bytes).map_err(garbled)?;
        let (operator, batches) = parcel.open()?;
        let schema = batches
            .first()
            .ok_or_else(|| garbled("no columns"))?
            .schema();
        let expressions = |over: &Schema| {
            parcel
                .expressions
                .iter()
                .map(|expr| parse_physical_expr(expr, context, over, self))
                .collect::<DfResult<Vec<_>>>()
        };
        Ok(match (operator, inputs) {
            (Operator::Files { slice, partitions }, []) => {
                let batches: [RecordBatch; 5] = batches
                    .try_into()
                    .map_err(|_| garbled("a scan lacks a part"))?;
                let filter = expressions(batches[Slice::FILTER_COLUMNS].schema_ref())?.pop();
                ScanExec::in_partitions(
                    Slice {
                        description: slice,
                        batches,
                        filter,
                    },
                    partitions,
                )
            }
            (Operator::Relay { number, partitions }, []) => ScanExec::in_partitions(
                RelayScan {
                    number,
                    schema,
                    uplink: Arc::clone(&share.uplink),
                },
                partitions,
            ),
            (Operator::ModelCall(ask), [input]) if let Some(answer) = schema.fields().last() => {
                ask.model.check_credential(&share.resources.models)?;
                ask.into_plan(
                    Arc::clone(input),
                    expressions(&input.schema())?,
                    Arc::clone(answer),
                )?
            }
            (Operator::Stage(stage), [input]) => {
                Arc::new(StageExec::new(Arc::clone(input), schema, Arc::new(stage)))
            }
            _ => return Err(garbled("an operator has the wrong inputs")),
        })
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        plan: Plan,
        out: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> DfResult<()> {
        let Self::Coordinator(relays) = self else {
            return Err(garbled("a worker sends no plans").into());
        };
        Ok(self
            .pack(plan, relays, converter)?
            .encode(out)
            .map_err(garbled)?)
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> DfResult<Plan> {
        let Self::Worker(share) = self else {
            return Err(garbled("a coordinator takes no plans").into());
        };
        Ok(self
            .unpack(bytes, inputs, context, share)
            .inspect_err(|error| share.fail(error.clone()))?)
    }
}
