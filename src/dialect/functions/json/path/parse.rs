//! The text of a JSON path as a tree.

use std::cmp::Ordering;

use jiter::Jiter;
use pramen_core::error::shown;

use super::super::tree::Value;
use crate::{Error, Result};

/// The most parentheses and filters inside each other.
const MAX_NESTING: usize = 32;

/// A symbol, and the test of whether an order satisfies it. Each comes before any that it starts
/// with.
const COMPARISONS: [(&str, Comparison); 7] = [
    ("==", Ordering::is_eq),
    ("!=", Ordering::is_ne),
    ("<>", Ordering::is_ne),
    ("<=", Ordering::is_le),
    (">=", Ordering::is_ge),
    ("<", Ordering::is_lt),
    (">", Ordering::is_gt),
];

pub(super) type Comparison = fn(Ordering) -> bool;

/// A whole path, or what stands in parentheses.
pub(super) enum Expression {
    Path(Path),
    Condition(Condition),
}

pub(super) struct Path {
    pub(super) start: Start,
    pub(super) steps: Vec<Step>,
}

pub(super) enum Start {
    /// `$`
    Root,
    /// `@`
    Current,
    /// `$name`
    Variable(String),
    Literal(Value<'static>),
}

pub(super) enum Step {
    /// `.name`
    Key(String),
    /// `.*`
    AllValues,
    /// `[0, 2 to last]`
    Elements(Vec<Span>),
    /// `[*]`
    AllElements,
    /// `? (condition)`
    Filter(Condition),
    /// `.size()`
    Size,
    /// `.type()`
    Type,
}

/// The elements from one index to another, with both.
pub(super) struct Span {
    pub(super) from: Index,
    pub(super) to: Index,
}

#[derive(Clone, Copy)]
pub(super) enum Index {
    FromFirst(i32),
    BeforeLast(i32),
}

pub(super) enum Condition {
    Compare(Path, Comparison, Path),
    StartsWith(Path, Path),
    Exists(Path),
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Box<Condition>),
    IsUnknown(Box<Condition>),
}

pub(super) fn parse(text: &str) -> Result<Expression> {
    let mut parser = Parser {
        text,
        rest: text,
        depth: 0,
        filters: 0,
    };
    parser.eat_word("lax");
    let expression = parser.disjunction()?;
    if !parser.rest.trim_ascii().is_empty() {
        return Err(parser.unexpected());
    }
    Ok(expression)
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    /// How many parentheses are open.
    depth: usize,
    /// How many filters are open. `@` has a meaning only inside one.
    filters: usize,
}

impl<'a> Parser<'a> {
    fn disjunction(&mut self) -> Result<Expression> {
        self.joined("||", Self::conjunction, Condition::Any)
    }

    fn conjunction(&mut self) -> Result<Expression> {
        self.joined("&&", Self::comparison, Condition::All)
    }

    /// One `operand`, or several conditions with `symbol` between them.
    fn joined(
        &mut self,
        symbol: &str,
        operand: fn(&mut Self) -> Result<Expression>,
        join: fn(Vec<Condition>) -> Condition,
    ) -> Result<Expression> {
        let first = operand(self)?;
        if !self.rest.trim_ascii_start().starts_with(symbol) {
            return Ok(first);
        }
        let mut conditions = vec![self.as_condition(first)?];
        while self.eat(symbol) {
            let next = operand(self)?;
            conditions.push(self.as_condition(next)?);
        }
        Ok(Expression::Condition(join(conditions)))
    }

    fn comparison(&mut self) -> Result<Expression> {
        if self.eat("!") {
            let negated = self.operand()?;
            let negated = Box::new(self.as_condition(negated)?);
            return Ok(Expression::Condition(Condition::Not(negated)));
        }
        let left = match self.operand()? {
            Expression::Path(path) => path,
            Expression::Condition(condition) if self.eat_word("is") => {
                self.require_word("unknown")?;
                return Ok(Expression::Condition(Condition::IsUnknown(Box::new(
                    condition,
                ))));
            }
            condition => return Ok(condition),
        };
        if self.eat_word("starts") {
            self.require_word("with")?;
            let prefix = self.operand()?;
            return Ok(Expression::Condition(Condition::StartsWith(
                left,
                self.as_path(prefix)?,
            )));
        }
        for (symbol, comparison) in COMPARISONS {
            if self.eat(symbol) {
                let right = self.operand()?;
                let right = self.as_path(right)?;
                return Ok(Expression::Condition(Condition::Compare(
                    left, comparison, right,
                )));
            }
        }
        Ok(Expression::Path(left))
    }

