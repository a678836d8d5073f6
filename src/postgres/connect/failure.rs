//! What the driver's errors mean for the user: a mistake to fix, or a fault to retry.

use std::error::Error as _;
use std::io;

use pramen_core::Cause;
use pramen_core::error::with_causes;
use tokio_postgres::error::{DbError, Severity, SqlState};

use crate::{Error, Fault};

/// Our error for one of the driver's. `database` is the attached name.
pub(super) fn failure(database: &str, error: &tokio_postgres::Error) -> Error {
    match error.as_db_error() {
        Some(reported) => server_failure(database, reported),
        None => client_failure(database, error),
    }
}

/// For an error that the server did not send: the link broke, or the driver gave up.
fn client_failure(database: &str, error: &tokio_postgres::Error) -> Error {
    if is_nul_in_string(error) {
        return Error::invalid(format!(
            "{database}: a name or a value holds a NUL character"
        ));
    }
    let fault = match error.source() {
        Some(cause) if !cause.is::<io::Error>() && !error.is_closed() => Fault::Protocol,
        _ => Fault::Transport,
    };
    Error::external(fault, format!("{database}: {}", with_causes(error)))
}

/// For an error that the server sent. Its detail is kept, because that holds the offending values.
fn server_failure(database: &str, reported: &DbError) -> Error {
    let message = match reported.detail() {
        Some(detail) => format!("{database}: {}. {detail}", reported.message()),
        None => format!("{database}: {}", reported.message()),
    };
    let mut error = match fault_of(reported) {
        Some(fault) => Error::external(fault, message),
        None => Error::invalid(message),
    };
    if *reported.code() == SqlState::FOREIGN_KEY_VIOLATION {
        error = error.caused_by(Cause::ForeignKeyViolation);
    } else if class_of(reported) == INTEGRITY_CONSTRAINT_VIOLATION {
        error = error.caused_by(Cause::ConstraintViolation);
    }
    if may_be_of_one_row(reported) {
        error = error.of_row([]);
    }
    if let Some(location) = copy_location(reported) {
        error = error.at(location);
    }
    if let Some(hint) = reported.hint() {
        error = error.with_help(hint);
    }
    error
}

// The classes of SQLSTATE that matter here, under the names that PostgreSQL's manual gives them.
const CONNECTION_EXCEPTION: &str = "08";
const DATA_EXCEPTION: &str = "22";
const INTEGRITY_CONSTRAINT_VIOLATION: &str = "23";
const INVALID_AUTHORIZATION: &str = "28";
const TRANSACTION_ROLLBACK: &str = "40";
const INSUFFICIENT_RESOURCES: &str = "53";
const OPERATOR_INTERVENTION: &str = "57";
const SYSTEM_ERROR: &str = "58";
const CONFIGURATION_FILE_ERROR: &str = "F0";
const INTERNAL_ERROR: &str = "XX";

/// The class of an error: the first two characters of its SQLSTATE.
fn class_of(reported: &DbError) -> &str {
    reported.code().code().get(..2).unwrap_or_default()
}

/// Whether the values of one row can bring such an error about. A value that is too large for an
/// index passes a limit of the program.
fn may_be_of_one_row(reported: &DbError) -> bool {
    // A trigger's `RAISE` or `ASSERT` may have any code, and row security has that of a grant.
    let is_verdict_on_row = matches!(
        reported.routine(),
        Some("exec_stmt_raise" | "exec_stmt_assert" | "ExecWithCheckOptions")
    );
    (is_verdict_on_row && fault_of(reported).is_none())
        || matches!(
            class_of(reported),
            DATA_EXCEPTION | INTEGRITY_CONSTRAINT_VIOLATION
        )
        || matches!(
            *reported.code(),
            SqlState::RAISE_EXCEPTION
                | SqlState::WITH_CHECK_OPTION_VIOLATION
                | SqlState::PROGRAM_LIMIT_EXCEEDED
        )
}

/// How the server failed; `None` if the statement or its data is at fault.
fn fault_of(reported: &DbError) -> Option<Fault> {
    Some(match *reported.code() {
        SqlState::T_R_DEADLOCK_DETECTED | SqlState::T_R_SERIALIZATION_FAILURE => Fault::Contention,
        SqlState::QUERY_CANCELED
        | SqlState::LOCK_NOT_AVAILABLE
        | SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT => Fault::Timeout,
        SqlState::TOO_MANY_CONNECTIONS => Fault::Throttled,
        SqlState::READ_ONLY_SQL_TRANSACTION | SqlState::OBJECT_IN_USE => Fault::Server,
        _ => match class_of(reported) {
            TRANSACTION_ROLLBACK
            | INSUFFICIENT_RESOURCES
            | OPERATOR_INTERVENTION
            | SYSTEM_ERROR
            | CONFIGURATION_FILE_ERROR
            | INTERNAL_ERROR => Fault::Server,
            CONNECTION_EXCEPTION if is_pooler_auth_failure(reported) => Fault::Auth,
            CONNECTION_EXCEPTION => Fault::Transport,
            INVALID_AUTHORIZATION => Fault::Auth,
            _ => return None,
        },
    })
}

/// Whether a pooler has refused the credentials. PgBouncer gives its own errors one SQLSTATE,
/// 08P01, so only the message tells a wrong password from a server that is down.
fn is_pooler_auth_failure(reported: &DbError) -> bool {
    reported.message().contains("authentication failed")
}

/// Whether the driver refused to send a string because it holds a NUL. It reports a message that is
/// too long, or one that it cannot parse, with the same `ErrorKind`, so only the text tells them
/// apart.
fn is_nul_in_string(error: &tokio_postgres::Error) -> bool {
    let cause = error
        .source()
        .and_then(|cause| cause.downcast_ref::<io::Error>());
    cause.is_some_and(|cause| {
        cause.kind() == io::ErrorKind::InvalidInput && cause.to_string().contains("embedded null")
    })
}

/// The row and column at which a `COPY` failed, as the server words them. It has no fields for
/// these: they are the last line of the error's context, whose other lines quote SQL.
fn copy_location(reported: &DbError) -> Option<&str> {
    let outermost = reported.where_()?.lines().next_back()?;
    outermost.starts_with("COPY").then_some(outermost)
}

/// Whether the server sent this error, with the SQLSTATE `code`.
pub(crate) fn has_code(error: &tokio_postgres::Error, code: &SqlState) -> bool {
    error.code() == Some(code)
}

/// Whether the server refused a statement, and goes on with the session.
pub(crate) fn is_statement_error(error: &tokio_postgres::Error) -> bool {
    error
        .as_db_error()
        .is_some_and(|reported| reported.parsed_severity() == Some(Severity::Error))
}
