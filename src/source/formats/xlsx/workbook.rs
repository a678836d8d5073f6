//! What the reader of each kind of workbook provides.

use std::ops::ControlFlow;

use super::cell::{Area, Cell};
use crate::Result;

/// Takes a sheet's cells, row by row and from left to right, until it breaks.
pub(super) type OnCell<'a> = &'a mut dyn FnMut(Cell) -> Result<ControlFlow<()>>;

#[derive(Debug, Clone)]
pub(super) struct Sheet {
    pub(super) name: String,
    pub(super) is_hidden: bool,
}

/// An open workbook. Its methods block.
pub(super) trait Workbook {
    /// Its sheets of cells, in order. Charts are not among them.
    fn sheets(&self) -> Vec<Sheet>;

    /// The merged cells of the sheet called `name`.
    fn merged_cells(&mut self, name: &str) -> Result<Vec<Area>>;

    /// Reads the cells of the sheet called `name`.
    fn read(&mut self, name: &str, on_cell: OnCell) -> Result<()>;
}

/// The sheets of a workbook that calamine has opened.
pub(super) fn sheets_of(metadata: &[calamine::Sheet]) -> Vec<Sheet> {
    let has_cells = |sheet: &&calamine::Sheet| sheet.typ == calamine::SheetType::WorkSheet;
    let sheet = |sheet: &calamine::Sheet| Sheet {
        name: sheet.name.clone(),
        is_hidden: sheet.visible != calamine::SheetVisible::Visible,
    };
    metadata.iter().filter(has_cells).map(sheet).collect()
}
