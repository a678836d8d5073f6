//! A value arrives exactly, or with an error that names it.

use std::sync::Arc;

use pramen::datafusion::arrow::array::*;
use pramen::datafusion::arrow::datatypes::Int32Type;
use serde_json::json;

use crate::{Sandbox, write_columns};

/// What each of `expressions` becomes in a column of its type, as the server prints it.
#[track_caller]
fn loads(cases: &[(&str, &str, &str)]) {
    let columns: Vec<String> = cases
        .iter()
        .enumerate()
        .map(|(index, (_, sql_type, _))| format!("c{index} {sql_type}"))
        .collect();
    let sandbox = Sandbox::with(&format!(
        "CREATE EXTENSION citext; CREATE TYPE level AS ENUM ('low', 'high'); CREATE TABLE t ({})",
        columns.join(", ")
    ));
    let values: Vec<String> = cases
        .iter()
        .enumerate()
        .map(|(index, (value, ..))| format!("{value} AS c{index}"))
        .collect();
    sandbox.ok(&format!("INSERT INTO pg.t SELECT {}", values.join(", ")));
    assert_eq!(
        sandbox.sql("TABLE t").split('|').collect::<Vec<_>>(),
        cases
            .iter()
            .map(|(.., expected)| *expected)
            .collect::<Vec<_>>()
    );
    // Out through pramen and in again.
    sandbox.sql("CREATE TABLE u (LIKE t)");
    sandbox.ok("INSERT INTO pg.u SELECT * FROM pg.t");
    assert_eq!(sandbox.sql("TABLE u"), sandbox.sql("TABLE t"));
}

#[test]
fn numbers_take_the_targets_type() {
    loads(&[
        ("CAST('19.99' AS DECIMAL(9,2))", "numeric(12,4)", "19.9900"),
        ("42", "numeric(8,2)", "42.00"),
        ("42", "float8", "42"),
        ("0.1", "numeric(6,2)", "0.10"),
        ("2.675", "numeric(6,2)", "2.68"),
        ("arrow_cast(250, 'UInt8')", "bigint", "250"),
        ("arrow_cast(4000000000, 'UInt32')", "bigint", "4000000000"),
        ("arrow_cast(9, 'UInt64')", "bigint", "9"),
        ("18446744073709551615", "numeric", "18446744073709551615"),
        ("CAST('NaN' AS DOUBLE)", "float8", "NaN"),
        ("CAST(NULL AS DOUBLE)", "float8", "NULL"),
        ("CAST('-inf' AS DOUBLE)", "float8", "-Infinity"),
        ("CAST('NaN' AS DOUBLE)", "numeric", "NaN"),
        ("4.0", "smallint", "4"),
        (
            "1234567890123456789012345678901234567890.5",
            "numeric(60,1)",
            "1234567890123456789012345678901234567890.5",
        ),
    ]);
}

#[test]
fn decimals_keep_their_text_at_every_scale() {
    let sandbox = Sandbox::with("CREATE TABLE t (scale int, written text, v numeric)");
    let select = |(scale, text): (usize, &str)| {
        let precision = if scale == 38 && !text.starts_with('-') {
            39
        } else {
            38
        };
        format!(
            "INSERT INTO pg.t SELECT {scale}, '{text}', CAST('{text}' AS \
             DECIMAL({precision},{scale}));"
        )
    };
    let cases =
        (0..=38).flat_map(|scale| ["7.5", "7.25", "7.125", "-0.00031"].map(|text| (scale, text)));
    sandbox.ok(&cases.map(select).collect::<String>());
    assert_eq!(
        sandbox.sql("SELECT count(*) FROM t WHERE v::text = round(written::numeric, scale)::text"),
        "156"
    );
}

