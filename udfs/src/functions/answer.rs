//! Answers on their way from a provider to the ledger, and the JSON that several functions ask for.

use pramen_core::error::shown;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Function;
use super::reasoning::after_reasoning;

/// The tokens of an answer that is a JSON object around one short value.
pub(super) const SHORT_ANSWER_TOKENS: u32 = 10;

/// What a provider got for one input, before it is validated.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum RawAnswer {
    Text(String),
    Vector(Vec<f32>),
}

impl RawAnswer {
    /// The text of an answer that must be text.
    pub(super) fn into_text(self) -> Result<String, String> {
        match self {
            Self::Text(text) => Ok(text),
            Self::Vector(_) => Err("the answer is a vector".to_owned()),
        }
    }
}

/// One of a fixed set of answers.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Label {
    pub(crate) name: String,
    /// What it means, if the user said.
    pub(crate) description: Option<String>,
}

impl Label {
    /// The label as a model reads it: `name`, or `name: description`.
    pub(crate) fn text(&self) -> String {
        match &self.description {
            Some(description) => format!("{}: {description}", self.name),
            None => self.name.clone(),
        }
    }

    /// The answer that chooses this label, in the form that `ai.classify` asks for.
    #[cfg(feature = "local-model")]
    pub(crate) fn to_answer(&self) -> RawAnswer {
        RawAnswer::Text(json!({Self::MEMBER: self.name}).to_string())
    }

    /// The member of an answer that holds the label's name.
    pub(super) const MEMBER: &str = "label";
}

/// All that it takes to validate the answers of a call. A function reads the parts that apply to
/// it, and the others are empty.
///
/// The ledger keeps these with each open batch, so this is a stored format.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub(crate) function: Function,
    /// The labels that the answer must be one of.
    pub(crate) labels: Vec<Label>,
    /// The SQL columns that the answer must fill, as the user wrote them.
    pub(crate) fields: String,
    /// The length that a vector must have.
    pub(crate) dimensions: Option<u32>,
}

impl Shape {
    /// The value to record for an answer, or what is wrong with it.
    pub(crate) fn validate(&self, answer: RawAnswer) -> Result<Vec<u8>, String> {
        let answer = match answer {
            RawAnswer::Text(text) => match after_reasoning(&text) {
                Some(rest) => RawAnswer::Text(rest.to_owned()),
                None => return Err("the answer is nothing but reasoning".to_owned()),
            },
            vector => vector,
        };
        self.function.validate(self, answer)
    }
}

/// The schema of an object in the strict form: every key required, and no others.
pub(super) fn object_schema<'a>(properties: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let properties: Map<String, Value> = properties
        .into_iter()
        .map(|(name, schema)| (name.to_owned(), schema))
        .collect();
    let required: Vec<&String> = properties.keys().collect();
    json!({
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": false,
    })
}

/// An answer without the Markdown code block that servers which do not enforce the schema often put
/// around JSON.
pub(super) fn unfenced(text: &str) -> &str {
    let text = text.trim();
    let inside = text
        .strip_prefix("```")
        .and_then(|rest| rest.strip_suffix("```"));
    inside.map_or(text, |inside| inside.trim_start_matches("json").trim())
}

/// The member `name` of the JSON object that the answer `text` holds.
pub(super) fn member(text: &str, name: &str) -> Option<Value> {
    let mut object: Value = serde_json::from_str(unfenced(text)).ok()?;
    object.get_mut(name).map(Value::take)
}

/// The reason to record for an answer `text` that is not what was `expected`.
pub(super) fn mismatch(text: &str, expected: &str) -> String {
    format!("the answer {} is not {expected}", shown(text))
}

/// Recorded values that are text.
pub(super) fn texts<'a>(values: &[Option<&'a [u8]>]) -> impl Iterator<Item = Option<&'a str>> {
    values
        .iter()
        .map(|value| value.and_then(|bytes| std::str::from_utf8(bytes).ok()))
}
