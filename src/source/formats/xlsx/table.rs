//! The rows of the table in a sheet, each with what may be wrong with it.

use std::collections::HashMap;
use std::ops::ControlFlow;

use pramen_core::error::shown;

use super::cell::{Area, Cell, Content, Row, cell_name};
use super::layout::{SAMPLED_ROWS, Sample, SheetLayout};
use super::options::{MergedCells, SheetOptions};
use super::sheet::OpenSheet;
use crate::source::declaration::Declaration;
use crate::source::file::File;
use crate::{Error, Result};

const FOOTER_HELP: &str = "if the table ends before it, add the option skip_footer with the number \
    of rows to drop, or a range; if it is a row, add skip_footer 0";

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
        sheet.rows(|row| {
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
        let mut is_set_off = false;
        sheet.rows(|mut row| {
            if Some(row.index) <= header {
                return Ok(ControlFlow::Continue(()));
            }
            let empty_rows = previous.map_or(0, |previous| row.index - previous - 1);
            previous = Some(row.index);
            is_set_off |= empty_rows > 0;
            let doubt = (!options.has_bottom).then(|| doubt_about(&row, is_set_off, layout));
            let doubt = doubt.flatten();
            is_set_off &= doubt.is_some();

            if let Some(null) = &options.null {
                let is_null = |content: &Content| {
                    matches!(content, Content::Text(text) | Content::Error(text) if text == null)
                };
                row.cells.retain(|cell| !is_null(&cell.content));
            }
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

/// Why `row` may be something other than a row of the table. `is_set_off` means that an empty row
/// parts it from the last one that was.
fn doubt_about(row: &Row, is_set_off: bool, layout: &SheetLayout) -> Option<Error> {
    let repeats = |header: &Row| {
        let is_repeated = |cell: &Cell| row.get(cell.column) == Some(&cell.content);
        header.cells.len() > 1 && header.cells.iter().all(is_repeated)
    };
    let message = match &row.cells[..] {
        cells if let Some(total) = cells.iter().find(|cell| cell.is_total) => format!(
            "cell {} adds up those above it, so this may be a total",
            cell_name(total.row, total.column)
        ),
        [only]
            if is_set_off
                && layout.columns.len() > 1
                && matches!(only.content, Content::Text(_)) =>
        {
            let text = shown(only.content.text());
            format!("{text} stands alone after an empty row, so it may be a note")
        }
        _ if layout.header.as_ref().is_some_and(repeats) => {
            "the header is repeated, so another table may start here".to_owned()
        }
        _ => return None,
    };
    Some(Error::invalid(message).with_help(FOOTER_HELP))
}
