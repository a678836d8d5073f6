//! The computations whose results differ from those of pramen's first version.
//!
//! Users store ids and model answers that were made from such results. To find those uses, a query
//! is bound once more with [`Tracing::Marks`], which wraps each such computation in a [`MarkFunc`].
//! That plan is only read, and never run.

mod detect;
mod kinds;
mod mark;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::kernels::cmp;
use datafusion::arrow::datatypes::DataType;
use datafusion::functions::{math, string, unicode};
use datafusion::logical_expr::{Expr, cast};
use datafusion::sql::sqlparser::tokenizer::Location;

pub(crate) use self::kinds::Change;
pub(crate) use self::mark::MarkFunc;
use super::{Call, Overload, Param, Registry, Resolver, Returns};
use crate::Result;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

/// The function that gives its first argument, and fails where that differs from its second.
const UNCHANGED: &str = "unchanged";

/// What a [`Resolver`] does about changed computations.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Tracing {
    #[default]
    Off,
    Marks,
    /// Those at these places, whose result changes only for rare values, fail at such a value.
    Checks(Vec<Option<Location>>),
}

/// `value` without its mark, if `is_undone` holds for the change in it.
fn without_mark(value: Typed, is_undone: impl Fn(Change) -> bool) -> Typed {
    match MarkFunc::of(&value.expr) {
        Some((mark, marked)) if mark.change.is_some_and(is_undone) => {
            Typed::new(marked.clone(), value.ty.clone())
        }
        _ => value,
    }
}

impl Resolver {
    /// What `make` makes of `value`, as a cast to `to`, traced.
    pub(super) fn traced_cast(
        &self,
        value: Typed,
        to: &Type,
        make: impl Fn(Typed, &Type) -> Result<Typed>,
    ) -> Result<Typed> {
        if self.tracing == Tracing::Off {
            return make(value, to);
        }
        let value = without_mark(value, |change| {
            change == Change::DateAndInterval && *to == Type::Date
        });
        let Some(change) = Change::of_cast(&value, to) else {
            return make(value, to);
        };
        let old = || make(make(value.clone(), &Type::Timestamptz)?, to);
        self.traced(make(value.clone(), to)?, change, old)
    }

    /// `normal`, the normal form of a value of type `own`, traced. That of a timestamp is in UTC.
    pub(super) fn traced_form(&self, normal: Typed, own: &DataType) -> Typed {
        let is_utc = |zone: &str| matches!(zone, "UTC" | "+00:00" | "Etc/UTC" | "Z");
        match own {
            DataType::Timestamp(_, Some(zone))
                if self.tracing == Tracing::Marks && !is_utc(zone) =>
            {
                MarkFunc::wrap(normal, Some(Change::FileZone), self.location.get())
            }
            _ => normal,
        }
    }

    /// What `make` makes of `args`, as a call of `name`, traced.
    pub(super) fn traced_call(
        &self,
        name: &str,
        args: Vec<Typed>,
        make: impl Fn(Vec<Typed>) -> Result<Typed>,
    ) -> Result<Typed> {
        if self.tracing == Tracing::Off {
            return make(args);
        }
        let unmarked = |arg| without_mark(arg, |change| change.is_undone_by(name));
        let args: Vec<Typed> = args.into_iter().map(unmarked).collect();
        let mut result = make(args.clone())?;
        // The arguments have been cast by now, which may have marked them.
        if let Expr::ScalarFunction(call) = &mut result.expr {
            for arg in &mut call.args {
                *arg = unmarked(Typed::new(arg.clone(), Type::Unknown)).expr;
            }
        }
        if name == "format" && self.tracing == Tracing::Marks {
            return Ok(MarkFunc::wrap(result, None, None));
        }
        let Some(change) = Change::of_call(name, &args, &result.ty) else {
            return Ok(result);
        };
        let ty = result.ty.clone();
        let old = || {
            let function = match name {
                "upper" => string::upper(),
                "lower" => string::lower(),
                "initcap" => unicode::initcap(),
                _ => math::round(),
            };
            let args = args.iter().map(|arg| arg.expr.clone()).collect();
            Ok(Typed::new(cast(function.call(args), ty.data_type()), ty))
        };
        self.traced(result, change, old)
    }

    /// `result`, which has undergone `change`, with a mark or a check. For a change that is rare,
    /// `old` makes the first version's result.
    fn traced(
        &self,
        result: Typed,
        change: Change,
        old: impl FnOnce() -> Result<Typed>,
    ) -> Result<Typed> {
        let location = self.location.get();
        match &self.tracing {
            Tracing::Marks => Ok(MarkFunc::wrap(result, Some(change), location)),
            // A volatile value has no id that could be stored.
            Tracing::Checks(places)
                if change.is_rare() && places.contains(&location) && !result.expr.is_volatile() =>
            {
                let ty = result.ty.clone();
                self.kernel_call(UNCHANGED, 0, vec![result, old()?], ty)
            }
            _ => Ok(result),
        }
    }
}

pub(super) fn register(registry: &mut Registry) {
    let any = Returns::Is(Type::Unknown);
    let kernel = Overload::kernel([Param::Any, Param::Any], any, unchanged);
    registry.internal(UNCHANGED).add(kernel);
}

fn unchanged(call: &Call) -> Result<ArrayRef> {
    let new = call.column(0)?;
    if cmp::distinct(&new, &call.column(1)?)?.true_count() == 0 {
        return Ok(new);
    }
    let change = match new.data_type() {
        DataType::Float64 => Change::Half,
        DataType::Timestamp(..) => Change::Offset,
        _ => Change::LetterCase,
    };
    Err(change.id_error())
}
