//! CSV and JSON. One thread cuts a file into chunks of whole records, which takes little more than
//! reading it; any thread then splits a chunk into cells, and converts them a column at a time.

mod cells;
mod chunks;
mod convert;
mod csv;
mod evidence;
mod json;
mod marks;
mod options;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field};
use futures::{StreamExt, TryStreamExt};
use pramen_core::error::shown;

pub(super) use self::cells::Value;
use self::cells::{Cells, Flaw};
pub(super) use self::chunks::looks_compressed;
use self::chunks::{Chunk, Chunks, Layout};
pub(super) use self::convert::{Misfits, Style, convert};
pub(super) use self::evidence::Evidence;
pub(super) use self::options::TextOptions;
pub(crate) use self::options::{BOOLEANS, character};
use super::columns::{Origin, merge};
use super::scan::{Deliver, Reading};
use super::{File, Source};
use crate::run::scan::Pieces;
use crate::run::stream::{blocking, off_thread};
use crate::value::name::{bind, folded, listed};
use crate::{Error, Result};

/// What the first `most_chunks` of `file` show of its columns.
pub(super) fn survey(
    source: &Source,
    file: &File,
    most_chunks: usize,
) -> Result<Vec<(String, Evidence)>> {
    let declared: Vec<&str> = source
        .declared
        .iter()
        .map(|field| field.name().as_str())
        .collect();
    let mut chunks = Chunks::open(source, file, &declared)?;
    let layout = Arc::clone(&chunks.layout);
    let style = layout.style(&source.text);
    let mut all: Vec<(String, Evidence)> = Vec::new();
    if let Layout::Csv(csv) = &*layout {
        all.extend(
            csv.names
                .iter()
                .map(|name| (name.clone(), Evidence::default())),
        );
    }
    for chunk in chunks.by_ref().take(most_chunks) {
        let chunk = chunk?;
        let text = chunk.text(file, &layout)?;
        let (names, cells) = match &*layout {
            Layout::Csv(csv) => (
                csv.names.clone(),
                csv.split(
                    text,
                    &(0..csv.names.len()).map(Some).collect::<Vec<_>>(),
                    csv.names.len(),
                ),
            ),
            Layout::Json(json) => json.survey(text, &chunk),
        };
        // With no rows to learn from, the first flaw says more than "no columns" would.
        if let Some(flaw) = cells
            .flaws
            .iter()
            .find(|flaw| flaw.is_fatal || names.is_empty())
        {
            return Err(flaw.error.clone().at(chunk.place(file, &layout, flaw.at)));
        }
        let seen = names.into_iter().enumerate().map(|(index, name)| {
            let mut evidence = Evidence::default();
            cells
                .column(index)
                .for_each(|value| evidence.see(value, &style));
            (name, evidence)
        });
        merge(&mut all, seen.collect(), |_, known, new| {
            known.add(new);
            Ok(())
        })?;
    }
    Ok(all)
}

pub(super) fn read(reading: &Reading, send: Deliver) -> Result<()> {
    let (reader, mut chunks) = Reader::open(reading.clone())?;
    chunks.try_for_each(|chunk| send(reader.batch(&chunk?)?))
}

pub(super) fn pieces(reading: Reading) -> Pieces {
    let chunks = blocking(move |send| {
        let (reader, mut chunks) = Reader::open(reading)?;
        let reader = Arc::new(Reader {
            is_split: true,
            ..reader
        });
        chunks.try_for_each(|chunk| send((Arc::clone(&reader), chunk?)))
    });
    chunks
        .map_ok(|(reader, chunk)| {
            futures::stream::once(off_thread(move || reader.batch(&chunk))).boxed()
        })
        .boxed()
}

/// Turns the chunks of one file into batches.
struct Reader {
    reading: Reading,
    layout: Arc<Layout>,
    /// For each field of a CSV record, its place among the wanted columns.
    slots: Vec<Option<usize>>,
    /// The file is read in pieces, each of which counts its own bytes.
    is_split: bool,
}

