//! Workbooks: `.xlsx`, `.xls` and `.ods`. One sheet of each file is read, and its cells keep their
//! types.
//!
//! Each kind of file has a reader behind the trait in `workbook`. `sheet` chooses among them and
//! among the sheets, `layout` finds the header, and `table` gives the rows beneath it.

mod biff;
mod cell;
mod doubts;
mod layout;
mod ods;
mod ooxml;
mod options;
mod read;
mod sheet;
mod table;
mod workbook;

use std::sync::Arc;

use self::options::SheetOptions;
use crate::Result;
use crate::source::declaration::Declaration;
use crate::source::file::File;
use crate::source::file_format::{ColumnType, Descriptor, FileFormat, Rows};
use crate::source::task::{FileScanTask, SendBatch};

pub(super) const FORMAT: Descriptor = Descriptor {
    names: &["XLSX", "XLSM", "XLS", "ODS"],
    extensions: &["xlsx", "xlsm", "xls", "ods"],
    rows: Rows::Cells,
    reader: |options| Ok(Arc::new(XlsxFormat(SheetOptions::read(options)?))),
    writer: None,
};

#[derive(Debug)]
struct XlsxFormat(SheetOptions);

impl FileFormat for XlsxFormat {
    fn columns(
        &self,
        file: &File,
        declaration: &Declaration,
        sample_bytes: usize,
    ) -> Result<Vec<(String, ColumnType)>> {
        file.catching_panics(|| read::columns(&self.0, file, declaration, sample_bytes))
    }

    fn read(&self, task: &FileScanTask, send: SendBatch) -> Result<()> {
        task.file
            .catching_panics(|| read::read(&self.0, task, send))
    }

    fn reports_missing_columns(&self) -> bool {
        true
    }
}
