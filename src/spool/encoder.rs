//! From a query's rows to the contents of segments: the spool's columns, and a batch for each lane.

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use pramen_core::text::to_text;
use uuid::Uuid;

use super::batch::{Batch, Lane};
use super::{layout, position, segment};
use crate::Result;
use crate::value::name::bind;

/// Encodes the rows of one query for one spool.
#[derive(Debug)]
pub(super) struct Encoder {
    /// The layout that the rows are stored in.
    pub(super) schema: SchemaRef,
    /// For each column of `schema`, the index of the query's column that goes into it.
    source_columns: Vec<usize>,
    /// The index in `schema` of the column that gives each row its lane.
    pub(super) priority_column: Option<usize>,
}

/// A batch that is not stored yet, with the content of its segment.
pub(super) struct Encoded {
    pub(super) batch: Batch,
    pub(super) content: Vec<u8>,
}

impl Encoder {
    /// For a `schema` and its `source_columns`, as [`layout::fit`] gives them.
    pub(super) fn try_new(
        schema: Schema,
        source_columns: Vec<usize>,
        priority_field: &str,
    ) -> Result<Self> {
        let names: Vec<&String> = schema.fields().iter().map(|field| field.name()).collect();
        let priority_column = bind(&[priority_field], &names)?[0];
        Ok(Self {
            schema: schema.into(),
            source_columns,
            priority_column,
        })
    }

    /// A batch of this `writer` for each lane that `rows` has rows for, in the order of storing.
    pub(super) fn encode(&self, rows: &RecordBatch, writer: i64) -> Result<Vec<Encoded>> {
        let rows = layout::convert(rows, &self.source_columns, &self.schema)?;
        let row_lanes = self.lanes_of(&rows)?;
        let mut lanes = Lane::ALL.to_vec();
        lanes.retain(|lane| row_lanes.contains(lane));
        // For a drain that cannot tell the position of each row, the lane of the last row counts as
        // stored last.
        lanes.sort_by_key(|lane| row_lanes.iter().rposition(|own| own == lane));

        let mut encoded = Vec::new();
        for (siblings_before, &lane) in lanes.iter().enumerate() {
            let rows = if lanes.len() > 1 {
                position::with_distances(&rows, siblings_before)?
            } else {
                rows.clone()
            };
            let is_in_lane = BooleanArray::from_iter(row_lanes.iter().map(|own| *own == lane));
            let rows = filter_record_batch(&rows, &is_in_lane)?;
            let content = segment::encode(&rows)?;
            let batch = Batch {
                id: Uuid::now_v7(),
                ordinal: 0,
                writer,
                lane,
                layout: 0,
                rows: rows.num_rows() as u64,
                bytes: content.len() as u64,
                checksum: crc32fast::hash(&content),
                attempts: 0,
                is_parked: false,
                is_leaving: false,
            };
            encoded.push(Encoded { batch, content });
        }
        Ok(encoded)
    }

    /// The lane of each of `rows`, which have the spool's columns.
    fn lanes_of(&self, rows: &RecordBatch) -> Result<Vec<Lane>> {
        let Some(index) = self.priority_column else {
            return Ok(vec![Lane::Normal; rows.num_rows()]);
        };
        let priorities = to_text(&self.schema.fields()[index], rows.column(index))?;
        Ok(priorities.iter().map(Lane::of_priority).collect())
    }
}