#[test]
fn times_json_and_the_servers_own_types_load() {
    loads(&[
        (
            "'2031-03-09T01:15:00+05:45'",
            "timestamptz",
            "2031-03-08 19:30:00+00",
        ),
        (
            "TIMESTAMP '2031-03-08 19:30:00'",
            "timestamptz",
            "2031-03-08 19:30:00+00",
        ),
        ("DATE '2031-03-08'", "timestamp", "2031-03-08 00:00:00"),
        ("'infinity'", "timestamptz", "infinity"),
        ("'-infinity'", "date", "-infinity"),
        ("'0044-03-15 BC'", "date", "0044-03-15 BC"),
        ("'24:00'", "time", "24:00:00"),
        ("'10:00+02'", "timetz", "10:00:00+02"),
        (
            "INTERVAL '1 month 2 days 3 hours'",
            "interval",
            "1 mon 2 days 03:00:00",
        ),
        ("'1 week ago'", "interval", "-7 days"),
        ("'{\"q\":[1,null]}'", "jsonb", "{\"q\": [1, null]}"),
        ("'null'", "jsonb", "null"),
        ("NULL", "jsonb", "NULL"),
        (
            "'{\"b\": 1,  \"a\": 1.50}'",
            "json",
            "{\"b\": 1,  \"a\": 1.50}",
        ),
        (
            "named_struct('n', CAST('NaN' AS DOUBLE), 'j', '{\"a\":1}'::json, 'm', MAP {1: 'x'})",
            "jsonb",
            r#"{"j": {"a": 1}, "m": {"1": "x"}, "n": "NaN"}"#,
        ),
        ("'10.0.0.1'", "inet", "10.0.0.1"),
        ("'MiXed'", "citext", "MiXed"),
        ("'1.10'", "numeric", "1.10"),
        (
            "'[2030-01-01 10:00,2030-01-02)'",
            "tstzrange",
            r#"["2030-01-01 10:00:00+00","2030-01-02 00:00:00+00")"#,
        ),
        ("'ab'", "char(4)", "ab  "),
        ("'101'", "bit(3)", "101"),
        ("'high'", "level", "high"),
    ]);
}

#[test]
fn lists_load_as_arrays() {
    let uuids: Vec<String> = (0..12)
        .map(|index| format!("00000000-0000-0000-0000-{index:012}"))
        .collect();
    loads(&[
        (
            &format!("['{}']", uuids.join("', '")),
            "uuid[]",
            &format!("{{{}}}", uuids.join(",")),
        ),
        ("['low', NULL, 'high']", "level[]", "{low,NULL,high}"),
        ("'[\"low\",null,\"high\"]'", "level[]", "{low,NULL,high}"),
        ("'{1,NULL}'", "int[]", "{1,NULL}"),
        ("make_array()", "int[]", "{}"),
        ("[1.5, 2]", "numeric(4,2)[]", "{1.50,2.00}"),
        ("['10.0.0.1', NULL]", "inet[]", "{10.0.0.1,NULL}"),
        ("[{a: 1}]", "jsonb[]", r#"{"{\"a\": 1}"}"#),
        ("[[1, 2], [3, 4]]", "int[][]", "{{1,2},{3,4}}"),
    ]);
}

#[test]
fn the_length_of_a_list_within_an_empty_list_is_null() {
    let sandbox = Sandbox::with("CREATE TABLE t (outer_length int, inner_length int)");
    let mut lists = ListBuilder::new(ListBuilder::new(StringBuilder::new()));
    lists.append(true);
    lists.values().append_value([Some("a"), Some("b")]);
    lists.append(true);
    write_columns(&sandbox, "a.parquet", vec![("g", Arc::new(lists.finish()))]);
    sandbox.ok("INSERT INTO pg.t SELECT array_length(g), array_length(g, 2) FROM 'a.parquet'");
    assert_eq!(sandbox.sql("TABLE t ORDER BY 1"), "0|NULL\n1|2");
}

#[test]
fn lists_with_nulls_match_across_batches() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int, tags text[])");
    let mut lists = ListBuilder::new(StringBuilder::new());
    for id in 0..10_000 {
        lists.append_option(
            (id % 3 != 0).then(|| (0..id % 4).map(move |tag| Some(format!("{id}-{tag}")))),
        )
    }
    write_columns(
        &sandbox,
        "a.parquet",
        vec![
            ("id", Arc::new(Int32Array::from_iter_values(0..10_000))),
            ("tags", Arc::new(lists.finish())),
        ],
    );
    sandbox.ok("INSERT INTO pg.t SELECT * FROM 'a.parquet' OFFSET 1");
    let expected = "CASE WHEN id % 3 <> 0 THEN ARRAY(SELECT id || '-' || tag FROM \
                    generate_series(0, id % 4 - 1) tag) END";
    assert_eq!(
        sandbox.sql(&format!(
            "SELECT count(*) FROM t WHERE tags IS NOT DISTINCT FROM {expected}"
        )),
        "9999"
    );
}

