//! `.xlsx`, by calamine. A sheet is read as a stream, but the workbook's strings are held in
//! memory.

use std::io::{self, Read};
use std::ops::ControlFlow;

use calamine::{DataRef, Reader, Xlsx, XlsxFormulaMetadata};

use super::cell::{Area, Cell, Content, is_total};
use super::workbook::{OnCell, Sheet, Workbook, sheets_of};
use crate::Result;
use crate::source::expansion::check_fits_in_memory;
use crate::source::file::{File, Seekable};
use crate::source::xml::{Node, walk};

const BLOCK_BYTES: u64 = 256 << 10;
const MERGE_TAG: &[u8] = b"mergeCell";

pub(super) struct Ooxml {
    file: File,
    book: Xlsx<Seekable>,
    has_merged_cells: bool,
    /// The program that wrote it leaves its formulas to whoever opens it.
    awaits_calculation: bool,
}

impl Ooxml {
    /// Opens `file`, which is a zip file of these `parts`.
    pub(super) fn open(file: &File, parts: &[File]) -> Result<Self> {
        let is_xml =
            |part: &&File| part.relative.ends_with(".xml") || part.relative.ends_with(".rels");
        let mut has_merged_cells = false;
        let mut awaits_calculation = false;
        for part in parts.iter().filter(is_xml) {
            if !part.relative.contains("/worksheets/") && !part.relative.contains("/pivotCache/") {
                check_fits_in_memory(part.size).map_err(|error| error.at(part.shown()))?;
            }
            // This also proves each part's size and checksum, which calamine takes on trust.
            let found = contains(part.open()?, MERGE_TAG);
            has_merged_cells |= found.map_err(|error| part.read_error(&error))?;
            if part.relative.ends_with("/workbook.xml") {
                awaits_calculation = asks_for_calculation(part)?;
            }
        }
        Ok(Self {
            book: Xlsx::new(Seekable::new(file)).map_err(|error| file.decode_error(&error))?,
            file: file.clone(),
            has_merged_cells,
            awaits_calculation,
        })
    }
}

/// Whether `needle` is anywhere in `bytes`, which are read to their end.
fn contains(mut bytes: impl Read, needle: &[u8]) -> io::Result<bool> {
    let mut block = Vec::new();
    let mut is_found = false;
    while bytes.by_ref().take(BLOCK_BYTES).read_to_end(&mut block)? > 0 {
        is_found |= memchr::memmem::find(&block, needle).is_some();
        block.drain(..block.len().saturating_sub(needle.len()));
    }
    Ok(is_found)
}

fn asks_for_calculation(workbook: &File) -> Result<bool> {
    let mut flag = None;
    walk(workbook, |node| {
        if let Node::Start(tag) = node
            && tag.name() == "calcPr"
        {
            flag = tag.attribute("fullCalcOnLoad");
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(matches!(flag.as_deref(), Some("1" | "true")))
}

impl Workbook for Ooxml {
    fn sheets(&self) -> Vec<Sheet> {
        sheets_of(self.book.sheets_metadata())
    }

    fn merged_cells(&mut self, name: &str) -> Result<Vec<Area>> {
        // They are listed after all the cells, so asking for them takes half as long as reading.
        if !self.has_merged_cells {
            return Ok(Vec::new());
        }
        let merged = self.book.merge_cells_by_sheet_name(name);
        let merged = merged.map_err(|error| self.file.decode_error(&error))?;
        Ok(merged.into_iter().map(Area::from).collect())
    }

    fn read(&mut self, name: &str, on_cell: OnCell) -> Result<()> {
        let damaged = |error| self.file.decode_error(&error);
        let mut cells = self.book.worksheet_cells_reader(name).map_err(damaged)?;
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
            let (row, column) = cell.pos;
            // In place of a value, openpyxl writes nothing and XlsxWriter a zero.
            let lacks_value = match &cell.value {
                _ if cell.formula.is_none() => false,
                DataRef::Empty => true,
                DataRef::Float(number) => self.awaits_calculation && *number == 0.0,
                DataRef::DateTime(serial) => self.awaits_calculation && serial.as_f64() == 0.0,
                _ => false,
            };
            let content = match lacks_value {
                true => Some(Content::NotComputed),
                false => Content::of(cell.value),
            };
            let Some(content) = content else {
                continue;
            };
            let is_total = match &cell.formula {
                Some(
                    XlsxFormulaMetadata::Normal { formula }
                    | XlsxFormulaMetadata::Shared { formula, .. },
                ) => is_total(formula, row, column),
                _ => false,
            };
            let cell = Cell {
                row,
                column,
                content,
                is_total,
            };
            if on_cell(cell)?.is_break() {
                break;
            }
        }
        Ok(())
    }
}
