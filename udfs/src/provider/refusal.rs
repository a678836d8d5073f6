//! What a status, its headers and an error's words mean, whichever provider they come from.

use std::time::{Duration, SystemTime};

use pramen_core::Fault;
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::{Failure, Feature};
use crate::ledger::Answer;

/// Words by which providers say, with a 400 or a 422, that an input is too long.
const TOO_LONG: [&str; 16] = [
    "context_length",
    "context length",
    "context size",
    "context window",
    "context limit",
    "exceed_context_size",
    "too long",
    "too large",
    "too many input tokens",
    "too many total text bytes",
    "above_max_length",
    "maximum input length",
    "maximum prompt length",
    "maximum number of tokens allowed",
    "max_tokens_per_request",
    "must have less than",
];
/// The same, that an input or its answer is against a policy, or that the answer is not JSON.
const NOT_ANSWERABLE: [&str; 9] = [
    "content_policy",
    "content_filter",
    "content policy",
    "content filter",
    "content exists risk",
    "data_inspection_failed",
    "flagged",
    "invalid_prompt",
    "json_validate_failed",
];
/// The same, that a picture or a PDF is damaged or past a limit.
const BAD_ATTACHMENT: [&str; 17] = [
    "image_parse_error",
    "invalid_image",
    "invalid image",
    "unsupported image",
    "not process image",
    "unable to process input image",
    "image exceeds",
    "image dimensions",
    "image size",
    "failed to load image",
    "invalid_file",
    "corrupted",
    "pdf specified",
    "pdf pages",
    "password protected",
    "document size",
    "document source bytes",
];
/// Words by which llama.cpp and Ollama blame an input, with the status of a fault of their own.
const INPUT_OF_A_SERVER_ERROR: [&str; 4] = [
    "failed to load image",
    "image: unknown format",
    "failed to decode image",
    "unsupported value: nan",
];
/// Words by which servers name the part of a request that asks for a schema or for JSON.
const OUTPUT_FORMAT: [&str; 11] = [
    "response_format",
    "response format",
    "json_schema",
    "json schema",
    "json_object",
    "json mode",
    "outputconfig",
    "output_config",
    "output format",
    "structured output",
    "chatrequest.format",
];

/// What the body of an error says. Each part is empty if the body lacks it.
struct ErrorBody<'a> {
    kind: &'a str,
    code: &'a str,
    detail_code: &'a str,
    /// The provider's message, or else the whole body.
    message: &'a str,
}

impl<'a> ErrorBody<'a> {
    /// Finds the parts in `json`, which is `text` parsed, or null if that is not JSON.
    fn new(json: &'a Value, text: &'a str) -> Self {
        // Gemini puts its error in a list.
        let json = json.get(0).unwrap_or(json);
        let error = json.get("error").unwrap_or(json);
        let string = |value: &'a Value| value.as_str().unwrap_or_default();
        let messages = [string(&error["message"]), string(error), text];
        Self {
            kind: string(&error["type"]),
            code: string(&error["code"]),
            detail_code: string(&error["details"]["error_code"]),
            message: messages
                .into_iter()
                .find(|message| !message.is_empty())
                .unwrap_or_default(),
        }
    }
}

/// A cause of an error that its status does not show.
enum Blame {
    /// The account has no credit.
    Billing,
    /// One input is damaged, or is against a policy.
    Input,
    /// The inputs are too long.
    Length,
    /// The server does not take this part of any request.
    Feature(Feature),
}

