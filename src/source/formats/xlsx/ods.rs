//! `.ods`, the spreadsheets of OpenDocument, as a stream.
//!
//! calamine's reader is not used: it gives neither merged cells nor errors, and it sets aside
//! memory for every cell that a few bytes say is repeated.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use super::cell::{Area, Cell, Content, MAX_COLUMNS, MAX_ROWS, is_total};
use super::workbook::{OnCell, Sheet, Workbook};
use crate::source::expansion::check_expansion;
use crate::source::file::File;
use crate::source::xml::{Node, Tag, walk};
use crate::{Error, Result};

/// What a cell counts for against the limit on expansion, besides its text.
const CELL_BYTES: u64 = 16;
/// The most spaces that one element may stand for.
const MAX_SPACES: u32 = 1 << 10;

pub(super) struct Ods {
    file: File,
    /// The part that has all the sheets.
    content: File,
    sheets: Vec<Sheet>,
    /// By the name of their sheet.
    merged_cells: HashMap<String, Vec<Area>>,
}

/// What a walk through the sheets comes upon.
enum Found {
    Sheet(Sheet),
    Merged(Area),
    /// The cells of a row, which stand for this many rows.
    Rows(Vec<Cell>, u32),
}

impl Ods {
    /// Opens `file`, whose sheets are in the part `content`.
    pub(super) fn open(file: &File, content: &File) -> Result<Self> {
        let mut ods = Self {
            file: file.clone(),
            content: content.clone(),
            sheets: Vec::new(),
            merged_cells: HashMap::new(),
        };
        let mut sheets: Vec<Sheet> = Vec::new();
        let mut merged_cells = HashMap::<String, Vec<Area>>::new();
        ods.walk(|found| {
            match (found, sheets.last()) {
                (Found::Sheet(sheet), _) => sheets.push(sheet),
                (Found::Merged(area), Some(sheet)) => {
                    merged_cells
                        .entry(sheet.name.clone())
                        .or_default()
                        .push(area);
                }
                _ => {}
            }
            Ok(ControlFlow::Continue(()))
        })?;
        ods.sheets = sheets;
        ods.merged_cells = merged_cells;
        Ok(ods)
    }

    fn walk(&self, mut visit: impl FnMut(Found) -> Result<ControlFlow<()>>) -> Result<()> {
        let mut parser = Parser {
            file_size: self.file.size,
            ..Parser::default()
        };
        walk(&self.content, |node| match parser.take(node) {
            Ok(Some(found)) => visit(found),
            Ok(None) => Ok(ControlFlow::Continue(())),
            Err(error) => Err(error.at(self.file.shown())),
        })
    }
}

impl Workbook for Ods {
    fn sheets(&self) -> Vec<Sheet> {
        self.sheets.clone()
    }

    fn merged_cells(&mut self, name: &str) -> Result<Vec<Area>> {
        Ok(self.merged_cells.get(name).cloned().unwrap_or_default())
    }

    fn read(&mut self, name: &str, on_cell: OnCell) -> Result<()> {
        let mut is_within = false;
        self.walk(|found| {
            match found {
                Found::Sheet(_) if is_within => return Ok(ControlFlow::Break(())),
                Found::Sheet(sheet) => is_within = sheet.name == name,
                Found::Rows(cells, count) if is_within => {
                    for offset in 0..count {
                        for mut cell in cells.iter().cloned() {
                            cell.row += offset;
                            if on_cell(cell)?.is_break() {
                                return Ok(ControlFlow::Break(()));
                            }
                        }
                    }
                }
                _ => {}
            }
            Ok(ControlFlow::Continue(()))
        })
    }
}

/// Follows the XML of the sheets.
#[derive(Default)]
struct Parser {
    file_size: u64,
    /// What the cells so far come to, with their repeats.
    expanded_bytes: u64,
    /// The latest style, and those styles that hide a sheet.
    style: String,
    hiding_styles: HashSet<String>,
    /// How deep it is within a comment or a drawing, whose text is not the cell's.
    skipped_depth: usize,
    row: u32,
    row_repeats: u32,
    column: u32,
    cells: Vec<Cell>,
    open_cell: Option<OpenCell>,
}

/// A cell whose end has not been reached.
struct OpenCell {
    repeats: u32,
    /// `None` if the cell's text is its value.
    content: Option<Content>,
    is_error: bool,
    formula: Option<String>,
    has_type: bool,
    paragraphs: Vec<String>,
    is_in_paragraph: bool,
}

/// The attribute `name` of `tag`, which is 1 if it is left out.
fn count(tag: &Tag, name: &str) -> u32 {
    let number = tag.attribute(name).and_then(|text| text.parse().ok());
    number.unwrap_or(1).max(1)
}

impl Parser {
    fn take(&mut self, node: Node) -> Result<Option<Found>> {
        match node {
            Node::Start(_) if self.skipped_depth > 0 => self.skipped_depth += 1,
            Node::End(_) if self.skipped_depth > 0 => self.skipped_depth -= 1,
            Node::Text(_) if self.skipped_depth > 0 => {}
            Node::Start(tag) if let Some(cell) = &mut self.open_cell => match tag.name() {
                "p" | "h" => {
                    cell.paragraphs.push(String::new());
                    cell.is_in_paragraph = true;
                }
                _ if !cell.is_in_paragraph => self.skipped_depth = 1,
                "s" => self.push(&" ".repeat(count(&tag, "c").min(MAX_SPACES) as usize))?,
                "tab" => self.push("\t")?,
                "line-break" => self.push("\n")?,
                _ => {}
            },
            Node::Start(tag) => return Ok(self.start(&tag)),
            Node::Text(text) => self.push(text)?,
            Node::End("p" | "h") if let Some(cell) = &mut self.open_cell => {
                cell.is_in_paragraph = false;
            }
            Node::End("table-cell" | "covered-table-cell") => self.end_cell()?,
            Node::End("table-row") => {
                self.row = self.row.saturating_add(self.row_repeats);
                let cells = std::mem::take(&mut self.cells);
                return Ok((!cells.is_empty()).then_some(Found::Rows(cells, self.row_repeats)));
            }
            Node::End(_) => {}
        }
        Ok(None)
    }

