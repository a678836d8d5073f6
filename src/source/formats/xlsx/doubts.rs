//! Rows beneath the header that may be no rows of the table: totals, notes and other tables.

use std::collections::HashSet;

use pramen_core::error::shown;

use super::cell::{Area, Cell, Content, Row, cell_name};
use super::layout::SheetLayout;
use crate::Error;

const TOTAL_LABELS: [&str; 5] = ["total", "totals", "grand total", "subtotal", "sum"];
const NOTE_STARTS: [&str; 4] = ["source:", "note:", "notes:", "*"];
const HELP: &str = "end the table before it with the option range, or with skip_footer and the \
    number of rows to drop that are not empty; set it aside with pramen.max_rejects; or, if every \
    row belongs to the table, add skip_footer 0";

/// Judges the rows of one table, in order.
pub(super) struct Doubts<'a> {
    layout: &'a SheetLayout,
    /// The rows with a cell that is merged across the whole table.
    banners: HashSet<u32>,
    /// The columns in which the latest sure row has a number, a date or the like.
    typed_columns: Vec<u32>,
    /// There has been an empty row since that one.
    is_set_off: bool,
}

fn is_text(cell: &Cell) -> bool {
    matches!(cell.content, Content::Text(_))
}

impl<'a> Doubts<'a> {
    pub(super) fn new(layout: &'a SheetLayout, merged_cells: &[Area]) -> Self {
        let ends = [layout.columns.first(), layout.columns.last()];
        let is_banner = |area: &&Area| ends.iter().flatten().all(|end| area.columns.contains(end));
        Self {
            layout,
            banners: merged_cells
                .iter()
                .filter(is_banner)
                .map(Area::top)
                .collect(),
            typed_columns: Vec::new(),
            is_set_off: false,
        }
    }

    /// Why the next `row` may be something other than a row of the table.
    pub(super) fn about(
        &mut self,
        row: &Row,
        follows_empty_row: bool,
        is_last: bool,
    ) -> Option<Error> {
        self.is_set_off |= follows_empty_row;
        let doubt = self.reason(row, is_last);
        if doubt.is_none() {
            self.is_set_off = false;
            self.typed_columns.clear();
            let typed = row.cells.iter().filter(|cell| !is_text(cell));
            self.typed_columns.extend(typed.map(|cell| cell.column));
        }
        doubt.map(|reason| Error::invalid(reason).with_help(HELP))
    }

    fn reason(&self, row: &Row, is_last: bool) -> Option<String> {
        if let Some(total) = row.cells.iter().find(|cell| cell.is_total) {
            let cell = cell_name(total.row, total.column);
            return Some(format!(
                "cell {cell} adds up those above it, so this may be a total"
            ));
        }
        if self.repeats_header(row) {
            return Some("the header is repeated, so another table may start here".to_owned());
        }
        let is_banner = self.banners.contains(&row.index);
        if !(self.is_set_off || is_last || is_banner) || self.layout.columns.len() < 2 {
            return None;
        }
        let first = row.cells.first().filter(|cell| is_text(cell))?;
        let text = first.content.text();
        let label = text.trim().to_lowercase();
        let is_beneath_values =
            |cell: &Cell| self.typed_columns.binary_search(&cell.column).is_ok();
        let is_note =
            || is_beneath_values(first) || NOTE_STARTS.iter().any(|own| label.starts_with(own));
        if TOTAL_LABELS.contains(&label.trim_end_matches(':')) {
            Some(format!(
                "the row starts with {}, so it may be a total",
                shown(text)
            ))
        } else if row.cells.len() == 1 && (self.is_set_off || is_banner || is_note()) {
            Some(format!("{} stands alone, so it may be a note", shown(text)))
        } else if self.is_set_off
            && row.cells.iter().all(is_text)
            && row.cells.iter().any(is_beneath_values)
        {
            Some("only text follows an empty row, so another table may start here".to_owned())
        } else {
            None
        }
    }

    fn repeats_header(&self, row: &Row) -> bool {
        let is_repeated = |cell: &Cell| row.get(cell.column) == Some(&cell.content);
        let header = self.layout.header.as_ref();
        header.is_some_and(|header| header.cells.len() > 1 && header.cells.iter().all(is_repeated))
    }
}
