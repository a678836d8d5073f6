//! `.xls`, the binary format of Excel 97 to 2003, by calamine. It is held in memory whole.

use std::io::Read;

use calamine::{Data, DataRef, Reader, Xls, XlsError};

use super::cell::{Area, Cell, Content, is_total};
use super::workbook::{OnCell, Sheet, Workbook, sheets_of};
use crate::source::expansion::check_fits_in_memory;
use crate::source::file::{File, Seekable};
use crate::{Error, Result};

/// The record that starts a sheet. The numbers of records are those of [MS-XLS], section 2.3.
const BOF: u16 = 0x0809;
/// Formula, RString, LabelSst, Number, Label, BoolErr and RK, which start with a row and a column.
const CELL_RECORDS: [u16; 7] = [0x0006, 0x00d6, 0x00fd, 0x0203, 0x0204, 0x0205, 0x027e];
/// Several numbers in a row. It ends with the column of the last.
const MUL_RK: u16 = 0x00bd;

pub(super) struct Biff {
    file: File,
    book: Xls<Seekable>,
}

impl Biff {
    /// Opens `file`, which is a compound file. So is an `.xlsx` file that has a password.
    pub(super) fn open(file: &File) -> Result<Self> {
        let encrypted = || {
            Error::invalid("the workbook is encrypted")
                .at(file.shown())
                .with_help("save it without its password")
        };
        let located = |error: Error| error.at(file.shown());
        check_fits_in_memory(file.size).map_err(located)?;
        let damaged = |error| file.decode_error(&error);
        let mut compound = cfb::CompoundFile::open(Seekable::new(file)).map_err(damaged)?;
        if compound.exists("EncryptedPackage") {
            return Err(encrypted());
        }
        let name = if compound.exists("Workbook") {
            "Workbook"
        } else {
            "Book"
        };
        let mut records = Vec::new();
        let stream = compound.open_stream(name).map_err(damaged)?;
        stream
            .take(file.size)
            .read_to_end(&mut records)
            .map_err(damaged)?;
        let bytes = grid_cells(&records).saturating_mul(size_of::<Data>() as u64);
        check_fits_in_memory(bytes).map_err(located)?;
        drop(records);

        match Xls::new(Seekable::new(file)) {
            Ok(book) => Ok(Self {
                file: file.clone(),
                book,
            }),
            Err(XlsError::Password) => Err(encrypted()),
            Err(error) => Err(file.decode_error(&error)),
        }
    }
}

/// How many cells there are up to the last row and column of each sheet, empty or not. calamine
/// makes room for all of them.
fn grid_cells(mut records: &[u8]) -> u64 {
    let number = |low: &u8, high: &u8| u16::from_le_bytes([*low, *high]);
    let mut total = 0;
    let mut rows = 0;
    let mut columns = 0;
    while let [kind_low, kind_high, length_low, length_high, rest @ ..] = records {
        let length = usize::from(number(length_low, length_high)).min(rest.len());
        let (record, rest) = rest.split_at(length);
        records = rest;
        let (row, column) = match (number(kind_low, kind_high), record) {
            (BOF, _) => {
                total += std::mem::take(&mut rows) * std::mem::take(&mut columns);
                continue;
            }
            (MUL_RK, [a, b, .., c, d]) => (number(a, b), number(c, d)),
            (kind, [a, b, c, d, ..]) if CELL_RECORDS.contains(&kind) => {
                (number(a, b), number(c, d))
            }
            _ => continue,
        };
        rows = rows.max(u64::from(row) + 1);
        columns = columns.max(u64::from(column) + 1);
    }
    total + rows * columns
}

fn borrowed(data: &Data) -> DataRef<'_> {
    match data {
        Data::Int(number) => DataRef::Int(*number),
        Data::Float(number) => DataRef::Float(*number),
        Data::String(text) => DataRef::SharedString(text),
        Data::Bool(truth) => DataRef::Bool(*truth),
        Data::DateTime(serial) => DataRef::DateTime(*serial),
        Data::DateTimeIso(text) | Data::DurationIso(text) => DataRef::DateTimeIso(text.clone()),
        Data::Error(error) => DataRef::Error(error.clone()),
        Data::Empty => DataRef::Empty,
    }
}

impl Workbook for Biff {
    fn sheets(&self) -> Vec<Sheet> {
        sheets_of(self.book.sheets_metadata())
    }

    fn merged_cells(&mut self, name: &str) -> Result<Vec<Area>> {
        let merged = self.book.merge_cells_by_sheet_name(name);
        let merged = merged.map_err(|error| self.file.decode_error(&error))?;
        Ok(merged.into_iter().map(Area::from).collect())
    }

    fn read(&mut self, name: &str, on_cell: OnCell) -> Result<()> {
        let damaged = |error| self.file.decode_error(&error);
        let values = self.book.worksheet_range(name).map_err(damaged)?;
        let formulas = self.book.worksheet_formula(name).map_err(damaged)?;
        let (top, left) = values.start().unwrap_or_default();
        let formula_at = |row, column| {
            formulas
                .get_value((row, column))
                .filter(|own| !own.is_empty())
        };
        let cells = || {
            let cells = values.used_cells();
            cells.map(|(row, column, data)| (top + row as u32, left + column as u32, data))
        };
        // In place of every value, xlwt writes empty text.
        let is_empty = |data: &Data| matches!(data, Data::String(text) if text.is_empty());
        let awaits_calculation =
            cells().all(|(row, column, data)| formula_at(row, column).is_none() || is_empty(data));
        for (row, column, data) in cells() {
            let formula = formula_at(row, column);
            let content = match formula {
                Some(own) if awaits_calculation && !own.contains("\"\"") => {
                    Some(Content::NotComputed)
                }
                _ => Content::of(borrowed(data)),
            };
            let Some(content) = content else {
                continue;
            };
            let cell = Cell {
                row,
                column,
                content,
                is_total: formula.is_some_and(|formula| is_total(formula, row, column)),
            };
            if on_cell(cell)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
