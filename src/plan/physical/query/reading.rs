//! The type in which an undeclared column of a text file is read.
//!
//! A column that only goes into a target is read as the target's type. One that the query also uses
//! must not take on that type's rounding or order, or other rows than the query's would load.

use datafusion::arrow::datatypes::{DataType, Field};
use pramen_core::text::ExtensionType;

/// What a query does with a column, beside passing it on.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Use {
    /// Anything at all.
    pub(super) is_used: bool,
    /// It is made text, or compared with text.
    pub(super) as_text: bool,
    /// It is sorted or computed with.
    pub(super) as_value: bool,
    /// An id or a model's input is made from it.
    pub(super) is_stored: bool,
    /// It is in the result, and has no target there.
    pub(super) is_shown: bool,
}

/// The type to read a column in, or `None` for the one that was `inferred`.
pub(super) fn read_as(inferred: &Field, target: Option<&Field>, usage: Use) -> Option<Field> {
    let field = |data_type| Some(Field::new("", data_type, true));
    let digits = || Some(ExtensionType::Numeric.field(""));
    let own = inferred.data_type();
    let is_fraction = own.is_floating();
    // Stored ids and answers were made from the target's type, and must be found again.
    if usage.is_stored {
        let has_own_type =
            |target: &&Field| ExtensionType::of(target) != Some(ExtensionType::Numeric);
        return target.filter(has_own_type).cloned();
    }
    let Some(target) = target else {
        // `1.10` is not the text `1.1`.
        return match usage.as_text && !usage.is_shown && own.is_numeric() {
            true if !usage.as_value => field(DataType::Utf8View),
            true if is_fraction => digits(),
            _ => None,
        };
    };
    if !usage.is_used {
        return Some(target.clone());
    }
    match (target.data_type(), own) {
        (DataType::Decimal128(..), _) => digits(),
        (DataType::Float32, _) => field(DataType::Float64),
        (DataType::Timestamp(_, Some(_)), DataType::Timestamp(_, None)) if usage.as_value => None,
        (DataType::Utf8View, _) if ExtensionType::of(target).is_none() => {
            match usage.as_value && own.is_numeric() {
                true if is_fraction => digits(),
                true => None,
                false => field(DataType::Utf8View),
            }
        }
        _ => Some(target.clone()),
    }
}
