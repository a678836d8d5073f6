//! What a text format supplies: how to tell the way in which a file is written, where its records
//! end, and how they divide into cells.

use super::cells::Cells;
use super::chunk::Chunk;
use super::options::TextOptions;
use crate::Result;
use crate::source::convert::DecimalMark;
use crate::source::declaration::Declaration;
use crate::source::task::FileScanTask;

/// A format whose files are records in text, with the options of one source.
pub(in crate::source) trait TextFormat: Send + Sync + 'static {
    type Layout: Layout;

    /// Those of its options that every text format has.
    fn text_options(&self) -> &TextOptions;

    /// What each file's text goes through before anything else sees it.
    fn mask(&self) -> Option<Box<dyn Mask>> {
        None
    }

    /// Works out how a file is written. With `None`, it is called again with a longer head, so it
    /// must decide once the head is the whole file.
    fn sniff(&self, head: &Head) -> Result<Option<Sniffed<Self::Layout>>>;
}

/// Blanks out the parts of one file that are not records.
pub(in crate::source) trait Mask: Send {
    /// Does so for the file's next `bytes`. Line ends must stay.
    fn apply(&mut self, bytes: &mut [u8], is_last: bool) -> Result<()>;
}

/// The start of a file, and what is known of its columns beforehand.
pub(in crate::source) struct Head<'a> {
    /// Decompressed and decoded, but not checked to be UTF-8. They may end within a record.
    pub(in crate::source) bytes: &'a [u8],
    pub(in crate::source) is_whole_file: bool,
    pub(in crate::source) declaration: &'a Declaration,
    /// The names of the columns that the file is expected to have. There may be none.
    pub(in crate::source) expected_names: &'a [&'a str],
}

/// What the start of a file shows.
pub(in crate::source) struct Sniffed<L> {
    pub(in crate::source) layout: L,
    /// The offset of the first record, which is after any header.
    pub(in crate::source) records_start: usize,
}

/// How one file is written. Cutting it into chunks must not change its records: splitting each
/// chunk gives what splitting the whole file would.
pub(in crate::source) trait Layout: Send + Sync + 'static {
    /// What [`bind`](Self::bind) works out once for the file, and `split` needs for each chunk.
    type Binding: Send + Sync + 'static;

    /// The byte that ends a line, by which the lines in errors are counted.
    fn line_end(&self) -> u8 {
        b'\n'
    }

    /// What the file suggests about its numbers. The option `decimal` overrides it.
    fn decimal_mark(&self) -> DecimalMark {
        DecimalMark::Unknown
    }

    /// How many lines at the end of the file are not read. Blank ones do not count.
    fn footer_lines(&self) -> usize {
        0
    }

    /// The names of the columns that the file has even if it has no records.
    fn header(&self) -> &[String] {
        &[]
    }

    /// The end of the last whole record in `bytes`, if there is one. They start at the top of the
    /// file if `is_first`, and otherwise after a header or a record.
    fn last_record_end(&self, bytes: &[u8], is_first: bool) -> Option<usize>;

    /// How many of `bytes` have no more than so many `records`, or all of them if each record has a
    /// field for every column. A record that can leave columns out is far larger in a batch.
    fn length_for(&self, bytes: &[u8], _records: usize) -> usize {
        bytes.len()
    }

    /// Splits `text`, which is that of `chunk`, into every column that it has, with their names.
    fn split_all<'a>(&self, text: &'a str, chunk: &Chunk) -> (Vec<String>, Cells<'a>);

    /// Matches the file's columns to those of the scan, before any record is read.
    fn bind(&self, task: &FileScanTask) -> Result<Self::Binding>;

    /// Splits `text`, which is that of `chunk`, into the scan's wanted columns.
    fn split<'a>(
        &self,
        text: &'a str,
        chunk: &Chunk,
        binding: &Self::Binding,
        task: &FileScanTask,
    ) -> Cells<'a>;
}
