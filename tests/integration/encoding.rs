//! For each type, seeded random values: what we encode must equal what PostgreSQL makes of their
//! text, and what we read back and write again must equal that too.

use std::sync::Arc;

use fastrand::Rng;
use pramen::PostgresSink;
use pramen::datafusion::arrow::array::*;
use pramen::datafusion::arrow::datatypes::{Int32Type, IntervalMonthDayNano};
use pramen::datafusion::datasource::memory::MemorySourceConfig;
use pramen::datafusion::datasource::sink::DataSinkExec;
use pramen::datafusion::physical_plan::collect;

use crate::Sandbox;
use crate::server::RUNTIME;

const ROWS: usize = 400;

/// Values, every tenth of them NULL, and the text of each.
fn sample<T, A: FromIterator<Option<T>> + Array + 'static>(
    mut value: impl FnMut(&mut Rng) -> (T, String),
) -> (A, StringArray) {
    let mut random = Rng::with_seed(42);
    let (values, texts): (Vec<_>, Vec<_>) = (0..ROWS)
        .map(|row| (row % 10 != 9).then(|| value(&mut random)).unzip())
        .unzip();
    (values.into_iter().collect(), texts.into_iter().collect())
}

/// Loads the values, and their text as well, through the public sink.
#[track_caller]
fn check(sandbox: &Sandbox, sql_type: &str, (values, texts): (impl Array + 'static, StringArray)) {
    sandbox.sql(&format!(
        "DROP TABLE IF EXISTS t, back; CREATE TABLE t (value {sql_type}, parsed {sql_type}, text \
         text); CREATE TABLE back (LIKE t)"
    ));
    let texts: ArrayRef = Arc::new(texts);
    let batch = RecordBatch::try_from_iter([
        ("value", Arc::new(values) as ArrayRef),
        ("parsed", Arc::clone(&texts)),
        ("text", texts),
    ])
    .unwrap();
    let url = sandbox.url();
    RUNTIME.block_on(async {
        let sink = PostgresSink::try_new(&url, "public", "t", batch.schema())
            .await
            .unwrap();
        let input = MemorySourceConfig::try_new_exec(
            &[vec![batch.slice(0, 7), batch.slice(7, ROWS - 7)]],
            batch.schema(),
            None,
        )
        .unwrap();
        collect(
            Arc::new(DataSinkExec::new(input, Arc::new(sink), None)),
            Arc::default(),
        )
        .await
        .unwrap_or_else(|error| panic!("{sql_type}: {error}"));
    });
    sandbox.ok("INSERT INTO pg.back SELECT * FROM pg.t");
    let expected = format!("text::{sql_type}::text");
    let wrong = format!(
        "SELECT * FROM (TABLE t UNION ALL TABLE back) t WHERE (value::text, parsed::text) IS \
         DISTINCT FROM ({expected}, {expected}) LIMIT 3"
    );
    assert_eq!(sandbox.sql(&wrong), String::new(), "{sql_type}");
    assert_eq!(
        sandbox.sql("SELECT count(*) FROM back"),
        ROWS.to_string(),
        "{sql_type}"
    );
}

fn shown<T: ToString>(value: T) -> (T, String) {
    let text = value.to_string();
    (value, text)
}

/// Of every magnitude, and often with runs of zeros.
fn integer(random: &mut Rng, digits: u32) -> i128 {
    let length = random.u32(0..=digits);
    let unit = 10_i128.pow(random.u32(0..=length) * u32::from(random.bool()));
    random.i128(1 - 10_i128.pow(length)..10_i128.pow(length)) / unit * unit
}

fn text(random: &mut Rng) -> String {
    (0..random.usize(..30))
        .map(|_| {
            *random
                .choice(&['a', ' ', '"', '\\', '\n', ',', '{', 'é', '😀', '\''])
                .unwrap()
        })
        .collect()
}

#[test]
fn numbers() {
    let sandbox = &Sandbox::with("");
    check(
        sandbox,
        "boolean",
        sample::<_, BooleanArray>(|random| shown(random.bool())),
    );
    check(
        sandbox,
        "smallint",
        sample::<_, Int16Array>(|random| shown(random.i16(..))),
    );
    check(
        sandbox,
        "integer",
        sample::<_, Int32Array>(|random| shown(random.i32(..))),
    );
    for sql_type in [
        "bigint",
        "numeric",
        "numeric(24,3)",
        "float8",
        "real",
        "text",
        "jsonb",
    ] {
        check(
            sandbox,
            sql_type,
            sample::<_, Int64Array>(|random| shown(integer(random, 18) as i64)),
        );
    }
    let float = |value: f64| {
        (
            value,
            if value.is_finite() {
                format!("{value:e}")
            } else {
                value.to_string()
            },
        )
    };
    let special = |random: &mut Rng| {
        *random
            .choice(&[f64::NAN, f64::INFINITY, -0.0, 0.0, f64::MIN_POSITIVE])
            .unwrap()
    };
    for sql_type in ["float8", "numeric"] {
        check(
            sandbox,
            sql_type,
            sample::<_, Float64Array>(|random| {
                float(if random.u8(..) < 20 {
                    special(random)
                } else {
                    f64::from_bits(random.u64(..))
                })
            }),
        );
    }
    check(
        sandbox,
        "numeric(12,3)",
        sample::<_, Float64Array>(|random| float(integer(random, 12) as f64 / 10_000.0)),
    );
    check(
        sandbox,
        "real",
        sample::<_, Float32Array>(|random| {
            Some(f32::from_bits(random.u32(..)))
                .map(|value| (value, format!("{value:e}")))
                .unwrap()
        }),
    );
    for (scale, digits, sql_type) in [
        (0, 38, "numeric"),
        (2, 15, "numeric(15,2)"),
        (3, 30, "numeric(38,9)"),
        (5, 20, "numeric(20,1)"),
        (37, 38, "numeric"),
        (4, 17, "float8"),
        (9, 30, "real"),
        (7, 38, "numeric(70,20)"),
    ] {
        let (values, texts) = sample::<_, Decimal128Array>(|random| {
            Some(integer(random, digits))
                .map(|value| (value, format!("{value}e-{scale}")))
                .unwrap()
        });
        check(
            sandbox,
            sql_type,
            (values.with_precision_and_scale(38, scale).unwrap(), texts),
        );
    }
}

#[test]
fn times() {
    let sandbox = &Sandbox::with("");
    let moment = |micros: i64| chrono::DateTime::from_timestamp_micros(micros).unwrap();
    let micros = |random: &mut Rng| random.i64(-62_000_000_000_000_000..253_000_000_000_000_000);
    check(
        sandbox,
        "date",
        sample::<_, Date32Array>(|random| {
            Some(random.i32(-719_162..2_932_896))
                .map(|days| {
                    (
                        days,
                        moment(i64::from(days) * 86_400_000_000)
                            .format("%F")
                            .to_string(),
                    )
                })
                .unwrap()
        }),
    );
    for sql_type in ["timestamp", "timestamp(2)", "timestamptz"] {
        check(
            sandbox,
            sql_type,
            sample::<_, TimestampMicrosecondArray>(|random| {
                Some(micros(random))
                    .map(|micros| (micros, moment(micros).format("%F %T%.6f").to_string()))
                    .unwrap()
            }),
        );
    }
    let zoned = |random: &mut Rng| {
        let nanos = random.i64(..) / 10 * 10 + 1;
        let zone = chrono::FixedOffset::east_opt(random.i32(-56..56) * 900).unwrap();
        (
            nanos,
            chrono::DateTime::from_timestamp_nanos(nanos)
                .with_timezone(&zone)
                .to_rfc3339(),
        )
    };
    let (values, texts) = sample::<_, TimestampNanosecondArray>(zoned);
    check(
        sandbox,
        "timestamptz",
        (values.with_timezone("+01:00"), texts),
    );
    check(
        sandbox,
        "time",
        sample::<_, Time64MicrosecondArray>(|random| {
            Some(random.i64(0..86_400_000_000))
                .map(|micros| (micros, moment(micros).format("%T%.6f").to_string()))
                .unwrap()
        }),
    );
    let interval = |random: &mut Rng| {
        let months = random.i32(-9999..9999);
        let days = random.i32(-9999..9999);
        let micros = random.i32(..);
        (
            IntervalMonthDayNano::new(months, days, i64::from(micros) * 1000),
            format!("{months} months {days} days {micros} microseconds"),
        )
    };
    check(
        sandbox,
        "interval",
        sample::<_, IntervalMonthDayNanoArray>(interval),
    );
}

#[test]
fn text_bytes_and_the_rest() {
    let sandbox = &Sandbox::with(
        "CREATE TYPE level AS ENUM ('low', 'h i'); CREATE DOMAIN short AS varchar(30); CREATE \
         DOMAIN counts AS int[]",
    );
    for sql_type in ["text", "varchar(30)", "char(30)", "short"] {
        check(
            sandbox,
            sql_type,
            sample::<_, LargeStringArray>(|random| shown(text(random))),
        );
    }
    check(
        sandbox,
        "bytea",
        sample::<_, BinaryArray>(|random| {
            Some(text(random).replace('\\', ""))
                .map(|text| (text.clone().into_bytes(), text))
                .unwrap()
        }),
    );
    check(
        sandbox,
        "uuid",
        sample::<_, BinaryArray>(|random| {
            Some(random.u128(..))
                .map(|bits| (bits.to_be_bytes(), format!("{bits:032X}")))
                .unwrap()
        }),
    );
    check(
        sandbox,
        "level",
        sample::<_, StringArray>(|random| shown(*random.choice(&["low", "h i"]).unwrap())),
    );
    check(
        sandbox,
        "inet",
        sample::<_, StringArray>(|random| {
            shown(format!(
                "{}/{}",
                std::net::Ipv4Addr::from(random.u32(..)),
                random.u8(..=32)
            ))
        }),
    );
    for sql_type in ["json", "jsonb"] {
        check(
            sandbox,
            sql_type,
            sample::<_, StringArray>(|random| {
                shown(
                    serde_json::json!({text(random): [text(random), random.f64(), null]})
                        .to_string(),
                )
            }),
        );
    }
    let mut random = Rng::with_seed(1);
    let lists: Vec<Option<Vec<Option<i32>>>> = (0..ROWS)
        .map(|row| {
            (row % 10 != 9).then(|| {
                (0..random.usize(..5))
                    .map(|_| random.bool().then(|| random.i32(..)))
                    .collect()
            })
        })
        .collect();
    let literal = |list: &Vec<Option<i32>>| {
        format!(
            "{{{}}}",
            list.iter()
                .map(|value| value.map_or("NULL".into(), |value| value.to_string()))
                .collect::<Vec<_>>()
                .join(",")
        )
    };
    for sql_type in [
        "integer[]",
        "numeric(12,2)[]",
        "text[]",
        "short[]",
        "counts",
    ] {
        check(
            sandbox,
            sql_type,
            (
                ListArray::from_iter_primitive::<Int32Type, _, _>(lists.clone()),
                lists
                    .iter()
                    .map(|list| list.as_ref().map(literal))
                    .collect(),
            ),
        );
    }
}
