//! The options of a source of workbooks.

use super::cell::Area;
use crate::source::text::TextOptions;
use crate::{Options, Result};

#[derive(Debug)]
pub(super) struct SheetOptions {
    /// The name of the sheet to read. Without it, there must be only one with data.
    pub(super) sheet: Option<String>,
    /// The cells to read: those of the option `range`, less the rows of `skip`.
    pub(super) area: Area,
    /// An option says where the table starts, so no row is taken for a title.
    pub(super) has_top: bool,
    /// `skip_footer 0`: no row is suspected of being a note or a total.
    pub(super) keeps_all_rows: bool,
    pub(super) header: Option<bool>,
    /// How many rows to drop from the end, not counting empty ones.
    pub(super) skip_footer: usize,
    /// A cell with this text, or this error, is NULL.
    pub(super) null: Option<String>,
    /// Without the option, a cell that is merged over several rows is an error.
    pub(super) merged_cells: Option<MergedCells>,
    /// For numbers and dates in cells of text.
    pub(super) text: TextOptions,
}

/// Which rows have the value of a cell that is merged over several.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum MergedCells {
    Fill,
    First,
}

impl SheetOptions {
    /// Takes these options from those of a source.
    pub(super) fn read(options: &mut Options) -> Result<Self> {
        let range = options.read("range", "cells such as 'B3:F100' or 'B3:F'", |text| {
            let first = text.split(':').next()?;
            Some((
                Area::parse(text)?,
                first.contains(|own: char| own.is_ascii_digit()),
            ))
        })?;
        let (mut area, names_top) = range.unwrap_or((Area::ALL, false));
        let skip: Option<u32> = options.number("skip", 0)?;
        area.rows = area.top().saturating_add(skip.unwrap_or(0))..=area.bottom();
        let skip_footer = options.number("skip_footer", 0)?;
        let merged_cells = [("fill", MergedCells::Fill), ("first", MergedCells::First)];
        Ok(Self {
            sheet: options.text("sheet"),
            has_top: names_top || skip.is_some(),
            keeps_all_rows: skip_footer == Some(0),
            area,
            header: options.choice("header", &[("true", true), ("false", false)])?,
            skip_footer: skip_footer.unwrap_or(0),
            null: options.text("null"),
            merged_cells: options.choice("merged_cells", &merged_cells)?,
            text: TextOptions::read(options)?,
        })
    }
}
