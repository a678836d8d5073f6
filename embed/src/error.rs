//! Why a model cannot be loaded, or a text embedded.

use std::fmt::{self, Display};

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. A `file` is named as in the model's folder, such as `1_Pooling/config.json`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The model lacks one of [`REQUIRED_FILES`](crate::REQUIRED_FILES).
    MissingFile { file: &'static str },
    /// A file cannot be read, or disagrees with another.
    InvalidFile { file: &'static str, reason: String },
    /// The model needs a `feature` that is not implemented. `supported` says what is.
    Unsupported {
        file: &'static str,
        feature: String,
        supported: &'static str,
    },
    /// The model has no prompt of this name.
    UnknownPrompt { name: String, known: Vec<String> },
}

impl Error {
    pub(crate) fn invalid(file: &'static str, reason: impl Display) -> Self {
        Self::InvalidFile {
            file,
            reason: reason.to_string(),
        }
    }

    pub(crate) fn unsupported(
        file: &'static str,
        feature: impl Display,
        supported: &'static str,
    ) -> Self {
        Self::Unsupported {
            file,
            feature: feature.to_string(),
            supported,
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MissingFile { file } => write!(f, "it has no {file}"),
            Self::InvalidFile { file, reason } => write!(f, "{file}: {reason}"),
            Self::Unsupported {
                file,
                feature,
                supported,
            } => write!(f, "{file}: {feature} is not supported, only {supported}"),
            Self::UnknownPrompt { name, known } if known.is_empty() => {
                write!(f, "it has no prompt named `{name}`, nor any other")
            }
            Self::UnknownPrompt { name, known } => {
                let known = known.join("`, `");
                write!(f, "it has no prompt named `{name}`, only `{known}`")
            }
        }
    }
}

impl std::error::Error for Error {}
