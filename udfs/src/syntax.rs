//! The spellings of a call that DataFusion's parser and planner do not take by themselves.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    ObjectName, ObjectNamePart, Value,
};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use pramen_core::error::shown;
use pramen_core::{Error, Result};

use crate::functions::{Function as AiFunction, GROUP, Marker, chunk};

/// The name of each `ai.*` function as one word, such as `ai_classify`.
fn aliases() -> impl Iterator<Item = String> {
    let names = Marker::all().map(Marker::name).chain([chunk::NAME]);
    names.map(|name| name.replace('.', "_"))
}

/// Turns `ai.extract(` into `ai_extract(`, in any letter case, before the parser can mistake it for
/// `EXTRACT`. `tokens` holds no white space.
pub fn join_names(tokens: &mut Vec<TokenWithSpan>) {
    let mut joined: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for token in tokens.drain(..) {
        if let (Token::LParen, [.., first, period, last]) = (&token.token, joined.as_slice())
            && let (Token::Word(prefix), Token::Period, Token::Word(name)) =
                (&first.token, &period.token, &last.token)
            && let written = format!("{}_{}", prefix.value, name.value)
            && prefix.value.eq_ignore_ascii_case("ai")
            && let Some(alias) = aliases().find(|alias| alias.eq_ignore_ascii_case(&written))
        {
            let span = first.span.union(&last.span);
            let name = TokenWithSpan::new(Token::make_word(&alias, None), span);
            joined.truncate(joined.len() - 3);
            joined.push(name);
        }
        joined.push(token);
    }
    *tokens = joined;
}

/// Whether `function` is one of the `ai.*` functions, under the name that [`join_names`] gives it.
pub fn is_call(function: &Function) -> bool {
    alias_of(function).is_some()
}

/// The heading of a column that `function` computes, if it is one of ours: `classify` for
/// `ai.classify`, as PostgreSQL leaves out a function's schema.
pub fn heading(function: &Function) -> Option<String> {
    alias_of(function)?.split('_').nth(1).map(str::to_owned)
}

/// The alias that `function` names with one unquoted word.
fn alias_of(function: &Function) -> Option<String> {
    let [part] = &function.name.0[..] else {
        return None;
    };
    let name = part.as_ident().filter(|name| name.quote_style.is_none())?;
    aliases().find(|alias| alias.eq_ignore_ascii_case(&name.value))
}

/// Rewrites an `ai.*` call as a scalar function's with positional arguments. A named argument that
/// names a parameter moves to its position, and any other, such as `model`, is wrapped in a marker
/// at the end. Other functions are left alone, and so is a call that has been rewritten.
pub fn rewrite_named_arguments(function: &mut Function) -> Result<()> {
    let Some(alias) = alias_of(function) else {
        return Ok(());
    };
    let name = alias.replacen('_', ".", 1);
    let FunctionArguments::List(list) = &mut function.args else {
        return Ok(());
    };
    if name == chunk::NAME {
        return rewrite_chunk(list);
    }
    let Some(ours) = AiFunction::named(&name) else {
        return Ok(());
    };
    let definition = ours.definition();
    let mut named = take_named(list, definition.usage)?;
    while let Some(parameter) = definition.parameters.get(list.args.len())
        && let Some(value) = take(&mut named, parameter)
    {
        list.args.push(FunctionArg::Unnamed(value));
    }
    // It changes the type of the result, so it chooses another function.
    if ours == AiFunction::CLASSIFY
        && let Some(multi) = take(&mut named, "multi")
        && is_true(&multi)?
        && let [ObjectNamePart::Identifier(name)] = &mut function.name.0[..]
    {
        name.value = Marker::Function(AiFunction::CLASSIFY_MULTI).alias();
    }
    for (name, value) in named {
        list.args.push(wrapped(name, value));
    }
    if ours.is_aggregate() {
        collect_group(function)?;
    }
    Ok(())
}

type Named = Vec<(String, FunctionArgExpr)>;

