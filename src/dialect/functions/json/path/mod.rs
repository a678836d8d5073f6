//! The everyday part of the SQL/JSON path language, in lax mode. A path is given as text.
//!
//! [`parse`] reads a path, and refuses the rest of the language by name. [`evaluate`] follows it.

mod evaluate;
mod parse;

use self::evaluate::{Item, evaluate};
use self::parse::Expression;
use super::scan::Kind;
use super::tree::{LastParsed, Value};
use crate::dialect::registry::kernel::{ArrayOf, Bool, Jsonb, Text};
use crate::dialect::registry::{FunctionKind, Overload, Registry, scalar};
use crate::dialect::types::Type;
use crate::{Error, Result};

/// The overload of a function that makes its result of the items that a path finds.
macro_rules! path_function {
    ($result:ty, $finish:expr) => {
        scalar!(query = |_| Query::new(), |json: Jsonb,
                                           path: Text,
                                           variables: Jsonb,
                                           is_silent: Bool|
         -> $result {
            query.run(json, path, variables, |items| $finish(items, is_silent))?
        })
        .named(&["target", "path", "vars", "silent"])
        .with_defaults(&["{}", "false"])
    };
}

pub(super) fn register(registry: &mut Registry) {
    registry
        .function(
            "jsonb_path_query",
            "A row for each value that a JSON path finds.",
        )
        .with_kind(FunctionKind::SetReturning { column: None })
        .add(path_function!(ArrayOf<Jsonb>, each_item));
    registry
        .function(
            "jsonb_path_query_array",
            "A JSON array of the values that a JSON path finds.",
        )
        .add(path_function!(Jsonb, array_of_items));
    registry
        .function(
            "jsonb_path_query_first",
            "The first value that a JSON path finds.",
        )
        .add(path_function!(Option<Jsonb>, first_item));
    registry
        .function("jsonb_path_exists", "Whether a JSON path finds any value.")
        .add(path_function!(Bool, has_items));
    registry
        .function(
            "jsonb_path_match",
            "The result of a JSON path that is a condition.",
        )
        .add(path_function!(Option<Bool>, truth_of_items));

    registry
        .operator("@?")
        .add(scalar!(query = |_| Query::new(), |json: Jsonb,
                                                path: Text|
         -> Bool {
            query.run(json, path, "{}", |items| has_items(items, true))?
        }));
    registry
        .operator("@@")
        .add(scalar!(query = |_| Query::new(), |json: Jsonb,
                                                path: Text|
         -> Option<Bool> {
            query.run(json, path, "{}", |items| truth_of_items(items, true))?
        }))
        .add(Overload::refused(
            [Type::Text, Type::Text],
            "search text in postgres_query(); for a JSON path, cast the left side to jsonb",
        ));
}

/// Follows paths for one batch.
struct Query<'a> {
    paths: LastParsed<'a, Expression>,
    variables: LastParsed<'a, Value<'a>>,
}

impl<'a> Query<'a> {
    fn new() -> Self {
        Self {
            paths: LastParsed::new(parse::parse),
            variables: LastParsed::new(|json| {
                Kind::Object.require(json)?;
                Value::parse(json)
            }),
        }
    }

    /// What `finish` makes of the items that `path` finds in `json`.
    fn run<T>(
        &mut self,
        json: &str,
        path: &'a str,
        variables: &'a str,
        finish: impl FnOnce(Vec<Item>) -> Result<T>,
    ) -> Result<T> {
        let root = Value::parse(json)?;
        finish(evaluate(
            self.paths.get(path)?,
            &root,
            self.variables.get(variables)?,
        )?)
    }
}

fn each_item(items: Vec<Item>, _is_silent: bool) -> Result<Vec<Option<String>>> {
    items.iter().map(|item| item.to_jsonb().map(Some)).collect()
}

fn array_of_items(items: Vec<Item>, _is_silent: bool) -> Result<String> {
    Value::Array(items.into_iter().map(Item::into_owned).collect()).to_jsonb()
}

fn first_item(items: Vec<Item>, _is_silent: bool) -> Result<Option<String>> {
    items.first().map(|item| item.to_jsonb()).transpose()
}

fn has_items(items: Vec<Item>, _is_silent: bool) -> Result<bool> {
    Ok(!items.is_empty())
}

fn truth_of_items(items: Vec<Item>, is_silent: bool) -> Result<Option<bool>> {
    let only = items.first().filter(|_| items.len() == 1);
    match only.map(AsRef::as_ref) {
        Some(Value::Bool(truth)) => Ok(Some(*truth)),
        Some(Value::Null) => Ok(None),
        _ if is_silent => Ok(None),
        _ => Err(Error::invalid("a JSON path did not give one boolean")
            .with_help("write a condition such as '$.a > 1', or use jsonb_path_exists")),
    }
}
