//! The cast from text to an array: `{1,2}`, or `[1,2]` as JSON and pgvector write it.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringViewBuilder, new_empty_array};

use super::layout::{ListsBuilder, Shape, other_lower_bound, reader, too_many_dimensions};
use crate::dialect::registry::kernel::Text;
use crate::dialect::registry::{Call, Overload, Registry, Returns};
use crate::dialect::types::{MAX_DIMENSIONS, Type};
use crate::value::ValueError;
use crate::{Error, Result};

pub(super) fn register(registry: &mut Registry) {
    let any_array = Returns::Is(Type::array(Type::Unknown));
    registry.cast(Overload::kernel([Type::Text], any_array, parse_arrays));
}

fn parse_arrays(call: &Call) -> Result<ArrayRef> {
    let texts = reader::<Text>(call, 0)?;
    let mut lists = ListsBuilder::new(call);
    let mut elements = StringViewBuilder::new();
    let mut element = String::new();
    for row in 0..call.rows {
        match texts.get(row) {
            Some(text) => lists.push(Parser::new(text, &mut elements, &mut element).array()?)?,
            None => lists.push_null(),
        }
    }
    let elements: ArrayRef = Arc::new(elements.finish());
    let wanted = call.result.innermost();
    if elements.is_empty() {
        return lists.finish(new_empty_array(&wanted.data_type()));
    }
    lists.finish(call.registry.cast_array(&elements, &Type::Text, wanted)?)
}

/// Whether PostgreSQL takes `character` for white space in an array or a record.
pub(super) fn is_space(character: char) -> bool {
    character.is_ascii_whitespace() || character == '\x0b'
}

/// Reads one array, and adds the text of each element to `elements`.
struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    open: char,
    close: char,
    /// The length of each dimension, once a list of that dimension has ended.
    lengths: [Option<usize>; MAX_DIMENSIONS],
    /// How many lists an element is in, once one has been read.
    dimensions: Option<usize>,
    elements: &'a mut StringViewBuilder,
    /// The element that is being read.
    element: &'a mut String,
}

impl<'a> Parser<'a> {
    fn new(text: &'a str, elements: &'a mut StringViewBuilder, element: &'a mut String) -> Self {
        Self {
            text,
            rest: text,
            open: '{',
            close: '}',
            lengths: [None; MAX_DIMENSIONS],
            dimensions: None,
            elements,
            element,
        }
    }

    fn array(mut self) -> Result<Shape> {
        let declared = self.bounds()?;
        if declared.is_none() && self.peek() == Some('[') {
            self.open = '[';
            self.close = ']';
        }
        self.list(0)?;
        if self.peek().is_some() {
            return Err(self.malformed());
        }
        let shape = Shape::try_new(self.lengths.into_iter().flatten())?;
        let is_ragged = shape.len() != self.dimensions.unwrap_or(0);
        if is_ragged || declared.is_some_and(|declared| declared != *shape) {
            return Err(self.malformed());
        }
        Ok(shape)
    }

    /// The lengths that a prefix such as `[1:2][1:3]=` declares, if there is one.
    fn bounds(&mut self) -> Result<Option<Vec<usize>>> {
        let is_of_bounds = |character: char| "[]:+-0123456789".contains(character);
        let rest = self
            .rest
            .trim_start_matches(|own| is_of_bounds(own) || is_space(own));
        let (Some(prefix), Some(rest)) = (self.rest.strip_suffix(rest), rest.strip_prefix('='))
        else {
            return Ok(None);
        };
        let mut lengths = Vec::new();
        for bounds in prefix.trim_matches(is_space).split_inclusive(']') {
            let bounds = bounds.trim_matches(is_space).strip_prefix('[');
            let bounds = bounds.and_then(|bounds| bounds.strip_suffix(']'));
            let bounds = bounds.ok_or_else(|| self.malformed())?;
            let (lower, upper) = bounds.split_once(':').unwrap_or(("1", bounds));
            if lower.parse() != Ok(1) {
                return Err(other_lower_bound());
            }
            lengths.push(upper.parse().map_err(|_| self.malformed())?);
        }
        self.rest = rest;
        Ok(Some(lengths))
    }

    /// Reads a list that is inside `depth` others.
    fn list(&mut self, depth: usize) -> Result<()> {
        if depth == MAX_DIMENSIONS {
            return Err(too_many_dimensions());
        }
        self.require(self.open)?;
        let mut length = 0;
        while self.peek() != Some(self.close) {
            if length > 0 {
                self.require(',')?;
            }
            if self.peek() == Some(self.open) {
                self.list(depth + 1)?;
            } else if *self.dimensions.get_or_insert(depth + 1) == depth + 1 {
                self.element()?;
            } else {
                return Err(self.malformed());
            }
            length += 1;
        }
        if *self.lengths[depth].get_or_insert(length) != length {
            return Err(self.malformed());
        }
        self.require(self.close)
    }

    fn element(&mut self) -> Result<()> {
        self.element.clear();
        if self.peek() == Some('"') {
            self.quoted()?;
        } else if !self.unquoted()? && self.element.eq_ignore_ascii_case("null") {
            self.elements.append_null();
            return Ok(());
        }
        Ok(self.elements.try_append_value(&self.element)?)
    }

    fn quoted(&mut self) -> Result<()> {
        let start = self.rest;
        self.next()?;
        loop {
            let character = match self.next()? {
                '"' => break,
                '\\' => self.next()?,
                other => other,
            };
            self.element.push(character);
        }
        // Between brackets, escapes are those of JSON.
        if self.open == '[' {
            let string = start.strip_suffix(self.rest).unwrap_or(start);
            *self.element = serde_json::from_str(string).map_err(|_| self.malformed())?;
        }
        Ok(())
    }

    /// Reads an element without the white space after it, and says whether it has an escape.
    fn unquoted(&mut self) -> Result<bool> {
        let mut has_escape = false;
        let mut end = 0;
        while !self.rest.starts_with([',', self.close]) {
            let character = self.next()?;
            if character == '"' || character == '{' || character == self.open {
                return Err(self.malformed());
            }
            let kept = if character == '\\' {
                self.next()?
            } else {
                character
            };
            has_escape |= character == '\\';
            self.element.push(kept);
            if !is_space(character) {
                end = self.element.len();
            }
        }
        if end == 0 {
            return Err(self.malformed());
        }
        self.element.truncate(end);
        Ok(has_escape)
    }

    /// Skips white space, and gives the character after it.
    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start_matches(is_space);
        self.rest.chars().next()
    }

    fn next(&mut self) -> Result<char> {
        let mut characters = self.rest.chars();
        let next = characters.next().ok_or_else(|| self.malformed())?;
        self.rest = characters.as_str();
        Ok(next)
    }

    fn require(&mut self, wanted: char) -> Result<()> {
        if self.peek() != Some(wanted) {
            return Err(self.malformed());
        }
        self.next().map(drop)
    }

    fn malformed(&self) -> Error {
        ValueError::new("is not an array")
            .with_help("write an array as '{1,2}' or ARRAY[1, 2], with inner arrays of one length")
            .error(self.text)
    }
}
