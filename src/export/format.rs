//! The formats that `COPY` writes, and their options.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::arrow::ipc::writer::FileWriter;
use datafusion::common::file_options::parquet_writer::parse_compression_string;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterProperties;

use super::text::{Csv, ndjson};
use crate::source::{BOOLEANS, Format, character, plain_option};
use crate::{Error, Options, Result};

type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub(super) trait Encoder: Send {
    fn write(&mut self, rows: &RecordBatch) -> Fallible<()>;
    fn close(self: Box<Self>) -> Fallible<()>;
}

#[derive(Debug, Clone)]
pub(super) struct Settings {
    pub(super) format: Format,
    /// In lower case.
    compression: Option<String>,
    csv: Csv,
    has_header: bool,
}

impl Settings {
    pub(super) fn try_new(
        format: Option<Format>,
        path: &str,
        is_folder: bool,
        options: &[(String, String)],
    ) -> Result<Self> {
        let mut options = Options::try_new(
            options
                .iter()
                .map(|(key, value)| (plain_option(key), value)),
        )?;
        let format = format
            .or(options
                .text("format")
                .as_deref()
                .map(Format::named)
                .transpose()?)
            .or_else(|| Format::of_path(path.trim_end_matches('/')))
            .or(is_folder.then_some(Format::Parquet))
            .ok_or_else(|| {
                Error::invalid("cannot tell the format from this name")
                    .at(path)
                    .with_help("add STORED AS PARQUET, CSV, JSON or ARROW")
            })?;
        let mut this = Self {
            format,
            compression: None,
            csv: Csv::default(),
            has_header: true,
        };
        match format {
            Format::Parquet => {
                this.compression = options.read(
                    "compression",
                    "a codec such as 'snappy' or 'zstd(3)'",
                    |name| parquet_codec(name).map(|_| name.to_lowercase()),
                )?
            }
            Format::Csv | Format::Json => {
                let by_name = [(".gz", "gzip"), (".zst", "zstd")]
                    .into_iter()
                    .find(|(extension, _)| path.to_lowercase().ends_with(extension))
                    .map(|(_, name)| name);
                this.compression = options
                    .choice(
                        "compression",
                        &[
                            ("gzip", Some("gzip")),
                            ("zstd", Some("zstd")),
                            ("uncompressed", None),
                        ],
                    )?
                    .unwrap_or(by_name)
                    .map(str::to_owned);
            }
            Format::Arrow => {}
        }
        if format == Format::Csv {
            let is_tsv = path
                .to_lowercase()
                .split('.')
                .skip(1)
                .any(|extension| extension == "tsv");
            this.csv.delimiter = options
                .read("delimiter", "one ASCII character", character)?
                .unwrap_or(if is_tsv { b'\t' } else { b',' });
            this.csv.null = options.text("null").unwrap_or_default();
            this.has_header = options.choice("header", &BOOLEANS)?.unwrap_or(true);
        }
        options.finish()?;
        Ok(this)
    }

    pub(super) fn extension(&self) -> String {
        let packing = match (self.format, self.compression.as_deref()) {
            (Format::Parquet, _) | (_, None) => "",
            (_, Some("gzip")) => ".gz",
            (_, Some(_)) => ".zst",
        };
        format!("{}{packing}", self.format.extensions()[0])
    }

    pub(super) fn encoder(&self, file: File, schema: &SchemaRef) -> Fallible<Box<dyn Encoder>> {
        // Older readers do not know the view types, and a file states its Arrow types.
        let plain = |data_type: &DataType| match data_type {
            DataType::Utf8View => DataType::Utf8,
            DataType::BinaryView => DataType::Binary,
            other => other.clone(),
        };
        let stored = Arc::new(Schema::new(
            schema
                .fields()
                .iter()
                .map(|field| {
                    field
                        .as_ref()
                        .clone()
                        .with_data_type(plain(field.data_type()))
                })
                .collect::<Vec<_>>(),
        ));
        Ok(match self.format {
            Format::Parquet => {
                let codec = parquet_codec(self.compression.as_deref().unwrap_or("snappy"))
                    .ok_or_else(|| Error::invalid("unknown codec"))?;
                let properties = WriterProperties::builder()
                    .set_compression(codec)
                    .set_max_row_group_bytes(Some(64 << 20))
                    .build();
                Box::new((
                    ArrowWriter::try_new(file, Arc::clone(&stored), Some(properties))?,
                    stored,
                ))
            }
            Format::Arrow => {
                Box::new((FileWriter::try_new(BufWriter::new(file), &stored)?, stored))
            }
            Format::Csv | Format::Json => {
                let mut out = match self.compression.as_deref() {
                    Some("gzip") => Packed::Gzip(flate2::write::GzEncoder::new(
                        file,
                        flate2::Compression::default(),
                    )),
                    Some(_) => Packed::Zstd(zstd::Encoder::new(file, 0)?),
                    None => Packed::Plain(file),
                };
                let csv = (self.format == Format::Csv).then(|| self.csv.clone());
                if let Some(csv) = csv.as_ref().filter(|_| self.has_header) {
                    out.writer().write_all(csv.header(schema).as_bytes())?;
                }
                Box::new((out, csv))
            }
        })
    }
}

fn parquet_codec(name: &str) -> Option<datafusion::parquet::basic::Compression> {
    let with_level = |level: u8| parse_compression_string(&format!("{name}({level})")).ok();
    parse_compression_string(name)
        .ok()
        .or_else(|| with_level(3))
}

fn as_stored(rows: &RecordBatch, stored: &SchemaRef) -> Fallible<RecordBatch> {
    let columns = rows
        .columns()
        .iter()
        .zip(stored.fields())
        .map(|(column, field)| cast(column, field.data_type()));
    Ok(RecordBatch::try_new(
        Arc::clone(stored),
        columns.collect::<Result<_, _>>()?,
    )?)
}

impl Encoder for (ArrowWriter<File>, SchemaRef) {
    fn write(&mut self, rows: &RecordBatch) -> Fallible<()> {
        Ok(self.0.write(&as_stored(rows, &self.1)?)?)
    }

    fn close(self: Box<Self>) -> Fallible<()> {
        Ok(self.0.close().map(drop)?)
    }
}

impl Encoder for (FileWriter<BufWriter<File>>, SchemaRef) {
    fn write(&mut self, rows: &RecordBatch) -> Fallible<()> {
        Ok(self.0.write(&as_stored(rows, &self.1)?)?)
    }

    fn close(self: Box<Self>) -> Fallible<()> {
        Ok(self.0.into_inner()?.flush()?)
    }
}

enum Packed {
    Plain(File),
    Gzip(flate2::write::GzEncoder<File>),
    Zstd(zstd::Encoder<'static, File>),
}

impl Packed {
    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(writer) => writer,
            Self::Gzip(writer) => writer,
            Self::Zstd(writer) => writer,
        }
    }
}

/// Without CSV's settings, it writes JSON.
impl Encoder for (Packed, Option<Csv>) {
    fn write(&mut self, rows: &RecordBatch) -> Fallible<()> {
        let text = self
            .1
            .as_ref()
            .map_or_else(|| ndjson(rows), |csv| csv.rows(rows))?;
        Ok(self.0.writer().write_all(text.as_bytes())?)
    }

    fn close(self: Box<Self>) -> Fallible<()> {
        match self.0 {
            Packed::Plain(_) => {}
            Packed::Gzip(writer) => drop(writer.finish()?),
            Packed::Zstd(writer) => drop(writer.finish()?),
        }
        Ok(())
    }
}
