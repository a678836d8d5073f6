//! From a function's name and its typed arguments to an expression.

use std::cell::Cell;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{ScalarUDF, Volatility, col, lit};
use datafusion::sql::sqlparser::tokenizer::Location;

use super::coercion::ignoring_case;
use super::function::{Body, Function, Param, Returns, describe};
use super::overloads::{Candidate, choose};
use super::{AggregateCall, KernelFunc, Registry, Resolver, Tracing};
use crate::dialect::typed::{Typed, scalar_at};
use crate::dialect::types::Type;
use crate::{Error, Result};

/// The operators that compute in 64 bits if an operand is a [`Type::WideInt4`].
const WIDE_OPERATORS: [&str; 5] = ["+", "-", "*", "/", "%"];

/// The most overloads that an error lists.
const MAX_LISTED_OVERLOADS: usize = 6;

impl Resolver {
    pub(crate) fn new(registry: &'static Registry, now: i64, keeps_scales: bool) -> Self {
        Self {
            registry,
            now,
            tracing: Tracing::Off,
            keeps_scales,
            has_added_zeros: Cell::new(false),
            shows_scale: Cell::new(false),
            has_ascii_collation: Cell::new(false),
            location: Cell::new(None),
        }
    }

    /// Has the errors of the next calls point at `location`, and returns the one before.
    pub(crate) fn set_location(&self, location: Option<Location>) -> Option<Location> {
        self.location.replace(location)
    }

    /// Notes that a value of type `ty` becomes text.
    pub(crate) fn note_printed(&self, ty: &Type) {
        if ty.contains(Type::is_numeric) {
            self.shows_scale.set(true);
        }
    }

    /// Notes a `COLLATE "C"`. Types do not carry it, so any later call may get a value that has it.
    pub(crate) fn note_ascii_collation(&self) {
        self.has_ascii_collation.set(true);
    }

    /// Whether the query may print zeros that PostgreSQL would not.
    pub(crate) fn needs_own_scales(&self) -> bool {
        self.has_added_zeros.get() && self.shows_scale.get()
    }

    /// A call of the function or the operator `name`, which may be an internal one.
    pub(crate) fn call(&self, name: &str, args: impl Into<Vec<Typed>>) -> Result<Typed> {
        self.call_named(name, args.into(), &[], None)
    }

    /// A call of the aggregate or the window function `name`.
    pub(crate) fn aggregate(
        &self,
        name: &str,
        clauses: &AggregateCall,
        args: impl Into<Vec<Typed>>,
    ) -> Result<Typed> {
        self.call_named(name, args.into(), &[], Some(clauses))
    }

    /// A call whose last arguments have `names`.
    pub(crate) fn call_named(
        &self,
        name: &str,
        args: Vec<Typed>,
        names: &[String],
        clauses: Option<&AggregateCall>,
    ) -> Result<Typed> {
        let args = self.normalize_all(args)?;
        let types: Vec<Type> = args.iter().map(|arg| arg.ty.clone()).collect();
        if WIDE_OPERATORS.contains(&name) && is_wide_arithmetic(&types) {
            let args = args.into_iter().map(|arg| self.cast(arg, &Type::Int8));
            let result = self.call(name, args.collect::<Result<Vec<_>>>()?)?;
            return Ok(Typed::new(result.expr, Type::WideInt4));
        }

        let name = match types.first() {
            Some(Type::Server(own)) if own.ignores_case() => {
                ignoring_case(name).ok_or_else(|| {
                    Error::invalid(format!("{name} of a citext is not supported"))
                        .with_help("write lower(x) to ignore case, or x::text to heed it")
                })?
            }
            _ => name,
        };
        let function = self.registry.functions.get(name);
        let Some((function, chosen)) =
            function.and_then(|function| Some((function, choose(function, &types, names)?)))
        else {
            return Err(no_overload(name, function, &types));
        };
        if function.follows_locale && self.has_ascii_collation.get() {
            let message =
                "changing case or matching a pattern after COLLATE \"C\" is not supported";
            return Err(
                Error::invalid(message).with_help("leave COLLATE out: text sorts by its bytes")
            );
        }
        let args = self.arguments(&chosen, args)?;
        let result = match (&chosen.overload.body, clauses) {
            (Body::Kernel(returns, _), _) => {
                let result = match returns {
                    Returns::Is(ty) => ty.clone(),
                    Returns::From(rule) => rule(&args)?,
                };
                self.tighten(self.kernel_call(function.name, chosen.index, args, result)?)
            }
            (Body::Rewrite(rewrite), _) => rewrite(self, args)?,
            (Body::Aggregate(rewrite), Some(clauses)) => {
                rewrite(self, &self.with_distinct_keys(clauses, &args)?, args)?
            }
            (Body::Aggregate(_), None) => {
                return Err(Error::internal(format!("{name} was called as a scalar")));
            }
            (Body::Refused(help), _) => {
                let message = format!("{} is not supported", describe(name, &types));
                return Err(Error::invalid(message).with_help(help));
            }
        };
        if function.shows_scale || result.ty.contains(|ty| ty.is_string() || ty.is_json()) {
            for ty in &types {
                self.note_printed(ty);
            }
        }
        Ok(result)
    }

