//! Files as people save them give the clean file's values, or an error that names the cause.

use std::sync::Arc;

use pramen::datafusion::arrow::array::*;
use pramen::datafusion::parquet;
use serde_json::json;

use crate::{Sandbox, csv, gzip, write_columns};

fn source(format: &str, location: &str, options: &str) -> String {
    let options = if options.is_empty() {
        String::new()
    } else {
        format!("OPTIONS ({options})")
    };
    format!("CREATE EXTERNAL TABLE s STORED AS {format} LOCATION '{location}' {options};")
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

#[test]
fn csv_as_people_save_it_needs_no_options() {
    let sandbox = Sandbox::with("CREATE TABLE t (item text, kg numeric, ok boolean, day date)");
    let clean = "item,kg,ok,day\nsablé,2.75,true,2030-03-04\n5\" pipe,1200,false,\n";
    let variants: Vec<Vec<u8>> = vec![
        clean.into(),
        clean.replace('\n', "\r\n").into(),
        clean.replace('\n', "\r").into(),
        clean.trim_end().into(),
        format!("\u{feff}{clean}").into(),
        utf16(&clean.replace(',', "\t")),
        clean.replace(',', "|").into(),
        clean.replace(',', ", ").into(),
        clean.replace(',', ";").replace('.', ",").into(),
        format!(
            "sep=;\n{}",
            clean.replace(',', ";").replace("1200", "1.200,0")
        )
        .into(),
        format!("Stock, March 2030\n\n{clean}").into(),
        format!("Stock,,,\n,,,\n{clean},,,\n\n").into(),
        clean.replace('\n', ",,\n").into(),
        clean
            .replace("item,kg", " Item ,KG")
            .replace("true", "Y")
            .replace("false", "off")
            .replace("2030-03-04", "4 Mar 2030")
            .into(),
        "\"day\",\"ok\",\"kg\",\"item\"\n\"2030-03-04\",\"t\",\"2.75\",\"sablé\"\n\"\",\"f\",\"\
         1200\",\"5\"\" pipe\"\n"
            .into(),
        [gzip(&clean.as_bytes()[..20]), gzip(&clean.as_bytes()[20..])].concat(),
        zstd::encode_all(clean.as_bytes(), 0).unwrap(),
    ];
    for variant in variants {
        sandbox.write("a.csv", &variant);
        sandbox.ok("INSERT OVERWRITE pg.t BY NAME SELECT * FROM 'a.csv'");
        assert_eq!(
            sandbox.sql("SELECT item, trim_scale(kg), ok, day FROM t"),
            "sablé|2.75|t|2030-03-04\n5\" pipe|1200|f|NULL",
            "{}",
            String::from_utf8_lossy(&variant)
        );
    }
}

#[test]
fn what_is_ambiguous_names_the_option_that_settles_it() {
    let sandbox =
        Sandbox::with("CREATE TABLE t (k text, n numeric(8,3), i int, d date, at timestamp)");
    let cases: [(&[u8], &str, &str); 9] = [
        (
            b"k,d\na,03/04/2030\n",
            "date_format '%d/%m/%Y'",
            "2030-04-03",
        ),
        (
            b"k,at\na,3/4/30 9:05\n",
            "timestamp_format '%m/%d/%y %H:%M'",
            "2030-03-04 09:05:00",
        ),
        (b"k,n\na,\"1,234\"\n", "decimal ','", "1.234"),
        (b"k;n\na;1.234\n", "decimal ','", "1234.000"),
        (b"k,i\na,1.000\n", "decimal ','", "1000"),
        (b"k,i\na,NA\n", "null 'NA'", "a"),
        (b"k\ncaf\xe9\n", "encoding 'windows-1252'", "café"),
        (b"k\0\n\0a\0\n\0", "encoding 'utf-16le'", "a"),
        (b"k,i\n\"a,1\n", "quote ''", "1"),
    ];
    for (file, option, expected) in cases {
        sandbox.write("a.csv", file);
        let load = |options| {
            format!(
                "{} INSERT OVERWRITE pg.t BY NAME SELECT * FROM s",
                source("CSV", "a.csv", options)
            )
        };
        sandbox.refuses(&load(""), &["a.csv", option.split(' ').next().unwrap()]);
        sandbox.ok(&load(option));
        assert_eq!(
            sandbox.sql("SELECT coalesce(n::text, i::text, d::text, at::text, k) FROM t"),
            expected
        );
    }
    sandbox.write("a.csv", "1,2\n3,4\n");
    sandbox.refuses("SELECT * FROM 'a.csv'", &["header false"]);
    assert_eq!(
        sandbox.rows(
            "CREATE EXTERNAL TABLE s (a INT, b INT) STORED AS CSV LOCATION 'a.csv' OPTIONS \
             ('format.has_header' 'false', skip 1); SELECT b, a FROM s"
        ),
        "4,3"
    );
    sandbox.refuses(
        &source("CSV", "a.csv", "delimeter ';'"),
        &["delimeter", "delimiter"],
    );
}

#[test]
fn columns_bind_by_name_file_by_file() {
    let sandbox = Sandbox::new();
    sandbox.write("in/a.csv", "lo,hi\n1,9\n");
    sandbox.write("in/b.csv", "HI,lo\n8,2\n");
    sandbox.write("in/empty.csv", "");
    assert_eq!(sandbox.rows("SELECT lo, hi FROM 'in/*.csv'"), "1,9\n2,8");
    sandbox.write("in/c.csv", "lo,high\n3,7\n");
    assert_eq!(sandbox.rows("SELECT sum(lo) FROM 'in/*.csv'"), "6");
    sandbox.refuses(
        "SELECT hi FROM 'in/*.csv'",
        &["in/c.csv", "`hi`", "missing_columns"],
    );
    assert_eq!(
        sandbox.rows(&format!(
            "{} SELECT * FROM s",
            source("CSV", "in", "missing_columns 'null'")
        )),
        "1,9,\n2,8,\n3,,7"
    );

    sandbox.write("j/a.json", r#"{"ItemId": 5}"#);
    sandbox.write("j/b.json", r#"{"other": 1}"#);
    sandbox.write("ids.csv", "ItemId,other\n5,6\n");
    write_columns(
        &sandbox,
        "ids.parquet",
        vec![("ItemId", Arc::new(Int64Array::from(vec![5])))],
    );
    for (format, location, rows) in [
        ("JSON", "j", "5\n"),
        ("CSV", "ids.csv", "5"),
        ("PARQUET", "ids.parquet", "5"),
    ] {
        let declared = |columns| {
            format!(
                "CREATE EXTERNAL TABLE s ({columns}) STORED AS {format} LOCATION '{location}'; \
                 SELECT * FROM s"
            )
        };
        assert_eq!(sandbox.rows(&declared("ItemId INT")), rows);
        sandbox.refuses(&declared("ItemId INT, typo INT"), &["`typo`"]);
    }
    assert_eq!(
        sandbox.rows(
            "CREATE EXTERNAL TABLE s (ItemId TEXT) STORED AS CSV LOCATION 'ids.csv'; SELECT \
             itemid, other + 1 FROM s"
        ),
        "5,7"
    );
}

#[test]
fn broken_quotes_are_errors_at_their_lines() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int, v text)");
    let load = "CREATE EXTERNAL TABLE s (id INT, v TEXT) STORED AS CSV LOCATION 'a.csv' OPTIONS \
                (header false); INSERT INTO pg.t SELECT * FROM s";
    sandbox.write("a.csv", "1,\"ok\"\n2,\"bad\"x\n3,\"ok\"\n");
    sandbox.refuses(load, &["a.csv, line 2"]);
    sandbox
        .ok(&format!("SET pramen.max_rejects = 1; {load}"))
        .assert_report(json!({"rows_written": 2, "rows_rejected": 1}));
    for unclosed in ["1,\"open\n2,x\n3,y\n", "1,\"open\n2,x\n3,\"y\"\n"] {
        sandbox.write("a.csv", unclosed);
        sandbox.refuses(
            &format!("SET pramen.max_rejects = 9; {load}"),
            &["a.csv, line 1"],
        );
    }
    sandbox.write("a.csv", "1,\"\"\n2,\n");
    sandbox.ok(&format!("DELETE FROM pg.t; {load}"));
    assert_eq!(sandbox.sql("TABLE t"), "1|\n2|NULL");
}

#[test]
fn quoted_line_breaks_survive_any_number_of_partitions() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.csv",
        csv("id,v", 0..300_000, |_| "5,\"up\n6,down\"".into()) + "x,y\n",
    );
    let query = "CREATE EXTERNAL TABLE s (id TEXT, v TEXT) STORED AS CSV LOCATION 'a.csv'; SELECT \
                 id, count(*) FROM s GROUP BY id ORDER BY id";
    for partitions in [1, 7] {
        assert_eq!(
            sandbox.rows(&format!(
                "SET datafusion.execution.target_partitions = {partitions}; {query}"
            )),
            "5,300000\nx,1"
        );
    }
    sandbox.refuses(
        "SELECT sum(id) FROM 'a.csv'",
        &[
            "`x` is not an integer",
            "a.csv, line 600002, column `id`",
            "(id TEXT, v TEXT)",
        ],
    );
}

