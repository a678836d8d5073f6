//! The one error type: what failed, where, who can do something about it, and what.

mod datafusion;
mod wording;

use std::fmt;

use serde::{Deserialize, Serialize};

use self::wording::nearest;
pub use self::wording::{listed, shown, with_causes};
use crate::record::RecordId;

/// The result of anything in pramen that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Who can do something about an error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// The user can fix it: SQL, schema, value or configuration.
    InvalidData,
    /// A store, database or provider failed; a retry may succeed.
    ExternalSystem,
    /// A spending cap was reached.
    Budget,
    /// The run was interrupted.
    Cancelled,
    /// A bug in pramen or in a library that it uses. Neither the job nor its data is at fault.
    Internal,
}

/// How an external system failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// No answer within the deadline.
    Timeout,
    /// It asked for fewer requests.
    Throttled,
    /// The connection could not be made, or broke.
    Transport,
    /// The two sides did not understand each other.
    Protocol,
    /// It reported a failure of its own.
    Server,
    /// It refused the credentials.
    Auth,
    /// The account has no credit left.
    Quota,
    /// Another writer got there first; starting over is safe.
    Contention,
}

/// A cause of failure that callers act on, beyond what the class and the fault tell them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Cause {
    /// A source has no files yet. A watch goes on, because the first file would mend that.
    NoFilesYet,
    /// A spool has no room for more rows until it is drained.
    SpoolFull,
    /// PostgreSQL refused a row that breaks a constraint, other than a foreign key.
    ConstraintViolation,
    /// PostgreSQL refused a row that breaks a foreign key.
    ForeignKeyViolation,
    /// A query names a column that its tables lack, as far as they have been sampled.
    UnknownColumn,
    /// A query names a table that does not exist.
    UnknownTable,
    /// The file system has refused an operation, whatever the file's content is.
    FileSystem,
    /// A number or a text is too large for its column, which the error is [about](Error::about).
    TooLarge,
    /// A value is no whole number, as its column needs. The error is about that column.
    NotWhole,
}

/// A kind of line that follows an error's message. It is displayed as the line's label.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Remark {
    /// Where the offending text or value is.
    Location,
    /// The statement, and the step within it.
    Stage,
    /// How an external system failed.
    Fault,
    /// What to do.
    Help,
}

/// What failed, where, and what to do about it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Error(Box<Details>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Details {
    class: Class,
    fault: Option<Fault>,
    stage: Option<String>,
    message: String,
    location: Option<String>,
    help: Option<String>,
    /// Set if one row is at fault: the records that it comes from, if those are known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    row: Option<Vec<RecordId>>,
    /// A name in the SQL that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    subject: Option<String>,
    /// A line and a column of the SQL.
    #[serde(skip)]
    position: Option<(u64, u64)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cause: Option<Cause>,
}

impl Error {
    /// An error of any class.
    pub fn new(class: Class, message: impl fmt::Display) -> Self {
        Self(Box::new(Details {
            class,
            fault: None,
            stage: None,
            message: message.to_string(),
            location: None,
            help: None,
            row: None,
            subject: None,
            position: None,
            cause: None,
        }))
    }

    /// An error that the user can fix.
    pub fn invalid(message: impl fmt::Display) -> Self {
        Self::new(Class::InvalidData, message)
    }

    /// A failure of an external system.
    pub fn external(fault: Fault, message: impl fmt::Display) -> Self {
        let mut error = Self::new(Class::ExternalSystem, message);
        error.0.fault = Some(fault);
        error
    }

    /// A state that no job, file or server should be able to bring about.
    pub fn internal(message: impl fmt::Display) -> Self {
        Self::new(Class::Internal, message)
            .with_help("this is a bug in pramen; please report it, with this message")
    }

    /// The internal error for a panic that was caught with this `payload`.
    pub fn from_panic(payload: &(dyn std::any::Any + Send)) -> Self {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let text = formatted.or(payload.downcast_ref::<&str>().copied());
        Self::internal(text.unwrap_or("a panic with no message"))
    }

