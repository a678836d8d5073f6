//! A private table that rows wait in until SQL moves them on. It lives within one statement.

use std::fmt;
use std::sync::Arc;

use super::Writer;
use super::copy::Copy;
use crate::checkpoint::Sequence;
use crate::postgres::catalog::{Column, TargetName};
use crate::postgres::encode::Encoding;
use crate::postgres::transaction::in_utc;
use crate::postgres::types::PgType;
use crate::postgres::undo::STAMP;
use crate::sql::quote::{Ident, list, qualified};
use crate::{Class, Error, Result};

/// Counts the rows in the order of their arrival.
const ARRIVAL: &str = "_pramen_arrival";

/// A column of a stage, once its values are in their own type.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub(super) struct StagedType {
    /// With its collation.
    pub(super) declared: String,
    /// What text is cast to: a cast to the declared type could cut it short.
    pub(super) unbounded: String,
    pub(super) is_array: bool,
}

impl StagedType {
    /// For a column that does not travel as text.
    pub(super) fn named(name: String) -> Self {
        Self {
            declared: name.clone(),
            unbounded: name,
            is_array: false,
        }
    }

    pub(super) fn of(column: &Column) -> Self {
        Self {
            declared: format!("{}{}", column.sql_type, column.collation),
            unbounded: column.unbounded_sql_type.clone(),
            is_array: matches!(column.pg_type, PgType::Array(..)),
        }
    }

    /// The value of a column that travelled as text.
    fn parsed(&self, encoding: &Encoding) -> String {
        let (name, target) = (&encoding.name, &self.unbounded);
        match (&encoding.wire_type, self.is_array) {
            _ if !encoding.is_parsed_by_server => name.to_string(),
            // An array may be written as JSON, or in PostgreSQL's own way, which may start with
            // bounds.
            (PgType::Text(_), true) => format!(
                "CASE WHEN {name} ~ '^[[:space:]]*[[](?!-?[0-9]+:)' THEN ARRAY(SELECT \
                 jsonb_array_elements_text({name}::jsonb))::{target} ELSE {name}::{target} END"
            ),
            _ => format!("{name}::{target}"),
        }
    }
}

/// Which of an ordered query's rows with one key is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(super) enum Winner {
    First,
    Last,
}

pub(super) struct Stage {
    name: String,
    types: Vec<StagedType>,
    is_ordered: bool,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Writer {
    /// Those that hold the rows' values.
    pub(super) fn columns(&self) -> impl Iterator<Item = &Ident> {
        self.encodings
            .iter()
            .map(|encoding| &encoding.name)
            .filter(|name| name.as_str() != Sequence::PLACE)
    }

    /// Whether each staged row has its position in a spool.
    pub(super) fn has_places(&self) -> bool {
        self.encodings
            .iter()
            .any(|encoding| encoding.name.as_str() == Sequence::PLACE)
    }
}

/// The type in which a column that travels as text arrives.
pub(super) fn on_arrival(encoding: &Encoding) -> Option<&'static str> {
    encoding
        .is_parsed_by_server
        .then_some(if matches!(encoding.wire_type, PgType::Array(..)) {
            "text[]"
        } else {
            "text"
        })
}

/// Their definitions.
pub(super) fn columns(
    encodings: &[Encoding],
    types: &[StagedType],
    other_type: impl Fn(&Encoding) -> Option<&'static str>,
) -> impl Iterator<Item = String> {
    encodings.iter().zip(types).map(move |(encoding, own)| {
        format!(
            "{} {}",
            encoding.name,
            other_type(encoding).unwrap_or(&own.declared)
        )
    })
}

impl Stage {
    /// Makes a stage, and starts to copy into it. With `is_ordered` it remembers the order of its
    /// rows.
    pub(super) async fn open(
        writer: &Writer,
        types: Vec<StagedType>,
        is_ordered: bool,
    ) -> Result<(Copy, Self)> {
        let mut this = Self {
            name: String::new(),
            types,
            is_ordered,
        };
        if let Some(filled) = &writer.filled {
            return Ok((
                Copy::idle().await?,
                Self {
                    name: filled.to_string(),
                    ..this
                },
            ));
        }
        let (name, create) = this.definition(writer, on_arrival).await?;
        this.name = name;
        writer.transaction.connection.send(create);
        Ok((
            Copy::start(
                &[Arc::clone(&writer.transaction.connection)],
                &this,
                &writer.encodings,
                true,
            )
            .await?,
            this,
        ))
    }

