//! Joining values into one text: `||`, `concat` and `concat_ws`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringViewArray, StringViewBuilder};
use datafusion::logical_expr::Expr;

use super::units::check_size;
use crate::Result;
use crate::dialect::registry::kernel::{Bytea, Reader, Text};
use crate::dialect::registry::{
    Call, KernelFunc, Overload, Param, Registry, Resolver, Returns, scalar,
};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;

/// The function that a chain of `||` over text becomes.
const JOIN_TEXTS: &str = "join_texts";

pub(super) fn register(registry: &mut Registry) {
    let text = || Param::Is(Type::Text);
    let gives_text = || Returns::Is(Type::Text);
    registry
        .operator("||")
        .add(Overload::rewrite([text(), text()], join_as_text))
        .add(Overload::rewrite([text(), Param::NonArray], join_as_text))
        .add(Overload::rewrite([Param::NonArray, text()], join_as_text))
        .add(scalar!(|left: Bytea, right: Bytea| -> Bytea {
            check_size(left.len() + right.len())?;
            [left, right].concat()
        }))
        .add(Overload::rewrite([Param::NonArray, Param::NonArray], join_as_text).extension());
    registry
        .internal(JOIN_TEXTS)
        .add(Overload::kernel([text()], gives_text(), join_texts).variadic());
    registry
        .function("concat", "The text of all the arguments that are not NULL.")
        .add(Overload::kernel([Param::Any], gives_text(), concat).variadic());
    registry
        .function(
            "concat_ws",
            "The text of the arguments that are not NULL, with a separator.",
        )
        .add(Overload::kernel([text(), Param::Any], gives_text(), concat_ws).variadic());
}

/// `a || b || c` is one call, so that each operand is copied once.
fn join_as_text(resolver: &Resolver, args: Vec<Typed>) -> Result<Typed> {
    let is_join = |function: &KernelFunc| function.name == JOIN_TEXTS;
    let mut parts = Vec::new();
    for arg in args {
        match resolver.cast(arg, &Type::Text)?.expr {
            Expr::ScalarFunction(call) if call.func.inner().downcast_ref().is_some_and(is_join) => {
                parts.extend(
                    call.args
                        .into_iter()
                        .map(|part| Typed::new(part, Type::Text)),
                );
            }
            part => parts.push(Typed::new(part, Type::Text)),
        }
    }
    resolver.call(JOIN_TEXTS, parts)
}

/// The arguments of a call, each as it is printed.
pub(super) struct Printed(Vec<ArrayRef>);

impl Printed {
    pub(super) fn try_new(call: &Call) -> Result<Self> {
        let mut columns: Vec<ArrayRef> = Vec::new();
        for (values, ty) in call.args.iter().zip(call.types) {
            columns.push(Arc::new(call.registry.print(values, ty)?));
        }
        Ok(Self(columns))
    }

    pub(super) fn readers(&self) -> Result<Vec<Reader<'_, Text>>> {
        self.0
            .iter()
            .map(|column| Reader::try_new(Some(column)))
            .collect()
    }
}

/// Makes a text for each row. `write` adds it to an empty string, or gives `false` for NULL.
pub(super) fn write_rows(
    rows: usize,
    mut write: impl FnMut(usize, &mut String) -> Result<bool>,
) -> Result<ArrayRef> {
    let mut texts = StringViewBuilder::with_capacity(rows);
    let mut text = String::new();
    for row in 0..rows {
        text.clear();
        if write(row, &mut text)? {
            check_size(text.len())?;
            texts.try_append_value(&text)?;
        } else {
            texts.append_null();
        }
    }
    let texts: StringViewArray = texts.finish();
    Ok(Arc::new(texts))
}

fn join_texts(call: &Call) -> Result<ArrayRef> {
    let printed = Printed::try_new(call)?;
    let parts = printed.readers()?;
    write_rows(call.rows, |row, text| {
        for part in &parts {
            let Some(part) = part.get(row) else {
                return Ok(false);
            };
            text.push_str(part);
        }
        Ok(true)
    })
}

fn concat(call: &Call) -> Result<ArrayRef> {
    let printed = Printed::try_new(call)?;
    let parts = printed.readers()?;
    write_rows(call.rows, |row, text| {
        text.extend(parts.iter().filter_map(|part| part.get(row)));
        Ok(true)
    })
}

fn concat_ws(call: &Call) -> Result<ArrayRef> {
    let separators = Reader::<Text>::try_new(call.args.first())?;
    let printed = Printed::try_new(call)?;
    let parts = printed.readers()?;
    write_rows(call.rows, |row, text| {
        let Some(separator) = separators.get(row) else {
            return Ok(false);
        };
        let given = parts.iter().skip(1).filter_map(|part| part.get(row));
        for (index, part) in given.enumerate() {
            if index > 0 {
                text.push_str(separator);
            }
            text.push_str(part);
        }
        Ok(true)
    })
}
