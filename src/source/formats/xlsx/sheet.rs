//! Opening a workbook, choosing its sheet, and reading that row by row.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use pramen_core::error::shown;

use super::biff::Biff;
use super::cell::{Area, Cell, MAX_COLUMNS, Row};
use super::ods::Ods;
use super::ooxml::Ooxml;
use super::options::SheetOptions;
use super::workbook::{Sheet, Workbook};
use crate::source::archive::{COMPOUND_FILE_MAGIC, ZIP_MAGIC, parts};
use crate::source::file::File;
use crate::value::name::{folded, listed};
use crate::{Error, Result};

/// The sheet that a source reads of one workbook.
pub(super) struct OpenSheet<'a> {
    workbook: Box<dyn Workbook>,
    options: &'a SheetOptions,
    name: String,
    /// The file and the sheet, for messages.
    pub(super) shown: String,
    /// In the order of their first rows.
    pub(super) merged_cells: Vec<Area>,
}

/// Opens `file` as the kind of workbook that its first bytes show. Names play no part.
fn open_workbook(file: &File) -> Result<Box<dyn Workbook>> {
    let file = &file.local()?;
    let start = file.read_range(0..8)?;
    if start.starts_with(COMPOUND_FILE_MAGIC) {
        return Ok(Box::new(Biff::open(file)?));
    }
    let refusal = |message, help| Err(Error::invalid(message).at(file.shown()).with_help(help));
    if !start.starts_with(ZIP_MAGIC) {
        return refusal(
            "this file is not a workbook",
            "some programs give that name to HTML, XML or CSV; open it, and save it as .xlsx",
        );
    }
    let parts = parts(file)?;
    let part = |name: &str| parts.iter().find(|part| part.relative.ends_with(name));
    if part("/encrypted-package").is_some() {
        return refusal("the workbook is encrypted", "save it without its password");
    }
    if part("/workbook.bin").is_some() {
        return refusal("a binary workbook (.xlsb) is not read", "save it as .xlsx");
    }
    let content = parts.iter().find(|part| part.is_part("content.xml"));
    Ok(match content {
        Some(content) => Box::new(Ods::open(file, content).map_err(|error| {
            error.with_more_help("if the workbook is encrypted, save it without its password")
        })?),
        None => Box::new(Ooxml::open(file, &parts)?),
    })
}

/// The name of the sheet to read, which is `wanted` or else the only one with data. `None` if no
/// sheet has any.
fn choose(workbook: &mut dyn Workbook, wanted: Option<&str>) -> Result<Option<String>> {
    let sheets = workbook.sheets();
    let names = |sheets: &[Sheet]| listed(sheets.iter().map(|sheet| &sheet.name));
    if let Some(wanted) = wanted {
        let exact = sheets.iter().find(|sheet| sheet.name == wanted);
        let alike = || {
            sheets
                .iter()
                .find(|own| folded(&own.name) == folded(wanted))
        };
        return match exact.or_else(alike) {
            Some(sheet) => Ok(Some(sheet.name.clone())),
            None => Err(
                Error::invalid(format!("there is no sheet {}", shown(wanted)))
                    .with_help(format!("its sheets are {}", names(&sheets))),
            ),
        };
    }
    let mut with_data = Vec::new();
    for sheet in sheets {
        let mut has_data = false;
        workbook.read(&sheet.name, &mut |cell| {
            has_data = !cell.content.is_blank();
            Ok(if has_data {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        with_data.extend(has_data.then_some(sheet));
    }
    // Hidden sheets hold the likes of a drop-down's choices.
    if with_data.iter().any(|sheet| !sheet.is_hidden) {
        with_data.retain(|sheet| !sheet.is_hidden);
    }
    match &with_data[..] {
        [] => Ok(None),
        [only] if !only.is_hidden => Ok(Some(only.name.clone())),
        [first, ..] => Err(Error::invalid(match first.is_hidden {
            true => format!("only hidden sheets have data: {}", names(&with_data)),
            false => format!("several sheets have data: {}", names(&with_data)),
        })
        .with_help(format!(
            "choose one with the option sheet '{}'",
            first.name.replace('\'', "''")
        ))),
    }
}

impl<'a> OpenSheet<'a> {
    /// `None` if the workbook is empty. It blocks.
    pub(super) fn open(file: &File, options: &'a SheetOptions) -> Result<Option<Self>> {
        let mut workbook = open_workbook(file)?;
        let chosen = choose(&mut *workbook, options.sheet.as_deref());
        let Some(name) = chosen.map_err(|error| error.at(file.shown()))? else {
            return Ok(None);
        };
        let mut merged_cells = workbook.merged_cells(&name)?;
        merged_cells.sort_by_key(Area::top);
        Ok(Some(Self {
            shown: format!("{}, sheet {}", file.shown(), shown(&name)),
            workbook,
            options,
            name,
            merged_cells,
        }))
    }

    /// Shows `visit` the rows within the source's range that are not empty, less the footer, until
    /// it breaks. It is also told whether each is the last.
    pub(super) fn rows(
        &mut self,
        mut visit: impl FnMut(Row, bool) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let SheetOptions {
            area, skip_footer, ..
        } = self.options;
        // Any row may be the last, so it is held back, with as many more as the footer has.
        let mut held = VecDeque::new();
        let mut has_stopped = false;
        let mut end_row = |cells: Vec<Cell>, is_end: bool| {
            if let Some(cell) = cells.iter().find(|cell| !cell.content.is_blank()) {
                let index = cell.row;
                held.push_back(Row { index, cells });
            }
            while !has_stopped && held.len() > skip_footer.saturating_add(usize::from(!is_end)) {
                let is_last = held.len() - 1 == *skip_footer;
                if let Some(row) = held.pop_front() {
                    has_stopped = visit(row, is_last)?.is_break();
                }
            }
            Ok::<_, Error>(has_stopped)
        };
        let mut cells: Vec<Cell> = Vec::new();
        let mut previous = None;
        self.workbook.read(&self.name, &mut |cell| {
            let place = Some((cell.row, cell.column));
            if std::mem::replace(&mut previous, place) >= place || cell.column >= MAX_COLUMNS {
                let message = "the file is damaged: its cells are out of order";
                return Err(Error::invalid(message).at(&self.shown));
            }
            if cells.first().is_some_and(|first| first.row != cell.row) {
                let next = Vec::with_capacity(cells.len());
                if end_row(std::mem::replace(&mut cells, next), false)? {
                    return Ok(ControlFlow::Break(()));
                }
            }
            if cell.row > area.bottom() {
                return Ok(ControlFlow::Break(()));
            }
            if cell.row >= area.top() && area.columns.contains(&cell.column) {
                cells.push(cell);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        end_row(cells, true).map(drop)
    }
}
