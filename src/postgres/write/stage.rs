//! A private table that rows wait in until SQL moves them on. It lives within one statement.

use std::fmt;
use std::sync::Arc;

use super::copy::CopyIn;
use super::writer::{Writer, tells_origin};
use crate::checkpoint::Sequence;
use crate::postgres::catalog::{Column, STAMP, Table, TargetName};
use crate::postgres::connect::in_utc;
use crate::postgres::transaction::ScratchTable;
use crate::postgres::types::{Encoding, PgType};
use crate::sql::quote::{Ident, list, qualified};
use crate::{Class, Error, Result};

/// The column of an ordered stage that numbers the rows in the order of their arrival.
const ARRIVAL: &str = "_pramen_arrival";

/// The type of a stage's column, once its values are parsed.
#[derive(Debug, Clone)]
pub(super) struct StagedType {
    /// Its SQL, with any collation.
    pub(super) declared: String,
    /// What text is cast to: a cast to the declared type could cut it short.
    pub(super) unbounded: String,
    pub(super) is_array: bool,
    /// If it is a domain, the type beneath that.
    pub(super) base_type: Option<String>,
}

impl StagedType {
    /// The type `name`, for a column that the server need not parse.
    pub(super) fn named(name: String) -> Self {
        Self {
            declared: name.clone(),
            unbounded: name,
            is_array: false,
            base_type: None,
        }
    }

    /// The type of the table's `column`.
    pub(super) fn of(column: &Column) -> Self {
        Self {
            declared: format!("{}{}", column.sql_type, column.collation),
            unbounded: column.unbounded_sql_type.clone(),
            is_array: matches!(column.pg_type, PgType::Array(..)),
            base_type: column.base_type.clone(),
        }
    }

    /// SQL for the value of the column of `encoding` in this type.
    fn parsed(&self, encoding: &Encoding) -> String {
        let name = &encoding.name;
        let target = &self.unbounded;
        match (&encoding.wire_type, self.is_array) {
            _ if on_arrival(encoding).is_none() => name.to_string(),
            // An array may be written as JSON, or in PostgreSQL's own way, which may start with
            // bounds.
            (PgType::Text(_), true) => format!(
                "CASE WHEN {name} ~ '^[[:space:]]*[[](?!-?[0-9]+:)' \
                 THEN ARRAY(SELECT jsonb_array_elements_text({name}::jsonb))::{target} \
                 ELSE {name}::{target} END"
            ),
            _ => format!("{name}::{target}"),
        }
    }
}

/// Which of an ordered query's rows with one key is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Winner {
    First,
    Last,
}

/// A stage that exists. It is displayed as its name.
pub(super) struct Stage {
    name: String,
    /// One for each of the writer's encodings.
    types: Vec<StagedType>,
    /// It has the column [`ARRIVAL`].
    is_ordered: bool,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// The type that a column has until the server parses it; `None` if it needs no parsing.
pub(super) fn on_arrival(encoding: &Encoding) -> Option<&str> {
    match encoding.wire_type {
        _ if !encoding.is_parsed_by_server => encoding.arrives_as.as_deref(),
        PgType::Array(..) => Some("text[]"),
        _ => Some("text"),
    }
}

/// The definition of each column of a stage: with its `other_type` if it has one, and else with its
/// own.
pub(super) fn columns(
    encodings: &[Encoding],
    types: &[StagedType],
    other_type: impl Fn(&Encoding) -> Option<&str>,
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
    ) -> Result<(CopyIn, Self)> {
        let mut stage = Self {
            name: String::new(),
            types,
            is_ordered,
        };
        if let Some(filled) = &writer.filled {
            stage.name = filled.to_string();
            return Ok((CopyIn::idle().await?, stage));
        }
        let ScratchTable { name, create } = stage.definition(writer, on_arrival).await?;
        stage.name = name;
        let connection = Arc::clone(&writer.transaction.connection);
        connection.send(create);
        let copy = CopyIn::start(&[connection], &stage, &writer.encodings, true).await?;
        Ok((copy, stage))
    }

    /// Names a new table for the stage's rows. Its `create` is the whole statement.
    async fn definition(
        &self,
        writer: &Writer,
        other_type: impl Fn(&Encoding) -> Option<&str>,
    ) -> Result<ScratchTable> {
        let mut columns: Vec<String> =
            columns(&writer.encodings, &self.types, other_type).collect();
        if self.is_ordered {
            columns.push(format!(
                "{ARRIVAL} bigint GENERATED BY DEFAULT AS IDENTITY (CACHE 10000)"
            ));
        }
        let mut table = writer.run.scratch_table(&writer.transaction).await?;
        table.create += &format!(" ({})", list(columns));
        Ok(table)
    }

    /// Has the server parse the columns that travelled as text. The rows move to a new table for
    /// that.
    pub(super) async fn parse(&mut self, writer: &Writer) -> Result<()> {
        if !writer
            .encodings
            .iter()
            .any(|encoding| on_arrival(encoding).is_some())
        {
            return Ok(());
        }
        let ScratchTable {
            name: parsed,
            create,
        } = self.definition(writer, |_| None).await?;
        writer.transaction.execute(&create).await?;
        let values = self.parsed_values(writer);
        let all = list(values.iter().map(String::as_str).chain(self.arrival()));
        let connection = &writer.transaction.connection;
        let statements = format!(
            "SAVEPOINT parse; INSERT INTO {parsed} SELECT {all} FROM {self}; RELEASE parse; \
             DROP TABLE {self}"
        );
        let parse = async {
            let outcome = connection.run(&statements).await;
            if outcome
                .as_ref()
                .is_err_and(|error| error.class() == Class::InvalidData)
            {
                self.parse_each_alone(writer, &values).await?;
            }
            outcome
        };
        in_utc(connection, parse).await?;
        self.name = parsed;
        Ok(())
    }

