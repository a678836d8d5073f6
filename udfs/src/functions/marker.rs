//! The `ai.*` functions as DataFusion sees them. They are markers: the planner replaces each call
//! with a step of its own, and none is ever evaluated here.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result as DfResult;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility,
};
use pramen_core::Error;

use super::{Function, SECTION, details};

/// A scalar function that only marks a place in an expression for the planner.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Marker {
    /// A function that asks a model.
    Function(Function),
    /// `ai.details`, around one of those.
    Details,
    /// `ai_named('model', 'x')` stands for `model => 'x'`: DataFusion's own named arguments cannot
    /// be skipped.
    Named,
}

impl Marker {
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let functions = Function::ALL.iter().copied().map(Self::Function);
        functions.chain([Self::Details, Self::Named])
    }

    /// The name that users write, such as `ai.classify`.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Function(function) => function.name(),
            Self::Details => details::NAME,
            Self::Named => "ai.named",
        }
    }

    /// The name as one word, such as `ai_classify`, which any SQL parser takes.
    pub(crate) fn alias(self) -> String {
        self.name().replace('.', "_")
    }

    /// The marker that `expr` calls, if any, with its arguments.
    pub(crate) fn of(expr: &Expr) -> Option<(Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else {
            return None;
        };
        let func = call.func.inner().downcast_ref::<MarkerFunc>()?;
        Some((func.marker, &call.args))
    }

    fn documentation(self) -> Option<Documentation> {
        let builder = match self {
            Self::Function(function) => {
                let definition = function.definition();
                Documentation::builder(SECTION, definition.description, definition.usage)
            }
            Self::Details => Documentation::builder(SECTION, details::DESCRIPTION, details::USAGE),
            Self::Named => return None,
        };
        Some(builder.build())
    }

    /// The function to register with DataFusion.
    pub(super) fn udf(self) -> Arc<ScalarUDF> {
        let func = MarkerFunc {
            marker: self,
            aliases: [self.alias()],
            documentation: self.documentation(),
            // Volatile, so that DataFusion neither folds a call nor copies it into a scan.
            signature: Signature::variadic_any(Volatility::Volatile),
        };
        Arc::new(func.into())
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
    /// The error for a call in a place where the planner did not replace it.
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
            Marker::Function(function) => function.return_type(args.scalar_arguments)?,
            Marker::Details => {
                let call = args.arg_fields.first();
                let value_type = call.map_or(DataType::Null, |call| call.data_type().clone());
                DataType::Struct(details::fields(value_type))
            }
            Marker::Named => DataType::Utf8View,
        };
        Ok(Arc::new(Field::new(self.name(), data_type, true)))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        self.unplanned()
    }
}
