//! The `ai.*` functions as SQL sees them. They are markers: the planner replaces each call with a
//! step of its own, and none is ever evaluated here.

pub(crate) mod id_from;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{
    ColumnarValue, DocSection, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use pramen_core::{Error, Options, Result};
use serde::{Deserialize, Serialize};

use crate::task::parse_fields;

pub(crate) const SECTION: DocSection = DocSection {
    include: true,
    label: "pramen",
    description: None,
};

/// A function that asks a model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub(crate) enum Function {
    Classify,
    Extract,
    Generate,
    Filter,
    Score,
    Embed,
}

impl Function {
    pub(crate) const ALL: [Self; 6] = [
        Self::Classify,
        Self::Extract,
        Self::Generate,
        Self::Filter,
        Self::Score,
        Self::Embed,
    ];

    pub(crate) fn usage(self) -> &'static str {
        match self {
            Self::Classify => "ai.classify(input, labels [, instruction])",
            Self::Extract => "ai.extract(input, 'name TYPE, ...' [, instruction])",
            Self::Generate => "ai.generate(input, instruction)",
            Self::Filter => "ai.filter(input, condition)",
            Self::Score => "ai.score(input, rubric)",
            Self::Embed => "ai.embed(input)",
        }
    }

    pub(crate) fn name(self) -> &'static str {
        self.usage().split('(').next().unwrap_or_default()
    }

    /// The positional parameters, and how many of them are required.
    pub(crate) fn parameters(self) -> (&'static [&'static str], usize) {
        match self {
            Self::Classify => (&["input", "labels", "instruction"], 2),
            Self::Extract => (&["input", "fields", "instruction"], 2),
            Self::Generate => (&["input", "instruction"], 2),
            Self::Filter => (&["input", "condition"], 2),
            Self::Score => (&["input", "rubric"], 2),
            Self::Embed => (&["input"], 1),
        }
    }
}

/// What happens to a row whose own answer is unusable.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub(crate) enum OnError {
    #[default]
    Fail,
    Null,
    Reject,
}

/// A call, less its positional arguments.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Hash, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) function: Function,
    pub(crate) model: Option<String>,
    pub(crate) on_error: OnError,
    pub(crate) version: Option<String>,
    /// Whether it stands inside `ai.details`.
    pub(crate) details: bool,
}

impl Call {
    /// The call that `expr` is, with its positional arguments.
    pub(crate) fn read(expr: &Expr) -> Result<Option<(Self, Vec<Expr>)>> {
        let Some((marker, args)) = Marker::of(expr) else {
            return Ok(None);
        };
        let function = match marker {
            Marker::ModelCall(function) => function,
            Marker::Named => return Ok(None),
            Marker::Details => {
                let inner = args
                    .first()
                    .map(|inner| Self::read(&inner.clone().unalias()))
                    .transpose()?
                    .flatten()
                    .filter(|(call, _)| !call.details);
                let (call, args) = inner.ok_or_else(|| {
                    Error::invalid(
                        "ai.details takes a call of another ai function, such as \
                         ai.details(ai.filter(...))",
                    )
                })?;
                return Ok(Some((
                    Self {
                        details: true,
                        ..call
                    },
                    args,
                )));
            }
        };
        let (mut positional, mut named) = (Vec::new(), Vec::new());
        for argument in args {
            match Marker::of(argument) {
                Some((Marker::Named, [name, value])) => {
                    let constant = |expr: &Expr| {
                        expr.as_literal()
                            .filter(|value| !value.is_null())
                            .map(ToString::to_string)
                    };
                    let name = constant(name).unwrap_or_default();
                    let value = constant(value).ok_or_else(|| {
                        Error::invalid(format!("`{name}` must be a constant"))
                            .in_stage(function.name())
                    })?;
                    named.push((name, value));
                }
                _ => positional.push(argument.clone()),
            }
        }
        let call = Self::try_new(function, positional.len(), Options::try_new(named)?)
            .map_err(|error| error.in_stage(function.name()))?;
        Ok(Some((call, positional)))
    }

    fn try_new(function: Function, arguments: usize, mut named: Options) -> Result<Self> {
        let (parameters, required) = function.parameters();
        if !(required..=parameters.len()).contains(&arguments) {
            return Err(Error::invalid("wrong number of arguments").with_help(function.usage()));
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
            details: false,
        };
        named.finish()?;
        Ok(call)
    }
}

