//! How an error keeps its class on the way through DataFusion, and which class DataFusion's own
//! errors get.

use datafusion::arrow::error::ArrowError;
use datafusion::common::{Column, SchemaError};
use datafusion::error::DataFusionError;

use super::wording::{listed, shown};
use super::{Error, Fault};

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
        let ours = classify(error.find_root());
        match error.diagnostic().and_then(|diagnostic| diagnostic.span) {
            Some(span) => ours.near(span.start.line, span.start.column),
            None => ours,
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

/// Our error for the `root` cause of one of DataFusion's. Its class depends on the variant alone.
fn classify(root: &DataFusionError) -> Error {
    match root {
        DataFusionError::SchemaError(error, _)
            if let SchemaError::FieldNotFound {
                field,
                valid_fields,
            } = &**error =>
        {
            no_such_column(field, valid_fields)
        }
        DataFusionError::IoError(io) => Error::io("cannot use a file", io),
        DataFusionError::ObjectStore(store) => Error::external(Fault::Transport, store),
        DataFusionError::ResourcesExhausted(message) => Error::invalid(format!(
            "the query needs more memory than it may use: {message}"
        ))
        .with_help(
            "raise runtime.memoryLimit in pramen.yaml; or, if it has a large join, SET \
             datafusion.optimizer.prefer_hash_join = false, for a join that sorts and spills",
        ),
        DataFusionError::Internal(message) => Error::internal(message),
        DataFusionError::ExecutionJoin(join) if join.is_cancelled() => Error::cancelled(),
        DataFusionError::ExecutionJoin(join) => Error::internal(join),
        DataFusionError::ArrowError(arrow, _) => match **arrow {
            ArrowError::CastError(_)
            | ArrowError::DivideByZero
            | ArrowError::ArithmeticOverflow(_) => Error::invalid(arrow).of_row([]),
            _ => Error::invalid(arrow),
        },
        DataFusionError::NotImplemented(message) => {
            Error::invalid(format!("not supported: {message}"))
        }
        other => Error::invalid(tidied(&other.message())),
    }
}

/// A `message` of DataFusion's as we show it. For a call with the wrong types, DataFusion starts
/// with a plea for a bug report, which is left out.
fn tidied(message: &str) -> String {
    let start = message
        .find("No function matches the given name")
        .unwrap_or(0);
    message[start..].replace("\n\t", "\n  ")
}

/// The error for `column`, with the likeliest reason why it is none of the `valid` ones.
fn no_such_column(column: &Column, valid: &[Column]) -> Error {
    let error = Error::invalid(format!("there is no column {}", shown(&column.flat_name())));
    let name = column.name();
    let names = || valid.iter().map(Column::name);
    if let Some(table) = &column.relation
        && names().any(|other| other == name)
    {
        // The column is right, so the mistake is in its table's name.
        let tables = valid.iter().filter_map(|other| other.relation.as_ref());
        return error.about(table.table(), tables.map(|table| table.table()));
    }
    let help = if valid.is_empty() {
        "text is written in 'single quotes'".to_owned()
    } else if names().any(|other| other.eq_ignore_ascii_case(name)) {
        "names are read in lower case unless they are in double quotes".to_owned()
    } else {
        format!("the columns are {}", listed(names()))
    };
    error.with_help(help).about(name, names())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::Class;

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
