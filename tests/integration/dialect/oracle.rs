//! A database that gives the right answers, and the comparison of other answers with them.

use std::cmp::Ordering;

use tokio_postgres::SimpleQueryMessage;
use tokio_postgres::types::{Kind, Type};

use super::Rows;
use crate::Sandbox;
use crate::server::{Client, RUNTIME};

/// Floats are equal if they differ by no more than this share.
const FLOAT_TOLERANCE: f64 = 1e-12;
/// Two quotients are equal if they agree in this many significant digits.
const QUOTIENT_DIGITS: usize = 16;
/// How many rows of each answer a difference shows.
const MAX_SHOWN_ROWS: usize = 4;

pub struct Oracle(Client);

impl Oracle {
    /// A session on the database of `sandbox`.
    pub fn new(sandbox: &Sandbox) -> Self {
        Self(sandbox.session("SET jit = off"))
    }

    /// The rows of `sql` as PostgreSQL prints them, or its error.
    pub fn rows(&self, sql: &str) -> Result<Rows, String> {
        let messages = RUNTIME.block_on(self.0.0.simple_query(sql));
        let messages = messages.map_err(|error| match error.as_db_error() {
            Some(error) => error.message().to_owned(),
            None => panic!("lost PostgreSQL ({error}) in: {sql}"),
        })?;
        let mut rows = Rows::new();
        for message in messages {
            if let SimpleQueryMessage::Row(row) = message {
                let values = (0..row.len()).map(|index| row.get(index).map(str::to_owned));
                rows.push(values.collect());
            }
        }
        Ok(rows)
    }

    /// The name of each column's type, such as `int4` or `text[]`.
    pub fn types(&self, sql: &str) -> Vec<String> {
        let statement = RUNTIME.block_on(self.0.0.prepare(sql)).unwrap();
        let columns = statement.columns().iter();
        columns.map(|column| type_name(column.type_())).collect()
    }

    /// `rows` as PostgreSQL prints them once it has read each value as its column's type.
    pub fn reprinted(&self, mut rows: Rows, types: &[String]) -> Result<Rows, String> {
        if let Some(row) = rows.iter().find(|row| row.len() != types.len()) {
            return Err(format!("{} columns for {}", row.len(), types.len()));
        }
        for (column, name) in types.iter().enumerate() {
            let is_compared_as_given = name.starts_with("record")
                || matches!(class(name).as_str(), "integer" | "numeric" | "text");
            if is_compared_as_given || rows.is_empty() {
                continue;
            }
            let mut values = Vec::new();
            for row in &rows {
                values.push(match &row[column] {
                    Some(text) => format!("('{}')", with_era(text, name).replace('\'', "''")),
                    None => "(NULL)".to_owned(),
                });
            }
            let sql = format!("SELECT v::{name} FROM (VALUES {}) t(v)", values.join(","));
            for (row, mut printed) in rows.iter_mut().zip(self.rows(&sql)?) {
                row[column] = printed.remove(0);
            }
        }
        Ok(rows)
    }
}

/// `text` as a value of the type `name`. In ISO 8601, years count on below 1 and have a sign, which
/// PostgreSQL does not read.
fn with_era(text: &str, name: &str) -> String {
    if !matches!(name, "date" | "timestamp" | "timestamptz") {
        return text.to_owned();
    }
    let unsigned = text.trim_start_matches(['+', '-']);
    match unsigned.split_once('-') {
        Some((year, rest)) if text.starts_with('-') || year == "0000" => {
            format!("{:04}-{rest} BC", year.parse::<u32>().unwrap() + 1)
        }
        Some(_) => unsigned.to_owned(),
        None => text.to_owned(),
    }
}

fn type_name(own: &Type) -> String {
    match own.kind() {
        Kind::Array(element) => format!("{}[]", element.name()),
        _ if *own == Type::RECORD_ARRAY => "record[]".to_owned(),
        _ => own.name().to_owned(),
    }
}

/// What a result's type must have in common with PostgreSQL's. Integers may be wider.
pub fn class(name: &str) -> String {
    if let Some(element) = name.strip_suffix("[]") {
        return format!("{}[]", class(element));
    }
    let class = match name {
        "int2" | "int4" | "int8" => "integer",
        "varchar" | "bpchar" | "name" | "regtype" | "unknown" => "text",
        "jsonb" => "json",
        other => other,
    };
    class.to_owned()
}