/// The fields of `ai.details`, around a value of `value_type`.
pub(crate) fn details_fields(value_type: DataType) -> Fields {
    let text = DataType::Utf8View;
    let fields = [
        ("value", value_type),
        ("error", text.clone()),
        ("key", text.clone()),
        ("model", text),
        ("tokens", DataType::Int64),
        ("cost", DataType::Float64),
        ("reused", DataType::Boolean),
    ];
    fields
        .into_iter()
        .map(|(name, data_type)| Field::new(name, data_type, true))
        .collect()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Marker {
    ModelCall(Function),
    Details,
    /// `ai_named('model', 'x')` stands for `model => 'x'`: DataFusion's own named arguments cannot
    /// be skipped.
    Named,
}

impl Marker {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Function::ALL
            .into_iter()
            .map(Self::ModelCall)
            .chain([Self::Details, Self::Named])
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::ModelCall(function) => function.name(),
            Self::Details => "ai.details",
            Self::Named => "ai.named",
        }
    }

    pub(crate) fn alias(self) -> String {
        self.name().replace('.', "_")
    }

    pub(crate) fn of(expr: &Expr) -> Option<(Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else {
            return None;
        };
        Some((
            call.func.inner().downcast_ref::<MarkerFunc>()?.marker,
            &call.args,
        ))
    }

    fn documentation(self) -> Option<Documentation> {
        let what = match self {
            Self::ModelCall(Function::Classify) => {
                "One of the labels: a list, or a map from label to description."
            }
            Self::ModelCall(Function::Extract) => {
                "A struct of these SQL types, with NULL for what the input does not state."
            }
            Self::ModelCall(Function::Generate) => "Text, written by the instruction.",
            Self::ModelCall(Function::Filter) => "Whether the condition holds for the input.",
            Self::ModelCall(Function::Score) => "A number from 0 to 1, by the rubric.",
            Self::ModelCall(Function::Embed) => "A list of REAL, which loads into pgvector.",
            Self::Details => {
                "A struct of the call's value, error, key, model, tokens, cost and reused."
            }
            Self::Named => return None,
        };
        let usage = if let Self::ModelCall(function) = self {
            function.usage()
        } else {
            "ai.details(call)"
        };
        Some(Documentation::builder(SECTION, what, usage).build())
    }

    pub(crate) fn udf(self) -> Arc<ScalarUDF> {
        // Volatile, so that DataFusion neither folds a call nor copies it into a scan.
        Arc::new(
            MarkerFunc {
                marker: self,
                aliases: [self.alias()],
                documentation: self.documentation(),
                signature: Signature::variadic_any(Volatility::Volatile),
            }
            .into(),
        )
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct MarkerFunc {
    marker: Marker,
    aliases: [String; 1],
    documentation: Option<Documentation>,
    signature: Signature,
}

impl MarkerFunc {
    fn unplanned<T>(&self) -> DfResult<T> {
        Err(
            Error::invalid(format!("{} cannot be used here", self.name()))
                .with_help("call it in the select list of a subquery, and use its column")
                .into(),
        )
    }
}

impl ScalarUDFImpl for MarkerFunc {
    fn name(&self) -> &str {
        self.marker.name()
    }

    fn aliases(&self) -> &[String] {
        &self.aliases
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.documentation.as_ref()
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        self.unplanned()
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> DfResult<FieldRef> {
        let data_type = match self.marker {
            Marker::ModelCall(Function::Classify | Function::Generate) | Marker::Named => {
                DataType::Utf8View
            }
            Marker::ModelCall(Function::Filter) => DataType::Boolean,
            Marker::ModelCall(Function::Score) => DataType::Float64,
            Marker::ModelCall(Function::Embed) => DataType::new_list(DataType::Float32, true),
            Marker::ModelCall(Function::Extract) => {
                let fields = args
                    .scalar_arguments
                    .get(1)
                    .copied()
                    .flatten()
                    .and_then(|fields| fields.try_as_str().flatten());
                let fields = fields.ok_or_else(|| {
                    Error::invalid("the fields of ai.extract must be a string literal")
                        .with_help(Function::Extract.usage())
                })?;
                DataType::Struct(parse_fields(fields)?)
            }
            Marker::Details => DataType::Struct(details_fields(
                args.arg_fields
                    .first()
                    .map_or(DataType::Null, |call| call.data_type().clone()),
            )),
        };
        Ok(Arc::new(Field::new(self.name(), data_type, true)))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        self.unplanned()
    }
}
