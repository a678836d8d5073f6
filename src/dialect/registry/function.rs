//! A function: its name, its documentation and its overloads.

use std::fmt;

use datafusion::arrow::array::ArrayRef;
use datafusion::logical_expr::Volatility;

use super::{AggregateCall, Registry, Resolver};
use crate::dialect::typed::{Typed, scalar_at};
use crate::dialect::types::Type;
use crate::{Error, Result};

/// Computes a batch of results.
pub(crate) type Kernel = fn(&Call) -> Result<ArrayRef>;

/// Makes an expression of a call, out of other calls.
pub(crate) type Rewrite = fn(&Resolver, Vec<Typed>) -> Result<Typed>;

/// Makes an expression of a call of an aggregate or a window function.
pub(crate) type AggregateRewrite = fn(&Resolver, &AggregateCall, Vec<Typed>) -> Result<Typed>;

/// All the overloads that have one name.
#[derive(Debug)]
pub(crate) struct Function {
    pub(crate) name: &'static str,
    /// One line for the reference.
    pub(crate) summary: &'static str,
    pub(crate) kind: FunctionKind,
    pub(crate) overloads: Vec<Overload>,
    pub(super) is_public: bool,
    pub(super) volatility: Volatility,
    /// Its result depends on how many zeros a `numeric` argument ends in.
    pub(super) shows_scale: bool,
    /// Its result depends on which characters are letters, or on their case.
    pub(super) follows_locale: bool,
}

/// How the rows of a function's result stand to those of its arguments.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum FunctionKind {
    Scalar,
    /// Its overloads give an array, and each element is a row. In `FROM`, the fields of a record
    /// are columns. Any other element is one column, which is `column` or has the function's name.
    SetReturning {
        column: Option<&'static str>,
    },
    Aggregate,
    /// An aggregate that takes `WITHIN GROUP`, whose expressions follow its other arguments.
    OrderedSet,
    /// It needs `OVER`.
    Window,
}

impl Function {
    pub(super) fn new(name: &'static str) -> Self {
        Self {
            name,
            summary: "",
            kind: FunctionKind::Scalar,
            overloads: Vec::new(),
            is_public: false,
            volatility: Volatility::Immutable,
            shows_scale: false,
            follows_locale: false,
        }
    }

    pub(crate) fn is_operator(&self) -> bool {
        !self.name.starts_with(char::is_alphabetic)
    }

    /// Each way to call it, as messages show that.
    pub(crate) fn forms(&self) -> Vec<String> {
        let mut forms = Vec::new();
        for overload in self.overloads.iter().filter(|own| !own.is_refused()) {
            let mut params: Vec<String> = overload.params.iter().map(Param::to_string).collect();
            if overload.is_variadic {
                params.push("...".to_owned());
            }
            let form = describe(self.name, &params);
            if !forms.contains(&form) {
                forms.push(form);
            }
        }
        forms
    }

    /// Adds an overload. Of those that fit a call equally well, the first is taken.
    pub(crate) fn add(&mut self, overload: Overload) -> &mut Self {
        self.overloads.push(overload);
        self
    }

    pub(crate) fn with_kind(&mut self, kind: FunctionKind) -> &mut Self {
        self.kind = kind;
        self
    }

    /// Only a call of an immutable function is computed while it is bound.
    pub(crate) fn with_volatility(&mut self, volatility: Volatility) -> &mut Self {
        self.volatility = volatility;
        self
    }

    /// Says that its result tells `1.0` from `1.00`. That goes without saying for text and JSON.
    pub(crate) fn showing_scale(&mut self) -> &mut Self {
        self.shows_scale = true;
        self
    }

    /// Says that its result would be another under `COLLATE "C"`, which knows only ASCII letters.
    pub(crate) fn following_locale(&mut self) -> &mut Self {
        self.follows_locale = true;
        self
    }
}

/// A call as messages show it: `left(text, date)`, or `date * date`.
pub(super) fn describe(name: &str, operands: &[impl ToString]) -> String {
    let operands: Vec<String> = operands.iter().map(ToString::to_string).collect();
    match &operands[..] {
        _ if name.starts_with(char::is_alphabetic) => format!("{name}({})", operands.join(", ")),
        [left, right] => format!("{left} {name} {right}"),
        _ => format!("{name} {}", operands.join(" ")),
    }
}

/// What an argument must be. It is cast to that before the overload gets it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Param {
    /// For [`Type::Numeric`], a rewrite gets a [`Type::Decimal`] where the scale is known, and a
    /// kernel never does. A [`Type::Decimal`] here stands for any decimal, which is left as it is.
    Is(Type),
    /// Any type. A quoted literal is text.
    Any,
    /// Any type but an array. A quoted literal is text.
    NonArray,
    /// Any type, for a rewrite that gives a quoted literal its type itself.
    Written,
    /// The one type that all the `Element`s, and the elements of all the `Array`s, are cast to.
    Element,
    /// An array of the `Element` type, with any number of dimensions.
    Array,
    /// Any record.
    Record,
}

impl From<Type> for Param {
    fn from(ty: Type) -> Self {
        Self::Is(ty)
    }
}

impl fmt::Display for Param {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Is(ty) => ty.fmt(out),
            Self::Any | Self::NonArray | Self::Written => out.write_str("any"),
            Self::Element => out.write_str("element"),
            Self::Array => out.write_str("array"),
            Self::Record => out.write_str("record"),
        }
    }
}

