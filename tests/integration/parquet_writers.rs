//! Parquet as other programs write it.

use std::sync::Arc;

use pramen::datafusion::arrow::array::Int32Array;
use pramen::datafusion::parquet::data_type::{DataType, FixedLenByteArrayType, Int32Type};
use pramen::datafusion::parquet::file::metadata::{
    KeyValue, ParquetMetaDataReader, ParquetMetaDataWriter,
};
use pramen::datafusion::parquet::file::properties::WriterProperties;
use pramen::datafusion::parquet::file::writer::SerializedFileWriter;
use pramen::datafusion::parquet::schema::parser::parse_message_type;

use crate::{Sandbox, write_columns};

/// A file with the one `column`, and with `keys` in its footer.
fn file<T: DataType>(column: &str, values: &[T::T], keys: &[&str]) -> Vec<u8> {
    let schema = parse_message_type(&format!("message m {{ required {column}; }}")).unwrap();
    let pairs = keys
        .iter()
        .map(|key| KeyValue::new((*key).to_owned(), None));
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_key_value_metadata(Some(pairs.collect()));
    let mut writer =
        SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties.build()))
            .unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<T>().write_batch(values, None, None).unwrap();
    column.close().and_then(|()| group.close()).unwrap();
    writer.into_inner().unwrap()
}

/// Where the footer of `file` starts.
fn footer_start(file: &[u8]) -> usize {
    let length = u32::from_le_bytes(file[file.len() - 8..][..4].try_into().unwrap());
    file.len() - 8 - length as usize
}

#[test]
fn an_interval_keeps_its_months() {
    let sandbox = Sandbox::with("CREATE TABLE t (i interval)");
    let bytes = [1_u32, 2, 3000].map(u32::to_le_bytes).concat();
    let column = "fixed_len_byte_array(12) i (INTERVAL)";
    sandbox.write(
        "a.parquet",
        file::<FixedLenByteArrayType>(column, &[bytes.into()], &[]),
    );
    sandbox.ok("INSERT INTO pg.t SELECT * FROM 'a.parquet' WHERE i > interval '20 days'");
    assert_eq!(sandbox.sql("TABLE t"), "1 mon 2 days 00:00:03");
}

#[test]
fn an_early_date_in_sparks_legacy_calendar_is_refused() {
    let sandbox = Sandbox::new();
    let legacy = |day| {
        file::<Int32Type>(
            "int32 d (DATE)",
            &[day],
            &["org.apache.spark.legacyDateTime"],
        )
    };
    sandbox.write("a.parquet", legacy(0));
    assert_eq!(sandbox.rows("SELECT * FROM 'a.parquet'"), "1970-01-01");
    sandbox.write("a.parquet", legacy(-719_164));
    sandbox.refuses("SELECT * FROM 'a.parquet'", &["a.parquet", "`d`", "Spark"]);
}

#[test]
fn the_row_groups_count_for_more_than_the_footers_total() {
    let sandbox = Sandbox::new();
    let mut bytes = file::<Int32Type>("int32 n", &[1, 2, 3, 4, 5, 6], &[]);
    // In Thrift: an integer field with 6, and then a list of one row group.
    let start = footer_start(&bytes);
    let mut windows = bytes[start..].windows(4);
    let total = windows
        .position(|own| own == [0x16, 12, 0x19, 0x1c])
        .unwrap();
    bytes[start + total + 1] = 0;
    sandbox.write("a.parquet", bytes);
    assert_eq!(
        sandbox.rows("SELECT count(*), sum(n) FROM 'a.parquet'"),
        "6,21"
    );
}

#[test]
fn a_dictionary_page_at_offset_zero_is_none() {
    let sandbox = Sandbox::new();
    let mut bytes = file::<Int32Type>("int32 n", &[1, 2, 3], &[]);
    let whole = bytes::Bytes::from(bytes.clone());
    let mut metadata = ParquetMetaDataReader::new()
        .parse_and_finish(&whole)
        .unwrap()
        .into_builder();
    let mut groups = metadata.take_row_groups();
    let chunk = &mut groups[0].columns_mut()[0];
    *chunk = (chunk.clone().into_builder())
        .set_dictionary_page_offset(Some(0))
        .build()
        .unwrap();
    bytes.truncate(footer_start(&bytes));
    let metadata = metadata.set_row_groups(groups).build();
    ParquetMetaDataWriter::new(&mut bytes, &metadata)
        .finish()
        .unwrap();
    sandbox.write("a.parquet", bytes);
    assert_eq!(sandbox.rows("SELECT sum(n) FROM 'a.parquet'"), "6");
}

#[test]
fn the_files_of_a_table_format_are_not_taken_for_its_rows() {
    for (log, format) in [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ] {
        let sandbox = Sandbox::new();
        let column = Arc::new(Int32Array::from(vec![1]));
        write_columns(&sandbox, "lake/t/data/a.parquet", vec![("n", column)]);
        sandbox.write(&format!("lake/t/{log}"), "{}");
        for location in [
            "lake/**/*.parquet",
            "lake/t/**/*.parquet",
            "lake/t/data/*.parquet",
        ] {
            sandbox.refuses(&format!("SELECT * FROM '{location}'"), &[format]);
        }
        assert_eq!(sandbox.rows("SELECT * FROM 'lake/t/data/a.parquet'"), "1");
    }
}