    /// `args` in the order of the parameters, with the defaults, and each cast to its parameter.
    fn arguments(&self, chosen: &Candidate, args: Vec<Typed>) -> Result<Vec<Typed>> {
        let overload = chosen.overload;
        let mut placed: Vec<(usize, Typed)> = chosen.positions.iter().copied().zip(args).collect();
        let required = overload.params.len() - overload.defaults.len();
        for (position, default) in (required..).zip(overload.defaults) {
            if !chosen.positions.contains(&position) {
                placed.push((position, Typed::quoted(*default)));
            }
        }
        placed.sort_by_key(|(position, _)| *position);

        let of_kind = |kind: Param| {
            let fitting = placed.iter().filter(|(at, _)| overload.params[*at] == kind);
            fitting.map(|(_, arg)| arg.clone()).collect::<Vec<_>>()
        };
        let element = self.element_type(&of_kind(Param::Array), of_kind(Param::Element))?;

        let is_kernel = matches!(overload.body, Body::Kernel(..));
        let cast = |(position, arg): (usize, Typed)| match &overload.params[position] {
            Param::Is(Type::Decimal { .. }) | Param::Record | Param::Written => Ok(arg),
            Param::Is(Type::Numeric) if !is_kernel => self.as_numeric(arg),
            Param::Is(ty) => self.cast(arg, ty),
            Param::Any | Param::NonArray => self.known(arg),
            Param::Element => self.widen(arg, &element),
            Param::Array => {
                let ty = Type::array_with(arg.dimensions().unwrap_or(1), element.clone());
                self.widen(arg, &ty)
            }
        };
        placed.into_iter().map(cast).collect()
    }

    /// The type that holds all `elements`, and those of all `arrays`.
    fn element_type(&self, arrays: &[Typed], mut elements: Vec<Typed>) -> Result<Type> {
        for array in arrays.iter().filter(|array| array.ty != Type::Unknown) {
            // It is not a constant, so all the digits of its type count.
            elements.push(Typed::new(col("element"), array.ty.innermost().clone()));
        }
        let is_quoted = |array: &Typed| array.ty == Type::Unknown && !array.is_null();
        Ok(match self.common_type_of(&mut elements, "the arguments")? {
            Type::Decimal { .. } if arrays.iter().any(is_quoted) => Type::Numeric,
            // A list of lists must not become an array of two dimensions.
            list @ Type::Array(_) if !arrays.is_empty() => Type::other(&list.field("")),
            element => element,
        })
    }

    /// A call of one kernel, or its result if that is known already.
    pub(super) fn kernel_call(
        &self,
        name: &str,
        overload: usize,
        args: Vec<Typed>,
        result: Type,
    ) -> Result<Typed> {
        let types = args.iter().map(|arg| arg.ty.stored()).collect();
        let mut kernel =
            KernelFunc::try_new(self.registry, name, overload, types, result.stored())?;
        kernel.location = self.location.get();
        // A call that fails is left for the rows, of which none may reach it.
        if let Some(Ok(value)) = self.fold(&kernel, &args) {
            return Ok(Typed::new(lit(value), result));
        }
        let args = args.into_iter().map(|arg| arg.expr).collect();
        Ok(Typed::new(ScalarUDF::from(kernel).call(args), result))
    }

    /// The result of `kernel`, if it is immutable and `args` are constants.
    fn fold(&self, kernel: &KernelFunc, args: &[Typed]) -> Option<Result<ScalarValue>> {
        if self.registry.functions.get(kernel.name)?.volatility != Volatility::Immutable {
            return None;
        }
        let arrays = args.iter().map(|arg| arg.constant()?.to_array().ok());
        let result = kernel.run(&arrays.collect::<Option<Vec<_>>>()?, 1);
        Some(result.and_then(|array| Ok(scalar_at(&array, 0)?)))
    }
}

/// Whether all the operands are `integer`s at most, and one is held in 64 bits.
fn is_wide_arithmetic(types: &[Type]) -> bool {
    types.contains(&Type::WideInt4)
        && types
            .iter()
            .all(|ty| matches!(ty, Type::Int2 | Type::Int4 | Type::WideInt4 | Type::Unknown))
}

fn no_overload(name: &str, function: Option<&Function>, types: &[Type]) -> Error {
    let is_function = name.starts_with(char::is_alphabetic);
    let kind = if is_function { "function" } else { "operator" };
    let error = Error::invalid(format!("there is no {kind} {}", describe(name, types)));
    let forms = function.map(Function::forms).unwrap_or_default();
    match forms.len() {
        0 => error.with_help("the reference lists the operators; or use postgres_query()"),
        1..=MAX_LISTED_OVERLOADS => {
            error.with_help(format!("cast the values to fit {}", forms.join(" or ")))
        }
        _ => error.with_help("cast the values to types that it takes, as in x::numeric"),
    }
}
