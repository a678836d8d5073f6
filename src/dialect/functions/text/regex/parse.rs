//! Reads the structure of a pattern: its options, alternatives, groups and quantifiers.

use std::rc::Rc;

use super::atoms::{Cursor, Escape, any_character, literal, read_bracket, read_escape};
use super::options::Options;
use super::tree::{Assertion, Lookaround, Node, Preference, Problem, Quantifier, Tree};
use crate::dialect::functions::text::classes::{CharSet, is_space};

/// How deep parentheses may nest.
const MAX_DEPTH: usize = 64;

/// The largest count in `{m,n}`, as in PostgreSQL.
const MAX_COUNT: usize = 255;

type Result<T> = std::result::Result<T, Problem>;

pub(super) fn parse(pattern: &str, mut options: Options) -> Result<Tree> {
    let mut cursor = Cursor { rest: pattern };
    if !options.is_literal {
        read_options(&mut cursor, &mut options)?;
    }
    let mut parser = Parser {
        cursor,
        options,
        groups: Vec::new(),
        lookarounds: Vec::new(),
        depth: 0,
        is_in_lookaround: false,
    };
    let root = if options.is_literal {
        let letters = parser.cursor.rest.chars();
        Node::Sequence(
            letters
                .map(|letter| set(literal(letter, options)))
                .collect(),
        )
    } else {
        let root = parser.alternatives()?;
        if !parser.cursor.rest.is_empty() {
            return Err(Problem::Invalid("has a ) without a ("));
        }
        root
    };
    Ok(Tree {
        root,
        groups: parser.groups.len(),
        lookarounds: parser.lookarounds,
        ignores_case: options.ignores_case,
    })
}

/// Reads what only the start of a pattern may have: `***=`, `***:`, and options such as `(?i)`.
fn read_options(cursor: &mut Cursor, options: &mut Options) -> Result<()> {
    if cursor.take("***=") {
        return options.set('q');
    }
    cursor.take("***:");
    if let Some(rest) = cursor.rest.strip_prefix("(?")
        && rest.starts_with(char::is_alphabetic)
    {
        let (letters, rest) = rest.split_once(')').ok_or(UNCLOSED_GROUP)?;
        if !letters.chars().all(char::is_alphabetic) {
            return Err(UNKNOWN_GROUP);
        }
        letters.chars().try_for_each(|letter| options.set(letter))?;
        cursor.rest = rest;
    }
    Ok(())
}

const UNCLOSED_GROUP: Problem = Problem::Invalid("has a ( without a )");
const UNKNOWN_GROUP: Problem = Problem::Invalid("has an unknown kind of group after (?");
const BAD_COUNT: Problem = Problem::Invalid("has a count that is not {m}, {m,} or {m,n} up to 255");

fn set(class: regex_syntax::hir::ClassUnicode) -> Node {
    Node::Set(Rc::new(CharSet::new(class)))
}

struct Parser<'a> {
    cursor: Cursor<'a>,
    options: Options,
    /// The content of each group that captures, once it is closed.
    groups: Vec<Option<Rc<Node>>>,
    lookarounds: Vec<Lookaround>,
    depth: usize,
    is_in_lookaround: bool,
}