#[test]
fn a_column_that_goes_straight_into_a_table_is_read_as_its_type() {
    let sandbox = Sandbox::with(
        "CREATE TABLE t (code text, price numeric(6,2), n numeric(9,0), exact numeric)",
    );
    sandbox.write(
        "a.csv",
        csv("code,price,n,exact,pad", 0..5000, |code| {
            format!("{code},1,1,1,{}", "x".repeat(1000))
        }) + "77B,2.679,6.5e3,1.50,\n00417,0,0,0,\n",
    );
    sandbox.ok(
        "CREATE VIEW v AS SELECT code AS c, price, n, exact FROM 'a.csv'; INSERT INTO pg.t SELECT \
         * FROM v WHERE price * 2 <> 2",
    );
    assert_eq!(
        sandbox.sql("TABLE t ORDER BY code DESC"),
        "77B|2.68|6500|1.50\n00417|0.00|0|0"
    );
    sandbox.write("b.csv", "code\n9\n10\n");
    sandbox.ok("INSERT OVERWRITE pg.t (code, n) SELECT code, code * 2 FROM 'b.csv' WHERE code > 9");
    assert_eq!(sandbox.sql("SELECT code, n FROM t"), "10|20");
}

#[test]
fn inference_loses_nothing() {
    let sandbox = Sandbox::new();
    let row = "00417,+420,4,12345678901234567.89,9007199254740993,TRUE,2030-01-02,2030-01-02 \
               03:04:05+01,03/04/2030";
    sandbox.write(
        "a.csv",
        format!("zip,phone,amt,long,big,ok,day,at,doubtful\n{row}\n1,2,4.95,1,0.5,false,,,\n"),
    );
    assert_eq!(
        sandbox.rows("SELECT * FROM 'a.csv' LIMIT 1"),
        "00417,+420,4.0,12345678901234567.89,9007199254740993.0,true,2030-01-02,2030-01-02T02:04:\
         05Z,03/04/2030"
    );

    sandbox.write("a.json", "{\"amt\":4}\n".repeat(1500) + "{\"amt\":4.95}\n");
    assert_eq!(sandbox.rows("SELECT max(amt) FROM 'a.json'"), "4.95");
    let many = format!("{{\"amt\":4,\"pad\":\"{}\"}}\n", "x".repeat(1000)).repeat(5000);
    sandbox.write("a.json", many.clone() + "{\"amt\":4.95}\n");
    sandbox.refuses(
        "SELECT max(amt) FROM 'a.json'",
        &["`4.95`", "line 5001", "CREATE EXTERNAL TABLE"],
    );
    sandbox.write("a.json", many + "{\"amt\":4,\"late\":7}\n");
    sandbox.refuses(
        "COPY (SELECT * FROM 'a.json') TO 'out.csv'",
        &["`late`", "late TEXT"],
    );
    assert_eq!(
        [
            sandbox.rows("SELECT sum(amt) FROM 'a.json'"),
            sandbox.rows("SELECT sum(late) FROM 'a.json'")
        ],
        ["20004", "7"]
    );
}

