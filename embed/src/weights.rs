//! Reads tensors from a safetensors file, one at a time, and checks their shapes.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::Metadata;

use crate::error::{Error, Result};
use crate::folder::WEIGHTS_FILE as FILE;

/// What the names start with. A model saved with a task's head has its family's name in front.
const PREFIXES: [&str; 4] = ["", "bert.", "roberta.", "mpnet."];
/// Endings of names, with what models converted from TensorFlow have in their place.
const OLD_ENDINGS: [(&str, &str); 2] = [
    ("LayerNorm.weight", "LayerNorm.gamma"),
    ("LayerNorm.bias", "LayerNorm.beta"),
];
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Clone, Copy)]
enum FloatFormat {
    F32,
    F16,
    Bf16,
}

impl FloatFormat {
    fn size(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 | Self::Bf16 => 2,
        }
    }
}

/// A tensor as the file has it. Its last dimension makes its columns, and the others its rows.
pub(crate) struct Tensor {
    bytes: Vec<u8>,
    format: FloatFormat,
    columns: usize,
}

impl Tensor {
    pub(crate) fn to_floats(&self) -> Vec<f32> {
        let mut floats = vec![0.0; self.bytes.len() / self.format.size()];
        self.add_to(0, &mut floats);
        floats
    }

    /// Adds the row of this index to `sums`, which is as long as a row.
    pub(crate) fn add_row_to(&self, row: usize, sums: &mut [f32]) {
        self.add_to(row * self.columns, sums);
    }

    /// Adds the values from index `start` on to `sums`.
    fn add_to(&self, start: usize, sums: &mut [f32]) {
        let bytes = &self.bytes[start * self.format.size()..];
        match self.format {
            FloatFormat::F32 => add_decoded(sums, bytes, f32::from_le_bytes),
            FloatFormat::F16 => add_decoded(sums, bytes, |bytes| f16::from_le_bytes(bytes).into()),
            FloatFormat::Bf16 => {
                add_decoded(sums, bytes, |bytes| bf16::from_le_bytes(bytes).into());
            }
        }
    }
}

fn add_decoded<const SIZE: usize>(
    sums: &mut [f32],
    bytes: &[u8],
    decode: impl Fn([u8; SIZE]) -> f32,
) {
    let (values, _) = bytes.as_chunks();
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += decode(*value);
    }
}

/// An open file of weights, which holds all the data that its header lists.
pub(crate) struct Weights {
    file: File,
    header: Metadata,
    data_start: u64,
}

impl Weights {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Self::read_header(path).map_err(|error| {
            Error::invalid(FILE, format!("cannot read {}: {error}", path.display()))
        })
    }

    fn read_header(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let mut length_field = [0; 8];
        file.read_exact(&mut length_field)?;
        let header_len = u64::from_le_bytes(length_field);
        if header_len > MAX_HEADER_BYTES {
            return Err(io::Error::other("it is not in the safetensors format"));
        }
        let mut json = Vec::new();
        (&file).take(header_len).read_to_end(&mut json)?;
        let header: Metadata = serde_json::from_slice(&json)?;

        let data_start = length_field.len() as u64 + header_len;
        let stated_len = data_start.saturating_add(header.data_len() as u64);
        let actual_len = file.metadata()?.len();
        if actual_len != stated_len {
            let reason = format!("it has {actual_len} bytes, but its header says {stated_len}");
            return Err(io::Error::other(reason));
        }
        Ok(Self {
            file,
            header,
            data_start,
        })
    }

    /// The tensor called `name`, in any of its spellings, which must have this `shape`.
    pub(crate) fn tensor(&self, name: &str, shape: &[usize]) -> Result<Tensor> {
        let Some(info) = spellings(name).find_map(|name| self.header.info(&name)) else {
            return Err(Error::invalid(FILE, format!("it has no tensor `{name}`")));
        };
        if info.shape != shape {
            let found = &info.shape;
            let reason =
                format!("`{name}` has the shape {found:?}, but config.json says {shape:?}");
            return Err(Error::invalid(FILE, reason));
        }
        let format = match info.dtype {
            Dtype::F32 => FloatFormat::F32,
            Dtype::F16 => FloatFormat::F16,
            Dtype::BF16 => FloatFormat::Bf16,
            other => {
                let feature = format!("the type {other:?} of `{name}`");
                return Err(Error::unsupported(FILE, feature, "F32, F16 and BF16"));
            }
        };
        let (start, end) = info.data_offsets;
        let mut bytes = vec![0; end - start];
        let mut file = &self.file;
        file.seek(SeekFrom::Start(self.data_start + start as u64))
            .and_then(|_| file.read_exact(&mut bytes))
            .map_err(|error| Error::invalid(FILE, format!("cannot read `{name}`: {error}")))?;
        Ok(Tensor {
            bytes,
            format,
            columns: shape.last().copied().unwrap_or(1),
        })
    }

    pub(crate) fn floats(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        Ok(self.tensor(name, shape)?.to_floats())
    }
}

/// The names under which a file may hold the tensor `name`.
fn spellings(name: &str) -> impl Iterator<Item = String> {
    let mut names = vec![name.to_owned()];
    for (ending, old_ending) in OLD_ENDINGS {
        if let Some(stem) = name.strip_suffix(ending) {
            names.push(format!("{stem}{old_ending}"));
        }
    }
    names
        .into_iter()
        .flat_map(|name| PREFIXES.map(|prefix| format!("{prefix}{name}")))
}
