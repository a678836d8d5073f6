//! The spellings of a call that DataFusion's parser and planner do not take by themselves.

use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    ObjectName, Value,
};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};
use pramen_core::{Error, Result};

use crate::functions::Marker;

/// Turns `ai.extract(` into `ai_extract(`, in any letter case, before the parser can mistake it for
/// `EXTRACT`. `tokens` holds no white space.
pub fn join_names(tokens: &mut Vec<TokenWithSpan>) {
    let mut joined: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    for token in tokens.drain(..) {
        if let (Token::LParen, [.., first, period, last]) = (&token.token, joined.as_slice())
            && let (Token::Word(prefix), Token::Period, Token::Word(name)) =
                (&first.token, &period.token, &last.token)
            && let Some(marker) = Marker::all().find(|marker| {
                marker
                    .name()
                    .eq_ignore_ascii_case(&format!("{}.{}", prefix.value, name.value))
            })
        {
            let name = TokenWithSpan::new(
                Token::make_word(&marker.alias(), None),
                first.span.union(&last.span),
            );
            joined.truncate(joined.len() - 3);
            joined.push(name);
        }
        joined.push(token);
    }
    *tokens = joined;
}

/// Whether `function` is one of the `ai.*` functions, under the name that [`join_names`] gives it.
pub fn is_call(function: &Function) -> bool {
    marker(function).is_some()
}

/// The marker that `function` names with one unquoted word.
fn marker(function: &Function) -> Option<Marker> {
    let [part] = &function.name.0[..] else {
        return None;
    };
    let name = part.as_ident().filter(|name| name.quote_style.is_none())?;
    Marker::all().find(|marker| marker.alias().eq_ignore_ascii_case(&name.value))
}

/// Rewrites the named arguments of an `ai.*` call as positional ones. One that names a parameter
/// moves to its position, and any other, such as `model`, is wrapped in a marker at the end. Other
/// functions are left alone.
pub fn rewrite_named_arguments(function: &mut Function) -> Result<()> {
    let Some(Marker::Function(ours)) = marker(function) else {
        return Ok(());
    };
    let FunctionArguments::List(list) = &mut function.args else {
        return Ok(());
    };
    let definition = ours.definition();
    let mut positional = Vec::new();
    let mut named = Vec::new();
    for argument in list.args.drain(..) {
        match argument {
            FunctionArg::Named { name, arg, .. }
            | FunctionArg::ExprNamed {
                name: Expr::Identifier(name),
                arg,
                ..
            } => named.push((name.value.to_lowercase(), arg)),
            _ if !named.is_empty() => {
                return Err(Error::invalid("named arguments come after the others")
                    .with_help(definition.usage));
            }
            other => positional.push(other),
        }
    }
    while let Some(parameter) = definition.parameters.get(positional.len())
        && let Some(index) = named.iter().position(|(name, _)| name == parameter)
    {
        positional.push(FunctionArg::Unnamed(named.remove(index).1));
    }
    list.args = positional;
    for (name, value) in named {
        let name = FunctionArgExpr::Expr(Expr::value(Value::SingleQuotedString(name)));
        let wrapped = call(&Marker::Named.alias(), [name, value]);
        list.args
            .push(FunctionArg::Unnamed(FunctionArgExpr::Expr(wrapped)));
    }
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