    /// The error of an interrupted run.
    pub fn cancelled() -> Self {
        Self::new(Class::Cancelled, "the run was cancelled")
    }

    /// A failed operation on a local file. A wrong path is the user's to fix; a full disk is not.
    pub fn io(what: impl fmt::Display, error: &std::io::Error) -> Self {
        use std::io::ErrorKind::*;
        let message = format!("{what}: {error}");
        match error.kind() {
            NotFound | PermissionDenied | NotADirectory | IsADirectory | InvalidData
            | InvalidInput | AlreadyExists | InvalidFilename => {
                Self::invalid(message).caused_by(Cause::FileSystem)
            }
            _ => Self::external(Fault::Server, message),
        }
    }

    /// Says where the offending text or value is. The innermost location wins.
    #[must_use]
    pub fn at(mut self, location: impl fmt::Display) -> Self {
        self.0.location.get_or_insert_with(|| location.to_string());
        self
    }

    /// Points into the SQL, unless the error has a location already. Both count from 1.
    #[must_use]
    pub fn at_position(mut self, line: u64, column: u64) -> Self {
        if self.0.location.is_none() {
            self.0.position = Some((line, column));
        }
        self.at(format_args!("line {line}, column {column}"))
    }

    /// Has an error that points into a job point into `file`, which holds a part of that job.
    #[must_use]
    pub fn within_file(mut self, file: &str, line: u64, column: u64) -> Self {
        self.0.position = Some((line, column));
        self.0.location = Some(format!("{file}, line {line}, column {column}"));
        self
    }

    /// Says where in the SQL to start looking for the name that it is [about](Self::about). Both
    /// count from 1.
    #[must_use]
    pub fn near(mut self, line: u64, column: u64) -> Self {
        self.0.position = Some((line, column));
        self
    }

    /// For an error after which the run must not start over, or would gain nothing by that. A lost
    /// race then counts as any other failure of the server, and an unknown row stays unknown.
    #[must_use]
    pub fn without_restart(mut self) -> Self {
        self.0.row.take_if(|records| records.is_empty());
        match self.fault() {
            Some(Fault::Contention) => Self::external(Fault::Server, self.message()),
            _ => self,
        }
    }

    /// Says that one row is at fault, which comes from `records`. With none, the row is unknown.
    #[must_use]
    pub fn of_row(mut self, records: impl IntoIterator<Item = RecordId>) -> Self {
        if self.class() == Class::InvalidData {
            self.0.row = Some(records.into_iter().collect());
        }
        self
    }

    /// Whether one row is at fault, and it would take another reading of the input to say which.
    pub fn is_of_unknown_row(&self) -> bool {
        self.0.row.as_ref().is_some_and(Vec::is_empty)
    }

    /// Starts its location with the `place` of each record of its row.
    #[must_use]
    pub fn with_places(mut self, place: impl Fn(RecordId) -> Option<String>) -> Self {
        let records = self.0.row.take_if(|records| !records.is_empty());
        let places: Vec<String> = records.into_iter().flatten().filter_map(place).collect();
        if !places.is_empty() {
            let places = places.join(" and ");
            self.0.location = Some(match self.0.location.take() {
                Some(within_row) => format!("{places}, {within_row}"),
                None => places,
            });
        }
        self
    }

    /// Says that it is about `name`, and starts its help with the nearest of `known`, if one is
    /// near.
    #[must_use]
    pub fn about(mut self, name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        self.0.subject = Some(name.to_owned());
        if let Some(near) = nearest(name, known) {
            let rest = self
                .0
                .help
                .take()
                .map(|help| format!(" ({help})"))
                .unwrap_or_default();
            self.0.help = Some(format!("did you mean {}?{rest}", shown(&near)));
        }
        self
    }

    /// Says what to do.
    #[must_use]
    pub fn with_help(mut self, help: impl fmt::Display) -> Self {
        self.0.help = Some(help.to_string());
        self
    }

