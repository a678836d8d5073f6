//! The one error type, and how it keeps its class on the way through DataFusion.

use std::fmt;

use datafusion::arrow::error::ArrowError;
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

    /// The error of an interrupted run.
    pub fn cancelled() -> Self {
        Self::new(Class::Cancelled, "the run was cancelled")
    }

    /// A failed operation on a local file. A wrong path is the user's to fix; a full disk is not.
    pub fn io(what: impl fmt::Display, error: &std::io::Error) -> Self {
        use std::io::ErrorKind::*;
        let message = format!("{what}: {error}");
        match error.kind() {
            NotFound | PermissionDenied | NotADirectory | IsADirectory | InvalidData | InvalidInput | AlreadyExists => {
                Self::invalid(message)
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

    /// Says what to do.
    #[must_use]
    pub fn with_help(mut self, help: impl fmt::Display) -> Self {
        self.0.help = Some(help.to_string());
        self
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

    /// Our own error, if one is anywhere in `error`'s chain of causes.
    pub fn find(error: &(dyn std::error::Error + 'static)) -> Option<Self> {
        std::iter::successors(Some(error), |error| error.source()).find_map(|error| {
            // An I/O error hides its payload from `source`.
            let payload = error.downcast_ref::<std::io::Error>().and_then(|io| io.get_ref());
            error.downcast_ref::<Self>().or_else(|| payload?.downcast_ref()).cloned()
        })
    }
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
        let Details { class, fault, stage, message, location, help } = &*self.0;
        write!(f, "error[{class}]: {message}")?;
        let fault = fault.map(|fault| fault.to_string());
        for (label, text) in [("-->", location), ("in:", stage), ("fault:", &fault), ("help:", help)] {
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
        match error.find_root() {
            DataFusionError::IoError(io) => Self::io("cannot use a file", io),
            DataFusionError::ObjectStore(store) => Self::external(Fault::Transport, store),
            DataFusionError::ResourcesExhausted(message) => {
                Self::invalid(format!("the query needs more memory than it may use: {message}"))
                    .with_help("raise runtime.memoryLimit in pramen.yaml")
            }
            DataFusionError::ArrowError(arrow, _) => Self::invalid(arrow),
            DataFusionError::NotImplemented(message) => Self::invalid(format!("not supported: {message}")),
            root => {
                // DataFusion puts a plea for a bug report before this plain mistake.
                let message = root.message();
                let start = message.find("No function matches the given name").unwrap_or(0);
                Self::invalid(message[start..].replace("\n\t", "\n  "))
            }
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        if error.is_cancelled() { Self::cancelled() } else { Self::invalid(format!("internal error: {error}")) }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn class_fault_and_stage_survive_datafusion_and_serialisation() {
        let error = Error::external(Fault::Timeout, "too slow").in_stage("ai.classify");
        let arrow = ArrowError::ExternalError(Box::new(DataFusionError::from(error.clone())));
        let wrapped = DataFusionError::Shared(Arc::new(DataFusionError::from(arrow).context("while joining")));
        assert_eq!(Error::from(wrapped), error);
        assert_eq!(serde_json::from_str::<Error>(&serde_json::to_string(&error).unwrap()).unwrap(), error);
    }
}