impl Reader {
    fn open(reading: Reading) -> Result<(Self, Chunks)> {
        let (scan, file) = (Arc::clone(&reading.scan), reading.file().clone());
        let names: Vec<&str> = scan
            .columns
            .iter()
            .map(|column| column.field.name().as_str())
            .collect();
        let chunks = Chunks::open(&scan.source, &file, &names)?;
        let mut this = Self {
            reading,
            layout: Arc::clone(&chunks.layout),
            slots: Vec::new(),
            is_split: false,
        };
        let Layout::Csv(csv) = &*chunks.layout else {
            return Ok((this, chunks));
        };
        if let Some(title) = &csv.title {
            this.reading.run.events.notice(format!(
                "{}: {} is taken for a title, and line {} for the header",
                file.shown(),
                shown(title),
                csv.header_line
            ));
        }
        let at_header =
            |error: Error| error.at(format!("{}, line {}", file.shown(), csv.header_line));
        let places = bind(&names, &csv.names).map_err(at_header)?;
        this.slots = vec![None; csv.names.len()];
        for (slot, index) in scan.wanted.iter().enumerate() {
            match places[*index] {
                Some(place) => this.slots[place] = Some(slot),
                None if csv.names.is_empty() || scan.source.allows_missing_columns => {}
                None => {
                    let error = Error::invalid(format!(
                        "the file has no column {}; it has {}",
                        shown(names[*index]),
                        listed(&csv.names)
                    ));
                    let has_none = places.iter().all(Option::is_none);
                    return Err(at_header(error).with_help(if has_none {
                        "if that line is not its header, see the options `header`, `skip` and \
                         `delimiter`"
                    } else {
                        "if it was not renamed, add the option missing_columns 'null'"
                    }));
                }
            }
        }
        let is_new = |(place, name): &(usize, &String)| {
            !places.contains(&Some(*place)) && !scan.path_names.contains(&folded(name))
        };
        match scan
            .wants_all
            .then(|| csv.names.iter().enumerate().find(is_new))
            .flatten()
        {
            Some((_, name)) => Err(at_header(this.late_column(name))),
            None => Ok((this, chunks)),
        }
    }

    fn fields(&self) -> impl Iterator<Item = Field> {
        self.reading
            .scan
            .columns
            .iter()
            .map(|column| column.field.as_ref().clone())
    }

    fn late_column(&self, name: &str) -> Error {
        let declaration = self
            .reading
            .scan
            .source
            .declaration(
                self.fields()
                    .chain([Field::new(name, DataType::Utf8View, true)]),
            );
        Error::invalid(format!(
            "column {} was not in the rows that were sampled, and `*` would leave it out",
            shown(name)
        ))
        .with_help(format!("declare the columns: {declaration}"))
    }

    fn batch(&self, chunk: &Chunk) -> Result<RecordBatch> {
        let (scan, file) = (&self.reading.scan, self.reading.file());
        let text = chunk.text(file, &self.layout)?;
        if self.is_split && !looks_compressed(file) {
            self.reading.advance(text.len() as u64);
        }
        let mut cells: Cells = match &*self.layout {
            Layout::Csv(csv) => csv.split(text, &self.slots, scan.wanted.len()),
            Layout::Json(json) => json.split(text, chunk, scan, &|name| self.late_column(name)),
        };
        let style = self.layout.style(&scan.source.text);
        let (mut columns, mut bad) = (Vec::with_capacity(scan.wanted.len()), Vec::new());
        for (slot, column) in self.reading.wanted().enumerate() {
            let mut misfits = Vec::new();
            columns.push(convert(column, &style, cells.column(slot), &mut misfits)?);
            bad.extend(
                misfits
                    .into_iter()
                    .map(|(row, misfit)| (row, slot, column, misfit)),
            );
        }
        bad.sort_by_key(|(row, ..)| *row);
        bad.dedup_by_key(|(row, ..)| *row);
        let flaws = std::mem::take(&mut cells.flaws);
        let misfits = bad.iter().map(|(row, slot, column, misfit)| {
            let mut error = misfit.error(cells.value(*slot, *row).text().unwrap_or("NULL"));
            if column.origin == Origin::Inferred && misfit.help.is_none() {
                let as_text = |field: Field| {
                    if field.name() == column.field.name() {
                        field.with_data_type(DataType::Utf8View)
                    } else {
                        field
                    }
                };
                error = error.with_help(format!(
                    "its type was inferred from earlier rows; declare one that fits: {}",
                    scan.source.declaration(self.fields().map(as_text))
                ));
            }
            let record = cells.records[*row].clone();
            Flaw {
                at: cells.offset(*slot, *row).unwrap_or(record.start),
                record,
                column: Some(column.field.name().clone()),
                error,
                is_fatal: false,
            }
        });
        // In the order of the file, and only as far as the first that fails the run.
        let (mut flaws, mut misfits) = (flaws.into_iter().peekable(), misfits.peekable());
        while let Some(flaw) = flaws
            .next_if(|flaw| misfits.peek().is_none_or(|misfit| flaw.at < misfit.at))
            .or_else(|| misfits.next())
        {
            let column = flaw
                .column
                .map(|name| format!(", column `{name}`"))
                .unwrap_or_default();
            let reason = flaw
                .error
                .at(chunk.place(file, &self.layout, flaw.at) + &column);
            if flaw.is_fatal {
                return Err(reason);
            }
            self.reading.rejects.bad_row(reason, || {
                text.get(flaw.record).unwrap_or_default().to_owned()
            })?;
        }
        self.reading.batch(
            columns,
            cells.records.len(),
            &bad.iter().map(|(row, ..)| *row).collect::<Vec<_>>(),
        )
    }
}
