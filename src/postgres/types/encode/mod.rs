//! From Arrow to binary `COPY`, a column at a time, for the target's types.
//!
//! Each column is first converted to its wire form, which finds every bad value. The rows are then
//! laid out in messages small enough to stay in the processor's cache.

mod array;
mod scalar;
mod temporal;
mod wire;

use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, new_empty_array};
use datafusion::arrow::compute::{cast, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use pramen_core::Rejects;
use pramen_core::json::row_to_json;
use pramen_core::record::{RecordId, is_record_column};
use pramen_core::text::Printer;
use serde::{Deserialize, Serialize};

use self::wire::{Misfits, Wire};
use super::pg_type::{PgType, TEXT_OID};
use crate::sql::quote::Ident;
use crate::value::ValueError;
use crate::{Error, Result};

/// What the data of every binary `COPY` starts with: a signature, flags, and the length of an
/// extension area.
pub(crate) const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
/// What it ends with.
pub(crate) const TRAILER: &[u8] = b"\xff\xff";

/// A message is filled with whole rows up to this size. A larger row gets one to itself.
const MESSAGE_BYTES: usize = 128 << 10;
/// The server takes no message and no row of 1 GiB.
const MAX_ROW_BYTES: usize = 1000 << 20;

/// How one of the query's columns is sent to the server.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Encoding {
    /// The target's column.
    pub(crate) name: Ident,
    /// The type of that column in SQL.
    pub(crate) sql_type: String,
    /// The binary form in which the values are sent.
    pub(crate) wire_type: PgType,
    /// It travels as text, or an array of text, for the server to parse.
    pub(crate) is_parsed_by_server: bool,
    /// The type in which a stage takes the values of a domain, so that they are checked only later.
    pub(crate) arrives_as: Option<String>,
    /// If it may not be NULL, the words that say why.
    pub(crate) never_null: Option<String>,
}

impl Encoding {
    /// The encoding of `field` for the column `name`. It fails if no value of `field` could ever go
    /// into `pg_type`.
    pub(crate) fn try_new(
        field: &FieldRef,
        name: &Ident,
        pg_type: &PgType,
        sql_type: &str,
    ) -> Result<Self> {
        let as_text = wire_as_text(field.data_type(), pg_type);
        let encoding = Self {
            name: name.clone(),
            sql_type: sql_type.to_owned(),
            is_parsed_by_server: as_text.is_some(),
            wire_type: as_text.unwrap_or_else(|| pg_type.clone()),
            arrives_as: None,
            never_null: None,
        };
        convert(
            field,
            &new_empty_array(field.data_type()),
            &encoding.wire_type,
            &mut Vec::new(),
        )
        .map_err(|_| {
            Error::invalid(format!(
                "{} values cannot go into a column of type {sql_type}",
                field.data_type()
            ))
            .at(format!("column `{}`", name.as_str()))
            .with_help("CAST them in the query")
        })?;
        Ok(encoding)
    }
}

/// The text form that values of `data_type` take if only the server can read them as `pg_type`.
fn wire_as_text(data_type: &DataType, pg_type: &PgType) -> Option<PgType> {
    match (plain_type(data_type), pg_type) {
        (_, PgType::Other)
        | (DataType::Utf8View, PgType::Interval | PgType::Array(..) | PgType::Vector(_)) => {
            Some(PgType::Text(None))
        }
        (DataType::LargeList(element), PgType::Array(_, element_type)) => {
            match plain_type(element.data_type()) {
                DataType::LargeList(_) if !matches!(**element_type, PgType::Json { .. }) => {
                    wire_as_text(element.data_type(), pg_type)
                }
                _ => wire_as_text(element.data_type(), element_type)
                    .map(|text| PgType::Array(TEXT_OID, Box::new(text))),
            }
        }
        _ => None,
    }
}

/// The one Arrow type that stands for each family of them, without loss.
fn plain_type(data_type: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Dictionary(_, values) => plain_type(values),
        RunEndEncoded(_, values) => plain_type(values.data_type()),
        Int8 | Int16 | Int32 | UInt8 | UInt16 | UInt32 => Int64,
        UInt64 => Decimal128(20, 0),
        Float16 => Float32,
        Decimal32(precision, scale) | Decimal64(precision, scale) => Decimal128(*precision, *scale),
        Utf8 | LargeUtf8 => Utf8View,
        Binary | LargeBinary | FixedSizeBinary(_) => BinaryView,
        List(element) | ListView(element) | LargeListView(element) | FixedSizeList(element, _) => {
            LargeList(Arc::clone(element))
        }
        other => other.clone(),
    }
}

/// Converts a column to the binary form of `pg_type`. It fails only if the two types cannot go
/// together; a value that does not fit is added to `misfits`.
fn convert(
    field: &FieldRef,
    array: &ArrayRef,
    pg_type: &PgType,
    misfits: &mut Misfits,
) -> Result<Wire> {
    let array = &cast(array, &plain_type(array.data_type()))?;
    let field = &Arc::new(
        field
            .as_ref()
            .clone()
            .with_data_type(array.data_type().clone()),
    );
    let wire = match pg_type {
        _ if *array.data_type() == DataType::Null => Some(Wire::nulls(array.len())),
        PgType::Array(oid, element) => array::array(array, *oid, element, misfits)?,
        PgType::Vector(dimensions) => array::vector(array, *dimensions, misfits)?,
        PgType::Date | PgType::Time | PgType::Timestamp { .. } | PgType::Interval => {
            temporal::convert(array, pg_type, misfits)?
        }
        _ => scalar::convert(field, array, pg_type, misfits)?,
    };
    wire.ok_or_else(|| Error::invalid(format!("cannot convert {}", array.data_type())))
}

