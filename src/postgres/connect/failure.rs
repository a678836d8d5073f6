//! What the server's errors mean for the user: a mistake to fix, or a fault to retry.

use std::error::Error as _;

use pramen_core::error::with_causes;
use tokio_postgres::error::{Severity, SqlState};

use crate::{Error, Fault};

/// `database` is the attached name. The server's detail is kept: it holds the offending values.
pub(super) fn failure(database: &str, error: &tokio_postgres::Error) -> Error {
    let Some(said) = error.as_db_error() else {
        let message = format!("{database}: {}", with_causes(error));
        return match error.source() {
            _ if message.contains("password missing") => Error::external(
                Fault::Auth,
                format!("{database}: the server asks for a password, and none was given"),
            ),
            _ if message.contains("embedded null") => Error::invalid(format!(
                "{database}: a name or a value holds a NUL character"
            )),
            Some(cause) if !cause.is::<std::io::Error>() && !error.is_closed() => {
                Error::external(Fault::Protocol, message)
            }
            _ => Error::external(Fault::Transport, message),
        };
    };
    let message = [Some(said.message()), said.detail()]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(". ");
    let message = format!("{database}: {message}");
    let code = said.code().code();
    let fault = match (code.get(..2).unwrap_or_default(), said.code()) {
        (_, &SqlState::T_R_DEADLOCK_DETECTED | &SqlState::T_R_SERIALIZATION_FAILURE) => {
            Some(Fault::Contention)
        }
        (
            _,
            &SqlState::QUERY_CANCELED
            | &SqlState::LOCK_NOT_AVAILABLE
            | &SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
        ) => Some(Fault::Timeout),
        (_, &SqlState::TOO_MANY_CONNECTIONS) => Some(Fault::Throttled),
        (_, &SqlState::READ_ONLY_SQL_TRANSACTION | &SqlState::OBJECT_IN_USE)
        | ("40" | "53" | "57" | "58" | "F0" | "XX", _) => Some(Fault::Server),
        ("08", _) if message.contains("authentication failed") => Some(Fault::Auth),
        ("08", _) => Some(Fault::Transport),
        ("28", _) => Some(Fault::Auth),
        _ => None,
    };
    let error = fault.map_or_else(
        || Error::invalid(&message),
        |fault| Error::external(fault, &message),
    );
    // The outermost context names the row and column of a COPY; the inner ones quote SQL.
    let place = said
        .where_()
        .and_then(|context| context.lines().next_back())
        .filter(|context| context.starts_with("COPY"));
    said.hint()
        .into_iter()
        .fold(place.into_iter().fold(error, Error::at), Error::with_help)
}

pub(crate) fn has_code(error: &tokio_postgres::Error, code: &SqlState) -> bool {
    error.code() == Some(code)
}

/// Whether the server refused a statement, and goes on with the session.
pub(crate) fn is_statement_error(error: &tokio_postgres::Error) -> bool {
    error
        .as_db_error()
        .is_some_and(|said| said.parsed_severity() == Some(Severity::Error))
}
