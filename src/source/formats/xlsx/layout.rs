//! Where the table is in a sheet: which of its first rows are titles, and which has the headings.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};

use pramen_core::error::shown;

use super::cell::{Area, Content, Row, cell_name};
use super::options::SheetOptions;
use crate::source::declaration::Declaration;
use crate::source::headings::{Record, header_names, may_be_row, positional_names, stands_out};
use crate::value::name::folded;
use crate::{Error, Result};

/// How many rows that are not empty decide the layout.
pub(super) const SAMPLED_ROWS: usize = 100;
/// How far beneath the first row another header is looked for.
const MAX_PREAMBLE_ROWS: usize = 20;

/// The table in one sheet.
#[derive(Debug, Default)]
pub(super) struct SheetLayout {
    /// The columns of the sheet that it has, from left to right.
    pub(super) columns: Vec<u32>,
    /// The name of each of those.
    pub(super) names: Vec<String>,
    /// The row of its headings, or the lowest of several.
    pub(super) header: Option<Row>,
    /// What has been assumed that the user should know of.
    pub(super) remark: Option<String>,
}

/// The top of a sheet.
pub(super) struct Sample<'a> {
    /// Its first rows that are not empty.
    pub(super) rows: Vec<Row>,
    pub(super) merged_cells: &'a [Area],
    pub(super) options: &'a SheetOptions,
    pub(super) declaration: &'a Declaration,
}

/// The columns in which `row` shows something.
fn filled(row: &Row) -> impl Iterator<Item = u32> {
    let cells = row.cells.iter().filter(|cell| !cell.content.is_blank());
    cells.map(|cell| cell.column)
}

fn has_only_text(row: &Row) -> bool {
    let mut cells = row.cells.iter();
    cells.all(|cell| matches!(cell.content, Content::Text(_)))
}

/// `rows` in the form that the rules for CSV's headers take.
fn records<'a>(rows: &'a [Row], columns: &[u32]) -> Vec<Record<'a>> {
    let record = |row: &'a Row| {
        let text = |column: &u32| Cow::Borrowed(row.get(*column).map_or("", Content::text));
        Record::of_cells(columns.iter().map(text).collect())
    };
    rows.iter().map(record).collect()
}

fn columns_of(rows: &[Row]) -> Vec<u32> {
    let columns: BTreeSet<u32> = rows.iter().flat_map(filled).collect();
    columns.into_iter().collect()
}

