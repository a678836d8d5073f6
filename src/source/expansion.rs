//! The limit on how far a compressed file may expand.

use bytesize::ByteSize;

use crate::{Error, Result};

/// Any file may expand to this size.
const ALWAYS_ALLOWED_BYTES: u64 = 128 << 20;
/// Beyond that, to so many times its own. Real data stays below 100, and deflate ends near 1,000.
const MAX_RATIO: u64 = 200;

/// The most bytes that a file of `size` bytes may expand to.
pub(super) fn max_expanded_bytes(size: u64) -> u64 {
    ALWAYS_ALLOWED_BYTES.max(size.saturating_mul(MAX_RATIO))
}

/// Fails if a file of `size` bytes may not expand to `expanded`.
pub(super) fn check_expansion(size: u64, expanded: u64) -> Result<()> {
    if expanded <= max_expanded_bytes(size) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "the file expands to {}, and the limit is {} or {MAX_RATIO} times its own size",
        ByteSize(expanded),
        ByteSize(ALWAYS_ALLOWED_BYTES)
    )))
}

/// The most that is read of a document or a workbook in one piece.
#[cfg(any(feature = "documents", feature = "workbooks"))]
pub(super) const MAX_HELD_BYTES: u64 = 256 << 20;

/// Fails if something of so many `bytes` is too large to be held in memory whole.
#[cfg(any(feature = "documents", feature = "workbooks"))]
pub(super) fn check_fits_in_memory(bytes: u64) -> Result<()> {
    if bytes <= MAX_HELD_BYTES {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "reading it would take {} of memory at once, and the limit is {}",
        ByteSize(bytes),
        ByteSize(MAX_HELD_BYTES)
    )))
}
