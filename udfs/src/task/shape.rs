//! What makes an answer valid.

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::datatypes::DataType;
use pramen_core::error::shown;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::fields;
use super::fields::parse_fields;
use crate::functions::Function;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Label {
    pub(crate) name: String,
    pub(crate) description: Option<String>,
}

/// What a provider got for one input, before it is validated.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum RawAnswer {
    Text(String),
    Vector(Vec<f32>),
}

/// The ledger keeps these with each open batch, so this is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub(crate) function: Function,
    pub(crate) labels: Vec<Label>,
    /// As the user wrote them.
    pub(super) fields: String,
    pub(super) dimensions: Option<u32>,
}

impl Shape {
    /// The value to record for an answer, or what is wrong with it.
    pub(crate) fn validate(&self, raw: RawAnswer) -> Result<Vec<u8>, String> {
        let text = match (raw, self.function) {
            (RawAnswer::Vector(vector), Function::Embed) => return self.validate_vector(&vector),
            (RawAnswer::Text(text), Function::Generate) if !text.trim().is_empty() => {
                return Ok(text.into_bytes());
            }
            (RawAnswer::Text(text), _) => text,
            (RawAnswer::Vector(_), _) => return Err("the answer is a vector".to_owned()),
        };
        let document = unfenced(&text);
        let member = |name: &str| {
            serde_json::from_str::<Value>(document)
                .ok()
                .and_then(|mut object| object.get_mut(name).map(Value::take))
        };
        let (value, expected) = match self.function {
            Function::Classify => {
                let said = member("label").and_then(|label| label.as_str().map(str::to_owned));
                (
                    self.label(said.as_deref().unwrap_or(document)),
                    "one of the labels".to_owned(),
                )
            }
            Function::Filter => (
                member("answer")
                    .and_then(|answer| answer.as_bool())
                    .map(|answer| answer.to_string()),
                "true or false".to_owned(),
            ),
            Function::Score => {
                let score = member("score")
                    .and_then(|score| score.as_f64())
                    .filter(|score| (0.0..=1.0).contains(score));
                (
                    score.map(|score| score.to_string()),
                    "a score from 0 to 1".to_owned(),
                )
            }
            Function::Extract => match self.check_fields(document) {
                Ok(array) => (
                    array.is_valid(0).then(|| document.to_owned()),
                    "an object".to_owned(),
                ),
                Err(why) => (None, format!("the fields asked for ({why})")),
            },
            Function::Generate | Function::Embed => (None, "what was asked for".to_owned()),
        };
        value
            .map(String::into_bytes)
            .ok_or_else(|| format!("the answer {} is not {expected}", shown(&text)))
    }

    fn check_fields(&self, document: &str) -> Result<ArrayRef, String> {
        let fields = parse_fields(&self.fields).map_err(|error| error.message().to_owned())?;
        fields::build(&[Some(document)], &DataType::Struct(fields))
    }

    /// The label that was said, in another letter case only if that leaves no doubt.
    fn label(&self, said: &str) -> Option<String> {
        let names = self.labels.iter().map(|label| &label.name);
        let mut alike = names
            .clone()
            .filter(|name| name.to_lowercase() == said.to_lowercase());
        names
            .clone()
            .find(|name| *name == said)
            .or_else(|| alike.next().filter(|_| alike.next().is_none()))
            .cloned()
    }

    fn validate_vector(&self, vector: &[f32]) -> Result<Vec<u8>, String> {
        if let Some(dimensions) = self
            .dimensions
            .filter(|dimensions| *dimensions as usize != vector.len())
        {
            return Err(format!(
                "the embedding has {} dimensions, not {dimensions}",
                vector.len()
            ));
        }
        if vector.is_empty() || !vector.iter().all(|number| number.is_finite()) {
            return Err("the embedding is empty or not finite".to_owned());
        }
        Ok(vector
            .iter()
            .flat_map(|number| number.to_le_bytes())
            .collect())
    }
}

/// Servers that do not enforce the schema often wrap the JSON in a Markdown code block.
fn unfenced(text: &str) -> &str {
    let text = text.trim();
    let inside = text
        .strip_prefix("```")
        .and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(text, |inside| inside.trim_start_matches("json").trim())
}