#[test]
fn json_in_any_layout_reaches_jsonb_intact() {
    let sandbox = Sandbox::with("CREATE TABLE t (p jsonb, tags text[])");
    let records = [
        r#"{"p":{"a":1.10,"b":null},"tags":["x\"y"]}"#,
        r#"{"\u0070":[2],"tags":[]}"#,
        r#"{"p":"text"}"#,
    ];
    let pretty = records
        .map(|record| record.replace("\":", "\":\r\n "))
        .join("\n");
    for file in [
        records.join("\n").into_bytes(),
        format!("[\n{}\n]", records.join(",\n")).into(),
        pretty.into(),
        utf16(&records.join("\r\n\r\n")),
        gzip(records.join("\n").as_bytes()),
    ] {
        sandbox.write("a.json", file);
        sandbox.ok("INSERT OVERWRITE pg.t BY NAME SELECT * FROM 'a.json'");
        assert_eq!(
            sandbox.sql("TABLE t"),
            "{\"a\": 1.10, \"b\": null}|{\"x\\\"y\"}\n[2]|{}\n\"text\"|NULL"
        );
    }
    assert_eq!(
        sandbox.rows("SELECT p ->> 'a', tags[1] FROM 'a.json' LIMIT 1"),
        "1.10,\"x\"\"y\""
    );
    sandbox.write("a.json", records[0]);
    assert_eq!(
        sandbox.rows(
            "CREATE EXTERNAL TABLE s (p STRUCT<a DECIMAL(4,2)>) STORED AS JSON LOCATION 'a.json'; \
             SELECT p.a FROM s"
        ),
        "1.10"
    );

    sandbox.write(
        "a.json",
        "{\"p\":1}\n{\"p\":\n7\n{\"p\":1,\"p\":2}\n{\"p\":2}\n",
    );
    sandbox.refuses("SELECT * FROM 'a.json'", &["a.json, line 2"]);
    sandbox
        .ok("SET pramen.max_rejects = 3; INSERT INTO pg.t (p) SELECT p FROM 'a.json'")
        .assert_report(json!({"rows_written": 2, "rows_rejected": 3}));
    sandbox.write("a.json", "[{\"p\":1},\n{\"p\":2}");
    sandbox.refuses(
        "SET pramen.max_rejects = 9; INSERT INTO pg.t (p) SELECT p FROM 'a.json'",
        &["array is closed"],
    );
}