    /// A new table's name, and the statement that makes it.
    async fn definition(
        &self,
        writer: &Writer,
        other_type: impl Fn(&Encoding) -> Option<&'static str>,
    ) -> Result<(String, String)> {
        let columns = columns(&writer.encodings, &self.types, other_type);
        let columns =
            list(columns.chain(self.is_ordered.then(|| {
                format!("{ARRIVAL} bigint GENERATED BY DEFAULT AS IDENTITY (CACHE 10000)")
            })));
        let (name, create) = writer.transaction.scratch(&writer.run).await?;
        Ok((name, format!("{create} ({columns})")))
    }

    /// Has the server parse the columns that travelled as text.
    pub(super) async fn parse(&mut self, writer: &Writer) -> Result<()> {
        if !writer
            .encodings
            .iter()
            .any(|encoding| encoding.is_parsed_by_server)
        {
            return Ok(());
        }
        let (parsed, create) = self.definition(writer, |_| None).await?;
        writer.transaction.execute(&create).await?;
        let values: Vec<String> = self
            .types
            .iter()
            .zip(writer.encodings.iter())
            .map(|(own, encoding)| own.parsed(encoding))
            .collect();
        let all = list(
            values
                .iter()
                .map(String::as_str)
                .chain(self.is_ordered.then_some(ARRIVAL)),
        );
        let connection = &writer.transaction.connection;
        let parse = async {
            let Err(error) = connection
                .run(&format!(
                    "SAVEPOINT parse; INSERT INTO {parsed} SELECT {all} FROM {self}; RELEASE \
                     parse; DROP TABLE {self}"
                ))
                .await
            else {
                return Ok(());
            };
            if error.class() != Class::InvalidData {
                return Err(error);
            }
            // The server names the value but not its column, so each is tried alone.
            for (value, encoding) in values
                .iter()
                .zip(writer.encodings.iter())
                .filter(|(_, encoding)| encoding.is_parsed_by_server)
            {
                let alone = connection
                    .run(&format!(
                        "ROLLBACK TO parse; SELECT count(({value})::{}) FROM {self}",
                        encoding.sql_type
                    ))
                    .await;
                alone.map_err(|error| {
                    error.at(format!(
                        "column `{}`, of type {}",
                        encoding.name.as_str(),
                        encoding.sql_type
                    ))
                })?;
            }
            Err(error)
        };
        in_utc(connection, parse).await?;
        self.name = parsed;
        Ok(())
    }

    /// Whether two rows have one value of `keys`.
    pub(super) async fn repeats(&self, writer: &Writer, keys: &[Ident]) -> Result<bool> {
        let connection = &writer.transaction.connection;
        connection.send(analyze(&self.name, &list(keys)));
        if writer.distinct.is_proven() {
            return Ok(false);
        }
        Ok(connection
            .run(&format!("SELECT {} LIMIT 1", self.repeated(keys)))
            .await?
            .pop()
            != Some(0))
    }

    /// Fails if two rows have one value of `keys`: for a write in which each of them would have to
    /// count.
    pub(super) async fn refuse_repeats(&self, writer: &Writer, keys: &[Ident]) -> Result<()> {
        if !self.repeats(writer, keys).await? {
            return Ok(());
        }
        let query = format!(
            "SELECT concat_ws(', ', {}) {} LIMIT 1",
            list(keys),
            self.repeated(keys)
        );
        let value: String = writer
            .transaction
            .connection
            .value(&query, &[])
            .await?
            .unwrap_or_default();
        let key = list(keys.iter().map(Ident::as_str));
        Err(Error::invalid(format!(
            "several rows have the key ({key})=({value}), and only one could be added to the \
             table's row"
        ))
        .with_help(format!("combine them in the query, with GROUP BY {key}")))
    }

    /// The end of a query for the values of `keys` that are in several rows `s`.
    fn repeated(&self, keys: &[Ident]) -> String {
        format!(
            "FROM {self} s WHERE num_nulls({0}) = 0 GROUP BY {0} HAVING count(*) > 1",
            list(keys)
        )
    }

