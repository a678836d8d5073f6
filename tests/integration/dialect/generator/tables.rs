//! The tables that generated queries read.

use fastrand::Rng;

use super::types::{TYPES, Type, quoted};

/// A table with a unique `id`, and a column of each of `types`.
pub struct Table {
    pub name: &'static str,
    /// It is kept in CSV files, and not in Parquet files.
    pub is_csv: bool,
    pub types: Vec<&'static Type>,
    pub rows: Vec<Row>,
}

pub struct Row {
    id: usize,
    values: Vec<Option<&'static str>>,
}

/// The name of the column of type `own`.
pub fn column_name(own: &Type) -> String {
    format!("v_{}", own.name)
}

/// Three small tables. Only one has extreme values, so that most queries succeed.
pub fn tables(random: &mut Rng) -> Vec<Table> {
    let mut tables = vec![
        Table::new("usual", false, 14, random),
        Table::new("declared", true, 9, random),
        Table::new("extreme", false, 6, random),
    ];
    let extreme = &mut tables[2];
    for row in &mut extreme.rows {
        for (value, own) in row.values.iter_mut().zip(&extreme.types) {
            if random.u8(..3) == 0 {
                *value = Some(pick_value(own.extreme, random));
            }
        }
    }
    tables
}

/// One of `values`, which are parted by `|`.
pub fn pick_value(values: &'static str, random: &mut Rng) -> &'static str {
    let values: Vec<&str> = values.split('|').collect();
    values[random.usize(..values.len())]
}

impl Table {
    fn new(name: &'static str, is_csv: bool, length: usize, random: &mut Rng) -> Self {
        // CSV has no arrays, and Arrow cannot write an interval to Parquet.
        let fits = |own: &&Type| match is_csv {
            true => !own.is_array(),
            false => own.name != "interval",
        };
        let types: Vec<&Type> = TYPES.iter().filter(fits).collect();
        let mut rows = Vec::new();
        for id in 1..=length {
            let mut values = Vec::new();
            for own in &types {
                let is_null = random.u8(..6) == 0;
                values.push((!is_null).then(|| pick_value(own.usual, random)));
            }
            rows.push(Row { id, values });
        }
        Self {
            name,
            is_csv,
            types,
            rows,
        }
    }

    /// A query that gives `rows`.
    pub fn select(&self, rows: &[Row]) -> String {
        let mut names = vec!["id".to_owned()];
        let mut items = vec!["id::integer AS id".to_owned()];
        for own in &self.types {
            let name = column_name(own);
            items.push(format!("{name}::{} AS {name}", own.sql));
            names.push(name);
        }
        let mut tuples = Vec::new();
        for row in rows {
            let mut values = vec![row.id.to_string()];
            for value in &row.values {
                values.push(value.map_or("NULL".to_owned(), quoted));
            }
            tuples.push(format!("({})", values.join(", ")));
        }
        format!(
            "SELECT {} FROM (VALUES {}) v({})",
            items.join(", "),
            tuples.join(", "),
            names.join(", ")
        )
    }

    /// The columns with their types, as `CREATE EXTERNAL TABLE` takes them.
    pub fn declaration(&self) -> String {
        let mut columns = vec!["id integer".to_owned()];
        for own in &self.types {
            columns.push(format!("{} {}", column_name(own), own.sql));
        }
        columns.join(", ")
    }

    /// A CSV file of `rows`, with a header.
    pub fn csv(&self, rows: &[Row]) -> String {
        let mut text = "id".to_owned();
        for own in &self.types {
            text += &format!(",{}", column_name(own));
        }
        for row in rows {
            text += &format!("\n{}", row.id);
            for value in &row.values {
                text.push(',');
                if let Some(value) = value {
                    text += &format!("\"{}\"", value.replace('"', "\"\""));
                }
            }
        }
        text + "\n"
    }
}
