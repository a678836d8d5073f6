//! Matching a file's headings to the columns of a scan.

use pramen_core::error::shown;

use crate::source::task::FileScanTask;
use crate::value::name::{bind, listed};
use crate::{Error, Result};

/// For each of the `names` in a header, the index of its column among the wanted ones.
///
/// It fails if the file lacks a wanted column, or has one that `*` would lose. `options` lists
/// those of the format that say where the header is.
pub(in crate::source) fn bind_headings(
    task: &FileScanTask,
    names: &[String],
    options: &str,
) -> Result<Vec<Option<usize>>> {
    let columns = task.spec.column_names();
    let fields = bind(&columns, names)?;
    let mut slots = vec![None; names.len()];
    for (slot, column) in task.spec.wanted.iter().enumerate() {
        match fields[*column] {
            Some(field) => slots[field] = Some(slot),
            None if names.is_empty() || task.declaration.allows_missing_columns => {}
            None => {
                let help = if fields.iter().all(Option::is_none) {
                    format!("if that is not its header, see the options {options}")
                } else {
                    "if it was not renamed, add the option missing_columns 'null'".to_owned()
                };
                return Err(Error::invalid(format!(
                    "the file has no column {}; it has {}",
                    shown(columns[*column]),
                    listed(names)
                ))
                .with_help(help));
            }
        }
    }
    if task.spec.wants_all {
        let mut is_known = vec![false; names.len()];
        for field in fields.into_iter().flatten() {
            is_known[field] = true;
        }
        for (name, is_known) in names.iter().zip(is_known) {
            if !is_known && task.spec.would_lose(name) {
                return Err(task.unsampled_column(name));
            }
        }
    }
    Ok(slots)
}