/// Takes the named arguments out of `list`, with their names in lower case.
fn take_named(list: &mut FunctionArgumentList, usage: &str) -> Result<Named> {
    let mut named = Vec::new();
    for argument in std::mem::take(&mut list.args) {
        match argument {
            FunctionArg::Named { name, arg, .. }
            | FunctionArg::ExprNamed {
                name: Expr::Identifier(name),
                arg,
                ..
            } => named.push((name.value.to_lowercase(), arg)),
            _ if !named.is_empty() => {
                let error = Error::invalid("named arguments come after the others");
                return Err(error.with_help(usage));
            }
            other => list.args.push(other),
        }
    }
    Ok(named)
}

fn take(named: &mut Named, name: &str) -> Option<FunctionArgExpr> {
    let index = named.iter().position(|(own, _)| own == name)?;
    Some(named.remove(index).1)
}

/// The positional argument that stands for `name => value`.
fn wrapped(name: String, value: FunctionArgExpr) -> FunctionArg {
    let name = FunctionArgExpr::Expr(Expr::value(Value::SingleQuotedString(name)));
    FunctionArg::Unnamed(FunctionArgExpr::Expr(call(
        &Marker::Named.alias(),
        [name, value],
    )))
}

/// The value of the argument `multi`. A job's parameter arrives as a string.
fn is_true(multi: &FunctionArgExpr) -> Result<bool> {
    let value = match multi {
        FunctionArgExpr::Expr(Expr::Value(literal)) => match &literal.value {
            Value::Boolean(value) => Some(*value),
            Value::SingleQuotedString(text) => text.parse().ok(),
            _ => None,
        },
        _ => None,
    };
    value.ok_or_else(|| Error::invalid("`multi` must be written as true or false"))
}

/// Gives `ai.chunk` all its arguments, in their order.
fn rewrite_chunk(list: &mut FunctionArgumentList) -> Result<()> {
    let mut named = take_named(list, chunk::USAGE)?;
    if list.args.is_empty() {
        list.args
            .extend(take(&mut named, "text").map(FunctionArg::Unnamed));
    }
    let given = list.args.len().checked_sub(1);
    for (name, default) in chunk::PARAMETERS.iter().skip(given.unwrap_or(usize::MAX)) {
        let default = Expr::value(Value::Number(default.to_string(), false));
        let value = take(&mut named, name).unwrap_or(FunctionArgExpr::Expr(default));
        list.args.push(FunctionArg::Unnamed(value));
    }
    match named.first() {
        Some((name, _)) => {
            let message = format!("{} takes no argument {} there", chunk::NAME, shown(name));
            Err(Error::invalid(message).with_help(chunk::USAGE))
        }
        None => Ok(()),
    }
}

/// Turns `ai_agg(input, ...)` into a scalar call on `array_agg(input)`, which gets the clauses of
/// an aggregate.
fn collect_group(function: &mut Function) -> Result<()> {
    let FunctionArguments::List(list) = &mut function.args else {
        return Ok(());
    };
    let Some(FunctionArg::Unnamed(input)) = list.args.first() else {
        return Ok(());
    };
    if let FunctionArgExpr::Expr(Expr::Function(inner)) = input
        && alias_of(inner) == Some(Marker::Named.alias())
    {
        return Ok(());
    }
    if !list.clauses.is_empty() || !function.within_group.is_empty() {
        return Err(
            Error::invalid("ai.agg reads its rows in no order").with_help(
                "leave out ORDER BY, and put what orders them in the input, as in {day: day, body: \
             body}",
            ),
        );
    }
    let mut group = call("array_agg", [input.clone()]);
    if let Expr::Function(collecting) = &mut group
        && let FunctionArguments::List(values) = &mut collecting.args
    {
        values.duplicate_treatment = list.duplicate_treatment.take();
        collecting.filter = function.filter.take();
        collecting.over = function.over.take();
    }
    list.args[0] = wrapped(GROUP.to_owned(), FunctionArgExpr::Expr(group));
    Ok(())
}

/// The plain call `name(arguments)`.
pub fn call(name: &str, arguments: impl IntoIterator<Item = FunctionArgExpr>) -> Expr {
    let args = arguments.into_iter().map(FunctionArg::Unnamed).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        args: FunctionArguments::List(FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