    fn operand(&mut self) -> Result<Expression> {
        if self.eat_word("exists") {
            let inner = self.parenthesized()?;
            return Ok(Expression::Condition(Condition::Exists(
                self.as_path(inner)?,
            )));
        }
        let mut path = if self.rest.starts_with('(') {
            match self.parenthesized()? {
                Expression::Path(path) => path,
                condition => return Ok(condition),
            }
        } else {
            Path {
                start: self.start()?,
                steps: Vec::new(),
            }
        };
        // The sign of `-1.5.type()` would apply to the whole path, which is arithmetic.
        if !matches!(path.start, Start::Literal(Value::Number(_))) {
            while let Some(step) = self.step()? {
                path.steps.push(step);
            }
        }
        Ok(Expression::Path(path))
    }

    fn parenthesized(&mut self) -> Result<Expression> {
        self.require("(")?;
        if self.depth == MAX_NESTING {
            let path = shown(self.text);
            return Err(Error::invalid(format!(
                "the JSON path {path} is nested more than {MAX_NESTING} levels deep"
            )));
        }
        self.depth += 1;
        let inner = self.disjunction()?;
        self.depth -= 1;
        self.require(")")?;
        Ok(inner)
    }

    fn start(&mut self) -> Result<Start> {
        if self.eat("$") {
            if self
                .rest
                .starts_with(|next| next == '"' || is_word_part(next))
            {
                return Ok(Start::Variable(self.name()?));
            }
            return Ok(Start::Root);
        }
        if self.filters > 0 && self.eat("@") {
            return Ok(Start::Current);
        }
        let literal = if self.rest.starts_with('"') {
            Value::String(self.name()?.into())
        } else if self.eat_word("null") {
            Value::Null
        } else if self.eat_word("true") {
            Value::Bool(true)
        } else if self.eat_word("false") {
            Value::Bool(false)
        } else {
            Value::Number(self.number()?.to_owned().into())
        };
        Ok(Start::Literal(literal))
    }

    fn step(&mut self) -> Result<Option<Step>> {
        let step = if self.eat("?") {
            self.filters += 1;
            let inner = self.parenthesized()?;
            self.filters -= 1;
            Step::Filter(self.as_condition(inner)?)
        } else if self.eat("[") {
            let step = if self.eat("*") {
                Step::AllElements
            } else {
                self.spans()?
            };
            self.require("]")?;
            step
        } else if self.eat(".") {
            self.member()?
        } else {
            return Ok(None);
        };
        Ok(Some(step))
    }

    /// What follows a dot.
    fn member(&mut self) -> Result<Step> {
        if self.eat("**") {
            return Err(self.unsupported(".**"));
        }
        if self.eat("*") {
            return Ok(Step::AllValues);
        }
        let name = self.name()?;
        if !self.eat("(") {
            return Ok(Step::Key(name));
        }
        let method = match name.to_ascii_lowercase().as_str() {
            "size" => Step::Size,
            "type" => Step::Type,
            _ => return Err(self.unsupported(&format!("the method {}", shown(&name)))),
        };
        self.require(")")?;
        Ok(method)
    }

    fn spans(&mut self) -> Result<Step> {
        let mut spans = Vec::new();
        loop {
            let from = self.index()?;
            let to = if self.eat_word("to") {
                self.index()?
            } else {
                from
            };
            spans.push(Span { from, to });
            if !self.eat(",") {
                return Ok(Step::Elements(spans));
            }
        }
    }

