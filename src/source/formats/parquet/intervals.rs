//! Parquet's `INTERVAL`: twelve bytes, of months, days and milliseconds. The library's reader drops
//! the months, so it is given the column as plain bytes.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, IntervalMonthDayNanoArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, IntervalMonthDayNano, IntervalUnit, Schema};
use datafusion::parquet::arrow::ARROW_SCHEMA_META_KEY;
use datafusion::parquet::basic::{ConvertedType, Type as PhysicalType};
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::FileMetaData;
use datafusion::parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type};

use crate::Result;

const BYTES: i32 = 12;
const READ_AS: DataType = DataType::Interval(IntervalUnit::MonthDayNano);

/// The columns of one file that hold such intervals.
pub(super) struct Intervals {
    /// The names of those at the top level.
    names: Vec<String>,
    /// The indices of the leaves that are within a list or a struct.
    pub(super) nested: Vec<usize>,
}

impl Intervals {
    pub(super) fn of(file: &FileMetaData) -> Self {
        let mut intervals = Self {
            names: Vec::new(),
            nested: Vec::new(),
        };
        // Arrow's writers say which parts they have filled, and the library reads those.
        let mut pairs = file.key_value_metadata().into_iter().flatten();
        if pairs.any(|pair| pair.key == ARROW_SCHEMA_META_KEY) {
            return intervals;
        }
        let is_nested =
            |leaf: &ColumnDescriptor| leaf.path().parts().len() > 1 || leaf.max_rep_level() > 0;
        for (index, leaf) in file.schema_descr().columns().iter().enumerate() {
            match leaf.converted_type() {
                ConvertedType::INTERVAL if is_nested(leaf) => intervals.nested.push(index),
                ConvertedType::INTERVAL => intervals.names.push(leaf.name().to_owned()),
                _ => {}
            }
        }
        intervals
    }

    fn has(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }

    /// The file's `schema`, with plain bytes for each of them. `None` if there is none.
    pub(super) fn as_bytes(
        &self,
        schema: &SchemaDescriptor,
    ) -> ParquetResult<Option<SchemaDescriptor>> {
        if self.names.is_empty() {
            return Ok(None);
        }
        let mut fields = schema.root_schema().get_fields().to_vec();
        for field in fields.iter_mut().filter(|own| self.has(own.name())) {
            let bytes =
                Type::primitive_type_builder(field.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY)
                    .with_repetition(field.get_basic_info().repetition())
                    .with_length(BYTES)
                    .build()?;
            *field = Arc::new(bytes);
        }
        let root = Type::group_type_builder(schema.name()).with_fields(fields);
        Ok(Some(SchemaDescriptor::new(Arc::new(root.build()?))))
    }

    /// The schema of what [`Self::decode`] makes from batches of `schema`.
    pub(super) fn decoded_schema(&self, schema: &Schema) -> Schema {
        let decoded = |field: &Arc<Field>| match self.has(field.name()) {
            true => Arc::new(Field::new(field.name(), READ_AS, true)),
            false => Arc::clone(field),
        };
        let fields: Vec<_> = schema.fields().iter().map(decoded).collect();
        Schema::new_with_metadata(fields, schema.metadata().clone())
    }

    /// `batch`, with intervals in place of their bytes.
    pub(super) fn decode(&self, batch: RecordBatch) -> Result<RecordBatch> {
        let fields = batch.schema_ref().fields();
        if !fields.iter().any(|field| self.has(field.name())) {
            return Ok(batch);
        }
        let mut columns = batch.columns().to_vec();
        for (field, column) in fields.iter().zip(&mut columns) {
            if let Some(bytes) = column
                .as_fixed_size_binary_opt()
                .filter(|_| self.has(field.name()))
            {
                let values: IntervalMonthDayNanoArray =
                    bytes.iter().map(|own| interval(own?)).collect();
                *column = Arc::new(values) as ArrayRef;
            }
        }
        let schema = self.decoded_schema(batch.schema_ref());
        Ok(RecordBatch::try_new(Arc::new(schema), columns)?)
    }
}

fn interval(bytes: &[u8]) -> Option<IntervalMonthDayNano> {
    let [months, days, millis] = bytes.as_chunks::<4>().0 else {
        return None;
    };
    Some(IntervalMonthDayNano::new(
        i32::from_le_bytes(*months),
        i32::from_le_bytes(*days),
        i64::from(u32::from_le_bytes(*millis)) * 1_000_000,
    ))
}