/// Reads the cause from the wording of an error. Providers give these the same statuses as other
/// errors, and not all give them a code, so the text is all that there is to go by.
fn blame_from_wording(status: u16, body: &ErrorBody) -> Option<Blame> {
    let words = format!("{} {} {}", body.kind, body.code, body.message).to_lowercase();
    let is_billing_code = |code: &str| {
        matches!(
            code,
            "insufficient_quota" | "billing_not_active" | "credit_balance_exhausted"
        ) || code.contains("_spend_limit_")
    };
    if words.contains("credit balance is too low")
        || [body.kind, body.code, body.detail_code]
            .into_iter()
            .any(is_billing_code)
    {
        return Some(Blame::Billing);
    }
    let has_any = |signs: &[&str]| signs.iter().any(|sign| words.contains(sign));
    let is_too_long = match status {
        // A cap on output that is "too large" is wrong for every row alike.
        400 | 422 if words.contains("tokens is too large") => return None,
        400 | 422 => has_any(&TOO_LONG),
        413 => true,
        // OpenAI says this of a request above a whole minute's limit, which waiting cannot mend.
        429 => words.contains("request too large"),
        500 => has_any(&["is too large to process", "exceeds the context length"]),
        _ => false,
    };
    if is_too_long {
        return Some(Blame::Length);
    }
    let blames_input = match status {
        400 | 422 => has_any(&NOT_ANSWERABLE) || has_any(&BAD_ATTACHMENT),
        // OpenRouter moderates inputs.
        403 => words.contains("flagged"),
        500 => has_any(&INPUT_OF_A_SERVER_ERROR),
        _ => false,
    };
    if blames_input {
        return Some(Blame::Input);
    }
    if !matches!(status, 400 | 422) {
        return None;
    }
    let is_unknown = has_any(&[
        "unsupported",
        "not supported",
        "unrecognized",
        "not permitted",
    ]);
    if is_unknown && has_any(&["max_tokens", "max_completion_tokens"]) {
        return Some(Blame::Feature(Feature::CapName));
    }
    // At Anthropic and Bedrock, the effort stands beside the format.
    let is_format = has_any(&OUTPUT_FORMAT) && !words.contains("effort");
    is_format.then_some(Blame::Feature(Feature::OutputFormat))
}

/// The failure that the `error` in a successful response means. OpenRouter sends such, with the
/// status that it stands for as its code.
pub(super) fn explain_within(error: &Value) -> Failure {
    const BAD_GATEWAY: u16 = 502;
    let code = error["code"].as_u64().and_then(|code| code.try_into().ok());
    let status = code.filter(|code| (400..600).contains(code));
    explain(
        status.unwrap_or(BAD_GATEWAY),
        &HeaderMap::new(),
        &error.to_string(),
    )
}

/// The failure that a response means, when its status is not a success and its body is `text`.
pub(super) fn explain(status: u16, headers: &HeaderMap, text: &str) -> Failure {
    let json: Value = serde_json::from_str(text).unwrap_or_default();
    let body = ErrorBody::new(&json, text);
    let excerpt: String = body.message.chars().take(400).collect();
    let excerpt = excerpt.replace(char::is_control, " ");
    let message = format!("HTTP {status}: {excerpt}");
    match blame_from_wording(status, &body) {
        Some(Blame::Billing) => return Failure::permanent(Fault::Quota, message),
        Some(Blame::Input) => return Failure::Input(message),
        Some(Blame::Length) => return Failure::Input(format!("{}{message}", Answer::TOO_LONG)),
        Some(Blame::Feature(feature)) => return Failure::Unsupported(feature, message),
        None => {}
    }
    let (fault, transient) = match status {
        401 | 403 => (Fault::Auth, false),
        402 => (Fault::Quota, false),
        408 | 504 => (Fault::Timeout, true),
        429 => (Fault::Throttled, true),
        409 | 424 | 500.. => (Fault::Server, true),
        _ => (Fault::Protocol, false),
    };
    let transient = header(headers, "x-should-retry")
        .and_then(|advice| advice.parse().ok())
        .unwrap_or(transient);
    Failure::Fault {
        fault,
        message,
        transient,
        retry_after: retry_after(headers),
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// How long the headers ask us to wait: outright, or by when a spent rate limit is renewed.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let number = |name: &str, unit: f64| {
        Duration::try_from_secs_f64(header(headers, name)?.parse::<f64>().ok()? * unit).ok()
    };
    let date = || {
        httpdate::parse_http_date(header(headers, "retry-after")?)
            .ok()?
            .duration_since(SystemTime::now())
            .ok()
    };
    let reset = |of: &str| {
        if header(headers, &format!("x-ratelimit-remaining-{of}"))? != "0" {
            return None;
        }
        humantime::parse_duration(header(headers, &format!("x-ratelimit-reset-{of}"))?).ok()
    };
    number("retry-after-ms", 0.001)
        .or_else(|| number("retry-after", 1.0))
        .or_else(date)
        .or_else(|| reset("requests").max(reset("tokens")))
}
