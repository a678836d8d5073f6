//! The one error type, and how it keeps its class on the way through DataFusion.

use std::fmt;

use datafusion::arrow::error::ArrowError;
use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use serde::{Deserialize, Serialize};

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
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// A source has no files yet. A watch goes on, because the first file would mend that.
    NoFilesYet,
    /// A spool has no room for more rows until it is drained.
    SpoolFull,
    /// PostgreSQL refused a row that breaks a constraint.
    ConstraintViolation,
    /// A query reached its memory limit.
    MemoryLimit,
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
    /// A name in the SQL that it is about.
    #[serde(skip)]
    subject: Option<String>,
    /// A line and a column of the SQL.
    #[serde(skip)]
    position: Option<(u64, u64)>,
    #[serde(skip)]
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
            | InvalidInput | AlreadyExists | InvalidFilename => Self::invalid(message),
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

fn nearest(name: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> Option<String> {
    let name: String = name.to_lowercase().chars().take(200).collect();
    let measured = known.into_iter().map(|other| {
        (
            strsim::osa_distance(&name, &other.as_ref().to_lowercase()),
            other,
        )
    });
    let (distance, other) = measured.min_by_key(|(distance, _)| *distance)?;
    (distance <= (name.chars().count() + 1) / 3).then(|| other.as_ref().to_owned())
}

/// Names for a message.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const MOST: usize = 40;
    let names: Vec<String> = names
        .into_iter()
        .take(MOST + 1)
        .enumerate()
        .map(|(index, name)| {
            if index < MOST {
                shown(name.as_ref())
            } else {
                "…".to_owned()
            }
        })
        .collect();
    names.join(", ")
}

/// An error with its causes, on one line.
pub fn with_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |error| error.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

/// A value as an error shows it: in backticks, cut short, with control characters escaped.
pub fn shown(value: &str) -> String {
    const LONGEST: usize = 120;
    let mut text = String::from("`");
    for (count, character) in value.chars().enumerate() {
        if count == LONGEST {
            text.push('…');
            break;
        } else if character.is_control() {
            text.extend(character.escape_debug());
        } else {
            text.push(character);
        }
    }
    text + "`"
}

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

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details {
            class,
            fault,
            stage,
            message,
            location,
            help,
            ..
        } = &*self.0;
        write!(f, "error[{class}]: {message}")?;
        let fault = fault.map(|fault| fault.to_string());
        for (label, text) in [
            ("-->", location),
            ("in:", stage),
            ("fault:", &fault),
            ("help:", help),
        ] {
            if let Some(text) = text {
                write!(f, "\n  {label} {text}")?;
            }
        }
        Ok(())
    }
}

impl std::error::Error for Error {}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        if let Some(ours) = Self::find(&error) {
            return ours;
        }
        let span = error.diagnostic().and_then(|diagnostic| diagnostic.span);
        let mut ours = match error.find_root() {
            DataFusionError::SchemaError(missing, _)
                if let SchemaError::FieldNotFound {
                    field,
                    valid_fields,
                } = &**missing =>
            {
                let names = || valid_fields.iter().map(|valid| valid.name());
                let error =
                    Self::invalid(format!("there is no column {}", shown(&field.flat_name())));
                match &field.relation {
                    _ if valid_fields.is_empty() => error
                        .with_help("text is written in 'single quotes'")
                        .about(field.name(), names()),
                    Some(table) if names().any(|name| name == field.name()) => {
                        let tables = valid_fields
                            .iter()
                            .filter_map(|valid| Some(valid.relation.as_ref()?.table()));
                        error.about(table.table(), tables)
                    }
                    _ if names().any(|name| name.eq_ignore_ascii_case(field.name())) => error
                        .with_help("names are read in lower case unless they are in double quotes")
                        .about(field.name(), names()),
                    _ => error
                        .with_help(format!("the columns are {}", listed(names())))
                        .about(field.name(), names()),
                }
            }
            DataFusionError::Plan(message)
                if let ["Invalid function ", name, _, near, ..] =
                    message.split('\'').collect::<Vec<_>>()[..] =>
            {
                Self::invalid(format!("there is no function {}", shown(name)))
                    .with_help("SHOW FUNCTIONS lists them")
                    .about(name, [near])
            }
            DataFusionError::IoError(io) => Self::io("cannot use a file", io),
            DataFusionError::ObjectStore(store) => Self::external(Fault::Transport, store),
            DataFusionError::ResourcesExhausted(message)
                if message.contains("for HashJoinInput") =>
            {
                Self::invalid("a join needs more memory than the query may use").with_help(
                    "raise runtime.memoryLimit in pramen.yaml; or SET \
                     datafusion.optimizer.prefer_hash_join = false, for a join that sorts and \
                     spills",
                )
            }
            DataFusionError::ResourcesExhausted(message) => Self::invalid(format!(
                "the query needs more memory than it may use: {message}"
            ))
            .with_help("raise runtime.memoryLimit in pramen.yaml"),
            DataFusionError::Internal(message) => Self::internal(message),
            DataFusionError::ExecutionJoin(join) if join.is_cancelled() => Self::cancelled(),
            DataFusionError::ExecutionJoin(join) => Self::internal(join),
            DataFusionError::ArrowError(arrow, _) => Self::invalid(arrow),
            DataFusionError::NotImplemented(message) => {
                Self::invalid(format!("not supported: {message}"))
            }
            root => {
                // DataFusion puts a plea for a bug report before this plain mistake.
                let message = root.message();
                let start = message
                    .find("No function matches the given name")
                    .unwrap_or(0);
                let error = Self::invalid(message[start..].replace("\n\t", "\n  "));
                if message.contains("Utf8View is not Struct") {
                    error.with_help("JSON is read with -> and ->>, as in j ->> 'name'")
                } else {
                    error
                }
            }
        };
        ours.0.position = span.map(|span| (span.start.line, span.start.column));
        ours
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        if error.is_cancelled() {
            Self::cancelled()
        } else {
            Self::internal(error)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_bug_in_datafusion_is_internal_and_a_mistake_in_a_query_is_not() {
        let bug =
            DataFusionError::Internal("no such partition".to_owned()).context("while joining");
        assert_eq!(Error::from(bug).class(), Class::Internal);

        let mistake = DataFusionError::Plan("no such column".to_owned());
        assert_eq!(Error::from(mistake).class(), Class::InvalidData);
    }

    #[tokio::test]
    async fn a_task_that_panics_is_an_internal_error() {
        let panicked = tokio::spawn(async { std::panic::resume_unwind(Box::new("oops")) });
        let error = Error::from(panicked.await.unwrap_err());
        assert_eq!(error.class(), Class::Internal);
        assert!(error.message().contains("oops"), "{error}");
    }

    #[test]
    fn class_fault_and_stage_survive_datafusion_and_serialisation() {
        let error = Error::external(Fault::Timeout, "too slow").in_stage("ai.classify");
        let arrow = ArrowError::ExternalError(Box::new(DataFusionError::from(error.clone())));
        let wrapped = DataFusionError::Shared(Arc::new(
            DataFusionError::from(arrow).context("while joining"),
        ));
        assert_eq!(Error::from(wrapped), error);
        assert_eq!(
            serde_json::from_str::<Error>(&serde_json::to_string(&error).unwrap()).unwrap(),
            error
        );
    }
}
