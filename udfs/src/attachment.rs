//! The bytes in an input: a picture or a PDF, which is sent as a part of its own.

use std::fmt;
use std::sync::OnceLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use imagesize::ImageType;

/// A PDF's header, and the mark at its end, are within so many bytes of the file's ends.
const PDF_MARGIN_BYTES: usize = 1024;
/// How a PNG, a JPEG, a GIF, a WebP and a PDF start, as the text of a `bytea`.
const HEX_SIGNATURES: [&str; 5] = [
    "89504e470d0a",
    "ffd8ff",
    "47494638",
    "52494646",
    "255044462d",
];
/// No picture is shorter than so many hexadecimal digits.
const MIN_HEX_DIGITS: usize = 64;
/// Vendors bill a picture by its area, at about this rate, after they have scaled a large one down.
const PIXELS_PER_TOKEN: usize = 750;
const MIN_PICTURE_TOKENS: usize = 85;
const MAX_PICTURE_TOKENS: usize = 1600;
/// A page is billed as its text and as a picture.
const TOKENS_PER_PAGE: usize = 2000;
/// For a PDF whose pages cannot be counted.
const BYTES_PER_PAGE: usize = 50_000;

/// What some bytes are, by how they start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Media {
    /// A picture, with its subtype in `image/*`.
    Picture(&'static str),
    Pdf,
    /// No provider is sent these.
    Other,
}

/// One value of bytes in an input.
pub(crate) struct Attachment {
    bytes: Vec<u8>,
    pub(crate) media: Media,
    /// Counting a PDF's pages takes a parse, which an answer in the ledger does not need.
    likely_tokens: OnceLock<u64>,
}

impl Attachment {
    pub(crate) fn new(bytes: Vec<u8>) -> Self {
        let media = match imagesize::image_type(&bytes) {
            Ok(ImageType::Gif) => Media::Picture("gif"),
            Ok(ImageType::Jpeg) => Media::Picture("jpeg"),
            Ok(ImageType::Png) => Media::Picture("png"),
            Ok(ImageType::Webp) => Media::Picture("webp"),
            _ if is_pdf(&bytes) => Media::Pdf,
            _ => Media::Other,
        };
        Self {
            bytes,
            media,
            likely_tokens: OnceLock::new(),
        }
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.bytes)
    }

    /// Such as `image/png`.
    pub(crate) fn media_type(&self) -> String {
        match self.media {
            Media::Picture(subtype) => format!("image/{subtype}"),
            Media::Pdf => "application/pdf".to_owned(),
            Media::Other => "application/octet-stream".to_owned(),
        }
    }

    /// About how many tokens a vendor bills for it: by area or by pages, and never by bytes.
    pub(crate) fn likely_tokens(&self) -> u64 {
        *self.likely_tokens.get_or_init(|| {
            let tokens = match self.media {
                Media::Picture(_) => picture_tokens(&self.bytes),
                Media::Pdf => pages(&self.bytes).saturating_mul(TOKENS_PER_PAGE),
                Media::Other => 0,
            };
            tokens as u64
        })
    }
}

fn is_pdf(bytes: &[u8]) -> bool {
    let has = |part: &[u8], mark: &[u8]| part.windows(mark.len()).any(|own| own == mark);
    let margin = bytes.len().min(PDF_MARGIN_BYTES);
    let start = &bytes[..margin];
    let end = &bytes[bytes.len() - margin..];
    bytes.starts_with(b"%PDF-") || (has(start, b"%PDF-") && has(end, b"%%EOF"))
}

/// Whether `text` has a picture or a PDF in it that was turned into text, as by
/// `coalesce(text, content)`.
pub(crate) fn has_file_in_hex(text: &str) -> bool {
    text.split("\\x").skip(1).any(|rest| {
        let digits = rest.as_bytes().get(..MIN_HEX_DIGITS);
        digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
            && HEX_SIGNATURES.iter().any(|start| rest.starts_with(start))
    })
}

fn picture_tokens(bytes: &[u8]) -> usize {
    imagesize::blob_size(bytes).map_or(MAX_PICTURE_TOKENS, |size| {
        let tokens = size.width.saturating_mul(size.height) / PIXELS_PER_TOKEN;
        tokens.clamp(MIN_PICTURE_TOKENS, MAX_PICTURE_TOKENS)
    })
}

fn pages(pdf: &[u8]) -> usize {
    // A parser's panic on a damaged file must not end the query.
    match std::panic::catch_unwind(|| lopdf::Document::load_metadata_mem(pdf)) {
        Ok(Ok(metadata)) if metadata.page_count > 0 => metadata.page_count as usize,
        _ => pdf.len().div_ceil(BYTES_PER_PAGE),
    }
}

/// What it is, for messages. The bytes are never shown.
impl fmt::Display for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of {}", self.bytes.len(), self.media_type())
    }
}

impl fmt::Debug for Attachment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
