//! What text formats share. One thread cuts a file into chunks of whole records, which takes little
//! more than reading it; any thread then splits a chunk into cells, and converts them a column at a
//! time.
//!
//! A format supplies its grammar, as a [`TextFormat`] and a [`Layout`]. With those, [`columns`],
//! [`read()`] and [`pieces`] are the three main methods of its `FileFormat`.

mod cells;
mod chunk;
mod chunker;
mod infer;
mod layout;
mod options;
mod read;
pub(super) mod write;

pub(super) use self::cells::{BadRecord, Cell, Cells};
pub(super) use self::chunk::{Chunk, wrong_encoding};
pub(super) use self::chunker::{content, start_of_footer};
pub(super) use self::infer::columns;
pub(super) use self::layout::{Head, Layout, Mask, Sniffed, TextFormat};
pub(super) use self::options::TextOptions;
#[cfg(feature = "documents")]
pub(super) use self::options::read_encoding;
pub(super) use self::read::{pieces, read};
