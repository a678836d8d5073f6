//! The option `records`: rows that are the elements of an array within a document, as in an API's
//! answer.
//!
//! All of the text around the elements is turned into spaces as it is read. What is left is objects
//! one after another, each at its own line and offset.

use std::sync::Arc;

use pramen_core::error::shown;

use crate::source::text::Mask;
use crate::value::JsonNesting;
use crate::{Error, Result};

/// Follows one file, which may hold several documents.
pub(super) struct Envelope {
    /// The keys that lead from a document to its array.
    path: Arc<[String]>,
    nesting: JsonNesting,
    /// How many of the open objects are on the path, the array included.
    on_path: usize,
    /// The start of the last string in the innermost of those, with its closing quote.
    last_string: Vec<u8>,
    /// The path's next key and its colon have been read, and its value is yet to start.
    awaits_value: bool,
    /// The current document has had its array.
    has_array: bool,
}

impl Envelope {
    pub(super) fn new(path: Arc<[String]>) -> Self {
        Self {
            path,
            nesting: JsonNesting::default(),
            on_path: 0,
            last_string: Vec::new(),
            awaits_value: false,
            has_array: false,
        }
    }

    /// Takes the next byte, and returns whether it is part of an element.
    fn step(&mut self, byte: u8) -> Result<bool> {
        let is_in_array = self.on_path > self.path.len();
        let is_deeper = self.nesting.depth > self.on_path;
        let is_in_string = self.nesting.in_string;
        self.nesting.step(byte);
        if is_deeper || (is_in_array && is_in_string) {
            return Ok(is_in_array);
        }
        if is_in_array {
            self.on_path -= usize::from(byte == b']');
            return Ok(!matches!(byte, b',' | b']'));
        }
        let key = self
            .on_path
            .checked_sub(1)
            .map(|index| self.path[index].as_bytes());
        if is_in_string {
            if key.is_some_and(|key| self.last_string.len() <= key.len()) {
                self.last_string.push(byte);
            }
            return Ok(false);
        }
        match byte {
            _ if byte.is_ascii_whitespace() => {}
            _ if key.is_none() || self.awaits_value => self.enter(byte)?,
            b'"' => self.last_string.clear(),
            b':' => self.awaits_value = self.last_string.strip_suffix(b"\"") == key,
            b'}' | b']' => self.leave()?,
            _ => {}
        }
        Ok(false)
    }

    /// Goes into the next value on the path, which starts with `byte`.
    fn enter(&mut self, byte: u8) -> Result<()> {
        let is_array = self.on_path == self.path.len();
        if byte != if is_array { b'[' } else { b'{' } {
            return Err(self.no_array());
        }
        self.has_array |= is_array;
        self.awaits_value = false;
        self.on_path += 1;
        Ok(())
    }

    /// Leaves an object on the path.
    fn leave(&mut self) -> Result<()> {
        self.on_path -= 1;
        if self.on_path == 0 && !std::mem::take(&mut self.has_array) {
            return Err(self.no_array());
        }
        Ok(())
    }

    fn no_array(&self) -> Error {
        let path = shown(&self.path.join("."));
        Error::invalid(format!("a document in this file has no array at {path}"))
            .with_help("the option records names the keys that lead to it, as in 'data.items'")
    }
}

impl Mask for Envelope {
    fn apply(&mut self, bytes: &mut [u8], is_last: bool) -> Result<()> {
        for byte in bytes {
            if !self.step(*byte)? && *byte != b'\n' {
                *byte = b' ';
            }
        }
        if is_last && self.on_path > 0 {
            return Err(Error::invalid(
                "the file ends before its document is closed",
            ));
        }
        Ok(())
    }
}
