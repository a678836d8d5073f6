//! Functions of our own, one to a file. They are not registered for SQL: the rules put them into
//! plans.

pub(super) mod checked_arithmetic;
pub(super) mod first_not_null;
pub(super) mod named_struct;
pub(super) mod to_uuid;

/// The functions that a worker must be given, so that it finds them by their names in a plan.
#[cfg(feature = "cluster")]
pub(crate) fn internal_functions() -> impl Iterator<Item = datafusion::logical_expr::ScalarUDF> {
    use self::checked_arithmetic::Operation;

    [
        checked_arithmetic::function(Operation::Add),
        checked_arithmetic::function(Operation::Subtract),
        checked_arithmetic::function(Operation::Multiply),
        checked_arithmetic::chain_function(),
        to_uuid::function(),
        first_not_null::function(),
    ]
    .into_iter()
}
