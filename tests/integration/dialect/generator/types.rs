//! The types that generated queries use, and the values that their columns and literals have.

/// A type of column.
#[derive(PartialEq)]
pub struct Type {
    /// Its name in `templates.txt`, which is also that of its column in each table.
    pub name: &'static str,
    pub sql: &'static str,
    /// Equal values print alike, so it does not matter which of them a query keeps. That is not so
    /// for `1.0` and `1.00`, or for `1 day` and `24 hours`.
    pub is_canonical: bool,
    /// Everyday values, parted by `|`.
    pub usual: &'static str,
    /// Values at the ends of its range, with which much arithmetic fails.
    pub extreme: &'static str,
}

impl Type {
    pub fn named(name: &str) -> Option<&'static Self> {
        TYPES.iter().find(|own| own.name == name)
    }

    pub fn is_array(&self) -> bool {
        self.sql.ends_with("[]")
    }

    /// Whether it has `=` and `<`.
    pub fn is_comparable(&self) -> bool {
        self.name != "json"
    }

    /// `text` as a constant of this type.
    pub fn literal(&self, text: &str) -> String {
        format!("{}::{}", quoted(text), self.sql)
    }
}

pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

const DOCUMENTS: &str = concat!(
    r#"{"a": 1, "b": "x"}|{"b":[1,2,{"a":null}],"a":{"b":1.50}}|{"a":1,"a":2}|[1, "a", null, true]"#,
    r#"|[]|{}|null|true|1.0|12|"a"|"é\n\"q\""|[[1,2],[3]]|["a","b"]|{"aa": false, "c": 1e2}"#,
);

