//! What the failures of files and of object stores mean for the user.

use pramen_core::error::with_causes;

use crate::{Cause, Error, Fault};

/// The error for a file that is not as it was listed. It is transient: a new run lists it again.
pub(super) fn file_changed() -> Error {
    Error::external(
        Fault::Server,
        "the file changed between being listed and being read",
    )
    .with_help(
        "run again; to leave files that are still being written, give the source min_age '1m'",
    )
}

/// The error for a location in a bucket that has no objects.
pub(super) fn nothing_in_bucket() -> Error {
    Error::invalid("there is nothing at this location").caused_by(Cause::NoFilesYet)
}

/// Our error for a store's failure at `url`.
pub(crate) fn store_error(error: &object_store::Error, url: &str) -> Error {
    use object_store::Error::{NotFound, PermissionDenied, Precondition, Unauthenticated};
    if let Some(own) = Error::find(error) {
        return own.at(url);
    }
    let failure = StoreFailure::from_text(error);
    match error {
        Precondition { .. } => file_changed(),
        _ if failure.is_missing_bucket => Error::invalid("there is no such bucket"),
        NotFound { .. } => nothing_in_bucket(),
        PermissionDenied { .. } | Unauthenticated { .. } => {
            Error::external(Fault::Auth, failure.message)
        }
        _ => Error::external(failure.fault, failure.message),
    }
    .at(url)
}

/// Whether the store answered that the bucket itself does not exist.
pub(super) fn is_missing_bucket(error: &object_store::Error) -> bool {
    StoreFailure::from_text(error).is_missing_bucket
}

/// What an error of `object_store` says in its text alone.
struct StoreFailure {
    is_missing_bucket: bool,
    fault: Fault,
    /// The text, with the store's error code in place of its XML answer, which may repeat parts of
    /// the signed request.
    message: String,
}

impl StoreFailure {
    /// The one place that reads the text of a store's error. `object_store` keeps the HTTP status
    /// and the answer's body in a private type, and gives a failed listing no variant of its own.
    fn from_text(error: &object_store::Error) -> Self {
        let text = with_causes(error);
        let code = text
            .split_once("<Code>")
            .and_then(|(_, rest)| rest.split_once('<'))
            .map_or("", |(code, _)| code);
        let fault = if text.contains("403 Forbidden") || text.contains("401 Unauthorized") {
            Fault::Auth
        } else if text.contains("timed out") {
            Fault::Timeout
        } else if text.contains("status code") {
            Fault::Server
        } else {
            Fault::Transport
        };
        let before_xml = text.split('<').next().unwrap_or_default();
        Self {
            is_missing_bucket: matches!(code, "NoSuchBucket" | "ContainerNotFound"),
            fault,
            message: format!("{before_xml}{code}"),
        }
    }
}