#[test]
fn a_bad_value_exits_3_and_names_its_column_and_value() {
    let sandbox = Sandbox::with(
        "CREATE TYPE level AS ENUM ('low'); CREATE DOMAIN positive AS int CONSTRAINT is_positive \
         CHECK (VALUE > 0)",
    );
    let cases = [
        ("'77B'", "int", "`77B` is not an integer"),
        ("2.9", "int", "`2.9` is not an integer"),
        ("CAST('NaN' AS DOUBLE)", "int", "`NaN` is not an integer"),
        ("40000", "smallint", "`40000` is out of range"),
        ("1e300::float8", "real", "`1e300` is out of range"),
        ("999.995", "numeric(5,2)", "`999.995` is out of range"),
        ("'abcd'", "varchar(3)", "`abcd` is longer than 3"),
        ("TIMESTAMP '2030-01-01 10:00:00'", "date", "time of day"),
        ("'2030-01-01 10:00+02'", "timestamp", "UTC offset"),
        ("'03/04/2030'", "date", "day or its month first"),
        ("'{a'", "jsonb", "`{a` is not JSON"),
        ("'medium'", "level", "`medium` is not one of `low`"),
        ("['low', 'top']", "level[]", "element (number 2)"),
        ("[[1], [2, 3]]", "int[]", "not rectangular"),
        ("'nowhere'", "inet", "\"nowhere\""),
        ("NULL", "int NOT NULL", "NOT NULL"),
        ("-5", "positive", "is_positive"),
        ("true", "date", "cannot go into"),
    ];
    for (value, sql_type, words) in cases {
        sandbox.sql(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t (mac macaddr, amount {sql_type})"
        ));
        sandbox.refuses(
            &format!("INSERT INTO pg.t (amount) SELECT {value}"),
            &["amount", words],
        );
    }
    sandbox.ok("CREATE TABLE pg.d (v positive); INSERT INTO pg.d VALUES (5)");
}

#[test]
fn a_nul_is_a_bad_row_in_text_and_jsonb_and_a_byte_in_bytea() {
    let sandbox = Sandbox::with(
        "CREATE TABLE a (s text); CREATE TABLE b (s jsonb); CREATE TABLE c (s bytea)",
    );
    sandbox.write("a.json", r#"{"s":"ab\u0000c"}"#);
    sandbox.refuses(
        "INSERT INTO pg.a SELECT * FROM 'a.json'",
        &["`s`", r"ab\0c", "NUL"],
    );
    sandbox.refuses(
        "INSERT INTO pg.b SELECT * FROM 'a.json'",
        &["`s`", r"ab\u0000c", "NUL"],
    );
    sandbox.ok("INSERT INTO pg.c SELECT * FROM 'a.json'");
    assert_eq!(sandbox.sql("TABLE c"), r"\x61620063");
}

#[test]
fn values_keep_the_digits_that_were_written() {
    let sandbox = Sandbox::with("CREATE TABLE t (n numeric, s text)");
    sandbox.ok("INSERT INTO pg.t VALUES (1.10, 1.50), (9007199254740993, 'a'), (-0.5, NULL)");
    assert_eq!(
        sandbox.sql("TABLE t"),
        "1.10|1.50\n9007199254740993|a\n-0.5|NULL"
    );
}

#[test]
fn bad_rows_go_to_rejects_with_the_commit_up_to_the_limit() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int PRIMARY KEY, code varchar(2))");
    sandbox.write("a.csv", "id,code\n1,a\nx,b\n3,long\n4,d,extra\n5,e\n");
    sandbox.refuses(
        "SET pramen.max_rejects = 2; INSERT INTO pg.t SELECT * FROM 'a.csv'",
        &["max_rejects"],
    );
    assert_eq!(sandbox.sql("SELECT count(*) FROM t"), "0");

    let outcome = sandbox.ok("SET pramen.max_rejects = 3; INSERT INTO pg.t SELECT * FROM 'a.csv'");
    outcome.assert_report(json!({"rows_written": 2, "rows_rejected": 3}));
    let rejects = sandbox.sql(&format!(
        "SELECT target, location, record FROM pramen.rejects WHERE run_id = '{}' ORDER BY id",
        outcome.report("run_id")
    ));
    let expected = [
        "a.csv, line 3, column `id`|x,b",
        "a.csv, line 5|4,d,extra",
        r#"a.csv, line 4, column `code`, of type character varying(2)|{"id":3,"code":"long"}"#,
    ];
    assert_eq!(
        rejects.lines().collect::<Vec<_>>(),
        expected.map(|reject| format!("pg.public.t|{reject}"))
    );
    sandbox.refuses("INSERT INTO pg.t VALUES (1, 'z')", &["t_pkey", "(id)=(1)"]);
    sandbox.refuses(
        "SET pramen.max_rejects = 9; SELECT * FROM 'a.csv'",
        &["line 5"],
    );
}