#[test]
fn input_past_a_limit_or_damaged_is_refused() {
    let sandbox = Sandbox::new();
    let nested = |depth| format!("{{\"p\":{}{}}}", "[".repeat(depth), "]".repeat(depth));
    sandbox.write("a.json", nested(120));
    sandbox.ok("SELECT * FROM 'a.json'");
    for depth in [130, 100_000] {
        sandbox.write("a.json", nested(depth));
        sandbox.refuses("SELECT * FROM 'a.json'", &["128 levels"]);
    }
    sandbox.write(
        "a.csv.zst",
        zstd::encode_all(format!("a\nb\n{}", "x".repeat(65 << 20)).as_bytes(), 1).unwrap(),
    );
    sandbox.refuses("SELECT * FROM 'a.csv.zst'", &["64 MiB", "line 3"]);
    let packed = gzip(csv("a", 0..10_000, |row| row.to_string()).as_bytes());
    sandbox.write("cut.csv.gz", &packed[..packed.len() / 2]);
    sandbox.write("bad.parquet", "PAR1 no more");
    sandbox.write("empty.parquet", "");
    sandbox.write("bad.arrow", "ARROW1\0\0 no more");
    for name in ["cut.csv.gz", "bad.parquet", "empty.parquet", "bad.arrow"] {
        sandbox.refuses(&format!("SELECT * FROM '{name}'"), &[name, "damaged"]);
    }
}