    fn index(&mut self) -> Result<Index> {
        if !self.eat_word("last") {
            return self.integer().map(Index::FromFirst);
        }
        let distance = if self.eat("-") { self.integer()? } else { 0 };
        Ok(Index::BeforeLast(distance))
    }

    fn integer(&mut self) -> Result<i32> {
        let integer = self.number().ok().and_then(|number| number.parse().ok());
        // `last - n` must fit an integer too.
        let integer = integer.filter(|integer: &i32| integer.unsigned_abs() < 1 << 30);
        integer.ok_or_else(|| self.unsupported("an index other than a small integer or last"))
    }

    /// A number as JSON writes it.
    fn number(&mut self) -> Result<&'a str> {
        self.rest = self.rest.trim_ascii_start();
        let length = Jiter::new(self.rest.as_bytes())
            .next_number_bytes()
            .map(<[u8]>::len);
        match length
            .ok()
            .and_then(|length| self.rest.split_at_checked(length))
        {
            Some((number, rest)) if !rest.starts_with(is_word_part) => {
                self.rest = rest;
                Ok(number)
            }
            _ => Err(self.unexpected()),
        }
    }

    /// A word, or a string as JSON writes it.
    fn name(&mut self) -> Result<String> {
        let word = self.next_word();
        if !word.is_empty() {
            self.rest = &self.rest[word.len()..];
            return Ok(word.to_owned());
        }
        let mut tokens = Jiter::new(self.rest.as_bytes());
        let string = tokens.next_str().map_err(|_| self.unexpected())?.to_owned();
        self.rest = self.rest.get(tokens.current_index()..).unwrap_or_default();
        Ok(string)
    }

    /// Moves past any space, and gives the word that follows it.
    fn next_word(&mut self) -> &'a str {
        self.rest = self.rest.trim_ascii_start();
        let end = self.rest.find(|next| !is_word_part(next));
        &self.rest[..end.unwrap_or(self.rest.len())]
    }

    fn eat_word(&mut self, word: &str) -> bool {
        let is_next = self.next_word().eq_ignore_ascii_case(word);
        if is_next {
            self.rest = &self.rest[word.len()..];
        }
        is_next
    }

    fn eat(&mut self, symbol: &str) -> bool {
        self.rest = self.rest.trim_ascii_start();
        let rest = self.rest.strip_prefix(symbol);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn require(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) {
            Ok(())
        } else {
            Err(self.unexpected())
        }
    }

    fn require_word(&mut self, word: &str) -> Result<()> {
        if self.eat_word(word) {
            Ok(())
        } else {
            Err(self.unexpected())
        }
    }

    fn as_condition(&self, expression: Expression) -> Result<Condition> {
        match expression {
            Expression::Condition(condition) => Ok(condition),
            Expression::Path(_) => Err(self.misplaced("a value where it needs a condition")),
        }
    }

    fn as_path(&self, expression: Expression) -> Result<Path> {
        match expression {
            Expression::Path(path) => Ok(path),
            Expression::Condition(_) => Err(self.misplaced("a condition where it needs a value")),
        }
    }

    fn misplaced(&self, what: &str) -> Error {
        Error::invalid(format!("the JSON path {} has {what}", shown(self.text)))
            .with_help("a path looks like '$.items[*] ? (@.price > 10).name'")
    }

    /// The error for what comes next.
    fn unexpected(&mut self) -> Error {
        match self.next_word().to_ascii_lowercase().as_str() {
            "strict" => self.unsupported("strict mode"),
            "like_regex" => self.unsupported("like_regex"),
            _ if self.rest.starts_with(['+', '-', '*', '/', '%']) => self.unsupported("arithmetic"),
            _ if self.rest.is_empty() => self.misplaced("an early end"),
            _ => self.misplaced(&format!("{}, which cannot be read there", shown(self.rest))),
        }
    }

    fn unsupported(&self, what: &str) -> Error {
        Error::invalid(format!(
            "{what} is not supported in the JSON path {}",
            shown(self.text)
        ))
        .with_help("find the values with a simpler path, and do the rest in SQL")
    }
}

fn is_word_part(character: char) -> bool {
    character == '_' || character.is_ascii_alphanumeric() || !character.is_ascii()
}
