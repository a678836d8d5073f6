//! `ai.extract`: a struct of typed fields. The fields' SQL types become a JSON schema for the
//! model, and its JSON answers become a column of those types.

mod column;
mod fields;
mod schema;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Fields};
use datafusion::common::ScalarValue;
use pramen_core::{Error, Result};
use serde_json::{Value, json};

use self::column::build;
use self::fields::{Kind, arrow_fields, parse_fields};
use self::schema::{conform, schema};
use super::answer::{RawAnswer, Shape, mismatch, texts, unfenced};
use super::arguments::Arguments;
use super::{AiFunction, Definition, Prompt};

/// The recorded value is the JSON object as the model wrote it, but for the spelling of enums.
pub(super) struct Extract;

impl AiFunction for Extract {
    fn definition(&self) -> &'static Definition {
        &Definition {
            name: "ai.extract",
            stored_name: "Extract",
            parameters: &["input", "fields", "instruction"],
            required: 2,
            usage: "ai.extract(input, 'name TYPE, ...' [, instruction])",
            description: "A struct of these SQL types, \
                          with NULL for what the input does not state. A field may be an \
                          ENUM('a', 'b'), and have NOT NULL and COMMENT '...'. It takes \
                          examples => MAP {input: answer}.",
        }
    }

    fn return_type(&self, literals: &[Option<&ScalarValue>]) -> Result<DataType> {
        if let Some(Some(literal)) = literals.get(1)
            && let Some(Some(columns)) = literal.try_as_str()
        {
            return Ok(Kind::Struct(parse_fields(columns)?).data_type());
        }
        Err(
            Error::invalid("the fields of ai.extract must be a string literal")
                .with_help(self.definition().usage),
        )
    }

    fn prompt(&self, arguments: &Arguments) -> Result<Prompt> {
        let instruction = arguments.text(1)?;
        let columns = arguments.text(0)?.unwrap_or_default();
        let fields = parse_fields(&columns)?;
        let text = format!(
            "Extract fields from the user's message. \
             Use null for a field that it does not state. {}",
            instruction.as_deref().unwrap_or_default()
        );
        Ok(Prompt {
            text: text.trim_end().to_owned(),
            instruction,
            schema: Some(schema(&fields)),
            key_parts: describe(&arrow_fields(&fields)),
            fields: columns,
            ..Prompt::default()
        })
    }

    fn validate(&self, shape: &Shape, answer: RawAnswer) -> Result<Vec<u8>, String> {
        let text = answer.into_text()?;
        let document = unfenced(&text);
        let wrong = |why: String| mismatch(&text, &format!("the fields asked for ({why})"));
        let fields = parse_fields(&shape.fields).map_err(|error| error.message().to_owned())?;
        let kind = Kind::Struct(fields);
        let row = build(&[Some(document)], &kind.data_type()).map_err(wrong)?;
        if row.is_null(0) {
            return Err(mismatch(&text, "an object"));
        }
        Ok(conform(document, &kind).map_err(wrong)?.into_bytes())
    }

    /// The answer is a struct, or a text that holds a JSON object.
    fn example_reply(&self, answer: &str) -> Option<String> {
        Some(serde_json::from_str(answer).unwrap_or_else(|_| answer.to_owned()))
    }

    fn to_array(&self, data_type: &DataType, values: &[Option<&[u8]>]) -> Result<ArrayRef> {
        build(&texts(values).collect::<Vec<_>>(), data_type).map_err(Error::invalid)
    }
}

/// For the ledger's key, the widths and scales that the JSON schema does not show, in a form that
/// no upgrade of Arrow changes.
fn describe(fields: &Fields) -> Vec<Value> {
    fn one(data_type: &DataType) -> Value {
        match data_type {
            DataType::Struct(fields) => json!(describe(fields)),
            DataType::List(element) => one(element.data_type()),
            DataType::Decimal128(precision, scale) => json!([precision, scale]),
            other => json!(other.primitive_width()),
        }
    }
    fields.iter().map(|field| one(field.data_type())).collect()
}
