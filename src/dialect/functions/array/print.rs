//! Arrays, records and maps as text.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, StringViewArray, StringViewBuilder, StructArray};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::functions_nested::string::array_to_string_udf;

use super::layout::{Arrays, argument, reader};
use super::lists::{call_datafusion, is_list_of_lists};
use super::parse::is_space;
use super::record::fields_of;
use crate::dialect::registry::kernel::{Text, downcast};
use crate::dialect::registry::{Call, Overload, Param, Registry, Resolver, Returns};
use crate::dialect::typed::Typed;
use crate::dialect::types::Type;
use crate::{Error, Result};

/// The longest text that PostgreSQL can hold.
const MAX_JOINED_BYTES: usize = 1 << 30;

pub(super) fn register(registry: &mut Registry) {
    let printer = |ty: Type, kernel| Overload::kernel([ty], Returns::Is(Type::Text), kernel);
    let any_other = Type::other(&Type::Unknown.field(""));
    registry
        .cast(printer(Type::array(Type::Unknown), print_arrays))
        .cast(printer(Type::Record(Vec::new()), print_records))
        .cast(printer(any_other, print_maps));

    let text = || Param::Is(Type::Text);
    registry
        .function(
            "array_to_string",
            "The elements as text with a delimiter between them. NULLs are left out, unless a \
             third argument stands for them.",
        )
        .add(Overload::rewrite([Param::Array, text()], array_to_string))
        .add(Overload::rewrite(
            [Param::Array, text(), text()],
            array_to_string,
        ));
    registry.internal("join_elements").add(Overload::kernel(
        [Param::Array, text(), text()],
        Returns::Is(Type::Text),
        join_elements,
    ));
}

fn text_at(texts: &StringViewArray, index: usize) -> Option<&str> {
    texts.is_valid(index).then(|| texts.value(index))
}

fn print_arrays(call: &Call) -> Result<ArrayRef> {
    let arrays = Arrays::of(call, 0)?;
    let elements = call.registry.print(&arrays.elements, arrays.element_type)?;
    let holds_lists = is_list_of_lists(call.type_of(0)?);
    let mut texts = StringViewBuilder::with_capacity(call.rows);
    let mut text = String::new();
    for row in 0..call.rows {
        let Some(array) = arrays.get(row) else {
            texts.append_null();
            continue;
        };
        text.clear();
        let mut positions = array.range;
        write_list(&mut text, &array.shape, &mut |text| match positions
            .next()
            .and_then(|index| text_at(&elements, index))
        {
            None => text.push_str("NULL"),
            Some(list) if holds_lists => text.push_str(list),
            Some(element) => write_element(text, element),
        });
        texts.try_append_value(&text)?;
    }
    Ok(Arc::new(texts.finish()))
}

/// Writes the braces and commas of an array whose dimensions have `lengths`.
fn write_list(text: &mut String, lengths: &[usize], write_next: &mut impl FnMut(&mut String)) {
    text.push('{');
    if let Some((length, inner)) = lengths.split_first() {
        for index in 0..*length {
            if index > 0 {
                text.push(',');
            }
            if inner.is_empty() {
                write_next(text);
            } else {
                write_list(text, inner, write_next);
            }
        }
    }
    text.push('}');
}

fn write_element(text: &mut String, element: &str) {
    let is_special = |own: char| matches!(own, '{' | '}' | ',' | '"' | '\\') || is_space(own);
    if element.is_empty() || element.eq_ignore_ascii_case("null") || element.contains(is_special) {
        write_quoted(text, element, |_| '\\');
    } else {
        text.push_str(element);
    }
}

fn write_field(text: &mut String, field: &str) {
    let is_special = |own: char| matches!(own, '(' | ')' | ',' | '"' | '\\') || is_space(own);
    if field.is_empty() || field.contains(is_special) {
        write_quoted(text, field, |doubled| doubled);
    } else {
        text.push_str(field);
    }
}

/// Writes `value` in double quotes. `escape` says what goes before a quote or a backslash in it.
fn write_quoted(text: &mut String, value: &str, escape: fn(char) -> char) {
    text.push('"');
    for character in value.chars() {
        if matches!(character, '"' | '\\') {
            text.push(escape(character));
        }
        text.push(character);
    }
    text.push('"');
}

fn print_records(call: &Call) -> Result<ArrayRef> {
    let records: &StructArray = downcast(call.arg(0)?)?;
    let fields = fields_of(call.type_of(0)?)?;
    let mut columns = Vec::new();
    for (column, (_, ty)) in records.columns().iter().zip(fields) {
        columns.push(call.registry.print(column, ty)?);
    }
    let mut texts = StringViewBuilder::with_capacity(call.rows);
    let mut text = String::new();
    for row in 0..records.len() {
        if records.is_null(row) {
            texts.append_null();
            continue;
        }
        text.clear();
        text.push('(');
        for (index, column) in columns.iter().enumerate() {
            if index > 0 {
                text.push(',');
            }
            if let Some(field) = text_at(column, row) {
                write_field(&mut text, field);
            }
        }
        text.push(')');
        texts.try_append_value(&text)?;
    }
    Ok(Arc::new(texts.finish()))
}

/// Prints maps as Arrow does: `{a: 1, b: 2}`.
fn print_maps(call: &Call) -> Result<ArrayRef> {
    let maps = call.arg(0)?;
    let options = FormatOptions::default().with_null("NULL");
    let formatter = ArrayFormatter::try_new(maps, &options)?;
    let mut texts = StringViewBuilder::with_capacity(maps.len());
    for row in 0..maps.len() {
        if maps.is_null(row) {
            texts.append_null();
        } else {
            texts.try_append_value(formatter.value(row).try_to_string()?)?;
        }
    }
    Ok(Arc::new(texts.finish()))
}

fn array_to_string(resolver: &Resolver, mut args: Vec<Typed>) -> Result<Typed> {
    if is_list_of_lists(&argument(&args, 0)?.ty) {
        return call_datafusion(array_to_string_udf(), args);
    }
    args.resize(3, Typed::null(Type::Text)?);
    resolver.call("join_elements", args)
}

fn join_elements(call: &Call) -> Result<ArrayRef> {
    let arrays = Arrays::of(call, 0)?;
    let delimiters = reader::<Text>(call, 1)?;
    let null_texts = reader::<Text>(call, 2)?;
    let elements = call.registry.print(&arrays.elements, arrays.element_type)?;
    let mut texts = StringViewBuilder::with_capacity(call.rows);
    let mut text = String::new();
    for row in 0..call.rows {
        let (Some(array), Some(delimiter)) = (arrays.get(row), delimiters.get(row)) else {
            texts.append_null();
            continue;
        };
        text.clear();
        let null_text = null_texts.get(row);
        let parts = array
            .range
            .filter_map(|index| text_at(&elements, index).or(null_text));
        for (index, part) in parts.enumerate() {
            if index > 0 {
                text.push_str(delimiter);
            }
            text.push_str(part);
            if text.len() > MAX_JOINED_BYTES {
                return Err(
                    Error::invalid("array_to_string would give over 1 GB of text")
                        .with_help("join a slice of the array"),
                );
            }
        }
        texts.try_append_value(&text)?;
    }
    Ok(Arc::new(texts.finish()))
}
