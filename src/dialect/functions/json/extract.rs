//! One value out of JSON, by a key, an index or a path: `->`, `->>`, `#>`, `#>>` and subscripts.
//!
//! These run over every row of most loads, so they scan the text and build nothing. They also take
//! plain text, which PostgreSQL does not, and give NULL for a row that is not JSON.

use std::borrow::Cow;

use datafusion::arrow::array::ArrayRef;
use jiter::{Jiter, Peek};

use super::print::{as_jsonb, jsonb_as_text};
use super::scan::{Kind, as_text, elements, parse_index, position, take_value};
use crate::Result;
use crate::dialect::registry::kernel::{
    ArrayOf, Int4, Int8, Json, Jsonb, Output, Push, Reader, Text,
};
use crate::dialect::registry::{Call, Overload, Param, Registry, Resolver, Returns, scalar};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

/// Makes a `text[]` of its arguments.
const PATH_OF: &str = "json_path_of";

pub(super) fn register(registry: &mut Registry) {
    let by_key = scalar!(lookup = |call| Lookup::new(call), |json: Json,
                                                             key: Text|
     -> Option<Json> {
        let found = lookup.key(json, key);
        lookup.finish(found)?
    });
    let by_index = scalar!(lookup = |call| Lookup::new(call), |json: Json,
                                                               index: Int4|
     -> Option<Json> {
        lookup.finish(lookup.index(json, index.into()))?
    });
    let by_long_index = scalar!(lookup = |call| Lookup::new(call), |json: Json,
                                                                    index: Int8|
     -> Option<Json> {
        lookup.finish(lookup.index(json, index))?
    });
    let by_path = scalar!(lookup = |call| Lookup::new(call), |json: Json,
                                                              path: ArrayOf<Text>|
     -> Option<Json> {
        let found = lookup.path(json, &path);
        lookup.finish(found)?
    });
    for kernel in [by_key, by_index, by_long_index.extension()] {
        add_operators(registry, "->", "->>", &kernel);
    }
    add_operators(registry, "#>", "#>>", &by_path);

    registry
        .internal("json_subscript")
        .add(scalar!(lookup = |call| Lookup::new(call), |json: Jsonb,
                                                         step: Text|
         -> Option<
            Jsonb,
        > {
            let found = lookup.path(json, &[Some(step)]);
            lookup.finish(found)?
        }))
        .add(Overload::rewrite(
            [Type::Jsonb, Type::Int4],
            |resolver, mut args| {
                if let Some(index) = args.pop() {
                    args.push(resolver.cast(index, &Type::Text)?);
                }
                resolver.call("json_subscript", args)
            },
        ));

    let path = Returns::Is(Type::array(Type::Text));
    registry
        .internal(PATH_OF)
        .add(Overload::kernel([Type::Text], path, path_of).variadic());
    for (name, ty) in [
        ("json_extract_path", Type::Json),
        ("jsonb_extract_path", Type::Jsonb),
    ] {
        let overload = Overload::rewrite([ty, Type::Text], |resolver, args| {
            extract_path(resolver, "#>", args)
        });
        registry
            .function(name, "The value that the keys and indexes lead to.")
            .add(overload.variadic());
    }
    for (name, ty) in [
        ("json_extract_path_text", Type::Json),
        ("jsonb_extract_path_text", Type::Jsonb),
    ] {
        let overload = Overload::rewrite([ty, Type::Text], |resolver, args| {
            extract_path(resolver, "#>>", args)
        });
        registry
            .function(
                name,
                "The value that the keys and indexes lead to, as text.",
            )
            .add(overload.variadic());
    }
}

/// Adds `kernel` for each type of left operand, to the operator that gives JSON and to the one that
/// gives text.
fn add_operators(
    registry: &mut Registry,
    gives_json: &'static str,
    gives_text: &'static str,
    kernel: &Overload,
) {
    for operand in [Type::Json, Type::Jsonb, Type::Text] {
        let mut overload = kernel.clone();
        overload.is_extension |= operand == Type::Text;
        overload.params[0] = Param::Is(operand.clone());
        let as_text = overload.clone().returning(|_| Ok(Type::Text));
        if operand == Type::Jsonb {
            overload = overload.returning(|_| Ok(Type::Jsonb));
        }
        registry.operator(gives_json).add(overload);
        registry.operator(gives_text).add(as_text);
    }
}

fn extract_path(resolver: &Resolver, operator: &str, mut args: Vec<Typed>) -> Result<Typed> {
    let steps = args.split_off(1);
    args.push(resolver.call(PATH_OF, steps)?);
    resolver.call(operator, args)
}

fn path_of(call: &Call) -> Result<ArrayRef> {
    let steps = call
        .args
        .iter()
        .map(|arg| Reader::<Text>::try_new(Some(arg)));
    let steps = steps.collect::<Result<Vec<_>>>()?;
    let mut paths = ArrayOf::<Text>::builder(call.result, call.rows);
    for row in 0..call.rows {
        ArrayOf::<Text>::push(&mut paths, steps.iter().map(|step| step.get(row)))?;
    }
    ArrayOf::<Text>::finish(paths)
}

