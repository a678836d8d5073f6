//! Files that are compressed as a whole, with gzip or zstd.

use std::fs::File;
use std::io;
use std::io::{BufRead, BufReader, Write};

use crate::{Options, Result};

/// A way of compressing a whole file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Compression {
    Uncompressed,
    Gzip,
    Zstd,
}

impl Compression {
    /// Takes the option `compression`.
    pub(super) fn from_options(options: &mut Options) -> Result<Option<Self>> {
        let choices = [
            ("gzip", Self::Gzip),
            ("zstd", Self::Zstd),
            ("uncompressed", Self::Uncompressed),
        ];
        options.choice("compression", &choices)
    }

    /// The compression for `COPY ... TO path`: that of the option, or else of the path's end.
    pub(super) fn for_writing(path: &str, options: &mut Options) -> Result<Self> {
        let path = path.to_lowercase();
        let by_name = [Self::Gzip, Self::Zstd]
            .into_iter()
            .find(|compression| path.ends_with(compression.suffix()));
        Ok(Self::from_options(options)?
            .or(by_name)
            .unwrap_or(Self::Uncompressed))
    }

    /// What it adds to the name of a file.
    pub(super) fn suffix(self) -> &'static str {
        match self {
            Self::Uncompressed => "",
            Self::Gzip => ".gz",
            Self::Zstd => ".zst",
        }
    }

    /// Starts compressing into `file`.
    pub(super) fn compress(self, file: File) -> io::Result<Compressor> {
        Ok(match self {
            Self::Uncompressed => Compressor::Uncompressed(file),
            Self::Gzip => Compressor::Gzip(flate2::write::GzEncoder::new(
                file,
                flate2::Compression::default(),
            )),
            Self::Zstd => Compressor::Zstd(zstd::Encoder::new(file, 0)?),
        })
    }
}

/// A file that is being written, through its compression. It is whole only after `finish`.
pub(super) enum Compressor {
    Uncompressed(File),
    Gzip(flate2::write::GzEncoder<File>),
    Zstd(zstd::Encoder<'static, File>),
}

impl Compressor {
    /// Compresses `bytes`, and adds them to the file.
    pub(super) fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Uncompressed(file) => file.write_all(bytes),
            Self::Gzip(encoder) => encoder.write_all(bytes),
            Self::Zstd(encoder) => encoder.write_all(bytes),
        }
    }

    /// Writes the end of the compressed stream.
    pub(super) fn finish(self) -> io::Result<()> {
        match self {
            Self::Uncompressed(_) => Ok(()),
            Self::Gzip(encoder) => encoder.finish().map(drop),
            Self::Zstd(encoder) => encoder.finish().map(drop),
        }
    }
}

/// Whether `extension`, which has no dot, is that of a compression, in any letter case.
pub(super) fn is_compression_extension(extension: &str) -> bool {
    ["gz", "gzip", "zst", "zstd"]
        .iter()
        .any(|known| known.eq_ignore_ascii_case(extension))
}

/// `path`, less the extension of a compression if it ends in one.
pub(super) fn without_compression_extension(path: &str) -> &str {
    match path.rsplit_once('.') {
        Some((rest, extension)) if is_compression_extension(extension) => rest,
        _ => path,
    }
}

/// The bytes of `raw`, decompressed if they start as gzip or zstd does. Names play no part.
pub(super) fn decompress(
    mut raw: impl BufRead + Send + 'static,
) -> io::Result<Box<dyn BufRead + Send>> {
    Ok(match raw.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(BufReader::new(flate2::bufread::MultiGzDecoder::new(raw))),
        // A frame of data, or a skippable frame.
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(BufReader::new(zstd::Decoder::with_buffer(raw)?))
        }
        _ => Box::new(raw),
    })
}