/// The type of a kernel's result.
#[derive(Debug, Clone)]
pub(crate) enum Returns {
    Is(Type),
    /// It follows from the arguments, once they are cast.
    From(fn(&[Typed]) -> Result<Type>),
}

#[derive(Debug, Clone)]
pub(super) enum Body {
    Kernel(Returns, Kernel),
    Rewrite(Rewrite),
    Aggregate(AggregateRewrite),
    /// PostgreSQL has the overload and we do not. This is what to write instead.
    Refused(&'static str),
}

/// One list of parameters, and what a call with them means.
#[derive(Debug, Clone)]
pub(crate) struct Overload {
    pub(crate) params: Vec<Param>,
    pub(super) body: Body,
    /// The last parameter may be repeated.
    pub(crate) is_variadic: bool,
    /// The names of all the parameters, for `name => value`; or none.
    pub(super) names: &'static [&'static str],
    /// The last parameters may be left out, and are then these quoted literals.
    pub(crate) defaults: &'static [&'static str],
    /// PostgreSQL does not have it, so it is taken only if none of PostgreSQL's fits.
    pub(crate) is_extension: bool,
}

impl Overload {
    fn new(params: impl IntoIterator<Item = impl Into<Param>>, body: Body) -> Self {
        Self {
            params: params.into_iter().map(Into::into).collect(),
            body,
            is_variadic: false,
            names: &[],
            defaults: &[],
            is_extension: false,
        }
    }

    /// An overload that works on whole arrays. [`scalar!`](super::scalar) makes most of them.
    pub(crate) fn kernel(
        params: impl IntoIterator<Item = impl Into<Param>>,
        returns: Returns,
        kernel: Kernel,
    ) -> Self {
        Self::new(params, Body::Kernel(returns, kernel))
    }

    /// An overload that stands for another expression. That must not repeat an argument, which may
    /// be volatile or large.
    pub(crate) fn rewrite(
        params: impl IntoIterator<Item = impl Into<Param>>,
        rewrite: Rewrite,
    ) -> Self {
        Self::new(params, Body::Rewrite(rewrite))
    }

    /// An overload of an aggregate or a window function.
    pub(crate) fn aggregate(
        params: impl IntoIterator<Item = impl Into<Param>>,
        rewrite: AggregateRewrite,
    ) -> Self {
        Self::new(params, Body::Aggregate(rewrite))
    }

    /// An overload of PostgreSQL's that is not supported, so that no other is taken in its place.
    pub(crate) fn refused(
        params: impl IntoIterator<Item = impl Into<Param>>,
        help: &'static str,
    ) -> Self {
        Self::new(params, Body::Refused(help))
    }

    pub(crate) fn variadic(mut self) -> Self {
        self.is_variadic = true;
        self
    }

    pub(crate) fn named(mut self, names: &'static [&'static str]) -> Self {
        self.names = names;
        self
    }

    pub(crate) fn with_defaults(mut self, defaults: &'static [&'static str]) -> Self {
        self.defaults = defaults;
        self
    }

    pub(crate) fn extension(mut self) -> Self {
        self.is_extension = true;
        self
    }

    /// Has the type of a kernel's result follow from its arguments.
    pub(crate) fn returning(mut self, rule: fn(&[Typed]) -> Result<Type>) -> Self {
        if let Body::Kernel(returns, _) = &mut self.body {
            *returns = Returns::From(rule);
        }
        self
    }

    pub(crate) fn is_refused(&self) -> bool {
        matches!(self.body, Body::Refused(_))
    }

    /// The type of its result, if that is always the same.
    pub(crate) fn result(&self) -> Option<&Type> {
        match &self.body {
            Body::Kernel(Returns::Is(ty), _) => Some(ty),
            _ => None,
        }
    }

    pub(crate) fn as_kernel(&self) -> Result<Kernel> {
        match self.body {
            Body::Kernel(_, kernel) => Ok(kernel),
            _ => Err(Error::internal("an overload was taken for a kernel")),
        }
    }
}

/// What a kernel is given for one batch.
pub(crate) struct Call<'a> {
    /// Each has `rows` values, or just one that stands for every row.
    pub(crate) args: &'a [ArrayRef],
    /// The type of each argument.
    pub(crate) types: &'a [Type],
    pub(crate) result: &'a Type,
    /// How many values the result must have.
    pub(crate) rows: usize,
    /// Casts, prints and orders values of any type.
    pub(crate) registry: &'static Registry,
}

impl Call<'_> {
    /// The argument at `index`, which may have one value for all rows.
    pub(crate) fn arg(&self, index: usize) -> Result<&ArrayRef> {
        self.args.get(index).ok_or_else(missing_argument)
    }

    /// The type of the argument at `index`.
    pub(crate) fn type_of(&self, index: usize) -> Result<&Type> {
        self.types.get(index).ok_or_else(missing_argument)
    }

    /// The argument at `index`, with a value for each row.
    pub(crate) fn column(&self, index: usize) -> Result<ArrayRef> {
        let array = self.arg(index)?;
        if array.len() == self.rows {
            return Ok(ArrayRef::clone(array));
        }
        Ok(scalar_at(array, 0)?.to_array_of_size(self.rows)?)
    }
}

fn missing_argument() -> Error {
    Error::internal("a kernel lacks an argument")
}