/// Checks that two answers are equal. Both are as PostgreSQL prints columns of `types`.
pub fn compare(
    mut expected: Rows,
    mut actual: Rows,
    types: &[String],
    is_ordered: bool,
) -> Result<(), String> {
    for row in expected.iter_mut().chain(&mut actual) {
        for (value, name) in row.iter_mut().zip(types) {
            // A `char(n)` may be held without the spaces that do not count.
            if let Some(text) = value
                && name == "bpchar"
            {
                text.truncate(text.trim_end_matches(' ').len());
            }
        }
    }
    if !is_ordered {
        expected.sort_by(|left, right| order_rows(left, right, types));
        actual.sort_by(|left, right| order_rows(left, right, types));
    }
    let is_equal = |left: &Vec<Option<String>>, right: &Vec<Option<String>>| {
        let mut values = left.iter().zip(right).zip(types);
        values.all(|((left, right), name)| match (left, right) {
            (Some(left), Some(right)) => are_equal(left, right, name),
            _ => left == right,
        })
    };
    let counts = format!("{} rows for {}", actual.len(), expected.len());
    let first = expected
        .iter()
        .zip(&actual)
        .position(|(left, right)| !is_equal(left, right));
    let first = match first {
        Some(first) => first,
        None if expected.len() == actual.len() => return Ok(()),
        None => expected.len().min(actual.len()),
    };
    Err(format!(
        "{counts}; from row {}:\n  expected {}\n  but got  {}",
        first + 1,
        show(&expected[first..]),
        show(&actual[first..])
    ))
}

/// An order in which rows that count as equal end up in the same places.
fn order_rows(left: &[Option<String>], right: &[Option<String>], types: &[String]) -> Ordering {
    let is_fraction = |name: &str| matches!(name, "float4" | "float8" | "numeric");
    // Adding zero makes -0 and 0 alike.
    let number = |value: &Option<String>| {
        let parsed = value.as_deref().and_then(|text| text.parse::<f64>().ok());
        parsed.unwrap_or(f64::MIN) + 0.0
    };
    let exact_text = |value: &Option<String>| value.as_deref().map(|text| trimmed(text).to_owned());
    // Fractions may be a little off, so they come last.
    let mut exact = Ordering::Equal;
    let mut fractions = Ordering::Equal;
    for ((left, right), name) in left.iter().zip(right).zip(types) {
        if is_fraction(name) {
            fractions = fractions
                .then_with(|| number(left).total_cmp(&number(right)))
                .then_with(|| exact_text(left).cmp(&exact_text(right)));
        } else {
            exact = exact.then_with(|| left.cmp(right));
        }
    }
    exact.then(fractions)
}

fn are_equal(left: &str, right: &str, name: &str) -> bool {
    left == right
        || match name {
            "float4" | "float8" => are_close(left, right, FLOAT_TOLERANCE),
            // A decimal column has one scale, so zeros at the end do not count.
            "numeric" => trimmed(left) == trimmed(right) || are_same_quotient(left, right),
            _ => false,
        }
}

fn are_close(left: &str, right: &str, tolerance: f64) -> bool {
    match (left.parse::<f64>(), right.parse::<f64>()) {
        (Ok(left), Ok(right)) => (left - right).abs() <= tolerance * left.abs().min(right.abs()),
        _ => false,
    }
}

/// Whether two numbers could be one quotient, rounded to different counts of digits.
fn are_same_quotient(left: &str, right: &str) -> bool {
    let is_long = |text: &str| {
        let significant = text.trim_start_matches(['-', '0', '.']);
        significant.matches(char::is_numeric).count() >= QUOTIENT_DIGITS
    };
    let tolerance = 10_f64.powi(1 - QUOTIENT_DIGITS as i32);
    left.len() != right.len()
        && is_long(left)
        && is_long(right)
        && are_close(left, right, tolerance)
}

/// `number` without the zeros at the end of its fraction.
fn trimmed(number: &str) -> &str {
    if number.contains('.') {
        number.trim_end_matches('0').trim_end_matches('.')
    } else {
        number
    }
}

fn show(rows: &[Vec<Option<String>>]) -> String {
    let mut shown = Vec::new();
    for row in rows.iter().take(MAX_SHOWN_ROWS) {
        let values: Vec<&str> = row.iter().map(|v| v.as_deref().unwrap_or("∅")).collect();
        shown.push(values.join(" | "));
    }
    format!("{shown:?}")
}

#[test]
fn a_comparison_allows_only_the_documented_differences() {
    let is_same = |name: &str, left: &str, right: &str| {
        let rows = |text: &str| vec![vec![Some(text.to_owned())]];
        compare(rows(left), rows(right), &[name.to_owned()], false).is_ok()
    };
    assert!(is_same("numeric", "1.50", "1.5"));
    assert!(is_same(
        "numeric",
        "0.33333333333333333333",
        "0.3333333333333333"
    ));
    assert!(is_same("float8", "0.30000000000000004", "0.3"));
    assert!(!is_same("numeric", "10", "1"));
    assert!(!is_same("numeric", "0.33333333333333333333", "0.333333"));
    assert!(!is_same(
        "numeric",
        "12345678901234567890",
        "12345678901234567891"
    ));
    assert!(!is_same("float8", "Infinity", "1"));
    assert!(!is_same("text", "1.50", "1.5"));
    assert!(compare(vec![vec![None]], Vec::new(), &["text".to_owned()], false).is_err());
}