    /// SQL for the value of each column, once it is parsed.
    fn parsed_values(&self, writer: &Writer) -> Vec<String> {
        let columns = self.types.iter().zip(writer.encodings.iter());
        columns
            .map(|(own, encoding)| own.parsed(encoding))
            .collect()
    }

    /// A query that fails if one of `rows` cannot be parsed. They have the stage's columns.
    pub(super) fn parsing_test(&self, writer: &Writer, rows: &str) -> String {
        let values = self.parsed_values(writer).into_iter().zip(&self.types);
        let counts = values.map(|(value, own)| format!("count(({value})::{})", own.declared));
        format!("SELECT {} FROM {rows} _pramen_rows", list(counts))
    }

    /// After a failure to parse, of which the server names the value but not the column: tries each
    /// of `values` alone, and fails with the column of the first that does.
    async fn parse_each_alone(&self, writer: &Writer, values: &[String]) -> Result<()> {
        for (value, encoding) in values.iter().zip(writer.encodings.iter()) {
            if !encoding.is_parsed_by_server {
                continue;
            }
            let Encoding { name, sql_type, .. } = encoding;
            let statements =
                format!("ROLLBACK TO parse; SELECT count(({value})::{sql_type}) FROM {self}");
            if let Err(error) = writer.transaction.execute(&statements).await {
                return Err(error.at(format!("column `{}`, of type {sql_type}", name.as_str())));
            }
        }
        Ok(())
    }

    /// The column that numbers its rows in the query's order, if that has one.
    pub(super) fn arrival(&self) -> Option<&'static str> {
        self.is_ordered.then_some(ARRIVAL)
    }

    /// The list of columns that sorts its rows as the input has them, as far as that is known. The
    /// last is `place`, which stands for their `ctid`.
    pub(super) fn order(&self, writer: &Writer, place: &str) -> String {
        let mut columns: Vec<String> = self.arrival().into_iter().map(str::to_owned).collect();
        columns.extend(writer.record_columns().map(Ident::to_string));
        columns.push(place.to_owned());
        list(columns)
    }

    /// Gathers statistics on its columns, without waiting for the answer.
    pub(super) fn analyze(&self, writer: &Writer) {
        let statements = analyze(&self.name, &list(writer.columns()));
        writer.transaction.connection.send(statements);
    }

    /// Whether two rows have one value of `keys`.
    pub(super) async fn repeats(&self, writer: &Writer, keys: &[Ident]) -> Result<bool> {
        let connection = &writer.transaction.connection;
        connection.send(analyze(&self.name, &list(keys)));
        if writer.distinct.is_proven() {
            return Ok(false);
        }
        let query = format!("SELECT {} LIMIT 1", self.repeated(keys));
        Ok(connection.run(&query).await?.pop() != Some(0))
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
            _ if !self.is_ordered && writer.has_positions() => {
                format!("ORDER BY {} DESC", Sequence::POSITION_COLUMN)
            }
            _ if !self.is_ordered => String::new(),
            Winner::First => format!("ORDER BY {ARRIVAL}"),
            Winner::Last => format!("ORDER BY {ARRIVAL} DESC"),
        };
        let ranked = format!(
            "SELECT ctid AS place, row_number() OVER (PARTITION BY {key} {order}) AS rank \
             FROM {self}"
        );
        connection
            .run(&format!(
                "DELETE FROM {self} doomed USING ({ranked}) ranked \
                 WHERE doomed.ctid = ranked.place AND ranked.rank > 1"
            ))
            .await
            .map(drop)
    }

    /// The choice of [`Self::collapse`], for an update in which rows with one key may match
    /// different rows of `target`, or none. It is made for each row of `target`, among the stage's
    /// rows, as `alias`, that meet `condition`. Returns SQL that is true of the chosen ones.
    pub(super) async fn choose_among_matches(
        &self,
        writer: &Writer,
        keys: &[Ident],
        target: &TargetName,
        alias: &Ident,
        condition: &(impl fmt::Display + Sync),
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
            "SELECT concat_ws(', ', {}) FROM {target}, {self} {alias} \
             WHERE {condition} AND (SELECT {} {matches}) LIMIT 1",
            qualified(&alias.to_string(), keys),
            rows_differ(&alias.to_string(), writer)
        );
        match connection.value::<String>(&differing, &[]).await? {
            Some(value) => Err(differing_rows(keys, &value, Winner::Last)),
            None => Ok("true".to_owned()),
        }
    }

    /// Drops the stage, without waiting for the answer.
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

/// The error for rows that have one `value` of `keys` and differ, in a query with no order.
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

/// The statements that gather statistics on `columns` of `table`. A small sample is enough to plan
/// a join on keys.
pub(super) fn analyze(table: &str, columns: &str) -> String {
    format!(
        "SET LOCAL default_statistics_target = 10; ANALYZE {table} ({columns}); \
         SET LOCAL default_statistics_target TO DEFAULT"
    )
}

/// The stage's type for each column of a write into `table`.
pub(super) fn types_of(table: &Table, encodings: &[Encoding]) -> Result<Vec<StagedType>> {
    let type_of = |encoding: &Encoding| match encoding.name.as_str() {
        _ if tells_origin(&encoding.name) => Ok(StagedType::named(encoding.sql_type.clone())),
        STAMP if table.is_stamped => Ok(StagedType::named(encoding.sql_type.clone())),
        _ => table.column(&encoding.name).map(StagedType::of),
    };
    encodings.iter().map(type_of).collect()
}