impl PgType {
    /// How many of `values`, which are of `field`, a column of this type would refuse.
    pub(crate) fn count_misfits(&self, field: &FieldRef, values: &ArrayRef) -> Result<usize> {
        let mut misfits = Vec::new();
        convert(field, values, self, &mut misfits)?;
        Ok(misfits.len())
    }
}

/// The rows of one batch, converted and ready to be laid out. It iterates over their messages.
pub(crate) struct Encoded {
    columns: Vec<Wire>,
    /// The size that each row will have in its message.
    row_bytes: Vec<usize>,
    /// The first row that is in no message yet.
    next_row: usize,
}

/// Converts `batch`, less its bad rows, which go to `rejects`. Its columns of records are sent only
/// if they have encodings.
pub(crate) fn encode(
    batch: &RecordBatch,
    encodings: &[Encoding],
    rejects: &Rejects,
) -> Result<Encoded> {
    let mut row_bytes = vec![2; batch.num_rows()];
    let mut columns = Vec::with_capacity(encodings.len());
    let mut bad = Vec::new();
    let arrays = batch.schema_ref().fields().iter().zip(batch.columns());
    for (column, ((field, array), encoding)) in arrays.zip(encodings).enumerate() {
        if is_record_column(field.name()) && !is_record_column(encoding.name.as_str()) {
            break;
        }
        let mut misfits = Vec::new();
        let wire = convert(field, array, &encoding.wire_type, &mut misfits)?;
        wire.add_sizes(&mut row_bytes);
        if let Some(why) = &encoding.never_null {
            for row in wire.null_rows() {
                misfits.push((row, ValueError::because(why.clone())));
            }
        }
        for (row, misfit) in misfits {
            bad.push(BadValue {
                row,
                column,
                misfit,
            });
        }
        columns.push(wire);
    }
    for (row, bytes) in row_bytes.iter().enumerate() {
        if *bytes > MAX_ROW_BYTES {
            let misfit = ValueError::new("starts a row larger than PostgreSQL's limit of 1 GB");
            bad.push(BadValue {
                row,
                column: 0,
                misfit,
            });
        }
    }
    if bad.is_empty() {
        return Ok(Encoded {
            columns,
            row_bytes,
            next_row: 0,
        });
    }
    let good = reject_rows(batch, bad, encodings, rejects)?;
    encode(&good, encodings, rejects)
}

/// A value of a batch that cannot go into its column.
struct BadValue {
    row: usize,
    column: usize,
    misfit: ValueError,
}

/// Hands each row that has a `bad` value to `rejects`, with the first such value as the reason.
/// Returns the other rows.
fn reject_rows(
    batch: &RecordBatch,
    mut bad: Vec<BadValue>,
    encodings: &[Encoding],
    rejects: &Rejects,
) -> Result<RecordBatch> {
    bad.sort_by_key(|value| value.row);
    bad.dedup_by_key(|value| value.row);
    let mut keep = vec![true; batch.num_rows()];
    for BadValue {
        row,
        column,
        misfit,
    } in bad
    {
        let field = &batch.schema_ref().fields()[column];
        let value = Printer::try_new(field, &batch.column(column).slice(row, 1))?.text(0);
        let Encoding { name, sql_type, .. } = &encodings[column];
        let reason = misfit
            .error_in(name.as_str(), value.as_deref().unwrap_or("NULL"))
            .at(format!("column `{}`, of type {sql_type}", name.as_str()))
            .of_row(RecordId::of_row(batch, row));
        rejects.bad_row(reason, || row_to_json(batch, row))?;
        keep[row] = false;
    }
    Ok(filter_record_batch(batch, &BooleanArray::from(keep))?)
}

impl Encoded {
    /// Adds a last column that holds `run_id` in every row, if one is given.
    pub(crate) fn stamped(mut self, run_id: Option<uuid::Uuid>) -> Self {
        if let Some(run_id) = run_id {
            let rows = BooleanArray::from(vec![true; self.rows()]);
            let wire = Wire::fixed(
                &rows,
                std::iter::repeat_n((), self.rows()),
                &mut Vec::new(),
                |()| Ok(run_id.into_bytes()),
            );
            self.columns.push_mut(wire).add_sizes(&mut self.row_bytes);
        }
        self
    }

    /// How many rows it has.
    pub(crate) fn rows(&self) -> usize {
        self.row_bytes.len()
    }
}

impl Iterator for Encoded {
    type Item = Bytes;

    /// The next message: whole rows.
    fn next(&mut self) -> Option<Bytes> {
        // Where in the message each row's next value goes.
        let mut cursors = Vec::with_capacity(1024);
        let mut bytes = 0;
        for size in self
            .row_bytes
            .get(self.next_row..)
            .filter(|rest| !rest.is_empty())?
        {
            if bytes > 0 && bytes + size > MESSAGE_BYTES {
                break;
            }
            cursors.push(bytes);
            bytes += size;
        }
        let mut message = vec![0; bytes];
        for cursor in &mut cursors {
            message[*cursor..*cursor + 2]
                .copy_from_slice(&(self.columns.len() as u16).to_be_bytes());
            *cursor += 2;
        }
        for column in &self.columns {
            column.scatter(self.next_row, &mut cursors, &mut message);
        }
        self.next_row += cursors.len();
        Some(message.into())
    }
}
