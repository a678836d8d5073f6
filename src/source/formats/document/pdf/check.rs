//! Refusing a PDF that is damaged or would expand too far. The interpreter does neither: it has no
//! limits, and shows what it can of any file.

use std::collections::HashSet;
use std::io::{self, Read};

use lopdf::{DecompressError, Document, LoadOptions, Object, ObjectId, Stream};

use crate::source::expansion::{
    MAX_HELD_BYTES, check_expansion, check_fits_in_memory, max_expanded_bytes,
};
use crate::{Error, Result};

/// The mark at the end of a file is looked for within so many bytes of it.
const TRAILER_BYTES: usize = 4 << 10;

pub(super) fn damaged(how: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the PDF is damaged: {how}"))
}

pub(super) fn encrypted() -> Error {
    Error::invalid("the PDF is encrypted").with_help("save it without its password")
}

pub(super) fn check(bytes: &[u8]) -> Result<()> {
    if memchr::memmem::find(&bytes[..bytes.len().min(TRAILER_BYTES)], b"%PDF-").is_none() {
        return Err(Error::invalid("this file is not a PDF"));
    }
    let end = bytes
        .iter()
        .rposition(|byte| *byte != 0)
        .map_or(0, |last| last + 1);
    if memchr::memmem::find(&bytes[end.saturating_sub(TRAILER_BYTES)..end], b"%%EOF").is_none() {
        return Err(damaged("it is cut short"));
    }
    let size = bytes.len() as u64;
    let limit = max_expanded_bytes(size).min(MAX_HELD_BYTES);
    let too_large = |expanded| check_expansion(size, expanded).and(check_fits_in_memory(expanded));
    let options = LoadOptions::with_max_decompressed_size(limit as usize);
    let document = match Document::load_mem_with_options(bytes, options) {
        Ok(document) if document.is_encrypted() => return Err(encrypted()),
        Ok(document) => document,
        Err(error) if is_over_limit(&error) => return too_large(limit + 1),
        Err(lopdf::Error::Decryption(_) | lopdf::Error::InvalidPassword) => return Err(encrypted()),
        Err(error) => return Err(damaged(error)),
    };

    let pages = document.page_iter();
    let contents: HashSet<ObjectId> = pages
        .flat_map(|page| document.get_page_contents(page))
        .collect();
    if contents.iter().any(|id| !document.has_object(*id)) {
        return Err(damaged("the content of a page is missing"));
    }
    let mut total = 0;
    for (id, object) in &document.objects {
        if let Object::Stream(stream) = object
            && (contents.contains(id) || is_read_for_text(stream))
        {
            let expanded = expanded_size(stream, limit)?;
            total += expanded;
            check_expansion(size, total).and(check_fits_in_memory(expanded))?;
        }
    }
    Ok(())
}

fn is_over_limit(error: &lopdf::Error) -> bool {
    matches!(
        error,
        lopdf::Error::Decompress(DecompressError::MemoryLimitExceeded { .. })
    )
}

/// Pictures and attached files are never decoded.
fn is_read_for_text(stream: &Stream) -> bool {
    let name = |key: &[u8]| {
        stream
            .dict
            .get(key)
            .and_then(Object::as_name)
            .unwrap_or_default()
    };
    name(b"Subtype") != b"Image" && name(b"Type") != b"EmbeddedFile"
}

/// The size of the data in `stream`, or some size above `limit`.
fn expanded_size(stream: &Stream, limit: u64) -> Result<u64> {
    let mut filters = stream.filters().unwrap_or_default();
    // lopdf passes over the errors of this filter, so it is left to flate2.
    let is_deflated = filters.pop_if(|last| *last == b"FlateDecode").is_some();
    let mut rest = Stream::new(lopdf::Dictionary::new(), stream.content.clone());
    if !filters.is_empty() {
        let names = filters.iter().map(|name| Object::Name(name.to_vec()));
        rest.dict.set("Filter", names.collect::<Vec<_>>());
    }
    let bytes = match rest.decompressed_content_with_limit(limit as usize) {
        Ok(bytes) => bytes,
        Err(error) if is_over_limit(&error) => return Ok(limit + 1),
        // Such as a thumbnail in JPEG.
        Err(lopdf::Error::Unimplemented(_)) => return Ok(0),
        Err(error) => return Err(damaged(error)),
    };
    if !is_deflated || bytes.trim_ascii().is_empty() {
        return Ok(bytes.len() as u64);
    }
    let mut decoder = flate2::bufread::ZlibDecoder::new(&bytes[..]);
    match io::copy(&mut decoder.by_ref().take(limit + 1), &mut io::sink()) {
        // Some programs leave out the checksum at the end.
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(damaged(error)),
        _ => Ok(decoder.total_out()),
    }
}
