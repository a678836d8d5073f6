//! The table of functions, operators and casts, and the choice among them.
//!
//! | Module | Owns |
//! |---|---|
//! | [`function`] | what a function is: its name, its documentation and its overloads |
//! | [`kernel`] | [`scalar!`], which makes a vectorised overload from code for one row |
//! | [`aggregate`] | the clauses of a call of an aggregate or a window function |
//! | [`resolver`] | from a name and typed arguments to an expression |
//! | [`overloads`] | which overload fits the arguments best |
//! | [`coercion`] | which casts may be left unwritten, and which type holds several others |
//! | [`cast`], [`compare`] | casts and comparisons as expressions |
//! | [`convert`] | casts, text and sort keys of arrays, for the kernels that take any type |
//! | [`changes`] | which computations give what they gave in the first version |
//! | [`udf`] | a kernel as DataFusion calls it |

mod aggregate;
mod cast;
mod changes;
mod coercion;
mod compare;
mod convert;
mod function;
pub(super) mod kernel;
mod overloads;
mod resolver;
mod udf;

use std::cell::Cell;
use std::collections::BTreeMap;

use datafusion::sql::sqlparser::tokenizer::Location;

pub(crate) use self::aggregate::{AggregateCall, GroupedRows, SortItem, Window, list_field};
pub(crate) use self::changes::{
    Change, Evidence, Finding, JSONB_PATH, MarkFunc, Operation, Place, Tracing, Witness,
    is_checked_cast, without_constant_mark,
};
pub(crate) use self::convert::{compact, with_elements};
pub(crate) use self::function::{Call, Function, FunctionKind, Overload, Param, Returns};
pub(crate) use self::kernel::scalar;
pub(crate) use self::udf::KernelFunc;
use super::types::Type;

/// The function whose overloads are the casts.
const CAST: &str = "cast";

/// The function whose overloads give the sort keys.
pub(super) const SORT_KEY: &str = "sort_key";

/// The function that carries out any cast, from the type of its argument to that of its result.
pub(super) const CONVERT: &str = "convert_to_type";

/// The function that makes one of PostgreSQL's row values.
pub(super) const MAKE_ROW: &str = "make_record";

/// The function that makes one of DataFusion's structs.
pub(super) const MAKE_STRUCT: &str = "make_struct";

/// In the metadata of a constant sort key, the text of the value that it is the key of.
pub(super) const ORIGINAL_KEY: &str = "pramen.key_of";
/// The aggregate under all those whose result shows the order of their rows.
pub(crate) const COLLECTING_AGGREGATE: &str = "collect_values";

/// Makes the expressions of one query.
///
/// Where numbers of different scales meet, as in `coalesce(price, 0)`, they get the larger scale,
/// which is fast. That shows only if a number becomes text. A query that does both is bound again
/// with `keeps_scales`, and each value then keeps its own scale, as in PostgreSQL.
pub(crate) struct Resolver {
    pub(crate) registry: &'static Registry,
    /// The instant of the run, in microseconds since 1970.
    pub(crate) now: i64,
    pub(crate) tracing: Tracing,
    keeps_scales: bool,
    has_added_zeros: Cell<bool>,
    shows_scale: Cell<bool>,
    /// Some value that has been bound has `COLLATE "C"`.
    has_ascii_collation: Cell<bool>,
    /// Where the expression that is being bound starts.
    location: Cell<Option<Location>>,
}

/// Every function, operator and cast of the dialect.
#[derive(Debug, Default)]
pub(crate) struct Registry {
    functions: BTreeMap<&'static str, Function>,
}

impl Registry {
    /// The function that SQL calls by `name`. The first `summary` that it is given goes into the
    /// reference; a file that only adds overloads may give an empty one.
    pub(crate) fn function(&mut self, name: &'static str, summary: &'static str) -> &mut Function {
        let function = self.internal(name);
        function.is_public = true;
        if function.summary.is_empty() {
            function.summary = summary;
        }
        function
    }

    /// The operator `symbol`. Its prefix form is an overload with one parameter.
    pub(crate) fn operator(&mut self, symbol: &'static str) -> &mut Function {
        self.function(symbol, "")
    }

    /// A function that only rewrites and the binder call. SQL cannot name it.
    pub(crate) fn internal(&mut self, name: &'static str) -> &mut Function {
        self.functions
            .entry(name)
            .or_insert_with(|| Function::new(name))
    }

    /// Adds a cast: a kernel from its one parameter to its result. A cast from [`Type::Text`] is
    /// the type's parser, and a cast to it is its printer.
    pub(crate) fn cast(&mut self, kernel: Overload) -> &mut Self {
        self.internal(CAST).add(kernel);
        self
    }

    /// Adds the sort key of a type whose values Arrow does not order or equate as PostgreSQL does.
    /// The kernel's results must be ordered and equal just as its arguments are.
    pub(crate) fn sort_key(&mut self, kernel: Overload) -> &mut Self {
        self.internal(SORT_KEY).add(kernel);
        self
    }

    /// The function or operator `name`, if SQL can call it.
    pub(crate) fn public(&self, name: &str) -> Option<&Function> {
        self.functions
            .get(name)
            .filter(|function| function.is_public)
    }

    /// The functions and operators that SQL can call, by name.
    pub(crate) fn all_public(&self) -> impl Iterator<Item = &Function> {
        self.functions
            .values()
            .filter(|function| function.is_public)
    }

    /// The overload of the internal function `name` for a value of type `from`, and its position.
    /// With `to`, its result must be of that kind too.
    fn by_kind(&self, name: &str, from: &Type, to: Option<&Type>) -> Option<(usize, &Overload)> {
        let same_kind = |a: &Type, b: &Type| std::mem::discriminant(a) == std::mem::discriminant(b);
        let overloads = &self.functions.get(name)?.overloads;
        overloads.iter().enumerate().find(|(_, overload)| {
            let takes = matches!(&overload.params[..], [Param::Is(own)] if same_kind(own, from));
            let gives = to.is_none_or(|to| overload.result().is_some_and(|own| same_kind(own, to)));
            takes && gives
        })
    }
}
