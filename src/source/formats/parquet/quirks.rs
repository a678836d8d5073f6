//! What some writers of Parquet get wrong, or do in a way of their own.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, make_array};
use datafusion::arrow::compute::{cast, min};
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::{FileMetaData, ParquetMetaData};
use pramen_core::error::shown;

use super::annotations::enums_as_strings;
use super::intervals::Intervals;
use crate::{Error, Result};

/// 1582-10-15, when the Gregorian calendar began, in days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
/// 1900-01-01, in seconds since 1970. Before it, Spark's two calendars also differ in their zones.
const FIRST_AGREED_SECOND: i64 = -2_208_988_800;

/// `metadata` with the count of rows that its row groups have, and with no dictionary page at
/// offset 0, which is how some writers say that there is none. Its `intervals` become bytes,
/// and its enums strings.
pub(super) fn mended(
    metadata: &Arc<ParquetMetaData>,
    intervals: &Intervals,
) -> ParquetResult<Arc<ParquetMetaData>> {
    let file = metadata.file_metadata();
    let groups = metadata.row_groups();
    let rows = (groups.iter()).fold(0_i64, |sum, group| sum.saturating_add(group.num_rows()));
    let mut chunks = groups.iter().flat_map(|group| group.columns());
    let schema = intervals.as_bytes(file.schema_descr())?;
    let schema = enums_as_strings(schema.as_ref().unwrap_or(file.schema_descr()))?.or(schema);
    if schema.is_none()
        && rows == file.num_rows()
        && chunks.all(|chunk| chunk.dictionary_page_offset() != Some(0))
    {
        return Ok(Arc::clone(metadata));
    }
    let mut groups = groups.to_vec();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        let offset = chunk.dictionary_page_offset().filter(|offset| *offset != 0);
        *chunk = (chunk.clone().into_builder())
            .set_dictionary_page_offset(offset)
            .build()?;
    }
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        schema.map_or_else(|| file.schema_descr_ptr(), Arc::new),
        file.column_orders().cloned(),
    );
    Ok(Arc::new(ParquetMetaData::new(file, groups)))
}

/// Whether Spark has written the file in the calendar of its versions before 3, which is the Julian
/// one for early dates.
pub(super) fn has_legacy_calendar(file: &FileMetaData) -> bool {
    let mut pairs = file.key_value_metadata().into_iter().flatten();
    pairs.any(|pair| match pair.key.strip_prefix("org.apache.spark.") {
        Some("legacyDateTime" | "legacyINT96") => true,
        Some("version") => (pair.value.as_ref()).is_some_and(|own| own.starts_with("2.")),
        _ => false,
    })
}

/// Fails if `batch` has a date that means another day in that calendar than in ours.
pub(super) fn check_legacy_dates(batch: &RecordBatch) -> Result<()> {
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        if has_early_date(column)? {
            return Err(Error::invalid(format!(
                "column {} has a date before 1582 or a time before 1900, in Spark's legacy \
                 calendar",
                shown(field.name())
            ))
            .with_help(
                "have Spark 3 or later write the file again, with its rebase modes set to \
                 CORRECTED",
            ));
        }
    }
    Ok(())
}

fn has_early_date(values: &ArrayRef) -> Result<bool> {
    let first_safe = match values.data_type() {
        DataType::Date32 => FIRST_GREGORIAN_DAY,
        DataType::Timestamp(TimeUnit::Millisecond, _) => FIRST_AGREED_SECOND * 1000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => FIRST_AGREED_SECOND * 1_000_000,
        _ => {
            for child in values.to_data().child_data() {
                if has_early_date(&make_array(child.clone()))? {
                    return Ok(true);
                }
            }
            return Ok(false);
        }
    };
    let numbers = cast(values, &DataType::Int64)?;
    Ok(min(numbers.as_primitive::<Int64Type>()).is_some_and(|least| least < first_safe))
}