impl Parser<'_> {
    fn alternatives(&mut self) -> Result<Node> {
        let first = self.sequence()?;
        if !self.cursor.rest.starts_with('|') {
            return Ok(first);
        }
        let mut branches = vec![first];
        while self.cursor.take("|") {
            branches.push(self.sequence()?);
        }
        Ok(Node::Alternatives(branches))
    }

    fn sequence(&mut self) -> Result<Node> {
        let mut nodes = Vec::new();
        loop {
            self.skip_comments();
            if self.cursor.rest.is_empty() || self.cursor.rest.starts_with(['|', ')']) {
                return Ok(Node::Sequence(nodes));
            }
            if self.quantifier()?.is_some() {
                return Err(Problem::Invalid("has a quantifier with nothing to repeat"));
            }
            let mut node = self.atom()?;
            self.skip_comments();
            if !matches!(node, Node::Assertion(_))
                && let Some(quantifier) = self.quantifier()?
            {
                node = Node::Repeat(Box::new(node), quantifier);
            }
            nodes.push(node);
        }
    }

    fn skip_comments(&mut self) {
        self.skip_space();
        while self.cursor.take("(?#") {
            self.cursor.skip_past(')');
            self.skip_space();
        }
    }

    /// Skips the white space and the `#` comments of an expanded pattern.
    fn skip_space(&mut self) {
        while self.options.is_expanded {
            self.cursor.rest = self.cursor.rest.trim_start_matches(is_space);
            if !self.cursor.take("#") {
                break;
            }
            self.cursor.skip_past('\n');
        }
    }

    fn atom(&mut self) -> Result<Node> {
        let options = self.options;
        let by_line = options.anchors_at_newline;
        Ok(match self.cursor.next().ok_or(UNCLOSED_GROUP)? {
            '^' if by_line => Node::Assertion(Assertion::LineStart),
            '^' => Node::Assertion(Assertion::TextStart),
            '$' if by_line => Node::Assertion(Assertion::LineEnd),
            '$' => Node::Assertion(Assertion::TextEnd),
            '.' => set(any_character(options)),
            '[' if self.cursor.take("[:<:]]") => Node::Assertion(Assertion::WordStart),
            '[' if self.cursor.take("[:>:]]") => Node::Assertion(Assertion::WordEnd),
            '[' => set(read_bracket(&mut self.cursor, options, self.groups.len())?),
            '(' => self.group()?,
            '\\' => match read_escape(&mut self.cursor, self.groups.len())? {
                Escape::Character(letter) => set(literal(letter, options)),
                Escape::Class(class) => set(class),
                Escape::Assertion(assertion) => Node::Assertion(assertion),
                Escape::BackReference(number) => match self.groups.get(number - 1) {
                    Some(Some(group)) if !self.is_in_lookaround => {
                        Node::BackReference(number, Rc::clone(group))
                    }
                    _ => return Err(Problem::Invalid("refers to a group that it cannot see")),
                },
            },
            letter => set(literal(letter, options)),
        })
    }

    /// Reads what follows a `(`.
    fn group(&mut self) -> Result<Node> {
        for opening in ["?=", "?!", "?<=", "?<!"] {
            if self.cursor.take(opening) {
                let was_in_lookaround = std::mem::replace(&mut self.is_in_lookaround, true);
                let node = self.content()?;
                self.is_in_lookaround = was_in_lookaround;
                self.lookarounds.push(Lookaround {
                    is_ahead: !opening.contains('<'),
                    is_negated: opening.contains('!'),
                    node,
                });
                return Ok(Node::Assertion(Assertion::Lookaround(
                    self.lookarounds.len() - 1,
                )));
            }
        }
        let is_plain = self.cursor.take("?:");
        if !is_plain && self.cursor.take("?") {
            return Err(UNKNOWN_GROUP);
        }
        if is_plain || self.is_in_lookaround {
            return Ok(Node::Group(None, Rc::new(self.content()?)));
        }
        let index = self.groups.len();
        self.groups.push(None);
        let content = Rc::new(self.content()?);
        self.groups[index] = Some(Rc::clone(&content));
        Ok(Node::Group(Some(index + 1), content))
    }

    /// Reads a group's alternatives and its `)`.
    fn content(&mut self) -> Result<Node> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Problem::TOO_COMPLEX);
        }
        let content = self.alternatives()?;
        self.depth -= 1;
        if self.cursor.take(")") {
            Ok(content)
        } else {
            Err(UNCLOSED_GROUP)
        }
    }

    /// Reads a quantifier, if one is next.
    fn quantifier(&mut self) -> Result<Option<Quantifier>> {
        let start = self.cursor.rest;
        let mut is_range = true;
        let (min, max) = match self.cursor.next() {
            Some('*') => (0, None),
            Some('+') => (1, None),
            Some('?') => (0, Some(1)),
            Some('{') if let Some(min) = self.count()? => {
                is_range = self.cursor.take(",");
                let max = if is_range { self.count()? } else { Some(min) };
                if !self.cursor.take("}") || max.is_some_and(|max| max < min) {
                    return Err(BAD_COUNT);
                }
                (min, max)
            }
            _ => {
                self.cursor.rest = start;
                return Ok(None);
            }
        };
        let is_lazy = self.cursor.take("?");
        let preference = if is_lazy {
            Preference::Shortest
        } else {
            Preference::Longest
        };
        Ok(Some(Quantifier {
            min,
            max,
            preference: is_range.then_some(preference),
        }))
    }

    /// Reads a number in a quantifier's braces, if one is next.
    fn count(&mut self) -> Result<Option<usize>> {
        let mut count = None;
        self.skip_space();
        while let Some(digit) = self.cursor.number(10, 1) {
            count = Some(count.unwrap_or(0) * 10 + digit as usize);
            if count > Some(MAX_COUNT) {
                return Err(BAD_COUNT);
            }
            self.skip_space();
        }
        Ok(count)
    }
}
