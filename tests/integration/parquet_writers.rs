//! Parquet as other programs write it.

use std::sync::Arc;

use pramen::datafusion::arrow::array::Int32Array;
use pramen::datafusion::parquet::basic::LogicalType;
use pramen::datafusion::parquet::data_type::{
    ByteArrayType, DataType, FixedLenByteArrayType, Int32Type,
};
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

#[test]
fn uuid_json_and_enum_are_read_as_their_values_and_keep_their_ids() {
    const UUID: &str = "00010203-0405-0607-0809-0a0b0c0d0e0f";
    let sandbox = Sandbox::with("");
    let uuid: Vec<u8> = (0..16).collect();
    let of_bytes = |column, text: &str| file::<ByteArrayType>(column, &[text.into()], &[]);
    let of_uuid = |column| file::<FixedLenByteArrayType>(column, &[uuid.clone().into()], &[]);
    for (annotated, plain, expected) in [
        (
            of_uuid("fixed_len_byte_array(16) v (UUID)"),
            of_uuid("fixed_len_byte_array(16) v"),
            format!("uuid|{UUID}"),
        ),
        (
            of_bytes("binary v (ENUM)", "sad"),
            of_bytes("binary v", "sad"),
            "text|sad".into(),
        ),
        (
            of_bytes("binary v (JSON)", "[1,2]"),
            of_bytes("binary v (STRING)", "[1,2]"),
            "jsonb|[1, 2]".into(),
        ),
    ] {
        sandbox.write("a.parquet", annotated);
        sandbox.write("plain.parquet", plain);

        sandbox.ok(
            "CREATE OR REPLACE TABLE pg.t AS SELECT id_from(w, 1) AS id, w FROM (SELECT v AS w \
             FROM 'a.parquet') s",
        );

        assert_eq!(sandbox.sql("SELECT pg_typeof(w), w FROM t"), expected);
        let stored_id = sandbox.rows("SELECT id_from(v, 1) FROM 'plain.parquet'");
        assert_eq!(sandbox.sql("SELECT id FROM t"), stored_id, "{expected}");
        if !expected.starts_with("json") {
            let indirect = "SELECT id_from(w, 1) FROM (SELECT coalesce(v, v) AS w FROM s) m";
            let source = |columns| {
                format!("CREATE EXTERNAL TABLE s {columns} STORED AS PARQUET LOCATION 'a.parquet';")
            };
            sandbox.refuses(&(source("") + indirect), &["`v`", "BYTEA"]);
            assert_eq!(sandbox.rows(&(source("(v BYTEA)") + indirect)), stored_id);
        }
    }
}

#[test]
fn uuid_and_json_are_exported_as_such() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t AS VALUES (gen_random_uuid(), '{\"a\": 1}'::jsonb), (NULL, NULL)",
    );
    sandbox.ok("COPY (FROM pg.t) TO 'a.parquet'");
    sandbox.ok("CREATE TABLE pg.back AS FROM 'a.parquet'");

    let file = std::fs::File::open(sandbox.path("a.parquet")).unwrap();
    let footer = ParquetMetaDataReader::new()
        .parse_and_finish(&file)
        .unwrap();
    let columns = footer.file_metadata().schema_descr().columns();
    let types: Vec<_> = columns.iter().map(|own| own.logical_type_ref()).collect();
    assert_eq!(types, [Some(&LogicalType::Uuid), Some(&LogicalType::Json)]);
    assert_eq!(sandbox.sql("TABLE back EXCEPT TABLE t"), "");
    assert_eq!(sandbox.sql("SELECT count(*) FROM back"), "2");
}

#[test]
fn a_byte_changed_under_a_pages_checksum_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.python(
        "import pyarrow, pyarrow.parquet
pyarrow.parquet.write_table(pyarrow.table({'s': ['pay 100']}), 'a.parquet', compression='none',
    write_page_checksum=True, write_statistics=False)
whole = open('a.parquet', 'rb').read()
open('b.parquet', 'wb').write(whole.replace(b'pay 100', b'pay 900'))",
    );
    assert_eq!(sandbox.rows("FROM 'a.parquet'"), "pay 100");
    sandbox.refuses("FROM 'b.parquet'", &["b.parquet", "checksum"]);
}
