//! The form of the requests that one server takes. It starts as the best that the provider has, and
//! changes when the server refuses a part of it.

use crate::model::{Model, ProviderKind, StructuredOutput};

/// A part of a request that some servers do not take, and that there is a way around.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Feature {
    /// The member that asks for a schema, or for JSON.
    OutputFormat,
    /// The name of the cap on output. OpenAI's API has two.
    CapName,
    /// Leaving the schema out of the prompt, because the server puts it there.
    ShownSchema,
}

/// How requests are written for one server.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Form {
    pub(super) structured_output: StructuredOutput,
    /// Whether the server shows a request's schema to the model. Others make a grammar of it.
    pub(crate) shows_schema: bool,
    /// Whether the cap on output goes by the name that is not the provider's usual one.
    pub(super) has_other_cap_name: bool,
}

impl Form {
    /// The form that is tried first.
    pub(crate) fn first(model: &Model) -> Self {
        let structured_output = model.structured_output.unwrap_or(StructuredOutput::Schema);
        let is_vendor = matches!(
            model.provider,
            ProviderKind::Openai | ProviderKind::Anthropic | ProviderKind::Bedrock
        );
        Self {
            structured_output,
            shows_schema: is_vendor && structured_output == StructuredOutput::Schema,
            has_other_cap_name: false,
        }
    }

    /// The next form to try after `feature` was refused, and a few words on it for a notice. `None`
    /// if there is no other, or if the user chose this one.
    pub(super) fn without(self, feature: Feature, model: &Model) -> Option<(Self, &'static str)> {
        let asking = |structured_output| Self {
            structured_output,
            shows_schema: false,
            ..self
        };
        match (feature, self.structured_output) {
            (Feature::OutputFormat, _) if model.structured_output.is_some() => None,
            (Feature::OutputFormat, StructuredOutput::Schema) if model.provider.has_json_mode() => {
                Some((asking(StructuredOutput::Json), "structured_output 'json'"))
            }
            (Feature::OutputFormat, StructuredOutput::Schema | StructuredOutput::Json) => Some((
                asking(StructuredOutput::Prompt),
                "structured_output 'prompt'",
            )),
            (Feature::CapName, _) if !self.has_other_cap_name => {
                let form = Self {
                    has_other_cap_name: true,
                    ..self
                };
                Some((form, "the other name of the cap on output"))
            }
            (Feature::ShownSchema, same) if self.shows_schema => {
                Some((asking(same), "the schema in the prompt"))
            }
            _ => None,
        }
    }
}
