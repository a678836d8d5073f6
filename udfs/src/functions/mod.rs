//! The SQL functions.
//!
//! Each function that asks a model has a file here that implements [`AiFunction`], and an entry in
//! [`Function::ALL`]. Nothing else knows one of them from another. To add a function, write the
//! file and add the entry.
//!
//! The trait describes a single request: what the model is told, and what counts as an answer. How
//! rows become inputs, and when they are sent, is up to [`crate::planner`]. DataFusion sees only a
//! [`Marker`] for each function, and a use of one is read as a [`Call`].

mod agg;
mod answer;
mod arguments;
mod call;
pub(crate) mod chunk;
mod classify;
mod classify_multi;
pub(crate) mod details;
mod embed;
mod examples;
mod extract;
mod filter;
mod generate;
mod id_from;
mod labels;
mod marker;
mod reasoning;
mod score;

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{DocSection, Expr, ScalarUDF};
use pramen_core::Result;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

pub(crate) use self::agg::Stage;
pub(crate) use self::answer::{Label, RawAnswer, Shape};
pub(crate) use self::arguments::Arguments;
pub(crate) use self::call::{Call, GROUP, OnError};
pub(crate) use self::examples::{Example, examples_text, read_examples};
pub(crate) use self::marker::Marker;
pub(crate) use self::reasoning::is_failure_over_reasoning;

/// Where `SHOW FUNCTIONS` and the reference list our functions.
const SECTION: DocSection = DocSection {
    include: true,
    label: "pramen",
    description: None,
};

/// Whether `expr` is a call of an `ai.*` function, or a named argument of one.
pub fn is_model_call(expr: &Expr) -> bool {
    Marker::of(expr).is_some()
}

/// The list of a group's values, if `expr` is a call of `ai.agg`, or `ai.details` of one.
pub fn aggregated_group(expr: &Expr) -> Option<&Expr> {
    match Marker::of(expr)? {
        (Marker::Details, [call]) => aggregated_group(call),
        (Marker::Function(function), [group, ..]) if function.is_aggregate() => Some(group),
        _ => None,
    }
}

/// Every function that a session is given.
pub(crate) fn all() -> Vec<Arc<ScalarUDF>> {
    let mut functions: Vec<_> = Marker::all().map(Marker::udf).collect();
    functions.push(Arc::new(id_from::IdFromFunc::default().into()));
    functions.push(Arc::new(chunk::ChunkFunc::default().into()));
    functions
}

/// All that is particular to one `ai.*` function.
pub(crate) trait AiFunction: Sync {
    /// Its names, parameters and documentation.
    fn definition(&self) -> &'static Definition;

    /// The type of a call's result. `literals` has an entry for each argument, the input included,
    /// which is `None` unless the argument is a literal.
    fn return_type(&self, literals: &[Option<&ScalarValue>]) -> Result<DataType>;

    /// Checks the arguments of a call, and says what the model is told.
    ///
    /// The prompt is part of every ledger key. Changing it orphans every answer that users have
    /// bought.
    fn prompt(&self, arguments: &Arguments) -> Result<Prompt>;

    /// The value to record in the ledger for `answer`, or what is wrong with the answer. The value
    /// is a stored format.
    fn validate(&self, shape: &Shape, answer: RawAnswer) -> Result<Vec<u8>, String>;

    /// Recorded values as a column of the call's [type](Self::return_type).
    fn to_array(&self, data_type: &DataType, values: &[Option<&[u8]>]) -> Result<ArrayRef>;

    /// A recorded value as the ledger's table shows it.
    fn to_text(&self, value: &[u8]) -> Option<String> {
        Some(String::from_utf8_lossy(value).into_owned())
    }

    /// The kind of request that a provider is sent.
    fn request_kind(&self) -> RequestKind {
        RequestKind::Chat
    }

    /// Whether the answer is always one of [`Prompt::labels`], so that a model which can only embed
    /// may answer with the nearest.
    fn chooses_label(&self) -> bool {
        false
    }

    /// Whether its input is a whole group of rows.
    fn is_aggregate(&self) -> bool {
        false
    }

    /// The reply that gives `answer`, which is the JSON of a call's result. `None` if the function
    /// takes no examples.
    fn example_reply(&self, _answer: &str) -> Option<String> {
        None
    }