/// Finds values for one call. Where the text is not JSON, it finds nothing.
struct Lookup {
    /// The type of what is searched: `json`, `jsonb` or `text`.
    operand: Type,
    result: Type,
    /// The last key that was found, in quotes.
    quoted_key: String,
}

impl Lookup {
    fn new(call: &Call) -> Self {
        Self {
            operand: call.types.first().cloned().unwrap_or(Type::Json),
            result: call.result.clone(),
            quoted_key: String::new(),
        }
    }

    /// What was `found`, in the form of the call's result.
    #[inline]
    fn finish<'a>(&self, found: Option<&'a str>) -> Result<Option<Cow<'a, str>>> {
        let Some(json) = found else {
            return Ok(None);
        };
        match (&self.operand, &self.result) {
            (Type::Jsonb, Type::Text) => jsonb_as_text(json),
            (_, Type::Text) => as_text(json),
            (_, Type::Jsonb) => as_jsonb(json).map(Some),
            _ => Ok(Some(Cow::Borrowed(json))),
        }
    }

    /// The value of `key`. In plain text, a key that spells an index also finds an element.
    #[inline]
    fn key<'a>(&mut self, json: &'a str, key: &str) -> Option<&'a str> {
        if matches!(self.operand, Type::Text) && Kind::of(json) == Kind::Array {
            return element(json, parse_index(key)?);
        }
        self.last_value(json, key)
    }

    /// The element at `index`. For `jsonb`, a scalar is an array of one.
    fn index<'a>(&self, json: &'a str, index: i64) -> Option<&'a str> {
        match Kind::of(json) {
            Kind::Array => element(json, index),
            Kind::Object => None,
            _ => {
                (self.operand == Type::Jsonb && matches!(index, 0 | -1)).then(|| json.trim_ascii())
            }
        }
    }

    /// The value at the end of `path`. The parser refuses deep nesting, which bounds the recursion.
    fn path<'a>(&mut self, json: &'a str, path: &[Option<&str>]) -> Option<&'a str> {
        let Some((step, rest)) = path.split_first() else {
            let mut parser = Jiter::new(json.as_bytes());
            let first = parser.peek().ok()?;
            return take_value(json, &mut parser, first).ok();
        };
        let step = (*step)?;
        let follow = |lookup: &mut Self, value: &'a str| match rest {
            [] => Some(value),
            _ => lookup.path(value, rest),
        };
        if Kind::of(json) == Kind::Array {
            return follow(self, element(json, parse_index(step)?)?);
        }
        if self.operand == Type::Jsonb {
            let value = self.last_value(json, step)?;
            return follow(self, value);
        }
        // `json` keeps all the values of a repeated key, and the last that leads somewhere counts.
        let mut found = None;
        self.visit_values(json, step, |lookup, value| {
            found = follow(lookup, value).or(found)
        });
        found
    }

    #[inline]
    fn last_value<'a>(&mut self, json: &'a str, key: &str) -> Option<&'a str> {
        let mut found = None;
        self.visit_values(json, key, |_, value| found = Some(value));
        found
    }

    /// Calls `visit` with each value that `key` has in the object `json`.
    #[inline]
    fn visit_values<'a>(
        &mut self,
        json: &'a str,
        key: &str,
        mut visit: impl FnMut(&mut Self, &'a str),
    ) -> Option<()> {
        let mut parser = Jiter::new(json.as_bytes());
        if parser.peek().ok()? != Peek::Object {
            return None;
        }
        let mut may_repeat = false;
        let mut is_wanted = parser.known_object().ok()?? == key;
        loop {
            let first = parser.peek().ok()?;
            if is_wanted {
                visit(self, take_value(json, &mut parser, first).ok()?);
                may_repeat =
                    may_repeat || self.may_have_key(json.get(parser.current_index()..)?, key);
                if !may_repeat {
                    return Some(());
                }
            } else {
                parser.known_skip(first).ok()?;
            }
            is_wanted = parser.next_key().ok()?? == key;
        }
    }

    /// Whether `key` may occur in `text`. Searching for it is much quicker than parsing on.
    fn may_have_key(&mut self, text: &str, key: &str) -> bool {
        if text.len() < key.len() + 2 {
            return false;
        }
        self.quoted_key.clear();
        self.quoted_key.push('"');
        self.quoted_key.push_str(key);
        self.quoted_key.push('"');
        memchr::memchr(b'\\', text.as_bytes()).is_some() || text.contains(&self.quoted_key)
    }
}

/// The element of the array `json` at `index`, which counts from the end if it is negative.
fn element(json: &str, index: i64) -> Option<&str> {
    if index < 0 {
        let elements = elements(json).ok()?;
        return Some(elements[position(index, elements.len())?]);
    }
    let mut parser = Jiter::new(json.as_bytes());
    let mut first = parser.next_array().ok()??;
    for _ in 0..index {
        parser.known_skip(first).ok()?;
        first = parser.array_step().ok()??;
    }
    take_value(json, &mut parser, first).ok()
}
