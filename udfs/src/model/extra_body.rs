//! The option `extra_body`: JSON that is merged into every request.

use pramen_core::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const SET_THE_CAP: &str = "set the option `max_output_tokens`, which caps on spending rely on";
const ONE_WHOLE_ANSWER: &str = "each request must bring one whole answer to its own row";

/// The members that must stay as pramen writes them, each with the help for its refusal.
const RESERVED: [(&str, &str); 11] = [
    ("/model", "set the option `model`"),
    ("/messages", ONE_WHOLE_ANSWER),
    ("/system", "give the call an instruction"),
    ("/input", ONE_WHOLE_ANSWER),
    ("/stream", ONE_WHOLE_ANSWER),
    ("/n", ONE_WHOLE_ANSWER),
    ("/max_tokens", SET_THE_CAP),
    ("/max_completion_tokens", SET_THE_CAP),
    ("/n_predict", SET_THE_CAP),
    ("/options/num_predict", SET_THE_CAP),
    ("/inferenceConfig/maxTokens", SET_THE_CAP),
];

/// A JSON object with at least one member.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ExtraBody(Value);

impl ExtraBody {
    /// Reads the option. An empty object is as if it were not set.
    pub(super) fn parse(json: &str) -> Result<Option<Self>> {
        let wrong = |why: String| {
            Error::invalid(format!("option `extra_body` must be a JSON object{why}"))
                .with_help(r#"write extra_body '{"top_p": 0.9}'"#)
        };
        let body: Value = serde_json::from_str(json).map_err(|why| wrong(format!(": {why}")))?;
        let members = body.as_object().ok_or_else(|| wrong(String::new()))?;
        for (pointer, help) in RESERVED {
            if body.pointer(pointer).is_some() {
                let name = pointer[1..].replace('/', ".");
                let message = format!("option `extra_body` cannot set `{name}`");
                return Err(Error::invalid(message).with_help(help));
            }
        }
        Ok((!members.is_empty()).then_some(Self(body)))
    }

    /// The same for any order of members, for the ledger's key.
    pub(super) fn sorted(&self) -> Value {
        let mut sorted = self.0.clone();
        sorted.sort_all_objects();
        sorted
    }

    /// Merges it into `body` as JSON Merge Patch does: objects member by member, and a null
    /// removes.
    pub(crate) fn merge_into(&self, body: &mut Value) {
        merge(body, &self.0);
    }
}

fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else {
        *target = patch.clone();
        return;
    };
    let mut members = match target.take() {
        Value::Object(members) => members,
        _ => serde_json::Map::new(),
    };
    for (name, change) in changes {
        if change.is_null() {
            members.shift_remove(name);
        } else {
            merge(members.entry(name).or_insert(Value::Null), change);
        }
    }
    *target = Value::Object(members);
}