impl Sample<'_> {
    pub(super) fn layout(mut self) -> Result<SheetLayout> {
        if self.rows.is_empty() {
            return Ok(SheetLayout::default());
        }
        if self.options.header == Some(false) {
            return Ok(self.without_header());
        }
        let mut header = match self.options.has_top {
            true => 0,
            false => self.count_titles(),
        };
        let remark = (header > 0).then(|| {
            let title = self.rows[0].cells.iter().map(|cell| cell.content.text());
            let title = shown(title.collect::<Vec<_>>().join(" ").trim());
            let row = self.rows[header].index + 1;
            format!("{title} is taken for a title, and row {row} for the header")
        });
        // A row with the heading of a single group has been taken for a title.
        let is_group = |index: &usize| {
            let mut merged = self.merged_in(&self.rows[*index]);
            merged.any(|area| Some(area.left()) == filled(&self.rows[header]).next())
        };
        let top = header.checked_sub(1).filter(is_group).unwrap_or(header);
        while self.has_headings_beneath(header)? {
            self.hand_headings_down(header);
            header += 1;
        }
        if self.has_index_names(top, header) {
            self.hand_headings_down(header);
            header += 1;
        }

        let table = &self.rows[header..];
        let columns = columns_of(table);
        let records = records(table, &columns);
        self.check_header(&table[0], &records)?;
        self.check_no_other_header(table, &records)?;
        let mut names = header_names(&records[0], &records, false);
        for name in &mut names {
            // A heading may be broken over lines to fit its column.
            if name.contains('\n') {
                *name = name.split_whitespace().collect::<Vec<_>>().join(" ");
            }
        }
        Ok(SheetLayout {
            names,
            columns,
            header: Some(table[0].clone()),
            remark,
        })
    }

    fn without_header(&self) -> SheetLayout {
        let used = columns_of(&self.rows);
        let first = used.first().copied().unwrap_or_default();
        let width = used.last().map_or(0, |last| last + 1 - first) as usize;
        let names = positional_names(self.declaration, width);
        // Unless the cells are just as many as the names, an empty first column may be one of them.
        let first = match self.options.area.left() {
            0 if names.len() == width => first,
            left => left,
        };
        SheetLayout {
            columns: (first..).take(names.len()).collect(),
            names,
            ..SheetLayout::default()
        }
    }

    /// How many cells of `row` show something, or are covered by one of them.
    fn width(&self, row: &Row) -> usize {
        let count = filled(row).count();
        let covered = |area: &Area| area.right().saturating_sub(area.left()) as usize;
        match count {
            // A title is often merged across the table.
            0 | 1 => count,
            _ => count + self.merged_in(row).map(covered).sum::<usize>(),
        }
    }

    /// The merged cells that start in `row`, and have something in them.
    fn merged_in<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = &'a Area> {
        let start = (self.merged_cells).partition_point(|area| area.top() < row.index);
        let areas = self.merged_cells[start..].iter();
        let areas = areas.take_while(|area| area.top() == row.index);
        areas.filter(|area| row.get(area.left()).is_some())
    }

    /// Whether `row` has the names of two declared columns, or that of the only one.
    fn names_declared(&self, row: &Row) -> bool {
        let declared = self.declaration.columns.iter();
        let declared: HashSet<String> = declared.map(|field| folded(field.name())).collect();
        let names = row.cells.iter().map(|cell| folded(cell.content.text()));
        names.filter(|name| declared.contains(name)).count() >= declared.len().clamp(1, 2)
    }

    /// How many rows stand above the table. They are much narrower than it is, or somewhat narrower
    /// and set off by an empty row.
    fn count_titles(&self) -> usize {
        let widths: Vec<usize> = self.rows.iter().map(|row| self.width(row)).collect();
        // The width of the rows that have most of the cells.
        let cells_in_rows_of =
            |width: usize| width * widths.iter().filter(|own| **own == width).count();
        let usual = widths
            .iter()
            .copied()
            .max_by_key(|own| (cells_in_rows_of(*own), *own));
        let usual = usual.unwrap_or(0);
        let mut titles = 0;
        for (index, row) in self.rows.iter().enumerate() {
            if self.names_declared(row) && widths[index] * 2 > usual {
                return index;
            }
            let Some(next) = self.rows.get(index + 1).filter(|_| widths[index] < usual) else {
                break;
            };
            let is_above_header = has_only_text(next) && widths[index + 1] >= usual;
            // Of two columns, one may have no heading, as the index of a frame has none.
            let is_narrow = widths[index] * 2 < usual || (widths[index] == 1 && is_above_header);
            if (titles == index && is_narrow) || (next.index > row.index + 1 && is_above_header) {
                titles = index + 1;
            }
        }
        // Rows that are as wide as most of those beneath the header may be rows themselves.
        let mut beneath = widths[titles + 1..].to_vec();
        beneath.sort_unstable();
        let median = beneath
            .get(beneath.len() / 2)
            .copied()
            .unwrap_or(usize::MAX);
        match widths[..titles].iter().all(|width| *width < median) {
            true => titles,
            false => 0,
        }
    }

    /// Whether the headings of the row at `index` go on in the next, as merged ones do.
    fn has_headings_beneath(&self, index: usize) -> Result<bool> {
        let [row, next, rest @ ..] = &self.rows[index..] else {
            return Ok(false);
        };
        let merged: Vec<&Area> = self.merged_in(row).collect();
        // A tall note beside the table heads nothing.
        let heads_column = |area: &Area| rest.iter().any(|own| own.get(area.left()).is_some());
        if merged
            .iter()
            .any(|area| area.bottom() >= next.index && heads_column(area))
        {
            return Ok(true);
        }
        let spans_cells = |area: &&&Area| {
            filled(next)
                .filter(|own| area.columns.contains(own))
                .count()
                > 1
        };
        let Some(group) = merged
            .iter()
            .find(spans_cells)
            .filter(|_| !self.options.has_top)
        else {
            return Ok(false);
        };
        let columns = columns_of(&self.rows[index..]);
        let records = records(&self.rows[index + 1..], &columns);
        if stands_out(&records[0], &records[1..]) {
            return Ok(true);
        }
        if !has_only_text(next) && !rest.is_empty() && may_be_row(&records[0], &records[1..]) {
            return Ok(false);
        }
        Err(Error::invalid(format!(
            "cell {} is merged over several columns, so row {} may hold their headings or be a row",
            cell_name(group.top(), group.left()),
            next.index + 1
        ))
        .with_help(format!(
            "say which row is the header, with the option skip {} or skip {}",
            next.index, row.index
        )))
    }

    /// Gives the row after that at `index` each heading from above that it has none beneath. A
    /// heading that it has twice gets that of its group before it, as in `plan_total`.
    fn hand_headings_down(&mut self, index: usize) {
        let upper = self.rows[index].clone();
        let groups: Vec<Area> = self.merged_in(&upper).cloned().collect();
        let lower = &mut self.rows[index + 1];
        let mut seen = HashSet::new();
        let texts = lower
            .cells
            .iter()
            .map(|cell| cell.content.text().to_owned());
        let repeated: HashSet<String> = texts.filter(|text| !seen.insert(text.clone())).collect();
        for cell in &mut lower.cells {
            let group = groups
                .iter()
                .find(|area| area.columns.contains(&cell.column));
            let heading = upper.get(group.map_or(cell.column, Area::left));
            if let Some(heading) = heading.filter(|_| repeated.contains(cell.content.text())) {
                let name = format!("{}_{}", heading.text().trim(), cell.content.text().trim());
                cell.content = Content::Text(name);
            }
        }
        for cell in upper.cells {
            lower.fill(cell.column, cell.content);
        }
    }

    /// Whether the row after `header` has nothing but the names of the first columns, which the
    /// `top` row of the headings leaves empty. That is how pandas writes the index of a frame.
    fn has_index_names(&self, top: usize, header: usize) -> bool {
        let [_, names, first, ..] = &self.rows[header..] else {
            return false;
        };
        let first_heading = filled(&self.rows[top]).next();
        header > top
            && has_only_text(names)
            && filled(names).all(|column| Some(column) < first_heading)
            && filled(first).any(|column| Some(column) >= first_heading)
    }

    /// Fails unless `row` is surely the header. It is the first of `records`.
    fn check_header(&self, row: &Row, records: &[Record]) -> Result<()> {
        let number = row.index + 1;
        let lacks_value =
            |content: &Content| matches!(content, Content::Error(_) | Content::NotComputed);
        if let Some(cell) = row.cells.iter().find(|cell| lacks_value(&cell.content)) {
            let cell = cell_name(cell.row, cell.column);
            return Err(Error::invalid(format!(
                "the heading in cell {cell} is a formula that has no value"
            )));
        }
        if self.options.header.is_some() {
            return Ok(());
        }
        if may_be_row(&records[0], &records[1..]) && !self.names_declared(row) {
            return Err(Error::invalid(format!(
                "row {number} holds values such as a row would, so it may not be a header"
            ))
            .with_help(
                "say which with the option header false or header true; or say where the table \
                 starts, as in range 'A3'",
            ));
        }
        Ok(())
    }

    /// Fails if one of the rows near the top of `table` may just as well be its header as the
    /// first.
    fn check_no_other_header(&self, table: &[Row], records: &[Record]) -> Result<()> {
        if self.options.has_top || self.names_declared(&table[0]) {
            return Ok(());
        }
        let header = &table[0];
        // The index of a frame has no heading.
        let first_heading = filled(header).next();
        let lacks_heading =
            |column: u32| Some(column) > first_heading && header.get(column).is_none();
        let may_be_header = |index: &usize| {
            let row = &table[*index];
            let has_wider_rows = || {
                let is_beneath = |column| table[index + 1].get(column).is_some();
                filled(row).any(|column| lacks_heading(column) && is_beneath(column))
            };
            has_only_text(row)
                && (has_wider_rows()
                    || (*index == 1 && stands_out(&records[1], &records[2..]))
                    || (filled(row).any(lacks_heading)
                        && stands_out(&records[*index], &records[index + 1..])))
        };
        let Some(index) = (1..MAX_PREAMBLE_ROWS.min(table.len() - 1)).find(may_be_header) else {
            return Ok(());
        };
        let above = |row: &Row| row.index - self.options.area.top();
        Err(Error::invalid(format!(
            "the header may be row {} or row {}",
            header.index + 1,
            table[index].index + 1
        ))
        .with_help(format!(
            "say which, with the option skip {} or skip {}",
            above(header),
            above(&table[index])
        )))
    }
}
