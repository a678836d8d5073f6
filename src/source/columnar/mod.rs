//! Parquet and Arrow files, which state their own types. Files may differ in them.

mod conform;
mod parquet;

use std::io::{BufReader, Read, Seek};
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::arrow::ipc::reader::{FileReader, StreamReader};
use datafusion::arrow::record_batch::RecordBatchReader;
use pramen_core::json::row_to_json;
use pramen_core::text::Printer;

pub(super) use self::conform::common_field;
use self::conform::{conform, plain_field};
pub(super) use self::parquet::{pruning, row_groups};
use super::scan::{Deliver, Reading};
use super::{File, Format};
use crate::value::name::bind;
use crate::{Error, Result};

/// The columns of one file, in the types that we read them as.
pub(super) fn fields(format: Format, file: &File) -> Result<Vec<Field>> {
    let schema = if format == Format::Parquet {
        parquet::schema(file)?
    } else {
        open_arrow(file)?.schema()
    };
    Ok(schema
        .fields()
        .iter()
        .map(|field| plain_field(field))
        .collect())
}

pub(super) fn read(reading: &Reading, send: Deliver) -> Result<()> {
    if reading.scan.source.format == Format::Parquet {
        return parquet::read(reading, send);
    }
    let (file, mut first_row) = (reading.file(), 0);
    let mut batches = open_arrow(file)?;
    let places = places(reading, &batches.schema())?;
    batches.try_for_each(|batch| {
        send(adapt(
            reading,
            &batch.map_err(|error| damaged(file, &error))?,
            &places,
            &mut first_row,
        )?)
    })?;
    file.open_local().map(drop)
}

fn damaged(file: &File, error: &(dyn std::error::Error + 'static)) -> Error {
    // A file that is being replaced looks damaged too.
    let changed = || file.open_local().err();
    Error::find(error)
        .or_else(changed)
        .unwrap_or_else(|| {
            Error::invalid(format!(
                "the file is damaged, or of another format: {error}"
            ))
        })
        .at(file.shown())
}

fn open_arrow(file: &File) -> Result<Box<dyn RecordBatchReader>> {
    let open = || -> Result<Box<dyn RecordBatchReader>, Box<dyn std::error::Error>> {
        let mut handle = match file.open_local()? {
            Some(handle) => handle,
            None => {
                let mut copy = tempfile::tempfile()?;
                std::io::copy(&mut file.open()?, &mut copy)?;
                copy
            }
        };
        let mut magic = [0; 6];
        handle
            .rewind()
            .and_then(|()| handle.read_exact(&mut magic))
            .and_then(|()| handle.rewind())?;
        let handle = BufReader::new(handle);
        Ok(if magic == *b"ARROW1" {
            Box::new(FileReader::try_new(handle, None)?)
        } else {
            Box::new(StreamReader::try_new(handle, None)?)
        })
    };
    open().map_err(|error| damaged(file, error.as_ref()))
}

/// Where each wanted column is in a file of `schema`.
fn places(reading: &Reading, schema: &Schema) -> Result<Vec<Option<usize>>> {
    let names: Vec<&String> = reading
        .scan
        .columns
        .iter()
        .map(|column| column.field.name())
        .collect();
    let all = bind(
        &names,
        &schema
            .fields()
            .iter()
            .map(|field| field.name())
            .collect::<Vec<_>>(),
    )
    .map_err(|error| error.at(reading.file().shown()))?;
    Ok(reading
        .scan
        .wanted
        .iter()
        .map(|index| all[*index])
        .collect())
}

/// The scan's batch for one of the file's, whose rows follow `rows_before` others.
fn adapt(
    reading: &Reading,
    batch: &RecordBatch,
    places: &[Option<usize>],
    rows_before: &mut usize,
) -> Result<RecordBatch> {
    let (mut columns, mut bad) = (Vec::with_capacity(places.len()), Vec::new());
    for (column, place) in reading.wanted().zip(places) {
        let Some(place) = *place else {
            columns.push(new_null_array(column.field.data_type(), batch.num_rows()));
            continue;
        };
        let mut misfits = Vec::new();
        let values = conform(
            &batch.schema_ref().fields()[place],
            batch.column(place),
            column,
            &mut misfits,
        );
        columns.push(values.map_err(|error| {
            error.at(format!(
                "{}, column `{}`",
                reading.file().shown(),
                column.field.name()
            ))
        })?);
        bad.extend(
            misfits
                .into_iter()
                .map(|(row, misfit)| (row, place, misfit)),
        );
    }
    bad.sort_by_key(|(row, ..)| *row);
    bad.dedup_by_key(|(row, ..)| *row);
    for (row, place, misfit) in &bad {
        let field = Arc::clone(&batch.schema_ref().fields()[*place]);
        let value = Printer::try_new(&field, &batch.column(*place).slice(*row, 1))?.text(0);
        let reason = misfit.error(value.as_deref().unwrap_or("NULL")).at(format!(
            "{}, row {}, column `{}`",
            reading.file().shown(),
            *rows_before + row + 1,
            field.name()
        ));
        reading
            .rejects
            .bad_row(reason, || row_to_json(batch, *row))?;
    }
    *rows_before += batch.num_rows();
    reading.batch(
        columns,
        batch.num_rows(),
        &bad.iter().map(|(row, ..)| *row).collect::<Vec<_>>(),
    )
}