pub static TYPES: [Type; 22] = [
    Type {
        name: "bool",
        sql: "boolean",
        is_canonical: true,
        usual: "true|false",
        extreme: "true",
    },
    Type {
        name: "int2",
        sql: "smallint",
        is_canonical: true,
        usual: "0|1|2|3|-1|-2|7",
        extreme: "32767|-32768",
    },
    Type {
        name: "int4",
        sql: "integer",
        is_canonical: true,
        usual: "0|1|2|3|-1|-7|10|255|1000",
        extreme: "2147483647|-2147483648",
    },
    Type {
        name: "int8",
        sql: "bigint",
        is_canonical: true,
        usual: "0|1|2|3|-1|-5|10|86400|3000000000",
        extreme: "9223372036854775807|-9223372036854775808|9007199254740993",
    },
    Type {
        name: "float4",
        sql: "real",
        is_canonical: false,
        usual: "0|-0|1|2|0.1|-1.5|2.5|1234.567|16777216",
        extreme: "NaN|Infinity|-Infinity|3e38|1e-30",
    },
    Type {
        name: "float8",
        sql: "double precision",
        is_canonical: false,
        usual: "0|-0|1|3|0.1|0.5|-2.5|1e-5|123456.789|1e15",
        extreme: "NaN|Infinity|-Infinity|1e308|5e-324",
    },
    Type {
        name: "decimal",
        sql: "numeric(12,2)",
        is_canonical: false,
        usual: "0|1|2|0.5|-0.5|2.5|-1.05|0.01|100|1234.56",
        extreme: "9999999999.99|-9999999999.99",
    },
    Type {
        name: "numeric",
        sql: "numeric",
        is_canonical: false,
        usual: "0|0.00|1|1.0|1.000|2|-2.5|0.125|10|3.14159|-1000.005",
        extreme: "12345678901234567890.123456789|0.000000000000000000001",
    },
    Type {
        name: "text",
        sql: "text",
        is_canonical: true,
        usual: "|a|a |A|ab|abc| b |Hello, World|a,b,,c|12|é|日本語|it's|50%_x|a\\b|foo bar-baz",
        extreme: "a \"long\" text, which no view holds inline|😀|two\nlines|NULL",
    },
    Type {
        name: "varchar",
        sql: "varchar(6)",
        is_canonical: true,
        usual: "|a|a |ab|B|abc|é|7",
        extreme: "ääääää",
    },
    Type {
        name: "char",
        sql: "char(4)",
        is_canonical: false,
        usual: "|a|a |ab| b|é|7",
        extreme: "abcd",
    },
    Type {
        name: "bytea",
        sql: "bytea",
        is_canonical: true,
        usual: "\\x|\\x00|\\x61|\\x6162|\\xff00|\\x5c27|\\xc3a9",
        extreme: "\\x000102030405060708090a0b0c0d0e0f",
    },
    Type {
        name: "uuid",
        sql: "uuid",
        is_canonical: true,
        usual: "00000000-0000-0000-0000-000000000000|6f1c2a9e-03b4-4d57-8e6a-b1c2d3e4f506\
                |6F1C2A9E-03B4-4D57-8E6A-B1C2D3E4F506|a0000000-0000-4000-8000-00000000000f",
        extreme: "ffffffff-ffff-ffff-ffff-ffffffffffff",
    },
    Type {
        name: "date",
        sql: "date",
        is_canonical: true,
        usual: "1970-01-01|1969-12-31|2000-02-29|2021-01-03|2021-03-14|2024-01-31|2024-12-30",
        extreme: "0001-01-01|9999-12-31|1582-10-10",
    },
    Type {
        name: "time",
        sql: "time",
        is_canonical: true,
        usual: "00:00:00|12:00:00|01:02:03.5|09:30:00|18:45:59.000123",
        extreme: "23:59:59.999999",
    },
    Type {
        name: "timestamp",
        sql: "timestamp",
        is_canonical: true,
        usual: "1970-01-01 00:00:00|1969-12-31 23:59:59.5|2000-02-29 12:00:00|2021-03-14 02:30:00\
                |2021-11-07 01:30:00|2024-01-31 23:59:59.999999|2024-12-30 00:00:00",
        extreme: "0001-01-01 00:00:00|9999-12-31 23:59:59|1600-06-15 06:07:08",
    },
    Type {
        name: "timestamptz",
        sql: "timestamptz",
        is_canonical: true,
        usual: "1970-01-01 00:00:00+00|1969-12-31 23:59:59.25+00|2000-02-29 17:30:00+05:30\
                |2021-03-14 07:00:00+00|2021-11-07 01:30:00-05|2024-01-31 23:00:00-08",
        extreme: "1800-01-01 00:00:00+00|2500-07-01 00:00:00+00",
    },
    Type {
        name: "interval",
        sql: "interval",
        is_canonical: false,
        usual: "0 seconds|1 day|24 hours|1 month|30 days|-1 day|90 minutes|1.5 seconds\
                |1 year 2 months 3 days 04:05:06|1 month -1 day|-36 hours",
        extreme: "200 years|100000 hours|0.000001 seconds",
    },
    Type {
        name: "json",
        sql: "json",
        is_canonical: false,
        usual: DOCUMENTS,
        extreme: r#"12345678901234567890.10|"\u00e9\ud83d\ude00""#,
    },
    Type {
        name: "jsonb",
        sql: "jsonb",
        is_canonical: false,
        usual: DOCUMENTS,
        extreme: r#"12345678901234567890.10|"\u00e9\ud83d\ude00""#,
    },
    Type {
        name: "ints",
        sql: "integer[]",
        is_canonical: true,
        usual: "{}|{1}|{1,2}|{1,2,3}|{3,1,1}|{NULL}|{1,NULL,2}|{0,-1}",
        extreme: "{2147483647,-2147483648}",
    },
    Type {
        name: "texts",
        sql: "text[]",
        is_canonical: true,
        usual: r#"{}|{a}|{a,b}|{b,0}|{b,a,a}|{NULL,a}|{"",é}"#,
        extreme: r#"{"NULL","a b","x,y","q\"\\"}"#,
    },
];
