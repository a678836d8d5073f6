//! The words in which the allow list is written: a computation, its operands, and what is known.

use datafusion::logical_expr::Expr;

use super::finding::Effect;
use super::kinds::{Change, Cut};
use super::mark::MarkFunc;
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

/// One computation, as the query has written it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Operation {
    /// A number with a point or an exponent, or one too long for `bigint`.
    FloatLiteral,
    /// One of the dialect's functions or operators.
    Call(String),
    /// A function that is DataFusion's or a host's, as it always was.
    Foreign,
    /// `id_from`, or a call of a model.
    Stored,
    /// A function or an operator that the first version did not have.
    New,
    Cast {
        to: Type,
        /// Of a `varchar` or a `char`.
        length: Option<u64>,
        is_try: bool,
    },
    Comparison,
    /// `AND`, `IS NULL` and the like, which look at no more of a value than its truth or presence.
    Logic,
    /// It brings its operands to one type, as `UNION` does.
    Mixture,
    /// The last `results` operands are results. With `is_simple`, the others are compared.
    Case {
        results: usize,
        is_simple: bool,
    },
    /// It puts values into a record, or takes one out of a record or an array.
    Container,
    /// It has changed for any operands.
    Changed(Change),
    /// A form that is not on the allow list, by the name that messages give it.
    Other(&'static str),
}

/// An operand, with its own mark if it has one.
pub(super) struct Operand<'a> {
    /// In its normal form.
    pub(super) ty: Type,
    pub(super) value: Typed,
    mark: Option<&'a MarkFunc>,
}

impl<'a> Operand<'a> {
    pub(super) fn new(marked: &'a Typed) -> Self {
        Self {
            ty: marked.ty.normal(),
            value: without_constant_mark(marked),
            mark: MarkFunc::of(&marked.expr).map(|(mark, _)| mark),
        }
    }

    /// Whether the last computation that made it has undergone `change`.
    pub(super) fn has(&self, change: Change) -> bool {
        self.mark.is_some_and(|mark| mark.has(change))
    }

    pub(super) fn is_float_literal(&self) -> bool {
        self.value.constant().is_some() && self.has(Change::Fraction)
    }

    /// Whether it is a number that has no fraction.
    pub(super) fn is_whole(&self) -> bool {
        matches!(self.ty.digits(), Some((_, 0))) || self.mark.is_some_and(|mark| mark.is_whole)
    }

    /// Whether it is text with no padding, or a quoted literal.
    pub(super) fn is_text(&self) -> bool {
        matches!(self.ty, Type::Text | Type::Varchar | Type::Unknown)
    }

    /// Whether it is a date or a timestamp.
    pub(super) fn is_moment(&self) -> bool {
        matches!(self.ty, Type::Date | Type::Timestamp | Type::Timestamptz)
    }
}

/// `value` as a constant again, if it is one under a mark.
pub(crate) fn without_constant_mark(value: &Typed) -> Typed {
    match MarkFunc::inside(&value.expr) {
        constant @ Expr::Literal(..) => Typed::new(constant.clone(), value.ty.clone()),
        _ => value.clone(),
    }
}

/// What is known of a computation.
#[derive(Default)]
pub(super) struct Verdict {
    /// How its result differs from the first version's, whatever its operands are.
    pub(super) change: Option<Change>,
    /// The name under which each of its results is to be compared with the first version's.
    pub(super) check: Option<String>,
    pub(super) effect: Effect,
    pub(super) is_whole: bool,
    /// The first version took a literal fraction here as the decimal that it is now.
    pub(super) has_exact_literals: bool,
}

impl Verdict {
    /// It gives what it gave, for the same operands in the same types.
    pub(super) fn same() -> Self {
        Self::default()
    }

    /// It gives what it gave, and its result is one of its operands.
    pub(super) fn passing_all() -> Self {
        let mut verdict = Self::same();
        verdict.effect.passes_all = true;
        verdict
    }

    pub(super) fn changed(change: Change) -> Self {
        Self::same().with_change(change)
    }

    pub(super) fn unknown() -> Self {
        Self::changed(Change::Unknown)
    }

    /// It gives what it gave for most values, so each is checked.
    pub(super) fn checked(name: &str) -> Self {
        Self {
            check: Some(name.to_owned()),
            ..Self::same()
        }
    }

    pub(super) fn with_change(mut self, change: impl Into<Option<Change>>) -> Self {
        self.change = change.into();
        self
    }

    pub(super) fn hiding(mut self, changes: &[Change]) -> Self {
        self.effect.hides.extend(changes);
        self
    }

    pub(super) fn passing(mut self, changes: &[Change]) -> Self {
        self.effect.passes.extend(changes);
        self
    }

    pub(super) fn cutting(mut self, cut: Cut) -> Self {
        self.effect.cut = Some(cut);
        self
    }

    pub(super) fn whole_if(mut self, is_whole: bool) -> Self {
        self.is_whole = is_whole;
        self
    }
}