#[test]
fn create_table_as_takes_every_arrow_type() {
    let sandbox = Sandbox::with("");
    let dictionary: DictionaryArray<Int32Type> = ["a"].into_iter().collect();
    let runs = RunArray::try_new(&Int32Array::from(vec![1]), &Int64Array::from(vec![7])).unwrap();
    let union = UnionArray::try_new(
        [(
            0,
            Arc::new(pramen::datafusion::arrow::datatypes::Field::new(
                "n",
                pramen::datafusion::arrow::datatypes::DataType::Int32,
                true,
            )),
        )]
        .into_iter()
        .collect(),
        vec![0].into(),
        None,
        vec![Arc::new(Int32Array::from(vec![5]))],
    )
    .unwrap();
    write_columns(
        &sandbox,
        "a.arrow",
        vec![
            ("dictionary", Arc::new(dictionary)),
            ("runs", Arc::new(runs)),
            ("either", Arc::new(union)),
            (
                "fixed",
                Arc::new(FixedSizeBinaryArray::try_from_iter([[1, 2]].into_iter()).unwrap()),
            ),
        ],
    );
    let cast = |value: &str, to: &str| format!("arrow_cast({value}, '{to}')");
    let cases = [
        ("dictionary".to_owned(), "text|a"),
        ("runs".to_owned(), "bigint|7"),
        ("either".to_owned(), "jsonb|5"),
        ("fixed".to_owned(), r"bytea|\x0102"),
        ("NULL".to_owned(), "text|NULL"),
        ("true".to_owned(), "boolean|t"),
        (cast("-8", "Int8"), "smallint|-8"),
        (cast("65535", "UInt16"), "integer|65535"),
        (
            "18446744073709551615".to_owned(),
            "numeric|18446744073709551615",
        ),
        (cast("1.5", "Float16"), "real|1.5"),
        (cast("1.25", "Decimal32(5, 2)"), "numeric|1.25"),
        (cast("1200", "Decimal128(5, -2)"), "numeric|1200"),
        (cast("1.25", "Decimal256(60, 2)"), "numeric|1.25"),
        (cast("'a'", "LargeUtf8"), "text|a"),
        (cast("'2030-01-02'", "Date64"), "date|2030-01-02"),
        (
            cast("'10:00:01'", "Time32(Second)"),
            "time without time zone|10:00:01",
        ),
        (
            cast("'2030-01-02T03:04:05.678'", "Timestamp(Nanosecond, None)"),
            "timestamp without time zone|2030-01-02 03:04:05.678",
        ),
        (
            cast(
                "'2030-01-02T03:04:05+09:00'",
                "Timestamp(Second, Some(\"Asia/Tokyo\"))",
            ),
            "timestamp with time zone|2030-01-01 18:04:05+00",
        ),
        (cast("1500", "Duration(Millisecond)"), "interval|00:00:01.5"),
        (
            cast("'14 months'", "Interval(YearMonth)"),
            "interval|1 year 2 mons",
        ),
        (cast("[1, 2]", "FixedSizeList(2, Int32)"), "integer[]|{1,2}"),
        (cast("['a']", "ListView(Utf8)"), "text[]|{a}"),
        ("[[1], [2, 3]]".to_owned(), "jsonb|[[1], [2, 3]]"),
        (
            "{a: 1, b: [DATE '2030-01-02']}".to_owned(),
            r#"jsonb|{"a": 1, "b": ["2030-01-02"]}"#,
        ),
        ("MAP {'k': 1}".to_owned(), r#"jsonb|{"k": 1}"#),
        (
            "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid".to_owned(),
            "uuid|a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
        ),
    ];
    let columns: Vec<String> = cases
        .iter()
        .enumerate()
        .map(|(index, (value, _))| format!("{value} AS c{index}"))
        .collect();
    sandbox.ok(&format!(
        "CREATE TABLE pg.t AS SELECT {} FROM 'a.arrow'",
        columns.join(", ")
    ));
    for (index, (value, expected)) in cases.iter().enumerate() {
        assert_eq!(
            sandbox.sql(&format!("SELECT pg_typeof(c{index}), c{index} FROM t")),
            *expected,
            "{value}"
        );
    }
}

#[test]
fn one_batch_that_encodes_to_over_a_gibibyte_loads() {
    let sandbox = Sandbox::with(
        "CREATE UNLOGGED TABLE t (body text, bytes int);
        CREATE FUNCTION measure() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.bytes := \
         octet_length(NEW.body); NEW.body := NULL; RETURN NEW; END';
        CREATE TRIGGER measure BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION measure()",
    );
    // Every row is a view of the same mebibyte.
    let mut views = StringViewBuilder::new().with_deduplicate_strings();
    views.try_append_value_n("x".repeat(1 << 20), 1100).unwrap();
    write_columns(
        &sandbox,
        "a.arrow",
        vec![("body", Arc::new(views.finish()))],
    );
    sandbox.ok("INSERT INTO pg.t SELECT * FROM 'a.arrow'");
    assert_eq!(
        sandbox.sql("SELECT sum(bytes) FROM t"),
        (1100_u64 << 20).to_string()
    );
}