    /// Adds a line to its help.
    #[must_use]
    pub fn with_more_help(mut self, help: impl fmt::Display) -> Self {
        match self.0.help.take() {
            Some(earlier) => self.with_help(format!("{earlier};\n  {help}")),
            None => self.with_help(help),
        }
    }

    /// Names the cause, for callers that act on it.
    #[must_use]
    pub fn caused_by(mut self, cause: Cause) -> Self {
        self.0.cause = Some(cause);
        self
    }

    /// Whether it was [given](Self::caused_by) this cause.
    pub fn is_caused_by(&self, cause: Cause) -> bool {
        self.0.cause == Some(cause)
    }

    /// Whether PostgreSQL has refused a row for breaking a constraint of any kind.
    pub fn breaks_constraint(&self) -> bool {
        matches!(
            self.0.cause,
            Some(Cause::ConstraintViolation | Cause::ForeignKeyViolation)
        )
    }

    /// Names an enclosing stage: `ai.classify` in `statement 4` reads `statement 4: ai.classify`.
    #[must_use]
    pub fn in_stage(mut self, stage: impl fmt::Display) -> Self {
        self.0.stage = Some(match self.0.stage.take() {
            Some(inner) => format!("{stage}: {inner}"),
            None => stage.to_string(),
        });
        self
    }

    /// Rewrites the message, the location and the help.
    #[must_use]
    pub fn map_text(mut self, rewrite: impl Fn(&str) -> String) -> Self {
        self.0.message = rewrite(&self.0.message);
        self.0.location = self.0.location.as_deref().map(&rewrite);
        self.0.help = self.0.help.as_deref().map(&rewrite);
        self
    }

    /// Who can do something about it.
    pub fn class(&self) -> Class {
        self.0.class
    }

    /// How the external system failed, if one did.
    pub fn fault(&self) -> Option<Fault> {
        self.0.fault
    }

    /// What failed.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Where the offending text or value is.
    pub fn location(&self) -> Option<&str> {
        self.0.location.as_deref()
    }

    /// The name in the SQL that it is about.
    pub fn subject(&self) -> Option<&str> {
        self.0.subject.as_deref()
    }

    /// The line and the column of the SQL that it points to.
    pub fn position(&self) -> Option<(u64, u64)> {
        self.0.position
    }

    /// The lines that follow its message, in order.
    pub fn remarks(&self) -> impl Iterator<Item = (Remark, String)> {
        let all = [
            (Remark::Location, self.0.location.clone()),
            (Remark::Stage, self.0.stage.clone()),
            (Remark::Fault, self.0.fault.map(|fault| fault.to_string())),
            (Remark::Help, self.0.help.clone()),
        ];
        all.into_iter()
            .filter_map(|(remark, text)| Some((remark, text?)))
    }

    /// Our own error, if one is anywhere in `error`'s chain of causes.
    pub fn find(error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        std::iter::successors(Some(error), |error| error.source()).find_map(|error| {
            // An I/O error hides its payload from `source`.
            let payload = error
                .downcast_ref::<std::io::Error>()
                .and_then(|io| io.get_ref());
            error
                .downcast_ref::<Self>()
                .or_else(|| payload?.downcast_ref())
                .cloned()
        })
    }
}

/// Writes the name that `value` has in a report.
fn serialized_name(value: &impl Serialize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let name = serde_json::to_value(value).map_err(|_| fmt::Error)?;
    f.write_str(name.as_str().unwrap_or_default())
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serialized_name(self, f)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        serialized_name(self, f)
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Location => "-->",
            Self::Stage => "in:",
            Self::Fault => "fault:",
            Self::Help => "help:",
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "error[{}]: {}", self.class(), self.message())?;
        for (remark, text) in self.remarks() {
            write!(f, "\n  {remark} {text}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        if error.is_cancelled() {
            Self::cancelled()
        } else {
            Self::internal(error)
        }
    }
}
