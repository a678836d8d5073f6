//! Finding the columns of one text file, and the kinds of value in each.

use std::sync::Arc;

use super::chunker::Chunker;
use super::layout::{Layout, TextFormat};
use crate::source::convert::TypeStats;
use crate::source::declaration::Declaration;
use crate::source::file::File;
use crate::source::file_format::ColumnType;
use crate::value::name::merge_by_name;
use crate::{Error, Result};

/// How many columns to make room for, before it is known how many there are.
const ASSUMED_COLUMNS: usize = 256;

/// The columns of `file`, as far as roughly the first `sample_bytes` of its text show them.
pub(in crate::source) fn columns(
    format: &impl TextFormat,
    file: &File,
    declaration: &Declaration,
    sample_bytes: usize,
) -> Result<Vec<(String, ColumnType)>> {
    let declared: Vec<&str> = declaration
        .columns
        .iter()
        .map(|field| field.name().as_str())
        .collect();
    let chunks = Chunker::open(format, file, declaration, &declared, ASSUMED_COLUMNS)?;
    let layout = Arc::clone(&chunks.layout);
    let options = format.text_options().parse_options(layout.decimal_mark());
    let mut all: Vec<(String, TypeStats)> = layout
        .header()
        .iter()
        .map(|name| (name.clone(), TypeStats::default()))
        .collect();
    let mut bytes = 0;
    for chunk in chunks {
        let chunk = chunk?;
        let (names, cells) = layout.split_all(chunk.text(file)?, &chunk);
        // With no rows to learn from, the first bad record says more than "no columns" would.
        if let Some(bad) = cells
            .bad_records
            .iter()
            .find(|bad| bad.is_fatal || names.is_empty())
        {
            return Err(bad.error.clone().at(chunk.location(file, bad.offset)));
        }
        let mut seen = Vec::with_capacity(names.len());
        for (index, name) in names.into_iter().enumerate() {
            let mut stats = TypeStats::default();
            for value in cells.column(index) {
                stats.observe(value, &options);
            }
            seen.push((name, stats));
        }
        merge_by_name(&mut all, seen, |_, known, new| {
            known.merge(new);
            Ok::<_, Error>(())
        })?;
        // A chunk ends with its last whole record, and so a little short of its size.
        bytes += chunk.bytes.len();
        if bytes >= sample_bytes - sample_bytes / 16 {
            break;
        }
    }
    Ok(all
        .into_iter()
        .map(|(name, stats)| (name, ColumnType::Inferred(stats)))
        .collect())
}
