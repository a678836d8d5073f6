//! Changes to a logical plan before it is optimised, one to a file.
//!
//! A rule keeps the name of every column, so that the steps above it still find theirs.

mod check_overflow;
mod exact_literals;
mod plain_coalesce;
mod repeating_depth;
mod walk;
mod widen_sums;

use std::sync::Arc;

use datafusion::optimizer::AnalyzerRule;

use self::check_overflow::CheckOverflow;
use self::exact_literals::ExactLiterals;
use self::plain_coalesce::PlainCoalesce;

type Rule = Arc<dyn AnalyzerRule + Send + Sync>;

/// Our rules in their order, around the `existing` ones, which include the coercion of types.
pub(super) fn around(existing: Vec<Rule>) -> Vec<Rule> {
    let mut rules: Vec<Rule> = vec![Arc::new(ExactLiterals)];
    rules.extend(existing);
    // Once more, for the casts that coercion adds in a UNION or a list.
    rules.push(Arc::new(ExactLiterals));
    rules.push(Arc::new(CheckOverflow));
    rules.push(Arc::new(PlainCoalesce));
    rules
}
