//! The items that a JSON path finds, in lax mode.
//!
//! Lax mode never fails for the shape of a value. A step that wants an object looks at each element
//! of an array, one that wants an array takes anything else as an array of one, and what is missing
//! is skipped. A condition is true, false or unknown, which is `None`.

use std::borrow::Cow;
use std::cmp::Ordering;

use pramen_core::error::shown;

use super::super::order::compare;
use super::super::tree::Value;
use super::parse::{Comparison, Condition, Expression, Index, Path, Span, Start, Step};
use crate::{Error, Result};

/// The most items after any step. Repeated indexes, as in `$[0,0][0,0]`, multiply them.
const MAX_ITEMS: usize = 1 << 22;

/// A value that was found. Only a scalar that the path computed is owned.
pub(super) type Item<'a> = Cow<'a, Value<'a>>;

pub(super) fn evaluate<'a>(
    expression: &'a Expression,
    root: &'a Value<'a>,
    variables: &'a Value<'a>,
) -> Result<Vec<Item<'a>>> {
    let scope = Scope {
        root,
        variables,
        current: root,
    };
    match expression {
        Expression::Path(path) => scope.items(path),
        Expression::Condition(condition) => {
            let truth = scope.truth(condition)?;
            Ok(vec![Cow::Owned(truth.map_or(Value::Null, Value::Bool))])
        }
    }
}

/// What a path can start from.
#[derive(Clone, Copy)]
struct Scope<'a> {
    root: &'a Value<'a>,
    variables: &'a Value<'a>,
    /// The item that the innermost filter is testing.
    current: &'a Value<'a>,
}

impl<'a> Scope<'a> {
    fn items(self, path: &'a Path) -> Result<Vec<Item<'a>>> {
        let start = match &path.start {
            Start::Root => self.root,
            Start::Current => self.current,
            Start::Literal(value) => value,
            Start::Variable(name) => self.variables.get(name).ok_or_else(|| {
                Error::invalid(format!(
                    "the JSON path variable {} has no value",
                    shown(name)
                ))
                .with_help("give it as a key of the third argument, vars")
            })?,
        };
        let mut items = vec![Cow::Borrowed(start)];
        for step in &path.steps {
            if matches!(
                step,
                Step::Key(_) | Step::AllValues | Step::Filter(_) | Step::AllElements
            ) {
                items = unwrap_arrays(items);
            }
            let mut found = Vec::new();
            for item in items {
                self.take_step(step, item, &mut found)?;
                check_count(&found)?;
            }
            items = found;
        }
        Ok(items)
    }

    /// Adds to `found` what `step` finds from `item`.
    fn take_step(self, step: &'a Step, item: Item<'a>, found: &mut Vec<Item<'a>>) -> Result<()> {
        match (step, item) {
            (Step::Key(key), Cow::Borrowed(value)) => {
                found.extend(value.get(key).map(Cow::Borrowed))
            }
            (Step::AllValues, Cow::Borrowed(Value::Object(members))) => {
                found.extend(members.iter().map(|(_, value)| Cow::Borrowed(value)));
            }
            (Step::Key(_) | Step::AllValues, _) => {}
            (Step::AllElements, item) => found.push(item),
            (Step::Elements(spans), Cow::Borrowed(Value::Array(elements))) => {
                for span in spans {
                    found.extend(slice(elements, span).iter().map(Cow::Borrowed));
                    check_count(found)?;
                }
            }
            (Step::Elements(spans), item) => {
                for span in spans {
                    found.extend_from_slice(slice(std::slice::from_ref(&item), span));
                }
            }
            (Step::Filter(condition), item) => {
                let scope = Scope {
                    current: item.as_ref(),
                    ..self
                };
                if scope.truth(condition)? == Some(true) {
                    found.push(item);
                }
            }
            (Step::Size, item) => {
                let size = match item.as_ref() {
                    Value::Array(elements) => elements.len(),
                    _ => 1,
                };
                found.push(Cow::Owned(Value::Number(size.to_string().into())));
            }
            (Step::Type, item) => found.push(Cow::Owned(Value::String(item.kind().name().into()))),
        }
        Ok(())
    }

    fn truth(self, condition: &'a Condition) -> Result<Option<bool>> {
        match condition {
            Condition::Compare(left, comparison, right) => {
                let left = unwrap_arrays(self.items(left)?);
                let right = unwrap_arrays(self.items(right)?);
                let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
                any(pairs.map(|(a, b)| satisfies(a, *comparison, b)))
            }
            Condition::StartsWith(texts, prefix) => {
                let texts = unwrap_arrays(self.items(texts)?);
                let prefix = self.items(prefix)?;
                let starts =
                    |text: &Item| Some(text.as_str()?.starts_with(prefix.first()?.as_str()?));
                any(texts.iter().map(starts).map(Ok))
            }
            Condition::Exists(path) => Ok(Some(!self.items(path)?.is_empty())),
            Condition::Any(conditions) => any(conditions.iter().map(|own| self.truth(own))),
            Condition::All(conditions) => {
                any(conditions.iter().map(|own| self.truth(own).map(not))).map(not)
            }
            Condition::Not(condition) => self.truth(condition).map(not),
            Condition::IsUnknown(condition) => Ok(Some(self.truth(condition)?.is_none())),
        }
    }
}

fn check_count(items: &[Item]) -> Result<()> {
    if items.len() > MAX_ITEMS {
        return Err(Error::invalid(format!(
            "a JSON path finds more than {MAX_ITEMS} values"
        )));
    }
    Ok(())
}

/// `items`, with the elements of each array in its place.
fn unwrap_arrays(items: Vec<Item<'_>>) -> Vec<Item<'_>> {
    if !items
        .iter()
        .any(|item| matches!(item.as_ref(), Value::Array(_)))
    {
        return items;
    }
    let mut unwrapped = Vec::new();
    for item in items {
        match item {
            Cow::Borrowed(Value::Array(elements)) => {
                unwrapped.extend(elements.iter().map(Cow::Borrowed));
            }
            other => unwrapped.push(other),
        }
    }
    unwrapped
}

/// As much of `span` as `elements` have.
fn slice<'a, T>(elements: &'a [T], span: &Span) -> &'a [T] {
    let last = elements.len() as i64 - 1;
    let resolve = |index| match index {
        Index::FromFirst(distance) => i64::from(distance),
        Index::BeforeLast(distance) => last - i64::from(distance),
    };
    let from = resolve(span.from).max(0);
    let to = resolve(span.to).min(last);
    if from > to {
        &[]
    } else {
        &elements[from as usize..=to as usize]
    }
}

/// Only scalars of one kind have an order. A null differs from everything else.
fn satisfies(a: &Value, comparison: Comparison, b: &Value) -> Result<Option<bool>> {
    if a.kind() == b.kind() && a.is_scalar() {
        return Ok(Some(comparison(compare(a, b)?)));
    }
    let has_null = matches!(a, Value::Null) || matches!(b, Value::Null);
    Ok(has_null.then(|| comparison(Ordering::Less) && comparison(Ordering::Greater)))
}

fn not(truth: Option<bool>) -> Option<bool> {
    truth.map(|truth| !truth)
}

/// True if any of `truths` is; else unknown if any is; else false.
fn any(truths: impl Iterator<Item = Result<Option<bool>>>) -> Result<Option<bool>> {
    let mut result = Some(false);
    for truth in truths {
        match truth? {
            Some(true) => return Ok(Some(true)),
            Some(false) => {}
            None => result = None,
        }
    }
    Ok(result)
}
