//! Macros: named expressions with parameters. A call is replaced by the expression's tokens before
//! its statement is parsed, so a macro works wherever an expression does, on the server too.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::{Tokens, at, is_space, keyword, name};
use crate::{Error, Result};

/// The most tokens that macros may add to one statement. Each level of calls can double them.
const MAX_ADDED_TOKENS: usize = 1_000_000;

/// By name.
pub(crate) type Macros = BTreeMap<String, Arc<Macro>>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Macro {
    parameters: usize,
    body: Vec<Piece>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Piece {
    Token(Token),
    /// The argument at this index.
    Argument(usize),
}

impl Macro {
    /// The macro whose expression is `body`, which must have no spaces or comments.
    pub(super) fn new(parameters: &[String], body: &[TokenWithSpan]) -> Self {
        let piece = |(index, token): (usize, &TokenWithSpan)| {
            let word = name(token).filter(|_| may_be_value(&body[..index], body.get(index + 1)));
            match word.and_then(|word| parameters.iter().position(|own| *own == word)) {
                Some(position) => Piece::Argument(position),
                None => Piece::Token(token.token.clone()),
            }
        };
        Self {
            parameters: parameters.len(),
            body: body.iter().enumerate().map(piece).collect(),
        }
    }

    /// The tokens that stand for a call at `site` with `arguments`.
    fn expansion(&self, site: &TokenWithSpan, arguments: &[&[TokenWithSpan]]) -> Tokens {
        let new = |token: Token| TokenWithSpan::new(token, site.span);
        let mut tokens = vec![new(Token::LParen)];
        for piece in &self.body {
            match piece {
                Piece::Token(token) => tokens.push(new(token.clone())),
                Piece::Argument(index) => {
                    let argument = arguments[*index];
                    let is_compound = argument.iter().filter(|own| !is_space(own)).count() > 1;
                    tokens.extend(is_compound.then(|| new(Token::LParen)));
                    tokens.extend(argument.iter().cloned());
                    tokens.extend(is_compound.then(|| new(Token::RParen)));
                }
            }
        }
        tokens.push(new(Token::RParen));
        tokens
    }

    /// How many tokens [`Self::expansion`] gives, at most.
    fn size(&self, arguments: &[&[TokenWithSpan]]) -> usize {
        let size = |piece: &Piece| match piece {
            Piece::Token(_) => 1,
            Piece::Argument(index) => arguments[*index].len() + 2,
        };
        self.body.iter().map(size).sum::<usize>() + 2
    }
}

/// Whether a word between these tokens may be a value. A field, a type, a function and an
/// argument's name are none, and neither is the `year` of `extract(year FROM x)`.
fn may_be_value(before: &[TokenWithSpan], after: Option<&TokenWithSpan>) -> bool {
    let follows = match before {
        [.., call, last] if last.token == Token::LParen => keyword(call) == Keyword::EXTRACT,
        [.., last] => {
            matches!(last.token, Token::Period | Token::DoubleColon) || keyword(last) == Keyword::AS
        }
        [] => false,
    };
    let precedes = after.is_some_and(|own| matches!(own.token, Token::LParen | Token::RArrow));
    !follows && !precedes
}

/// A parenthesis or a bracket that is open.
struct Group {
    /// If it holds the arguments of a macro: that, and the index of its name.
    call: Option<(Arc<Macro>, usize)>,
    /// The index of the opening token, and of each comma since.
    separators: Vec<usize>,
}

/// `statement` with each call of one of `macros` replaced.
pub(super) fn expand(statement: &[TokenWithSpan], macros: &Macros) -> Result<Tokens> {
    if macros.is_empty() {
        return Ok(statement.to_vec());
    }
    let mut output = Tokens::new();
    let mut open: Vec<Group> = Vec::new();
    for token in statement {
        match (&token.token, open.last_mut()) {
            (Token::LParen | Token::LBracket | Token::LBrace, _) => open.push(Group {
                call: called(&output, macros).filter(|_| token.token == Token::LParen),
                separators: vec![output.len()],
            }),
            (Token::Comma, Some(group)) => group.separators.push(output.len()),
            (Token::RParen | Token::RBracket | Token::RBrace, _) => {
                if let Some(Group {
                    call: Some((called, start)),
                    separators,
                }) = open.pop()
                {
                    let room = (statement.len() + MAX_ADDED_TOKENS).saturating_sub(start);
                    let expansion = expand_call(&called, &output, start, &separators, room)?;
                    output.truncate(start);
                    output.extend(expansion);
                    continue;
                }
            }
            _ => {}
        }
        output.push(token.clone());
    }
    Ok(output)
}

/// The macro that `tokens` end with the name of, and the index of that name. A name that is being
/// defined, or is that of a table, calls none.
fn called(tokens: &[TokenWithSpan], macros: &Macros) -> Option<(Arc<Macro>, usize)> {
    use Keyword::{EXISTS, INTO, MACRO, TABLE, VIEW};

    let mut words = tokens
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, own)| !is_space(own));
    let (index, last) = words.next()?;
    let found = macros.get(&name(last)?)?;
    let is_other_name = words.next().is_some_and(|(_, before)| {
        before.token == Token::Period
            || matches!(keyword(before), EXISTS | INTO | MACRO | TABLE | VIEW)
    });
    (!is_other_name).then(|| (Arc::clone(found), index))
}

/// What stands for the call of `called` that is at `start` of `tokens`, and takes up the rest of
/// them. It may have so many tokens as there is `room` for.
fn expand_call(
    called: &Macro,
    tokens: &[TokenWithSpan],
    start: usize,
    separators: &[usize],
    room: usize,
) -> Result<Tokens> {
    let site = &tokens[start];
    let ends = separators.iter().skip(1).copied().chain([tokens.len()]);
    let mut arguments: Vec<_> = separators
        .iter()
        .zip(ends)
        .map(|(from, to)| &tokens[from + 1..to])
        .collect();
    arguments.retain(|argument| !argument.iter().all(is_space));
    if arguments.len() != called.parameters {
        let message = format!(
            "the macro `{}` takes {} arguments, and is given {}",
            site.token,
            called.parameters,
            arguments.len()
        );
        return Err(at(site, Error::invalid(message)));
    }
    if called.size(&arguments) > room {
        let message = format!("macros add more than {MAX_ADDED_TOKENS} tokens, which is the limit");
        let help = "compute an inner call in a subquery, and pass its column";
        return Err(at(site, Error::invalid(message).with_help(help)));
    }
    Ok(called.expansion(site, &arguments))
}