    fn push(&mut self, text: &str) -> Result<()> {
        if let Some(cell) = self.open_cell.as_mut().filter(|cell| cell.is_in_paragraph)
            && let Some(paragraph) = cell.paragraphs.last_mut()
        {
            *paragraph += text;
            self.expand(text.len() as u64)?;
        }
        Ok(())
    }

    fn expand(&mut self, bytes: u64) -> Result<()> {
        self.expanded_bytes = self.expanded_bytes.saturating_add(bytes);
        check_expansion(self.file_size, self.expanded_bytes)
    }

    /// Takes a tag outside any cell.
    fn start(&mut self, tag: &Tag) -> Option<Found> {
        match tag.name() {
            "style" => self.style = tag.attribute("name").unwrap_or_default(),
            "table-properties" if tag.attribute("display").as_deref() == Some("false") => {
                self.hiding_styles.insert(self.style.clone());
            }
            "shapes" | "tracked-changes" | "dde-links" => self.skipped_depth = 1,
            "table" => {
                self.row = 0;
                let style = tag.attribute("style-name").unwrap_or_default();
                return Some(Found::Sheet(Sheet {
                    name: tag.attribute("name").unwrap_or_default(),
                    is_hidden: self.hiding_styles.contains(&style),
                }));
            }
            "table-row" => {
                self.row_repeats = count(tag, "number-rows-repeated");
                self.column = 0;
            }
            "table-cell" | "covered-table-cell" => {
                self.open_cell = Some(OpenCell::of(tag));
                let last = |first: u32, name| first.saturating_add(count(tag, name) - 1);
                let area = Area {
                    rows: self.row..=last(self.row, "number-rows-spanned"),
                    columns: self.column..=last(self.column, "number-columns-spanned"),
                };
                let is_merged = area.bottom() > self.row || area.right() > self.column;
                return is_merged.then_some(Found::Merged(area));
            }
            _ => {}
        }
        None
    }

    fn end_cell(&mut self) -> Result<()> {
        let Some(cell) = self.open_cell.take() else {
            return Ok(());
        };
        let first = self.column;
        self.column = first.saturating_add(cell.repeats);
        // `of:=SUM([.B2:.B9])` is how it writes `SUM(B2:B9)`.
        let formula = cell.formula.as_deref().and_then(|own| own.split_once('='));
        let formula = formula.map(|(_, rest)| rest.replace(['[', ']', '.'], "").replace(';', ","));
        let is_total = formula.is_some_and(|formula| is_total(&formula, self.row, first));
        let Some(content) = cell.into_content() else {
            return Ok(());
        };
        if self.column > MAX_COLUMNS || self.row.saturating_add(self.row_repeats) > MAX_ROWS {
            return Err(Error::invalid(format!(
                "a sheet has more than {MAX_ROWS} rows or {MAX_COLUMNS} columns"
            )));
        }
        let copies = u64::from(self.column - first) * u64::from(self.row_repeats);
        self.expand(copies.saturating_mul(CELL_BYTES + content.text().len() as u64))?;
        self.cells.extend((first..self.column).map(|column| Cell {
            row: self.row,
            column,
            content: content.clone(),
            is_total,
        }));
        Ok(())
    }
}

impl OpenCell {
    fn of(tag: &Tag) -> Self {
        // LibreOffice adds a second attribute of this name, which alone tells an error.
        let kind = tag.attribute("value-type");
        let read = |name, parse: fn(&str) -> Option<Content>| {
            let text = tag.attribute(name).unwrap_or_default();
            Some(parse(&text).unwrap_or(Content::Error(text)))
        };
        let content = match kind.as_deref() {
            Some("float" | "percentage" | "currency") => read("value", |text| {
                Some(Content::Literal(text.parse::<f64>().ok()?.to_string()))
            }),
            Some("boolean") => read("boolean-value", |text| {
                Some(Content::Literal(text.parse::<bool>().ok()?.to_string()))
            }),
            Some("date") => read("date-value", |text| Some(Content::of_iso(text.to_owned()))),
            Some("time") => read("time-value", |text| {
                let duration: jiff::SignedDuration = text.parse().ok()?;
                Some(Content::of_duration(
                    (duration.as_secs_f64() * 1000.0).round() as i64,
                ))
            }),
            Some("error") => None,
            _ => tag.attribute("string-value").and_then(Content::of_text),
        };
        Self {
            repeats: count(tag, "number-columns-repeated"),
            content,
            is_error: kind.as_deref() == Some("error"),
            formula: tag.attribute("formula"),
            has_type: kind.is_some(),
            paragraphs: Vec::new(),
            is_in_paragraph: false,
        }
    }

    fn into_content(self) -> Option<Content> {
        match self.content {
            // LibreOffice keeps a boolean that came from Excel as a number, which it shows so.
            Some(Content::Literal(_)) if matches!(&*self.paragraphs.concat(), "TRUE" | "FALSE") => {
                Some(Content::Literal(self.paragraphs.concat().to_lowercase()))
            }
            Some(content) => Some(content),
            None if self.is_error => Some(Content::Error(self.paragraphs.concat())),
            None if self.formula.is_some() && !self.has_type && self.paragraphs.is_empty() => {
                Some(Content::NotComputed)
            }
            None => Content::of_text(self.paragraphs.join("\n")),
        }
    }
}