#[test]
fn a_listing_takes_subfolders_skips_hidden_names_and_reads_columns_from_paths() {
    let sandbox = Sandbox::new();
    for (id, name) in [
        "p0.parquet",
        "_temporary/p1.parquet",
        "2030/p2.PARQUET",
        ".p3.parquet",
    ]
    .into_iter()
    .enumerate()
    {
        write_columns(
            &sandbox,
            &format!("in/{name}"),
            vec![("id", Arc::new(Int32Array::from(vec![id as i32])))],
        );
    }
    for name in ["in/.p0.parquet.crc", "in/_SUCCESS"].iter() {
        sandbox.write(name, "junk");
    }
    assert_eq!(
        sandbox.rows(&format!(
            "{} SELECT id, f FROM s",
            source("PARQUET", "in", "file_column 'f'")
        )),
        "2,in/2030/p2.PARQUET\n0,in/p0.parquet"
    );
    assert_eq!(
        [
            sandbox.rows("SELECT * FROM 'in/*.parquet'"),
            sandbox.rows("SELECT * FROM 'in/**/*.parquet'")
        ],
        ["0", "2\n0"]
    );
    sandbox.refuses(
        &format!("{} SELECT * FROM s", source("CSV", "in", "")),
        &["no .csv file"],
    );
    sandbox.refuses("SELECT * FROM 'in/*.csv'", &["no file matches"]);

    sandbox.write("p [1]/day=2030-01-02/shop=a%2Fb/x.csv", "n\n1\n");
    sandbox.write(
        "p [1]/day=2030-01-03/shop=__HIVE_DEFAULT_PARTITION__/x.csv",
        "n\n2\n",
    );
    let partitioned = source("CSV", "p [1]", "");
    assert_eq!(
        sandbox.rows(&format!("{partitioned} SELECT * FROM s")),
        "1,2030-01-02,a/b\n2,2030-01-03,"
    );
    assert_eq!(
        sandbox
            .ok(&format!(
                "{partitioned} SELECT n FROM s WHERE day > DATE '2030-01-02'"
            ))
            .report("files_read"),
        "1"
    );
}

#[test]
fn parquet_and_arrow_files_may_differ_in_their_schemas() {
    let sandbox = Sandbox::new();
    for extension in ["parquet", "arrow"] {
        write_columns(
            &sandbox,
            &format!("a.{extension}"),
            vec![
                ("n", Arc::new(Int16Array::from(vec![1]))),
                ("x", Arc::new(Int64Array::from(vec![2]))),
                ("code", Arc::new(Int32Array::from(vec![3]))),
            ],
        );
        let columns: Vec<(&str, ArrayRef)> = vec![
            ("X", Arc::new(Float64Array::from(vec![4.95]))),
            ("n", Arc::new(Int64Array::from(vec![1 << 40]))),
            ("code", Arc::new(LargeStringArray::from(vec!["007"]))),
            ("new", Arc::new(BooleanArray::from(vec![true]))),
        ];
        write_columns(&sandbox, &format!("b.{extension}"), columns);
        assert_eq!(
            sandbox.rows(&format!("SELECT * FROM '*.{extension}'")),
            "1,2.0,3,\n1099511627776,4.95,007,true"
        );
        sandbox.refuses(
            &format!(
                "CREATE EXTERNAL TABLE s (x INT) STORED AS {extension} LOCATION '*.{extension}'; \
                 SELECT * FROM s"
            ),
            &["`4.95`", &format!("b.{extension}, row 1")],
        );
    }
    sandbox.ok(
        "COPY (SELECT value AS n, 'v' || value AS s FROM generate_series(1, 1100000)) TO \
         'groups/g.parquet'",
    );
    assert_eq!(
        sandbox.rows("SELECT * FROM 'groups/g.parquet' WHERE n = 1099999 OR s = 'v5' ORDER BY n"),
        "5,v5\n1099999,v1099999"
    );
}

#[test]
fn int96_timestamps_are_exact_in_any_century() {
    use parquet::data_type::{Int96, Int96Type};
    let sandbox = Sandbox::new();
    let schema = Arc::new(
        parquet::schema::parser::parse_message_type("message m { required int96 at; }").unwrap(),
    );
    let mut writer =
        parquet::file::writer::SerializedFileWriter::new(Vec::new(), schema, Arc::default())
            .unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let julian = |day: &str| {
        Int96::from(vec![
            1000,
            0,
            (day.parse::<chrono::NaiveDate>().unwrap().to_epoch_days() + 2_440_588) as u32,
        ])
    };
    column
        .typed::<Int96Type>()
        .write_batch(&["2999-06-30", "1500-01-01"].map(julian), None, None)
        .unwrap();
    column.close().and_then(|()| group.close()).unwrap();
    sandbox.write("a.parquet", writer.into_inner().unwrap());
    assert_eq!(
        sandbox.rows("SELECT * FROM 'a.parquet'"),
        "2999-06-30T00:00:00.000001\n1500-01-01T00:00:00.000001"
    );
}

