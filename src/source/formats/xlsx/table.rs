//! The rows of the table in a sheet, each with what may be wrong with it.

use std::collections::HashMap;
use std::ops::ControlFlow;

use super::cell::{Area, Content, Row};
use super::doubts::Doubts;
use super::layout::{SAMPLED_ROWS, Sample, SheetLayout};
use super::options::{MergedCells, SheetOptions};
use super::sheet::OpenSheet;
use crate::source::declaration::Declaration;
use crate::source::file::File;
use crate::{Error, Result};

/// A sheet whose layout is known.
pub(super) struct Table<'a> {
    pub(super) sheet: OpenSheet<'a>,
    pub(super) layout: SheetLayout,
    options: &'a SheetOptions,
}

/// A row beneath the header.
pub(super) struct TableRow {
    pub(super) row: Row,
    /// Why it may be no row of the table at all.
    pub(super) doubt: Option<Error>,
    /// The merged cells that reach into it from above, if no option says what it has there.
    pub(super) covered_by: Vec<Area>,
    /// How many empty rows there are right above it.
    pub(super) empty_rows: u32,
}

impl<'a> Table<'a> {
    /// `None` if the workbook is empty. It blocks.
    pub(super) fn open(
        file: &File,
        options: &'a SheetOptions,
        declaration: &Declaration,
    ) -> Result<Option<Self>> {
        let Some(mut sheet) = OpenSheet::open(file, options)? else {
            return Ok(None);
        };
        let mut rows = Vec::new();
        sheet.rows(|row, _| {
            rows.push(row);
            Ok(match rows.len() < SAMPLED_ROWS {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            })
        })?;
        let sample = Sample {
            rows,
            merged_cells: &sheet.merged_cells,
            options,
            declaration,
        };
        let layout = sample.layout().map_err(|error| error.at(&sheet.shown))?;
        Ok(Some(Self {
            sheet,
            layout,
            options,
        }))
    }

    /// Shows `visit` its rows that are not empty, until it breaks.
    pub(super) fn rows(
        &mut self,
        mut visit: impl FnMut(&SheetLayout, TableRow) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let Self {
            sheet,
            layout,
            options,
        } = self;
        let header = layout.header.as_ref().map(|header| header.index);
        let is_tall = |area: &&Area| area.bottom() > area.top();
        let tall: Vec<Area> = sheet.merged_cells.iter().filter(is_tall).cloned().collect();
        let mut tall = tall.into_iter().peekable();
        // By its first column, each merged cell that the latest row is within.
        let mut open = HashMap::<u32, (Area, Content)>::new();
        let mut previous = header;
        let mut doubts = Doubts::new(layout, &sheet.merged_cells);
        sheet.rows(|mut row, is_last| {
            if Some(row.index) <= header {
                return Ok(ControlFlow::Continue(()));
            }
            let empty_rows = previous.map_or(0, |previous| row.index - previous - 1);
            previous = Some(row.index);
            if let Some(null) = &options.null {
                let is_null = |content: &Content| {
                    matches!(content, Content::Text(text) | Content::Error(text) if text == null)
                };
                row.cells.retain(|cell| !is_null(&cell.content));
            }
            let doubt = match options.keeps_all_rows {
                true => None,
                false => doubts.about(&row, empty_rows > 0, is_last),
            };
            open.retain(|_, (area, _)| area.bottom() >= row.index);
            let mut covered_by = Vec::new();
            for (area, content) in open.values() {
                match options.merged_cells {
                    Some(MergedCells::Fill) => row.fill(area.left(), content.clone()),
                    Some(MergedCells::First) => {}
                    None if row.get(area.left()).is_some() => {}
                    None => covered_by.push(area.clone()),
                }
            }
            covered_by.sort_by_key(Area::left);
            while let Some(area) = tall.next_if(|area| area.top() <= row.index) {
                if let Some(content) = row.get(area.left()).filter(|_| area.top() == row.index) {
                    open.insert(area.left(), (area, content.clone()));
                }
            }
            let row = TableRow {
                row,
                doubt,
                covered_by,
                empty_rows,
            };
            visit(layout, row)
        })
    }
}