    /// How many tokens an answer usually has, for estimates of cost. The default suits free text,
    /// from a model with the given cap.
    fn typical_output_tokens(&self, max_output_tokens: Option<u32>) -> u32 {
        max_output_tokens.unwrap_or(u32::MAX).min(200)
    }

    /// Roughly what one row's answer takes in memory.
    fn typical_answer_bytes(&self) -> usize {
        256
    }
}

/// The fixed facts about a function.
#[derive(Debug)]
pub(crate) struct Definition {
    /// Its name in SQL, such as `ai.classify`, which is also part of every ledger key.
    pub(crate) name: &'static str,
    /// Its name in the ledger's records of batches, and in plans that are sent to workers.
    pub(crate) stored_name: &'static str,
    /// The positional parameters. The first is the input.
    pub(crate) parameters: &'static [&'static str],
    /// How many of the parameters a call must have.
    pub(crate) required: usize,
    /// How a call is written, for the reference and for the help of errors.
    pub(crate) usage: &'static str,
    /// What it returns, for the reference.
    pub(crate) description: &'static str,
}

/// The APIs that providers offer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum RequestKind {
    /// A system message and one input, answered with text.
    Chat,
    /// Several inputs, each answered with a vector.
    Embedding,
}

/// What a function makes of a call's arguments, other than the input.
#[derive(Debug, Default)]
pub(crate) struct Prompt {
    /// The system message, without the sentences that go with every `schema`.
    pub(crate) text: String,
    /// Takes the place of `text` where the model is shown `schema`, so that nothing is said twice.
    pub(crate) text_beside_schema: Option<String>,
    /// Takes the place of `schema` where that is written after `text`, for the same reason.
    pub(crate) schema_outline: Option<Value>,
    /// The user's own instruction, as it was written.
    pub(crate) instruction: Option<String>,
    /// The JSON schema of the answer, unless that is free text or a vector.
    pub(crate) schema: Option<Value>,
    /// For the ledger's key: whatever decides if an answer is valid, and shows in neither `text`
    /// nor `schema`.
    pub(crate) key_parts: Vec<Value>,
    /// For [`Shape::labels`].
    pub(crate) labels: Vec<Label>,
    /// For [`Shape::fields`].
    pub(crate) fields: String,
}

/// One of the functions that ask a model. It is compared by name, and serialised as its
/// [stored name](Definition::stored_name).
#[derive(Clone, Copy)]
pub(crate) struct Function(&'static dyn AiFunction);

impl Function {
    /// Every function that asks a model.
    pub(crate) const ALL: &[Self] = &[
        Self(&classify::Classify),
        Self(&classify_multi::ClassifyMulti),
        Self(&extract::Extract),
        Self(&generate::Generate),
        Self(&filter::Filter),
        Self(&score::Score),
        Self(&embed::Embed),
        Self(&agg::Agg),
    ];
    /// The two functions that are written `ai.classify`.
    pub(crate) const CLASSIFY: Self = Self(&classify::Classify);
    pub(crate) const CLASSIFY_MULTI: Self = Self(&classify_multi::ClassifyMulti);

    /// The function that SQL calls `name`.
    pub(crate) fn named(name: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .copied()
            .find(|function| function.name() == name)
    }

    /// Its name in SQL, such as `ai.classify`.
    pub(crate) fn name(self) -> &'static str {
        self.definition().name
    }
}

impl Deref for Function {
    type Target = dyn AiFunction;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Function {}

impl PartialOrd for Function {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.name().partial_cmp(other.name())
    }
}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl Serialize for Function {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.definition().stored_name)
    }
}

impl<'de> Deserialize<'de> for Function {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Self::ALL
            .iter()
            .copied()
            .find(|function| function.definition().stored_name == name)
            .ok_or_else(|| serde::de::Error::custom(format!("unknown function `{name}`")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_function_is_found_by_both_of_its_names() {
        for (index, &function) in Function::ALL.iter().enumerate() {
            assert!(!Function::ALL[..index].contains(&function), "{function:?}");
            assert_eq!(Function::named(function.name()), Some(function));
            let stored = serde_json::to_string(&function).unwrap();
            assert_eq!(serde_json::from_str::<Function>(&stored).unwrap(), function);
        }
    }
}