#[test]
fn a_file_that_changes_after_it_is_listed_is_an_error() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int); SELECT pg_advisory_lock(1)");
    sandbox.write("in/a.csv", "id\n1\n");
    let running = sandbox.start(
        "SELECT * FROM 'in/*.csv'; CALL postgres_execute('pg', 'SELECT \
         pg_advisory_xact_lock(1)'); INSERT INTO pg.t SELECT * FROM 'in/*.csv'",
    );
    sandbox.backend("wait_event = 'advisory'");
    sandbox.write("in/a.csv", "id\n1\n2\n");
    sandbox.sql("SELECT pg_advisory_unlock(1)");
    running.finish().failed(4, &["changed", "in/a.csv"]);
}

#[test]
fn a_later_job_of_one_session_sees_a_new_file() {
    let sandbox = Sandbox::new();
    let mut session =
        pramen::Session::try_new(pramen::Config::default(), pramen::Events::default()).unwrap();
    let mut query = |sql: &str| crate::sql::query(&mut session, sql).unwrap().concat();
    sandbox.write("in/a.csv", "id\n1\n");
    query(&format!(
        "{} CREATE VIEW v AS SELECT sum(id) FROM s",
        source("CSV", sandbox.path("in").to_str().unwrap(), "")
    ));
    assert_eq!(query("SELECT * FROM v"), ["1"]);
    sandbox.write("in/b.csv", "id\n2\n");
    assert_eq!(query("SELECT * FROM v"), ["3"]);
}

#[test]
fn grouped_numbers_and_merged_headings_read_as_the_clean_file() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "a.csv",
        "Details,,,Values\nid,name,ip,amount\n1,a,192.168.100.200,\"1,234.50\"\n2,b,10.100.100.\
         100,9.99\n",
    );
    assert_eq!(
        sandbox.rows("SELECT max(id), max(ip), max(amount) FROM 'a.csv'"),
        "2,192.168.100.200,1234.5"
    );
}

#[test]
fn two_declared_columns_that_match_one_of_a_parquet_file_both_get_its_values() {
    let sandbox = Sandbox::new();
    let column = |value: i64| Arc::new(Int64Array::from(vec![value])) as ArrayRef;
    write_columns(
        &sandbox,
        "ids.parquet",
        vec![("ItemId", column(5)), ("other", column(6))],
    );

    let rows = sandbox.rows(
        r#"CREATE EXTERNAL TABLE s ("ITEMID" BIGINT, itemid BIGINT, other BIGINT)
           STORED AS PARQUET LOCATION 'ids.parquet';
           SELECT * FROM s"#,
    );

    assert_eq!(rows, "5,5,6");
}

#[test]
fn the_rows_of_json_may_be_an_array_within_each_document() {
    let sandbox = Sandbox::with("CREATE TABLE t (id int, note text)");
    let page = |first: usize| {
        let row = |id| json!({"id": id, "note": "], \"items\": [{", "items": [{"id": 0}]});
        let rows: Vec<_> = (first..first + 20_000).map(row).collect();
        let decoy = json!({"items": [{"id": -1}]});
        json!({"a": "data", "also": decoy, "data": {"itemss": [1], "items": rows, "z": decoy}})
    };
    sandbox.write("a.json", format!("{}\n{:#}", page(0), page(20_000)));
    sandbox.refuses("SELECT id FROM 'a.json'", &["`data`", "records '"]);
    sandbox.refuses("SELECT unnest(data) FROM 'a.json'", &["records '"]);

    let wrapped = source("JSON", "a.json", "records 'data.items'");
    let load = format!("{wrapped} INSERT INTO pg.t SELECT id, note FROM s");
    sandbox.ok(&load);
    assert_eq!(
        sandbox.sql("SELECT count(DISTINCT id), count(*), min(id), min(note) FROM t"),
        "40000|40000|0|], \"items\": [{"
    );

    for (file, said) in [
        (
            "{\"data\": {\"items\": [\n{\"id\": 1},\n{\"id\": \"x\"}]}}",
            "line 3",
        ),
        (
            r#"{"data": {"items": [{"id": 1}]}} {"error": "later"}"#,
            "no array",
        ),
        (r#"{"data": {"items": null}}"#, "no array"),
        (r#"{"data": {"items": [{"id": 1}"#, "ends before"),
    ] {
        sandbox.write("a.json", file);
        sandbox.refuses(&load.replace(", note", ", 'x'"), &["a.json", said]);
    }
}
