//! Copies on the disk, of what cannot be read twice or out of order.

use std::io;
use std::io::Read;
use std::sync::Arc;
use std::time::SystemTime;

use crate::Error;

const COPY_BUFFER_BYTES: usize = 256 << 10;

/// Bytes in a temporary file. That has no name, so it is gone with the process.
#[derive(Debug, Clone)]
pub(in crate::source) struct TemporaryCopy {
    pub(in crate::source) handle: Arc<std::fs::File>,
    pub(in crate::source) size: u64,
    pub(in crate::source) modified: SystemTime,
    /// Differs if the bytes do.
    pub(in crate::source) tag: Option<String>,
}

impl TemporaryCopy {
    /// Copies all of `bytes`. It blocks.
    pub(in crate::source) fn of(bytes: &mut dyn Read) -> io::Result<Self> {
        let mut handle = tempfile::tempfile()?;
        let mut bytes = io::BufReader::with_capacity(COPY_BUFFER_BYTES, bytes);
        Ok(Self {
            size: io::copy(&mut bytes, &mut handle)?,
            handle: handle.into(),
            modified: SystemTime::now(),
            tag: None,
        })
    }
}

/// The error for a failure to make a [`TemporaryCopy`].
pub(in crate::source) fn cannot_copy(error: io::Error) -> Error {
    Error::io("cannot copy it to a temporary file", &error).with_help("TMPDIR names their folder")
}
