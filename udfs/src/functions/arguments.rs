//! The values of a call's arguments, as a function reads them to write its prompt.

use datafusion::common::ScalarValue;
use pramen_core::{Error, Result};

use super::Function;

/// The values of the positional arguments that follow the input. Index 0 is the first of those.
#[derive(Debug)]
pub(crate) struct Arguments<'a> {
    function: Function,
    values: &'a [ScalarValue],
}

impl<'a> Arguments<'a> {
    pub(crate) fn new(function: Function, values: &'a [ScalarValue]) -> Self {
        Self { function, values }
    }

    /// The argument at `index`, or NULL if the call leaves it out.
    pub(super) fn value(&self, index: usize) -> &ScalarValue {
        self.values.get(index).unwrap_or(&ScalarValue::Null)
    }

    /// The argument at `index`, which must be text, or `None` if the call leaves it out.
    pub(super) fn text(&self, index: usize) -> Result<Option<String>> {
        let Some(value) = self.values.get(index) else {
            return Ok(None);
        };
        match value.try_as_str().flatten() {
            Some(text) => Ok(Some(text.to_owned())),
            None => {
                // Users count from 1, and count the input too.
                let message = format!("argument {} must be text, and not NULL", index + 2);
                Err(Error::invalid(message).with_help(self.function.definition().usage))
            }
        }
    }
}
