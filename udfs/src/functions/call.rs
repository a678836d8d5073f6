//! Reading a use of an `ai.*` function out of an expression.

use datafusion::logical_expr::Expr;
use pramen_core::{Error, Options, Result};
use serde::{Deserialize, Serialize};

use super::Function;
use super::marker::Marker;

/// The name under which the list of a group's values is passed to an aggregate, as its input.
pub(crate) const GROUP: &str = "group";

/// What happens to a row whose own answer is unusable.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub(crate) enum OnError {
    /// The query fails.
    #[default]
    Fail,
    /// The call's value is NULL.
    Null,
    /// The row is left out, and goes to the statement's rejects.
    Reject,
}

/// A use of a function, with its named arguments. The positional ones stay expressions of the plan.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) function: Function,
    /// The name of the model, if the call gives one.
    pub(crate) model: Option<String>,
    pub(crate) on_error: OnError,
    /// Any text. It is part of the ledger's key, so that a new one buys new answers.
    pub(crate) version: Option<String>,
    /// Whether its last argument is `examples`.
    pub(crate) has_examples: bool,
    /// Whether it stands inside `ai.details`.
    pub(crate) details: bool,
}

impl Call {
    /// The call that `expr` is, if it is one, with its positional arguments.
    pub(crate) fn read(expr: &Expr) -> Result<Option<(Self, Vec<Expr>)>> {
        match Marker::of(expr) {
            Some((Marker::Function(function), arguments)) => {
                Self::read_plain(function, arguments).map(Some)
            }
            Some((Marker::Details, arguments)) => Self::read_details(arguments).map(Some),
            Some((Marker::Named, _)) | None => Ok(None),
        }
    }

    /// Reads the call inside `ai.details(arguments)`.
    fn read_details(arguments: &[Expr]) -> Result<(Self, Vec<Expr>)> {
        if let Some(inner) = arguments.first()
            && let Some((mut call, positional)) = Self::read(&inner.clone().unalias())?
            && !call.details
        {
            call.details = true;
            return Ok((call, positional));
        }
        Err(Error::invalid(
            "ai.details takes a call of another ai function, such as ai.details(ai.filter(...))",
        ))
    }

    /// Reads `function(arguments)`, where each named argument is wrapped in [`Marker::Named`].
    fn read_plain(function: Function, arguments: &[Expr]) -> Result<(Self, Vec<Expr>)> {
        let mut positional = Vec::new();
        let mut named = Vec::new();
        let mut examples = None;
        let mut has_group = false;
        let invalid = |message: String| Error::invalid(message).in_stage(function.name());
        for argument in arguments {
            let Some((Marker::Named, [name, value])) = Marker::of(argument) else {
                positional.push(argument.clone());
                continue;
            };
            match constant_text(name).unwrap_or_default().as_str() {
                GROUP if function.is_aggregate() && positional.is_empty() => {
                    has_group = true;
                    positional.push(value.clone());
                }
                "examples" if examples.is_none() => examples = Some(value.clone()),
                "examples" => return Err(invalid("`examples` is given twice".to_owned())),
                name => match constant_text(value) {
                    Some(value) => named.push((name.to_owned(), value)),
                    None => return Err(invalid(format!("`{name}` must be a constant"))),
                },
            }
        }
        let mut call = Self::try_new(function, positional.len(), Options::try_new(named)?)
            .map_err(|error| error.in_stage(function.name()))?;
        if function.is_aggregate() && !has_group {
            return Err(invalid(
                "this aggregate needs pramen's own parser".to_owned(),
            ));
        }
        call.has_examples = examples.is_some();
        positional.extend(examples);
        Ok((call, positional))
    }

    fn try_new(function: Function, positional: usize, mut named: Options) -> Result<Self> {
        let definition = function.definition();
        if !(definition.required..=definition.parameters.len()).contains(&positional) {
            return Err(Error::invalid("wrong number of arguments").with_help(definition.usage));
        }
        let on_error = named.choice(
            "on_error",
            &[
                ("fail", OnError::Fail),
                ("null", OnError::Null),
                ("reject", OnError::Reject),
            ],
        )?;
        let call = Self {
            function,
            model: named.text("model"),
            on_error: on_error.unwrap_or_default(),
            version: named.text("version"),
            has_examples: false,
            details: false,
        };
        named.finish()?;
        Ok(call)
    }
}

/// The value of a literal other than NULL, as text.
fn constant_text(expr: &Expr) -> Option<String> {
    expr.as_literal()
        .filter(|value| !value.is_null())
        .map(ToString::to_string)
}
