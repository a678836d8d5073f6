//! Subqueries, lateral joins and shared WITH queries, and the optimizer that runs after them.
//!
//! DataFusion can run a subquery only as a join, and its own rewriting is wrong around NULLs, empty
//! groups and limits. So subqueries are turned into joins here, the innermost first:
//!
//! - [`decorrelate`](mod@decorrelate) finds them in a plan, and [`scalar`] and [`predicate`] give
//!   each kind its meaning. [`lateral`] does the same for `LATERAL`.
//! - [`flatten`] and [`combine`] bring a subquery into the one form of [`flat`], in which the
//!   columns of the [`outer`] query are only in conditions and results.
//! - [`shared`](mod@shared) and [`shared_exec`] evaluate a plan once for several readers.
//! - [`optimizer`] chooses the rules that DataFusion then applies, and where a [`barrier_exec`]
//!   keeps them from going wrong.

mod barrier_exec;
mod combine;
mod decorrelate;
mod flat;
mod flatten;
mod keyed_rows;
mod lateral;
mod optimizer;
mod outer;
mod predicate;
mod row_number_exec;
mod scalar;
mod shared;
mod shared_exec;
mod shared_node;
mod single_row;
mod steps;
mod volatility;

#[cfg(feature = "cluster")]
pub(crate) use self::barrier_exec::BarrierExec;
pub(crate) use self::decorrelate::{decorrelate, lateral_join};
pub(crate) use self::keyed_rows::KeyedRows;
pub(crate) use self::optimizer::collects_for_model;
pub(crate) use self::optimizer::{can_fail, configure};
pub(crate) use self::outer::{is_domain, outer_references};
#[cfg(feature = "cluster")]
pub(crate) use self::row_number_exec::RowNumberExec;
pub(crate) use self::shared::shared;
#[cfg(feature = "cluster")]
pub(crate) use self::shared_exec::SharedExec;
pub(crate) use self::shared_node::{is_shared, unshared};
pub(crate) use self::steps::{is_limit, project_as};
pub(crate) use self::volatility::{has_random, is_random, is_repeatable};