    /// Leaves one row for each value of `keys`: of identical ones any, and of differing ones the
    /// `winner`, provided that the query gave them an order.
    pub(super) async fn collapse(
        &self,
        writer: &Writer,
        keys: &[Ident],
        winner: Winner,
    ) -> Result<()> {
        if !self.repeats(writer, keys).await? {
            return Ok(());
        }
        let connection = &writer.transaction.connection;
        let key = list(keys);
        if !self.is_ordered {
            let differing = format!(
                "SELECT concat_ws(', ', {key}) {} AND {} LIMIT 1",
                self.repeated(keys),
                rows_differ("s", writer)
            );
            if let Some(value) = connection.value::<String>(&differing, &[]).await? {
                return Err(differing_rows(keys, &value, winner));
            }
        }
        let order = match winner {
            _ if !self.is_ordered && writer.has_places() => {
                format!("ORDER BY {} DESC", Sequence::PLACE)
            }
            _ if !self.is_ordered => String::new(),
            Winner::First => format!("ORDER BY {ARRIVAL}"),
            Winner::Last => format!("ORDER BY {ARRIVAL} DESC"),
        };
        let ranked = format!(
            "SELECT ctid AS place, row_number() OVER (PARTITION BY {key} {order}) AS rank FROM \
             {self}"
        );
        connection
            .run(&format!(
                "DELETE FROM {self} doomed USING ({ranked}) ranked WHERE doomed.ctid = \
                 ranked.place AND ranked.rank > 1"
            ))
            .await
            .map(drop)
    }

    /// The same choice for an update in which rows with one key may match different rows of
    /// `target`, or none. It is made for each row of `target`, among the stage's rows, as `alias`,
    /// that meet `condition`. Returns what is true of the chosen ones.
    pub(super) async fn choose_among_matches(
        &self,
        writer: &Writer,
        keys: &[Ident],
        (target, alias): (&TargetName, &Ident),
        condition: &str,
    ) -> Result<String> {
        let connection = &writer.transaction.connection;
        connection.send(format!("CREATE INDEX ON {self} ({})", list(keys)));
        // Within it, `alias` is the subquery's own.
        let matches = format!("FROM {self} {alias} WHERE {condition}");
        if self.is_ordered {
            return Ok(format!(
                "{alias}.{ARRIVAL} = (SELECT max({ARRIVAL}) {matches})"
            ));
        }
        let differing = format!(
            "SELECT concat_ws(', ', {}) FROM {target}, {self} {alias} WHERE {condition} AND \
             (SELECT {} {matches}) LIMIT 1",
            qualified(&alias.to_string(), keys),
            rows_differ(&alias.to_string(), writer)
        );
        match connection.value::<String>(&differing, &[]).await? {
            Some(value) => Err(differing_rows(keys, &value, Winner::Last)),
            None => Ok("true".to_owned()),
        }
    }

    pub(super) fn remove(&self, writer: &Writer) {
        writer
            .transaction
            .connection
            .send(format!("DROP TABLE {self}"));
    }
}

/// True of a group of a stage's rows, as `alias`, unless they are all identical.
fn rows_differ(alias: &str, writer: &Writer) -> String {
    format!(
        "count(DISTINCT ROW({})::text COLLATE \"C\") > 1",
        qualified(alias, writer.columns())
    )
}

fn differing_rows(keys: &[Ident], value: &str, winner: Winner) -> Error {
    let winner = if winner == Winner::First {
        "first"
    } else {
        "last"
    };
    Error::invalid(format!(
        "several rows that differ have the key ({})=({value})",
        list(keys.iter().map(Ident::as_str))
    ))
    .with_help(format!(
        "make the key unique in the query, or end the query with ORDER BY: the {winner} row of \
         each key then wins"
    ))
}

/// A small sample is enough to plan a join on keys.
pub(super) fn analyze(table: &str, columns: &str) -> String {
    format!(
        "SET LOCAL default_statistics_target = 10; ANALYZE {table} ({columns}); SET LOCAL \
         default_statistics_target TO DEFAULT"
    )
}

/// The stage's type for each column of a write into `table`.
pub(super) fn types_of(
    table: &crate::postgres::catalog::Table,
    encodings: &[Encoding],
) -> Result<Vec<StagedType>> {
    let type_of = |encoding: &Encoding| match encoding.name.as_str() {
        Sequence::PLACE => Ok(StagedType::named(encoding.sql_type.clone())),
        STAMP if table.is_stamped => Ok(StagedType::named(encoding.sql_type.clone())),
        _ => table.column(&encoding.name).map(StagedType::of),
    };
    encodings.iter().map(type_of).collect()
}
