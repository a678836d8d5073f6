//! The statistics of a file's row groups, in the form that DataFusion's pruning takes.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};
use datafusion::parquet::arrow::arrow_reader::ArrowReaderMetadata;
use datafusion::parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use datafusion::parquet::file::metadata::RowGroupMetaData;
use pramen_core::text::ExtensionType;

use crate::source::bounds::Bounds;

/// The statistics of one file, with an entry for each row group.
pub(super) struct RowGroupStatistics<'a> {
    pub(super) metadata: &'a ArrowReaderMetadata,
    /// The schema of the table, which the filter is over.
    pub(super) table: &'a SchemaRef,
}

impl RowGroupStatistics<'_> {
    /// The statistics of `column`, if they can be trusted for the values that the table sees.
    ///
    /// They cannot if the column is converted as it is read. Nor for floats, whose bounds leave NaN
    /// out, or for the bounds of old writers, which may be in another order.
    fn converter(&self, column: &Column) -> Option<StatisticsConverter<'_>> {
        let stored = self.metadata.schema().field_with_name(column.name()).ok()?;
        let wanted = self.table.field_with_name(column.name()).ok()?;
        let converter = StatisticsConverter::try_new(
            stored.name(),
            self.metadata.schema(),
            self.metadata.parquet_schema(),
        )
        .ok()?;
        let leaf = converter.parquet_column_index()?;
        let is_old = self.groups().any(|group| {
            let statistics = group.column(leaf).statistics();
            statistics
                .is_some_and(|own| own.is_min_max_deprecated() && own.min_bytes_opt().is_some())
        });
        let is_as_stored =
            stored.data_type() == wanted.data_type() && ExtensionType::of(wanted).is_none();
        (is_as_stored && !stored.data_type().is_floating() && !is_old)
            .then(|| converter.with_missing_null_counts_as_zero(false))
    }

    /// The bounds of the column `name` over all the row groups, if each of those states them.
    pub(super) fn bounds(&self, name: &str) -> Option<Bounds> {
        let converter = self.converter(&Column::new_unqualified(name))?;
        let least = converter.row_group_mins(self.groups()).ok()?;
        let greatest = converter.row_group_maxes(self.groups()).ok()?;
        let null_counts = converter.row_group_null_counts(self.groups()).ok()?;
        let mut bounds = Bounds {
            range: None,
            may_have_nulls: false,
        };
        for (index, (group, nulls)) in self.groups().zip(&null_counts).enumerate() {
            let value = |values: &ArrayRef| {
                let value = ScalarValue::try_from_array(values, index).ok();
                value.filter(|value| !value.is_null())
            };
            let range = value(&least).zip(value(&greatest));
            if range.is_none() && nulls != Some(group.num_rows() as u64) {
                return None;
            }
            bounds = bounds.union(Bounds {
                range,
                may_have_nulls: nulls != Some(0),
            });
        }
        Some(bounds)
    }

    fn groups(&self) -> std::slice::Iter<'_, RowGroupMetaData> {
        self.metadata.metadata().row_groups().iter()
    }
}

impl PruningStatistics for RowGroupStatistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.converter(column)?.row_group_mins(self.groups()).ok()
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.converter(column)?.row_group_maxes(self.groups()).ok()
    }

    fn num_containers(&self) -> usize {
        self.groups().len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        let counts = self.converter(column)?.row_group_null_counts(self.groups());
        Some(Arc::new(counts.ok()?))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let counts = self.groups().map(|group| group.num_rows() as u64);
        Some(Arc::new(UInt64Array::from_iter_values(counts)))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
